//! The one loop that books, grants and extends. All that a round reads is in memory.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use kube::ResourceExt;
use tokio::time::{Instant, sleep, timeout};

use super::intake::Received;
use super::leader::{LastRound, Leader};
use super::sidelines::Sidelines;
use super::usage::History;
use crate::api::{ObjectKey, SandboxPool, Time, Workspace};
use crate::error::{Context, Result};
use crate::model::{Inventory, Sandbox, State};
use crate::policy::schedule::{Schedule, Situation, Write, schedule};
use crate::policy::{pool, terms};

/// One lost node can move hundreds of bookings. After writing for this long, or for longer if planning was
/// slow, the round starts afresh, so that a grant that has fallen due goes ahead of the rest.
const WRITING_TIME: Duration = Duration::from_millis(500);
/// Between rounds, so that a burst of changes is one round and other clients get their turn.
const PAUSE: Duration = Duration::from_millis(20);
/// While a newcomer waits for an earlier one to be received.
const INTAKE_PERIOD: Duration = Duration::from_millis(250);
const IDLE_PERIOD: Duration = Duration::from_secs(10);

pub async fn run(leader: &Arc<Leader>) {
    let mut sidelines = Sidelines::default();
    loop {
        let wait = match round(leader, &mut sidelines).await {
            Ok(wait) => {
                leader.pulse.beat();
                wait
            }
            Err(error) => {
                tracing::error!(error = error.explain(), "a round of planning has failed");
                IDLE_PERIOD
            }
        };
        timeout(wait.min(IDLE_PERIOD), leader.wake.scheduler.notified())
            .await
            .ok();
        sleep(PAUSE).await;
    }
}

/// All that one round decides on.
struct Inputs {
    /// With their inventory.
    pools: Vec<SandboxPool>,
    /// Those whose nodes could not be seen.
    blind: BTreeSet<String>,
    workspaces: Vec<Arc<Workspace>>,
    sandboxes: Vec<Arc<Sandbox>>,
    sidelined: BTreeMap<ObjectKey, Option<State>>,
    received: Received,
    history: Arc<History>,
}

/// Returns how long the next round can wait if nothing changes.
async fn round(leader: &Arc<Leader>, sidelines: &mut Sidelines) -> Result<Duration> {
    let began = Instant::now();
    let inputs = gather(leader, sidelines).await;
    // Off this thread, so that a large pool's planning delays no worker.
    let metrics = leader.metrics.clone();
    let planning = tokio::task::spawn_blocking(move || {
        let planned = plan(&inputs);
        metrics.count_round(began.elapsed());
        (planned, inputs)
    });
    let (planned, inputs) = planning.await.context("the planner has crashed")?;

    let deadline = Instant::now() + WRITING_TIME.max(began.elapsed() * 3);
    let has_stored_all = store_in_order(
        leader,
        sidelines,
        inputs.sandboxes,
        planned.writes,
        deadline,
    )
    .await;
    publish(leader, inputs.pools, sidelines);
    let wait = planned.wake_at.map_or(IDLE_PERIOD, Time::remaining);
    Ok(if !has_stored_all {
        Duration::ZERO
    } else if inputs.received.are_more_waiting {
        wait.min(INTAKE_PERIOD)
    } else {
        wait
    })
}

async fn gather(leader: &Leader, sidelines: &mut Sidelines) -> Inputs {
    let mut sandboxes = leader.sandboxes_and_orphans();
    // Before the pools and workspaces, which must be at least as new as those that a newcomer was received with.
    let received = leader.intake.received(&sandboxes);
    let sidelined = sidelines.among(&sandboxes);
    let mut pools: Vec<_> = leader
        .pools
        .all()
        .into_iter()
        .map(Arc::unwrap_or_clone)
        .collect();
    let blind = take_inventory(leader, &mut pools, &sandboxes).await;
    let unreadable = leader.pools.unreadable();

    let takes_part = |sandbox: &Sandbox| match sandbox.state() {
        // Its own Sandbox is about to stand for it.
        _ if sandbox.is_orphan() => {
            !received
                .adoptions
                .get(&sandbox.key())
                .is_some_and(|adopted| {
                    adopted.state.grant().map(|grant| &grant.id)
                        == sandbox.state().grant().map(|grant| &grant.id)
                })
        }
        State::Ended { .. } => false,
        State::Starting { .. } | State::Running { .. } | State::Ending { .. } => true,
        State::New if received.adoptions.contains_key(&sandbox.key()) => true,
        State::New
            if !received.requests.contains(&sandbox.key())
                && !sidelined.contains_key(&sandbox.key()) =>
        {
            false
        }
        State::New | State::Queued { .. } => {
            sidelined.contains_key(&sandbox.key())
                || !waits_on_an_unseen_pool(sandbox, &pools, &blind, &unreadable)
        }
    };
    for ended in sandboxes.iter().filter(|sandbox| sandbox.is_over()) {
        leader.last_week.note(ended);
    }
    sandboxes.retain(|sandbox| takes_part(sandbox));
    Inputs {
        pools,
        blind,
        workspaces: leader.workspaces.all(),
        sandboxes,
        sidelined,
        received,
        history: leader.last_week.history(),
    }
}

