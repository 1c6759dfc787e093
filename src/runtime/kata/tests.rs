use serde_json::{Value, from_value, json};

use super::*;
use crate::api::*;
use crate::gpu::operator::SandboxWorkloads;
use crate::runtime::cluster::facts::{Facts, NodeFacts, OperatorSettings};

fn pool() -> SandboxPool {
    let kernels = json!([{"name": "rt", "runtimeClass": "kata-rt"}]);
    SandboxPool::new(
        "kata",
        from_value(
            json!({"runtime": "Kata", "kata": {"gateImage": "ours"}, "catalog": {"kernels": kernels}}),
        )
        .unwrap(),
    )
}

fn operator() -> SandboxWorkloads {
    SandboxWorkloads {
        enabled: true,
        default_workload: Some("vm-passthrough".into()),
        mode: Some("kata".into()),
    }
}

#[test]
fn the_gate_opens_only_for_two_boot_ids_that_differ() {
    let one = "0b1c2d3e-0000-4000-8000-00000000000a";
    let other = "0b1c2d3e-0000-4000-8000-00000000000b";
    gate::compare(one, other).unwrap();
    for node in [
        one,
        &one.to_uppercase(),
        &one.replace('-', ""),
        "unknown",
        "",
    ] {
        assert!(gate::compare(one, node).is_err(), "{node}");
    }
}

#[test]
fn overhead_and_selectors_are_those_of_the_live_classes() {
    let node = |resource: &str, labels: Value| {
        let status = json!({"capacity": {resource: "8"}, "allocatable": {resource: "8"}, "conditions": [{"type": "Ready", "status": "True"}]});
        NodeFacts::of(
            from_value(json!({"metadata": {"labels": labels}, "status": status})).unwrap(),
        )
    };
    let class = |memory: &str, key: &str| {
        from_value(json!({"handler": "h", "overhead": {"podFixed": {"cpu": "1.0", "memory": memory}}, "scheduling": {"nodeSelector": {key: "true"}}})).unwrap()
    };
    let runtime_classes = [
        ("kata-qemu-nvidia-gpu".into(), class("10240Mi", "kata")),
        ("kata-rt".into(), class("11Gi", "rt")),
    ]
    .into();
    let nodes = [
        ("a", node("nvidia.com/pgpu", json!({"kata": "true"}))),
        (
            "b",
            node("nvidia.com/GA100_A800-SXM4-80GB", json!({"rt": "true"})),
        ),
    ];
    let facts = Facts {
        nodes: &nodes.map(|(name, node)| (name.into(), node)).into(),
        pods: &[].into(),
        settings: &OperatorSettings {
            operator: Some(operator()),
            runtime_classes,
            ..OperatorSettings::default()
        },
    };
    let inventory = inventory::inventory(&facts, &pool(), &[].into());
    let told: Vec<_> = inventory
        .nodes
        .iter()
        .map(|node| {
            (
                &*node.gpus[0].model,
                node.unavailable.as_deref(),
                node.missing_kernels.len(),
            )
        })
        .collect();
    assert_eq!(
        told,
        [
            ("NVIDIA GPU", None, 1),
            ("A800-SXM4-80GB", Some("lacks kata=true"), 0)
        ]
    );
    assert_eq!(
        (inventory.overhead.milli_cpus, inventory.overhead.memory),
        (1000, Size::gibibytes(11))
    );
}

#[test]
fn switches_go_only_with_the_board_that_nvidias_guest_knows() {
    let switches = |gpus: &str, switches: &str| {
        let amounts = json!({"nvidia.com/pgpu": gpus, "nvidia.com/nvswitch": switches});
        let node = json!({"status": {"capacity": amounts, "allocatable": amounts}});
        let facts = Facts {
            nodes: &[("a".into(), NodeFacts::of(from_value(node).unwrap()))].into(),
            pods: &[].into(),
            settings: &OperatorSettings {
                operator: Some(operator()),
                ..OperatorSettings::default()
            },
        };
        inventory::inventory(&facts, &pool(), &[].into()).nodes[0]
            .switches
            .as_ref()
            .map(|found| found.count)
    };
    assert_eq!(
        [switches("8", "4"), switches("8", "6"), switches("4", "4")],
        [Some(4), None, None]
    );
}

#[test]
fn the_pod_has_a_gate_a_deadline_a_block_workspace_and_no_annotation_of_the_tenants() {
    let booking = json!({
        "gpus": 8, "resource": "nvidia.com/pgpu", "cpus": 8, "memory": "32Gi", "driver": {}, "workspace": {"name": "home"},
        "switches": {"resource": "nvidia.com/nvswitch", "count": 4}, "ceiling": "1970-01-01T01:00:00Z",
        "from": "1970-01-01T00:00:00Z", "until": "1970-01-01T00:30:00Z",
    });
    let sandbox: Sandbox = from_value(json!({
        "metadata": {"name": "box", "namespace": "lab", "annotations": {"io.katacontainers.config.hypervisor.kernel": "/etc/shadow"}},
        "spec": {"owner": "alice", "kernel": {"name": "rt", "args": ["nokaslr"]}},
        "status": {"leaseId": "0123456789", "expiresAt": booking["until"], "booking": booking},
    }))
    .unwrap();
    let pod = json!(
        manifest::pod(
            &Granted::of(&sandbox).unwrap(),
            Some(&pool()),
            "n1",
            Time(600)
        )
        .unwrap()
    );
    let annotations = pod["metadata"]["annotations"].as_object().unwrap();
    let spec = &pod["spec"];
    assert_eq!(
        annotations.keys().collect::<Vec<_>>(),
        [
            "glovebox.dev/grant",
            "io.katacontainers.config.hypervisor.kernel_params"
        ]
    );
    assert_eq!(
        annotations.values().next_back().unwrap(),
        "nvidia.NVreg_RestrictProfilingToAdminUsers=0 nokaslr"
    );
    assert_eq!(
        (&spec["runtimeClassName"], &spec["activeDeadlineSeconds"]),
        (&json!("kata-rt"), &json!(3000))
    );
    assert_eq!(
        spec["containers"][0]["resources"]["limits"],
        json!({"cpu": "8", "memory": "32Gi", "nvidia.com/pgpu": "8", "nvidia.com/nvswitch": "4"})
    );
    assert_eq!(
        spec["containers"][0]["volumeDevices"][0]["devicePath"],
        "/dev/workspace"
    );
    assert_eq!(
        spec["volumes"][2]["emptyDir"],
        json!({"medium": "Memory", "sizeLimit": "16Gi"})
    );
    let gate = &spec["initContainers"][0];
    assert!(
        gate["image"] == "ours"
            && gate["volumeMounts"].as_array().unwrap().len() == 1
            && gate["securityContext"]["runAsNonRoot"] == true
    );
}

#[tokio::test(start_paused = true)]
async fn the_gate_waits_while_its_file_is_missing() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("node-boot-id");
    let write_later = async {
        tokio::time::sleep(std::time::Duration::from_secs(5)).await;
        std::fs::write(&file, "0b1c2d3e-0000-4000-8000-00000000000a").unwrap();
    };
    tokio::join!(gate::run(&file), write_later).0.unwrap();
}
