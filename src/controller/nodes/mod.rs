//! A node's worker. It makes the GPUNode, and carries out the agenda that `policy::node` draws up.

mod convert;
mod recycle;
mod recycle_job;

use std::sync::Arc;
use std::time::Duration;

use kube::ResourceExt;
use tokio::time::Instant;

use super::leader::Leader;
use super::workers::{Next, Trigger, Worker};
use crate::api::{GpuNode, GpuNodeSpec, GpuNodeStatus, ObjectKey, Quarantine, SandboxPool, Time};
use crate::error::Result;
use crate::gpu::node_view::{self, NodeView};
use crate::model::NodeState;
use crate::policy::node::{self, Circumstances, Task};
use crate::policy::node_health::Fault;

/// A conversion or a recycling waits on objects that no watch of ours covers.
const BUSY_PERIOD: Duration = Duration::from_secs(1);
/// How often a node with a `mode` is compared with it, once it has got there.
const SETTLED_PERIOD: Duration = Duration::from_secs(600);
/// The schema's limit, with some to spare.
const LONGEST_REASON: usize = 1000;

#[derive(Default)]
pub struct NodeWorker {
    compared_at: Option<Instant>,
}

impl Worker for NodeWorker {
    const KIND: &str = "node";

    async fn step(&mut self, leader: &Leader, key: &ObjectKey, _trigger: Trigger) -> Result<Next> {
        let found = leader.nodes.get(key);
        leader.nodes.catch_up(key, found.as_deref());
        let pool = pool_of(leader, &key.name);
        let is_in_a_pool = pool.is_some();
        let Some(mut node) = found else {
            if is_in_a_pool && !leader.nodes.unreadable().contains(key) {
                leader
                    .nodes
                    .create(&GpuNode::new(&key.name, GpuNodeSpec::default()))
                    .await?;
            }
            return Ok(Next::Never);
        };
        let was_compared = self
            .compared_at
            .is_some_and(|time| time.elapsed() < SETTLED_PERIOD);
        let now = Time::now();
        let agenda = node::agenda(
            &node,
            Circumstances {
                is_in_a_pool,
                allocation: pool.map(|pool| pool.spec.allocation).unwrap_or_default(),
                was_compared,
                now,
            },
        );
        if agenda.call_off {
            convert::call_off(leader, &node).await?;
        }
        if agenda.forget {
            return leader.nodes.delete(&node).await.map(|()| Next::Never);
        }
        if let Some(fault) = agenda.fault {
            node = quarantine(leader, &node, &fault).await?;
        }
        node = quarantine_cards(leader, &node, agenda.faulty_cards).await?;

        let generation = node.metadata.generation;
        let mut status = agenda.status;
        let mut unfinished = None;
        for task in agenda.tasks {
            unfinished = match task {
                Task::StopEarlierJob => {
                    recycle::stop_earlier_job(leader, &node, &mut status).await?
                }
                Task::Convert(mode) => {
                    self.compared_at = Some(Instant::now());
                    convert::step(leader, &node, mode).await?
                }
                Task::Recycle => recycle::step(leader, &mut node, &mut status).await?,
            };
            if unfinished.is_some() {
                break;
            }
        }
        let state = unfinished.unwrap_or_else(|| node::at_rest(&node.spec, &status));
        // Not the generation of a spec that a task has itself just changed.
        status.observed_generation = generation;
        set_status(leader, &node, state.write(status)).await?;
        Ok(match node.excused_until(now) {
            _ if !state.is_at_rest() => Next::After(BUSY_PERIOD),
            Some(time) => Next::After(time.remaining()),
            None => Next::IDLE,
        })
    }
}

fn pool_of(leader: &Leader, node: &str) -> Option<Arc<SandboxPool>> {
    leader
        .pools
        .all()
        .into_iter()
        .find(|pool| pool.nodes().iter().any(|listed| listed.name == node))
}

async fn look(leader: &Leader, node: &GpuNode) -> Result<Option<NodeView>> {
    let pools = leader
        .pools
        .all()
        .into_iter()
        .map(Arc::unwrap_or_clone)
        .collect();
    node_view::read(leader.client(), &node.name_any(), pools).await
}

/// `None` once no lease is left, and none can start.
fn draining(leader: &Leader, node: &GpuNode) -> Option<NodeState> {
    let name = node.name_any();
    // In this order: by the time that a round has shown it closed, each grant is in the cache or in doubt.
    let pool = pool_of(leader, &name);
    let is_open = pool
        .iter()
        .flat_map(|pool| pool.nodes())
        .any(|listed| listed.name == name && listed.unavailable.is_none());
    let is_in_doubt = leader.last_round.borrow().nodes_in_doubt.contains(&name);
    let sandboxes = leader.sandboxes_and_orphans();
    let held = sandboxes
        .iter()
        .filter(|sandbox| sandbox.holds())
        .filter_map(|sandbox| sandbox.booking());
    let ends: Vec<_> = held
        .filter(|booking| booking.node == name)
        .map(|booking| booking.until)
        .collect();
    node::draining(&ends, is_open || is_in_doubt)
}

pub async fn set_status(
    leader: &Leader,
    node: &Arc<GpuNode>,
    status: GpuNodeStatus,
) -> Result<Arc<GpuNode>> {
    leader
        .nodes
        .update_status(
            node,
            GpuNode {
                status: Some(status),
                ..GpuNode::clone(node)
            },
        )
        .await
}

async fn set_spec(leader: &Leader, node: &Arc<GpuNode>, spec: GpuNodeSpec) -> Result<Arc<GpuNode>> {
    leader
        .nodes
        .replace(
            node,
            GpuNode {
                spec,
                ..GpuNode::clone(node)
            },
        )
        .await
}

/// An earlier reason stays.
pub async fn quarantine(
    leader: &Leader,
    node: &Arc<GpuNode>,
    reason: &str,
) -> Result<Arc<GpuNode>> {
    if node.spec.quarantine.is_some() {
        return Ok(node.clone());
    }
    let quarantine = Some(Quarantine {
        reason: reason.chars().take(LONGEST_REASON).collect(),
    });
    set_spec(
        leader,
        node,
        GpuNodeSpec {
            quarantine,
            ..node.spec.clone()
        },
    )
    .await
}

/// An earlier reason stays.
pub async fn quarantine_cards(
    leader: &Leader,
    node: &Arc<GpuNode>,
    faults: Vec<Fault>,
) -> Result<Arc<GpuNode>> {
    let mut spec = node.spec.clone();
    for Fault { address, words } in faults {
        spec.quarantined_cards.entry(address).or_insert(words);
    }
    match spec == node.spec {
        true => Ok(node.clone()),
        false => set_spec(leader, node, spec).await,
    }
}
