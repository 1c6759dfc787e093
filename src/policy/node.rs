//! A node's life. Its spec says where it should be, and each step follows from that and from what is seen.
//!
//! ```text
//!                 a fault, or an administrator
//!        Ready ◀───────────────────────────────▶ Quarantined
//!        ▲ ▲ │ `mode: Container`, or a recycle request
//!        │ │ ▼
//!        │ │ Draining ──no lease is left──▶ Converting ──▶ Container
//!        │ │    │                             │ ▲              │
//!        │ │    ▼                             │ └──────────────┘ `mode: Passthrough`
//!        │ └ Recycling                        │
//!        └────────────────────────────────────┘
//! ```
//!
//! A conversion or a recycling that cannot go on is Blocked, and goes on by itself once the cause is mended.

use super::node_health::{self, Fault};
use crate::api::{
    Allocation, Baseline, ConditionValue, Drain, GpuNode, GpuNodeSpec, GpuNodeStatus, HEALTHY,
    NodeMode, Time, set_condition,
};
use crate::model::NodeState;

/// What the controller should do for a node now.
#[derive(Debug, PartialEq)]
pub struct Agenda {
    /// A conversion was withdrawn halfway, and what it had done must be undone.
    pub call_off: bool,
    /// No pool has it and nobody asks anything of it, so its GPUNode goes.
    pub forget: bool,
    /// Why it must be quarantined.
    pub fault: Option<String>,
    /// Those that must be quarantined, where the rest can go on.
    pub faulty_cards: Vec<Fault>,
    /// In order. The first that is not finished gives the node its state.
    pub tasks: Vec<Task>,
    /// With the agent's report judged.
    pub status: GpuNodeStatus,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Task {
    /// The Job of a request that was withdrawn or made anew could still reboot the node.
    StopEarlierJob,
    Convert(NodeMode),
    Recycle,
}

pub struct Circumstances {
    pub is_in_a_pool: bool,
    pub allocation: Allocation,
    /// Whether it was compared with its `mode` a short while ago.
    pub was_compared: bool,
    pub now: Time,
}

pub fn agenda(node: &GpuNode, circumstances: Circumstances) -> Agenda {
    let spec = &node.spec;
    let mut status = node.status.clone().unwrap_or_default();
    let state = NodeState::read(&status);
    let is_edited = status.observed_generation != node.metadata.generation;
    let is_blocked = matches!(state, NodeState::Blocked { .. });
    let wants_recycling = spec.recycle_requested_at.is_some();

    let was_closed = is_blocked
        || matches!(
            state,
            NodeState::Quarantined { .. } | NodeState::Recycling { .. }
        );
    if is_edited && was_closed && spec.quarantine.is_none() && !wants_recycling {
        // It is restored, and is judged afresh by the next report, if it still has an agent.
        status = GpuNodeStatus {
            baseline: Vec::new(),
            failed_starts: Vec::new(),
            failed_starts_by_card: Default::default(),
            reported_at: None,
            ..status
        };
    }
    if !wants_recycling || is_blocked && is_edited {
        status.recycling_from_boot = None;
    }
    status.maintenance = spec.maintenance.clone();
    let mut faults = match node.excused_until(circumstances.now) {
        Some(_) => Vec::new(),
        None => judge_report(&mut status, node, &circumstances),
    };
    faults.retain(|_| !wants_recycling && spec.mode != Some(NodeMode::Container));
    let faulty_cards = match circumstances.allocation {
        Allocation::Dra => std::mem::take(&mut faults),
        Allocation::DevicePlugin => Vec::new(),
    };

    let is_settled = state.is_at_rest() && !is_edited && circumstances.was_compared;
    let tasks = [
        status.recycle_job.as_ref().map(|_| Task::StopEarlierJob),
        spec.mode.filter(|_| !is_settled).map(Task::Convert),
        wants_recycling.then_some(Task::Recycle),
    ];
    Agenda {
        call_off: spec.mode.is_none()
            && (is_blocked || matches!(state, NodeState::Converting { .. })),
        forget: !circumstances.is_in_a_pool && asks_nothing(spec, circumstances.now),
        fault: (!faults.is_empty()).then(|| node_health::describe(&faults)),
        faulty_cards,
        tasks: tasks.into_iter().flatten().collect(),
        status,
    }
}

fn asks_nothing(spec: &GpuNodeSpec, now: Time) -> bool {
    let mut spec = spec.clone();
    spec.maintenance
        .retain(|maintenance| maintenance.until > now);
    spec == GpuNodeSpec::default()
}

/// Sets the baseline and the condition Healthy, and returns what is wrong.
fn judge_report(
    status: &mut GpuNodeStatus,
    node: &GpuNode,
    circumstances: &Circumstances,
) -> Vec<Fault> {
    if status.reported_at.is_none() {
        status.conditions.clear();
        return Vec::new();
    }
    let is_quarantined = |address: &str| node.spec.quarantined_cards.contains_key(address);
    let is_restored = |base: &Baseline| base.quarantined && !is_quarantined(&base.address);
    status.baseline.retain(|base| !is_restored(base));
    let faults = node_health::faults(status, circumstances.allocation);
    status.baseline = node_health::baseline(status, circumstances.allocation);
    for base in &mut status.baseline {
        base.quarantined = is_quarantined(&base.address);
    }
    let healthy = match faults.is_empty() {
        true => ConditionValue::yes("Reported", ""),
        false => ConditionValue::no("Faulty", node_health::describe(&faults)),
    };
    set_condition(
        &mut status.conditions,
        HEALTHY,
        healthy,
        node.metadata.generation,
        circumstances.now,
    );
    faults
}

/// The state of a node with no task left.
pub fn at_rest(spec: &GpuNodeSpec, status: &GpuNodeStatus) -> NodeState {
    match (&spec.quarantine, spec.mode) {
        (_, Some(NodeMode::Container)) => NodeState::Container,
        (Some(quarantine), _) => NodeState::Quarantined {
            reason: quarantine.reason.clone(),
        },
        (None, _) => NodeState::Ready {
            has_agent: status.reported_at.is_some(),
        },
    }
}

/// `None` once no lease is left, and none can start. `ends` are those of the leases that it has.
pub fn draining(ends: &[Time], may_get_more: bool) -> Option<NodeState> {
    let drain = ends.iter().max().map(|&until| Drain {
        leases: ends.len() as u32,
        until,
    });
    (drain.is_some() || may_get_more).then_some(NodeState::Draining(drain))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::{Quarantine, ReportedDevice};

    fn agenda_of(spec: GpuNodeSpec, state: NodeState, is_edited: bool) -> Agenda {
        let dead = ReportedDevice {
            driver: "vfio-pci".into(),
            ..ReportedDevice::default()
        };
        let status = GpuNodeStatus {
            observed_generation: Some(1),
            reported_at: Some(Time(0)),
            devices: vec![dead],
            ..GpuNodeStatus::default()
        };
        let mut node = GpuNode {
            status: Some(state.write(status)),
            ..GpuNode::new("a", spec)
        };
        node.metadata.generation = Some(1 + i64::from(is_edited));
        agenda(
            &node,
            Circumstances {
                is_in_a_pool: true,
                allocation: Allocation::DevicePlugin,
                was_compared: true,
                now: Time(0),
            },
        )
    }

    const READY: NodeState = NodeState::Ready { has_agent: true };

    #[test]
    fn a_quarantined_card_stays_faulty_until_it_is_restored() {
        let mut node = GpuNode::new("a", GpuNodeSpec::default());
        node.spec
            .quarantined_cards
            .insert("card".into(), "slow".into());
        let slow = ReportedDevice {
            address: "card".into(),
            responds: true,
            link_width: 8,
            ..ReportedDevice::default()
        };
        let as_it_was = Baseline {
            address: "card".into(),
            link_width: 16,
            ..Baseline::default()
        };
        node.status = Some(GpuNodeStatus {
            reported_at: Some(Time(0)),
            devices: vec![slow],
            baseline: vec![as_it_was],
            ..GpuNodeStatus::default()
        });
        let faults = |node: &mut GpuNode| {
            let circumstances = Circumstances {
                is_in_a_pool: true,
                allocation: Allocation::Dra,
                was_compared: true,
                now: Time(0),
            };
            let agenda = agenda(node, circumstances);
            node.status = Some(agenda.status);
            agenda.faulty_cards.len()
        };
        assert_eq!([faults(&mut node), faults(&mut node)], [1, 1]);
        node.spec.quarantined_cards.clear();
        assert_eq!([faults(&mut node), faults(&mut node)], [0, 0]);
    }

    #[test]
    fn a_dead_gpu_quarantines_its_node_unless_that_is_leaving_or_was_just_restored() {
        assert!(
            agenda_of(GpuNodeSpec::default(), READY, false)
                .fault
                .is_some()
        );
        let leaving = GpuNodeSpec {
            mode: Some(NodeMode::Container),
            ..GpuNodeSpec::default()
        };
        assert_eq!(agenda_of(leaving, READY, true).fault, None);
        let quarantined = NodeState::Quarantined {
            reason: "dead".into(),
        };
        let restored = agenda_of(GpuNodeSpec::default(), quarantined, true);
        assert_eq!((restored.fault, restored.status.reported_at), (None, None));
    }

    #[test]
    fn a_node_is_converted_before_it_is_recycled_and_is_left_alone_once_settled() {
        let both = GpuNodeSpec {
            mode: Some(NodeMode::Passthrough),
            recycle_requested_at: Some(Time(0)),
            quarantine: Some(Quarantine::default()),
            ..GpuNodeSpec::default()
        };
        assert_eq!(
            agenda_of(both, READY, true).tasks,
            [Task::Convert(NodeMode::Passthrough), Task::Recycle]
        );
        let settled = GpuNodeSpec {
            mode: Some(NodeMode::Passthrough),
            ..GpuNodeSpec::default()
        };
        assert_eq!(agenda_of(settled, READY, false).tasks, []);
    }

    #[test]
    fn a_conversion_that_is_withdrawn_halfway_is_undone() {
        let converting = NodeState::Converting {
            step: "tainting the node".into(),
        };
        assert!(agenda_of(GpuNodeSpec::default(), converting, true).call_off);
        assert!(!agenda_of(GpuNodeSpec::default(), READY, true).call_off);
    }
}
