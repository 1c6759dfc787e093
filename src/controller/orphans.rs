//! Guests that have no Sandbox, as in the middle of a restore. Each runs, and holds its GPUs, until the expiry
//! that is recorded with it, or until its Sandbox comes back and adopts it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use kube::api::ObjectMeta;
use tokio::sync::Notify;

use super::{Leader, hand_over};
use crate::api::{ObjectKey, Phase, Sandbox, SandboxSpec, SandboxStatus, Span, Time};
use crate::error::Result;
use crate::model::{Granted, Lease, Mirror, Teardown};
use crate::policy::life;
use crate::runtime::Runtime;
use crate::sync::lock;

const RUNNING_PERIOD: Duration = Duration::from_secs(5);
const ENDING_PERIOD: Duration = Duration::from_secs(1);
const STEP_PATIENCE: Duration = Duration::from_secs(10);

/// Each as the Sandbox that it would have. None of them is stored.
#[derive(Default)]
pub struct Orphans {
    known: Mutex<BTreeMap<Lease, Arc<Sandbox>>>,
    changed: Notify,
}

impl Orphans {
    pub fn has(&self, lease: &Lease) -> bool {
        lock(&self.known).contains_key(lease)
    }

    /// `sandboxes`, and after them the orphans that none of them has adopted.
    pub fn added_to(&self, mut sandboxes: Vec<Arc<Sandbox>>) -> Vec<Arc<Sandbox>> {
        for (lease, orphan) in lock(&self.known).iter() {
            if !sandboxes
                .iter()
                .any(|sandbox| Lease::of(sandbox).as_ref() == Some(lease))
            {
                sandboxes.push(orphan.clone());
            }
        }
        sandboxes
    }
}

/// The guest of this name, if it has run and its time is not up.
pub async fn running_guest(runtime: &dyn Runtime, key: &ObjectKey) -> Result<Option<Sandbox>> {
    Ok(runtime
        .mirror(key)
        .await?
        .filter(|mirror| mirror.is_running(key, Time::now()))
        .map(as_sandbox))
}

fn as_sandbox(Mirror { key, owner, status }: Mirror) -> Sandbox {
    let workspace = status
        .booking
        .as_ref()
        .and_then(|booking| booking.workspace.clone());
    Sandbox {
        metadata: ObjectMeta {
            name: Some(key.name),
            namespace: Some(key.namespace),
            ..ObjectMeta::default()
        },
        spec: SandboxSpec {
            owner,
            workspace,
            ..SandboxSpec::default()
        },
        status: Some(status),
    }
}

/// Takes note of a guest that the sweep has spared.
pub fn hold(leader: &Leader, orphan: Sandbox) {
    // Whoever may create a VM in some other namespace could write any grant on it.
    let pool = orphan
        .booking()
        .and_then(|booking| leader.pools.named(&booking.pool));
    let is_believed = pool.is_some_and(|pool| pool.serves(&orphan.key().namespace));
    let Some(lease) = Lease::of(&orphan).filter(|_| is_believed) else {
        return;
    };
    lock(&leader.orphans.known).entry(lease).or_insert_with(|| {
        tracing::warn!(sandbox = %orphan.key(), "its guest has no Sandbox, and keeps its GPUs until it expires");
        leader.orphans.changed.notify_one();
        leader.replan.notify_one();
        Arc::new(orphan)
    });
}

/// Looks for a guest under a name that has no Sandbox.
pub async fn look_for(leader: Arc<Leader>, key: ObjectKey) {
    for runtime in leader.runtimes.all() {
        // The next sweep finds what a failed read has missed.
        if let Ok(Some(orphan)) = running_guest(runtime, &key).await {
            hold(&leader, orphan);
        }
    }
}

pub async fn run(leader: &Leader) {
    loop {
        let known = lock(&leader.orphans.known).clone();
        let mut wait = Duration::MAX;
        for (lease, orphan) in known {
            let stepped = tokio::time::timeout(
                STEP_PATIENCE,
                leader.store.while_leading(step(leader, &orphan)),
            );
            let orphan = match stepped.await {
                Ok(Ok(None)) => {
                    lock(&leader.orphans.known).remove(&lease);
                    leader.replan.notify_one();
                    continue;
                }
                Ok(Ok(Some(status))) => Arc::new(Sandbox {
                    status: Some(status),
                    ..Sandbox::clone(&orphan)
                }),
                Ok(Err(error)) => {
                    tracing::warn!(sandbox = %lease.key, error = error.explain(), "will try again");
                    orphan
                }
                Err(_slow) => orphan,
            };
            let left = orphan
                .expires_at()
                .filter(|_| !orphan.is_over())
                .map(Time::remaining);
            wait = wait.min(
                left.unwrap_or_default()
                    .clamp(ENDING_PERIOD, RUNNING_PERIOD),
            );
            lock(&leader.orphans.known).insert(lease, orphan);
        }
        tokio::time::timeout(wait, leader.orphans.changed.notified())
            .await
            .ok();
    }
}

/// Its next status, or `None` once it holds nothing or has a Sandbox again.
async fn step(leader: &Leader, orphan: &Sandbox) -> Result<Option<SandboxStatus>> {
    let granted = Granted::of(orphan)?;
    let runtime = leader.runtimes.get(granted.booking.runtime)?;
    let is_its = |sandbox: &Sandbox| Lease::of(sandbox).as_ref() == Some(&granted.lease);
    if leader
        .sandboxes
        .get(&granted.lease.key)
        .is_some_and(|sandbox| is_its(&sandbox))
    {
        return Ok(None);
    }
    if orphan.phase() != Some(Phase::Ending) {
        let is_there = runtime.mirror(&granted.lease.key).await?.is_some();
        let ending = life::end_if_due(orphan, Time::now(), Span(0))
            .or_else(|| (!is_there).then(|| life::deleted(orphan, Time::now())));
        return Ok(Some(ending.unwrap_or_else(|| granted.status.clone())));
    }
    // Only the API server's own word condemns a guest: its Sandbox may be back, and have been extended.
    if leader
        .store
        .read(&granted.lease.key)
        .await?
        .is_some_and(|sandbox| is_its(&sandbox))
    {
        return Ok(Some(granted.status.clone()));
    }
    let kill = Time::now() >= life::kill_time(granted.status);
    let (teardown, hand_over) = match runtime
        .destroy(&granted.lease, Some(&granted.booking.node), kill)
        .await?
    {
        Teardown::Gone if granted.booking.gpus > 0 => hand_over::check(leader, &granted).await?,
        teardown => (teardown, None),
    };
    if teardown == Teardown::Gone {
        leader.store.notifier.audit_end(orphan);
        return Ok(None);
    }
    Ok(Some(SandboxStatus {
        hand_over,
        ..granted.status.clone()
    }))
}
