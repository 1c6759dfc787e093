//! Moving a node between containers and passthrough. The operator only swaps its operands and evicts
//! nobody, so the order is ours to keep. Each step follows from the cluster as it is, and none from memory.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Node, Pod, Taint};
use kube::ResourceExt;

use super::holders::{self, DRA_PLUGIN_LABEL, is_dra_plugin, is_dra_validator};
use super::node_view::NodeView;
use super::operator::{
    CONTAINER, DEPLOY_LABEL, PASSTHROUGH, Policy, WORKLOAD_LABEL, is_passthrough,
};
use crate::api::{Allocation, Device, NodeMode, ObjectKey, quantity};
use crate::error::Error;
use crate::model::operator_modes;
use crate::text::listed;

/// The operator's operands tolerate this key, and so do our guests.
const POOL_TAINT: (&str, &str) = ("nvidia.com/gpu", "glovebox");
/// GPU pods often tolerate the other one, and would come straight back. The operands do not tolerate this.
const HOLD_TAINT: (&str, &str) = ("glovebox.dev/converting", "true");
/// The labels that we turned off, with the values to give them back.
const PAUSED_ANNOTATION: &str = "glovebox.dev/paused-labels";

#[derive(Debug)]
pub enum ConversionStep {
    /// Store this Node.
    Edit(String, Box<Node>),
    Evict(String, Vec<ObjectKey>),
    Wait(String),
    Done,
}

impl NodeView {
    pub fn is_passthrough(&self) -> bool {
        is_passthrough(
            self.policy.as_ref().map(|policy| &policy.workloads),
            self.node.labels(),
        )
    }

    fn devices(&self) -> Vec<Device> {
        self.pools
            .iter()
            .flat_map(|pool| pool.spec.devices.clone())
            .collect()
    }

    fn offers(&self, wanted: impl Fn(&str) -> bool) -> bool {
        let mut allocatable = self
            .node
            .status
            .iter()
            .flat_map(|status| status.allocatable.iter().flatten());
        allocatable.any(|(resource, amount)| wanted(resource) && quantity(&amount.0, 1) > Some(0))
    }

    pub fn offers_passthrough(&self) -> bool {
        let devices = self.devices();
        self.offers(|resource| holders::is_passthrough_gpu(resource, &devices))
    }

    /// Each with how it holds one. The operator's own pods go with the label.
    fn container_holders(&self) -> Vec<(&Pod, &'static str)> {
        let home = self.policy.as_ref().map(|policy| &policy.namespace);
        let is_operators = |pod: &&Pod| {
            holders::daemon_set(pod).is_some() && pod.metadata.namespace.as_ref() == home
                || is_dra_validator(pod)
                || is_dra_plugin(pod)
        };
        let others = self.pods.iter().filter(|pod| !is_operators(pod));
        others
            .filter_map(|pod| Some((pod, holders::holds_container_gpu(pod, &self.gpu_claims)?)))
            .collect()
    }

    fn passthrough_holders(&self) -> Vec<ObjectKey> {
        self.pods
            .iter()
            .filter(|pod| holders::holds_passthrough_gpu(pod, &self.devices()))
            .map(ObjectKey::of)
            .collect()
    }

    /// It writes back the labels that it read at its start, so none may change under it.
    fn driver_manager_runs(&self) -> bool {
        let mut containers = self
            .pods
            .iter()
            .flat_map(|pod| &pod.status)
            .flat_map(|status| status.init_container_statuses.iter().flatten());
        containers.any(|container| {
            container.name == "k8s-driver-manager"
                && container
                    .state
                    .as_ref()
                    .is_some_and(|state| state.running.is_some())
        })
    }

    /// What a failing operand says, to add to a message about waiting.
    fn trouble(&self) -> String {
        let failing = self
            .pods
            .iter()
            .filter(|pod| holders::daemon_set(pod).is_some_and(|name| name.starts_with("nvidia-")));
        let mut said = failing.filter_map(|pod| {
            holders::failing_init(pod).map(|(container, words)| {
                format!(
                    "; {container} of {} fails: {}",
                    ObjectKey::of(pod),
                    words.trim()
                )
            })
        });
        said.next().unwrap_or_default()
    }
}

