//! The virtual hardware of a VirtualMachine that is being created.

use k8s_openapi::api::core::v1::ResourceRequirements;
use serde::Serialize;

use super::Empty;
use super::kernel_boot::KernelBoot;
use crate::api::Size;

#[derive(Serialize)]
pub struct Domain {
    pub machine: Machine,
    pub cpu: Cpu,
    pub memory: Memory,
    pub resources: ResourceRequirements,
    pub firmware: Firmware,
    pub devices: Devices,
}

#[derive(Serialize)]
pub struct Machine {
    #[serde(rename = "type")]
    pub kind: &'static str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Cpu {
    pub model: &'static str,
    pub sockets: u32,
    pub cores: u32,
    pub threads: u32,
    pub max_sockets: u32,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Memory {
    pub guest: Size,
    pub max_guest: Size,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Firmware {
    pub uuid: String,
    pub bootloader: Bootloader,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernel_boot: Option<KernelBoot>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Bootloader {
    Efi { secure_boot: bool },
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Devices {
    pub autoattach_graphics_device: bool,
    pub autoattach_mem_balloon: bool,
    pub autoattach_serial_console: bool,
    pub log_serial_console: bool,
    pub rng: Empty,
    pub gpus: Vec<HostDevice>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host_devices: Option<Vec<HostDevice>>,
    pub disks: Vec<Disk>,
    pub interfaces: Vec<Interface>,
}

#[derive(Serialize)]
pub struct HostDevice {
    pub name: String,
    #[serde(flatten)]
    pub source: DeviceSource,
}

#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
pub enum DeviceSource {
    /// By the resource that a device plugin offers it as.
    Whole { device_name: String },
    Slice {
        device_name: String,
        #[serde(rename = "virtualGPUOptions")]
        options: SliceOptions,
    },
    Claim {
        claim_name: &'static str,
        request_name: String,
    },
}

#[derive(Serialize)]
pub struct SliceOptions {
    pub display: Display,
}

#[derive(Serialize)]
pub struct Display {
    pub enabled: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Disk {
    pub name: &'static str,
    pub disk: DiskTarget,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub boot_order: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serial: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_policy: Option<&'static str>,
}

impl Disk {
    pub fn virtio(name: &'static str) -> Self {
        Self {
            name,
            disk: DiskTarget { bus: "virtio" },
            boot_order: None,
            serial: None,
            error_policy: None,
        }
    }
}

#[derive(Serialize)]
pub struct DiskTarget {
    pub bus: &'static str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Interface {
    pub name: &'static str,
    pub masquerade: Empty,
    pub mac_address: String,
    pub ports: Vec<Port>,
}

#[derive(Serialize)]
pub struct Port {
    pub name: &'static str,
    pub port: u16,
}
