//! Pools of vGPU slices, and pools with DRA.

use super::*;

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
    let mut two_pools = cluster["sandboxpools"].as_array().unwrap().clone();
    two_pools.push(json!({"metadata": {"name": "plain"}, "spec": {"runtime": "KubeVirt"}}));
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
            (
                "operator",
                json!({"sandboxpools": two_pools, "clusterpolicies": []}),
                "the pool plain gets no GPUs",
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
