//! The namespace's workspaces, and deleting one.

use axum::extract::Form;
use kube::ResourceExt;
use serde::Deserialize;
use serde_json::json;

use super::clock;
use super::reply::Outcome;
use super::visit::{Page, Visit};
use crate::api::Workspace;
use crate::client::workspaces;
use crate::error::Error;

pub async fn page(visit: Visit) -> Page {
    let objects = visit.view.objects();
    let mut all = Vec::from_iter(objects.workspaces.values());
    all.sort_by_key(|workspace| workspace.spec.owner != visit.view.user);
    let row = |workspace: &Workspace| {
        let status = workspace.status.clone().unwrap_or_default();
        json!({
            "name": workspace.name_any(),
            "uid": workspace.uid(),
            "owner": workspace.spec.owner,
            "size": workspace.spec.size,
            "root": workspace.root().map(|root| format!("{}, {}", root.image, root.size)),
            "made": workspace.creation_timestamp().map(|time| clock::at(time.0.into())),
            "is_deleted": workspace.is_deleted(),
            "unused_since": status.unused_since.map(clock::at_and_in),
            "kept_until": status.delete_after.map(clock::at_and_in),
            "may_delete": status.in_use_by.is_none() && !workspace.is_deleted() && visit.may_change_what_is_of(&workspace.spec.owner),
            "in_use_by": status.in_use_by,
        })
    };
    visit.page(
        "workspaces",
        json!({"workspaces": Vec::from_iter(all.into_iter().map(row))}),
    )
}

#[derive(Deserialize)]
pub struct Deletion {
    uid: String,
}

pub async fn delete(visit: Visit, Form(Deletion { uid }): Form<Deletion>) -> Outcome {
    let connection = visit.for_changing();
    let name = &visit.name;
    let workspace = workspaces::find_unused(&connection, name).await?;
    if workspace.uid() != Some(uid) {
        return Err(Error::new(format!(
            "the workspace {name} is no longer the one that you saw"
        ))
        .hint("look at it again")
        .into());
    }
    let is_gone = workspaces::delete(&connection, &workspace).await?;
    Ok(visit.done(
        "/workspaces",
        format!(
            "The workspace {name} is {}.",
            if is_gone { "deleted" } else { "being deleted" }
        ),
    ))
}
