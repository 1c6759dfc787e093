use kube::ResourceExt;

use super::output::Output;
use super::target::Target;
use super::which::Which;
use crate::client::restart::{RestartRequest, restart};
use crate::error::Result;

/// Reboot a sandbox's guest, or start it if it is off. It keeps its GPUs and its lease
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    which: Which,
    /// Reset it without asking, as a hung guest needs; what it has not written to disk is lost
    #[arg(long)]
    hard: bool,
    /// Return without waiting for SSH to answer
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args, target: &Target) -> Result<()> {
    let connection = target.connect().await?;
    let sandbox = connection.find(args.which.name.as_deref()).await?;
    restart(
        &connection,
        &sandbox,
        RestartRequest {
            hard: args.hard,
            wait: !args.no_wait,
        },
    )
    .await?;
    let name = sandbox.name_any();
    let latest = connection.get(&name).await.ok().flatten();
    args.output
        .print(&latest.unwrap_or(sandbox), || match args.no_wait {
            true => String::new(),
            false => format!("{name}: restarted, and SSH answers"),
        })
}
