//! Other projects' kinds.

use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, Client, ResourceExt};

use super::failure::unless_404;
use crate::api::ObjectKey;
use crate::error::{Context, Result};

/// Other projects' kinds, which may not be installed.
#[derive(Clone, Copy)]
pub enum ForeignKind {
    Vm,
    Vmi,
    DataVolume,
    KubeVirt,
    ClusterPolicy,
    ResourceClaim,
    ResourceSlice,
}

impl ForeignKind {
    pub fn resource(self) -> ApiResource {
        let (group, version, kind) = match self {
            Self::Vm => ("kubevirt.io", "v1", "VirtualMachine"),
            Self::Vmi => ("kubevirt.io", "v1", "VirtualMachineInstance"),
            Self::DataVolume => ("cdi.kubevirt.io", "v1beta1", "DataVolume"),
            Self::KubeVirt => ("kubevirt.io", "v1", "KubeVirt"),
            Self::ClusterPolicy => ("nvidia.com", "v1", "ClusterPolicy"),
            Self::ResourceClaim => ("resource.k8s.io", "v1", "ResourceClaim"),
            Self::ResourceSlice => ("resource.k8s.io", "v1", "ResourceSlice"),
        };
        ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind))
    }

    pub fn namespaced_api(self, client: &Client, key: &ObjectKey) -> Api<DynamicObject> {
        Api::namespaced_with(client.clone(), &key.namespace, &self.resource())
    }

    pub fn cluster_api(self, client: &Client) -> Api<DynamicObject> {
        Api::all_with(client.clone(), &self.resource())
    }

    /// The one that its operator heeds, which is the oldest.
    pub async fn active(self, client: &Client) -> Result<Option<DynamicObject>> {
        let list = unless_404(self.cluster_api(client).list(&ListParams::default()).await);
        let list = list.context(format!("cannot list {}", self.resource().plural))?;
        Ok(list
            .into_iter()
            .flatten()
            .min_by_key(ResourceExt::creation_timestamp))
    }
}
