//! What a pool with `allocation: DRA` needs.

use serde_json::json;

use super::snapshot::{Snapshot, items, minor, text};
use super::{Check, Checked, fail, kubevirt};
use crate::gpu::dra::{DEVICE_CLASS, Listing};

pub const CHECKS: &[Check] = &[
    ("dra-api", api),
    ("dra-gate", gate),
    ("dra-class", class),
    ("dra-cards", cards),
];
const DRIVER_FIX: &str =
    "install NVIDIA's DRA driver with its feature gates PassthroughSupport and DeviceMetadata on";

fn api(snapshot: &Snapshot) -> Checked {
    Ok(Vec::from_iter((!snapshot.serves("deviceclasses")).then(
        || {
            fail(
                format!(
                    "Kubernetes {} does not serve resource.k8s.io/v1",
                    snapshot.version
                ),
                "upgrade it to 1.34.2 or later, or set the pool's allocation to DevicePlugin",
            )
        },
    )))
}

fn gate(snapshot: &Snapshot) -> Checked {
    let installation = kubevirt::resource(snapshot)?;
    let gate = json!("GPUsWithDRA");
    let gates = |list: &str| {
        items(
            installation,
            &format!("/spec/configuration/developerConfiguration/{list}"),
        )
        .to_vec()
    };
    let mut enabled = gates("featureGates");
    let mut disabled = gates("disabledFeatureGates");
    let release = minor(text(installation, "/status/observedKubeVirtVersion"));
    if release < 8 {
        return Ok(vec![fail(
            "this KubeVirt cannot take GPUs from NVIDIA's DRA driver",
            "upgrade it to v1.8 or later",
        )]);
    } else if enabled.contains(&gate) || release >= 9 && !disabled.contains(&gate) {
        return Ok(Vec::new());
    }
    disabled.retain(|other| *other != gate);
    enabled.push(gate);
    let fields = json!({"configuration": {"developerConfiguration": {"featureGates": enabled, "disabledFeatureGates": disabled}}});
    Ok(vec![fail(
        "KubeVirt's GPUsWithDRA gate is off",
        kubevirt::fix(installation, fields, None),
    )])
}

fn class(snapshot: &Snapshot) -> Checked {
    let is_there = snapshot
        .all("deviceclasses")?
        .iter()
        .any(|class| text(class, "/metadata/name") == DEVICE_CLASS);
    Ok(Vec::from_iter((!is_there).then(|| {
        fail(
            format!("there is no DeviceClass {DEVICE_CLASS}"),
            DRIVER_FIX,
        )
    })))
}

fn cards(snapshot: &Snapshot) -> Checked {
    let mut devices = snapshot
        .all("resourceslices")?
        .iter()
        .flat_map(|slice| Listing::of(slice).devices);
    let has_any = devices.any(|device| device.id.is_some());
    Ok(Vec::from_iter((!has_any).then(|| {
        fail(
            "no ResourceSlice lists a GPU for passthrough with its PCI address",
            DRIVER_FIX,
        )
    })))
}
