//! Which nodes a pool has, and what is on them.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{Taint, Toleration};

use super::dra::GpusByNode;
use super::facts::{Facts, NodeFacts};
use crate::api::{MEBIBYTE, NodeGpus, PoolNode, SandboxPool, Size, Switches};
use crate::gpu::model::{Resource, classify, is_switch};
use crate::gpu::operator::{PASSTHROUGH, VGPU, WORKLOAD_LABEL, workload};
use crate::gpu::vgpu;
use crate::k8s::amounts::{Amounts, amount, combine};
use crate::model::Inventory;

/// All but what depends on the runtime. `mode` is the operator's word for it, and `tolerations` are the guests'.
pub fn survey(
    facts: &Facts,
    pool: &SandboxPool,
    held: &BTreeSet<String>,
    mode: &str,
    tolerations: &[Toleration],
    by_dra: Option<&GpusByNode>,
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
    let fault = operator
        .filter(|_| by_dra.is_none())
        .and_then(|operator| operator.fault(mode));
    let resources: BTreeSet<_> = facts
        .nodes
        .values()
        .flat_map(|node| node.capacity.keys())
        .collect();
    let kinds = resources
        .into_iter()
        .map(|resource| match vgpu::identify(resource, &pool.spec.vgpu) {
            Some(_) => (resource, Resource::Other),
            None => (resource, classify(resource, &pool.spec.devices)),
        })
        .collect();
    let mut nodes = Vec::new();
    let mut notes = BTreeSet::from_iter(fault.clone());
    for (name, node) in facts.nodes.iter().filter(|_| fault.is_none()) {
        if !node.has_labels(&pool.spec.node_selector) {
            continue;
        }
        let foreign = foreign.remove(name.as_str()).unwrap_or_default();
        let gpus = match (by_dra, workload(operator, &node.labels)) {
            (Some(by_node), _) => cards(name, by_node, pool),
            (None, PASSTHROUGH) => {
                notes.extend(taken_for_slices(name, node, pool));
                gpus(node, &foreign, &kinds, &mut notes)
            }
            (None, VGPU) if pool.spec.vgpu.enabled => slices(node, &foreign, pool, &mut notes),
            _ => continue,
        };
        // Where passthrough is the default it is also the mode of nodes that have no GPU.
        if gpus.is_empty() && (by_dra.is_some() || !node.labels.contains_key(WORKLOAD_LABEL)) {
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
    if nodes.is_empty() && by_dra.is_some() {
        notes.insert(
            "no node that the pool selects has a ResourceSlice with a GPU for passthrough".into(),
        );
    } else if nodes.is_empty() && pool.spec.vgpu.enabled {
        notes.insert(format!(
            "no node that the pool selects has {WORKLOAD_LABEL}={VGPU} or {PASSTHROUGH}"
        ));
    } else if nodes.is_empty() {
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
        match &kinds[resource] {
            Resource::Gpu(model) => found.push(counted(model.clone(), node, foreign)),
            Resource::Unidentified(id) if node.capacity[resource] > 0 => {
                notes.insert(format!(
                    "{resource} is not counted; if it is a GPU, add {{pciId: \"{id}\"}} to spec.devices"
                ));
            }
            Resource::Unidentified(_) | Resource::Other => {}
        }
    }
    found
}

/// With SR-IOV, whole cards can have the resource name of their model's slices.
fn taken_for_slices(name: &str, node: &NodeFacts, pool: &SandboxPool) -> Option<String> {
    let mut profiles = pool.spec.vgpu.profiles.iter();
    let profile = profiles.find(|profile| amount(&node.capacity, &profile.resource) > 0)?;
    Some(format!(
        "{name} is in passthrough mode, and its {} are left out because vgpu.profiles calls them slices",
        profile.resource
    ))
}

fn counted(model: NodeGpus, node: &NodeFacts, foreign: &Amounts) -> NodeGpus {
    let count = |amounts| u32::try_from(amount(amounts, &model.resource)).unwrap_or(0);
    NodeGpus {
        total: count(&node.capacity),
        offered: count(&node.allocatable),
        foreign: count(foreign),
        ..model
    }
}

fn slices(
    node: &NodeFacts,
    foreign: &Amounts,
    pool: &SandboxPool,
    notes: &mut BTreeSet<String>,
) -> Vec<NodeGpus> {
    let terms = &pool.spec.vgpu;
    let models = node
        .capacity
        .keys()
        .filter_map(|resource| vgpu::identify(resource, terms));
    let found = Vec::from_iter(models.map(|model| counted(model, node, foreign)));
    let is_unstated = |gpus: &&NodeGpus| {
        gpus.total > 0
            && terms
                .profiles
                .iter()
                .all(|profile| profile.resource != gpus.resource)
    };
    notes.extend(found.iter().filter(is_unstated).map(|gpus| {
        format!(
            "each {} counts as a whole card until spec.vgpu.profiles gives its perCard",
            gpus.resource
        )
    }));
    found
}

/// A node's listing goes while its DRA plugin restarts, or while containers have all its cards. What it had then counts zero, as with a device plugin.
fn cards(node: &str, by_node: &GpusByNode, pool: &SandboxPool) -> Vec<NodeGpus> {
    let known = pool
        .nodes()
        .iter()
        .filter(|listed| listed.name == node)
        .flat_map(|listed| &listed.gpus);
    let gone = known.map(|gpus| NodeGpus {
        total: 0,
        offered: 0,
        foreign: 0,
        cards: Vec::new(),
        ..gpus.clone()
    });
    by_node
        .get(node)
        .filter(|gpus| !gpus.is_empty())
        .cloned()
        .unwrap_or_else(|| gone.collect())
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
