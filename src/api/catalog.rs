//! What a pool offers by name.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::sandbox::exactly_one;
use super::{DNS_LABEL, DNS_NAME, IMAGE_URL, KERNEL_ARGUMENT, OCI_REFERENCE, Preset};

const ABSOLUTE_PATH: &str = "^/[-A-Za-z0-9_.+@/]*$";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Catalog {
    /// Guest images. One with a built-in name replaces it.
    #[schemars(length(max = 128))]
    pub images: Vec<CatalogImage>,
    /// Kernels, for `create --kernel`.
    #[schemars(length(max = 128))]
    pub kernels: Vec<CatalogKernel>,
    /// Tools, for `create --with`. One with a built-in name replaces it.
    #[schemars(length(max = 128))]
    pub tools: Vec<CatalogTool>,
    /// NFS exports, for `create --mount`.
    #[schemars(length(max = 128))]
    pub mounts: Vec<CatalogMount>,
    /// A team's usual sandboxes, for `create --template`.
    #[schemars(length(max = 128))]
    pub templates: Vec<CatalogTemplate>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CatalogTemplate {
    /// What `--template` calls it.
    #[schemars(length(max = 63), regex(pattern = DNS_LABEL))]
    pub name: String,
    /// What it is for, in a line.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 256))]
    pub description: String,
    /// What a sandbox gets where it does not say. An edit holds for requests that are made after it.
    #[serde(default)]
    pub spec: Preset,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = exactly_one(&["reference", "url"])))]
pub struct CatalogImage {
    /// What `--image` calls it.
    #[schemars(length(max = 253), regex(pattern = DNS_NAME))]
    pub name: String,
    /// An OCI image that holds a disk or, for Kata, a container image.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512), regex(pattern = OCI_REFERENCE))]
    pub reference: Option<String>,
    /// A qcow2 or raw cloud image.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 2048), regex(pattern = IMAGE_URL))]
    pub url: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = exactly_one(&["reference", "runtimeClass"])))]
pub struct CatalogKernel {
    /// What `--kernel` calls it.
    #[schemars(length(max = 253), regex(pattern = DNS_NAME))]
    pub name: String,
    /// For a VM: an OCI image with `/boot/vmlinuz` and `/boot/initrd.img`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512), regex(pattern = OCI_REFERENCE))]
    pub reference: Option<String>,
    /// For Kata: the RuntimeClass whose guest has this kernel.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = DNS_NAME))]
    pub runtime_class: Option<String>,
    /// For a VM: arguments that come before the sandbox's own, such as `root=/dev/vda4`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), inner(length(max = 256), regex(pattern = KERNEL_ARGUMENT)))]
    pub args: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CatalogTool {
    /// What `--with` calls it.
    #[schemars(length(max = 63), regex(pattern = DNS_LABEL))]
    pub name: String,
    /// Packages for apt or dnf.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        length(max = 128),
        inner(length(max = 128), regex(pattern = "^[A-Za-z0-9][-A-Za-z0-9_.+:~=]*$"))
    )]
    pub packages: Vec<String>,
    /// Run after them by `sh -e`, as root and with the pool's proxy. Every engineer can read it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 16384))]
    pub script: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CatalogMount {
    /// What `--mount` calls it.
    #[schemars(length(max = 63), regex(pattern = DNS_LABEL))]
    pub name: String,
    /// The NFS server's name or address. Guests that mount it may reach its port 2049.
    #[schemars(length(max = 253), regex(pattern = "^[A-Za-z0-9:][-A-Za-z0-9.:]*$"))]
    pub server: String,
    /// The export's path on the server.
    #[schemars(length(max = 1024), regex(pattern = ABSOLUTE_PATH))]
    pub path: String,
    /// Where the guest has it. Absent: `/mnt/NAME`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 2, max = 1024), regex(pattern = ABSOLUTE_PATH))]
    pub mount_path: Option<String>,
    /// Whether it is mounted for writing. Otherwise it is mounted only if the server exports it read-only.
    #[serde(default)]
    pub writable: bool,
    /// More mount options, such as `nconnect=8`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        length(max = 16),
        inner(length(max = 64), regex(pattern = "^[-A-Za-z0-9_.=:]+$"))
    )]
    pub options: Vec<String>,
}

impl CatalogMount {
    pub fn mount_point(&self) -> String {
        self.mount_path
            .as_ref()
            .map_or(format!("/mnt/{}", self.name), |path| {
                path.trim_end_matches('/').into()
            })
    }
}
