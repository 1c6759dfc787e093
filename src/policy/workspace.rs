//! Who has a workspace, and when it goes.

use kube::ResourceExt;

use crate::api::{
    Blank, Booking, ConditionValue, LastRequest, ObjectKey, Phase, Preset, RuntimeKind, SIZED,
    SandboxPool, SandboxSpec, Size, Span, Time, Workspace, WorkspaceRequest, WorkspaceStatus,
    set_condition,
};
use crate::error::Result;
use crate::model::{EndReason, Refusal, Sandbox, State, Volume};

/// Less would leave no room for the spare superblock that tells a damaged disk from a blank one.
const SMALLEST: Size = Size::gibibytes(1);

pub fn find<'a>(
    spec: &SandboxSpec,
    namespace: &str,
    workspaces: &'a [Workspace],
) -> Option<&'a Workspace> {
    let name = &spec.workspace.as_ref()?.name;
    let is_it = |workspace: &&Workspace| {
        workspace.metadata.name.as_ref() == Some(name)
            && workspace.metadata.namespace.as_deref() == Some(namespace)
    };
    workspaces.iter().find(is_it)
}

/// Those of `owner` that have been used, the last used first.
pub fn names_of<'a>(owner: &str, workspaces: impl Iterator<Item = &'a Workspace>) -> Vec<String> {
    let is_theirs = |workspace: &&Workspace| {
        let is_blank = workspace
            .blank()
            .is_some_and(|blank| blank.lease_id.is_none());
        workspace.spec.owner == owner && !workspace.is_deleted() && !is_blank
    };
    let mut own: Vec<_> = workspaces.filter(is_theirs).collect();
    own.sort_by_key(|workspace| workspace.status.as_ref()?.unused_since.map(|time| -time.0));
    own.into_iter().map(ResourceExt::name_any).collect()
}

/// What is known of a blank workspace, after a look at the sandboxes. Any doubt counts as use.
pub fn still_blank<'a>(
    blank: &Blank,
    mut sandboxes: impl Iterator<Item = &'a Sandbox>,
) -> Option<Blank> {
    let Some(id) = &blank.lease_id else {
        return Some(blank.clone());
    };
    let has_it = |sandbox: &&Sandbox| sandbox.state().grant().is_some_and(|grant| grant.id == *id);
    let sandbox = sandboxes
        .find(has_it)
        .filter(|sandbox| !sandbox.has_booted())?;
    match sandbox.state() {
        State::Starting { .. } => Some(blank.clone()),
        state if matches!(state.end()?.reason, EndReason::StartFailed(_)) => Some(Blank {
            lease_id: None,
            ..blank.clone()
        }),
        _ => None,
    }
}

/// The workspace that `spec` gets, with its size, or why it cannot have it.
pub fn resolve(
    spec: &SandboxSpec,
    found: Option<&Workspace>,
    pool: &SandboxPool,
) -> Result<Option<WorkspaceRequest>, Refusal> {
    let Some(wanted) = spec.workspace.clone() else {
        return Ok(None);
    };
    if pool
        .status
        .as_ref()
        .is_some_and(|status| !status.workspaces && !status.nodes.is_empty())
    {
        return Err(Refusal::NoWorkspaces {
            pool: pool.name_any(),
        });
    }
    if let Some(found) = found {
        check_usable(found, &spec.owner, pool.spec.runtime)?;
    }
    // A growth that was refused cannot be taken back, and must not keep its owner from their files.
    let present_size = |found: &Workspace| {
        found
            .granted_size()
            .filter(|&size| size > Size(0))
            .unwrap_or(found.spec.size)
    };
    let size = wanted
        .size
        .max(found.map(present_size))
        .unwrap_or(pool.spec.storage.workspace_size);
    if size < SMALLEST {
        return Err(Refusal::WorkspaceTooSmall {
            asked: size,
            least: SMALLEST,
        });
    }
    Ok(Some(WorkspaceRequest {
        size: Some(size),
        ..wanted
    }))
}

fn check_usable(found: &Workspace, owner: &str, runtime: RuntimeKind) -> Result<(), Refusal> {
    let workspace = found.name_any();
    let made_for = found.status.as_ref().and_then(|status| status.runtime);
    if found.spec.owner != owner {
        Err(Refusal::WorkspaceOfAnother {
            workspace,
            owner: found.spec.owner.clone(),
        })
    } else if found.is_deleted() {
        Err(Refusal::WorkspaceBeingDeleted { workspace })
    } else if let Some(runtime) = made_for.filter(|&made_for| made_for != runtime) {
        Err(Refusal::WorkspaceOfAnotherRuntime { workspace, runtime })
    } else {
        Ok(())
    }
}

/// The workspace that a sandbox names.
pub fn key_of(sandbox: &Sandbox) -> Option<ObjectKey> {
    let name = sandbox.spec.workspace.as_ref()?.name.clone();
    Some(ObjectKey {
        name,
        ..sandbox.key()
    })
}

/// The sandbox that has it, or else the first that waits for it. One not yet looked at counts too.
pub fn user<'a>(
    workspace: &Workspace,
    sandboxes: impl Iterator<Item = &'a Sandbox>,
) -> Option<&'a Sandbox> {
    let uses = |sandbox: &&Sandbox| {
        sandbox.phase() != Some(Phase::Ended)
            && (sandbox.spec.owner == workspace.spec.owner || sandbox.holds())
            && sandbox.metadata.namespace == workspace.metadata.namespace
            && sandbox.spec.workspace.as_ref().map(|wanted| &wanted.name)
                == workspace.metadata.name.as_ref()
    };
    sandboxes
        .filter(uses)
        .min_by_key(|sandbox| !sandbox.holds())
}

