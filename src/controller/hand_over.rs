//! What passes between a lease and its node: the check of freed GPUs, and the count of failed starts.

use kube::Api;
use kube::core::DeserializeGuard;

use super::{Leader, nodes};
use crate::api::{GpuNode, GpuNodeStatus, HandOver, Time};
use crate::error::{Context, Result};
use crate::k8s::failure::{is_stale, unless_404};
use crate::k8s::listing::readable;
use crate::model::{Granted, GuestState, Sandbox, Status, Teardown};
use crate::policy::life;
use crate::policy::node_health::{self, FAILED_STARTS, GpuCheck};

/// For the reaper, which leaves the check to the controller.
pub async fn without_controller(client: &kube::Client, granted: &Granted<'_>) -> Result<Teardown> {
    let nodes = Api::<DeserializeGuard<GpuNode>>::all(client.clone());
    let node = unless_404(nodes.get(&granted.booking.node).await)
        .context("cannot read its GPUNode")?
        .and_then(readable);
    Ok(match node.as_ref().and_then(GpuNode::report) {
        Some(_) => Teardown::Waiting(
            "the guest has gone; waiting for the controller to check its GPUs".into(),
        ),
        None => Teardown::Gone,
    })
}

/// The next status of a sandbox whose guest has gone. With an agent, its GPUs stay held until a report that was asked for since.
pub async fn check(
    leader: &Leader,
    granted: &Granted<'_>,
    asked: Option<HandOver>,
) -> Result<Status> {
    let gone = || life::torn_down(granted.sandbox, Teardown::Gone, None);
    let waiting = |why: &str, asked| {
        life::torn_down(
            granted.sandbox,
            Teardown::Waiting(format!("the guest has gone, but {why}")),
            Some(asked),
        )
    };
    // A quarantined node grants nothing, and to restore it is to vouch for it.
    let node = leader
        .nodes
        .named(&granted.booking.node)
        .filter(|node| node.spec.quarantine.is_none());
    let Some((node, report)) = node.as_ref().and_then(|node| Some((node, node.report()?))) else {
        return Ok(gone());
    };
    // A GPUNode that was made anew counts from zero.
    let asked = match asked {
        Some(asked) if asked.check <= report.checks_requested => asked,
        earlier => {
            let check = report.checks_requested + 1;
            unless_refused(
                nodes::set_status(
                    leader,
                    node,
                    GpuNodeStatus {
                        checks_requested: check,
                        ..report.clone()
                    },
                )
                .await
                .map(drop),
            )?;
            HandOver {
                check,
                requested_at: earlier.map_or_else(Time::now, |earlier| earlier.requested_at),
            }
        }
    };
    let verdict = match &granted.booking.cards[..] {
        [] => node_health::hand_over(report, asked, explained(leader, granted), Time::now()),
        cards => node_health::hand_over_cards(report, asked, cards, Time::now()),
    };
    match verdict {
        GpuCheck::Clean => Ok(gone()),
        GpuCheck::Wait(why) => Ok(waiting(&why, asked)),
        // Stored first, so that the planner never sees the GPUs free on a node that is open.
        GpuCheck::Quarantine(why) => nodes::quarantine(leader, node, &why).await.map(|_| gone()),
        GpuCheck::QuarantineCards(faults) => nodes::quarantine_cards(leader, node, faults)
            .await
            .map(|_| gone()),
    }
}

/// How many of the node's GPUs others may have open.
fn explained(leader: &Leader, granted: &Granted) -> u32 {
    let may_have_a_guest =
        |other: &Sandbox| other.key() != granted.lease.key && life::may_have_gpus_open(other);
    let sandboxes = leader.sandboxes_and_orphans();
    let pools = leader.pools.all();
    let name = &granted.booking.node;
    let bookings = sandboxes
        .iter()
        .filter(|other| may_have_a_guest(other))
        .filter_map(|other| other.booking());
    let listed = pools
        .iter()
        .flat_map(|pool| pool.nodes())
        .filter(|node| node.name == *name);
    bookings
        .filter(|booking| booking.node == *name)
        .map(|booking| booking.gpus)
        .chain(listed.flat_map(|node| &node.gpus).map(|gpus| gpus.foreign))
        .sum()
}

/// Counts a first start that the node has failed, and forgets them all when one succeeds.
pub async fn note_start(leader: &Leader, granted: &Granted<'_>, state: &GuestState) -> Result<()> {
    let Some(node) = leader
        .nodes
        .named(&granted.booking.node)
        .filter(|_| granted.grant.booted_at.is_none())
    else {
        return Ok(());
    };
    let mut status = node.status.clone().unwrap_or_default();
    let cards = &granted.booking.cards;
    if !cards.is_empty() {
        let faults =
            node_health::count_start_of_cards(&mut status, &granted.lease.id, cards, state);
        let node = nodes::quarantine_cards(leader, &node, faults).await?;
        return nodes::set_status(leader, &node, status).await.map(drop);
    }
    match state {
        GuestState::NodeFault(_) if !status.failed_starts.contains(&granted.lease.id) => {
            status.failed_starts.push(granted.lease.id.clone())
        }
        GuestState::NodeFault(_) => {}
        GuestState::Silent | GuestState::Ready
            if granted.booking.gpus > 0 && !status.failed_starts.is_empty() =>
        {
            status.failed_starts.clear()
        }
        _ => return Ok(()),
    }
    let failures = status.failed_starts.len();
    let node = nodes::set_status(leader, &node, status).await?;
    if let GuestState::NodeFault(why) = state
        && failures >= FAILED_STARTS
    {
        nodes::quarantine(
            leader,
            &node,
            &format!("{failures} starts in a row have failed there, the last because {why}"),
        )
        .await?;
    }
    Ok(())
}

/// A GPUNode that takes no write must hold up no lease. A write that only came too late is tried again.
pub fn unless_refused(outcome: Result<()>) -> Result<()> {
    match outcome {
        Err(error) if !is_stale(&error) => {
            tracing::warn!(error = error.explain(), "going on without that");
            Ok(())
        }
        other => other,
    }
}
