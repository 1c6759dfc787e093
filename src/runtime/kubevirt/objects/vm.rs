//! A VirtualMachine as it is read.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Conditions, Object, instance, or_default};

pub type VirtualMachine = Object<Spec, Status>;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Spec {
    #[serde(deserialize_with = "or_default")]
    pub data_volume_templates: Vec<IgnoredAny>,
    #[serde(deserialize_with = "or_default")]
    pub template: Template,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Template {
    #[serde(deserialize_with = "or_default")]
    pub spec: instance::Spec,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Status {
    #[serde(deserialize_with = "or_default")]
    pub printable_status: PrintableStatus,
    #[serde(deserialize_with = "or_default")]
    pub conditions: Conditions,
    #[serde(deserialize_with = "or_default")]
    pub state_change_requests: Vec<IgnoredAny>,
    pub start_failure: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
pub enum PrintableStatus {
    Provisioning,
    WaitingForVolumeBinding,
    DataVolumeError,
    #[default]
    #[serde(other)]
    Other,
}
