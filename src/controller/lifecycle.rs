//! A task for each sandbox, which makes its guest, watches it and ends it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::{Leader, ending, hand_over, orphans, user_data};
use crate::api::{LeaseTerms, ObjectKey, Phase, Sandbox, SandboxStatus, Span, Time, reason};
use crate::error::Result;
use crate::k8s::failure::is_stale;
use crate::model::{Granted, GuestState};
use crate::policy::life;
use crate::runtime::console_record;

/// Some causes of a slow start are in objects that no watch of ours covers.
const STARTING_PERIOD: Duration = Duration::from_secs(5);
const ENDING_PERIOD: Duration = Duration::from_secs(1);
/// Finds what was deleted by hand, and bounds the error of a clock that was stepped or suspended.
const RESYNC_PERIOD: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Lifecycles {
    wakers: BTreeMap<ObjectKey, mpsc::Sender<()>>,
    tasks: JoinSet<()>,
}

impl Lifecycles {
    pub fn wake(&mut self, leader: &Arc<Leader>, key: ObjectKey) {
        while self.tasks.try_join_next().is_some() {}
        if leader.sandboxes.get(&key).is_none() {
            self.wakers.remove(&key);
            self.tasks.spawn(orphans::look_for(leader.clone(), key));
        } else if self
            .wakers
            .get(&key)
            .is_none_or(|waker| waker.try_send(()).is_err() && waker.is_closed())
        {
            let (waker, woken) = mpsc::channel(1);
            self.wakers.insert(key.clone(), waker);
            self.tasks.spawn(reconcile(leader.clone(), key, woken));
        }
    }
}

async fn reconcile(leader: Arc<Leader>, key: ObjectKey, mut woken: mpsc::Receiver<()>) {
    let fresh = ExponentialBuilder::default()
        .with_min_delay(Duration::from_millis(250))
        .with_max_delay(STARTING_PERIOD)
        .without_max_times();
    let mut backoff = fresh.build();
    loop {
        let wait = match leader.sandboxes.get(&key) {
            None => RESYNC_PERIOD,
            // Boxed, so that a sleeping task stays small.
            Some(sandbox) => match leader
                .store
                .while_leading(Box::pin(step(&leader, sandbox)))
                .await
            {
                Ok(wait) => {
                    backoff = fresh.build();
                    wait
                }
                Err(error) => {
                    if !is_stale(&error) {
                        tracing::warn!(sandbox = %key, error = error.explain(), "will try again");
                    }
                    backoff.next().unwrap_or(STARTING_PERIOD)
                }
            },
        };
        if let Ok(None) = tokio::time::timeout(wait.min(RESYNC_PERIOD), woken.recv()).await {
            return;
        }
    }
}

/// Returns how long the next step can wait if nothing changes.
async fn step(leader: &Leader, sandbox: Arc<Sandbox>) -> Result<Duration> {
    let mut sandbox = ending::advance(
        &leader.store,
        &leader.runtimes,
        Some(leader),
        sandbox,
        Span(0),
    )
    .await?;
    // The scheduler does this for a new one, before it answers.
    if sandbox.phase().is_some() && sandbox.spec.has_user_data() && !sandbox.is_deleted() {
        sandbox = user_data::keep_private(&leader.store, &sandbox).await;
    }
    let Some(status) = &sandbox.status else {
        return Ok(RESYNC_PERIOD);
    };
    match status.phase {
        Some(Phase::Starting | Phase::Running) => run(leader, &sandbox).await,
        Some(Phase::Ending) => Ok(ENDING_PERIOD),
        Some(Phase::Ended) if !sandbox.is_deleted() => {
            let pool = leader
                .pools
                .all()
                .into_iter()
                .find(|pool| pool.serves(&sandbox.key().namespace));
            let forget = life::forget_time(
                status,
                pool.map_or(LeaseTerms::default().keep_record, |pool| {
                    pool.spec.lease.keep_record
                }),
            );
            if Time::now() >= forget && !sandbox.is_tracked() {
                leader.store.delete(&sandbox).await?;
                return Ok(RESYNC_PERIOD);
            }
            if status.observed_generation != sandbox.metadata.generation {
                follow_collaborators(leader, &sandbox).await?;
            }
            Ok(if sandbox.is_tracked() {
                RESYNC_PERIOD
            } else {
                forget.remaining()
            })
        }
        None | Some(Phase::Queued | Phase::Ended) => Ok(RESYNC_PERIOD),
    }
}

/// Somebody who is taken off an ended sandbox must lose its console too.
async fn follow_collaborators(leader: &Leader, sandbox: &Arc<Sandbox>) -> Result<()> {
    if let Ok(granted) = Granted::of(sandbox)
        && console_record::run(&leader.store.client, &granted.lease)
            .await?
            .is_some()
    {
        console_record::allow_readers(&leader.store.client, &granted).await?;
    }
    let status = SandboxStatus {
        observed_generation: sandbox.metadata.generation,
        ..sandbox.status.clone().unwrap_or_default()
    };
    leader.store.set_status(sandbox, status).await.map(drop)
}

async fn run(leader: &Leader, sandbox: &Arc<Sandbox>) -> Result<Duration> {
    let granted = Granted::of(sandbox)?;
    let pool = leader.pools.named(&granted.booking.pool);
    let ensure = leader
        .runtimes
        .get(granted.booking.runtime)?
        .ensure(&granted, pool.as_deref());
    let until_expiry = sandbox.expires_at().map_or(RESYNC_PERIOD, Time::remaining);
    let Ok(seen) = tokio::time::timeout(until_expiry.min(RESYNC_PERIOD), ensure).await else {
        return Ok(Duration::ZERO);
    };

    // The clock and the warnings go on when the guest cannot be seen.
    let observation = seen.as_ref().cloned().unwrap_or(GuestState::Unknown.into());
    hand_over::note_start(leader, &granted, &observation.state).await?;
    if granted.status.pod.is_some() && granted.status.booted_at.is_some() {
        let has_stopped = matches!(observation.state, GuestState::Off(_))
            && sandbox.ready_reason() != reason::GUEST_OFF;
        if let Ok(Err(error)) =
            tokio::time::timeout(STARTING_PERIOD, keep_console(leader, &granted, has_stopped)).await
        {
            tracing::warn!(sandbox = %sandbox.key(), error = error.explain(), "cannot keep the console");
        }
    }
    let now = Time::now();
    // A guest that is silent may have panicked, which only its log shows.
    let is_steady = matches!(observation.state, GuestState::Ready | GuestState::Off(_));
    let status = life::observed(sandbox, observation, now);
    let period = if status.phase == Some(Phase::Running) && is_steady {
        RESYNC_PERIOD
    } else {
        STARTING_PERIOD
    };
    let wait = life::next_deadline(&status, now)
        .map_or(period, Time::remaining)
        .min(period);
    leader.store.set_status(sandbox, status).await?;
    seen.map(|_| wait)
}

/// A pod's log goes with it at the next start, so the end of one that has stopped is kept for `logs --previous`.
async fn keep_console(leader: &Leader, granted: &Granted<'_>, has_stopped: bool) -> Result<()> {
    let client = &leader.store.client;
    if has_stopped {
        let console = leader
            .runtimes
            .get(granted.booking.runtime)?
            .console_tail(granted)
            .await?;
        console_record::save(client, granted, &Time::now().to_string(), console).await
    } else if console_record::run(client, &granted.lease).await?.is_some() {
        console_record::allow_readers(client, granted).await
    } else {
        Ok(())
    }
}
