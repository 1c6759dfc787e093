//! Making, growing and deleting workspaces. The scheduler's loop does this between its rounds, so that no
//! deletion can race a booking.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kube::api::{DeleteParams, PostParams, Preconditions};
use kube::{Api, ResourceExt};

use super::Leader;
use super::notify::Subject;
use crate::api::{
    FINALIZER, ObjectKey, Phase, SIZED, Sandbox, SandboxPool, Time, Workspace, WorkspaceSpec,
};
use crate::error::{Context, Result};
use crate::k8s::children;
use crate::k8s::failure::is_stale;
use crate::k8s::listing::list_sorting_out;
use crate::model::notice::{Notice, NoticeKind};
use crate::policy::{terms, workspace as rules};

/// Between looks at a volume that is being bound, grown or deleted.
const VOLUME_PERIOD: Duration = Duration::from_secs(2);
/// More wait for the next round, so that they never hold up a grant for long.
const WRITES_PER_ROUND: usize = 20;

fn api(leader: &Leader, namespace: &str) -> Api<Workspace> {
    Api::namespaced(leader.store.client.clone(), namespace)
}

/// Makes or grows the workspace of a request that will not be refused, and adds it to `known`.
pub async fn provide(
    leader: &Leader,
    sandbox: &Sandbox,
    pools: &[SandboxPool],
    known: &mut Vec<Workspace>,
) -> Result<()> {
    let namespace = sandbox.key().namespace;
    let spec = &sandbox.spec;
    let Some(request) = spec
        .workspace
        .as_ref()
        .filter(|_| !sandbox.is_over() && !sandbox.is_deleted())
    else {
        return Ok(());
    };
    let found = rules::find(spec, &namespace, known);
    if sandbox.phase().is_some() && found.is_some() {
        return Ok(());
    }
    // Read afresh, since the owner may have deleted it a moment ago.
    let api = api(leader, &namespace);
    let key = ObjectKey {
        namespace: namespace.clone(),
        name: request.name.clone(),
    };
    let found = children::get(&api, &key.name).await?;
    known.retain(|other| ObjectKey::of(other) != key);
    known.extend(found.clone());
    let size = match sandbox.booking() {
        Some(booking) => booking.workspace.clone(),
        None => terms::resolve(spec, &namespace, pools, known, Time::now())
            .ok()
            .and_then(|terms| terms.booking.workspace),
    };
    let Some(size) = size.and_then(|workspace| workspace.size) else {
        return Ok(());
    };
    leader.store.check_leading()?;
    let stored = match found {
        Some(found) if found.spec.size >= size => return Ok(()),
        Some(found) => {
            let grown = Workspace {
                spec: WorkspaceSpec {
                    size,
                    ..found.spec.clone()
                },
                ..found
            };
            api.replace(&key.name, &PostParams::default(), &grown).await
        }
        None => {
            let mut new = Workspace::new(
                &key.name,
                WorkspaceSpec {
                    owner: spec.owner.clone(),
                    size,
                },
            );
            new.finalizers_mut().push(FINALIZER.into());
            api.create(&PostParams::default(), &new).await
        }
    };
    known.retain(|other| ObjectKey::of(other) != key);
    known.push(stored.context(format!("cannot make the workspace {key}"))?);
    Ok(())
}

/// When each volume was last looked at.
pub type Looks = BTreeMap<ObjectKey, Instant>;

/// Returns how soon there is more to do.
pub async fn reconcile_all(leader: &Leader, pools: &[SandboxPool], looks: &mut Looks) -> Duration {
    let sandboxes = leader.sandboxes_and_orphans();
    let mut wait = Duration::MAX;
    let mut writes = 0;
    let mut users = BTreeMap::<_, Vec<&Sandbox>>::new();
    for sandbox in &sandboxes {
        if let Some(workspace) = &sandbox.spec.workspace {
            users
                .entry(ObjectKey {
                    name: workspace.name.clone(),
                    ..sandbox.key()
                })
                .or_default()
                .push(sandbox);
        }
    }
    looks.retain(|_, last| last.elapsed() < VOLUME_PERIOD);
    for workspace in leader.workspaces.all() {
        let key = ObjectKey::of(&*workspace);
        let user = rules::user(&workspace, users.get(&key).into_iter().flatten().copied());
        match reconcile(leader, workspace.clone(), user, pools, looks).await {
            Ok((new, soon)) => {
                writes += usize::from(new.resource_version() != workspace.resource_version());
                wait = wait.min(soon);
            }
            Err(error) if is_stale(&error) => {}
            Err(error) => {
                tracing::warn!(workspace = %key, error = error.explain(), "will try again")
            }
        }
        if writes == WRITES_PER_ROUND {
            return Duration::ZERO;
        }
    }
    wait
}

