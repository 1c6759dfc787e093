//! Getting into a KubeVirt guest, with the rights that the owner's Role gives.

use async_trait::async_trait;
use futures::stream::BoxStream;
use kube::Client;
use serde_json::{Value, json};

use super::objects::instance::{Instance, Phase};
use super::objects::kernel_boot::same_kernel;
use super::objects::vm::VirtualMachine;
use super::{CONSOLE_CONTAINER, instance, socket};
use crate::api::ObjectKey;
use crate::error::{Error, Result};
use crate::guest::{SSH_PORT, USER};
use crate::k8s::children;
use crate::k8s::deadline::with_timeout;
use crate::k8s::foreign::ForeignKind;
use crate::model::{Granted, Lease};
use crate::runtime::cluster::{leftovers, logs};
use crate::runtime::{Access, GuestStream, Reach, Restart, guest_is_off};

const INSTANCES: &str = "virtualmachineinstances";

pub struct KubeVirtAccess {
    client: Client,
}

impl KubeVirtAccess {
    pub fn new(client: Client) -> Self {
        Self { client }
    }

    pub(super) async fn forward(&self, granted: &Granted<'_>, port: u16) -> Result<GuestStream> {
        let key = &granted.lease.key;
        // KubeVirt would dial a finished guest's old address, or its own loopback if there is none yet.
        let vmi = self.running(granted).await?;
        let interface = vmi.status.interfaces.first();
        if interface.is_none_or(|interface| interface.ip_address.is_empty()) {
            return Err(Error::new(format!("{} has no address yet", key.name))
                .hint("try again in a moment"));
        }
        socket::connect(
            &self.client,
            &path(key, INSTANCES, &format!("portforward/{port}/tcp")),
        )
        .await
    }

    async fn running(&self, granted: &Granted<'_>) -> Result<Instance> {
        let vmi = instance(&self.client, &granted.lease)
            .await?
            .filter(|vmi| vmi.status.phase == Phase::Running);
        vmi.ok_or_else(|| guest_is_off(&granted.lease.key))
    }
}

fn path(key: &ObjectKey, resource: &str, subresource: &str) -> String {
    format!(
        "/apis/subresources.kubevirt.io/v1/namespaces/{}/{resource}/{}/{subresource}",
        key.namespace, key.name
    )
}

pub async fn put(
    client: &Client,
    key: &ObjectKey,
    resource: &str,
    subresource: &str,
    body: Value,
) -> kube::Result<()> {
    let request = http::Request::put(path(key, resource, subresource))
        .header("Content-Type", "application/json");
    client
        .request_text(
            request
                .body(body.to_string().into_bytes())
                .map_err(kube::Error::HttpError)?,
        )
        .await
        .map(drop)
}

#[async_trait]
impl Access for KubeVirtAccess {
    async fn dial(&self, granted: &Granted<'_>) -> Result<GuestStream> {
        self.forward(granted, SSH_PORT).await
    }

    async fn console(&self, granted: &Granted<'_>) -> Result<GuestStream> {
        self.running(granted).await?;
        socket::connect(
            &self.client,
            &path(&granted.lease.key, INSTANCES, "console"),
        )
        .await
    }

    async fn logs(
        &self,
        granted: &Granted<'_>,
        reach: Reach,
    ) -> Result<BoxStream<'static, Result<Vec<u8>>>> {
        logs::of_guest(&self.client, granted, CONSOLE_CONTAINER, reach).await
    }

    /// A running guest reboots inside its pod, which keeps a containerDisk root and the very same GPUs.
    async fn restart(&self, granted: &Granted<'_>, hard: bool) -> Result<Restart> {
        let key = &granted.lease.key;
        let failed = format!("cannot restart {}", key.name);
        let vms = ForeignKind::Vm.namespaced_api(&self.client, key);
        let read = futures::future::try_join(
            instance(&self.client, &granted.lease),
            children::get(&vms, &key.name),
        );
        let (vmi, vm) = with_timeout(&failed, read).await?;
        let paused = vmi
            .as_ref()
            .is_some_and(|vmi| vmi.status.conditions.has("Paused"));
        // Only a new pod reads another kernel.
        let vm = vm.map(VirtualMachine::from);
        let next_kernel = vm
            .as_ref()
            .and_then(|vm| vm.spec.template.spec.kernel_boot());
        let new_kernel = vmi
            .as_ref()
            .is_some_and(|vmi| !same_kernel(vmi.spec.kernel_boot(), next_kernel));
        let (resource, action, body, restart) = match vmi.map(|vmi| vmi.status.phase) {
            None | Some(Phase::Succeeded | Phase::Failed) => {
                ("virtualmachines", "start", json!({}), Restart::Started)
            }
            Some(_) if new_kernel && !hard => {
                ("virtualmachines", "restart", json!({}), Restart::Replaced)
            }
            Some(Phase::Running) if !paused && !new_kernel && hard => {
                (INSTANCES, "reset", json!({}), Restart::Reset)
            }
            Some(Phase::Running) if !paused && !hard => {
                (INSTANCES, "softreboot", json!({}), Restart::Asked)
            }
            Some(_) if hard => (
                "virtualmachines",
                "restart",
                json!({"gracePeriodSeconds": 0}),
                Restart::Replaced,
            ),
            Some(_) => {
                return Err(Error::new(format!("the VM of {} is {}", key.name, if paused { "paused" } else { "still starting" }))
                    .hint(format!("`glovebox show {}` says why; --hard replaces it, which loses a root disk that is not persistent", key.name)));
            }
        };
        with_timeout(failed, put(&self.client, key, resource, action, body))
            .await
            .map(|()| restart)
    }

    async fn leftovers(
        &self,
        leases: &[Lease],
        workspace: &ObjectKey,
    ) -> Result<Option<Vec<String>>> {
        leftovers::find(&self.client, leases, workspace).await
    }

    fn other_ways_in(&self, ObjectKey { namespace, name }: &ObjectKey) -> Vec<String> {
        vec![
            format!("virtctl console {name} -n {namespace}"),
            format!("virtctl ssh {USER}@vmi/{name} -n {namespace}"),
        ]
    }
}
