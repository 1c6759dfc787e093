//! QEMU's command line. It runs in the guest's directory, so that socket paths stay short.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::api::Size;
use crate::guest::{SSH_PORT, WORKSPACE_SERIAL, endpoint};
use crate::image::LocalKernel;

pub const ROOT_DISK: &str = "root.qcow2";
pub const SEED_DISK: &str = "seed.img";
pub const UEFI_VARIABLES: &str = "uefi-variables.fd";
pub const CONSOLE_SOCKET: &str = "console.sock";
pub const CONSOLE_LOG: &str = "console.log";
pub const QMP_SOCKET: &str = "qmp.sock";
pub const FROM_GUEST_SOCKET: &str = "from-guest.sock";
pub const TO_NETWORK_SOCKET: &str = "to-network.sock";
/// The directory with the guest's own link to its image, whose disk the root disk is an overlay on.
pub const IMAGE: &str = "image";

/// A guest's virtual hardware, the same at every start.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hardware {
    pub cpus: u32,
    pub memory: Size,
    pub boot: Boot,
    /// The format of its disk in [`IMAGE`]. The first release made no such link.
    pub image_format: Option<String>,
    /// By which its root disk tells one lease from the next. The first release gave none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seed_serial: Option<String>,
    /// The addresses of the host's functions that it gets, in order.
    pub pci_functions: Vec<String>,
    pub workspace: Option<PathBuf>,
    /// Boots in place of the image's own. Unlike the rest, this and its arguments follow the spec.
    pub external_kernel: Option<LocalKernel>,
    /// Where that kernel came from.
    pub kernel_reference: Option<String>,
    /// The ports of this machine's loopback that it may reach, which follow the spec too.
    #[serde(default)]
    pub host_ports: Vec<u16>,
    /// For a kernel that QEMU boots directly.
    pub kernel_arguments: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Boot {
    Uefi { firmware: PathBuf },
    Direct(LocalKernel),
}

/// What is decided anew at each start.
#[derive(Clone, Copy, Debug, Default)]
pub struct Conditions {
    pub kvm: bool,
    pub offline: bool,
    /// The address space that the passed functions' regions take.
    pub region_bytes: u64,
}

