//! Noticing that what was made around a guest has been changed or deleted by hand. A few lists cover all guests.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::{Api, Client};

use crate::api::LEASE_LABEL;
use crate::k8s::children::lease_of;
use crate::model::Lease;
use crate::sync::lock;

/// The versions of each lease's objects, as last listed.
#[derive(Default)]
pub struct Drift(Mutex<BTreeMap<Lease, Vec<Option<String>>>>);

impl Drift {
    /// The leases whose objects are not as they were at the last call.
    pub async fn find(&self, client: &Client, namespaces: &BTreeSet<String>) -> Vec<Lease> {
        let kinds = [
            ApiResource::erase::<Secret>(&()),
            ApiResource::erase::<Role>(&()),
            ApiResource::erase::<RoleBinding>(&()),
            ApiResource::erase::<NetworkPolicy>(&()),
            ApiResource::erase::<PodDisruptionBudget>(&()),
        ];
        let mut versions = BTreeMap::<_, Vec<_>>::new();
        for namespace in namespaces {
            for kind in &kinds {
                let api = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, kind);
                // What cannot be listed counts as gone, and its guests are looked at one by one.
                let listed = api
                    .list_metadata(&ListParams::default().labels(LEASE_LABEL))
                    .await;
                for object in listed.into_iter().flatten() {
                    if let Some(lease) = lease_of(&object) {
                        versions
                            .entry(lease)
                            .or_default()
                            .push(object.metadata.resource_version);
                    }
                }
            }
        }
        let mut known = lock(&self.0);
        let all: BTreeSet<_> = known.keys().chain(versions.keys()).collect();
        let changed = all
            .into_iter()
            .filter(|lease| known.get(lease) != versions.get(lease))
            .cloned()
            .collect();
        *known = versions;
        changed
    }
}
