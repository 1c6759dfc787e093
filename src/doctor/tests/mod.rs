//! For every check, a cluster that passes and one that trips it.

mod breakages;
mod one_machine;
mod supplies;

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::*;
use crate::api::Time;
use crate::model::finding::{Outcome, render};
use breakages::breakages;

const H100: &str = "nvidia.com/GH100_H100_PCIE";
const NOW: &str = "2027-01-04T09:00:00Z";
const EARLIER: &str = "2027-01-04T08:00:00Z";

fn report() -> Value {
    let members = json!([{"address": "0000:00:01.0", "class": "0604", "driver": "pcieport"}, {"address": "0000:01:00.1", "class": "0403", "driver": "vfio-pci"}]);
    let gpu = json!({"address": "0000:01:00.0", "driver": "vfio-pci", "iommuGroup": "1", "groupMembers": members, "responds": true, "resetMethods": ["flr"]});
    json!({"reportedAt": NOW, "devices": [gpu]})
}

/// By plural.
fn healthy(runtime: &str) -> Value {
    let named = |name: &str| json!({"name": name, "namespace": "system"});
    let labels = json!({"nvidia.com/gpu.present": "true", "nvidia.com/gpu.workload.config": "vm-passthrough", "kubevirt.io/schedulable": "true", "kata": "true"});
    let status = json!({"capacity": {H100: "8"}, "allocatable": {H100: "8"}, "nodeInfo": {"kubeletVersion": "v1.34.3"}, "runtimeHandlers": [{"name": "kata"}]});
    let set = |name: &str| {
        let pod = json!({"containers": [{"name": "c", "image": "plugin:v1.5.0"}], "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}]});
        json!({"metadata": named(name), "spec": {"selector": {}, "template": {"spec": pod}}})
    };
    let mut policy = json!({
        "sandboxWorkloads": {"enabled": true, "mode": runtime.to_lowercase()},
        "daemonsets": {"updateStrategy": "OnDelete"},
        "cdi": {"enabled": true},
    });
    for part in [
        "dcgm",
        "dcgmExporter",
        "devicePlugin",
        "driver",
        "gfd",
        "nodeStatusExporter",
        "operator",
        "toolkit",
    ] {
        policy[part] = json!({});
    }
    let permitted = json!({"pciHostDevices": [{"pciVendorSelector": "10DE:2331", "resourceName": H100, "externalResourceProvider": true}]});
    let configuration = json!({"permittedHostDevices": permitted, "developerConfiguration": {"disabledFeatureGates": ["ImageVolume"]}});
    let cdi = json!({"config": {"featureGates": ["HonorWaitForFirstConsumer"]}, "workload": {"tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}]}});
    let node = json!({"name": "n1", "milliCpus": 128_000, "memory": "1Ti", "gpus": [{"resource": H100, "total": 8, "offered": 8}]});
    let pool_status = json!({"network": {"enforcement": "Enforced", "node": "n1", "probedAt": NOW}, "nodes": [node], "models": [{"resource": H100}], "overhead": {"milliCpusPerCpu": 1000}, "conditions": [{"type": "Ready", "status": "True", "reason": "", "message": "", "lastTransitionTime": NOW}]});
    json!({
        "nodes": [{"metadata": {"name": "n1", "labels": labels}, "spec": {"taints": [{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]}, "status": status}],
        "pods": [],
        "namespaces": [{"metadata": {"name": "sandboxes", "labels": {}}}],
        "daemonsets": (["nvidia-sandbox-device-plugin-daemonset", "virt-handler"].map(set)),
        "cronjobs": [{"metadata": named("glovebox-reaper"), "status": {"lastSuccessfulTime": NOW}}],
        "leases": [{"metadata": named("glovebox-controller"), "spec": {"holderIdentity": "one", "renewTime": NOW}}],
        "validatingadmissionpolicybindings": (["ownership", "orders", "maintenance", "user-data", "gpu-pods", "gpu-vms", "sandbox-vms", "agent"].map(|name| json!({"metadata": {"name": format!("glovebox-{name}")}}))),
        "storageclasses": [{"metadata": {"name": "fast", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}, "volumeBindingMode": "WaitForFirstConsumer"}],
        "kubelets": [{"node": "n1", "kubeletconfig": {"runtimeRequestTimeout": "20m0s"}}],
        "runtimeclasses": [{"metadata": {"name": "kata-qemu-nvidia-gpu", "annotations": {"katacontainers.io/kata-version": "4.1.0"}}, "handler": "kata", "scheduling": {"nodeSelector": {"kata": "true"}}}],
        "resourceclaims": [{"metadata": named("claim"), "status": {"allocation": {"devices": {"results": [{"driver": "gpu.nvidia.com"}]}}}}],
        "clusterpolicies": [{"metadata": {"name": "cluster-policy"}, "spec": policy, "status": {"state": "ready", "namespace": "gpu-operator"}}],
        "kubevirts": [{"metadata": named("kubevirt"), "spec": {"configuration": configuration}, "status": {"phase": "Deployed", "observedKubeVirtVersion": "v1.9.0"}}],
        "cdis": [{"metadata": {"name": "cdi"}, "spec": cdi, "status": {"phase": "Deployed"}}],
        "sandboxpools": [{"metadata": {"name": "default"}, "spec": {"runtime": runtime, "kata": {"gateImage": "ours"}}, "status": pool_status}],
        "gpunodes": [{"metadata": {"name": "n1"}, "spec": {}, "status": report()}],
        "sandboxes": [],
    })
}

/// Sets the value at a path whose parts are separated by blanks. Null removes a kind.
fn edited(mut cluster: Value, edits: &Value) -> Value {
    for (path, value) in edits.as_object().unwrap() {
        *path
            .split(' ')
            .fold(&mut cluster, |at, part| match part.parse::<usize>() {
                Ok(index) => &mut at[index],
                Err(_) => &mut at[part],
            }) = value.clone();
    }
    cluster
}

fn snapshot(cluster: &Value) -> Snapshot {
    let lists = cluster
        .as_object()
        .unwrap()
        .iter()
        .filter_map(|(plural, list)| Some((plural.clone(), Ok(list.as_array()?.clone()))));
    Snapshot {
        lists: lists.collect(),
        version: "v1.34.3".into(),
        now: NOW.parse::<Time>().unwrap(),
        ..Snapshot::default()
    }
}

fn broken(check: &str, edits: &Value) -> Value {
    edited(
        healthy(if kata::CHECKS.iter().any(|(name, _)| *name == check) {
            "Kata"
        } else {
            "KubeVirt"
        }),
        edits,
    )
}

#[test]
fn every_check_passes_on_a_healthy_cluster_and_trips_on_a_broken_one() {
    let mut untested = BTreeSet::new();
    for runtime in ["KubeVirt", "Kata"] {
        let findings = examine(&snapshot(&healthy(runtime)));
        assert!(
            findings
                .iter()
                .all(|finding| finding.outcome == Outcome::Pass),
            "{}",
            render(&findings)
        );
        untested.extend(findings.iter().map(|finding| finding.check));
    }
    for (check, edits, saying) in breakages() {
        let mut findings = examine(&snapshot(&broken(check, &edits)));
        findings.retain(|finding| finding.check == check && !finding.fix.is_empty());
        assert!(
            render(&findings).contains(saying),
            "{check} {edits}: {}",
            render(&findings)
        );
        untested.remove(check);
    }
    assert_eq!(untested, BTreeSet::new());
}

#[test]
fn the_policies_of_these_tests_and_of_our_fixes_pass_nvidias_schema() {
    let Some(file) = crate::shared::shared(
        "nvidia/nvidia.com_clusterpolicies.yaml",
        "the ClusterPolicy's schema",
    ) else {
        return;
    };
    let crd = std::fs::read_to_string(file).unwrap();
    /// Fields that the schema lacks would be dropped without a word.
    fn check(value: &Value, schema: &Value, path: &str) {
        assert!(
            schema.is_object()
                && schema["enum"]
                    .as_array()
                    .is_none_or(|allowed| allowed.contains(value)),
            "{path}"
        );
        match value {
            Value::Object(fields) => fields.iter().for_each(|(name, field)| {
                check(
                    field,
                    &schema["properties"][name],
                    &format!("{path}.{name}"),
                )
            }),
            Value::Array(all) => all
                .iter()
                .for_each(|item| check(item, &schema["items"], path)),
            other => {
                assert_eq!(
                    schema["type"],
                    if other.is_boolean() {
                        "boolean"
                    } else {
                        "string"
                    },
                    "{path}"
                )
            }
        }
    }
    let crd: Value = serde_saphyr::from_str(&crd).unwrap();
    let schema = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
    for (name, edits, _) in breakages() {
        let cluster = broken(name, &edits);
        cluster["clusterpolicies"]
            .get(0)
            .inspect(|policy| check(&policy["spec"], schema, name));
        for finding in examine(&snapshot(&cluster))
            .iter()
            .filter(|finding| finding.fix.contains("patch clusterpolicy"))
        {
            check(
                &serde_json::from_str::<Value>(finding.fix.split('\'').nth(1).unwrap()).unwrap()["spec"],
                schema,
                finding.check,
            );
        }
    }
}

#[test]
fn a_fix_keeps_the_variables_that_are_set_and_another_storage_driver_is_only_a_warning() {
    let edits = json!({
        "clusterpolicies 0 spec cdi enabled": false,
        "clusterpolicies 0 spec toolkit env": [{"name": "THEIR_OWN", "value": "1"}],
        "daemonsets 1 metadata name": "ceph-csi-node",
        "daemonsets 1 spec template spec tolerations": [],
    });
    let findings = examine(&snapshot(&edited(healthy("KubeVirt"), &edits)));
    let of = |check| {
        findings
            .iter()
            .find(|finding| finding.check == check)
            .unwrap()
    };
    assert!(
        of("container-isolation").fix.contains("THEIR_OWN"),
        "{}",
        render(&findings)
    );
    assert_eq!(of("tolerations").outcome, Outcome::Warn);
}

#[test]
fn a_check_that_may_not_be_made_is_skipped() {
    let mut snapshot = snapshot(&healthy("KubeVirt"));
    snapshot
        .lists
        .insert("nodes".into(), Err(Unseen("you may not list nodes".into())));
    let findings = examine(&snapshot);
    assert!(
        findings.contains(&Finding::skip("gpu-count", "you may not list nodes"))
            && crate::model::finding::failures(&findings) == 0
    );
}
