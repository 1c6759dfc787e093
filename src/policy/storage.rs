//! The limit on the size of all of one person's workspaces.

use kube::ResourceExt;

use crate::api::{
    ConditionValue, ObjectKey, SIZED, SandboxPool, Size, Time, Workspace, WorkspaceStatus,
    set_condition,
};
use crate::model::Refusal;

/// Whether the workspace `key` of `owner` may have `size`. One that has it already keeps it, whatever the limit.
pub fn check<'a>(
    pool: &SandboxPool,
    owner: &str,
    key: &ObjectKey,
    size: Size,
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
        if other == *key && workspace.granted_size() >= Some(size) {
            return Ok(());
        } else if other != *key && pool.serves(&other.namespace) {
            used.0 += workspace.granted_size().unwrap_or(workspace.spec.size).0;
        }
    }
    if used.0 + size.0 <= limit.0 {
        return Ok(());
    }
    Err(Refusal::OverStorageLimit {
        pool: pool.name_any(),
        limit,
        used,
        asked: size,
    })
}

const OVER_LIMIT: &str = "OverLimit";

/// The size that a workspace may have, and why that is less than its spec asks.
pub struct Allowance {
    pub size: Size,
    pub refusal: Option<Refusal>,
}

impl Allowance {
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
                asked,
                all,
            )
            .err()
        });
        let size = if refusal.is_some() {
            granted.unwrap_or_default()
        } else {
            asked
        };
        Self { size, refusal }
    }

    pub fn write(&self, status: &mut WorkspaceStatus, now: Time) {
        status.granted_size = Some(self.size);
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
