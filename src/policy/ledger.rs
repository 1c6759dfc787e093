//! Between the API's objects and the planner's.

use jiff::fmt::temporal::DateTimeParser;
use kube::ResourceExt;

use crate::api::{
    Booking, PoolNode, SandboxPool, Size, Span, StartHours, Time, TimelineEntry, UserLimits,
    excused_until,
};
use crate::model::{Refusal, Sandbox, State, nvlink};
use crate::plan::{
    Downtime, GuestSize, Hours, Id, Node, Plan, Quota, Request, Resources, Slot, Want,
};

/// A start or a departure this late is ordinary: it comes out of the start allowance and moves nobody.
pub fn slack(booking: &Booking) -> Span {
    booking.start_allowance.min(Span(30))
}

/// A sandbox's place on the timeline, if it has one.
pub fn occupancy(sandbox: &Sandbox, now: Time) -> Option<TimelineEntry> {
    occupancy_in(sandbox.state(), sandbox, now)
}

/// The place that it would have in `state`.
pub fn occupancy_in(state: &State, sandbox: &Sandbox, now: Time) -> Option<TimelineEntry> {
    let booking = state.booking()?;
    let key = sandbox.key();
    let holds = state.holds();
    let is_waiting = matches!(state, State::Queued { .. }) && !sandbox.is_withdrawn(now);
    (holds || is_waiting).then(|| TimelineEntry {
        namespace: key.namespace,
        name: key.name,
        owner: sandbox.spec.owner.clone(),
        holds,
        orphan: sandbox.is_orphan(),
        node: booking.node.clone(),
        resource: booking.resource.clone(),
        gpus: booking.gpus,
        per_card: booking.per_card(),
        cards: booking.cards.clone(),
        cpus: booking.cpus,
        memory: booking.memory,
        workspace: booking
            .workspace
            .as_ref()
            .map(|workspace| workspace.name.clone())
            .unwrap_or_default(),
        from: booking.from,
        until: if holds {
            expected_departure(booking, now)
        } else {
            booking.until
        },
    })
}

/// Whether the time of a start has passed by more than is ordinary.
pub fn is_missed(booking: &Booking, now: Time) -> bool {
    now > booking.from + slack(booking)
}

/// Nobody knows when an overstayer will go. The guess grows fourfold each time that it proves wrong, so
/// that those behind it hear of a few delays and not of one a minute.
fn expected_departure(booking: &Booking, now: Time) -> Time {
    if now <= booking.until + slack(booking) {
        return booking.until;
    }
    let guesses = std::iter::successors(Some(60_i64), |late| late.checked_mul(4))
        .map(|late| booking.until + Span(late));
    guesses
        .into_iter()
        .find(|&guess| guess > now)
        .unwrap_or(now)
}

pub fn nodes(pool: &SandboxPool, now: Time) -> impl Iterator<Item = Node> {
    let overhead = pool
        .status
        .as_ref()
        .map(|status| status.overhead)
        .unwrap_or_default();
    pool.nodes().iter().map(move |node| Node {
        name: node.name.clone(),
        pool: pool.name_any(),
        open: node.unavailable.is_none(),
        allocatable: Resources {
            milli_cpus: node.milli_cpus,
            memory: node.memory.0,
        },
        foreign: Resources {
            milli_cpus: node.foreign_milli_cpus,
            memory: node.foreign_memory.0,
        },
        gpus: node
            .gpus
            .iter()
            .map(|gpus| {
                let is_excused = excused_until(&node.maintenance, now).is_some();
                let counted_on = if is_excused {
                    gpus.total.saturating_sub(gpus.quarantined.unwrap_or(0))
                } else {
                    gpus.offered.saturating_sub(gpus.foreign)
                };
                (gpus.resource.clone(), counted_on.into())
            })
            .collect(),
        overhead: overhead.into(),
        downtimes: node
            .maintenance
            .iter()
            .map(|maintenance| Downtime {
                from: maintenance.from.0,
                until: maintenance.until.0,
                is_forced: maintenance.force,
            })
            .collect(),
    })
}

pub fn user(owner: &str, limits: &UserLimits) -> Quota {
    Quota {
        name: owner.into(),
        gpus: limits.gpus.into(),
        sandboxes: limits.sandboxes.into(),
    }
}

