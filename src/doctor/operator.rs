//! NVIDIA's GPU Operator.

use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::snapshot::{Snapshot, items, text};
use super::taints::{KeptOff, kept_off};
use super::{Check, Checked, fail, warn};
use crate::api::{Allocation, ObjectKey};
use crate::gpu::holders::{self, DRA_PLUGIN_LABEL};
use crate::gpu::operator::{DEPLOY_LABEL, PASSTHROUGH, Policy, WORKLOAD_LABEL, WORKLOADS};
use crate::runtime::cluster::facts::NodeFacts;
use crate::text::listed;

pub const CHECKS: &[Check] = &[
    ("operator", operator),
    ("operator-mode", mode),
    ("node-labels", labels),
    ("tolerations", tolerations),
    ("way-back", way_back),
    ("host-driver", host_driver),
    ("conversion", conversion),
    ("dra-plugin", dra_plugin),
    ("update-strategy", update_strategy),
    ("container-isolation", container_isolation),
    ("rke2-socket", rke2_socket),
    ("driver-proxy", driver_proxy),
];
const VFIO_MANAGER: &str = "nvidia-vfio-manager";

fn label<'a>(node: &'a Node, key: &str) -> &'a str {
    node.labels().get(key).map_or("", String::as_str)
}

fn variable<'a>(spec: &'a Value, part: &str, name: &str) -> &'a str {
    items(spec, &format!("/{part}/env"))
        .iter()
        .find(|variable| variable["name"] == name)
        .map_or("", |variable| text(variable, "/value"))
}

fn operator(snapshot: &Snapshot) -> Checked {
    let has_dra_mode = !snapshot.all("gpuclusters")?.is_empty();
    snapshot.all("clusterpolicies")?;
    let (with_dra, others): (Vec<_>, Vec<_>) = snapshot
        .pools()
        .unwrap_or_default()
        .into_iter()
        .partition(|pool| pool.spec.allocation == Allocation::Dra);
    Ok(match snapshot.policy() {
        _ if has_dra_mode && !with_dra.is_empty() => others
            .iter()
            .map(|pool| {
                fail(
                    format!(
                        "the operator is in DRA mode, where the pool {} gets no GPUs",
                        pool.name_any()
                    ),
                    "set that pool's allocation to DRA too, or delete it",
                )
            })
            .collect(),
        _ if has_dra_mode => vec![fail(
            "the operator is in DRA mode, whose GPUCluster cannot stand beside a ClusterPolicy",
            "kubectl delete gpucluster gpu-cluster  # then install it as docs/install.md says",
        )],
        Err(_) => vec![fail(
            "there is no ClusterPolicy",
            "install the GPU Operator with --set sandboxWorkloads.enabled=true, as docs/install.md says",
        )],
        Ok(policy) if policy.state != "ready" && only_awaits_a_roll(snapshot, &policy)? => {
            vec![warn(
                format!(
                    "the ClusterPolicy {} is {:?} because its pods wait to be replaced, which is expected after a change under OnDelete",
                    policy.name, policy.state
                ),
                format!(
                    "on each node in turn, once no lease runs there, and on container nodes once they are drained:\n\
                 glovebox node quarantine NODE --reason upgrade\n\
                 kubectl -n {} delete pod -l controller-revision-hash --field-selector spec.nodeName=NODE\n\
                 glovebox node restore NODE",
                    policy.namespace
                ),
            )]
        }
        Ok(policy)
            if policy.state != "ready" && only_awaits_mediated_devices(snapshot, &policy)? =>
        {
            vec![warn(
                format!(
                    "the ClusterPolicy {} is {:?} because its pods wait for mediated devices",
                    policy.name, policy.state
                ),
                "that is harmless on nodes whose slices come by SR-IOV; the check vgpu-slices says whether a node has any",
            )]
        }
        Ok(policy) if policy.state != "ready" => vec![fail(
            format!(
                "the ClusterPolicy {} is {:?}, not ready",
                policy.name, policy.state
            ),
            format!("kubectl -n {} get pods", policy.namespace),
        )],
        Ok(_) => Vec::new(),
    })
}

