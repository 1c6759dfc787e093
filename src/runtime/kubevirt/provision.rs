//! Making a lease's VirtualMachine and all that it needs, and reading its state back.

use std::time::Duration;

use kube::ResourceExt;
use kube::api::{DynamicObject, ObjectMeta, Patch, PatchParams};
use serde_json::json;

use super::manifest::{self, Site};
use super::objects::data_volume::DataVolume;
use super::objects::kernel_boot::same_kernel;
use super::objects::vm::VirtualMachine;
use super::state::{self, Objects};
use super::{
    CONSOLE_CONTAINER, KubeVirt, LAUNCHER, ROLE_LABEL, access, claim, importer, instance,
    is_launcher, kept_root, resources, root_disk,
};
use crate::api::{KeptRoot, SandboxPool};
use crate::error::{Context, Result};
use crate::guest::{self, console};
use crate::k8s::children::{self, NameTaken, belongs, lease_of};
use crate::k8s::foreign::ForeignKind;
use crate::model::{Granted, GuestState, Lease, Observation};
use crate::runtime::cluster::facts::Facts;
use crate::runtime::cluster::{ACCESS, GRANT_ANNOTATION, isolation, logs, seed, volume};
use crate::runtime::{Reach, Runtime};

const KVM_RESOURCE: &str = "devices.kubevirt.io/kvm";
/// A kubelet that is slow with a log must not hold up the rest of a step.
const LOG_PATIENCE: Duration = Duration::from_secs(3);

impl KubeVirt {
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
            objects.pod_warning = self.cluster.warnings_of(pod).await?.pop();
        }
        Ok(objects)
    }

    pub(super) async fn make_and_observe(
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
}
