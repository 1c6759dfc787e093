//! Guests as pods of a Kata RuntimeClass.
//!
//! A handler is only a name, and under runc this pod would be root on the node. So its first container
//! is a [`gate`] of ours, which lets nothing else start until it has seen that its kernel is not the node's.
//! A pod that has ended stays, with its log. One that has been deleted is made again: that is a restart.

mod access;
pub mod gate;
mod inventory;
mod manifest;
mod shim_error;
mod state;
#[cfg(test)]
mod state_tests;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use serde_json::json;

use super::cluster::{self, ACCESS, Cluster, isolation, logs, seed, volume};
use super::{GuestStream, Runtime};
use crate::api::{KeptRoot, ObjectKey, RuntimeKind, SandboxPool, Span, Time, Workspace};
use crate::error::{Context, Error, Result};
use crate::guest::{endpoint, scripts};
use crate::k8s::children::{self, NameTaken, belongs, lease_of};
use crate::model::{
    Granted, GuestState, Inventory, Lease, Observation, Sandbox, Teardown, Unsupported, Volume,
};
use crate::policy::life;
use crate::runtime::Reach;

pub use access::KataAccess;
pub use manifest::demand;

const CONTAINER: &str = "sandbox";
const GATE: &str = "own-kernel";
const ROLE: (&str, &str) = ("glovebox.dev/runtime", "kata");
const NODE_BOOT_ANNOTATION: &str = "glovebox.dev/node-boot-id";
/// A starting guest is looked at more often than this, so one look falls within this long of its deadline.
const LAST_LOOK: Span = Span(10);

pub struct Kata {
    cluster: Arc<Cluster>,
}

impl Kata {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        Self { cluster }
    }

    /// By a list, which the controller may ask for in every namespace, and so also in one that is being deleted.
    async fn pod(&self, key: &ObjectKey) -> Result<Option<Pod>> {
        let named = ListParams::default().fields(&format!("metadata.name={}", key.name));
        Ok(self
            .cluster
            .pods(key)
            .list(&named)
            .await
            .context("cannot list the pods")?
            .items
            .pop())
    }

    async fn own_pod(&self, lease: &Lease) -> Result<Option<Pod>> {
        Ok(self
            .pod(&lease.key)
            .await?
            .filter(|pod| belongs(pod, lease)))
    }

    /// Keeps the mirror of the grant up to date, and tells a waiting gate what the node's kernel is.
    async fn annotate(&self, granted: &Granted<'_>, pod: &Pod) -> Result<()> {
        let mut wanted = manifest::metadata(granted);
        let annotations = wanted.annotations.get_or_insert_default();
        // Only once the gate runs. Any sooner, the node could reboot and leave it comparing with an old boot.
        if state::gate_is_running(pod) && !pod.annotations().contains_key(NODE_BOOT_ANNOTATION) {
            let node = self
                .cluster
                .node(
                    pod.spec
                        .as_ref()
                        .and_then(|spec| spec.node_name.as_deref())
                        .unwrap_or_default(),
                )
                .await?;
            let boot_id = node
                .and_then(|node| Some(node.status?.node_info?.boot_id))
                .filter(|id| !id.is_empty());
            annotations.extend(boot_id.map(|id| (NODE_BOOT_ANNOTATION.into(), id)));
        }
        let is_current = annotations
            .iter()
            .all(|(key, value)| pod.annotations().get(key) == Some(value));
        if !is_current || pod.metadata.owner_references != wanted.owner_references {
            let patch = json!({"metadata": {"uid": pod.uid(), "annotations": wanted.annotations, "ownerReferences": wanted.owner_references}});
            let patched = self
                .cluster
                .pods(&granted.lease.key)
                .patch(
                    &pod.name_any(),
                    &PatchParams::default(),
                    &Patch::Merge(patch),
                )
                .await;
            patched.context("cannot annotate the pod")?;
        }
        Ok(())
    }

    async fn observe(&self, granted: &Granted<'_>, pod: &Pod) -> Result<GuestState> {
        let mut state = state::of(pod);
        if matches!(state, GuestState::Pending(_))
            && let Some(trouble) = volume::trouble(&self.cluster, granted).await?
        {
            state = GuestState::Pending(trouble);
        } else if state == GuestState::Pending(state::STARTING.into()) {
            let warnings = self.cluster.warnings_of(pod).await?;
            let is_out_of_time = granted.grant.booted_at.is_none()
                && Time::now() + LAST_LOOK >= life::start_deadline(granted.grant);
            state = state::of_slow_start(pod, &warnings, is_out_of_time);
        }
        Ok(match state {
            GuestState::NodeFault(why)
                if granted.sandbox.spec.kernel.is_some() && state::may_blame_its_kernel(pod) =>
            {
                GuestState::Failed(why)
            }
            state => state,
        })
    }

    async fn make_and_observe(
        &self,
        granted: &Granted<'_>,
        pool: Option<&SandboxPool>,
    ) -> Result<Observation> {
        let key = &granted.lease.key;
        let client = &self.cluster.client;
        // Its watch is what wakes this sandbox.
        self.cluster.read(|_| ()).await?;
        let pod = self.pod(key).await?;
        if let Some(other) = pod.as_ref().filter(|pod| !belongs(*pod, &granted.lease)) {
            // A copy of another sandbox's has that one's labels, and is not ours to remove.
            let Some(earlier) = lease_of(other).filter(|earlier| earlier.key == *key) else {
                return Err(NameTaken(format!("the pod {}", key.name)))
                    .context("cannot create the pod");
            };
            self.cluster.confirm(&granted.lease).await?;
            self.destroy(&earlier, None, true).await?;
            return Ok(
                GuestState::Pending("an earlier pod of this name is being removed".into()).into(),
            );
        }
        let host_key = seed::ensure(client, granted, pool, scripts::container).await?;
        isolation::ensure(client, granted, pool, ROLE, json!([])).await?;
        children::allow(
            client,
            granted,
            &children::name(key, ACCESS),
            manifest::rights(key),
        )
        .await?;
        let pod = match pod {
            Some(pod) => pod,
            None => {
                let hostname = self.cluster.hostname(&granted.booking.node).await?;
                let pod = match manifest::pod(granted, pool, &hostname, Time::now()) {
                    Ok(pod) => pod,
                    Err(error) => return Ok(GuestState::Failed(error.explain_with_hint()).into()),
                };
                self.cluster
                    .limits_for(granted, |_| manifest::demand(granted.booking, pool))
                    .await?;
                volume::ensure(&self.cluster, granted, pool, "Block").await?;
                self.cluster.confirm(&granted.lease).await?;
                self.cluster
                    .pods(key)
                    .create(&PostParams::default(), &pod)
                    .await
                    .context("the pod was not accepted")?
            }
        };
        self.annotate(granted, &pod).await?;
        Ok(Observation {
            state: self.observe(granted, &pod).await?,
            host_key: Some(host_key),
            pod: Some(pod.name_any()),
        })
    }
}

