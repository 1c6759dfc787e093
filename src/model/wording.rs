//! The sentences for the model's values. Each reader brings its own way of writing a time.

use std::fmt;

use super::{
    Delay, End, EndReason, ExtensionLimit, GuestState, LostCapacity, NodeState, Place, Sandbox,
    Shortfall, State, Wait, WaitReason,
};
use crate::api::{Booking, IdleAction, IdleRule, Limits, Span, Time};
use crate::text::{count, listed, printable};

pub type TimeFormat = fn(Time) -> String;

/// For what is stored, logged or sent, whose reader's zone is not known.
pub fn utc(time: Time) -> String {
    time.to_string()
}

/// "2 x H100 PCIe", or "no GPUs".
pub fn describe_gpus(gpus: u32, model: &str) -> String {
    match (gpus, model) {
        (0, _) => "no GPUs".into(),
        (_, "") => count(gpus, "GPU"),
        _ => format!("{gpus} x {model}"),
    }
}

/// `status.message` of the sandbox `name`.
pub fn message(state: &State, name: &str, time: TimeFormat) -> String {
    match state {
        State::New => String::new(),
        State::Queued { wait, .. } => wait.message.clone(),
        State::Starting {
            guest: GuestState::Silent,
            ..
        } => "booting; SSH does not answer yet".into(),
        State::Starting { guest, .. } | State::Running { guest, .. } => trouble(guest, name),
        State::Ending { end, .. } | State::Ended { end, .. } => {
            ending(end, state.grant().map(|grant| grant.expires_at), time)
        }
    }
}

/// How a sandbox is doing, in one line. It names no span of time, so it changes only when the sandbox does.
pub fn headline(sandbox: &Sandbox, time: TimeFormat) -> String {
    let message = printable(&message(sandbox.state(), &sandbox.key().name, time));
    match sandbox.state() {
        State::New => "waiting for the controller".into(),
        State::Queued {
            place: Place::Promised(booking),
            wait,
        } => match wait.reason {
            WaitReason::NotBefore => format!("{message}; starts at {}", time(booking.from)),
            WaitReason::HandOver => message,
            _ => format!("{message}; starts by {}", time(booking.from)),
        },
        State::Queued { .. } => message,
        State::Starting { grant, .. } if message.is_empty() => {
            format!("starting on {}", grant.booking.node)
        }
        State::Starting { grant, .. } => format!("starting on {}: {message}", grant.booking.node),
        State::Running { grant, guest, .. } => {
            let node = &grant.booking.node;
            let until = time(grant.expires_at);
            match guest {
                GuestState::Ready => format!("ready on {node} until {until}"),
                _ => format!("held on {node} until {until}, but not ready: {message}"),
            }
        }
        State::Ending { end, .. } | State::Ended { end, .. } => match end.reason {
            EndReason::Refused(_) => format!("refused: {message}"),
            EndReason::StartFailed(_) => format!("failed to start: {message}"),
            _ => message,
        },
    }
}

/// "NAME: HEADLINE", with how far off a promised start is.
pub fn line(sandbox: &Sandbox, time: TimeFormat, now: Time) -> String {
    let line = format!("{}: {}", sandbox.key().name, headline(sandbox, time));
    match sandbox.state() {
        State::Queued {
            place: Place::Promised(booking),
            wait,
        } if !matches!(wait.reason, WaitReason::NotBefore | WaitReason::HandOver) => {
            format!(
                "{line} (in {}), perhaps sooner",
                (booking.from - now).rounded()
            )
        }
        _ => line,
    }
}

fn trouble(guest: &GuestState, name: &str) -> String {
    match guest {
        GuestState::Unknown | GuestState::Ready => String::new(),
        GuestState::Silent => format!("SSH does not answer; `glovebox console {name}` may still"),
        GuestState::Panicked(words) => {
            let quoted = if words.is_empty() {
                String::new()
            } else {
                format!(" ({words})")
            };
            format!(
                "the guest's kernel has panicked{quoted}; `glovebox restart {name}` boots it again"
            )
        }
        GuestState::Off(why) => format!("{why}; `glovebox restart {name}` starts it"),
        GuestState::Pending(why) | GuestState::Failed(why) | GuestState::NodeFault(why) => {
            why.clone()
        }
    }
}

