//! The objects that make a guest.

use k8s_openapi::api::core::v1::{LocalObjectReference, Probe, TCPSocketAction};
use k8s_openapi::api::rbac::v1::PolicyRule;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::api::{ObjectMeta, TypeMeta};
use serde_json::{Value, json};

use super::objects::Empty;
use super::objects::domain::{
    Bootloader, Cpu, DeviceSource, Devices, Disk, Display, Domain, Firmware, HostDevice, Interface,
    Machine, Memory, Port, SliceOptions,
};
use super::objects::kernel_boot::{KernelBoot, KernelContainer};
use super::objects::new_vm::{
    ClaimReference, InstanceSpec, InstanceTemplate, Network, NewVirtualMachine, VmSpec, Volume,
    VolumeSource,
};
use super::{ROLE_LABEL, claim, resources, root_disk};
use crate::api::{Booking, KeptRoot, ObjectKey, SandboxPool, Switches};
use crate::error::Result;
use crate::guest::{SSH_PORT, WORKSPACE_SERIAL, endpoint};
use crate::host::download::fingerprint;
use crate::image::layer;
use crate::k8s::children::{self, rule};
use crate::k8s::foreign::ForeignKind;
use crate::k8s::namespace_limits::NamespaceLimits;
use crate::model::{Granted, Lease};
use crate::runtime::cluster::{
    GRANT_ANNOTATION, HOSTNAME_LABEL, isolation, seed, tolerations, volume,
};

// KubeVirt pairs each disk with a volume, and each interface with a network, by name.
const ROOT: &str = "root";
const CLOUD_INIT: &str = "cloudinit";
const WORKSPACE: &str = "workspace";
const NETWORK: &str = "default";
const CLAIM: &str = "gpus";

/// What a new VM must fit, beside its own terms.
pub struct Site {
    /// What selects its node.
    pub hostname: String,
    pub has_kvm: bool,
    pub namespace_limits: NamespaceLimits,
}

/// What is kept up to date on a VM.
pub fn vm_metadata(granted: &Granted) -> ObjectMeta {
    let annotations = Some([(GRANT_ANNOTATION.into(), json!(granted.mirror()).to_string())].into());
    ObjectMeta {
        annotations,
        ..children::metadata(granted, granted.lease.key.name.clone())
    }
}

/// `None` for the image's own kernel.
pub fn kernel_boot(granted: &Granted, pool: Option<&SandboxPool>) -> Result<Option<KernelBoot>> {
    Ok(granted.external_kernel(pool)?.map(|kernel| KernelBoot {
        container: KernelContainer {
            image: kernel.reference,
            kernel_path: format!("/{}", layer::KERNEL),
            initrd_path: format!("/{}", layer::INITRD),
        },
        kernel_args: format!("console=ttyS0 root=/dev/vda1 {}", kernel.arguments)
            .trim_end()
            .into(),
    }))
}

/// It is virt-api itself that dials a guest's SSH port.
pub fn ingress(kubevirt_namespace: Option<&str>) -> Value {
    let namespace = isolation::namespace(kubevirt_namespace.unwrap_or("kubevirt"));
    let virt_api = json!({"namespaceSelector": namespace, "podSelector": {"matchLabels": {ROLE_LABEL: "virt-api"}}});
    let ports = [SSH_PORT, endpoint::PORT].map(|port| json!({"protocol": "TCP", "port": port}));
    json!([{"from": [virt_api], "ports": ports}])
}

pub fn virtual_machine(
    granted: &Granted,
    pool: Option<&SandboxPool>,
    site: &Site,
    kept: Option<&KeptRoot>,
) -> Result<NewVirtualMachine> {
    let mut metadata = children::guest_metadata(granted, pool, granted.lease.key.name.clone());
    let template = InstanceTemplate {
        metadata: ObjectMeta {
            labels: metadata.labels.clone(),
            annotations: metadata.annotations.clone(),
            ..ObjectMeta::default()
        },
        spec: instance_spec(granted, pool, site, kept)?,
    };
    metadata
        .annotations
        .get_or_insert_default()
        .extend(vm_metadata(granted).annotations.unwrap_or_default());
    let resource = ForeignKind::Vm.resource();
    Ok(NewVirtualMachine {
        types: TypeMeta {
            api_version: resource.api_version,
            kind: resource.kind,
        },
        metadata,
        spec: VmSpec {
            run_strategy: "Manual",
            template,
        },
    })
}

