//! Filling a root disk's volume where there is no CDI. A pod runs our own program inside the disk's image.

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::kept_root::{self, FILLED_ANNOTATION};
use super::manifest::Site;
use super::{resources, root_disk};
use crate::api::SandboxPool;
use crate::error::{Context, Error, Result};
use crate::k8s::{children, pod_state};
use crate::model::{Granted, GuestState};
use crate::runtime::cluster::{Cluster, HOSTNAME_LABEL, tolerations, volume};

/// The chart sets it to our own image where the cluster has no CDI.
const IMAGE_VARIABLE: &str = "GLOVEBOX_IMPORTER_IMAGE";
/// On the pod.
pub const LABEL: &str = "glovebox.dev/importer";
/// The user that KubeVirt runs QEMU as, who must own the disk.
const QEMU_USER: u32 = 107;

pub fn image() -> Option<String> {
    std::env::var(IMAGE_VARIABLE)
        .ok()
        .filter(|image| !image.is_empty())
}

/// Takes the root disk one step towards being filled. `None` once it is, and its pod has made room for the VM's.
pub async fn fill(
    cluster: &Cluster,
    granted: &Granted<'_>,
    pool: Option<&SandboxPool>,
    site: impl Future<Output = Result<Site>>,
) -> Result<Option<GuestState>> {
    let lease = &granted.lease;
    let claims = volume::claims(cluster, &lease.key.namespace);
    let pods = cluster.pods(&lease.key);
    let claim = match children::get(&claims, &root_disk::name(lease)).await? {
        Some(claim) => claim,
        None => children::reconcile(&claims, None, claim(granted, pool)?, |_, _| true).await?,
    };
    let name = root_disk::importer_name(&claim);
    let found = children::get(&pods, &name).await?;
    let is_filled = claim.annotations().contains_key(FILLED_ANNOTATION);
    let importing = GuestState::Pending("importing the image into the root disk".into());
    let Some(importer) = found else {
        if is_filled {
            return Ok(None);
        }
        let wanted = pod(granted, pool, &site.await?, name)?;
        cluster.confirm(lease).await?;
        children::reconcile(&pods, None, wanted, |_, _| true).await?;
        return Ok(Some(importing));
    };
    match importer
        .status
        .as_ref()
        .and_then(|status| status.phase.as_deref())
    {
        Some("Succeeded") => {
            let filled =
                Patch::Merge(json!({"metadata": {"annotations": {FILLED_ANNOTATION: "true"}}}));
            let patched = claims
                .patch(&claim.name_any(), &PatchParams::default(), &filled)
                .await;
            patched.context("cannot mark the root disk as filled")?;
            children::delete(&pods, &importer).await.map(|()| None)
        }
        Some("Failed") => Ok(Some(GuestState::Failed(format!(
            "the image cannot be imported into the root disk: {}",
            last_words(&importer)
        )))),
        _ => Ok(Some(
            root_disk::trouble(cluster, granted)
                .await?
                .map_or(importing, GuestState::Pending),
        )),
    }
}

fn last_words(pod: &Pod) -> String {
    let ends =
        pod_state::containers(pod).filter_map(|container| container.state.clone()?.terminated);
    let of_a_container = ends
        .filter(|end| end.exit_code != 0)
        .find_map(|end| end.message.or(end.reason));
    let of_the_pod = pod
        .status
        .as_ref()
        .and_then(|status| status.message.clone());
    of_a_container
        .or(of_the_pod)
        .unwrap_or_default()
        .trim()
        .trim_start_matches("error: ")
        .replace("\nhint:", ";")
}

fn claim(granted: &Granted, pool: Option<&SandboxPool>) -> Result<PersistentVolumeClaim> {
    let metadata = children::metadata(granted, root_disk::name(&granted.lease));
    let claim = json!({
        "metadata": kept_root::marked_if_kept(granted, metadata),
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "volumeMode": "Filesystem",
            "resources": {"requests": {"storage": resources::with_filesystem(granted.booking.disk)}},
            "storageClassName": pool.map(|pool| &pool.spec.storage.class_name).filter(|class| !class.is_empty()),
        },
    });
    serde_json::from_value(claim).context("cannot make the root disk's claim")
}

fn pod(granted: &Granted, pool: Option<&SandboxPool>, site: &Site, name: String) -> Result<Pod> {
    let own_image = image().ok_or_else(|| {
        Error::new("the controller no longer has an importer").hint("create the sandbox again")
    })?;
    let mut metadata = children::metadata(granted, name);
    let labels = metadata.labels.get_or_insert_default();
    for (key, value) in pool
        .iter()
        .flat_map(|pool| &pool.spec.guest_metadata.labels)
    {
        labels.entry(key.clone()).or_insert(value.clone());
    }
    labels.insert(LABEL.into(), "true".into());
    let container = |name: &str, image: &str, command: &[&str]| {
        json!({
            "name": name,
            "image": image,
            "command": command,
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            // No more than the smallest guest, whose place on the node it takes meanwhile.
            "resources": {"limits": {"cpu": "1", "memory": "512Mi"}},
            "volumeMounts": [{"name": "tools", "mountPath": "/tools"}, {"name": "root", "mountPath": "/volume"}],
        })
    };
    let disk_image = granted
        .booking
        .image
        .reference
        .as_deref()
        .unwrap_or_default();
    let size = granted.booking.disk.to_string();
    let pod = json!({"metadata": metadata, "spec": {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 0,
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "nodeSelector": {HOSTNAME_LABEL: site.hostname},
        "tolerations": tolerations(pool),
        "securityContext": {
            "runAsNonRoot": true,
            "runAsUser": QEMU_USER,
            "runAsGroup": QEMU_USER,
            "fsGroup": QEMU_USER,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        // A disk's image holds no program, so ours is handed to it.
        "initContainers": [container("tools", &own_image, &["/usr/bin/glovebox", "importer", "install", "/tools/glovebox"])],
        "containers": [container("importer", disk_image, &["/tools/glovebox", "importer", "fill", "/disk", "/volume/disk.img", &size])],
        "volumes": [
            {"name": "tools", "emptyDir": {}},
            {"name": "root", "persistentVolumeClaim": {"claimName": root_disk::name(&granted.lease)}},
        ],
    }});
    serde_json::from_value(pod).context("cannot make the importer's pod")
}