/// Why it cannot work, with the steps that would make it possible.
pub fn refusal(view: &NodeView, to: NodeMode) -> Option<Error> {
    let name = view.node.name_any();
    let labels = view.node.labels();
    if let Some(supply) = other_supply(view, to) {
        let cause = format!(
            "{name} gives a pool {supply}, which a conversion would take from under its leases"
        );
        let remove_mode = r#"--type merge -p '{"spec":{"mode":null}}'"#;
        return Some(Error::new(cause).hint(format!(
            "take it out of that pool first; or, to leave it as it is, run: kubectl patch gpunode {name} {remove_mode}"
        )));
    } else if view.is_passthrough() == (to == NodeMode::Passthrough) {
        return None;
    }
    let Some(policy) = &view.policy else {
        return Some(
            Error::new("there is no GPU Operator with a ClusterPolicy to convert the node").hint(
                "install it as docs/install.md says; its DRA mode, with a GPUCluster, will not do",
            ),
        );
    };
    let label = |key: &str| {
        labels
            .get(&format!("{DEPLOY_LABEL}{key}"))
            .map(String::as_str)
    };
    if to == NodeMode::Container {
        let (off, fix) = policy.lacks_for_containers()?;
        let cause = format!(
            "the GPU Operator has {off} turned off, so containers would get no GPUs on {name}"
        );
        return Some(Error::new(cause).hint(fix));
    }
    let faults: Option<Vec<_>> = operator_modes(&view.pools)
        .iter()
        .map(|mode| policy.lacks_for_mode(mode))
        .collect();
    if let Some((fault, fix)) = faults.and_then(|faults| faults.into_iter().next()) {
        Some(Error::new(fault).hint(format!(
            "{fix}\nthat holds for the whole cluster, and turns the operator's driver upgrades off"
        )))
    } else if policy.finds_host_driver(labels, view.offers(holders::is_container_gpu)) {
        Some(
            Error::new(format!(
                "{name} has an NVIDIA driver installed on the host, which the operator cannot unload"
            ))
            .hint(format!("drain {name}, remove its NVIDIA packages and reboot it, then run this again")),
        )
    } else if label("operands") == Some("false") {
        Some(
            Error::new(format!("the operator is told to leave {name} alone"))
                .hint(format!("kubectl label node {name} {DEPLOY_LABEL}operands-")),
        )
    } else if labels
        .get("nvidia.com/gpu.present")
        .is_none_or(|present| present != "true")
    {
        Some(
            Error::new(format!("the operator has found no GPU on {name}"))
                .hint("check the name, and that Node Feature Discovery runs there"),
        )
    } else {
        None
    }
}

fn other_supply(view: &NodeView, to: NodeMode) -> Option<&'static str> {
    view.pools.iter().find_map(|pool| {
        let listed = pool
            .nodes()
            .iter()
            .find(|node| node.name == view.node.name_any())?;
        if pool.spec.allocation == Allocation::Dra {
            Some("cards by DRA")
        } else {
            let has_slices = listed.gpus.iter().any(|gpus| gpus.slice.is_some());
            (has_slices && to == NodeMode::Passthrough).then_some("vGPU slices")
        }
    })
}

/// The next step of a conversion that is not refused, and whose leases have ended.
pub fn next(view: &NodeView, to: NodeMode) -> ConversionStep {
    match to {
        NodeMode::Passthrough => to_passthrough(view),
        NodeMode::Container => to_containers(view),
    }
}

