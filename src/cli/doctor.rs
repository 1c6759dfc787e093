use kube::Api;
use serde_json::json;

use super::cluster::advice;
use super::output::Output;
use super::target::{PlaneIsDown, Target};
use crate::api::patience::ask;
use crate::api::{SandboxPool, Time, list_readable};
use crate::doctor::{self, machine::Machine, snapshot::Snapshot};
use crate::error::Result;
use crate::finding::{self, Finding};
use crate::host::terminal::Progress;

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
    let (subject, findings) = match target.connect().await {
        Ok(endpoint) if !endpoint.is_local => {
            let version =
                ask(format!("cannot reach {}", endpoint.description), endpoint.client.apiserver_version())
                    .await;
            let version = version.map_err(|error| match error.next_step().or(advice(&error)) {
                Some(_) => error,
                None => error.hint("check that the kubeconfig names a Kubernetes API server"),
            })?;
            let _progress = Progress::new(format!("checking {}", endpoint.description));
            (
                endpoint.description,
                doctor::examine(&Snapshot::take(&endpoint.client, version.git_version, Time::now()).await),
            )
        }
        Ok(endpoint) => {
            let pools: Vec<SandboxPool> =
                ask("cannot list the pools", list_readable(&Api::all(endpoint.client))).await?;
            (endpoint.description, Machine::look(&pools).examine())
        }
        Err(error) if error.find::<PlaneIsDown>().is_some() => {
            let down = Finding::warn("plane", "it is not running", "glovebox local up");
            ("this machine".into(), [down].into_iter().chain(Machine::look(&[]).examine()).collect())
        }
        Err(error) => return Err(error),
    };
    args.output.print(&json!({"findings": findings}), || finding::render(&findings))?;
    super::check::verdict(&subject, &findings)
}
