//! For every check, a cluster that passes and one that trips it.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::machine::Machine;
use super::*;
use crate::api::{GpuNodeStatus, Size, Time};
use crate::model::finding::{Outcome, render};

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

/// The check, what breaks the cluster, and words of the cause or the fix.
fn breakages() -> Vec<(&'static str, Value, &'static str)> {
    let failing = |operand: &str, container: &str, said: &str| {
        let init = json!({"name": container, "image": "", "imageID": "", "ready": false, "restartCount": 3, "state": {"terminated": {"exitCode": 1, "message": said}}});
        json!([{"metadata": {"name": "p", "labels": {"name": operand}}, "spec": {"nodeName": "n1", "containers": []}, "status": {"initContainerStatuses": [init]}}])
    };
    let claimant = json!([{"metadata": {"name": "train", "namespace": "system"}, "spec": {"nodeName": "n1", "containers": [], "resourceClaims": [{"name": "g", "resourceClaimName": "claim"}]}}]);
    let status = json!({"phase": "Running", "leaseId": "1", "startedAt": EARLIER, "expiresAt": EARLIER, "booking": {"from": EARLIER, "until": EARLIER}});
    let overdue = json!([{"metadata": {"name": "late"}, "spec": {"owner": "a"}, "status": status}]);
    let unlisted = "kubevirts 0 spec configuration permittedHostDevices pciHostDevices";
    let nothing = "nodes 0 status allocatable";
    let limiting = |spec: Value| json!([{"metadata": {"name": "cap", "namespace": "sandboxes"}, "spec": spec}]);
    let outdated = json!({"currentNumberScheduled": 1, "desiredNumberScheduled": 1, "numberReady": 1, "numberMisscheduled": 0});
    vec![
        (
            "namespace-limits",
            json!({"resourcequotas": limiting(json!({"hard": {"requests.cpu": "4"}}))}),
            "refuses a sandbox with 1 GPU: the ResourceQuota cap allows 4 of requests.cpu, and this needs 8",
        ),
        (
            "namespace-limits",
            json!({"limitranges": limiting(json!({"limits": [{"type": "Container", "max": {"memory": "128Gi"}}]}))}),
            "refuses a sandbox with 8 GPUs: the LimitRange cap gives a pod at most 128Gi",
        ),
        (
            "helper-containers",
            json!({"limitranges": limiting(json!({"limits": [{"type": "Container", "min": {"cpu": "100m"}}]}))}),
            "kubectl -n sandboxes edit limitrange cap",
        ),
        (
            "expand-disks",
            json!({"kubevirts 0 status observedKubeVirtVersion": "v1.8.2"}),
            r#"["ExpandDisks"]"#,
        ),
        (
            "cdi",
            json!({"cdis 0 status phase": "Deploying"}),
            "not deployed yet",
        ),
        (
            "cdi",
            json!({"cdis 0 spec workload": {}}),
            r#"patch cdi cdi --type merge -p '{"spec":{"workload":{"tolerations":[{"key":"nvidia.com/gpu","operator":"Exists"}]}}}'"#,
        ),
        (
            "cdi",
            json!({"cdis 0 spec workload": {}, "nodes 0 spec taints": []}),
            "once `glovebox node add` has tainted",
        ),
        (
            "cdi",
            json!({"cdis 0 spec workload nodeSelector role": "infra"}),
            "keeps its importer off n1",
        ),
        (
            "cdi",
            json!({"cdis 0 spec config featureGates": ["Other"]}),
            r#"["Other","HonorWaitForFirstConsumer"]"#,
        ),
        (
            "operator",
            json!({"clusterpolicies 0 status state": "notReady", "daemonsets 0 metadata namespace": "gpu-operator", "daemonsets 0 status": outdated}),
            "is expected after a change under OnDelete",
        ),
        (
            "web-login",
            json!({"pods": [
                {"metadata": {"name": "web", "annotations": {"glovebox.dev/issuer": "https://login.example.com"}}},
                {
                    "metadata": {"name": "api", "namespace": "kube-system", "labels": {"component": "kube-apiserver"}},
                    "spec": {"containers": [{"name": "c", "command": ["kube-apiserver", "--oidc-issuer-url=https://other.example.com"]}]},
                },
            ]}),
            "--oidc-issuer-url=https://login.example.com",
        ),
        ("pools", json!({"gpunodes": null}), "CRDs of gpunodes"),
        ("pools", json!({"sandboxpools": []}), "no SandboxPool"),
        (
            "pools",
            json!({"sandboxpools 0 status conditions 0 status": "False"}),
            "can take no sandbox",
        ),
        (
            "objects",
            json!({"gpunodes 0 spec mode": "Later"}),
            "kubectl edit gpunodes.glovebox.dev n1",
        ),
        (
            "controller",
            json!({"leases 0 spec renewTime": EARLIER}),
            "no controller holds",
        ),
        ("reaper", json!({"cronjobs": []}), "there is no reaper"),
        (
            "reaper",
            json!({"cronjobs 0 status lastSuccessfulTime": EARLIER}),
            "has not succeeded for 1h",
        ),
        (
            "reaper",
            json!({"cronjobs 0 spec suspend": true}),
            "suspended",
        ),
        (
            "reaper",
            json!({"sandboxes": overdue}),
            "late is past its end",
        ),
        (
            "admission-policies",
            json!({"validatingadmissionpolicybindings 0": {}}),
            "glovebox-ownership is not in force",
        ),
        (
            "agents",
            json!({"gpunodes": []}),
            "not checked between leases",
        ),
        (
            "agents",
            json!({"gpunodes 0 status reportedAt": EARLIER}),
            "gone silent on n1",
        ),
        (
            "quarantine",
            json!({"gpunodes 0 spec quarantine reason": "smoke"}),
            "new sandbox: smoke",
        ),
        (
            "storage-class",
            json!({"storageclasses": []}),
            "has no workspaces",
        ),
        (
            "storage-class",
            json!({"sandboxpools 0 spec storage className": "typo"}),
            "does not exist",
        ),
        (
            "storage-class",
            json!({"storageclasses 0 volumeBindingMode": "Immediate"}),
            "binds at once",
        ),
        (
            "operator",
            json!({"clusterpolicies": null}),
            "no ClusterPolicy",
        ),
        (
            "operator",
            json!({"clusterpolicies 0 status state": "notReady"}),
            "kubectl -n gpu-operator get pods",
        ),
        ("operator", json!({"gpuclusters": [{}]}), "DRA mode"),
        (
            "operator-mode",
            json!({"clusterpolicies 0 spec sandboxWorkloads enabled": false}),
            "kubectl patch clusterpolicy",
        ),
        (
            "operator-mode",
            json!({"clusterpolicies 0 spec sandboxWorkloads mode": "kata"}),
            "is kata, not kubevirt",
        ),
        (
            "node-labels",
            json!({"nodes 0 metadata labels nvidia.com/gpu.workload.config": "vm-pasthrough"}),
            "ignores",
        ),
        (
            "node-labels",
            json!({"nodes 0 metadata labels nvidia.com/gpu.deploy.operands": "false"}),
            "leave n1 alone",
        ),
        (
            "node-labels",
            json!({"nodes 0 metadata labels nvidia.com/gpu.present": "false"}),
            "Node Feature Discovery",
        ),
        (
            "tolerations",
            json!({"nodes 0 spec taints 0 key": "team"}),
            r#"[{"key":"nvidia.com/gpu","operator":"Exists"},{"key":"team""#,
        ),
        (
            "tolerations",
            json!({"daemonsets 1 spec template spec tolerations": []}),
            "patch kubevirt kubevirt",
        ),
        (
            "way-back",
            json!({"clusterpolicies 0 spec driver enabled": false, "clusterpolicies 0 status namespace": "cozy-gpu-operator"}),
            "your own Package",
        ),
        (
            "host-driver",
            json!({"nodes 0 metadata labels nvidia.com/gpu.deploy.driver": "pre-installed"}),
            "cannot join a pool",
        ),
        (
            "host-driver",
            json!({"pods": failing("nvidia-vfio-manager", "k8s-driver-manager", "driver is pre-installed on host")}),
            "remove its NVIDIA packages",
        ),
        (
            "conversion",
            json!({"pods": failing("nvidia-vfio-manager", "k8s-driver-manager", "failed to uninstall nvidia driver components")}),
            "glovebox node add n1",
        ),
        (
            "conversion",
            json!({"nodes 0 metadata labels nvidia.com/gpu.deploy.dcgm": "paused-for-driver-upgrade"}),
            "paused",
        ),
        ("dra-plugin", json!({"pods": claimant}), "system/train"),
        (
            "update-strategy",
            json!({"clusterpolicies 0 spec daemonsets updateStrategy": "RollingUpdate"}),
            "OnDelete",
        ),
        (
            "container-isolation",
            json!({"clusterpolicies 0 spec cdi enabled": false}),
            "DEVICE_LIST_STRATEGY",
        ),
        (
            "rke2-socket",
            json!({"nodes 0 status nodeInfo kubeletVersion": "v1.34.3+rke2r1"}),
            "/run/k3s/containerd",
        ),
        (
            "driver-proxy",
            json!({"sandboxpools 0 spec proxy secretRef name": "proxy"}),
            "HTTPS_PROXY",
        ),
        (
            "driver-proxy",
            json!({"proxies": [{"spec": {"httpsProxy": "http://p", "trustedCA": {"name": "ca"}}}]}),
            "empty CA bundle",
        ),
        (
            "vfio-binding",
            json!({nothing: {}, "pods": failing("validator", "vfio-pci-validation", "")}),
            "intel_iommu=on",
        ),
        (
            "vfio-binding",
            json!({nothing: {}, "gpunodes 0 status devices 0 driver": "nouveau"}),
            "is on \"nouveau\"",
        ),
        (
            "gpu-count",
            json!({nothing: {H100: "7"}}),
            "offers 7 of its 8",
        ),
        (
            "gpu-count",
            json!({"nodes 0 status capacity nvidia.com/3182": "8"}),
            "10de:3182",
        ),
        (
            "nvlink",
            json!({"nodes 0 status capacity nvidia.com/GH100_H100_SXM5_80GB": "8"}),
            "BIND_NVSWITCHES",
        ),
        (
            "confidential-mode",
            json!({"nodes 0 metadata labels nvidia.com/cc.mode.state": "on"}),
            "nvidia.com/cc.mode=off",
        ),
        (
            "gpu-health",
            json!({"gpunodes 0 status devices 0 responds": false}),
            "reads all ones",
        ),
        (
            "gpu-health",
            json!({"gpunodes 0 status devices 0 resetMethods": []}),
            "no way to be reset",
        ),
        (
            "iommu-groups",
            json!({"gpunodes 0 status devices 0 groupMembers 1 driver": "snd_hda_intel"}),
            "its audio function 0000:01:00.1, which is on snd_hda_intel",
        ),
        (
            "iommu-groups",
            json!({"gpunodes 0 status devices 0 groupMembers 1 address": "0000:02:00.0"}),
            "another device",
        ),
        (
            "iommu-groups",
            json!({"gpunodes 0 status acsOverride": true}),
            "pcie_acs_override",
        ),
        ("kubevirt", json!({"kubevirts": null}), "not installed"),
        (
            "kubevirt",
            json!({"nodes 0 metadata labels kubevirt.io/schedulable": "false"}),
            "virt-handler is not ready on n1",
        ),
        (
            "permitted-devices",
            json!({unlisted: []}),
            r#""pciVendorSelector":"10DE:2331""#,
        ),
        (
            "permitted-devices",
            json!({unlisted: [], "kubevirts 0 metadata namespace": "openshift-cnv"}),
            r#""pciDeviceSelector":"10DE:2331""#,
        ),
        (
            "permitted-devices",
            json!({unlisted: [{"resourceName": H100}], "kubevirts 0 metadata namespace": "cozy-kubevirt"}),
            "gpu.permittedHostDevices",
        ),
        (
            "audio-functions",
            json!({"nodes 0 status capacity nvidia.com/AD102_HIGH_DEFINITION_AUDIO_CONTROLLER": "1"}),
            "v1.6.0",
        ),
        (
            "image-volume",
            json!({"kubevirts 0 spec configuration developerConfiguration": {}}),
            "disabledFeatureGates",
        ),
        (
            "overcommit",
            json!({"kubevirts 0 spec configuration developerConfiguration memoryOvercommit": 150}),
            "150%",
        ),
        (
            "pod-security",
            json!({"namespaces 0 metadata labels pod-security.kubernetes.io/enforce": "restricted"}),
            "enforce=baseline",
        ),
        ("cdi", json!({"cdis": null}), "there is no CDI"),
        (
            "runtime-class",
            json!({"runtimeclasses": []}),
            "does not exist",
        ),
        (
            "runtime-class",
            json!({"runtimeclasses 0 scheduling nodeSelector nvidia.com/cc.ready.state": "false"}),
            "nvidia.com/cc.mode=off",
        ),
        (
            "runtime-class",
            json!({"nodes 0 status runtimeHandlers 0 name": "runc"}),
            "has no handler kata",
        ),
        (
            "kata-version",
            json!({"runtimeclasses 0 metadata annotations katacontainers.io/kata-version": "4.0.0"}),
            "FAIL  kata-version  the RuntimeClass kata-qemu-nvidia-gpu runs Kata 4.0.0",
        ),
        (
            "network-policy",
            json!({"sandboxpools 0 status network enforcement": "Unenforced"}),
            "FAIL  network-policy  NetworkPolicies are not enforced on n1",
        ),
        (
            "network-policy",
            json!({"sandboxpools 0 status network enforcement": "Unenforced", "sandboxpools 0 spec network unenforced": "Allow"}),
            "WARN  network-policy  NetworkPolicies are not enforced on n1",
        ),
        (
            "network-policy",
            json!({"sandboxpools 0 status network enforcement": "Unknown", "sandboxpools 0 status network error": "its pod was deleted"}),
            "WARN  network-policy  pool default cannot probe",
        ),
        (
            "kata-version",
            json!({"runtimeclasses 0 metadata annotations": {}}),
            "needs 4.1.0 or later",
        ),
        (
            "kata-arguments",
            json!({"runtimeclasses 0 handler": "kata-qemu-nvidia-gpu-runtime-rs"}),
            "shims.qemu-nvidia-gpu-runtime-rs.allowedHypervisorAnnotations",
        ),
        (
            "kata-timeout",
            json!({"kubelets 0 kubeletconfig runtimeRequestTimeout": "2m0s"}),
            "runtimeRequestTimeout: 20m",
        ),
        (
            "nvlink",
            json!({"sandboxpools 0 status nodes 0 gpus 0 model": "H100 SXM5 80GB"}),
            "BIND_NVSWITCHES",
        ),
        (
            "kata-gate",
            json!({"sandboxpools 0 spec kata": {}}),
            "gateImage",
        ),
        (
            "kata-kubelet",
            json!({"nodes 0 status nodeInfo kubeletVersion": "v1.33.1"}),
            "KubeletPodResourcesGet",
        ),
        (
            "large-guests",
            json!({"nodes 0 status nodeInfo kernelVersion": "6.8.0-51-generic"}),
            "Linux before 6.15",
        ),
        (
            "kata-pod-security",
            json!({"namespaces 0 metadata labels pod-security.kubernetes.io/enforce": "baseline"}),
            "enforce=privileged",
        ),
    ]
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

#[test]
fn every_check_of_one_machine_passes_and_trips() {
    let report: GpuNodeStatus = serde_json::from_value(report()).unwrap();
    let healthy = Machine {
        has_iommu: true,
        report,
        memory: Size::gibibytes(64),
        ..Machine::default()
    };
    assert!(
        healthy
            .examine()
            .iter()
            .all(|finding| finding.outcome == Outcome::Pass)
    );
    let breakages: [fn(&mut Machine); 9] = [
        |machine| {
            machine
                .missing
                .push(("no QEMU".into(), "install it".into()))
        },
        |machine| machine.without_kvm = Some("no KVM"),
        |machine| machine.has_iommu = false,
        |machine| machine.report.devices[0].driver = "nvidia".into(),
        |machine| machine.report.devices[0].group_members[1].driver = "snd_hda_intel".into(),
        |machine| machine.report.devices[0].responds = false,
        |machine| machine.closed_groups.push("/dev/vfio/1".into()),
        |machine| machine.memlock = Some(Size(8)),
        |machine| machine.qemu_version = "7.2.0".into(),
    ];
    for (index, passed) in healthy.examine().iter().enumerate() {
        let mut machine = healthy.clone();
        breakages[index](&mut machine);
        let tripped: Vec<_> = machine
            .examine()
            .into_iter()
            .filter(|finding| finding.outcome != Outcome::Pass)
            .map(|finding| finding.check)
            .collect();
        assert_eq!(tripped, [passed.check]);
    }
}

/// Each edit of `cluster`, which passes, has its check say those words.
fn check_edits(cluster: Value, has_token: bool, breakages: &[(&str, Value, &str)]) {
    let examined = |cluster: &Value, has_token| {
        examine(&Snapshot {
            has_vgpu_token: [("default".into(), Ok(has_token))].into(),
            ..snapshot(cluster)
        })
    };
    let findings = examined(&cluster, true);
    assert!(
        findings.iter().all(|finding| finding.fix.is_empty()),
        "{}",
        render(&findings)
    );
    for (check, edits, saying) in breakages {
        let mut findings = examined(&edited(cluster.clone(), edits), has_token);
        findings.retain(|finding| finding.check == *check && !finding.fix.is_empty());
        assert!(
            render(&findings).contains(saying),
            "{check} {edits}: {}",
            render(&findings)
        );
    }
}

#[test]
fn a_pool_with_slices_needs_a_manager_slices_permission_and_a_token() {
    let slice = "nvidia.com/NVIDIA_A10-12Q";
    let permitted = "kubevirts 0 spec configuration permittedHostDevices";
    let manager = json!({"metadata": {"name": "m", "labels": {"app": "nvidia-vgpu-manager-daemonset"}}, "spec": {"nodeName": "n1", "containers": []}, "status": {"phase": "Running"}});
    let cluster = edited(
        healthy("KubeVirt"),
        &json!({
            "sandboxpools 0 spec vgpu": {"enabled": true, "driverUrl": "http://files.test/grid.run"},
            "nodes 0 metadata labels nvidia.com/gpu.workload.config": "vm-vgpu",
            "nodes 0 status capacity": {slice: "2"},
            "clusterpolicies 0 spec vgpuManager enabled": true,
            "pods": [manager],
            permitted: {"mediatedDevices": [{"resourceName": slice, "externalResourceProvider": true}]},
            "kubevirts 0 spec configuration mediatedDevicesConfiguration enabled": false,
        }),
    );
    let of_sr_iov = json!({"pciHostDevices": [{"resourceName": "nvidia.com/L40S-24Q", "externalResourceProvider": true}]});
    check_edits(
        cluster,
        false,
        &[
            (
                "vgpu-manager",
                json!({"pods": []}),
                "no vGPU manager runs on n1",
            ),
            (
                "vgpu-slices",
                json!({"nodes 0 status capacity": {}, "clusterpolicies 0 spec vgpuDeviceManager enabled": false}),
                "nothing makes them",
            ),
            (
                "vgpu-permitted",
                json!({permitted: {"mediatedDevices": []}}),
                r#""mdevNameSelector":"NVIDIA A10-12Q""#,
            ),
            (
                "vgpu-permitted",
                json!({permitted: of_sr_iov}),
                "nothing offers nvidia.com/L40S-24Q",
            ),
            (
                "vgpu-permitted",
                json!({"kubevirts 0 spec configuration mediatedDevicesConfiguration": null}),
                "would remove",
            ),
            ("vgpu-guests", json!({}), "--from-file=token="),
            (
                "vgpu-guests",
                json!({"sandboxpools 0 spec vgpu driverUrl": ""}),
                "installs no vGPU driver",
            ),
        ],
    );
}

#[test]
fn a_pool_with_dra_needs_its_api_gate_class_and_cards_and_no_cluster_policy() {
    let attributes = json!({
        "type": {"string": "vfio"}, "vendorID": {"string": "0x10de"}, "deviceID": {"string": "0x2330"},
        "resource.kubernetes.io/pciBusID": {"string": "0000:01:00.0"},
    });
    let cluster = edited(
        healthy("KubeVirt"),
        &json!({
            "sandboxpools 0 spec allocation": "DRA",
            "clusterpolicies": null,
            "gpuclusters": [{}],
            "deviceclasses": [{"metadata": {"name": "vfio.gpu.nvidia.com"}}],
            "resourceslices": [{"spec": {"driver": "gpu.nvidia.com", "devices": [{"attributes": attributes}]}}],
        }),
    );
    let disabled = "kubevirts 0 spec configuration developerConfiguration disabledFeatureGates";
    check_edits(
        cluster,
        true,
        &[
            (
                "dra-api",
                json!({"deviceclasses": null}),
                "does not serve resource.k8s.io/v1",
            ),
            (
                "dra-gate",
                json!({disabled: ["GPUsWithDRA"]}),
                r#""featureGates":["GPUsWithDRA"]"#,
            ),
            ("dra-class", json!({"deviceclasses": []}), "no DeviceClass"),
            (
                "dra-cards",
                json!({"resourceslices": []}),
                "PassthroughSupport",
            ),
        ],
    );
}
