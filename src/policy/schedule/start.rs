//! Granting what is due.

use std::collections::BTreeMap;

use kube::ResourceExt;

use super::{Member, Round, Situation};
use crate::api::{Allocation, Booking, Span, Time};
use crate::host::download::fingerprint;
use crate::model::{Activity, Grant, GuestState, Sandbox, State};
use crate::plan::Id;
use crate::policy::cards;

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
            // Cards that are known stay held by name.
            && grant.booking.cards.is_empty()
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
        if !is_waiting || !is_due || is_refused || !self.avoid_unchecked_gpus(id) {
            return;
        }
        let Some(cards) = self.cards_for(id) else {
            return;
        };
        if !self.plan.start(id) {
            return;
        }
        let Some(member) = self.members.get_mut(&id) else {
            return;
        };
        let booking = &mut member.booking;
        booking.cards = cards;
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

    /// Empty where a device plugin chooses, and `None` if too few are free.
    fn cards_for(&self, id: Id) -> Option<Vec<String>> {
        let Member { pool, booking, .. } = &self.members[&id];
        let Some(pool) = pool.filter(|pool| pool.spec.allocation == Allocation::Dra) else {
            return Some(Vec::new());
        };
        let Situation {
            sandboxes,
            sidelined,
            adoptions,
            ..
        } = self.situation;
        let states = (0..sandboxes.len()).map(|index| &self.journal.status(index).state);
        let in_doubt = sidelined
            .values()
            .flatten()
            .chain(adoptions.values().map(|status| &status.state));
        let held = states
            .chain(in_doubt)
            .filter(|state| state.holds())
            .filter_map(State::booking);
        let neighbours = Vec::from_iter(held.filter(|held| held.node == booking.node));
        // One from before the pool had DRA may have any of them.
        let has_unknown_cards = |held: &&Booking| held.gpus > 0 && held.cards.is_empty();
        if booking.gpus > 0 && neighbours.iter().any(has_unknown_cards) {
            return None;
        }
        let taken = Vec::from_iter(neighbours.iter().flat_map(|held| &held.cards));
        let on_its_node = pool
            .nodes()
            .iter()
            .filter(|node| node.name == booking.node)
            .flat_map(|node| &node.gpus);
        let of_its_model = on_its_node
            .filter(|gpus| gpus.resource == booking.resource)
            .flat_map(|gpus| &gpus.cards);
        let free = Vec::from_iter(of_its_model.filter(|card| !taken.contains(&&card.address)));
        cards::choose(&free, booking.gpus as usize)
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
