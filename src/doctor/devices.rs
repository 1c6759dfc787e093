//! The GPUs of passthrough nodes, by what the nodes offer and what their agents report.

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

use super::snapshot::{Snapshot, Unseen};
use super::{Check, Checked, Problem, fail, warn};
use crate::api::{Allocation, GpuNode, GpuNodeStatus, ReportedDevice, SandboxPool};
use crate::gpu::holders;
use crate::gpu::model::{Resource, classify, is_switch};
use crate::gpu::sysfs::{BRIDGE, blocks_its_group};
use crate::model::is_vfio;
use crate::model::nvlink::{self, is_on_a_board, is_wired_directly};
use crate::policy::node_health;
use crate::runtime::cluster::facts::NodeFacts;

pub const CHECKS: &[Check] = &[
    ("vfio-binding", binding),
    ("gpu-count", count),
    ("nvlink", nvlink),
    ("confidential-mode", confidential_mode),
    ("gpu-health", |snapshot| each_report(snapshot, gpu_health)),
    ("iommu-groups", |snapshot| {
        each_report(snapshot, |node, report| {
            groups(
                node,
                report,
                "make vfio-pci or pci-stub claim it at boot, with that driver's ids option",
            )
        })
    }),
];
pub const IOMMU_FIX: &str = "turn VT-d or AMD-Vi on in the firmware, add intel_iommu=on to an Intel machine's kernel arguments, and reboot";

fn each_report(snapshot: &Snapshot, judge: fn(&str, &GpuNodeStatus) -> Vec<Problem>) -> Checked {
    let nodes: Vec<GpuNode> = snapshot.typed("gpunodes")?;
    let reports: Vec<_> = nodes
        .iter()
        .filter_map(|node| Some(judge(&node.name_any(), node.report()?)))
        .collect();
    if reports.is_empty() {
        Err(Unseen("no agent reports".into()))
    } else {
        Ok(reports.into_iter().flatten().collect())
    }
}

pub fn gpu_health(node: &str, report: &GpuNodeStatus) -> Vec<Problem> {
    let fix = format!("power-cycle it, then run `glovebox node restore {node}`");
    let faults = node_health::faults(report, Allocation::DevicePlugin)
        .into_iter()
        .map(|fault| fail(format!("on {node}, {}", fault.words), &fix));
    let unresettable = report
        .devices
        .iter()
        .filter(|device| is_vfio(&device.driver) && device.reset_methods.is_empty());
    let reboot = |device: &ReportedDevice| {
        warn(
            format!(
                "on {node}, {} shows no way to be reset, so a lease may find it as the last left it",
                device.address
            ),
            "reboot the node between leases; a kernel before 5.15 shows none for any device",
        )
    };
    faults.chain(unresettable.map(reboot)).collect()
}

/// `rebind` is how to move a member of a group to vfio-pci there.
pub fn groups(node: &str, report: &GpuNodeStatus, rebind: &str) -> Vec<Problem> {
    let acs = "turn ACS on in the firmware; until then, give that node to one lease at a time";
    let mut problems = Vec::from_iter(report.acs_override.then(|| {
        warn(
            format!("{node} boots with pcie_acs_override, which only pretends to part its devices"),
            acs,
        )
    }));
    let card = |address: &str| address.split('.').next().map(str::to_owned);
    for device in report
        .devices
        .iter()
        .filter(|device| is_vfio(&device.driver))
    {
        let place = format!(
            "on {node}, {} shares IOMMU group {} with",
            device.address, device.iommu_group
        );
        for member in &device.group_members {
            let class = u32::from_str_radix(&member.class, 16).unwrap_or(0);
            let what = if class == 0x0403 {
                format!("its audio function {}", member.address)
            } else {
                member.address.clone()
            };
            if blocks_its_group(class, &member.driver) {
                problems.push(fail(
                    format!("{place} {what}, which is on {}", member.driver),
                    rebind.replace("ADDRESS", &device.address),
                ));
            } else if class != BRIDGE && card(&member.address) != card(&device.address) {
                problems.push(warn(
                    format!("{place} {what}, which is another device"),
                    acs,
                ));
            }
        }
    }
    problems
}

