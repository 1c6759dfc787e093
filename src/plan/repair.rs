//! Putting stored promises back on the timelines, and mending those that lost capacity has broken.

use super::{Entry, Id, Limit, Move, Plan, Seconds, Slot};

#[derive(Clone, Copy, Debug)]
pub struct Promise {
    pub id: Id,
    pub slot: Slot,
    /// Its time has passed without a start, so it needs another place even if this one fits.
    pub missed: bool,
}

/// Where a booking has been put with no regard for the promises of its user or team. Only there is a promise held to a
/// limit again, since one that was made stands when a limit is lowered.
struct Disturbance {
    account: usize,
    slot: Slot,
}

impl Plan {
    /// Places `promises` once the holders are in. Those that no longer fit are mended in promised order.
    ///
    /// Store the moves in the order returned. The stored state then repairs to the same order of
    /// service, wherever the storing stops.
    pub fn repair(&mut self, promises: Vec<Promise>) -> Vec<Move> {
        self.repair_around(promises, None)
    }

    /// `intruder` has been placed with no regard for `promises`.
    pub(super) fn repair_around(
        &mut self,
        mut promises: Vec<Promise>,
        intruder: Option<Id>,
    ) -> Vec<Move> {
        let mut disturbed: Vec<_> = intruder
            .iter()
            .flat_map(|&id| self.disturbances(id))
            .collect();
        promises.sort_by_key(|promise| self.turn(promise.id, &promise.slot));
        let broken: Vec<usize> = (0..promises.len())
            .filter(|&index| !self.keep(&promises[index], &disturbed))
            .collect();

        let mut moves = Vec::new();
        let mut first_late = None;
        for index in broken {
            let Promise { id, slot, .. } = promises[index];
            match self.no_later_than(id, slot.from) {
                Some(elsewhere) => {
                    promises[index].slot = elsewhere;
                    moves.push(self.shift(id, elsewhere));
                }
                None => first_late = first_late.or(Some(index)),
            }
        }

        // A promise that must be late keeps its turn, so those after it make way where they have to.
        let behind = &promises[first_late.unwrap_or(promises.len())..];
        for promise in behind {
            self.lift(promise.id);
        }
        let mut delays = Vec::new();
        for promise @ &Promise { id, slot, .. } in behind {
            if !self.keep(promise, &disturbed) {
                let to = self.search(
                    &self.entries[id.0].demand,
                    slot.from.max(self.now),
                    Seconds::MAX,
                    |_| true,
                );
                to.inspect(|&slot| self.place(id, slot));
                disturbed.extend(self.disturbances(id));
                delays.push(Move { id, to });
            }
        }
        moves.extend(delays.into_iter().rev());
        moves
    }

    /// Moves the promises that overlap a downtime out of it, where they can start no later elsewhere. The rest stand.
    pub fn clear_downtimes(&mut self) -> Vec<Move> {
        let mut overlapping: Vec<_> = self
            .waiting()
            .filter(|(_, slot)| self.up_until(slot.group, slot.from.max(self.now)) < slot.until)
            .collect();
        overlapping.sort_by_key(|&(id, slot)| (slot.from, id));
        let move_out = |(id, old): (Id, Slot)| {
            let slot = self.without(id, |plan| plan.no_later_than(id, old.from))?;
            Some(self.shift(id, slot))
        };
        overlapping.into_iter().filter_map(move_out).collect()
    }

    /// At that very time if it can be, since that is what its owner has planned by.
    fn no_later_than(&self, id: Id, promised: Seconds) -> Option<Slot> {
        let demand = &self.entries[id.0].demand;
        let from = |from: Seconds| self.search(demand, from, promised, |_| true);
        from(promised.max(self.now)).or_else(|| from(self.now))
    }

    /// The order in which promises are kept.
    pub(super) fn turn(&self, id: Id, slot: &Slot) -> impl Ord + use<> {
        (!self.entries[id.0].is_urgent, slot.from, id)
    }

    fn disturbances(&self, id: Id) -> impl Iterator<Item = Disturbance> + use<> {
        let Entry { demand, slot, .. } = self.entries[id.0];
        demand.limits().filter_map(move |limit| {
            Some(Disturbance {
                account: limit.account,
                slot: slot?,
            })
        })
    }

    fn keep(&mut self, promise: &Promise, disturbed: &[Disturbance]) -> bool {
        let kept = !promise.missed && self.can_keep(promise, disturbed);
        if kept {
            self.place(promise.id, promise.slot);
        }
        kept
    }

    /// For the part of it that lies ahead.
    fn can_keep(&self, Promise { id, slot, .. }: &Promise, disturbed: &[Disturbance]) -> bool {
        let demand = &self.entries[id.0].demand;
        let from = slot.from.max(self.now);
        let mut downtimes = self.node_of(slot.group).node.downtimes.iter();
        let passes = |limit: Limit| {
            disturbed
                .iter()
                .filter(|disturbance| disturbance.account == limit.account)
                .any(|disturbance| {
                    let from = from.max(disturbance.slot.from);
                    let until = slot.until.min(disturbance.slot.until);
                    from < until && self.within_limit_until(demand, limit, from) < until
                })
        };
        self.suits(demand, slot.group)
            && self.node_free_until(demand, slot, from) >= slot.until
            && self.workspace_free_until(demand, from) >= slot.until
            && !downtimes.any(|downtime| downtime.is_forced && downtime.overlaps(from, slot.until))
            && !demand.limits().any(passes)
    }
}
