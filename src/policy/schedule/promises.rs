//! Taking in the starts that were promised, and mending those that lost capacity has broken.

use super::{Round, promotion};
use crate::api::{Booking, Span, Time};
use crate::model::{Delay, LostCapacity, Place, Sandbox};
use crate::plan::{Move, Promise};
use crate::policy::ledger;

impl Round<'_> {
    /// `None` if it needs a new place.
    pub(super) fn load_promise(&mut self, index: usize, mut booking: Booking) -> Option<Promise> {
        let asked = &self.sandbox(index).spec.lease;
        // Others may take its place once this is stored.
        let Some(pool) = self.pool_of(&booking) else {
            self.withdraw_promise(
                index,
                booking.from,
                LostCapacity::PoolDeleted { pool: booking.pool },
            );
            return None;
        };
        // Until its time comes, an administrator may yet open the pool.
        if pool.open_network().is_some() && booking.from <= self.now {
            self.withdraw_promise(index, booking.from, LostCapacity::OpenNetwork);
            return None;
        }
        let is_within_its_hours =
            |asked| ledger::hours(asked).is_ok_and(|hours| hours.include(booking.from.0));
        let is_edited = self.journal.status(index).observed_generation
            != self.sandbox(index).metadata.generation;
        if asked.not_before > Some(booking.from)
            || is_edited && !asked.start_between.iter().all(is_within_its_hours)
        {
            self.journal
                .place(index, Place::Unplaced { lost_promise: None });
            return None;
        }
        if let Some(shorter) = asked
            .duration
            .filter(|&asked| Span(0) < asked && asked < booking.duration)
        {
            booking.duration = shorter;
            booking.until = booking.from + booking.length();
            self.journal.place(index, Place::Promised(booking.clone()));
        }
        if asked.not_before < booking.not_before {
            let forward = Booking {
                not_before: asked.not_before,
                ..booking.clone()
            };
            if self.may_come_forward(index, &forward, pool) {
                booking = forward;
                self.journal.place(index, Place::Promised(booking.clone()));
            }
        }
        let entry = ledger::occupancy_in(
            &self.journal.status(index).state,
            self.sandbox(index),
            self.now,
        )?;
        let id = self.plan.add(&self.request(index, &booking, pool));
        if promotion::has_been_put_first(self.sandbox(index)) {
            self.plan.mark_urgent(id);
        }
        let promise = Promise {
            id,
            slot: ledger::slot(&mut self.plan, &entry),
            missed: ledger::is_missed(&booking, self.now),
        };
        self.join(id, index, booking);
        Some(promise)
    }

    fn withdraw_promise(&mut self, index: usize, from: Time, cause: LostCapacity) {
        self.journal.place(
            index,
            Place::Unplaced {
                lost_promise: Some(from),
            },
        );
        self.journal.edit(index, |status| {
            status.delay = Some(Delay::Withdrawn {
                from,
                cause: cause.to_string(),
            })
        });
    }

    pub(super) fn repair(&mut self, promises: Vec<Promise>) {
        let moves = self.plan.repair(promises);
        let with_its_cause = |step: Move| {
            let member = &self.members[&step.id];
            (step, self.lost_capacity(member.sandbox, &member.booking))
        };
        let moves: Vec<_> = moves.into_iter().map(with_its_cause).collect();
        let crowded_out = moves
            .iter()
            .filter(|(_, cause)| *cause == LostCapacity::LessRoom);
        let promotion =
            self.promotion_behind(&Vec::from_iter(crowded_out.map(|(step, _)| step.id)));
        for (step, cause) in moves {
            let cause = match cause {
                LostCapacity::LessRoom => promotion.clone().unwrap_or(LostCapacity::LessRoom),
                cause => cause,
            };
            self.record_repair(step, cause);
        }
        self.pin_promises_of_closed_pools();
        for step in self.plan.clear_downtimes() {
            self.record_move(step);
        }
    }

    /// A booking whose owner has just chosen an earlier time is promised that, or the first time after it.
    pub(super) fn bring_forward(&mut self) {
        for id in self.ids() {
            let member = &self.members[&id];
            let sandbox = self.sandbox(member.sandbox);
            let stored = sandbox.booking().and_then(|stored| stored.not_before);
            let chosen = member
                .booking
                .not_before
                .filter(|&chosen| chosen > self.now);
            if chosen.is_some()
                && chosen < stored
                && !sandbox.holds()
                && let Some(step) = self.plan.bring_forward(id)
            {
                self.record_move(step);
            }
        }
    }

    /// Its owner is told of `cause` if it starts later for that.
    pub(super) fn record_repair(&mut self, step: Move, cause: LostCapacity) {
        let member = &self.members[&step.id];
        let index = member.sandbox;
        let from = member.booking.from;
        self.record_move(step);
        match step.to.map(|slot| Time(slot.from)) {
            None => self.withdraw_promise(index, from, cause),
            Some(to) if to > from => self.journal.edit(index, |status| {
                status.delay = Some(Delay::Moved {
                    from,
                    to,
                    cause: cause.to_string(),
                })
            }),
            Some(_) => {}
        }
    }

    /// A closed pool withdraws each promise that falls due, so moving one earlier would only lose it sooner.
    fn pin_promises_of_closed_pools(&mut self) {
        for (&id, member) in &self.members {
            if member
                .pool
                .is_some_and(|pool| pool.open_network().is_some())
            {
                self.plan.pin(id);
            }
        }
    }

    /// What became of the place that `booking` had.
    fn lost_capacity(&self, index: usize, booking: &Booking) -> LostCapacity {
        let node = booking.node.clone();
        let Some(pool) = self.pool_of(booking) else {
            return LostCapacity::PoolDeleted {
                pool: booking.pool.clone(),
            };
        };
        let Some(listed) = pool.nodes().iter().find(|listed| listed.name == node) else {
            return LostCapacity::NodeLeft { node };
        };
        if let Some(why) = listed.unavailable.clone() {
            return LostCapacity::NodeUnavailable { node, why };
        }
        let mut maintenance = listed.maintenance.iter();
        if let Some(forced) =
            maintenance.find(|entry| entry.force && entry.overlaps(booking.from, booking.until))
        {
            return LostCapacity::Maintenance {
                node,
                reason: forced.reason.clone(),
            };
        }
        let suitable = self.request(index, booking, pool).nodes;
        let has_overstayed = |sandbox: &&Sandbox| {
            sandbox.holds()
                && sandbox
                    .booking()
                    .is_some_and(|held| held.node == booking.node && held.until < self.now)
        };
        match listed
            .gpus
            .iter()
            .find(|gpus| gpus.resource == booking.resource)
        {
            _ if suitable.is_some_and(|nodes| !nodes.contains(&node)) => {
                LostCapacity::NodeUnsuitable { node }
            }
            None if booking.gpus > 0 => LostCapacity::GpusGone { node },
            Some(gpus) if gpus.offered < gpus.total => LostCapacity::GpusMissing {
                node,
                offered: gpus.offered,
                total: gpus.total,
            },
            _ if self.situation.sandboxes.iter().any(has_overstayed) => {
                LostCapacity::SlowDeparture { node }
            }
            Some(gpus) if gpus.foreign > 0 => LostCapacity::ForeignPods {
                node,
                gpus: gpus.foreign,
            },
            _ if ledger::is_missed(booking, self.now) => LostCapacity::StartMissed,
            _ => LostCapacity::LessRoom,
        }
    }
}
