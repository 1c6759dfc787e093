//! A lease from its grant to its end.
//!
//! ```text
//! Queued ──grant──▶ Starting ──SSH answers, or the allowance is up──▶ Running
//!    │                 │ the VM never ran                                │ expired, deleted, ended or reclaimed
//!    ▼ refused         ▼                                                 ▼
//!  Ended ◀──────────────────── everything made for it is gone ─────── Ending
//! ```
//!
//! Nothing that is seen of a guest here ends a lease whose VM has run; only `idle` reclaims one. Nothing here
//! makes a booking larger: only the planner may.

use super::{ledger, set_up};
use crate::api::{EndRequest, HandOver, SetUp, Span, Time};
use crate::model::{
    Departure, End, EndReason, Grant, GuestState, Observation, Place, Refusal, Sandbox, State,
    Status, Teardown, Wait, wording,
};

/// The status that ends a sandbox, if its time is up by `margin` or its lease has been deleted.
pub fn end_if_due(sandbox: &Sandbox, now: Time, margin: Span) -> Option<Status> {
    let expires_at = match sandbox.state() {
        State::Starting { grant, .. } | State::Running { grant, .. } => Some(grant.expires_at),
        State::New | State::Queued { .. } if !sandbox.is_deleted() => None,
        _ => return None,
    };
    let is_due = |request: &&EndRequest| {
        now >= request.at + margin && expires_at.is_none_or(|time| request.at <= time)
    };
    if let Some(request) = sandbox.spec.end_request.as_ref().filter(is_due) {
        Some(Status {
            end_request: Some(request.clone()),
            ..ending(sandbox.status(), EndReason::Requested(request.clone()), now)
        })
    } else if now >= expires_at? + margin {
        Some(ending(sandbox.status(), EndReason::Expired, now))
    } else {
        sandbox.is_deleted().then(|| deleted(sandbox, now))
    }
}

/// `status` with an end that has been asked for taken in, if that is news. A clock that has not started is cut short when it does.
pub fn heeding_end_request(sandbox: &Sandbox, status: &Status, now: Time) -> Option<Status> {
    let request = sandbox.spec.end_request.as_ref();
    let cut_at = request.map(|request| request.at);
    let needs_a_cut = matches!(&status.state, State::Running { grant, .. } if cut_at.is_some_and(|at| at < grant.expires_at));
    let is_news = needs_a_cut || status.end_request.as_ref() != request;
    // One whose time has come is about to end.
    if !is_news || status.state.end().is_some() || cut_at.is_some_and(|at| at <= now) {
        return None;
    }
    let mut status = Status {
        end_request: request.cloned(),
        ..status.clone()
    };
    if let State::Running {
        grant, started_at, ..
    } = &mut status.state
        && let Some(at) = cut_at.filter(|_| needs_a_cut)
    {
        grant.expires_at = at;
        grant.booking.duration = at - *started_at;
        grant.booking.until = at + grant.booking.shutdown_grace;
    }
    Some(status)
}

pub fn deleted(sandbox: &Sandbox, now: Time) -> Status {
    let by = sandbox.deleted_by_another().map(Into::into);
    ending(sandbox.status(), EndReason::Deleted { by }, now)
}

pub fn reclaimed(sandbox: &Sandbox, now: Time) -> Status {
    ending(sandbox.status(), EndReason::Idle, now)
}

pub fn refused(sandbox: &Sandbox, refusal: &Refusal, now: Time) -> Status {
    never_started(sandbox, EndReason::Refused(refusal.for_status()), now)
}

pub fn never_started(sandbox: &Sandbox, reason: EndReason, at: Time) -> Status {
    let fresh = Status {
        observed_generation: sandbox.metadata.generation,
        ..Status::default()
    };
    ending(&fresh, reason, at)
}

/// What to store for a request whose `attempted` start has passed while its status could not be stored. That start
/// must not be stored late, nor keep GPUs idle. The request keeps the promise that it had, or else its turn.
pub fn instead_of_a_missed_start(
    sandbox: &Sandbox,
    attempted: &Status,
    now: Time,
) -> Option<Status> {
    let has_no_guest = matches!(
        attempted.state,
        State::Queued { .. }
            | State::Starting {
                grant: Grant {
                    booted_at: None,
                    ..
                },
                ..
            }
    );
    let missed = attempted
        .state
        .booking()
        .filter(|booking| has_no_guest && !sandbox.holds() && ledger::is_missed(booking, now))?;
    let place = match sandbox.booking() {
        Some(promised) => Place::Promised(promised.clone()),
        None => Place::Unplaced {
            lost_promise: Some(missed.from),
        },
    };
    Some(sandbox.status().entering(State::Queued {
        place,
        wait: Wait::status_not_stored(),
    }))
}

fn ending(status: &Status, reason: EndReason, now: Time) -> Status {
    let end = End {
        at: now,
        reason,
        started_at: status.state.started_at(),
    };
    status.entering(match status.state.grant().cloned() {
        Some(mut grant) => {
            grant.booking.until = grant.booking.until.min(now + grant.booking.shutdown_grace);
            State::Ending {
                grant,
                end,
                departure: Departure::default(),
            }
        }
        None => State::Ended { grant: None, end },
    })
}

