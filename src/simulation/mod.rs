//! Replaying a trace of requests through the planner, with no cluster.

pub mod summary;
pub mod trace;

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::time::{Duration, Instant};

use serde::Serialize;

use crate::plan::{Id, Node, Plan, Request, Resources, Seconds, Slot, User, Want};
use trace::Row;

/// The pool to try. Every sandbox is taken to use its whole allowance and its whole grace.
#[derive(Clone, Debug, Default)]
pub struct Pool {
    pub nodes: Vec<Nodes>,
    pub start_allowance: Seconds,
    pub shutdown_grace: Seconds,
    pub gpus_per_user: Option<u32>,
    pub sandboxes_per_user: Option<u32>,
}

/// So many nodes of one kind.
#[derive(Clone, Debug, PartialEq)]
pub struct Nodes {
    pub count: u32,
    pub gpus_each: u32,
    /// Empty: whatever a request asks for.
    pub model: String,
}

impl Nodes {
    /// By words, so that `h100` is an `H100 SXM5 80GB` and the other way round, but an `A100` is no `A10`.
    fn suit(&self, model: &str) -> bool {
        let words = |name: &str| {
            let words = name
                .split(|c: char| !c.is_alphanumeric())
                .filter(|word| !word.is_empty());
            words.map(str::to_lowercase).collect::<BTreeSet<_>>()
        };
        let [own, asked] = [&self.model, model].map(words);
        own.is_subset(&asked) || asked.is_subset(&own)
    }

    fn resource(&self) -> String {
        format!("gpu {}", self.model)
    }
}

impl Pool {
    pub fn gpus(&self) -> f64 {
        self.nodes
            .iter()
            .map(|nodes| f64::from(nodes.count) * f64::from(nodes.gpus_each))
            .sum()
    }
}

/// What became of a request. All but the id is `None` if it could never run.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct RequestOutcome {
    pub id: String,
    pub node: Option<String>,
    /// As first given.
    pub promised: Option<Seconds>,
    pub start: Option<Seconds>,
    /// When its GPUs were free again.
    pub end: Option<Seconds>,
}

/// How long one kind of planning step took, over all its runs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Effort {
    pub runs: u32,
    pub total: Duration,
    pub slowest: Duration,
}

impl Effort {
    fn time<T>(&mut self, step: impl FnOnce() -> T) -> T {
        let began = Instant::now();
        let result = step();
        let took = began.elapsed();
        *self = Self {
            runs: self.runs + 1,
            total: self.total + took,
            slowest: self.slowest.max(took),
        };
        result
    }
}

#[derive(Debug, Default)]
pub struct Replay {
    /// In the trace's order.
    pub outcomes: Vec<RequestOutcome>,
    pub most_waiting: usize,
    pub booking: Effort,
    pub rebooking: Effort,
}

pub fn replay(rows: &[Row], pool: &Pool) -> Replay {
    let kinds = pool
        .nodes
        .iter()
        .flat_map(|nodes| std::iter::repeat_n(nodes, nodes.count as usize));
    let node = |(kind, number): (&Nodes, u32)| Node {
        name: format!("node-{number}"),
        open: true,
        allocatable: Resources {
            milli_cpus: 1000,
            memory: 0,
        },
        gpus: vec![(kind.resource(), kind.gpus_each.into())],
        ..Node::default()
    };
    let outcomes = rows
        .iter()
        .map(|row| RequestOutcome {
            id: row.id.clone(),
            ..RequestOutcome::default()
        })
        .collect();
    let mut simulation = Simulation {
        rows,
        pool,
        plan: Plan::new(0, kinds.zip(1..).map(node)),
        waiting: BTreeSet::new(),
        booked: Default::default(),
        releases: BinaryHeap::new(),
        replay: Replay {
            outcomes,
            ..Replay::default()
        },
    };
    let mut arrivals: Vec<_> = (0..rows.len()).collect();
    arrivals.sort_by_key(|&row| Reverse((rows[row].submit, row)));
    while let Some(now) = simulation
        .next_event()
        .into_iter()
        .chain(arrivals.last().map(|&row| rows[row].submit))
        .min()
    {
        simulation.plan.advance(now);
        simulation.release(now);
        simulation.start_due(now);
        // One at a time, since what starts now may also end now.
        if let Some(row) = arrivals.pop_if(|row| rows[*row].submit == now) {
            simulation.book(row);
        }
    }
    simulation.replay
}

