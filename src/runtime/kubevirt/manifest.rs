//! The objects that make a guest.

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{Secret, Toleration};
use k8s_openapi::api::rbac::v1::PolicyRule;
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use super::SEED;
use crate::api::{ObjectKey, SandboxPool, Size};
use crate::error::Result;
use crate::guest::keys::KeyPair;
use crate::guest::{self, SSH_PORT};
use crate::host::download::fingerprint;
use crate::runtime::children::{self, rule};
use crate::runtime::{Granted, Lease};

pub const GRANT_ANNOTATION: &str = "glovebox.dev/grant";
pub const HOST_KEY_ANNOTATION: &str = "glovebox.dev/host-key";
const HOST_KEY: &str = "host-key";
pub const SEED_LABEL: &str = "glovebox.dev/seed";
pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";

/// The cloud-init Secret. It follows the spec's keys, for a guest that starts again on a fresh disk, and
/// keeps the host key of the `stored` one.
pub fn seed(granted: &Granted, stored: Option<Secret>) -> Result<Secret> {
    let kept = stored.filter(|stored| children::belongs(stored, &granted.lease)).and_then(|stored| {
        let private = String::from_utf8(stored.data?.remove(HOST_KEY)?.0).ok()?;
        Some(KeyPair { private, public: stored.metadata.annotations?.remove(HOST_KEY_ANNOTATION)? })
    });
    let host_key = kept.map_or_else(KeyPair::generate, Ok)?;
    let user_data = guest::cloud_config(granted.sandbox, &host_key)?;
    let mut metadata = children::metadata(granted, children::name(&granted.lease.key, SEED));
    metadata.labels.get_or_insert_default().insert(SEED_LABEL.into(), "true".into());
    metadata.annotations = Some([(HOST_KEY_ANNOTATION.into(), host_key.public)].into());
    Ok(Secret {
        metadata,
        data: Some(
            [("userdata", user_data), (HOST_KEY, host_key.private)]
                .map(|(key, text)| (key.into(), ByteString(text.into())))
                .into(),
        ),
        ..Secret::default()
    })
}

pub fn vm_metadata(granted: &Granted) -> ObjectMeta {
    let annotations = Some([(GRANT_ANNOTATION.into(), json!(granted.mirror()).to_string())].into());
    ObjectMeta { annotations, ..children::metadata(granted, granted.lease.key.name.clone()) }
}

/// Named after the lease too, so that a later sandbox of the same name never finds this one's disk.
pub fn root_volume_name(lease: &Lease) -> String {
    format!("{:.40}-root-{:.8}", lease.key.name, fingerprint(&lease.id))
}

/// A partition must not evict a guest, so `not-ready` and `unreachable` are tolerated for ever.
pub fn tolerations(pool: Option<&SandboxPool>) -> Vec<Toleration> {
    let any = |(key, effect): (&str, &str)| Toleration {
        key: Some(key.into()),
        operator: Some("Exists".into()),
        effect: Some(effect.into()),
        ..Toleration::default()
    };
    let ours = [
        ("nvidia.com/gpu", "NoSchedule"),
        ("node.kubernetes.io/not-ready", "NoExecute"),
        ("node.kubernetes.io/unreachable", "NoExecute"),
    ];
    ours.map(any).into_iter().chain(pool.into_iter().flat_map(|pool| pool.spec.tolerations.clone())).collect()
}

pub fn virtual_machine(granted: &Granted, pool: Option<&SandboxPool>, hostname: &str) -> Value {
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
                        {"name": "cloudinit", "cloudInitNoCloud": {"secretRef": {"name": children::name(key, SEED)}}},
                    ],
                },
            },
        },
    });
    if booking.persistent_root {
        vm["spec"]["dataVolumeTemplates"] = json!([root_volume(granted, pool)]);
    }
    vm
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
