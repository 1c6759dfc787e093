//! Summing rows over a period.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Range;

use jiff::tz::TimeZone;
use serde::Serialize;

use super::CapacityHistory;
use crate::api::{Span, Time};
use crate::model::UsageRow;

const HOUR: f64 = 3600.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Grouping {
    User,
    Model,
    Node,
    Namespace,
    Pool,
    Day,
    Lease,
}

impl Grouping {
    pub const ALL: [Self; 7] = [
        Self::User,
        Self::Model,
        Self::Node,
        Self::Namespace,
        Self::Pool,
        Self::Day,
        Self::Lease,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Model => "model",
            Self::Node => "node",
            Self::Namespace => "namespace",
            Self::Pool => "pool",
            Self::Day => "day",
            Self::Lease => "lease",
        }
    }
}

#[derive(Default)]
pub struct History {
    /// One for each lease.
    pub rows: Vec<UsageRow>,
    pub capacity: CapacityHistory,
}

impl History {
    /// Of several rows for one lease, the first counts.
    pub fn new(mut rows: Vec<UsageRow>, mut capacity: CapacityHistory) -> Self {
        let mut seen = HashSet::new();
        rows.retain(|row| seen.insert(row.id.clone()));
        for row in &rows {
            capacity.reach_back(&row.pool, extent(row).start);
        }
        Self { rows, capacity }
    }
}

pub struct Question {
    pub period: Range<Time>,
    pub by: Vec<Grouping>,
    /// Whose midnights part the days.
    pub zone: TimeZone,
}

#[derive(Debug)]
pub struct Summary {
    /// In the order of their keys.
    pub groups: Vec<Group>,
    pub total: Figures,
}

#[derive(Debug)]
pub struct Group {
    /// A value for each of the question's groupings.
    pub key: Vec<String>,
    pub figures: Figures,
}

/// Shares are between 0 and 1.
#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
    pub leases: usize,
    pub gpu_hours: f64,
    pub busy_gpu_hours: f64,
    pub idle_gpu_hours: f64,
    pub unknown_gpu_hours: f64,
    /// Of all the GPU-hours that there were, of the group's pool, model and day where it has one.
    pub pool_share: Option<f64>,
    /// Of the GPU-hours held.
    pub idle_share: Option<f64>,
    /// Of the leases that were granted in the period.
    pub mean_wait_seconds: Option<i64>,
    pub longest_wait_seconds: Option<i64>,
    /// Requests that were deleted while they waited.
    pub gave_up: u32,
}

/// In GPU-seconds.
#[derive(Default)]
struct Tally {
    /// The indices of the rows.
    leases: BTreeSet<usize>,
    held: f64,
    busy: f64,
    idle: f64,
    waits: Vec<Span>,
    gave_up: u32,
}

impl Tally {
    /// Takes the part of `row` that falls in `slice`. Its busy and idle time are spread evenly over its length.
    fn add(&mut self, index: usize, row: &UsageRow, slice: &Range<Time>) {
        let Some(granted_at) = row.granted_at else {
            self.gave_up += 1;
            return;
        };
        let overlap = row.ended_at.min(slice.end) - granted_at.max(slice.start);
        let held = row.share().cards() * overlap.0 as f64;
        let length = (row.ended_at - granted_at).0.max(1) as f64;
        self.leases.insert(index);
        self.held += held;
        self.busy += held * row.busy.0 as f64 / length;
        self.idle += held * row.idle.0 as f64 / length;
        self.waits
            .extend(row.wait().filter(|_| slice.contains(&granted_at)));
    }

    fn figures(&self, capacity: f64) -> Figures {
        let share = |part: f64, whole: f64| (whole > 0.0).then(|| rounded(part / whole));
        let waits = || self.waits.iter().map(|wait| wait.0);
        Figures {
            leases: self.leases.len(),
            gpu_hours: rounded(self.held / HOUR),
            busy_gpu_hours: rounded(self.busy / HOUR),
            idle_gpu_hours: rounded(self.idle / HOUR),
            unknown_gpu_hours: rounded((self.held - self.busy - self.idle).max(0.0) / HOUR),
            pool_share: share(self.held, capacity),
            idle_share: share(self.idle, self.held),
            mean_wait_seconds: waits().sum::<i64>().checked_div(self.waits.len() as i64),
            longest_wait_seconds: waits().max(),
            gave_up: self.gave_up,
        }
    }
}

