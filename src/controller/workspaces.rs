//! Making, growing and deleting workspaces.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use kube::{Api, ResourceExt};
use tokio::sync::OwnedMutexGuard;
use tokio::time::{sleep, timeout};

use super::blank_workspaces;
use super::leader::Leader;
use super::workers::{Next, Trigger, Worker};
use crate::api::{
    Blank, Booking, FINALIZER, ObjectKey, SIZED, SandboxPool, Size, Time, Workspace, WorkspaceSpec,
};
use crate::error::{Context, Result};
use crate::host::download::fingerprint;
use crate::k8s::deadline::CALL_DEADLINE;
use crate::k8s::listing;
use crate::model::{Refusal, Sandbox};
use crate::policy::storage::{self, Allowance, Need};
use crate::policy::{kept_root, terms, workspace as rules};
use crate::sync::lock;
use crate::text::listed;

/// Between looks at a volume that is being bound, grown or deleted.
const VOLUME_PERIOD: Duration = Duration::from_secs(2);

/// Held to give a workspace to a sandbox and to delete it, so that no deletion can race a booking.
#[derive(Default)]
pub struct WorkspaceLocks(Mutex<BTreeMap<ObjectKey, Arc<tokio::sync::Mutex<()>>>>);

impl WorkspaceLocks {
    pub async fn take(&self, key: &ObjectKey) -> OwnedMutexGuard<()> {
        let own = {
            let mut all = lock(&self.0);
            all.retain(|_, held| Arc::strong_count(held) > 1);
            all.entry(key.clone()).or_default().clone()
        };
        own.lock_owned().await
    }

    /// So that two of one owner's workspaces do not both grow into the same room. It is taken after a workspace's own.
    pub async fn take_for_growth(&self, owner: &str) -> OwnedMutexGuard<()> {
        self.take(&ObjectKey::cluster_wide(owner)).await
    }
}

/// Makes or grows the workspace of a new request, unless that will be refused. The next round sees it as it is now.
/// Returns a refusal that the round would not come to by itself.
pub async fn provide_for_request(
    leader: &Leader,
    sandbox: &Sandbox,
    pools: &[SandboxPool],
) -> Result<Option<Refusal>> {
    let Some(key) = rules::key_of(sandbox) else {
        return Ok(None);
    };
    let _lock = leader.workspace_locks.take(&key).await;
    // Read afresh, since the owner may have deleted it a moment ago.
    let mut found = leader.workspaces.read(&key).await?;
    if let Some(given) = found.take() {
        found = Some(transfer(leader, given).await?);
    }
    // The nodes that could reach its volume may have been replaced since.
    if let Some(tied) = found
        .as_ref()
        .filter(|found| !found.nodes().is_empty() && !found.is_deleted())
    {
        found = Some(update(leader, tied, true).await?);
    }
    let terms = terms::resolve(
        &sandbox.spec,
        &key.namespace,
        pools,
        found.as_deref(),
        Time::now(),
    );
    if let Ok(terms) = terms
        && let Some(need) = Need::of(&terms.booking)
    {
        let refusal = || {
            let all = leader.workspaces.all();
            storage::check(
                terms.pool,
                &sandbox.spec.owner,
                &key,
                need,
                all.iter().map(Arc::as_ref),
            )
            .err()
        };
        let _owners_lock = match terms.limits.storage {
            Some(_) => Some(
                leader
                    .workspace_locks
                    .take_for_growth(&sandbox.spec.owner)
                    .await,
            ),
            None => None,
        };
        if let Some(refusal) = refusal() {
            return Ok(Some(refusal));
        }
        let is_new = found.is_none();
        let mut provided = make_or_grow(leader, sandbox, &key, found, need.size).await?;
        if is_new {
            until_known(leader, &key, Some(&provided)).await?;
            provided = blank_workspaces::mark(leader, &provided, Some(Blank::default())).await?;
        }
        // So that the next of its owner's requests counts it.
        if terms.limits.storage.is_some() && !need.is_met_by(&provided) {
            until_known(leader, &key, Some(&provided)).await?;
            provided = store(leader, &provided, &Allowance::whole(need), false).await?;
        }
        found = Some(provided);
    }
    until_known(leader, &key, found.as_deref())
        .await
        .map(|()| None)
}