#[async_trait]
impl Runtime for Kata {
    async fn inventory(&self, pool: &SandboxPool, held: &BTreeSet<String>) -> Result<Inventory> {
        self.cluster
            .inventory(|facts| inventory::inventory(facts, pool, held))
            .await
    }

    async fn ensure(
        &self,
        granted: &Granted<'_>,
        pool: Option<&SandboxPool>,
    ) -> Result<Observation> {
        match self.make_and_observe(granted, pool).await {
            Err(error) if self.own_pod(&granted.lease).await?.is_none() => {
                Ok(cluster::failed_or_pending(&error).into())
            }
            seen => seen,
        }
    }

    /// The kubelet kills the pod itself when its grace period, which is the booking's, is up.
    async fn destroy(&self, lease: &Lease, node: Option<&str>, _kill: bool) -> Result<Teardown> {
        let pod = self.own_pod(lease).await?;
        if let Some(pod) = &pod {
            children::delete(&self.cluster.pods(&lease.key), pod).await?;
        }
        match self
            .cluster
            .wait_for_departure(node, pod.is_some() || self.cluster.still_sees_pod_of(lease))
            .await?
        {
            Some(waiting) => Ok(waiting),
            None => self.cluster.clear_away(lease, async { Ok(()) }).await,
        }
    }

    async fn console_tail(&self, granted: &Granted<'_>) -> Result<Vec<u8>> {
        let key = &granted.lease.key;
        logs::tail(
            &self.cluster.client,
            key,
            &key.name,
            CONTAINER,
            Reach::LongTail,
        )
        .await
    }

    async fn endpoint_token(&self, granted: &Granted<'_>) -> Result<String> {
        seed::endpoint_token(&self.cluster.client, &granted.lease).await
    }

    async fn dial_endpoint(&self, granted: &Granted<'_>) -> Result<GuestStream> {
        let access = KataAccess::new(self.cluster.client.clone());
        access.exec(granted, &endpoint::COMMAND).await
    }

    async fn find_guest(&self, key: &ObjectKey) -> Result<Option<Sandbox>> {
        Ok(self.pod(key).await?.as_ref().and_then(cluster::guest_of))
    }

    async fn leases(&self, namespaces: &BTreeSet<String>) -> Result<BTreeSet<Lease>> {
        let client = &self.cluster.client;
        let mut leases = seed::leases(client, RuntimeKind::Kata, namespaces).await?;
        for namespace in namespaces {
            let pods = Api::<Pod>::namespaced(client.clone(), namespace);
            leases.extend(children::leases_in(&pods, &format!("{}={}", ROLE.0, ROLE.1)).await?);
        }
        Ok(leases)
    }

    async fn grow_volume(&self, workspace: &Workspace) -> Result<Option<Volume>> {
        volume::grow(&self.cluster, workspace).await
    }

    async fn has_volume(&self, workspace: &Workspace) -> Result<bool> {
        volume::exists(&self.cluster, workspace).await
    }

    async fn transfer_volumes(&self, workspace: &Workspace, former_owner: &str) -> Result<()> {
        volume::transfer(&self.cluster, workspace, former_owner).await
    }

    async fn remove_volume(&self, workspace: &Workspace) -> Result<bool> {
        volume::remove(&self.cluster, workspace).await
    }

    async fn kept_root(&self, _workspace: &Workspace) -> Result<Option<KeptRoot>> {
        Ok(None)
    }

    async fn keep_root(&self, _granted: &Granted<'_>) -> Result<()> {
        Err(Error::of(Unsupported::KataRoot))
    }

    async fn remove_root(&self, _workspace: &Workspace) -> Result<bool> {
        Ok(true)
    }
}
