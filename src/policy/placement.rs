//! Which of a pool's nodes could ever take a request.

use std::collections::BTreeSet;

use kube::ResourceExt;

use super::{gpu_choice, ledger};
use crate::api::{PoolNode, SandboxPool, SandboxSpec, Time, Workspace};
use crate::model::{Refusal, nvlink};
use crate::plan::{Node, Plan, Request, Resources};

/// Whether its workspace keeps a sandbox from some of the pool's nodes.
pub fn is_tied(pool: &SandboxPool, workspace: Option<&Workspace>) -> bool {
    let reach = workspace.map_or(&[][..], Workspace::nodes);
    !reach.is_empty() && pool.nodes().iter().any(|node| !reach.contains(&node.name))
}

fn takes_whole_nodes(pool: &SandboxPool) -> bool {
    pool.spec.runtime.capabilities().may_take_whole_nodes && pool.spec.kata.whole_nodes
}

/// One, or none where the pool has none, or the smallest node where it gives only whole ones.
pub fn usual_gpus(pool: &SandboxPool) -> u32 {
    let sizes = pool.nodes().iter().map(PoolNode::total_gpus);
    let smallest = sizes.filter(|&gpus| gpus > 0).min().unwrap_or(0);
    if takes_whole_nodes(pool) {
        smallest
    } else {
        smallest.min(1)
    }
}

/// Whether a guest of the pool's runtime works with that many of the node's GPUs.
fn has_working_shape(pool: &SandboxPool, node: &PoolNode, gpus: u32) -> bool {
    pool.spec.runtime.capabilities().can_turn_nvlink_off || nvlink::works_unaided(node, gpus)
}

/// The nodes that its own choice, its workspace, its kernel, its model and its number of GPUs leave it, unless that is all.
pub fn suitable_nodes(
    spec: &SandboxSpec,
    pool: &SandboxPool,
    gpus: u32,
    workspace: Option<&Workspace>,
) -> Option<Vec<String>> {
    let reach = workspace.map_or(&[][..], Workspace::nodes);
    let kernel = spec.kernel.as_ref().and_then(|kernel| kernel.name.as_ref());
    let needs_a_whole_node = gpus > 0 && takes_whole_nodes(pool);
    let lookalikes = gpu_choice::lookalikes(spec, pool);
    let is_free_to_go = spec.node.is_none()
        && reach.is_empty()
        && kernel.is_none()
        && !needs_a_whole_node
        && lookalikes.is_empty()
        && pool.spec.runtime.capabilities().can_turn_nvlink_off;
    if is_free_to_go {
        return None;
    }
    let suitable = pool.nodes().iter().filter(|node| {
        spec.node.as_ref().is_none_or(|wanted| *wanted == node.name)
            && (reach.is_empty() || reach.contains(&node.name))
            && kernel.is_none_or(|kernel| !node.missing_kernels.contains(kernel))
            && (!needs_a_whole_node || gpus == node.total_gpus())
            && !gpu_choice::has_any(node, &lookalikes)
            && has_working_shape(pool, node, gpus)
    });
    (suitable.clone().count() < pool.nodes().len())
        .then(|| suitable.map(|node| node.name.clone()).collect())
}

pub fn check(
    spec: &SandboxSpec,
    pool: &SandboxPool,
    request: &Request,
    workspace: Option<&Workspace>,
) -> Result<(), Refusal> {
    let names = || pool.nodes().iter().map(|node| &node.name);
    if let Some(wanted) = spec
        .node
        .as_ref()
        .filter(|wanted| names().all(|name| name != *wanted))
    {
        return Err(Refusal::NoSuchNode {
            pool: pool.name_any(),
            node: wanted.clone(),
            known: names().cloned().collect(),
        });
    }
    let gpus = request.gpus.try_into().unwrap_or(u32::MAX);
    if fits_a_node(pool, request) {
        return Ok(());
    }
    let lookalikes = gpu_choice::lookalikes(spec, pool);
    let of_its_model: Vec<_> = pool
        .nodes()
        .iter()
        .filter(|node| !gpu_choice::has_any(node, &lookalikes))
        .collect();
    let on_any_node_of_its_model = Request {
        nodes: Some(of_its_model.iter().map(|node| node.name.clone()).collect()),
        ..request.clone()
    };
    if fits_a_node(pool, &on_any_node_of_its_model) {
        let has_the_resource = |node: &&PoolNode| {
            node.gpus
                .iter()
                .any(|gpus| request.resources.contains(&gpus.resource))
        };
        let candidates = of_its_model.into_iter().filter(has_the_resource);
        Err(why_no_shape_works(pool, candidates, gpus)
            .unwrap_or_else(|| why_none_suits(spec, pool, gpus, workspace)))
    } else {
        Err(why_too_large(pool, &of_its_model, gpus, &request.resources))
    }
}

