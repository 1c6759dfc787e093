//! Whose owner is told that their lease is idle, and which leases are reclaimed.
//!
//! A lease is reclaimed only after a notice that names the time, only on an answer that its guest has given since
//! that time, and only if some request can then start, and would start later without that.

use std::collections::{BTreeMap, BTreeSet};

use super::schedule::{Situation, WhatIf, Write};
use super::{activity, life};
use crate::api::{IdleAction, IdleRule, Time};
use crate::model::{Grant, IdleNotice, Sandbox, State, Status, Use, WaitReason, wording};

/// A Running lease that is idle, and whose rule has something to do about that.
struct IdleLease<'a> {
    index: usize,
    sandbox: &'a Sandbox,
    grant: &'a Grant,
    rule: IdleRule,
    last_active: Time,
    kept_until: Option<Time>,
}

impl<'a> IdleLease<'a> {
    fn of(index: usize, sandbox: &'a Sandbox) -> Option<Self> {
        let State::Running { grant, .. } = sandbox.state() else {
            return None;
        };
        let is_ours_to_change =
            !sandbox.is_orphan() && !sandbox.is_deleted() && sandbox.unread_fields().is_empty();
        Some(Self {
            index,
            sandbox,
            grant,
            rule: grant
                .booking
                .idle
                .filter(|rule| is_ours_to_change && rule.action != IdleAction::None)?,
            last_active: grant.activity.state.idle_since()?,
            kept_until: activity::kept_until(sandbox),
        })
    }

    fn reclaim_at(&self) -> Option<Time> {
        self.grant.activity.state.reclaim_at()
    }

    fn is_kept(&self, now: Time) -> bool {
        self.kept_until > Some(now)
    }

    fn has_had_its_notice(&self) -> bool {
        let notified_at = self.grant.activity.notice.as_ref().map(|notice| notice.at);
        notified_at >= Some(self.last_active).max(self.kept_until)
    }

    /// When it would end, were it chosen.
    fn would_end(&self, now: Time) -> Time {
        self.reclaim_at().unwrap_or(now + self.rule.grace).max(now)
    }

    fn with(&self, reclaim_at: Option<Time>, notice: Option<IdleNotice>) -> Status {
        let mut status = self.sandbox.status().clone();
        if let State::Running { grant, .. } = &mut status.state {
            grant.activity.state = Use::Idle {
                last_active: self.last_active,
                reclaim_at,
            };
            grant.activity.notice = notice.or(grant.activity.notice.take());
        }
        status
    }
}

/// Whether [`review`] could have anything to do about it.
pub fn is_of_interest(sandbox: &Sandbox) -> bool {
    IdleLease::of(0, sandbox).is_some()
}

/// Whether its time to be reclaimed has come, so that its guest must be asked once more.
pub fn is_due(sandbox: &Sandbox, now: Time) -> bool {
    IdleLease::of(0, sandbox)
        .and_then(|lease| lease.reclaim_at())
        .is_some_and(|time| time <= now)
}

/// `confirmed` has the ids of the leases whose guests have just answered that they are idle.
pub fn review(situation: Situation, confirmed: &BTreeSet<String>) -> Vec<Write> {
    let now = situation.now;
    let sandboxes = situation.sandboxes.iter().enumerate();
    let leases: Vec<_> = sandboxes
        .filter_map(|(index, sandbox)| IdleLease::of(index, sandbox))
        .collect();
    let chosen = choose(situation, leases.iter());
    // Those that are due must be enough by themselves, since the owners of the others may yet come back.
    let due = leases.iter().filter(|lease| {
        lease.reclaim_at().is_some_and(|time| time <= now) && confirmed.contains(&lease.grant.id)
    });
    let reclaimed = choose(situation, due);
    let notice = |waiting: Vec<&Sandbox>| {
        Some(IdleNotice {
            at: now,
            waiting: wording::waiting(&waiting),
        })
    };
    let next_status = |lease: &IdleLease| match (chosen.get(&lease.index), lease.reclaim_at()) {
        (Some(_), Some(_)) => reclaimed
            .contains_key(&lease.index)
            .then(|| life::reclaimed(lease.sandbox, now)),
        (Some(gainers), None) => {
            let gainers = gainers.iter().map(|&index| situation.sandboxes[index]);
            Some(lease.with(Some(lease.would_end(now)), notice(gainers.collect())))
        }
        (None, Some(_)) => Some(lease.with(None, None)),
        (None, None) if lease.is_kept(now) || lease.has_had_its_notice() => None,
        (None, None) => {
            let waiting = waiting_in(situation.sandboxes, &lease.grant.booking.pool);
            Some(lease.with(None, notice(waiting.collect())))
        }
    };
    leases
        .iter()
        .filter_map(|lease| {
            Some(Write {
                sandbox: lease.index,
                status: next_status(lease)?,
            })
        })
        .collect()
}

/// The requests that would start sooner if the pool had room. A booking that has the time that it chose is not one.
pub fn waiting_in<'a>(sandboxes: &[&'a Sandbox], pool: &str) -> impl Iterator<Item = &'a Sandbox> {
    sandboxes.iter().copied().filter(move |sandbox| {
        matches!(sandbox.state(), State::Queued { wait, .. } if wait.reason != WaitReason::NotBefore)
            && sandbox.booking().is_some_and(|booking| booking.pool == pool)
            && !sandbox.is_deleted()
    })
}

/// The leases to reclaim, each with the requests that would start later without that. It begins with all that may be
/// reclaimed, since a large request may need several, and spares each that makes no difference.
fn choose<'a>(
    situation: Situation,
    leases: impl Iterator<Item = &'a IdleLease<'a>>,
) -> BTreeMap<usize, Vec<usize>> {
    let now = situation.now;
    let mut candidates: Vec<_> = leases
        .filter(|lease| lease.rule.action == IdleAction::Reclaim && !lease.is_kept(now))
        .filter(|lease| lease.would_end(now) < lease.grant.expires_at)
        .filter(|lease| {
            waiting_in(situation.sandboxes, &lease.grant.booking.pool)
                .next()
                .is_some()
        })
        .collect();
    // A request that could start only after this loses nothing by a later review, and the owners may be back by then.
    let Some(horizon) = candidates
        .iter()
        .map(|lease| now + lease.rule.grace + lease.grant.booking.shutdown_grace)
        .max()
    else {
        return BTreeMap::new();
    };
    // Those that have not been warned are the first to be spared, and then those that were used last.
    candidates
        .sort_by_key(|lease| std::cmp::Reverse((lease.reclaim_at().is_none(), lease.last_active)));
    let what_if = WhatIf::new(situation);
    let mut ends: BTreeMap<_, _> = candidates
        .iter()
        .map(|lease| (lease.index, lease.would_end(now)))
        .collect();
    let today = what_if.starts(&BTreeMap::new(), horizon);
    let mut best = what_if.starts(&ends, horizon);
    let mut chosen = BTreeMap::new();
    for lease in candidates {
        ends.remove(&lease.index);
        let without = what_if.starts(&ends, horizon);
        let gains = |(request, start): (&usize, &Time)| {
            let is_sooner_than = |others: &BTreeMap<usize, Time>| others.get(request) > Some(start);
            (*start <= horizon && is_sooner_than(&without) && is_sooner_than(&today))
                .then_some(*request)
        };
        let gainers: Vec<_> = best.iter().filter_map(gains).collect();
        if gainers.is_empty() {
            best = without;
        } else {
            ends.insert(lease.index, lease.would_end(now));
            chosen.insert(lease.index, gainers);
        }
    }
    chosen
}