pub fn arguments(hardware: &Hardware, conditions: Conditions) -> Vec<String> {
    let mut arguments: Vec<String> = ["-nodefaults", "-no-user-config"].map(Into::into).into();
    let mut add = |option: &str, value: &str| arguments.extend([option.into(), value.into()]);
    add("-machine", "q35");
    add("-accel", if conditions.kvm { "kvm" } else { "tcg" });
    add(
        "-cpu",
        if conditions.kvm {
            "host,host-phys-bits=on"
        } else {
            "qemu64"
        },
    );
    add("-smp", &hardware.cpus.to_string());
    add("-m", &hardware.memory.0.to_string());
    add("-display", "none");
    add(
        "-sandbox",
        "on,obsolete=deny,elevateprivileges=deny,spawn=deny",
    );
    add("-qmp", &format!("unix:{QMP_SOCKET},server=on,wait=off"));
    add(
        "-chardev",
        &format!(
            "socket,id=console,path={CONSOLE_SOCKET},server=on,wait=off,logfile={CONSOLE_LOG},logappend=on"
        ),
    );
    add("-serial", "chardev:console");
    add("-device", "pvpanic");
    add("-action", "panic=pause");
    add("-device", "virtio-rng-pci");
    // Said here, since the header of a root disk that the first release made names the cache.
    let backing = hardware
        .image_format
        .as_ref()
        .map_or(String::new(), |format| {
            format!(",backing.driver={format},backing.file.filename={IMAGE}/disk")
        });
    add(
        "-drive",
        &format!(
            "if=none,id=root,format=qcow2,file={ROOT_DISK},discard=unmap,detect-zeroes=unmap{backing}"
        ),
    );
    add("-device", "virtio-blk-pci,drive=root,bootindex=1");
    add(
        "-drive",
        &format!("if=none,id=seed,format=raw,readonly=on,file={SEED_DISK}"),
    );
    let serial = hardware.seed_serial.as_ref();
    let serial = serial.map_or(String::new(), |serial| format!(",serial={serial}"));
    add("-device", &format!("virtio-blk-pci,drive=seed{serial}"));
    if let Some(workspace) = &hardware.workspace {
        add(
            "-drive",
            &format!(
                "if=none,id=workspace,format=raw,discard=unmap,werror=report,file={}",
                escaped(workspace)
            ),
        );
        add(
            "-device",
            &format!("virtio-blk-pci,drive=workspace,serial={WORKSPACE_SERIAL}"),
        );
    }
    // The kernel picks the port, and QEMU is asked for it at each use, so none is ever stale.
    let forwards =
        [SSH_PORT, endpoint::PORT].map(|port| format!(",hostfwd=tcp:127.0.0.1:0-:{port}"));
    let restrict = if conditions.offline { "on" } else { "off" };
    add(
        "-netdev",
        &format!(
            "user,id=net,ipv6=off,restrict={restrict}{}",
            forwards.concat()
        ),
    );
    add("-device", "virtio-net-pci,netdev=net,romfile=");
    if !conditions.offline {
        add(
            "-chardev",
            &format!("socket,id=from-guest,path={FROM_GUEST_SOCKET},server=on,wait=off"),
        );
        add(
            "-chardev",
            &format!("socket,id=to-network,path={TO_NETWORK_SOCKET},server=on,wait=off"),
        );
        add(
            "-object",
            "filter-redirector,id=firewall,netdev=net,queue=rx,outdev=from-guest,indev=to-network",
        );
    }

    let (own_kernel, root) = match &hardware.boot {
        Boot::Uefi { firmware } => {
            add(
                "-drive",
                &format!(
                    "if=pflash,format=raw,readonly=on,file={}",
                    escaped(firmware)
                ),
            );
            add(
                "-drive",
                &format!("if=pflash,format=raw,file={UEFI_VARIABLES}"),
            );
            // OVMF's own window is 32 GiB, too small for an A100's or H100's memory.
            let window = (conditions.region_bytes * 2).next_power_of_two() >> 20;
            if window > 32 * 1024 {
                add(
                    "-fw_cfg",
                    &format!("name=opt/ovmf/X-PciMmio64Mb,string={window}"),
                );
            }
            (None, "/dev/vda1")
        }
        Boot::Direct(kernel) => (Some(kernel), "/dev/vda"),
    };
    if let Some(LocalKernel { kernel, initrd }) = hardware.external_kernel.as_ref().or(own_kernel) {
        add("-kernel", &kernel.to_string_lossy());
        add("-initrd", &initrd.to_string_lossy());
        // Under emulation, programs at fixed addresses reuse their translated code and start twice as fast.
        let speed = if conditions.kvm { "" } else { " norandmaps" };
        add(
            "-append",
            format!(
                "console=ttyS0 root={root}{speed} {}",
                hardware.kernel_arguments
            )
            .trim_end(),
        );
    }
    // A card's functions stay together behind one root port, as drivers expect.
    let mut cards = BTreeMap::<_, Vec<_>>::new();
    for address in &hardware.pci_functions {
        cards
            .entry(address.rsplit_once('.').map(|(card, _)| card))
            .or_default()
            .push(address);
    }
    for (port, functions) in (1..).zip(cards.values()) {
        add(
            "-device",
            &format!("pcie-root-port,id=card{port},chassis={port}"),
        );
        for (function, address) in functions.iter().enumerate() {
            add(
                "-device",
                &format!(
                    "vfio-pci,host={address},bus=card{port},addr=0.{function},multifunction=on"
                ),
            );
        }
    }
    arguments
}

/// A comma would start another option.
fn escaped(path: &Path) -> String {
    path.to_string_lossy().replace(',', ",,")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(pci_functions: &[&str], conditions: Conditions) -> String {
        let boot = Boot::Uefi {
            firmware: "/a,readonly=off/code.fd".into(),
        };
        let pci_functions = pci_functions
            .iter()
            .map(|&address| address.into())
            .collect();
        arguments(
            &Hardware {
                cpus: 2,
                memory: Size(2048),
                boot,
                seed_serial: None,
                image_format: None,
                kernel_reference: None,
                host_ports: Vec::new(),
                pci_functions,
                workspace: None,
                external_kernel: None,
                kernel_arguments: String::new(),
            },
            conditions,
        )
        .join(" ")
    }

    #[test]
    fn each_card_gets_a_port_with_all_its_functions_and_room_for_its_memory() {
        let conditions = Conditions {
            kvm: true,
            offline: false,
            region_bytes: 129 << 30,
        };
        let line = line(
            &["0000:01:00.0", "0000:01:00.1", "0000:41:00.0"],
            conditions,
        );
        assert!(line.contains("-accel kvm -cpu host"));
        assert!(line.ends_with(
            "X-PciMmio64Mb,string=524288 -device pcie-root-port,id=card1,chassis=1 \
             -device vfio-pci,host=0000:01:00.0,bus=card1,addr=0.0,multifunction=on \
             -device vfio-pci,host=0000:01:00.1,bus=card1,addr=0.1,multifunction=on \
             -device pcie-root-port,id=card2,chassis=2 \
             -device vfio-pci,host=0000:41:00.0,bus=card2,addr=0.0,multifunction=on"
        ));
    }

    #[test]
    fn offline_restricts_the_network_and_a_comma_stays_in_its_path() {
        let line = line(
            &[],
            Conditions {
                offline: true,
                ..Conditions::default()
            },
        );
        assert!(line.contains("restrict=on,hostfwd=tcp:127.0.0.1:0-:22"));
        assert!(line.contains("file=/a,,readonly=off/code.fd"));
    }
}
