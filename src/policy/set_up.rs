//! Giving back the time that installing a driver and tools takes.
//!
//! What a start has left of its allowance stays booked until the guest reports that set-up has ended. The lease's
//! clock is moved later within that, so that nobody's promise moves. A guest that lies gains no more than this.

use crate::api::{Booking, Driver, SandboxSpec, Span, Time};
use crate::model::{Grant, SetUpReport};

/// While set-up runs, time is given back in steps of this much, since each is a write.
const STEP: Span = Span::minutes(1);
/// How long after the allowance a guest's last word is waited for.
const PATIENCE: Span = Span::minutes(1);

pub fn is_expected(spec: &SandboxSpec, booking: &Booking) -> bool {
    let driver = booking.driver.as_ref().and_then(Driver::to_install);
    driver.is_some() || booking.wants_vgpu_driver() || !spec.tools.is_empty()
}

/// What is left of the start allowance, once the clock has started.
pub fn spare(grant: &Grant) -> Span {
    (grant.booking.until - grant.booking.shutdown_grace - grant.expires_at).max(Span(0))
}

/// Whether there is still time to be given back.
pub fn is_awaited(grant: &Grant) -> bool {
    grant.set_up.is_some_and(|set_up| set_up.until.is_none()) && spare(grant) > Span(0)
}

pub fn heard(grant: &mut Grant, started_at: &mut Time, report: Option<SetUpReport>, now: Time) {
    let Some(set_up) = grant
        .set_up
        .as_mut()
        .filter(|set_up| set_up.until.is_none())
    else {
        return;
    };
    let reached = match report {
        Some(SetUpReport::Running) => now,
        Some(SetUpReport::Ended(ago)) => (now - Span(ago.into())).max(*started_at),
        // It has rebooted, which ends set-up.
        None => *started_at,
    };
    let has_ended = report != Some(SetUpReport::Running);
    set_up.until = has_ended.then_some(reached);

    let owed = (reached - *started_at).clamp(Span(0), spare(grant));
    let step = STEP.min(Span(grant.booking.duration.0 / 4));
    if has_ended || owed >= step.min(spare(grant)) {
        *started_at = *started_at + owed;
        grant.expires_at = grant.expires_at + owed;
    }
    if has_ended {
        release(grant);
    }
}

/// When a guest that does not answer stops holding the rest of its allowance.
pub fn give_up_time(grant: &Grant, started_at: Time) -> Option<Time> {
    is_awaited(grant).then(|| started_at + spare(grant) + PATIENCE)
}

pub fn release(grant: &mut Grant) {
    grant.booking.until = grant.expires_at + grant.booking.shutdown_grace;
}
