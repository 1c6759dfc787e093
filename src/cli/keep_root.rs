use kube::ResourceExt;

use super::clock;
use super::confirm::confirm;
use super::output::Output;
use super::target::Target;
use super::terminal::note;
use super::which::Which;
use crate::api::KeptRoot;
use crate::client::kept_root::{later_without_it, switch_on};
use crate::client::request::kept_root;
use crate::error::{Error, Result};
use crate::text::printable;

/// Keep a running sandbox's root disk, as if it had been created with --keep-root
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    which: Which,
    /// Do not ask before deleting a root disk that its workspace keeps already
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args, target: &Target) -> Result<()> {
    let connection = target.connect().await?;
    let sandbox = connection.find(args.which.name.as_deref()).await?;
    let workspaces = connection.workspaces().await?;
    let workspace = sandbox.spec.workspace.clone().unwrap_or_default().name;
    let has_its_own = sandbox.is_running()
        && sandbox
            .booking()
            .is_some_and(|booking| !booking.keeps_root());
    let other = kept_root(&sandbox.spec, &workspaces).filter(|_| has_its_own);
    if let Some(other) = other.filter(|_| !args.yes) {
        confirm_loss(
            &workspace,
            other,
            "Delete it, and keep this lease's in its place?",
        )?;
    }
    let sandbox = switch_on(&connection, &sandbox, other).await?;
    let name = sandbox.name_any();
    for later in later_without_it(&connection, &sandbox).await? {
        let start = later
            .spec
            .lease
            .not_before
            .map_or("--no-wait".into(), |time| format!("--at {time}"));
        note(format!(
            "warning: {0} was asked for before this, and boots a fresh root disk; `glovebox delete {0}` and then `glovebox again {name} {start}` book one that boots this",
            later.name_any()
        ));
    }
    args.output.print(&sandbox, || {
        format!("{name}: its root disk is kept with the workspace {workspace}, and `glovebox again {name}` boots it")
    })
}

/// Fails unless the user agrees.
pub fn confirm_loss(workspace: &str, root: &KeptRoot, question: &str) -> Result<()> {
    let stake = format!(
        "the workspace {workspace} has kept a root disk of {} since {}, with all that was installed on it",
        printable(&root.image.to_string()),
        clock::at(root.since)
    );
    if confirm(&stake, question)? {
        Ok(())
    } else {
        Err(Error::new(format!(
            "the root disk of the workspace {workspace} stays as it is"
        )))
    }
}
