//! A kernel from outside the root disk. We send it whole, and read it to see whether it has changed.

use serde::{Deserialize, Serialize};

use super::or_default;

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct KernelBoot {
    #[serde(deserialize_with = "or_default")]
    pub container: KernelContainer,
    #[serde(deserialize_with = "or_default")]
    pub kernel_args: String,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct KernelContainer {
    #[serde(deserialize_with = "or_default")]
    pub image: String,
    #[serde(deserialize_with = "or_default")]
    pub kernel_path: String,
    #[serde(deserialize_with = "or_default")]
    pub initrd_path: String,
}

/// By image and arguments. `None` is the root disk's own kernel.
pub fn same_kernel(a: Option<&KernelBoot>, b: Option<&KernelBoot>) -> bool {
    let own = KernelBoot::default();
    let a = a.unwrap_or(&own);
    let b = b.unwrap_or(&own);
    a.container.image == b.container.image && a.kernel_args == b.kernel_args
}
