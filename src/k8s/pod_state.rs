//! What a pod's status says of why it does not run.

use k8s_openapi::api::core::v1::{ContainerStatus, Pod};

pub fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    let status = pod.status.iter();
    status.flat_map(|status| {
        status
            .container_statuses
            .iter()
            .chain(&status.init_container_statuses)
            .flatten()
    })
}

pub fn is_pending(pod: &Pod) -> bool {
    pod.status
        .as_ref()
        .is_some_and(|status| status.phase.as_deref() == Some("Pending"))
}

/// The scheduler's words, less what it adds about preemption.
pub fn why_unscheduled(pod: &Pod) -> Option<&str> {
    let conditions = pod.status.as_ref()?.conditions.as_ref()?;
    let unmet = conditions
        .iter()
        .find(|found| found.type_ == "PodScheduled" && found.status == "False")?;
    let message = unmet.message.as_deref().unwrap_or_default();
    ["no new claims to deallocate", "preemption:"]
        .iter()
        .try_fold(message, |rest, tail| {
            rest.split(tail)
                .next()
                .map(|head| head.trim_end_matches([' ', ',']))
        })
}

pub fn why_not_pulled(pod: &Pod) -> Option<&str> {
    containers(pod).find_map(|container| {
        let waiting = container.state.as_ref()?.waiting.as_ref()?;
        let reason = waiting.reason.as_deref()?;
        ["ErrImagePull", "ImagePullBackOff", "InvalidImageName"]
            .contains(&reason)
            .then(|| waiting.message.as_deref().unwrap_or(reason))
    })
}

/// The kubelet's refusal to hand a pod its devices.
pub fn is_turned_away(pod: &Pod) -> bool {
    pod.status
        .as_ref()
        .is_some_and(|status| status.reason.as_deref() == Some("UnexpectedAdmissionError"))
}
