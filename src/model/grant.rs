//! What names a grant, and the copy of it that is kept with its guest.

use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};

use super::{Grant, Sandbox};
use crate::api::{Booking, KeptRoot, ObjectKey, SandboxResource, SandboxSpec, SandboxStatus};
use crate::error::{Error, Result};

/// Names all that is made for one grant.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Lease {
    pub key: ObjectKey,
    pub id: String,
}

impl Lease {
    pub fn of(sandbox: &Sandbox) -> Option<Self> {
        let id = sandbox.state().grant()?.id.clone();
        Some(Self {
            key: sandbox.key(),
            id,
        })
    }

    /// The serial number of its seed disk, by which a root disk that has seen an earlier lease knows a new one.
    pub fn serial(&self) -> String {
        format!("lease-{:.14}", self.id)
    }

    pub fn is_of(&self, sandbox: &Sandbox) -> bool {
        sandbox
            .state()
            .grant()
            .is_some_and(|grant| grant.id == self.id)
            && sandbox.key() == self.key
    }
}

/// A sandbox that is known to have been granted.
#[derive(Clone)]
pub struct Granted<'a> {
    pub sandbox: &'a Sandbox,
    pub grant: &'a Grant,
    pub booking: &'a Booking,
    pub lease: Lease,
}

impl<'a> Granted<'a> {
    pub fn of(sandbox: &'a Sandbox) -> Result<Self> {
        let key = sandbox.key();
        match sandbox.state().grant() {
            Some(grant) => Ok(Self {
                sandbox,
                grant,
                booking: &grant.booking,
                lease: Lease {
                    key,
                    id: grant.id.clone(),
                },
            }),
            None => Err(Error::new(format!("{} has not started", key.name))),
        }
    }

    /// Names what writes its console's log just now.
    pub fn hypervisor(&self) -> String {
        format!(
            "{} {}",
            self.lease.id,
            self.grant.pod.as_deref().unwrap_or_default()
        )
    }

    /// Whether to start its guest unasked. Once it has run, only its owner starts it again.
    pub fn awaits_first_boot(&self) -> bool {
        self.grant.booted_at.is_none() && self.sandbox.state().started_at().is_none()
    }

    pub fn workspace_key(&self) -> Option<ObjectKey> {
        Some(ObjectKey {
            name: self.booking.workspace.as_ref()?.name.clone(),
            ..self.lease.key.clone()
        })
    }

    /// The record of its own root disk, which its runtime knows as `id`.
    pub fn as_kept_root(&self, id: String) -> KeptRoot {
        KeptRoot {
            id,
            image: self.booking.image.clone(),
            size: self.booking.disk,
            driver: self.booking.installed_driver(),
            since: self.booking.from,
        }
    }

    /// Without what changes often, since each change is a write.
    pub fn mirror(&self) -> Mirror {
        let status = SandboxStatus {
            message: String::new(),
            detail: None,
            conditions: Vec::new(),
            pod: None,
            warned_at: None,
            activity: None,
            maintenance: None,
            ..self.sandbox.stored_status().cloned().unwrap_or_default()
        };
        Mirror {
            key: self.lease.key.clone(),
            owner: self.sandbox.spec.owner.clone(),
            status,
        }
    }
}

/// The copy of a grant that is kept with its VM, for a Sandbox that is missing or is restored without its status.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mirror {
    key: ObjectKey,
    owner: String,
    status: SandboxStatus,
}

impl Mirror {
    /// The Sandbox that its guest would have. It has no uid, and is never stored.
    pub fn sandbox(self) -> Option<Sandbox> {
        let workspace = self.status.booking.as_ref()?.workspace.clone();
        let resource = SandboxResource {
            metadata: ObjectMeta {
                name: Some(self.key.name),
                namespace: Some(self.key.namespace),
                ..ObjectMeta::default()
            },
            spec: SandboxSpec {
                owner: self.owner,
                workspace,
                ..SandboxSpec::default()
            },
            status: Some(self.status),
        };
        Sandbox::try_from(resource).ok().filter(Sandbox::holds)
    }
}
