//! The sentences for the model's values. Each reader brings its own way of writing a time.

mod obstacles;
mod start_times;

pub use start_times::start_times;

use jiff::Zoned;

use super::{
    Crash, Delay, End, EndReason, GuestState, NodeState, Place, Sandbox, State, Wait, WaitReason,
};
use crate::api::{
    Booking, EndRequest, GpuNode, IdleAction, IdleRule, Maintenance, PoolSpec, Slice, Span, Time,
    TimelineEntry, UserLimits,
};
use crate::text::{count, listed, printable};

pub type TimeFormat = fn(Time) -> String;

/// For what is stored, logged or sent, whose reader's zone is not known.
pub fn utc(time: Time) -> String {
    time.to_string()
}

/// "18:31" today, "Mon 18:31" within the week, else with the date.
pub fn spoken(time: Time, now: &Zoned) -> String {
    let then = time.timestamp().to_zoned(now.time_zone().clone());
    let format = match (time.0 - now.timestamp().as_second()).abs() {
        ..300 => "%H:%M:%S",
        _ if then.date() == now.date() => "%H:%M",
        300..518_400 => "%a %H:%M",
        _ => "%Y-%m-%d %H:%M",
    };
    then.strftime(format).to_string()
}

/// "18:31 (in 4h)" or "18:31 (5m ago)".
pub fn spoken_with_distance(time: Time, now: &Zoned) -> String {
    let at = spoken(time, now);
    match time - Time::from(now.timestamp()) {
        Span(0) => at,
        ahead @ Span(1..) => format!("{at} (in {})", ahead.rounded()),
        Span(behind) => format!("{at} ({} ago)", Span(-behind).rounded()),
    }
}

/// "2 x H100 PCIe", or "no GPUs".
pub fn describe_gpus(gpus: u32, model: &str) -> String {
    match (gpus, model) {
        (0, _) => "no GPUs".into(),
        (_, "") => count(gpus, "GPU"),
        _ => format!("{gpus} x {model}"),
    }
}

/// "12" or "12.5", of so many GPU-seconds. It rounds up, so that what is over a limit never reads as within it.
pub fn gpu_hours(gpu_time: Span) -> String {
    ((gpu_time.0 as f64 / 360.0).ceil() / 10.0).to_string()
}

/// " (REASON)", or nothing where none was given.
pub fn because(reason: &str) -> String {
    if reason.is_empty() {
        String::new()
    } else {
        format!(" ({reason})")
    }
}

/// "from 14:00 until 16:00 (REASON)".
pub fn maintenance(maintenance: &Maintenance, time: TimeFormat) -> String {
    format!(
        "from {} until {}{}",
        time(maintenance.from),
        time(maintenance.until),
        because(&maintenance.reason)
    )
}

/// "at 14:00, as asked by USER (REASON)".
pub fn end_request(request: &EndRequest, time: TimeFormat) -> String {
    let by = request
        .by
        .as_ref()
        .map_or(String::new(), |user| format!(" by {user}"));
    format!(
        "at {}, as asked{by}{}",
        time(request.at),
        because(&request.reason)
    )
}

/// "by 14:30", or "about 13:10, by 14:30 at the latest".
pub fn start(promised: Time, wait: &Wait, time: TimeFormat) -> String {
    match wait.guess_before(promised) {
        Some(expected) => format!(
            "about {}, by {} at the latest",
            time(expected),
            time(promised)
        ),
        None => format!("by {}", time(promised)),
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
            _ => format!("{message}; starts {}", start(booking.from, wait, time)),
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
        } if wait.guess_before(booking.from).is_none() => {
            let left = (booking.from - now).rounded();
            match wait.reason {
                WaitReason::NotBefore | WaitReason::HandOver => line,
                WaitReason::OutsideHours => format!("{line} (in {left})"),
                _ => format!("{line} (in {left}), perhaps sooner"),
            }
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
        EndReason::Requested(request) => {
            let by = request
                .by
                .as_ref()
                .map_or("on request".into(), |user| format!("by {user}"));
            format!("ended {by} at {}{}", time(end.at), because(&request.reason))
        }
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

/// "a (ann), which has 2 GPUs on gpu-1 until 14:00".
pub fn occupant(entry: &TimelineEntry, time: TimeFormat) -> String {
    let TimelineEntry {
        name, owner, node, ..
    } = entry;
    let gpus = describe_gpus(entry.gpus, "");
    let verb = if entry.holds { "has" } else { "is promised" };
    format!(
        "{name} ({owner}), which {verb} {gpus} on {node} until {}",
        time(entry.until)
    )
}

/// "8 GPUs and 4 sandboxes at once, leases up to 1d, …".
pub fn limits(limits: &UserLimits, pool: &PoolSpec) -> String {
    let counts = &pool.limits.gpu_counts;
    let parts = [
        Some(format!(
            "{} and {} at once",
            count(limits.gpus, "GPU"),
            count(limits.sandboxes, "sandbox")
        )),
        Some(format!("leases up to {}", pool.lease.max)),
        (!counts.is_empty()).then(|| format!("sizes of {} GPUs", listed(counts))),
        limits.queued.map(|most| count(most, "waiting request")),
        limits
            .weekly_hours
            .map(|hours| format!("{} in any seven days", count(hours, "GPU-hour"))),
        limits.storage.map(|size| format!("{size} of storage")),
        limits
            .namespace_gpus
            .map(|gpus| format!("{} for the whole namespace", count(gpus, "GPU"))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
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
            "if it is idle for {after} and holds somebody up, it ends {grace} after a notice; any use, or `glovebox keep --for 2h`, calls that off"
        ),
    }
}

/// "at 14:00, on 6.12.3: HEADLINE".
pub fn crash(crash: &Crash, time: TimeFormat) -> String {
    let kernel = crash
        .kernel
        .as_ref()
        .map_or(String::new(), |release| format!(", on {release}"));
    format!("at {}{kernel}: {}", time(crash.at), crash.headline)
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

/// Empty if it has none.
pub fn quarantined_cards(node: &GpuNode) -> String {
    let cards = node.spec.quarantined_cards.iter();
    let each = cards
        .map(|(address, reason)| format!("the card {address} is quarantined{}", because(reason)));
    crate::text::printable(&Vec::from_iter(each).join("; "))
}

pub fn slice_caveat(slice: &Slice) -> String {
    let lacks = match (slice.runs_cuda(), slice.profiling) {
        (false, _) => ", and this type runs no CUDA",
        (true, false) => ", and GPU profilers, debuggers and unified memory are off",
        (true, true) => ", and unified memory is off unless its host turns it on",
    };
    format!(
        "this is a slice of a card that others use too; it takes only its host's vGPU driver{lacks}"
    )
}