pub fn ending(end: &End, expires_at: Option<Time>, time: TimeFormat) -> String {
    match &end.reason {
        EndReason::Expired => format!("expired at {}", time(expires_at.unwrap_or(end.at))),
        EndReason::Deleted { by: Some(user) } => format!("deleted by {user} at {}", time(end.at)),
        EndReason::Deleted { by: None } => format!("deleted at {}", time(end.at)),
        EndReason::Idle => format!(
            "reclaimed at {}, since it was idle while others waited",
            time(end.at)
        ),
        EndReason::AlreadyEnded => format!(
            "its lease had ended at {}, before it was restored or applied again",
            time(end.at)
        ),
        EndReason::Refused(message)
        | EndReason::StartFailed(message)
        | EndReason::Unknown { message, .. } => message.clone(),
    }
}

/// "a (ann) for 2 x H100, b (bob) for 1 x L4, and 3 more".
pub fn waiting(requests: &[&Sandbox]) -> String {
    const NAMED: usize = 3;
    let describe = |request: &&Sandbox| {
        let gpus = request
            .booking()
            .map(|booking| describe_gpus(booking.gpus, &booking.model));
        format!(
            "{} ({}) for {}",
            request.key().name,
            request.spec.owner,
            gpus.unwrap_or_default()
        )
    };
    let named = listed(requests.iter().take(NAMED).map(describe));
    match requests.len().saturating_sub(NAMED) {
        0 => named,
        more => format!("{named}, and {more} more"),
    }
}

/// For a person who is about to get a lease under this rule, or has one.
pub fn idle_rule(rule: IdleRule) -> String {
    let IdleRule {
        after,
        action,
        grace,
    } = rule;
    match action {
        IdleAction::None => "nothing is done if it is idle".into(),
        IdleAction::Notify => format!("its owner gets a notice if it is idle for {after}"),
        IdleAction::Reclaim => format!(
            "if it is idle for {after} and holds somebody up, it ends {grace} after a notice; any use, or `glovebox keep`, calls that off"
        ),
    }
}

pub fn never_ran(allowance: Span, cause: &str) -> String {
    format!("the VM did not run within {allowance}: {cause}")
}

pub fn delay(delay: &Delay, time: TimeFormat) -> String {
    match delay {
        Delay::Moved { from, to, cause } => format!(
            "the start moved from {} to {}, because {cause}",
            time(*from),
            time(*to)
        ),
        Delay::Withdrawn { from, cause } => format!(
            "the start promised for {} is off, because {cause}",
            time(*from)
        ),
        Delay::PromisedAgain { from, to } => format!(
            "the start that was promised for {} is now promised for {}",
            time(*from),
            time(*to)
        ),
        Delay::Described(text) => text.clone(),
    }
}

pub fn node(state: &NodeState, time: TimeFormat) -> String {
    match state {
        NodeState::New | NodeState::Ready { has_agent: true } => String::new(),
        NodeState::Ready { has_agent: false } => {
            "no agent reports, so its GPUs are not checked between leases".into()
        }
        NodeState::Draining(None) => "closing it to new bookings".into(),
        NodeState::Draining(Some(drain)) => format!(
            "waiting for {} to end, by {}",
            count(drain.leases, "lease"),
            time(drain.until)
        ),
        NodeState::Container => "its GPUs serve containers".into(),
        NodeState::Quarantined { reason: text }
        | NodeState::Converting { step: text }
        | NodeState::Recycling { step: text }
        | NodeState::Blocked { why: text } => text.clone(),
    }
}

/// What a guest keeps of its root disk, for one that is not sized and persistent.
pub fn root_disk_caveat(booking: &Booking) -> Option<&'static str> {
    if booking.persistent_root {
        None
    } else if booking.runtime.capabilities().boots_disks {
        Some(
            "this pool has no volumes for root disks, so the root disk has the image's size, and a poweroff or crash loses its files, installed kernels too; a reboot keeps them",
        )
    } else {
        Some("the container's own files are lost at any restart or crash")
    }
}

