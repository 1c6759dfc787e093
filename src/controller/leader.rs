//! One term as leader: what its loops share, and what wakes each of them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use kube::{Api, Client};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use super::activity::ActivityWorker;
use super::health::Pulse;
use super::intake::Intake;
use super::lifecycle::SandboxWorker;
use super::metrics::Metrics;
use super::network::{Findings, NetworkWorker};
use super::nodes::NodeWorker;
use super::notify::Notifier;
use super::orphans::{self, OrphanWorker, Orphans};
use super::pools::PoolWorker;
use super::prefetch::PrefetchWorker;
use super::store::Store;
use super::usage::{HistoryWorker, LastWeek, UsageLog};
use super::workers::{self, Inbox, Waker};
use super::workspaces::{WorkspaceLocks, WorkspaceWorker};
use super::{Controller, idle, outlook, scheduler, sweep};
use crate::api::{GpuNode, ObjectKey, SandboxPool, Time, Workspace};
use crate::k8s::cache::{Cache, Touched};
use crate::k8s::writer::{Fence, Writer};
use crate::model::Sandbox;
use crate::runtime::{Change, Runtimes};

const FIRST_SWEEP_PATIENCE: Duration = Duration::from_secs(10);

pub struct Leader {
    pub writer: Writer,
    pub runtimes: Runtimes,
    pub sandboxes: Store<Sandbox>,
    pub pools: Store<SandboxPool>,
    pub workspaces: Store<Workspace>,
    pub nodes: Store<GpuNode>,
    pub usage: UsageLog,
    pub last_week: LastWeek,
    pub intake: Intake,
    pub orphans: Orphans,
    pub workspace_locks: WorkspaceLocks,
    pub network: Findings,
    pub probe_image: Option<String>,
    pub last_round: watch::Sender<Arc<LastRound>>,
    pub wake: Wakers,
    pub metrics: Arc<Metrics>,
    pub pulse: Arc<Pulse>,
    /// When this term began.
    pub since: Time,
    is_local: bool,
}

/// What the scheduler knows and has not stored.
#[derive(Default)]
pub struct LastRound {
    /// With the statuses that they should have.
    pub pools: Vec<SandboxPool>,
    /// Nodes on which a grant may yet turn out to have been stored.
    pub nodes_in_doubt: BTreeSet<String>,
}

pub struct Wakers {
    pub scheduler: Notify,
    pub sandbox: Waker,
    pub activity: Waker,
    pub pool: Waker,
    pub history: Waker,
    pub network: Waker,
    pub prefetch: Waker,
    pub workspace: Waker,
    pub node: Waker,
    pub orphan: Waker,
}

pub struct Inboxes {
    runtimes: UnboundedReceiver<Change>,
    sandboxes: Inbox,
    activities: Inbox,
    pools: Inbox,
    histories: Inbox,
    networks: Inbox,
    prefetches: Inbox,
    workspaces: Inbox,
    nodes: Inbox,
    orphans: Inbox,
}

impl Leader {
    pub fn new(controller: &Controller, fence: Fence, notifier: &Notifier) -> (Arc<Self>, Inboxes) {
        let writer = Writer::new(controller.client.clone(), fence);
        let client = writer.client();
        let (changes, runtimes) = unbounded_channel();
        let (sandbox, sandboxes) = workers::channel();
        let (activity, activities) = workers::channel();
        let (pool, pools) = workers::channel();
        let (history, histories) = workers::channel();
        let (network, networks) = workers::channel();
        let (prefetch, prefetches) = workers::channel();
        let (workspace, workspaces) = workers::channel();
        let (node, nodes) = workers::channel();
        let (orphan, orphans) = workers::channel();
        let leader = Self {
            runtimes: Runtimes::new(client, controller.local.clone(), Some(changes)),
            // A sandbox that becomes unreadable must not lose its GPUs.
            sandboxes: Store::new(client, notifier, Cache::keeping_last_readable()),
            pools: Store::new(client, notifier, Cache::default()),
            workspaces: Store::new(client, notifier, Cache::default()),
            nodes: Store::new(client, notifier, Cache::default()),
            usage: UsageLog::new(client),
            last_week: LastWeek::default(),
            intake: Intake::default(),
            orphans: Orphans::default(),
            workspace_locks: WorkspaceLocks::default(),
            network: Findings::default(),
            probe_image: controller.probe_image.clone(),
            last_round: watch::Sender::default(),
            wake: Wakers {
                scheduler: Notify::new(),
                sandbox,
                activity,
                pool,
                history,
                network,
                prefetch,
                workspace,
                node,
                orphan,
            },
            metrics: controller.metrics.clone(),
            pulse: controller.pulse.clone(),
            since: Time::now(),
            is_local: controller.local.is_some(),
            writer,
        };
        (
            Arc::new(leader),
            Inboxes {
                runtimes,
                sandboxes,
                activities,
                pools,
                histories,
                networks,
                prefetches,
                workspaces,
                nodes,
                orphans,
            },
        )
    }

    pub fn client(&self) -> &Client {
        self.writer.client()
    }

    pub fn replan(&self) {
        self.wake.scheduler.notify_one();
    }

    /// All that holds GPUs or waits for them.
    pub fn sandboxes_and_orphans(&self) -> Vec<Arc<Sandbox>> {
        self.orphans.added_to(self.sandboxes.all())
    }

