//! What a guest is told at boot, and the scripts that it runs for us. One [`Profile`] is rendered as
//! cloud-config for a VM and as a script for a container.

mod cloud_config;
pub mod console;
pub mod endpoint;
pub mod keys;
mod profile;
pub mod scripts;
#[cfg(test)]
mod tests;
pub mod tools;

pub use cloud_config::cloud_config;
pub use profile::{Profile, Software};

use crate::api::SandboxSpec;
use crate::model::ssh_key;

/// One name and uid for every owner: theirs may be no Unix name, or clash with a group of the image.
pub const USER: &str = "dev";
const UID: u32 = 2000;
pub const SSH_PORT: u16 = 22;
pub const NFS_PORT: u16 = 2049;
/// The serial number by which a guest finds its workspace's disk.
pub const WORKSPACE_SERIAL: &str = "workspace";

/// The comment of each collaborator's key in `authorized_keys`, which tells it from those added by hand.
const SHARED_MARK: &str = "shared-by-glovebox";

/// The owner's keys, then the collaborators'.
pub fn authorized_keys(spec: &SandboxSpec) -> Vec<String> {
    spec.ssh_keys
        .iter()
        .cloned()
        .chain(shared_keys(spec))
        .collect()
}

/// Without any that is the owner's too, which cloud-init would otherwise replace with the marked line.
fn shared_keys(spec: &SandboxSpec) -> impl Iterator<Item = String> {
    let keys = spec
        .collaborators
        .iter()
        .flat_map(|collaborator| &collaborator.ssh_keys)
        .map(|key| ssh_key::identity(key));
    keys.filter(|&key| {
        spec.ssh_keys
            .iter()
            .all(|own| ssh_key::identity(own) != key)
    })
    .map(|key| format!("{key} {SHARED_MARK}"))
}