async fn reconcile(
    leader: &Leader,
    mut workspace: Arc<Workspace>,
    user: Option<&Sandbox>,
    pools: &[SandboxPool],
    looks: &mut Looks,
) -> Result<(Arc<Workspace>, Duration)> {
    leader.store.check_leading()?;
    let key = ObjectKey::of(&*workspace);
    let old = workspace.status.clone().unwrap_or_default();
    let api = api(leader, &key.namespace);
    let failed = format!("cannot update the workspace {key}");
    let runtime = old.runtime.or(user
        .and_then(Sandbox::booking)
        .map(|booking| booking.runtime));
    let runtime = runtime.map(|kind| leader.runtimes.get(kind)).transpose()?;
    if workspace.is_deleted() && user.is_none() {
        if looks.insert(key.clone(), Instant::now()).is_some() {
            return Ok((workspace, VOLUME_PERIOD));
        }
        // One with no status was restored from a backup, and may have a volume of any runtime.
        for runtime in runtime.map_or(leader.runtimes.all().collect(), |known| vec![known]) {
            if is_named_now(leader, &workspace).await? || !runtime.remove_volume(&workspace).await?
            {
                return Ok((workspace, VOLUME_PERIOD));
            }
        }
        return Ok((
            leader
                .store
                .set_finalizer(&workspace, false)
                .await?
                .map_or(workspace, Arc::new),
            Duration::MAX,
        ));
    } else if let Some(new) = leader.store.set_finalizer(&workspace, true).await? {
        workspace = leader.workspaces.learn(new);
    }

    let is_sized = old
        .conditions
        .iter()
        .any(|condition| condition.type_ == SIZED && condition.status == "True");
    let is_settling = user.is_some_and(|user| user.phase().is_some_and(Phase::holds)) && !is_sized;
    let has_changed = old.observed_generation != workspace.metadata.generation
        || old.in_use_by != user.map(ResourceExt::name_any);
    let volume = match runtime {
        Some(runtime) if has_changed || is_settling && !looks.contains_key(&key) => {
            looks.insert(key.clone(), Instant::now());
            Some(runtime.grow_volume(&workspace).await?)
        }
        _ => None,
    };
    let status = rules::status(&workspace, user, pools, volume, Time::now());
    if workspace.status.as_ref() != Some(&status) {
        let wanted = Workspace {
            status: Some(status.clone()),
            ..Workspace::clone(&workspace)
        };
        workspace = leader.workspaces.learn(
            api.replace_status(&key.name, &PostParams::default(), &wanted)
                .await
                .context(&failed)?,
        );
        if let (None, Some(_), Some(date)) = (old.warned_at, status.warned_at, status.delete_after)
        {
            let headline = format!(
                "will be deleted at {date}; `glovebox create --workspace {}` keeps it",
                key.name
            );
            let subject = Subject::new(&*workspace, &workspace.spec.owner, status.pool.clone());
            leader.store.notifier.tell(
                subject,
                Notice::new(NoticeKind::WorkspaceExpiring, headline, ""),
            );
        }
    } else if rules::is_due(&status, Time::now()) && !is_named_now(leader, &workspace).await? {
        tracing::info!(audit = true, event = "WorkspaceDeleted", workspace = %key, owner = workspace.spec.owner, "its date has passed");
        let this_one = Preconditions {
            uid: workspace.uid(),
            resource_version: workspace.resource_version(),
        };
        api.delete(&key.name, &DeleteParams::default().preconditions(this_one))
            .await
            .context(failed)?;
    }
    let date = status.delete_after.map_or(Duration::MAX, |date| {
        date.remaining().max(Duration::from_secs(1))
    });
    Ok((workspace, if is_settling { VOLUME_PERIOD } else { date }))
}

/// The API server's own word, since a cache that lags would cost somebody their files. A sandbox that cannot
/// be read might name it.
async fn is_named_now(leader: &Leader, workspace: &Workspace) -> Result<bool> {
    let api = Api::namespaced(
        leader.store.client.clone(),
        &workspace.namespace().unwrap_or_default(),
    );
    let (sandboxes, unreadable) = list_sorting_out::<Sandbox>(&api)
        .await
        .context("cannot list the sandboxes")?;
    Ok(!unreadable.is_empty() || rules::user(workspace, sandboxes.iter()).is_some())
}
