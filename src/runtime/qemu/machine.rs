//! What this machine has for running guests.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use crate::api::Size;
use crate::error::{Context, Error, Result};
use crate::host::process;

/// OVMF's code and variable template without Secure Boot, where the distributions put them.
const FIRMWARE: [(&str, &str); 5] = [
    (
        "/usr/share/OVMF/OVMF_CODE_4M.fd",
        "/usr/share/OVMF/OVMF_VARS_4M.fd",
    ),
    (
        "/usr/share/OVMF/OVMF_CODE.fd",
        "/usr/share/OVMF/OVMF_VARS.fd",
    ),
    (
        "/usr/share/edk2/ovmf/OVMF_CODE.fd",
        "/usr/share/edk2/ovmf/OVMF_VARS.fd",
    ),
    (
        "/usr/share/edk2/x64/OVMF_CODE.4m.fd",
        "/usr/share/edk2/x64/OVMF_VARS.4m.fd",
    ),
    (
        "/usr/share/qemu/edk2-x86_64-code.fd",
        "/usr/share/qemu/edk2-i386-vars.fd",
    ),
];

pub fn qemu() -> Result<PathBuf> {
    process::require("qemu-system-x86_64", "qemu-system-x86")
}

/// Such as `9.2.0`.
pub fn qemu_version() -> Option<String> {
    let said = std::process::Command::new(qemu().ok()?)
        .arg("--version")
        .output()
        .ok()?;
    let text = String::from_utf8_lossy(&said.stdout);
    Some(
        text.split_once("version ")?
            .1
            .split_whitespace()
            .next()?
            .into(),
    )
}

pub fn qemu_img() -> Result<PathBuf> {
    process::require("qemu-img", "qemu-utils")
}

pub fn firmware() -> Result<(&'static Path, &'static Path)> {
    let found = FIRMWARE
        .iter()
        .map(|(code, variables)| (Path::new(code), Path::new(variables)));
    found
        .into_iter()
        .find(|(code, variables)| code.exists() && variables.exists())
        .ok_or_else(|| {
            Error::new("the UEFI firmware OVMF is not installed")
                .hint("on Debian or Ubuntu, run `sudo apt-get install ovmf`")
        })
}

/// Why guests must be emulated, if they must.
pub fn without_kvm() -> Option<&'static str> {
    // Some cloud hosts have a /dev/kvm that opens, but runs only guests built for it.
    let cpu = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    if !cpu
        .split_whitespace()
        .any(|flag| flag == "vmx" || flag == "svm")
    {
        return Some("this machine has no hardware virtualisation for KVM");
    }
    match File::options().read(true).write(true).open("/dev/kvm") {
        Ok(_) => None,
        Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
            Some("you may not open /dev/kvm (join the group kvm and log in again)")
        }
        Err(_) => Some("this machine has no KVM"),
    }
}

pub fn cores() -> i64 {
    std::thread::available_parallelism().map_or(1, |cores| cores.get() as i64)
}

/// All but a quarter, or 16Gi if that is less, which the machine keeps for itself.
pub fn memory_for_guests() -> Result<Size> {
    let failed = "cannot read this machine's memory from /proc/meminfo";
    let info = fs::read_to_string("/proc/meminfo").context(failed)?;
    let total = info.lines().find_map(|line| {
        line.strip_prefix("MemTotal:")?
            .split_whitespace()
            .next()?
            .parse::<i64>()
            .ok()
    });
    let total = total.ok_or_else(|| Error::new(failed))? / 1024;
    Ok(Size(total - (total / 4).min(Size::gibibytes(16).0)).rounded_down())
}
