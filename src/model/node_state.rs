//! Where a node is in its life. `policy::node` draws how one state leads to the next.

use super::wording;
use crate::api::{Drain, GpuNodeStatus, NodePhase};

#[derive(Clone, Debug, PartialEq)]
pub enum NodeState {
    /// The controller has not answered yet.
    New,
    /// Only an agent can check its GPUs between leases.
    Ready {
        has_agent: bool,
    },
    Quarantined {
        reason: String,
    },
    /// `None` while it is still being closed to new bookings.
    Draining(Option<Drain>),
    Converting {
        step: String,
    },
    Recycling {
        step: String,
    },
    /// It waits for an administrator.
    Blocked {
        why: String,
    },
    /// Its GPUs serve containers.
    Container,
}

impl NodeState {
    pub fn read(status: &GpuNodeStatus) -> Self {
        let message = status.message.clone();
        match status.phase {
            None => Self::New,
            Some(NodePhase::Ready) => Self::Ready {
                has_agent: status.reported_at.is_some(),
            },
            Some(NodePhase::Quarantined) => Self::Quarantined { reason: message },
            Some(NodePhase::Draining) => Self::Draining(status.drain),
            Some(NodePhase::Converting) => Self::Converting { step: message },
            Some(NodePhase::Recycling) => Self::Recycling { step: message },
            Some(NodePhase::Blocked) => Self::Blocked { why: message },
            Some(NodePhase::Container) => Self::Container,
        }
    }

    pub fn write(&self, status: GpuNodeStatus) -> GpuNodeStatus {
        let drain = match self {
            Self::Draining(drain) => *drain,
            _ => None,
        };
        GpuNodeStatus {
            phase: self.phase(),
            message: wording::node(self, wording::utc),
            drain,
            ..status
        }
    }

    pub fn phase(&self) -> Option<NodePhase> {
        match self {
            Self::New => None,
            Self::Ready { .. } => Some(NodePhase::Ready),
            Self::Quarantined { .. } => Some(NodePhase::Quarantined),
            Self::Draining(_) => Some(NodePhase::Draining),
            Self::Converting { .. } => Some(NodePhase::Converting),
            Self::Recycling { .. } => Some(NodePhase::Recycling),
            Self::Blocked { .. } => Some(NodePhase::Blocked),
            Self::Container => Some(NodePhase::Container),
        }
    }

    /// Whether the controller has nothing more to do for it.
    pub fn is_at_rest(&self) -> bool {
        matches!(
            self,
            Self::Ready { .. } | Self::Quarantined { .. } | Self::Container
        )
    }

    pub fn recycling(step: impl Into<String>) -> Self {
        Self::Recycling { step: step.into() }
    }

    pub fn blocked(why: impl Into<String>) -> Self {
        Self::Blocked { why: why.into() }
    }
}

/// Whether a host's driver is one that hands a device to a hypervisor.
pub fn is_vfio(driver: &str) -> bool {
    driver == "vfio-pci" || driver.ends_with("_vfio_pci")
}