/// The pool of its user, or else the one that last served it, or else its namespace's first.
pub fn pool_of<'a>(
    workspace: &Workspace,
    user: Option<&Sandbox>,
    mut pools: impl Iterator<Item = &'a SandboxPool>,
) -> Option<&'a SandboxPool> {
    let last = workspace
        .status
        .as_ref()
        .and_then(|status| status.pool.as_ref());
    let name = user
        .and_then(Sandbox::booking)
        .map(|booking| &booking.pool)
        .or(last);
    let namespace = workspace.namespace().unwrap_or_default();
    pools.find(|pool| name.map_or(pool.serves(&namespace), |name| *name == pool.name_any()))
}

/// What `again` repeats of a sandbox.
pub fn last_request(sandbox: &Sandbox) -> LastRequest {
    let mut spec = Preset::of(&sandbox.spec);
    spec.lease.duration = sandbox.first_duration().or(spec.lease.duration);
    // A kept root disk stands for them, and may go before the request is repeated.
    if let Some(booking) = sandbox.booking().filter(|booking| booking.keeps_root()) {
        spec.image
            .get_or_insert_with(|| booking.image.as_asked_for());
        spec.disk.get_or_insert(booking.disk);
    }
    LastRequest {
        sandbox: sandbox.name_any(),
        at: sandbox
            .creation_timestamp()
            .map(|time| time.0.into())
            .unwrap_or_default(),
        spec,
        ssh_keys: sandbox.spec.ssh_keys.clone(),
        had_user_data: sandbox.spec.has_user_data(),
    }
}

/// That of the root disk that is kept, or that its user is going to keep.
fn root_size(status: &WorkspaceStatus, user: Option<&Sandbox>) -> Option<Size> {
    let coming = user.and_then(|user| match user.booking() {
        Some(booking) => booking.keeps_root().then_some(booking.disk),
        None => status.root_size.filter(|_| user.spec.keeps_root()),
    });
    status.root.as_ref().map(|root| root.size).max(coming)
}

/// `volume` is given only if it has just been looked at.
pub fn status<'a>(
    workspace: &Workspace,
    user: Option<&Sandbox>,
    pools: impl Iterator<Item = &'a SandboxPool>,
    volume: Option<Option<Volume>>,
    now: Time,
) -> WorkspaceStatus {
    let mut status = workspace.status.clone().unwrap_or_default();
    if let Some(booking) = user.and_then(Sandbox::booking) {
        status.pool = Some(booking.pool.clone());
        status.runtime = status.runtime.or(Some(booking.runtime));
    }
    status
        .owner
        .get_or_insert_with(|| workspace.spec.owner.clone());
    if let Some(user) =
        user.filter(|user| user.booking().is_some() && user.spec.owner == workspace.spec.owner)
    {
        status.last_request = Some(last_request(user));
    }
    let booted = user
        .filter(|user| user.has_booted())
        .and_then(Sandbox::booking);
    if let Some(root) = &mut status.root
        && let Some(driver) = booted
            .filter(|booking| booking.keeps_root())
            .and_then(Booking::installed_driver)
    {
        root.driver = Some(driver);
    }
    status.root_size = root_size(&status, user);
    let pool = pool_of(workspace, user, pools);
    // The first release stored only the date, which it had counted from then.
    let unused_since = status.unused_since.or(status
        .delete_after
        .zip(status.keep)
        .map(|(date, keep)| date - keep));
    let keep = pool.and_then(|pool| pool.spec.storage.keep_workspace);
    if keep != status.keep {
        status = WorkspaceStatus {
            keep,
            delete_after: None,
            warned_at: None,
            ..status
        };
    }
    status.in_use_by = user.map(ResourceExt::name_any);
    status.observed_generation = workspace.metadata.generation;
    match volume {
        Some(Some(Volume { nodes, shortfall })) => {
            status.nodes = nodes;
            let verdict = shortfall.map_or(ConditionValue::yes("Sized", ""), |why| {
                ConditionValue::no("TooSmall", why)
            });
            set_condition(
                &mut status.conditions,
                SIZED,
                verdict,
                workspace.metadata.generation,
                now,
            );
        }
        Some(None) => (status.nodes, status.conditions) = Default::default(),
        None => {}
    }
    status.node = status
        .nodes
        .first()
        .filter(|_| status.nodes.len() == 1)
        .cloned();
    if user.is_some() {
        return WorkspaceStatus {
            unused_since: None,
            delete_after: None,
            warned_at: None,
            ..status
        };
    }
    status.unused_since = Some(unused_since.unwrap_or(now).min(now));
    let Some(keep) = keep else {
        return WorkspaceStatus {
            delete_after: None,
            warned_at: None,
            ..status
        };
    };
    // From now, so that a time that has just been chosen takes nobody by surprise.
    let date = status.delete_after.get_or_insert(now + keep);
    let notice = Span(keep.0 / 2).min(Span::days(1));
    // However long the controller was down, the owner gets the whole of the notice.
    if status.warned_at.is_none() && now >= *date - notice {
        *date = (*date).max(now + notice);
        status.warned_at = Some(now);
    }
    status
}

pub fn is_due(status: &WorkspaceStatus, now: Time) -> bool {
    status.warned_at.is_some() && status.delete_after.is_some_and(|date| now >= date)
}