/// Against the nodes at their best, since a cordon, a missing GPU or another's pod may all pass.
fn fits_a_node(pool: &SandboxPool, request: &Request) -> bool {
    let request = Request {
        user: None,
        team: None,
        hours: None,
        ..request.clone()
    };
    ledger::nodes(pool, Time::default())
        .zip(pool.nodes())
        .any(|(node, listed)| {
            let gpus = listed
                .gpus
                .iter()
                .map(|gpus| (gpus.resource.clone(), gpus.total.into()));
            let at_best = Node {
                open: true,
                foreign: Resources::default(),
                gpus: gpus.collect(),
                downtimes: Vec::new(),
                ..node
            };
            let mut plan = Plan::new(0, [at_best]);
            let id = plan.add(&request);
            plan.earliest(id).is_some()
        })
}

/// `None` if that many GPUs would work on one of `nodes`.
fn why_no_shape_works<'a>(
    pool: &SandboxPool,
    nodes: impl Iterator<Item = &'a PoolNode>,
    asked: u32,
) -> Option<Refusal> {
    let working: BTreeSet<u32> = nodes
        .flat_map(|node| {
            (1..=node.total_gpus()).filter(|&gpus| has_working_shape(pool, node, gpus))
        })
        .collect();
    (asked > 0 && !working.contains(&asked)).then(|| Refusal::GpusNeedSwitches {
        asked,
        working: working.into_iter().collect(),
    })
}

fn why_none_suits(
    spec: &SandboxSpec,
    pool: &SandboxPool,
    gpus: u32,
    workspace: Option<&Workspace>,
) -> Refusal {
    let sizes: BTreeSet<_> = pool.nodes().iter().map(PoolNode::total_gpus).collect();
    if takes_whole_nodes(pool) && gpus > 0 && !sizes.contains(&gpus) {
        Refusal::OnlyWholeNodes {
            pool: pool.name_any(),
            sizes: sizes.into_iter().collect(),
        }
    } else if let Some(node) = spec.node.clone() {
        Refusal::NotOnNode { node }
    } else if let Some(workspace) = workspace.filter(|_| is_tied(pool, workspace)) {
        Refusal::WorkspaceOutOfReach {
            workspace: workspace.name_any(),
            nodes: workspace.nodes().to_vec(),
        }
    } else {
        Refusal::NoNodeHasTheKernel {
            kernel: spec.kernel.as_ref().and_then(|kernel| kernel.name.clone()),
        }
    }
}

fn why_too_large(
    pool: &SandboxPool,
    nodes: &[&PoolNode],
    asked: u32,
    resources: &[String],
) -> Refusal {
    let suitable = nodes
        .iter()
        .flat_map(|node| &node.gpus)
        .filter(|gpus| resources.contains(&gpus.resource));
    match suitable.max_by_key(|gpus| gpus.total) {
        Some(most) if most.total < asked => Refusal::NoNodeHasTheGpus {
            pool: pool.name_any(),
            asked,
            most: most.total,
            model: most.model.clone(),
        },
        _ => Refusal::NoNodeIsLargeEnough {
            pool: pool.name_any(),
            cpus: nodes
                .iter()
                .map(|node| node.milli_cpus / 1000)
                .max()
                .unwrap_or(0),
            memory: nodes
                .iter()
                .map(|node| node.memory)
                .max()
                .unwrap_or_default()
                .rounded_down(),
        },
    }
}
