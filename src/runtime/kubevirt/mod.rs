//! Guests as KubeVirt VirtualMachines.
//!
//! The run strategy is `Manual`, so a crash or poweroff leaves the guest off with its log, and nothing
//! restarts it unasked. KubeVirt then hands the GPUs back to the scheduler; our ledger keeps them held.

mod access;
mod cluster;
mod fence;
mod inventory;
mod manifest;
mod socket;
mod state;

use std::collections::BTreeSet;
use std::sync::OnceLock;

use async_trait::async_trait;
use k8s_openapi::api::core::v1::{Event, Node, Pod, Secret};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, LogParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tokio::sync::mpsc::UnboundedSender;

pub use access::KubeVirtAccess;
use cluster::Cluster;
use state::Objects;

use super::children::{self, NameTaken, belongs, lease_of};
use super::{
    CONSOLE_TAIL_BYTES, Change, Granted, GuestState, Inventory, Lease, Mirror, Observation, Runtime,
    Teardown, Unsupported,
};
use crate::api::{Image, LEASE_LABEL, ObjectKey, SandboxPool, Size};
use crate::error::{Context, Error, Result};
use crate::image::STOCK;

const CONSOLE_CONTAINER: &str = "guest-console-log";
/// Says which of KubeVirt's programs a pod runs.
const ROLE_LABEL: &str = "kubevirt.io";
const LAUNCHER: &str = "virt-launcher";
const SEED: &str = "seed";
const ACCESS: &str = "access";

#[derive(Clone, Copy)]
enum Kind {
    Vm,
    Vmi,
    DataVolume,
    KubeVirt,
    ClusterPolicy,
}

impl Kind {
    fn resource(self) -> ApiResource {
        let (group, version, kind) = match self {
            Self::Vm => ("kubevirt.io", "v1", "VirtualMachine"),
            Self::Vmi => ("kubevirt.io", "v1", "VirtualMachineInstance"),
            Self::DataVolume => ("cdi.kubevirt.io", "v1beta1", "DataVolume"),
            Self::KubeVirt => ("kubevirt.io", "v1", "KubeVirt"),
            Self::ClusterPolicy => ("nvidia.com", "v1", "ClusterPolicy"),
        };
        ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind))
    }

    fn beside(self, client: &Client, key: &ObjectKey) -> Api<DynamicObject> {
        Api::namespaced_with(client.clone(), &key.namespace, &self.resource())
    }

    fn everywhere(self, client: &Client) -> Api<DynamicObject> {
        Api::all_with(client.clone(), &self.resource())
    }
}

pub fn built_in_images() -> Vec<Image> {
    let image = |name: &str, reference: &str| Image {
        name: Some(name.into()),
        reference: Some(reference.into()),
        url: None,
    };
    STOCK.iter().map(|stock| image(stock.name, stock.reference)).collect()
}

pub fn validate(pool: &SandboxPool, image: &Image, memory: Size) -> Result<(), Unsupported> {
    // KubeVirt's floor for a guest whose `maxGuest` is set.
    let least = Size::gibibytes(1);
    match &image.url {
        Some(url) if url.starts_with("file:") => Err(Unsupported::LocalFile),
        Some(_) if !pool.status.as_ref().is_some_and(|status| status.persistent_root) => {
            Err(Unsupported::UrlWithoutCdi)
        }
        _ if memory < least => Err(Unsupported::TooLittleMemory(least)),
        _ => Ok(()),
    }
}

pub struct KubeVirt {
    client: Client,
    changes: Option<UnboundedSender<Change>>,
    /// Watched from first use, so that a plane without KubeVirt is left in peace.
    cluster: OnceLock<Cluster>,
}

impl KubeVirt {
    pub fn new(client: Client, changes: Option<UnboundedSender<Change>>) -> Self {
        Self { client, changes, cluster: OnceLock::new() }
    }

    fn cluster(&self) -> Option<&Cluster> {
        let changes = self.changes.as_ref()?;
        Some(self.cluster.get_or_init(|| Cluster::watch(&self.client, changes)))
    }

    fn secrets(&self, key: &ObjectKey) -> Api<Secret> {
        Api::namespaced(self.client.clone(), &key.namespace)
    }

    fn pods(&self, key: &ObjectKey) -> Api<Pod> {
        Api::namespaced(self.client.clone(), &key.namespace)
    }

    /// Oldest first.
    async fn launchers(&self, lease: &Lease) -> Result<Vec<Pod>> {
        let pods = self.pods(&lease.key).list(&children::selecting(lease)).await;
        let mut pods = pods.context("cannot list the launcher pods")?.items;
        pods.retain(|pod| pod.labels().get(ROLE_LABEL).is_some_and(|role| role == LAUNCHER));
        pods.sort_by_key(ResourceExt::creation_timestamp);
        Ok(pods)
    }

