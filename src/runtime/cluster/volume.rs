//! A workspace's PersistentVolumeClaim. It has no owner reference, so garbage collection never takes it.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    NodeSelectorRequirement, NodeSelectorTerm, PersistentVolume, PersistentVolumeClaim,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use serde_json::json;

use super::Cluster;
use crate::api::{MEBIBYTE, OWNER_ANNOTATION, ObjectKey, SandboxPool, Size, Workspace, quantity};
use crate::error::{Context, Result};
use crate::k8s::children::{self, Child, NameTaken};
use crate::model::{Granted, Volume};

pub const LABEL: &str = "glovebox.dev/workspace";

pub fn claim_name(workspace: &str) -> String {
    format!("{workspace}.workspace")
}

pub fn claims(cluster: &Cluster, namespace: &str) -> Api<PersistentVolumeClaim> {
    Api::namespaced(cluster.client.clone(), namespace)
}

fn is_of(claim: &PersistentVolumeClaim, owner: &str) -> bool {
    claim
        .annotations()
        .get(OWNER_ANNOTATION)
        .is_some_and(|found| found == owner)
}

/// Makes the claim of a sandbox's workspace, if it has one and this is its first use.
pub async fn ensure(
    cluster: &Cluster,
    granted: &Granted<'_>,
    pool: Option<&SandboxPool>,
    mode: &str,
) -> Result<()> {
    let Some(workspace) = &granted.booking.workspace else {
        return Ok(());
    };
    let api = claims(cluster, &granted.lease.key.namespace);
    let name = claim_name(&workspace.name);
    let owner = &granted.sandbox.spec.owner;
    let failed = "cannot make the workspace's volume";
    match children::get(&api, &name).await? {
        Some(claim) if is_of(&claim, owner) => return Ok(()),
        Some(_) => {
            return Err(NameTaken(format!("the PersistentVolumeClaim {name}"))).context(failed);
        }
        None => {}
    }
    let claim = json!({
        "metadata": {"name": name, "labels": {LABEL: workspace.name}, "annotations": {OWNER_ANNOTATION: owner}},
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "volumeMode": mode,
            "resources": {"requests": {"storage": workspace.size}},
            "storageClassName": pool.map(|pool| &pool.spec.storage.class_name).filter(|class| !class.is_empty()),
        },
    });
    api.create(
        &PostParams::default(),
        &serde_json::from_value(claim).context(failed)?,
    )
    .await
    .map(drop)
    .context(failed)
}

/// What the provisioner says of a claim that it has not served.
pub async fn why_unbound(
    cluster: &Cluster,
    claim: &PersistentVolumeClaim,
) -> Result<Option<String>> {
    let is_bound = claim
        .spec
        .as_ref()
        .is_some_and(|spec| spec.volume_name.is_some());
    if is_bound {
        return Ok(None);
    }
    // Controllers that race to update a claim warn of it, and try again at once.
    Ok(cluster
        .warning_of(claim)
        .await?
        .filter(|warning| !warning.contains("the object has been modified")))
}

/// What holds up the volume of a sandbox's workspace.
pub async fn trouble(cluster: &Cluster, granted: &Granted<'_>) -> Result<Option<String>> {
    let Some(workspace) = &granted.booking.workspace else {
        return Ok(None);
    };
    let api = claims(cluster, &granted.lease.key.namespace);
    let Some(claim) = children::get(&api, &claim_name(&workspace.name)).await? else {
        return Ok(None);
    };
    Ok(why_unbound(cluster, &claim)
        .await?
        .map(|why| format!("the workspace has no volume: {why}")))
}

async fn claim_of(
    cluster: &Cluster,
    workspace: &Workspace,
) -> Result<Option<PersistentVolumeClaim>> {
    let key = ObjectKey::of(workspace);
    let claim = children::get(&claims(cluster, &key.namespace), &claim_name(&key.name)).await?;
    Ok(claim.filter(|claim| is_of(claim, &workspace.spec.owner)))
}

pub async fn exists(cluster: &Cluster, workspace: &Workspace) -> Result<bool> {
    Ok(claim_of(cluster, workspace).await?.is_some())
}

pub async fn transfer(cluster: &Cluster, workspace: &Workspace, former_owner: &str) -> Result<()> {
    let key = ObjectKey::of(workspace);
    let api = claims(cluster, &key.namespace);
    match children::get(&api, &claim_name(&key.name)).await? {
        Some(claim) if is_of(&claim, former_owner) => {
            mark_owner(&api, &claim, &workspace.spec.owner).await
        }
        _ => Ok(()),
    }
}

