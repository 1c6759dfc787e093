//! What a pool with `vgpu.enabled` needs. NVIDIA's plugin offers mediated slices, and KubeVirt itself those of SR-IOV.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::snapshot::{Snapshot, Unseen, items, text};
use super::{Check, Checked, fail, kubevirt, warn};
use crate::api::SandboxPool;
use crate::gpu::holders::is_operand;
use crate::gpu::operator::{DEPLOY_LABEL, VGPU, WORKLOAD_LABEL, workload};
use crate::gpu::vgpu;
use crate::runtime::cluster::facts::NodeFacts;

pub const CHECKS: &[Check] = &[
    ("vgpu-manager", manager),
    ("vgpu-slices", slices),
    ("vgpu-permitted", permitted),
    ("vgpu-guests", guests),
];

fn pools(snapshot: &Snapshot) -> Result<Vec<SandboxPool>, Unseen> {
    let mut pools = snapshot.pools()?;
    pools.retain(|pool| pool.spec.vgpu.enabled);
    Ok(pools)
}

fn nodes(snapshot: &Snapshot) -> Result<Vec<Node>, Unseen> {
    let workloads = snapshot.policy().ok().map(|policy| policy.workloads);
    let mut nodes = snapshot.gpu_nodes()?;
    nodes.retain(|node| workload(workloads.as_ref(), node.labels()) == VGPU);
    Ok(nodes)
}

/// The resource names of the slices that it has.
fn offered(node: &Node, pools: &[SandboxPool]) -> Vec<String> {
    let is_slice = |resource: &str| {
        pools
            .iter()
            .any(|pool| vgpu::identify(resource, &pool.spec.vgpu).is_some())
    };
    let capacity = NodeFacts::of(node.clone()).capacity.into_iter();
    capacity
        .filter(|(resource, count)| *count > 0 && is_slice(resource))
        .map(|(resource, _)| resource)
        .collect()
}

fn manager(snapshot: &Snapshot) -> Checked {
    let policy = snapshot.policy()?;
    let is_running = |pod: &Pod| {
        pod.status
            .as_ref()
            .is_some_and(|status| status.phase.as_deref() == Some("Running"))
    };
    let mut problems = Vec::new();
    for node in nodes(snapshot)? {
        let name = node.name_any();
        let is_on_the_host = node
            .labels()
            .get(&format!("{DEPLOY_LABEL}vgpu-manager"))
            .is_some_and(|how| how == "pre-installed");
        let pods = snapshot.pods_on(&node)?;
        let has_pod = pods
            .iter()
            .any(|pod| is_operand(pod, "nvidia-vgpu-manager-daemonset") && is_running(pod));
        // Slices show that the host has one of its own.
        if is_on_the_host
            || has_pod
            || policy.spec["vgpuManager"]["enabled"] != true
                && !offered(&node, &pools(snapshot)?).is_empty()
        {
            continue;
        }
        let fix = match policy.spec["vgpuManager"]["enabled"] == true {
            true => format!("kubectl -n {} get pods --field-selector spec.nodeName={name}", policy.namespace),
            false => format!(
                "build the manager's image from NVIDIA's licensed package, then\n{}",
                policy.fix(&json!({"vgpuManager": {"enabled": true, "repository": "REPOSITORY", "image": "vgpu-manager", "version": "VERSION"}}))
            ),
        };
        problems.push(fail(format!("no vGPU manager runs on {name}"), fix));
    }
    Ok(problems)
}

fn slices(snapshot: &Snapshot) -> Checked {
    let nodes = nodes(snapshot)?;
    let pools = pools(snapshot)?;
    if nodes.is_empty() {
        let fix =
            format!("drain one, then\nkubectl label node NODE --overwrite {WORKLOAD_LABEL}={VGPU}");
        return Ok(vec![warn("no node is in vGPU mode", fix)]);
    }
    let policy = snapshot.policy()?;
    let by_hand = "on cards without mediated devices, such as the L40S and H100, write a type to each virtual function's \
                   nvidia/current_vgpu_type at every boot, and permit their PCI id in KubeVirt";
    let judge = |node: &Node| {
        let name = node.name_any();
        let has_failed = node
            .labels()
            .get("nvidia.com/vgpu.config.state")
            .is_some_and(|state| state == "failed");
        if !policy.has("vgpuDeviceManager") {
            let turn_on = policy.fix(&json!({"vgpuDeviceManager": {"enabled": true}}));
            fail(
                format!(
                    "{name} has no slices, since nothing makes them: the vGPU device manager is off"
                ),
                format!("{turn_on}\n{by_hand}"),
            )
        } else if has_failed {
            fail(
                format!(
                    "{name} has no slices, since the vGPU device manager has failed to make them"
                ),
                format!(
                    "kubectl -n {} logs -l app=nvidia-vgpu-device-manager\n{by_hand}",
                    policy.namespace
                ),
            )
        } else {
            fail(
                format!("{name} offers no slice that a pool knows"),
                format!(
                    "if it has some under another name, add that to the pool's vgpu.profiles\n{by_hand}"
                ),
            )
        }
    };
    Ok(nodes
        .iter()
        .filter(|node| offered(node, &pools).is_empty())
        .map(judge)
        .collect())
}