fn only_awaits_mediated_devices(
    snapshot: &Snapshot,
    policy: &Policy,
) -> Result<bool, super::Unseen> {
    let sets: Vec<DaemonSet> = snapshot.typed("daemonsets")?;
    let is_unready = |set: &&DaemonSet| {
        set.metadata.namespace.as_ref() == Some(&policy.namespace)
            && set
                .status
                .as_ref()
                .is_some_and(|status| status.number_ready < status.desired_number_scheduled)
    };
    let unready = Vec::from_iter(sets.iter().filter(is_unready).map(ResourceExt::name_any));
    let needs_them =
        |name: &String| name.starts_with("nvidia-sandbox-") || name == "nvidia-vgpu-device-manager";
    Ok(snapshot.pools()?.iter().any(|pool| pool.spec.vgpu.enabled)
        && !unready.is_empty()
        && unready.iter().all(needs_them))
}

/// Whether all the operator's pods are well, and some are of an older revision that it may not replace.
fn only_awaits_a_roll(snapshot: &Snapshot, policy: &Policy) -> Result<bool, super::Unseen> {
    let sets: Vec<DaemonSet> = snapshot.typed("daemonsets")?;
    let own = sets
        .iter()
        .filter(|set| set.metadata.namespace.as_ref() == Some(&policy.namespace));
    let statuses: Vec<_> = own.filter_map(|set| set.status.as_ref()).collect();
    Ok(
        text(&policy.spec, "/daemonsets/updateStrategy") == "OnDelete"
            && statuses
                .iter()
                .all(|status| status.number_ready == status.desired_number_scheduled)
            && statuses.iter().any(|status| {
                status.updated_number_scheduled.unwrap_or(0) < status.desired_number_scheduled
            }),
    )
}

fn mode(snapshot: &Snapshot) -> Checked {
    let policy = snapshot.policy()?;
    let faults = snapshot
        .modes()
        .into_iter()
        .filter_map(|mode| policy.lacks_for_mode(mode));
    Ok(faults.map(|(fault, fix)| fail(fault, fix)).collect())
}

fn labels(snapshot: &Snapshot) -> Checked {
    let judge = |node: &Node| {
        let name = node.name_any();
        let mode = label(node, WORKLOAD_LABEL);
        if !mode.is_empty() && !WORKLOADS.contains(&mode) {
            Some(fail(
                format!("{name} is labelled {mode:?}, which the operator ignores"),
                format!("kubectl label node {name} --overwrite {WORKLOAD_LABEL}={PASSTHROUGH}"),
            ))
        } else if mode == PASSTHROUGH && label(node, &format!("{DEPLOY_LABEL}operands")) == "false"
        {
            Some(fail(
                format!("the operator is told to leave {name} alone"),
                format!("kubectl label node {name} {DEPLOY_LABEL}operands-"),
            ))
        } else {
            (label(node, "nvidia.com/gpu.present") != "true").then(|| {
                fail(format!("the operator has found no GPU on {name}"), format!("kubectl get pods -A -o wide --field-selector spec.nodeName={name}  # Node Feature Discovery's worker must be among them"))
            })
        }
    };
    Ok(snapshot.gpu_nodes()?.iter().filter_map(judge).collect())
}

fn tolerations(snapshot: &Snapshot) -> Checked {
    let (sets, nodes): (Vec<DaemonSet>, _) =
        (snapshot.typed("daemonsets")?, snapshot.passthrough_nodes()?);
    let needed = [
        "nvidia-vfio-manager",
        "nvidia-sandbox-",
        "nvidia-kata-",
        "node-feature-discovery-worker",
        "virt-handler",
        "kata-deploy",
        "glovebox-agent",
        "csi",
    ];
    let mut problems = Vec::new();
    for set in sets
        .iter()
        .filter(|set| needed.iter().any(|name| set.name_any().contains(name)))
    {
        let name = set.name_any();
        let has = set
            .spec
            .clone()
            .and_then(|spec| spec.template.spec?.tolerations)
            .unwrap_or_default();
        let Some(KeptOff {
            node,
            taint: key,
            tolerations: all,
        }) = kept_off(&nodes, &has)
        else {
            continue;
        };
        let fix = match snapshot.policy() {
            Ok(policy) if name.starts_with("nvidia-") => format!(
                "while no lease runs, since this restarts the operands:\n{}",
                policy.fix(&json!({"daemonsets": {"tolerations": all}}))
            ),
            _ if name == "virt-handler" => super::kubevirt::placement_fix(snapshot, &all)?,
            _ => format!(
                "set the tolerations in the Helm values of {} to {all}",
                ObjectKey::of(set)
            ),
        };
        // Guests' disks may well come from another storage driver.
        let problem = if name.contains("csi") { warn } else { fail };
        problems.push(problem(
            format!(
                "{name} does not tolerate the taint {key} of {node}, and will not start there again"
            ),
            fix,
        ));
    }
    Ok(problems)
}

