//! What a guest's answers mean, when to ask it again, and what to tell it.
//!
//! Time counts as idle only in a stretch with no activity that has lasted the rule's `after`. So the state changes
//! rarely, and the totals need storing only when it does.

use super::{life, set_up};
use crate::api::{IdleAction, IdleRule, Span, Time};
use crate::model::{
    Activity, Briefing, Grant, IdleNotice, Report, Sandbox, Signal, State, Status, Use,
};

const SHORTEST_PERIOD: Span = Span(10);
const LONGEST_PERIOD: Span = Span::minutes(5);
/// While a lease is about to be reclaimed, so that its owner soon sees that they have called it off.
const RECLAIM_PERIOD: Span = Span::minutes(1);
/// While time is being given back for set-up, so that its owner soon sees the lease's real end.
const SET_UP_PERIOD: Span = Span(5);
/// Two answers about one moment differ by the time that each has taken.
const JITTER: Span = Span(30);
const HOOKS_BEFORE: Span = Span::minutes(5);

/// How long a guest must be quiet to be idle. A lease from before there were idle rules takes the default.
fn idle_after(grant: &Grant) -> Span {
    grant.booking.idle.unwrap_or_default().after
}

/// The status of a Running sandbox whose guest has just answered.
pub fn heard(sandbox: &Sandbox, report: Report, now: Time) -> Status {
    let mut status = sandbox.status().clone();
    let State::Running {
        grant, started_at, ..
    } = &mut status.state
    else {
        return status;
    };
    set_up::heard(grant, started_at, report.set_up, now);
    let last_active = (now - Span(report.quiet.into())).max(*started_at);
    let is_idle = now - last_active >= idle_after(grant);
    let activity = &mut grant.activity;
    match activity.state {
        Use::Idle {
            last_active: known, ..
        } if is_idle && last_active <= known + JITTER => {}
        _ if is_idle => {
            let idle = Use::Idle {
                last_active,
                reclaim_at: None,
            };
            enter(activity, idle, last_active);
        }
        _ if report.signal == Signal::Unknown => enter(activity, Use::Unknown, last_active),
        _ => enter(activity, Use::Busy, last_active),
    }
    let kept_until = now + Span(report.keep.into());
    let is_news = |known: Time| (kept_until - known).0.abs() > JITTER.0 || known <= now;
    if report.keep > 0 && activity.kept_until.is_none_or(is_news) {
        activity.kept_until = Some(kept_until);
    }
    status
}

/// The status of a Running sandbox whose guest has given no answer after `time`.
pub fn unheard(sandbox: &Sandbox, time: Time) -> Status {
    let mut status = sandbox.status().clone();
    if let State::Running { grant, .. } = &mut status.state {
        enter(&mut grant.activity, Use::Unknown, time);
    }
    status
}

fn enter(activity: &mut Activity, state: Use, at: Time) {
    if activity.state != state {
        activity.totals = activity.totals_at(at);
        activity.since = at.max(activity.since);
        activity.state = state;
    }
}

/// The longest that a guest is left unasked.
pub fn period(grant: &Grant) -> Span {
    let usual = Span(idle_after(grant).0 / 4).clamp(SHORTEST_PERIOD, LONGEST_PERIOD);
    match grant.activity.state.reclaim_at() {
        Some(_) => usual.min(RECLAIM_PERIOD),
        None => usual,
    }
}

/// The pause after `report`, which ends early if the guest could be idle by then.
pub fn pause_after(grant: &Grant, report: Report) -> Span {
    let until_idle = idle_after(grant) - Span(report.quiet.into());
    if set_up::is_awaited(grant) {
        SET_UP_PERIOD
    } else if until_idle > Span(0) {
        period(grant).min(until_idle.max(SHORTEST_PERIOD))
    } else {
        period(grant)
    }
}

pub fn pause_after_failures(grant: &Grant, in_a_row: u32) -> Span {
    Span(SHORTEST_PERIOD.0 << in_a_row.saturating_sub(1).min(8)).min(period(grant))
}

/// The notice that was given of the idleness that a guest is still in.
pub fn current_notice(grant: &Grant) -> Option<&IdleNotice> {
    let since = grant.activity.state.idle_since()?;
    let notice = grant.activity.notice.as_ref();
    notice.filter(|notice| since <= notice.at)
}

pub fn briefing(grant: &Grant) -> Briefing {
    Briefing {
        ends_at: grant.expires_at,
        warn_before: life::warning_times(grant)
            .map(|time| grant.expires_at - time)
            .collect(),
        hooks_before: HOOKS_BEFORE.min(Span(grant.booking.duration.0 / 2)),
        notified_at: current_notice(grant).map(|notice| notice.at),
        reclaim_at: grant.activity.state.reclaim_at(),
    }
}

/// Until when its owner has asked, from outside or inside, that it be left alone.
pub fn kept_until(sandbox: &Sandbox) -> Option<Time> {
    let inside = sandbox
        .state()
        .grant()
        .and_then(|grant| grant.activity.kept_until);
    sandbox.spec.lease.keep_until.max(inside)
}

/// The rule for a request that is booked anew. Its owner may have been told of a milder one at `create`.
pub fn without_reclaim(rule: IdleRule) -> IdleRule {
    IdleRule {
        action: rule.action.min(IdleAction::Notify),
        ..rule
    }
}
