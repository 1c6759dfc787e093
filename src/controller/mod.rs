//! The loops that observe, decide and apply. The deciding itself is in `lease`.
//!
//! One scheduler makes every booking larger or later. Each sandbox has a task of its own for the rest of
//! its life, so that no expiry ever waits behind the planner or another guest.

mod ending;
mod hand_over;
pub mod health;
mod lifecycle;
pub mod metrics;
mod nodes;
mod notify;
mod orphans;
pub mod reaper;
mod scheduler;
mod store;
mod user_data;
mod webhook;
mod workspaces;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kube::{Api, Client};
use tokio::sync::{Notify, mpsc};

use crate::api::{GpuNode, Phase, Sandbox, SandboxPool, Workspace};
use crate::host::dirs::Dirs;
use crate::k8s::cache::Cache;
use crate::k8s::leader_lock::{Fence, LeaderLock};
use crate::model::Lease;
use crate::runtime::{Change, Runtimes};
use lifecycle::Lifecycles;
use metrics::Metrics;
use notify::Notifier;
use orphans::Orphans;
use store::Store;

const SWEEP_PERIOD: Duration = Duration::from_secs(60);
const FIRST_SWEEP_PATIENCE: Duration = Duration::from_secs(10);

/// What the loops of one term as leader share.
struct Leader {
    store: Store,
    runtimes: Runtimes,
    sandboxes: Arc<Cache<Sandbox>>,
    pools: Cache<SandboxPool>,
    workspaces: Cache<Workspace>,
    nodes: Cache<GpuNode>,
    orphans: Orphans,
    metrics: Arc<Metrics>,
    /// Asks for a round of planning.
    replan: Notify,
    nodes_changed: Notify,
}

/// Runs until `stop` resolves. The leader lock is in the client's namespace, under `identity`.
pub async fn run(
    client: Client,
    local: Option<Dirs>,
    identity: String,
    metrics: Arc<Metrics>,
    stop: impl Future<Output = ()>,
) {
    let mut lock = LeaderLock::new(&client, identity);
    let terms = async {
        loop {
            let fence = lock.acquire().await;
            tracing::info!("leading");
            metrics.set_leading(true);
            tokio::select! {
                () = lock.keep(&fence) => tracing::warn!("lost the leader lock"),
                () = lead(client.clone(), local.clone(), fence.clone(), metrics.clone()) => {}
            }
            metrics.set_leading(false);
        }
    };
    tokio::select! {
        () = stop => {}
        () = terms => {}
    }
    lock.release().await;
}

/// One term. It starts from fresh lists, and dropping it stops everything that it started.
async fn lead(client: Client, local: Option<Dirs>, fence: Fence, metrics: Arc<Metrics>) {
    let (changes, mut changed) = mpsc::unbounded_channel();
    let (notifier, deliveries) = Notifier::new(&client, metrics.clone());
    // A sandbox that becomes unreadable must not lose its GPUs.
    let sandboxes = Arc::new(Cache::keeping_last_readable());
    let is_local = local.is_some();
    let leader = Arc::new(Leader {
        store: Store::for_leader(client.clone(), notifier, fence, sandboxes.clone()),
        runtimes: Runtimes::new(&client, local, Some(changes.clone())),
        sandboxes,
        pools: Cache::default(),
        workspaces: Cache::default(),
        nodes: Cache::default(),
        orphans: Orphans::default(),
        nodes_changed: Notify::new(),
        metrics,
        replan: Notify::new(),
    });
    let watch_sandboxes = leader.sandboxes.follow(Api::all(client.clone()), |key| {
        changes.send(Change::Guest(key)).ok();
        leader.replan.notify_one();
    });
    let mut generations = BTreeMap::new();
    let watch_pools = leader.pools.follow(Api::all(client.clone()), |key| {
        leader.replan.notify_one();
        leader.nodes_changed.notify_one();
        // An edit of the spec can change the network rules of running guests.
        let generation = leader
            .pools
            .get(&key)
            .and_then(|pool| pool.metadata.generation);
        if generations.insert(key, generation) != Some(generation) {
            for holder in leader
                .sandboxes
                .all()
                .iter()
                .filter(|sandbox| sandbox.phase().is_some_and(Phase::holds))
            {
                changes.send(Change::Guest(holder.key())).ok();
            }
        }
    });
    let watch_workspaces = leader
        .workspaces
        .follow(Api::all(client.clone()), |_| leader.replan.notify_one());
    let watch_nodes = leader.nodes.follow(Api::all(client.clone()), |_| {
        leader.replan.notify_one();
        leader.nodes_changed.notify_one();
    });
    let agent = async {
        if is_local {
            crate::agent::run(client, crate::runtime::qemu::NODE).await;
        }
    };
    let dispatch = async {
        let mut lifecycles = Lifecycles::default();
        while let Some(change) = changed.recv().await {
            match change {
                Change::Guest(key) => lifecycles.wake(&leader, key),
                Change::Capacity => leader.replan.notify_one(),
            }
        }
    };
    let keep_sweeping = async {
        loop {
            tokio::time::sleep(SWEEP_PERIOD).await;
            sweep(&leader).await;
        }
    };
    let work = async {
        tokio::join!(
            leader.sandboxes.loaded(),
            leader.pools.loaded(),
            leader.workspaces.loaded(),
            leader.nodes.loaded()
        );
        let plan = async {
            // It finds the guests that have no Sandbox, whose GPUs would otherwise look free.
            tokio::time::timeout(FIRST_SWEEP_PATIENCE, sweep(&leader))
                .await
                .ok();
            scheduler::run(&leader).await;
        };
        tokio::join!(
            plan,
            nodes::run(&leader),
            orphans::run(&leader),
            dispatch,
            keep_sweeping
        );
    };
    tokio::join!(
        watch_sandboxes,
        watch_pools,
        watch_workspaces,
        watch_nodes,
        agent,
        deliveries,
        work
    );
}

async fn sweep(leader: &Leader) {
    let sandboxes = leader.sandboxes.all();
    let pools = leader.pools.all();
    let namespaces = ending::namespaces(
        sandboxes.iter().map(Arc::as_ref),
        pools.iter().map(Arc::as_ref),
    );
    let is_live = |lease: &Lease| {
        leader.orphans.has(lease)
            || leader
                .sandboxes
                .get(&lease.key)
                .is_some_and(|sandbox| ending::claims(&sandbox, lease))
    };
    let spare = |orphan| orphans::hold(leader, orphan);
    if let Err(error) =
        ending::sweep(&leader.store, &leader.runtimes, &namespaces, is_live, spare).await
    {
        tracing::warn!(error = error.explain(), "cannot sweep up");
    }
}

impl Leader {
    /// All that holds GPUs or waits for them.
    fn sandboxes_and_orphans(&self) -> Vec<Arc<Sandbox>> {
        self.orphans.added_to(self.sandboxes.all())
    }
}
