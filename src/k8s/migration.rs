//! Bringing what an earlier release stored up to date, together with the CRDs.

use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use super::listing::list_readable;
use crate::api::{SandboxPool, Span, crds};
use crate::error::{Context, Error, Result};

/// What 0.1.0 wrote into every pool that did not say.
const FORMER_KEEP_WORKSPACE: Span = Span::days(7);

/// Must have succeeded before this version's controller first runs.
pub async fn upgrade(client: &Client) -> Result<()> {
    let definitions = Api::<CustomResourceDefinition>::all(client.clone());
    let params = PatchParams::apply("glovebox").force();
    for crd in crds() {
        let applied = definitions
            .patch(&crd.name_any(), &params, &Patch::Apply(&crd))
            .await;
        applied.context("cannot apply the CRDs")?;
    }
    // The API server takes a moment to serve a new kind, and to drop an old default.
    let briefly = ConstantBuilder::default()
        .with_delay(Duration::from_millis(250))
        .with_max_times(20);
    (|| keep_workspaces(client)).retry(briefly).await
}

async fn keep_workspaces(client: &Client) -> Result<()> {
    let pools: Vec<SandboxPool> = list_readable(&Api::all(client.clone()))
        .await
        .context("cannot list the pools")?;
    let patch = Patch::Merge(json!({"spec": {"storage": {"keepWorkspace": null}}}));
    for pool in pools
        .iter()
        .filter(|pool| has_a_time_that_nobody_chose(pool))
    {
        let name = pool.name_any();
        let failed = format!("cannot remove the former default keepWorkspace from the pool {name}");
        let api = Api::<SandboxPool>::all(client.clone());
        let stored = api
            .patch(&name, &PatchParams::default(), &patch)
            .await
            .context(&failed)?;
        if stored.spec.storage.keep_workspace.is_some() {
            return Err(Error::new(failed));
        }
    }
    Ok(())
}

fn has_a_time_that_nobody_chose(pool: &SandboxPool) -> bool {
    let is_from_the_first_release = pool
        .status
        .as_ref()
        .is_some_and(|status| status.controller_version.is_empty());
    is_from_the_first_release && pool.spec.storage.keep_workspace == Some(FORMER_KEEP_WORKSPACE)
}
