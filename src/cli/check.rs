use kube::ResourceExt;
use serde_json::json;

use super::output::Output;
use super::target::Target;
use super::which::Which;
use crate::client::start;
use crate::error::Result;
use crate::model::finding;

/// Check a sandbox from inside: its GPUs, driver, profiling, disks and set-up
///
/// Each failure comes with its cause and a fix, and makes the exit status 1.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    which: Which,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args, target: &Target) -> Result<()> {
    let connection = target.connect().await?;
    let sandbox = connection.find(args.which.name.as_deref()).await?;
    let findings = start::check(&connection, &sandbox).await?;
    args.output.print(&json!({"findings": findings}), || {
        finding::render(&findings)
    })?;
    finding::verdict(&sandbox.name_any(), &findings)
}
