//! Giving a newcomer its promise.

use super::{Demand, Id, Move, Plan, Seconds, Slot};

impl Plan {
    /// Books `id` where it moves nobody. If it must wait, it gets the first place that is later than its earliest by
    /// `slack_percent` of the wait, or by its own length if that is less. Short requests pass through the gaps.
    pub fn book(&mut self, id: Id, slack_percent: i64) -> Option<Slot> {
        let demand = self.entries[id.0].demand;
        let earliest = self.earliest(id)?;
        let slot = self
            .with_slack(&demand, earliest, slack_percent)
            .unwrap_or(earliest);
        self.place(id, slot);
        Some(slot)
    }

    /// Gives a booking the first place there is, with no slack.
    pub fn bring_forward(&mut self, id: Id) -> Option<Move> {
        let slot = self
            .soonest(id)
            .filter(|&slot| Some(slot) != self.slot(id))?;
        Some(self.shift(id, slot))
    }

    fn with_slack(&self, demand: &Demand, earliest: Slot, percent: i64) -> Option<Slot> {
        let wait = earliest.from - self.first_wanted(demand, self.now)?;
        let slack = (wait * percent / 100).min(demand.length);
        if slack == 0 || demand.not_before > self.now {
            return None;
        }
        let from = earliest.from + slack;
        // A little slack must not cost it a night, or the whole of a node's downtime.
        let would_leap = self.first_wanted(demand, from)? > from
            || self.up_until(earliest.group, earliest.from) < from + demand.length;
        let latest = if would_leap { from } else { Seconds::MAX };
        self.search(demand, from, latest, |_| true)
    }
}
