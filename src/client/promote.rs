//! Putting an urgent request first.

use serde_json::json;

use super::edit::Edit;
use super::rehearse::{Shift, promises_moved};
use super::{Connection, Failure};
use crate::api::Promotion;
use crate::error::Result;
use crate::model::Sandbox;
use crate::policy::terms;

/// A promotion that the API server would allow, and that has not been sent.
pub struct PlannedPromotion<'a> {
    edit: Edit<'a>,
    /// With the request's own, if it gains anything.
    pub shifts: Vec<Shift>,
}

pub async fn plan<'a>(
    connection: &Connection,
    sandbox: &'a Sandbox,
    reason: &str,
) -> Result<PlannedPromotion<'a>> {
    if sandbox.is_over() {
        return Err(Failure::over(sandbox).into());
    } else if sandbox.holds() {
        return Err(Failure::NotWaiting(sandbox.clone().into()).into());
    }
    let promoted = Promotion {
        reason: reason.into(),
        by: Some(connection.user().await?),
    };
    let edit = Edit {
        sandbox,
        verb: "promote",
        spec: json!({"promoted": promoted}),
    };
    let edited = edit.try_out(connection).await?;
    let before = connection
        .rehearsal(terms::pool_of(sandbox, &connection.pools))
        .await?;
    let after = before.with_spec(&sandbox.key(), &edited.spec);
    Ok(PlannedPromotion {
        edit,
        shifts: promises_moved(&before, &after),
    })
}

impl PlannedPromotion<'_> {
    pub async fn carry_out(&self, connection: &Connection) -> Result<Sandbox> {
        self.edit.carry_out(connection).await
    }
}
