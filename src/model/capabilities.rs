//! What each runtime can do. Rules ask these fields, and never which runtime it is.

use std::collections::BTreeSet;

use super::Unsupported;
use crate::api::{PoolSpec, RuntimeKind, SandboxPool, Size};

pub struct Capabilities {
    /// Otherwise it boots container images.
    pub boots_disks: bool,
    /// Its guests boot from this machine's cache and files, and can be let in to this machine's ports.
    pub is_on_this_machine: bool,
    /// Its root disks are filled from images that a node can pull ahead of the grant.
    pub prefetches_images: bool,
    pub least_memory: Size,
    pub kernels: KernelSource,
    /// Otherwise the driver is built into the guest, which loads no modules.
    pub installs_drivers: bool,
    /// Otherwise the guest loads its driver before anything of ours runs.
    pub can_turn_nvlink_off: bool,
    pub runs_cloud_init: bool,
    pub has_console: bool,
    /// Otherwise its guests' endpoint is reached by running a command in them, which a pool must allow.
    pub forwards_ports: bool,
    /// Something beside the controller ends a guest at a time that is fixed at the grant.
    pub has_ceiling: bool,
    /// Its VM starts with its pod, and so has its GPUs while the image is still being pulled.
    pub opens_gpus_with_pod: bool,
    /// The pool's `kata.wholeNodes` applies.
    pub may_take_whole_nodes: bool,
    /// The GPU Operator's `sandboxWorkloads.mode` for it, where it runs on a cluster.
    pub operator_mode: Option<&'static str>,
}

/// Where a kernel other than the image's own comes from.
#[derive(Clone, Copy, PartialEq)]
pub enum KernelSource {
    /// An OCI image, or whatever its owner installs in the guest.
    Any,
    /// Only those that the nodes have, each behind a RuntimeClass.
    RuntimeClass,
}

const KUBEVIRT: Capabilities = Capabilities {
    boots_disks: true,
    is_on_this_machine: false,
    prefetches_images: true,
    // KubeVirt's floor for a guest whose `maxGuest` is set.
    least_memory: Size::gibibytes(1),
    kernels: KernelSource::Any,
    installs_drivers: true,
    can_turn_nvlink_off: true,
    runs_cloud_init: true,
    has_console: true,
    forwards_ports: true,
    has_ceiling: false,
    opens_gpus_with_pod: false,
    may_take_whole_nodes: false,
    operator_mode: Some("kubevirt"),
};

const KATA: Capabilities = Capabilities {
    boots_disks: false,
    is_on_this_machine: false,
    prefetches_images: false,
    least_memory: Size(256),
    kernels: KernelSource::RuntimeClass,
    installs_drivers: false,
    can_turn_nvlink_off: false,
    runs_cloud_init: false,
    has_console: false,
    forwards_ports: false,
    has_ceiling: true,
    opens_gpus_with_pod: true,
    may_take_whole_nodes: true,
    operator_mode: Some("kata"),
};

const QEMU: Capabilities = Capabilities {
    is_on_this_machine: true,
    prefetches_images: false,
    least_memory: Size(256),
    operator_mode: None,
    ..KUBEVIRT
};

/// What the commands of the same names need of a runtime.
#[derive(Clone, Copy)]
pub enum Experiment {
    Console,
    KernelBoot,
    DriverLoad,
    ImageSave,
}

impl RuntimeKind {
    pub fn capabilities(self) -> &'static Capabilities {
        match self {
            Self::KubeVirt => &KUBEVIRT,
            Self::Kata => &KATA,
            Self::Qemu => &QEMU,
        }
    }

    pub fn allows(self, experiment: Experiment) -> Result<(), Unsupported> {
        let can = self.capabilities();
        match experiment {
            Experiment::Console if !can.has_console => Err(Unsupported::KataConsole),
            Experiment::KernelBoot if can.kernels != KernelSource::Any => {
                Err(Unsupported::KataKernel)
            }
            Experiment::DriverLoad if !can.installs_drivers => Err(Unsupported::KataDriver),
            Experiment::ImageSave if !can.boots_disks => Err(Unsupported::KataRoot),
            _ => Ok(()),
        }
    }
}

/// Whether the controller may ask a guest for its activity. Its pool may have been deleted.
pub fn hears_guests(runtime: RuntimeKind, pool: Option<&PoolSpec>) -> bool {
    runtime.capabilities().forwards_ports || pool.is_some_and(|pool| pool.kata.activity)
}

/// The operator's modes that these pools need. With no pool, the default runtime's.
pub fn operator_modes(pools: &[SandboxPool]) -> BTreeSet<&'static str> {
    let mode = |runtime: RuntimeKind| runtime.capabilities().operator_mode;
    let modes: BTreeSet<_> = pools
        .iter()
        .filter_map(|pool| mode(pool.spec.runtime))
        .collect();
    if modes.is_empty() {
        mode(RuntimeKind::default()).into_iter().collect()
    } else {
        modes
    }
}