struct Simulation<'a> {
    rows: &'a [Row],
    pool: &'a Pool,
    plan: Plan,
    /// By promised start.
    waiting: BTreeSet<(Seconds, Id)>,
    /// Each booking's row and promised start.
    booked: std::collections::BTreeMap<Id, (usize, Seconds)>,
    releases: BinaryHeap<Reverse<(Seconds, Id)>>,
    replay: Replay,
}

impl Simulation<'_> {
    fn next_event(&self) -> Option<Seconds> {
        self.waiting
            .first()
            .into_iter()
            .chain(self.releases.peek().map(|Reverse(next)| next))
            .map(|&(time, _)| time)
            .min()
    }

    fn book(&mut self, index: usize) {
        let row = &self.rows[index];
        let pool = self.pool;
        let limit = |limit: Option<u32>| limit.unwrap_or(u32::MAX).into();
        let limited = pool.gpus_per_user.or(pool.sandboxes_per_user).is_some();
        let user = |name| User {
            name,
            gpus: limit(pool.gpus_per_user),
            sandboxes: limit(pool.sandboxes_per_user),
        };
        let suitable = pool
            .nodes
            .iter()
            .filter(|nodes| row.model.as_ref().is_none_or(|model| nodes.suit(model)));
        let resources: BTreeSet<_> = suitable.map(Nodes::resource).collect();
        let request = Request {
            pool: String::new(),
            user: row.user.clone().filter(|_| limited).map(user),
            gpus: row.gpus,
            resources: resources.into_iter().collect(),
            nodes: None,
            workspace: None,
            cpus: Want::Exactly(0),
            memory: Want::Exactly(0),
            not_before: row.not_before.unwrap_or_default(),
            length: pool.start_allowance + row.lease + pool.shutdown_grace,
        };
        let (id, slot) = self.replay.booking.time(|| {
            let id = self.plan.add(&request);
            (id, self.plan.book(id))
        });
        let Some(Slot { from, .. }) = slot else {
            return;
        };
        self.replay.outcomes[index].promised = Some(from);
        self.booked.insert(id, (index, from));
        self.waiting.insert((from, id));
    }

    fn release(&mut self, now: Seconds) {
        let mut early = false;
        while let Some(&Reverse((_, id))) = self
            .releases
            .peek()
            .filter(|Reverse((time, _))| *time <= now)
        {
            self.releases.pop();
            early |= self.plan.slot(id).is_some_and(|slot| slot.until > now);
            self.plan.release(id);
        }
        if !early {
            return;
        }
        for step in self.replay.rebooking.time(|| self.plan.rebook()) {
            if let (Some((_, from)), Some(slot)) = (self.booked.get_mut(&step.id), step.to) {
                self.waiting
                    .remove(&(std::mem::replace(from, slot.from), step.id));
                self.waiting.insert((slot.from, step.id));
            }
        }
    }

    fn start_due(&mut self, now: Seconds) {
        while let Some(&(_, id)) = self.waiting.first().filter(|(from, _)| *from <= now) {
            self.waiting.pop_first();
            let (Some(slot), Some((index, _)), true) = (
                self.plan.slot(id),
                self.booked.remove(&id),
                self.plan.start(id),
            ) else {
                continue;
            };
            let row = &self.rows[index];
            let end = slot.until - (row.lease - row.used).max(0);
            let outcome = &mut self.replay.outcomes[index];
            (outcome.node, outcome.start, outcome.end) = (
                Some(self.plan.names(slot.group).0.into()),
                Some(now),
                Some(end),
            );
            self.releases.push(Reverse((end, id)));
        }
        self.replay.most_waiting = self.replay.most_waiting.max(self.waiting.len());
    }
}