/// A pool that cannot be read, or whose nodes cannot, is not a deleted one. Its queue stands still, and nobody is refused.
fn waits_on_an_unseen_pool(
    sandbox: &Sandbox,
    pools: &[SandboxPool],
    blind: &BTreeSet<String>,
    unreadable: &BTreeSet<ObjectKey>,
) -> bool {
    if blind.is_empty() && unreadable.is_empty() {
        return false;
    }
    let namespace = sandbox.key().namespace;
    let waits_on_unreadable = match sandbox.booking() {
        Some(booking) => unreadable.iter().any(|pool| pool.name == booking.pool),
        None => {
            !unreadable.is_empty() && terms::choose_pool(&sandbox.spec, &namespace, pools).is_err()
        }
    };
    waits_on_unreadable
        || pools
            .iter()
            .any(|pool| blind.contains(&pool.name_any()) && pool.serves(&namespace))
}

/// Brings the pools' statuses up to date, and returns the names of those whose nodes could not be seen.
async fn take_inventory(
    leader: &Leader,
    pools: &mut [SandboxPool],
    sandboxes: &[Arc<Sandbox>],
) -> BTreeSet<String> {
    let holders = sandboxes.iter().filter(|sandbox| sandbox.holds());
    let held = holders
        .filter_map(|sandbox| Some(sandbox.state().grant()?.id.clone()))
        .collect();
    let unreadable_nodes = leader.nodes.unreadable();
    let mut served = BTreeMap::new();
    let mut blind = BTreeSet::new();
    for pool in pools {
        pool.status.get_or_insert_default().network = leader.network.of(pool);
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
                    &unreadable_nodes,
                    Time::now(),
                );
                pool::take_inventory(pool, inventory, &mut served, Time::now());
            }
            Err(error) => {
                pool::keep_inventory(pool, error.explain_with_hint(), &mut served, Time::now());
                blind.insert(pool.name_any());
            }
        }
        pool.status.get_or_insert_default().controller_namespace =
            leader.client().default_namespace().into();
        // The planner needs the models. The timeline is filled in once the round's writes are known.
        pool::take_bookings(
            pool.status.get_or_insert_default(),
            std::iter::empty(),
            Time::now(),
        );
    }
    blind
}

fn plan(inputs: &Inputs) -> Schedule {
    let mut pools = Cow::Borrowed(&inputs.pools[..]);
    // No extension may take time on the nodes of a pool whose queue is out of the plan.
    for name in &inputs.blind {
        let statuses = pools
            .to_mut()
            .iter_mut()
            .filter(|pool| pool.name_any() == *name)
            .flat_map(|pool| &mut pool.status);
        statuses
            .flat_map(|status| &mut status.nodes)
            .for_each(|node| node.unavailable = Some("not seen".into()));
    }
    schedule(Situation {
        pools: &pools,
        workspaces: &inputs
            .workspaces
            .iter()
            .map(Arc::as_ref)
            .collect::<Vec<_>>(),
        sandboxes: &inputs.sandboxes.iter().map(Arc::as_ref).collect::<Vec<_>>(),
        sidelined: &inputs.sidelined,
        adoptions: &inputs.received.adoptions,
        history: &inputs.history,
        now: Time::now(),
    })
}

/// Returns whether all were stored. Those after one that was not may rest on it, and must be planned again.
async fn store_in_order(
    leader: &Arc<Leader>,
    sidelines: &mut Sidelines,
    mut sandboxes: Vec<Arc<Sandbox>>,
    writes: Vec<Write>,
    deadline: Instant,
) -> bool {
    for Write { sandbox, status } in writes {
        if Instant::now() >= deadline {
            return false;
        }
        match sidelines.store(leader, &sandboxes[sandbox], status).await {
            Some(stored) => sandboxes[sandbox] = stored,
            None => return false,
        }
    }
    true
}

/// Hands the pools' statuses to their workers and the metrics.
fn publish(leader: &Leader, mut pools: Vec<SandboxPool>, sidelines: &Sidelines) {
    let sandboxes = leader.sandboxes_and_orphans();
    for pool in &mut pools {
        pool::take_bookings(
            pool.status.get_or_insert_default(),
            sandboxes.iter().map(Arc::as_ref),
            Time::now(),
        );
    }
    leader.metrics.take_stock(&pools, &sandboxes);
    leader.metrics.set_sidelined([
        ("Sandbox", leader.sandboxes.sidelined()),
        ("SandboxPool", leader.pools.sidelined()),
        ("Workspace", leader.workspaces.sidelined()),
        ("GPUNode", leader.nodes.sidelined()),
    ]);
    let keys: Vec<_> = pools.iter().map(ObjectKey::of).collect();
    leader.last_round.send_replace(Arc::new(LastRound {
        pools,
        nodes_in_doubt: sidelines.nodes_in_doubt(),
    }));
    keys.into_iter().for_each(|key| leader.wake.pool.wake(key));
}