fn binding(snapshot: &Snapshot) -> Checked {
    let (devices, reports, mut problems): (_, Vec<GpuNode>, _) =
        (snapshot.devices(), snapshot.typed("gpunodes")?, Vec::new());
    for node in snapshot.passthrough_nodes()? {
        let name = node.name_any();
        let facts = NodeFacts::of(node.clone());
        if facts
            .allocatable
            .iter()
            .any(|(resource, &count)| count > 0 && holders::is_passthrough_gpu(resource, &devices))
        {
            continue;
        }
        let reported = reports
            .iter()
            .find(|report| report.name_any() == name)
            .and_then(GpuNode::report)
            .map_or(&[][..], |report| &report.devices);
        let validator_fails = snapshot
            .pods_on(&node)?
            .iter()
            .filter_map(holders::failing_init)
            .any(|(container, _)| container == "vfio-pci-validation");
        problems.push(
            match reported.iter().find(|device| !is_vfio(&device.driver)) {
                Some(device) if device.iommu_group.is_empty() => fail(
                    format!("{name} offers no GPU, since its IOMMU is off"),
                    IOMMU_FIX,
                ),
                Some(device) => fail(
                    format!(
                        "{name} offers no GPU, since {} is on {:?} and not on vfio-pci",
                        device.address, device.driver
                    ),
                    restart(snapshot, &name, "name=nvidia-vfio-manager"),
                ),
                None if validator_fails => fail(
                    format!("{name} offers no GPU, since not all of them are on vfio-pci"),
                    IOMMU_FIX,
                ),
                None => fail(
                    format!("{name} is in passthrough mode, and offers no GPU"),
                    format!("kubectl get pods -A --field-selector spec.nodeName={name}"),
                ),
            },
        );
    }
    Ok(problems)
}

fn restart(snapshot: &Snapshot, node: &str, selector: &str) -> String {
    let namespace = snapshot
        .policy()
        .map_or("gpu-operator".into(), |policy| policy.namespace);
    format!(
        "kubectl -n {namespace} delete pod -l '{selector}' --field-selector spec.nodeName={node}"
    )
}

fn count(snapshot: &Snapshot) -> Checked {
    let devices = snapshot.devices();
    let mut problems = Vec::new();
    for node in snapshot.passthrough_nodes()? {
        let name = node.name_any();
        let facts = NodeFacts::of(node);
        for (resource, &capacity) in facts.capacity.iter().filter(|(_, capacity)| **capacity > 0) {
            let offered = facts.allocatable.get(resource).copied().unwrap_or(0);
            problems.extend(match classify(resource, &devices) {
                Resource::Gpu(_) if offered < capacity => Some(fail(
                    format!("{name} offers {offered} of its {capacity} {resource}"),
                    restart(snapshot, &name, "app in (nvidia-sandbox-device-plugin-daemonset,nvidia-kata-sandbox-device-plugin-daemonset)"),
                )),
                Resource::Unidentified(id) => Some(warn(
                    format!("{resource} on {name} is not counted, since it may be a GPU or its audio function"),
                    format!("if it is a GPU, add {{pciId: \"{id}\"}} to the chart's pool.spec.devices"),
                )),
                _ => None,
            });
        }
    }
    Ok(problems)
}

fn nvlink(snapshot: &Snapshot) -> Checked {
    let needs_switches = |(resource, &count): (&String, &i64)| {
        is_on_a_board(resource) && !is_wired_directly(resource, count.try_into().unwrap_or(0))
    };
    // Where one resource name stands for every model, only a pool's status has the agent's word for it.
    let pools = snapshot.pools().unwrap_or_default();
    let is_known_to_need_them = |node: &Node| {
        let mut listed = pools.iter().flat_map(SandboxPool::nodes);
        listed.any(|listed| listed.name == node.name_any() && nvlink::needs_switches(listed))
    };
    let lacks_switches = |node: &Node| {
        let facts = NodeFacts::of(node.clone());
        let offered = || facts.capacity.iter().filter(|(_, count)| **count > 0);
        (offered().any(needs_switches) || is_known_to_need_them(node))
            && !offered().any(|(resource, _)| is_switch(resource))
    };
    let nodes = crate::text::listed(
        snapshot
            .passthrough_nodes()?
            .iter()
            .filter(|node| lacks_switches(node))
            .map(ResourceExt::name_any),
    );
    let policy = snapshot.policy()?;
    let harm = if snapshot.modes().contains("kata") {
        "a sandbox there can have only one GPU"
    } else {
        "even a whole node has no NVLink"
    };
    let bind = serde_json::json!({"vfioManager": policy.with_variables("vfioManager", &[("BIND_NVSWITCHES", "true")])});
    let fix = format!(
        "while no lease runs, since this restarts vfio-manager:\n{}",
        policy.fix(&bind)
    );
    Ok((!nodes.is_empty())
        .then(|| warn(format!("no NVSwitch is offered on {nodes}, so {harm}"), fix))
        .into_iter()
        .collect())
}

fn confidential_mode(snapshot: &Snapshot) -> Checked {
    let nodes = snapshot.passthrough_nodes()?;
    let is_on = |node: &&Node| {
        node.labels()
            .get("nvidia.com/cc.mode.state")
            .is_some_and(|state| state == "on")
    };
    let problem = |name| {
        fail(
            format!("{name} is in confidential-computing mode, which turns GPU counters off"),
            format!("kubectl label node {name} --overwrite nvidia.com/cc.mode=off"),
        )
    };
    Ok(nodes
        .iter()
        .filter(is_on)
        .map(ResourceExt::name_any)
        .map(problem)
        .collect())
}
