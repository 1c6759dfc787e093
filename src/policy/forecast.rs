//! When a request would start, from what an engineer can read: a pool and one namespace's Sandboxes.

use kube::ResourceExt;

use super::ledger;
use super::terms::Terms;
use crate::api::{SandboxPool, Time, TimelineEntry};
use crate::model::{Place, Sandbox, State, Wait};
use crate::plan::Plan;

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
        let id = self.plan.add(&terms.request);
        let booking = self
            .plan
            .book(id, terms.pool.spec.queue.slack_percent.into())
            .map(|slot| ledger::placed(&terms.booking, &self.plan, slot, terms.pool));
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
}
