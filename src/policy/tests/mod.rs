//! A cluster in miniature: API objects, a clock that the test moves, and no I/O.

mod boards;
mod changes;
mod histories;
mod hours;
mod idle;
mod kept_roots;
mod life;
mod limits;
mod network;
mod orders;
mod queue;
mod refusals;
mod slack;
mod starts;
mod usage;
mod workspaces;

use std::collections::BTreeMap;

use kube::ResourceExt;

use super::schedule::{Situation, Write, outlook, schedule};
use super::{life as rules, pool, set_up};
use crate::api::*;
use crate::model::{
    GuestState, Inventory, Notice, Sandbox, SetUpReport, Shortfall, State, Status, Teardown,
    UsageRow,
};

pub const H100: &str = "nvidia.com/GH100_H100_SXM5_80GB";
pub const L4: &str = "nvidia.com/AD104GL_L4";

/// A time of day, such as "14:00" or "14:00:30".
pub fn at(time: &str) -> Time {
    format!("2027-01-04T{time}Z").parse().unwrap()
}

pub fn node(name: &str, resource: &str, gpus: u32) -> PoolNode {
    let crate::gpu::model::Resource::Gpu(model) = crate::gpu::model::classify(resource, &[]) else {
        panic!("{resource}")
    };
    let gpus = vec![NodeGpus {
        total: gpus,
        offered: gpus,
        ..model
    }];
    PoolNode {
        name: name.into(),
        milli_cpus: 128_000,
        memory: Size::gibibytes(1024),
        gpus,
        ..PoolNode::default()
    }
}

/// A request for `gpus` for `duration`, whose owner has the sandbox's name.
pub fn ask(name: &str, gpus: u32, duration: &str) -> Sandbox {
    let lease = LeaseRequest {
        duration: Some(duration.parse().unwrap()),
        ..LeaseRequest::default()
    };
    let spec = SandboxSpec {
        owner: name.into(),
        gpus: Some(GpuRequest {
            count: gpus,
            model: None,
        }),
        lease,
        ..SandboxSpec::default()
    };
    let mut sandbox = Sandbox::new(name, spec);
    sandbox.metadata.namespace = Some("sandboxes".into());
    sandbox.metadata.uid = Some(format!("uid-{name}"));
    sandbox.metadata.generation = Some(1);
    sandbox
}

pub fn owned_by(owner: &str, mut sandbox: Sandbox) -> Sandbox {
    sandbox.spec.owner = owner.into();
    sandbox
}

pub fn booked_for(time: Time, mut sandbox: Sandbox) -> Sandbox {
    sandbox.spec.lease.not_before = Some(time);
    sandbox
}

#[derive(Clone)]
pub struct World {
    pub now: Time,
    /// Each pool, and the nodes that its runtime finds.
    pub pools: Vec<(SandboxPool, Vec<PoolNode>)>,
    pub sandboxes: Vec<Sandbox>,
    pub workspaces: Vec<Workspace>,
    pub has_root_volumes: bool,
    pub history: BTreeMap<String, Vec<UsageRow>>,
    /// Each as "NAME REASON: TEXT".
    pub notices: Vec<String>,
}

impl World {
    /// At 09:00, with the default pool's 15 minutes to start and one to shut down. It has no slack, so that a promise
    /// shows just when there is room.
    pub fn new(nodes: impl IntoIterator<Item = PoolNode>) -> Self {
        let queue = QueueTerms { slack_percent: 0 };
        let pools = vec![(
            SandboxPool::new(
                "default",
                PoolSpec {
                    queue,
                    ..PoolSpec::default()
                },
            ),
            nodes.into_iter().collect(),
        )];
        let mut world = Self {
            now: at("09:00"),
            pools,
            sandboxes: Vec::new(),
            workspaces: Vec::new(),
            has_root_volumes: false,
            history: [("default".into(), Vec::new())].into(),
            notices: Vec::new(),
        };
        world.settle();
        world
    }

    pub fn with_slack(mut self) -> Self {
        self.pool().queue = QueueTerms::default();
        self
    }

    pub fn pool(&mut self) -> &mut PoolSpec {
        &mut self.pools[0].0.spec
    }

    pub fn node(&mut self, index: usize) -> &mut PoolNode {
        &mut self.pools[0].1[index]
    }

    /// One round, from nothing but what is stored, as after a restart.
    pub fn plan(&mut self) -> Vec<Write> {
        self.decide(|situation| schedule(situation).writes)
    }

