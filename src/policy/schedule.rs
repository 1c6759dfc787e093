//! One round of planning: from the stored bookings to the status writes that should follow.
//!
//! The order of a round is the order of rank: mend broken promises, start what is due, hand freed
//! capacity to those who wait, book newcomers, and only then grant extensions.

use std::collections::{BTreeMap, BTreeSet};

use kube::ResourceExt;

use super::{ledger, life, terms, wording, workspace};
use crate::api::{
    Booking, ConditionValue, LEASE_GRANTED, PROMISE_KEPT, Phase, Sandbox, SandboxPool,
    SandboxStatus, Span, Time, Workspace, set_condition,
};
use crate::host::download::fingerprint;
use crate::plan::{Id, Move, Obstacle, Plan, Promise, Request, Slot, Wait};
use crate::runtime;

/// The whole new status of `sandboxes[sandbox]`.
#[derive(Clone, Debug, PartialEq)]
pub struct Write {
    pub sandbox: usize,
    pub status: SandboxStatus,
}

pub struct Schedule {
    /// Store these in order, and stop at the first that fails.
    pub writes: Vec<Write>,
    /// When the passing of time alone calls for another round.
    pub wake_at: Option<Time>,
}

/// `sandboxes` are in order of arrival, and `pools` have their inventory.
pub fn schedule(
    pools: &[SandboxPool],
    workspaces: &[Workspace],
    sandboxes: &[&Sandbox],
    now: Time,
) -> Schedule {
    let plan = Plan::new(now.0, pools.iter().flat_map(ledger::nodes));
    let mut round = Round {
        pools,
        workspaces,
        sandboxes,
        now,
        plan,
        members: BTreeMap::new(),
        writes: Vec::new(),
        last_writes: BTreeMap::new(),
        unchecked: sandboxes
            .iter()
            .filter_map(|sandbox| node_awaiting_check(sandbox))
            .collect(),
    };
    let (promises, mut newcomers) = round.load();
    round.repair(promises);
    round.start_due();
    for step in round.plan.rebook() {
        round.record_move(step);
    }
    round.start_due();
    newcomers.sort_by_key(|&sandbox| round.status(sandbox).lost_promise.unwrap_or(Time(i64::MAX)));
    for sandbox in newcomers {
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
        writes: round.writes,
    }
}

struct Round<'a> {
    pools: &'a [SandboxPool],
    workspaces: &'a [Workspace],
    sandboxes: &'a [&'a Sandbox],
    now: Time,
    plan: Plan,
    members: BTreeMap<Id, Member<'a>>,
    writes: Vec<Write>,
    /// For each sandbox, where its latest write is in `writes`.
    last_writes: BTreeMap<usize, usize>,
    /// Nodes with freed GPUs that are not checked yet. A new guest might be given those very ones.
    unchecked: BTreeSet<&'a str>,
}

fn node_awaiting_check(sandbox: &Sandbox) -> Option<&str> {
    let status = sandbox
        .status
        .as_ref()
        .filter(|status| status.phase == Some(Phase::Ending))?;
    status
        .hand_over
        .and(status.booking.as_ref())
        .map(|booking| booking.node.as_str())
}

/// One that lost its status is granted anew, while the sweep may still be destroying what had the old id.
fn lease_id(sandbox: &Sandbox) -> String {
    fingerprint(
        [sandbox.uid(), sandbox.resource_version()]
            .map(Option::unwrap_or_default)
            .join(" "),
    )
}

/// A sandbox that is in the plan.
struct Member<'a> {
    sandbox: usize,
    pool: Option<&'a SandboxPool>,
    /// Its terms, and its last place if it had one.
    booking: Booking,
    /// Why it has less time than it asks for.
    shortfall: Option<ConditionValue>,
}

impl<'a> Round<'a> {
    fn ids(&self) -> Vec<Id> {
        self.members.keys().copied().collect()
    }

