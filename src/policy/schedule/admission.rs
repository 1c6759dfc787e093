//! Giving a place to the requests that have none, or refusing them.

use std::collections::BTreeMap;

use kube::ResourceExt;

use super::{Round, Situation};
use crate::api::{Booking, SandboxPool, Time, UserLimits};
use crate::model::{Delay, Place, Refusal, Sandbox, State, Wait};
use crate::plan::Move;
use crate::policy::standing::Standing;
use crate::policy::terms::{self, Terms};
use crate::policy::{activity, life};

/// The sandboxes of each owner, by their index.
fn by_owner<'a>(sandboxes: &[&'a Sandbox]) -> BTreeMap<&'a str, Vec<usize>> {
    let mut by_owner = BTreeMap::<_, Vec<_>>::new();
    for (index, sandbox) in sandboxes.iter().enumerate() {
        by_owner
            .entry(sandbox.spec.owner.as_str())
            .or_default()
            .push(index);
    }
    by_owner
}

impl<'a> Round<'a> {
    pub(super) fn admit(&mut self, index: usize) {
        let sandbox = self.sandbox(index);
        let terms = terms::resolve(
            &sandbox.spec,
            &sandbox.key().namespace,
            self.situation.pools,
            self.workspace(index),
            self.now,
        );
        match terms.and_then(|terms| self.book(index, terms)) {
            Ok(()) => {}
            Err(refusal) if sandbox.phase().is_none() => self
                .journal
                .write(index, life::refused(sandbox, &refusal, self.now)),
            // It could run once, so it is the pool that has changed, and may change back.
            Err(refusal) => {
                let before = self.journal.status(index);
                let place = Place::Unplaced {
                    lost_promise: before.state.lost_promise(),
                };
                let mut status = before.entering(State::Queued {
                    place,
                    wait: Wait::no_capacity(refusal),
                });
                status.observed_generation = sandbox.metadata.generation;
                self.journal.amend(index, status);
            }
        }
    }

    fn book(&mut self, index: usize, terms: Terms<'a>) -> Result<(), Refusal> {
        let Terms {
            pool,
            mut booking,
            request,
            limits,
            ..
        } = terms;
        let sandbox = self.sandbox(index);
        let is_new = sandbox.phase().is_none();
        let lost_promise = self.journal.status(index).state.lost_promise();
        let now = self.now;
        if !is_new {
            let told = sandbox.booking().map(|booking| booking.idle);
            booking.idle = told.unwrap_or(booking.idle.map(activity::without_reclaim));
        }
        // One that has lost its promise had passed its limits when that was made.
        let counts_hours = lost_promise.is_none() && limits.weekly_hours.is_some();
        if counts_hours && self.lacks_history(pool, &limits) {
            return Ok(());
        }

        let id = self.plan.add(&request);
        let gets_slack = lost_promise.is_none() && sandbox.spec.promoted.is_none();
        let slack_percent = if gets_slack {
            pool.spec.queue.slack_percent
        } else {
            0
        };
        let to = self.plan.book(id, slack_percent.into());
        booking.from = to.map_or(Time::default(), |slot| Time(slot.from));
        let mut verdict = Ok(());
        if counts_hours {
            verdict = self
                .standing(index, pool)
                .check_hours(&booking, &limits, now);
        }
        if is_new && to.is_none_or(|slot| slot.from > now.0) {
            verdict = verdict.and(
                self.standing(index, pool)
                    .check_queue(&booking.pool, &limits),
            );
        }
        verdict.inspect_err(|_| self.plan.release(id))?;

        self.join(id, index, booking);
        self.record_move(Move { id, to });
        match (lost_promise, to) {
            (Some(from), Some(slot)) => self.journal.edit(index, |status| {
                status.delay = Some(Delay::PromisedAgain {
                    from,
                    to: Time(slot.from),
                })
            }),
            (_, None) if is_new => self.journal.place(index, Place::Unplaced { lost_promise }),
            _ => {}
        }
        self.start_if_due(id);
        if is_new {
            self.count_in_standing(index, pool);
        } else {
            self.forget_standing(index, pool);
        }
        Ok(())
    }

    /// Whether a promised request may have the earlier `notBefore` that it now asks for, in its owner's week.
    pub(super) fn may_come_forward(
        &self,
        index: usize,
        forward: &Booking,
        pool: &SandboxPool,
    ) -> bool {
        let limits = self.limits(index, pool);
        !self.lacks_history(pool, &limits)
            && self
                .standing_without(index, pool, Some(index))
                .check_hours(forward, &limits, self.now)
                .is_ok()
    }

    pub(super) fn limits(&self, index: usize, pool: &SandboxPool) -> UserLimits {
        let sandbox = self.sandbox(index);
        let namespace = sandbox.metadata.namespace.as_deref().unwrap_or_default();
        pool.spec.limits.of(&sandbox.spec.owner, namespace)
    }

    /// Whoever has a weekly limit gets no more time until their week has been read.
    pub(super) fn lacks_history(&self, pool: &SandboxPool, limits: &UserLimits) -> bool {
        limits.weekly_hours.is_some() && !self.situation.history.contains_key(&pool.name_any())
    }

    /// That of the owner of the sandbox `index`. It is kept for the round, since one owner can send thousands at once.
    pub(super) fn standing(&mut self, index: usize, pool: &SandboxPool) -> &Standing {
        let key = self.standing_key(index, pool);
        let standing = self
            .standings
            .remove(&key)
            .unwrap_or_else(|| self.standing_without(index, pool, None));
        self.standings.entry(key).or_insert(standing)
    }

    pub(super) fn forget_standing(&mut self, index: usize, pool: &SandboxPool) {
        self.standings.remove(&self.standing_key(index, pool));
    }

    fn count_in_standing(&mut self, index: usize, pool: &SandboxPool) {
        let sandbox = self.sandbox(index);
        if let Some(standing) = self.standings.get_mut(&self.standing_key(index, pool)) {
            standing.add(sandbox, &self.journal.status(index).state, self.now);
        }
    }

    fn standing_key(&self, index: usize, pool: &SandboxPool) -> (String, &'a str) {
        (pool.name_any(), &self.sandbox(index).spec.owner)
    }

    pub(super) fn standing_without(
        &self,
        index: usize,
        pool: &SandboxPool,
        left_out: Option<usize>,
    ) -> Standing {
        let Situation {
            pools,
            sandboxes,
            sidelined,
            history,
            now,
            ..
        } = self.situation;
        let owner = &self.sandbox(index).spec.owner;
        let own = &self.owners.get_or_init(|| by_owner(sandboxes))[owner.as_str()];
        let counted = own.iter().filter(|&&other| Some(other) != left_out);
        // A newcomer whose first status is still in doubt counts as it would be then.
        let state = |other: usize| match &self.journal.status(other).state {
            State::New if let Some(Some(attempted)) = sidelined.get(&sandboxes[other].key()) => {
                attempted
            }
            state => state,
        };
        let states = counted.map(|&other| (sandboxes[other], state(other)));
        let rows = history.get(&pool.name_any()).map_or(&[][..], Vec::as_slice);
        Standing::new(owner, pool, pools, states, rows, now)
    }
}
