//! A DataVolume as it is created.

use k8s_openapi::api::core::v1::VolumeResourceRequirements;
use serde::Serialize;

use crate::api::VolumeMode;

#[derive(Serialize)]
pub struct DataVolumeSpec {
    pub source: Source,
    pub storage: Storage,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Source {
    Registry {
        url: String,
        pull_method: &'static str,
    },
    Http {
        url: Option<String>,
    },
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Storage {
    pub access_modes: Vec<&'static str>,
    pub volume_mode: VolumeMode,
    pub resources: VolumeResourceRequirements,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub storage_class_name: String,
}
