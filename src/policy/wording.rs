//! Why a sandbox waits, and why its promise moved, in plain words.

use crate::api::{Booking, SandboxPool, reason};
use crate::plan::{Request, Wait};
use crate::text::count;

/// "2 x H100 PCIe", or "no GPUs".
pub fn describe_gpus(gpus: u32, model: &str) -> String {
    match (gpus, model) {
        (0, _) => "no GPUs".into(),
        (_, "") => count(gpus, "GPU"),
        _ => format!("{gpus} x {model}"),
    }
}

/// `status.reason` and `status.message`. Neither names a time, so that a moved promise is one write.
pub fn waiting(
    wait: Wait,
    booking: &Booking,
    pool: &SandboxPool,
    tied: bool,
) -> (&'static str, String) {
    let gpus = describe_gpus(booking.gpus, &booking.model);
    let limits = &pool.spec.limits;
    let workspace = booking
        .workspace
        .as_ref()
        .map_or("", |workspace| &workspace.name);
    let there = if tied {
        format!(
            " on {}, since its workspace is tied to that node",
            booking.node
        )
    } else {
        String::new()
    };
    match wait {
        Wait::Workspace => (
            "WaitingForWorkspace",
            format!("waiting for the workspace {workspace}, which another sandbox has"),
        ),
        Wait::NoCapacity if tied => (
            "NoCapacity",
            format!(
                "no start can be promised: the workspace {workspace} is tied to a node that cannot take it now"
            ),
        ),
        Wait::NotBefore => (reason::NOT_BEFORE, "booked ahead".into()),
        Wait::Gpus => ("WaitingForGPUs", format!("waiting for {gpus}{there}")),
        Wait::CpusOrMemory => ("WaitingForMemory", format!("waiting for CPUs and memory{there}")),
        Wait::HandOver => {
            (reason::HAND_OVER, format!("waiting for the last guest to leave {}", booking.node))
        }
        Wait::UserLimit => (
            "UserLimit",
            format!(
                "waiting for its owner's other leases, since each user may have {} and {} at once",
                count(limits.gpus_per_user, "GPU"),
                count(limits.sandboxes_per_user, "sandbox")
            ),
        ),
        Wait::NoCapacity => (
            "NoCapacity",
            "no start can be promised: the nodes that could take it are unavailable, or used by other pods"
                .into(),
        ),
    }
}

/// What became of the place that `booking` had. `overstayed` says that a holder there is late to leave.
pub fn lost_capacity(
    booking: &Booking,
    pool: &SandboxPool,
    request: &Request,
    overstayed: bool,
    missed: bool,
) -> String {
    let name = &booking.node;
    let Some(node) = pool.nodes().iter().find(|node| node.name == *name) else {
        return format!("node {name} has left the pool");
    };
    let gpus = node
        .gpus
        .iter()
        .find(|gpus| gpus.resource == booking.resource);
    match (&node.unavailable, gpus) {
        (Some(state), _) => format!("node {name} is unavailable ({state})"),
        _ if request
            .nodes
            .as_ref()
            .is_some_and(|nodes| !nodes.contains(name)) =>
        {
            format!("its workspace or kernel is not to be had on node {name}")
        }
        (_, None) if booking.gpus > 0 => format!("node {name} no longer offers those GPUs"),
        (_, Some(gpus)) if gpus.offered < gpus.total => {
            format!(
                "node {name} offers {} of its {} GPUs",
                gpus.offered, gpus.total
            )
        }
        _ if overstayed => format!("an earlier guest is slow to leave node {name}"),
        (_, Some(gpus)) if gpus.foreign > 0 => {
            format!(
                "pods that are not glovebox's hold {} on node {name}",
                count(gpus.foreign, "GPU")
            )
        }
        _ if missed => "the controller could not start it on time".into(),
        _ => {
            "the pool has less room than when the promise was made, and earlier promises come first"
                .into()
        }
    }
}
