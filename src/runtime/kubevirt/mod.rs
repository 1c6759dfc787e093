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
pub mod resources;
mod root_disk;
mod socket;
mod state;

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DynamicObject, ObjectMeta, Patch, PatchParams};
use kube::runtime::watcher::Config;
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tokio::task::JoinSet;

use super::cluster::facts::Facts;
use super::cluster::{self, ACCESS, Cluster, GRANT_ANNOTATION, isolation, logs, seed, volume};
use super::{Change, GuestStream, Runtime};
use crate::api::{KeptRoot, LEASE_LABEL, ObjectKey, RuntimeKind, SandboxPool, Workspace};
use crate::error::{Context, Error, Result};
use crate::guest::{self, console};
use crate::k8s::children::{self, NameTaken, belongs, lease_of};
use crate::k8s::foreign::ForeignKind;
use crate::k8s::watch::{Update, follow};
use crate::model::{
    Granted, GuestState, Inventory, Lease, Observation, Sandbox, Teardown, Unsupported, Volume,
};
use crate::runtime::Reach;
use manifest::Site;
use objects::data_volume::DataVolume;
use objects::instance::Instance;
use objects::kernel_boot::same_kernel;
use objects::vm::VirtualMachine;
use state::Objects;

pub use access::KubeVirtAccess;

