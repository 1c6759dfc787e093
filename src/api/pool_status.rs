//! What a pool has and who has it: all that the planner needs, so that engineers need not see Nodes.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Condition, Maintenance, Share, Size, Slice, Time, without_defaults};

/// The condition that no other pool serves a node that this one selects.
pub const NODES_EXCLUSIVE: &str = "NodesExclusive";

/// What the pool has, and who has it when.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(transform = without_defaults)]
pub struct PoolStatus {
    /// The generation of the spec that this reflects.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The version of the controller that wrote this.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub controller_version: String,
    /// Where that controller renews its leader lock, by which others can tell that it runs.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub controller_namespace: String,
    /// What an administrator should know about devices or nodes that were left out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// GPUs by model.
    pub models: Vec<ModelCount>,
    /// The nodes that it serves.
    pub nodes: Vec<PoolNode>,
    /// What the runtime takes from a node for each guest.
    pub overhead: Overhead,
    /// Whether root disks are sized, and survive a poweroff or crash.
    pub persistent_root: bool,
    /// Whether glovebox fills those root disks itself, for want of CDI.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub own_importer: bool,
    /// What decides whether somebody else's pod could land on its nodes. The chart's admission policies read it.
    pub placement: Placement,
    /// Whether it can make workspaces, which on a cluster takes a storage class.
    pub workspaces: bool,
    /// Whether the cluster enforces NetworkPolicies. Absent: no probe has ended yet, or the pool is not on a cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<NetworkStatus>,
    /// The earliest 1,000 bookings on its nodes, of all namespaces.
    pub timeline: Vec<TimelineEntry>,
    /// Ready: some node can take a sandbox. NodesExclusive: no older pool serves a node that it selects.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NetworkStatus {
    /// Unknown: the probe could not run.
    pub enforcement: Enforcement,
    /// The node that the last probe was on.
    pub node: String,
    /// When the last probe ended.
    pub probed_at: Time,
    /// Why the last probe could not run. An earlier `Unenforced` then stands.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Enforcement {
    Enforced,
    Unenforced,
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(transform = without_defaults)]
pub struct Placement {
    /// Each label that one of its nodes has, with all its values there.
    #[schemars(with = "BTreeMap<String, Vec<String>>")]
    pub labels: BTreeMap<String, BTreeSet<String>>,
    /// The keys of the lasting taints that all of its nodes have.
    pub taints: Vec<String>,
    /// The devices that only nodes outside the pool offer.
    #[schemars(with = "Vec<String>")]
    pub resources_elsewhere: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(transform = without_defaults)]
pub struct ModelCount {
    /// The name that people know it by.
    pub model: String,
    /// Its resource name.
    pub resource: String,
    /// All that the pool's nodes have.
    pub total: u32,
    /// Those that nobody holds, on nodes that can take a sandbox.
    pub free: u32,
    /// Those that sandboxes hold.
    pub leased: u32,
    /// Those that other pods hold.
    pub foreign: u32,
    /// Those that a node has had and no longer offers.
    pub missing: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(transform = without_defaults)]
pub struct PoolNode {
    /// The node's name.
    pub name: String,
    /// Why it takes no new sandbox, such as `cordoned`. Absent: it does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unavailable: Option<String>,
    /// Why it is in quarantine, if it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quarantine_reason: Option<String>,
    /// Allocatable CPU, in thousandths.
    pub milli_cpus: i64,
    /// Allocatable memory.
    pub memory: Size,
    /// CPU that other pods have requested, in thousandths.
    pub foreign_milli_cpus: i64,
    /// Memory that other pods have requested.
    pub foreign_memory: Size,
    /// Its GPUs, by model.
    pub gpus: Vec<NodeGpus>,
    /// Its NVSwitches, which go with a lease of all its GPUs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub switches: Option<Switches>,
    /// The Kata kernels of the catalogue whose RuntimeClass does not run there.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub missing_kernels: Vec<String>,
    /// The maintenance that is under way or to come, earliest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub maintenance: Vec<Maintenance>,
}

impl PoolNode {
    pub fn maintenance_at(&self, time: Time) -> Option<&Maintenance> {
        self.maintenance
            .iter()
            .find(|maintenance| maintenance.includes(time))
    }

    pub fn total_gpus(&self) -> u32 {
        self.gpus.iter().map(|gpus| gpus.total).sum()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Switches {
    /// Their resource name.
    pub resource: String,
    /// How many.
    pub count: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(transform = without_defaults)]
pub struct NodeGpus {
    /// The name that people know it by.
    pub model: String,
    /// Its resource name.
    pub resource: String,
    /// The PCI ids that go by this resource name.
    pub pci_ids: Vec<String>,
    /// The node's capacity or, while that reads zero, what it last was.
    pub total: u32,
    /// Those that it offers now.
    pub offered: u32,
    /// Those that other pods hold.
    pub foreign: u32,
    /// Present if they are slices of cards.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slice: Option<Slice>,
    /// With DRA: those that sandboxes may have.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cards: Vec<Card>,
    /// With DRA: those that are not offered because they are quarantined.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quarantined: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Card {
    /// Its PCI address.
    pub address: String,
    /// Its NUMA node, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub numa_node: Option<i64>,
    /// Its PCIe root, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pcie_root: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(transform = without_defaults)]
pub struct Overhead {
    /// Thousandths of a CPU for each guest.
    pub milli_cpus: i64,
    /// Thousandths of a CPU for each virtual CPU.
    pub milli_cpus_per_cpu: i64,
    /// Memory for each guest.
    pub memory: Size,
    /// Memory for each virtual CPU.
    pub memory_per_cpu: Size,
    /// Memory for a guest with GPUs, however many.
    pub memory_with_gpus: Size,
    /// Memory for page tables, for each 512Gi of the guest's.
    pub memory_per_512_gi: Size,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = without_defaults)]
pub struct TimelineEntry {
    /// The sandbox's namespace.
    #[serde(default)]
    pub namespace: String,
    /// The sandbox's name.
    #[serde(default)]
    pub name: String,
    /// Its owner.
    #[serde(default)]
    pub owner: String,
    /// Whether it has its GPUs, rather than a promise of them.
    #[serde(default)]
    pub holds: bool,
    /// Whether it is a guest that has no Sandbox, as in the middle of a restore.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub orphan: bool,
    /// Its node.
    #[serde(default)]
    pub node: String,
    /// The GPUs' resource name; absent without GPUs.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub resource: String,
    /// How many GPUs.
    #[serde(default)]
    pub gpus: u32,
    /// If they are slices: how many make one card.
    #[serde(rename = "perCard", skip_serializing_if = "Option::is_none")]
    pub per_card: Option<u32>,
    /// With DRA: the addresses of the cards that it holds.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cards: Vec<String>,
    /// Virtual CPUs.
    #[serde(default)]
    pub cpus: u32,
    /// The guest's memory.
    #[serde(default)]
    pub memory: Size,
    /// Its workspace; absent without one.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub workspace: String,
    /// The start of its place on the timeline.
    pub from: Time,
    /// The end of that place.
    pub until: Time,
}

impl TimelineEntry {
    pub fn share(&self) -> Share {
        Share::of(self.gpus, self.per_card)
    }

    /// How many of its cards are not among those that sandboxes may have. Counting them as held too would cost a good card.
    pub fn cards_outside(&self, gpus: &NodeGpus) -> u32 {
        let is_listed = |address: &&String| gpus.cards.iter().any(|card| card.address == **address);
        match gpus.cards.is_empty() {
            true => 0,
            false => self
                .cards
                .iter()
                .filter(|address| !is_listed(address))
                .count() as u32,
        }
    }
}
