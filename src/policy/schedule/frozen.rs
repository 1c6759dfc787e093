//! Sandboxes whose status a round may not change. They keep what they have, and the rest is planned around them.

use super::Round;
use crate::api::{SandboxPool, Time, TimelineEntry};
use crate::model::{Sandbox, State};
use crate::policy::ledger;

impl Round<'_> {
    pub(super) fn is_frozen(&self, sandbox: &Sandbox) -> bool {
        sandbox.is_orphan()
            || !sandbox.unread_fields().is_empty()
            || self.situation.sidelined.contains_key(&sandbox.key())
    }

    /// Keeps both the place that is stored and one that a write which is still in doubt would give it.
    pub(super) fn reserve(&mut self, sandbox: &Sandbox) {
        let place_in = |state: &State| {
            // A promise that it could not take up keeps nobody else from the GPUs.
            let booking = state
                .booking()
                .filter(|booking| state.holds() || !ledger::is_missed(booking, self.now))?;
            Some((
                ledger::occupancy_in(state, sandbox, self.now)?,
                self.pool_of(booking),
            ))
        };
        let in_doubt = self
            .situation
            .sidelined
            .get(&sandbox.key())
            .and_then(Option::as_ref);
        match (place_in(sandbox.state()), in_doubt.and_then(place_in)) {
            (Some((stored, stored_pool)), Some((attempted, pool))) => {
                ledger::fix(&mut self.plan, &attempted, pool);
                self.reserve_rest(stored, stored_pool, &attempted);
            }
            (Some((only, pool)), None) | (None, Some((only, pool))) => {
                _ = ledger::fix(&mut self.plan, &only, pool)
            }
            (None, None) => {}
        }
    }

    /// Only one of the two places will be used. Counting twice what they share would break others' promises.
    fn reserve_rest(
        &mut self,
        stored: TimelineEntry,
        pool: Option<&SandboxPool>,
        attempted: &TimelineEntry,
    ) {
        let part = |from: Time, until: Time| {
            let part = TimelineEntry {
                from: from.max(stored.from),
                until: until.min(stored.until),
                holds: false,
                ..stored.clone()
            };
            (part.from < part.until).then_some(part)
        };
        for outside in [
            part(stored.from, attempted.from),
            part(attempted.until, stored.until),
        ]
        .into_iter()
        .flatten()
        {
            ledger::fix(&mut self.plan, &outside, pool);
        }
        let is_elsewhere = stored.node != attempted.node || stored.resource != attempted.resource;
        if let Some(meanwhile) = part(attempted.from, attempted.until).filter(|_| is_elsewhere) {
            // With no pool and no workspace, since its owner's limit and its disk are counted already.
            ledger::fix(
                &mut self.plan,
                &TimelineEntry {
                    workspace: String::new(),
                    ..meanwhile
                },
                None,
            );
        }
    }
}
