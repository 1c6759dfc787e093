//! Getting into a KubeVirt guest, with the rights that the owner's Role gives.

use async_trait::async_trait;
use futures::stream::BoxStream;
use kube::Client;
use kube::api::DynamicObject;
use serde_json::{Value, json};

use super::{CONSOLE_CONTAINER, manifest, socket};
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

    async fn instance(&self, granted: &Granted<'_>) -> Result<Option<DynamicObject>> {
        children::get_if_owned(
            &ForeignKind::Vmi.namespaced_api(&self.client, &granted.lease.key),
            &granted.lease,
        )
        .await
    }

    async fn running(&self, granted: &Granted<'_>) -> Result<DynamicObject> {
        let vmi = self
            .instance(granted)
            .await?
            .filter(|vmi| vmi.data["status"]["phase"] == "Running");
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
        let key = &granted.lease.key;
        // KubeVirt would dial a finished guest's old address, or its own loopback if there is none yet.
        let vmi = self.running(granted).await?;
        if vmi.data["status"]["interfaces"][0]["ipAddress"]
            .as_str()
            .is_none_or(str::is_empty)
        {
            return Err(Error::new(format!("{} has no address yet", key.name))
                .hint("try again in a moment"));
        }
        socket::connect(
            &self.client,
            &path(key, INSTANCES, &format!("portforward/{SSH_PORT}/tcp")),
        )
        .await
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
        let read =
            futures::future::try_join(self.instance(granted), children::get(&vms, &key.name));
        let (vmi, vm) = with_timeout(&failed, read).await?;
        let status = vmi.as_ref().map(|vmi| &vmi.data["status"]);
        let paused = status
            .and_then(|status| status["conditions"].as_array())
            .is_some_and(|all| all.iter().any(|one| one["type"] == "Paused"));
        // Only a new pod reads another kernel.
        let vm = vm.map(|vm| vm.data).unwrap_or_default();
        let kernel = |spec: &Value| spec["domain"]["firmware"]["kernelBoot"].clone();
        let new_kernel = vmi.as_ref().is_some_and(|vmi| {
            !manifest::same_kernel(
                &kernel(&vmi.data["spec"]),
                &kernel(&vm["spec"]["template"]["spec"]),
            )
        });
        let (resource, action, body, restart) = match status.map(|status| status["phase"].as_str())
        {
            None | Some(Some("Succeeded" | "Failed")) => {
                ("virtualmachines", "start", json!({}), Restart::Started)
            }
            Some(_) if new_kernel && !hard => {
                ("virtualmachines", "restart", json!({}), Restart::Replaced)
            }
            Some(Some("Running")) if !paused && !new_kernel && hard => {
                (INSTANCES, "reset", json!({}), Restart::Reset)
            }
            Some(Some("Running")) if !paused && !hard => {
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
                    .hint("`glovebox show` says why; --hard replaces it, which loses a root disk that is not persistent"));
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