impl Wait {
    /// `is_tied` says that its workspace keeps it from some of the pool's nodes.
    pub fn new(reason: WaitReason, booking: &Booking, limits: &Limits, is_tied: bool) -> Self {
        let workspace = booking
            .workspace
            .as_ref()
            .map_or("", |workspace| &workspace.name);
        let there = if is_tied {
            format!(
                " on {}, since its workspace is tied to that node",
                booking.node
            )
        } else {
            String::new()
        };
        let message = match reason {
            WaitReason::NotBefore => "booked ahead".into(),
            WaitReason::Gpus => format!(
                "waiting for {}{there}",
                describe_gpus(booking.gpus, &booking.model)
            ),
            WaitReason::CpusOrMemory => format!("waiting for CPUs and memory{there}"),
            WaitReason::Workspace => {
                format!("waiting for the workspace {workspace}, which another sandbox has")
            }
            WaitReason::HandOver => format!("waiting for the last guest to leave {}", booking.node),
            WaitReason::UserLimit => format!(
                "waiting for its owner's other leases, since each user may have {} and {} at once",
                count(limits.gpus_per_user, "GPU"),
                count(limits.sandboxes_per_user, "sandbox")
            ),
            WaitReason::NoCapacity if is_tied => format!(
                "no start can be promised: the workspace {workspace} is tied to a node that cannot take it now"
            ),
            WaitReason::NoCapacity => {
                return Self::no_capacity(
                    "the nodes that could take it are unavailable, or used by other pods",
                );
            }
            WaitReason::StatusNotStored => return Self::status_not_stored(),
        };
        Self { reason, message }
    }

    pub fn no_capacity(why: impl fmt::Display) -> Self {
        Self {
            reason: WaitReason::NoCapacity,
            message: format!("no start can be promised: {why}"),
        }
    }

    pub fn for_a_closed_pool(why: impl fmt::Display) -> Self {
        Self {
            reason: WaitReason::NoCapacity,
            message: why.to_string(),
        }
    }

    pub fn status_not_stored() -> Self {
        Self {
            reason: WaitReason::StatusNotStored,
            message: "the API server would not take its status when its turn came".into(),
        }
    }
}

impl fmt::Display for LostCapacity {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::PoolDeleted { pool } => write!(f, "pool {pool} was deleted"),
            Self::NodeLeft { node } => write!(f, "node {node} has left the pool"),
            Self::NodeUnavailable { node, why } => write!(f, "node {node} is unavailable ({why})"),
            Self::NodeUnsuitable { node } => write!(f, "node {node} no longer suits its workspace, its kernel or its GPUs"),
            Self::GpusGone { node } => write!(f, "node {node} no longer offers those GPUs"),
            Self::GpusMissing { node, offered, total } => write!(f, "node {node} offers {offered} of its {total} GPUs"),
            Self::SlowDeparture { node } => write!(f, "an earlier guest is slow to leave node {node}"),
            Self::ForeignPods { node, gpus } => write!(f, "pods that are not glovebox's hold {} on node {node}", count(*gpus, "GPU")),
            Self::OpenNetwork => f.write_str("the pool starts no new guest while NetworkPolicies are not enforced"),
            Self::StartMissed => f.write_str("the controller could not start it on time"),
            Self::LessRoom => f.write_str("the pool has less room than when the promise was made, and earlier promises come first"),
        }
    }
}

impl From<ExtensionLimit> for Shortfall {
    fn from(limit: ExtensionLimit) -> Self {
        let because = |reason: &str, message: &str| Self {
            reason: reason.into(),
            message: message.into(),
        };
        match limit {
            ExtensionLimit::PromisedTo { sandbox, owner } => because(
                "Promised",
                &format!("its place is then promised to {sandbox} ({owner})"),
            ),
            ExtensionLimit::UserLimit => because(
                "UserLimit",
                "its owner's next lease would then pass the pool's limit for one user",
            ),
            ExtensionLimit::Workspace => because(
                "Workspace",
                "its workspace is then promised to another of its owner's sandboxes",
            ),
            ExtensionLimit::NodeUnavailable { node } => because(
                "NodeUnavailable",
                &format!("node {node} takes no more bookings"),
            ),
            ExtensionLimit::Ceiling => because(
                "Ceiling",
                "its pod has a deadline, which was fixed when it started",
            ),
            ExtensionLimit::PoolDeleted => because("PoolDeleted", "its pool was deleted"),
            ExtensionLimit::PoolMaximum(max) => because(
                "PoolMaximum",
                &format!("the pool allows leases up to {max}"),
            ),
        }
    }
}
