//! What KubeVirt and Kata have in common: a cluster's nodes, and the objects around a guest's pod.

pub mod dra;
mod drift;
pub mod facts;
pub mod inventory;
pub mod isolation;
pub mod leftovers;
pub mod logs;
pub mod network_probe;
mod placement;
pub mod seed;
pub mod volume;

use std::collections::BTreeSet;
use std::sync::OnceLock;

use k8s_openapi::api::core::v1::{Event, Node, Pod, Toleration};
use kube::api::ListParams;
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedSender;

use super::Change;
use crate::api::{Allocation, ObjectKey, SandboxPool};
use crate::error::{Context, Error, Result};
use crate::k8s::children::{self, NameTaken};
use crate::k8s::namespace_limits::{NamespaceDemand, NamespaceLimits, Objection};
use crate::k8s::node_state::is_ready;
use crate::model::{Granted, GuestState, Inventory, Lease, Mirror, Sandbox, Teardown};
use drift::Drift;
use facts::{Facts, Watch};

pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
/// On a guest's VM or pod: its [`crate::model::Mirror`].
pub const GRANT_ANNOTATION: &str = "glovebox.dev/grant";
/// The purpose of the Role and RoleBinding that let people in.
pub const ACCESS: &str = "access";

pub struct Cluster {
    pub client: Client,
    pub changes: Option<UnboundedSender<Change>>,
    /// Watched from first use, so that the one-machine plane is left in peace.
    watch: OnceLock<Watch>,
    dra: OnceLock<dra::Watch>,
    drift: Drift,
}

impl Cluster {
    pub fn new(client: Client, changes: Option<UnboundedSender<Change>>) -> Self {
        Self {
            client,
            changes,
            watch: OnceLock::new(),
            dra: OnceLock::new(),
            drift: Drift::default(),
        }
    }

    fn watch(&self) -> Option<&Watch> {
        let changes = self.changes.as_ref()?;
        Some(
            self.watch
                .get_or_init(|| Watch::start(&self.client, changes)),
        )
    }

    pub async fn read<T>(&self, read: impl FnOnce(&Facts) -> T) -> Result<T> {
        self.watch()
            .ok_or_else(|| Error::new("only a controller watches the nodes"))?
            .read(read)
            .await
    }

    /// Has the planner woken by the pods on the nodes that `survey` finds, and by no others.
    pub async fn inventory(&self, survey: impl FnOnce(&Facts) -> Inventory) -> Result<Inventory> {
        self.read(|facts| {
            let inventory = survey(facts);
            self.watch()
                .inspect(|watch| watch.count_pods_on(&inventory.nodes));
            inventory
        })
        .await
    }

    /// `None` for a pool whose GPUs come from a device plugin.
    pub async fn gpus_by_dra(
        &self,
        pool: &SandboxPool,
        held: &BTreeSet<String>,
    ) -> Result<Option<dra::GpusByNode>> {
        match &self.changes {
            Some(changes) if pool.spec.allocation == Allocation::Dra => {
                let watch = self
                    .dra
                    .get_or_init(|| dra::Watch::start(&self.client, changes));
                match watch.gpus(held, &pool.spec.devices).await {
                    // It has promised nothing, and must not hold up the other pools of its namespaces.
                    Err(_) if pool.nodes().is_empty() => Ok(Some(dra::GpusByNode::new())),
                    found => found.map(Some),
                }
            }
            _ => Ok(None),
        }
    }

    pub async fn drifted(&self, namespaces: &BTreeSet<String>) -> Vec<Lease> {
        match self.watch.get() {
            Some(_) => self.drift.find(&self.client, namespaces).await,
            None => Vec::new(),
        }
    }

    /// Fails if the reaper or a later leader has ended the lease since we last heard of it. Whoever ends it
    /// after this has passed will find all that was made before.
    pub async fn confirm(&self, lease: &Lease) -> Result<()> {
        let sandboxes = Api::<Sandbox>::namespaced(self.client.clone(), &lease.key.namespace);
        let stored = children::get(&sandboxes, &lease.key.name).await?;
        let stands = stored.is_some_and(|stored| lease.is_of(&stored) && !stored.is_over());
        if stands {
            Ok(())
        } else {
            Err(Error::new("its lease has ended meanwhile"))
        }
    }

    /// Until our watch agrees that a pod has gone and has let go of its claim, they would count as a stranger's, with no known end.
    pub fn still_sees_pod_of(&self, lease: &Lease) -> bool {
        self.watch().is_some_and(|watch| watch.has_pod_of(lease))
            || self
                .dra
                .get()
                .is_some_and(|watch| watch.has_cards_of(lease))
    }

    pub fn pods(&self, key: &ObjectKey) -> Api<Pod> {
        Api::namespaced(self.client.clone(), &key.namespace)
    }

    pub async fn node(&self, name: &str) -> Result<Option<Node>> {
        children::get(&Api::all(self.client.clone()), name).await
    }

    /// What selects the node, which need not be its name.
    pub async fn hostname(&self, node: &str) -> Result<String> {
        let label = self
            .node(node)
            .await?
            .and_then(|node| node.labels().get(HOSTNAME_LABEL).cloned());
        Ok(label.unwrap_or(node.into()))
    }

