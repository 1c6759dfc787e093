//! Trying whether waiting bookings can make way, which both a backfill and an extension do.

use super::{Demand, GroupId, Id, Move, Plan, Seconds, Slot};

impl Plan {
    /// The waiting bookings that have the node of `group` at `time`. The likeliest to be in the way come first.
    pub(super) fn booked_at(&self, group: GroupId, time: Seconds) -> Vec<(Id, Slot)> {
        let on_the_node = self.waiting_on(self.node_of(group));
        let mut booked: Vec<_> = on_the_node
            .filter(|(_, slot)| (slot.from..slot.until).contains(&time))
            .collect();
        booked.sort_by_key(|&(id, slot)| (slot.group != group, -slot.from, id));
        booked
    }

    /// A larger booking that could start now is only waiting for its node to clear, and would lose that node by making way.
    pub(super) fn yields_to(&mut self, id: Id, starter: &Demand) -> bool {
        let demand = self.entries[id.0].demand;
        demand.gpus <= starter.gpus
            || self
                .without(id, |plan| plan.first_allowed(&demand, plan.now, plan.now))
                .is_none()
    }

    /// Moves a booking to another node, where it starts from `soonest` on and no later than it does now.
    pub(super) fn send_elsewhere(&mut self, id: Id, soonest: Seconds) -> bool {
        let demand = self.entries[id.0].demand;
        let Some(old) = self.slot(id) else {
            return false;
        };
        let new = self.without(id, |plan| {
            let node = plan.groups[old.group.0].node;
            plan.search(&demand, soonest, old.from, |group| {
                plan.groups[group.0].node != node
            })
        });
        new.map(|slot| self.shift(id, slot)).is_some()
    }

    /// `moved` has each booking with the slot that it was moved from.
    pub(super) fn moves_of(&self, moved: &[(Id, Slot)]) -> Vec<Move> {
        moved
            .iter()
            .map(|&(id, _)| Move {
                id,
                to: self.slot(id),
            })
            .collect()
    }

    pub(super) fn put_back(&mut self, moved: Vec<(Id, Slot)>) {
        for (id, old) in moved.into_iter().rev() {
            self.shift(id, old);
        }
    }
}