/// Finer than a GPU-second, and without the noise of binary fractions.
fn rounded(number: f64) -> f64 {
    (number * 1e4).round() / 1e4
}

/// The period, or one day of it.
struct Slice {
    times: Range<Time>,
    day: String,
}

/// From its grant to its end. A request that gave up is only its last moment.
fn extent(row: &UsageRow) -> Range<Time> {
    let from = row.granted_at.unwrap_or(row.ended_at);
    from..row.ended_at.max(from + Span(1))
}

fn overlaps(a: &Range<Time>, b: &Range<Time>) -> bool {
    a.start < b.end && b.start < a.end
}

impl Question {
    /// Those that begin before the history does are left out.
    fn slices(&self, earliest: Time) -> Vec<Slice> {
        if !self.by.contains(&Grouping::Day) {
            return vec![Slice {
                times: self.period.clone(),
                day: String::new(),
            }];
        }
        let day_at = |time: Time| time.timestamp().to_zoned(self.zone.clone());
        let mut slices = Vec::new();
        let mut from = self.period.start.max(earliest);
        while from < self.period.end {
            let today = day_at(from);
            let midnight = today
                .tomorrow()
                .and_then(|tomorrow| tomorrow.start_of_day());
            let until = midnight.map_or(self.period.end, |midnight| midnight.timestamp().into());
            let start = today
                .start_of_day()
                .map_or(from, |start| start.timestamp().into());
            slices.push(Slice {
                times: start.max(self.period.start)..until.min(self.period.end),
                day: today.date().to_string(),
            });
            from = until;
        }
        slices
    }

    fn key(&self, row: &UsageRow, slice: &Slice) -> Vec<String> {
        let value = |grouping: &Grouping| match grouping {
            Grouping::User => row.owner.clone(),
            Grouping::Model => row.model.clone(),
            Grouping::Node => row.node.clone(),
            Grouping::Namespace => row.namespace.clone(),
            Grouping::Pool => row.pool.clone(),
            Grouping::Day => slice.day.clone(),
            Grouping::Lease => format!("{}/{} {}", row.namespace, row.name, row.id),
        };
        self.by.iter().map(value).collect()
    }

    fn value_of<'a>(&self, grouping: Grouping, key: &'a [String]) -> Option<&'a str> {
        let position = self.by.iter().position(|&by| by == grouping)?;
        key.get(position).map(String::as_str)
    }
}

pub fn summarise(history: &History, question: &Question) -> Summary {
    let earliest = history.rows.iter().map(|row| extent(row).start).min();
    let slices = question.slices(earliest.unwrap_or(question.period.end));
    let mut total = Tally::default();
    let mut tallies = BTreeMap::<Vec<String>, (&Slice, Tally)>::new();
    for (index, row) in history.rows.iter().enumerate() {
        let extent = extent(row);
        let first = slices.partition_point(|slice| slice.times.end <= extent.start);
        for slice in slices[first..]
            .iter()
            .take_while(|slice| overlaps(&slice.times, &extent))
        {
            let entry = tallies.entry(question.key(row, slice));
            let (_, tally) = entry.or_insert_with(|| (slice, Tally::default()));
            tally.add(index, row, &slice.times);
            total.add(index, row, &slice.times);
        }
    }
    let mut capacities = BTreeMap::new();
    let mut groups = Vec::new();
    for (key, (slice, tally)) in &tallies {
        let pool = question.value_of(Grouping::Pool, key);
        let model = question.value_of(Grouping::Model, key);
        let capacity = capacities
            .entry((&slice.day, pool, model))
            .or_insert_with(|| history.capacity.gpu_seconds(&slice.times, pool, model));
        groups.push(Group {
            key: key.clone(),
            figures: tally.figures(*capacity),
        });
    }
    Summary {
        groups,
        total: total.figures(history.capacity.gpu_seconds(&question.period, None, None)),
    }
}
