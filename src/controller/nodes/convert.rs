//! Carrying out one step of a conversion. The deciding is in `gpu::conversion`.

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{EvictParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::json;

use super::{draining, look};
use crate::api::{GpuNode, NodeMode, ObjectKey};
use crate::controller::leader::Leader;
use crate::error::{Context, Result};
use crate::gpu::conversion::{self, ConversionStep};
use crate::gpu::node_view::NodeView;
use crate::k8s::failure::status_code;
use crate::k8s::merge_patch;
use crate::model::NodeState;

/// `None` once the node is in that mode.
pub async fn step(leader: &Leader, node: &GpuNode, to: NodeMode) -> Result<Option<NodeState>> {
    let Some(view) = look(leader, node).await? else {
        return Ok(Some(NodeState::blocked("there is no Node of this name")));
    };
    if let Some(refusal) = conversion::refusal(&view, to) {
        return Ok(Some(NodeState::blocked(refusal.explain_with_hint())));
    }
    if to == NodeMode::Container
        && let Some(waiting) = draining(leader, node)
    {
        return Ok(Some(waiting));
    }
    let done = match conversion::next(&view, to) {
        ConversionStep::Done => return Ok(None),
        ConversionStep::Wait(what) => Ok(what),
        ConversionStep::Edit(what, edited) => {
            edit(leader, &view.node, &edited).await.map(|()| what)
        }
        ConversionStep::Evict(what, pods) => evict(leader, &view, &pods)
            .await
            .map(|held_up| what + &held_up),
    };
    Ok(Some(match done {
        Err(error) if status_code(&error) == Some(403) => NodeState::blocked(format!(
            "{}; the chart's nodes.conversion gives the controller that right",
            error.explain()
        )),
        done => NodeState::Converting { step: done? },
    }))
}

/// Undoes what a conversion to passthrough had done, if its `mode` was removed before the label was changed.
pub async fn call_off(leader: &Leader, node: &GpuNode) -> Result<()> {
    let Some(view) = look(leader, node)
        .await?
        .filter(|view| !view.is_passthrough())
    else {
        return Ok(());
    };
    let mut restored = view.node.clone();
    if conversion::undo(&mut restored) {
        edit(leader, &view.node, &restored).await
    } else {
        Ok(())
    }
}

/// A patch, since writing the whole Node would drop fields that are newer than our types.
async fn edit(leader: &Leader, old: &Node, new: &Node) -> Result<()> {
    let mut patch = merge_patch::between(&json!(old), &json!(new));
    patch["metadata"]["resourceVersion"] = json!(old.resource_version());
    let patched = Api::<Node>::all(leader.client().clone())
        .patch(
            &old.name_any(),
            &PatchParams::default(),
            &Patch::Merge(patch),
        )
        .await;
    patched.map(drop).context("cannot change the Node")
}

/// Returns what holds any of them up.
async fn evict(leader: &Leader, view: &NodeView, keys: &[ObjectKey]) -> Result<String> {
    let staying = view
        .pods
        .iter()
        .filter(|pod| pod.metadata.deletion_timestamp.is_none());
    let due: Vec<_> = staying
        .map(ObjectKey::of)
        .filter(|key| keys.contains(key))
        .collect();
    let mut held_up = String::new();
    for key in due {
        let pods = Api::<Pod>::namespaced(leader.client().clone(), &key.namespace);
        match pods.evict(&key.name, &EvictParams::default()).await {
            Err(kube::Error::Api(status)) if status.code == 404 => {}
            Err(kube::Error::Api(status)) if status.code == 429 => {
                held_up += &format!("; a PodDisruptionBudget holds {key}")
            }
            other => drop(other.context(format!("cannot evict {key}"))?),
        }
    }
    Ok(held_up)
}
