//! Seeing to it that a lease boots the root disk that it has asked for, and keeps it.

use std::sync::Arc;

use super::leader::Leader;
use crate::api::{KeptRoot, Workspace};
use crate::error::{Error, Result};
use crate::model::{Granted, GuestState, Refusal, Sandbox, State, Unsupported};
use crate::policy::kept_root;
use crate::runtime::Runtime;

fn workspace_of(leader: &Leader, granted: &Granted) -> Result<Arc<Workspace>> {
    let found = granted
        .workspace_key()
        .and_then(|key| leader.workspaces.get(&key));
    found.ok_or_else(|| Error::new("its workspace is not there yet"))
}

enum Found {
    None,
    /// It was to make way, and has not quite gone.
    Going,
    Kept(Box<KeptRoot>),
}

/// The runtime's own word, since the lease before may have kept its root disk a moment ago.
async fn find(
    runtime: &dyn Runtime,
    granted: &Granted<'_>,
    workspace: &Workspace,
) -> Result<Found> {
    let Some(root) = runtime.kept_root(workspace).await? else {
        return Ok(Found::None);
    };
    let makes_way = kept_root::is_replaced(&root, &granted.sandbox.spec)
        || workspace.spec.discard_root.as_ref() == Some(&root.id);
    Ok(if !makes_way {
        Found::Kept(root.into())
    } else if runtime.remove_root(workspace).await? {
        tracing::info!(audit = true, event = "RootDeleted", sandbox = %granted.lease.key, owner = workspace.spec.owner, "its owner asked for another");
        Found::None
    } else {
        Found::Going
    })
}

/// What holds back a guest that has not booted yet.
pub async fn before_boot(leader: &Leader, granted: &Granted<'_>) -> Result<Option<GuestState>> {
    if !granted.booking.keeps_root() || !granted.awaits_first_boot() {
        return Ok(None);
    }
    let runtime = leader.runtimes.get(granted.booking.runtime)?;
    Ok(
        match find(runtime, granted, &*workspace_of(leader, granted)?).await? {
            Found::None => None,
            Found::Going => Some(GuestState::Pending(
                "the old root disk is being deleted".into(),
            )),
            Found::Kept(root) => kept_root::check_suits(&root, &granted.sandbox.spec)
                .err()
                .map(|refusal| GuestState::Failed(refusal.for_status())),
        },
    )
}

/// For a sandbox whose owner has switched `keepRoot` on during its lease.
pub async fn switch_on(leader: &Leader, sandbox: &Arc<Sandbox>) -> Result<Arc<Sandbox>> {
    let mut status = sandbox.status().clone();
    let State::Running { grant, .. } = &mut status.state else {
        return Ok(sandbox.clone());
    };
    if !sandbox.spec.keeps_root() || grant.booking.keeps_root() {
        return Ok(sandbox.clone());
    }
    status.root_not_kept = match keep(leader, &Granted::of(sandbox)?).await {
        Ok(()) => {
            grant.booking.workspace.get_or_insert_default().keep_root = Some(true);
            None
        }
        Err(error)
            if error.find::<Refusal>().is_some() || error.find::<Unsupported>().is_some() =>
        {
            Some(error.explain_with_hint())
        }
        Err(error) => return Err(error),
    };
    leader.sandboxes.set_status(sandbox, status).await
}

async fn keep(leader: &Leader, granted: &Granted<'_>) -> Result<()> {
    let runtime = leader.runtimes.get(granted.booking.runtime)?;
    let mut workspace = Workspace::clone(&*workspace_of(leader, granted)?);
    let _lock = leader
        .workspace_locks
        .take_for_growth(&workspace.spec.owner)
        .await;
    let root = runtime.kept_root(&workspace).await?;
    // An earlier try may have kept it, and failed to say so.
    if root
        .as_ref()
        .is_some_and(|root| root.since == granted.booking.from)
    {
        return Ok(());
    }
    workspace.status.get_or_insert_default().root = root;
    let pool = leader.pools.named(&granted.booking.pool);
    kept_root::check_switching_on(
        &granted.sandbox.spec,
        granted.booking,
        pool.as_deref(),
        Some(&workspace),
        leader.workspaces.all().iter().map(Arc::as_ref),
    )?;
    match find(runtime, granted, &workspace).await? {
        Found::None => runtime.keep_root(granted).await,
        Found::Going | Found::Kept(_) => Err(Error::new("the old root disk is being deleted")),
    }
}