pub async fn mark_owner<K: Child>(api: &Api<K>, volume: &K, owner: &str) -> Result<()> {
    let name = volume.name_any();
    let patch = Patch::Merge(
        json!({"metadata": {"uid": volume.uid(), "annotations": {OWNER_ANNOTATION: owner}}}),
    );
    let patched = api.patch(&name, &PatchParams::default(), &patch).await;
    patched
        .map(drop)
        .context(format!("cannot give {name} to its new owner"))
}

/// `None` until there is a bound volume.
pub async fn grow(cluster: &Cluster, workspace: &Workspace) -> Result<Option<Volume>> {
    let Some(claim) = claim_of(cluster, workspace).await? else {
        return Ok(None);
    };
    let api = claims(cluster, &claim.namespace().unwrap_or_default());
    let name = claim.name_any();
    let spec = claim.spec.unwrap_or_default();
    let status = claim.status.unwrap_or_default();
    let Some(volume) = spec
        .volume_name
        .filter(|_| status.phase.as_deref() == Some("Bound"))
    else {
        return Ok(None);
    };
    let size = |amounts: Option<BTreeMap<String, Quantity>>| {
        Size(
            amounts
                .and_then(|amounts| quantity(&amounts.get("storage")?.0, 1))
                .unwrap_or(0)
                / MEBIBYTE,
        )
    };
    let asked = size(spec.resources.and_then(|all| all.requests));
    let has = size(status.capacity);
    let wanted = workspace.spec.size;
    let mut shortfall = (has < wanted).then(|| format!("its volume has {has}, and is being grown"));
    if has < wanted && asked < wanted {
        let patch = Patch::Merge(json!({"spec": {"resources": {"requests": {"storage": wanted}}}}));
        if let Err(error) = api
            .patch(&name, &PatchParams::default(), &patch)
            .await
            .context("cannot grow")
        {
            shortfall = Some(format!("its volume has {has}, and {}", error.explain()));
        }
    }
    let nodes = reach(cluster, workspace, &volume).await?;
    Ok(Some(Volume { nodes, shortfall }))
}

/// The nodes that can reach another claim of a workspace's. Empty: all.
pub async fn nodes_reaching(
    cluster: &Cluster,
    workspace: &Workspace,
    claim: &str,
) -> Result<Vec<String>> {
    let api = claims(cluster, &workspace.namespace().unwrap_or_default());
    match children::get(&api, claim)
        .await?
        .and_then(|claim| claim.spec?.volume_name)
    {
        Some(volume) => reach(cluster, workspace, &volume).await,
        None => Ok(Vec::new()),
    }
}

async fn reach(cluster: &Cluster, workspace: &Workspace, volume: &str) -> Result<Vec<String>> {
    let volumes = Api::<PersistentVolume>::all(cluster.client.clone());
    let volume = children::get(&volumes, volume).await?;
    let Some(terms) =
        volume.and_then(|volume| Some(volume.spec?.node_affinity?.required?.node_selector_terms))
    else {
        return Ok(Vec::new());
    };
    let mut nodes: Vec<_> = cluster
        .read(|facts| {
            let reaching = facts
                .nodes
                .iter()
                .filter(|(name, node)| terms.iter().any(|term| selects(term, name, &node.labels)));
            reaching.map(|(name, _)| name.clone()).collect()
        })
        .await?;
    // Its node has gone. An empty list would say that any will do.
    if nodes.is_empty() {
        nodes = if workspace.nodes().is_empty() {
            vec!["(none)".into()]
        } else {
            workspace.nodes().to_vec()
        };
    }
    Ok(nodes)
}

fn selects(term: &NodeSelectorTerm, name: &String, labels: &BTreeMap<String, String>) -> bool {
    let holds = |rule: &NodeSelectorRequirement, value: Option<&String>| {
        let listed =
            value.is_some_and(|value| rule.values.iter().flatten().any(|listed| listed == value));
        match rule.operator.as_str() {
            "In" => listed,
            "NotIn" => !listed,
            "DoesNotExist" => value.is_none(),
            _ => value.is_some(),
        }
    };
    term.match_expressions
        .iter()
        .flatten()
        .all(|rule| holds(rule, labels.get(&rule.key)))
        && term
            .match_fields
            .iter()
            .flatten()
            .all(|rule| holds(rule, Some(name)))
}

/// Returns whether it has gone.
pub async fn remove(cluster: &Cluster, workspace: &Workspace) -> Result<bool> {
    let namespace = workspace.namespace().unwrap_or_default();
    let removal = async {
        let Some(claim) = claim_of(cluster, workspace).await? else {
            return Ok(true);
        };
        children::delete(&claims(cluster, &namespace), &claim)
            .await
            .map(|()| false)
    };
    Ok(
        children::unless_namespace_goes(&cluster.client, &namespace, removal)
            .await?
            .unwrap_or(true),
    )
}
