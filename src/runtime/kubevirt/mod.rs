//! Guests as KubeVirt VirtualMachines.
//!
//! The run strategy is `Manual`, so a crash or poweroff leaves the guest off with its log, and nothing
//! restarts it unasked. KubeVirt then hands the GPUs back to the scheduler; our ledger keeps them held.

mod access;
mod claim;
mod importer;
mod inventory;
mod kept_root;
mod launcher_log;
mod manifest;
#[cfg(test)]
mod manifest_tests;
pub mod objects;
pub mod prefetch;
mod provision;
pub mod resources;
mod root_disk;
mod socket;
mod state;
#[cfg(test)]
mod state_tests;

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use k8s_openapi::api::core::v1::Pod;
use kube::api::DynamicObject;
use kube::runtime::watcher::Config;
use kube::{Api, Client, ResourceExt};
use tokio::task::JoinSet;

use super::cluster::{self, Cluster, logs, seed, volume};
use super::{Change, GuestStream, Runtime};
use crate::api::{KeptRoot, LEASE_LABEL, ObjectKey, RuntimeKind, SandboxPool, Workspace};
use crate::error::{Context, Error, Result};
use crate::guest;
use crate::k8s::children::{self, lease_of};
use crate::k8s::foreign::ForeignKind;
use crate::k8s::watch::{Update, follow};
use crate::model::{
    Granted, Inventory, Lease, Observation, Sandbox, Teardown, Unsupported, Volume,
};
use crate::runtime::Reach;
use objects::instance::Instance;
use objects::vm::VirtualMachine;

pub use access::KubeVirtAccess;

const CONSOLE_CONTAINER: &str = "guest-console-log";
/// Says which of KubeVirt's programs a pod runs.
const ROLE_LABEL: &str = "kubevirt.io";
const LAUNCHER: &str = "virt-launcher";

fn is_launcher(pod: &Pod) -> bool {
    pod.labels()
        .get(ROLE_LABEL)
        .is_some_and(|role| role == LAUNCHER)
}

async fn instance(client: &Client, lease: &Lease) -> Result<Option<Instance>> {
    let instances = ForeignKind::Vmi.namespaced_api(client, &lease.key);
    Ok(children::get_if_owned(&instances, lease)
        .await?
        .map(Instance::from))
}

pub struct KubeVirt {
    cluster: Arc<Cluster>,
    client: Client,
    /// Started at first use, so that a cluster without KubeVirt is left in peace. Dropping them stops them.
    watches: OnceLock<JoinSet<()>>,
}

impl KubeVirt {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        Self {
            client: cluster.client.clone(),
            cluster,
            watches: OnceLock::new(),
        }
    }

    fn watch_guests(&self) {
        let Some(changes) = &self.cluster.changes else {
            return;
        };
        self.watches.get_or_init(|| {
            let watch = |kind: ForeignKind| {
                let changes = changes.clone();
                let report = move |update: Update<Option<Lease>>| {
                    let leases = match update {
                        Update::All(leases) => leases,
                        Update::Put(lease) | Update::Remove(lease) => vec![lease],
                    };
                    leases
                        .into_iter()
                        .flatten()
                        .for_each(|lease| _ = changes.send(Change::Guest(lease.key)));
                };
                follow(
                    kind.cluster_api(&self.client),
                    Config::default().labels(LEASE_LABEL),
                    |object| lease_of(&object),
                    report,
                )
            };
            [ForeignKind::Vm, ForeignKind::Vmi]
                .map(watch)
                .into_iter()
                .collect()
        });
    }

    fn vms(&self, key: &ObjectKey) -> Api<DynamicObject> {
        ForeignKind::Vm.namespaced_api(&self.client, key)
    }

    /// Oldest first.
    async fn pods(&self, lease: &Lease, wanted: fn(&Pod) -> bool) -> Result<Vec<Pod>> {
        let pods = self
            .cluster
            .pods(&lease.key)
            .list(&children::selecting(lease))
            .await;
        let mut pods = pods.context("cannot list the launcher pods")?.items;
        pods.retain(wanted);
        pods.sort_by_key(ResourceExt::creation_timestamp);
        Ok(pods)
    }

    /// Deletes the VM, or else what an orphaning delete has left of it. Returns whether any is there.
    async fn stop_hypervisor(&self, lease: &Lease) -> Result<bool> {
        for kind in [ForeignKind::Vm, ForeignKind::Vmi] {
            let api = kind.namespaced_api(&self.client, &lease.key);
            if let Some(object) = children::get_if_owned(&api, lease).await? {
                children::delete(&api, &object).await?;
                return Ok(true);
            }
        }
        let pods = self
            .pods(lease, |pod| {
                is_launcher(pod) || pod.labels().contains_key(importer::LABEL)
            })
            .await?;
        for pod in &pods {
            children::delete(&self.cluster.pods(&lease.key), pod).await?;
        }
        Ok(!pods.is_empty() || self.cluster.still_sees_pod_of(lease))
    }
}

