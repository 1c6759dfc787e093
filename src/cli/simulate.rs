use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::output::{Output, header, table};
use super::terminal::note;
use crate::api::{QueueTerms, Span};
use crate::error::{Context, Error, Result};
use crate::host::files::{self, cannot};
use crate::model::wording::describe_gpus;
use crate::simulation::summary::{Summary, WaitTable, Waits, summarise};
use crate::simulation::trace::{self, Row, Trace};
use crate::simulation::{self, Limits, Nodes, RequestOutcome, sacct};
use crate::text::{count, listed};

/// Replay a trace of requests through the planner, with no cluster
#[derive(clap::Args)]
pub struct Args {
    /// A CSV file with the columns id, submit, gpus and lease, and optionally used, user, namespace, model and not_before, with times in seconds; or an export of `sacct --parsable2`. - is standard input
    trace: PathBuf,
    /// How many nodes
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    nodes: u32,
    /// GPUs on each node
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u32).range(1..=1024))]
    gpus_per_node: u32,
    /// Nodes of one model, such as h100=8x8 for 8 nodes of 8 GPUs; may be repeated [default: every node suits every model]
    #[arg(long = "model", value_name = "NAME=NODESxGPUS", value_parser = nodes_of_a_model, conflicts_with_all = ["nodes", "gpus_per_node"])]
    models: Vec<Nodes>,
    /// The time that each sandbox takes to start
    #[arg(long, value_name = "DURATION", default_value = "0s")]
    start_allowance: Span,
    /// The time that each sandbox takes to shut down
    #[arg(long, value_name = "DURATION", default_value = "0s")]
    shutdown_grace: Span,
    /// How much later than it could be a waiting request is promised, as a percentage of its wait
    #[arg(long, value_name = "N", default_value_t = QueueTerms::default().slack_percent, value_parser = clap::value_parser!(u32).range(..=1000))]
    slack_percent: u32,
    /// The most GPUs that one user holds at once [default: no limit]
    #[arg(long, value_name = "N")]
    gpus_per_user: Option<u32>,
    /// The most sandboxes that one user holds at once [default: no limit]
    #[arg(long, value_name = "N")]
    sandboxes_per_user: Option<u32>,
    /// The most GPUs that one namespace, or one Slurm account, holds at once [default: no limit]
    #[arg(long, value_name = "N")]
    gpus_per_namespace: Option<u32>,
    /// The most requests that one user has waiting [default: no limit]
    #[arg(long, value_name = "N")]
    queued_per_user: Option<u32>,
    /// The most GPU-hours that one user has in any seven days [default: no limit]
    #[arg(long, value_name = "N")]
    gpu_hours_per_week: Option<u32>,
    /// How far ahead a start can be booked [default: no limit]
    #[arg(long, value_name = "DURATION")]
    max_ahead: Option<Span>,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Report<'a> {
    requests: &'a [RequestOutcome],
    summary: &'a Summary,
}

fn nodes_of_a_model(text: &str) -> Result<Nodes, String> {
    let read = || {
        let (model, size) = text.rsplit_once('=')?;
        let (count, gpus_each) = size.split_once(['x', 'X'])?;
        Some(Nodes {
            count: count
                .trim()
                .parse()
                .ok()
                .filter(|count| (1..=100_000).contains(count))?,
            gpus_each: gpus_each
                .trim()
                .parse()
                .ok()
                .filter(|gpus| (1..=1024).contains(gpus))?,
            model: Some(model.trim().to_owned()).filter(|model| !model.is_empty())?,
        })
    };
    read().ok_or("write it like h100=8x8, for up to 100000 nodes of up to 1024 GPUs".into())
}

impl Args {
    /// As in a pool, 0 is no limit for those that have none by default.
    fn limits(&self) -> Limits {
        let unless_zero = |limit: Option<u32>| limit.filter(|&limit| limit > 0);
        Limits {
            gpus_per_user: self.gpus_per_user,
            sandboxes_per_user: self.sandboxes_per_user,
            gpus_per_namespace: unless_zero(self.gpus_per_namespace),
            queued_per_user: unless_zero(self.queued_per_user),
            gpu_hours_per_week: unless_zero(self.gpu_hours_per_week),
            max_ahead: self.max_ahead,
        }
    }
}

fn read(path: &Path) -> Result<Vec<Row>> {
    let file = if path == Path::new("-") {
        Path::new("/dev/stdin")
    } else {
        path
    };
    let Trace {
        rows,
        without_gpus,
        never_started,
        split,
    } = trace::read(&files::read_text(file)?).or_else(|error| {
        let hint = if error.is_of_sacct() {
            format!("export it with `{}`", sacct::COMMAND)
        } else {
            "a trace starts `id,submit,gpus,lease,used`, and its times are whole seconds".into()
        };
        Err(error)
            .context(cannot("read", file))
            .map_err(|error| error.hint(hint))
    })?;
    let remarks = [
        (without_gpus, "left out, for having no GPUs"),
        (never_started, "left out, for never having started"),
        (split, "on several nodes, taken as a request for each node"),
    ];
    for (jobs, remark) in remarks.into_iter().filter(|(jobs, _)| *jobs > 0) {
        note(format!("note: {} {remark}", count(jobs, "job")));
    }
    Ok(rows)
}

