//! The loop over GPUNodes: it makes them, judges their reports, and carries out what their specs ask.

mod recycle_job;
mod work;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use kube::api::{DeleteParams, PostParams, Preconditions};
use kube::{Api, ResourceExt};

use super::Leader;
use super::notify::Subject;
use crate::api::{
    ConditionValue, GpuNode, GpuNodeSpec, GpuNodeStatus, HEALTHY, NodeMode, NodePhase, Quarantine,
    SandboxPool, Time, set_condition,
};
use crate::error::{Context, Result};
use crate::k8s::failure::is_stale;
use crate::model::notice::{Notice, NoticeKind};
use crate::policy::node_health;

/// A conversion or a recycling waits on objects that no watch of ours covers.
const BUSY_PERIOD: Duration = Duration::from_secs(1);
/// How often a node with a `mode` is compared with it, once it has got there.
const SETTLED_PERIOD: Duration = Duration::from_secs(60);

fn api(leader: &Leader) -> Api<GpuNode> {
    Api::all(leader.store.client.clone())
}

pub async fn run(leader: &Leader) {
    let mut compared = BTreeMap::new();
    loop {
        let pools = leader.pools.all();
        let mut missing: BTreeSet<_> = pools
            .iter()
            .flat_map(|pool| pool.nodes())
            .map(|node| node.name.clone())
            .collect();
        let mut wait = SETTLED_PERIOD;
        for node in leader.nodes.all() {
            let in_a_pool = missing.remove(&node.name_any());
            match reconcile(leader, node.clone(), in_a_pool, &mut compared).await {
                Ok(NodePhase::Ready | NodePhase::Quarantined | NodePhase::Container) => continue,
                Ok(_) => {}
                Err(error) if is_stale(&error) => {}
                Err(error) => {
                    tracing::warn!(
                        node = node.name_any(),
                        error = error.explain(),
                        "will try again"
                    )
                }
            }
            wait = BUSY_PERIOD;
        }
        for name in missing
            .iter()
            .filter(|_| leader.store.check_leading().is_ok())
        {
            match api(leader)
                .create(
                    &PostParams::default(),
                    &GpuNode::new(name, GpuNodeSpec::default()),
                )
                .await
            {
                Err(kube::Error::Api(status)) if status.is_already_exists() => {}
                Err(error) => tracing::warn!(node = name, %error, "cannot make a GPUNode"),
                Ok(_) => {}
            }
        }
        tokio::time::timeout(wait, leader.nodes_changed.notified())
            .await
            .ok();
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

async fn reconcile(
    leader: &Leader,
    mut node: Arc<GpuNode>,
    in_a_pool: bool,
    compared: &mut BTreeMap<String, Instant>,
) -> Result<NodePhase> {
    leader.store.check_leading()?;
    let mut status = node.status.clone().unwrap_or_default();
    let was = status.phase;
    let was_converting = matches!(was, Some(NodePhase::Converting | NodePhase::Blocked));
    if node.spec.mode.is_none() && was_converting {
        work::call_off(leader, &node).await?;
    }
    if !in_a_pool && node.spec == GpuNodeSpec::default() {
        let this_one = Preconditions {
            uid: node.uid(),
            resource_version: node.resource_version(),
        };
        api(leader)
            .delete(
                &node.name_any(),
                &DeleteParams::default().preconditions(this_one),
            )
            .await
            .context("cannot delete its GPUNode")?;
        return Ok(NodePhase::Container);
    }
    let is_recycling = node.spec.recycle_requested_at.is_some();
    let is_restored = node.spec.quarantine.is_none()
        && !is_recycling
        && matches!(
            was,
            Some(NodePhase::Quarantined | NodePhase::Blocked | NodePhase::Recycling)
        );
    if is_restored && status.observed_generation != node.metadata.generation {
        // It is judged afresh by the next report, if it still has an agent.
        status = GpuNodeStatus {
            baseline: Vec::new(),
            failed_starts: Vec::new(),
            reported_at: None,
            ..status
        };
    }
    status.conditions.retain(|_| status.reported_at.is_some());
    if status.reported_at.is_some() {
        let faults = node_health::faults(&status).join("; ");
        if !faults.is_empty() && !is_recycling && node.spec.mode != Some(NodeMode::Container) {
            node = quarantine(leader, &node, faults.clone()).await?;
        }
        status.baseline = node_health::baseline(&status);
        let verdict = if faults.is_empty() {
            ConditionValue::yes("Reported", "")
        } else {
            ConditionValue::no("Faulty", faults)
        };
        set_condition(
            &mut status.conditions,
            HEALTHY,
            verdict,
            node.metadata.generation,
            Time::now(),
        );
    }

    let is_settled = matches!(
        was,
        Some(NodePhase::Ready | NodePhase::Quarantined | NodePhase::Container)
    ) && status.observed_generation == node.metadata.generation
        && compared
            .get(&node.name_any())
            .is_some_and(|last| last.elapsed() < SETTLED_PERIOD);
    let mut work = work::stop_earlier_job(leader, &node, &mut status).await?;
    if let Some(mode) = node.spec.mode.filter(|_| !is_settled && work.is_none()) {
        compared.insert(node.name_any(), Instant::now());
        work = work::convert(leader, &node, mode).await?;
    }
    let is_asked_again =
        was == Some(NodePhase::Blocked) && status.observed_generation != node.metadata.generation;
    if !is_recycling || is_asked_again {
        status.recycling_from_boot = None;
    }
    if is_recycling && work.is_none() {
        work = Some(work::recycle(leader, &mut node, &mut status).await?);
    }
    let (phase, message) = work.unwrap_or_else(|| at_rest(&node, &status));
    // Not the generation of a spec that this step has itself just changed.
    let observed_generation = if is_recycling && node.spec.recycle_requested_at.is_none() {
        None
    } else {
        node.metadata.generation
    };
    set_status(
        leader,
        &node,
        GpuNodeStatus {
            phase: Some(phase),
            message,
            observed_generation,
            ..status
        },
    )
    .await
    .map(|_| phase)
}

fn at_rest(node: &GpuNode, status: &GpuNodeStatus) -> (NodePhase, String) {
    match (&node.spec.quarantine, node.spec.mode) {
        (_, Some(NodeMode::Container)) => {
            (NodePhase::Container, "its GPUs serve containers".into())
        }
        (Some(quarantine), _) => (NodePhase::Quarantined, quarantine.reason.clone()),
        _ if status.reported_at.is_none() => (
            NodePhase::Ready,
            "no agent reports, so its GPUs are not checked between leases".into(),
        ),
        _ => (NodePhase::Ready, String::new()),
    }
}

pub fn pool_of(leader: &Leader, node: &GpuNode) -> Option<Arc<SandboxPool>> {
    leader.pools.all().into_iter().find(|pool| {
        pool.nodes()
            .iter()
            .any(|listed| listed.name == node.name_any())
    })
}

pub async fn set_status(
    leader: &Leader,
    node: &Arc<GpuNode>,
    status: GpuNodeStatus,
) -> Result<Arc<GpuNode>> {
    if node.status.as_ref() == Some(&status) {
        return Ok(node.clone());
    }
    leader.store.check_leading()?;
    let name = node.name_any();
    let wanted = GpuNode {
        status: Some(status),
        ..GpuNode::clone(node)
    };
    let stored = api(leader)
        .replace_status(&name, &PostParams::default(), &wanted)
        .await;
    Ok(leader
        .nodes
        .learn(stored.context(format!("cannot update the GPUNode {name}"))?))
}

pub async fn set_spec(leader: &Leader, node: &GpuNode, spec: GpuNodeSpec) -> Result<Arc<GpuNode>> {
    leader.store.check_leading()?;
    let stored = api(leader)
        .replace(
            &node.name_any(),
            &PostParams::default(),
            &GpuNode {
                spec,
                ..node.clone()
            },
        )
        .await;
    Ok(leader
        .nodes
        .learn(stored.context(format!("cannot update the GPUNode {}", node.name_any()))?))
}

/// An earlier reason stays.
pub async fn quarantine(
    leader: &Leader,
    node: &Arc<GpuNode>,
    reason: String,
) -> Result<Arc<GpuNode>> {
    if node.spec.quarantine.is_some() {
        return Ok(node.clone());
    }
    let quarantine = Some(Quarantine {
        reason: reason.chars().take(1000).collect(),
    });
    let node = set_spec(
        leader,
        node,
        GpuNodeSpec {
            quarantine,
            ..node.spec.clone()
        },
    )
    .await?;
    let notice = Notice::new(
        NoticeKind::NodeQuarantined,
        "quarantined; `glovebox node restore` lets it take sandboxes again".into(),
        &reason,
    );
    leader.store.notifier.tell(
        Subject::new(
            &*node,
            "",
            pool_of(leader, &node).map(|pool| pool.name_any()),
        ),
        notice,
    );
    Ok(node)
}