fn permitted(snapshot: &Snapshot) -> Checked {
    let installation = kubevirt::resource(snapshot)?;
    let configuration = &installation["spec"]["configuration"];
    let pools = pools(snapshot)?;
    let offered = BTreeSet::from_iter(
        nodes(snapshot)?
            .iter()
            .flat_map(|node| offered(node, &pools)),
    );
    let mediated = items(configuration, "/permittedHostDevices/mediatedDevices");
    let by_pci_id = items(configuration, "/permittedHostDevices/pciHostDevices");
    let is_external = |entry: &Value| entry["externalResourceProvider"] == true;
    let mut problems = Vec::new();

    let is_of_the_plugin = |name: &&String| name.contains("/NVIDIA_") || name.contains("/GRID_");
    let is_permitted = |name: &String| {
        let is_named = |entry: &&Value| entry["resourceName"] == *name;
        mediated.iter().filter(is_named).any(is_external)
            || by_pci_id
                .iter()
                .filter(is_named)
                .any(|entry| !is_external(entry))
    };
    let lacking = Vec::from_iter(
        offered
            .iter()
            .filter(is_of_the_plugin)
            .filter(|name| !is_permitted(name)),
    );
    // Without the list, KubeVirt permits anything.
    if !lacking.is_empty() && !configuration["permittedHostDevices"].is_null() {
        let entry = |name: &&String| {
            let selector = name.trim_start_matches("nvidia.com/").replacen('_', " ", 1);
            json!({"mdevNameSelector": selector, "resourceName": name, "externalResourceProvider": true})
        };
        let kept = mediated
            .iter()
            .filter(|entry| lacking.iter().all(|name| entry["resourceName"] != **name));
        let list = json!({"permittedHostDevices": {"mediatedDevices": Value::from_iter(kept.cloned().chain(lacking.iter().map(entry)))}});
        problems.push(fail(
            format!(
                "permittedHostDevices lacks these, or their externalResourceProvider: {}",
                crate::text::listed(&lacking)
            ),
            kubevirt::fix(installation, json!({"configuration": list}), None),
        ));
    }

    let is_slice = |name: &str| {
        pools
            .iter()
            .any(|pool| vgpu::identify(name, &pool.spec.vgpu).is_some())
    };
    for entry in by_pci_id.iter().filter(|entry| is_external(entry)) {
        let name = text(entry, "/resourceName");
        if is_slice(name) && !offered.contains(name) {
            problems.push(fail(
                format!("nothing offers {name}: its entry leaves that to a plugin, but only KubeVirt v1.9 or later offers the slices of SR-IOV"),
                "remove externalResourceProvider from that entry of permittedHostDevices.pciHostDevices",
            ));
        }
    }

    let leaves_them_alone = configuration["mediatedDevicesConfiguration"]["enabled"] == false
        || items(configuration, "/developerConfiguration/featureGates")
            .contains(&json!("DisableMDEVConfiguration"));
    if offered.iter().any(|name| is_of_the_plugin(&name)) && !leaves_them_alone {
        let fields = json!({"configuration": {"mediatedDevicesConfiguration": {"enabled": false}}});
        problems.push(fail(
            "KubeVirt would remove the mediated devices that the GPU Operator makes",
            kubevirt::fix(installation, fields, None),
        ));
    }
    Ok(problems)
}

fn guests(snapshot: &Snapshot) -> Checked {
    let mut problems = Vec::new();
    for pool in pools(snapshot)? {
        let name = pool.name_any();
        let terms = &pool.spec.vgpu;
        if !snapshot
            .has_vgpu_token
            .get(&name)
            .cloned()
            .unwrap_or(Ok(false))?
        {
            let secret = Some(&*terms.license_secret_ref.name).filter(|secret| !secret.is_empty());
            let secret = secret.unwrap_or("vgpu-licence");
            problems.push(fail(
                format!("pool {name} has no licence token, so its slices slow down soon after they start"),
                format!(
                    "kubectl -n {} create secret generic {secret} --from-file=token=FILE.tok  # and have vgpu.licenseSecretRef name it",
                    pool.home_namespace()
                ),
            ));
        }
        if terms.driver_url.is_empty() {
            problems.push(warn(
                format!("pool {name} installs no vGPU driver, so only an image that has one can use a slice"),
                "set its vgpu.driverUrl to the guest driver's .run file, of the release that its hosts have",
            ));
        }
    }
    Ok(problems)
}
