//! Watching a guest in the background, since a slow probe must never delay the end of a lease.

use std::time::{Duration, Instant};

use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::Guest;
use crate::api::ObjectKey;
use crate::guest::console;
use crate::host::process::Process;
use crate::runtime::{Change, GuestState, greets_as_ssh};

const LOOK_PERIOD: Duration = Duration::from_millis(500);
/// Each probe costs the guest a process, so one that answers is left in peace for this long.
const READY_PROBE_PERIOD: Duration = Duration::from_secs(10);
/// QEMU retries a connection made before the guest has a network only after six seconds, so probes give
/// up sooner at first. A guest that stays silent may just be slow, and is given longer and longer.
const FIRST_PATIENCE: Duration = Duration::from_millis(1500);
const FULL_PATIENCE: Duration = Duration::from_secs(10);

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
                    changes.as_ref().map(|changes| changes.send(Change::Guest(key.clone())));
                }
                tokio::time::sleep(LOOK_PERIOD).await;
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

#[derive(Default)]
struct Probe {
    process: Option<Process>,
    answered_at: Option<Instant>,
    failures: u32,
}

impl Probe {
    async fn look(&mut self, guest: &Guest) -> GuestState {
        let Ok(process) = guest.process() else { return GuestState::Unknown };
        if process != self.process {
            *self = Self { process, ..Self::default() };
        }
        if self.process.is_none() {
            return match guest.launch_failure() {
                Some(why) if why.contains("-device vfio-pci") => GuestState::NodeFault(why),
                Some(why) => GuestState::Failed(why),
                None => GuestState::Off("the guest is off".into()),
            };
        }
        // An early panic comes before the driver that would tell QEMU.
        let last_words = || console::last_panic(&guest.console_tail().ok()?);
        match guest.run_state().await.as_deref() {
            Ok("guest-panicked") => {
                self.answered_at = None;
                GuestState::Panicked(last_words().unwrap_or_default())
            }
            Ok(_) if self.ssh_answers(guest).await => GuestState::Ready,
            Ok(_) => last_words().map_or(GuestState::Silent, GuestState::Panicked),
            Err(_) if guest.has_booted() => GuestState::Pending("QEMU does not answer".into()),
            Err(_) => GuestState::Pending("QEMU is starting".into()),
        }
    }

    async fn ssh_answers(&mut self, guest: &Guest) -> bool {
        let patience = match self.answered_at {
            Some(time) if time.elapsed() < READY_PROBE_PERIOD => return true,
            Some(_) => FULL_PATIENCE,
            None => FULL_PATIENCE.min(FIRST_PATIENCE + Duration::from_millis(100) * self.failures),
        };
        let greeted = async {
            match guest.connect_to_ssh().await {
                Ok(connection) => greets_as_ssh(connection).await,
                Err(_) => false,
            }
        };
        let answers = tokio::time::timeout(patience, greeted).await.unwrap_or(false);
        self.answered_at = answers.then(Instant::now);
        self.failures = if answers { 0 } else { self.failures.saturating_add(1) };
        answers
    }
}
