//! The first container of a Kata pod. Each boot of a kernel has its own id, so under runc ours is the node's.

use std::path::Path;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::host::files;

pub(super) const REFUSAL: &str = "this pod shares the node's kernel";

/// Waits until the controller has put the node's boot id in `node_boot_id`, and fails if that is ours too.
pub async fn run(node_boot_id: &Path) -> Result<()> {
    let own = files::read_text(Path::new("/proc/sys/kernel/random/boot_id"))?;
    loop {
        // While the volume is being updated, one of Kata's runtimes has no such file for a moment.
        let node = files::decode(&files::read(node_boot_id)?.unwrap_or_default())?;
        if !node.trim().is_empty() {
            return compare(own.trim(), node.trim());
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// Anything but two well-formed ids that differ is a refusal.
pub(super) fn compare(own: &str, node: &str) -> Result<()> {
    let bytes = |id: &str| {
        hex::decode(id.replace('-', ""))
            .ok()
            .filter(|bytes| bytes.len() == 16)
    };
    match (bytes(own), bytes(node)) {
        (Some(own), Some(node)) if own != node => Ok(()),
        (Some(_), Some(_)) => Err(Error::new(REFUSAL)),
        _ => Err(Error::new(format!(
            "cannot compare the boot ids {own:?} and {node:?}"
        ))),
    }
}
