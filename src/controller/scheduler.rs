//! The one loop that books, grants and extends, and that publishes each pool's status.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use futures::StreamExt;
use kube::api::PostParams;
use kube::{Api, ResourceExt};
use tokio::time::{Instant, sleep};

use super::{Leader, user_data, workspaces};
use crate::api::{ObjectKey, Phase, Sandbox, SandboxPool, SandboxStatus, Time, Workspace};
use crate::error::{Context, Error, Result};
use crate::k8s::cache::version;
use crate::k8s::failure::{is_definite, is_stale};
use crate::k8s::listing::list_sorting_out;
use crate::model::{Inventory, Lease};
use crate::policy::schedule::{Write, schedule};
use crate::policy::{life, pool, terms};

/// One release can move hundreds of bookings. After writing for this long, or for longer if planning was
/// slow, the round starts afresh, so that a grant that has fallen due goes ahead of the rest.
const WRITING_TIME: Duration = Duration::from_millis(500);
/// Of a burst of new sandboxes, the rest wait for the next round.
const NEWCOMERS_PER_ROUND: usize = 200;
/// Between rounds, so that a burst of changes is one round and other clients get their turn.
const PAUSE: Duration = Duration::from_millis(20);
const IDLE_PERIOD: Duration = Duration::from_secs(10);
const POOL_WRITE_PERIOD: Duration = Duration::from_secs(1);
const SIDELINE_PERIOD: Duration = Duration::from_secs(30);

/// What one round leaves for the next.
#[derive(Default)]
struct Memory {
    published_at: Option<Instant>,
    /// Sandboxes whose status the server would not take, and since when. The rest must not wait for them.
    sidelined: BTreeMap<ObjectKey, Instant>,
    volumes: workspaces::Looks,
    /// The versions of the new sandboxes that are known to have no guest to adopt.
    received: BTreeSet<(ObjectKey, u128)>,
}

pub async fn run(leader: &Leader) {
    let mut memory = Memory::default();
    loop {
        let wait = round(leader, &mut memory).await.unwrap_or_else(|error| {
            if !is_stale(&error) {
                tracing::warn!(error = error.explain(), "a round of planning stopped early");
            }
            Duration::from_secs(1)
        });
        tokio::time::timeout(wait.min(IDLE_PERIOD), leader.replan.notified())
            .await
            .ok();
        sleep(PAUSE).await;
    }
}

/// Returns how long the next round can wait if nothing changes.
async fn round(leader: &Leader, memory: &mut Memory) -> Result<Duration> {
    let (stored, (mut sandboxes, more_to_receive)) =
        tokio::join!(read_pools(leader), receive(leader, memory));
    let (stored, unreadable) = stored?;
    let planning = Instant::now();
    sandboxes = leader.orphans.added_to(sandboxes);
    sandboxes.retain(|sandbox| !may_wait_on(&unreadable, sandbox, &stored));
    let (mut pools, blind) = take_inventory(leader, &stored, &sandboxes).await;
    // With no sight of a pool's nodes, its queue stands still.
    sandboxes.retain(|sandbox| {
        let waits_on = |pool: &SandboxPool| {
            blind.contains(&pool.name_any()) && pool.serves(&sandbox.key().namespace)
        };
        sandbox.phase() > Some(Phase::Queued) || !pools.iter().any(waits_on)
    });
    // A holder stays in the ledger, though. To leave its writes out only makes it look larger than it is.
    memory
        .sidelined
        .retain(|_, since| since.elapsed() < SIDELINE_PERIOD);
    sandboxes.retain(|sandbox| {
        sandbox.phase() > Some(Phase::Queued) || !memory.sidelined.contains_key(&sandbox.key())
    });
    let seen: Vec<_> = pools
        .iter()
        .cloned()
        .map(|pool| closed_if(blind.contains(&pool.name_any()), pool))
        .collect();

    let disks = provide_workspaces(leader, &mut sandboxes, &seen).await;
    let mut planned = schedule(
        &seen,
        &disks,
        &sandboxes.iter().map(Arc::as_ref).collect::<Vec<_>>(),
        Time::now(),
    );
    planned.writes.retain(|write| {
        let sandbox = &sandboxes[write.sandbox];
        !sandbox.is_orphan() && !memory.sidelined.contains_key(&sandbox.key())
    });
    let mut wait = planned.wake_at.map_or(IDLE_PERIOD, Time::remaining);
    let deadline = Instant::now() + WRITING_TIME.max(planning.elapsed() * 3);
    let mut writes = planned.writes.into_iter();
    let in_time =
        std::iter::from_fn(|| (Instant::now() < deadline).then(|| writes.next()).flatten());
    let stored_all = store_in_order(leader, sandboxes, in_time, memory).await;
    if more_to_receive || writes.len() > 0 {
        wait = Duration::ZERO;
    }

    let sandboxes = leader.sandboxes_and_orphans();
    for pool in &mut pools {
        pool::take_bookings(
            pool.status.get_or_insert_default(),
            sandboxes.iter().map(Arc::as_ref),
            Time::now(),
        );
    }
    leader.metrics.take_stock(&pools, &sandboxes);
    let may_publish = memory
        .published_at
        .is_none_or(|time| time.elapsed() >= POOL_WRITE_PERIOD);
    for (pool, stored) in pools.iter().zip(&stored) {
        if pool.status == stored.status {
            continue;
        } else if !may_publish {
            wait = wait.min(POOL_WRITE_PERIOD);
            continue;
        }
        leader.store.check_leading()?;
        let api = Api::<SandboxPool>::all(leader.store.client.clone());
        let written = api
            .replace_status(&pool.name_any(), &PostParams::default(), pool)
            .await;
        leader
            .pools
            .learn(written.context(format!("cannot update the pool {}", pool.name_any()))?);
        memory.published_at = Some(Instant::now());
    }
    let workspaces_wait = workspaces::reconcile_all(leader, &pools, &mut memory.volumes).await;
    stored_all.map(|()| wait.min(workspaces_wait))
}

