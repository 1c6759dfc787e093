//! A root disk that stays with a workspace.
//!
//! Its DataVolume, or its claim where there is no CDI, has the workspace's label, its record and no owner reference.
//! A disk that is to stay is marked so from the start, so that not even the reaper needs to be told.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::api::{ApiResource, DynamicObject, ListParams, ObjectMeta, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use super::root_disk;
use crate::api::{KeptRoot, OWNER_ANNOTATION, ObjectKey, Workspace};
use crate::error::{Context, Error, Result};
use crate::k8s::children;
use crate::k8s::failure::unless_404;
use crate::k8s::foreign::ForeignKind;
use crate::model::{Granted, Lease};
use crate::runtime::cluster::volume;

/// Its value is the workspace's name.
const LABEL: &str = "glovebox.dev/root-of";
const RECORD_ANNOTATION: &str = "glovebox.dev/root";
/// Says that the disk is whole.
pub const FILLED_ANNOTATION: &str = "glovebox.dev/filled";

/// DataVolumes, then claims.
fn apis(client: &Client, key: &ObjectKey) -> [Api<DynamicObject>; 2] {
    let claims = ApiResource::erase::<PersistentVolumeClaim>(&());
    [
        ForeignKind::DataVolume.namespaced_api(client, key),
        Api::namespaced_with(client.clone(), &key.namespace, &claims),
    ]
}

pub fn marked_if_kept(granted: &Granted, metadata: ObjectMeta) -> ObjectMeta {
    if granted.booking.keeps_root() {
        marked(granted, metadata)
    } else {
        metadata
    }
}

fn marked(granted: &Granted, mut metadata: ObjectMeta) -> ObjectMeta {
    let record = granted.as_kept_root(root_disk::name(&granted.lease));
    let workspace = granted.workspace_key().unwrap_or_default();
    metadata
        .labels
        .get_or_insert_default()
        .insert(LABEL.into(), workspace.name);
    metadata.annotations.get_or_insert_default().extend([
        (OWNER_ANNOTATION.into(), granted.sandbox.spec.owner.clone()),
        (RECORD_ANNOTATION.into(), json!(record).to_string()),
    ]);
    ObjectMeta {
        owner_references: None,
        ..metadata
    }
}

/// An import that was cut short is worth nothing, and goes with its lease.
fn stays(disk: &DynamicObject) -> bool {
    let is_filled = disk.annotations().contains_key(FILLED_ANNOTATION)
        || disk.data["status"]["phase"] == "Succeeded";
    disk.labels().contains_key(LABEL) && is_filled
}

async fn marked_disks(
    api: &Api<DynamicObject>,
    workspace: &ObjectKey,
    owner: &str,
) -> Result<Vec<DynamicObject>> {
    let of_the_workspace = ListParams::default().labels(&format!("{LABEL}={}", workspace.name));
    let listed = unless_404(api.list(&of_the_workspace).await);
    let is_theirs = |disk: &DynamicObject| {
        let found = disk.annotations().get(OWNER_ANNOTATION);
        found.is_some_and(|found| found == owner)
    };
    let disks = listed.context("cannot look for a kept root disk")?;
    Ok(disks.into_iter().flatten().filter(is_theirs).collect())
}

pub async fn find(client: &Client, workspace: &ObjectKey, owner: &str) -> Result<Option<KeptRoot>> {
    for api in apis(client, workspace) {
        let disks = marked_disks(&api, workspace, owner).await?;
        if let Some(disk) = disks.iter().find(|disk| stays(disk)) {
            let record = disk.annotations().get(RECORD_ANNOTATION);
            let record = serde_json::from_str(record.map_or("", String::as_str));
            return record.map(Some).context(format!(
                "cannot read the record of the root disk {}",
                disk.name_any()
            ));
        }
    }
    Ok(None)
}

/// For a disk that a guest has booted from. Returns whether the lease has one of its own.
pub async fn keep(client: &Client, granted: &Granted<'_>) -> Result<bool> {
    let name = root_disk::name(&granted.lease);
    let ObjectMeta {
        labels,
        annotations,
        ..
    } = marked(granted, ObjectMeta::default());
    let mut patch = json!({"metadata": {"labels": labels, "annotations": annotations, "ownerReferences": null}});
    patch["metadata"]["annotations"][FILLED_ANNOTATION] = json!("true");
    for api in apis(client, &granted.lease.key) {
        let patched = api
            .patch(&name, &PatchParams::default(), &Patch::Merge(&patch))
            .await;
        if unless_404(patched)
            .context("cannot keep the root disk")?
            .is_some()
        {
            return Ok(true);
        }
    }
    Ok(false)
}

pub async fn keep_own(client: &Client, granted: &Granted<'_>) -> Result<()> {
    if keep(client, granted).await? {
        Ok(())
    } else {
        Err(Error::new("its root disk's volume has gone"))
    }
}

/// Removes the disk that was made for a lease, unless it stays.
pub async fn remove_unless_kept(client: &Client, lease: &Lease) -> Result<()> {
    for api in apis(client, &lease.key) {
        match children::get(&api, &root_disk::name(lease)).await? {
            Some(disk) if stays(&disk) => break,
            Some(disk) if children::belongs(&disk, lease) => children::delete(&api, &disk).await?,
            _ => {}
        }
    }
    Ok(())
}

pub async fn transfer(client: &Client, workspace: &Workspace, former_owner: &str) -> Result<()> {
    let key = ObjectKey::of(workspace);
    for api in apis(client, &key) {
        for disk in marked_disks(&api, &key, former_owner).await? {
            volume::mark_owner(&api, &disk, &workspace.spec.owner).await?;
        }
    }
    Ok(())
}

/// Returns whether it has gone.
pub async fn remove(client: &Client, workspace: &ObjectKey, owner: &str) -> Result<bool> {
    let removal = async {
        let mut is_gone = true;
        for api in apis(client, workspace) {
            for disk in marked_disks(&api, workspace, owner).await? {
                children::delete(&api, &disk).await?;
                is_gone = false;
            }
        }
        Ok(is_gone)
    };
    let removed = children::unless_namespace_goes(client, &workspace.namespace, removal);
    Ok(removed.await?.unwrap_or(true))
}