    fn workspace(&self, sandbox: usize) -> Option<&'a Workspace> {
        let sandbox = self.sandboxes[sandbox];
        workspace::find(
            &sandbox.spec,
            sandbox.metadata.namespace.as_deref()?,
            self.workspaces,
        )
    }

    fn request(&self, index: usize, booking: &Booking, pool: &SandboxPool) -> Request {
        let sandbox = self.sandboxes[index];
        terms::request(
            &sandbox.spec,
            &sandbox.key().namespace,
            booking,
            pool,
            self.workspace(index),
        )
    }

    /// As it will be after the writes so far.
    fn status(&self, sandbox: usize) -> SandboxStatus {
        match self.last_writes.get(&sandbox) {
            Some(&last) => self.writes[last].status.clone(),
            None => self.sandboxes[sandbox].status.clone().unwrap_or_default(),
        }
    }

    fn phase(&self, sandbox: usize) -> Option<Phase> {
        self.last_writes
            .get(&sandbox)
            .map_or(self.sandboxes[sandbox].phase(), |&last| {
                self.writes[last].status.phase
            })
    }

    /// A change that others' bookings may rest on, so it keeps its place in the order.
    fn write(&mut self, sandbox: usize, status: SandboxStatus) {
        match self.writes.last_mut() {
            Some(last) if last.sandbox == sandbox => last.status = status,
            _ => {
                self.last_writes.insert(sandbox, self.writes.len());
                self.writes.push(Write { sandbox, status });
            }
        }
    }

    /// A change of words only, which rides on the sandbox's last write if it has one.
    fn amend(&mut self, sandbox: usize, status: SandboxStatus) {
        match self.last_writes.get(&sandbox) {
            Some(&last) => self.writes[last].status = status,
            None if self.sandboxes[sandbox].status.as_ref() != Some(&status) => {
                self.write(sandbox, status)
            }
            None => {}
        }
    }

    fn set(
        &self,
        sandbox: usize,
        status: &mut SandboxStatus,
        condition: &str,
        verdict: ConditionValue,
    ) {
        set_condition(
            &mut status.conditions,
            condition,
            verdict,
            self.sandboxes[sandbox].metadata.generation,
            self.now,
        );
    }

    /// Puts the holders in, and returns the stored promises and the sandboxes that need a place.
    fn load(&mut self) -> (Vec<Promise>, Vec<usize>) {
        let mut promises = Vec::new();
        let mut newcomers = Vec::new();
        for (index, sandbox) in self.sandboxes.iter().enumerate() {
            let (Some(entry), Some(booking)) =
                (ledger::occupancy(sandbox, self.now), sandbox.booking())
            else {
                newcomers.extend(
                    (sandbox.phase() <= Some(Phase::Queued) && !sandbox.is_deleted())
                        .then_some(index),
                );
                continue;
            };
            let pool = self
                .pools
                .iter()
                .find(|pool| pool.name_any() == booking.pool);
            let mut booking = booking.clone();
            let id = match pool {
                _ if entry.holds => ledger::hold(&mut self.plan, &entry, pool),
                Some(pool) if sandbox.spec.lease.not_before <= Some(booking.from) => {
                    if let Some(shorter) = sandbox
                        .spec
                        .lease
                        .duration
                        .filter(|&asked| Span(0) < asked && asked < booking.duration)
                    {
                        booking.duration = shorter;
                        booking.until = booking.from + booking.length();
                        self.write(
                            index,
                            SandboxStatus {
                                booking: Some(booking.clone()),
                                ..self.status(index)
                            },
                        );
                    }
                    let id = self.plan.add(&self.request(index, &booking, pool));
                    let slot = Slot {
                        until: booking.until.0,
                        ..ledger::slot(&mut self.plan, &entry)
                    };
                    promises.push(Promise {
                        id,
                        slot,
                        missed: self.now > booking.from + ledger::slack(&booking),
                    });
                    id
                }
                // Its pool has gone, or its owner has put it off. Others may take its place once this is stored.
                _ => {
                    let why = pool
                        .is_none()
                        .then(|| format!("pool {} was deleted", booking.pool));
                    self.give_up_place(index, why);
                    newcomers.push(index);
                    continue;
                }
            };
            self.members.insert(
                id,
                Member {
                    sandbox: index,
                    pool,
                    booking,
                    shortfall: None,
                },
            );
        }
        (promises, newcomers)
    }

    fn give_up_place(&mut self, sandbox: usize, why: Option<String>) {
        let mut status = SandboxStatus {
            booking: None,
            promised_start: None,
            ..self.status(sandbox)
        };
        if let (Some(why), Some(promised)) = (why, self.status(sandbox).promised_start) {
            status.lost_promise = Some(promised);
            let message = format!("the start promised for {promised} is off, because {why}");
            self.set(
                sandbox,
                &mut status,
                PROMISE_KEPT,
                ConditionValue::no("CapacityLost", message),
            );
        }
        self.write(sandbox, status);
    }

    fn repair(&mut self, promises: Vec<Promise>) {
        let missed: BTreeSet<_> = promises
            .iter()
            .filter(|promise| promise.missed)
            .map(|promise| promise.id)
            .collect();
        let holders = self
            .members
            .values()
            .filter(|member| self.phase(member.sandbox).is_some_and(Phase::holds));
        let overstayed: BTreeSet<_> = holders
            .filter(|member| member.booking.until < self.now)
            .map(|member| member.booking.node.clone())
            .collect();
        for step in self.plan.repair(promises) {
            let Member {
                sandbox,
                pool: Some(pool),
                ref booking,
                ..
            } = self.members[&step.id]
            else {
                continue;
            };
            let why = wording::lost_capacity(
                booking,
                pool,
                &self.request(sandbox, booking, pool),
                overstayed.contains(&booking.node),
                missed.contains(&step.id),
            );
            let promised = booking.from;
            let Some(slot) = step.to else {
                self.give_up_place(sandbox, Some(why));
                continue;
            };
            self.record_move(step);
            if slot.from > promised.0 {
                let mut status = self.status(sandbox);
                let message = format!(
                    "the start moved from {promised} to {}, because {why}",
                    Time(slot.from)
                );
                self.set(
                    sandbox,
                    &mut status,
                    PROMISE_KEPT,
                    ConditionValue::no("CapacityLost", message),
                );
                self.write(sandbox, status);
            }
        }
    }

    fn record_move(&mut self, Move { id, to }: Move) {
        let (
            Some(slot),
            Some(Member {
                sandbox,
                pool: Some(pool),
                booking,
                ..
            }),
        ) = (to, self.members.get_mut(&id))
        else {
            return;
        };
        *booking = ledger::placed(booking, &self.plan, slot, pool);
        let sandbox = *sandbox;
        let promised_start = Some(booking.from);
        let booking = Some(booking.clone());
        self.write(
            sandbox,
            SandboxStatus {
                phase: Some(Phase::Queued),
                promised_start,
                booking,
                ..self.status(sandbox)
            },
        );
    }

    fn start_due(&mut self) {
        for id in self.ids() {
            self.start_if_due(id);
        }
    }

    /// The grant: stored, with an end, before anything is made.
    fn start_if_due(&mut self, id: Id) {
        let is_safe = |booking: &Booking| {
            booking.gpus == 0 || !self.unchecked.contains(booking.node.as_str())
        };
        let member = self
            .members
            .get_mut(&id)
            .filter(|member| is_safe(&member.booking));
        let Some(member) = member.filter(|_| self.plan.start(id)) else {
            return;
        };
        let booking = &mut member.booking;
        booking.until = Time(self.plan.stretch(id, (self.now + booking.length()).0));
        let longest = member.pool.map_or(booking.duration, |pool| {
            pool.spec.lease.max.max(booking.duration)
        });
        booking.ceiling = runtime::has_ceiling(booking.runtime)
            .then(|| self.now + booking.start_allowance + longest + booking.shutdown_grace);
        let sandbox = member.sandbox;
        let booking = booking.clone();
        let status = SandboxStatus {
            phase: Some(Phase::Starting),
            reason: String::new(),
            message: String::new(),
            lease_id: Some(lease_id(self.sandboxes[sandbox])),
            expires_at: Some(booking.until - booking.shutdown_grace),
            booking: Some(booking),
            ..self.status(sandbox)
        };
        self.write(sandbox, status);
    }

    fn admit(&mut self, index: usize) {
        let sandbox = self.sandboxes[index];
        match terms::resolve(
            &sandbox.spec,
            &sandbox.key().namespace,
            self.pools,
            self.workspaces,
            self.now,
        ) {
            Ok(terms::Terms {
                pool,
                booking,
                request,
                ..
            }) => self.book(index, pool, booking, &request),
            Err(refusal) if sandbox.phase().is_none() => self.write(
                index,
                life::refused(sandbox, refusal.explain_with_hint(), self.now),
            ),
            // It could run once, so it is the pool that has changed, and may change back.
            Err(refusal) => {
                let status = SandboxStatus {
                    reason: "NoCapacity".into(),
                    message: format!("no start can be promised: {}", refusal.explain()),
                    observed_generation: sandbox.metadata.generation,
                    ..self.status(index)
                };
                self.amend(index, status);
            }
        }
    }

    fn book(&mut self, sandbox: usize, pool: &'a SandboxPool, booking: Booking, request: &Request) {
        let id = self.plan.add(request);
        self.members.insert(
            id,
            Member {
                sandbox,
                pool: Some(pool),
                booking,
                shortfall: None,
            },
        );
        let to = self.plan.book(id);
        self.record_move(Move { id, to });
        let mut status = self.status(sandbox);
        if let Some(slot) = to
            && let Some(lost) = status.lost_promise.take()
        {
            let message = format!(
                "the start that was promised for {lost} is now promised for {}",
                Time(slot.from)
            );
            self.set(
                sandbox,
                &mut status,
                PROMISE_KEPT,
                ConditionValue::no("PromisedAgain", message),
            );
            self.write(sandbox, status);
        }
        self.start_if_due(id);
    }

    fn extend(&mut self, id: Id) {
        let Member {
            sandbox: index,
            pool,
            ref booking,
            ..
        } = self.members[&id];
        let sandbox = self.sandboxes[index];
        let granted = booking.duration;
        let live =
            !sandbox.is_over() && sandbox.expires_at().is_none_or(|expiry| expiry > self.now);
        let (Some(asked), Some(slot)) = (
            sandbox
                .spec
                .lease
                .duration
                .filter(|&asked| live && asked > granted),
            self.plan.slot(id),
        ) else {
            return;
        };
        let max = pool.map_or(granted, |pool| pool.spec.lease.max.max(granted));
        let wanted = slot.until + (asked.min(max) - granted).0;
        let ceiling = booking.ceiling;
        let extension = self
            .plan
            .extend(id, ceiling.map_or(wanted, |ceiling| wanted.min(ceiling.0)));
        let shortfall = match extension.obstacle {
            Some(obstacle) => Some(self.obstacle(obstacle, id)),
            None if extension.until < wanted => Some(ConditionValue::no(
                "Ceiling",
                "its pod has a deadline, which was fixed when it started",
            )),
            None if pool.is_none() => {
                Some(ConditionValue::no("PoolDeleted", "its pool was deleted"))
            }
            None => (asked > max).then(|| {
                ConditionValue::no("PoolMaximum", format!("the pool allows leases up to {max}"))
            }),
        };
        for step in extension.moves {
            self.record_move(step);
        }
        let gain = Span(extension.until - slot.until);
        let before = self.status(index);
        let Some(member) = self.members.get_mut(&id) else {
            return;
        };
        member.shortfall = shortfall;
        if gain > Span(0) {
            member.booking.duration = granted + gain;
            member.booking.until = member.booking.until + gain;
            let booking = Some(member.booking.clone());
            let expires_at = before.expires_at.map(|expiry| expiry + gain);
            self.write(
                index,
                SandboxStatus {
                    booking,
                    expires_at,
                    warned_at: None,
                    ..before
                },
            );
        }
    }

    fn obstacle(&self, obstacle: Obstacle, id: Id) -> ConditionValue {
        match obstacle {
            Obstacle::PromisedTo(other) => {
                let next = self.sandboxes[self.members[&other].sandbox];
                ConditionValue::no(
                    "Promised",
                    format!(
                        "its place is then promised to {} ({})",
                        next.name_any(),
                        next.spec.owner
                    ),
                )
            }
            Obstacle::UserLimit => ConditionValue::no(
                "UserLimit",
                "its owner's next lease would then pass the pool's limit for one user",
            ),
            Obstacle::Workspace => ConditionValue::no(
                "Workspace",
                "its workspace is then promised to another of its owner's sandboxes",
            ),
            Obstacle::Node => ConditionValue::no(
                "NodeUnavailable",
                format!(
                    "node {} takes no more bookings",
                    self.members[&id].booking.node
                ),
            ),
        }
    }

    fn explain(&mut self, id: Id) {
        let Member {
            sandbox,
            pool,
            ref booking,
            ref shortfall,
        } = self.members[&id];
        let mut status = self.status(sandbox);
        let whole = match (status.phase, pool) {
            (Some(Phase::Ending | Phase::Ended), _) => return,
            (None | Some(Phase::Queued), Some(pool)) => {
                let wait: Wait = self.plan.why_waiting(id);
                let (reason, message) = wording::waiting(
                    wait,
                    booking,
                    pool,
                    terms::is_tied(pool, self.workspace(sandbox)),
                );
                status = SandboxStatus {
                    phase: Some(Phase::Queued),
                    reason: reason.into(),
                    message,
                    ..status
                };
                ConditionValue::no("Queued", "")
            }
            _ => ConditionValue::yes("Granted", ""),
        };
        self.set(
            sandbox,
            &mut status,
            LEASE_GRANTED,
            shortfall.clone().unwrap_or(whole),
        );
        status.observed_generation = self.sandboxes[sandbox].metadata.generation;
        self.amend(sandbox, status);
    }

    fn wake_at(&self) -> Option<Time> {
        let moments = self.members.iter().filter_map(|(&id, member)| {
            let slot = self.plan.slot(id)?;
            let due = Time(if self.phase(member.sandbox) == Some(Phase::Queued) {
                slot.from
            } else {
                slot.until
            });
            Some([due, due + ledger::slack(&member.booking) + Span(1)])
        });
        moments.flatten().filter(|&moment| moment > self.now).min()
    }
}
