use serde_json::json;

use super::output::Output;
use super::target::Target;
use super::terminal::reporter;
use crate::client::PlaneIsDown;
use crate::client::examine::{examine, without_a_plane};
use crate::error::Result;
use crate::host::progress::Progress;
use crate::model::finding::{self, Finding};

/// Check the cluster, or this machine, for what keeps GPUs from being passed through
///
/// It changes nothing. Each finding has its cause and a fix; a failure makes the exit status 1, and a
/// check that you lack the rights for is skipped.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args, target: &Target) -> Result<()> {
    let report = |subject: &str, findings: &[Finding]| {
        args.output
            .print(&json!({"findings": findings}), || finding::render(findings))?;
        finding::verdict(subject, findings)
    };
    let endpoint = match target.endpoint().await {
        Err(error) if error.find::<PlaneIsDown>().is_some() => {
            return report("this machine", &without_a_plane());
        }
        endpoint => endpoint?,
    };
    let progress = (!endpoint.is_local)
        .then(|| Progress::new(&reporter(), format!("checking {}", endpoint.description)));
    let examined = examine(&endpoint).await?;
    drop(progress);
    report(&endpoint.description, &examined.findings)
}
