//! From a pod to a plain account of a guest.

use k8s_openapi::api::core::v1::{ContainerState, Pod, PodStatus};

use super::gate::REFUSAL;
use crate::k8s::pod_state::{is_turned_away, why_unscheduled};
use crate::model::GuestState::{self, Failed, NodeFault, Off, Pending};

pub const STARTING: &str = "Kata is starting the pod";

/// Of the gate and of the sandbox's own container.
fn states(status: &PodStatus) -> [ContainerState; 2] {
    [&status.init_container_statuses, &status.container_statuses].map(|statuses| {
        statuses
            .iter()
            .flatten()
            .next()
            .and_then(|only| only.state.clone())
            .unwrap_or_default()
    })
}

pub fn gate_is_running(pod: &Pod) -> bool {
    pod.status
        .as_ref()
        .is_some_and(|status| states(status)[0].running.is_some())
}

pub fn of(pod: &Pod) -> GuestState {
    let status = pod.status.clone().unwrap_or_default();
    let [gate, own] = states(&status);
    let condition = |kind: &str| {
        status
            .conditions
            .iter()
            .flatten()
            .find(|condition| condition.type_ == kind)
    };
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
        let said = end.message.unwrap_or_default();
        return if said.contains(REFUSAL) {
            let class = pod
                .spec
                .as_ref()
                .and_then(|spec| spec.runtime_class_name.as_deref())
                .unwrap_or_default();
            NodeFault(format!(
                "{REFUSAL}, so nothing was started in it; an administrator must make the handler of the RuntimeClass {class} run Kata"
            ))
        } else {
            Failed(format!(
                "the pod could not show that it has its own kernel: {}",
                said.trim()
            ))
        };
    }
    if let Some(end) = own.terminated {
        let said = end.message.as_deref().unwrap_or_default().trim();
        return match end.reason.as_deref() {
            Some("StartError" | "ContainerCannotRun") => Failed(format!(
                "the image cannot run; it needs glibc, /bin/sh and sshd: {said}"
            )),
            _ if said.starts_with("the image") => Failed(said.into()),
            Some("OOMKilled") => Off("the container was killed for lack of memory".into()),
            // A VM that died has been seen to read as a success.
            _ => Off(stopped.unwrap_or(format!(
                "the container has ended (status {}), which counts as a crash",
                end.exit_code
            ))),
        };
    }
    if matches!(status.phase.as_deref(), Some("Failed" | "Succeeded")) {
        return Failed(stopped.unwrap_or("the pod has ended".into()));
    } else if own.running.is_some() {
        return if condition("Ready").is_some_and(|ready| ready.status == "True") {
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
        Some(verdict) => Pending(format!("the pod cannot be scheduled: {verdict}")),
        None => Pending(STARTING.into()),
    }
}
