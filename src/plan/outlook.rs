//! Looking ahead on a copy of the plan. Nothing that is tried here is promised to anybody.

use std::collections::BTreeMap;

use super::{Id, Plan, Seconds, Slot};

impl Plan {
    /// When each waiting booking would start if all the gaps were closed, in promised order.
    pub fn compressed(mut self) -> BTreeMap<Id, Seconds> {
        let mut queue: Vec<_> = self.waiting().collect();
        queue.sort_by_key(|&(id, slot)| (slot.from, id));
        let mut close_up = |id: Id, promised: Slot| {
            self.lift(id);
            let demand = &self.entries[id.0].demand;
            let slot = self
                .search(demand, self.now, promised.from, |_| true)
                .unwrap_or(promised);
            self.place(id, slot);
            (id, slot.from)
        };
        queue
            .into_iter()
            .map(|(id, slot)| close_up(id, slot))
            .collect()
    }

    /// Lets time pass until `horizon`, with no newcomer and with each lease lasting as booked. Returns the start of
    /// each waiting booking, which is its promise if it has not started by then.
    pub fn played_until(mut self, horizon: Seconds) -> BTreeMap<Id, Seconds> {
        let mut starts = BTreeMap::new();
        loop {
            self.backfill(|_| true);
            for (id, slot) in self.waiting().collect::<Vec<_>>() {
                starts.insert(id, slot.from);
                self.start(id);
            }
            let placed = self.nodes.iter().flat_map(|node| &node.entries);
            let ends: Vec<_> = placed
                .filter_map(|&id| Some((id, self.slot(id)?.until)))
                .collect();
            let next = ends
                .iter()
                .map(|&(_, until)| until.max(self.now + 1))
                .chain(self.next_opening())
                .min();
            let Some(next) = next.filter(|&next| next <= horizon) else {
                return starts;
            };
            self.advance(next);
            for (id, _) in ends.into_iter().filter(|&(_, until)| until <= next) {
                self.release(id);
            }
        }
    }

    /// The next moment at which the passing of time alone may let a waiting booking start.
    pub fn next_opening(&self) -> Option<Seconds> {
        let of_bookings = self.waiting().flat_map(|(id, slot)| {
            let wanted = self.first_wanted(&self.entries[id.0].demand, self.now);
            wanted.into_iter().chain([slot.from])
        });
        let downtimes = self.nodes.iter().flat_map(|node| &node.node.downtimes);
        of_bookings
            .chain(downtimes.map(|downtime| downtime.until))
            .filter(|&moment| moment > self.now)
            .min()
    }
}
