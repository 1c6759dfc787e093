use std::time::Duration;

use kube::api::{DeleteParams, Preconditions};
use kube::{Api, ResourceExt};

use super::clock::at_and_in;
use super::cluster::{self, Connection};
use super::confirm::confirm;
use super::output::{self, Output, header, table};
use super::target::Target;
use crate::api::{SIZED, Time, Workspace};
use crate::error::{Error, Result};
use crate::host::terminal::{note, print_line};
use crate::k8s::deadline::with_timeout;
use crate::policy::workspace as rules;
use crate::text::printable;

/// List and delete the disks that outlive leases
#[derive(clap::Subcommand)]
pub enum Command {
    /// List the namespace's workspaces, and how long each has been unused
    List {
        #[command(flatten)]
        output: Output,
    },
    /// Delete a workspace and all its files, after asking
    Delete {
        /// The workspace
        #[arg(value_parser = cluster::name)]
        name: String,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
    },
}

pub async fn run(command: Command, target: &Target) -> Result<()> {
    let connection = Connection::connect(target).await?;
    let workspaces = connection.workspaces().await?;
    match command {
        Command::List { output } => output.print(&output::list(&workspaces), || {
            if workspaces.is_empty() {
                note(format!(
                    "no workspaces in the namespace {}; `glovebox create` makes one",
                    connection.namespace
                ));
                return String::new();
            }
            table(
                [header(&["NAME", "OWNER", "SIZE", "NODE", "STATE"])]
                    .into_iter()
                    .chain(workspaces.iter().map(row)),
            )
        }),
        Command::Delete { name, yes } => {
            let missing = || {
                Error::new(format!(
                    "there is no workspace {name} in the namespace {}",
                    connection.namespace
                ))
                .hint("`glovebox workspace list` shows those that there are")
            };
            delete(
                &connection,
                workspaces
                    .iter()
                    .find(|workspace| workspace.name_any() == name)
                    .ok_or_else(missing)?,
                yes,
            )
            .await
        }
    }
}

fn row(workspace: &Workspace) -> Vec<String> {
    let status = workspace.status.clone().unwrap_or_default();
    let mut state = match (status.in_use_by, status.unused_since) {
        _ if workspace.is_deleted() => "being deleted".into(),
        (Some(sandbox), _) => format!("in use by {sandbox}"),
        (None, Some(since)) => format!("unused for {}", (Time::now() - since).rounded()),
        (None, None) => "new".into(),
    };
    state.extend(
        status
            .delete_after
            .map(|date| format!("; kept until {}", at_and_in(date))),
    );
    state.extend(
        status
            .conditions
            .iter()
            .filter(|condition| condition.type_ == SIZED && condition.status == "False")
            .map(|short| format!("; {}", short.message)),
    );
    vec![
        workspace.name_any(),
        workspace.spec.owner.clone(),
        workspace.spec.size.to_string(),
        status.node.unwrap_or("-".into()),
        state,
    ]
}

async fn delete(connection: &Connection, workspace: &Workspace, yes: bool) -> Result<()> {
    let name = workspace.name_any();
    if let Some(user) =
        rules::user(workspace, connection.sandboxes().await?.iter()).map(ResourceExt::name_any)
    {
        return Err(
            Error::new(format!("the workspace {name} is in use by {user}"))
                .hint(format!("`glovebox delete {user}` first")),
        );
    } else if !yes && !confirmed(workspace)? {
        return Err(Error::new(format!("the workspace {name} is kept")));
    }
    let api =
        Api::<Workspace>::namespaced(connection.endpoint.client.clone(), &connection.namespace);
    let this_one = DeleteParams::default().preconditions(Preconditions {
        uid: workspace.uid(),
        resource_version: None,
    });
    with_timeout(
        format!("cannot delete the workspace {name}"),
        api.delete(&name, &this_one),
    )
    .await?;
    let gone = async {
        while !matches!(api.get_opt(&name).await, Ok(None)) {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    let is_gone = tokio::time::timeout(Duration::from_secs(12), gone)
        .await
        .is_ok();
    print_line(format!(
        "the workspace {name} is {}",
        if is_gone { "deleted" } else { "being deleted" }
    ));
    Ok(())
}

fn confirmed(workspace: &Workspace) -> Result<bool> {
    let spec = &workspace.spec;
    let stake = format!(
        "the workspace {} has {} and belongs to {}",
        workspace.name_any(),
        spec.size,
        printable(&spec.owner)
    );
    confirm(&stake, "Delete it, and all its files?")
}
