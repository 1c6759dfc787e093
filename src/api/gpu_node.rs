//! One node's GPUs: what its agent sees, and what an administrator wants of it.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Condition, MOST_MAINTENANCES, Maintenance, Time, without_defaults};

/// The condition that the agent's last report shows nothing wrong.
pub const HEALTHY: &str = "Healthy";

/// What a pool says of a node in quarantine.
pub const QUARANTINED: &str = "quarantined";

/// A node with GPUs, named after its Node. The controller makes one for each node of a pool.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "glovebox.dev",
    version = "v1alpha1",
    kind = "GPUNode",
    root = "GpuNode",
    doc = "A node with GPUs, named after its Node.",
    status = "GpuNodeStatus",
    derive = "PartialEq",
    printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#,
    printcolumn = r#"{"name":"Reported","type":"date","jsonPath":".status.reportedAt"}"#,
    printcolumn = r#"{"name":"Message","type":"string","jsonPath":".status.message"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct GpuNodeSpec {
    /// Whom its GPUs should serve. The controller converts it whenever it differs. Absent: it is left as it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<NodeMode>,
    /// While present, it takes no new sandbox. Running leases go on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quarantine: Option<Quarantine>,
    /// With DRA: the cards that no new sandbox gets, by PCI address, each with the reason.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub quarantined_cards: BTreeMap<String, String>,
    /// Asks for the pool's recycle Job, once its leases have ended. The controller removes it when done.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recycle_requested_at: Option<Time>,
    /// The times for which it is booked, as by a lease of all of it. No running lease is ended for them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        length(max = MOST_MAINTENANCES),
        extend("x-kubernetes-validations" = [{"rule": "self.all(entry, entry.from < entry.until)", "message": "until must be after from"}])
    )]
    pub maintenance: Vec<Maintenance>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum NodeMode {
    Passthrough,
    Container,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Quarantine {
    /// Why, for whoever comes to look.
    #[serde(default)]
    #[schemars(length(max = 1024))]
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum NodePhase {
    Ready,
    Quarantined,
    Draining,
    Recycling,
    Converting,
    Blocked,
    Container,
}

/// The agent writes `devices`, `reportedAt`, `bootId`, `acsOverride` and `checksDone`; the controller the rest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(transform = without_defaults)]
pub struct GpuNodeStatus {
    /// The generation of the spec that this reflects.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Where it stands. Draining waits for leases, and Blocked for an administrator.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<NodePhase>,
    /// What is happening, or what is in the way.
    pub message: String,
    /// While it is Draining: the leases that it waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drain: Option<Drain>,
    /// Its GPUs, and the other devices that a pool names.
    #[schemars(length(max = 256))]
    pub devices: Vec<ReportedDevice>,
    /// When the agent last wrote: on each change, and otherwise every ten minutes. Absent: it has no agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reported_at: Option<Time>,
    /// The boot of the node that the report is from.
    pub boot_id: String,
    /// Whether the kernel runs with `pcie_acs_override`, which makes IOMMU groups look safer than they are.
    pub acs_override: bool,
    /// Counts the reports that the controller has asked for.
    pub checks_requested: u32,
    /// What `checksRequested` was before the agent last looked.
    pub checks_done: u32,
    /// The passthrough devices as they were when it was last known to be good.
    pub baseline: Vec<Baseline>,
    /// The leases that it has failed to start since the last that it did.
    pub failed_starts: Vec<String>,
    /// With DRA, the same for each card, by its address.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub failed_starts_by_card: BTreeMap<String, Vec<String>>,
    /// While it is recycled: the boot that must end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recycling_from_boot: Option<String>,
    /// The recycle Job that may exist, as `NAMESPACE/NAME`. The node takes no new sandbox until it has gone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recycle_job: Option<String>,
    /// The `spec.maintenance` that has been announced.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub maintenance: Vec<Maintenance>,
    /// Healthy: present once there is a report.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(transform = without_defaults)]
pub struct ReportedDevice {
    /// Its PCI address.
    pub address: String,
    /// Vendor and device.
    pub pci_id: String,
    /// The name that people know it by.
    pub name: String,
    /// The host's driver. Empty: none.
    pub driver: String,
    /// Its IOMMU group. Empty: there is no IOMMU.
    pub iommu_group: String,
    /// The group's other members.
    pub group_members: Vec<GroupMember>,
    /// Its NUMA node, where the machine has several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub numa_node: Option<u32>,
    /// The lanes that its link has now. 0: unknown.
    pub link_width: u32,
    /// The lanes that it could have.
    pub max_link_width: u32,
    /// The speed that its link could have. The present speed is left out, since it falls when idle.
    pub max_link_speed: String,
    /// PCIe errors that were corrected, with its port's, as last reported: these alone cause no report.
    pub correctable_errors: u32,
    /// Fatal and non-fatal PCIe errors, with its port's.
    pub uncorrectable_errors: u32,
    /// The ways that the kernel can reset it.
    pub reset_methods: Vec<String>,
    /// Whether its configuration space reads as anything but all ones.
    pub responds: bool,
    /// Whether a hypervisor has it open.
    pub in_use: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(transform = without_defaults)]
pub struct GroupMember {
    /// Its PCI address.
    pub address: String,
    /// Its PCI class and subclass, such as `0403` for audio or `0604` for a bridge.
    pub class: String,
    /// The host's driver. Empty: none.
    pub driver: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(transform = without_defaults)]
pub struct Baseline {
    /// A device's PCI address.
    pub address: String,
    /// The lanes that it had.
    pub link_width: u32,
    /// The errors that it had already.
    pub uncorrectable_errors: u32,
    /// Whether it is quarantined. Once it is restored, it is taken as it then is.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub quarantined: bool,
}

impl GpuNode {
    /// Why it takes no new sandbox, if that is so.
    pub fn closed(&self) -> Option<&'static str> {
        match &self.spec {
            GpuNodeSpec {
                mode: Some(NodeMode::Container),
                ..
            } => Some("leaving the pool"),
            GpuNodeSpec {
                recycle_requested_at: Some(_),
                ..
            } => Some("being recycled"),
            GpuNodeSpec {
                quarantine: Some(_),
                ..
            } => Some(QUARANTINED),
            _ => self
                .status
                .as_ref()?
                .recycle_job
                .as_ref()
                .map(|_| "being recycled"),
        }
    }

    /// Until when it may be off, or without its GPUs, because it is being maintained.
    pub fn excused_until(&self, now: Time) -> Option<Time> {
        super::excused_until(&self.spec.maintenance, now)
    }

    /// The status, if an agent has written to it.
    pub fn report(&self) -> Option<&GpuNodeStatus> {
        self.status
            .as_ref()
            .filter(|status| status.reported_at.is_some())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Drain {
    /// How many leases are left.
    pub leases: u32,
    /// When the last of them will have gone.
    pub until: Time,
}
