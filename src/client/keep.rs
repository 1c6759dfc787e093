//! Asking that an idle lease be left alone.

use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::{Connection, Failure};
use crate::api::{Span, Time};
use crate::error::Result;
use crate::k8s::deadline::with_timeout;
use crate::model::Sandbox;

/// It holds as soon as it is stored, since the write that would reclaim the lease carries the version before it.
pub async fn keep(connection: &Connection, sandbox: &Sandbox, span: Span) -> Result<Sandbox> {
    let name = sandbox.name_any();
    let until = Time::now() + span;
    let patch = Patch::Merge(
        json!({"metadata": {"uid": sandbox.uid()}, "spec": {"lease": {"keepUntil": until}}}),
    );
    let api = connection.api();
    let kept = with_timeout(
        format!("cannot keep {name}"),
        api.patch(&name, &PatchParams::default(), &patch),
    )
    .await?;
    if kept.is_over() {
        return Err(Failure::over(&kept).into());
    }
    Ok(kept)
}