async fn until_known(leader: &Leader, key: &ObjectKey, found: Option<&Workspace>) -> Result<()> {
    let is_known = async {
        while leader.workspaces.get(key).and_then(|known| known.uid())
            != found.and_then(ResourceExt::uid)
        {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(CALL_DEADLINE, is_known)
        .await
        .context(format!("the watch has not shown the workspace {key}"))
}

/// For a sandbox whose workspace is missing or too small although it is booked, as after a restore.
pub async fn provide_as_booked(leader: &Leader, sandbox: &Sandbox) -> Result<()> {
    let booked = sandbox
        .booking()
        .and_then(|booking| booking.workspace.as_ref()?.size);
    let Some((key, size)) = rules::key_of(sandbox).zip(booked) else {
        return Ok(());
    };
    if leader
        .workspaces
        .get(&key)
        .is_some_and(|known| known.spec.size >= size)
    {
        return Ok(());
    }
    let _lock = leader.workspace_locks.take(&key).await;
    let found = leader.workspaces.read(&key).await?;
    make_or_grow(leader, sandbox, &key, found, size)
        .await
        .map(drop)
}

async fn make_or_grow(
    leader: &Leader,
    sandbox: &Sandbox,
    key: &ObjectKey,
    found: Option<Arc<Workspace>>,
    size: Size,
) -> Result<Arc<Workspace>> {
    let spec = WorkspaceSpec {
        owner: sandbox.spec.owner.clone(),
        size,
        discard_root: found
            .as_ref()
            .and_then(|found| found.spec.discard_root.clone()),
    };
    match found {
        Some(found) if found.spec.size >= size || found.spec.owner != spec.owner => Ok(found),
        Some(found) => {
            leader
                .workspaces
                .replace(
                    &found,
                    Workspace {
                        spec,
                        ..Workspace::clone(&found)
                    },
                )
                .await
        }
        None => {
            let mut new = Workspace::new(&key.name, spec);
            new.metadata.namespace = Some(key.namespace.clone());
            new.finalizers_mut().push(FINALIZER.into());
            leader.workspaces.create(&new).await
        }
    }
}

#[derive(Default)]
pub struct WorkspaceWorker {
    /// The pools' nodes when its volume was last looked at. Which of them can reach it changes with them.
    nodes_seen: Option<String>,
}

impl Worker for WorkspaceWorker {
    const KIND: &str = "workspace";

    async fn step(&mut self, leader: &Leader, key: &ObjectKey, _trigger: Trigger) -> Result<Next> {
        let _lock = leader.workspace_locks.take(key).await;
        let found = leader.workspaces.get(key);
        leader.workspaces.catch_up(key, found.as_deref());
        let Some(workspace) = found else {
            return Ok(Next::Never);
        };
        let workspace = transfer(leader, workspace).await?;
        let user = user_of(leader, &workspace);
        if workspace.is_deleted() && user.is_none() {
            return remove(leader, &workspace).await;
        }
        let workspace = leader.workspaces.add_finalizer(&workspace).await?;
        let workspace = blank_workspaces::review(leader, workspace).await?;

        let old = workspace.status.clone().unwrap_or_default();
        let is_sized = old
            .conditions
            .iter()
            .any(|condition| condition.type_ == SIZED && condition.status == "True");
        let is_settling = user.as_ref().is_some_and(|user| user.holds())
            && !is_sized
            && old
                .granted_size
                .is_none_or(|size| size == workspace.spec.size);
        let is_discarding = discard_root(leader, &workspace, user.as_deref()).await?;
        let awaits_root = user
            .as_deref()
            .is_some_and(|user| awaits_root(&workspace, user));
        let has_changed = is_discarding
            || awaits_root
            || old.observed_generation != workspace.metadata.generation
            || old.in_use_by != user.map(|user| user.name_any());
        let nodes = (!workspace.nodes().is_empty()).then(|| all_nodes(leader));
        let workspace = update(
            leader,
            &workspace,
            has_changed || is_settling || nodes != self.nodes_seen,
        )
        .await?;
        self.nodes_seen = nodes;
        if let Some(next) = blank_workspaces::remove_if_blank(leader, &workspace).await? {
            return Ok(next);
        }

        let status = workspace.status.clone().unwrap_or_default();
        if status == old
            && rules::is_due(&status, Time::now())
            && !is_named_now(leader, &workspace).await?
        {
            tracing::info!(audit = true, event = "WorkspaceDeleted", workspace = %key, owner = workspace.spec.owner, "its date has passed");
            leader.workspaces.delete(&workspace).await?;
        }
        Ok(match status.delete_after {
            _ if is_settling || is_discarding => Next::After(VOLUME_PERIOD),
            // The notice comes at most a day before the date, and at least halfway to it.
            Some(date) => Next::After((date.remaining() / 4).max(Duration::from_secs(1))),
            None => Next::IDLE,
        })
    }
}

/// Completes an administrator's change of its owner.
async fn transfer(leader: &Leader, workspace: Arc<Workspace>) -> Result<Arc<Workspace>> {
    let Some(former_owner) = workspace.former_owner() else {
        return Ok(workspace);
    };
    for runtime in leader.runtimes.all() {
        runtime.transfer_volumes(&workspace, former_owner).await?;
    }
    let mut given = Workspace::clone(&workspace);
    let status = given.status.get_or_insert_default();
    status.owner = Some(workspace.spec.owner.clone());
    // It has the former owner's keys.
    status.last_request = None;
    // The new owner gets the whole of the time, and the notice.
    status.delete_after = None;
    status.warned_at = None;
    tracing::info!(audit = true, event = "WorkspaceGiven", workspace = %ObjectKey::of(&given), owner = given.spec.owner, former_owner, "it has a new owner");
    leader.workspaces.update_status(&workspace, given).await
}

/// Whether its user has booted from a root disk that its status does not show yet.
fn awaits_root(workspace: &Workspace, user: &Sandbox) -> bool {
    user.has_booted()
        && user.booking().is_some_and(Booking::keeps_root)
        && workspace
            .root()
            .is_none_or(|root| kept_root::is_replaced(root, &user.spec))
}

/// Returns whether its status has a root disk that is being deleted.
async fn discard_root(
    leader: &Leader,
    workspace: &Workspace,
    user: Option<&Sandbox>,
) -> Result<bool> {
    let status = workspace.status.as_ref();
    let is_asked_for =
        status.is_some_and(|status| status.root.is_some()) && workspace.root().is_none();
    let is_in_use =
        user.is_some_and(|user| user.holds() && user.booking().is_some_and(Booking::keeps_root));
    let Some(runtime) = status
        .and_then(|status| status.runtime)
        .filter(|_| is_asked_for && !is_in_use)
    else {
        return Ok(false);
    };
    let runtime = leader.runtimes.get(runtime)?;
    // The status may be behind, and a newer one is not what its owner has given up.
    let found = runtime.kept_root(workspace).await?;
    if found.is_some_and(|root| Some(root.id) == workspace.spec.discard_root) {
        runtime.remove_root(workspace).await?;
    }
    Ok(true)
}

fn user_of(leader: &Leader, workspace: &Workspace) -> Option<Arc<Sandbox>> {
    let sandboxes = leader.sandboxes_and_orphans();
    let user = rules::user(workspace, sandboxes.iter().map(Arc::as_ref))?;
    sandboxes
        .iter()
        .find(|sandbox| std::ptr::eq(&***sandbox, user))
        .cloned()
}

fn all_nodes(leader: &Leader) -> String {
    let pools = leader.pools.all();
    fingerprint(listed(
        pools
            .iter()
            .flat_map(|pool| pool.nodes())
            .map(|node| &node.name),
    ))
}

/// Stores its status, after a look at its volume if that is wanted.
async fn update(
    leader: &Leader,
    workspace: &Arc<Workspace>,
    look_at_volume: bool,
) -> Result<Arc<Workspace>> {
    let pools = leader.pools.all();
    let user = user_of(leader, workspace);
    let pool = rules::pool_of(workspace, user.as_deref(), pools.iter().map(Arc::as_ref));
    let owner = &workspace.spec.owner;
    let namespace = workspace.namespace().unwrap_or_default();
    let has_a_limit =
        pool.is_some_and(|pool| pool.spec.limits.of(owner, &namespace).storage.is_some());
    if !has_a_limit || workspace.granted_size() >= Some(workspace.spec.size) {
        let whole = Allowance::whole(Need {
            size: workspace.spec.size,
            root: Size(0),
        });
        return store(leader, workspace, &whole, look_at_volume).await;
    }
    let _owners_lock = leader.workspace_locks.take_for_growth(owner).await;
    let all = leader.workspaces.all();
    let allowance = Allowance::of(workspace, pool, all.iter().map(Arc::as_ref));
    store(leader, workspace, &allowance, look_at_volume).await
}

async fn store(
    leader: &Leader,
    workspace: &Arc<Workspace>,
    allowance: &Allowance,
    look_at_volume: bool,
) -> Result<Arc<Workspace>> {
    let user = user_of(leader, workspace);
    let made_for = workspace.status.as_ref().and_then(|status| status.runtime);
    let runtime = made_for.or(user
        .as_deref()
        .and_then(Sandbox::booking)
        .map(|booking| booking.runtime));
    let has_grown = workspace
        .granted_size()
        .is_some_and(|size| size < allowance.size);
    let mut seen = Workspace::clone(workspace);
    let mut volume = None;
    if let Some(runtime) = runtime.filter(|_| look_at_volume || has_grown) {
        let runtime = leader.runtimes.get(runtime)?;
        let found = runtime.kept_root(workspace).await?;
        let known = &mut seen.status.get_or_insert_default().root;
        // The status knows of a driver that a later lease has installed.
        if found.as_ref().map(|root| &root.id) != known.as_ref().map(|root| &root.id) {
            *known = found;
        }
        let mut as_allowed = seen.clone();
        as_allowed.spec.size = allowance.size;
        volume = Some(runtime.grow_volume(&as_allowed).await?);
    }
    let pools = leader.pools.all();
    let mut status = rules::status(
        &seen,
        user.as_deref(),
        pools.iter().map(Arc::as_ref),
        volume,
        Time::now(),
    );
    allowance.write(&mut status, Time::now());
    leader
        .workspaces
        .update_status(
            workspace,
            Workspace {
                status: Some(status),
                ..Workspace::clone(workspace)
            },
        )
        .await
}

async fn remove(leader: &Leader, workspace: &Arc<Workspace>) -> Result<Next> {
    // One with no status was restored from a backup, and may have a volume of any runtime.
    let runtimes = match workspace.status.as_ref().and_then(|status| status.runtime) {
        Some(known) => vec![leader.runtimes.get(known)?],
        None => leader.runtimes.all().collect(),
    };
    for runtime in runtimes {
        if is_named_now(leader, workspace).await?
            || !runtime.remove_root(workspace).await?
            || !runtime.remove_volume(workspace).await?
        {
            return Ok(Next::After(VOLUME_PERIOD));
        }
    }
    leader
        .workspaces
        .remove_finalizer(workspace)
        .await
        .map(|_| Next::IDLE)
}

/// The API server's own word, since a cache that lags would cost somebody their files. A sandbox that cannot
/// be read might name it.
pub async fn is_named_now(leader: &Leader, workspace: &Workspace) -> Result<bool> {
    let api = Api::namespaced(
        leader.client().clone(),
        &workspace.namespace().unwrap_or_default(),
    );
    let sandboxes = listing::list::<Sandbox>(&api)
        .await
        .context("cannot list the sandboxes")?;
    Ok(!sandboxes.unreadable.is_empty()
        || rules::user(workspace, sandboxes.readable.iter()).is_some())
}
