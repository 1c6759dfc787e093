//! This machine's GPUs that are ready for passthrough. Nothing here writes to sysfs.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use super::model::{PciId, identify};
use crate::api::{Device, NodeGpus};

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
}

struct Function {
    address: String,
    id: PciId,
    /// Base class and subclass.
    class: u32,
    driver: Option<String>,
}

impl Function {
    fn on_vfio(&self) -> bool {
        self.driver.as_deref().is_some_and(|driver| driver == "vfio-pci" || driver.ends_with("_vfio_pci"))
    }

    fn blocks_its_group(&self) -> bool {
        let is_bridge = self.class == 0x0604;
        !self.on_vfio() && !is_bridge && self.driver.as_deref().is_some_and(|driver| driver != "pci-stub")
    }
}

/// Finds display controllers, and any device that the pool names, that are on `vfio-pci`.
pub fn survey(pci_devices: &Path, configured: &[Device]) -> Survey {
    let mut by_group = BTreeMap::<String, Vec<Function>>::new();
    for entry in fs::read_dir(pci_devices).into_iter().flatten().flatten() {
        if let Some((group, function)) = read_function(&entry.path()) {
            by_group.entry(group).or_default().push(function);
        }
    }
    let is_gpu = |function: &&Function| {
        let named = configured.iter().any(|device| PciId::parse(&device.pci_id) == Some(function.id));
        function.on_vfio() && (function.class >> 8 == 0x03 || named)
    };
    let mut survey = Survey::default();
    for (number, mut functions) in by_group {
        functions.sort_by(|a, b| a.address.cmp(&b.address));
        let Some(gpu) = functions.iter().find(is_gpu) else { continue };
        if let Some(Function { address, driver: Some(driver), .. }) =
            functions.iter().find(|f| f.blocks_its_group())
        {
            survey.faults.push(format!(
                "{} is left out: {address}, in its IOMMU group {number}, is on {driver} and must be on vfio-pci too",
                gpu.address
            ));
            continue;
        }
        if functions.iter().filter(is_gpu).count() > 1 {
            survey
                .faults
                .push(format!("the GPUs of IOMMU group {number} cannot be parted, so they count as one"));
        }
        let gpus = identify(gpu.id, configured);
        let functions =
            functions.into_iter().filter(Function::on_vfio).map(|function| function.address).collect();
        survey.groups.push(Group { number, gpus, functions });
    }
    survey
}

/// The bytes of address space that a function's regions take.
pub fn region_bytes(pci_devices: &Path, address: &str) -> u64 {
    let regions = fs::read_to_string(pci_devices.join(address).join("resource")).unwrap_or_default();
    let size = |line: &str| {
        let mut numbers =
            line.split_whitespace().map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
        let (start, end) = (numbers.next()??, numbers.next()??);
        end.checked_sub(start)
    };
    regions.lines().filter_map(size).sum()
}

fn read_function(dir: &Path) -> Option<(String, Function)> {
    let number = |file| {
        u32::from_str_radix(fs::read_to_string(dir.join(file)).ok()?.trim().strip_prefix("0x")?, 16).ok()
    };
    let link = |file| Some(fs::read_link(dir.join(file)).ok()?.file_name()?.to_str()?.to_owned());
    let function = Function {
        address: dir.file_name()?.to_str()?.into(),
        id: PciId { vendor: number("vendor")?.try_into().ok()?, device: number("device")?.try_into().ok()? },
        class: number("class")? >> 8,
        driver: link("driver"),
    };
    Some((link("iommu_group")?, function))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    /// Each line: address, vendor, device, class, group, driver.
    fn survey_of(machine: &str, configured: &[Device]) -> Survey {
        let root = tempfile::tempdir().unwrap();
        for line in machine.trim().lines() {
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
            symlink(format!("../../../kernel/iommu_groups/{group}"), dir.join("iommu_group")).unwrap();
            symlink(format!("../../../bus/pci/drivers/{driver}"), dir.join("driver")).unwrap();
        }
        survey(root.path(), configured)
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
        let [group] = &survey.groups[..] else { panic!("{survey:?}") };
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
        assert!(survey.faults[0].contains("0000:01:00.1, in its IOMMU group 1, is on snd_hda_intel"));
    }

    #[test]
    fn the_pool_can_name_any_device() {
        let edu = Device { pci_id: "1234:11e8".into(), resource: None, model: Some("edu".into()) };
        let survey = survey_of("0000:02:00.0 1234 11e8 00ff00 14 vfio-pci", &[edu]);
        assert_eq!(
            (&*survey.groups[0].gpus.model, &*survey.groups[0].gpus.resource),
            ("edu", "glovebox.dev/1234-11e8")
        );
    }
}
