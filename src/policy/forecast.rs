//! When a request would start, from what an engineer can read: a pool and one namespace's Sandboxes.

use kube::ResourceExt;

use super::ledger;
use super::pool::count_models;
use super::terms::{self, Terms};
use crate::api::{
    GpuRequest, LeaseRequest, ModelCount, SandboxPool, SandboxSpec, Time, TimelineEntry,
};
use crate::model::{Place, Sandbox, State, Wait, WaitReason};
use crate::plan::Plan;

pub const USUAL_SIZES: [u32; 4] = [1, 2, 4, 8];

pub struct NextStarts {
    pub model: ModelCount,
    /// What a request must say to mean this model and no other.
    pub asked_for_as: String,
    /// `None` where that many cannot be had.
    pub starts: [Option<Time>; USUAL_SIZES.len()],
}

pub struct Forecast {
    /// Earliest first.
    pub timeline: Vec<TimelineEntry>,
    plan: Plan,
    now: Time,
}

impl Forecast {
    /// `sandboxes` are those of `namespace`, which are fresher than the pool's timeline, and never cut short.
    pub fn new(pool: &SandboxPool, namespace: &str, sandboxes: &[Sandbox], now: Time) -> Self {
        let published = pool.status.iter().flat_map(|status| &status.timeline);
        let elsewhere = published
            .filter(|entry| entry.namespace != namespace || entry.orphan)
            .cloned();
        let in_pool = sandboxes.iter().filter(|sandbox| {
            sandbox
                .booking()
                .is_some_and(|booking| booking.pool == pool.name_any())
        });
        let mut timeline: Vec<_> = in_pool
            .filter_map(|sandbox| ledger::occupancy(sandbox, now))
            .chain(elsewhere)
            .collect();
        timeline.sort_by_key(|entry| (entry.from, !entry.holds));
        let mut plan = Plan::new(now.0, ledger::nodes(pool, now));
        for entry in &timeline {
            ledger::fix(&mut plan, entry, Some(pool));
        }
        Self {
            timeline,
            plan,
            now,
        }
    }

    /// The state that a sandbox on these terms would first be in, short of being granted.
    pub fn state(&mut self, terms: &Terms) -> State {
        self.state_instead_of(terms, None)
    }

    /// For one that is not among this forecast's sandboxes, and would give up the start that it was `promised`.
    pub fn state_instead_of(&mut self, terms: &Terms, promised: Option<Time>) -> State {
        let id = self.plan.add(&terms.request);
        let slack_percent = terms.pool.spec.queue.slack_percent.into();
        let slot = self
            .plan
            .alternative(id, None, promised.map(|time| time.0), slack_percent);
        slot.inspect(|&slot| self.plan.exchange(id, None, slot));
        let booking = slot.map(|slot| ledger::placed(&terms.booking, &self.plan, slot, terms.pool));
        let reason = self.plan.why_waiting(id);
        let expected = self.plan.soonest(id).map(|slot| Time(slot.from));
        self.plan.release(id);
        let mut wait = Wait::new(
            reason,
            booking.as_ref().unwrap_or(&terms.booking),
            &terms.limits,
            terms.tied,
        );
        wait.expected = expected;
        if booking
            .as_ref()
            .is_some_and(|booking| booking.from <= self.now)
        {
            wait.message.clear();
        }
        let place = booking.map_or(Place::Unplaced { lost_promise: None }, Place::Promised);
        State::Queued { place, wait }
    }

    /// For each model and each of [`USUAL_SIZES`], the latest start of a new lease of `owner`'s on the terms of `lease`.
    pub fn next_starts(
        &mut self,
        pool: &SandboxPool,
        namespace: &str,
        owner: &str,
        lease: &LeaseRequest,
    ) -> Vec<NextStarts> {
        let models = count_models(pool.nodes(), &self.timeline, self.now);
        let of_model = |model: &ModelCount| {
            let shares_its_resource = models
                .iter()
                .any(|other| other != model && other.resource == model.resource);
            let name = if shares_its_resource {
                &model.model
            } else {
                &model.resource
            };
            let start_of = |count| {
                let spec = SandboxSpec {
                    gpus: Some(GpuRequest {
                        count,
                        model: Some(name.clone()),
                    }),
                    owner: owner.into(),
                    lease: lease.clone(),
                    ..SandboxSpec::default()
                };
                let terms =
                    terms::resolve(&spec, namespace, std::slice::from_ref(pool), None, self.now)
                        .ok()?;
                Some(self.state(&terms).booking()?.from)
            };
            NextStarts {
                starts: USUAL_SIZES.map(start_of),
                asked_for_as: name.clone(),
                model: model.clone(),
            }
        };
        models.iter().map(of_model).collect()
    }

    /// Those that have or are promised what a waiting request needs, until its own start. The last to leave is last.
    pub fn ahead_of(&self, sandbox: &Sandbox) -> Vec<&TimelineEntry> {
        let State::Queued {
            place: Place::Promised(booking),
            wait,
        } = sandbox.state()
        else {
            return Vec::new();
        };
        let key = sandbox.key();
        let workspace = booking.workspace.as_ref().map(|workspace| &workspace.name);
        let is_in_its_way = |entry: &&TimelineEntry| match wait.reason {
            WaitReason::Gpus => entry.node == booking.node && entry.resource == booking.resource,
            WaitReason::CpusOrMemory | WaitReason::HandOver => entry.node == booking.node,
            WaitReason::UserLimit => entry.owner == sandbox.spec.owner,
            WaitReason::NamespaceLimit => entry.namespace == key.namespace,
            WaitReason::Workspace => {
                entry.namespace == key.namespace && Some(&entry.workspace) == workspace
            }
            _ => false,
        };
        let earlier = self
            .timeline
            .iter()
            .filter(|entry| entry.until <= booking.from.max(self.now));
        let mut ahead: Vec<_> = earlier.filter(is_in_its_way).collect();
        ahead.sort_by_key(|entry| entry.until);
        ahead
    }
}
