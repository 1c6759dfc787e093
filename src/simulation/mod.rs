//! Replaying a trace of requests through the planner, with no cluster.

mod baseline;
mod limits;
pub mod sacct;
pub mod summary;
pub mod trace;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::time::{Duration, Instant};

use serde::Serialize;

use crate::api::Share;
use crate::plan::{Id, Node, Plan, Request, Resources, Seconds, Want};
use limits::Account;
pub use limits::Limits;
use trace::Row;

/// The pool to try. Every sandbox is taken to use its whole allowance and its whole grace.
#[derive(Clone, Debug, Default)]
pub struct Pool {
    pub nodes: Vec<Nodes>,
    pub start_allowance: Seconds,
    pub shutdown_grace: Seconds,
    pub slack_percent: u32,
    pub limits: Limits,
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
    fn suit(&self, row: &Row) -> bool {
        let Some(model) = row.model.as_deref().filter(|_| row.gpus > 0) else {
            return true;
        };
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

    fn each_node(&self) -> impl Iterator<Item = &Nodes> {
        self.nodes
            .iter()
            .flat_map(|nodes| std::iter::repeat_n(nodes, nodes.count as usize))
    }

    fn time_held(&self, row: &Row) -> Seconds {
        self.start_allowance + row.used.min(row.lease) + self.shutdown_grace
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
        plan: Plan::new(0, pool.each_node().zip(1..).map(node)),
        booked: BTreeMap::new(),
        waiting: 0,
        accounts: BTreeMap::new(),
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
        simulation.start_all(now);
        // One at a time, since what starts now may also end now.
        if let Some(row) = arrivals.pop_if(|row| rows[*row].submit == now) {
            simulation.book(row, now);
        }
    }
    simulation.replay
}

struct Simulation<'a> {
    rows: &'a [Row],
    pool: &'a Pool,
    plan: Plan,
    /// The row of each booking.
    booked: BTreeMap<Id, usize>,
    waiting: usize,
    accounts: BTreeMap<Option<&'a str>, Account>,
    releases: BinaryHeap<Reverse<(Seconds, Id)>>,
    replay: Replay,
}

impl Simulation<'_> {
    fn next_event(&self) -> Option<Seconds> {
        let release = self.releases.peek().map(|Reverse((time, _))| *time);
        release.into_iter().chain(self.plan.next_opening()).min()
    }

    fn account(&mut self, index: usize) -> &mut Account {
        self.accounts
            .entry(self.rows[index].user.as_deref())
            .or_default()
    }

    fn request(&self, row: &Row) -> Request {
        let pool = self.pool;
        let suitable = pool.nodes.iter().filter(|nodes| nodes.suit(row));
        let resources: BTreeSet<_> = suitable.map(Nodes::resource).collect();
        Request {
            pool: String::new(),
            user: pool.limits.user(row),
            team: pool.limits.team(row),
            gpus: row.gpus,
            share: Share::whole(row.gpus),
            resources: resources.into_iter().collect(),
            nodes: None,
            workspace: None,
            cpus: Want::Exactly(0),
            memory: Want::Exactly(0),
            not_before: row.not_before.unwrap_or_default(),
            hours: None,
            length: pool.start_allowance + row.lease + pool.shutdown_grace,
        }
    }

    fn book(&mut self, index: usize, now: Seconds) {
        let row = &self.rows[index];
        let Pool {
            limits,
            slack_percent,
            ..
        } = *self.pool;
        if limits.rule_out(row) {
            return;
        }
        let id = self.plan.add(&self.request(row));
        let Some(slot) = self
            .replay
            .booking
            .time(|| self.plan.book(id, slack_percent.into()))
        else {
            return;
        };
        let account = self.account(index);
        let is_queue_full = slot.from > now
            && limits
                .queued_per_user
                .is_some_and(|limit| account.waiting >= limit);
        if is_queue_full || !account.has_hours_for(row, slot.from, &limits) {
            return self.plan.release(id);
        }
        account.waiting += 1;
        account.note(index, row, row.eligible(), slot.from, row.lease);
        self.waiting += 1;
        self.replay.outcomes[index].promised = Some(slot.from);
        self.booked.insert(id, index);
        if slot.from > now {
            self.start_all(now);
        } else {
            self.start(id, now);
        }
    }

    fn release(&mut self, now: Seconds) {
        while let Some(&Reverse((time, id))) = self.releases.peek()
            && time <= now
        {
            self.releases.pop();
            self.plan.release(id);
            if let Some(index) = self.booked.remove(&id)
                && let Some(start) = self.replay.outcomes[index].start
            {
                let row = &self.rows[index];
                self.account(index)
                    .note(index, row, start, start, row.used.min(row.lease));
            }
        }
    }

    /// Those whose time has come, and those that fit the GPUs that are left.
    fn start_all(&mut self, now: Seconds) {
        if self.waiting > 0 {
            self.replay.rebooking.time(|| self.plan.backfill(|_| true));
            for id in self.plan.due() {
                self.start(id, now);
            }
        }
        self.replay.most_waiting = self.replay.most_waiting.max(self.waiting);
    }

    fn start(&mut self, id: Id, now: Seconds) {
        let Some(slot) = self.plan.slot(id).filter(|_| self.plan.start(id)) else {
            return;
        };
        let index = self.booked[&id];
        let row = &self.rows[index];
        let end = now + self.pool.time_held(row);
        let outcome = &mut self.replay.outcomes[index];
        outcome.node = Some(self.plan.names(slot.group).0.into());
        outcome.start = Some(now);
        outcome.end = Some(end);
        self.releases.push(Reverse((end, id)));
        self.waiting -= 1;
        let account = self.account(index);
        account.waiting -= 1;
        account.note(index, row, now, now, row.lease);
    }
}
