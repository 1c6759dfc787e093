//! Looking for what should have gone with a lease.

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, Secret};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::{Api, Client, ResourceExt};

use super::volume;
use crate::api::{LEASE_LABEL, ObjectKey};
use crate::error::{Context, Result};
use crate::k8s::failure::unless_404;
use crate::k8s::foreign::ForeignKind;
use crate::model::Lease;

/// As "PLURAL/NAME". `None` if we may not look.
pub async fn find(
    client: &Client,
    leases: &[Lease],
    workspace: &ObjectKey,
) -> Result<Option<Vec<String>>> {
    let claims = ApiResource::erase::<PersistentVolumeClaim>(&());
    let mut searches = vec![(
        claims.clone(),
        format!("{}={}", volume::LABEL, workspace.name),
    )];
    if !leases.is_empty() {
        let ids: Vec<_> = leases.iter().map(|lease| lease.id.as_str()).collect();
        let kinds = [
            ForeignKind::Vm.resource(),
            ForeignKind::Vmi.resource(),
            ForeignKind::DataVolume.resource(),
            ForeignKind::ResourceClaim.resource(),
            claims,
            ApiResource::erase::<Pod>(&()),
            ApiResource::erase::<Secret>(&()),
            ApiResource::erase::<Role>(&()),
            ApiResource::erase::<RoleBinding>(&()),
            ApiResource::erase::<NetworkPolicy>(&()),
            ApiResource::erase::<PodDisruptionBudget>(&()),
        ];
        searches.extend(kinds.map(|kind| (kind, format!("{LEASE_LABEL} in ({})", ids.join(",")))));
    }
    let mut found = Vec::new();
    for (kind, selector) in searches {
        let api =
            Api::<DynamicObject>::namespaced_with(client.clone(), &workspace.namespace, &kind);
        let list = match unless_404(
            api.list_metadata(&ListParams::default().labels(&selector))
                .await,
        ) {
            Err(kube::Error::Api(status)) if status.code == 403 => return Ok(None),
            list => list.context(format!("cannot list the {}", kind.plural))?,
        };
        found.extend(
            list.iter()
                .flatten()
                .map(|object| format!("{}/{}", kind.plural, object.name_any())),
        );
    }
    Ok(Some(found))
}
