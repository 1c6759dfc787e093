//! What names a grant, and the copy of it that is kept with its guest.

use serde::{Deserialize, Serialize};

use crate::api::{Booking, ObjectKey, Sandbox, SandboxStatus, Time};
use crate::error::{Error, Result};

/// Names all that is made for one grant. No other grant has its id, not even one to the same sandbox.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Lease {
    pub key: ObjectKey,
    pub id: String,
}

impl Lease {
    pub fn of(sandbox: &Sandbox) -> Option<Self> {
        Some(Self {
            key: sandbox.key(),
            id: sandbox.status.as_ref()?.lease_id.clone()?,
        })
    }
}

/// A sandbox that has been granted, with the parts of its status that this implies.
#[derive(Clone)]
pub struct Granted<'a> {
    pub sandbox: &'a Sandbox,
    pub status: &'a SandboxStatus,
    pub booking: &'a Booking,
    pub lease: Lease,
}

impl<'a> Granted<'a> {
    pub fn of(sandbox: &'a Sandbox) -> Result<Self> {
        match (&sandbox.status, sandbox.booking(), Lease::of(sandbox)) {
            (Some(status), Some(booking), Some(lease)) => Ok(Self {
                sandbox,
                status,
                booking,
                lease,
            }),
            _ => Err(Error::new(format!(
                "{} has not started",
                sandbox.key().name
            ))),
        }
    }

    /// Whether to start its guest unasked. Once it has run, only its owner starts it again.
    pub fn awaits_first_boot(&self) -> bool {
        self.status.booted_at.is_none() && self.status.started_at.is_none()
    }

    pub fn mirror(&self) -> Mirror {
        let status = self.status.clone();
        let status = SandboxStatus {
            message: String::new(),
            conditions: Vec::new(),
            pod: None,
            warned_at: None,
            ..status
        };
        Mirror {
            key: self.lease.key.clone(),
            owner: self.sandbox.spec.owner.clone(),
            status,
        }
    }
}

/// The copy of a grant that is kept with its VM, for a Sandbox that is restored without its status.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mirror {
    pub key: ObjectKey,
    pub owner: String,
    pub status: SandboxStatus,
}

impl Mirror {
    /// Whether it is of a guest called `key` that has run, and whose time is not up.
    pub fn is_running(&self, key: &ObjectKey, now: Time) -> bool {
        self.key == *key && self.status.booted_at.is_some() && self.status.expires_at > Some(now)
    }
}
