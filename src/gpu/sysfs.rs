//! This machine's GPUs that are ready for passthrough. Nothing here writes to sysfs.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::model::{NVIDIA, PciId, identify};
use crate::api::{Device, NodeGpus};
use crate::model::is_vfio;

pub const BRIDGE: u32 = 0x0604;
pub const PCI_DEVICES: &str = "/sys/bus/pci/devices";

/// An IOMMU group with a GPU in it. A guest gets all of it or none.
#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    pub number: String,
    /// The model, with no counts filled in.
    pub gpus: NodeGpus,
    /// The addresses of its functions on `vfio-pci`, in order.
    pub functions: Vec<String>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Survey {
    pub groups: Vec<Group>,
    /// Why some GPU on `vfio-pci` is not among them.
    pub faults: Vec<String>,
    /// The addresses of the NVSwitches on `vfio-pci`.
    pub switches: Vec<String>,
}

/// One PCI function.
#[derive(Clone, Debug)]
pub struct Function {
    pub dir: PathBuf,
    pub address: String,
    pub id: PciId,
    /// Base class and subclass.
    pub class: u32,
    /// Empty: none.
    pub driver: String,
    /// Empty: there is no IOMMU.
    pub group: String,
}

/// Whether a member of an IOMMU group keeps the rest from being passed through.
pub fn blocks_its_group(class: u32, driver: &str) -> bool {
    class != BRIDGE && !is_vfio(driver) && !["", "pci-stub"].contains(&driver)
}

impl Function {
    pub fn on_vfio(&self) -> bool {
        is_vfio(&self.driver)
    }

    pub fn is_display(&self) -> bool {
        self.class >> 8 == 0x03
    }

    pub fn is_named(&self, configured: &[Device]) -> bool {
        configured
            .iter()
            .any(|device| PciId::parse(&device.pci_id) == Some(self.id))
    }

    /// One of its attributes, or nothing.
    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.dir.join(file))
            .unwrap_or_default()
            .trim()
            .into()
    }

    /// Whether a hypervisor has it. vfio-pci enables a device for just that long. Trying to open its
    /// group would tell too, but could make a guest that is starting fail.
    pub fn is_open(&self) -> bool {
        self.on_vfio()
            && !["", "0"].contains(&&*self.read("enable"))
            && self.read("power/runtime_status") != "suspended"
    }

    /// Its IOMMU group, itself included.
    pub fn group_in<'a>(&self, all: &'a [Self]) -> impl Iterator<Item = &'a Self> + Clone {
        all.iter()
            .filter(|other| other.group == self.group && !self.group.is_empty())
    }
}

/// In order of address.
pub fn functions(pci_devices: &Path) -> Vec<Function> {
    let entries = fs::read_dir(pci_devices).into_iter().flatten().flatten();
    let mut all: Vec<_> = entries
        .filter_map(|entry| read_function(entry.path()))
        .collect();
    all.sort_by(|a, b| a.address.cmp(&b.address));
    all
}

/// Finds display controllers, and any device that the pool names, that are on `vfio-pci`.
pub fn survey(pci_devices: &Path, configured: &[Device]) -> Survey {
    let all = functions(pci_devices);
    let mut survey = Survey::default();
    let is_gpu = |function: &&Function| {
        function.on_vfio() && (function.is_display() || function.is_named(configured))
    };
    let mut seen = BTreeSet::new();
    for gpu in all
        .iter()
        .filter(is_gpu)
        .filter(|gpu| !gpu.group.is_empty() && seen.insert(&gpu.group))
    {
        let number = gpu.group.clone();
        let members = gpu.group_in(&all);
        if let Some(Function {
            address, driver, ..
        }) = members
            .clone()
            .find(|other| blocks_its_group(other.class, &other.driver))
        {
            survey.faults.push(format!(
                "{} is left out: {address}, in its IOMMU group {number}, is on {driver} and must be on vfio-pci too",
                gpu.address
            ));
            continue;
        }
        if members.clone().filter(is_gpu).count() > 1 {
            survey.faults.push(format!(
                "the GPUs of IOMMU group {number} cannot be parted, so they count as one"
            ));
        }
        let functions = members
            .filter(|member| member.on_vfio())
            .map(|member| member.address.clone())
            .collect();
        survey.groups.push(Group {
            number,
            gpus: identify(gpu.id, configured),
            functions,
        });
    }
    let switches = all.iter().filter(|function| {
        function.on_vfio() && function.id.vendor == NVIDIA && function.class == 0x0680
    });
    Survey {
        switches: switches.map(|switch| switch.address.clone()).collect(),
        ..survey
    }
}

