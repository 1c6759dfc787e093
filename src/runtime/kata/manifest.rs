//! The pod. Kata obeys annotations, some of which reach the node, so only allowed kernel arguments become one.

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::rbac::v1::PolicyRule;
use kube::api::ObjectMeta;
use serde_json::json;

use super::{CONTAINER, GATE, NODE_BOOT_ANNOTATION, ROLE};
use crate::api::{Booking, ObjectKey, SandboxPool, Size, Time};
use crate::error::{Context, Error, Result};
use crate::k8s::children::{self, rule};
use crate::k8s::namespace_limits::NamespaceDemand;
use crate::model::Granted;
use crate::policy::kernel;
use crate::runtime::cluster::{GRANT_ANNOTATION, HOSTNAME_LABEL, seed, tolerations, volume};

pub const SHELL: &str = "/bin/sh";
const KERNEL_PARAMETERS: &str = "io.katacontainers.config.hypervisor.kernel_params";
/// Unlike `privileged`, these can never bring the node's devices with them.
const CAPABILITIES: [&str; 9] = [
    "SYS_ADMIN",
    "SYS_PTRACE",
    "PERFMON",
    "BPF",
    "SYSLOG",
    "NET_ADMIN",
    "IPC_LOCK",
    "SYS_NICE",
    // Growing a mounted file system takes it.
    "SYS_RESOURCE",
];

/// Its limits are its requests.
pub fn demand(booking: &Booking, pool: Option<&SandboxPool>) -> NamespaceDemand {
    let pod = NamespaceDemand::of_pod(booking, pool);
    NamespaceDemand {
        limits: pod.requests.clone(),
        ..pod
    }
}

pub fn metadata(granted: &Granted) -> ObjectMeta {
    let mut metadata = children::metadata(granted, granted.lease.key.name.clone());
    metadata
        .labels
        .get_or_insert_default()
        .insert(ROLE.0.into(), ROLE.1.into());
    ObjectMeta {
        annotations: Some([(GRANT_ANNOTATION.into(), json!(granted.mirror()).to_string())].into()),
        ..metadata
    }
}

pub fn pod(
    granted: &Granted,
    pool: Option<&SandboxPool>,
    hostname: &str,
    now: Time,
) -> Result<Pod> {
    let booking = granted.booking;
    let key = &granted.lease.key;
    let spec = &granted.sandbox.spec;
    let Some((terms, gate_image)) =
        pool.and_then(|pool| Some((&pool.spec, pool.spec.kata.gate_image.as_ref()?)))
    else {
        return Err(
            Error::new("its pool has gone, or has no kata.gateImage").hint("ask an administrator")
        );
    };
    let failed = "cannot make the pod";
    let class = kernel::runtime_class(spec, terms).context(failed)?;
    let arguments = kernel::allowed_arguments(spec, terms, booking).context(failed)?;
    let own = metadata(granted);
    let mut metadata = children::guest_metadata(granted, pool, key.name.clone());
    metadata
        .labels
        .get_or_insert_default()
        .extend(own.labels.unwrap_or_default());
    metadata
        .annotations
        .get_or_insert_default()
        .extend(own.annotations.unwrap_or_default());
    // The gate believes this one, so nobody else sets it.
    metadata
        .annotations
        .get_or_insert_default()
        .remove(NODE_BOOT_ANNOTATION);
    metadata
        .annotations
        .get_or_insert_default()
        .extend((!arguments.is_empty()).then(|| (KERNEL_PARAMETERS.into(), arguments.join(" "))));

    let mut limits = json!({"cpu": booking.cpus.to_string(), "memory": booking.memory});
    let switches = booking
        .switches
        .iter()
        .map(|switches| (&switches.resource, switches.count));
    for (resource, count) in switches
        .chain([(&booking.resource, booking.gpus)])
        .filter(|(_, count)| *count > 0)
    {
        limits[resource] = json!(count.to_string());
    }
    let boot_id = json!({"path": "node-boot-id", "fieldRef": {"fieldPath": format!("metadata.annotations['{NODE_BOOT_ANNOTATION}']")}});
    let mut volumes = vec![
        json!({"name": "gate", "downwardAPI": {"items": [boot_id]}}),
        json!({"name": "seed", "secret": {"secretName": seed::name(key), "defaultMode": 0o400, "items": [{"key": seed::DATA_KEY, "path": "start.sh"}]}}),
        // Half of the memory, as in a VM. A container's own is 64 MiB, which no data loader can work with.
        json!({"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": Size(booking.memory.0 / 2)}}),
    ];
    // A block volume, since one of Kata's runtimes copies a directory in and never writes it back.
    let claim = booking
        .workspace
        .as_ref()
        .map(|workspace| volume::claim_name(&workspace.name));
    volumes.extend(
        claim.iter().map(
            |claim| json!({"name": "workspace", "persistentVolumeClaim": {"claimName": claim}}),
        ),
    );
    let devices = claim.map(|_| json!([{"name": "workspace", "devicePath": "/dev/workspace"}]));

    let pod = json!({"metadata": metadata, "spec": {
        "runtimeClassName": class,
        // A container that started again would get past a gate that had judged another boot.
        "restartPolicy": "Never",
        "activeDeadlineSeconds": (booking.ceiling.unwrap_or(booking.until) - now).0.max(1),
        "terminationGracePeriodSeconds": booking.shutdown_grace.0,
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "nodeSelector": {HOSTNAME_LABEL: hostname},
        "tolerations": tolerations(pool),
        "initContainers": [{
            "name": GATE,
            "image": gate_image,
            "args": ["gate", "/gate/node-boot-id"],
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {
                "runAsUser": 65534,
                "runAsNonRoot": true,
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"]},
            },
            "resources": {"limits": {"cpu": "500m", "memory": "128Mi"}},
            "volumeMounts": [{"name": "gate", "mountPath": "/gate", "readOnly": true}],
        }],
        "containers": [{
            "name": CONTAINER,
            "image": booking.image.reference,
            "command": [SHELL, "/etc/glovebox/start.sh"],
            "securityContext": {"runAsUser": 0, "runAsGroup": 0, "capabilities": {"add": CAPABILITIES}},
            "resources": {"limits": limits},
            "readinessProbe": {"exec": {"command": [SHELL, "-c", "test -e /run/glovebox/ready"]}, "periodSeconds": 3, "timeoutSeconds": 5},
            "volumeMounts": [{"name": "seed", "mountPath": "/etc/glovebox", "readOnly": true}, {"name": "shm", "mountPath": "/dev/shm"}],
            "volumeDevices": devices,
        }],
        "volumes": volumes,
    }});
    serde_json::from_value(pod).context(failed)
}

/// Whoever may exec is root in the sandbox, key or no key. Deleting the pod is how they restart it.
pub fn rights(key: &ObjectKey) -> Vec<PolicyRule> {
    vec![
        rule("", &["pods", "pods/exec", "pods/log"], &key.name, "get"),
        rule("", &["pods/exec"], &key.name, "create"),
        rule("", &["pods"], &key.name, "delete"),
    ]
}
