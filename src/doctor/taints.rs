//! Whether the pool's taints keep somebody else's pods off its nodes.

use k8s_openapi::api::core::v1::{Node, Toleration};
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::runtime::cluster::facts::NodeFacts;
use crate::runtime::cluster::inventory::repelling;

pub struct KeptOff {
    pub node: String,
    /// Its key.
    pub taint: String,
    /// Those that the pod has, and the one that it lacks.
    pub tolerations: Value,
}

pub fn kept_off(nodes: &[Node], has: &[Toleration]) -> Option<KeptOff> {
    nodes.iter().find_map(|node| {
        let mut taints = NodeFacts::of(node.clone()).taints;
        // Kubernetes' own pass with the state that they stand for, and ours lasts only for a conversion.
        taints.retain(|taint| {
            !["node.kubernetes.io/", "glovebox.dev/"]
                .iter()
                .any(|own| taint.key.starts_with(own))
        });
        let taint = repelling(&taints, has)?.key.clone();
        let tolerations = has
            .iter()
            .map(|old| json!(old))
            .chain([json!({"key": taint, "operator": "Exists"})]);
        Some(KeptOff {
            node: node.name_any(),
            tolerations: tolerations.collect(),
            taint,
        })
    })
}
