//! From a pod to a plain account of a guest.

use k8s_openapi::api::core::v1::{ContainerState, ContainerStateTerminated, Event, Pod, PodStatus};

use super::gate::REFUSAL;
use super::manifest::SHELL;
use super::shim_error;
use crate::k8s::pod_state::{is_turned_away, why_unscheduled};
use crate::model::GuestState::{self, Failed, NodeFault, Off, Pending};

pub const STARTING: &str = "Kata is starting the pod";
/// The kubelet tries a VM again for ever, and once can be bad luck.
const BOOT_TRIES: i32 = 3;
/// That of a process that was killed with SIGKILL.
const KILLED: i32 = 137;

struct Containers {
    gate: ContainerState,
    own: ContainerState,
}

impl Containers {
    fn of(status: &PodStatus) -> Self {
        let [gate, own] =
            [&status.init_container_statuses, &status.container_statuses].map(|statuses| {
                let only = statuses.iter().flatten().next();
                only.and_then(|only| only.state.clone()).unwrap_or_default()
            });
        Self { gate, own }
    }
}

pub fn gate_is_running(pod: &Pod) -> bool {
    pod.status
        .as_ref()
        .is_some_and(|status| Containers::of(status).gate.running.is_some())
}

/// Whether another guest kernel, or an argument, could be why it has not started. Neither makes the kubelet turn a
/// pod away, nor puts it on the node's kernel.
pub fn may_blame_its_kernel(pod: &Pod) -> bool {
    let gate = pod
        .status
        .as_ref()
        .and_then(|status| Containers::of(status).gate.terminated);
    !is_turned_away(pod) && gate.is_none_or(|end| !last_words(&end).contains(REFUSAL))
}

pub fn of(pod: &Pod) -> GuestState {
    let status = pod.status.clone().unwrap_or_default();
    let Containers { gate, own } = Containers::of(&status);
    let stopped = status.reason.as_ref().map(|reason| {
        format!(
            "the node stopped the pod ({reason}): {}",
            status.message.as_deref().unwrap_or_default()
        )
    });
    if pod.metadata.deletion_timestamp.is_some() {
        return Pending("the pod is being replaced".into());
    } else if let Some(why) = stopped.clone().filter(|_| is_turned_away(pod)) {
        return NodeFault(why);
    } else if let Some(end) = gate.terminated.filter(|end| end.exit_code != 0) {
        return stopped.map_or_else(|| of_failed_gate(pod, &end), Failed);
    } else if let Some(end) = own.terminated {
        return of_ended_container(&end, stopped);
    } else if matches!(status.phase.as_deref(), Some("Failed" | "Succeeded")) {
        return Failed(stopped.unwrap_or("the pod has ended".into()));
    } else if own.running.is_some() {
        let mut conditions = status.conditions.iter().flatten();
        return if conditions
            .any(|condition| condition.type_ == "Ready" && condition.status == "True")
        {
            GuestState::Ready
        } else {
            GuestState::Silent
        };
    }
    for waiting in [gate.waiting, own.waiting].into_iter().flatten() {
        let said = waiting.message.unwrap_or_default();
        match waiting.reason.as_deref() {
            Some("InvalidImageName") => {
                return Failed(format!("that is not a valid image reference: {said}"));
            }
            Some("ErrImagePull" | "ImagePullBackOff") => {
                return Pending(format!("the image cannot be pulled: {said}"));
            }
            _ => {}
        }
    }
    match why_unscheduled(pod) {
        Some(verdict) if verdict.contains("unbound immediate PersistentVolumeClaims") => {
            Pending("waiting for the workspace's volume".into())
        }
        Some(verdict) => Pending(format!("the pod cannot be scheduled: {verdict}")),
        None => Pending(STARTING.into()),
    }
}

