//! Ending leases. The controller and the reaper both do this, even at once.

use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use tokio::time::timeout;

use super::leader::Leader;
use super::store::Store;
use super::usage::{self, UsageLog};
use super::{crashes, hand_over, user_data};
use crate::api::{Span, Time};
use crate::error::Result;
use crate::k8s::children;
use crate::k8s::failure::is_stale;
use crate::model::{Departure, End, Granted, Lease, Sandbox, State, Status, Teardown};
use crate::policy::life;
use crate::runtime::{Runtimes, console_record};

/// A kubelet that is slower than this with the last of the console is asked again at the next step.
const CONSOLE_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub struct Ender<'a> {
    pub client: &'a Client,
    pub sandboxes: &'a Store<Sandbox>,
    pub runtimes: &'a Runtimes,
    pub usage: &'a UsageLog,
    /// The reaper has none, and leaves the check of freed GPUs to the controller.
    pub leader: Option<&'a Leader>,
    /// How far past its end a lease must be.
    pub margin: Span,
}

impl<'a> Ender<'a> {
    pub fn of(leader: &'a Leader) -> Self {
        Self {
            client: leader.client(),
            sandboxes: &leader.sandboxes,
            runtimes: &leader.runtimes,
            usage: &leader.usage,
            leader: Some(leader),
            margin: Span(0),
        }
    }

    /// Takes a sandbox that is overdue, deleted or Ending as far towards gone as it can go now.
    pub async fn advance(self, mut sandbox: Arc<Sandbox>) -> Result<Arc<Sandbox>> {
        if let Some(ending) = life::end_if_due(&sandbox, Time::now(), self.margin) {
            sandbox = self.sandboxes.set_status(&sandbox, ending).await?;
        }
        if let Some(status) = self.depart(&sandbox).await? {
            sandbox = self.sandboxes.set_status(&sandbox, status).await?;
        }
        if sandbox.is_deleted() && !sandbox.holds() {
            let namespace = sandbox.key().namespace;
            if let Some(lease) = Lease::of(&sandbox) {
                children::unless_namespace_goes(
                    self.client,
                    &namespace,
                    console_record::remove(self.client, &lease),
                )
                .await?;
            }
            children::unless_namespace_goes(
                self.client,
                &namespace,
                user_data::release(self.client, &sandbox),
            )
            .await?;
            if sandbox.has_our_finalizer() {
                usage::record_before_it_goes(self, &sandbox).await?;
            }
            sandbox = self.sandboxes.remove_finalizer(&sandbox).await?;
        }
        Ok(sandbox)
    }

    /// One step of an Ending sandbox, and the status that follows if there is news.
    pub async fn depart(self, sandbox: &Sandbox) -> Result<Option<Status>> {
        let State::Ending { end, departure, .. } = sandbox.state() else {
            return Ok(None);
        };
        let granted = Granted::of(sandbox)?;
        let teardown = self.tear_down(&granted, end, departure).await?;
        let needs_a_check = teardown == Teardown::Gone && granted.booking.gpus > 0;
        Ok(match self.leader {
            Some(leader) if needs_a_check => {
                Some(hand_over::check(leader, &granted, departure.hand_over).await?)
            }
            // The reaper has nothing to add to what the controller says of a check.
            None if departure.hand_over.is_some() => None,
            None if needs_a_check => Some(life::torn_down(
                sandbox,
                hand_over::without_controller(self.client, &granted).await?,
                None,
            )),
            _ => Some(life::torn_down(sandbox, teardown, departure.hand_over)),
        })
    }

    async fn tear_down(
        self,
        granted: &Granted<'_>,
        end: &End,
        departure: &Departure,
    ) -> Result<Teardown> {
        let sandbox = granted.sandbox;
        if sandbox
            .unread_fields()
            .iter()
            .any(|path| path == "status.booking.runtime")
        {
            return Ok(Teardown::Waiting(
                "only a later version of glovebox knows its runtime, and can remove its guest"
                    .into(),
            ));
        }
        let runtime = self.runtimes.get(granted.booking.runtime)?;
        // Side by side: a pod's log outlasts its shutdown, and one machine reads its file before anything can remove it.
        let read_console = async {
            let is_first_step = departure.waiting_for.is_none();
            let is_wanted = !sandbox.is_orphan()
                && (is_first_step
                    || !sandbox.is_deleted()
                        && console_record::run(self.client, &granted.lease)
                            .await
                            .ok()?
                            .as_deref()
                            != Some(console_record::LAST));
            if is_wanted {
                runtime.console_tail(granted).await.ok()
            } else {
                None
            }
        };
        let kill = Time::now() >= life::kill_time(granted.grant, end);
        let (console, teardown) = tokio::join!(
            biased;
            async { timeout(CONSOLE_PATIENCE, read_console).await.ok().flatten() },
            runtime.destroy(&granted.lease, Some(&granted.booking.node), kill)
        );
        if let Some(console) = console.filter(|console| !console.is_empty())
            && let Err(error) = self.keep_console(granted, &console).await
            && !is_stale(&error)
        {
            tracing::warn!(sandbox = %granted.lease.key, error = error.explain(), "cannot keep the last of the console");
        }
        teardown
    }

    /// The crashes first, since no step reads a console that has been kept.
    async fn keep_console(self, granted: &Granted<'_>, console: &[u8]) -> Result<()> {
        let crashes_kept = crashes::keep(self.client, granted, console, false).await;
        if !granted.sandbox.is_deleted() {
            console_record::save(self.client, granted, console_record::LAST, console).await?;
        }
        crashes_kept.map(drop)
    }
}
