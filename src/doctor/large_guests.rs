//! The versions under which a guest with much memory or large GPUs takes minutes longer to start.

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

use super::snapshot::{Snapshot, text};
use super::{Check, Checked, Problem, warn};
use crate::text::listed;

pub const CHECKS: &[Check] = &[("large-guests", cluster)];

/// The first that maps a GPU's memory with huge pages.
const LINUX: [u32; 2] = [6, 15];
/// The first that aligns its mappings for that.
const QEMU: [u32; 2] = [9, 2];
/// The first that ships such a QEMU.
const KUBEVIRT: [u32; 2] = [1, 8];
const COST: &str =
    "each 32Gi of a GPU's memory takes about a second to map, several times in every boot";

/// False for a version that cannot be read.
fn is_older(version: &str, wanted: [u32; 2]) -> bool {
    let mut numbers = version
        .trim_start_matches('v')
        .split(|c: char| !c.is_ascii_digit());
    match [numbers.next(), numbers.next()].map(|number| number?.parse().ok()) {
        [Some(major), Some(minor)] => [major, minor] < wanted,
        _ => false,
    }
}

fn old_linux(whose: &str) -> Problem {
    warn(
        format!("{whose} Linux before 6.15, so {COST}"),
        "move to 6.15 or later, unless your distribution has taken over VFIO's huge mappings",
    )
}

fn cluster(snapshot: &Snapshot) -> Checked {
    let is_old = |node: &Node| {
        let system = node
            .status
            .as_ref()
            .and_then(|status| status.node_info.as_ref());
        system.is_some_and(|system| is_older(&system.kernel_version, LINUX))
    };
    let old_nodes = listed(
        snapshot
            .passthrough_nodes()?
            .into_iter()
            .filter(is_old)
            .map(|node| node.name_any()),
    );
    let mut problems = Vec::new();
    if !old_nodes.is_empty() {
        problems.push(old_linux(&format!("on {old_nodes} there is a")));
    }
    let kubevirt = snapshot.oldest("kubevirts")?;
    let version = kubevirt.map_or("", |kubevirt| {
        text(kubevirt, "/status/observedKubeVirtVersion")
    });
    if is_older(version, KUBEVIRT) {
        problems.push(warn(
            format!("KubeVirt {version} has a QEMU before 9.2, so {COST}"),
            "upgrade KubeVirt to v1.8 or later",
        ));
    }
    Ok(problems)
}

/// For one machine.
pub(super) fn machine(linux: &str, qemu: &str) -> Vec<Problem> {
    let old_qemu = is_older(qemu, QEMU).then(|| {
        warn(
            format!("QEMU is {qemu}, so {COST}"),
            "install QEMU 9.2 or later",
        )
    });
    let old_linux = is_older(linux, LINUX).then(|| old_linux("this machine has a"));
    old_linux.into_iter().chain(old_qemu).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_versions_that_are_known_to_be_older_are_warned_of() {
        assert_eq!(machine("6.8.0-51-generic", "7.2.22").len(), 2);
        assert_eq!(machine("5.14.0-570.el9.x86_64", "10.0.2").len(), 1);
        assert!(machine("6.15-rc1", "9.2.0").is_empty() && machine("", "unknown").is_empty());
        assert!(is_older("v1.7.3", KUBEVIRT) && !is_older("v1.10.0", KUBEVIRT));
    }
}
