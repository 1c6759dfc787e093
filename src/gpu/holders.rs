//! Which pods have a node's GPUs, as far as the API shows. A privileged pod or a host's daemon cannot be seen.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{Container, Pod};
use kube::ResourceExt;

use super::model::{Resource, classify, is_switch};
use crate::api::{Device, ObjectKey};

pub const DRA_DRIVER: &str = "gpu.nvidia.com";
/// The DaemonSet of the DRA kubelet plugin, as the operator and as the driver's own chart, old and new, name it.
const DRA_PLUGINS: [&str; 3] = [
    "nvidia-dra-driver-kubelet-plugin",
    "nvidia-dra-driver-gpu-kubelet-plugin",
    "dra-driver-nvidia-gpu-kubelet-plugin",
];
/// The node label by which NVIDIA's guide has that chart place the plugin.
pub const DRA_PLUGIN_LABEL: &str = "nvidia.com/dra-kubelet-plugin";

pub fn is_dra_plugin(pod: &Pod) -> bool {
    let selector = pod
        .spec
        .as_ref()
        .and_then(|spec| spec.node_selector.as_ref());
    DRA_PLUGINS.iter().any(|name| is_operand(pod, name))
        || daemon_set(pod).is_some()
            && selector.is_some_and(|labels| labels.contains_key(DRA_PLUGIN_LABEL))
}

pub fn is_dra_validator(pod: &Pod) -> bool {
    is_operand(pod, "nvidia-dra-validator")
}

fn containers(pod: &Pod) -> impl Iterator<Item = &Container> {
    pod.spec.iter().flat_map(|spec| {
        spec.containers
            .iter()
            .chain(spec.init_containers.iter().flatten())
    })
}

fn asks_for(pod: &Pod, wanted: impl Fn(&str) -> bool) -> bool {
    let amounts = containers(pod)
        .flat_map(|container| &container.resources)
        .flat_map(|all| all.limits.iter().chain(&all.requests));
    amounts
        .flatten()
        .any(|(resource, amount)| wanted(resource) && amount.0 != "0")
}

/// The device plugin's, MIG's and HAMi's names.
pub fn is_container_gpu(resource: &str) -> bool {
    resource.starts_with("nvidia.com/gpu") || resource.starts_with("nvidia.com/mig-")
}

pub fn is_passthrough_gpu(resource: &str, devices: &[Device]) -> bool {
    classify(resource, devices) != Resource::Other
}

/// Whether NVIDIA's DRA driver has allocated this ResourceClaim.
pub fn is_gpu_claim(claim: &serde_json::Value) -> bool {
    let results = claim["status"]["allocation"]["devices"]["results"].as_array();
    results
        .into_iter()
        .flatten()
        .any(|result| result["driver"] == DRA_DRIVER)
}

/// The ResourceClaims that it has, by name or made from a template.
pub fn claims(pod: &Pod) -> impl Iterator<Item = ObjectKey> {
    let named = pod
        .spec
        .iter()
        .flat_map(|spec| spec.resource_claims.iter().flatten())
        .map(|claim| &claim.resource_claim_name);
    let made = pod
        .status
        .iter()
        .flat_map(|status| status.resource_claim_statuses.iter().flatten());
    let names = named
        .chain(made.map(|claim| &claim.resource_claim_name))
        .flatten();
    names.map(|name| ObjectKey {
        namespace: pod.namespace().unwrap_or_default(),
        name: name.clone(),
    })
}

/// How it holds a container GPU, if it does. `gpu_claims` are the claims that NVIDIA's DRA driver serves.
pub fn holds_container_gpu(pod: &Pod, gpu_claims: &BTreeSet<ObjectKey>) -> Option<&'static str> {
    let mut variables = containers(pod).flat_map(|container| container.env.iter().flatten());
    if pod
        .annotations()
        .contains_key("hami.io/vgpu-devices-allocated")
    {
        Some("HAMi")
    } else if asks_for(pod, |resource| resource.starts_with("nvidia.com/mig-")) {
        Some("MIG")
    } else if asks_for(pod, is_container_gpu) {
        Some("device plugin")
    } else if claims(pod).any(|claim| gpu_claims.contains(&claim)) {
        Some("DRA claim")
    } else {
        let sees_gpus = |value: &str| !["", "void", "none"].contains(&value);
        variables
            .any(|variable| {
                variable.name == "NVIDIA_VISIBLE_DEVICES"
                    && variable.value.as_deref().is_some_and(sees_gpus)
            })
            .then_some("NVIDIA_VISIBLE_DEVICES")
    }
}

pub fn holds_passthrough_gpu(pod: &Pod, devices: &[Device]) -> bool {
    asks_for(pod, |resource| {
        is_passthrough_gpu(resource, devices) || is_switch(resource)
    })
}

pub fn daemon_set(pod: &Pod) -> Option<&str> {
    pod.owner_references()
        .iter()
        .find(|owner| owner.kind == "DaemonSet")
        .map(|owner| &*owner.name)
}

/// Whether it belongs to one of the operator's DaemonSets, whose pods go by either label.
pub fn is_operand(pod: &Pod, name: &str) -> bool {
    daemon_set(pod) == Some(name)
        || ["app", "name"]
            .iter()
            .any(|&label| pod.labels().get(label).is_some_and(|value| value == name))
}

/// Why one of its init containers keeps failing, if one does.
pub fn failing_init(pod: &Pod) -> Option<(&str, String)> {
    pod.status
        .as_ref()?
        .init_container_statuses
        .as_ref()?
        .iter()
        .find_map(|container| {
            let state = container.state.as_ref()?;
            let end = state.terminated.as_ref().or(container
                .last_state
                .as_ref()
                .and_then(|last| last.terminated.as_ref()))?;
            (end.exit_code != 0)
                .then(|| (&*container.name, end.message.clone().unwrap_or_default()))
        })
}
