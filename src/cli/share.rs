use std::path::PathBuf;

use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::cluster::{Connection, In};
use super::status_text;
use super::target::Target;
use crate::api::{Collaborator, Phase, Sandbox};
use crate::error::{Error, Result};
use crate::guest;
use crate::host::process;
use crate::host::terminal::{note, print_line};
use crate::k8s::deadline::with_timeout;
use crate::model::ssh_key;
use crate::session::guest_session::script_line;
use crate::session::identities;
use crate::text::listed;

/// Let a colleague enter and restart a sandbox, or stop letting them
///
/// They log in as you do, and so have root there. Keys that were added by hand are left alone.
#[derive(clap::Args)]
pub struct Args {
    /// Their Kubernetes user name, as `kubectl auth whoami` prints it for them
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    user: String,
    #[command(flatten)]
    sandbox: In,
    /// A file of their public keys; may be repeated. Without one they have the console, but not SSH
    #[arg(long = "ssh-key", value_name = "FILE")]
    ssh_keys: Vec<PathBuf>,
    /// Take their access and their keys away, and end their sessions
    #[arg(long, conflicts_with = "ssh_keys")]
    remove: bool,
}

pub async fn run(args: Args, target: &Target) -> Result<()> {
    let connection = Connection::connect(target).await?;
    let new_keys = identities::read_key_files(&args.ssh_keys)?;
    let before = connection.find(args.sandbox.name.as_deref()).await?;
    let name = before.name_any();
    let user = &args.user;
    let after = update(&connection, before.clone(), &args, &new_keys).await?;

    let done = if args.remove {
        format!("{name} is no longer shared with {user}")
    } else {
        format!("{name} is shared with {user}")
    };
    if args.remove {
        clear_the_console(&connection, &after).await;
    }
    let staying = guest::authorized_keys(&after.spec);
    let mut removed = guest::authorized_keys(&before.spec);
    removed.retain(|key| !staying.contains(key));
    let keys_matter = !new_keys.is_empty() || !removed.is_empty();
    if keys_matter && let Err(error) = update_guest(&connection, after, &removed).await {
        let problem = format!(
            "{done}, but the keys in its guest are as they were: {}",
            error.explain()
        );
        return Err(Error::new(problem).hint(match args.remove {
            true => "they cannot connect to use them; `glovebox restart` ends a session that they have open through virtctl",
            false => "run this again when `glovebox ssh` works",
        }));
    }
    if !args.remove && new_keys.is_empty() {
        note("note: no key was given; `--ssh-key FILE` lets them use SSH as well as the console");
    }
    print_line(done);
    Ok(())
}

/// The list is replaced whole, so the write must be of the version that it was made from.
async fn update(
    connection: &Connection,
    mut sandbox: Sandbox,
    args: &Args,
    new_keys: &[String],
) -> Result<Sandbox> {
    let name = sandbox.name_any();
    loop {
        let spec = json!({"collaborators": collaborators(&sandbox, args, new_keys)?});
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
            Err(error) if matches!(error.find(), Some(kube::Error::Api(status)) if status.is_conflict()) =>
            {
                sandbox = connection.find(Some(&name)).await?;
            }
            other => return other,
        }
    }
}

fn collaborators(sandbox: &Sandbox, args: &Args, new_keys: &[String]) -> Result<Vec<Collaborator>> {
    let name = sandbox.name_any();
    let user = &args.user;
    let mut all = sandbox.spec.collaborators.clone();
    let found = all
        .iter()
        .position(|collaborator| collaborator.name == *user);
    match found {
        _ if sandbox.is_over() && !args.remove => return Err(status_text::over(sandbox)),
        _ if *user == sandbox.spec.owner => {
            return Err(Error::new(format!("{user} owns {name}")).hint("name a colleague"));
        }
        Some(index) if args.remove => drop(all.remove(index)),
        None if args.remove => {
            let others = if all.is_empty() {
                "nobody".into()
            } else {
                listed(all.iter().map(|other| &other.name))
            };
            return Err(Error::new(format!("{name} is not shared with {user}"))
                .hint(format!("it is shared with {others}")));
        }
        Some(index) => {
            let held = &mut all[index].ssh_keys;
            held.retain(|key| {
                new_keys
                    .iter()
                    .all(|new| ssh_key::identity(new) != ssh_key::identity(key))
            });
            held.extend_from_slice(new_keys);
        }
        None => all.push(Collaborator {
            name: user.clone(),
            ssh_keys: new_keys.to_vec(),
        }),
    }
    Ok(all)
}

/// KubeVirt's console has one seat, so opening it puts out whoever is there, through virtctl too.
async fn clear_the_console(connection: &Connection, sandbox: &Sandbox) {
    if let Ok(granted) = status_text::enterable(sandbox) {
        // It fails where the guest is off or has no console, and then nobody is on it.
        with_timeout("", connection.access(&granted).console(&granted))
            .await
            .ok();
    }
}

/// The controller never logs in to a guest, so the owner does. One that is not yet made reads the spec.
async fn update_guest(
    connection: &Connection,
    mut sandbox: Sandbox,
    removed: &[String],
) -> Result<()> {
    if sandbox.phase() == Some(Phase::Starting) {
        sandbox = status_text::wait_until_running(connection.watch(&sandbox), &sandbox.name_any())
            .await?;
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