fn to_passthrough(view: &NodeView) -> ConversionStep {
    let mut node = view.node.clone();
    let flipped = view.is_passthrough();
    if flipped && remove_taint(&mut node, HOLD_TAINT) {
        return ConversionStep::Edit("letting the operator's pods back".into(), node.into());
    } else if flipped && view.offers_passthrough() {
        return ConversionStep::Done;
    } else if !flipped && add_taint(&mut node, POOL_TAINT) | add_taint(&mut node, HOLD_TAINT) {
        return ConversionStep::Edit("tainting the node".into(), node.into());
    }
    let holders = view.container_holders();
    if !holders.is_empty() {
        let names = listed(
            holders
                .iter()
                .take(10)
                .map(|(pod, how)| format!("{} ({how})", ObjectKey::of(*pod))),
        );
        return ConversionStep::Evict(
            format!("evicting the pods that hold GPUs: {names}"),
            holders.iter().map(|(pod, _)| ObjectKey::of(*pod)).collect(),
        );
    } else if flipped {
        return ConversionStep::Wait(format!(
            "waiting for the operator to bind the GPUs and offer them{}",
            view.trouble()
        ));
    } else if view.driver_manager_runs() {
        return ConversionStep::Wait(
            "waiting for the operator's k8s-driver-manager to finish".into(),
        );
    }
    // The kubelet needs the plugin to release a claim, and the validator holds one too.
    let validator_labels = [format!("{DEPLOY_LABEL}dra-validator")];
    let plugin_labels = [format!("{DEPLOY_LABEL}dra-driver"), DRA_PLUGIN_LABEL.into()];
    let stopping = stop(
        view,
        "the DRA validator",
        is_dra_validator,
        &validator_labels,
    )
    .or_else(|| {
        stop(
            view,
            "the DRA kubelet plugin",
            is_dra_plugin,
            &plugin_labels,
        )
    });
    if let Some(step) = stopping {
        return step;
    }
    // HAMi's plugin goes by a label of its own.
    if node
        .annotations()
        .contains_key("hami.io/node-nvidia-register")
    {
        pause(&mut node, "gpu", "on", "off");
    }
    node.labels_mut()
        .insert(WORKLOAD_LABEL.into(), PASSTHROUGH.into());
    remove_taint(&mut node, HOLD_TAINT);
    ConversionStep::Edit(
        format!("labelling the node {WORKLOAD_LABEL}={PASSTHROUGH}"),
        node.into(),
    )
}

/// Turns off the node `labels` that place a DaemonSet, and then evicts its pods. `None` once they have gone.
fn stop(
    view: &NodeView,
    title: &str,
    is_its_pod: fn(&Pod) -> bool,
    labels: &[String],
) -> Option<ConversionStep> {
    let pods: Vec<_> = view
        .pods
        .iter()
        .filter(|pod| is_its_pod(pod))
        .map(ObjectKey::of)
        .collect();
    if pods.is_empty() {
        return None;
    }
    let mut node = view.node.clone();
    Some(
        if labels
            .iter()
            .any(|label| pause(&mut node, label, "true", "false"))
        {
            ConversionStep::Edit(format!("stopping {title}"), node.into())
        } else {
            ConversionStep::Evict(format!("stopping {title}: {}", listed(&pods)), pods)
        },
    )
}

fn to_containers(view: &NodeView) -> ConversionStep {
    let mut node = view.node.clone();
    if view.is_passthrough() {
        // The operator would unbind their GPUs under them.
        let holders = view.passthrough_holders();
        if !holders.is_empty() {
            return ConversionStep::Wait(format!(
                "waiting for pods that hold its GPUs, which are never evicted: {}",
                listed(holders)
            ));
        } else if view.driver_manager_runs() {
            return ConversionStep::Wait(
                "waiting for the operator's k8s-driver-manager to finish".into(),
            );
        }
        undo(&mut node);
        if defaults_to_containers(view.policy.as_ref()) {
            node.labels_mut().remove(WORKLOAD_LABEL);
        } else {
            node.labels_mut()
                .insert(WORKLOAD_LABEL.into(), CONTAINER.into());
        }
        return ConversionStep::Edit(
            "labelling the node for containers, and removing the taint".into(),
            node.into(),
        );
    } else if undo(&mut node) {
        return ConversionStep::Edit("removing the taints".into(), node.into());
    }
    let serves = view.offers(holders::is_container_gpu) || view.pods.iter().any(is_dra_plugin);
    if serves && !view.offers_passthrough() {
        return ConversionStep::Done;
    }
    ConversionStep::Wait(format!(
        "waiting for the operator to load the driver and offer the GPUs{}",
        view.trouble()
    ))
}

