//! The limits that refuse a request of a trace, by the same rules as a pool's.

use std::collections::BTreeMap;

use super::trace::Row;
use crate::api::{Share, Span, Time};
use crate::plan::{Quota, Seconds};
use crate::policy::weekly::{self, Claim, WEEK};

/// `None`: no limit.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    pub gpus_per_user: Option<u32>,
    pub sandboxes_per_user: Option<u32>,
    pub gpus_per_namespace: Option<u32>,
    pub queued_per_user: Option<u32>,
    pub gpu_hours_per_week: Option<u32>,
    pub max_ahead: Option<Span>,
}

impl Limits {
    pub fn need_users(&self) -> bool {
        let limits = [
            self.gpus_per_user,
            self.sandboxes_per_user,
            self.queued_per_user,
            self.gpu_hours_per_week,
        ];
        limits.iter().any(Option::is_some)
    }

    pub(super) fn user(&self, row: &Row) -> Option<Quota> {
        self.gpus_per_user.or(self.sandboxes_per_user)?;
        Some(Quota {
            name: row.user.clone()?,
            gpus: self.gpus_per_user.map_or(Quota::UNLIMITED, i64::from),
            sandboxes: self.sandboxes_per_user.map_or(Quota::UNLIMITED, i64::from),
        })
    }

    pub(super) fn team(&self, row: &Row) -> Option<Quota> {
        Some(Quota {
            gpus: self.gpus_per_namespace?.into(),
            name: row.namespace.clone()?,
            sandboxes: Quota::UNLIMITED,
        })
    }

    /// Whatever else its owner has.
    pub(super) fn rule_out(&self, row: &Row) -> bool {
        let mut quotas = self.user(row).into_iter().chain(self.team(row));
        quotas.any(|quota| row.gpus > quota.gpus || quota.sandboxes == 0)
            || self
                .max_ahead
                .is_some_and(|max| row.eligible() - row.submit > max.0)
    }
}

/// What one user has had and asked for.
#[derive(Default)]
pub(super) struct Account {
    pub waiting: u32,
    /// By row.
    claims: BTreeMap<usize, Claim>,
}

impl Account {
    pub fn has_hours_for(&mut self, row: &Row, promised: Seconds, limits: &Limits) -> bool {
        let Some(hours) = limits.gpu_hours_per_week else {
            return true;
        };
        self.claims
            .retain(|_, claim| claim.until > Time(row.submit) - WEEK);
        let others: Vec<_> = self.claims.values().copied().collect();
        weekly::fits(
            &others,
            claim(row, row.eligible(), promised, row.lease),
            hours,
        )
    }

    /// It runs for `length`, from some time in `soonest..=latest`.
    pub fn note(
        &mut self,
        index: usize,
        row: &Row,
        soonest: Seconds,
        latest: Seconds,
        length: Seconds,
    ) {
        self.claims
            .insert(index, claim(row, soonest, latest, length));
    }
}

fn claim(row: &Row, soonest: Seconds, latest: Seconds, length: Seconds) -> Claim {
    Claim {
        share: Share::whole(row.gpus),
        from: Time(soonest),
        until: Time(latest + length),
        length: Span(length),
    }
}