/// All workspaces. A newcomer whose own cannot be made sits this round out.
async fn provide_workspaces(
    leader: &Leader,
    sandboxes: &mut Vec<Arc<Sandbox>>,
    pools: &[SandboxPool],
) -> Vec<Workspace> {
    let mut known = leader
        .workspaces
        .all()
        .iter()
        .map(|workspace| Workspace::clone(workspace))
        .collect();
    let mut left_out = BTreeSet::new();
    for sandbox in sandboxes.iter().filter(|sandbox| !sandbox.is_orphan()) {
        if let Err(error) = workspaces::provide(leader, sandbox, pools, &mut known).await {
            tracing::warn!(sandbox = %sandbox.key(), error = error.explain(), "will try again");
            left_out.insert(sandbox.key());
        }
    }
    sandboxes.retain(|sandbox| sandbox.phase().is_some() || !left_out.contains(&sandbox.key()));
    known
}

/// Oldest first, and the unreadable ones. Read afresh for a newcomer, whose pool may have been applied in
/// the same breath.
async fn read_pools(leader: &Leader) -> Result<(Vec<SandboxPool>, BTreeSet<ObjectKey>)> {
    if leader
        .sandboxes
        .all()
        .iter()
        .all(|sandbox| sandbox.phase().is_some())
    {
        let pools = leader
            .pools
            .all()
            .iter()
            .map(|pool| SandboxPool::clone(pool))
            .collect();
        return Ok((pools, leader.pools.unreadable()));
    }
    let (mut pools, unreadable) = list_sorting_out(&Api::all(leader.store.client.clone()))
        .await
        .context("cannot list the pools")?;
    pools.sort_by_key(|pool: &SandboxPool| pool.creation_timestamp());
    Ok((pools, unreadable))
}

/// A pool that cannot be read is not a deleted one, so its queue stands still and nobody is refused.
fn may_wait_on(unreadable: &BTreeSet<ObjectKey>, sandbox: &Sandbox, pools: &[SandboxPool]) -> bool {
    match sandbox.booking() {
        _ if unreadable.is_empty() || sandbox.phase() > Some(Phase::Queued) => false,
        Some(booking) => unreadable.iter().any(|pool| pool.name == booking.pool),
        None => terms::choose_pool(&sandbox.spec, &sandbox.key().namespace, pools).is_err(),
    }
}

/// The sandboxes to plan over, in order of arrival, and whether more new ones wait. One that cannot be
/// received yet sits this round out.
async fn receive(leader: &Leader, memory: &mut Memory) -> (Vec<Arc<Sandbox>>, bool) {
    let (mut newcomers, mut sandboxes): (Vec<_>, Vec<_>) = leader
        .sandboxes
        .all()
        .into_iter()
        .partition(|sandbox| sandbox.phase().is_none());
    // Creation times are in whole seconds; within one, a newcomer's version gives the order.
    newcomers.sort_by_key(|sandbox| {
        (
            sandbox.creation_timestamp(),
            sandbox.finalizers().is_empty(),
            version(&**sandbox),
        )
    });
    newcomers.retain(|sandbox| !sandbox.is_deleted());
    let identity = |sandbox: &Sandbox| (sandbox.key(), version(sandbox));
    let known = std::mem::take(&mut memory.received);
    let receive_one = async |sandbox: Arc<Sandbox>| {
        if known.contains(&identity(&sandbox)) {
            return Some(sandbox);
        }
        let complain = |error: &Error| {
            if !is_stale(error) {
                tracing::warn!(sandbox = %sandbox.key(), error = error.explain(), "cannot receive a new sandbox");
            }
        };
        receive_new(leader, &sandbox)
            .await
            .inspect_err(complain)
            .ok()
    };
    let total = newcomers.len();
    let received = futures::stream::iter(newcomers)
        .map(receive_one)
        .buffered(8)
        .filter_map(std::future::ready);
    let received: Vec<_> = received.take(NEWCOMERS_PER_ROUND).collect().await;
    memory.received = received.iter().map(|sandbox| identity(sandbox)).collect();
    let more = received.len() == NEWCOMERS_PER_ROUND && total > NEWCOMERS_PER_ROUND;
    sandboxes.extend(received);
    (sandboxes, more)
}

