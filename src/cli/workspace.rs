use kube::ResourceExt;

use super::clock::at_and_in;
use super::confirm::confirm;
use super::keep_root::confirm_loss;
use super::output::{self, Output, header, table};
use super::target::Target;
use super::terminal::note;
use crate::api::{SIZED, Time, Workspace};
use crate::client::{Connection, Failure, kept_root, names, share, workspaces};
use crate::error::{Error, Result};
use crate::text::printable;

/// List, delete and hand over the disks that outlive leases
#[derive(clap::Subcommand)]
pub enum Command {
    /// List the namespace's workspaces, and how long each has been unused
    #[command(visible_alias = "ls")]
    List {
        #[command(flatten)]
        output: Output,
    },
    /// Delete a workspace and all its files, after asking
    #[command(visible_alias = "rm")]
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
        #[command(flatten)]
        output: Output,
    },
    /// As an administrator, hand a workspace with all its files to another owner, after asking
    Give(Give),
}

#[derive(clap::Args)]
pub struct Give {
    /// The workspace, which no sandbox may be using
    #[arg(value_parser = names::name)]
    name: String,
    /// The new owner's Kubernetes user name
    #[arg(long, value_name = "USER", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    to: String,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    output: Output,
}

async fn give(
    connection: &Connection,
    Give {
        name,
        to,
        yes,
        output,
    }: Give,
) -> Result<()> {
    let workspace = workspaces::find_unused(connection, &name).await?;
    workspaces::give(connection, &workspace, &to, true).await?;
    let new_owner = share::look_up(connection, &to).await?;
    if let Some(lookalike) = new_owner.lookalikes.first() {
        note(printable(&format!(
            "warning: nobody called {to} has used this pool, though {lookalike} has"
        )));
    }
    let stake = format!(
        "{to} would get every file that {} has in the workspace {name}, with any keys and tokens in their home",
        workspace.spec.owner
    );
    if !yes && !confirm(&printable(&stake), "Hand it over?")? {
        return Err(Error::new(format!("the workspace {name} stays as it is")));
    }
    let given = workspaces::give(connection, &workspace, &to, false).await?;
    output.print(&given, || printable(&format!("the workspace {name} belongs to {to}, who uses it with `glovebox create NAME --workspace {name}`")))
}

pub async fn run(command: Command, target: &Target) -> Result<()> {
    let connection = target.connect().await?;
    match command {
        Command::List { output } => list(&connection, &output).await,
        Command::Delete {
            name,
            root: true,
            yes,
            output,
        } => {
            let workspace = workspaces::find(&connection, &name).await?;
            let root = workspace.root().ok_or_else(|| Failure::NoKeptRoot {
                workspace: name.clone(),
            })?;
            if !yes {
                confirm_loss(&name, root, "Delete that root disk?")?;
            }
            let workspace = kept_root::discard(&connection, &workspace, root).await?;
            let user = workspace
                .status
                .as_ref()
                .and_then(|status| status.in_use_by.as_ref());
            output.print(&workspace, || match user {
                Some(sandbox) => format!(
                    "the root disk of the workspace {name} is deleted once {sandbox} does not run on it"
                ),
                None => format!("the root disk of the workspace {name} is being deleted"),
            })
        }
        Command::Give(args) => give(&connection, args).await,
        Command::Delete {
            name, yes, output, ..
        } => {
            let workspace = workspaces::find_unused(&connection, &name).await?;
            if !yes && !confirmed(&workspace)? {
                return Err(Error::new(format!("the workspace {name} is kept")));
            }
            let is_gone = workspaces::delete(&connection, &workspace).await?;
            let state = if is_gone { "deleted" } else { "being deleted" };
            output.print(&workspace, || format!("the workspace {name} is {state}"))
        }
    }
}

async fn list(connection: &Connection, output: &Output) -> Result<()> {
    let workspaces = connection.workspaces().await?;
    if workspaces.is_empty() {
        connection.check_served()?;
    }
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
