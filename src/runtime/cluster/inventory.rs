//! Which nodes a pool has, and what is on them.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{Taint, Toleration};

use super::facts::{Facts, NodeFacts};
use crate::api::{MEBIBYTE, NodeGpus, PoolNode, SandboxPool, Size, Switches};
use crate::gpu::model::{Resource, classify, is_switch};
use crate::gpu::operator::{WORKLOAD_LABEL, is_passthrough};
use crate::k8s::amounts::{Amounts, amount, combine};
use crate::model::Inventory;

/// All but what depends on the runtime. `mode` is the operator's word for it, and `tolerations` are the guests'.
pub fn survey(
    facts: &Facts,
    pool: &SandboxPool,
    held: &BTreeSet<String>,
    mode: &str,
    tolerations: &[Toleration],
) -> Inventory {
    let mut foreign = BTreeMap::<&str, Amounts>::new();
    for pod in facts.pods.values().filter(|pod| {
        !pod.lease
            .as_ref()
            .is_some_and(|lease| held.contains(&lease.id))
    }) {
        let on_node = foreign.entry(&pod.node).or_default();
        *on_node = combine(
            std::mem::take(on_node),
            pod.requests.clone(),
            i64::saturating_add,
        );
    }
    let operator = facts.settings.operator.as_ref();
    let fault = operator.and_then(|operator| operator.fault(mode));
    let resources: BTreeSet<_> = facts
        .nodes
        .values()
        .flat_map(|node| node.capacity.keys())
        .collect();
    let kinds = resources
        .into_iter()
        .map(|resource| (resource, classify(resource, &pool.spec.devices)))
        .collect();
    let mut nodes = Vec::new();
    let mut notes = BTreeSet::from_iter(fault.clone());
    for (name, node) in facts.nodes.iter().filter(|_| fault.is_none()) {
        if !node.has_labels(&pool.spec.node_selector) || !is_passthrough(operator, &node.labels) {
            continue;
        }
        let foreign = foreign.remove(name.as_str()).unwrap_or_default();
        let gpus = gpus(node, &foreign, &kinds, &mut notes);
        // Where passthrough is the default it is also the mode of nodes that have no GPU.
        if gpus.is_empty() && !node.labels.contains_key(WORKLOAD_LABEL) {
            continue;
        }
        nodes.push(PoolNode {
            name: name.clone(),
            unavailable: unavailable(node, tolerations),
            milli_cpus: amount(&node.allocatable, "cpu"),
            memory: Size(amount(&node.allocatable, "memory") / MEBIBYTE),
            foreign_milli_cpus: amount(&foreign, "cpu"),
            foreign_memory: Size(
                (amount(&foreign, "memory").saturating_add(MEBIBYTE - 1)) / MEBIBYTE,
            ),
            gpus,
            switches: switches(node, &foreign),
            ..PoolNode::default()
        });
    }
    if nodes.is_empty() {
        notes.insert(format!(
            "no node that the pool selects is in passthrough mode ({WORKLOAD_LABEL}=vm-passthrough)"
        ));
    }
    let class = &pool.spec.storage.class_name;
    let workspaces = facts
        .settings
        .storage_classes
        .iter()
        .any(|(name, is_default)| name == class || class.is_empty() && *is_default);
    if !workspaces && !class.is_empty() {
        notes.insert(format!("there is no storage class {class}"));
    }
    let placement = super::placement::of(facts, &nodes);
    Inventory {
        nodes,
        placement,
        workspaces,
        notes: notes.into_iter().collect(),
        ..Inventory::default()
    }
}

/// Includes names that count zero, which may be stale or may be GPUs gone missing. The pool's history tells.
fn gpus(
    node: &NodeFacts,
    foreign: &Amounts,
    kinds: &BTreeMap<&String, Resource>,
    notes: &mut BTreeSet<String>,
) -> Vec<NodeGpus> {
    let mut found = Vec::new();
    for resource in node.capacity.keys() {
        let count = |amounts| u32::try_from(amount(amounts, resource)).unwrap_or(0);
        match &kinds[resource] {
            Resource::Gpu(model) => found.push(NodeGpus {
                total: count(&node.capacity),
                offered: count(&node.allocatable),
                foreign: count(foreign),
                ..model.clone()
            }),
            Resource::Unidentified(id) if count(&node.capacity) > 0 => {
                notes.insert(format!(
                    "{resource} is not counted; if it is a GPU, add {{pciId: \"{id}\"}} to spec.devices"
                ));
            }
            Resource::Unidentified(_) | Resource::Other => {}
        }
    }
    found
}

/// Only all of them are any use.
fn switches(node: &NodeFacts, foreign: &Amounts) -> Option<Switches> {
    let (resource, &count) = node
        .capacity
        .iter()
        .find(|(resource, count)| is_switch(resource) && **count > 0)?;
    let whole = amount(&node.allocatable, resource) == count && amount(foreign, resource) == 0;
    Some(Switches {
        resource: resource.clone(),
        count: count.try_into().ok().filter(|_| whole)?,
    })
}

fn unavailable(node: &NodeFacts, tolerations: &[Toleration]) -> Option<String> {
    if !node.ready {
        Some("not Ready".into())
    } else if node.cordoned {
        Some("cordoned".into())
    } else {
        repelling(&node.taints, tolerations).map(|taint| format!("tainted {}", taint.key))
    }
}

/// A taint that keeps a pod with these tolerations off.
pub fn repelling<'a>(taints: &'a [Taint], tolerations: &[Toleration]) -> Option<&'a Taint> {
    taints.iter().find(|taint| {
        taint.effect != "PreferNoSchedule"
            && !tolerations
                .iter()
                .any(|toleration| tolerates(toleration, taint))
    })
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let covers = |field: &Option<String>, value: &str| {
        field
            .as_deref()
            .is_none_or(|field| field.is_empty() || field == value)
    };
    let same_value =
        toleration.value.as_deref().unwrap_or("") == taint.value.as_deref().unwrap_or("");
    covers(&toleration.key, &taint.key)
        && covers(&toleration.effect, &taint.effect)
        && (toleration.operator.as_deref() == Some("Exists") || same_value)
}
