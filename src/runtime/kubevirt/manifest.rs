//! The objects that make a guest.

use k8s_openapi::api::rbac::v1::PolicyRule;
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use super::ROLE_LABEL;
use crate::api::{ObjectKey, SandboxPool, Size};
use crate::error::Result;
use crate::guest::{SSH_PORT, WORKSPACE_SERIAL};
use crate::host::download::fingerprint;
use crate::image::layer;
use crate::runtime::children::{self, rule};
use crate::runtime::cluster::{GRANT_ANNOTATION, HOSTNAME_LABEL, fence, seed, tolerations, volume};
use crate::runtime::{Granted, Lease};

pub fn vm_metadata(granted: &Granted) -> ObjectMeta {
    let annotations = Some([(GRANT_ANNOTATION.into(), json!(granted.mirror()).to_string())].into());
    ObjectMeta { annotations, ..children::metadata(granted, granted.lease.key.name.clone()) }
}

/// Named after the lease too, so that a later sandbox of the same name never finds this one's disk.
pub fn root_volume_name(lease: &Lease) -> String {
    format!("{:.40}-root-{:.8}", lease.key.name, fingerprint(&lease.id))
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
    let namespace = fence::namespace(kubevirt_namespace.unwrap_or("kubevirt"));
    let virt_api =
        json!({"namespaceSelector": namespace, "podSelector": {"matchLabels": {ROLE_LABEL: "virt-api"}}});
    json!([{"from": [virt_api], "ports": [{"protocol": "TCP", "port": SSH_PORT}]}])
}

pub fn virtual_machine(granted: &Granted, pool: Option<&SandboxPool>, hostname: &str) -> Result<Value> {
    let (booking, key) = (granted.booking, &granted.lease.key);
    let metadata = vm_metadata(granted);
    // With `maxGuest` set, KubeVirt wants a multiple of 2Mi.
    let memory = Size(booking.memory.0 / 2 * 2);
    let gpus: Vec<_> = (0..booking.gpus)
        .map(|index| json!({"name": format!("gpu{index}"), "deviceName": booking.resource}))
        .collect();
    let root = if booking.persistent_root {
        json!({"name": "root", "dataVolume": {"name": root_volume_name(&granted.lease)}})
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
                "metadata": {"labels": metadata.labels},
                "spec": {
                    "architecture": "amd64",
                    "hostname": key.name,
                    "terminationGracePeriodSeconds": booking.shutdown_grace.0,
                    "evictionStrategy": "None",
                    "nodeSelector": {HOSTNAME_LABEL: hostname},
                    "tolerations": tolerations(pool),
                    "readinessProbe": {"tcpSocket": {"port": SSH_PORT}, "periodSeconds": 5},
                    "domain": {
                        "machine": {"type": "q35"},
                        // The maxima stop KubeVirt from reserving room for hot-plug.
                        "cpu": {"model": "host-passthrough", "sockets": 1, "cores": booking.cpus, "threads": 1, "maxSockets": 1},
                        "memory": {"guest": memory, "maxGuest": memory},
                        // Spelt out, or a cluster that overcommits would reserve less than VFIO pins.
                        "resources": {"requests": {"cpu": booking.cpus.to_string(), "memory": memory}},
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
    if booking.persistent_root {
        vm["spec"]["dataVolumeTemplates"] = json!([root_volume(granted, pool)]);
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
        let switch = |index| json!({"name": format!("switch{index}"), "deviceName": switches.resource});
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

fn root_volume(granted: &Granted, pool: Option<&SandboxPool>) -> Value {
    let booking = granted.booking;
    let source = match &booking.image.reference {
        // Pulled by the node, which has the cluster's mirrors and credentials.
        Some(reference) => {
            json!({"registry": {"url": format!("docker://{reference}"), "pullMethod": "node"}})
        }
        None => json!({"http": {"url": booking.image.url}}),
    };
    let mut storage =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": booking.disk}}});
    if let Some(class) = pool.map(|pool| &pool.spec.storage.class_name).filter(|class| !class.is_empty()) {
        storage["storageClassName"] = json!(class);
    }
    let ObjectMeta { name, labels, .. } = children::metadata(granted, root_volume_name(&granted.lease));
    json!({"metadata": {"name": name, "labels": labels}, "spec": {"source": source, "storage": storage}})
}

/// cloud-init ties the network to the first boot's address, and KubeVirt would pick a new one at each start.
fn mac_address(lease: &Lease) -> String {
    let hash = fingerprint(&lease.id);
    (0..5).fold("02".into(), |mac, byte| format!("{mac}:{}", &hash[byte * 2..][..2]))
}

/// What the owner and collaborators may do, with our CLI or with virtctl.
pub fn rights(key: &ObjectKey, pod: Option<&str>) -> Vec<PolicyRule> {
    let streams = ["virtualmachineinstances/console", "virtualmachineinstances/portforward"];
    let buttons = [
        "virtualmachines/start",
        "virtualmachines/restart",
        "virtualmachineinstances/reset",
        "virtualmachineinstances/softreboot",
    ];
    let mut rules = vec![
        rule("subresources.kubevirt.io", &streams, &key.name, "get"),
        rule("subresources.kubevirt.io", &buttons, &key.name, "update"),
        rule("kubevirt.io", &["virtualmachines", "virtualmachineinstances"], &key.name, "get"),
    ];
    rules.extend(pod.map(|pod| rule("", &["pods/log"], pod, "get")));
    rules
}
