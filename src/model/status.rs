//! Where a sandbox is in its life. `policy::life` draws how one state leads to the next.

use super::{Activity, GuestState, Use};
use crate::api::{
    Booking, ChangeAnswer, EndRequest, HandOver, Maintenance, Phase, Promotion, SetUp, Span, Time,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Status {
    pub state: State,
    /// The generation of the spec that the planner last acted on.
    pub observed_generation: Option<i64>,
    pub delay: Option<Delay>,
    /// Why it has less time than it asks for.
    pub shortfall: Option<Shortfall>,
    /// The answer to the last change that was asked for.
    pub change: Option<ChangeAnswer>,
    /// As the planner has acted on it.
    pub promotion: Option<Promotion>,
    /// Likewise.
    pub end_request: Option<EndRequest>,
    /// What is booked on its node during its own time there.
    pub maintenance: Option<Maintenance>,
    /// Why its root disk does not stay, although it has asked for that.
    pub root_not_kept: Option<String>,
    /// Whether its row is in its pool's history.
    pub is_usage_recorded: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum State {
    /// The controller has not answered yet.
    #[default]
    New,
    Queued {
        place: Place,
        wait: Wait,
    },
    /// It has its GPUs, and its clock has not started.
    Starting {
        grant: Grant,
        guest: GuestState,
    },
    Running {
        grant: Grant,
        guest: GuestState,
        started_at: Time,
        warned_at: Option<Time>,
    },
    /// The lease is over, and it keeps its GPUs until its guest has gone.
    Ending {
        grant: Grant,
        end: End,
        departure: Departure,
    },
    /// One that never left the queue has no grant.
    Ended {
        grant: Option<Grant>,
        end: End,
    },
}

#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "nearly every place is promised")]
pub enum Place {
    /// The promised start is the booking's `from`.
    Promised(Booking),
    /// No node can promise a start. It keeps its turn by the promise that it had.
    Unplaced { lost_promise: Option<Time> },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    pub reason: WaitReason,
    /// From `wording`. It names no time, so that it suits a reader in any zone.
    pub message: String,
    /// A guess, which is never after the promise.
    pub expected: Option<Time>,
}

/// Why a request does not start now.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WaitReason {
    NotBefore,
    OutsideHours,
    UserLimit,
    NamespaceLimit,
    Maintenance,
    Workspace,
    Gpus,
    CpusOrMemory,
    /// It is due, and the last holder has not gone.
    HandOver,
    /// No open node could take it, however long it waited.
    NoCapacity,
    /// The API server would not take its status when its turn came.
    StatusNotStored,
}

/// What a sandbox has from the moment that its GPUs are its own.
#[derive(Clone, Debug, PartialEq)]
pub struct Grant {
    /// No other grant has this id, not even one to the same sandbox.
    pub id: String,
    pub booking: Booking,
    /// Until the clock starts, this includes the start allowance.
    pub expires_at: Time,
    pub booted_at: Option<Time>,
    pub host_key: Option<String>,
    pub pod: Option<String>,
    pub activity: Activity,
    pub set_up: Option<SetUp>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct End {
    pub at: Time,
    pub reason: EndReason,
    /// When its clock had started, if it ever did.
    pub started_at: Option<Time>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum EndReason {
    Expired,
    /// `by` is known only of somebody other than its owner.
    Deleted {
        by: Option<String>,
    },
    Requested(EndRequest),
    /// It was reclaimed for those who waited.
    Idle,
    /// With the words of the [`super::Refusal`].
    Refused(String),
    /// With the runtime's words.
    StartFailed(String),
    /// It came back from a backup after its lease was over.
    AlreadyEnded,
    /// A reason that a later version has stored.
    Unknown {
        name: String,
        message: String,
    },
}

/// How far an ended lease is from giving its GPUs back.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Departure {
    /// `None` before the first step.
    pub waiting_for: Option<String>,
    /// The check of its GPUs, which is asked for once the guest has gone.
    pub hand_over: Option<HandOver>,
}

/// What last became of a promise that could not be kept.
#[derive(Clone, Debug, PartialEq)]
pub enum Delay {
    Moved {
        from: Time,
        to: Time,
        cause: String,
    },
    Withdrawn {
        from: Time,
        cause: String,
    },
    PromisedAgain {
        from: Time,
        to: Time,
    },
    /// The first release stored only a sentence.
    Described(String),
}

/// Why a place that was promised can no longer be had.
#[derive(Clone, Debug, PartialEq)]
pub enum LostCapacity {
    PoolDeleted {
        pool: String,
    },
    NodeLeft {
        node: String,
    },
    NodeUnavailable {
        node: String,
        why: String,
    },
    NodeUnsuitable {
        node: String,
    },
    GpusGone {
        node: String,
    },
    GpusMissing {
        node: String,
        offered: u32,
        total: u32,
    },
    SlowDeparture {
        node: String,
    },
    ForeignPods {
        node: String,
        gpus: u32,
    },
    Maintenance {
        node: String,
        reason: String,
    },
    Promotion {
        sandbox: String,
        reason: String,
    },
    OpenNetwork,
    StartMissed,
    LessRoom,
}

/// What keeps a lease from being extended further.
#[derive(Clone, Debug, PartialEq)]
pub enum ExtensionLimit {
    PromisedTo { sandbox: String, owner: String },
    UserLimit { gpus: u32, sandboxes: u32 },
    NamespaceLimit { gpus: u32 },
    WeeklyHours { hours: u32 },
    WeekUnread,
    EndRequested,
    Workspace,
    Maintenance { node: String },
    NodeUnavailable { node: String },
    Ceiling,
    PoolDeleted,
    PoolMaximum(Span),
}

/// An [`ExtensionLimit`] as the condition LeaseGranted keeps it.
#[derive(Clone, Debug, PartialEq)]
pub struct Shortfall {
    pub reason: String,
    pub message: String,
}

impl Status {
    /// The same in another state.
    pub fn entering(&self, state: State) -> Self {
        Self {
            state,
            observed_generation: self.observed_generation,
            delay: self.delay.clone(),
            shortfall: self.shortfall.clone(),
            change: self.change.clone(),
            promotion: self.promotion.clone(),
            end_request: self.end_request.clone(),
            maintenance: self.maintenance.clone(),
            root_not_kept: self.root_not_kept.clone(),
            is_usage_recorded: self.is_usage_recorded,
        }
    }
}

impl State {
    pub fn phase(&self) -> Option<Phase> {
        match self {
            Self::New => None,
            Self::Queued { .. } => Some(Phase::Queued),
            Self::Starting { .. } => Some(Phase::Starting),
            Self::Running { .. } => Some(Phase::Running),
            Self::Ending { .. } => Some(Phase::Ending),
            Self::Ended { .. } => Some(Phase::Ended),
        }
    }

    /// Whether it has its GPUs.
    pub fn holds(&self) -> bool {
        self.phase().is_some_and(Phase::holds)
    }

    pub fn grant(&self) -> Option<&Grant> {
        match self {
            Self::New | Self::Queued { .. } => None,
            Self::Starting { grant, .. }
            | Self::Running { grant, .. }
            | Self::Ending { grant, .. } => Some(grant),
            Self::Ended { grant, .. } => grant.as_ref(),
        }
    }

    pub fn booking(&self) -> Option<&Booking> {
        match self {
            Self::Queued {
                place: Place::Promised(booking),
                ..
            } => Some(booking),
            _ => self.grant().map(|grant| &grant.booking),
        }
    }

    /// What was last seen of the guest of a lease that is not over.
    pub fn guest(&self) -> Option<&GuestState> {
        match self {
            Self::Starting { guest, .. } | Self::Running { guest, .. } => Some(guest),
            _ => None,
        }
    }

    /// Unknown unless it is Running.
    pub fn activity(&self) -> Use {
        match self {
            Self::Running { grant, .. } => grant.activity.state,
            _ => Use::Unknown,
        }
    }

    pub fn end(&self) -> Option<&End> {
        match self {
            Self::Ending { end, .. } | Self::Ended { end, .. } => Some(end),
            _ => None,
        }
    }

    pub fn departure(&self) -> Option<&Departure> {
        match self {
            Self::Ending { departure, .. } => Some(departure),
            _ => None,
        }
    }

    pub fn started_at(&self) -> Option<Time> {
        match self {
            Self::Running { started_at, .. } => Some(*started_at),
            _ => self.end()?.started_at,
        }
    }

    pub fn expected_start(&self) -> Option<Time> {
        match self {
            Self::Queued { wait, .. } => wait.expected,
            _ => None,
        }
    }

    pub fn lost_promise(&self) -> Option<Time> {
        match self {
            Self::Queued {
                place: Place::Unplaced { lost_promise },
                ..
            } => *lost_promise,
            _ => None,
        }
    }
}

impl WaitReason {
    pub const ALL: [Self; 11] = [
        Self::NotBefore,
        Self::OutsideHours,
        Self::UserLimit,
        Self::NamespaceLimit,
        Self::Maintenance,
        Self::Workspace,
        Self::Gpus,
        Self::CpusOrMemory,
        Self::HandOver,
        Self::NoCapacity,
        Self::StatusNotStored,
    ];

    /// As `status.reason` has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::NotBefore => "NotBefore",
            Self::OutsideHours => "OutsideHours",
            Self::UserLimit => "UserLimit",
            Self::NamespaceLimit => "NamespaceLimit",
            Self::Maintenance => "Maintenance",
            Self::Workspace => "WaitingForWorkspace",
            Self::Gpus => "WaitingForGPUs",
            Self::CpusOrMemory => "WaitingForMemory",
            Self::HandOver => "HandOver",
            Self::NoCapacity => "NoCapacity",
            Self::StatusNotStored => "StatusNotStored",
        }
    }
}

impl EndReason {
    pub const EXPIRED: &str = "Expired";
    pub const DELETED: &str = "Deleted";
    pub const REQUESTED: &str = "EndRequested";
    pub const IDLE: &str = "Idle";
    pub const REFUSED: &str = "Refused";
    pub const START_FAILED: &str = "StartFailed";
    pub const ALREADY_ENDED: &str = "AlreadyEnded";

    /// As `status.reason`, an Event and the metrics have it.
    pub fn name(&self) -> &str {
        match self {
            Self::Expired => Self::EXPIRED,
            Self::Deleted { .. } => Self::DELETED,
            Self::Requested(_) => Self::REQUESTED,
            Self::Idle => Self::IDLE,
            Self::Refused(_) => Self::REFUSED,
            Self::StartFailed(_) => Self::START_FAILED,
            Self::AlreadyEnded => Self::ALREADY_ENDED,
            Self::Unknown { name, .. } => name,
        }
    }
}
