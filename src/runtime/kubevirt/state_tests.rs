use k8s_openapi::api::core::v1::PodStatus;
use kube::api::DynamicObject;
use serde_json::{Value, from_value, json};

use super::objects::instance::{Instance, Phase};
use super::state::Objects;
use crate::api::Booking;

/// What KubeVirt v1.9.0 reported in this situation.
fn observed(name: &str) -> Objects {
    let path = format!(
        "{}/tests/fixtures/kubevirt/{name}.json",
        env!("CARGO_MANIFEST_DIR")
    );
    let all: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let object = |key| from_value::<Option<DynamicObject>>(all[key].clone()).unwrap();
    Objects {
        vm: object("vm").unwrap().into(),
        vmi: object("vmi").map(Instance::from),
        pod: from_value(all["pod"].clone()).unwrap(),
        data_volume: None,
        pod_warning: None,
        volume_trouble: None,
    }
}

fn told(objects: &Objects) -> String {
    let booking = Booking {
        resource: "nvidia.com/GH100_H100_SXM5_80GB".into(),
        ..Booking::default()
    };
    format!("{:?}", objects.state(&booking))
}

fn pod_status(objects: &mut Objects) -> &mut PodStatus {
    objects.pod.as_mut().unwrap().status.as_mut().unwrap()
}

fn with_container(name: &str, state: Value) -> Objects {
    let mut objects = observed(name);
    let container = json!({"name": "compute", "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": state});
    pod_status(&mut objects).container_statuses = Some(vec![from_value(container).unwrap()]);
    objects
}

#[test]
fn every_observed_state_has_a_plain_cause() {
    for (name, expected) in [
        ("running", "Ready"),
        ("restart-required", "Ready"),
        ("scheduling", "Pending(\"KubeVirt is starting"),
        ("scheduled", "Pending(\"KubeVirt is starting"),
        ("variant-containerdisk", "Pending(\"KubeVirt is starting"),
        ("restarting", "Pending(\"the VM is restarting"),
        ("delete-1-requested", "Pending(\"somebody deleted"),
        ("halted", "Off(\"the VM is stopped"),
        ("manual-guest-succeeded", "Off(\"the guest has powered off"),
        ("manual-guest-failed", "Off(\"the VM has crashed"),
        (
            "unschedulable-no-gpu",
            "Pending(\"the VM's pod cannot be scheduled: 0/2 nodes are available: 1 Insufficient",
        ),
        (
            "restart-lost-gpu",
            "Pending(\"the VM's pod cannot be scheduled",
        ),
        (
            "pvc-unbound",
            "Pending(\"the VM's pod cannot be scheduled: 0/2 nodes are available: pod has unbound",
        ),
        ("pvc-missing", "Pending(\"a volume is missing: PVC lab/nope"),
        (
            "quota-exceeded",
            "Pending(\"the namespace's quota is used up",
        ),
        ("errimagepull", "Pending(\"the image cannot be pulled"),
        ("imagepullbackoff", "Pending(\"the image cannot be pulled"),
        ("datavolume-importing", "Pending(\"importing the image"),
        (
            "datavolume-failed",
            "Pending(\"the image cannot be imported",
        ),
        (
            "gpu-not-permitted",
            "Failed(\"KubeVirt may not pass this GPU through; an administrator must add {pciVendorSelector: \\\"10DE:2330",
        ),
        ("podsecurity-restricted", "Failed(\"Pod Security refuses"),
        (
            "vmi-rejected-no-memory",
            "Failed(\"KubeVirt refused the VM: Failure while starting VMI",
        ),
        (
            "pod-failed-before-running",
            "Failed(\"the VM's pod failed before the guest ran",
        ),
        (
            "variant-containerdisk-imagevolume-gate-on",
            "Failed(\"the cluster dropped the VM's root disk",
        ),
    ] {
        let told = told(&observed(name));
        assert!(told.starts_with(expected), "{name}: {told}");
    }
}

