//! A sandbox's worker, which receives it, makes its guest, watches it and ends it.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::time::timeout;

use super::crashes::CrashWatch;
use super::ending::Ender;
use super::leader::Leader;
use super::workers::{Next, Trigger, Worker};
use super::{
    blank_workspaces, hand_over, intake, kept_roots, orphans, usage, user_data, workspaces,
};
use crate::api::{ENDS_AT_ANNOTATION, LeaseTerms, ObjectKey, SandboxSpec, Span, Time};
use crate::error::Result;
use crate::k8s::failure::is_stale;
use crate::model::{Granted, GuestState, Observation, Sandbox, State, Status};
use crate::policy::{arrival, life, network, workspace};
use crate::runtime::console_record;

/// Some causes of a slow start are in objects that no watch of ours covers.
const STARTING_PERIOD: Duration = Duration::from_secs(5);
const ENDING_PERIOD: Duration = Duration::from_secs(1);
const ENSURE_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct SandboxWorker {
    /// The one that it last named, which is told when this sandbox changes or goes.
    workspace: Option<ObjectKey>,
    /// The generation whose user data is known to be in a Secret that its owner can read.
    private_generation: Option<i64>,
    /// Whether its guest was last seen in a state that it cannot leave without something waking us.
    is_steady: bool,
    crashes: CrashWatch,
}

impl Worker for SandboxWorker {
    const KIND: &str = "sandbox";

    async fn step(&mut self, leader: &Leader, key: &ObjectKey, trigger: Trigger) -> Result<Next> {
        let found = leader.sandboxes.get(key);
        leader.sandboxes.catch_up(key, found.as_deref());
        let named = found.as_deref().and_then(workspace::key_of);
        if trigger == Trigger::Change
            && let Some(workspace) = named.clone().or(self.workspace.take())
        {
            leader.wake.workspace.wake(workspace);
        }
        self.workspace = named;
        let Some(sandbox) = found else {
            leader.intake.forget(key);
            orphans::look_for(leader, key).await;
            return Ok(Next::Never);
        };
        if sandbox.phase().is_some() {
            leader.intake.forget(key);
        }

        let sandbox = Ender::of(leader).advance(sandbox).await?;
        let sandbox = settle_change(leader, sandbox).await?;
        match sandbox.state() {
            State::Ending { .. } => Ok(Next::After(ENDING_PERIOD)),
            _ if sandbox.is_deleted() => Ok(Next::IDLE),
            State::New => intake::receive(leader, &sandbox).await.map(|()| Next::IDLE),
            State::Queued { .. } => {
                self.keep_private(leader, &sandbox).await;
                workspaces::provide_as_booked(leader, &sandbox).await?;
                let end = sandbox.spec.end_request.as_ref();
                Ok(end.map_or(Next::IDLE, |end| Next::After(end.at.remaining())))
            }
            State::Starting { .. } | State::Running { .. } => {
                let sandbox = self.keep_private(leader, &sandbox).await;
                self.run(leader, &sandbox, trigger).await
            }
            State::Ended { grant, end } => {
                let sandbox = self.keep_private(leader, &sandbox).await;
                keep_record(
                    leader,
                    &sandbox,
                    life::forget_time(grant.as_ref(), end, usual_keep_record(leader, key)),
                )
                .await
            }
        }
    }
}

impl SandboxWorker {
    /// A failure holds no lease up, and the next step tries again.
    async fn keep_private(&mut self, leader: &Leader, sandbox: &Arc<Sandbox>) -> Arc<Sandbox> {
        if !sandbox.spec.has_user_data() || self.private_generation == sandbox.metadata.generation {
            return sandbox.clone();
        }
        match user_data::keep_private(leader, sandbox).await {
            Ok(private) => {
                self.private_generation = private.metadata.generation;
                private
            }
            Err(error) => {
                if !is_stale(&error) && !sandbox.is_over() {
                    tracing::warn!(sandbox = %sandbox.key(), error = error.explain(), "cannot look after its user data");
                }
                sandbox.clone()
            }
        }
    }

    /// A failure holds no lease up, and a later step tries again.
    async fn keep_crashes(&mut self, leader: &Leader, granted: &Granted<'_>) {
        let left = granted.grant.expires_at.remaining();
        let look = timeout(
            STARTING_PERIOD.min(left),
            self.crashes.look(leader, granted),
        );
        if let Ok(Err(error)) = look.await {
            tracing::warn!(sandbox = %granted.lease.key, error = error.explain(), "cannot look for crashes");
        }
    }

    async fn run(
        &mut self,
        leader: &Leader,
        sandbox: &Arc<Sandbox>,
        trigger: Trigger,
    ) -> Result<Next> {
        // What only a later version can read in full is not ours to make or to change, but its clock runs.
        let should_look =
            sandbox.unread_fields().is_empty() && (trigger == Trigger::Change || !self.is_steady);
        let mut seen = Ok(GuestState::Unknown.into());
        if should_look {
            seen = look(leader, sandbox).await;
            // A guest that is silent may have panicked, which only its log shows.
            self.is_steady = matches!(
                seen,
                Ok(Observation {
                    state: GuestState::Ready | GuestState::Off(_),
                    ..
                })
            );
        }
        // The clock and the warnings go on when the guest cannot be seen.
        let observation = seen.as_ref().cloned().unwrap_or(GuestState::Unknown.into());
        let now = Time::now();
        let sandbox = leader
            .sandboxes
            .set_status(sandbox, life::observed(sandbox, observation, now))
            .await?;
        seen?;
        let sandbox = mark_end(leader, &sandbox).await?;
        let sandbox = kept_roots::switch_on(leader, &sandbox).await?;
        self.keep_crashes(leader, &Granted::of(&sandbox)?).await;
        let until_deadline =
            life::next_deadline(&sandbox, now).map_or(Duration::ZERO, Time::remaining);
        Ok(Next::After(if self.is_steady {
            until_deadline
        } else {
            until_deadline.min(STARTING_PERIOD)
        }))
    }
}

