//! A Kata pool's nodes, by what its RuntimeClasses say today.

use std::collections::BTreeSet;

use k8s_openapi::api::node::v1::RuntimeClass;

use crate::api::{MEBIBYTE, Overhead, SandboxPool, Size};
use crate::k8s::amounts::{amount, amounts};
use crate::model::Inventory;
use crate::runtime::cluster::facts::{Facts, NodeFacts};
use crate::runtime::cluster::inventory::survey;
use crate::runtime::cluster::tolerations;

pub fn inventory(facts: &Facts, pool: &SandboxPool, held: &BTreeSet<String>) -> Inventory {
    let terms = &pool.spec.kata;
    let classes = &facts.settings.runtime_classes;
    let usual = classes.get(&terms.runtime_class);
    let mut tolerations = tolerations(Some(pool));
    tolerations.extend(
        usual
            .and_then(|class| class.scheduling.clone()?.tolerations)
            .unwrap_or_default(),
    );
    let mut inventory = survey(facts, pool, held, "kata", &tolerations, None);

    let kernels = pool
        .spec
        .catalog
        .kernels
        .iter()
        .filter_map(|kernel| Some((&kernel.name, classes.get(kernel.runtime_class.as_ref()?))));
    let kernels: Vec<_> = kernels.collect();
    let unusable = match (usual, &terms.gate_image) {
        (None, _) => Some(format!("no RuntimeClass {}", terms.runtime_class)),
        (_, None) => Some("no kata.gateImage".into()),
        _ => None,
    };
    for node in &mut inventory.nodes {
        let lacks = |class| lacking_label(class, &facts.nodes[&node.name]);
        node.unavailable = unusable
            .clone()
            .or(node.unavailable.take())
            .or(usual.and_then(lacks));
        // NVIDIA's guest powers itself off with any other mix.
        let gpus = node.total_gpus();
        node.switches
            .take_if(|switches| (gpus, switches.count) != (8, 4));
        let missing = kernels
            .iter()
            .filter(|(_, class)| class.is_none_or(|class| lacks(class).is_some()));
        node.missing_kernels = missing.map(|(name, _)| name.to_string()).collect();
    }
    inventory
        .notes
        .extend(unusable.map(|lack| format!("there is {lack}")));

    // The largest of any class, so that a booking fits whichever kernel it restarts with.
    let overheads = usual
        .into_iter()
        .chain(kernels.iter().filter_map(|(_, class)| *class));
    let overheads: Vec<_> = overheads
        .map(|class| {
            amounts(
                class
                    .overhead
                    .as_ref()
                    .and_then(|all| all.pod_fixed.as_ref()),
            )
        })
        .collect();
    let most = |resource| {
        overheads
            .iter()
            .map(|overhead| amount(overhead, resource))
            .max()
            .unwrap_or(0)
    };
    inventory.overhead = Overhead {
        milli_cpus: most("cpu"),
        milli_cpus_per_cpu: 1000,
        memory: Size(most("memory").saturating_add(MEBIBYTE - 1) / MEBIBYTE),
        ..Overhead::default()
    };
    inventory
}

fn lacking_label(class: &RuntimeClass, node: &NodeFacts) -> Option<String> {
    let selector = class.scheduling.as_ref()?.node_selector.as_ref()?;
    let (key, value) = selector
        .iter()
        .find(|(key, value)| node.labels.get(*key) != Some(value))?;
    Some(format!("lacks {key}={value}"))
}
