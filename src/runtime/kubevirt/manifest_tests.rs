//! The manifests as they are sent. To KubeVirt, an empty object and a missing one differ.

use serde_json::{Value, from_value, json};

use super::manifest::{Site, virtual_machine};
use super::root_disk::data_volume;
use crate::api::SandboxPool;
use crate::k8s::namespace_limits::NamespaceLimits;
use crate::model::{Granted, Sandbox};

const IMAGE: &str = "registry.example/ubuntu:24.04";
const H100: &str = "nvidia.com/GH100_H100_SXM5_80GB";

/// `terms` are laid over the booking of a small guest.
fn sandbox(spec: Value, terms: Value) -> Sandbox {
    let mut booking = json!({
        "node": "a", "cpus": 4, "memory": "8193Mi", "disk": "50Gi", "shutdownGrace": "30s",
        "image": {"reference": IMAGE}, "from": "2027-01-04T09:00:00Z", "until": "2027-01-04T14:00:00Z",
    });
    for (name, value) in terms.as_object().unwrap() {
        booking[name] = value.clone();
    }
    from_value(json!({
        "apiVersion": "glovebox.dev/v1alpha1",
        "kind": "Sandbox",
        "metadata": {"name": "box", "namespace": "lab", "uid": "1"},
        "spec": spec,
        "status": {"phase": "Starting", "leaseId": "0123abcd", "expiresAt": "2027-01-04T13:00:00Z", "booking": booking},
    }))
    .unwrap()
}

fn pool(spec: Value) -> SandboxPool {
    SandboxPool::new("default", from_value(spec).unwrap())
}

fn site() -> Site {
    Site {
        hostname: "a.example".into(),
        has_kvm: true,
        namespace_limits: NamespaceLimits::default(),
    }
}

fn sent(sandbox: &Sandbox, pool: Option<&SandboxPool>, site: &Site) -> String {
    let granted = Granted::of(sandbox).unwrap();
    let mut manifest = json!(virtual_machine(&granted, pool, site, None).unwrap());
    if granted.booking.persistent_root && !granted.booking.own_importer {
        manifest = json!([manifest, data_volume(&granted, pool)]);
    }
    manifest.sort_all_objects();
    format!("{manifest:#}")
}

#[test]
fn emulated_container_disk_without_gpus_or_pool() {
    let sandbox = sandbox(json!({"owner": "alice"}), json!({}));
    let site = Site {
        has_kvm: false,
        ..site()
    };
    insta::assert_snapshot!(sent(&sandbox, None, &site));
}

#[test]
fn whole_board_on_a_data_volume_with_a_workspace_and_a_kernel() {
    let kernel = json!({"reference": "registry.example/kernel:6.12", "args": ["nokaslr"]});
    let sandbox = sandbox(
        json!({"owner": "alice", "kernel": kernel}),
        json!({
            "gpus": 2, "resource": H100, "persistentRoot": true, "workspace": {"name": "work"},
            "switches": {"resource": "nvidia.com/GH100_H100_NVSWITCH", "count": 2},
        }),
    );
    let pool = pool(json!({
        "storage": {"className": "fast", "volumeMode": "Block"},
        "guestMetadata": {"labels": {"team": "ml"}, "annotations": {"example.com/note": "hello"}},
        "tolerations": [{"key": "dedicated", "operator": "Equal", "value": "gpu"}],
    }));
    insta::assert_snapshot!(sent(&sandbox, Some(&pool), &site()));
}

#[test]
fn data_volume_from_a_url() {
    let sandbox = sandbox(
        json!({"owner": "alice"}),
        json!({"persistentRoot": true, "image": {"url": "https://images.example/ubuntu.img"}}),
    );
    insta::assert_snapshot!(sent(&sandbox, None, &site()));
}

#[test]
fn own_importer_and_a_kernel_without_arguments() {
    let sandbox = sandbox(
        json!({"owner": "alice", "kernel": {"reference": "registry.example/kernel:6.12"}}),
        json!({"gpus": 1, "resource": H100, "persistentRoot": true, "ownImporter": true}),
    );
    insta::assert_snapshot!(sent(&sandbox, Some(&pool(json!({}))), &site()));
}

#[test]
fn namespace_that_wants_limits() {
    let sandbox = sandbox(json!({"owner": "alice"}), json!({}));
    let defaults = json!({"cpu": "500m", "memory": "512Mi", "ephemeral-storage": "1Gi"});
    let range = json!({"spec": {"limits": [{"type": "Container", "default": defaults}]}});
    let site = Site {
        namespace_limits: NamespaceLimits {
            ranges: vec![from_value(range).unwrap()],
            quotas: Vec::new(),
        },
        ..site()
    };
    insta::assert_snapshot!(sent(&sandbox, Some(&pool(json!({}))), &site));
}
