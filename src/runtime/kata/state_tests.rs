use k8s_openapi::api::core::v1::{Event, Pod};
use serde_json::{Value, from_value, json};

use super::state;
use crate::model::GuestState;

const GATE: &str = "initContainerStatuses";
const OWN: &str = "containerStatuses";

fn pod_with(container: &str, state: Value) -> Pod {
    let status = json!({"name": "", "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": state});
    from_value(
        json!({"spec": {"nodeName": "n1", "containers": []}, "status": {container: [status]}}),
    )
    .unwrap()
}

#[test]
fn a_container_that_has_ended_is_put_down_to_its_real_cause() {
    let no_device = "failed to create shim task: Timeout after 3s waiting for uevent";
    let no_shell = r#"failed to create shim task: Others("failed to handle message create container\n\nCaused by:\n    0: agent create container\n    1: rpc status: Status { code: INTERNAL, message: \"the file /bin/sh was not found\\n\\nStack backtrace:\\n   0: <unknown>\" }"): unknown"#;
    for (container, code, reason, message, expected) in [
        (
            OWN,
            0,
            "Completed",
            "",
            "Off(\"the container has ended (status 0), which counts as a crash",
        ),
        (
            OWN,
            137,
            "OOMKilled",
            "",
            "Off(\"the container was killed for lack of memory",
        ),
        (
            OWN,
            255,
            "OOMKilled",
            "",
            "Off(\"the container has ended (status 255)",
        ),
        (
            OWN,
            128,
            "StartError",
            no_shell,
            "Failed(\"the image cannot run; it needs glibc, /bin/sh and sshd: agent create container: the file /bin/sh was not found\")",
        ),
        (
            OWN,
            128,
            "StartError",
            no_device,
            "NodeFault(\"Kata could not start the container in the guest: failed",
        ),
        (
            GATE,
            128,
            "StartError",
            no_device,
            "NodeFault(\"Kata could not start a container in the guest: failed",
        ),
        (
            GATE,
            255,
            "Error",
            "",
            "NodeFault(\"the pod could not show that it has its own kernel (status 255)",
        ),
    ] {
        let end = json!({"terminated": {"exitCode": code, "reason": reason, "message": message}});
        let found = format!("{:?}", state::of(&pod_with(container, end)));
        assert!(found.starts_with(expected), "{found}");
    }
}

#[test]
fn a_vm_that_does_not_boot_counts_against_its_node() {
    const NO_VM: &str = "FailedCreatePodSandBox";
    let starting = pod_with(GATE, json!({"waiting": {"reason": "PodInitializing"}}));
    for (reason, message, count, is_out_of_time, expected) in [
        (NO_VM, "failed to create shim task", 2, false, "Pending"),
        (
            NO_VM,
            "failed to create shim task",
            3,
            false,
            "NodeFault(\"Kata's VM does not boot: failed to create",
        ),
        (
            NO_VM,
            "code = DeadlineExceeded",
            1,
            true,
            "runtimeRequestTimeout",
        ),
        (
            NO_VM,
            "failed to setup network for sandbox",
            9,
            false,
            "Pending",
        ),
        (
            NO_VM,
            "annotation kernel_params is not enabled",
            1,
            false,
            "Failed(\"Kata refuses its kernel arguments",
        ),
        (
            "FailedAttachVolume",
            "the volume is in use",
            9,
            true,
            "Pending",
        ),
    ] {
        let warning: Event = from_value(json!({"metadata": {}, "involvedObject": {}, "reason": reason, "message": message, "count": count})).unwrap();
        let found = format!(
            "{:?}",
            state::of_slow_start(&starting, &[warning], is_out_of_time)
        );
        assert!(found.contains(expected), "{found}");
    }
    let in_silence = |pod| format!("{:?}", state::of_slow_start(pod, &[], true));
    assert!(in_silence(&starting).starts_with("NodeFault"));
    let pulling_the_users_image = pod_with(GATE, json!({"terminated": {"exitCode": 0}}));
    assert!(in_silence(&pulling_the_users_image).starts_with("Pending"));
}

#[test]
fn a_volume_that_is_still_being_made_is_no_failure_to_schedule() {
    let message =
        "0/1 nodes are available: pod has unbound immediate PersistentVolumeClaims. not found";
    let unmet = json!({"type": "PodScheduled", "status": "False", "message": message});
    let pod = from_value(json!({"status": {"conditions": [unmet]}})).unwrap();
    assert_eq!(
        state::of(&pod),
        GuestState::Pending("waiting for the workspace's volume".into())
    );
}

#[test]
fn a_kernel_argument_excuses_no_node_that_runs_pods_on_its_own_kernel() {
    let gate_says = |message: &str| {
        let end = json!({"terminated": {"exitCode": 1, "message": message}});
        state::may_blame_its_kernel(&pod_with(GATE, end))
    };
    assert!(!gate_says(super::gate::REFUSAL));
    assert!(gate_says("Timeout after 3s waiting for uevent"));
}
