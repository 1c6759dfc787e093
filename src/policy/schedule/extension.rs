//! Granting more time, as far as that breaks no promise.

use kube::ResourceExt;

use super::{Member, Round};
use crate::api::{Booking, Span};
use crate::model::{ExtensionLimit, Place, State, Use};
use crate::plan::{Id, Obstacle};
use crate::policy::life;

const AUTOMATIC_STEP: Span = Span::hours(1);
const AUTOMATIC_LEAD: Span = Span::minutes(5);

impl Round<'_> {
    pub(super) fn extend(&mut self, id: Id) {
        let member = &self.members[&id];
        let index = member.sandbox;
        let sandbox = self.sandbox(index);
        let granted = member.booking.duration;
        let is_live =
            !sandbox.is_over() && sandbox.expires_at().is_none_or(|expiry| expiry > self.now);
        let by_hand = sandbox.spec.lease.duration.filter(|&asked| asked > granted);
        let automatic = || {
            self.is_due_to_extend_itself(index)
                .then_some(granted + AUTOMATIC_STEP)
        };
        let asked = by_hand.or_else(automatic).filter(|_| is_live);
        let Some((asked, slot)) = asked.zip(self.plan.slot(id)) else {
            return;
        };

        let max = member
            .pool
            .map_or(granted, |pool| pool.spec.lease.max.max(granted));
        let wanted = slot.until + (asked.min(max) - granted).0;
        let allowed = member
            .booking
            .ceiling
            .map_or(wanted, |ceiling| wanted.min(ceiling.0));
        let extension = self.plan.extend(id, allowed);
        let limit = match extension.obstacle {
            Some(obstacle) => Some(self.limit(obstacle, id)),
            None if extension.until < wanted => Some(ExtensionLimit::Ceiling),
            None if member.pool.is_none() => Some(ExtensionLimit::PoolDeleted),
            None => (asked > max).then_some(ExtensionLimit::PoolMaximum(max)),
        };
        for step in extension.moves {
            self.record_move(step);
        }

        let gain = Span(extension.until - slot.until);
        let Some(member) = self.members.get_mut(&id) else {
            return;
        };
        member.limit = limit.filter(|_| by_hand.is_some());
        if gain > Span(0) {
            member.booking.duration = granted + gain;
            member.booking.until = member.booking.until + gain;
            self.journal.edit(index, |status| {
                lengthen(&mut status.state, &member.booking, gain)
            });
        }
    }

    /// Just before its first warning, so that a lease that goes on raises no alarm.
    fn is_due_to_extend_itself(&self, index: usize) -> bool {
        let sandbox = self.sandbox(index);
        let State::Running { grant, .. } = sandbox.state() else {
            return false;
        };
        let booking = &grant.booking;
        let first_warning = life::warning_times(grant).min().unwrap_or(grant.expires_at);
        sandbox.spec.lease.auto_extend
            && grant.activity.state == Use::Busy
            && self.now >= first_warning - AUTOMATIC_LEAD
            && !self
                .members
                .values()
                .any(|other| self.waits_in(other, &booking.pool))
    }

    /// By the plan as it stands, which has this round's newcomers too.
    fn waits_in(&self, member: &Member, pool: &str) -> bool {
        let not_before = self.sandbox(member.sandbox).spec.lease.not_before;
        member.booking.pool == pool
            && !self.journal.status(member.sandbox).state.holds()
            && not_before.is_none_or(|time| time < member.booking.from)
    }

    fn limit(&self, obstacle: Obstacle, id: Id) -> ExtensionLimit {
        match obstacle {
            Obstacle::PromisedTo(other) => {
                let next = self.sandbox(self.members[&other].sandbox);
                ExtensionLimit::PromisedTo {
                    sandbox: next.name_any(),
                    owner: next.spec.owner.clone(),
                }
            }
            Obstacle::UserLimit => ExtensionLimit::UserLimit,
            Obstacle::Workspace => ExtensionLimit::Workspace,
            Obstacle::Node => ExtensionLimit::NodeUnavailable {
                node: self.members[&id].booking.node.clone(),
            },
        }
    }
}

fn lengthen(state: &mut State, booking: &Booking, gain: Span) {
    match state {
        State::Queued { place, .. } => *place = Place::Promised(booking.clone()),
        State::Starting { grant, .. } | State::Running { grant, .. } => {
            grant.booking = booking.clone();
            grant.expires_at = grant.expires_at + gain;
        }
        State::New | State::Ending { .. } | State::Ended { .. } => {}
    }
    // The warnings were of the old end.
    if let State::Running { warned_at, .. } = state {
        *warned_at = None;
    }
}
