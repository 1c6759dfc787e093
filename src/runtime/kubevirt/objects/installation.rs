//! The resource of kind KubeVirt, which holds its settings, as it is read.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Object, or_default};

pub type Installation = Object<Spec, IgnoredAny>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Spec {
    #[serde(deserialize_with = "or_default")]
    pub configuration: Configuration,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Configuration {
    #[serde(deserialize_with = "or_default")]
    developer_configuration: DeveloperConfiguration,
    #[serde(deserialize_with = "or_default")]
    permitted_host_devices: Option<PermittedHostDevices>,
    #[serde(deserialize_with = "or_default")]
    additional_guest_memory_overhead_ratio: String,
}

impl Configuration {
    pub fn has_feature_gate(&self, name: &str) -> bool {
        let gates = &self.developer_configuration.feature_gates;
        gates.iter().any(|gate| gate == name)
    }

    pub fn may_emulate(&self) -> bool {
        self.developer_configuration.use_emulation
    }

    /// `None`: any.
    pub fn permitted_resources(&self) -> Option<Vec<String>> {
        let devices = &self.permitted_host_devices.as_ref()?.pci_host_devices;
        let names = devices
            .iter()
            .filter_map(|device| device.resource_name.clone());
        Some(names.collect())
    }

    pub fn memory_overhead_ratio(&self) -> Option<f64> {
        self.additional_guest_memory_overhead_ratio.parse().ok()
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct DeveloperConfiguration {
    #[serde(deserialize_with = "or_default")]
    feature_gates: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    use_emulation: bool,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct PermittedHostDevices {
    #[serde(deserialize_with = "or_default")]
    pci_host_devices: Vec<PciHostDevice>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct PciHostDevice {
    #[serde(deserialize_with = "or_default")]
    resource_name: Option<String>,
}