    /// At the end of a term, for the writes that it cut short.
    pub async fn announce_what_has_landed(&self) {
        tokio::join!(
            self.sandboxes.resolve_doubts(),
            self.workspaces.resolve_doubts(),
            self.nodes.resolve_doubts()
        );
    }
}

/// It starts from fresh lists, and dropping it stops everything that it started.
pub async fn lead(leader: &Arc<Leader>, inboxes: Inboxes) {
    let agent = async {
        if leader.is_local {
            crate::agent::run(leader.client().clone(), crate::runtime::qemu::NODE).await;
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
            timeout(FIRST_SWEEP_PATIENCE, sweep::once(leader))
                .await
                .ok();
            scheduler::run(leader).await;
        };
        tokio::join!(
            plan,
            workers::run::<SandboxWorker>(leader, inboxes.sandboxes),
            workers::run::<ActivityWorker>(leader, inboxes.activities),
            workers::run::<PoolWorker>(leader, inboxes.pools),
            workers::run::<HistoryWorker>(leader, inboxes.histories),
            workers::run::<NetworkWorker>(leader, inboxes.networks),
            workers::run::<PrefetchWorker>(leader, inboxes.prefetches),
            workers::run::<WorkspaceWorker>(leader, inboxes.workspaces),
            workers::run::<NodeWorker>(leader, inboxes.nodes),
            workers::run::<OrphanWorker>(leader, inboxes.orphans),
            follow_runtimes(leader, inboxes.runtimes),
            idle::keep_reviewing(leader),
            outlook::keep_current(leader),
            sweep::keep_sweeping(leader),
            sweep::keep_resyncing(leader),
        );
    };
    tokio::join!(
        follow_sandboxes(leader),
        follow_pools(leader),
        follow_workspaces(leader),
        follow_nodes(leader),
        agent,
        work
    );
}

async fn follow_sandboxes(leader: &Leader) {
    let changed = |Touched::<Sandbox> { key, removed }| {
        if let Some(sandbox) = removed {
            orphans::hold_guest_of(leader, &sandbox);
            leader.last_week.note(&sandbox);
        }
        leader.wake.activity.wake(key.clone());
        leader.wake.sandbox.wake(key);
        leader.replan();
    };
    leader
        .sandboxes
        .follow(Api::all(leader.client().clone()), changed)
        .await;
}

async fn follow_pools(leader: &Leader) {
    /// What the workers of other kinds depend on.
    #[derive(Clone, PartialEq)]
    struct Outline {
        generation: Option<i64>,
        nodes: BTreeMap<String, bool>,
    }
    let mut outlines = BTreeMap::<ObjectKey, Outline>::new();
    let changed = |Touched { key, .. }| {
        leader.replan();
        leader.wake.history.wake(key.clone());
        leader.wake.prefetch.wake(key.clone());
        let pool = leader.pools.get(&key);
        let nodes = pool
            .iter()
            .flat_map(|pool| pool.nodes())
            .map(|node| (node.name.clone(), node.unavailable.is_none()));
        let new = Outline {
            generation: pool.as_ref().and_then(|pool| pool.metadata.generation),
            nodes: nodes.collect(),
        };
        let old = outlines.insert(key.clone(), new.clone());
        if old.as_ref() == Some(&new) {
            return;
        }
        leader.wake.network.wake(key);
        // An edit of the spec can change the network rules of running guests.
        if old
            .as_ref()
            .is_none_or(|old| old.generation != new.generation)
        {
            let holders = leader
                .sandboxes
                .all()
                .into_iter()
                .filter(|sandbox| sandbox.holds());
            holders.for_each(|holder| leader.wake.sandbox.wake(holder.key()));
        }
        for name in old
            .iter()
            .flat_map(|old| old.nodes.keys())
            .chain(new.nodes.keys())
        {
            leader.wake.node.wake(ObjectKey::cluster_wide(name));
        }
        for workspace in leader.workspaces.all() {
            leader.wake.workspace.wake(ObjectKey::of(&*workspace));
        }
    };
    leader
        .pools
        .follow(Api::all(leader.client().clone()), changed)
        .await;
}

async fn follow_workspaces(leader: &Leader) {
    let changed = |Touched::<Workspace> { key, removed }| {
        // The room that it leaves may be what another of its owner's waits for.
        if let Some(removed) = removed {
            let all = leader.workspaces.all();
            for other in all
                .iter()
                .filter(|other| other.spec.owner == removed.spec.owner)
            {
                leader.wake.workspace.wake(ObjectKey::of(&**other));
            }
        }
        leader.wake.workspace.wake(key);
        leader.replan();
    };
    leader
        .workspaces
        .follow(Api::all(leader.client().clone()), changed)
        .await;
}

async fn follow_nodes(leader: &Leader) {
    let changed = |Touched { key, .. }| {
        leader.wake.node.wake(key);
        leader.replan();
    };
    leader
        .nodes
        .follow(Api::all(leader.client().clone()), changed)
        .await;
}

async fn follow_runtimes(leader: &Leader, mut changes: UnboundedReceiver<Change>) {
    while let Some(change) = changes.recv().await {
        match change {
            Change::Guest(key) => leader.wake.sandbox.wake(key),
            Change::Capacity => leader.replan(),
        }
    }
}
