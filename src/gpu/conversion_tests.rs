use serde_json::{Value, from_value, json};

use super::conversion::{ConversionStep, next, refusal};
use super::node_view::NodeView;
use super::operator::Policy;
use crate::api::*;

fn snapshot(namespace: &str, policy: Value, labels: Value, allocatable: Value) -> NodeView {
    let mut node = json!({"metadata": {"name": "n1", "labels": labels}, "status": {"allocatable": allocatable}});
    node["metadata"]["labels"]["nvidia.com/gpu.present"] = json!("true");
    let policy = json!({"metadata": {"name": "cluster-policy"}, "spec": policy, "status": {"namespace": namespace}});
    NodeView {
        node: from_value(node).unwrap(),
        policy: Some(Policy::of(from_value(policy).unwrap())),
        pools: vec![SandboxPool::new("default", PoolSpec::default())],
        ..NodeView::default()
    }
}

#[test]
fn what_cannot_work_is_refused_with_the_steps_that_make_it_possible() {
    let on = json!({"sandboxWorkloads": {"enabled": true}});
    let none = json!({});
    let serving = json!({"nvidia.com/gpu": "8"});
    let cozystack = json!({"sandboxWorkloads": {"enabled": true, "defaultWorkload": "vm-passthrough"}, "driver": {"enabled": false}, "devicePlugin": {"enabled": false}});
    let host_driver = json!({"sandboxWorkloads": {"enabled": true}, "driver": {"enabled": false}});
    for (namespace, policy, labels, to, saying) in [
        (
            "gpu-operator",
            none.clone(),
            none.clone(),
            NodeMode::Passthrough,
            "kubectl patch clusterpolicy cluster-policy",
        ),
        (
            "gpu-operator",
            json!({"sandboxWorkloads": {"enabled": true, "mode": "kata"}}),
            none.clone(),
            NodeMode::Passthrough,
            "is kata, not kubevirt",
        ),
        (
            "gpu-operator",
            on.clone(),
            json!({"nvidia.com/gpu.deploy.driver": "pre-installed"}),
            NodeMode::Passthrough,
            "remove its NVIDIA packages",
        ),
        (
            "gpu-operator",
            host_driver,
            none.clone(),
            NodeMode::Passthrough,
            "installed on the host",
        ),
        (
            "cozy-gpu-operator",
            none.clone(),
            none.clone(),
            NodeMode::Passthrough,
            "make your own Package",
        ),
        (
            "cozy-gpu-operator",
            cozystack,
            none.clone(),
            NodeMode::Container,
            "make your own Package",
        ),
    ] {
        let said = refusal(&snapshot(namespace, policy, labels, serving.clone()), to)
            .unwrap()
            .explain_with_hint();
        assert!(said.contains(saying), "{said}");
    }
    let with_no_pool = NodeView {
        pools: Vec::new(),
        ..snapshot("gpu-operator", none.clone(), none.clone(), serving.clone())
    };
    assert!(refusal(&with_no_pool, NodeMode::Passthrough).is_some());
    assert!(
        refusal(
            &snapshot("gpu-operator", on, none, serving),
            NodeMode::Passthrough
        )
        .is_none()
    );
}

#[test]
fn the_way_back_writes_the_label_that_the_clusters_default_calls_for() {
    for (default, expected) in [("container", None), ("vm-passthrough", Some("container"))] {
        let policy = json!({"sandboxWorkloads": {"enabled": true, "defaultWorkload": default}});
        let before = snapshot(
            "gpu-operator",
            policy,
            json!({"nvidia.com/gpu.workload.config": "vm-passthrough"}),
            json!({}),
        );
        let ConversionStep::Edit(_, node) = next(&before, NodeMode::Container) else {
            panic!()
        };
        assert_eq!(
            node.metadata
                .labels
                .unwrap()
                .get("nvidia.com/gpu.workload.config")
                .map(String::as_str),
            expected
        );
    }
}

#[test]
fn the_dra_plugin_goes_last_under_each_of_its_names() {
    let pod = |set: &str, resources: Value| {
        let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": set, "uid": "1"});
        let metadata = json!({"name": set, "namespace": "dra", "ownerReferences": [owner]});
        from_value(
            json!({"metadata": metadata, "spec": {"containers": [{"name": "c", "resources": resources}]}}),
        )
    };
    for (set, label) in [
        (
            "nvidia-dra-driver-kubelet-plugin",
            "nvidia.com/gpu.deploy.dra-driver",
        ),
        (
            "nvidia-dra-driver-gpu-kubelet-plugin",
            "nvidia.com/dra-kubelet-plugin",
        ),
        (
            "dra-driver-nvidia-gpu-kubelet-plugin",
            "nvidia.com/dra-kubelet-plugin",
        ),
    ] {
        let policy = json!({"sandboxWorkloads": {"enabled": true}});
        let mut snapshot = snapshot("gpu-operator", policy, json!({label: "true"}), json!({}));
        let training = pod("training", json!({"limits": {"nvidia.com/gpu": "1"}}));
        snapshot.pods = vec![pod(set, json!({})).unwrap(), training.unwrap()];
        let mut evicted = Vec::new();
        while !snapshot.is_passthrough() {
            match next(&snapshot, NodeMode::Passthrough) {
                ConversionStep::Edit(_, node) => snapshot.node = *node,
                ConversionStep::Evict(_, pods) => {
                    let is_placed =
                        snapshot.node.metadata.labels.as_ref().unwrap()[label] == "true";
                    evicted.extend(pods.iter().map(|pod| (pod.name.clone(), is_placed)));
                    snapshot
                        .pods
                        .retain(|pod| !pods.contains(&ObjectKey::of(pod)));
                }
                other => panic!("{other:?}"),
            }
        }
        assert_eq!(evicted, [("training".into(), true), (set.into(), false)]);
    }
}