#[test]
fn causes_that_only_the_pod_shows_are_found() {
    let unmounted = Objects {
        pod_warning: from_value(
            json!({"metadata": {}, "involvedObject": {}, "message": "secret not found"}),
        )
        .unwrap(),
        ..observed("secret-missing")
    };
    assert_eq!(
        told(&unmounted),
        "Pending(\"the VM's pod cannot start: secret not found\")"
    );
    let misnamed = with_container(
        "scheduling",
        json!({"waiting": {"reason": "InvalidImageName"}}),
    );
    assert!(told(&misnamed).contains("not a valid image reference"));
    let mut crashed = with_container(
        "scheduling",
        json!({"terminated": {"exitCode": 2, "message": "panic: no libvirt"}}),
    );
    crashed.vmi.as_mut().unwrap().status.phase = Phase::Failed;
    assert_eq!(
        told(&crashed),
        "Failed(\"the VM's pod failed before the guest ran: no libvirt\")"
    );
    let starved = with_container(
        "manual-guest-failed",
        json!({"terminated": {"reason": "OOMKilled", "exitCode": 137}}),
    );
    assert!(told(&starved).starts_with("Off(\"the VM's pod was killed for lack of memory"));
}

#[test]
fn a_guest_that_answers_is_ready_though_its_disks_helper_has_exited() {
    let mut objects = with_container("running", json!({"running": {}}));
    let unready = json!([{"type": "Ready", "status": "False", "reason": "ContainersNotReady"}]);
    objects.vmi.as_mut().unwrap().status.conditions = from_value(unready).unwrap();
    assert_eq!(told(&objects), "Silent");
    pod_status(&mut objects)
        .container_statuses
        .as_mut()
        .unwrap()[0]
        .ready = true;
    assert_eq!(told(&objects), "Ready");
}

#[test]
fn a_failure_that_kubevirt_will_retry_is_waited_out() {
    let mut objects = observed("vmi-rejected-no-memory");
    objects.vm.status.conditions.0[1].message = "failed calling webhook: timeout".into();
    assert_eq!(
        told(&objects),
        "Pending(\"KubeVirt cannot start the VM: failed calling webhook: timeout\")"
    );
}

#[test]
fn an_import_is_told_with_its_trouble_or_else_its_progress() {
    for (reason, expected) in [("Pending", "45%"), ("Error", "no such image")] {
        let running = json!({"type": "Running", "status": "False", "reason": reason, "message": "no such image"});
        let volume =
            json!({"metadata": {}, "status": {"progress": "45%", "conditions": [running]}});
        let objects = Objects {
            data_volume: Some(from_value::<DynamicObject>(volume).unwrap().into()),
            ..observed("datavolume-importing")
        };
        assert_eq!(
            told(&objects),
            format!("Pending(\"importing the image into the root disk: {expected}\")")
        );
    }
}

#[test]
fn only_a_vm_that_nobody_has_started_is_started() {
    assert!(observed("manual-never-started").was_never_asked_to_start());
    for name in [
        "scheduling",
        "manual-guest-failed",
        "pod-failed-before-running",
        "vmi-rejected-no-memory",
    ] {
        assert!(!observed(name).was_never_asked_to_start(), "{name}");
    }
}

#[test]
fn cards_are_the_nodes_fault_only_once_preparing_them_has_failed_for_five_minutes() {
    let after = |last: &str| {
        let event = json!({
            "metadata": {}, "involvedObject": {}, "message": "Failed to prepare dynamic resources: timed out",
            "firstTimestamp": "2027-01-04T09:00:00Z", "lastTimestamp": format!("2027-01-04T{last}Z"),
        });
        told(&Objects {
            pod_warning: from_value(event).unwrap(),
            ..observed("scheduling")
        })
    };
    assert!(after("09:04:59").starts_with("Pending"));
    assert!(after("09:05:00").starts_with("NodeFault"));
}