/// Makes whatever is missing of its guest, and says how that is. It gives up when the clock has something to do.
async fn look(leader: &Leader, sandbox: &Sandbox) -> Result<Observation> {
    let granted = Granted::of(sandbox)?;
    let pool = leader.pools.named(&granted.booking.pool);
    if leader.probe_image.is_some()
        && let Some(held) = pool
            .as_ref()
            .and_then(|pool| network::hold_back(pool, granted.grant, Time::now()))
    {
        return Ok(held.into());
    }
    let ensure = async {
        workspaces::provide_as_booked(leader, sandbox).await?;
        blank_workspaces::before_boot(leader, &granted).await?;
        if let Some(held) = kept_roots::before_boot(leader, &granted).await? {
            return Ok(held.into());
        }
        leader
            .runtimes
            .get(granted.booking.runtime)?
            .ensure(&granted, pool.as_deref())
            .await
    };
    let deadline = life::next_deadline(sandbox, Time::now());
    let patience = deadline
        .map_or(ENSURE_PATIENCE, Time::remaining)
        .min(ENSURE_PATIENCE);
    let Ok(seen) = timeout(patience, ensure).await else {
        return Ok(GuestState::Unknown.into());
    };
    let mut seen = seen?;
    hand_over::unless_refused(hand_over::note_start(leader, &granted, &seen.state).await)?;
    if let Some(pool) = &pool {
        seen.state = network::unless_closed(pool, granted.grant, seen.state);
    }
    if granted.grant.pod.is_some() && sandbox.has_booted() {
        let has_stopped = matches!(seen.state, GuestState::Off(_)) && !sandbox.is_off();
        if let Ok(Err(error)) =
            timeout(STARTING_PERIOD, keep_console(leader, &granted, has_stopped)).await
        {
            tracing::warn!(sandbox = %sandbox.key(), error = error.explain(), "cannot keep the console");
        }
    }
    Ok(seen)
}

/// A pod's log goes with it at the next start, so the end of one that has stopped is kept for `logs --previous`.
async fn keep_console(leader: &Leader, granted: &Granted<'_>, has_stopped: bool) -> Result<()> {
    if has_stopped {
        let console = leader
            .runtimes
            .get(granted.booking.runtime)?
            .console_tail(granted)
            .await?;
        console_record::save(leader.client(), granted, &Time::now().to_string(), &console).await
    } else {
        follow_collaborators(leader, granted).await
    }
}

/// Somebody who is taken off a sandbox must lose the record of its console too.
async fn follow_collaborators(leader: &Leader, granted: &Granted<'_>) -> Result<()> {
    if console_record::run(leader.client(), &granted.lease)
        .await?
        .is_some()
    {
        console_record::allow_readers(leader.client(), granted).await?;
    }
    Ok(())
}

/// Once the planner has answered `spec.change`, that becomes part of the spec, or goes.
async fn settle_change(leader: &Leader, sandbox: Arc<Sandbox>) -> Result<Arc<Sandbox>> {
    let Some(answer) = sandbox.answer_to_change().filter(|_| !sandbox.is_deleted()) else {
        return Ok(sandbox);
    };
    let mut spec = json!({"change": null});
    if answer.refusal.is_none() {
        let SandboxSpec {
            gpus,
            cpus,
            memory,
            lease,
            ..
        } = &sandbox.spec;
        let gpus = gpus
            .as_ref()
            .map(|gpus| json!({"count": gpus.count, "model": gpus.model}));
        let lease = json!({"duration": lease.duration, "notBefore": lease.not_before});
        spec =
            json!({"change": null, "gpus": gpus, "cpus": cpus, "memory": memory, "lease": lease});
    }
    leader
        .sandboxes
        .patch(&sandbox, json!({"spec": spec}))
        .await
}

async fn mark_end(leader: &Leader, sandbox: &Arc<Sandbox>) -> Result<Arc<Sandbox>> {
    match arrival::end_mark(sandbox) {
        Some(mark) => {
            leader
                .sandboxes
                .patch(
                    sandbox,
                    json!({"metadata": {"annotations": {ENDS_AT_ANNOTATION: mark}}}),
                )
                .await
        }
        None => Ok(sandbox.clone()),
    }
}

fn usual_keep_record(leader: &Leader, key: &ObjectKey) -> Span {
    let pool = leader
        .pools
        .all()
        .into_iter()
        .find(|pool| pool.serves(&key.namespace));
    pool.map_or(LeaseTerms::default().keep_record, |pool| {
        pool.spec.lease.keep_record
    })
}

async fn keep_record(leader: &Leader, sandbox: &Arc<Sandbox>, until: Time) -> Result<Next> {
    if Time::now() >= until && !sandbox.is_tracked() {
        return leader.sandboxes.delete(sandbox).await.map(|()| Next::IDLE);
    }
    let mut sandbox = mark_end(leader, sandbox).await?;
    if sandbox.status().observed_generation != sandbox.metadata.generation {
        if let Ok(granted) = Granted::of(&sandbox) {
            follow_collaborators(leader, &granted).await?;
        }
        let status = Status {
            observed_generation: sandbox.metadata.generation,
            ..sandbox.status().clone()
        };
        sandbox = leader.sandboxes.set_status(&sandbox, status).await?;
    }
    usage::record(Ender::of(leader), &sandbox).await?;
    Ok(if sandbox.is_tracked() {
        Next::IDLE
    } else {
        Next::After(until.remaining())
    })
}
