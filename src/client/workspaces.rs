//! Deleting a workspace, and handing it to another owner.

use std::time::Duration;

use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::{Api, ResourceExt};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::{Connection, Failure};
use crate::api::Workspace;
use crate::error::Result;
use crate::k8s::deadline::{PATIENCE, with_timeout};
use crate::policy::workspace;

pub async fn find(connection: &Connection, name: &str) -> Result<Workspace> {
    let found = connection
        .workspaces()
        .await?
        .into_iter()
        .find(|workspace| workspace.name_any() == name);
    Ok(found.ok_or_else(|| Failure::NoSuchWorkspace {
        name: name.into(),
        namespace: connection.namespace.clone(),
    })?)
}

/// The workspace of this name, if no sandbox uses it.
pub async fn find_unused(connection: &Connection, name: &str) -> Result<Workspace> {
    let found = find(connection, name).await?;
    match workspace::user(&found, connection.sandboxes().await?.iter()) {
        Some(user) => Err(Failure::WorkspaceInUse {
            name: name.into(),
            sandbox: user.name_any(),
        }
        .into()),
        None => Ok(found),
    }
}

/// With `dry_run`, it only finds out whether the user may.
pub async fn give(
    connection: &Connection,
    workspace: &Workspace,
    owner: &str,
    dry_run: bool,
) -> Result<Workspace> {
    let name = workspace.name_any();
    let api =
        Api::<Workspace>::namespaced(connection.endpoint.client.clone(), &connection.namespace);
    let patch =
        Patch::Merge(json!({"metadata": {"uid": workspace.uid()}, "spec": {"owner": owner}}));
    let params = PatchParams {
        dry_run,
        ..PatchParams::default()
    };
    with_timeout(
        format!("cannot hand the workspace {name} over"),
        api.patch(&name, &params, &patch),
    )
    .await
}

/// Returns whether it has gone after a short wait.
pub async fn delete(connection: &Connection, workspace: &Workspace) -> Result<bool> {
    let name = workspace.name_any();
    let api =
        Api::<Workspace>::namespaced(connection.endpoint.client.clone(), &connection.namespace);
    let this_one = DeleteParams::default().preconditions(Preconditions {
        uid: workspace.uid(),
        resource_version: None,
    });
    with_timeout(
        format!("cannot delete the workspace {name}"),
        api.delete(&name, &this_one),
    )
    .await?;
    let gone = async {
        while !matches!(api.get_opt(&name).await, Ok(None)) {
            sleep(Duration::from_millis(200)).await;
        }
    };
    Ok(timeout(PATIENCE, gone).await.is_ok())
}