/// The bytes of address space that a function's regions take.
pub fn region_bytes(pci_devices: &Path, address: &str) -> u64 {
    let regions =
        fs::read_to_string(pci_devices.join(address).join("resource")).unwrap_or_default();
    let size = |line: &str| {
        let mut numbers = line
            .split_whitespace()
            .map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
        let start = numbers.next()??;
        let end = numbers.next()??;
        end.checked_sub(start)
    };
    regions
        .lines()
        .filter_map(size)
        .fold(0, u64::saturating_add)
}

fn read_function(dir: PathBuf) -> Option<Function> {
    let number = |file| {
        u32::from_str_radix(
            fs::read_to_string(dir.join(file))
                .ok()?
                .trim()
                .strip_prefix("0x")?,
            16,
        )
        .ok()
    };
    let link = |file| {
        Some(
            fs::read_link(dir.join(file))
                .ok()?
                .file_name()?
                .to_str()?
                .to_owned(),
        )
    };
    Some(Function {
        address: dir.file_name()?.to_str()?.into(),
        id: PciId {
            vendor: number("vendor")?.try_into().ok()?,
            device: number("device")?.try_into().ok()?,
        },
        class: number("class")? >> 8,
        driver: link("driver").unwrap_or_default(),
        group: link("iommu_group").unwrap_or_default(),
        dir,
    })
}

/// Whether the kernel was told to make IOMMU groups look safer than they are.
pub fn has_acs_override() -> bool {
    std::fs::read_to_string("/proc/cmdline").is_ok_and(|line| line.contains("pcie_acs_override"))
}

#[cfg(test)]
pub mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    /// Each line: address, vendor, device, class, group, driver.
    pub fn machine(lines: &str) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for line in lines.trim().lines() {
            let [address, vendor, device, class, group, driver] =
                line.split_whitespace().collect::<Vec<_>>()[..]
            else {
                panic!("{line}")
            };
            let dir = root.path().join(address);
            fs::create_dir(&dir).unwrap();
            for (file, value) in [("vendor", vendor), ("device", device), ("class", class)] {
                fs::write(dir.join(file), format!("0x{value}\n")).unwrap();
            }
            symlink(
                format!("../../../kernel/iommu_groups/{group}"),
                dir.join("iommu_group"),
            )
            .unwrap();
            symlink(
                format!("../../../bus/pci/drivers/{driver}"),
                dir.join("driver"),
            )
            .unwrap();
        }
        root
    }

    fn survey_of(lines: &str, configured: &[Device]) -> Survey {
        survey(machine(lines).path(), configured)
    }

    #[test]
    fn a_gpu_goes_with_its_whole_group_but_not_the_bridge() {
        let survey = survey_of(
            "0000:00:01.0 8086 1901 060400 1 pcieport
             0000:01:00.1 10de 22ba 040300 1 vfio-pci
             0000:01:00.0 10de 2684 030000 1 vfio-pci
             0000:02:00.0 10de 2330 030200 2 nvidia
             0000:03:00.0 144d a808 010802 3 vfio-pci",
            &[],
        );
        let [group] = &survey.groups[..] else {
            panic!("{survey:?}")
        };
        assert_eq!(group.gpus.model, "GeForce RTX 4090");
        assert_eq!(group.functions, ["0000:01:00.0", "0000:01:00.1"]);
        assert!(survey.faults.is_empty());
    }

    #[test]
    fn a_group_that_is_not_viable_is_named_and_left_out() {
        let survey = survey_of(
            "0000:01:00.0 10de 2684 030000 1 vfio-pci\n0000:01:00.1 10de 22ba 040300 1 snd_hda_intel",
            &[],
        );
        assert!(survey.groups.is_empty());
        assert!(
            survey.faults[0].contains("0000:01:00.1, in its IOMMU group 1, is on snd_hda_intel")
        );
    }

    #[test]
    fn the_pool_can_name_any_device() {
        let edu = Device {
            pci_id: "1234:11e8".into(),
            resource: None,
            model: Some("edu".into()),
        };
        let survey = survey_of("0000:02:00.0 1234 11e8 00ff00 14 vfio-pci", &[edu]);
        assert_eq!(
            (
                &*survey.groups[0].gpus.model,
                &*survey.groups[0].gpus.resource
            ),
            ("edu", "glovebox.dev/1234-11e8")
        );
    }
}
