//! What the controller has decided and seen of a sandbox.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    ActivityStatus, ChangeAnswer, Condition, Driver, EndRequest, IdleRule, Image, Maintenance,
    Promotion, RuntimeKind, Share, Size, Slice, Span, Switches, Time, WorkspaceRequest,
};

/// The condition that SSH answers.
pub const READY: &str = "Ready";
/// The condition that all the time asked for has been granted.
pub const LEASE_GRANTED: &str = "LeaseGranted";
/// The condition, present only when false, that the promised start has never moved later.
pub const PROMISE_KEPT: &str = "PromiseKept";
/// The condition, present only where that is asked for, that the root disk stays with the workspace.
pub const ROOT_KEPT: &str = "RootKept";

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    clap::ValueEnum,
)]
pub enum Phase {
    Queued,
    Starting,
    Running,
    Ending,
    Ended,
}

impl Phase {
    /// Whether a sandbox in this phase has its GPUs.
    pub fn holds(self) -> bool {
        matches!(self, Self::Starting | Self::Running | Self::Ending)
    }
}

/// What the controller has decided and seen.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SandboxStatus {
    /// The generation of the spec that the planner last acted on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Queued, Starting, Running, Ending, then Ended, which is final.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<Phase>,
    /// Why it waits (WaitingForGPUs, WaitingForMemory, WaitingForWorkspace, UserLimit, NamespaceLimit, NotBefore, OutsideHours,
    /// Maintenance, HandOver, NoCapacity, StatusNotStored) or why it ended (Expired, Deleted, EndRequested, Idle, Refused, StartFailed, AlreadyEnded).
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// The reason in plain words.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// What the guest or its runtime has said, which `message` quotes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// The last time that its promised start had to move later, which the condition PromiseKept puts in words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delay: Option<DelayStatus>,
    /// The latest that it will start. It moves later only when capacity is lost, or an administrator says so.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub promised_start: Option<Time>,
    /// While it waits: a guess at its start, which can move either way and is no promise.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected_start: Option<Time>,
    /// What became of the last `spec.change`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub change: Option<ChangeAnswer>,
    /// The `spec.promoted` that the planner has acted on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub promoted: Option<Promotion>,
    /// The `spec.endRequest` that the controller has acted on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end_request: Option<EndRequest>,
    /// Maintenance that is booked on its node during its own time there. That ends no lease.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub maintenance: Option<Maintenance>,
    /// The start that it was promised first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_promise: Option<Time>,
    /// The length that it was booked for first, before any extension.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_duration: Option<Span>,
    /// The promise that it had, while no node can keep one. It keeps its turn by this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost_promise: Option<Time>,
    /// The terms as resolved. A later edit of the pool does not change them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub booking: Option<Booking>,
    /// Set with the grant, and the `glovebox.dev/lease` label of everything made for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = "^[-0-9a-f]{8,64}$"))]
    pub lease_id: Option<String>,
    /// When its virtual machine was first seen to run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub booted_at: Option<Time>,
    /// When the lease's clock started: when SSH first answered, or the start allowance ran out. It moves later by
    /// the time that is given back for set-up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_at: Option<Time>,
    /// The installing of its driver and tools. Absent: it has none, or its clock has not started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub set_up: Option<SetUp>,
    /// When the lease ends. Set with the grant, brought forward when the clock starts, and put off by the time of set-up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Time>,
    /// When the owner was last warned of this `expiresAt`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warned_at: Option<Time>,
    /// When the lease did end, and the guest was asked to shut down.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended_at: Option<Time>,
    /// Whether the guest is in use, as it reports. It is written when that changes. Absent: Unknown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub activity: Option<ActivityStatus>,
    /// Whether its row is in a UsageRecord.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub usage_recorded: bool,
    /// The check of its GPUs that the node's agent has been asked for, once the guest had gone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hand_over: Option<HandOver>,
    /// The guest's SSH host key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host_key: Option<String>,
    /// The pod that runs the guest and has its console log, where there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
    /// Ready: SSH answers. LeaseGranted: all the time asked for is granted. PromiseKept: present,
    /// and false, if the promised start had to move later. RootKept: the root disk stays, where that is asked for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = super::without_defaults)]
