//! Changing a sandbox's spec, and waiting for the controller to act on that.

use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{Connection, Failure};
use crate::error::Result;
use crate::k8s::deadline::{PATIENCE, with_timeout};
use crate::model::Sandbox;

/// A merge patch of the spec.
pub(super) struct Edit<'a> {
    pub sandbox: &'a Sandbox,
    /// For "cannot VERB NAME".
    pub verb: &'static str,
    pub spec: Value,
}

impl Edit<'_> {
    /// Has the API server judge it, and store nothing. Returns the sandbox as it would be.
    pub async fn try_out(&self, connection: &Connection) -> Result<Sandbox> {
        self.send(connection, &PatchParams::default().dry_run())
            .await
    }

    pub async fn store(&self, connection: &Connection) -> Result<Sandbox> {
        self.send(connection, &PatchParams::default()).await
    }

    /// Stores it, and returns the sandbox once the controller has decided.
    pub async fn carry_out(&self, connection: &Connection) -> Result<Sandbox> {
        let asked = self.store(connection).await?;
        let is_decided = |latest: &Option<Sandbox>| {
            latest.as_ref().is_none_or(|latest| {
                latest.is_over() || latest.status().observed_generation >= asked.metadata.generation
            })
        };
        connection.until_decided(&asked, is_decided).await
    }

    async fn send(&self, connection: &Connection, params: &PatchParams) -> Result<Sandbox> {
        let name = self.sandbox.name_any();
        let patch =
            Patch::Merge(json!({"metadata": {"uid": self.sandbox.uid()}, "spec": self.spec}));
        with_timeout(
            format!("cannot {} {name}", self.verb),
            connection.api().patch(&name, params, &patch),
        )
        .await
    }
}

impl Connection {
    pub(super) async fn until_decided(
        &self,
        asked: &Sandbox,
        is_decided: impl FnMut(&Option<Sandbox>) -> bool,
    ) -> Result<Sandbox> {
        let mut watched = self.watch(asked);
        let Ok(Ok(decided)) = timeout(PATIENCE, watched.wait_for(is_decided)).await else {
            return Err(Failure::Unanswered(asked.clone().into()).into());
        };
        Ok(decided
            .clone()
            .ok_or_else(|| Failure::deleted(&asked.name_any()))?)
    }
}
