//! The probe's two pods and their two policies.

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use super::program::{NO_WAY_IN, NO_WAY_OUT, OPEN};
use super::{PATIENCE, Probe};
use crate::error::{Context, Result};
use crate::host::download::fingerprint;
use crate::k8s::namespace_limits::NamespaceLimits;
use crate::runtime::cluster::{least_resources, tolerations};

pub const CONTAINER: &str = "probe";
/// Its value stands for the pool, whose name can be too long for a label.
const PROBE_LABEL: &str = "glovebox.dev/network-probe";
const ROLE_LABEL: &str = "glovebox.dev/network-probe-role";

#[derive(Clone, Copy)]
pub enum Role {
    Listener,
    Dialer,
}

impl Role {
    fn name(self) -> &'static str {
        match self {
            Self::Listener => "listener",
            Self::Dialer => "dialer",
        }
    }
}

fn id(probe: &Probe) -> String {
    fingerprint(probe.pool.name_any())
}

pub fn selector(probe: &Probe) -> String {
    format!("{PROBE_LABEL}={}", id(probe))
}

fn selecting(probe: &Probe, role: Role) -> Value {
    json!({"matchLabels": {PROBE_LABEL: id(probe), ROLE_LABEL: role.name()}})
}

/// With the metadata that the pool gives its guests, so that whatever selects or admits them does so for this too.
fn metadata(probe: &Probe, role: Role) -> ObjectMeta {
    let mut labels = probe.pool.spec.guest_metadata.labels.clone();
    labels.insert(PROBE_LABEL.into(), id(probe));
    labels.insert(ROLE_LABEL.into(), role.name().into());
    ObjectMeta {
        // No sandbox's name has a dot, and none of its objects has this ending.
        name: Some(format!("network-probe-{}.{}", id(probe), role.name())),
        labels: Some(labels),
        annotations: Some(probe.pool.spec.guest_metadata.annotations.clone()),
        owner_references: probe.pool.owner_ref(&()).map(|owner| vec![owner]),
        ..ObjectMeta::default()
    }
}

pub fn policy(probe: &Probe, role: Role) -> Result<NetworkPolicy> {
    let ports = |ports: [u16; 2]| ports.map(|port| json!({"protocol": "TCP", "port": port}));
    let mut spec =
        json!({"podSelector": selecting(probe, role), "policyTypes": ["Ingress", "Egress"]});
    match role {
        Role::Listener => {
            spec["ingress"] = json!([{"from": [{"podSelector": selecting(probe, Role::Dialer)}], "ports": ports([OPEN, NO_WAY_OUT])}])
        }
        Role::Dialer => {
            spec["egress"] = json!([{"to": [{"podSelector": selecting(probe, Role::Listener)}], "ports": ports([OPEN, NO_WAY_IN])}])
        }
    }
    serde_json::from_value(json!({"metadata": metadata(probe, role), "spec": spec}))
        .context("cannot make a NetworkPolicy")
}

pub fn pod(probe: &Probe, role: Role, arguments: &[&str], limits: &NamespaceLimits) -> Result<Pod> {
    let pod = json!({"metadata": metadata(probe, role), "spec": {
        "nodeName": probe.node,
        "tolerations": tolerations(Some(probe.pool)),
        "restartPolicy": "Never",
        "activeDeadlineSeconds": PATIENCE.as_secs(),
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [{
            "name": CONTAINER,
            "image": probe.image,
            "args": ([&["network-probe"], arguments].concat()),
            "env": [{"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}],
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
            "resources": least_resources(limits),
        }],
    }});
    serde_json::from_value(pod).context("cannot make a pod")
}
