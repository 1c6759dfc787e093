//! What a conversion looks at, read afresh for each step.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, Client};

use super::holders::{claims, is_gpu_claim};
use super::operator::Policy;
use crate::api::{ObjectKey, SandboxPool};
use crate::error::{Context, Result};
use crate::k8s::children;
use crate::k8s::foreign::ForeignKind;

#[derive(Clone, Debug, Default)]
pub struct NodeView {
    pub node: Node,
    pub policy: Option<Policy>,
    /// Those on the node that have not finished, terminating ones included.
    pub pods: Vec<Pod>,
    pub gpu_claims: BTreeSet<ObjectKey>,
    pub pools: Vec<SandboxPool>,
}

/// `None` if there is no such Node.
pub async fn read(
    client: &Client,
    name: &str,
    pools: Vec<SandboxPool>,
) -> Result<Option<NodeView>> {
    let Some(node) = children::get(&Api::<Node>::all(client.clone()), name).await? else {
        return Ok(None);
    };
    let policy = ForeignKind::ClusterPolicy
        .active(client)
        .await?
        .map(Policy::of);
    let unfinished = ListParams::default().fields(&format!(
        "spec.nodeName={name},status.phase!=Succeeded,status.phase!=Failed"
    ));
    let pods = Api::<Pod>::all(client.clone())
        .list(&unfinished)
        .await
        .context("cannot list the node's pods")?
        .items;
    let gpu_claims = gpu_claims(client, &pods).await?;
    Ok(Some(NodeView {
        node,
        policy,
        pods,
        gpu_claims,
        pools,
    }))
}

/// The claims of these pods that NVIDIA's DRA driver has allocated.
pub async fn gpu_claims(client: &Client, pods: &[Pod]) -> Result<BTreeSet<ObjectKey>> {
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk(
        "resource.k8s.io",
        "v1",
        "ResourceClaim",
    ));
    let mut found = BTreeSet::new();
    for key in pods.iter().flat_map(claims).collect::<BTreeSet<_>>() {
        let api = Api::<DynamicObject>::namespaced_with(client.clone(), &key.namespace, &kind);
        if children::get(&api, &key.name)
            .await?
            .is_some_and(|claim| is_gpu_claim(&claim.data))
        {
            found.insert(key);
        }
    }
    Ok(found)
}
