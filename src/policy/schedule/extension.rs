//! Granting more time, as far as that breaks no promise.

use kube::ResourceExt;

use super::{Member, Round};
use crate::api::{Booking, SandboxPool, Span};
use crate::model::{ExtensionLimit, Place, State, Use};
use crate::plan::{Id, Obstacle};
use crate::policy::weekly::{self, Claim};
use crate::policy::{life, standing};

const AUTOMATIC_STEP: Span = Span::hours(1);
const AUTOMATIC_LEAD: Span = Span::minutes(5);

/// The most that a lease may gain, and why.
struct Cap {
    gain: Span,
    limit: ExtensionLimit,
}

impl Cap {
    fn new(gain: Span, limit: ExtensionLimit) -> Self {
        Self {
            gain: gain.max(Span(0)),
            limit,
        }
    }
}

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

        let wanted = asked - granted;
        let cap = self
            .caps(id, wanted)
            .into_iter()
            .min_by_key(|cap| cap.gain)
            .filter(|cap| cap.gain < wanted);
        let allowed = cap.as_ref().map_or(wanted, |cap| cap.gain);
        let extension = self.plan.extend(id, slot.until + allowed.0);
        let limit = match extension.obstacle {
            Some(obstacle) => Some(self.limit(obstacle, id)),
            None => cap.map(|cap| cap.limit),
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
            if let Some(pool) = member.pool {
                self.forget_standing(index, pool);
            }
        }
    }

    /// All that limits its extension, whatever room there is.
    fn caps(&mut self, id: Id, wanted: Span) -> Vec<Cap> {
        let member = &self.members[&id];
        let index = member.sandbox;
        let booking = &member.booking;
        let Some(pool) = member.pool else {
            return vec![Cap::new(Span(0), ExtensionLimit::PoolDeleted)];
        };
        let mut caps = Vec::new();
        if let State::Running { grant, .. } = &self.journal.status(index).state
            && let Some(request) = &self.sandbox(index).spec.end_request
        {
            caps.push(Cap::new(
                request.at - grant.expires_at,
                ExtensionLimit::EndRequested,
            ));
        }
        caps.extend(
            booking
                .ceiling
                .map(|ceiling| Cap::new(ceiling - booking.until, ExtensionLimit::Ceiling)),
        );
        let max = pool.spec.lease.max.max(booking.duration);
        caps.push(Cap::new(
            max - booking.duration,
            ExtensionLimit::PoolMaximum(max),
        ));
        caps.extend(self.weekly_cap(index, pool, wanted.min(max)));
        caps
    }

    fn weekly_cap(&mut self, index: usize, pool: &SandboxPool, wanted: Span) -> Option<Cap> {
        let limits = self.limits(index, pool);
        let hours = limits.weekly_hours?;
        if self.lacks_history(pool, &limits) {
            return Some(Cap::new(Span(0), ExtensionLimit::WeekUnread));
        }
        let own = standing::claim(&self.journal.status(index).state, self.now)?;
        let more = Claim {
            from: own.from + own.length,
            until: own.until + wanted,
            length: wanted,
            ..own
        };
        let fitting = weekly::longest_fit(self.standing(index, pool).claims(), more, hours);
        (fitting < wanted).then(|| Cap::new(fitting, ExtensionLimit::WeeklyHours { hours }))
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
        let member = &self.members[&id];
        let node = member.booking.node.clone();
        let Some(limits) = member.pool.map(|pool| self.limits(member.sandbox, pool)) else {
            return ExtensionLimit::PoolDeleted;
        };
        match obstacle {
            Obstacle::PromisedTo(other) => {
                let next = self.sandbox(self.members[&other].sandbox);
                ExtensionLimit::PromisedTo {
                    sandbox: next.name_any(),
                    owner: next.spec.owner.clone(),
                }
            }
            Obstacle::UserLimit => ExtensionLimit::UserLimit {
                gpus: limits.gpus,
                sandboxes: limits.sandboxes,
            },
            Obstacle::TeamLimit => ExtensionLimit::NamespaceLimit {
                gpus: limits.namespace_gpus.unwrap_or_default(),
            },
            Obstacle::Workspace => ExtensionLimit::Workspace,
            Obstacle::Downtime => ExtensionLimit::Maintenance { node },
            Obstacle::Node => ExtensionLimit::NodeUnavailable { node },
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
