//! Between a Sandbox's status as the API server stores it and [`Status`]. No other code knows both.

use super::wording::{self, utc};
use super::{
    Activity, Delay, Departure, End, EndReason, Grant, GuestState, Place, Shortfall, State, Status,
    Wait, WaitReason,
};
use crate::api::{
    Condition, ConditionValue, DelayStatus, LEASE_GRANTED, PROMISE_KEPT, Phase, READY, ROOT_KEPT,
    SandboxStatus, Span, Time, set_condition,
};

/// Reasons of the condition Ready.
const SSH_ANSWERS: &str = "SSHAnswers";
const BOOTING: &str = "Booting";
const SSH_SILENT: &str = "SSHSilent";
const PANICKED: &str = "Panicked";
const GUEST_OFF: &str = "GuestOff";
const PENDING: &str = "Pending";
const CANNOT_START: &str = "CannotStart";
const ENDING: &str = "Ending";

#[derive(Debug, thiserror::Error)]
#[error("its status lacks {0}")]
pub struct Incomplete(&'static str);

/// `deleted_by` is somebody other than its owner.
pub fn read(stored: &SandboxStatus, deleted_by: Option<&str>) -> Result<Status, Incomplete> {
    let state = match stored.phase.or_else(|| implied_phase(stored)) {
        None => State::New,
        Some(Phase::Queued) => State::Queued {
            place: read_place(stored),
            wait: read_wait(stored),
        },
        Some(Phase::Starting) => State::Starting {
            grant: read_grant(stored)?,
            guest: read_guest(stored),
        },
        Some(Phase::Running) => State::Running {
            grant: read_grant(stored)?,
            guest: read_guest(stored),
            started_at: stored.started_at.ok_or(Incomplete("startedAt"))?,
            warned_at: stored.warned_at,
        },
        Some(Phase::Ending) => State::Ending {
            grant: read_grant(stored)?,
            end: read_end(stored, deleted_by)?,
            departure: read_departure(stored),
        },
        Some(Phase::Ended) => State::Ended {
            grant: read_grant(stored).ok(),
            end: read_end(stored, deleted_by)?,
        },
    };
    Ok(Status {
        state,
        observed_generation: stored.observed_generation,
        delay: read_delay(stored),
        shortfall: read_shortfall(stored),
        change: stored.change.clone(),
        promotion: stored.promoted.clone(),
        end_request: stored.end_request.clone(),
        maintenance: stored.maintenance.clone(),
        root_not_kept: condition(stored, ROOT_KEPT)
            .map(|kept| kept.message.clone())
            .filter(|why| !why.is_empty()),
        is_usage_recorded: stored.usage_recorded,
    })
}

/// For a phase that only a later version knows. Whatever has a grant must keep its GPUs, and end on time.
fn implied_phase(stored: &SandboxStatus) -> Option<Phase> {
    match stored {
        SandboxStatus {
            lease_id: None,
            ended_at: Some(_),
            ..
        } => Some(Phase::Ended),
        SandboxStatus { lease_id: None, .. } => stored.booking.as_ref().map(|_| Phase::Queued),
        SandboxStatus {
            ended_at: Some(_), ..
        } => Some(Phase::Ending),
        SandboxStatus {
            started_at: Some(_),
            ..
        } => Some(Phase::Running),
        _ => Some(Phase::Starting),
    }
}

fn condition<'a>(stored: &'a SandboxStatus, kind: &str) -> Option<&'a Condition> {
    stored
        .conditions
        .iter()
        .find(|condition| condition.type_ == kind)
}

fn read_place(stored: &SandboxStatus) -> Place {
    match &stored.booking {
        Some(booking) => Place::Promised(booking.clone()),
        None => Place::Unplaced {
            lost_promise: stored.lost_promise,
        },
    }
}

fn read_wait(stored: &SandboxStatus) -> Wait {
    let known = WaitReason::ALL
        .into_iter()
        .find(|reason| reason.name() == stored.reason);
    Wait {
        reason: known.unwrap_or(WaitReason::Gpus),
        message: stored.message.clone(),
        expected: stored.expected_start,
    }
}

fn read_grant(stored: &SandboxStatus) -> Result<Grant, Incomplete> {
    Ok(Grant {
        id: stored.lease_id.clone().ok_or(Incomplete("leaseId"))?,
        booking: stored.booking.clone().ok_or(Incomplete("booking"))?,
        expires_at: stored.expires_at.ok_or(Incomplete("expiresAt"))?,
        booted_at: stored.booted_at,
        host_key: stored.host_key.clone(),
        pod: stored.pod.clone(),
        activity: stored
            .activity
            .clone()
            .map(Activity::read)
            .unwrap_or_default(),
        set_up: stored.set_up,
    })
}

