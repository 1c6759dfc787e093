//! KubeVirt.

use std::collections::BTreeMap;

use kube::ResourceExt;
use serde_json::{Value, json};

use super::pod_security::namespaces_above;
use super::snapshot::{Snapshot, Unseen, items, minor, text};
use super::{Check, Checked, fail, warn};
use crate::gpu::model::{Resource, classify, is_switch};
use crate::runtime::cluster::facts::NodeFacts;
use crate::runtime::kubevirt::resources::HELPER_REQUESTS;

pub const CHECKS: &[Check] = &[
    ("kubevirt", installed),
    ("permitted-devices", permitted_devices),
    ("audio-functions", audio_functions),
    ("image-volume", image_volume),
    ("overcommit", overcommit),
    ("pod-security", pod_security),
    ("expand-disks", expand_disks),
    ("helper-containers", helper_containers),
];

pub fn resource(snapshot: &Snapshot) -> Result<&Value, Unseen> {
    snapshot
        .oldest("kubevirts")?
        .ok_or(Unseen("KubeVirt is not installed".into()))
}

/// How to set these fields of KubeVirt's spec, or `on_openshift` of the HyperConverged that owns it there.
pub fn fix(kubevirt: &Value, fields: Value, on_openshift: Option<Value>) -> String {
    let namespace = text(kubevirt, "/metadata/namespace");
    let name = text(kubevirt, "/metadata/name");
    let patch = json!({"spec": fields});
    match (namespace, on_openshift) {
        ("openshift-cnv", Some(fields)) => format!(
            "oc -n {namespace} patch hyperconverged kubevirt-hyperconverged --type merge -p '{}'",
            json!({"spec": fields})
        ),
        ("openshift-cnv", None) => format!(
            "set {patch} through the annotation kubevirt.kubevirt.io/jsonpatch of the HyperConverged, which undoes direct edits"
        ),
        ("cozy-kubevirt", _) => {
            format!(
                "set {patch} through Cozystack's Package for KubeVirt, since Flux undoes direct edits"
            )
        }
        _ => format!("kubectl -n {namespace} patch kubevirt {name} --type merge -p '{patch}'"),
    }
}

pub fn placement_fix(snapshot: &Snapshot, tolerations: &Value) -> Result<String, Unseen> {
    let fields = json!({"workloads": {"nodePlacement": {"tolerations": tolerations}}});
    Ok(fix(resource(snapshot)?, fields.clone(), Some(fields)))
}

fn installed(snapshot: &Snapshot) -> Checked {
    let Some(kubevirt) = snapshot.oldest("kubevirts")? else {
        return Ok(vec![fail(
            "KubeVirt is not installed",
            "install it as docs/install.md says",
        )]);
    };
    let kubectl = format!("kubectl -n {}", text(kubevirt, "/metadata/namespace"));
    let mut problems = Vec::from_iter((text(kubevirt, "/status/phase") != "Deployed").then(|| {
        fail(
            "KubeVirt is not deployed yet",
            format!("{kubectl} get pods"),
        )
    }));
    for node in snapshot.passthrough_nodes()?.iter().filter(|node| {
        node.labels()
            .get("kubevirt.io/schedulable")
            .is_none_or(|value| value != "true")
    }) {
        let fix = format!(
            "{kubectl} get pods -l kubevirt.io=virt-handler --field-selector spec.nodeName={}",
            node.name_any()
        );
        problems.push(fail(
            format!("virt-handler is not ready on {}", node.name_any()),
            fix,
        ));
    }
    Ok(problems)
}

