use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Serialize;

use super::output::{Output, header, table};
use crate::api::Span;
use crate::error::{Context, Error, Result};
use crate::host::files::{self, cannot};
use crate::simulation::trace::{self, Row};
use crate::simulation::{self, Effort, Outcome, Replay};
use crate::text::count;

/// Replay a trace of requests through the planner, with no cluster
#[derive(clap::Args)]
pub struct Args {
    /// A CSV file with the columns id, submit, gpus and lease, and optionally used and user; times in seconds
    trace: PathBuf,
    /// How many nodes
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    nodes: u32,
    /// GPUs on each node
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u32).range(1..=1024))]
    gpus_per_node: u32,
    /// The time that each sandbox takes to start
    #[arg(long, value_name = "DURATION", default_value = "0s")]
    start_allowance: Span,
    /// The time that each sandbox takes to shut down
    #[arg(long, value_name = "DURATION", default_value = "0s")]
    shutdown_grace: Span,
    /// The most GPUs that one user holds at once [default: no limit]
    #[arg(long, value_name = "N")]
    gpus_per_user: Option<u32>,
    /// The most sandboxes that one user holds at once [default: no limit]
    #[arg(long, value_name = "N")]
    sandboxes_per_user: Option<u32>,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Report<'a> {
    requests: &'a [Outcome],
    summary: &'a Summary,
}

/// Times are in seconds.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Summary {
    requests: usize,
    refused: usize,
    promises_broken: usize,
    most_waiting: usize,
    /// The share of all GPU time, from the first request to the last end, that sandboxes held.
    utilisation: f64,
    wait: Waits,
    wait_by_gpus: BTreeMap<i64, Waits>,
    booking: Timing,
    rebooking: Timing,
}

#[derive(Serialize)]
struct Waits {
    requests: usize,
    mean: f64,
    median: i64,
    p95: i64,
    max: i64,
}

#[derive(Serialize)]
struct Timing {
    runs: u32,
    total: f64,
    max: f64,
}

pub fn run(args: Args) -> Result<()> {
    let rows = trace::parse(&files::read_text(&args.trace)?).context(cannot("read", &args.trace));
    let rows = rows.map_err(|error| {
        error.hint("a trace starts `id,submit,gpus,lease,used`, and its times are whole seconds")
    })?;
    if let Some(row) =
        rows.iter().find(|row| row.user.is_none() && args.gpus_per_user.or(args.sandboxes_per_user).is_some())
    {
        return Err(Error::new(format!("a limit per user needs to know whose request {:?} is", row.id))
            .hint("add a column `user` to the trace"));
    }
    let pool = simulation::Pool {
        nodes: args.nodes,
        gpus_per_node: args.gpus_per_node,
        start_allowance: args.start_allowance.0,
        shutdown_grace: args.shutdown_grace.0,
        gpus_per_user: args.gpus_per_user,
        sandboxes_per_user: args.sandboxes_per_user,
    };
    let replay = simulation::replay(&rows, pool);
    let summary = summarise(&rows, &replay, f64::from(args.nodes * args.gpus_per_node));
    args.output.print(&Report { requests: &replay.outcomes, summary: &summary }, || text(&args, &summary))
}

fn summarise(rows: &[Row], replay: &Replay, gpus: f64) -> Summary {
    let served: Vec<_> = rows
        .iter()
        .zip(&replay.outcomes)
        .filter_map(|(row, outcome)| Some((row, outcome.start?, outcome.end?)))
        .collect();
    let mut waits = BTreeMap::<_, Vec<_>>::new();
    for (row, start, _) in &served {
        waits.entry(row.gpus).or_default().push(start - row.submit);
    }
    let held: f64 = served.iter().map(|(row, start, end)| row.gpus as f64 * (end - start) as f64).sum();
    let span = served.iter().map(|(.., end)| *end).max().unwrap_or(0)
        - served.iter().map(|(row, ..)| row.submit).min().unwrap_or(0);
    let timing = |effort: Effort| Timing {
        runs: effort.runs,
        total: effort.total.as_secs_f64(),
        max: effort.slowest.as_secs_f64(),
    };
    Summary {
        requests: rows.len(),
        refused: replay.outcomes.iter().filter(|outcome| outcome.promised.is_none()).count(),
        promises_broken: replay
            .outcomes
            .iter()
            .filter(|outcome| {
                outcome.promised.is_some_and(|promised| outcome.start.is_none_or(|start| start > promised))
            })
            .count(),
        most_waiting: replay.most_waiting,
        utilisation: if span > 0 { held / (gpus * span as f64) } else { 0.0 },
        wait: Waits::of(waits.values().flatten().copied().collect()),
        wait_by_gpus: waits.into_iter().map(|(gpus, waits)| (gpus, Waits::of(waits))).collect(),
        booking: timing(replay.booking),
        rebooking: timing(replay.rebooking),
    }
}

impl Waits {
    fn of(mut waits: Vec<i64>) -> Self {
        waits.sort_unstable();
        let percentile = |percent: usize| {
            waits.get((waits.len() * percent).div_ceil(100).saturating_sub(1)).copied().unwrap_or(0)
        };
        let mean = waits.iter().fold(0.0, |sum, &wait| sum + wait as f64) / waits.len().max(1) as f64;
        Self {
            requests: waits.len(),
            mean,
            median: percentile(50),
            p95: percentile(95),
            max: percentile(100),
        }
    }
}

fn text(args: &Args, summary: &Summary) -> String {
    let row = |label: String, waits: &Waits| {
        let hours = [waits.mean, waits.median as f64, waits.p95 as f64, waits.max as f64]
            .map(|seconds| format!("{:.2} h", seconds / 3600.0));
        [label, waits.requests.to_string()].into_iter().chain(hours).collect()
    };
    let mut rows = vec![header(&["GPUS", "REQUESTS", "MEAN WAIT", "MEDIAN", "95%", "WORST"])];
    rows.extend(summary.wait_by_gpus.iter().map(|(gpus, waits)| row(gpus.to_string(), waits)));
    rows.push(row("all".into(), &summary.wait));
    let (booking, rebooking) = (&summary.booking, &summary.rebooking);
    let facts = [
        ("Utilisation", format!("{:.1}%", summary.utilisation * 100.0)),
        ("Longest queue", summary.most_waiting.to_string()),
        ("Promises broken", summary.promises_broken.to_string()),
        ("Refused", format!("{} (larger than a node or a limit)", summary.refused)),
        (
            "Planning",
            format!(
                "{:.2} s; slowest booking {:.2} ms, slowest rebooking {:.2} ms",
                booking.total + rebooking.total,
                booking.max * 1e3,
                rebooking.max * 1e3
            ),
        ),
    ];
    let title = format!(
        "{} on {} of {}",
        count(summary.requests as u64, "request"),
        count(args.nodes, "node"),
        count(args.gpus_per_node, "GPU")
    );
    format!("{title}\n\n{}\n\n{}", table(rows), table(facts.map(|(label, fact)| vec![label.into(), fact])))
}