const CONSOLE_CONTAINER: &str = "guest-console-log";
/// Says which of KubeVirt's programs a pod runs.
const ROLE_LABEL: &str = "kubevirt.io";
const KVM_RESOURCE: &str = "devices.kubevirt.io/kvm";
const LAUNCHER: &str = "virt-launcher";
/// A kubelet that is slow with a log must not hold up the rest of a step.
const LOG_PATIENCE: Duration = Duration::from_secs(3);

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

    async fn site(&self, granted: &Granted<'_>, pool: Option<&SandboxPool>) -> Result<Site> {
        let booking = granted.booking;
        let has_kvm = |facts: &Facts| {
            let node = facts.nodes.get(&booking.node);
            !facts.settings.may_emulate
                || node.is_some_and(|node| {
                    node.allocatable
                        .get(KVM_RESOURCE)
                        .is_some_and(|&count| count > 0)
                })
        };
        let (hostname, has_kvm, namespace_limits) = tokio::try_join!(
            self.cluster.hostname(&booking.node),
            self.cluster.read(has_kvm),
            self.cluster
                .limits_for(granted, |limits| resources::demand(booking, pool, limits)),
        )?;
        Ok(Site {
            hostname,
            has_kvm,
            namespace_limits,
        })
    }

    /// The one that an earlier lease has left.
    async fn root_to_boot(&self, granted: &Granted<'_>) -> Result<Option<KeptRoot>> {
        let Some(workspace) = granted
            .workspace_key()
            .filter(|_| granted.booking.keeps_root())
        else {
            return Ok(None);
        };
        let kept = kept_root::find(&self.client, &workspace, &granted.sandbox.spec.owner).await?;
        Ok(kept.filter(|kept| kept.id != root_disk::name(&granted.lease)))
    }

    async fn create_vm(
        &self,
        granted: &Granted<'_>,
        pool: Option<&SandboxPool>,
        site: &Site,
    ) -> Result<DynamicObject> {
        let booking = granted.booking;
        let kept = self.root_to_boot(granted).await?;
        if kept.is_none() && booking.persistent_root && !booking.own_importer {
            root_disk::ensure_data_volume(&self.cluster, granted, pool).await?;
        }
        let vm = manifest::virtual_machine(granted, pool, site, kept.as_ref())?;
        let body = serde_json::to_vec(&vm).context("cannot make the VirtualMachine")?;
        let path = format!(
            "{}?fieldValidation=Strict",
            self.vms(&granted.lease.key).resource_url()
        );
        let request = http::Request::post(path).header("Content-Type", "application/json");
        let request = request
            .body(body)
            .context("cannot name the VirtualMachine")?;
        self.client
            .request(request)
            .await
            .context("the VirtualMachine was not accepted")
    }

    /// Keeps the mirror of the grant, and the kernel of its next start, up to date.
    async fn update_vm(
        &self,
        granted: &Granted<'_>,
        pool: Option<&SandboxPool>,
        vm: &VirtualMachine,
    ) -> Result<()> {
        let wanted = manifest::vm_metadata(granted);
        let has = vm.spec.template.spec.kernel_boot();
        let mirror = |metadata: &ObjectMeta| {
            metadata
                .annotations
                .as_ref()?
                .get(GRANT_ANNOTATION)
                .cloned()
        };
        // A kernel that the catalogue no longer has stays as it is.
        let kernel = manifest::kernel_boot(granted, pool)
            .ok()
            .filter(|kernel| !same_kernel(kernel.as_ref(), has));
        if mirror(&vm.metadata) != mirror(&wanted)
            || vm.metadata.owner_references != wanted.owner_references
            || kernel.is_some()
        {
            let mut patch = json!({"metadata": {"uid": vm.metadata.uid, "annotations": wanted.annotations, "ownerReferences": wanted.owner_references}});
            // A null takes it back to the image's own kernel.
            if let Some(kernel) = kernel {
                patch["spec"] =
                    json!({"template": {"spec": {"domain": {"firmware": {"kernelBoot": kernel}}}}});
            }
            let patched = self
                .vms(&granted.lease.key)
                .patch(
                    &granted.lease.key.name,
                    &PatchParams::default(),
                    &Patch::Merge(patch),
                )
                .await;
            patched.context("cannot update the VirtualMachine")?;
        }
        Ok(())
    }

    async fn read_objects(&self, granted: &Granted<'_>, vm: VirtualMachine) -> Result<Objects> {
        let Lease { key, .. } = &granted.lease;
        // In this order, so that an instance that has failed is never judged by an older state of its pod.
        let vmi = instance(&self.client, &granted.lease).await?;
        let mut pods = self.pods(&granted.lease, is_launcher).await?;
        let mut objects = Objects {
            vm,
            vmi,
            pod: pods.pop(),
            data_volume: None,
            pod_warning: None,
            volume_trouble: None,
        };
        if objects.hypervisor_ran() {
            return Ok(objects);
        }
        if granted.booking.persistent_root && !granted.booking.own_importer {
            let name = root_disk::name(&granted.lease);
            objects.data_volume = children::get(
                &ForeignKind::DataVolume.namespaced_api(&self.client, key),
                &name,
            )
            .await?
            .map(DataVolume::from);
            objects.volume_trouble = root_disk::trouble(&self.cluster, granted).await?;
        }
        if objects.volume_trouble.is_none() {
            objects.volume_trouble = volume::trouble(&self.cluster, granted).await?;
        }
        if let Some(pod) = &objects.pod {
            objects.pod_warning = self.cluster.warning_of(pod).await?;
        }
        Ok(objects)
    }

    async fn make_and_observe(
        &self,
        granted: &Granted<'_>,
        pool: Option<&SandboxPool>,
    ) -> Result<Observation> {
        let Lease { key, .. } = &granted.lease;
        let vm = children::get(&self.vms(key), &key.name).await?;
        if let Some(other) = vm.as_ref().filter(|vm| !belongs(*vm, &granted.lease)) {
            // A copy of another sandbox's has that one's labels, and is not ours to remove.
            let Some(earlier) = lease_of(other).filter(|earlier| earlier.key == *key) else {
                return Err(NameTaken(format!("the VirtualMachine {}", key.name)))
                    .context("cannot create the VM");
            };
            self.cluster.confirm(&granted.lease).await?;
            self.destroy(&earlier, None, true).await?;
            return Ok(
                GuestState::Pending("an earlier VM of this name is being removed".into()).into(),
            );
        }
        let host_key = seed::ensure(&self.client, granted, pool, guest::cloud_config).await?;
        let namespace = self
            .cluster
            .read(|facts| facts.settings.kubevirt_namespace.clone())
            .await?;
        let isolated = isolation::ensure(
            &self.client,
            granted,
            pool,
            (ROLE_LABEL, LAUNCHER),
            manifest::ingress(namespace.as_deref()),
        );
        let vm = match vm {
            Some(vm) => isolated.await.map(|()| vm)?,
            None => {
                let volume = volume::ensure(&self.cluster, granted, pool, "Filesystem");
                let ((), (), site) = tokio::try_join!(isolated, volume, self.site(granted, pool))?;
                self.create_vm(granted, pool, &site).await?
            }
        };
        let vm = VirtualMachine::from(vm);
        self.update_vm(granted, pool, &vm).await?;
        claim::ensure(&self.client, granted, &vm).await?;

        let objects = self.read_objects(granted, vm).await?;
        let is_first_start = objects.was_never_asked_to_start() && granted.awaits_first_boot();
        if is_first_start
            && granted.booking.own_importer
            && self.root_to_boot(granted).await?.is_none()
            && let Some(state) =
                importer::fill(&self.cluster, granted, pool, self.site(granted, pool)).await?
        {
            return Ok(Observation {
                state,
                host_key: Some(host_key),
                pod: None,
            });
        }
        // A VM that was stored too late takes no GPU as long as nobody starts it, and the sweep removes it.
        if is_first_start {
            self.cluster.confirm(&granted.lease).await?;
        }
        if granted.booking.keeps_root() && granted.awaits_first_boot() && objects.hypervisor_ran() {
            kept_root::keep(&self.client, granted).await?;
        }
        let pod = objects.pod.as_ref().map(ResourceExt::name_any);
        children::allow(
            &self.client,
            granted,
            &children::name(key, ACCESS),
            manifest::rights(key, pod.as_deref()),
        )
        .await?;

        let mut state = objects.state(granted.booking);
        if is_first_start {
            match access::put(&self.client, key, "virtualmachines", "start", json!({})).await {
                Err(kube::Error::Api(status)) if status.code == 409 => {}
                other => other.context("cannot start the VirtualMachine")?,
            }
            state = GuestState::Pending(state::STARTING.into());
        }
        // A panic device would end the pod, and with it a root disk that is not persistent. So the console tells.
        if let (GuestState::Silent, Some(pod)) = (&state, &pod) {
            state = match tokio::time::timeout(
                LOG_PATIENCE,
                logs::tail(&self.client, key, pod, CONSOLE_CONTAINER, Reach::Tail),
            )
            .await
            {
                Ok(Ok(log)) => console::last_panic(&log).map_or(state, GuestState::Panicked),
                _ => state,
            };
        }
        Ok(Observation {
            state,
            host_key: Some(host_key),
            pod,
        })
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