fn permitted_devices(snapshot: &Snapshot) -> Checked {
    let kubevirt = resource(snapshot)?;
    let devices = snapshot.devices();
    let mut offered = BTreeMap::new();
    for (name, _) in snapshot
        .passthrough_nodes()?
        .into_iter()
        .flat_map(|node| NodeFacts::of(node).capacity)
        .filter(|(_, count)| *count > 0)
    {
        match classify(&name, &devices) {
            Resource::Gpu(model) => offered.insert(name, model.pci_ids.first().cloned()),
            _ if is_switch(&name) => {
                offered.insert(name.clone(), crate::gpu::model::switch_id(&name))
            }
            _ => None,
        };
    }
    let configuration = &kubevirt["spec"]["configuration"];
    let list = items(configuration, "/permittedHostDevices/pciHostDevices");
    let mut problems = Vec::new();
    let gates = items(configuration, "/developerConfiguration/featureGates");
    if offered.keys().any(|name| is_switch(name)) && !gates.contains(&json!("HostDevices")) {
        let gates = json!({"configuration": {"developerConfiguration": {"featureGates": ([gates, &[json!("HostDevices")]].concat())}}});
        problems.push(warn(
            "whole nodes get no NVSwitches, since KubeVirt's HostDevices gate is off",
            fix(kubevirt, gates, None),
        ));
    }
    // Without the list, KubeVirt permits anything.
    let is_right = |name: &String| {
        list.iter().any(|entry| {
            entry["resourceName"] == **name && entry["externalResourceProvider"] == true
        })
    };
    offered.retain(|name, _| !configuration["permittedHostDevices"].is_null() && !is_right(name));
    if offered.is_empty() {
        return Ok(problems);
    }
    let entries = |selector: &str| {
        let kept = list
            .iter()
            .filter(|entry| !offered.contains_key(text(entry, "/resourceName")));
        let kept = kept.map(|entry| {
            (
                text(entry, "/resourceName"),
                text(entry, "/pciVendorSelector").into(),
                entry["externalResourceProvider"] == true,
            )
        });
        let new = offered.iter().map(|(name, id)| {
            (
                name.as_str(),
                id.as_deref().unwrap_or("vendor:device").to_uppercase(),
                true,
            )
        });
        kept.chain(new).map(|(name, id, external): (_, String, _)| json!({selector: id, "resourceName": name, "externalResourceProvider": external})).collect::<Value>()
    };
    let how = match text(kubevirt, "/metadata/namespace") {
        "cozy-kubevirt" => format!(
            "set Cozystack's platform value gpu.permittedHostDevices to {}",
            json!({"pciHostDevices": entries("pciVendorSelector")})
        ),
        _ => fix(
            kubevirt,
            json!({"configuration": {"permittedHostDevices": {"pciHostDevices": entries("pciVendorSelector")}}}),
            Some(json!({"permittedHostDevices": {"pciHostDevices": entries("pciDeviceSelector")}})),
        ),
    };
    let cause = format!(
        "permittedHostDevices lacks these, or their externalResourceProvider: {}",
        crate::text::listed(offered.keys())
    );
    problems.push(if offered.keys().all(|name| is_switch(name)) {
        warn(cause, how)
    } else {
        fail(cause, how)
    });
    Ok(problems)
}

fn audio_functions(snapshot: &Snapshot) -> Checked {
    let is_old = snapshot.all("daemonsets")?.iter().any(|set| {
        text(set, "/metadata/name") == "nvidia-sandbox-device-plugin-daemonset"
            && text(set, "/spec/template/spec/containers/0/image").contains(":v1.5.")
    });
    let mut resources = snapshot
        .passthrough_nodes()?
        .into_iter()
        .flat_map(|node| NodeFacts::of(node).capacity);
    if !is_old || !resources.any(|(name, count)| count > 0 && name.contains("AUDIO")) {
        return Ok(Vec::new());
    }
    let fix = snapshot
        .policy()?
        .fix(&json!({"sandboxDevicePlugin": {"version": "v1.6.0"}}));
    Ok(vec![fail(
        "with device plugin v1.5, an audio function can take a GPU's place in a VM with several",
        fix,
    )])
}