fn defaults_to_containers(policy: Option<&Policy>) -> bool {
    policy
        .and_then(|policy| policy.workloads.default_workload.as_deref())
        .is_none_or(|default| default == CONTAINER)
}

/// What is left to do, for `--dry-run`.
pub fn plan(view: &NodeView, to: NodeMode) -> Vec<String> {
    let mut steps = Vec::new();
    let is_there = view.is_passthrough() == (to == NodeMode::Passthrough);
    if matches!(next(view, to), ConversionStep::Done) {
        return steps;
    } else if to == NodeMode::Passthrough {
        steps.extend(
            (!is_there).then(|| format!("taint it {}={}:NoSchedule", POOL_TAINT.0, POOL_TAINT.1)),
        );
        steps.extend(
            view.container_holders()
                .iter()
                .map(|(pod, how)| format!("evict {} ({how})", ObjectKey::of(*pod))),
        );
        let validators = view.pods.iter().filter(|pod| is_dra_validator(pod));
        let plugins = view.pods.iter().filter(|pod| is_dra_plugin(pod));
        let dra = validators.chain(plugins).filter(|_| !is_there);
        steps.extend(dra.map(|pod| format!("then stop {}", ObjectKey::of(pod))));
        steps.extend((!is_there).then(|| format!("label it {WORKLOAD_LABEL}={PASSTHROUGH}")));
    } else if !is_there {
        steps.extend(
            view.passthrough_holders()
                .iter()
                .map(|pod| format!("wait for {pod} to end")),
        );
        steps.push(match defaults_to_containers(view.policy.as_ref()) {
            true => format!("remove its label {WORKLOAD_LABEL}, and our taint"),
            false => format!("label it {WORKLOAD_LABEL}={CONTAINER}, and remove our taint"),
        });
    }
    steps.push("wait until the operator offers its GPUs".into());
    steps
}

/// Takes our taints off and gives back the labels that we turned off. Returns whether there were any.
pub fn undo(node: &mut Node) -> bool {
    let paused = paused(node);
    node.annotations_mut().remove(PAUSED_ANNOTATION);
    let any = remove_taint(node, POOL_TAINT) | remove_taint(node, HOLD_TAINT) | !paused.is_empty();
    node.labels_mut().extend(paused);
    any
}

fn paused(node: &Node) -> BTreeMap<String, String> {
    node.annotations()
        .get(PAUSED_ANNOTATION)
        .and_then(|text| serde_json::from_str(text).ok())
        .unwrap_or_default()
}

/// Returns whether the label was on.
fn pause(node: &mut Node, label: &str, on: &str, off: &str) -> bool {
    if node.labels().get(label).is_none_or(|value| value != on) {
        return false;
    }
    let mut paused = paused(node);
    paused.insert(label.into(), on.into());
    node.labels_mut().insert(label.into(), off.into());
    node.annotations_mut().insert(
        PAUSED_ANNOTATION.into(),
        serde_json::json!(paused).to_string(),
    );
    true
}

fn taints(node: &mut Node) -> &mut Vec<Taint> {
    node.spec
        .get_or_insert_default()
        .taints
        .get_or_insert_default()
}

/// An administrator's taint of that key does as well.
fn add_taint(node: &mut Node, (key, value): (&str, &str)) -> bool {
    let lacks = !taints(node)
        .iter()
        .any(|taint| taint.key == key && taint.effect == "NoSchedule");
    taints(node).extend(lacks.then(|| Taint {
        key: key.into(),
        value: Some(value.into()),
        effect: "NoSchedule".into(),
        time_added: None,
    }));
    lacks
}

fn remove_taint(node: &mut Node, (key, value): (&str, &str)) -> bool {
    taints(node)
        .extract_if(.., |taint| {
            taint.key == key && taint.value.as_deref() == Some(value)
        })
        .count()
        > 0
}