fn instance_spec(
    granted: &Granted,
    pool: Option<&SandboxPool>,
    site: &Site,
    kept: Option<&KeptRoot>,
) -> Result<InstanceSpec> {
    Ok(InstanceSpec {
        architecture: "amd64",
        hostname: granted.lease.key.name.clone(),
        termination_grace_period_seconds: granted.booking.shutdown_grace.0,
        eviction_strategy: "None",
        node_selector: [(HOSTNAME_LABEL, site.hostname.clone())].into(),
        tolerations: tolerations(pool),
        readiness_probe: Probe {
            tcp_socket: Some(TCPSocketAction {
                host: None,
                port: IntOrString::Int(SSH_PORT.into()),
            }),
            period_seconds: Some(5),
            ..Probe::default()
        },
        domain: domain(granted, pool, site)?,
        networks: vec![Network {
            name: NETWORK,
            pod: Empty {},
        }],
        volumes: volumes(granted, kept),
        resource_claims: Vec::from_iter((!granted.booking.cards.is_empty()).then(|| {
            ClaimReference {
                name: CLAIM,
                resource_claim_name: claim::name(&granted.lease),
            }
        })),
    })
}

fn domain(granted: &Granted, pool: Option<&SandboxPool>, site: &Site) -> Result<Domain> {
    let booking = granted.booking;
    let memory = resources::guest_memory(booking);
    // libvirt passes the host's CPU through only with KVM.
    let model = if site.has_kvm {
        "host-passthrough"
    } else {
        "host-model"
    };
    Ok(Domain {
        machine: Machine { kind: "q35" },
        // The maxima stop KubeVirt from reserving room for hot-plug.
        cpu: Cpu {
            model,
            sockets: 1,
            cores: booking.cpus,
            threads: 1,
            max_sockets: 1,
        },
        memory: Memory {
            guest: memory,
            max_guest: memory,
        },
        resources: resources::of_vm(booking, pool, &site.namespace_limits),
        firmware: Firmware {
            uuid: firmware_uuid(&granted.lease),
            // Secure Boot would refuse the owner's own kernels and modules.
            bootloader: Bootloader::Efi { secure_boot: false },
            kernel_boot: kernel_boot(granted, pool)?,
        },
        devices: devices(granted),
    })
}

fn devices(granted: &Granted) -> Devices {
    let booking = granted.booking;
    let switches = booking.switches.as_ref();
    Devices {
        autoattach_graphics_device: false,
        autoattach_mem_balloon: false,
        autoattach_serial_console: true,
        log_serial_console: true,
        rng: Empty {},
        gpus: gpus(booking),
        host_devices: switches.map(nvswitches),
        disks: disks(granted),
        interfaces: vec![Interface {
            name: NETWORK,
            masquerade: Empty {},
            mac_address: mac_address(&granted.lease),
            ports: vec![
                Port {
                    name: "ssh",
                    port: SSH_PORT,
                },
                Port {
                    name: "glovebox",
                    port: endpoint::PORT,
                },
            ],
        }],
    }
}

fn gpus(booking: &Booking) -> Vec<HostDevice> {
    let gpu = |index| {
        let device_name = booking.resource.clone();
        let source = if !booking.cards.is_empty() {
            DeviceSource::Claim {
                claim_name: CLAIM,
                request_name: claim::request_name(index),
            }
        } else if booking.slice.is_some() {
            // KubeVirt would give the first one a display.
            DeviceSource::Slice {
                device_name,
                options: SliceOptions {
                    display: Display { enabled: false },
                },
            }
        } else {
            DeviceSource::Whole { device_name }
        };
        HostDevice {
            name: format!("gpu{index}"),
            source,
        }
    };
    (0..booking.gpus as usize).map(gpu).collect()
}

