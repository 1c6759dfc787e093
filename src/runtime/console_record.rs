//! The last of a guest's console, for those who could enter. It outlives a pod that has stopped, and then the lease.

use std::collections::BTreeSet;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};

use super::Reach;
use crate::error::{Context, Result};
use crate::k8s::children;
use crate::model::{Granted, Lease, Sandbox};

const LABEL: &str = "glovebox.dev/console";
const RUN_ANNOTATION: &str = "glovebox.dev/run";
/// The run of a record that was made at the end of the lease. Any other is named by when it stopped.
pub const LAST: &str = "last";
const KEY: &str = "console.log";

fn name(lease: &Lease) -> String {
    children::name(&lease.key, "console")
}

fn secrets(client: &Client, lease: &Lease) -> Api<Secret> {
    Api::namespaced(client.clone(), &lease.key.namespace)
}

/// Which run it is of, and its log.
pub async fn read(client: &Client, lease: &Lease) -> Result<Option<(String, Vec<u8>)>> {
    let secret = children::get(&secrets(client, lease), &name(lease))
        .await?
        .filter(|secret| children::belongs(secret, lease));
    Ok(secret.and_then(|secret| {
        Some((
            secret.annotations().get(RUN_ANNOTATION)?.clone(),
            secret.data?.remove(KEY)?.0,
        ))
    }))
}

pub async fn run(client: &Client, lease: &Lease) -> Result<Option<String>> {
    Ok(read(client, lease).await?.map(|(run, _)| run))
}

pub async fn save(client: &Client, granted: &Granted<'_>, run: &str, console: &[u8]) -> Result<()> {
    let console = console[console.len().saturating_sub(Reach::TAIL_BYTES)..].to_vec();
    let name = name(&granted.lease);
    let mut metadata = children::metadata(granted, name.clone());
    metadata
        .labels
        .get_or_insert_default()
        .insert(LABEL.into(), "true".into());
    metadata.annotations = Some([(RUN_ANNOTATION.into(), run.into())].into());
    let secret = Secret {
        metadata,
        data: Some([(KEY.into(), ByteString(console))].into()),
        ..Secret::default()
    };
    // An earlier holder of the name must be out before the Secret has anything of this one's.
    if let Some(earlier) = children::get(&secrets(client, &granted.lease), &name)
        .await?
        .as_ref()
        .and_then(children::lease_of)
        && earlier != granted.lease
    {
        remove(client, &earlier).await?;
    }
    children::ensure(&secrets(client, &granted.lease), secret, |found, _| {
        found
            .annotations()
            .get(RUN_ANNOTATION)
            .is_some_and(|kept| kept == run || kept == LAST)
    })
    .await?;
    allow_readers(client, granted).await
}

/// Also called when the collaborators change.
pub async fn allow_readers(client: &Client, granted: &Granted<'_>) -> Result<()> {
    let name = name(&granted.lease);
    children::allow(
        client,
        granted,
        &name,
        vec![children::rule("", &["secrets"], &name, "get")],
    )
    .await
}

pub async fn remove(client: &Client, lease: &Lease) -> Result<()> {
    children::revoke(client, lease, &name(lease)).await?;
    children::remove(&secrets(client, lease), &name(lease), lease).await
}

/// Removes the records of sandboxes that went without their finalizer.
pub async fn sweep(client: &Client, namespace: &str) -> Result<()> {
    let records =
        children::leases_in(&Api::<Secret>::namespaced(client.clone(), namespace), LABEL).await?;
    if records.is_empty() {
        return Ok(());
    }
    // Listed after the records, so that none of them is newer than this list.
    let sandboxes = Api::<Sandbox>::namespaced(client.clone(), namespace)
        .list_metadata(&ListParams::default())
        .await;
    let names: BTreeSet<_> = sandboxes
        .context("cannot list the sandboxes")?
        .iter()
        .map(ResourceExt::name_any)
        .collect();
    let removals = records
        .iter()
        .filter(|lease| !names.contains(&lease.key.name))
        .map(|lease| remove(client, lease));
    futures::future::join_all(removals)
        .await
        .into_iter()
        .collect()
}
