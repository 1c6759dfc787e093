//! Whether a guest is in use, and what it and the controller tell each other.

use serde::Deserialize;

use crate::api::{ActivityState, ActivityStatus, Span, Time};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Activity {
    pub state: Use,
    /// Since when time is counted towards `state`.
    pub since: Time,
    /// Before `since`.
    pub totals: Totals,
    pub notice: Option<IdleNotice>,
    /// As asked for inside the guest.
    pub kept_until: Option<Time>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Use {
    /// Never taken for idle: a hung or debugged kernel is normal here.
    #[default]
    Unknown,
    Busy,
    Idle {
        last_active: Time,
        reclaim_at: Option<Time>,
    },
}

/// The rest of a lease's time is unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    pub busy: Span,
    pub idle: Span,
}

/// The last that its owner was given.
#[derive(Clone, Debug, PartialEq)]
pub struct IdleNotice {
    pub at: Time,
    /// From `wording`. Empty: nobody.
    pub waiting: String,
}

/// A guest's answer. Its owner is root there, so it may be made up.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub struct Report {
    /// Seconds since `signal`.
    pub quiet: u32,
    pub signal: Signal,
    /// Seconds that are left of a `glovebox keep` in the guest.
    pub keep: u32,
    /// Absent where nothing has been set up since it booted.
    #[serde(default, rename = "setUp")]
    pub set_up: Option<SetUpReport>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SetUpReport {
    Running,
    /// That many seconds ago.
    Ended(u32),
}

/// The last sign of use.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Signal {
    Boot,
    Gpu,
    Cpu,
    Disk,
    Network,
    Terminal,
    File,
    /// The guest could not tell: it was stopped, or a GPU in use could not be read.
    Unknown,
}

/// What a guest is told of its lease.
#[derive(Clone, Debug, PartialEq)]
pub struct Briefing {
    pub ends_at: Time,
    /// How long before that it warns its terminals.
    pub warn_before: Vec<Span>,
    /// How long before that it runs its owner's hooks.
    pub hooks_before: Span,
    /// When its owner was told of the idleness that it is in.
    pub notified_at: Option<Time>,
    pub reclaim_at: Option<Time>,
}

impl Use {
    pub fn stored(self) -> ActivityState {
        match self {
            Self::Unknown => ActivityState::Unknown,
            Self::Busy => ActivityState::Busy,
            Self::Idle { .. } => ActivityState::Idle,
        }
    }

    pub fn is_unknown(self) -> bool {
        self == Self::Unknown
    }

    pub fn idle_since(self) -> Option<Time> {
        match self {
            Self::Idle { last_active, .. } => Some(last_active),
            _ => None,
        }
    }

    pub fn reclaim_at(self) -> Option<Time> {
        match self {
            Self::Idle { reclaim_at, .. } => reclaim_at,
            _ => None,
        }
    }
}

impl Activity {
    /// With the present state counted until `time`.
    pub fn totals_at(&self, time: Time) -> Totals {
        let passed = (time - self.since).max(Span(0));
        let Totals { busy, idle } = self.totals;
        match self.state {
            Use::Unknown => self.totals,
            Use::Busy => Totals {
                busy: busy + passed,
                idle,
            },
            Use::Idle { .. } => Totals {
                busy,
                idle: idle + passed,
            },
        }
    }

    pub(super) fn read(stored: ActivityStatus) -> Self {
        let state = match stored.state {
            ActivityState::Unknown => Use::Unknown,
            ActivityState::Busy => Use::Busy,
            ActivityState::Idle => Use::Idle {
                last_active: stored.idle_since.unwrap_or(stored.since),
                reclaim_at: stored.reclaim_at,
            },
        };
        Self {
            state,
            since: stored.since,
            totals: Totals {
                busy: stored.busy,
                idle: stored.idle,
            },
            notice: stored.notified_at.map(|at| IdleNotice {
                at,
                waiting: stored.waiting,
            }),
            kept_until: stored.kept_until,
        }
    }

    /// `None` for a guest that has never answered.
    pub(super) fn write(&self) -> Option<ActivityStatus> {
        let notice = self.notice.clone();
        (*self != Self::default()).then(|| ActivityStatus {
            state: self.state.stored(),
            since: self.since,
            busy: self.totals.busy,
            idle: self.totals.idle,
            idle_since: self.state.idle_since(),
            notified_at: notice.as_ref().map(|notice| notice.at),
            waiting: notice.map(|notice| notice.waiting).unwrap_or_default(),
            reclaim_at: self.state.reclaim_at(),
            kept_until: self.kept_until,
        })
    }
}
