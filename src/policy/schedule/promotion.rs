//! Putting first the requests that an administrator has promoted.

use kube::ResourceExt;

use super::Round;
use crate::model::LostCapacity;
use crate::plan::{Id, Seconds};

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
        let (known, fresh): (Vec<_>, Vec<_>) = self
            .members
            .keys()
            .copied()
            .filter(is_promoted)
            .partition(|id| {
                self.sandbox(self.members[id].sandbox)
                    .status()
                    .promotion
                    .is_some()
            });
        for &id in &known {
            self.plan.mark_urgent(id);
        }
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
        let cause = LostCapacity::Promotion {
            sandbox: sandbox.name_any(),
            reason: promotion.reason.clone(),
        };
        for step in self.plan.promote(id, latest) {
            self.record_repair(step, cause.clone());
        }
        if self.journal.status(index).promotion.as_ref() != Some(promotion) {
            self.journal
                .edit(index, |status| status.promotion = Some(promotion.clone()));
        }
    }
}
