//! Putting first the requests that an administrator has promoted.

use kube::ResourceExt;

use super::Round;
use crate::api::Promotion;
use crate::model::{LostCapacity, Sandbox};
use crate::plan::{Id, Seconds};

/// Whether the place that is stored came of its promotion.
pub fn has_been_put_first(sandbox: &Sandbox) -> bool {
    sandbox.spec.promoted.is_some()
        && sandbox.spec.promoted == sandbox.status().promotion
        && sandbox.booking().is_some()
}

fn as_a_cause(sandbox: &Sandbox, promotion: &Promotion) -> LostCapacity {
    LostCapacity::Promotion {
        sandbox: sandbox.name_any(),
        reason: promotion.reason.clone(),
    }
}

impl Round<'_> {
    /// A promotion moves others once, for the earliest place there is. After that it moves them only to start at once.
    pub(super) fn promote(&mut self) {
        let is_promoted = |id: &Id| {
            let member = &self.members[id];
            self.sandbox(member.sandbox).spec.promoted.is_some()
                && !self.journal.status(member.sandbox).state.holds()
                && member
                    .pool
                    .is_some_and(|pool| pool.open_network().is_none())
        };
        let promoted: Vec<_> = self.members.keys().copied().filter(is_promoted).collect();
        let (known, fresh): (Vec<_>, Vec<_>) = promoted
            .iter()
            .partition(|id| has_been_put_first(self.sandbox(self.members[id].sandbox)));
        for id in known {
            self.put_first(id, self.now.0);
        }
        for id in fresh {
            self.plan.mark_urgent(id);
            self.put_first(id, Seconds::MAX);
        }
    }

    fn put_first(&mut self, id: Id, latest: Seconds) {
        let index = self.members[&id].sandbox;
        let sandbox = self.sandbox(index);
        let Some(promotion) = &sandbox.spec.promoted else {
            return;
        };
        if self.journal.status(index).promotion.as_ref() != Some(promotion) {
            self.journal
                .edit(index, |status| status.promotion = Some(promotion.clone()));
        }
        for step in self
            .plan
            .promote(id, latest, |node| !self.unchecked.contains_key(node))
        {
            self.record_repair(step, as_a_cause(sandbox, promotion));
            if step.id == id {
                self.start_if_due(id);
            }
        }
    }

    /// The promotion that has taken the place of one of the `crowded_out`, in a round whose writes were not all stored.
    pub(super) fn promotion_behind(&self, crowded_out: &[Id]) -> Option<LostCapacity> {
        self.situation.sandboxes.iter().find_map(|sandbox| {
            let promotion = sandbox.status().promotion.as_ref()?;
            let own = sandbox.booking().filter(|_| !sandbox.is_over())?;
            let overlaps = |id: &Id| {
                let member = &self.members[id];
                let other = &member.booking;
                other.node == own.node
                    && other.from < own.until
                    && own.from < other.until
                    && self.sandbox(member.sandbox).status().promotion.is_none()
            };
            crowded_out
                .iter()
                .any(overlaps)
                .then(|| as_a_cause(sandbox, promotion))
        })
    }
}
