//! One round of planning: from the stored bookings to the status writes that should follow.
//!
//! The order of a round is the order of rank: mend broken promises, start what is due, hand freed
//! capacity to those who wait, book newcomers, and only then grant extensions.

mod extension;
mod frozen;
mod journal;
mod promises;
mod start;
mod what_if;

use std::collections::BTreeMap;

use super::{activity, arrival, ledger, life, network, placement, terms, workspace};
use crate::api::{Booking, ObjectKey, SandboxPool, Span, Time, Workspace};
use crate::model::{Delay, ExtensionLimit, Place, Sandbox, State, Status, Wait};
use crate::plan::{Id, Move, Plan, Promise, Request};
use journal::Journal;

pub use journal::Write;
pub use what_if::WhatIf;

/// All that a round decides on.
#[derive(Clone, Copy)]
pub struct Situation<'a> {
    /// With their inventory.
    pub pools: &'a [SandboxPool],
    pub workspaces: &'a [&'a Workspace],
    /// In order of arrival.
    pub sandboxes: &'a [&'a Sandbox],
    /// Sandboxes whose status cannot be stored just now, each with a state that it may yet turn out to have.
    pub sidelined: &'a BTreeMap<ObjectKey, Option<State>>,
    /// New sandboxes that have a guest already, each with that guest's status.
    pub adoptions: &'a BTreeMap<ObjectKey, Status>,
    pub now: Time,
}

pub struct Schedule {
    /// Store these in order, and stop at the first that fails.
    pub writes: Vec<Write>,
    /// When the passing of time alone calls for another round.
    pub wake_at: Option<Time>,
}

pub fn schedule(situation: Situation) -> Schedule {
    let mut round = Round::new(situation);
    let mut queue = round.load();
    round.repair(queue.promises);
    round.pin_promises_of_closed_pools();
    round.start_due();
    for step in round.plan.rebook() {
        round.record_move(step);
    }
    round.start_due();
    let turn = |&sandbox: &usize| {
        round
            .journal
            .status(sandbox)
            .state
            .lost_promise()
            .unwrap_or(Time(i64::MAX))
    };
    queue.unplaced.sort_by_key(turn);
    for sandbox in queue.unplaced {
        round.admit(sandbox);
    }
    for id in round.ids() {
        round.extend(id);
    }
    round.start_due();
    for id in round.ids() {
        round.explain(id);
    }
    Schedule {
        wake_at: round.wake_at(),
        writes: round.journal.into_writes(),
    }
}

/// Sandboxes go by their index in the situation.
struct Round<'a> {
    situation: Situation<'a>,
    now: Time,
    workspaces: BTreeMap<ObjectKey, &'a Workspace>,
    plan: Plan,
    members: BTreeMap<Id, Member<'a>>,
    journal: Journal<'a>,
    /// Nodes with freed GPUs that are not checked yet, and since when. A new guest might be given those very ones.
    unchecked: BTreeMap<&'a str, Time>,
}

/// A sandbox that is in the plan, and whose status the round may change.
struct Member<'a> {
    sandbox: usize,
    pool: Option<&'a SandboxPool>,
    /// Its terms, and its last place if it had one.
    booking: Booking,
    /// Why it has less time than it asks for.
    limit: Option<ExtensionLimit>,
}

/// Those that do not hold their GPUs yet.
#[derive(Default)]
struct Queue {
    promises: Vec<Promise>,
    unplaced: Vec<usize>,
}

impl<'a> Round<'a> {
    fn new(situation: Situation<'a>) -> Self {
        Self {
            situation,
            now: situation.now,
            workspaces: situation
                .workspaces
                .iter()
                .map(|&workspace| (ObjectKey::of(workspace), workspace))
                .collect(),
            plan: Plan::new(
                situation.now.0,
                situation.pools.iter().flat_map(ledger::nodes),
            ),
            members: BTreeMap::new(),
            journal: Journal::new(situation.sandboxes),
            unchecked: start::unchecked_nodes(situation.sandboxes),
        }
    }

    fn ids(&self) -> Vec<Id> {
        self.members.keys().copied().collect()
    }

