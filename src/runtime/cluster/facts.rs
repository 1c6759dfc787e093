//! What the controller keeps in mind about nodes, pods and the operators' settings.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use k8s_openapi::api::core::v1::{Container, Node, Pod, Taint};
use k8s_openapi::api::node::v1::RuntimeClass;
use k8s_openapi::api::storage::v1::StorageClass;
use kube::api::ListParams;
use kube::runtime::watcher::Config;
use kube::{Api, Client, ResourceExt};
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::api::PoolNode;
use crate::error::{Context, Error, Result};
use crate::gpu::operator::{Policy, SandboxWorkloads};
use crate::k8s::amounts::{Amounts, amounts, combine};
use crate::k8s::children::lease_of;
use crate::k8s::failure::unless_404;
use crate::k8s::foreign::ForeignKind;
use crate::k8s::node_state::is_ready;
use crate::k8s::watch::{Update, follow};
use crate::model::Lease;
use crate::runtime::Change;
use crate::runtime::kubevirt::objects::installation::Installation;
use crate::sync::lock;

/// These kinds may not be installed, which a watch takes badly, and they seldom change.
const SETTINGS_PERIOD: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeFacts {
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    pub ready: bool,
    pub cordoned: bool,
    pub capacity: Amounts,
    pub allocatable: Amounts,
}

/// A pod that has not finished.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodFacts {
    pub node: String,
    pub lease: Option<Lease>,
    pub requests: Amounts,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct OperatorSettings {
    pub operator: Option<SandboxWorkloads>,
    pub has_kubevirt: bool,
    pub kubevirt_namespace: Option<String>,
    pub has_cdi: bool,
    /// Each one's name, and whether it is a default.
    pub storage_classes: BTreeMap<String, bool>,
    pub runtime_classes: BTreeMap<String, RuntimeClass>,
    /// Whether KubeVirt takes devices that are not GPUs.
    pub takes_host_devices: bool,
    /// The resource names that KubeVirt may pass through. `None`: any.
    pub permitted_devices: Option<Vec<String>>,
    pub memory_overhead_ratio: Option<f64>,
    /// Whether KubeVirt emulates the CPU on a node without KVM.
    pub may_emulate: bool,
}

/// Each part is `None` until it has been read once.
#[derive(Default)]
struct Known {
    nodes: Option<BTreeMap<String, NodeFacts>>,
    pods: Option<BTreeMap<String, PodFacts>>,
    settings: Option<OperatorSettings>,
}

pub struct Facts<'a> {
    pub nodes: &'a BTreeMap<String, NodeFacts>,
    pub pods: &'a BTreeMap<String, PodFacts>,
    pub settings: &'a OperatorSettings,
}

impl Known {
    fn facts(&self) -> Option<Facts<'_>> {
        Some(Facts {
            nodes: self.nodes.as_ref()?,
            pods: self.pods.as_ref()?,
            settings: self.settings.as_ref()?,
        })
    }
}

pub struct Watch {
    known: watch::Sender<Known>,
    pool_nodes: Arc<Mutex<BTreeSet<String>>>,
    /// Dropping these stops them.
    _watches: JoinSet<()>,
}

impl Watch {
    pub fn start(client: &Client, changes: &UnboundedSender<Change>) -> Self {
        let known = watch::Sender::new(Known::default());
        let pool_nodes = Arc::<Mutex<_>>::default();
        let feed = Feed {
            known: known.clone(),
            pool_nodes: pool_nodes.clone(),
            changes: changes.clone(),
        };
        let mut watches = JoinSet::new();
        watches.spawn(feed.clone().nodes(client.clone()));
        watches.spawn(feed.clone().pods(client.clone()));
        watches.spawn(feed.clone().settings(client.clone()));

        Self {
            known,
            pool_nodes,
            _watches: watches,
        }
    }

