//! Which nodes a pool has, and what is on them.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{Taint, Toleration};

use super::cluster::{Amounts, Facts, NodeFacts, combine};
use super::manifest::tolerations;
use crate::api::{MEBIBYTE, NodeGpus, Overhead, PoolNode, SandboxPool, Size};
use crate::gpu::model::{Resource, classify};
use crate::gpu::operator::{WORKLOAD_LABEL, is_passthrough};
use crate::runtime::Inventory;

pub fn inventory(facts: &Facts, pool: &SandboxPool, held: &BTreeSet<String>) -> Inventory {
    let mut foreign = BTreeMap::<&str, Amounts>::new();
    for pod in
        facts.pods.values().filter(|pod| !pod.lease.as_ref().is_some_and(|lease| held.contains(&lease.id)))
    {
        let on_node = foreign.entry(&pod.node).or_default();
        *on_node = combine(std::mem::take(on_node), pod.requests.clone(), i64::saturating_add);
    }
    let operator = facts.settings.operator.as_ref();
    let mut notes: BTreeSet<String> =
        operator.and_then(|operator| operator.fault()).map(Into::into).into_iter().collect();
    let tolerations = tolerations(Some(pool));
    let mut nodes = Vec::new();
    for (name, node) in facts.nodes {
        let selected = pool.spec.node_selector.iter().all(|(key, value)| node.labels.get(key) == Some(value));
        if !selected || !is_passthrough(operator, &node.labels) {
            continue;
        }
        let foreign = foreign.remove(name.as_str()).unwrap_or_default();
        let gpus = gpus(node, &foreign, pool, &mut notes);
        // Where passthrough is the default it is also the mode of nodes that have no GPU.
        if gpus.is_empty() && !node.labels.contains_key(WORKLOAD_LABEL) {
            continue;
        }
        nodes.push(PoolNode {
            name: name.clone(),
            unavailable: if facts.settings.has_kubevirt {
                unavailable(node, &tolerations)
            } else {
                Some("no KubeVirt".into())
            },
            milli_cpus: amount(&node.allocatable, "cpu"),
            memory: Size(amount(&node.allocatable, "memory") / MEBIBYTE),
            foreign_milli_cpus: amount(&foreign, "cpu"),
            foreign_memory: Size((amount(&foreign, "memory").saturating_add(MEBIBYTE - 1)) / MEBIBYTE),
            gpus,
        });
    }
    if !facts.settings.has_kubevirt {
        notes.insert("KubeVirt is not installed".into());
    }
    if nodes.is_empty() {
        notes.insert(format!(
            "no node that the pool selects is in passthrough mode ({WORKLOAD_LABEL}=vm-passthrough)"
        ));
    }
    let (storage, settings) = (&pool.spec.storage, facts.settings);
    let (wanted, has_class) = (
        settings.has_cdi && storage.persistent_root,
        settings.has_default_storage_class || !storage.class_name.is_empty(),
    );
    if wanted && !has_class {
        notes.insert("root disks are not persistent: there is CDI, but no default storage class and no storage.className".into());
    }
    Inventory {
        nodes,
        overhead: overhead(facts.settings.memory_overhead_ratio.unwrap_or(1.0)),
        persistent_root: wanted && has_class,
        notes: notes.into_iter().collect(),
    }
}

