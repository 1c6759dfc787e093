//! Putting one booking before the others, on an administrator's word.

use super::{GroupId, Id, Move, Plan, Promise, Seconds, Slot};

impl Plan {
    /// Gives `id` the earliest place that holders and other urgent bookings leave, if that is by `latest` and is sooner
    /// than the one it has. The promises in its way are mended as after a loss of capacity. Its own move comes
    /// first, so that the next repair finishes the work if the rest is not stored.
    pub fn promote(&mut self, id: Id, latest: Seconds, usable: impl Fn(&str) -> bool) -> Vec<Move> {
        let demand = &self.entries[id.0].demand;
        let has_vacancy = |group: &GroupId| self.groups[group.0].unheld >= demand.gpus;
        let is_worth_a_look =
            latest > self.now || self.choices[demand.choice].iter().any(has_vacancy);
        let Some(old) = self.slot(id).filter(|_| is_worth_a_look) else {
            return Vec::new();
        };
        let others: Vec<_> = self
            .waiting()
            .filter(|&(other, _)| other != id && !self.entries[other.0].is_urgent)
            .map(|(id, slot)| Promise {
                id,
                slot,
                missed: false,
            })
            .collect();
        let Some(slot) = self.least_disturbing(id, &others, latest.min(old.from - 1), usable)
        else {
            return Vec::new();
        };
        for other in &others {
            self.lift(other.id);
        }
        let mut moves = vec![self.shift(id, slot)];
        moves.extend(self.repair_around(others, Some(id)));
        moves
    }

    /// Of the earliest slots that `id` could have without `others`, the one that takes least from them. One that starts
    /// at once must be on a `usable` node.
    fn least_disturbing(
        &self,
        id: Id,
        others: &[Promise],
        latest: Seconds,
        usable: impl Fn(&str) -> bool,
    ) -> Option<Slot> {
        let demand = &self.entries[id.0].demand;
        let mut rest = self.clone();
        rest.lift(id);
        let mut cleared = rest.clone();
        for other in others {
            cleared.lift(other.id);
        }
        let start = cleared.search(demand, self.now, latest, |_| true)?.from;
        let shortage = |slot: &Slot| -> i64 {
            let stretches = rest.groups[slot.group.0]
                .free
                .stretches(slot.from, slot.until);
            stretches
                .map(|(length, [free])| length * (demand.gpus - free).max(0))
                .sum()
        };
        self.choices[demand.choice]
            .iter()
            .filter_map(|&group| cleared.earliest_on(group, demand, start, start))
            .filter(|slot| {
                start > self.now || self.is_vacant(demand, slot) && usable(self.names(slot.group).0)
            })
            .min_by_key(|slot| (shortage(slot), rest.looseness(slot)))
    }
}
