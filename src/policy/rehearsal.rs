//! What the controller would make of a change, worked out on a copy of all that it plans with.

use std::collections::BTreeMap;

use super::schedule::{Situation, Write, outlook, schedule};
use super::{ledger, life};
use crate::api::{Maintenance, ObjectKey, SandboxPool, SandboxSpec, Span, Time, Workspace};
use crate::model::{Sandbox, State, Teardown};

#[derive(Clone)]
pub struct Rehearsal {
    pools: Vec<SandboxPool>,
    workspaces: Vec<Workspace>,
    /// In order of arrival.
    sandboxes: Vec<Sandbox>,
    now: Time,
}

/// One sandbox, without the change and with it.
pub struct Comparison<'a> {
    pub before: &'a Sandbox,
    pub after: &'a Sandbox,
}

impl Comparison<'_> {
    pub fn has_another_promise(&self) -> bool {
        let place = |sandbox: &Sandbox| {
            sandbox
                .booking()
                .map(|booking| (booking.from, booking.node.clone()))
        };
        place(self.before) != place(self.after)
    }

    pub fn has_another_outlook(&self) -> bool {
        likely_start(self.before) != likely_start(self.after)
    }
}

pub fn likely_start(sandbox: &Sandbox) -> Option<Time> {
    let promised = sandbox.booking().map(|booking| booking.from);
    sandbox.state().expected_start().or(promised)
}

impl Rehearsal {
    pub fn new(
        pools: Vec<SandboxPool>,
        workspaces: Vec<Workspace>,
        mut sandboxes: Vec<Sandbox>,
        now: Time,
    ) -> Self {
        sandboxes.retain(|sandbox| !matches!(sandbox.state(), State::Ended { .. }));
        sandboxes.sort_by_key(kube::ResourceExt::creation_timestamp);
        Self {
            pools,
            workspaces,
            sandboxes,
            now,
        }
        .planned()
    }

    pub fn with_spec(&self, key: &ObjectKey, spec: &SandboxSpec) -> Self {
        let mut changed = self.clone();
        for sandbox in changed
            .sandboxes
            .iter_mut()
            .filter(|sandbox| sandbox.key() == *key)
        {
            sandbox.spec = spec.clone();
            // Its guest is taken to go at once.
            if let Some(ending) = life::end_if_due(sandbox, self.now, Span(0)) {
                let ending = sandbox.with_status(ending, self.now);
                *sandbox =
                    ending.with_status(life::torn_down(&ending, Teardown::Gone, None), self.now);
            }
        }
        changed.planned()
    }

    pub fn with_maintenance(&self, node: &str, all: &[Maintenance]) -> Self {
        let mut changed = self.clone();
        let statuses = changed.pools.iter_mut().flat_map(|pool| &mut pool.status);
        for listed in statuses
            .flat_map(|status| &mut status.nodes)
            .filter(|listed| listed.name == node)
        {
            listed.maintenance = all.into();
        }
        changed.planned()
    }

    /// With the expected starts brought up to date.
    pub fn with_outlook(self) -> Self {
        self.after(outlook)
    }

    /// Those that hold `node` during `maintenance`, or are promised it then.
    pub fn in_the_way(&self, node: &str, maintenance: &Maintenance) -> Vec<&Sandbox> {
        let overlaps = |sandbox: &&Sandbox| {
            ledger::occupancy(sandbox, self.now).is_some_and(|entry| {
                entry.node == node && maintenance.overlaps(entry.from, entry.until)
            })
        };
        self.sandboxes.iter().filter(overlaps).collect()
    }

    /// `wanted` at the first whole minute, from its own start on, at which it meets no lease and delays no promise.
    pub fn first_free(
        &self,
        node: &str,
        booked: &[Maintenance],
        wanted: &Maintenance,
    ) -> Maintenance {
        let mut tried = Maintenance {
            force: false,
            ..wanted.clone()
        };
        loop {
            let rehearsed =
                self.with_maintenance(node, &[booked, std::slice::from_ref(&tried)].concat());
            let in_the_way = rehearsed.in_the_way(node, &tried).into_iter();
            let ends = in_the_way.filter_map(|sandbox| ledger::occupancy(sandbox, self.now));
            let Some(clear_at) = ends.map(|entry| entry.until).max() else {
                return tried;
            };
            tried.from = Time((clear_at.0 + 59) / 60 * 60);
            tried.until = tried.from + (wanted.until - wanted.from);
        }
    }

    pub fn compare<'a>(&'a self, changed: &'a Self) -> impl Iterator<Item = Comparison<'a>> {
        let pairs = self.sandboxes.iter().zip(&changed.sandboxes);
        pairs.map(|(before, after)| Comparison { before, after })
    }

    fn planned(self) -> Self {
        self.after(|situation| schedule(situation).writes)
    }

    fn after(mut self, decide: impl FnOnce(Situation) -> Vec<Write>) -> Self {
        let writes = decide(Situation {
            pools: &self.pools,
            workspaces: &Vec::from_iter(&self.workspaces),
            sandboxes: &Vec::from_iter(&self.sandboxes),
            sidelined: &BTreeMap::new(),
            adoptions: &BTreeMap::new(),
            history: &BTreeMap::new(),
            now: self.now,
        });
        for Write { sandbox, status } in writes {
            self.sandboxes[sandbox] = self.sandboxes[sandbox].with_status(status, self.now);
        }
        self
    }
}
