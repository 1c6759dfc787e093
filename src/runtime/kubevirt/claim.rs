//! The ResourceClaim of a lease with DRA.
//!
//! Kubernetes takes a claim's devices back whenever its pod goes. So each request admits only one PCI address, which
//! our ledger keeps from other leases meanwhile.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::Client;
use kube::api::DynamicObject;
use serde_json::{Value, json};

use super::objects::vm::VirtualMachine;
use crate::error::Result;
use crate::gpu::dra::DEVICE_CLASS;
use crate::gpu::holders::DRA_DRIVER;
use crate::k8s::children;
use crate::k8s::foreign::ForeignKind;
use crate::model::{Granted, Lease};

/// A claim cannot be changed, so no two leases share a name.
pub fn name(lease: &Lease) -> String {
    children::name(&lease.key, &format!("gpus-{:.8}", lease.id))
}

pub fn request_name(index: usize) -> String {
    format!("gpu{index}")
}

fn spec(cards: &[String]) -> Value {
    // KubeVirt reads one device from each request.
    let request = |(index, address)| {
        let expression = format!(
            "device.attributes['resource.kubernetes.io'].?pciBusID.orValue('') == '{address}'"
        );
        let exactly = json!({"deviceClassName": DEVICE_CLASS, "selectors": [{"cel": {"expression": expression}}]});
        json!({"name": request_name(index), "exactly": exactly})
    };
    // libvirt needs /dev/vfio/vfio, which the driver leaves out by default, and KubeVirt has no IOMMUFD.
    let iommu = json!({"backendPolicy": "LegacyOnly", "enableAPIDevice": true});
    let parameters = json!({"apiVersion": "resource.nvidia.com/v1beta1", "kind": "VfioDeviceConfig", "iommu": iommu});
    json!({"devices": {
        "requests": Vec::from_iter(cards.iter().enumerate().map(request)),
        "config": [{"opaque": {"driver": DRA_DRIVER, "parameters": parameters}}],
    }})
}

/// It belongs to the VM, and so goes with that.
pub async fn ensure(client: &Client, granted: &Granted<'_>, vm: &VirtualMachine) -> Result<()> {
    let cards = &granted.booking.cards;
    if cards.is_empty() {
        return Ok(());
    }
    let kind = ForeignKind::Vm.resource();
    let owner = OwnerReference {
        api_version: kind.api_version,
        kind: kind.kind,
        name: granted.lease.key.name.clone(),
        uid: vm.metadata.uid.clone().unwrap_or_default(),
        ..OwnerReference::default()
    };
    let name = name(&granted.lease);
    let mut claim = DynamicObject::new(&name, &ForeignKind::ResourceClaim.resource())
        .data(json!({"spec": spec(cards)}));
    claim.metadata = children::metadata(granted, name);
    claim.metadata.owner_references = Some(vec![owner]);
    let claims = ForeignKind::ResourceClaim.namespaced_api(client, &granted.lease.key);
    children::ensure(&claims, claim, |_, _| true)
        .await
        .map(drop)
}
