//! Running `doctor`'s checks, on a cluster or on this machine.

use std::collections::BTreeMap;

use kube::Api;

use super::Endpoint;
use crate::api::{SandboxPool, Time};
use crate::doctor;
use crate::doctor::machine::Machine;
use crate::doctor::snapshot::Snapshot;
use crate::error::Result;
use crate::k8s::deadline::with_timeout;
use crate::k8s::failure::status_code;
use crate::k8s::listing::list_readable;
use crate::model::finding::Finding;

const NOT_KUBERNETES: &str = "check that the kubeconfig names a Kubernetes API server";

#[derive(Default)]
pub struct Examined {
    pub findings: Vec<Finding>,
    /// Of what glovebox stands on, by name.
    pub versions: BTreeMap<&'static str, String>,
}

pub async fn examine(endpoint: &Endpoint) -> Result<Examined> {
    let client = &endpoint.client;
    let version = with_timeout(
        format!("cannot reach {}", endpoint.description),
        client.apiserver_version(),
    )
    .await;
    let version = version.map_err(|error| match error.find() {
        Some(kube::Error::SerdeError(_)) => error.hint(NOT_KUBERNETES),
        _ if status_code(&error).is_some_and(|code| matches!(code, 300..=400 | 404..=421)) => {
            error.hint(NOT_KUBERNETES)
        }
        _ => error,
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

/// What can be said of a machine whose plane is not running.
pub fn without_a_plane() -> Vec<Finding> {
    let down = Finding::warn("plane", "it is not running", "glovebox local up");
    [down]
        .into_iter()
        .chain(Machine::look(&[]).examine())
        .collect()
}
