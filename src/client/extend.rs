//! Asking for more time.

use kube::ResourceExt;
use serde_json::json;

use super::edit::Edit;
use super::{Connection, Failure};
use crate::api::{Span, Time};
use crate::error::Result;
use crate::model::{Sandbox, State};
use crate::policy::terms;

#[derive(Clone, Copy)]
pub enum More {
    /// Counted from the end as granted so far.
    By(Span),
    Until(Time),
}

/// The controller's answer.
pub struct Extended {
    pub sandbox: Sandbox,
    pub asked: Span,
    pub granted: Span,
}

pub async fn extend(connection: &Connection, sandbox: &Sandbox, more: More) -> Result<Extended> {
    let before = duration(sandbox)?;
    // Asking now would overwrite the length that it gets back if that end is called off.
    if let Some(request) = sandbox
        .spec
        .end_request
        .as_ref()
        .filter(|request| Some(request.at) <= sandbox.expires_at())
    {
        return Err(Failure::AskedToEnd {
            name: sandbox.name_any(),
            request: request.clone(),
        }
        .into());
    }
    let asked = match more {
        More::By(span) => span,
        More::Until(time) => span_until(sandbox, time)?,
    };
    let wanted = before + asked;
    if let Some(pool) = terms::pool_of(sandbox, &connection.pools)
        && wanted > pool.spec.lease.max.max(before)
    {
        return Err(Failure::PastMaximum {
            name: sandbox.name_any(),
            pool: pool.name_any(),
            max: pool.spec.lease.max,
            granted: before,
            wanted,
        }
        .into());
    }
    let sandbox = ask_for(connection, sandbox, wanted).await?;
    Ok(Extended {
        granted: duration(&sandbox)? - before,
        asked,
        sandbox,
    })
}

/// Asks for a lease of `wanted` in all, and returns the sandbox once the controller has decided.
pub(super) async fn ask_for(
    connection: &Connection,
    sandbox: &Sandbox,
    wanted: Span,
) -> Result<Sandbox> {
    let spec = json!({"lease": {"duration": wanted}});
    Edit {
        sandbox,
        verb: "extend",
        spec,
    }
    .carry_out(connection)
    .await
}

fn duration(sandbox: &Sandbox) -> Result<Span, Failure> {
    match sandbox.booking() {
        _ if sandbox.is_over() => Err(Failure::over(sandbox)),
        Some(booking) => Ok(booking.duration),
        None => Err(Failure::NoPromise(sandbox.clone().into())),
    }
}

fn span_until(sandbox: &Sandbox, until: Time) -> Result<Span, Failure> {
    let name = sandbox.name_any();
    match sandbox.state() {
        State::Running { grant, .. } if until >= grant.expires_at => Ok(until - grant.expires_at),
        State::Running { grant, .. } => Err(Failure::EndsLaterAlready {
            name,
            expiry: grant.expires_at,
            until,
        }),
        _ => Err(Failure::ClockNotStarted { name }),
    }
}
