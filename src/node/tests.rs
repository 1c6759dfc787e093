use serde_json::{Value, from_value, json};

use super::convert::{ConversionStep, next, refusal};
use super::health::{GpuCheck, baseline, faults, hand_over};
use super::snapshot::NodeView;
use crate::api::*;
use crate::gpu::operator::Policy;

fn report(change: impl FnOnce(&mut Vec<ReportedDevice>)) -> GpuNodeStatus {
    let gpu = |address: &str| ReportedDevice {
        address: address.into(),
        name: "H100".into(),
        driver: "vfio-pci".into(),
        link_width: 16,
        uncorrectable_errors: 2,
        responds: true,
        ..ReportedDevice::default()
    };
    let mut report = GpuNodeStatus {
        devices: vec![gpu("a"), gpu("b")],
        checks_done: 1,
        ..GpuNodeStatus::default()
    };
    report.baseline = baseline(&report);
    change(&mut report.devices);
    GpuNodeStatus {
        baseline: baseline(&report),
        ..report
    }
}

#[test]
fn a_gpu_is_judged_against_what_it_was() {
    let told = |change: fn(&mut Vec<ReportedDevice>)| faults(&report(change)).join("; ");
    assert!(told(|gpus| gpus[0].responds = false).starts_with("a (H100) does not answer"));
    assert_eq!(
        told(|gpus| gpus[0].link_width = 8),
        "a (H100) has a link of 8 lanes, down from 16"
    );
    assert_eq!(
        told(|gpus| gpus[1].uncorrectable_errors = 3),
        "b (H100) has had 1 uncorrectable PCIe error"
    );
    assert_eq!(told(|gpus| gpus.truncate(1)), "b has gone from the PCI bus");
    assert_eq!(
        told(|gpus| (gpus[0].in_use, gpus[0].responds) = (true, false)),
        ""
    );
    assert_eq!(
        told(|gpus| (
            gpus[0].driver,
            gpus[0].link_width,
            gpus[1].uncorrectable_errors
        ) = ("nvidia".into(), 1, 0)),
        ""
    );
}

#[test]
fn a_hand_over_takes_a_fresh_report_in_which_nothing_unexplained_is_open() {
    let verdict = |report: &GpuNodeStatus, check, explained, now| {
        hand_over(
            report,
            HandOver {
                check,
                requested_at: Time(0),
            },
            explained,
            Time(now),
        )
    };
    let idle = report(|_| ());
    let open = report(|gpus| gpus[0].in_use = true);
    assert_eq!(
        [verdict(&idle, 1, 0, 0), verdict(&open, 1, 1, 0)],
        [GpuCheck::Clean, GpuCheck::Clean]
    );
    for (report, check) in [(&idle, 2), (&open, 1)] {
        assert!(matches!(
            [
                verdict(report, check, 0, 299),
                verdict(report, check, 0, 300)
            ],
            [GpuCheck::Wait(_), GpuCheck::Quarantine(_)]
        ));
    }
}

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
