//! The checks of one machine.

use std::path::Path;

use rustix::fs::Access;

use super::devices::{IOMMU_FIX, gpu_health, groups};
use super::{Problem, fail, findings, large_guests, warn};
use crate::api::{GpuNodeStatus, MEBIBYTE, SandboxPool, Size};
use crate::gpu::sysfs::PCI_DEVICES;
use crate::model::finding::Finding;
use crate::model::is_vfio;
use crate::runtime::qemu::{NODE, machine};

/// sudo has a PATH of its own, without Cargo's directory.
const BIND: &str = r#"sudo "$(command -v glovebox)" local bind"#;

#[derive(Clone, Default)]
pub struct Machine {
    pub without_kvm: Option<&'static str>,
    /// What QEMU needs and lacks, each with how to get it.
    pub missing: Vec<(String, String)>,
    pub has_iommu: bool,
    pub report: GpuNodeStatus,
    /// The files of `/dev/vfio` that this user cannot open.
    pub closed_groups: Vec<String>,
    /// `None`: there is no limit.
    pub memlock: Option<Size>,
    pub memory: Size,
    pub linux_version: String,
    pub qemu_version: String,
}

impl Machine {
    pub fn look(pools: &[SandboxPool]) -> Self {
        let named: Vec<_> = pools
            .iter()
            .flat_map(|pool| pool.spec.devices.clone())
            .collect();
        let devices = crate::agent::devices(Path::new(PCI_DEVICES), &named, &[]);
        let files = devices
            .iter()
            .filter(|device| is_vfio(&device.driver))
            .map(|device| format!("/dev/vfio/{}", device.iommu_group));
        let closed_groups = files
            .filter(|file| rustix::fs::access(file, Access::READ_OK | Access::WRITE_OK).is_err())
            .collect();
        let needs = [
            machine::qemu().err(),
            machine::qemu_img().err(),
            machine::firmware().err(),
        ];
        let limit = rustix::process::getrlimit(rustix::process::Resource::Memlock)
            .current
            .filter(|_| !rustix::process::geteuid().is_root());
        let acs_override = crate::gpu::sysfs::has_acs_override();
        Self {
            without_kvm: machine::without_kvm(),
            missing: needs
                .iter()
                .flatten()
                .map(|error| {
                    (
                        error.explain(),
                        error.next_step().unwrap_or_default().into(),
                    )
                })
                .collect(),
            has_iommu: std::fs::read_dir("/sys/kernel/iommu_groups")
                .is_ok_and(|mut groups| groups.next().is_some()),
            report: GpuNodeStatus {
                devices,
                acs_override,
                ..GpuNodeStatus::default()
            },
            closed_groups,
            memlock: limit.map(|bytes| Size((bytes / MEBIBYTE.unsigned_abs()).cast_signed())),
            linux_version: rustix::system::uname().release().to_string_lossy().into(),
            qemu_version: machine::qemu_version().unwrap_or_default(),
            memory: machine::memory_for_guests().unwrap_or_default(),
        }
    }

    pub fn examine(&self) -> Vec<Finding> {
        let devices = &self.report.devices;
        let any_bound = devices.iter().any(|device| is_vfio(&device.driver));
        // With no GPU to pass through, none of this stops a sandbox.
        let grade: fn(String, String) -> Problem = if devices.is_empty() { warn } else { fail };
        let unbound = devices
            .iter()
            .filter(|device| !is_vfio(&device.driver))
            .map(|device| {
                warn(
                    format!(
                        "{} ({}) is not on vfio-pci, so no sandbox gets it",
                        device.address, device.name
                    ),
                    format!("{BIND} {}", device.address),
                )
            });
        let none = devices.is_empty().then(|| {
            warn(
                "there is no GPU, so sandboxes come without",
                "name any other device in the pool's spec.devices",
            )
        });
        let tight = self.memlock.filter(|&limit| any_bound && limit < self.memory).map(|limit| {
            fail(
                format!("you may lock {limit} of memory, and a guest with a GPU has all of its own locked"),
                "echo \"$USER - memlock unlimited\" | sudo tee /etc/security/limits.d/glovebox.conf\nthen log in again, and run `glovebox local down` and `up`",
            )
        });
        let slow = large_guests::machine(&self.linux_version, &self.qemu_version).into_iter();
        let checks: [(_, Vec<_>); 9] = [
            ("programs", self.missing.iter().map(|(cause, fix)| fail(cause, fix)).collect()),
            (
                "kvm",
                self.without_kvm
                    .map(|why| {
                        warn(
                            format!("{why}, so guests are emulated and slow"),
                            "turn VT-x or AMD-V on in the firmware, and run: sudo usermod -aG kvm $USER",
                        )
                    })
                    .into_iter()
                    .collect(),
            ),
            (
                "iommu",
                (!self.has_iommu)
                    .then(|| grade("the IOMMU is off, or there is none".into(), IOMMU_FIX.into()))
                    .into_iter()
                    .collect(),
            ),
            ("gpus", unbound.chain(none).collect()),
            ("iommu-groups", groups(NODE, &self.report, &format!("{BIND} ADDRESS"))),
            ("gpu-health", gpu_health(NODE, &self.report)),
            (
                "permissions",
                self.closed_groups
                    .iter()
                    .map(|file| fail(format!("you may not open {file}"), format!("sudo chown $USER {file}")))
                    .collect(),
            ),
            ("memlock", tight.into_iter().collect()),
            ("large-guests", slow.filter(|_| !devices.is_empty()).collect()),
        ];
        checks
            .into_iter()
            .flat_map(|(name, problems)| findings(name, Ok(problems)))
            .collect()
    }
}