/// Includes names that count zero, which may be stale or may be GPUs gone missing. The pool's history tells.
fn gpus(
    node: &NodeFacts,
    foreign: &Amounts,
    pool: &SandboxPool,
    notes: &mut BTreeSet<String>,
) -> Vec<NodeGpus> {
    let mut found = Vec::new();
    for resource in node.capacity.keys() {
        let count = |amounts| u32::try_from(amount(amounts, resource)).unwrap_or(0);
        match classify(resource, &pool.spec.devices) {
            Resource::Gpu(model) => found.push(NodeGpus {
                total: count(&node.capacity),
                offered: count(&node.allocatable),
                foreign: count(foreign),
                ..model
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

fn amount(amounts: &Amounts, resource: &str) -> i64 {
    amounts.get(resource).copied().unwrap_or(0)
}

fn unavailable(node: &NodeFacts, tolerations: &[Toleration]) -> Option<String> {
    let repels = |taint: &&Taint| {
        taint.effect != "PreferNoSchedule"
            && !tolerations.iter().any(|toleration| tolerates(toleration, taint))
    };
    if !node.ready {
        Some("not Ready".into())
    } else if node.cordoned {
        Some("cordoned".into())
    } else if let Some(taint) = node.taints.iter().find(repels) {
        Some(format!("tainted {}", taint.key))
    } else if node.labels.get("kubevirt.io/schedulable").is_none_or(|value| value != "true") {
        Some("virt-handler is not ready".into())
    } else {
        None
    }
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let covers = |field: &Option<String>, value: &str| {
        field.as_deref().is_none_or(|field| field.is_empty() || field == value)
    };
    let same_value = toleration.value.as_deref().unwrap_or("") == taint.value.as_deref().unwrap_or("");
    covers(&toleration.key, &taint.key)
        && covers(&toleration.effect, &taint.effect)
        && (toleration.operator.as_deref() == Some("Exists") || same_value)
}

/// What KubeVirt v1.9 adds to the launcher pod's requests; older releases add a little less.
fn overhead(ratio: f64) -> Overhead {
    let scaled = |mebibytes: f64| Size((mebibytes * ratio.clamp(1.0, 100.0)).ceil() as i64);
    let (sidecar_memory, sidecar_milli_cpus) = (36, 10);
    Overhead {
        milli_cpus: sidecar_milli_cpus,
        milli_cpus_per_cpu: 1000,
        memory: Size(scaled(228.0).0 + sidecar_memory),
        memory_per_cpu: scaled(8.0),
        memory_with_gpus: scaled(1024.0),
        memory_per_512_gi: scaled(1024.0),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::api::PoolSpec;
    use crate::gpu::operator::SandboxWorkloads;
    use crate::runtime::kubevirt::cluster::{PodFacts, Settings};

    const H100: &str = "nvidia.com/GH100_H100_SXM5_80GB";

    fn node(resources: Value, spec: Value, ready: &str) -> NodeFacts {
        let status = json!({"capacity": resources, "allocatable": resources, "conditions": [{"type": "Ready", "status": ready}]});
        let labels = json!({"kubevirt.io/schedulable": "true"});
        NodeFacts::of(
            from_value(json!({"metadata": {"labels": labels}, "spec": spec, "status": status})).unwrap(),
        )
    }

    /// On Cozystack, where passthrough is the default and no node is labelled.
    fn take(nodes: Vec<(&str, NodeFacts)>, pods: Vec<PodFacts>) -> Inventory {
        let operator =
            SandboxWorkloads { enabled: true, default_workload: Some("vm-passthrough".into()), mode: None };
        let facts = Facts {
            nodes: &nodes.into_iter().map(|(name, node)| (name.into(), node)).collect(),
            pods: &pods.into_iter().enumerate().map(|(uid, pod)| (uid.to_string(), pod)).collect(),
            settings: &Settings { operator: Some(operator), has_kubevirt: true, ..Settings::default() },
        };
        inventory(&facts, &SandboxPool::new("default", PoolSpec::default()), &["held".to_owned()].into())
    }

    #[test]
    fn only_whole_gpus_on_gpu_nodes_are_counted() {
        let resources = json!({
            "cpu": "127500m", "memory": "1Ti", H100: "8", "nvidia.com/GH100_H100_NVSWITCH": "4",
            "nvidia.com/AD102_HIGH_DEFINITION_AUDIO_CONTROLLER": "1", "nvidia.com/gpu": "0", "nvidia.com/3182": "2",
        });
        let nodes = vec![
            ("gpu", node(resources, json!({}), "True")),
            ("control", node(json!({"cpu": "4"}), json!({}), "True")),
        ];
        let inventory = take(nodes, vec![]);
        let [node] = &inventory.nodes[..] else { panic!("{inventory:?}") };
        let gpus: Vec<_> = node.gpus.iter().map(|gpus| (gpus.resource.as_str(), gpus.offered)).collect();
        assert_eq!((gpus, node.milli_cpus, node.memory), (vec![(H100, 8)], 127_500, Size::gibibytes(1024)));
        assert!(inventory.notes[0].contains("add {pciId: \"10de:3182\"} to spec.devices"));
    }

    #[test]
    fn a_node_that_takes_no_vm_says_why() {
        let taint = |key| json!({"taints": [{"key": key, "value": "pool", "effect": "NoSchedule"}]});
        for (spec, ready, expected) in [
            (json!({}), "Unknown", Some("not Ready")),
            (json!({"unschedulable": true}), "True", Some("cordoned")),
            (taint("example.com/other"), "True", Some("tainted example.com/other")),
            (taint("nvidia.com/gpu"), "True", None),
        ] {
            let inventory = take(vec![("gpu", node(json!({H100: "8"}), spec, ready))], vec![]);
            assert_eq!(inventory.nodes[0].unavailable.as_deref(), expected);
        }
    }

    #[test]
    fn pods_of_no_held_lease_are_foreign() {
        let pod = |lease: &str| {
            let container =
                |cpu, gpus| json!({"name": "c", "resources": {"requests": {"cpu": cpu, H100: gpus}}});
            let mut sidecar = container("100m", "0");
            sidecar["restartPolicy"] = json!("Always");
            let labels = json!({"glovebox.dev/sandbox": "box", "glovebox.dev/lease": lease});
            let spec = json!({"nodeName": "gpu", "initContainers": [sidecar, container("1", "3")], "containers": [container("2", "1")]});
            PodFacts::of(
                &from_value(json!({"metadata": {"namespace": "lab", "labels": labels}, "spec": spec}))
                    .unwrap(),
            )
        };
        let inventory =
            take(vec![("gpu", node(json!({H100: "8"}), json!({}), "True"))], vec![pod("held"), pod("ended")]);
        assert_eq!((inventory.nodes[0].gpus[0].foreign, inventory.nodes[0].foreign_milli_cpus), (3, 2100));
    }

    #[test]
    fn overhead_covers_what_kubevirt_was_seen_to_add() {
        let sidecars = 36;
        for (cpus, gibibytes, gpus, seen) in
            [(2, 4, 0, 252), (8, 32, 1, 1380), (16, 64, 2, 1508), (112, 1024, 8, 4196)]
        {
            let guest = crate::plan::Guest { cpus, memory: gibibytes * 1024 };
            assert_eq!(
                crate::plan::Overhead::from(overhead(1.0)).cost(guest, gpus)[1],
                guest.memory + seen + sidecars
            );
        }
    }
}
