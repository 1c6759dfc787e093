//! When and where a pool probes its network, and what the finding means for a guest that is about to be made.

use std::collections::BTreeSet;

use kube::ResourceExt;

use crate::api::{Enforcement, NetworkStatus, SandboxPool, Span, Time, UnenforcedNetwork};
use crate::model::{Grant, GuestState, Refusal};

/// Each node is probed once in this time, unless there are too many for that.
const ROUND: Span = Span::hours(1);
const LEAST_PAUSE: Span = Span::minutes(1);
/// While something is wrong, which an administrator may be mending.
const RETRY_PAUSE: Span = Span::minutes(2);
/// How long a guest waits for a pool's first probe, which is as long as a probe may take.
const FIRST_PROBE_PATIENCE: Span = Span::minutes(4);

#[derive(Debug, PartialEq)]
pub struct NextProbe {
    pub node: String,
    pub at: Time,
}

/// Those that can take a guest, and so a probe.
pub fn nodes_to_probe(pool: &SandboxPool) -> BTreeSet<String> {
    let is_on_a_cluster = !pool.spec.runtime.capabilities().is_on_this_machine;
    let available = pool
        .nodes()
        .iter()
        .filter(|node| is_on_a_cluster && node.unavailable.is_none());
    available.map(|node| node.name.clone()).collect()
}

/// The nodes take turns. One that has let a packet through is probed until it no longer does, and after that come
/// the `newcomers`, which have not been probed since they joined the pool or came back to it.
pub fn next_probe(
    pool: &SandboxPool,
    last: Option<&NetworkStatus>,
    newcomers: &BTreeSet<String>,
) -> Option<NextProbe> {
    let names = nodes_to_probe(pool);
    let first = names.first()?;
    let Some(last) = last else {
        return Some(NextProbe {
            node: first.clone(),
            at: Time(0),
        });
    };
    let stays = last.enforcement == Enforcement::Unenforced && names.contains(&last.node);
    if let Some(newcomer) = names.intersection(newcomers).next().filter(|_| !stays) {
        return Some(NextProbe {
            node: newcomer.clone(),
            at: last.probed_at,
        });
    }
    let following = names.iter().find(|name| **name > last.node);
    let node = if stays {
        &last.node
    } else {
        following.unwrap_or(first)
    };
    let pause = match last.enforcement {
        Enforcement::Enforced => Span(ROUND.0 / names.len() as i64).max(LEAST_PAUSE),
        Enforcement::Unenforced if pool.spec.network.unenforced == UnenforcedNetwork::Allow => {
            ROUND
        }
        Enforcement::Unenforced | Enforcement::Unknown => RETRY_PAUSE,
    };
    Some(NextProbe {
        node: node.clone(),
        at: last.probed_at + pause,
    })
}

/// A probe that could not run closes no pool, and opens none.
pub fn after_probe(
    last: Option<&NetworkStatus>,
    node: String,
    outcome: Result<Enforcement, String>,
    now: Time,
) -> NetworkStatus {
    let standing = last.filter(|last| last.enforcement == Enforcement::Unenforced);
    match (outcome, standing) {
        (Ok(enforcement), _) => NetworkStatus {
            enforcement,
            node,
            probed_at: now,
            error: None,
        },
        (Err(error), Some(standing)) => NetworkStatus {
            probed_at: now,
            error: Some(error),
            ..standing.clone()
        },
        (Err(error), None) => NetworkStatus {
            enforcement: Enforcement::Unknown,
            node,
            probed_at: now,
            error: Some(error),
        },
    }
}

pub fn check(pool: &SandboxPool) -> Result<(), Refusal> {
    match pool.open_network() {
        Some(found) => Err(Refusal::OpenNetwork {
            pool: pool.name_any(),
            node: found.node.clone(),
        }),
        None => Ok(()),
    }
}

/// Why nothing is made for a grant yet, or at all. A guest that has been made is left alone.
pub fn hold_back(pool: &SandboxPool, grant: &Grant, now: Time) -> Option<GuestState> {
    let has_been_made =
        grant.host_key.is_some() || grant.pod.is_some() || grant.booted_at.is_some();
    if has_been_made {
        return None;
    } else if let Err(refusal) = check(pool) {
        return Some(GuestState::Failed(refusal.for_status()));
    }
    let patience = FIRST_PROBE_PATIENCE.min(Span(grant.booking.start_allowance.0 / 2));
    let waits = pool.spec.network.unenforced == UnenforcedNetwork::Refuse
        && !nodes_to_probe(pool).is_empty()
        && pool.network().is_none()
        && now < grant.booking.from + patience;
    waits.then(|| {
        GuestState::Pending("the pool is checking, once, that its network isolates guests".into())
    })
}

/// What to make of a guest that is `seen` so. One that is still being prepared when its pool closes never starts.
pub fn unless_closed(pool: &SandboxPool, grant: &Grant, seen: GuestState) -> GuestState {
    match (check(pool), seen) {
        (Err(refusal), GuestState::Pending(_)) if grant.booted_at.is_none() => {
            GuestState::Failed(refusal.for_status())
        }
        (_, seen) => seen,
    }
}
