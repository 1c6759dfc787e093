//! A workspace that was made for a request which never ran goes with it.
//!
//! Its mark names each lease before that lease's guest is made, and comes off unless that guest is known never to have run.

use std::sync::Arc;

use kube::ResourceExt;

use super::leader::Leader;
use super::workers::Next;
use super::workspaces::is_named_now;
use crate::api::{Blank, Span, Time, Workspace};
use crate::error::Result;
use crate::model::Granted;
use crate::policy::workspace::still_blank;

/// A volume takes a while to go, during which another try under the same name would be refused.
const TIME_TO_TRY_AGAIN: Span = Span::minutes(10);

pub async fn mark(
    leader: &Leader,
    workspace: &Arc<Workspace>,
    blank: Option<Blank>,
) -> Result<Arc<Workspace>> {
    let mut marked = Workspace::clone(workspace);
    marked.status.get_or_insert_default().blank = blank;
    leader.workspaces.update_status(workspace, marked).await
}

/// A volume can be older than its Workspace, as after a restore.
async fn has_older_volume(leader: &Leader, workspace: &Workspace, blank: &Blank) -> Result<bool> {
    for runtime in leader.runtimes.all().filter(|_| !blank.has_volume) {
        if runtime.has_volume(workspace).await? {
            return Ok(true);
        }
    }
    Ok(false)
}

pub async fn before_boot(leader: &Leader, granted: &Granted<'_>) -> Result<()> {
    let Some(key) = granted.workspace_key() else {
        return Ok(());
    };
    let is_unmarked = |workspace: &Arc<Workspace>| {
        workspace
            .blank()
            .is_some_and(|blank| blank.lease_id.as_ref() != Some(&granted.lease.id))
    };
    if !leader
        .workspaces
        .get(&key)
        .as_ref()
        .is_some_and(is_unmarked)
    {
        return Ok(());
    }
    let _lock = leader.workspace_locks.take(&key).await;
    let Some(workspace) = leader.workspaces.get(&key).filter(is_unmarked) else {
        return Ok(());
    };
    let before = workspace.blank().cloned().unwrap_or_default();
    let is_blank =
        before.lease_id.is_none() && !has_older_volume(leader, &workspace, &before).await?;
    let blank = is_blank.then(|| Blank {
        lease_id: Some(granted.lease.id.clone()),
        has_volume: true,
    });
    mark(leader, &workspace, blank).await.map(drop)
}

/// One from before this leader's term may have had a guest that ran while nobody watched.
pub async fn review(leader: &Leader, workspace: Arc<Workspace>) -> Result<Arc<Workspace>> {
    let Some(blank) = workspace.blank() else {
        return Ok(workspace);
    };
    let is_unwatched = blank.lease_id.is_some()
        && workspace
            .creation_timestamp()
            .is_none_or(|time| Time::from(time.0) < leader.since);
    let blank = still_blank(blank, leader.sandboxes.all().iter().map(Arc::as_ref))
        .filter(|_| !is_unwatched);
    mark(leader, &workspace, blank).await
}

/// For one that no sandbox names. `None` if it is not blank.
pub async fn remove_if_blank(leader: &Leader, workspace: &Arc<Workspace>) -> Result<Option<Next>> {
    let unused_since = workspace
        .status
        .as_ref()
        .and_then(|status| status.unused_since);
    let blank = workspace.blank().filter(|blank| blank.lease_id.is_none());
    let Some((blank, since)) = blank.zip(unused_since) else {
        return Ok(None);
    };
    let left = (since + TIME_TO_TRY_AGAIN).remaining();
    if blank.has_volume && !left.is_zero() {
        return Ok(Some(Next::After(left)));
    } else if has_older_volume(leader, workspace, blank).await? {
        return mark(leader, workspace, None).await.map(|_| None);
    } else if is_named_now(leader, workspace).await? {
        return Ok(None);
    }
    // With nothing to clean up it goes at once, so that no new request finds it half gone.
    let workspace = match blank.has_volume {
        true => workspace.clone(),
        false => leader.workspaces.remove_finalizer(workspace).await?,
    };
    leader
        .workspaces
        .delete(&workspace)
        .await
        .map(|()| Some(Next::IDLE))
}
