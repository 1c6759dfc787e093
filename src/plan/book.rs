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

    /// The place that `new` would get in the stead of `old`, with nobody moved. Slack does not take it past what was
    /// `promised`, nor does it lose the slack that is in that.
    pub fn alternative(
        &mut self,
        new: Id,
        old: Option<Id>,
        promised: Option<Seconds>,
        slack_percent: i64,
    ) -> Option<Slot> {
        let look = |plan: &Self| {
            let demand = plan.entries[new.0].demand;
            let earliest = plan.earliest(new)?;
            let usual = plan
                .with_slack(&demand, earliest, slack_percent)
                .unwrap_or(earliest);
            Some(match promised {
                Some(promised) if (earliest.from..usual.from).contains(&promised) => plan
                    .search(&demand, promised, promised, |_| true)
                    .unwrap_or(earliest),
                _ => usual,
            })
        };
        match old {
            Some(old) => self.without(old, look),
            None => look(self),
        }
    }

    /// Books `new` at its [`Self::alternative`].
    pub fn exchange(&mut self, new: Id, old: Option<Id>, slot: Slot) {
        old.inspect(|&old| self.release(old));
        self.place(new, slot);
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