    async fn create_vm(&self, granted: &Granted<'_>, pool: Option<&SandboxPool>) -> Result<DynamicObject> {
        let node = children::get(&Api::<Node>::all(self.client.clone()), &granted.booking.node).await?;
        let hostname = node.as_ref().and_then(|node| node.labels().get(manifest::HOSTNAME_LABEL));
        let vm = manifest::virtual_machine(granted, pool, hostname.unwrap_or(&granted.booking.node));
        let path = format!(
            "{}?fieldValidation=Strict",
            Kind::Vm.beside(&self.client, &granted.lease.key).resource_url()
        );
        let request = http::Request::post(path).header("Content-Type", "application/json");
        let request = request.body(vm.to_string().into_bytes()).context("cannot name the VirtualMachine")?;
        self.client.request(request).await.context("the VirtualMachine was not accepted")
    }

    async fn update_mirror(&self, granted: &Granted<'_>, vm: &DynamicObject) -> Result<()> {
        let wanted = manifest::vm_metadata(granted);
        let annotation = wanted.annotations.as_ref().and_then(|all| all.get(manifest::GRANT_ANNOTATION));
        if vm.annotations().get(manifest::GRANT_ANNOTATION) != annotation
            || vm.metadata.owner_references != wanted.owner_references
        {
            let patch = json!({"metadata": {"uid": vm.uid(), "annotations": wanted.annotations, "ownerReferences": wanted.owner_references}});
            let vms = Kind::Vm.beside(&self.client, &granted.lease.key);
            let patched = vms.patch(&vm.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await;
            patched.context("cannot note the grant on the VirtualMachine")?;
        }
        Ok(())
    }

    async fn read_objects(&self, granted: &Granted<'_>, vm: DynamicObject) -> Result<Objects> {
        let Lease { key, .. } = &granted.lease;
        let vmi = children::get(&Kind::Vmi.beside(&self.client, key), &key.name).await?;
        let vmi = vmi.filter(|vmi| belongs(vmi, &granted.lease));
        let pod = self.launchers(&granted.lease).await?.pop();
        let mut objects = Objects { vm, vmi, pod, data_volume: None, pod_warning: None };
        if objects.hypervisor_ran() {
            return Ok(objects);
        }
        if granted.booking.persistent_root {
            let name = manifest::root_volume_name(&granted.lease);
            objects.data_volume = children::get(&Kind::DataVolume.beside(&self.client, key), &name).await?;
        }
        if let Some(uid) = objects.pod.as_ref().and_then(ResourceExt::uid) {
            let warnings = ListParams::default().fields(&format!("involvedObject.uid={uid},type=Warning"));
            let events = Api::<Event>::namespaced(self.client.clone(), &key.namespace).list(&warnings).await;
            let events = events.context("cannot list the launcher pod's events")?.into_iter();
            // The scheduler's verdict is in a condition, and our own probe fails until the guest has booted.
            let is_news =
                |event: &Event| !matches!(event.reason.as_deref(), Some("FailedScheduling" | "Unhealthy"));
            objects.pod_warning = events.rev().find(is_news).and_then(|event| event.message);
        }
        Ok(objects)
    }

    async fn make_and_observe(
        &self,
        granted: &Granted<'_>,
        pool: Option<&SandboxPool>,
    ) -> Result<Observation> {
        let Lease { key, .. } = &granted.lease;
        let vm = children::get(&Kind::Vm.beside(&self.client, key), &key.name).await?;
        if let Some(other) = vm.as_ref().filter(|vm| !belongs(*vm, &granted.lease)) {
            let Some(earlier) = lease_of(other) else {
                return Err(NameTaken(format!("the VirtualMachine {}", key.name)))
                    .context("cannot create the VM");
            };
            self.destroy(&earlier, None, true).await?;
            return Ok(GuestState::Pending("an earlier VM of this name is being removed".into()).into());
        }
        let seed =
            manifest::seed(granted, children::get(&self.secrets(key), &children::name(key, SEED)).await?)?;
        let seed =
            children::ensure(&self.secrets(key), seed, |found, wanted| found.data == wanted.data).await?;
        let kubevirt_namespace = match self.cluster() {
            Some(cluster) => cluster.read(|facts| facts.settings.kubevirt_namespace.clone()).await?,
            None => None,
        };
        fence::ensure(&self.client, granted, pool, kubevirt_namespace.as_deref()).await?;
        let vm = match vm {
            Some(vm) => vm,
            None => self.create_vm(granted, pool).await?,
        };
        self.update_mirror(granted, &vm).await?;
        let objects = self.read_objects(granted, vm).await?;
        let pod = objects.pod.as_ref().map(ResourceExt::name_any);
        children::allow(
            &self.client,
            granted,
            &children::name(key, ACCESS),
            manifest::rights(key, pod.as_deref()),
        )
        .await?;

        let mut state = objects.state(granted.booking);
        if objects.was_never_asked_to_start() && granted.awaits_first_boot() {
            match access::put(&self.client, key, "virtualmachines", "start", json!({})).await {
                Err(kube::Error::Api(status)) if status.code == 409 => {}
                other => other.context("cannot start the VirtualMachine")?,
            }
            state = GuestState::Pending(state::STARTING.into());
        }
        Ok(Observation {
            state,
            host_key: seed.annotations().get(manifest::HOST_KEY_ANNOTATION).cloned(),
            pod,
        })
    }

    /// Deletes the VM, or else what an orphaning delete has left of it. Returns whether any is there.
    async fn stop_hypervisor(&self, lease: &Lease) -> Result<bool> {
        for kind in [Kind::Vm, Kind::Vmi] {
            let api = kind.beside(&self.client, &lease.key);
            if let Some(object) =
                children::get(&api, &lease.key.name).await?.filter(|object| belongs(object, lease))
            {
                children::delete(&api, &object).await?;
                return Ok(true);
            }
        }
        let pods = self.launchers(lease).await?;
        for pod in &pods {
            children::delete(&self.pods(&lease.key), pod).await?;
        }
        // Until our watch agrees, the pod would count as a stranger's, with no known end.
        Ok(!pods.is_empty() || self.cluster().is_some_and(|cluster| cluster.has_pod_of(lease)))
    }
}

#[async_trait]
impl Runtime for KubeVirt {
    async fn inventory(&self, pool: &SandboxPool, held: &BTreeSet<String>) -> Result<Inventory> {
        let cluster = self.cluster().ok_or_else(|| Error::new("only a controller takes inventory"))?;
        cluster.read(|facts| inventory::inventory(facts, pool, held)).await
    }

