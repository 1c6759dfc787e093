//! Finding what no watch shows: the leftovers of ended leases, and changes that somebody made by hand.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use tokio::time::sleep;

use super::ending::Ender;
use super::leader::Leader;
use super::{orphans, usage, user_data};
use crate::api::{ObjectKey, SandboxPool, Span, Time};
use crate::error::{Context, Error, Result};
use crate::model::{Lease, Sandbox, Teardown};
use crate::policy::{arrival, life};
use crate::runtime::{Runtime, console_record, crash_record};

const SWEEP_PERIOD: Duration = Duration::from_secs(60);
/// Between looks at one guest and the next, which keeps the reads few however many guests there are.
const RESYNC_PERIOD: Duration = Duration::from_secs(30);
const LEASES_AT_ONCE: usize = 32;

/// One failure keeps nothing else from being swept.
#[derive(Default)]
pub struct Swept {
    /// Whether something is still on its way out.
    pub is_unfinished: bool,
    pub failures: Vec<Error>,
}

enum Leftover {
    Spared,
    Gone,
    Going,
}

/// Where something of ours may have been left.
pub fn namespaces(sandboxes: &[Arc<Sandbox>], pools: &[Arc<SandboxPool>]) -> BTreeSet<String> {
    let granted = sandboxes
        .iter()
        .filter_map(|sandbox| Lease::of(sandbox))
        .map(|lease| lease.key.namespace);
    pools
        .iter()
        .flat_map(|pool| pool.spec.namespaces.clone())
        .chain(granted)
        .collect()
}

fn claims(sandbox: &Sandbox, lease: &Lease) -> bool {
    sandbox.holds() && lease.is_of(sandbox)
}

/// Removes what belongs to ended or absent sandboxes. `known` spares reads; only the API server's own word condemns anything.
pub async fn sweep(
    ender: Ender<'_>,
    namespaces: &BTreeSet<String>,
    known: &[Arc<Sandbox>],
) -> Swept {
    let known: BTreeMap<_, _> = known
        .iter()
        .map(|sandbox| (sandbox.key(), sandbox))
        .collect();
    let is_live = |lease: &Lease| {
        known
            .get(&lease.key)
            .is_some_and(|sandbox| claims(sandbox, lease))
    };
    let mut swept = Swept::default();
    for runtime in ender.runtimes.all() {
        let leases = runtime.leases(namespaces).await.unwrap_or_else(|error| {
            swept.failures.push(error);
            BTreeSet::new()
        });
        let removals: Vec<_> = leases
            .iter()
            .filter(|lease| !is_live(lease))
            .map(|lease| remove(ender, runtime, lease))
            .collect();
        let mut outcomes = futures::stream::iter(removals).buffer_unordered(LEASES_AT_ONCE);
        while let Some(outcome) = outcomes.next().await {
            match outcome {
                Ok(Leftover::Spared | Leftover::Gone) => {}
                Ok(Leftover::Going) => swept.is_unfinished = true,
                Err(error) => swept.failures.push(error),
            }
        }
    }
    for namespace in namespaces {
        swept
            .failures
            .extend(console_record::sweep(ender.client, namespace).await.err());
        swept
            .failures
            .extend(user_data::sweep(ender.client, namespace).await.err());
        let old_crashes = crash_record::sweep(ender.client, namespace, Time::now());
        swept.failures.extend(old_crashes.await.err());
    }
    swept
}

async fn remove(ender: Ender<'_>, runtime: &dyn Runtime, lease: &Lease) -> Result<Leftover> {
    let sandbox = ender.sandboxes.read(&lease.key).await?;
    if sandbox
        .as_ref()
        .is_some_and(|sandbox| claims(sandbox, lease))
    {
        return Ok(Leftover::Spared);
    }
    let has_ended = sandbox.as_ref().is_some_and(|sandbox| lease.is_of(sandbox));
    let mut orphan = if has_ended {
        None
    } else {
        runtime
            .find_guest(&lease.key)
            .await?
            .filter(|guest| lease.is_of(guest))
    };
    if let Some(guest) = orphan.take_if(|guest| arrival::is_running(guest, Time::now())) {
        // At once, since the first round waits only so long for the rest of the sweep.
        if let Some(leader) = ender.leader {
            orphans::hold(leader, guest);
        }
        return Ok(Leftover::Spared);
    }
    // One with no status may be about to adopt it.
    if sandbox.is_some_and(|sandbox| sandbox.phase().is_none()) {
        return Ok(Leftover::Spared);
    }
    tracing::info!(sandbox = %lease.key, "sweeping up");
    let teardown = runtime
        .destroy(lease, None, true)
        .await
        .context(format!("cannot remove what is left of {}", lease.key))?;
    if let Some(orphan) = orphan.filter(Sandbox::has_booted) {
        let ending = life::end_if_due(&orphan, Time::now(), Span(0));
        let ended = ending.map(|ending| orphan.with_status(ending, Time::now()));
        usage::record_or_log(ender, &ended.unwrap_or(orphan)).await;
    }
    Ok(if teardown == Teardown::Gone {
        Leftover::Gone
    } else {
        Leftover::Going
    })
}

pub async fn once(leader: &Leader) {
    let sandboxes = leader.sandboxes_and_orphans();
    let swept = sweep(
        Ender::of(leader),
        &namespaces(&sandboxes, &leader.pools.all()),
        &sandboxes,
    )
    .await;
    for error in swept.failures {
        tracing::warn!(error = error.explain(), "cannot sweep up");
    }
}

pub async fn keep_sweeping(leader: &Leader) {
    loop {
        sleep(SWEEP_PERIOD).await;
        once(leader).await;
        let holders = leader
            .sandboxes
            .all()
            .into_iter()
            .filter(|sandbox| sandbox.holds());
        let namespaces = holders.map(|holder| holder.key().namespace).collect();
        for lease in leader.runtimes.drifted(&namespaces).await {
            leader.wake.sandbox.wake(lease.key);
        }
    }
}

/// Wakes each holder in turn, for what neither a watch nor a sweep shows, such as a new address of the pool's proxy.
pub async fn keep_resyncing(leader: &Leader) {
    let mut last = ObjectKey::default();
    loop {
        sleep(RESYNC_PERIOD).await;
        let holders: BTreeSet<_> = leader
            .sandboxes
            .all()
            .iter()
            .filter(|sandbox| sandbox.holds())
            .map(|holder| holder.key())
            .collect();
        if let Some(next) = holders.iter().find(|key| **key > last).or(holders.first()) {
            last = next.clone();
            leader.wake.sandbox.wake(next.clone());
        }
    }
}
