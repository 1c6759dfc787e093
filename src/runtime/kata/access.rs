//! Getting into a Kata pod. Port-forward does not reach its guest, so each connection runs its own sshd over exec.

use std::time::Duration;

use async_trait::async_trait;
use futures::stream::BoxStream;
use k8s_openapi::api::core::v1::Pod;
use kube::api::AttachParams;
use kube::{Api, Client, ResourceExt};

use super::CONTAINER;
use crate::api::ObjectKey;
use crate::error::{Context, Error, Result};
use crate::k8s::children;
use crate::k8s::deadline::with_timeout;
use crate::model::{Granted, Lease, Unsupported};
use crate::runtime::cluster::{leftovers, logs};
use crate::runtime::{Access, GuestStream, Reach, Restart, guest_is_off};

/// Without `-e`, OpenSSH 10 dies in the key exchange when its input and output are two pipes.
const SSHD: [&str; 5] = ["/usr/sbin/sshd", "-i", "-e", "-f", "/etc/ssh/glovebox.conf"];
const BUFFER: usize = 256 * 1024;

pub struct KataAccess {
    client: Client,
}

impl KataAccess {
    pub fn new(client: Client) -> Self {
        Self { client }
    }

    fn pods(&self, granted: &Granted) -> Api<Pod> {
        Api::namespaced(self.client.clone(), &granted.lease.key.namespace)
    }

    /// The input and output of `command`.
    pub(super) async fn exec(
        &self,
        granted: &Granted<'_>,
        command: &[&str],
    ) -> Result<GuestStream> {
        let key = &granted.lease.key;
        let failed = &format!("cannot start {} in the pod", command[0]);
        let runs = |pod: &Pod| {
            pod.status
                .as_ref()
                .is_some_and(|status| status.phase.as_deref() == Some("Running"))
        };
        self.pod(granted)
            .await?
            .filter(runs)
            .ok_or_else(|| guest_is_off(key))?;
        let params = AttachParams::default()
            .container(CONTAINER)
            .stdin(true)
            .stderr(false);
        let params = params
            .max_stdin_buf_size(BUFFER)
            .max_stdout_buf_size(BUFFER);
        let mut process = self
            .pods(granted)
            .exec(&key.name, command.iter().copied(), &params)
            .await
            .context(failed)?;
        let (stdout, stdin) = process
            .stdout()
            .zip(process.stdin())
            .ok_or_else(|| Error::new(failed))?;
        tokio::spawn(process.join());
        Ok(Box::new(tokio::io::join(stdout, stdin)))
    }

    async fn pod(&self, granted: &Granted<'_>) -> Result<Option<Pod>> {
        children::get_if_owned(&self.pods(granted), &granted.lease).await
    }
}

#[async_trait]
impl Access for KataAccess {
    async fn dial(&self, granted: &Granted<'_>) -> Result<GuestStream> {
        self.exec(granted, &SSHD).await
    }

    async fn console(&self, _granted: &Granted<'_>) -> Result<GuestStream> {
        Err(Error::new(Unsupported::KataConsole.to_string()))
    }

    async fn logs(
        &self,
        granted: &Granted<'_>,
        reach: Reach,
    ) -> Result<BoxStream<'static, Result<Vec<u8>>>> {
        logs::of_guest(&self.client, granted, CONTAINER, reach).await
    }

    /// Even a hard restart waits for the old pod, since a forced deletion would leave its VM holding the GPUs.
    async fn restart(&self, granted: &Granted<'_>, _hard: bool) -> Result<Restart> {
        let failed = format!("cannot restart {}", granted.lease.key.name);
        if let Some(old) = with_timeout(&failed, self.pod(granted)).await? {
            with_timeout(failed, children::delete(&self.pods(granted), &old)).await?;
            let gone = async {
                while self
                    .pod(granted)
                    .await?
                    .is_some_and(|pod| pod.uid() == old.uid())
                {
                    tokio::time::sleep(Duration::from_millis(500)).await;
                }
                Ok::<_, Error>(())
            };
            let patience = granted.booking.shutdown_grace.duration() + Duration::from_secs(60);
            tokio::time::timeout(patience, gone)
                .await
                .context("the old pod does not end")??;
        }
        Ok(Restart::Started)
    }

    async fn leftovers(
        &self,
        leases: &[Lease],
        workspace: &ObjectKey,
    ) -> Result<Option<Vec<String>>> {
        leftovers::find(&self.client, leases, workspace).await
    }

    fn other_ways_in(&self, ObjectKey { namespace, name }: &ObjectKey) -> Vec<String> {
        vec![format!(
            "kubectl exec -it {name} -n {namespace} -c {CONTAINER} -- sh"
        )]
    }
}
