//! Giving a request that waits other terms, without ever losing its place for a worse one.

use kube::ResourceExt;

use super::Round;
use crate::api::{Change, ChangeAnswer, Time};
use crate::model::{Refusal, State};
use crate::plan::Move;
use crate::policy::{activity, terms};

enum Verdict {
    Accepted,
    /// Its owner's week has not been read.
    Postponed,
}

impl Round<'_> {
    /// Last in a round, since all else goes by the spec as it was.
    pub(super) fn answer_changes(&mut self) {
        for (index, sandbox) in self.situation.sandboxes.iter().enumerate() {
            let Some(change) = &sandbox.spec.change else {
                continue;
            };
            let is_open = sandbox.answer_to_change().is_none()
                && sandbox.phase().is_some()
                && !sandbox.is_over()
                && !sandbox.is_withdrawn(self.now)
                && !self.is_frozen(sandbox);
            if !is_open {
                continue;
            }
            let refusal = match self.change(index, change) {
                Ok(Verdict::Postponed) => continue,
                Ok(Verdict::Accepted) => None,
                Err(refusal) => Some(refusal.for_status()),
            };
            let asked = change.clone();
            self.journal.edit(index, |status| {
                status.change = Some(ChangeAnswer { asked, refusal })
            });
        }
    }

    fn change(&mut self, index: usize, change: &Change) -> Result<Verdict, Refusal> {
        let sandbox = self.sandbox(index);
        let state = &self.journal.status(index).state;
        if !matches!(state, State::Queued { .. }) {
            return Err(Refusal::TooLateToChange {
                name: sandbox.name_any(),
            });
        }
        let promised = state.booking().map(|booking| booking.from);
        let told_of_idleness = state.booking().map(|booking| booking.idle);
        let terms = terms::of_change(
            sandbox,
            change,
            self.situation.pools,
            self.workspace(index),
            self.now,
        )?;
        let pool = terms.pool;
        if self.lacks_history(pool, &terms.limits) {
            return Ok(Verdict::Postponed);
        }

        let is_its_own = |id: &_| self.members[id].sandbox == index;
        let old = self.members.keys().copied().find(is_its_own);
        let new = self.plan.add(&terms.request);
        let slack_percent = match sandbox.spec.promoted {
            Some(_) => 0,
            None => pool.spec.queue.slack_percent.into(),
        };
        let slot = self
            .plan
            .alternative(new, old, promised.map(|time| time.0), slack_percent);
        let slot = slot.ok_or(Refusal::NoPlaceForChange)?;
        let mut booking = terms.booking;
        booking.from = Time(slot.from);
        booking.idle = told_of_idleness.unwrap_or(booking.idle.map(activity::without_reclaim));
        if change
            .latest_start(promised)
            .is_some_and(|latest| booking.from > latest.max(self.now))
        {
            return Err(Refusal::ChangeStartsLater {
                start: booking.from,
            });
        }
        self.standing_without(index, pool, Some(index))
            .check_hours(&booking, &terms.limits, self.now)?;

        self.plan.exchange(new, old, slot);
        old.and_then(|old| self.members.remove(&old));
        self.join(new, index, booking);
        self.record_move(Move {
            id: new,
            to: Some(slot),
        });
        self.forget_standing(index, pool);
        Ok(Verdict::Accepted)
    }
}
