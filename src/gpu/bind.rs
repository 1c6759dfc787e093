//! Moving an IOMMU group to and from `vfio-pci`. The kernel guards nothing here: it unbinds a disk under its
//! file system, and blocks for ever on a device that a guest has.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::model::NVIDIA;
use super::sysfs::{self, BRIDGE, Function};
use crate::error::{Context, Error, Result};
use crate::text::listed;

/// The group of the function at `address`, without its bridges.
pub fn group(pci_devices: &Path, address: &str) -> Result<Vec<Function>> {
    let all = sysfs::functions(pci_devices);
    let address = address.to_lowercase();
    let function = all.iter().find(|function| {
        function.address == address || function.address == format!("0000:{address}")
    });
    let function = function.ok_or_else(|| {
        Error::new(format!("there is no PCI device {address}"))
            .hint("`lspci -D` lists them; write one like 0000:01:00.0")
    })?;
    if function.group.is_empty() {
        return Err(Error::new(format!("{address} is in no IOMMU group"))
            .hint("turn the IOMMU on in the firmware, boot with intel_iommu=on, and try again"));
    } else if function.class == BRIDGE {
        return Err(Error::new(format!("{address} is a bridge")).hint("name the device behind it"));
    }
    Ok(function
        .group_in(&all)
        .filter(|member| member.class != BRIDGE)
        .cloned()
        .collect())
}

/// Why it must stay on the driver that it has.
pub fn objection(function: &Function) -> Option<String> {
    let address = &function.address;
    if function.on_vfio() {
        return function
            .is_open()
            .then(|| format!("{address} is in use by a guest"));
    }
    let files = descendants(&function.dir, 7);
    let named = |name: &'static str| files.iter().filter(move |file| file.ends_with(name));
    let read = |file: &PathBuf| {
        fs::read_to_string(file)
            .unwrap_or_default()
            .trim()
            .to_owned()
    };
    let under = |file: &&PathBuf, class: &str| {
        file.strip_prefix(&function.dir)
            .is_ok_and(|rest| rest.iter().any(|part| part == class))
    };
    if function.read("boot_vga") == "1"
        || named("status")
            .filter(|file| under(file, "drm"))
            .any(|file| read(file) == "connected")
    {
        return Some(format!("{address} drives a screen"));
    } else if named("operstate").any(|file| read(file) == "up") {
        return Some(format!("{address} has a network link that is up"));
    }
    // A disk that is mounted, swapped to or part of an array cannot be opened exclusively.
    let disks = named("alignment_offset")
        .filter_map(|file| Some(Path::new("/dev").join(file.parent()?.file_name()?)));
    let is_claimed = |disk: &PathBuf| {
        rustix::fs::open(disk, rustix::fs::OFlags::EXCL, rustix::fs::Mode::empty()).err()
            == Some(rustix::io::Errno::BUSY)
    };
    if let Some(disk) = disks.into_iter().find(is_claimed) {
        return Some(format!(
            "{address} has the disk {}, which is in use",
            disk.display()
        ));
    }
    let mut numbers: Vec<_> = named("dev").map(read).collect();
    // NVIDIA's own device files are not in sysfs.
    let information = fs::read_to_string(format!("/proc/driver/nvidia/gpus/{address}/information"))
        .ok()
        .filter(|_| function.id.vendor == NVIDIA);
    numbers.extend(
        information
            .iter()
            .flat_map(|text| text.lines())
            .filter_map(|line| {
                Some(format!(
                    "195:{}",
                    line.strip_prefix("Device Minor:")?.trim()
                ))
            }),
    );
    let users = listed(users_of(&numbers));
    (!users.is_empty()).then(|| format!("{address} is in use by {users}"))
}

fn descendants(dir: &Path, depth: u32) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let below = |entry: fs::DirEntry| match entry.file_type() {
        Ok(kind) if kind.is_dir() && depth > 0 => descendants(&entry.path(), depth - 1),
        _ => vec![entry.path()],
    };
    entries.flat_map(below).collect()
}

/// The processes that have open a character device of one of these numbers.
fn users_of(numbers: &[String]) -> Vec<String> {
    let is_one = |file: fs::Metadata| {
        let number = file.rdev() as rustix::fs::Dev;
        file.file_type().is_char_device()
            && numbers.contains(&format!(
                "{}:{}",
                rustix::fs::major(number),
                rustix::fs::minor(number)
            ))
    };
    let processes = fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter(|_| !numbers.is_empty());
    let has_one = |process: &fs::DirEntry| {
        fs::read_dir(process.path().join("fd"))
            .into_iter()
            .flatten()
            .flatten()
            .any(|open| fs::metadata(open.path()).is_ok_and(is_one))
    };
    let name = |process: fs::DirEntry| {
        format!(
            "{} (pid {})",
            fs::read_to_string(process.path().join("comm"))
                .unwrap_or_default()
                .trim(),
            process.file_name().display()
        )
    };
    processes.filter(has_one).map(name).collect()
}

/// Gives a function to `vfio-pci`, or with `false` to whichever driver the kernel picks.
pub fn rebind(function: &Function, to_vfio: bool) -> Result<()> {
    let failed = format!("cannot rebind {}", function.address);
    fs::write(
        function.dir.join("driver_override"),
        if to_vfio { "vfio-pci" } else { "\n" },
    )
    .context(&failed)?;
    if !function.driver.is_empty() {
        fs::write(function.dir.join("driver/unbind"), &function.address).context(&failed)?;
    }
    fs::write(
        function.dir.join("subsystem/drivers_probe"),
        &function.address,
    )
    .context(failed)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu::sysfs::tests::machine;

    #[test]
    fn a_card_that_drives_the_screen_or_a_guest_is_refused() {
        let root = machine(
            "0000:00:01.0 8086 1901 060400 1 pcieport\n0000:01:00.0 10de 2684 030000 1 nouveau\n0000:01:00.1 10de 22ba 040300 1 vfio-pci",
        );
        let [gpu, audio] = &group(root.path(), "01:00.1").unwrap()[..] else {
            panic!()
        };
        assert_eq!((objection(gpu), objection(audio)), (None, None));
        fs::create_dir_all(gpu.dir.join("drm/card0/card0-DP-1")).unwrap();
        fs::write(gpu.dir.join("drm/card0/card0-DP-1/status"), "connected\n").unwrap();
        fs::write(audio.dir.join("enable"), "1\n").unwrap();
        assert_eq!(
            [objection(gpu).unwrap(), objection(audio).unwrap()],
            [
                "0000:01:00.0 drives a screen",
                "0000:01:00.1 is in use by a guest"
            ]
        );
        assert!(
            group(root.path(), "09:00.0")
                .unwrap_err()
                .to_string()
                .contains("no PCI device")
        );
    }
}