    fn sandbox(&self, index: usize) -> &'a Sandbox {
        self.situation.sandboxes[index]
    }

    fn pool_of(&self, booking: &Booking) -> Option<&'a SandboxPool> {
        self.situation
            .pools
            .iter()
            .find(|pool| pool.metadata.name.as_ref() == Some(&booking.pool))
    }

    fn workspace(&self, index: usize) -> Option<&'a Workspace> {
        self.workspaces
            .get(&workspace::key_of(self.sandbox(index))?)
            .copied()
    }

    fn request(&self, index: usize, booking: &Booking, pool: &SandboxPool) -> Request {
        let sandbox = self.sandbox(index);
        terms::request(
            &sandbox.spec,
            &sandbox.key().namespace,
            booking,
            pool,
            self.workspace(index),
        )
    }

    fn join(&mut self, id: Id, sandbox: usize, booking: Booking) {
        let pool = self.pool_of(&booking);
        self.members.insert(
            id,
            Member {
                sandbox,
                pool,
                booking,
                limit: None,
            },
        );
    }

    /// Puts the holders in, and returns those who wait.
    fn load(&mut self) -> Queue {
        let mut queue = Queue::default();
        for (index, sandbox) in self.situation.sandboxes.iter().enumerate() {
            match sandbox.state() {
                _ if self.is_frozen(sandbox) => self.reserve(sandbox),
                State::Starting { .. } | State::Running { .. } | State::Ending { .. } => {
                    self.hold(index)
                }
                State::Ended { .. } => {}
                _ if sandbox.is_deleted() => {}
                State::Queued {
                    place: Place::Promised(booking),
                    ..
                } => match self.load_promise(index, booking.clone()) {
                    Some(promise) => queue.promises.push(promise),
                    None => queue.unplaced.push(index),
                },
                State::New if let Some(status) = self.situation.adoptions.get(&sandbox.key()) => {
                    self.adopt(index, status)
                }
                State::New | State::Queued { .. } => queue.unplaced.push(index),
            }
        }
        queue
    }

    fn hold(&mut self, index: usize) {
        let state = &self.journal.status(index).state;
        let entry = ledger::occupancy_in(state, self.sandbox(index), self.now);
        if let Some((entry, booking)) = entry.zip(state.booking().cloned()) {
            let pool = self.pool_of(&booking);
            let id = ledger::fix(&mut self.plan, &entry, pool);
            self.join(id, index, booking);
        }
    }

    fn adopt(&mut self, index: usize, status: &Status) {
        let Some(grant) = status.state.grant() else {
            return;
        };
        let sandbox = self.sandbox(index);
        let is_another = |other: &usize| self.sandbox(*other).key() != sandbox.key();
        let others = (0..self.situation.sandboxes.len())
            .filter(is_another)
            .map(|other| &self.journal.status(other).state);
        let holders = others
            .filter(|state| state.holds())
            .filter_map(State::grant);
        match arrival::check_fits(grant, holders, self.situation.pools) {
            Ok(()) => {
                self.journal.write(index, status.clone());
                self.hold(index);
            }
            Err(refusal) => self
                .journal
                .write(index, life::refused(sandbox, &refusal, self.now)),
        }
    }

    fn admit(&mut self, index: usize) {
        let sandbox = self.sandbox(index);
        let namespace = sandbox.key().namespace;
        match terms::resolve(
            &sandbox.spec,
            &namespace,
            self.situation.pools,
            self.workspace(index),
            self.now,
        ) {
            Ok(mut terms) => {
                if sandbox.phase().is_some() {
                    let told = sandbox.booking().map(|booking| booking.idle);
                    terms.booking.idle =
                        told.unwrap_or(terms.booking.idle.map(activity::without_reclaim));
                }
                self.book(index, terms.booking, &terms.request)
            }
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

    fn book(&mut self, index: usize, booking: Booking, request: &Request) {
        let id = self.plan.add(request);
        self.join(id, index, booking);
        let lost_promise = self.journal.status(index).state.lost_promise();
        let to = self.plan.book(id);
        self.record_move(Move { id, to });
        if let Some((from, slot)) = lost_promise.zip(to) {
            self.journal.edit(index, |status| {
                status.delay = Some(Delay::PromisedAgain {
                    from,
                    to: Time(slot.from),
                })
            });
        }
        self.start_if_due(id);
    }

    fn record_move(&mut self, Move { id, to }: Move) {
        let Some((slot, member)) = to.zip(self.members.get_mut(&id)) else {
            return;
        };
        let Some(pool) = member.pool else { return };
        member.booking = ledger::placed(&member.booking, &self.plan, slot, pool);
        self.journal
            .place(member.sandbox, Place::Promised(member.booking.clone()));
    }

    /// Says why it waits, and why it has less time than it asks for.
    fn explain(&mut self, id: Id) {
        let member = &self.members[&id];
        let mut status = self.journal.status(member.sandbox).clone();
        match (&mut status.state, member.pool) {
            (State::Ending { .. } | State::Ended { .. }, _) => return,
            (State::New | State::Queued { .. }, Some(pool)) => {
                let is_tied = placement::is_tied(pool, self.workspace(member.sandbox));
                let wait = match network::check(pool) {
                    Err(refusal) => Wait::for_a_closed_pool(refusal),
                    Ok(()) => Wait::new(
                        self.plan.why_waiting(id),
                        &member.booking,
                        &pool.spec.limits,
                        is_tied,
                    ),
                };
                let place = match status.state {
                    State::Queued { place, .. } => place,
                    _ => Place::Unplaced { lost_promise: None },
                };
                status.state = State::Queued { place, wait };
            }
            _ => {}
        }
        status.shortfall = member.limit.clone().map(Into::into);
        status.observed_generation = self.sandbox(member.sandbox).metadata.generation;
        self.journal.amend(member.sandbox, status);
    }

    fn wake_at(&self) -> Option<Time> {
        let of_members = self.members.iter().filter_map(|(&id, member)| {
            let slot = self.plan.slot(id)?;
            let holds = self.journal.status(member.sandbox).state.holds();
            let due = Time(if holds { slot.until } else { slot.from });
            Some([due, due + ledger::slack(&member.booking) + Span(1)])
        });
        let of_checks = self
            .unchecked
            .values()
            .map(|&since| since + start::CHECK_PATIENCE);
        of_members
            .flatten()
            .chain(of_checks)
            .filter(|&moment| moment > self.now)
            .min()
    }
}