fn read_guest(stored: &SandboxStatus) -> GuestState {
    let Some(ready) = condition(stored, READY) else {
        return GuestState::Unknown;
    };
    let detail = stored.detail.clone().unwrap_or(ready.message.clone());
    match ready.reason.as_str() {
        SSH_ANSWERS => GuestState::Ready,
        BOOTING | SSH_SILENT => GuestState::Silent,
        PANICKED => GuestState::Panicked(detail),
        GUEST_OFF => GuestState::Off(detail),
        PENDING => GuestState::Pending(detail),
        CANNOT_START => GuestState::Failed(detail),
        _ => GuestState::Unknown,
    }
}

fn read_end(stored: &SandboxStatus, deleted_by: Option<&str>) -> Result<End, Incomplete> {
    let message = stored.message.clone();
    let reason = match stored.reason.as_str() {
        EndReason::EXPIRED => EndReason::Expired,
        EndReason::DELETED => EndReason::Deleted {
            by: deleted_by.map(Into::into),
        },
        EndReason::REQUESTED if let Some(request) = stored.end_request.clone() => {
            EndReason::Requested(request)
        }
        EndReason::IDLE => EndReason::Idle,
        EndReason::REFUSED => EndReason::Refused(message),
        EndReason::START_FAILED => EndReason::StartFailed(message),
        EndReason::ALREADY_ENDED => EndReason::AlreadyEnded,
        name => EndReason::Unknown {
            name: name.into(),
            message,
        },
    };
    Ok(End {
        at: stored.ended_at.ok_or(Incomplete("endedAt"))?,
        reason,
        started_at: stored.started_at,
    })
}

fn read_departure(stored: &SandboxStatus) -> Departure {
    let progress = condition(stored, READY).filter(|ready| ready.reason == ENDING);
    Departure {
        waiting_for: progress.map(|ready| ready.message.clone()),
        hand_over: stored.hand_over,
    }
}

fn read_delay(stored: &SandboxStatus) -> Option<Delay> {
    match stored.delay.clone() {
        Some(DelayStatus {
            from,
            to: Some(to),
            cause: Some(cause),
        }) => Some(Delay::Moved { from, to, cause }),
        Some(DelayStatus {
            from,
            to: None,
            cause: Some(cause),
        }) => Some(Delay::Withdrawn { from, cause }),
        Some(DelayStatus {
            from,
            to: Some(to),
            cause: None,
        }) => Some(Delay::PromisedAgain { from, to }),
        _ => condition(stored, PROMISE_KEPT).map(|kept| Delay::Described(kept.message.clone())),
    }
}

fn read_shortfall(stored: &SandboxStatus) -> Option<Shortfall> {
    let granted = condition(stored, LEASE_GRANTED).filter(|granted| !granted.message.is_empty())?;
    Some(Shortfall {
        reason: granted.reason.clone(),
        message: granted.message.clone(),
    })
}

/// What a new status is written beside.
pub struct Previous<'a> {
    pub name: &'a str,
    pub generation: Option<i64>,
    pub first_promise: Option<Time>,
    pub first_duration: Option<Span>,
    /// They keep their transition times, and those that others have added stay.
    pub conditions: Vec<Condition>,
}

pub fn write(status: &Status, previous: Previous, now: Time) -> SandboxStatus {
    let state = &status.state;
    let grant = state.grant();
    let mut stored = SandboxStatus {
        observed_generation: status.observed_generation,
        phase: state.phase(),
        promised_start: state.booking().map(|booking| booking.from),
        expected_start: state.expected_start(),
        change: status.change.clone(),
        promoted: status.promotion.clone(),
        end_request: status.end_request.clone(),
        maintenance: status.maintenance.clone(),
        first_promise: previous
            .first_promise
            .or(state.booking().map(|booking| booking.from)),
        first_duration: previous
            .first_duration
            .or(state.booking().map(|booking| booking.duration)),
        lost_promise: state.lost_promise(),
        booking: state.booking().cloned(),
        lease_id: grant.map(|grant| grant.id.clone()),
        booted_at: grant.and_then(|grant| grant.booted_at),
        started_at: state.started_at(),
        set_up: grant.and_then(|grant| grant.set_up),
        expires_at: grant.map(|grant| grant.expires_at),
        ended_at: state.end().map(|end| end.at),
        activity: grant.and_then(|grant| grant.activity.write()),
        usage_recorded: status.is_usage_recorded,
        hand_over: state.departure().and_then(|departure| departure.hand_over),
        host_key: grant.and_then(|grant| grant.host_key.clone()),
        pod: grant.and_then(|grant| grant.pod.clone()),
        detail: state.guest().and_then(GuestState::detail).map(Into::into),
        delay: status.delay.as_ref().and_then(write_delay),
        message: wording::message(state, previous.name, utc),
        conditions: previous.conditions,
        ..SandboxStatus::default()
    };
    match state {
        State::Queued { wait, .. } => stored.reason = wait.reason.name().into(),
        State::Running { warned_at, .. } => stored.warned_at = *warned_at,
        State::Ending { end, .. } | State::Ended { end, .. } => {
            stored.reason = end.reason.name().into()
        }
        State::New | State::Starting { .. } => {}
    }
    let conditions = [
        (
            LEASE_GRANTED,
            lease_granted(status),
            status.observed_generation,
        ),
        (
            PROMISE_KEPT,
            status.delay.as_ref().and_then(promise_kept),
            status.observed_generation,
        ),
        (ROOT_KEPT, root_kept(status), previous.generation),
        (READY, ready(state, &stored.message), previous.generation),
    ];
    for (kind, value, generation) in conditions {
        if let Some(value) = value {
            set_condition(&mut stored.conditions, kind, value, generation, now);
        }
    }
    stored
}

