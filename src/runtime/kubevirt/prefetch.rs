//! Having a node pull an image, by way of a pod that asks for nothing and never runs.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, PostParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;

use crate::api::SandboxPool;
use crate::error::{Context, Result};
use crate::host::download::fingerprint;
use crate::host::process::unique_id;
use crate::k8s::namespace_limits::NamespaceLimits;
use crate::k8s::{children, pod_state};
use crate::policy::prefetch::Pull;
use crate::runtime::cluster::{least_resources, tolerations};

/// Its value stands for the pool, whose name can be too long for a label.
const LABEL: &str = "glovebox.dev/prefetch";
const PATIENCE: Duration = Duration::from_secs(30 * 60);

pub enum Outcome {
    UnderWay,
    Pulled,
    Failed(String),
}

pub struct Puller<'a> {
    client: &'a Client,
    pool: &'a SandboxPool,
    namespace: &'a str,
}

impl<'a> Puller<'a> {
    pub fn new(client: &'a Client, pool: &'a SandboxPool) -> Option<Self> {
        let namespace = pool.spec.namespaces.first()?;
        Some(Self {
            client,
            pool,
            namespace,
        })
    }

    fn pods(&self) -> Api<Pod> {
        Api::namespaced(self.client.clone(), self.namespace)
    }

    pub async fn start(&self, pull: &Pull) -> Result<()> {
        let limits = NamespaceLimits::read(self.client, self.namespace).await?;
        let mut labels = self.pool.spec.guest_metadata.labels.clone();
        labels.insert(LABEL.into(), fingerprint(self.pool.name_any()));
        let pod = json!({
            "metadata": {
                // No sandbox's name has a dot.
                "name": format!("{}.prefetch", fingerprint(format!("{} {}", pull.node, pull.reference))),
                "labels": labels,
                "annotations": {LABEL: pull.reference},
                "ownerReferences": self.pool.owner_ref(&()).map(|owner| [owner]),
            },
            "spec": {
                "nodeName": pull.node,
                "tolerations": tolerations(Some(self.pool)),
                "restartPolicy": "Never",
                "activeDeadlineSeconds": PATIENCE.as_secs(),
                "terminationGracePeriodSeconds": 0,
                "automountServiceAccountToken": false,
                "enableServiceLinks": false,
                "securityContext": {"runAsNonRoot": true, "runAsUser": 65534, "seccompProfile": {"type": "RuntimeDefault"}},
                "containers": [{
                    "name": "pull",
                    "image": pull.reference,
                    // The image may be anybody's, and none has a program of this name.
                    "command": [format!("/{}", unique_id())],
                    "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
                    "resources": least_resources(&limits),
                }],
            },
        });
        let failed = "cannot make the pod that pulls it";
        let pod = serde_json::from_value(pod).context(failed)?;
        let created = self.pods().create(&PostParams::default(), &pod).await;
        created.map(drop).context(failed)
    }

    /// How each pull is that has been started. One that is over is reported once.
    pub async fn collect(&self) -> Result<Vec<(Pull, Outcome)>> {
        let ours = format!("{LABEL}={}", fingerprint(self.pool.name_any()));
        let pods = self.pods().list(&ListParams::default().labels(&ours)).await;
        let mut pulls = Vec::new();
        for pod in pods.context("cannot list the pods that pull images")? {
            let Some(pull) = pull_of(&pod).filter(|_| pod.metadata.deletion_timestamp.is_none())
            else {
                continue;
            };
            let outcome = outcome_of(&pod);
            if !matches!(outcome, Outcome::UnderWay) {
                children::delete(&self.pods(), &pod).await?;
            }
            pulls.push((pull, outcome));
        }
        Ok(pulls)
    }
}

/// An admission policy may have rewritten the container's image, as for a mirror.
fn pull_of(pod: &Pod) -> Option<Pull> {
    Some(Pull {
        node: pod.spec.as_ref()?.node_name.clone()?,
        reference: pod.annotations().get(LABEL)?.clone(),
    })
}

fn outcome_of(pod: &Pod) -> Outcome {
    let has_image = pod_state::containers(pod).any(|container| {
        let waiting = container
            .state
            .clone()
            .and_then(|state| state.waiting?.reason);
        !container.image_id.is_empty()
            || waiting.is_some_and(|reason| reason == "CreateContainerError")
    });
    let status = pod.status.clone().unwrap_or_default();
    if has_image {
        Outcome::Pulled
    } else if let Some(why) = pod_state::why_not_pulled(pod) {
        Outcome::Failed(why.into())
    } else if status.phase.as_deref() == Some("Failed") {
        Outcome::Failed(status.message.unwrap_or_default())
    } else {
        Outcome::UnderWay
    }
}