/// The gate is our own program, so nothing in the user's image can have failed it.
fn of_failed_gate(pod: &Pod, end: &ContainerStateTerminated) -> GuestState {
    let said = last_words(end);
    NodeFault(if said.contains(REFUSAL) {
        let class = pod
            .spec
            .as_ref()
            .and_then(|spec| spec.runtime_class_name.as_deref());
        format!(
            "{REFUSAL}, so nothing was started in it; an administrator must make the handler of the RuntimeClass {} run Kata",
            class.unwrap_or_default()
        )
    } else if has_never_run(end) {
        format!("Kata could not start a container in the guest: {said}")
    } else {
        format!(
            "the pod could not show that it has its own kernel (status {}): {said}",
            end.exit_code
        )
    })
}

fn of_ended_container(end: &ContainerStateTerminated, stopped: Option<String>) -> GuestState {
    let said = last_words(end);
    if has_never_run(end) && blames_the_image(&said) {
        Failed(format!(
            "the image cannot run; it needs glibc, {SHELL} and sshd: {said}"
        ))
    } else if has_never_run(end) {
        NodeFault(format!(
            "Kata could not start the container in the guest: {said}"
        ))
    } else if said.starts_with("the image") {
        Failed(said)
    } else if end.reason.as_deref() == Some("OOMKilled") && end.exit_code == KILLED {
        // The reason alone is kept from any process that was ever killed for memory.
        Off("the container was killed for lack of memory".into())
    } else {
        // A VM that died has been seen to read as a success.
        Off(stopped.unwrap_or(format!(
            "the container has ended (status {}), which counts as a crash",
            end.exit_code
        )))
    }
}

fn last_words(end: &ContainerStateTerminated) -> String {
    shim_error::cause(end.message.as_deref().unwrap_or_default().trim())
}

fn has_never_run(end: &ContainerStateTerminated) -> bool {
    matches!(
        end.reason.as_deref(),
        Some("StartError" | "ContainerCannotRun")
    )
}

fn blames_the_image(error: &str) -> bool {
    error.contains(SHELL) || error.to_lowercase().contains("exec format error")
}

/// Of a pod whose status says only that it is [`STARTING`]. Its `warnings` are oldest first.
pub fn of_slow_start(pod: &Pod, warnings: &[Event], is_out_of_time: bool) -> GuestState {
    let latest = warnings.last();
    let said = latest
        .and_then(|event| event.message.as_deref())
        .map(shim_error::cause);
    let is_about_the_vm = |event: &Event| event.reason.as_deref() == Some("FailedCreatePodSandBox");
    let is_on_a_node = pod
        .spec
        .as_ref()
        .is_some_and(|spec| spec.node_name.is_some());
    let gate = pod
        .status
        .as_ref()
        .map(|status| Containers::of(status).gate)
        .unwrap_or_default();
    let has_booted = gate.running.is_some() || gate.terminated.is_some();
    let waits_for_its_vm = is_on_a_node && !has_booted && latest.is_none_or(is_about_the_vm);
    // The pod's network is set up before Kata is asked for anything, and often mends by itself.
    let failed_boots: i32 = warnings
        .iter()
        .filter(|event| is_about_the_vm(event))
        .filter(|event| {
            !event
                .message
                .as_deref()
                .unwrap_or_default()
                .contains("failed to setup network")
        })
        .map(|event| event.count.unwrap_or(1))
        .fold(0, i32::saturating_add);
    match said.as_deref() {
        Some(said) if waits_for_its_vm && said.contains("is not enabled") => Failed(format!(
            "Kata refuses its kernel arguments; an administrator must add kernel_params to the kata-deploy chart's \
             allowedHypervisorAnnotations, or empty the pool's kata.allowedKernelArgs: {said}"
        )),
        said if waits_for_its_vm && (failed_boots >= BOOT_TRIES || is_out_of_time) => {
            NodeFault(why_no_vm(said))
        }
        Some(said) => Pending(format!("the pod has not started: {said}")),
        None => Pending(STARTING.into()),
    }
}

fn why_no_vm(said: Option<&str>) -> String {
    match said {
        Some(said) if said.contains("DeadlineExceeded") => format!(
            "Kata's VM did not boot before the kubelet gave up; an administrator must set its runtimeRequestTimeout to 20m: {said}"
        ),
        Some(said) => format!("Kata's VM does not boot: {said}"),
        None => "Kata's VM has not booted within the start allowance; containerd's log on the node says more".into(),
    }
}
