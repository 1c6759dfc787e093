//! A KubeVirt pool's nodes, and what each guest costs one.

use std::collections::BTreeSet;

use crate::api::{Overhead, SandboxPool, Size};
use crate::model::Inventory;
use crate::runtime::cluster::dra::GpusByNode;
use crate::runtime::cluster::facts::Facts;
use crate::runtime::cluster::inventory::survey;
use crate::runtime::cluster::tolerations;

pub fn inventory(
    facts: &Facts,
    pool: &SandboxPool,
    held: &BTreeSet<String>,
    by_dra: Option<&GpusByNode>,
) -> Inventory {
    let settings = facts.settings;
    let mut inventory = survey(
        facts,
        pool,
        held,
        "kubevirt",
        &tolerations(Some(pool)),
        by_dra,
    );
    for node in &mut inventory.nodes {
        if !settings.has_kubevirt {
            node.unavailable = Some("no KubeVirt".into());
        } else if facts.nodes[&node.name]
            .labels
            .get("kubevirt.io/schedulable")
            .is_none_or(|value| value != "true")
        {
            node.unavailable
                .get_or_insert("virt-handler is not ready".into());
        }
        // Asking for switches that KubeVirt would refuse would fail a lease that can run without them.
        node.switches.take_if(|switches| {
            !settings.takes_host_devices
                || settings
                    .permitted_devices
                    .as_ref()
                    .is_some_and(|permitted| !permitted.contains(&switches.resource))
        });
    }
    inventory
        .notes
        .extend((!settings.has_kubevirt).then(|| "KubeVirt is not installed".into()));
    let wanted = pool.spec.storage.persistent_root;
    let lack = if !inventory.workspaces {
        Some("there is no default storage class and no storage.className")
    } else if !settings.has_cdi && super::importer::image().is_none() {
        Some("there is no CDI, and the controller has no importer; `helm upgrade` gives it one")
    } else {
        None
    };
    let persistent_root = wanted && lack.is_none();
    // A cluster with neither has plainly not been set up for them.
    if let Some(lack) = lack.filter(|_| wanted && (settings.has_cdi || inventory.workspaces)) {
        inventory
            .notes
            .push(format!("root disks are not persistent: {lack}"));
    }
    Inventory {
        overhead: overhead(settings.memory_overhead_ratio.unwrap_or(1.0)),
        persistent_root,
        own_importer: persistent_root && !settings.has_cdi,
        ..inventory
    }
}

/// What KubeVirt v1.9 adds to the launcher pod's requests; older releases add a little less.
fn overhead(ratio: f64) -> Overhead {
    let scaled = |mebibytes: f64| Size((mebibytes * ratio.clamp(1.0, 100.0)).ceil() as i64);
    let sidecar_memory = 36;
    let sidecar_milli_cpus = 10;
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
    use crate::runtime::cluster::facts::{NodeFacts, OperatorSettings, PodFacts};

    const H100: &str = "nvidia.com/GH100_H100_SXM5_80GB";

    fn node(resources: Value, spec: Value, ready: &str) -> NodeFacts {
        let status = json!({"capacity": resources, "allocatable": resources, "conditions": [{"type": "Ready", "status": ready}]});
        let labels = json!({"kubevirt.io/schedulable": "true"});
        NodeFacts::of(
            from_value(json!({"metadata": {"labels": labels}, "spec": spec, "status": status}))
                .unwrap(),
        )
    }

    /// On Cozystack, where passthrough is the default and no node is labelled.
    fn take(nodes: Vec<(&str, NodeFacts)>, pods: Vec<PodFacts>) -> Inventory {
        let operator = SandboxWorkloads {
            enabled: true,
            default_workload: Some("vm-passthrough".into()),
            mode: None,
        };
        let facts = Facts {
            nodes: &nodes
                .into_iter()
                .map(|(name, node)| (name.into(), node))
                .collect(),
            pods: &pods
                .into_iter()
                .enumerate()
                .map(|(uid, pod)| (uid.to_string(), pod))
                .collect(),
            settings: &OperatorSettings {
                operator: Some(operator),
                has_kubevirt: true,
                ..OperatorSettings::default()
            },
        };
        inventory(
            &facts,
            &SandboxPool::new("default", PoolSpec::default()),
            &["held".to_owned()].into(),
            None,
        )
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
        let [node] = &inventory.nodes[..] else {
            panic!("{inventory:?}")
        };
        let gpus: Vec<_> = node
            .gpus
            .iter()
            .map(|gpus| (gpus.resource.as_str(), gpus.offered))
            .collect();
        assert_eq!(
            (gpus, node.milli_cpus, node.memory),
            (vec![(H100, 8)], 127_500, Size::gibibytes(1024))
        );
        assert!(inventory.notes[0].contains("add {pciId: \"10de:3182\"} to spec.devices"));
    }

    #[test]
    fn a_node_that_takes_no_vm_says_why() {
        let taint =
            |key| json!({"taints": [{"key": key, "value": "pool", "effect": "NoSchedule"}]});
        for (spec, ready, expected) in [
            (json!({}), "Unknown", Some("not Ready")),
            (json!({"unschedulable": true}), "True", Some("cordoned")),
            (
                taint("example.com/other"),
                "True",
                Some("tainted example.com/other"),
            ),
            (taint("nvidia.com/gpu"), "True", None),
        ] {
            let inventory = take(vec![("gpu", node(json!({H100: "8"}), spec, ready))], vec![]);
            assert_eq!(inventory.nodes[0].unavailable.as_deref(), expected);
        }
    }

    #[test]
    fn pods_of_no_held_lease_are_foreign() {
        let pod = |lease: &str| {
            let container = |cpu, gpus| json!({"name": "c", "resources": {"requests": {"cpu": cpu, H100: gpus}}});
            let mut sidecar = container("100m", "0");
            sidecar["restartPolicy"] = json!("Always");
            let labels = json!({"glovebox.dev/sandbox": "box", "glovebox.dev/lease": lease});
            let spec = json!({"nodeName": "gpu", "initContainers": [sidecar, container("1", "3")], "containers": [container("2", "1")]});
            PodFacts::of(
                &from_value(
                    json!({"metadata": {"namespace": "lab", "labels": labels}, "spec": spec}),
                )
                .unwrap(),
            )
        };
        let inventory = take(
            vec![("gpu", node(json!({H100: "8"}), json!({}), "True"))],
            vec![pod("held"), pod("ended")],
        );
        assert_eq!(
            (
                inventory.nodes[0].gpus[0].foreign,
                inventory.nodes[0].foreign_milli_cpus
            ),
            (3, 2100)
        );
    }

    #[test]
    fn overhead_covers_what_kubevirt_was_seen_to_add() {
        let sidecars = 36;
        for (cpus, gibibytes, gpus, seen) in [
            (2, 4, 0, 252),
            (8, 32, 1, 1380),
            (16, 64, 2, 1508),
            (112, 1024, 8, 4196),
        ] {
            let guest = crate::plan::GuestSize {
                cpus,
                memory: gibibytes * 1024,
            };
            assert_eq!(
                crate::plan::RuntimeCost::from(overhead(1.0))
                    .cost(guest, gpus)
                    .memory,
                guest.memory + seen + sidecars
            );
        }
    }
}
