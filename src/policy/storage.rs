//! The limit on the size of all of one person's workspaces and kept root disks.

use kube::ResourceExt;

use crate::api::{
    Booking, ConditionValue, ObjectKey, SIZED, SandboxPool, Size, Time, Workspace, WorkspaceStatus,
    set_condition,
};
use crate::model::Refusal;

/// What one workspace takes.
#[derive(Clone, Copy)]
pub struct Need {
    pub size: Size,
    /// For the root disk that is kept with it.
    pub root: Size,
}

impl Need {
    pub fn of(booking: &Booking) -> Option<Self> {
        Some(Self {
            size: booking.workspace.as_ref()?.size?,
            root: if booking.keeps_root() {
                booking.disk
            } else {
                Size(0)
            },
        })
    }

    pub fn is_met_by(self, workspace: &Workspace) -> bool {
        workspace.granted_size() >= Some(self.size) && workspace.root_size() >= self.root
    }
}

/// Whether the workspace `key` of `owner` may have what it needs. One that has it already keeps it, whatever the limit.
pub fn check<'a>(
    pool: &SandboxPool,
    owner: &str,
    key: &ObjectKey,
    mut need: Need,
    workspaces: impl Iterator<Item = &'a Workspace>,
) -> Result<(), Refusal> {
    let Some(limit) = pool.spec.limits.of(owner, &key.namespace).storage else {
        return Ok(());
    };
    let mut used = Size(0);
    // One that is deleted stays for as long as a sandbox names it.
    let is_going = |workspace: &Workspace| {
        workspace.is_deleted()
            && workspace
                .status
                .as_ref()
                .is_none_or(|status| status.in_use_by.is_none())
    };
    for workspace in
        workspaces.filter(|workspace| workspace.spec.owner == owner && !is_going(workspace))
    {
        let other = ObjectKey::of(workspace);
        if other == *key && need.is_met_by(workspace) {
            return Ok(());
        } else if other == *key {
            need.root = need.root.max(workspace.root_size());
        } else if pool.serves(&other.namespace) {
            used.0 +=
                workspace.granted_size().unwrap_or(workspace.spec.size).0 + workspace.root_size().0;
        }
    }
    let asked = Size(need.size.0 + need.root.0);
    if used.0 + asked.0 <= limit.0 {
        return Ok(());
    }
    Err(Refusal::OverStorageLimit {
        pool: pool.name_any(),
        limit,
        used,
        asked,
    })
}

const OVER_LIMIT: &str = "OverLimit";

/// The size that a workspace may have, and why that is less than its spec asks.
pub struct Allowance {
    pub size: Size,
    /// For a root disk that a new request will keep.
    pub root: Size,
    pub refusal: Option<Refusal>,
}

impl Allowance {
    pub fn whole(need: Need) -> Self {
        Self {
            size: need.size,
            root: need.root,
            refusal: None,
        }
    }

    pub fn of<'a>(
        workspace: &Workspace,
        pool: Option<&SandboxPool>,
        all: impl Iterator<Item = &'a Workspace>,
    ) -> Self {
        let asked = workspace.spec.size;
        let granted = workspace.granted_size();
        let refusal = pool.and_then(|pool| {
            check(
                pool,
                &workspace.spec.owner,
                &ObjectKey::of(workspace),
                Need {
                    size: asked,
                    root: Size(0),
                },
                all,
            )
            .err()
        });
        let size = if refusal.is_some() {
            granted.unwrap_or_default()
        } else {
            asked
        };
        Self {
            size,
            root: Size(0),
            refusal,
        }
    }

    pub fn write(&self, status: &mut WorkspaceStatus, now: Time) {
        status.granted_size = Some(self.size);
        if self.root > Size(0) {
            status.root_size = status.root_size.max(Some(self.root));
        }
        match &self.refusal {
            Some(refusal) => {
                let verdict = ConditionValue::no(OVER_LIMIT, refusal.to_string());
                set_condition(
                    &mut status.conditions,
                    SIZED,
                    verdict,
                    status.observed_generation,
                    now,
                );
            }
            None => status
                .conditions
                .retain(|condition| condition.reason != OVER_LIMIT),
        }
    }
}
