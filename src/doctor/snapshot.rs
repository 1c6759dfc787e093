//! All that the checks of a cluster look at, read once.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{DynamicObject, LogParams};
use kube::{Api, Client, ResourceExt};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::api::{Device, ObjectKey, SandboxPool, Time};
use crate::gpu::holders;
use crate::gpu::operator::{Policy, WORKLOAD_LABEL, is_passthrough};
use crate::k8s::deadline::{PATIENCE, with_timeout};
use crate::k8s::namespace_limits::NamespaceLimits;
use crate::model::operator_modes;
use crate::runtime::vgpu_token;

/// Each list's API path and query. Its plural is its name here, and the last version that is served counts.
const LISTS: [&str; 26] = [
    "/api/v1/nodes?",
    "/api/v1/pods?fieldSelector=status.phase!=Succeeded,status.phase!=Failed",
    "/api/v1/namespaces?",
    "/api/v1/limitranges?",
    "/api/v1/resourcequotas?",
    "/api/v1/configmaps?fieldSelector=metadata.name=gpu-operator-trusted-ca",
    "/apis/apps/v1/daemonsets?",
    "/apis/batch/v1/cronjobs?fieldSelector=metadata.name=glovebox-reaper",
    "/apis/coordination.k8s.io/v1/leases?fieldSelector=metadata.name=glovebox-controller",
    "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings?",
    "/apis/storage.k8s.io/v1/storageclasses?",
    "/apis/node.k8s.io/v1/runtimeclasses?",
    "/apis/resource.k8s.io/v1beta1/resourceclaims?",
    "/apis/resource.k8s.io/v1beta2/resourceclaims?",
    "/apis/resource.k8s.io/v1/resourceclaims?",
    "/apis/resource.k8s.io/v1/deviceclasses?",
    "/apis/resource.k8s.io/v1/resourceslices?fieldSelector=spec.driver=gpu.nvidia.com",
    "/apis/nvidia.com/v1/clusterpolicies?",
    "/apis/nvidia.com/v1alpha1/gpuclusters?",
    "/apis/kubevirt.io/v1/kubevirts?",
    "/apis/cdi.kubevirt.io/v1beta1/cdis?",
    "/apis/config.openshift.io/v1/proxies?",
    "/apis/glovebox.dev/v1alpha1/sandboxpools?",
    "/apis/glovebox.dev/v1alpha1/gpunodes?",
    "/apis/glovebox.dev/v1alpha1/sandboxes?",
    "/apis/glovebox.dev/v1alpha1/workspaces?",
];

/// Among the lists: the settings of the kubelets of Kata's nodes, each with its `node`.
pub const KUBELETS: &str = "kubelets";
const KUBELETS_ASKED: usize = 32;

/// Why a check cannot be made.
#[derive(Clone, Debug)]
pub struct Unseen(pub String);

#[derive(Clone, Default)]
pub struct Snapshot {
    /// A kind that is not installed has no entry.
    pub lists: BTreeMap<String, Result<Vec<Value>, Unseen>>,
    /// The last words of the init containers of operands that keep failing.
    pub init_logs: BTreeMap<ObjectKey, String>,
    /// By pool with vGPU: whether it has a token.
    pub has_vgpu_token: BTreeMap<String, Result<bool, Unseen>>,
    pub version: String,
    pub now: Time,
}

