//! Asking that an idle lease be left alone.

use serde_json::json;

use super::edit::Edit;
use super::{Connection, Failure};
use crate::api::{Span, Time};
use crate::error::Result;
use crate::model::Sandbox;

/// It holds as soon as it is stored, since the write that would reclaim the lease carries the version before it.
pub async fn keep(connection: &Connection, sandbox: &Sandbox, span: Span) -> Result<Sandbox> {
    let spec = json!({"lease": {"keepUntil": Time::now() + span}});
    let kept = Edit {
        sandbox,
        verb: "keep",
        spec,
    }
    .store(connection)
    .await?;
    if kept.is_over() {
        return Err(Failure::over(&kept).into());
    }
    Ok(kept)
}
