//! A lease from its grant to its end.
//!
//! ```text
//! Queued ──grant──▶ Starting ──SSH answers, or the allowance is up──▶ Running
//!    │                 │ the VM never ran                                │ expired or deleted
//!    ▼ refused         ▼                                                 ▼
//!  Ended ◀──────────────────── everything made for it is gone ─────── Ending
//! ```
//!
//! Nothing that is seen of a guest ends a lease whose VM has run. Nothing here makes a booking larger:
//! only the planner may.

use crate::api::{
    Booking, ConditionValue, Phase, READY, Sandbox, SandboxStatus, Span, Time, reason,
    set_condition,
};
use crate::model::{GuestState, Observation, Teardown};

/// The status that ends a lease, if its time is up by `margin` or its sandbox has been deleted.
pub fn end_if_due(sandbox: &Sandbox, now: Time, margin: Span) -> Option<SandboxStatus> {
    let status = sandbox
        .status
        .clone()
        .filter(|status| matches!(status.phase, Some(Phase::Starting | Phase::Running)))?;
    match status.expires_at {
        Some(expiry) if now >= expiry + margin => Some(ending(
            sandbox,
            status,
            reason::EXPIRED,
            format!("expired at {expiry}"),
            now,
        )),
        _ => sandbox.is_deleted().then(|| deleted(sandbox, now)),
    }
}

pub fn deleted(sandbox: &Sandbox, now: Time) -> SandboxStatus {
    let message = match sandbox
        .deleted_by()
        .filter(|&user| user != sandbox.spec.owner)
    {
        Some(user) => format!("deleted by {user} at {now}"),
        None => format!("deleted at {now}"),
    };
    ending(
        sandbox,
        sandbox.status.clone().unwrap_or_default(),
        reason::DELETED,
        message,
        now,
    )
}

pub fn refused(sandbox: &Sandbox, why: String, now: Time) -> SandboxStatus {
    let status = SandboxStatus {
        observed_generation: sandbox.metadata.generation,
        ..SandboxStatus::default()
    };
    SandboxStatus {
        phase: Some(Phase::Ended),
        ..ending(sandbox, status, reason::REFUSED, why, now)
    }
}

fn ending(
    sandbox: &Sandbox,
    mut status: SandboxStatus,
    reason: &'static str,
    message: String,
    now: Time,
) -> SandboxStatus {
    status.phase = Some(Phase::Ending);
    status.reason = reason.into();
    status.ended_at = Some(now);
    if let Some(booking) = &mut status.booking {
        booking.until = booking.until.min(now + booking.shutdown_grace);
    }
    set_condition(
        &mut status.conditions,
        READY,
        ConditionValue::no(reason, &message),
        sandbox.metadata.generation,
        now,
    );
    SandboxStatus { message, ..status }
}

/// The status of a Starting or Running sandbox, given what was seen of its guest.
pub fn observed(sandbox: &Sandbox, seen: Observation, now: Time) -> SandboxStatus {
    let mut status = sandbox.status.clone().unwrap_or_default();
    let starting = status.phase == Some(Phase::Starting);
    let name = sandbox.key().name;
    if let Some(verdict) = readiness(&seen.state, starting, &name) {
        status.message = verdict.message.clone();
        status.pod = seen.pod;
        set_condition(
            &mut status.conditions,
            READY,
            verdict,
            sandbox.metadata.generation,
            now,
        );
    }
    // A guest that has booted keeps its key, whatever becomes of its seed.
    if status.booted_at.is_none() || status.host_key.is_none() {
        status.host_key = seen.host_key.or(status.host_key);
    }
    if matches!(
        seen.state,
        GuestState::Silent | GuestState::Ready | GuestState::Panicked(_) | GuestState::Off(_)
    ) {
        status.booted_at.get_or_insert(now);
    }

    if let Some(deadline) = start_deadline(&status) {
        let never_ran = status.booted_at.is_none();
        match seen.state {
            GuestState::Failed(cause) | GuestState::NodeFault(cause) if never_ran => {
                return ending(sandbox, status, reason::START_FAILED, cause, now);
            }
            GuestState::Pending(cause) if never_ran && now >= deadline => {
                let allowance = status
                    .booking
                    .as_ref()
                    .map(|booking| booking.start_allowance)
                    .unwrap_or_default();
                return ending(
                    sandbox,
                    status,
                    reason::START_FAILED,
                    format!("the VM did not run within {allowance}: {cause}"),
                    now,
                );
            }
            GuestState::Ready => start_clock(&mut status, now.min(deadline)),
            _ if now >= deadline && !never_ran => start_clock(&mut status, deadline),
            _ => {}
        }
    }
    if status.phase == Some(Phase::Running) && due_warning(&status, now) > status.warned_at {
        status.warned_at = Some(now);
    }
    status
}

