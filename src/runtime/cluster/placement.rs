//! What the admission policy needs to tell whether somebody else's pod could take a pool's GPUs.

use std::collections::BTreeSet;

use super::facts::{Facts, NodeFacts};
use crate::api::{Placement, PoolNode};

pub fn of(facts: &Facts, members: &[PoolNode]) -> Placement {
    let names: BTreeSet<_> = members.iter().map(|node| &node.name).collect();
    let nodes_where = |is_member: bool| {
        let names = &names;
        facts
            .nodes
            .iter()
            .filter(move |(name, _)| names.contains(name) == is_member)
            .map(|(_, node)| node)
    };
    let mut placement = Placement::default();
    for (key, value) in nodes_where(true).flat_map(|node| &node.labels) {
        placement
            .labels
            .entry(key.clone())
            .or_default()
            .insert(value.clone());
    }
    // Kubernetes' own taints pass, and a pod that had waited behind one would then start.
    let lasting = nodes_where(true)
        .take(1)
        .flat_map(|node| &node.taints)
        .filter(|taint| {
            taint.effect != "PreferNoSchedule" && !taint.key.contains("kubernetes.io/")
        });
    let is_everywhere = |key: &&String| {
        nodes_where(true).all(|node| {
            node.taints
                .iter()
                .any(|taint| taint.key == **key && taint.effect != "PreferNoSchedule")
        })
    };
    placement.taints = lasting
        .map(|taint| &taint.key)
        .filter(is_everywhere)
        .cloned()
        .collect();
    let inside: BTreeSet<_> = nodes_where(true).flat_map(devices).collect();
    placement.resources_elsewhere = nodes_where(false)
        .flat_map(devices)
        .filter(|name| !inside.contains(name))
        .cloned()
        .collect();
    placement
}

fn devices(node: &NodeFacts) -> impl Iterator<Item = &String> {
    node.capacity.keys().filter(|name| name.contains('/'))
}
