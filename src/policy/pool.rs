//! A pool's status, from what its runtime found and who holds what.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kube::ResourceExt;

use super::{ledger, network};
use crate::api::{
    ConditionValue, GpuNode, LONGEST_REASON, ModelCount, NODES_EXCLUSIVE, NodeGpus, ObjectKey,
    PoolNode, PoolStatus, READY, ReportedDevice, SandboxPool, Time, TimelineEntry, set_condition,
};
use crate::model::{ANY_MODEL, Inventory, Sandbox};
use crate::text::{count, listed, printable};

/// Keeps the status well inside etcd's limit on an object's size.
const TIMELINE_LIMIT: usize = 1000;

/// Takes in `inventory`. `served` maps each node to its pool; offer it to the oldest pool first.
pub fn take_inventory(
    pool: &mut SandboxPool,
    inventory: Inventory,
    served: &mut BTreeMap<String, String>,
    now: Time,
) {
    let name = pool.name_any();
    let generation = pool.metadata.generation;
    let isolation = network::check(pool);
    let status = pool.status.get_or_insert_default();
    let (mut nodes, elsewhere): (Vec<_>, Vec<_>) = inventory
        .nodes
        .into_iter()
        .partition(|node| *served.entry(node.name.clone()).or_insert(name.clone()) == name);
    let before: BTreeMap<_, _> = status.nodes.iter().map(|node| (&node.name, node)).collect();
    for node in &mut nodes {
        remember_missing_gpus(node, before.get(&node.name).copied());
    }

    let open = nodes
        .iter()
        .filter(|node| node.unavailable.is_none() && node.maintenance_at(now).is_none())
        .count();
    let gpus: u32 = nodes
        .iter()
        .flat_map(|node| &node.gpus)
        .map(|gpus| gpus.total)
        .sum();
    let mut summary = vec![format!(
        "{open} of {} available, with {} in all",
        count(nodes.len() as u64, "node"),
        count(gpus, "GPU")
    )];
    summary.extend(inventory.notes.iter().cloned());
    let ready = if let Err(refusal) = isolation {
        ConditionValue::no("NetworkPolicyNotEnforced", refusal.for_status())
    } else if nodes.iter().any(|node| node.unavailable.is_none()) {
        ConditionValue::yes("NodesAvailable", summary.join("; "))
    } else {
        ConditionValue::no("NoNodes", summary.join("; "))
    };
    let shared = listed(
        elsewhere
            .iter()
            .take(10)
            .map(|node| format!("{} (pool {})", node.name, served[&node.name])),
    );
    let exclusive = match elsewhere.len() {
        0 => ConditionValue::yes("NoOverlap", ""),
        nodes => ConditionValue::no(
            "ServedByAnotherPool",
            format!(
                "an older pool serves {} that this one selects: {shared}",
                count(nodes as u64, "node")
            ),
        ),
    };
    set_condition(&mut status.conditions, READY, ready, generation, now);
    set_condition(
        &mut status.conditions,
        NODES_EXCLUSIVE,
        exclusive,
        generation,
        now,
    );
    status.observed_generation = generation;
    status.controller_version = env!("CARGO_PKG_VERSION").into();
    status.notes = inventory.notes;
    status.overhead = inventory.overhead;
    status.own_importer = inventory.own_importer;
    status.placement = inventory.placement;
    status.persistent_root = inventory.persistent_root;
    status.workspaces = inventory.workspaces;
    status.nodes = nodes;
}

/// Closes the nodes whose GPUNode says so, or might, and names the GPUs that only their agent can. One that is
/// down for maintenance stays open, since the promises for afterwards would otherwise be lost.
pub fn heed_gpu_nodes(
    inventory: &mut Inventory,
    record: impl Fn(&str) -> Option<Arc<GpuNode>>,
    unreadable: &BTreeSet<ObjectKey>,
    now: Time,
) {
    for node in &mut inventory.nodes {
        let unknown = unreadable
            .iter()
            .any(|key| key.name == node.name)
            .then_some("unreadable GPUNode");
        let record = record(&node.name);
        let closed = record
            .as_ref()
            .and_then(|record| record.closed())
            .or(unknown);
        if let Some(record) = &record {
            node.quarantine_reason = record
                .spec
                .quarantine
                .as_ref()
                .map(|quarantine| format!("{:.LONGEST_REASON$}", quarantine.reason));
            for (address, reason) in &record.spec.quarantined_cards {
                node.gpus
                    .iter_mut()
                    .for_each(|gpus| withhold(gpus, address));
                let note = format!(
                    "the card {address} of {} is quarantined: {reason:.LONGEST_REASON$}",
                    node.name
                );
                inventory.notes.push(printable(&note));
            }
            node.maintenance = record.spec.maintenance.clone();
            node.maintenance
                .retain(|maintenance| maintenance.until > now);
            node.maintenance.sort_by_key(|maintenance| maintenance.from);
            node.unavailable
                .take_if(|_| record.excused_until(now).is_some());
        }
        node.unavailable = closed.map(Into::into).or(node.unavailable.take());
        if let Some(report) = record.as_ref().and_then(|record| record.report()) {
            for gpus in &mut node.gpus {
                name_by_report(gpus, &report.devices);
            }
        }
    }
}