fn check_columns(rows: &[Row], limits: &Limits) -> Result<()> {
    for row in rows {
        let (column, of_sacct) = if limits.need_users() && row.user.is_none() {
            ("user", "User")
        } else if limits.gpus_per_namespace.is_some() && row.namespace.is_none() {
            ("namespace", "Account")
        } else {
            continue;
        };
        return Err(Error::new(format!(
            "a limit per {column} needs to know whose request {:?} is",
            row.id
        ))
        .hint(format!(
            "add a column `{column}` to the trace, or {of_sacct} to sacct's"
        )));
    }
    Ok(())
}

pub fn run(args: Args) -> Result<()> {
    let rows = read(&args.trace)?;
    let limits = args.limits();
    check_columns(&rows, &limits)?;
    let mut nodes = args.models;
    if nodes.is_empty() {
        let models: BTreeSet<_> = rows.iter().filter_map(|row| row.model.as_deref()).collect();
        if models.len() > 1 {
            note(format!(
                "note: the trace names {}, and every node is taken to suit them all; --model tells them apart",
                count(models.len() as u64, "model")
            ));
        }
        nodes.push(Nodes {
            count: args.nodes,
            gpus_each: args.gpus_per_node,
            model: String::new(),
        });
    }
    let pool = simulation::Pool {
        nodes,
        start_allowance: args.start_allowance.0,
        shutdown_grace: args.shutdown_grace.0,
        slack_percent: args.slack_percent,
        limits,
    };
    let replay = simulation::replay(&rows, &pool);
    let summary = summarise(&rows, &replay, &pool);
    args.output.print(
        &Report {
            requests: &replay.outcomes,
            summary: &summary,
        },
        || text(&pool.nodes, &summary),
    )
}

fn hours(seconds: f64) -> String {
    format!("{:.2} h", seconds / 3600.0)
}

/// The largest requests have a column, since they are who loses where whatever fits starts.
fn comparison(summary: &Summary) -> String {
    let largest = summary
        .waits
        .wait_by_gpus
        .keys()
        .last()
        .copied()
        .unwrap_or_default();
    let row = |(policy, waits): (&str, &WaitTable)| {
        let of_largest = waits
            .wait_by_gpus
            .get(&largest)
            .map_or(0.0, |waits| waits.mean);
        let figures = [waits.wait.mean, of_largest, waits.wait.max as f64].map(hours);
        [policy.to_owned()].into_iter().chain(figures).collect()
    };
    let policies = [
        ("glovebox", &summary.waits),
        ("pending pods", &summary.baselines.pending_pods),
        ("strict order", &summary.baselines.strict_order),
    ];
    let for_largest = format!("FOR {}", count(largest.unsigned_abs(), "GPU")).to_uppercase();
    table(
        [header(&["POLICY", "MEAN WAIT", &for_largest, "WORST"])]
            .into_iter()
            .chain(policies.map(row)),
    )
}

fn text(nodes: &[Nodes], summary: &Summary) -> String {
    let row = |label: String, waits: &Waits| {
        let figures = [
            waits.mean,
            waits.median as f64,
            waits.p95 as f64,
            waits.max as f64,
        ]
        .map(hours);
        [label, waits.requests.to_string()]
            .into_iter()
            .chain(figures)
            .collect()
    };
    let mut rows = vec![header(&[
        "GPUS",
        "REQUESTS",
        "MEAN WAIT",
        "MEDIAN",
        "95%",
        "WORST",
    ])];
    rows.extend(
        summary
            .waits
            .wait_by_gpus
            .iter()
            .map(|(gpus, waits)| row(gpus.to_string(), waits)),
    );
    rows.push(row("all".into(), &summary.waits.wait));
    let booking = &summary.booking;
    let rebooking = &summary.rebooking;
    let facts = [
        (
            "Utilisation",
            format!("{:.1}%", summary.utilisation * 100.0),
        ),
        ("Longest queue", summary.most_waiting.to_string()),
        ("Promises broken", summary.promises_broken.to_string()),
        (
            "Refused",
            format!(
                "{} (larger than a node, over a limit, or of a model that no node has)",
                summary.refused
            ),
        ),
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
    let describe = |nodes: &Nodes| {
        format!(
            "{} of {}",
            count(nodes.count, "node"),
            describe_gpus(nodes.gpus_each, &nodes.model)
        )
    };
    let title = format!(
        "{} on {}",
        count(summary.requests as u64, "request"),
        listed(nodes.iter().map(describe))
    );
    format!(
        "{title}\n\n{}\n\n{}\n\n{}",
        table(rows),
        comparison(summary),
        table(facts.map(|(label, fact)| vec![label.into(), fact]))
    )
}