/// The status of a Starting or Running sandbox, given what was seen of its guest.
pub fn observed(sandbox: &Sandbox, seen: Observation, now: Time) -> Status {
    let mut status = sandbox.status().clone();
    let (State::Starting { grant, guest } | State::Running { grant, guest, .. }) =
        &mut status.state
    else {
        return status;
    };
    // A guest that has booted keeps its key, whatever becomes of its seed.
    if seen.host_key.is_some() && (grant.booted_at.is_none() || grant.host_key.is_none()) {
        grant.host_key = seen.host_key;
    }
    if matches!(
        seen.state,
        GuestState::Silent | GuestState::Ready | GuestState::Panicked(_) | GuestState::Off(_)
    ) {
        grant.booted_at.get_or_insert(now);
    }
    if seen.state != GuestState::Unknown {
        grant.pod = seen.pod;
        *guest = seen.state.clone();
    }

    if let State::Starting { grant, guest } = &status.state {
        if let Some(cause) = start_failure(grant, &seen.state, now) {
            return ending(&status, EndReason::StartFailed(cause), now);
        }
        let deadline = start_deadline(grant);
        if seen.state == GuestState::Ready || now >= deadline && grant.booted_at.is_some() {
            status.state = start_clock(sandbox, grant.clone(), guest.clone(), now.min(deadline));
            status = heeding_end_request(sandbox, &status, now).unwrap_or(status);
        }
    }
    if let State::Running {
        grant,
        started_at,
        warned_at,
        ..
    } = &mut status.state
    {
        if set_up::give_up_time(grant, *started_at).is_some_and(|time| now >= time) {
            set_up::release(grant);
        }
        if due_warning(grant, now) > *warned_at {
            *warned_at = Some(now);
        }
    }
    status
}

fn start_failure(grant: &Grant, seen: &GuestState, now: Time) -> Option<String> {
    match seen {
        _ if grant.booted_at.is_some() => None,
        GuestState::Failed(cause) | GuestState::NodeFault(cause) => Some(cause.clone()),
        GuestState::Pending(cause) if now >= start_deadline(grant) => {
            Some(wording::never_ran(grant.booking.start_allowance, cause))
        }
        _ => None,
    }
}

/// When the clock of a Starting sandbox starts at the latest.
pub fn start_deadline(grant: &Grant) -> Time {
    grant.expires_at - grant.booking.duration
}

fn start_clock(sandbox: &Sandbox, mut grant: Grant, guest: GuestState, started_at: Time) -> State {
    grant.expires_at = started_at + grant.booking.duration;
    if set_up::is_expected(&sandbox.spec, &grant.booking) {
        grant.set_up = Some(SetUp {
            from: started_at,
            until: None,
        });
    } else {
        set_up::release(&mut grant);
    }
    State::Running {
        grant,
        guest,
        started_at,
        warned_at: None,
    }
}

/// A lease too short for any of the pool's warnings gets one halfway through.
pub fn warning_times(grant: &Grant) -> impl Iterator<Item = Time> {
    let booking = &grant.booking;
    let mut before: Vec<_> = booking
        .warn_before
        .iter()
        .copied()
        .filter(|&before| before < booking.duration)
        .collect();
    if before.is_empty() && !booking.warn_before.is_empty() {
        before.push(Span(booking.duration.0 / 2));
    }
    before.into_iter().map(|before| grant.expires_at - before)
}

/// The time of the latest warning that has fallen due.
pub fn due_warning(grant: &Grant, now: Time) -> Option<Time> {
    warning_times(grant).filter(|&time| time <= now).max()
}

/// When there is next something to decide about a Starting or Running sandbox, whatever its guest does.
pub fn next_deadline(sandbox: &Sandbox, now: Time) -> Option<Time> {
    let state = sandbox.state();
    let grant = state.grant()?;
    let start = match state {
        State::Starting { .. } => Some(start_deadline(grant)),
        State::Running { started_at, .. } => set_up::give_up_time(grant, *started_at),
        _ => None,
    };
    warning_times(grant)
        .chain(start)
        .filter(|&time| time > now)
        .chain([grant.expires_at])
        .chain(sandbox.spec.end_request.as_ref().map(|request| request.at))
        .min()
}

/// When the guest of an Ending sandbox has had its time to shut down.
pub fn kill_time(grant: &Grant, end: &End) -> Time {
    end.at + grant.booking.shutdown_grace
}

/// The status of an Ending sandbox after one more step.
pub fn torn_down(sandbox: &Sandbox, teardown: Teardown, hand_over: Option<HandOver>) -> Status {
    let status = sandbox.status();
    let State::Ending { grant, end, .. } = status.state.clone() else {
        return status.clone();
    };
    status.entering(match teardown {
        Teardown::Waiting(why) => State::Ending {
            grant,
            end,
            departure: Departure {
                waiting_for: Some(why),
                hand_over,
            },
        },
        Teardown::Gone => State::Ended {
            grant: Some(Grant { pod: None, ..grant }),
            end,
        },
    })
}

/// When an Ended sandbox's record goes. One that was never granted takes `otherwise`.
pub fn forget_time(grant: Option<&Grant>, end: &End, otherwise: Span) -> Time {
    end.at + grant.map_or(otherwise, |grant| grant.booking.keep_record)
}

/// Whether its hypervisor may have its GPUs open.
pub fn may_have_gpus_open(sandbox: &Sandbox) -> bool {
    let Some(grant) = sandbox.state().grant().filter(|_| sandbox.holds()) else {
        return false;
    };
    let opens_with_pod = grant.booking.runtime.capabilities().opens_gpus_with_pod;
    let has_opened = grant.booted_at.is_some() || opens_with_pod && grant.pod.is_some();
    let has_left = sandbox
        .state()
        .departure()
        .is_some_and(|departure| departure.hand_over.is_some());
    has_opened && !has_left && !sandbox.is_off()
}