    pub async fn read<T>(&self, read: impl FnOnce(&Facts) -> T) -> Result<T> {
        let mut known = self.known.subscribe();
        let loaded = async {
            known
                .wait_for(|known| known.facts().is_some())
                .await
                .map(drop)
        };
        tokio::time::timeout(Duration::from_secs(5), loaded)
            .await
            .ok();
        let facts = known.borrow().facts().map(|facts| read(&facts));
        facts.ok_or_else(|| {
            Error::new("nodes, pods or the operators' settings cannot be read")
                .hint("the controller's log says why")
        })
    }

    /// From now on, the pods on these nodes count.
    pub fn count_pods_on(&self, nodes: &[PoolNode]) {
        lock(&self.pool_nodes).extend(nodes.iter().map(|node| node.name.clone()));
    }

    pub fn has_pod_of(&self, lease: &Lease) -> bool {
        self.known
            .borrow()
            .pods
            .iter()
            .flatten()
            .any(|(_, pod)| pod.lease.as_ref() == Some(lease))
    }
}

#[derive(Clone)]
struct Feed {
    pool_nodes: Arc<Mutex<BTreeSet<String>>>,
    known: watch::Sender<Known>,
    changes: UnboundedSender<Change>,
}

impl Feed {
    /// `change` returns whether it changed anything.
    fn learn(&self, change: impl FnOnce(&mut Known) -> bool) {
        if self.known.send_if_modified(change) {
            self.changes.send(Change::Capacity).ok();
        }
    }

    async fn nodes(self, client: Client) {
        let keep = |node: Node| (node.name_any(), NodeFacts::of(node));
        follow(Api::all(client), Config::default(), keep, |update| {
            self.learn(|known| apply(&mut known.nodes, update))
        })
        .await;
    }

    async fn pods(self, client: Client) {
        let unfinished = Config::default().fields("status.phase!=Succeeded,status.phase!=Failed");
        let keep = |pod: Pod| (pod.uid().unwrap_or_default(), PodFacts::of(&pod));
        let report = |update: Update<(String, PodFacts)>| {
            let pod = match &update {
                Update::Put((_, pod)) | Update::Remove((_, pod)) => Some(pod.clone()),
                Update::All(_) => None,
            };
            let has_changed = self
                .known
                .send_if_modified(|known| apply(&mut known.pods, update));
            let counts = |pod: &PodFacts| {
                !pod.requests.is_empty() && lock(&self.pool_nodes).contains(&pod.node)
            };
            if has_changed && pod.as_ref().is_none_or(counts) {
                self.changes.send(Change::Capacity).ok();
            }
            if let Some(lease) = pod.and_then(|pod| pod.lease) {
                self.changes.send(Change::Guest(lease.key)).ok();
            }
        };
        follow(Api::all(client), unfinished, keep, report).await;
    }

    async fn settings(self, client: Client) {
        loop {
            match read_settings(&client).await {
                Ok(settings) => {
                    self.learn(|known| known.settings.replace(settings.clone()) != Some(settings))
                }
                Err(error) => {
                    tracing::warn!(error = error.explain(), "keeping the settings last read")
                }
            }
            tokio::time::sleep(SETTINGS_PERIOD).await;
        }
    }
}

pub(super) fn apply<V: Clone + PartialEq>(
    map: &mut Option<BTreeMap<String, V>>,
    update: Update<(String, V)>,
) -> bool {
    match (update, map) {
        (Update::All(all), map) => {
            *map = Some(all.into_iter().collect());
            true
        }
        (Update::Put((key, value)), Some(map)) => map.insert(key, value.clone()) != Some(value),
        (Update::Remove((key, _)), Some(map)) => map.remove(&key).is_some(),
        (_, None) => false,
    }
}

