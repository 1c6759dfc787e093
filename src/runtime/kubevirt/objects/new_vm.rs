//! A VirtualMachine as it is created.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{LocalObjectReference, Probe, Toleration};
use kube::api::{ObjectMeta, TypeMeta};
use serde::Serialize;

use super::Empty;
use super::domain::Domain;

#[derive(Serialize)]
pub struct NewVirtualMachine {
    #[serde(flatten)]
    pub types: TypeMeta,
    pub metadata: ObjectMeta,
    pub spec: VmSpec,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct VmSpec {
    pub run_strategy: &'static str,
    pub template: InstanceTemplate,
}

#[derive(Serialize)]
pub struct InstanceTemplate {
    pub metadata: ObjectMeta,
    pub spec: InstanceSpec,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct InstanceSpec {
    pub architecture: &'static str,
    pub hostname: String,
    pub termination_grace_period_seconds: i64,
    pub eviction_strategy: &'static str,
    pub node_selector: BTreeMap<&'static str, String>,
    pub tolerations: Vec<Toleration>,
    pub readiness_probe: Probe,
    pub domain: Domain,
    pub networks: Vec<Network>,
    pub volumes: Vec<Volume>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resource_claims: Vec<ClaimReference>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClaimReference {
    pub name: &'static str,
    pub resource_claim_name: String,
}

#[derive(Serialize)]
pub struct Network {
    pub name: &'static str,
    pub pod: Empty,
}

#[derive(Serialize)]
pub struct Volume {
    pub name: &'static str,
    #[serde(flatten)]
    pub source: VolumeSource,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum VolumeSource {
    ContainerDisk { image: Option<String> },
    DataVolume { name: String },
    PersistentVolumeClaim { claim_name: String },
    CloudInitNoCloud { secret_ref: LocalObjectReference },
}