pub struct Booking {
    /// The pool that serves it.
    #[serde(default)]
    pub pool: String,
    /// What runs the guest.
    #[serde(default)]
    pub runtime: RuntimeKind,
    /// Where it runs or will run. This can change while it waits.
    #[serde(default)]
    pub node: String,
    /// The GPUs' resource name; absent without GPUs.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub resource: String,
    /// The GPUs' model; absent without GPUs.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub model: String,
    /// How many GPUs.
    #[serde(default)]
    pub gpus: u32,
    /// Present if they are slices of cards.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slice: Option<Slice>,
    /// With DRA, from the grant: the PCI addresses of its cards on that node.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cards: Vec<String>,
    /// Virtual CPUs.
    #[serde(default)]
    pub cpus: u32,
    /// The guest's memory.
    #[serde(default)]
    pub memory: Size,
    /// The size of the root disk, where it can be sized.
    #[serde(default)]
    pub disk: Size,
    /// What it boots, with a catalogue name's source filled in.
    #[serde(default)]
    pub image: Image,
    /// The NVSwitches that come with a whole node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub switches: Option<Switches>,
    /// Whether its GPUs are wired to each other, and so have NVLink without switches.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub direct_nvlink: bool,
    /// The driver, with the pool's defaults filled in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub driver: Option<Driver>,
    /// The workspace, with its size filled in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace: Option<WorkspaceRequest>,
    /// On Kata, fixed at the grant: when the kubelet ends the pod by itself. No extension passes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ceiling: Option<Time>,
    /// Whether the root disk survives a poweroff or crash.
    #[serde(default)]
    pub persistent_root: bool,
    /// Whether glovebox fills that root disk itself, for want of CDI.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub own_importer: bool,
    /// The time granted or booked, which can be less than `spec.lease.duration`.
    #[serde(default)]
    pub duration: Span,
    /// How long it may take to start before the clock starts anyway.
    #[serde(default)]
    pub start_allowance: Span,
    /// How long the guest has to shut down.
    #[serde(default)]
    pub shutdown_grace: Span,
    /// How long before the end the owner is warned.
    #[serde(default)]
    pub warn_before: Vec<Span>,
    /// What is done when it is idle. Absent: nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle: Option<IdleRule>,
    /// How long the record stays after the end.
    #[serde(default)]
    pub keep_record: Span,
    /// The earliest start that has been accepted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_before: Option<Time>,
    /// The start of its place on the node's timeline.
    pub from: Time,
    /// The end of that place, with the start allowance and the shutdown.
    pub until: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HandOver {
    /// The value that the GPUNode's `checksDone` must reach.
    pub check: u32,
    /// When it was asked for.
    pub requested_at: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SetUp {
    /// When SSH first answered.
    pub from: Time,
    /// When it ended, as the guest reports. Absent: it is under way, or the guest has not said.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Time>,
}

impl Booking {
    pub fn per_card(&self) -> Option<u32> {
        self.slice.as_ref().map(|slice| slice.per_card)
    }

    pub fn share(&self) -> Share {
        Share::of(self.gpus, self.per_card())
    }

    pub fn wants_vgpu_driver(&self) -> bool {
        self.slice.is_some()
            && self
                .driver
                .as_ref()
                .is_some_and(|driver| driver.version.is_none())
    }

    pub fn keeps_root(&self) -> bool {
        self.workspace
            .as_ref()
            .is_some_and(WorkspaceRequest::keeps_root)
    }

    /// What stays on its root disk of its driver's settings.
    pub fn installed_driver(&self) -> Option<Driver> {
        self.driver.as_ref().map(|driver| Driver {
            version: driver.version.clone(),
            flavor: driver.flavor,
            ..Driver::default()
        })
    }

    /// How long it needs its GPUs, at most.
    pub fn length(&self) -> Span {
        self.start_allowance + self.duration + self.shutdown_grace
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DelayStatus {
    /// The start that had been promised.
    pub from: Time,
    /// The start that was promised in its place. Absent: none could be.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<Time>,
    /// What capacity was lost. Absent where a promise that had been withdrawn was made again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
}
