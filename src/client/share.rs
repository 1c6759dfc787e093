//! Letting a colleague into a sandbox, and putting them out again.

use std::collections::BTreeSet;

use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::names::short_user_name;
use super::{Connection, Failure};
use crate::api::{Collaborator, Phase};
use crate::error::{Error, Result};
use crate::guest;
use crate::host::process;
use crate::k8s::deadline::with_timeout;
use crate::k8s::failure::status_code;
use crate::model::{Sandbox, ssh_key};
use crate::policy::workspace::last_request;
use crate::session::guest_session::script_line;

#[derive(Clone, Copy)]
pub enum Sharing<'a> {
    /// With their public keys, which may be none.
    Add(&'a [String]),
    /// Also takes away any keys that they have.
    ConsoleOnly,
    Remove,
}

/// The change is stored, and so decides who can connect.
pub struct Shared {
    pub sandbox: Sandbox,
    /// Why the keys in its guest are as they were, if they should not be.
    pub guest_failure: Option<Error>,
}

/// The most keys that a collaborator has in a spec.
const MOST_KEYS: usize = 8;

/// What the user can see of somebody else.
pub struct Colleague {
    /// Whether they have used the pool under this very name.
    pub is_known: bool,
    /// Names that have, and that this one could be short for.
    pub lookalikes: Vec<String>,
    /// Those of their latest request in this namespace.
    pub keys: Vec<String>,
}

pub async fn look_up(connection: &Connection, user: &str) -> Result<Colleague> {
    let (sandboxes, workspaces) =
        tokio::try_join!(connection.sandboxes(), connection.workspaces())?;
    let of_sandboxes = sandboxes
        .iter()
        .map(|sandbox| (&sandbox.spec.owner, Some(last_request(sandbox))));
    let of_workspaces = workspaces.iter().map(|workspace| {
        let status = workspace
            .status
            .as_ref()
            .filter(|_| workspace.former_owner().is_none());
        (
            &workspace.spec.owner,
            status.and_then(|status| status.last_request.clone()),
        )
    });
    let statuses = connection.pools.iter().flat_map(|pool| &pool.status);
    let elsewhere = statuses
        .flat_map(|status| &status.timeline)
        .map(|entry| (&entry.owner, None));
    let seen: Vec<_> = of_sandboxes.chain(of_workspaces).chain(elsewhere).collect();

    let names: BTreeSet<_> = seen.iter().map(|(owner, _)| owner.as_str()).collect();
    let is_known = names.contains(user);
    let is_alike = |name: &&str| !is_known && short_user_name(name) == short_user_name(user);
    let theirs = seen
        .iter()
        .filter(|(owner, _)| *owner == user)
        .filter_map(|(_, request)| request.as_ref());
    let latest = theirs.max_by_key(|request| request.at);
    Ok(Colleague {
        is_known,
        lookalikes: names
            .iter()
            .copied()
            .filter(is_alike)
            .map(Into::into)
            .collect(),
        keys: latest
            .into_iter()
            .flat_map(|request| &request.ssh_keys)
            .take(MOST_KEYS)
            .cloned()
            .collect(),
    })
}

pub async fn share(
    connection: &Connection,
    before: &Sandbox,
    user: &str,
    change: Sharing<'_>,
) -> Result<Shared> {
    let after = store(connection, before.clone(), user, change).await?;
    if matches!(change, Sharing::Remove) {
        // KubeVirt's console has one seat, so opening it puts out whoever is there, through virtctl too.
        // That fails where the guest is off or has no console, and then nobody is on it.
        connection.console(&after).await.ok();
    }
    let staying = guest::authorized_keys(&after.spec);
    let mut removed = guest::authorized_keys(&before.spec);
    removed.retain(|key| !staying.contains(key));
    let keys_matter = matches!(change, Sharing::Add([_, ..])) || !removed.is_empty();
    let guest_failure = if keys_matter {
        update_guest(connection, after.clone(), &removed)
            .await
            .err()
    } else {
        None
    };
    Ok(Shared {
        sandbox: after,
        guest_failure,
    })
}

/// The list is replaced whole, so the write must be of the version that it was made from.
async fn store(
    connection: &Connection,
    mut sandbox: Sandbox,
    user: &str,
    change: Sharing<'_>,
) -> Result<Sandbox> {
    let name = sandbox.name_any();
    loop {
        let spec = json!({"collaborators": collaborators(&sandbox, user, change)?});
        let patch = Patch::Merge(
            json!({"metadata": {"resourceVersion": sandbox.resource_version()}, "spec": spec}),
        );
        match with_timeout(
            format!("cannot change who shares {name}"),
            connection
                .api()
                .patch(&name, &PatchParams::default(), &patch),
        )
        .await
        {
            Err(error) if status_code(&error) == Some(409) => {
                sandbox = connection.find(Some(&name)).await?
            }
            other => return other,
        }
    }
}

fn collaborators(
    sandbox: &Sandbox,
    user: &str,
    change: Sharing,
) -> Result<Vec<Collaborator>, Failure> {
    let name = sandbox.name_any();
    let mut all = sandbox.spec.collaborators.clone();
    match (
        change,
        all.iter()
            .position(|collaborator| collaborator.name == user),
    ) {
        (Sharing::Add(_) | Sharing::ConsoleOnly, _) if sandbox.is_over() => {
            return Err(Failure::over(sandbox));
        }
        _ if user == sandbox.spec.owner => {
            return Err(Failure::SharedWithOwner {
                name,
                user: user.into(),
            });
        }
        (Sharing::Remove, Some(index)) => _ = all.remove(index),
        (Sharing::Remove, None) => {
            return Err(Failure::NotSharedWith {
                name,
                user: user.into(),
                others: all.into_iter().map(|other| other.name).collect(),
            });
        }
        (Sharing::ConsoleOnly, Some(index)) => all[index].ssh_keys.clear(),
        (Sharing::ConsoleOnly, None) => all.push(Collaborator {
            name: user.into(),
            ssh_keys: Vec::new(),
        }),
        (Sharing::Add(keys), Some(index)) => {
            let held = &mut all[index].ssh_keys;
            held.retain(|key| {
                keys.iter()
                    .all(|new| ssh_key::identity(new) != ssh_key::identity(key))
            });
            held.extend_from_slice(keys);
        }
        (Sharing::Add(keys), None) => all.push(Collaborator {
            name: user.into(),
            ssh_keys: keys.to_vec(),
        }),
    }
    Ok(all)
}

/// The controller never logs in to a guest, so the owner does. One that is not yet made reads the spec.
async fn update_guest(
    connection: &Connection,
    mut sandbox: Sandbox,
    removed: &[String],
) -> Result<()> {
    if sandbox.phase() == Some(Phase::Starting) {
        connection.check_has_ssh_keys()?;
        sandbox = connection.until_running(&sandbox).await?;
    }
    if sandbox.phase() != Some(Phase::Running) {
        return Ok(());
    }
    let line = script_line(&guest::scripts::share(&sandbox.spec)?, &[]);
    let session = connection.enter(&sandbox).await?;
    process::output(session.shell.scripted(&[]).arg(line)).await?;
    if !removed.is_empty() {
        let arguments: Vec<_> = [guest::USER]
            .into_iter()
            .chain(removed.iter().map(|key| ssh_key::identity(key)))
            .collect();
        session
            .as_root(guest::scripts::DISCONNECT, &arguments, |_, _| {})
            .await?;
    }
    Ok(())
}
