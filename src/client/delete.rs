//! Giving a sandbox back.

use kube::ResourceExt;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use serde_json::json;
use tokio::time::timeout;

use super::{Connection, Event, Failure};
use crate::api::{DELETED_BY_ANNOTATION, Span};
use crate::error::Result;
use crate::k8s::deadline::with_timeout;
use crate::k8s::failure::{has_not_landed, unless_404};
use crate::model::Sandbox;

/// How long past the shutdown grace to wait before saying that something is wrong.
const PATIENCE: Span = Span(45);

/// Whether deleting it would end a colleague's lease. It fails for somebody who may not do that.
pub async fn would_end_anothers_lease(connection: &Connection, sandbox: &Sandbox) -> Result<bool> {
    if sandbox.is_over() || sandbox.is_deleted() || connection.user().await? == sandbox.spec.owner {
        return Ok(false);
    }
    let name = sandbox.name_any();
    let trial = DeleteParams::default().dry_run();
    with_timeout(
        format!("cannot delete {name}"),
        connection.api().delete(&name, &trial),
    )
    .await
    .map(|_| true)
}

/// Returns at once, while its guest shuts down.
pub async fn delete(connection: &Connection, sandbox: &Sandbox) -> Result<()> {
    let name = sandbox.name_any();
    let ends_a_lease = !sandbox.is_over() && !sandbox.is_deleted();
    if ends_a_lease {
        sign(connection, sandbox, Some(connection.user().await?)).await?;
    }
    let this_one = DeleteParams::default().preconditions(Preconditions {
        uid: sandbox.uid(),
        resource_version: None,
    });
    let deletion = async { unless_404(connection.api().delete(&name, &this_one).await) };
    let deleted = with_timeout(format!("cannot delete {name}"), deletion).await;
    if ends_a_lease && deleted.as_ref().is_err_and(has_not_landed) {
        sign(connection, sandbox, None).await.ok();
    }
    deleted.map(drop)
}

pub async fn delete_and_wait(connection: &Connection, sandbox: &Sandbox) -> Result<()> {
    delete(connection, sandbox).await?;
    let name = sandbox.name_any();
    let grace = sandbox
        .booking()
        .filter(|_| sandbox.holds())
        .map(|booking| booking.shutdown_grace);
    let _meter = grace.map(|grace| {
        connection.tell(Event::Deleting { name: &name, grace });
        connection.observer.meter()
    });
    let mut watched = connection.watch(sandbox);
    let patience = grace.unwrap_or_default() + PATIENCE;
    if timeout(patience.duration(), watched.wait_for(Option::is_none))
        .await
        .is_ok()
    {
        return Ok(());
    }
    let waiting_for = watched
        .borrow()
        .as_ref()
        .and_then(|latest| latest.state().departure()?.waiting_for.clone());
    Err(Failure::NotGone { name, waiting_for }.into())
}

/// Kubernetes does not tell the controller who deleted an object. `None` takes a signature back.
async fn sign(connection: &Connection, sandbox: &Sandbox, user: Option<String>) -> Result<()> {
    let name = sandbox.name_any();
    let patch = Patch::Merge(
        json!({"metadata": {"uid": sandbox.uid(), "annotations": {DELETED_BY_ANNOTATION: user}}}),
    );
    let signing = async {
        unless_404(
            connection
                .api()
                .patch(&name, &PatchParams::default(), &patch)
                .await,
        )
    };
    with_timeout(format!("cannot delete {name}"), signing)
        .await
        .map(drop)
}
