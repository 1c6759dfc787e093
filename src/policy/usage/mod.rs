//! What a sandbox leaves in its pool's history, and what that history adds up to.

mod capacity;
mod summary;

use kube::ResourceExt;

use super::{gpu_choice, terms};
use crate::api::{SandboxPool, Span, Time};
use crate::model::{GAVE_UP, Sandbox, State, UsageRow};

pub use capacity::{CapacityHistory, day_number, day_of};
pub use summary::*;

/// That of a granted lease, up to `now` if it still runs, or of a request that was deleted while it waited.
pub fn row(sandbox: &Sandbox, pools: &[SandboxPool], now: Time) -> Option<UsageRow> {
    let state = sandbox.state();
    let booking = state.booking();
    let key = sandbox.key();
    let spec = &sandbox.spec;
    let created_at = sandbox.creation_timestamp().map(|time| time.0.into());
    let asked_gpus = spec.gpus.as_ref().map_or(1, |gpus| gpus.count);
    let asked_model = gpu_choice::wanted_model(spec);
    let request = UsageRow {
        pool: match booking {
            Some(booking) => booking.pool.clone(),
            None => terms::pool_of(sandbox, pools)?.name_any(),
        },
        namespace: key.namespace,
        name: key.name,
        owner: spec.owner.clone(),
        model: booking
            .map_or(asked_model.unwrap_or_default(), |booking| &booking.model)
            .into(),
        is_model_named: asked_model.is_some(),
        gpus: booking.map_or(asked_gpus, |booking| booking.gpus),
        per_card: booking.and_then(|booking| booking.per_card()),
        duration: booking
            .map(|booking| booking.duration)
            .or(spec.lease.duration)
            .unwrap_or_default(),
        asked_at: created_at.or(booking.map(|booking| booking.from))?,
        not_before: spec.lease.not_before,
        promised_start: sandbox.first_promise(),
        ..UsageRow::default()
    };
    let Some(grant) = state.grant() else {
        let deleted_at = sandbox.metadata.deletion_timestamp.as_ref()?.0.into();
        return matches!(state, State::Queued { .. }).then(|| UsageRow {
            id: sandbox.uid().unwrap_or_default(),
            ended_at: deleted_at,
            reason: GAVE_UP.into(),
            ..request
        });
    };
    let granted_at = grant.booking.from;
    // An expiry is noticed late on a machine that was switched off, or after a restore.
    let noticed_at = state.end().map_or(now, |end| end.at);
    let ended_at = noticed_at.min(grant.expires_at).max(granted_at);
    let held = ended_at - granted_at;
    let totals = grant.activity.totals_at(ended_at);
    let busy = totals.busy.min(held);
    let idle = totals.idle.min(held - busy);
    Some(UsageRow {
        id: grant.id.clone(),
        node: grant.booking.node.clone(),
        cards: grant.booking.cards.join(" "),
        // A restored Sandbox is younger than its lease.
        asked_at: request.asked_at.min(granted_at),
        granted_at: Some(granted_at),
        started_at: state.started_at(),
        ended_at,
        reason: state.end().map_or("", |end| end.reason.name()).into(),
        busy,
        idle,
        unknown: (held - busy - idle).max(Span(0)),
        ..request
    })
}
