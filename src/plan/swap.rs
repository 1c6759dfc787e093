//! Starting a booking on idle GPUs by giving its own place to the one booking that is in its way.
//!
//! Neither move fits before the other. The start goes first, and the booking that it pushes out is the very one that
//! [`Plan::repair`] would give up. So if the second move is never stored, the next repair makes it, and nobody is late.

use super::{Demand, GroupId, Id, Move, Plan, Seconds, Slot};

/// GPUs that are free now until one booking takes them.
#[derive(Clone, Copy)]
pub(super) struct Swap {
    group: GroupId,
    blocker: Id,
    blocked_at: Seconds,
    /// When they would stop being free without that booking.
    until: Seconds,
}

impl Plan {
    pub(super) fn swap_on(&mut self, group: GroupId, demand: &Demand) -> Option<Swap> {
        let free_until = |plan: &Self| {
            plan.groups[group.0]
                .free
                .free_until(plan.now, [demand.gpus])
        };
        let blocked_at = free_until(self);
        let booked = self.booked_at(group, blocked_at).into_iter();
        let (blocker, _) = booked
            .max_by_key(|&(id, slot)| self.turn(id, &slot))
            .filter(|&(id, slot)| slot.from > self.now && self.yields_to(id, demand))?;
        let until = self.without(blocker, free_until);
        Some(Swap {
            group,
            blocker,
            blocked_at,
            until,
        })
    }

    pub(super) fn start_by_swapping(&mut self, id: Id, swap: &Swap) -> Option<[Move; 2]> {
        let demand = &self.entries[id.0].demand;
        if !(swap.blocked_at + 1..=swap.until).contains(&(self.now + demand.length)) {
            return None;
        }
        let own = self.slot(id)?;
        let theirs = self.slot(swap.blocker)?;
        let missing = self.entries[swap.blocker.0].demand.gpus - demand.gpus;
        let could_take_its_place = own.from < theirs.until
            && theirs.from < own.until
            && self.groups[own.group.0].node != self.groups[theirs.group.0].node
            && self.groups[own.group.0]
                .free
                .free_until(theirs.from, [missing])
                >= theirs.until;
        if !could_take_its_place {
            return None;
        }
        self.lift(id);
        self.lift(swap.blocker);
        let found = self.swapped_slots(id, swap, theirs.from, own.group);
        let [first, second] = found.unwrap_or([own, theirs]);
        let moves = [self.shift(id, first), self.shift(swap.blocker, second)];
        found.map(|_| moves)
    }

    fn swapped_slots(
        &mut self,
        id: Id,
        swap: &Swap,
        promised: Seconds,
        vacated: GroupId,
    ) -> Option<[Slot; 2]> {
        let start = self.vacancy_among(&self.entries[id.0].demand, [swap.group])?;
        self.place(id, start);
        let blocker = &self.entries[swap.blocker.0].demand;
        let moved = self
            .earliest_on(vacated, blocker, promised, promised)
            .filter(|_| self.suits(blocker, vacated))?;
        Some([start, moved])
    }
}
