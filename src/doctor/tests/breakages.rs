//! Ways to break a healthy cluster.

use super::*;

/// The check, what breaks the cluster, and words of the cause or the fix.
pub fn breakages() -> Vec<(&'static str, Value, &'static str)> {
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