fn way_back(snapshot: &Snapshot) -> Checked {
    let lacks = snapshot.policy()?.lacks_for_containers().into_iter();
    Ok(lacks
        .map(|(off, fix)| {
            warn(
                format!("no node can go back to containers, with {off} turned off"),
                fix,
            )
        })
        .collect())
}

/// What vfio-manager's init container says on this node, if it keeps failing.
fn manager_failure(snapshot: &Snapshot, node: &Node) -> Result<Option<String>, super::Unseen> {
    let pods = snapshot.pods_on(node)?;
    let mut managers = pods
        .iter()
        .filter(|pod| holders::is_operand(pod, VFIO_MANAGER));
    Ok(managers.find_map(|pod| {
        Some(
            holders::failing_init(pod)?.1
                + snapshot
                    .init_logs
                    .get(&ObjectKey::of(pod))
                    .map_or("", String::as_str),
        )
    }))
}

fn host_driver(snapshot: &Snapshot) -> Checked {
    let policy = snapshot.policy()?;
    let mut problems = Vec::new();
    for node in snapshot.gpu_nodes()? {
        let name = node.name_any();
        let facts = NodeFacts::of(node.clone());
        let fix = format!("drain {name}, remove its NVIDIA packages, and reboot it");
        let serves_containers = facts
            .allocatable
            .get("nvidia.com/gpu")
            .is_some_and(|&gpus| gpus > 0);
        if manager_failure(snapshot, &node)?
            .is_some_and(|said| said.contains("driver is pre-installed on host"))
        {
            problems.push(fail(
                format!("a driver installed on {name} keeps its GPUs from vfio-pci"),
                fix,
            ));
        } else if policy.finds_host_driver(node.labels(), serves_containers) {
            problems.push(warn(
                format!("{name} has a driver installed on the host, and so cannot join a pool"),
                fix,
            ));
        }
    }
    Ok(problems)
}

fn conversion(snapshot: &Snapshot) -> Checked {
    let mut problems = Vec::new();
    for node in snapshot.gpu_nodes()? {
        let name = node.name_any();
        if manager_failure(snapshot, &node)?.is_some_and(|said| !said.contains("pre-installed")) {
            let fix = format!(
                "glovebox node add {name}  # evicts the pods that hold its GPUs; stop any daemon of the host that does"
            );
            problems.push(fail(
                format!("vfio-manager cannot unload the driver on {name}"),
                fix,
            ));
        } else if node
            .labels()
            .values()
            .any(|value| value == "paused-for-driver-upgrade")
        {
            let fix = format!(
                "kubectl get pods -A --field-selector spec.nodeName={name}  # if it stays so, see why k8s-driver-manager does not finish"
            );
            problems.push(warn(format!("the operands of {name} are paused"), fix));
        }
    }
    Ok(problems)
}

fn dra_plugin(snapshot: &Snapshot) -> Checked {
    let key = |claim| ObjectKey {
        namespace: text(claim, "/metadata/namespace").into(),
        name: text(claim, "/metadata/name").into(),
    };
    let (claims, mut problems): (Vec<_>, _) = (
        snapshot
            .all("resourceclaims")?
            .iter()
            .filter(|claim| holders::is_gpu_claim(claim))
            .map(key)
            .collect(),
        Vec::new(),
    );
    for node in snapshot.gpu_nodes()? {
        let name = node.name_any();
        let pods = snapshot.pods_on(&node)?;
        let stuck = listed(
            pods.iter()
                .filter(|pod| holders::claims(pod).any(|claim| claims.contains(&claim)))
                .map(ObjectKey::of),
        );
        if !stuck.is_empty() && !pods.iter().any(holders::is_dra_plugin) {
            let label = match node.labels().contains_key(DRA_PLUGIN_LABEL) {
                true => DRA_PLUGIN_LABEL.into(),
                false => format!("{DEPLOY_LABEL}dra-driver"),
            };
            let fix = format!(
                "kubectl label node {name} --overwrite {label}=true  # and stop the plugin last"
            );
            problems.push(fail(
                format!("{name} has no DRA kubelet plugin, so these can never finish terminating: {stuck}"),
                fix,
            ));
        }
    }
    Ok(problems)
}

fn update_strategy(snapshot: &Snapshot) -> Checked {
    let policy = snapshot.policy()?;
    let rolls = text(&policy.spec, "/daemonsets/updateStrategy") != "OnDelete";
    let fix = policy.fix(&json!({"daemonsets": {"updateStrategy": "OnDelete"}}));
    Ok(rolls.then(|| warn("an upgrade of the operator would restart vfio-manager, which unbinds GPUs under running guests", fix)).into_iter().collect())
}

