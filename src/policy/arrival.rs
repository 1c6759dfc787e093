//! What becomes of a Sandbox that has no status. It may be a new request, or one that is back from a backup.

use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use super::life;
use crate::api::{Booking, ENDS_AT_ANNOTATION, SandboxPool, Time};
use crate::model::{EndReason, Grant, Refusal, Sandbox, State, Status};

#[derive(Clone, Debug, PartialEq)]
pub enum Arrival {
    /// It asks for a lease.
    Request,
    /// It has a guest already, which is in this state.
    Adoption(Box<Status>),
    /// It is over without ever being planned.
    Closed(Box<Status>),
}

/// The value of [`ENDS_AT_ANNOTATION`]. With the name in it, a copy of the manifest under another is a new request.
#[derive(Serialize, Deserialize)]
struct EndMark {
    sandbox: String,
    at: Time,
}

/// `guest` stands for the guest that was found under its name.
pub fn judge(sandbox: &Sandbox, guest: Option<&Sandbox>, now: Time) -> Arrival {
    let refuse = |refusal| Arrival::Closed(life::refused(sandbox, &refusal, now).into());
    if let Some(guest) = guest {
        let gpus = guest.booking().map(|booking| booking.gpus);
        let is_its_own = guest.spec.owner == sandbox.spec.owner
            && sandbox
                .spec
                .gpus
                .as_ref()
                .is_none_or(|asked| Some(asked.count) == gpus);
        if guest.key() != sandbox.key() {
            return refuse(Refusal::GuestIsACopy {
                original: guest.key(),
            });
        } else if is_its_own {
            return Arrival::Adoption(Box::new(Status {
                observed_generation: None,
                ..guest.status().clone()
            }));
        } else if is_running(guest, now) {
            return refuse(Refusal::NameOfAnothersGuest {
                owner: guest.spec.owner.clone(),
            });
        }
    }
    match marked_end(sandbox).filter(|&at| at <= now) {
        Some(at) => {
            Arrival::Closed(life::never_started(sandbox, EndReason::AlreadyEnded, at).into())
        }
        None => Arrival::Request,
    }
}

/// Whether a guest has run, and its time is not up.
pub fn is_running(guest: &Sandbox, now: Time) -> bool {
    guest.has_booted() && guest.expires_at() > Some(now)
}

/// Whether the GPUs of a guest that is to be adopted are free of `others`, who hold theirs.
pub fn check_fits<'a>(
    grant: &Grant,
    others: impl Iterator<Item = &'a Grant>,
    pools: &[SandboxPool],
) -> Result<(), Refusal> {
    let Booking {
        node,
        resource,
        gpus,
        ..
    } = &grant.booking;
    let listed = pools
        .iter()
        .flat_map(SandboxPool::nodes)
        .filter(|listed| listed.name == *node);
    let total: u32 = listed
        .flat_map(|listed| &listed.gpus)
        .filter(|gpus| gpus.resource == *resource)
        .map(|gpus| gpus.total)
        .sum();
    let mut held = 0;
    let mut is_duplicate = false;
    for other in others {
        is_duplicate |= other.id == grant.id;
        if other.booking.node == *node && other.booking.resource == *resource {
            held += other.booking.gpus;
            is_duplicate |= other
                .booking
                .cards
                .iter()
                .any(|card| grant.booking.cards.contains(card));
        }
    }
    // A node that is not seen just now is no reason to turn its only guest away.
    if is_duplicate || held + gpus > total.max(*gpus) {
        return Err(Refusal::GuestDoesNotFit { node: node.clone() });
    }
    Ok(())
}

fn marked_end(sandbox: &Sandbox) -> Option<Time> {
    let mark: EndMark =
        serde_json::from_str(sandbox.annotations().get(ENDS_AT_ANNOTATION)?).ok()?;
    (mark.sandbox == sandbox.name_any()).then_some(mark.at)
}

/// The annotation that a sandbox should be given, unless what it has will do.
pub fn end_mark(sandbox: &Sandbox) -> Option<String> {
    let marked = marked_end(sandbox);
    let at = match sandbox.state() {
        State::Running { grant, .. } if marked != Some(grant.expires_at) => grant.expires_at,
        State::Ended { end, .. } if marked.is_none_or(|marked| marked > end.at) => end.at,
        _ => return None,
    };
    serde_json::to_string(&EndMark {
        sandbox: sandbox.name_any(),
        at,
    })
    .ok()
}
