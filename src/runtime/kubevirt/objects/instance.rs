//! A VirtualMachineInstance as it is read.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::kernel_boot::KernelBoot;
use super::{Conditions, Object, or_default};

pub type Instance = Object<Spec, Status>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Spec {
    #[serde(deserialize_with = "or_default")]
    domain: Domain,
    #[serde(deserialize_with = "or_default")]
    volumes: Vec<Volume>,
}

impl Spec {
    pub fn kernel_boot(&self) -> Option<&KernelBoot> {
        self.domain.firmware.kernel_boot.as_ref()
    }

    pub fn has_container_disk(&self) -> bool {
        self.volumes
            .iter()
            .any(|volume| volume.container_disk.is_some())
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Domain {
    #[serde(deserialize_with = "or_default")]
    firmware: Firmware,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Firmware {
    #[serde(deserialize_with = "or_default")]
    kernel_boot: Option<KernelBoot>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Volume {
    container_disk: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Status {
    #[serde(deserialize_with = "or_default")]
    pub phase: Phase,
    #[serde(deserialize_with = "or_default")]
    pub phase_transition_timestamps: Vec<PhaseTransition>,
    #[serde(deserialize_with = "or_default")]
    pub conditions: Conditions,
    #[serde(deserialize_with = "or_default")]
    pub interfaces: Vec<Interface>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub enum Phase {
    Running,
    Succeeded,
    Failed,
    /// Mostly the steps before `Running`.
    #[default]
    #[serde(other)]
    Other,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct PhaseTransition {
    #[serde(deserialize_with = "or_default")]
    pub phase: Phase,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Interface {
    #[serde(deserialize_with = "or_default")]
    pub ip_address: String,
}
