//! Where the time of a start went.

use kube::ResourceExt;

use crate::api::{Span, Time};
use crate::model::Sandbox;
use crate::text::listed;

/// "queue 2m, disk 20s, boot 35s, set-up 4m (given back)", as far as it has come.
pub fn start_times(sandbox: &Sandbox, now: Time) -> Option<String> {
    let state = sandbox.state();
    let grant = state.grant()?;
    let granted_at = grant.booking.from;
    let created_at = sandbox.creation_timestamp().map(|time| time.0.into());
    let answered_at = grant
        .set_up
        .map(|set_up| set_up.from)
        .or(state.started_at());
    let part = |name: &str, from: Option<Time>, until: Option<Time>| {
        let took = |until: Time| Some((until - from?).max(Span(0)));
        Some(match until {
            Some(until) => format!("{name} {}", took(until)?),
            None if sandbox.is_over() => return None,
            None => format!("{name} {} so far", took(now)?),
        })
    };
    let set_up = grant.set_up.and_then(|set_up| {
        let given_back = state.started_at()? - set_up.from;
        let words = match set_up.until {
            None if grant.activity.state.is_unknown() => return None,
            until => part("set-up", Some(set_up.from), until)?,
        };
        Some(match set_up.until {
            _ if given_back == Span(0) => words,
            Some(until) if until - set_up.from <= given_back => format!("{words} (given back)"),
            _ => format!("{words} ({given_back} given back)"),
        })
    });
    let parts = [
        part(
            "queue",
            created_at.max(grant.booking.not_before),
            Some(granted_at),
        ),
        part("disk", Some(granted_at), grant.booted_at),
        part("boot", grant.booted_at, answered_at),
        set_up,
    ];
    Some(listed(parts.into_iter().flatten()))
}
