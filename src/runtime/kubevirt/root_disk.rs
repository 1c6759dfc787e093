//! A root disk on a volume: its DataVolume where CDI fills it, and what holds its import up.

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, VolumeResourceRequirements};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::ResourceExt;
use kube::api::{DynamicObject, ObjectMeta, PostParams};
use serde_json::json;

use super::kept_root;
use super::objects::new_data_volume::{DataVolumeSpec, Source, Storage};
use crate::api::{PoolSpec, SandboxPool};
use crate::error::{Context, Result};
use crate::host::download::fingerprint;
use crate::k8s::foreign::ForeignKind;
use crate::k8s::{children, pod_state};
use crate::model::{Granted, Lease};
use crate::runtime::cluster::{Cluster, volume};

/// Named after the lease too, so that a later sandbox of the same name never finds this one's disk.
pub fn name(lease: &Lease) -> String {
    format!("{:.40}-root-{:.8}", lease.key.name, fingerprint(&lease.id))
}

/// Its VM does not own it, so that it can outlive that.
pub async fn ensure_data_volume(
    cluster: &Cluster,
    granted: &Granted<'_>,
    pool: Option<&SandboxPool>,
) -> Result<()> {
    let api = ForeignKind::DataVolume.namespaced_api(&cluster.client, &granted.lease.key);
    match api
        .create(&PostParams::default(), &data_volume(granted, pool))
        .await
    {
        Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
        created => created
            .map(drop)
            .context("cannot make the root disk's DataVolume"),
    }
}

pub fn data_volume(granted: &Granted, pool: Option<&SandboxPool>) -> DynamicObject {
    let booking = granted.booking;
    let source = match &booking.image.reference {
        // Pulled by the node, which has the cluster's mirrors and credentials.
        Some(reference) => Source::Registry {
            url: format!("docker://{reference}"),
            pull_method: "node",
        },
        None => Source::Http {
            url: booking.image.url.clone(),
        },
    };
    let terms = pool.map_or_else(
        || PoolSpec::default().storage,
        |pool| pool.spec.storage.clone(),
    );
    let storage = Storage {
        access_modes: vec!["ReadWriteOnce"],
        // Left open, it would be Block wherever the storage offers that.
        volume_mode: terms.volume_mode,
        resources: VolumeResourceRequirements {
            requests: Some([("storage".into(), Quantity(booking.disk.to_string()))].into()),
            limits: None,
        },
        storage_class_name: terms.class_name,
    };
    let metadata = ObjectMeta {
        annotations: None,
        ..children::guest_metadata(granted, pool, name(&granted.lease))
    };
    DynamicObject {
        metadata: kept_root::marked_if_kept(granted, metadata),
        data: json!({"spec": DataVolumeSpec { source, storage }}),
        ..DynamicObject::new("", &ForeignKind::DataVolume.resource())
    }
}

/// What only the claims and the importer's pod show.
pub async fn trouble(cluster: &Cluster, granted: &Granted<'_>) -> Result<Option<String>> {
    let lease = &granted.lease;
    let claims = volume::claims(cluster, &lease.key.namespace);
    let Some(own) = children::get(&claims, &name(lease)).await? else {
        return Ok(None);
    };
    // With a CSI driver, CDI fills a claim of its own and then hands its volume over.
    let stand_in =
        children::get(&claims, &format!("prime-{}", own.uid().unwrap_or_default())).await?;
    let claim = stand_in.unwrap_or(own);
    if let Some(why) = volume::why_unbound(cluster, &claim).await? {
        return Ok(Some(format!("the root disk has no volume: {why}")));
    }
    match children::get(&cluster.pods(&lease.key), &importer_name(&claim)).await? {
        Some(pod) => importer_trouble(cluster, &pod, granted.booking.own_importer).await,
        None => Ok(None),
    }
}

/// The pod that fills a claim, as CDI names it.
pub fn importer_name(claim: &PersistentVolumeClaim) -> String {
    format!("importer-{}", claim.name_any())
}

async fn importer_trouble(cluster: &Cluster, pod: &Pod, is_ours: bool) -> Result<Option<String>> {
    let whose = if is_ours { "the" } else { "CDI's" };
    if let Some(verdict) = pod_state::why_unscheduled(pod) {
        let fix = match verdict.contains("untolerated taint") && !is_ours {
            true => {
                "; an administrator must add the node's taint to spec.workload.tolerations in the CDI resource"
            }
            false => "",
        };
        return Ok(Some(format!(
            "{whose} importer pod cannot be scheduled: {}{fix}",
            verdict.trim_end_matches('.')
        )));
    } else if let Some(why) = pod_state::why_not_pulled(pod) {
        return Ok(Some(format!("the image cannot be pulled: {why}")));
    } else if !pod_state::is_pending(pod) {
        return Ok(None);
    }
    Ok(cluster
        .warning_of(pod)
        .await?
        .map(|warning| format!("{whose} importer pod cannot start: {warning}")))
}