/// Adds the finalizer, hides the user data, and gives a sandbox that was restored without its status its running
/// guest back. It refuses one whose name is that of somebody else's guest, or whose user data cannot be used.
async fn receive_new(leader: &Leader, sandbox: &Arc<Sandbox>) -> Result<Arc<Sandbox>> {
    let key = sandbox.key();
    let store = &leader.store;
    let mirrors =
        futures::future::try_join_all(leader.runtimes.all().map(|runtime| runtime.mirror(&key)));
    let (sandbox, mirrors) = tokio::try_join!(store.add_finalizer(sandbox), mirrors)?;
    let sandbox = user_data::keep_private(store, &sandbox).await;
    let mut refusal = None;
    for mirror in mirrors.into_iter().flatten() {
        let gpus = mirror.status.booking.as_ref().map(|booking| booking.gpus);
        let is_its_own = mirror.owner == sandbox.spec.owner
            && sandbox
                .spec
                .gpus
                .as_ref()
                .is_none_or(|asked| Some(asked.count) == gpus);
        if is_its_own {
            tracing::info!(sandbox = %key, "adopting its guest");
            return store
                .set_status(
                    &sandbox,
                    SandboxStatus {
                        observed_generation: None,
                        ..mirror.status
                    },
                )
                .await;
        } else if mirror.is_running(&key, Time::now()) {
            let taken = format!(
                "a guest of {} runs under this name, and has no Sandbox just now",
                mirror.owner
            );
            refusal = Some(Error::new(taken).hint("choose another name"));
        }
    }
    match refusal.or(user_data::objection(&store.client, &sandbox).await?) {
        Some(why) => {
            store
                .set_status(
                    &sandbox,
                    life::refused(&sandbox, why.explain_with_hint(), Time::now()),
                )
                .await
        }
        None => Ok(sandbox),
    }
}

/// The pools as they are now, and the names of those whose nodes could not be seen.
async fn take_inventory(
    leader: &Leader,
    stored: &[SandboxPool],
    sandboxes: &[Arc<Sandbox>],
) -> (Vec<SandboxPool>, BTreeSet<String>) {
    let holders = sandboxes
        .iter()
        .filter(|sandbox| sandbox.phase().is_some_and(Phase::holds));
    let held = holders
        .filter_map(|sandbox| Some(Lease::of(sandbox)?.id))
        .collect();
    let mut pools = stored.to_vec();
    let mut served = BTreeMap::new();
    let mut blind = BTreeSet::new();
    for pool in &mut pools {
        let inventory = match leader.runtimes.get(pool.spec.runtime) {
            Ok(runtime) => runtime.inventory(pool, &held).await,
            Err(unusable) => Ok(Inventory {
                notes: vec![unusable.explain_with_hint()],
                ..Inventory::default()
            }),
        };
        match inventory {
            Ok(mut inventory) => {
                pool::heed_gpu_nodes(
                    &mut inventory,
                    |name| leader.nodes.named(name),
                    &leader.nodes.unreadable(),
                );
                pool::take_inventory(pool, inventory, &mut served, Time::now());
            }
            Err(error) => {
                pool::keep_inventory(pool, error.explain_with_hint(), &mut served, Time::now());
                blind.insert(pool.name_any());
            }
        }
        pool::take_bookings(
            pool.status.get_or_insert_default(),
            sandboxes.iter().map(Arc::as_ref),
            Time::now(),
        );
    }
    (pools, blind)
}

/// No extension may take time on the nodes of a pool whose queue is out of the plan.
fn closed_if(blind: bool, mut pool: SandboxPool) -> SandboxPool {
    for node in pool
        .status
        .iter_mut()
        .flat_map(|status| &mut status.nodes)
        .filter(|_| blind)
    {
        node.unavailable = Some("not seen".into());
    }
    pool
}

async fn store_in_order(
    leader: &Leader,
    mut sandboxes: Vec<Arc<Sandbox>>,
    writes: impl Iterator<Item = Write>,
    memory: &mut Memory,
) -> Result<()> {
    let for_ever = ExponentialBuilder::default()
        .with_min_delay(Duration::from_millis(100))
        .with_max_delay(Duration::from_secs(2))
        .without_max_times();
    for Write { sandbox, status } in writes {
        let old = &sandboxes[sandbox];
        // A write whose answer was lost may yet land, and no plan is safe until we know. Sent again with
        // the same version it either lands or conflicts, and then a read tells what is stored.
        let write = || leader.store.set_status(old, status.clone());
        match write
            .retry(for_ever)
            .when(|error| !is_definite(error))
            .await
        {
            Ok(new) => sandboxes[sandbox] = new,
            Err(error) => {
                let key = old.key();
                let stored = (|| leader.store.read(&key))
                    .retry(for_ever)
                    .when(|error| !is_definite(error))
                    .await;
                let lost_a_race = stored.is_ok_and(|stored| {
                    stored.is_none_or(|stored| version(&*stored) != version(&**old))
                });
                if !lost_a_race {
                    memory.sidelined.insert(key, Instant::now());
                }
                return Err(error);
            }
        }
    }
    Ok(())
}