pub fn team(namespace: &str, limits: &UserLimits) -> Option<Quota> {
    Some(Quota {
        name: namespace.into(),
        gpus: limits.namespace_gpus?.into(),
        sandboxes: Quota::UNLIMITED,
    })
}

pub fn hours(asked: &StartHours) -> Result<Hours, Refusal> {
    let read = || {
        Some(Hours {
            from: asked.from.parse().ok()?,
            to: asked.to.parse().ok()?,
            days: asked.days.iter().map(|day| day.weekday()).collect(),
            zone: DateTimeParser::new()
                .parse_time_zone(&asked.time_zone)
                .ok()?,
        })
    };
    // The schema has checked all but the zone.
    read().ok_or_else(|| Refusal::NoSuchTimeZone {
        zone: asked.time_zone.clone(),
    })
}

pub fn workspace_id(namespace: &str, name: &str) -> String {
    format!("{namespace}/{name}")
}

pub fn slot(plan: &mut Plan, entry: &TimelineEntry) -> Slot {
    Slot {
        group: plan.group(&entry.node, &entry.resource),
        guest: GuestSize {
            cpus: entry.cpus.into(),
            memory: entry.memory.0,
        },
        from: entry.from.0,
        until: entry.until.0,
    }
}

/// Puts `entry` on the timelines for good. Its pool may have been deleted.
pub fn fix(plan: &mut Plan, entry: &TimelineEntry, pool: Option<&SandboxPool>) -> Id {
    let limits = pool.map(|pool| pool.spec.limits.of(&entry.owner, &entry.namespace));
    let id = plan.add(&Request {
        pool: pool.map(ResourceExt::name_any).unwrap_or_default(),
        user: limits.map(|limits| user(&entry.owner, &limits)),
        team: limits.and_then(|limits| team(&entry.namespace, &limits)),
        gpus: entry.gpus.into(),
        share: entry.share(),
        resources: vec![entry.resource.clone()],
        nodes: None,
        workspace: (!entry.workspace.is_empty())
            .then(|| workspace_id(&entry.namespace, &entry.workspace)),
        cpus: Want::Exactly(entry.cpus.into()),
        memory: Want::Exactly(entry.memory.0),
        not_before: 0,
        hours: None,
        length: (entry.until - entry.from).0,
    });
    let slot = slot(plan, entry);
    if entry.holds {
        plan.discount(
            id,
            pool.map_or(0, |pool| uncounted_cards(entry, pool)).into(),
        );
        plan.hold(id, slot);
    } else {
        plan.reserve(id, slot);
    }
    id
}

fn uncounted_cards(entry: &TimelineEntry, pool: &SandboxPool) -> u32 {
    if entry.cards.is_empty() {
        return 0;
    }
    pool.nodes()
        .iter()
        .filter(|node| node.name == entry.node)
        .flat_map(|node| &node.gpus)
        .find(|gpus| gpus.resource == entry.resource)
        .map_or(0, |gpus| entry.cards_outside(gpus))
}

/// `booking` at the place `slot`.
pub fn placed(booking: &Booking, plan: &Plan, slot: Slot, pool: &SandboxPool) -> Booking {
    let (node, resource) = plan.names(slot.group);
    let listed = pool.nodes().iter().find(|listed| listed.name == node);
    let model = listed
        .and_then(|node| node.gpus.iter().find(|gpus| gpus.resource == resource))
        .map(|gpus| gpus.model.clone())
        .unwrap_or_default();
    let gpus_on_the_node = listed.map_or(0, PoolNode::total_gpus);
    let whole = listed.filter(|_| booking.gpus > 0 && booking.gpus == gpus_on_the_node);
    Booking {
        switches: whole.and_then(|node| node.switches.clone()),
        direct_nvlink: booking.gpus > 1 && nvlink::is_wired_directly(&model, gpus_on_the_node),
        cards: Vec::new(),
        node: node.into(),
        resource: resource.into(),
        model,
        cpus: slot.guest.cpus.try_into().unwrap_or(u32::MAX),
        memory: Size(slot.guest.memory),
        from: Time(slot.from),
        until: Time(slot.until),
        ..booking.clone()
    }
}