fn readiness(state: &GuestState, starting: bool, name: &str) -> Option<ConditionValue> {
    Some(match state {
        GuestState::Unknown => return None,
        GuestState::Ready => ConditionValue::yes("SSHAnswers", ""),
        GuestState::Silent if starting => {
            ConditionValue::no("Booting", "booting; SSH does not answer yet")
        }
        GuestState::Silent => ConditionValue::no(
            "SSHSilent",
            format!("SSH does not answer; `glovebox console {name}` may still"),
        ),
        GuestState::Panicked(words) => ConditionValue::no(
            reason::PANICKED,
            format!(
                "the guest's kernel has panicked{}; `glovebox restart {name}` boots it again",
                if words.is_empty() {
                    String::new()
                } else {
                    format!(" ({words})")
                }
            ),
        ),
        GuestState::Off(why) => ConditionValue::no(
            reason::GUEST_OFF,
            format!("{why}; `glovebox restart {name}` starts it"),
        ),
        GuestState::Pending(why) => ConditionValue::no(reason::PENDING, why),
        GuestState::Failed(why) | GuestState::NodeFault(why) => {
            ConditionValue::no(reason::CANNOT_START, why)
        }
    })
}

/// When the clock of a Starting sandbox starts at the latest.
fn start_deadline(status: &SandboxStatus) -> Option<Time> {
    let deadline = status.expires_at? - status.booking.as_ref()?.duration;
    (status.phase == Some(Phase::Starting)).then_some(deadline)
}

fn start_clock(status: &mut SandboxStatus, start: Time) {
    let Some(booking) = &mut status.booking else {
        return;
    };
    booking.until = start + booking.duration + booking.shutdown_grace;
    status.expires_at = Some(start + booking.duration);
    status.started_at = Some(start);
    status.phase = Some(Phase::Running);
}

/// A lease too short for any of the pool's warnings gets one halfway through.
fn warning_times(status: &SandboxStatus) -> impl Iterator<Item = Time> {
    let mut before = Vec::new();
    if let Some(booking) = status
        .booking
        .as_ref()
        .filter(|booking| !booking.warn_before.is_empty())
    {
        before.extend(
            booking
                .warn_before
                .iter()
                .filter(|&&before| before < booking.duration),
        );
        before.extend(before.is_empty().then_some(Span(booking.duration.0 / 2)));
    }
    before
        .into_iter()
        .filter_map(|before| Some(status.expires_at? - before))
}

/// The time of the latest warning that has fallen due.
pub fn due_warning(status: &SandboxStatus, now: Time) -> Option<Time> {
    warning_times(status).filter(|&time| time <= now).max()
}

/// When there is next something to decide about a Starting or Running sandbox, whatever its guest does.
pub fn next_deadline(status: &SandboxStatus, now: Time) -> Option<Time> {
    warning_times(status)
        .chain(start_deadline(status))
        .filter(|&time| time > now)
        .chain(status.expires_at)
        .min()
}

/// When the guest of an Ending sandbox has had its time to shut down.
pub fn kill_time(status: &SandboxStatus) -> Time {
    status.ended_at.unwrap_or_default()
        + status
            .booking
            .as_ref()
            .map(|booking| booking.shutdown_grace)
            .unwrap_or_default()
}

/// The status of an Ending sandbox. Its message stays the cause of the end; `Ready` has the progress.
pub fn torn_down(sandbox: &Sandbox, teardown: Teardown, now: Time) -> SandboxStatus {
    let mut status = sandbox.status.clone().unwrap_or_default();
    let verdict = match teardown {
        Teardown::Waiting(why) => ConditionValue::no(reason::ENDING, why),
        Teardown::Gone => {
            status.phase = Some(Phase::Ended);
            status.pod = None;
            ConditionValue::no("Ended", "")
        }
    };
    set_condition(
        &mut status.conditions,
        READY,
        verdict,
        sandbox.metadata.generation,
        now,
    );
    status
}

/// When an Ended sandbox's record goes. One that was refused has no booking, and takes `otherwise`.
pub fn forget_time(status: &SandboxStatus, otherwise: Span) -> Time {
    status.ended_at.unwrap_or_default()
        + status
            .booking
            .as_ref()
            .map_or(otherwise, |&Booking { keep_record, .. }| keep_record)
}
