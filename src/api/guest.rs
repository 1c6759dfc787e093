//! What a sandbox asks of its guest: a kernel and a driver.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DNS_NAME, KERNEL_ARGUMENT, OCI_REFERENCE};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.name) || !has(self.reference)",
    "message": "set at most one of name, reference",
}]))]
pub struct Kernel {
    /// An entry of the pool's catalogue. With neither this nor `reference`, the image's own kernel boots.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = DNS_NAME))]
    pub name: Option<String>,
    /// An OCI image with `/boot/vmlinuz` and `/boot/initrd.img`, as `glovebox image push` makes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512), regex(pattern = OCI_REFERENCE))]
    pub reference: Option<String>,
    /// Arguments for it, one an item, in ASCII with no quote or backslash. A value may have blanks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), inner(length(max = 256), regex(pattern = KERNEL_ARGUMENT)))]
    pub args: Vec<String>,
}

impl Kernel {
    /// Whether it comes from outside the image.
    pub fn is_external(&self) -> bool {
        self.name.is_some() || self.reference.is_some()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
pub enum Flavor {
    Open,
    Proprietary,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Driver {
    /// A branch such as `580`, an exact version such as `580.65.06`, or `none` to install nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(
        length(max = 16),
        regex(pattern = r"^(none|[0-9]{3,4}(\.[0-9]{1,3}){0,2})$")
    )]
    pub version: Option<String>,
    /// Which kernel modules. Absent: `Open`, which needs Turing or later.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flavor: Option<Flavor>,
    /// Whether the guest's user may read GPU counters and use `perf` without sudo. Absent: true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profiling: Option<bool>,
    /// Options for the `nvidia` module, such as `NVreg_EnableGpuFirmware=0`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        length(max = 32),
        inner(
            length(max = 256),
            regex(pattern = "^[A-Za-z0-9_]+=[-A-Za-z0-9_=;:,.+/]+$")
        )
    )]
    pub module_options: Vec<String>,
}

impl Driver {
    pub const NONE: &str = "none";
    pub const PROFILING_OPTION: &str = "NVreg_RestrictProfilingToAdminUsers=0";

    pub fn to_install(&self) -> Option<&str> {
        self.version
            .as_deref()
            .filter(|&version| version != Self::NONE)
    }

    pub fn profiles(&self) -> bool {
        self.profiling != Some(false)
    }

    /// With what it leaves open taken from `defaults`.
    pub fn or(self, defaults: &Self) -> Self {
        Self {
            version: self.version.or(defaults.version.clone()),
            flavor: self.flavor.or(defaults.flavor),
            profiling: self.profiling.or(defaults.profiling),
            module_options: [defaults.module_options.clone(), self.module_options].concat(),
        }
    }
}
