use serde_json::json;

use super::cluster::{Connection, Which};
use super::output::Output;
use super::target::Target;
use crate::error::{Context, Error, Result};
use crate::model::finding::{self, Finding};
use crate::policy::terms;
use crate::session::check;
use crate::text::count;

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
    let connection = Connection::connect(target).await?;
    let sandbox = connection.find(args.which.name.as_deref()).await?;
    let session = connection.enter(&sandbox).await?;
    let findings = check::run(&session, terms::pool_of(&sandbox, &connection.pools), false)
        .await
        .context("cannot look inside")?;
    args.output.print(&json!({"findings": findings}), || {
        finding::render(&findings)
    })?;
    verdict(session.name(), &findings)
}

pub fn verdict(subject: &str, findings: &[Finding]) -> Result<()> {
    match finding::failures(findings) {
        0 => Ok(()),
        failures => Err(Error::new(format!(
            "{subject} fails {}",
            count(failures as u64, "check")
        ))),
    }
}
