//! The sentences for what is in a sandbox's way: why it waits, why its promise moved, and why it gets no more time.

use std::fmt;

use super::{because, describe_gpus};
use crate::api::{Booking, Span, Time, UserLimits};
use crate::model::{ExtensionLimit, LostCapacity, Shortfall, Wait, WaitReason};
use crate::text::count;

impl Wait {
    /// The expected start, if it says more than the promise does.
    pub fn guess_before(&self, promised: Time) -> Option<Time> {
        self.expected
            .filter(|&expected| promised - expected >= Span::minutes(2))
    }

    /// `is_tied` says that its workspace keeps it from some of the pool's nodes.
    pub fn new(reason: WaitReason, booking: &Booking, limits: &UserLimits, is_tied: bool) -> Self {
        let workspace = booking
            .workspace
            .as_ref()
            .map_or("", |workspace| &workspace.name);
        let there = if is_tied {
            format!(
                " on {}, since its workspace is tied to that node",
                booking.node
            )
        } else {
            String::new()
        };
        let message = match reason {
            WaitReason::NotBefore => "booked ahead".into(),
            WaitReason::Gpus => format!(
                "waiting for {}{there}",
                describe_gpus(booking.gpus, &booking.model)
            ),
            WaitReason::CpusOrMemory => format!("waiting for CPUs and memory{there}"),
            WaitReason::Workspace => {
                format!("waiting for the workspace {workspace}, which another sandbox has")
            }
            WaitReason::HandOver => format!("waiting for the last guest to leave {}", booking.node),
            WaitReason::UserLimit => format!(
                "waiting for its owner's other leases, since each user may have {} and {} at once",
                count(limits.gpus, "GPU"),
                count(limits.sandboxes, "sandbox")
            ),
            WaitReason::NamespaceLimit => format!(
                "waiting for its namespace's other leases, since that may have {} at once",
                count(limits.namespace_gpus.unwrap_or_default(), "GPU")
            ),
            WaitReason::OutsideHours => "waiting for the hours in which it may start".into(),
            WaitReason::Maintenance => {
                "waiting for maintenance to pass, since it would not end before that".into()
            }
            WaitReason::NoCapacity if is_tied => format!(
                "no start can be promised: the workspace {workspace} is tied to a node that cannot take it now"
            ),
            WaitReason::NoCapacity => {
                return Self::no_capacity(
                    "the nodes that could take it are unavailable, or used by other pods",
                );
            }
            WaitReason::StatusNotStored => return Self::status_not_stored(),
        };
        Self {
            reason,
            message,
            expected: None,
        }
    }

    pub fn no_capacity(why: impl fmt::Display) -> Self {
        Self {
            reason: WaitReason::NoCapacity,
            message: format!("no start can be promised: {why}"),
            expected: None,
        }
    }

    pub fn for_a_closed_pool(why: impl fmt::Display) -> Self {
        Self {
            reason: WaitReason::NoCapacity,
            message: why.to_string(),
            expected: None,
        }
    }

    pub fn status_not_stored() -> Self {
        Self {
            reason: WaitReason::StatusNotStored,
            message: "the API server would not take its status when its turn came".into(),
            expected: None,
        }
    }
}

impl fmt::Display for LostCapacity {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::PoolDeleted { pool } => write!(f, "pool {pool} was deleted"),
            Self::NodeLeft { node } => write!(f, "node {node} has left the pool"),
            Self::NodeUnavailable { node, why } => write!(f, "node {node} is unavailable ({why})"),
            Self::NodeUnsuitable { node } => write!(
                f,
                "node {node} no longer suits its workspace, its kernel or its GPUs"
            ),
            Self::GpusGone { node } => write!(f, "node {node} no longer offers those GPUs"),
            Self::GpusMissing {
                node,
                offered,
                total,
            } => write!(f, "node {node} offers {offered} of its {total} GPUs"),
            Self::SlowDeparture { node } => {
                write!(f, "an earlier guest is slow to leave node {node}")
            }
            Self::ForeignPods { node, gpus } => write!(
                f,
                "pods that are not glovebox's hold {} on node {node}",
                count(*gpus, "GPU")
            ),
            Self::Maintenance { node, reason } => write!(
                f,
                "an administrator has booked node {node} for maintenance{}",
                because(reason)
            ),
            Self::Promotion { sandbox, reason } => write!(
                f,
                "an administrator has put {sandbox} first{}",
                because(reason)
            ),
            Self::OpenNetwork => {
                f.write_str("the pool starts no new guest while NetworkPolicies are not enforced")
            }
            Self::StartMissed => f.write_str("the controller could not start it on time"),
            Self::LessRoom => f.write_str("an earlier promise or another pod now needs its place"),
        }
    }
}

impl From<ExtensionLimit> for Shortfall {
    fn from(limit: ExtensionLimit) -> Self {
        let shortfall = |reason: &str, message: &str| Self {
            reason: reason.into(),
            message: message.into(),
        };
        match limit {
            ExtensionLimit::PromisedTo { sandbox, owner } => shortfall(
                "Promised",
                &format!("its place is then promised to {sandbox} ({owner})"),
            ),
            ExtensionLimit::UserLimit { gpus, sandboxes } => shortfall(
                "UserLimit",
                &format!(
                    "its owner would then hold more than the {} and {} that the pool allows",
                    count(gpus, "GPU"),
                    count(sandboxes, "sandbox")
                ),
            ),
            ExtensionLimit::NamespaceLimit { gpus } => shortfall(
                "NamespaceLimit",
                &format!(
                    "its namespace would then hold more than the {} that the pool allows",
                    count(gpus, "GPU")
                ),
            ),
            ExtensionLimit::WeeklyHours { hours } => shortfall(
                "WeeklyHours",
                &format!(
                    "its owner would then pass the pool's {} in seven days",
                    count(hours, "GPU-hour")
                ),
            ),
            ExtensionLimit::WeekUnread => shortfall(
                "WeekUnread",
                "the controller has not yet read how many GPU-hours its owner has used",
            ),
            ExtensionLimit::EndRequested => {
                shortfall("EndRequested", "it has been asked to end then")
            }
            ExtensionLimit::Maintenance { node } => shortfall(
                "Maintenance",
                &format!("node {node} is then booked for maintenance"),
            ),
            ExtensionLimit::Workspace => shortfall(
                "Workspace",
                "its workspace is then promised to another of its owner's sandboxes",
            ),
            ExtensionLimit::NodeUnavailable { node } => shortfall(
                "NodeUnavailable",
                &format!("node {node} takes no more bookings"),
            ),
            ExtensionLimit::Ceiling => shortfall(
                "Ceiling",
                "its pod has a deadline, which was fixed when it started",
            ),
            ExtensionLimit::PoolDeleted => shortfall("PoolDeleted", "its pool was deleted"),
            ExtensionLimit::PoolMaximum(max) => shortfall(
                "PoolMaximum",
                &format!("the pool allows leases up to {max}"),
            ),
        }
    }
}