    /// An object's warning Events, oldest first: the only trace of a volume that will not be made or mounted.
    pub async fn warnings_of(&self, object: &impl ResourceExt) -> Result<Vec<Event>> {
        let uid = object.uid().unwrap_or_default();
        let warnings =
            ListParams::default().fields(&format!("involvedObject.uid={uid},type=Warning"));
        let namespace = object.namespace().unwrap_or_default();
        let mut events = Api::<Event>::namespaced(self.client.clone(), &namespace)
            .list(&warnings)
            .await
            .context(format!("cannot list the events of {}", object.name_any()))?
            .items;
        // The scheduler's verdict is in a condition, and our own probe fails until the guest has booted.
        // The kubelet's remarks on DNS hold nothing up, and come again with each try, which would hide why it failed.
        events.retain(|event| {
            !matches!(
                event.reason.as_deref(),
                Some("FailedScheduling" | "Unhealthy" | "DNSConfigForming" | "MissingClusterDNS")
            )
        });
        Ok(events)
    }

    /// What the latest of them says.
    pub async fn warning_of(&self, object: &impl ResourceExt) -> Result<Option<String>> {
        Ok(self
            .warnings_of(object)
            .await?
            .pop()
            .and_then(|event| event.message))
    }

    /// Why a guest that has been deleted does not yet count as gone.
    pub async fn wait_for_departure(
        &self,
        node: Option<&str>,
        still_there: bool,
    ) -> Result<Option<Teardown>> {
        if let Some(name) = node
            && self.node(name).await?.is_some_and(|node| !is_ready(&node))
        {
            return Ok(Some(Teardown::Waiting(format!(
                "node {name} is not Ready, so the guest may still be running there; its GPUs stay held until the node is back or deleted"
            ))));
        }
        Ok(still_there.then(|| Teardown::Waiting("the guest is shutting down".into())))
    }

    /// Removes what was made around a guest that has gone, starting with `disks`.
    pub async fn clear_away(
        &self,
        lease: &Lease,
        disks: impl Future<Output = Result<()>>,
    ) -> Result<Teardown> {
        let client = &self.client;
        let name = children::name(&lease.key, ACCESS);
        let removal = async {
            tokio::try_join!(
                disks,
                children::revoke(client, lease, &name),
                isolation::remove(client, lease)
            )?;
            // Made first and removed last, so that a sweep finds any lease with something left.
            seed::remove(client, lease).await
        };
        children::unless_namespace_goes(client, &lease.key.namespace, removal)
            .await
            .map(|_| Teardown::Gone)
    }

    /// Fails a start at once that the namespace will never admit, where the runtime would try for ever.
    pub async fn limits_for(
        &self,
        granted: &Granted<'_>,
        demand: impl FnOnce(&NamespaceLimits) -> NamespaceDemand,
    ) -> Result<NamespaceLimits> {
        let limits = NamespaceLimits::read(&self.client, &granted.lease.key.namespace).await?;
        match limits.objection(&demand(&limits)) {
            Some(Objection::Never(why)) => {
                Err(NeverAdmitted(why)).context("its namespace would refuse it")
            }
            _ => Ok(limits),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct NeverAdmitted(String);

/// What an error in making a guest that is known not to run means for its start.
pub fn failed_or_pending(error: &Error) -> GuestState {
    let is_final = match error.find() {
        Some(kube::Error::Api(status)) => {
            matches!(status.code, 400 | 403 | 422) && !status.message.contains("quota")
        }
        _ => error.find::<NameTaken>().is_some() || error.find::<NeverAdmitted>().is_some(),
    };
    if is_final {
        GuestState::Failed(error.explain())
    } else {
        GuestState::Pending(error.explain())
    }
}

/// A partition must not evict a guest, so `not-ready` and `unreachable` are tolerated for ever.
pub fn tolerations(pool: Option<&SandboxPool>) -> Vec<Toleration> {
    let any = |(key, effect): (&str, &str)| Toleration {
        key: Some(key.into()),
        operator: Some("Exists".into()),
        effect: Some(effect.into()),
        ..Toleration::default()
    };
    let ours = [
        ("nvidia.com/gpu", "NoSchedule"),
        ("node.kubernetes.io/not-ready", "NoExecute"),
        ("node.kubernetes.io/unreachable", "NoExecute"),
    ];
    ours.map(any)
        .into_iter()
        .chain(
            pool.into_iter()
                .flat_map(|pool| pool.spec.tolerations.clone()),
        )
        .collect()
}

/// For a helper pod. It asks for nothing, so that it fits a full node and takes no room from a promise. Where a LimitRange would
/// refuse that, it leaves the amounts for the LimitRange to fill in.
pub fn least_resources(limits: &NamespaceLimits) -> Value {
    let mut resources = json!({});
    for (resource, limit) in [("cpu", "500m"), ("memory", "128Mi")] {
        if limits.minimum_above(resource, 0).is_none() {
            resources["requests"][resource] = json!("0");
            resources["limits"][resource] = json!(limit);
        }
    }
    resources
}

/// The Sandbox that the grant on a VM or pod describes, unless that is going or its labels tell another story.
pub fn guest_of(object: &impl Resource) -> Option<Sandbox> {
    let mirror: Mirror = serde_json::from_str(object.annotations().get(GRANT_ANNOTATION)?).ok()?;
    let is_genuine = |guest: &Sandbox| {
        children::lease_of(object).is_some_and(|lease| {
            guest
                .state()
                .grant()
                .is_some_and(|grant| grant.id == lease.id)
        })
    };
    mirror
        .sandbox()
        .filter(|guest| object.meta().deletion_timestamp.is_none() && is_genuine(guest))
}