impl Snapshot {
    pub async fn take(client: &Client, version: String, now: Time) -> Self {
        let lists = futures::future::join_all(LISTS.map(|path| list(client, path))).await;
        let mut snapshot = Self {
            lists: lists.into_iter().flatten().collect(),
            version,
            now,
            ..Self::default()
        };
        for pod in snapshot
            .typed::<Pod>("pods")
            .unwrap_or_default()
            .iter()
            .filter(|pod| holders::is_operand(pod, "nvidia-vfio-manager"))
        {
            let Some((container, _)) = holders::failing_init(pod) else {
                continue;
            };
            let key = ObjectKey::of(pod);
            let params = LogParams {
                container: Some(container.into()),
                tail_lines: Some(20),
                ..LogParams::default()
            };
            if let Ok(Ok(log)) = tokio::time::timeout(
                PATIENCE,
                Api::<Pod>::namespaced(client.clone(), &key.namespace).logs(&key.name, &params),
            )
            .await
            {
                snapshot.init_logs.insert(key, log);
            }
        }
        for pool in snapshot
            .pools()
            .unwrap_or_default()
            .iter()
            .filter(|pool| pool.spec.vgpu.enabled)
        {
            let token =
                with_timeout("cannot read the vGPU token", vgpu_token::read(client, pool)).await;
            let has_one = token
                .map(|token| token.is_some())
                .map_err(|error| Unseen(error.explain()));
            snapshot.has_vgpu_token.insert(pool.name_any(), has_one);
        }
        if snapshot.modes().contains("kata") {
            let nodes = snapshot.passthrough_nodes().unwrap_or_default();
            let asks = nodes
                .iter()
                .take(KUBELETS_ASKED)
                .map(|node| kubelet_settings(client, node.name_any()));
            snapshot
                .lists
                .insert(KUBELETS.into(), futures::future::try_join_all(asks).await);
        }
        snapshot
    }

    /// Those that are installed and may be seen.
    pub fn versions(&self) -> BTreeMap<&'static str, String> {
        let sources = [
            ("kubevirt", "kubevirts", "/status/observedKubeVirtVersion"),
            (
                "kata",
                "runtimeclasses",
                "/metadata/annotations/katacontainers.io~1kata-version",
            ),
            ("cdi", "cdis", "/status/observedVersion"),
            (
                "gpu-operator",
                "clusterpolicies",
                "/metadata/labels/app.kubernetes.io~1version",
            ),
            (
                "chart",
                "cronjobs",
                "/metadata/labels/app.kubernetes.io~1version",
            ),
            (
                "container-runtime",
                "nodes",
                "/status/nodeInfo/containerRuntimeVersion",
            ),
            ("node-kernel", "nodes", "/status/nodeInfo/kernelVersion"),
        ];
        let found = sources.map(|(name, plural, pointer)| {
            let objects = self.all(plural).unwrap_or_default().iter();
            let versions = objects
                .map(|object| text(object, pointer))
                .filter(|version| !version.is_empty());
            (name, crate::text::listed(versions.collect::<BTreeSet<_>>()))
        });
        let known = found.into_iter().filter(|(_, version)| !version.is_empty());
        known
            .chain([("kubernetes", self.version.clone())])
            .collect()
    }

    pub fn serves(&self, plural: &str) -> bool {
        self.lists.contains_key(plural)
    }

    pub fn all(&self, plural: &str) -> Result<&[Value], Unseen> {
        self.lists
            .get(plural)
            .map_or(Ok(&[]), |list| list.as_deref().map_err(Clone::clone))
    }

    pub fn typed<K: DeserializeOwned>(&self, plural: &str) -> Result<Vec<K>, Unseen> {
        Ok(self
            .all(plural)?
            .iter()
            .filter_map(|object| K::deserialize(object).ok())
            .collect())
    }

    pub fn pools(&self) -> Result<Vec<SandboxPool>, Unseen> {
        self.typed("sandboxpools")
    }

    /// Those whose runtime needs the operator in this mode.
    pub fn pools_in(&self, mode: &str) -> Result<Vec<SandboxPool>, Unseen> {
        let mut pools = self.pools()?;
        pools.retain(|pool| pool.spec.runtime.capabilities().operator_mode == Some(mode));
        Ok(pools)
    }

    pub fn devices(&self) -> Vec<Device> {
        self.pools()
            .unwrap_or_default()
            .into_iter()
            .flat_map(|pool| pool.spec.devices)
            .collect()
    }

    /// The operator's words for the runtimes that the pools use. With no pool, the default's.
    pub fn modes(&self) -> BTreeSet<&'static str> {
        operator_modes(&self.pools().unwrap_or_default())
    }

    pub fn oldest(&self, plural: &str) -> Result<Option<&Value>, Unseen> {
        Ok(self
            .all(plural)?
            .iter()
            .min_by_key(|object| text(object, "/metadata/creationTimestamp")))
    }

    pub fn policy(&self) -> Result<Policy, Unseen> {
        let oldest = self
            .oldest("clusterpolicies")?
            .and_then(|policy| DynamicObject::deserialize(policy).ok());
        oldest
            .map(Policy::of)
            .ok_or(Unseen("there is no ClusterPolicy".into()))
    }

    /// Those that have GPUs, or are labelled as if they had.
    pub fn gpu_nodes(&self) -> Result<Vec<Node>, Unseen> {
        let mut nodes: Vec<Node> = self.typed("nodes")?;
        nodes.retain(|node| {
            ["nvidia.com/gpu.present", WORKLOAD_LABEL]
                .iter()
                .any(|&label| node.labels().contains_key(label))
        });
        Ok(nodes)
    }

    pub fn passthrough_nodes(&self) -> Result<Vec<Node>, Unseen> {
        self.all("clusterpolicies")?;
        let mut nodes = self.gpu_nodes()?;
        let workloads = self.policy().ok().map(|policy| policy.workloads);
        nodes.retain(|node| is_passthrough(workloads.as_ref(), node.labels()));
        Ok(nodes)
    }

    pub fn namespace_limits(&self, namespace: &str) -> Result<NamespaceLimits, Unseen> {
        let mut limits = NamespaceLimits {
            ranges: self.typed("limitranges")?,
            quotas: self.typed("resourcequotas")?,
        };
        limits
            .ranges
            .retain(|range| range.namespace().as_deref() == Some(namespace));
        limits
            .quotas
            .retain(|quota| quota.namespace().as_deref() == Some(namespace));
        Ok(limits)
    }

    pub fn pods_on(&self, node: &Node) -> Result<Vec<Pod>, Unseen> {
        let here = self
            .all("pods")?
            .iter()
            .filter(|pod| text(pod, "/spec/nodeName") == node.name_any());
        Ok(here.filter_map(|pod| Pod::deserialize(pod).ok()).collect())
    }
}