fn container_isolation(snapshot: &Snapshot) -> Checked {
    let policy = snapshot.policy()?;
    let toolkit = [
        (
            "ACCEPT_NVIDIA_VISIBLE_DEVICES_ENVVAR_WHEN_UNPRIVILEGED",
            "false",
        ),
        ("ACCEPT_NVIDIA_VISIBLE_DEVICES_AS_VOLUME_MOUNTS", "true"),
    ];
    let plugin = [("DEVICE_LIST_STRATEGY", "volume-mounts")];
    let has = |part, wanted: &[(&str, &str)]| {
        wanted
            .iter()
            .all(|(name, value)| variable(&policy.spec, part, name) == *value)
    };
    let is_open = policy.has("devicePlugin")
        && policy.spec["cdi"]["enabled"] != true
        && !(has("toolkit", &toolkit) && has("devicePlugin", &plugin));
    let fix = policy.fix(&json!({"toolkit": policy.with_variables("toolkit", &toolkit), "devicePlugin": policy.with_variables("devicePlugin", &plugin)}));
    Ok(is_open
        .then(|| {
            warn(
                "on container nodes, a pod can take GPUs that it has not asked for",
                fix,
            )
        })
        .into_iter()
        .collect())
}

fn rke2_socket(snapshot: &Snapshot) -> Checked {
    let policy = snapshot.policy()?;
    let is_rke2 = snapshot
        .all("nodes")?
        .iter()
        .any(|node| text(node, "/status/nodeInfo/kubeletVersion").contains("+rke2"));
    let lacks = policy.has("toolkit")
        && policy.spec["cdi"]["nriPluginEnabled"] != true
        && variable(&policy.spec, "toolkit", "CONTAINERD_SOCKET").is_empty();
    let socket = policy.with_variables(
        "toolkit",
        &[("CONTAINERD_SOCKET", "/run/k3s/containerd/containerd.sock")],
    );
    let fix = format!(
        "add {} to the valuesContent of the operator's HelmChart in kube-system",
        json!({"toolkit": socket})
    );
    Ok((is_rke2 && lacks)
        .then(|| {
            fail(
                "the container toolkit does not know where RKE2's containerd is",
                fix,
            )
        })
        .into_iter()
        .collect())
}

fn driver_proxy(snapshot: &Snapshot) -> Checked {
    let policy = snapshot.policy()?;
    let pools = snapshot.pools()?;
    if !policy.has("driver") {
        return Ok(Vec::new());
    }
    // On OpenShift the operator copies the cluster's own settings.
    if let Some(proxy) = snapshot
        .all("proxies")?
        .iter()
        .find(|proxy| !text(proxy, "/spec/httpsProxy").is_empty())
    {
        let is_empty = !text(proxy, "/spec/trustedCA/name").is_empty()
            && snapshot
                .all("configmaps")?
                .iter()
                .all(|map| text(map, "/data/ca-bundle.crt").is_empty());
        let fix = format!(
            "oc -n openshift-config get configmap {} -o yaml  # its key must be ca-bundle.crt",
            text(proxy, "/spec/trustedCA/name")
        );
        return Ok(is_empty
            .then(|| {
                fail("the driver's pod has an empty CA bundle, and cannot download through the proxy", fix)
            })
            .into_iter()
            .collect());
    }
    let mut problems = Vec::new();
    if pools
        .iter()
        .any(|pool| !pool.spec.proxy.secret_ref.name.is_empty())
        && ["HTTPS_PROXY", "https_proxy"]
            .iter()
            .any(|name| variable(&policy.spec, "driver", name).is_empty())
    {
        let wanted = ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"]
            .map(|name| (name, "PROXY-URL"));
        problems.push(warn(
            "the pool has a proxy but the driver's pod has none, so a node may fail to go back to containers",
            policy.fix(&json!({"driver": policy.with_variables("driver", &wanted)})),
        ));
    } else if pools
        .iter()
        .any(|pool| !pool.spec.proxy.ca_bundle.config_map.is_empty())
        && text(&policy.spec, "/driver/certConfig/name").is_empty()
    {
        problems.push(warn(
            "the pool has a CA bundle but the driver's pod has none",
            policy.fix(&json!({"driver": {"certConfig": {"name": "CONFIGMAP"}}})),
        ));
    }
    Ok(problems)
}
