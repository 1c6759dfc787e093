//! Reading all that the controller plans with, to say beforehand whom a change would move.

use std::collections::BTreeSet;

use kube::Api;

use super::Connection;
use crate::api::{ObjectKey, SandboxPool, Time};
use crate::error::Result;
use crate::model::Sandbox;
use crate::policy::rehearsal::{Comparison, Rehearsal, likely_start};

/// A request whose start a change moves.
#[derive(serde::Serialize)]
pub struct Shift {
    #[serde(flatten)]
    pub key: ObjectKey,
    pub owner: String,
    pub before: Option<Start>,
    /// `None`: no start could be promised.
    pub after: Option<Start>,
}

#[derive(serde::Serialize)]
pub struct Start {
    pub node: String,
    pub promised: Time,
    pub expected: Time,
}

impl Shift {
    pub(super) fn of(Comparison { before, after }: Comparison) -> Self {
        let start = |sandbox: &Sandbox| {
            let booking = sandbox.booking()?;
            Some(Start {
                node: booking.node.clone(),
                promised: booking.from,
                expected: likely_start(sandbox)?,
            })
        };
        Self {
            key: before.key(),
            owner: before.spec.owner.clone(),
            before: start(before),
            after: start(after),
        }
    }
}

/// The requests that have another promise in `after`.
pub(super) fn promises_moved(before: &Rehearsal, after: &Rehearsal) -> Vec<Shift> {
    before
        .compare(after)
        .filter(Comparison::has_another_promise)
        .map(Shift::of)
        .collect()
}

impl Connection {
    /// It takes the right to list the sandboxes of every namespace that `pool` serves.
    pub(super) async fn rehearsal(&self, pool: Option<&SandboxPool>) -> Result<Rehearsal> {
        let client = &self.endpoint.client;
        let namespaces: BTreeSet<_> = pool.iter().flat_map(|pool| &pool.spec.namespaces).collect();
        let mut sandboxes = Vec::new();
        let mut workspaces = Vec::new();
        for namespace in namespaces {
            let failed = |what| format!("cannot list the {what} in {namespace}");
            sandboxes.extend(
                self.list(
                    failed("sandboxes"),
                    Api::namespaced(client.clone(), namespace),
                )
                .await?,
            );
            workspaces.extend(
                self.list(
                    failed("workspaces"),
                    Api::namespaced(client.clone(), namespace),
                )
                .await?,
            );
        }
        Ok(Rehearsal::new(
            self.pools.clone(),
            workspaces,
            sandboxes,
            Time::now(),
        ))
    }
}