pub fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object
        .pointer(pointer)
        .and_then(Value::as_str)
        .unwrap_or_default()
}

pub fn items<'a>(object: &'a Value, pointer: &str) -> &'a [Value] {
    object
        .pointer(pointer)
        .and_then(Value::as_array)
        .map_or(&[], Vec::as_slice)
}

/// The minor version of "v1.34.3+rke2r1".
pub fn minor(version: &str) -> u32 {
    version
        .split('.')
        .nth(1)
        .and_then(|minor| minor.parse().ok())
        .unwrap_or(0)
}

async fn kubelet_settings(client: &Client, node: String) -> Result<Value, Unseen> {
    let unseen = || {
        Unseen(format!(
            "the settings of the kubelet of {node} cannot be read"
        ))
    };
    let request =
        http::Request::get(format!("/api/v1/nodes/{node}/proxy/configz")).body(Vec::new());
    let answer = tokio::time::timeout(
        PATIENCE,
        client.request::<Value>(request.map_err(|_| unseen())?),
    )
    .await;
    match answer {
        Ok(Ok(settings)) => {
            Ok(serde_json::json!({"node": node, "kubeletconfig": settings["kubeletconfig"]}))
        }
        _ => Err(unseen()),
    }
}

async fn list(client: &Client, path: &str) -> Option<(String, Result<Vec<Value>, Unseen>)> {
    let plural = path.split('?').next()?.rsplit('/').next()?;
    let mut all = Vec::new();
    let mut next = String::new();
    let unseen = loop {
        let request = http::Request::get(format!("{path}&limit=500&continue={next}"))
            .body(Vec::new())
            .ok()?;
        match tokio::time::timeout(PATIENCE, client.request::<Value>(request)).await {
            Ok(Ok(mut page)) => {
                next = text(&page, "/metadata/continue").into();
                for mut object in page["items"]
                    .as_array_mut()
                    .map(std::mem::take)
                    .unwrap_or_default()
                {
                    object["metadata"]
                        .as_object_mut()
                        .map(|metadata| metadata.remove("managedFields"));
                    all.push(object);
                }
                if next.is_empty() {
                    return Some((plural.into(), Ok(all)));
                }
            }
            Ok(Err(kube::Error::Api(status))) if status.code == 404 => return None,
            Ok(Err(kube::Error::Api(status))) if status.code == 403 => {
                break format!("you may not list {plural}");
            }
            Ok(Err(error)) => break format!("cannot list {plural}: {error}"),
            Err(_) => break format!("no answer to a list of {plural}"),
        }
    };
    Some((plural.into(), Err(Unseen(unseen))))
}
