//! One round of planning: from the stored bookings to the status writes that should follow.
//!
//! The order of a round is the order of rank: mend broken promises, put the promoted first, start what is due, fill
//! idle GPUs with those who wait, book newcomers, and only then grant extensions and changes.

mod admission;
mod change;
mod explain;
mod extension;
mod frozen;
mod journal;
mod promises;
mod promotion;
mod start;
mod what_if;

use std::cell::OnceCell;
use std::collections::BTreeMap;

use super::standing::Standing;
use super::{arrival, ledger, life, terms, workspace};
use crate::api::{Booking, Maintenance, ObjectKey, SandboxPool, Span, Time, Workspace};
use crate::model::{ExtensionLimit, Place, Sandbox, State, Status, UsageRow};
use crate::plan::{Id, Move, Plan, Promise, Request};
use journal::Journal;

pub use explain::outlook;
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
    /// By pool: the leases that have ended within a week. Only pools that count hours have it, once it has been read.
    pub history: &'a BTreeMap<String, Vec<UsageRow>>,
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
    let turn = |&sandbox: &usize| {
        let lost_promise = round.journal.status(sandbox).state.lost_promise();
        lost_promise.unwrap_or(Time(i64::MAX))
    };
    queue.unplaced.sort_by_key(turn);
    let (promoted, others): (Vec<_>, Vec<_>) = queue
        .unplaced
        .iter()
        .partition(|&&sandbox| round.sandbox(sandbox).spec.promoted.is_some());
    for sandbox in promoted {
        round.admit(sandbox);
    }
    round.promote();
    round.bring_forward();
    round.start_due();
    round.backfill();
    let booked = round.members.len();
    for sandbox in others {
        round.admit(sandbox);
    }
    // A newcomer may start after all, if bookings make way for it.
    if round.members.len() > booked {
        round.backfill();
    }
    for id in round.ids() {
        round.extend(id);
    }
    round.answer_changes();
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
    maintenance: BTreeMap<&'a str, &'a [Maintenance]>,
    owners: OnceCell<BTreeMap<&'a str, Vec<usize>>>,
    /// By pool and owner.
    standings: BTreeMap<(String, &'a str), Standing>,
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
                situation
                    .pools
                    .iter()
                    .flat_map(|pool| ledger::nodes(pool, situation.now)),
            ),
            members: BTreeMap::new(),
            journal: Journal::new(situation.sandboxes),
            unchecked: start::unchecked_nodes(situation.sandboxes),
            maintenance: explain::maintenance_by_node(situation.pools),
            owners: OnceCell::new(),
            standings: BTreeMap::new(),
        }
    }

    /// With the holders and the promises, and nothing decided beyond repairs.
    fn as_stored(situation: Situation<'a>) -> Self {
        let mut round = Self::new(situation);
        let queue = round.load();
        round.repair(queue.promises);
        round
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
            if self.is_frozen(sandbox) {
                self.reserve(sandbox);
                continue;
            }
            if sandbox.phase().is_some() {
                self.heed_end_request(index);
            }
            match sandbox.state() {
                State::Starting { .. } | State::Running { .. } | State::Ending { .. } => {
                    self.hold(index)
                }
                State::Ended { .. } => {}
                _ if sandbox.is_withdrawn(self.now) => {}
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

    fn heed_end_request(&mut self, index: usize) {
        if let Some(status) =
            life::heeding_end_request(self.sandbox(index), self.journal.status(index), self.now)
        {
            self.journal.write(index, status);
        }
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

    fn record_move(&mut self, Move { id, to }: Move) {
        let Some((slot, member)) = to.zip(self.members.get_mut(&id)) else {
            return;
        };
        let Some(pool) = member.pool else { return };
        member.booking = ledger::placed(&member.booking, &self.plan, slot, pool);
        self.journal
            .place(member.sandbox, Place::Promised(member.booking.clone()));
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
            .chain(self.plan.next_opening().map(Time))
            .filter(|&moment| moment > self.now)
            .min()
    }
}
