//! From sysfs to a report.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::api::{Device, GroupMember, ReportedDevice};
use crate::gpu::model::{NVIDIA, identify};
use crate::gpu::sysfs::{self, Function};

/// NVIDIA's GPUs, any other on VFIO, what a pool names, and the addresses `known` from earlier reports.
pub fn report(pci_devices: &Path, named: &[Device], known: &[&str]) -> Vec<ReportedDevice> {
    let all = sysfs::functions(pci_devices);
    let counts = |function: &&Function| {
        // A host that makes slices has up to 32 of these on each card.
        let is_virtual = function.dir.join("physfn").exists() && !function.on_vfio();
        let is_a_gpu =
            function.is_display() && (function.id.vendor == NVIDIA || function.on_vfio());
        known.contains(&&*function.address) || !is_virtual && (function.is_named(named) || is_a_gpu)
    };
    all.iter()
        .filter(counts)
        .map(|function| describe(function, &all, named))
        .collect()
}

fn describe(function: &Function, all: &[Function], named: &[Device]) -> ReportedDevice {
    // First, since what follows wakes the device.
    let in_use = function.is_open();
    let mut vendor = [0xff; 2];
    File::open(function.dir.join("config"))
        .and_then(|mut config| config.read_exact(&mut vendor))
        .ok();
    // It may be the port above that counts a link's errors.
    let errors = |kind: &str, total: &str| {
        let counted = |file: String| {
            function
                .read(&file)
                .lines()
                .find_map(|line| line.strip_prefix(total)?.trim().parse::<u32>().ok())
        };
        ["", "../"]
            .iter()
            .filter_map(|dir| counted(format!("{dir}aer_dev_{kind}")))
            .fold(0, u32::saturating_add)
    };
    let member = |other: &Function| GroupMember {
        address: other.address.clone(),
        class: format!("{:04x}", other.class),
        driver: other.driver.clone(),
    };
    ReportedDevice {
        address: function.address.clone(),
        pci_id: function.id.to_string(),
        name: identify(function.id, named).model,
        driver: function.driver.clone(),
        iommu_group: function.group.clone(),
        group_members: function
            .group_in(all)
            .filter(|other| other.address != function.address)
            .map(member)
            .collect(),
        numa_node: function.read("numa_node").parse().ok(),
        link_width: function.read("current_link_width").parse().unwrap_or(0),
        max_link_width: function.read("max_link_width").parse().unwrap_or(0),
        max_link_speed: function.read("max_link_speed"),
        correctable_errors: errors("correctable", "TOTAL_ERR_COR"),
        uncorrectable_errors: errors("fatal", "TOTAL_ERR_FATAL")
            .saturating_add(errors("nonfatal", "TOTAL_ERR_NONFATAL")),
        reset_methods: function
            .read("reset_method")
            .split_whitespace()
            .map(Into::into)
            .collect(),
        responds: vendor != [0xff; 2],
        in_use,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu::sysfs::tests::machine;

    #[test]
    fn a_dead_gpu_shows_although_its_cached_ids_look_fine() {
        let root = machine(
            "0000:01:00.0 10de 2330 030200 7 vfio-pci\n0000:01:00.1 10de 22ba 040300 7 snd_hda_intel\n0000:02:00.0 1a03 2000 030000 8 ast",
        );
        let put = |file: &str, content: &[u8]| {
            std::fs::write(root.path().join("0000:01:00.0").join(file), content).unwrap()
        };
        put("config", b"\xde\x10");
        put("numa_node", b"-1\n");
        put("reset_method", b"flr bus\n");
        put("enable", b"1\n");
        put("aer_dev_fatal", b"DLP 2\nTOTAL_ERR_FATAL 2\n");
        put("../aer_dev_nonfatal", b"TOTAL_ERR_NONFATAL 1\n");
        let [gpu] = &report(root.path(), &[], &[])[..] else {
            panic!()
        };
        assert_eq!(
            (
                &*gpu.name,
                gpu.responds,
                gpu.in_use,
                gpu.numa_node,
                gpu.uncorrectable_errors
            ),
            ("H100 SXM5 80GB", true, true, None, 3)
        );
        assert_eq!(
            (&*gpu.group_members[0].driver, gpu.reset_methods.join(" ")),
            ("snd_hda_intel", "flr bus".into())
        );
        put("config", b"\xff\xff");
        assert!(!report(root.path(), &[], &[])[0].responds);
    }
}
