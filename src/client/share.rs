//! Letting a colleague into a sandbox, and putting them out again.

use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::{Connection, Failure};
use crate::api::{Collaborator, Phase};
use crate::error::{Error, Result};
use crate::guest;
use crate::host::process;
use crate::k8s::deadline::with_timeout;
use crate::k8s::failure::status_code;
use crate::model::{Sandbox, ssh_key};
use crate::session::guest_session::script_line;

#[derive(Clone, Copy)]
pub enum Sharing<'a> {
    /// With their public keys, which may be none.
    Add(&'a [String]),
    Remove,
}

/// The change is stored, and so decides who can connect.
pub struct Shared {
    /// Why the keys in its guest are as they were, if they should not be.
    pub guest_failure: Option<Error>,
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
        update_guest(connection, after, &removed).await.err()
    } else {
        None
    };
    Ok(Shared { guest_failure })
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
        (Sharing::Add(_), _) if sandbox.is_over() => return Err(Failure::over(sandbox)),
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