fn withhold(gpus: &mut NodeGpus, address: &str) {
    let withheld = gpus
        .cards
        .extract_if(.., |card| card.address == address)
        .count();
    if withheld > 0 {
        gpus.offered -= 1;
        *gpus.quarantined.get_or_insert(0) += 1;
    }
}

/// Names GPUs whose resource name does not, by those that their node's agent has found on VFIO.
fn name_by_report(gpus: &mut NodeGpus, devices: &[ReportedDevice]) {
    if gpus.resource != ANY_MODEL || !gpus.pci_ids.is_empty() {
        return;
    }
    let passed_through = || {
        devices
            .iter()
            .filter(|device| device.driver.contains("vfio"))
    };
    let names: BTreeSet<_> = passed_through()
        .map(|device| printable(&device.name))
        .collect();
    let ids: BTreeSet<_> = passed_through()
        .map(|device| device.pci_id.clone())
        .collect();
    if !names.is_empty() {
        gpus.model = Vec::from_iter(names).join(" or ");
        gpus.pci_ids = Vec::from_iter(ids);
    }
}

/// For a pool whose inventory cannot be taken. It keeps the nodes that it had.
pub fn keep_inventory(
    pool: &mut SandboxPool,
    why: String,
    served: &mut BTreeMap<String, String>,
    now: Time,
) {
    let name = pool.name_any();
    let generation = pool.metadata.generation;
    let status = pool.status.get_or_insert_default();
    status.controller_version = env!("CARGO_PKG_VERSION").into();
    status
        .nodes
        .retain(|node| *served.entry(node.name.clone()).or_insert(name.clone()) == name);
    set_condition(
        &mut status.conditions,
        READY,
        ConditionValue::no("InventoryFailed", why),
        generation,
        now,
    );
}

/// A stopped device plugin leaves its names behind, counting zero. Those that had GPUs in this pool are
/// missing them, unless the GPUs have come back under a new name.
fn remember_missing_gpus(node: &mut PoolNode, before: Option<&PoolNode>) {
    let had = |resource: &str| before?.gpus.iter().find(|gpus| gpus.resource == resource);
    let renamed = node
        .gpus
        .iter()
        .any(|gpus| gpus.total > 0 && had(&gpus.resource).is_none());
    for gpus in node
        .gpus
        .iter_mut()
        .filter(|gpus| gpus.total == 0 && !renamed)
    {
        if let Some(before) = had(&gpus.resource) {
            gpus.total = before.total;
            gpus.quarantined = before.quarantined;
        }
    }
    node.gpus.retain(|gpus| gpus.total > 0);
}

/// Fills in the counts and the timeline.
pub fn take_bookings<'a>(
    status: &mut PoolStatus,
    sandboxes: impl Iterator<Item = &'a Sandbox>,
    now: Time,
) {
    let names: BTreeSet<_> = status.nodes.iter().map(|node| &node.name).collect();
    let entries = sandboxes.filter_map(|sandbox| ledger::occupancy(sandbox, now));
    let mut timeline: Vec<_> = entries
        .filter(|entry| names.contains(&entry.node))
        .collect();
    status.models = count_models(&status.nodes, &timeline, now);
    timeline.sort_by_key(|entry| (!entry.holds, entry.from));
    timeline.truncate(TIMELINE_LIMIT);
    status.timeline = timeline;
}

pub fn count_models(nodes: &[PoolNode], timeline: &[TimelineEntry], now: Time) -> Vec<ModelCount> {
    let mut held = BTreeMap::<_, Vec<_>>::new();
    for entry in timeline.iter().filter(|entry| entry.holds) {
        held.entry((&entry.node, &entry.resource))
            .or_default()
            .push(entry);
    }
    let mut models = BTreeMap::new();
    for (node, gpus) in nodes
        .iter()
        .flat_map(|node| node.gpus.iter().map(move |gpus| (node, gpus)))
    {
        let holders = || {
            held.get(&(&node.name, &gpus.resource))
                .into_iter()
                .flatten()
        };
        let leased: u32 = holders().map(|entry| entry.gpus).sum();
        let uncounted: u32 = holders().map(|entry| entry.cards_outside(gpus)).sum();
        let named = || ModelCount {
            model: gpus.model.clone(),
            resource: gpus.resource.clone(),
            ..ModelCount::default()
        };
        let count = models
            .entry((&gpus.resource, &gpus.model))
            .or_insert_with(named);
        count.total += gpus.total;
        count.leased += leased;
        count.foreign += gpus.foreign;
        count.missing += gpus.total.saturating_sub(gpus.offered);
        if node.unavailable.is_none() && node.maintenance_at(now).is_none() {
            count.free += (gpus.offered + uncounted).saturating_sub(gpus.foreign + leased);
        }
    }
    models.into_values().collect()
}
