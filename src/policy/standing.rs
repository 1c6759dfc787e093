//! What one person has used and asked for in a pool, and whether that leaves room for more.

use std::collections::BTreeSet;

use kube::ResourceExt;

use super::terms;
use super::weekly::{self, Claim};
use crate::api::{Booking, SandboxPool, Share, Time, UserLimits};
use crate::model::{Refusal, Sandbox, State, UsageRow};

#[derive(Clone, Default)]
pub struct Standing {
    claims: Vec<Claim>,
    waiting: u32,
    next_start: Option<Time>,
}

impl Standing {
    /// `sandboxes` are the owner's, of any pool, each in its latest state. `history` may have their leases too.
    pub fn new<'a>(
        owner: &str,
        pool: &SandboxPool,
        pools: &[SandboxPool],
        sandboxes: impl Iterator<Item = (&'a Sandbox, &'a State)>,
        history: &[UsageRow],
        now: Time,
    ) -> Self {
        let mut standing = Self::default();
        let name = pool.name_any();
        let mut live = BTreeSet::new();
        for (sandbox, state) in sandboxes {
            let its_pool = match state.booking() {
                Some(booking) => Some(&booking.pool),
                None => terms::pool_of(sandbox, pools).and_then(|pool| pool.metadata.name.as_ref()),
            };
            if its_pool == Some(&name) {
                live.extend(state.grant().map(|grant| &grant.id));
                standing.add(sandbox, state, now);
            }
        }
        let past = history
            .iter()
            .filter(|row| row.owner == owner && row.pool == name && !live.contains(&row.id));
        standing.claims.extend(past.filter_map(|row| {
            let from = row.started_at?;
            Some(Claim::exact(
                row.share(),
                from,
                row.ended_at.max(from) - from,
            ))
        }));
        standing
    }

    pub fn add(&mut self, sandbox: &Sandbox, state: &State, now: Time) {
        if matches!(state, State::Queued { .. }) {
            if sandbox.is_withdrawn(now) {
                return;
            }
            self.waiting += 1;
            let promised = state.booking().map(|booking| booking.from);
            self.next_start = self.next_start.into_iter().chain(promised).min();
        }
        self.claims.extend(claim(state, now));
    }

    /// For a request on the terms of `booking`, which could run at any time until its promise, if it has one.
    pub fn check_hours(
        &self,
        booking: &Booking,
        limits: &UserLimits,
        now: Time,
    ) -> Result<(), Refusal> {
        let start = booking.not_before.map_or(now, |time| time.max(now));
        let new = Claim {
            until: start.max(booking.from) + booking.duration,
            ..Claim::exact(booking.share(), start, booking.duration)
        };
        match limits.weekly_hours {
            Some(limit) if !weekly::fits(&self.claims, new, limit) => {
                Err(Refusal::OverWeeklyHours {
                    pool: booking.pool.clone(),
                    limit,
                    used: weekly::fullest_week(
                        &self.claims,
                        Claim {
                            share: Share(0),
                            ..new
                        },
                    ),
                    asked: new.gpu_time(),
                    fits_from: weekly::first_fit(&self.claims, new, limit),
                })
            }
            _ => Ok(()),
        }
    }

    /// For a request that would have to wait.
    pub fn check_queue(&self, pool: &str, limits: &UserLimits) -> Result<(), Refusal> {
        match limits.queued {
            Some(limit) if self.waiting >= limit => Err(Refusal::TooManyQueued {
                pool: pool.into(),
                limit,
                waiting: self.waiting,
                next_start: self.next_start,
            }),
            _ => Ok(()),
        }
    }

    pub fn claims(&self) -> &[Claim] {
        &self.claims
    }
}

/// A lease counts while its clock runs, so that the time it takes to boot is nobody's.
pub fn claim(state: &State, now: Time) -> Option<Claim> {
    let booking = state.booking()?;
    let within = |from: Time| Claim {
        share: booking.share(),
        from,
        until: booking.until.max(from + booking.duration),
        length: booking.duration,
    };
    match state {
        State::New => None,
        State::Queued { .. } => Some(within(booking.not_before.map_or(now, |time| time.max(now)))),
        State::Starting { .. } => Some(within(booking.from)),
        State::Running { grant, .. }
        | State::Ending { grant, .. }
        | State::Ended {
            grant: Some(grant), ..
        } => {
            let from = state.started_at()?;
            let until = state
                .end()
                .map_or(grant.expires_at, |end| end.at.min(grant.expires_at));
            Some(Claim::exact(booking.share(), from, until.max(from) - from))
        }
        State::Ended { grant: None, .. } => None,
    }
}
