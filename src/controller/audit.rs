//! The log lines of a lease, some of which make up the audit log.

use crate::api::Time;
use crate::model::{EndReason, Notice, Sandbox};
use crate::text::printable;

pub fn log(sandbox: &Sandbox, notice: &Notice) {
    let state = sandbox.state();
    let booking = state.booking();
    let is_deleted = matches!(notice.end_reason(), Some(EndReason::Deleted { .. }));
    // Until its clock starts, all that is known of its end is the latest that it can be.
    let has_started = state.started_at().is_some();
    let time = |time: Option<Time>| time.map(tracing::field::display);
    tracing::info!(
        audit = notice.is_audited(),
        event = notice.reason(),
        sandbox = %sandbox.key(),
        owner = sandbox.spec.owner,
        by = is_deleted.then(|| sandbox.deleted_by().unwrap_or("unknown")).or(notice.by()),
        node = booking.map(|booking| &booking.node),
        gpus = booking.map(|booking| booking.gpus),
        started_at = time(state.started_at()),
        expires_at = time(sandbox.expires_at().filter(|_| has_started)),
        expires_by = time(sandbox.expires_at().filter(|_| !has_started)),
        ended_at = time(state.end().map(|end| end.at)),
        "{}",
        printable(&notice.text())
    );
}
