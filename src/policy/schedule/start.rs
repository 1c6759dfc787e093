//! Granting what is due.

use std::collections::BTreeMap;

use kube::ResourceExt;

use super::Round;
use crate::api::{Span, Time};
use crate::host::download::fingerprint;
use crate::model::{Activity, Grant, GuestState, Sandbox, State};
use crate::plan::Id;

/// An agent answers within a second or two. After this long, a request that can start on another node does.
pub const CHECK_PATIENCE: Span = Span(5);

/// With the time of the earliest check that each has been asked for.
pub fn unchecked_nodes<'a>(sandboxes: &[&'a Sandbox]) -> BTreeMap<&'a str, Time> {
    let mut unchecked = BTreeMap::new();
    for sandbox in sandboxes {
        if let State::Ending {
            grant, departure, ..
        } = sandbox.state()
            && let Some(check) = departure.hand_over
        {
            let since = unchecked
                .entry(grant.booking.node.as_str())
                .or_insert(check.requested_at);
            *since = check.requested_at.min(*since);
        }
    }
    unchecked
}

/// One that lost its status is granted anew, while the sweep may still be destroying what had the old id.
fn lease_id(sandbox: &Sandbox) -> String {
    fingerprint(
        [sandbox.uid(), sandbox.resource_version()]
            .map(Option::unwrap_or_default)
            .join(" "),
    )
}

impl Round<'_> {
    pub(super) fn start_due(&mut self) {
        for id in self.plan.due() {
            self.start_if_due(id);
        }
    }

    /// Starts those who wait on GPUs that would otherwise idle.
    pub(super) fn backfill(&mut self) {
        for step in self
            .plan
            .backfill(|node| !self.unchecked.contains_key(node))
        {
            self.record_move(step);
            self.start_if_due(step.id);
        }
    }

    /// The grant: stored, with an end, before anything is made.
    pub(super) fn start_if_due(&mut self, id: Id) {
        let member = &self.members[&id];
        let is_waiting = !self.journal.status(member.sandbox).state.holds();
        // While moves are being recorded, the plan is ahead of the booking, which may still have a place on the way.
        let is_due = member.booking.from <= self.now
            && self
                .plan
                .slot(id)
                .is_some_and(|slot| slot.from <= self.now.0);
        let is_refused = member
            .pool
            .is_some_and(|pool| pool.open_network().is_some());
        if !is_waiting
            || !is_due
            || is_refused
            || !self.avoid_unchecked_gpus(id)
            || !self.plan.start(id)
        {
            return;
        }
        let Some(member) = self.members.get_mut(&id) else {
            return;
        };
        let booking = &mut member.booking;
        booking.until = Time(self.plan.stretch(id, (self.now + booking.length()).0));
        let longest = member.pool.map_or(booking.duration, |pool| {
            pool.spec.lease.max.max(booking.duration)
        });
        let ceiling = self.now + booking.start_allowance + longest + booking.shutdown_grace;
        booking.ceiling = booking
            .runtime
            .capabilities()
            .has_ceiling
            .then_some(ceiling);
        let grant = Grant {
            id: lease_id(self.situation.sandboxes[member.sandbox]),
            expires_at: booking.until - booking.shutdown_grace,
            booking: booking.clone(),
            booted_at: None,
            host_key: None,
            pod: None,
            activity: Activity::default(),
            set_up: None,
        };
        self.journal.edit(member.sandbox, |status| {
            status.state = State::Starting {
                grant,
                guest: GuestState::Unknown,
            }
        });
    }

    /// Returns whether it is now on a node whose free GPUs are known to be good.
    fn avoid_unchecked_gpus(&mut self, id: Id) -> bool {
        let booking = &self.members[&id].booking;
        let Some(&since) = self
            .unchecked
            .get(booking.node.as_str())
            .filter(|_| booking.gpus > 0)
        else {
            return true;
        };
        if self.now < since + CHECK_PATIENCE {
            return false;
        }
        let diverted = self
            .plan
            .divert(id, |node| !self.unchecked.contains_key(node));
        diverted.inspect(|&step| self.record_move(step)).is_some()
    }
}
