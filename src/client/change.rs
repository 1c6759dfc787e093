//! Giving a request that waits another size, time or length.

use kube::ResourceExt;
use serde_json::json;

use super::edit::Edit;
use super::{Connection, Failure, create};
use crate::api::{Change, Time};
use crate::error::{Error, Result};
use crate::host::process;
use crate::k8s::namespace_limits::Objection;
use crate::model::{Refusal, Sandbox, State, Status};
use crate::policy::forecast::Forecast;
use crate::policy::{terms, workspace};

/// A change that has been worked out, and not sent.
pub struct Proposal {
    change: Change,
    /// The sandbox as it would be.
    pub preview: Sandbox,
    pub old_start: Option<Time>,
    pub new_start: Time,
    /// Whether it would start later than it was promised, and than was asked for.
    pub is_worse: bool,
}

pub async fn propose(
    connection: &Connection,
    sandbox: &Sandbox,
    mut change: Change,
) -> Result<Proposal> {
    match sandbox.state() {
        State::Queued { .. } => {}
        State::New => {
            return Err(
                Error::new("the controller has not answered the request itself yet")
                    .hint("try again once it has"),
            );
        }
        _ if sandbox.is_over() => return Err(Failure::over(sandbox).into()),
        _ => {
            return Err(Refusal::TooLateToChange {
                name: sandbox.name_any(),
            }
            .into());
        }
    }
    let (mut others, workspaces) =
        tokio::try_join!(connection.sandboxes(), connection.workspaces())?;
    others.retain(|other| other.name_any() != sandbox.name_any());
    let namespace = &connection.namespace;
    let now = Time::now();
    let workspace = workspace::find(&sandbox.spec, namespace, &workspaces);
    let terms = terms::of_change(sandbox, &change, &connection.pools, workspace, now)?;
    let old_start = sandbox.booking().map(|booking| booking.from);
    let state =
        Forecast::new(terms.pool, namespace, &others, now).state_instead_of(&terms, old_start);
    let booking = state.booking().ok_or(Refusal::NoPlaceForChange)?;
    let new_start = booking.from;
    let standing = create::standing(connection, &sandbox.spec.owner, &terms, &others).await?;
    standing.check_hours(booking, &terms.limits, now)?;
    if let Some(Objection::Never(why)) =
        create::objection(connection, terms.pool, booking, workspace).await?
    {
        let namespace = namespace.clone();
        return Err(Refusal::NamespaceForbids { namespace, why }.into());
    }
    let agreed = change.latest_start(old_start);
    change.start_by = agreed.max(Some(new_start));
    change.id = Some(process::unique_id());

    let mut preview = sandbox.with_status(
        Status {
            state,
            ..Status::default()
        },
        now,
    );
    preview.spec = change.applied_to(preview.spec);
    Ok(Proposal {
        is_worse: agreed.is_some_and(|agreed| new_start > agreed.max(now)),
        change,
        preview,
        old_start,
        new_start,
    })
}

impl Proposal {
    /// The controller takes it only with a start no later than was shown, or than the old one.
    pub async fn carry_out(self, connection: &Connection) -> Result<Sandbox> {
        let edit = Edit {
            sandbox: &self.preview,
            verb: "change",
            spec: json!({"change": self.change}),
        };
        let asked = edit.store(connection).await?;
        let is_settled = |latest: &Option<Sandbox>| {
            latest
                .as_ref()
                .is_none_or(|latest| latest.is_over() || latest.spec.change.is_none())
        };
        let sandbox = connection.until_decided(&asked, is_settled).await?;
        let answer = sandbox
            .status()
            .change
            .clone()
            .filter(|answer| answer.asked == self.change);
        let is_answered = answer.is_some();
        match answer.and_then(|answer| answer.refusal) {
            _ if sandbox.is_over() => Err(Failure::over(&sandbox).into()),
            _ if !is_answered => Err(Error::new(format!(
                "{} has dropped the change",
                connection.endpoint.description
            ))
            .hint("an administrator must upgrade glovebox there")),
            Some(why) => Err(Failure::NotChanged {
                sandbox: sandbox.into(),
                why,
            }
            .into()),
            None => Ok(sandbox),
        }
    }
}