async fn read_settings(client: &Client) -> Result<OperatorSettings> {
    let policy = ForeignKind::ClusterPolicy.active(client).await?;
    let kubevirt = ForeignKind::KubeVirt.active(client).await?;
    let serves = async |kind: ForeignKind| {
        let resource = kind.resource();
        let served = unless_404(client.list_api_group_resources(&resource.api_version).await);
        let served = served.context(format!("cannot discover {}", resource.api_version))?;
        Ok::<_, Error>(served.is_some_and(|served| {
            served
                .resources
                .iter()
                .any(|served| served.name == resource.plural)
        }))
    };

    let kubevirt_namespace = kubevirt.as_ref().and_then(ResourceExt::namespace);
    let configuration = kubevirt
        .map(|kubevirt| Installation::from(kubevirt).spec.configuration)
        .unwrap_or_default();
    let runtime_classes = Api::<RuntimeClass>::all(client.clone())
        .list(&ListParams::default())
        .await;
    let classes = Api::<StorageClass>::all(client.clone())
        .list_metadata(&ListParams::default())
        .await
        .context("cannot list the storage classes")?;
    // Not KubeVirt's own default, which a workspace's plain claim would not get.
    let is_default = |annotations: &BTreeMap<String, String>| {
        annotations
            .get("storageclass.kubernetes.io/is-default-class")
            .is_some_and(|value| value == "true")
    };
    Ok(OperatorSettings {
        storage_classes: classes
            .iter()
            .map(|class| (class.name_any(), is_default(class.annotations())))
            .collect(),
        runtime_classes: runtime_classes
            .context("cannot list the RuntimeClasses")?
            .into_iter()
            .map(|class| (class.name_any(), class))
            .collect(),
        takes_host_devices: configuration.has_feature_gate("HostDevices"),
        may_emulate: configuration.may_emulate(),
        permitted_devices: configuration.permitted_resources(),
        operator: policy.map(|policy| Policy::of(policy).workloads),
        has_kubevirt: serves(ForeignKind::Vm).await?,
        kubevirt_namespace,
        has_cdi: serves(ForeignKind::DataVolume).await?,
        memory_overhead_ratio: configuration.memory_overhead_ratio(),
    })
}

impl NodeFacts {
    pub fn has_labels(&self, selector: &BTreeMap<String, String>) -> bool {
        selector
            .iter()
            .all(|(key, value)| self.labels.get(key) == Some(value))
    }

    pub fn of(node: Node) -> Self {
        let ready = is_ready(&node);
        let spec = node.spec.unwrap_or_default();
        let status = node.status.unwrap_or_default();
        Self {
            labels: node.metadata.labels.unwrap_or_default(),
            taints: spec.taints.unwrap_or_default(),
            ready,
            cordoned: spec.unschedulable == Some(true),
            capacity: amounts(status.capacity.as_ref()),
            allocatable: amounts(status.allocatable.as_ref()),
        }
    }
}

impl PodFacts {
    /// Counts requests as the scheduler does: sidecars run beside everything after them, and other
    /// init containers run one at a time.
    pub fn of(pod: &Pod) -> Self {
        let Some(spec) = &pod.spec else {
            return Self::default();
        };
        let requests = |container: &Container| {
            amounts(
                container
                    .resources
                    .as_ref()
                    .and_then(|all| all.requests.as_ref()),
            )
        };
        let sum = |a, b| combine(a, b, i64::saturating_add);
        let mut sidecars = Amounts::new();
        let mut peak = Amounts::new();
        for container in spec.init_containers.iter().flatten() {
            let with_this = sum(sidecars.clone(), requests(container));
            if container.restart_policy.as_deref() == Some("Always") {
                sidecars = with_this.clone();
            }
            peak = combine(peak, with_this, i64::max);
        }
        let mut total = combine(
            spec.containers.iter().map(requests).fold(sidecars, sum),
            peak,
            i64::max,
        );
        total.extend(amounts(
            spec.resources
                .as_ref()
                .and_then(|whole_pod| whole_pod.requests.as_ref()),
        ));
        let requests = sum(total, amounts(spec.overhead.as_ref()));
        Self {
            node: spec.node_name.clone().unwrap_or_default(),
            lease: lease_of(pod),
            requests,
        }
    }
}
