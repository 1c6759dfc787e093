use std::collections::BTreeMap;

use kube::Api;
use serde_json::json;

use super::cluster::advice;
use super::output::Output;
use super::target::{Endpoint, PlaneIsDown, Target};
use crate::api::{SandboxPool, Time};
use crate::doctor;
use crate::doctor::machine::Machine;
use crate::doctor::snapshot::Snapshot;
use crate::error::Result;
use crate::host::terminal::Progress;
use crate::k8s::deadline::with_timeout;
use crate::k8s::listing::list_readable;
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

#[derive(Default)]
pub struct Examined {
    pub findings: Vec<Finding>,
    /// Of what glovebox stands on, by name.
    pub versions: BTreeMap<&'static str, String>,
}

pub async fn run(args: Args, target: &Target) -> Result<()> {
    let (subject, findings) = match target.connect().await {
        Ok(endpoint) => {
            let _progress = (!endpoint.is_local)
                .then(|| Progress::new(format!("checking {}", endpoint.description)));
            let findings = examine(&endpoint).await?.findings;
            (endpoint.description, findings)
        }
        Err(error) if error.find::<PlaneIsDown>().is_some() => {
            let down = Finding::warn("plane", "it is not running", "glovebox local up");
            (
                "this machine".into(),
                [down]
                    .into_iter()
                    .chain(Machine::look(&[]).examine())
                    .collect(),
            )
        }
        Err(error) => return Err(error),
    };
    args.output.print(&json!({"findings": findings}), || {
        finding::render(&findings)
    })?;
    super::check::verdict(&subject, &findings)
}

pub async fn examine(endpoint: &Endpoint) -> Result<Examined> {
    let client = &endpoint.client;
    let version = with_timeout(
        format!("cannot reach {}", endpoint.description),
        client.apiserver_version(),
    )
    .await;
    let version = version.map_err(|error| match error.next_step().or(advice(&error)) {
        Some(_) => error,
        None => error.hint("check that the kubeconfig names a Kubernetes API server"),
    })?;
    if endpoint.is_local {
        let pools: Vec<SandboxPool> = with_timeout(
            "cannot list the pools",
            list_readable(&Api::all(client.clone())),
        )
        .await?;
        let versions = [("kubernetes", version.git_version)].into();
        return Ok(Examined {
            findings: Machine::look(&pools).examine(),
            versions,
        });
    }
    let snapshot = Snapshot::take(client, version.git_version, Time::now()).await;
    Ok(Examined {
        findings: doctor::examine(&snapshot),
        versions: snapshot.versions(),
    })
}