fn nvswitches(switches: &Switches) -> Vec<HostDevice> {
    let switch = |index| HostDevice {
        name: format!("switch{index}"),
        source: DeviceSource::Whole {
            device_name: switches.resource.clone(),
        },
    };
    (0..switches.count).map(switch).collect()
}

fn disks(granted: &Granted) -> Vec<Disk> {
    // By default a full volume would pause the guest, which its owner cannot undo.
    let error_policy = Some("report");
    let root = Disk {
        boot_order: Some(1),
        error_policy,
        ..Disk::virtio(ROOT)
    };
    let seed = Disk {
        serial: Some(granted.lease.serial()),
        ..Disk::virtio(CLOUD_INIT)
    };
    let mut disks = vec![root, seed];
    if granted.booking.workspace.is_some() {
        disks.push(Disk {
            serial: Some(WORKSPACE_SERIAL.into()),
            error_policy,
            ..Disk::virtio(WORKSPACE)
        });
    }
    disks
}

fn volumes(granted: &Granted, kept: Option<&KeptRoot>) -> Vec<Volume> {
    let Granted { booking, lease, .. } = granted;
    let root = if let Some(kept) = kept {
        VolumeSource::PersistentVolumeClaim {
            claim_name: kept.id.clone(),
        }
    } else if booking.own_importer {
        VolumeSource::PersistentVolumeClaim {
            claim_name: root_disk::name(lease),
        }
    } else if booking.persistent_root {
        VolumeSource::DataVolume {
            name: root_disk::name(lease),
        }
    } else {
        VolumeSource::ContainerDisk {
            image: booking.image.reference.clone(),
        }
    };
    let secret_ref = LocalObjectReference {
        name: seed::name(&lease.key),
    };
    let mut volumes = vec![
        Volume {
            name: ROOT,
            source: root,
        },
        Volume {
            name: CLOUD_INIT,
            source: VolumeSource::CloudInitNoCloud { secret_ref },
        },
    ];
    if let Some(workspace) = &booking.workspace {
        let claim_name = volume::claim_name(&workspace.name);
        volumes.push(Volume {
            name: WORKSPACE,
            source: VolumeSource::PersistentVolumeClaim { claim_name },
        });
    }
    volumes
}

/// It is cloud-init's instance id, which an older KubeVirt would make from the name and so repeat in the next lease.
fn firmware_uuid(lease: &Lease) -> String {
    let hash = fingerprint(&lease.id);
    format!(
        "{}-{}-4000-8000-{:0>12}",
        &hash[..8],
        &hash[8..12],
        &hash[12..16]
    )
}

/// cloud-init ties the network to the first boot's address, and KubeVirt would pick a new one at each start.
fn mac_address(lease: &Lease) -> String {
    let hash = fingerprint(&lease.id);
    (0..5).fold("02".into(), |mac, byte| {
        format!("{mac}:{}", &hash[byte * 2..][..2])
    })
}

/// What the owner and collaborators may do, with our CLI or with virtctl.
pub fn rights(key: &ObjectKey, pod: Option<&str>) -> Vec<PolicyRule> {
    let streams = [
        "virtualmachineinstances/console",
        "virtualmachineinstances/portforward",
    ];
    let buttons = [
        "virtualmachines/start",
        "virtualmachines/restart",
        "virtualmachineinstances/reset",
        "virtualmachineinstances/softreboot",
    ];
    let mut rules = vec![
        rule("subresources.kubevirt.io", &streams, &key.name, "get"),
        rule("subresources.kubevirt.io", &buttons, &key.name, "update"),
        rule(
            "kubevirt.io",
            &["virtualmachines", "virtualmachineinstances"],
            &key.name,
            "get",
        ),
    ];
    rules.extend(pod.map(|pod| rule("", &["pods/log"], pod, "get")));
    rules
}
