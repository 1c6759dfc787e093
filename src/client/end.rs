//! Ending a sandbox early, with its record kept.

use kube::ResourceExt;
use serde_json::json;

use super::edit::Edit;
use super::rehearse::Shift;
use super::{Connection, Failure};
use crate::api::{EndRequest, Span, Time};
use crate::error::Result;
use crate::k8s::failure::status_code;
use crate::model::Sandbox;
use crate::policy::rehearsal::Comparison;
use crate::policy::terms;

/// What a colleague gets to save their work in, unless more or less is asked for.
const USUAL_NOTICE: Span = Span::minutes(10);

/// An end that the API server would allow, and that has not been sent.
pub struct PlannedEnd<'a> {
    edit: Edit<'a>,
    edited: Sandbox,
    pub at: Time,
}

/// Without `notice`, one's own sandbox ends at once. A colleague's takes a reason, so that none is ended by a slip.
pub async fn plan<'a>(
    connection: &Connection,
    sandbox: &'a Sandbox,
    notice: Option<Span>,
    reason: Option<&str>,
) -> Result<PlannedEnd<'a>> {
    if sandbox.is_over() {
        return Err(Failure::over(sandbox).into());
    }
    let name = sandbox.name_any();
    let user = connection.user().await?;
    let is_own = user == sandbox.spec.owner;
    let usual = if is_own || !sandbox.holds() {
        Span(0)
    } else {
        USUAL_NOTICE
    };
    let at = Time::now() + notice.unwrap_or(usual);
    let request = EndRequest {
        at,
        reason: reason.unwrap_or_default().into(),
        by: Some(user),
    };
    // With its length written down, it gets that time back if the end is called off.
    let length = sandbox
        .spec
        .lease
        .duration
        .max(sandbox.booking().map(|booking| booking.duration));
    let edit = Edit {
        sandbox,
        verb: "end",
        spec: json!({"endRequest": request, "lease": {"duration": length}}),
    };
    let edited = edit.try_out(connection).await?;
    if !is_own && reason.is_none() {
        return Err(Failure::EndNeedsAReason {
            name,
            owner: sandbox.spec.owner.clone(),
        }
        .into());
    }
    let is_cut_short = sandbox.spec.end_request.is_some();
    match sandbox.expires_at() {
        Some(expiry) if expiry < at && !is_cut_short => {
            Err(Failure::EndsSoonerAlready { name, expiry }.into())
        }
        _ => Ok(PlannedEnd { edit, edited, at }),
    }
}

impl PlannedEnd<'_> {
    /// Those who would start at another time. `None` if the user may not see the whole queue.
    pub async fn shifts(&self, connection: &Connection) -> Result<Option<Vec<Shift>>> {
        let pool = terms::pool_of(&self.edited, &connection.pools);
        let before = match connection.rehearsal(pool).await {
            Err(error) if status_code(&error) == Some(403) => return Ok(None),
            rehearsal => rehearsal?.with_outlook(),
        };
        let key = self.edited.key();
        let after = before.with_spec(&key, &self.edited.spec).with_outlook();
        let others = before
            .compare(&after)
            .filter(|compared| compared.before.key() != key);
        Ok(Some(
            others
                .filter(Comparison::has_another_outlook)
                .map(Shift::of)
                .collect(),
        ))
    }

    /// Returns the sandbox once the controller has taken the end in.
    pub async fn carry_out(&self, connection: &Connection) -> Result<Sandbox> {
        let asked = self.edit.store(connection).await?;
        let is_taken_in = |latest: &Option<Sandbox>| {
            latest.as_ref().is_none_or(|latest| {
                let is_answered = latest.status().observed_generation >= asked.metadata.generation;
                latest.is_over()
                    || is_answered && latest.status().end_request == asked.spec.end_request
            })
        };
        connection.until_decided(&asked, is_taken_in).await
    }
}

/// The lease gets back as much of its time as is still free.
pub async fn call_off(connection: &Connection, sandbox: &Sandbox) -> Result<Sandbox> {
    if sandbox.is_over() {
        return Err(Failure::over(sandbox).into());
    }
    let edit = Edit {
        sandbox,
        verb: "call off the end of",
        spec: json!({"endRequest": null}),
    };
    edit.carry_out(connection).await
}