fn write_delay(delay: &Delay) -> Option<DelayStatus> {
    match delay.clone() {
        Delay::Moved { from, to, cause } => Some(DelayStatus {
            from,
            to: Some(to),
            cause: Some(cause),
        }),
        Delay::Withdrawn { from, cause } => Some(DelayStatus {
            from,
            to: None,
            cause: Some(cause),
        }),
        Delay::PromisedAgain { from, to } => Some(DelayStatus {
            from,
            to: Some(to),
            cause: None,
        }),
        Delay::Described(_) => None,
    }
}

fn promise_kept(delay: &Delay) -> Option<ConditionValue> {
    let reason = match delay {
        Delay::Moved { .. } | Delay::Withdrawn { .. } => "CapacityLost",
        Delay::PromisedAgain { .. } => "PromisedAgain",
        Delay::Described(_) => return None,
    };
    Some(ConditionValue::no(reason, wording::delay(delay, utc)))
}

fn lease_granted(status: &Status) -> Option<ConditionValue> {
    match (&status.state, &status.shortfall) {
        (State::New | State::Ending { .. } | State::Ended { .. }, _) => None,
        (_, Some(shortfall)) => Some(ConditionValue::no(&shortfall.reason, &shortfall.message)),
        (State::Queued { .. }, None) => Some(ConditionValue::no("Queued", "")),
        (State::Starting { .. } | State::Running { .. }, None) => {
            Some(ConditionValue::yes("Granted", ""))
        }
    }
}

fn root_kept(status: &Status) -> Option<ConditionValue> {
    match &status.root_not_kept {
        Some(why) => Some(ConditionValue::no("Refused", why)),
        None => {
            let is_kept = status.state.grant()?.booking.keeps_root();
            is_kept.then(|| ConditionValue::yes("Kept", ""))
        }
    }
}

fn ready(state: &State, message: &str) -> Option<ConditionValue> {
    match state {
        State::New | State::Queued { .. } => None,
        State::Starting {
            guest: GuestState::Ready,
            ..
        }
        | State::Running {
            guest: GuestState::Ready,
            ..
        } => Some(ConditionValue::yes(SSH_ANSWERS, "")),
        State::Starting { .. } | State::Running { .. } => state
            .ready_reason()
            .map(|reason| ConditionValue::no(reason, message)),
        State::Ending {
            departure:
                Departure {
                    waiting_for: Some(what),
                    ..
                },
            ..
        } => Some(ConditionValue::no(ENDING, what)),
        State::Ended { grant: Some(_), .. } => Some(ConditionValue::no("Ended", "")),
        State::Ending { end, .. } | State::Ended { end, .. } => {
            Some(ConditionValue::no(end.reason.name(), message))
        }
    }
}

impl State {
    /// How its guest is, in the one word that the condition Ready has for it.
    pub fn ready_reason(&self) -> Option<&'static str> {
        match self.guest()? {
            GuestState::Unknown => None,
            GuestState::Ready => Some(SSH_ANSWERS),
            GuestState::Silent if matches!(self, Self::Starting { .. }) => Some(BOOTING),
            GuestState::Silent => Some(SSH_SILENT),
            GuestState::Panicked(_) => Some(PANICKED),
            GuestState::Off(_) => Some(GUEST_OFF),
            GuestState::Pending(_) => Some(PENDING),
            GuestState::Failed(_) | GuestState::NodeFault(_) => Some(CANNOT_START),
        }
    }
}