fn image_volume(snapshot: &Snapshot) -> Checked {
    let kubevirt = resource(snapshot)?;
    let gates = |list: &str| {
        items(
            kubevirt,
            &format!("/spec/configuration/developerConfiguration/{list}"),
        )
    };
    let is_on = gates("featureGates").contains(&json!("ImageVolume"))
        || minor(text(kubevirt, "/status/observedKubeVirtVersion")) >= 9;
    if !is_on
        || gates("disabledFeatureGates").contains(&json!("ImageVolume"))
        || minor(&snapshot.version) >= 35
    {
        return Ok(Vec::new());
    }
    let disabled = [gates("disabledFeatureGates"), &[json!("ImageVolume")]].concat();
    let enabled: Vec<_> = gates("featureGates")
        .iter()
        .filter(|gate| *gate != "ImageVolume")
        .collect();
    Ok(vec![fail(
        format!(
            "KubeVirt uses image volumes, which Kubernetes {} drops unless you have turned its own gate on",
            snapshot.version
        ),
        fix(
            kubevirt,
            json!({"configuration": {"developerConfiguration": {"featureGates": enabled, "disabledFeatureGates": disabled}}}),
            None,
        ),
    )])
}

fn overcommit(snapshot: &Snapshot) -> Checked {
    let kubevirt = resource(snapshot)?;
    let percent = kubevirt
        .pointer("/spec/configuration/developerConfiguration/memoryOvercommit")
        .and_then(Value::as_u64)
        .filter(|&percent| percent > 100);
    let how = fix(
        kubevirt,
        json!({"configuration": {"developerConfiguration": {"memoryOvercommit": 100}}}),
        Some(json!({"higherWorkloadDensity": {"memoryOvercommitPercentage": 100}})),
    );
    Ok(percent.map(|percent| warn(format!("memory is overcommitted to {percent}%, so other VMs on a pool's nodes can starve guests, whose own is pinned"), how)).into_iter().collect())
}

fn pod_security(snapshot: &Snapshot) -> Checked {
    let has_a_profile = resource(snapshot)?
        .pointer("/spec/configuration/seccompConfiguration/virtualMachineInstanceProfile")
        .is_some();
    namespaces_above(
        snapshot,
        "kubevirt",
        if has_a_profile { &[] } else { &["restricted"] },
        "baseline",
    )
}

/// From KubeVirt 1.9 on, it needs no gate.
fn expand_disks(snapshot: &Snapshot) -> Checked {
    let kubevirt = resource(snapshot)?;
    let gates = items(
        kubevirt,
        "/spec/configuration/developerConfiguration/featureGates",
    );
    if minor(text(kubevirt, "/status/observedKubeVirtVersion")) >= 9
        || gates.contains(&json!("ExpandDisks"))
    {
        return Ok(Vec::new());
    }
    let gates = [gates, &[json!("ExpandDisks")]].concat();
    Ok(vec![warn(
        "workspaces cannot grow, since this KubeVirt has its ExpandDisks gate off",
        fix(
            kubevirt,
            json!({"configuration": {"developerConfiguration": {"featureGates": gates}}}),
            None,
        ),
    )])
}

fn helper_containers(snapshot: &Snapshot) -> Checked {
    let kubevirt = resource(snapshot)?;
    if !items(kubevirt, "/spec/configuration/supportContainerResources").is_empty() {
        return Ok(Vec::new());
    }
    let mut problems = Vec::new();
    for namespace in snapshot
        .pools_in("kubevirt")?
        .iter()
        .flat_map(|pool| &pool.spec.namespaces)
    {
        let limits = snapshot.namespace_limits(namespace)?;
        let mut ranges = HELPER_REQUESTS
            .iter()
            .filter_map(|&(resource, request)| limits.minimum_above(resource, request));
        problems.extend(ranges.next().map(|range| {
            fail(
                format!("the LimitRange {namespace}/{range} has a minimum above what KubeVirt's helper containers request, and so refuses every guest"),
                format!("kubectl -n {namespace} edit limitrange {range}  # remove min, or set supportContainerResources in KubeVirt"),
            )
        }));
    }
    Ok(problems)
}
