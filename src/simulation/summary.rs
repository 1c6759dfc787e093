//! The figures of a replay.

use std::collections::BTreeMap;

use serde::Serialize;

use super::baseline::{self, Baseline};
use super::trace::Row;
use super::{Effort, Pool, Replay};
use crate::plan::Seconds;

/// Times are in seconds.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub requests: usize,
    pub refused: usize,
    pub promises_broken: usize,
    pub most_waiting: usize,
    /// The share of all GPU time, from the first request to the last end, that sandboxes held.
    pub utilisation: f64,
    #[serde(flatten)]
    pub waits: WaitTable,
    pub baselines: Baselines,
    pub booking: Timing,
    pub rebooking: Timing,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WaitTable {
    pub wait: Waits,
    pub wait_by_gpus: BTreeMap<i64, Waits>,
}

/// The requests that were not refused, under other policies.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Baselines {
    pub pending_pods: WaitTable,
    pub strict_order: WaitTable,
}

#[derive(Serialize)]
pub struct Waits {
    pub requests: usize,
    pub mean: f64,
    pub median: i64,
    pub p95: i64,
    pub max: i64,
}

#[derive(Serialize)]
pub struct Timing {
    pub runs: u32,
    pub total: f64,
    pub max: f64,
}

pub fn summarise(rows: &[Row], replay: &Replay, pool: &Pool) -> Summary {
    let served: Vec<_> = rows
        .iter()
        .zip(&replay.outcomes)
        .filter_map(|(row, outcome)| Some((row, outcome.start?, outcome.end?)))
        .collect();
    let under = |policy: Baseline| {
        let rows = served.iter().map(|(row, ..)| *row).collect();
        WaitTable::of(baseline::starts(policy, rows, pool))
    };
    let held: f64 = served
        .iter()
        .map(|(row, start, end)| row.gpus as f64 * (end - start) as f64)
        .sum();
    let span = served.iter().map(|(.., end)| *end).max().unwrap_or(0)
        - served.iter().map(|(row, ..)| row.submit).min().unwrap_or(0);
    let timing = |effort: Effort| Timing {
        runs: effort.runs,
        total: effort.total.as_secs_f64(),
        max: effort.slowest.as_secs_f64(),
    };
    Summary {
        requests: rows.len(),
        refused: replay
            .outcomes
            .iter()
            .filter(|outcome| outcome.promised.is_none())
            .count(),
        promises_broken: replay
            .outcomes
            .iter()
            .filter(|outcome| {
                outcome
                    .promised
                    .is_some_and(|promised| outcome.start.is_none_or(|start| start > promised))
            })
            .count(),
        most_waiting: replay.most_waiting,
        utilisation: if span > 0 {
            held / (pool.gpus() * span as f64)
        } else {
            0.0
        },
        waits: WaitTable::of(served.iter().map(|&(row, start, _)| (row, start))),
        baselines: Baselines {
            pending_pods: under(Baseline::PendingPods),
            strict_order: under(Baseline::StrictOrder),
        },
        booking: timing(replay.booking),
        rebooking: timing(replay.rebooking),
    }
}

impl WaitTable {
    fn of<'a>(starts: impl IntoIterator<Item = (&'a Row, Seconds)>) -> Self {
        let mut waits = BTreeMap::<_, Vec<_>>::new();
        for (row, start) in starts {
            waits
                .entry(row.gpus)
                .or_default()
                .push(start - row.eligible());
        }
        Self {
            wait: Waits::of(waits.values().flatten().copied().collect()),
            wait_by_gpus: waits
                .into_iter()
                .map(|(gpus, waits)| (gpus, Waits::of(waits)))
                .collect(),
        }
    }
}

impl Waits {
    fn of(mut waits: Vec<i64>) -> Self {
        waits.sort_unstable();
        let percentile = |percent: usize| {
            waits
                .get((waits.len() * percent).div_ceil(100).saturating_sub(1))
                .copied()
                .unwrap_or(0)
        };
        let mean =
            waits.iter().fold(0.0, |sum, &wait| sum + wait as f64) / waits.len().max(1) as f64;
        Self {
            requests: waits.len(),
            mean,
            median: percentile(50),
            p95: percentile(95),
            max: percentile(100),
        }
    }
}
