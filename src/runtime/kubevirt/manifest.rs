//! The objects that make a guest.

use k8s_openapi::api::rbac::v1::PolicyRule;
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use super::{ROLE_LABEL, resources, root_disk};
use crate::api::{ObjectKey, SandboxPool};
use crate::error::Result;
use crate::guest::{SSH_PORT, WORKSPACE_SERIAL};
use crate::host::download::fingerprint;
use crate::image::layer;
use crate::k8s::children::{self, rule};
use crate::k8s::namespace_limits::NamespaceLimits;
use crate::model::{Granted, Lease};
use crate::runtime::cluster::{
    GRANT_ANNOTATION, HOSTNAME_LABEL, isolation, seed, tolerations, volume,
};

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

/// The firmware's `kernelBoot`, which is null for the image's own kernel.
pub fn kernel_boot(granted: &Granted, pool: Option<&SandboxPool>) -> Result<Value> {
    Ok(granted.external_kernel(pool)?.map_or(Value::Null, |kernel| {
        let files = json!({"image": kernel.reference, "kernelPath": format!("/{}", layer::KERNEL), "initrdPath": format!("/{}", layer::INITRD)});
        json!({"container": files, "kernelArgs": format!("console=ttyS0 root=/dev/vda1 {}", kernel.arguments).trim_end()})
    }))
}

/// Leaves out what KubeVirt fills in.
pub fn same_kernel(a: &Value, b: &Value) -> bool {
    a["container"]["image"] == b["container"]["image"] && a["kernelArgs"] == b["kernelArgs"]
}

/// It is virt-api itself that dials a guest's SSH port.
pub fn ingress(kubevirt_namespace: Option<&str>) -> Value {
    let namespace = isolation::namespace(kubevirt_namespace.unwrap_or("kubevirt"));
    let virt_api = json!({"namespaceSelector": namespace, "podSelector": {"matchLabels": {ROLE_LABEL: "virt-api"}}});
    json!([{"from": [virt_api], "ports": [{"protocol": "TCP", "port": SSH_PORT}]}])
}

pub fn virtual_machine(
    granted: &Granted,
    pool: Option<&SandboxPool>,
    site: &Site,
) -> Result<Value> {
    let booking = granted.booking;
    let key = &granted.lease.key;
    let instance = children::guest_metadata(granted, pool, key.name.clone());
    let mut metadata = instance.clone();
    metadata
        .annotations
        .get_or_insert_default()
        .extend(vm_metadata(granted).annotations.unwrap_or_default());
    let memory = resources::guest_memory(booking);
    // libvirt passes the host's CPU through only with KVM.
    let model = if site.has_kvm {
        "host-passthrough"
    } else {
        "host-model"
    };
    let gpus: Vec<_> = (0..booking.gpus)
        .map(|index| json!({"name": format!("gpu{index}"), "deviceName": booking.resource}))
        .collect();
    let root = if booking.own_importer {
        json!({"name": "root", "persistentVolumeClaim": {"claimName": root_disk::name(&granted.lease)}})
    } else if booking.persistent_root {
        json!({"name": "root", "dataVolume": {"name": root_disk::name(&granted.lease)}})
    } else {
        json!({"name": "root", "containerDisk": {"image": booking.image.reference}})
    };
    let mut vm = json!({
        "apiVersion": "kubevirt.io/v1",
        "kind": "VirtualMachine",
        "metadata": metadata,
        "spec": {
            "runStrategy": "Manual",
            "template": {
                "metadata": {"labels": instance.labels, "annotations": instance.annotations},
                "spec": {
                    "architecture": "amd64",
                    "hostname": key.name,
                    "terminationGracePeriodSeconds": booking.shutdown_grace.0,
                    "evictionStrategy": "None",
                    "nodeSelector": {HOSTNAME_LABEL: site.hostname},
                    "tolerations": tolerations(pool),
                    "readinessProbe": {"tcpSocket": {"port": SSH_PORT}, "periodSeconds": 5},
                    "domain": {
                        "machine": {"type": "q35"},
                        // The maxima stop KubeVirt from reserving room for hot-plug.
                        "cpu": {"model": model, "sockets": 1, "cores": booking.cpus, "threads": 1, "maxSockets": 1},
                        "memory": {"guest": memory, "maxGuest": memory},
                        "resources": resources::of_vm(booking, pool, &site.namespace_limits),
                        // Secure Boot would refuse the owner's own kernels and modules.
                        "firmware": {"bootloader": {"efi": {"secureBoot": false}}},
                        "devices": {
                            "autoattachGraphicsDevice": false,
                            "autoattachMemBalloon": false,
                            "autoattachSerialConsole": true,
                            "logSerialConsole": true,
                            "rng": {},
                            "gpus": gpus,
                            "disks": [
                                // By default a full volume would pause the guest, which its owner cannot undo.
                                {"name": "root", "bootOrder": 1, "errorPolicy": "report", "disk": {"bus": "virtio"}},
                                {"name": "cloudinit", "disk": {"bus": "virtio"}},
                            ],
                            "interfaces": [{
                                "name": "default",
                                "masquerade": {},
                                "macAddress": mac_address(&granted.lease),
                                "ports": [{"name": "ssh", "port": SSH_PORT}],
                            }],
                        },
                    },
                    "networks": [{"name": "default", "pod": {}}],
                    "volumes": [
                        root,
                        {"name": "cloudinit", "cloudInitNoCloud": {"secretRef": {"name": seed::name(key)}}},
                    ],
                },
            },
        },
    });
    if booking.persistent_root && !booking.own_importer {
        vm["spec"]["dataVolumeTemplates"] = json!([root_disk::template(granted, pool)]);
    }
    add_extras(&mut vm["spec"]["template"]["spec"], granted, pool).map(|()| vm)
}

/// What only some guests have: another kernel, a board's switches, a workspace.
fn add_extras(spec: &mut Value, granted: &Granted, pool: Option<&SandboxPool>) -> Result<()> {
    let kernel = kernel_boot(granted, pool)?;
    if !kernel.is_null() {
        spec["domain"]["firmware"]["kernelBoot"] = kernel;
    }
    if let Some(switches) = &granted.booking.switches {
        let switch =
            |index| json!({"name": format!("switch{index}"), "deviceName": switches.resource});
        spec["domain"]["devices"]["hostDevices"] = (0..switches.count).map(switch).collect();
    }
    if let Some(workspace) = &granted.booking.workspace {
        let append = |list: &mut Value, item| list.as_array_mut().map(|list| list.push(item));
        let disk = json!({"name": "workspace", "serial": WORKSPACE_SERIAL, "errorPolicy": "report", "disk": {"bus": "virtio"}});
        append(&mut spec["domain"]["devices"]["disks"], disk);
        append(
            &mut spec["volumes"],
            json!({"name": "workspace", "persistentVolumeClaim": {"claimName": volume::claim_name(&workspace.name)}}),
        );
    }
    Ok(())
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
