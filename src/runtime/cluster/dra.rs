//! Following ResourceSlices and ResourceClaims, once some pool has DRA.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kube::api::DynamicObject;
use kube::runtime::watcher::Config;
use kube::{Client, ResourceExt};
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use super::facts::apply;
use crate::api::{Device, NodeGpus};
use crate::error::{Error, Result};
use crate::gpu::dra::{self, Allocated, Listing};
use crate::gpu::holders::DRA_DRIVER;
use crate::k8s::children::lease_of;
use crate::k8s::foreign::ForeignKind;
use crate::k8s::watch::{Update, follow};
use crate::model::Lease;
use crate::runtime::Change;

const FIRST_LISTS_PATIENCE: Duration = Duration::from_secs(5);

pub type GpusByNode = BTreeMap<String, Vec<NodeGpus>>;

#[derive(Clone, PartialEq)]
struct Claim {
    lease: Option<Lease>,
    devices: Vec<Allocated>,
}

/// The first two are `None` until they have been read once.
#[derive(Default)]
struct Known {
    slices: Option<BTreeMap<String, Listing>>,
    claims: Option<BTreeMap<String, Claim>>,
    /// The last whole generation of each of the driver's pools.
    whole: BTreeMap<String, Listing>,
}

impl Known {
    fn take_slices(&mut self, update: Update<(String, Listing)>) -> bool {
        let has_changed = apply(&mut self.slices, update);
        let mut by_pool = BTreeMap::<_, Vec<_>>::new();
        for listing in self.slices.iter().flat_map(BTreeMap::values) {
            by_pool.entry(&listing.pool).or_default().push(listing);
        }
        self.whole.retain(|pool, _| by_pool.contains_key(pool));
        let whole = by_pool.values().filter_map(|listings| dra::whole(listings));
        self.whole
            .extend(whole.map(|listing| (listing.pool.clone(), listing)));
        has_changed
    }
}

pub struct Watch {
    known: watch::Sender<Known>,
    loaded_by: Instant,
    /// Dropping these stops them.
    _watches: JoinSet<()>,
}

impl Watch {
    pub fn start(client: &Client, changes: &UnboundedSender<Change>) -> Self {
        let known = watch::Sender::new(Known::default());
        let mut watches = JoinSet::new();
        watches.spawn(follow_slices(
            client.clone(),
            known.clone(),
            changes.clone(),
        ));
        watches.spawn(follow_claims(
            client.clone(),
            known.clone(),
            changes.clone(),
        ));
        Self {
            known,
            loaded_by: Instant::now() + FIRST_LISTS_PATIENCE,
            _watches: watches,
        }
    }

    /// Every claim but those of the leases in `held` is somebody else's.
    pub async fn gpus(&self, held: &BTreeSet<String>, configured: &[Device]) -> Result<GpusByNode> {
        let mut known = self.known.subscribe();
        let loaded = known.wait_for(|known| known.slices.is_some() && known.claims.is_some());
        let Ok(Ok(known)) = timeout_at(self.loaded_by, loaded).await else {
            let problem =
                "the ResourceSlices and ResourceClaims of resource.k8s.io/v1 cannot be read";
            return Err(Error::new(problem).hint("`glovebox doctor` says why"));
        };
        let is_foreign = |claim: &&Claim| {
            claim
                .lease
                .as_ref()
                .is_none_or(|lease| !held.contains(&lease.id))
        };
        let claims = known.claims.iter().flat_map(BTreeMap::values);
        let foreign = claims
            .filter(is_foreign)
            .flat_map(|claim| &claim.devices)
            .collect();
        let mut by_node = GpusByNode::new();
        for listing in known.whole.values() {
            by_node
                .entry(listing.node.clone())
                .or_default()
                .extend(dra::gpus(listing, &foreign, configured));
        }
        Ok(by_node)
    }

    pub fn has_cards_of(&self, lease: &Lease) -> bool {
        let known = self.known.borrow();
        let mut claims = known.claims.iter().flat_map(BTreeMap::values);
        claims.any(|claim| claim.lease.as_ref() == Some(lease) && !claim.devices.is_empty())
    }
}

async fn follow_slices(
    client: Client,
    known: watch::Sender<Known>,
    changes: UnboundedSender<Change>,
) {
    let of_nvidias = Config::default().fields(&format!("spec.driver={DRA_DRIVER}"));
    let keep = |slice: DynamicObject| (slice.name_any(), Listing::of(&slice.data));
    let report = |update| {
        if known.send_if_modified(|known| known.take_slices(update)) {
            changes.send(Change::Capacity).ok();
        }
    };
    follow(
        ForeignKind::ResourceSlice.cluster_api(&client),
        of_nvidias,
        keep,
        report,
    )
    .await;
}

async fn follow_claims(
    client: Client,
    known: watch::Sender<Known>,
    changes: UnboundedSender<Change>,
) {
    let keep = |claim: DynamicObject| {
        let facts = Claim {
            lease: lease_of(&claim),
            devices: dra::allocated(&claim.data),
        };
        (claim.uid().unwrap_or_default(), facts)
    };
    let report = |update: Update<(String, Claim)>| {
        let lease = match &update {
            Update::Put((_, claim)) | Update::Remove((_, claim)) => claim.lease.clone(),
            Update::All(_) => None,
        };
        if known.send_if_modified(|known| apply(&mut known.claims, update)) {
            changes.send(Change::Capacity).ok();
        }
        if let Some(lease) = lease {
            changes.send(Change::Guest(lease.key)).ok();
        }
    };
    follow(
        ForeignKind::ResourceClaim.cluster_api(&client),
        Config::default(),
        keep,
        report,
    )
    .await;
}
