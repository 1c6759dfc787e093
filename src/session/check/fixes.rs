//! What to do about a fault in a guest, which depends on who controls its kernel and its driver.

use crate::api::{Booking, Driver};

const ENABLE_ARGUMENTS: &str = "an administrator must add kernel_params to allowedHypervisorAnnotations in the kata-deploy chart";
const RESTART: &str = "`glovebox restart NAME --hard` resets it; if that does not help, ask an administrator to recycle the node";

#[derive(Clone, Copy)]
pub enum Fault {
    SmallMmioWindow,
    WedgedGpu,
    NeedsProprietaryDriver,
    NeedsOpenDriver,
    VersionMismatch,
    DriverNotLoaded,
    Nouveau,
    DroppedArguments,
    FabricNotReady,
    WaitsForSwitches,
    CountersForRootOnly,
}

impl Fault {
    pub fn fix(self, booking: &Booking) -> String {
        if booking.runtime.capabilities().installs_drivers {
            self.fix_in_own_system()
        } else {
            self.fix_in_kata()
        }
    }

    fn fix_in_own_system(self) -> String {
        match self {
            Self::SmallMmioWindow => "the firmware's 64-bit MMIO window is too small for this GPU's memory: an administrator must enlarge it by giving \
                QEMU `-fw_cfg name=opt/ovmf/X-PciMmio64Mb,string=1048576`, on KubeVirt as docs/troubleshooting.md shows; \
                `--kernel-arg pci=realloc` sometimes does too".into(),
            Self::WedgedGpu => RESTART.into(),
            Self::NeedsProprietaryDriver => "this GPU is older than Turing: create the sandbox with --driver-flavor proprietary".into(),
            Self::NeedsOpenDriver => "create the sandbox with --driver-flavor open".into(),
            Self::VersionMismatch => "the module and the libraries are of different versions: install the matching ones, or restart".into(),
            Self::DriverNotLoaded => "`sudo modprobe nvidia` says why; a kernel of your own needs the driver built for it".into(),
            Self::Nouveau => "run `sudo modprobe -r nouveau`".into(),
            Self::DroppedArguments => "`glovebox restart NAME` applies them, if the image boots through GRUB".into(),
            Self::FabricNotReady => "run `sudo systemctl restart nvidia-fabricmanager`".into(),
            Self::WaitsForSwitches => "create the sandbox with --module-option NVreg_NvLinkDisable=1".into(),
            Self::CountersForRootOnly => format!("load the module with {}", Driver::PROFILING_OPTION),
        }
    }

    /// There the guest's kernel and driver are the administrator's, and only the container is the owner's.
    fn fix_in_kata(self) -> String {
        match self {
            Self::SmallMmioWindow => "the guest has too little address space for this GPU's memory: an administrator must give the pool \
                a RuntimeClass that is made for GPUs, and keep its stock pci= kernel parameters".into(),
            Self::WedgedGpu | Self::FabricNotReady => RESTART.into(),
            Self::NeedsProprietaryDriver => "this GPU is older than Turing, and Kata's guest has only the open driver: use a KubeVirt pool".into(),
            Self::NeedsOpenDriver => "an administrator must build this RuntimeClass's guest with the open driver".into(),
            Self::VersionMismatch => "the image has libraries of another driver version: use one with no driver, since Kata's guest brings its own".into(),
            Self::DriverNotLoaded | Self::Nouveau => "an administrator must give the pool a RuntimeClass whose guest has NVIDIA's driver, \
                such as kata-qemu-nvidia-gpu".into(),
            Self::DroppedArguments => format!("Kata has dropped them: {ENABLE_ARGUMENTS}"),
            Self::WaitsForSwitches => "create the sandbox with one GPU, or with all the GPUs of a node".into(),
            Self::CountersForRootOnly => format!(
                "run the profiler with sudo; to do without, {ENABLE_ARGUMENTS}, and the pool must allow that argument"
            ),
        }
    }
}