    pub fn decide(&mut self, rule: impl FnOnce(Situation) -> Vec<Write>) -> Vec<Write> {
        let mut served = BTreeMap::new();
        for (pool, nodes) in &mut self.pools {
            let overhead = Overhead {
                milli_cpus_per_cpu: 1000,
                memory: Size(1024),
                ..Overhead::default()
            };
            pool::take_inventory(
                pool,
                Inventory {
                    nodes: nodes.clone(),
                    overhead,
                    workspaces: true,
                    persistent_root: self.has_root_volumes,
                    ..Inventory::default()
                },
                &mut served,
                self.now,
            );
            pool::take_bookings(
                pool.status.as_mut().unwrap(),
                self.sandboxes.iter(),
                self.now,
            );
        }
        let pools: Vec<_> = self.pools.iter().map(|(pool, _)| pool.clone()).collect();
        rule(Situation {
            pools: &pools,
            workspaces: &self.workspaces.iter().collect::<Vec<_>>(),
            sandboxes: &self.sandboxes.iter().collect::<Vec<_>>(),
            sidelined: &BTreeMap::new(),
            adoptions: &BTreeMap::new(),
            history: &self.history,
            now: self.now,
        })
    }

    pub fn store(&mut self, index: usize, status: Status) {
        let new = self.sandboxes[index].with_status(status, self.now);
        let told = Notice::between(&self.sandboxes[index], &new, self.now);
        self.notices
            .extend(told.iter().map(|notice| {
                format!("{} {}: {}", new.name_any(), notice.reason(), notice.text())
            }));
        self.sandboxes[index] = new;
    }

    /// Plans until nothing changes.
    pub fn settle(&mut self) {
        for _ in 0..5 {
            let mut writes = self.plan();
            if writes.is_empty() {
                writes = self.decide(outlook);
            }
            if writes.is_empty() {
                return;
            }
            writes
                .into_iter()
                .for_each(|write| self.store(write.sandbox, write.status));
        }
        panic!("still changing: {:#?}", self.plan());
    }

    pub fn submit(&mut self, sandbox: Sandbox) {
        self.sandboxes.push(sandbox);
        self.settle();
    }

    /// Submits a request that must start at once, and has its SSH answer at once.
    pub fn run(&mut self, sandbox: Sandbox) {
        let name = sandbox.name_any();
        self.submit(sandbox);
        assert_eq!(self.status(&name).phase, Some(Phase::Starting));
        self.see(&name, GuestState::Ready);
        self.hear_of_set_up(&name, SetUpReport::Ended(0));
    }

    /// Without a word on its activity.
    pub fn hear_of_set_up(&mut self, name: &str, report: SetUpReport) {
        let mut status = self.get(name).status().clone();
        if let State::Running {
            grant, started_at, ..
        } = &mut status.state
        {
            set_up::heard(grant, started_at, Some(report), self.now);
        }
        self.store(self.index(name), status);
        self.settle();
    }

    fn index(&self, name: &str) -> usize {
        self.sandboxes
            .iter()
            .position(|sandbox| sandbox.name_any() == name)
            .unwrap()
    }

    pub fn get(&self, name: &str) -> &Sandbox {
        &self.sandboxes[self.index(name)]
    }

    pub fn status(&self, name: &str) -> SandboxStatus {
        self.get(name).stored_status().unwrap().clone()
    }

    pub fn shortfall(&self, name: &str) -> &Shortfall {
        self.get(name).status().shortfall.as_ref().unwrap()
    }

    pub fn promise(&self, name: &str) -> Option<(Time, &str)> {
        Some((
            self.status(name).promised_start?,
            &self.get(name).booking()?.node,
        ))
    }

    pub fn see(&mut self, name: &str, state: GuestState) {
        self.store(
            self.index(name),
            rules::observed(self.get(name), state.into(), self.now),
        );
        self.settle();
    }

    pub fn edit_lease(&mut self, name: &str, edit: impl FnOnce(&mut LeaseRequest)) {
        self.edit(name, |spec| edit(&mut spec.lease));
    }

    pub fn edit(&mut self, name: &str, edit: impl FnOnce(&mut SandboxSpec)) {
        let index = self.index(name);
        edit(&mut self.sandboxes[index].spec);
        self.sandboxes[index].metadata.generation = self.sandboxes[index]
            .metadata
            .generation
            .map(|generation| generation + 1);
    }

    pub fn ask_for(&mut self, name: &str, duration: &str) {
        self.edit_lease(name, |lease| {
            lease.duration = Some(duration.parse().unwrap())
        });
        self.settle();
    }

    /// Moves the clock, ending what has expired. The guests of those linger until `gone`.
    pub fn pass_to(&mut self, now: Time) {
        self.now = now;
        for index in 0..self.sandboxes.len() {
            if let Some(ending) = rules::end_if_due(&self.sandboxes[index], now, Span(0)) {
                self.store(index, ending);
            }
        }
        self.settle();
    }

    pub fn gone(&mut self, name: &str) {
        self.store(
            self.index(name),
            rules::torn_down(self.get(name), Teardown::Gone, None),
        );
        self.settle();
    }

    pub fn delete(&mut self, name: &str) {
        self.sandboxes.remove(self.index(name));
        self.settle();
    }

    /// The texts of the notices whose name and reason are `prefix`.
    pub fn told(&self, prefix: &str) -> Vec<&str> {
        self.notices
            .iter()
            .filter_map(|notice| notice.strip_prefix(prefix)?.strip_prefix(": "))
            .collect()
    }
}
