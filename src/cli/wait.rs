use kube::ResourceExt;

use super::events;
use super::output::Output;
use super::target::Target;
use super::terminal::note;
use crate::client::Connection;
use crate::client::names::sandbox_name;
use crate::client::start::{self, Started};
use crate::error::{Error, Result};
use crate::model::{Sandbox, finding};
use crate::policy::terms;

/// Wait until a sandbox is set up, and check it, as `create` does
///
/// It takes up the wait after --no-wait, --at or Ctrl-C, and has the exit statuses of `create`.
#[derive(clap::Args)]
pub struct Args {
    /// The sandbox [default: your only one, or the only one that is not running yet]
    #[arg(value_parser = sandbox_name)]
    name: Option<String>,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args, target: &Target) -> Result<()> {
    let connection = target.connect().await?;
    let sandbox = connection.find_waiting(args.name.as_deref()).await?;
    until_set_up(&connection, &sandbox, &args.output).await
}

pub async fn until_set_up(
    connection: &Connection,
    sandbox: &Sandbox,
    output: &Output,
) -> Result<()> {
    let name = &sandbox.name_any();
    let start = start::until_set_up(connection, sandbox);
    let Started { sandbox, findings } = unless_interrupted(name, start).await?;
    print(connection, &sandbox, output)?;
    finding::verdict(name, &findings)
}

pub async fn unless_interrupted<T>(name: &str, wait: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        biased;
        _ = tokio::signal::ctrl_c() => Err(Error::new(format!("stopped waiting, but {name} goes ahead"))
            .hint(format!("`glovebox wait {name}` takes up the wait, and `glovebox delete {name}` withdraws it"))),
        outcome = wait => outcome,
    }
}

/// How it is, and what outlives its lease.
pub fn print(connection: &Connection, sandbox: &Sandbox, output: &Output) -> Result<()> {
    let what = if sandbox.spec.keeps_root() {
        "/workspace and the root disk are"
    } else {
        "/workspace is"
    };
    let pool = terms::pool_of(sandbox, &connection.pools);
    let kept = match pool.and_then(|pool| pool.spec.storage.keep_workspace) {
        _ if sandbox.spec.workspace.is_none() || !sandbox.is_running() => String::new(),
        Some(time) => format!("; {what} kept for {time} after that"),
        None => format!("; {what} kept after that"),
    };
    output.print(sandbox, || events::line(sandbox) + &kept)?;
    if !sandbox.is_running() && output.is_for_people() {
        note(format!(
            "hint: `glovebox wait {}` waits until it is ready",
            sandbox.name_any()
        ));
    }
    Ok(())
}
