//! Saying why a request waits and when it may start, and what stands in a lease's way.
//!
//! One release can change that for a whole queue. So a round explains only those that it has something to do with, and
//! [`outlook`] catches up with the rest at a pace of its own.

use std::collections::BTreeMap;

use super::{Round, Situation, Write};
use crate::api::{Booking, Maintenance, SandboxPool, Span, Time};
use crate::model::{Place, State, Status, Wait, WaitReason};
use crate::plan::Id;
use crate::policy::{network, placement};

/// An expected start is stored again once it is off by this part of the wait that is left, or by the least below.
const PARTS_OF_A_WAIT: i64 = 5;
const LEAST_NEWS: Span = Span::minutes(2);

/// The maintenance of each node that has any.
pub fn maintenance_by_node(pools: &[SandboxPool]) -> BTreeMap<&str, &[Maintenance]> {
    let nodes = pools.iter().flat_map(SandboxPool::nodes);
    nodes
        .filter(|node| !node.maintenance.is_empty())
        .map(|node| (node.name.as_str(), node.maintenance.as_slice()))
        .collect()
}

/// The waiting requests whose reason or expected start has changed enough to matter, soonest first. No write rests on another.
pub fn outlook(situation: Situation) -> Vec<Write> {
    let now = situation.now;
    let mut round = Round::as_stored(situation);
    let mut starts = Vec::from_iter(round.plan.clone().compressed());
    starts.sort_by_key(|&(id, start)| (start, id));
    let news = |(id, start): (Id, i64)| {
        let index = round.members.get(&id)?.sandbox;
        let status = round.sandbox(index).status();
        let State::Queued {
            place: place @ Place::Promised(booking),
            wait: told,
        } = &status.state
        else {
            return None;
        };
        // The next round is about to write it.
        if round.journal.has_changed(index) || booking.from <= now {
            return None;
        }
        let wait = round.wait(id, Some(Time(start)))?;
        let is_news = wait.message != told.message
            || has_moved(told.expected.unwrap_or(booking.from), Time(start), now);
        is_news.then(|| Write {
            sandbox: index,
            status: status.entering(State::Queued {
                place: place.clone(),
                wait,
            }),
        })
    };
    starts.into_iter().filter_map(news).collect()
}

fn has_moved(told: Time, expected: Time, now: Time) -> bool {
    let left = told.min(expected) - now;
    (told - expected).0.abs() >= LEAST_NEWS.0.max(left.0 / PARTS_OF_A_WAIT)
}

impl Round<'_> {
    pub(super) fn explain(&mut self, id: Id) {
        let member = &self.members[&id];
        let index = member.sandbox;
        let sandbox = self.sandbox(index);
        let status = self.journal.status(index);
        if status.state.end().is_some() {
            return;
        }
        let shortfall = member.limit.clone().map(Into::into);
        let maintenance = status
            .state
            .booking()
            .and_then(|booking| self.maintenance_during(booking));
        let promotion = status
            .promotion
            .clone()
            .filter(|_| sandbox.spec.promoted.is_some());
        let needs_a_reason = self.needs_a_reason(id);
        let is_as_stored = status.shortfall == shortfall
            && status.maintenance == maintenance
            && status.promotion == promotion
            && status.observed_generation == sandbox.metadata.generation;
        if is_as_stored && !needs_a_reason {
            return;
        }
        let mut status = Status {
            shortfall,
            maintenance,
            promotion,
            observed_generation: sandbox.metadata.generation,
            ..status.clone()
        };
        if needs_a_reason && let State::Queued { wait, .. } = &mut status.state {
            let expected = self.expected_start(id);
            *wait = self.wait(id, expected).unwrap_or(wait.clone());
        }
        self.journal.amend(index, status);
    }

    /// Whether it waits, and its reason cannot be left to the [`outlook`].
    fn needs_a_reason(&self, id: Id) -> bool {
        let member = &self.members[&id];
        let State::Queued { wait, .. } = &self.journal.status(member.sandbox).state else {
            return false;
        };
        let sandbox = self.sandbox(member.sandbox);
        self.journal.has_changed(member.sandbox)
            || sandbox.status().observed_generation != sandbox.metadata.generation
            || self
                .plan
                .slot(id)
                .is_none_or(|slot| slot.from <= self.now.0)
            || member
                .pool
                .is_some_and(|pool| pool.open_network().is_some())
            || matches!(
                wait.reason,
                WaitReason::NoCapacity | WaitReason::StatusNotStored | WaitReason::HandOver
            )
    }

    /// The guess that it has, while its promise stands. Otherwise the first place there is, with nobody moved.
    fn expected_start(&mut self, id: Id) -> Option<Time> {
        let promised = Time(self.plan.slot(id)?.from);
        let stored = self.sandbox(self.members[&id].sandbox).state();
        let is_standing = stored
            .booking()
            .is_some_and(|booking| booking.from == promised);
        let told = stored.expected_start().filter(|_| is_standing);
        told.or_else(|| self.plan.soonest(id).map(|slot| Time(slot.from)))
    }

    fn wait(&mut self, id: Id, expected: Option<Time>) -> Option<Wait> {
        let member = &self.members[&id];
        let pool = member.pool?;
        if let Err(refusal) = network::check(pool) {
            return Some(Wait::for_a_closed_pool(refusal));
        }
        let limits = self.limits(member.sandbox, pool);
        let is_tied = placement::is_tied(pool, self.workspace(member.sandbox));
        let reason = self.plan.why_waiting(id);
        Some(Wait {
            expected,
            ..Wait::new(reason, &member.booking, &limits, is_tied)
        })
    }

    fn maintenance_during(&self, booking: &Booking) -> Option<Maintenance> {
        let mut of_its_node = self.maintenance.get(booking.node.as_str())?.iter();
        of_its_node
            .find(|maintenance| maintenance.overlaps(booking.from, booking.until))
            .cloned()
    }
}