    async fn ensure(&self, granted: &Granted<'_>, pool: Option<&SandboxPool>) -> Result<Observation> {
        let error = match self.make_and_observe(granted, pool).await {
            Err(error) if granted.awaits_first_boot() => error,
            seen => return seen,
        };
        // An error counts against the start only if the guest is known not to be running.
        let key = &granted.lease.key;
        let vmi = children::get(&Kind::Vmi.beside(&self.client, key), &key.name).await?;
        if vmi.is_some_and(|vmi| belongs(&vmi, &granted.lease)) {
            return Err(error);
        }
        let is_final = match error.find() {
            Some(kube::Error::Api(status)) => {
                matches!(status.code, 400 | 403 | 422) && !status.message.contains("quota")
            }
            _ => error.find::<NameTaken>().is_some(),
        };
        Ok(if is_final { GuestState::Failed(error.explain()) } else { GuestState::Pending(error.explain()) }
            .into())
    }

    /// KubeVirt kills the guest itself when the VM's grace period, which is the booking's, is up.
    async fn destroy(&self, lease: &Lease, node: Option<&str>, _kill: bool) -> Result<Teardown> {
        let still_there = self.stop_hypervisor(lease).await?;
        if let Some(name) = node {
            let node = children::get(&Api::<Node>::all(self.client.clone()), name).await?;
            if node.is_some_and(|node| !cluster::is_ready(&node)) {
                return Ok(Teardown::Waiting(format!(
                    "node {name} is not Ready, so the guest may still be running there; its GPUs stay held until the node is back or deleted"
                )));
            }
        }
        if still_there {
            return Ok(Teardown::Waiting("the guest is shutting down".into()));
        }
        let key = &lease.key;
        children::remove(
            &Kind::DataVolume.beside(&self.client, key),
            &manifest::root_volume_name(lease),
            lease,
        )
        .await?;
        children::revoke(&self.client, lease, &children::name(key, ACCESS)).await?;
        fence::remove(&self.client, lease).await?;
        // Made first and removed last, so that `leases` finds any lease with something left.
        children::remove(&self.secrets(key), &children::name(key, SEED), lease).await?;
        Ok(Teardown::Gone)
    }

    async fn console_tail(&self, lease: &Lease) -> Result<Vec<u8>> {
        let Some(pod) = self.launchers(lease).await?.pop() else { return Ok(Vec::new()) };
        let params = LogParams {
            container: Some(CONSOLE_CONTAINER.into()),
            tail_lines: Some(500),
            ..LogParams::default()
        };
        let mut log = Vec::new();
        let stream = self
            .pods(&lease.key)
            .log_stream(&pod.name_any(), &params)
            .await
            .context("cannot read the console log")?;
        futures::AsyncReadExt::read_to_end(&mut Box::pin(stream), &mut log)
            .await
            .context("cannot read the console log")?;
        Ok(log.split_off(log.len().saturating_sub(CONSOLE_TAIL_BYTES)))
    }

    async fn mirror(&self, key: &ObjectKey) -> Result<Option<Mirror>> {
        let vm = children::get(&Kind::Vm.beside(&self.client, key), &key.name).await?;
        let vm = vm.filter(|vm| vm.metadata.deletion_timestamp.is_none());
        Ok(vm.and_then(|vm| serde_json::from_str(vm.annotations().get(manifest::GRANT_ANNOTATION)?).ok()))
    }

    async fn leases(&self, namespaces: &BTreeSet<String>) -> Result<BTreeSet<Lease>> {
        let mut leases = BTreeSet::new();
        for kind in [Kind::Vm, Kind::Vmi] {
            leases.extend(children::leases_in(&kind.everywhere(&self.client), LEASE_LABEL).await?);
        }
        for namespace in namespaces {
            let secrets = Api::<Secret>::namespaced(self.client.clone(), namespace);
            leases.extend(children::leases_in(&secrets, manifest::SEED_LABEL).await?);
        }
        Ok(leases)
    }
}
