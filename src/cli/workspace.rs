use kube::ResourceExt;

use super::clock::at_and_in;
use super::confirm::confirm;
use super::keep_root::confirm_loss;
use super::output::{self, Output, header, table};
use super::target::Target;
use super::terminal::{note, print_line};
use crate::api::{SIZED, Time, Workspace};
use crate::client::{Connection, Failure, kept_root, names, workspaces};
use crate::error::{Error, Result};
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
        #[arg(value_parser = names::name)]
        name: String,
        /// Delete only the root disk that is kept with it, and leave /workspace and the home
        #[arg(long)]
        root: bool,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
    },
}

pub async fn run(command: Command, target: &Target) -> Result<()> {
    let connection = target.connect().await?;
    match command {
        Command::List { output } => list(&connection, &output).await,
        Command::Delete {
            name,
            root: true,
            yes,
        } => {
            let workspace = workspaces::find(&connection, &name).await?;
            let root = workspace.root().ok_or_else(|| Failure::NoKeptRoot {
                workspace: name.clone(),
            })?;
            if !yes {
                confirm_loss(&name, root, "Delete that root disk?")?;
            }
            let workspace = kept_root::discard(&connection, &workspace, root).await?;
            print_line(match workspace.status.and_then(|status| status.in_use_by) {
                Some(sandbox) => format!(
                    "the root disk of the workspace {name} is deleted once {sandbox} does not run on it"
                ),
                None => format!("the root disk of the workspace {name} is being deleted"),
            });
            Ok(())
        }
        Command::Delete { name, yes, .. } => {
            let workspace = workspaces::find_unused(&connection, &name).await?;
            if !yes && !confirmed(&workspace)? {
                return Err(Error::new(format!("the workspace {name} is kept")));
            }
            let is_gone = workspaces::delete(&connection, &workspace).await?;
            print_line(format!(
                "the workspace {name} is {}",
                if is_gone { "deleted" } else { "being deleted" }
            ));
            Ok(())
        }
    }
}

async fn list(connection: &Connection, output: &Output) -> Result<()> {
    let workspaces = connection.workspaces().await?;
    output.print(&output::list(&workspaces), || {
        if workspaces.is_empty() {
            note(format!(
                "no workspaces in the namespace {}; `glovebox create` makes one",
                connection.namespace
            ));
            return String::new();
        }
        table(
            [header(&[
                "NAME",
                "OWNER",
                "SIZE",
                "NODE",
                "STATE",
                "KEPT ROOT",
            ])]
            .into_iter()
            .chain(workspaces.iter().map(row)),
        )
    })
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
        workspace
            .root()
            .map_or("-".into(), |root| format!("{}, {}", root.image, root.size)),
    ]
}

fn confirmed(workspace: &Workspace) -> Result<bool> {
    let spec = &workspace.spec;
    let stake = format!(
        "the workspace {} has {}{} and belongs to {}",
        workspace.name_any(),
        spec.size,
        if workspace.root().is_some() {
            " and a kept root disk,"
        } else {
            ""
        },
        printable(&spec.owner)
    );
    confirm(&stake, "Delete it, and all its files?")
}
