//! Keeping a root disk from the middle of a lease, and giving one up.

use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::json;

use super::edit::Edit;
use super::{Connection, Failure};
use crate::api::{KeptRoot, Workspace};
use crate::error::{Error, Result};
use crate::k8s::deadline::with_timeout;
use crate::model::{Sandbox, State};
use crate::policy::{kept_root, terms, workspace};

/// `replacing` is the root disk that its workspace has, which its owner has agreed to lose.
pub async fn switch_on(
    connection: &Connection,
    sandbox: &Sandbox,
    replacing: Option<&KeptRoot>,
) -> Result<Sandbox> {
    let booking = match sandbox.state() {
        State::Running { grant, .. } if grant.booking.keeps_root() => {
            return call_off_discard(connection, sandbox)
                .await
                .map(|()| sandbox.clone());
        }
        State::Running { grant, .. } => &grant.booking,
        State::Ending { .. } | State::Ended { .. } => return Err(Failure::over(sandbox).into()),
        _ => return Err(Failure::NotRunning(sandbox.clone().into()).into()),
    };
    let mut spec = sandbox.spec.clone();
    let Some(wanted) = &mut spec.workspace else {
        return Err(Failure::NoWorkspaceForRoot {
            name: sandbox.name_any(),
        }
        .into());
    };
    wanted.replace_root = replacing.map(|root| root.id.clone());
    let change = json!({"workspace": {"keepRoot": true, "replaceRoot": wanted.replace_root}});
    let all = connection.workspaces().await?;
    let own = workspace::find(&spec, &connection.namespace, &all);
    let pool = terms::pool_of(sandbox, &connection.pools);
    kept_root::check_switching_on(&spec, booking, pool, own, all.iter())?;

    let edit = Edit {
        sandbox,
        verb: "keep the root disk of",
        spec: change,
    };
    let asked = edit.store(connection).await?;
    let is_new = asked.metadata.generation != sandbox.metadata.generation;
    let old_refusal = sandbox.status().root_not_kept.as_ref().filter(|_| is_new);
    let is_decided = |latest: &Option<Sandbox>| {
        latest.as_ref().is_none_or(|latest| {
            let refusal = latest.status().root_not_kept.as_ref();
            latest.is_over() || keeps_root(latest) || refusal.is_some() && refusal != old_refusal
        })
    };
    let decided = connection.until_decided(&asked, is_decided).await?;
    match &decided.status().root_not_kept {
        _ if keeps_root(&decided) => Ok(decided),
        Some(why) => Err(Error::new(why)),
        None => Err(Failure::over(&decided).into()),
    }
}

/// Its owner may have given the disk up earlier in this lease.
async fn call_off_discard(connection: &Connection, sandbox: &Sandbox) -> Result<()> {
    let all = connection.workspaces().await?;
    match workspace::find(&sandbox.spec, &connection.namespace, &all) {
        Some(own) if own.spec.discard_root.is_some() => {
            set_discard(connection, own, None).await.map(drop)
        }
        _ => Ok(()),
    }
}

/// The requests that wait for the workspace of `sandbox`, and were made not to boot a kept root disk.
pub async fn later_without_it(connection: &Connection, sandbox: &Sandbox) -> Result<Vec<Sandbox>> {
    let mut later = connection.sandboxes().await?;
    later.retain(|other| {
        workspace::key_of(other) == workspace::key_of(sandbox)
            && !other.holds()
            && !other.is_over()
            && !other.spec.keeps_root()
    });
    Ok(later)
}

fn keeps_root(sandbox: &Sandbox) -> bool {
    sandbox
        .booking()
        .is_some_and(|booking| booking.keeps_root())
}

/// The controller deletes it once no lease runs on it.
pub async fn discard(
    connection: &Connection,
    workspace: &Workspace,
    root: &KeptRoot,
) -> Result<Workspace> {
    set_discard(connection, workspace, Some(&root.id)).await
}

async fn set_discard(
    connection: &Connection,
    workspace: &Workspace,
    root: Option<&str>,
) -> Result<Workspace> {
    let name = workspace.name_any();
    let api =
        Api::<Workspace>::namespaced(connection.endpoint.client.clone(), &connection.namespace);
    let patch =
        Patch::Merge(json!({"metadata": {"uid": workspace.uid()}, "spec": {"discardRoot": root}}));
    let failed = format!("cannot change what becomes of the root disk of the workspace {name}");
    with_timeout(failed, api.patch(&name, &PatchParams::default(), &patch)).await
}