#[async_trait]
impl Runtime for KubeVirt {
    async fn inventory(&self, pool: &SandboxPool, held: &BTreeSet<String>) -> Result<Inventory> {
        let by_dra = self.cluster.gpus_by_dra(pool, held).await?;
        self.cluster
            .inventory(|facts| inventory::inventory(facts, pool, held, by_dra.as_ref()))
            .await
    }

    async fn ensure(
        &self,
        granted: &Granted<'_>,
        pool: Option<&SandboxPool>,
    ) -> Result<Observation> {
        self.watch_guests();
        match self.make_and_observe(granted, pool).await {
            // An error counts against the start only if the guest is known not to be running.
            Err(error)
                if granted.awaits_first_boot()
                    && instance(&self.client, &granted.lease).await?.is_none() =>
            {
                Ok(cluster::failed_or_pending(&error).into())
            }
            seen => seen,
        }
    }

    /// KubeVirt kills the guest itself when the VM's grace period, which is the booking's, is up.
    async fn destroy(&self, lease: &Lease, node: Option<&str>, _kill: bool) -> Result<Teardown> {
        let still_there = self.stop_hypervisor(lease).await?;
        if let Some(waiting) = self.cluster.wait_for_departure(node, still_there).await? {
            return Ok(waiting);
        }
        let root_disk = kept_root::remove_unless_kept(&self.client, lease);
        self.cluster.clear_away(lease, root_disk).await
    }

    async fn console_tail(&self, granted: &Granted<'_>) -> Result<Vec<u8>> {
        match &granted.grant.pod {
            Some(pod) => {
                logs::tail(
                    &self.client,
                    &granted.lease.key,
                    pod,
                    CONSOLE_CONTAINER,
                    Reach::LongTail,
                )
                .await
            }
            None => Ok(Vec::new()),
        }
    }

    async fn endpoint_token(&self, granted: &Granted<'_>) -> Result<String> {
        seed::endpoint_token(&self.client, &granted.lease).await
    }

    async fn dial_endpoint(&self, granted: &Granted<'_>) -> Result<GuestStream> {
        let access = KubeVirtAccess::new(self.client.clone());
        access.forward(granted, guest::endpoint::PORT).await
    }

    async fn find_guest(&self, key: &ObjectKey) -> Result<Option<Sandbox>> {
        Ok(children::get(&self.vms(key), &key.name)
            .await?
            .as_ref()
            .and_then(cluster::guest_of))
    }

    async fn leases(&self, namespaces: &BTreeSet<String>) -> Result<BTreeSet<Lease>> {
        let mut leases = seed::leases(&self.client, RuntimeKind::KubeVirt, namespaces).await?;
        for kind in [ForeignKind::Vm, ForeignKind::Vmi] {
            leases.extend(children::leases_in(&kind.cluster_api(&self.client), LEASE_LABEL).await?);
        }
        Ok(leases)
    }

    async fn grow_volume(&self, workspace: &Workspace) -> Result<Option<Volume>> {
        let volume = volume::grow(&self.cluster, workspace).await?;
        let (Some(mut volume), Some(root)) = (volume.clone(), workspace.root()) else {
            return Ok(volume);
        };
        // The two are of different storage classes if the pool's has been changed in between.
        let near_root = volume::nodes_reaching(&self.cluster, workspace, &root.id).await?;
        if volume.nodes.is_empty() {
            volume.nodes = near_root;
        }
        Ok(Some(volume))
    }

    async fn has_volume(&self, workspace: &Workspace) -> Result<bool> {
        Ok(volume::exists(&self.cluster, workspace).await?
            || self.kept_root(workspace).await?.is_some())
    }

    async fn transfer_volumes(&self, workspace: &Workspace, former_owner: &str) -> Result<()> {
        volume::transfer(&self.cluster, workspace, former_owner).await?;
        kept_root::transfer(&self.client, workspace, former_owner).await
    }

    async fn remove_volume(&self, workspace: &Workspace) -> Result<bool> {
        volume::remove(&self.cluster, workspace).await
    }

    async fn kept_root(&self, workspace: &Workspace) -> Result<Option<KeptRoot>> {
        kept_root::find(
            &self.client,
            &ObjectKey::of(workspace),
            &workspace.spec.owner,
        )
        .await
    }

    async fn keep_root(&self, granted: &Granted<'_>) -> Result<()> {
        let vm = children::get_if_owned(&self.vms(&granted.lease.key), &granted.lease).await?;
        let is_old = vm
            .map(VirtualMachine::from)
            .is_some_and(|vm| !vm.spec.data_volume_templates.is_empty());
        if is_old {
            return Err(Error::of(Unsupported::KeepOldRoot));
        }
        kept_root::keep_own(&self.client, granted).await
    }

    async fn remove_root(&self, workspace: &Workspace) -> Result<bool> {
        kept_root::remove(
            &self.client,
            &ObjectKey::of(workspace),
            &workspace.spec.owner,
        )
        .await
    }
}
