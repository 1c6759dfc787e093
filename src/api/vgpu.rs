//! Slices of GPUs.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::SecretRef;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct VgpuTerms {
    /// Whether the pool also serves the nodes in the GPU Operator's `vm-vgpu` mode.
    pub enabled: bool,
    /// A Secret in the pool's first namespace, whose key `token` is the licence's client configuration token.
    pub license_secret_ref: SecretRef,
    /// Of the guest driver's `.run` file. Empty: the images have the driver already.
    #[schemars(
        length(max = 1024),
        regex(pattern = "^(https?://[-A-Za-z0-9._~:/%+?&=]+)?$")
    )]
    pub driver_url: String,
    /// Whether you have set the hosts to allow profilers and debuggers.
    pub profiling: bool,
    /// What the nodes' slices are. One that is not listed counts as a whole card, and comes singly.
    #[schemars(length(max = 64))]
    pub profiles: Vec<VgpuProfile>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VgpuProfile {
    /// The name that nodes offer it by, such as `nvidia.com/NVIDIA_A10-12Q`.
    #[schemars(length(max = 253), regex(pattern = "^[-a-z0-9.]+/[-A-Za-z0-9_.]+$"))]
    pub resource: String,
    /// NVIDIA's name for it, such as `L40S-24Q`. Absent: the end of `resource`.
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    #[schemars(
        length(max = 48),
        regex(pattern = "^[-A-Za-z0-9]+-[0-9]{1,3}[ABCQ](ME|NOME|MEALL|GFX)?$")
    )]
    pub type_name: Option<String>,
    /// How many of them make one card, in limits and in usage.
    #[schemars(range(min = 1, max = 256))]
    pub per_card: u32,
    /// Whether a guest can have more than one.
    #[serde(default)]
    pub several: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Slice {
    /// NVIDIA's name for it.
    #[serde(rename = "type")]
    pub type_name: String,
    /// How many of them make one card.
    pub per_card: u32,
    /// Whether a guest can have more than one.
    pub several: bool,
    /// Whether its host allows profilers and debuggers.
    pub profiling: bool,
}

impl Slice {
    /// Those of the series A and B are for desktops.
    pub fn runs_cuda(&self) -> bool {
        let size = self.type_name.rsplit('-').next().unwrap_or_default();
        !size
            .trim_start_matches(|c: char| c.is_ascii_digit())
            .starts_with(['A', 'B'])
    }
}

/// An amount of cards, as limits and usage count it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Share(pub i64);

impl Share {
    /// The usual numbers of slices in a card all divide it.
    pub const CARD: Self = Self(20_160);

    pub fn whole(cards: impl Into<i64>) -> Self {
        Self(cards.into() * Self::CARD.0)
    }

    /// Rounded down, so that the slices of one card never make more than it.
    pub fn of(gpus: u32, per_card: Option<u32>) -> Self {
        Self(Self::whole(gpus).0 / i64::from(per_card.unwrap_or(1).max(1)))
    }

    pub fn cards(self) -> f64 {
        self.0 as f64 / Self::CARD.0 as f64
    }
}
