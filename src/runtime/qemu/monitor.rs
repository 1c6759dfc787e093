//! Watching a guest in the background, since a slow probe must never delay the end of a lease.

use std::time::{Duration, Instant};

use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::{Guest, console_log};
use crate::api::ObjectKey;
use crate::error::{Context, Result};
use crate::guest::{SSH_PORT, console};
use crate::host::process::Process;
use crate::model::GuestState;
use crate::runtime::Reach;
use crate::runtime::{Change, greets_as_ssh};

const LOOK_PERIOD: Duration = Duration::from_millis(250);
/// Each probe costs the guest a process, so one that answers is left in peace for this long.
const READY_PROBE_PERIOD: Duration = Duration::from_secs(10);
/// While sshd is expected at any moment. A closed port refuses at once, and costs the guest next to nothing.
const EAGER_PERIOD: Duration = Duration::from_millis(50);
const EAGER_FOR: Duration = Duration::from_secs(60);
/// QEMU keeps a connection that was made before the guest had a network, and delivers it when that is
/// least welcome. So a guest that has not said that sshd is coming is left alone for this long.
const QUIET_START: Duration = Duration::from_secs(30);
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Monitor {
    state: watch::Receiver<GuestState>,
    task: JoinHandle<()>,
}

impl Monitor {
    /// Runs until the guest's directory is gone.
    pub fn start(guest: Guest, key: ObjectKey, changes: Option<UnboundedSender<Change>>) -> Self {
        let (sender, state) = watch::channel(GuestState::Unknown);
        let task = tokio::spawn(async move {
            let mut probe = Probe::default();
            while guest.dir.exists() {
                let seen = probe.look(&guest).await;
                if sender.send_replace(seen.clone()) != seen {
                    changes
                        .as_ref()
                        .map(|changes| changes.send(Change::Guest(key.clone())));
                }
                if let Err(error) = look_after(&guest, probe.process.is_some()).await {
                    tracing::warn!(sandbox = %key, error = error.explain(), "will try again");
                }
                tokio::time::sleep(if probe.is_eager() {
                    EAGER_PERIOD
                } else {
                    LOOK_PERIOD
                })
                .await;
            }
        });
        Self { state, task }
    }

    pub fn state(&self) -> GuestState {
        self.state.borrow().clone()
    }

    pub fn is_active(&self) -> bool {
        !self.task.is_finished()
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn look_after(guest: &Guest, is_running: bool) -> Result<()> {
    if is_running {
        guest.revive_firewall()?;
    }
    let log = guest.console_log();
    if console_log::is_too_long(&log) {
        let shortened = tokio::task::spawn_blocking(move || console_log::shorten(&log)).await;
        shortened
            .map_err(std::io::Error::other)
            .flatten()
            .context("cannot shorten the console's log")?;
    }
    Ok(())
}

#[derive(Default)]
struct Probe {
    process: Option<Process>,
    answered_at: Option<Instant>,
    first_seen: Option<Instant>,
    announced_at: Option<Instant>,
    has_answered: bool,
}

impl Probe {
    fn is_eager(&self) -> bool {
        !self.has_answered
            && self
                .announced_at
                .is_some_and(|time| time.elapsed() < EAGER_FOR)
    }

    async fn look(&mut self, guest: &Guest) -> GuestState {
        let Ok(process) = guest.process() else {
            return GuestState::Unknown;
        };
        if process != self.process {
            *self = Self {
                process,
                first_seen: Some(Instant::now()),
                ..Self::default()
            };
        }
        if self.process.is_none() {
            return match guest.launch_failure() {
                Some(why) if why.contains("-device vfio-pci") => GuestState::NodeFault(why),
                Some(why) => GuestState::Failed(why),
                None => GuestState::Off("the guest is off".into()),
            };
        }
        // An early panic comes before the driver that would tell QEMU.
        let last_words = || console::last_panic(&guest.console_tail(Reach::Tail).ok()?);
        match guest.run_state().await.as_deref() {
            Ok("guest-panicked") => {
                self.answered_at = None;
                GuestState::Panicked(last_words().unwrap_or_default())
            }
            // QEMU pauses a guest rather than fail its write, which is tried again when it goes on.
            Ok("io-error") => {
                guest.execute("cont").await.ok();
                self.answered_at = None;
                GuestState::Pending(
                    "this machine's disk is full; the guest goes on when there is room".into(),
                )
            }
            Ok(_) if self.ssh_answers(guest).await => GuestState::Ready,
            Ok(_) => last_words().map_or(GuestState::Silent, GuestState::Panicked),
            Err(_) if guest.has_booted() => GuestState::Pending("QEMU does not answer".into()),
            Err(_) => GuestState::Pending("QEMU is starting".into()),
        }
    }

    async fn ssh_answers(&mut self, guest: &Guest) -> bool {
        if self
            .answered_at
            .is_some_and(|time| time.elapsed() < READY_PROBE_PERIOD)
        {
            return true;
        } else if self.announced_at.is_none() && !self.has_answered {
            let log = guest.console_tail(Reach::Tail).unwrap_or_default();
            let this_boot =
                String::from_utf8_lossy(console::boots(&log).last().copied().unwrap_or_default())
                    .into_owned();
            self.announced_at = this_boot.contains(console::SSHD_STARTS).then(Instant::now);
            // A guest that a new controller finds running may have said it long ago.
            let is_starting = this_boot.contains(console::POWER_ON)
                && self
                    .first_seen
                    .is_some_and(|time| time.elapsed() < QUIET_START);
            if self.announced_at.is_none() && is_starting {
                return false;
            }
        }
        let greeted = async {
            match guest.connect(SSH_PORT).await {
                Ok(connection) => greets_as_ssh(connection).await,
                Err(_) => false,
            }
        };
        let answers = tokio::time::timeout(PATIENCE, greeted)
            .await
            .unwrap_or(false);
        self.answered_at = answers.then(Instant::now);
        self.has_answered |= answers;
        answers
    }
}
