//! Which images a pool's nodes should have before any GPU waits for them.

use std::collections::BTreeSet;

use kube::ResourceExt;

use super::catalog;
use crate::api::{Prefetch, SandboxPool, SandboxSpec, Span, Time};
use crate::model::{Sandbox, State};

/// A booking can change nodes, and a kubelet throws away an image that is not used.
const LEAD: Span = Span::hours(1);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pull {
    pub node: String,
    pub reference: String,
}

/// The most urgent first.
pub fn wanted<'a>(
    pool: &SandboxPool,
    sandboxes: impl Iterator<Item = &'a Sandbox>,
    now: Time,
) -> Vec<Pull> {
    let prefetch = pool.spec.storage.prefetch;
    if !pool.spec.runtime.capabilities().prefetches_images || prefetch == Prefetch::None {
        return Vec::new();
    }
    let name = pool.name_any();
    let mut bookings: Vec<_> = sandboxes
        .filter(|sandbox| matches!(sandbox.state(), State::Queued { .. }))
        .filter_map(Sandbox::booking)
        .filter(|booking| booking.pool == name && booking.from <= now + LEAD)
        .collect();
    bookings.sort_by_key(|booking| booking.from);
    let mut pulls: Vec<_> = bookings
        .iter()
        .filter_map(|booking| {
            Some(Pull {
                node: booking.node.clone(),
                reference: booking.image.reference.clone()?,
            })
        })
        .collect();
    if prefetch == Prefetch::Catalog {
        for reference in catalog_references(pool) {
            pulls.extend(pool.nodes().iter().map(|node| Pull {
                node: node.name.clone(),
                reference: reference.clone(),
            }));
        }
    }
    let available: BTreeSet<_> = pool
        .nodes()
        .iter()
        .filter(|node| node.unavailable.is_none())
        .map(|node| &node.name)
        .collect();
    let mut seen = BTreeSet::new();
    pulls.retain(|pull| available.contains(&pull.node) && seen.insert(pull.clone()));
    pulls
}

fn catalog_references(pool: &SandboxPool) -> impl Iterator<Item = String> {
    let default = catalog::image(&SandboxSpec::default(), pool).ok();
    let listed = pool.spec.catalog.images.iter();
    default
        .and_then(|image| image.reference)
        .into_iter()
        .chain(listed.filter_map(|entry| entry.reference.clone()))
}
