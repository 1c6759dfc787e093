use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::output::{Output, header, table};
use super::terminal::note;
use crate::api::Span;
use crate::error::{Context, Error, Result};
use crate::host::files::{self, cannot};
use crate::model::wording::describe_gpus;
use crate::simulation::summary::{Summary, Waits, summarise};
use crate::simulation::{self, Nodes, RequestOutcome, trace};
use crate::text::{count, listed};

/// Replay a trace of requests through the planner, with no cluster
#[derive(clap::Args)]
pub struct Args {
    /// A CSV file with the columns id, submit, gpus and lease, and optionally used, user, model and not_before; times in seconds. - is standard input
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

pub fn run(args: Args) -> Result<()> {
    let file = if args.trace == Path::new("-") {
        Path::new("/dev/stdin")
    } else {
        &args.trace
    };
    let rows = trace::parse(&files::read_text(file)?).context(cannot("read", file));
    let rows = rows.map_err(|error| {
        error.hint("a trace starts `id,submit,gpus,lease,used`, and its times are whole seconds")
    })?;
    if let Some(row) = rows
        .iter()
        .find(|row| row.user.is_none() && args.gpus_per_user.or(args.sandboxes_per_user).is_some())
    {
        return Err(Error::new(format!(
            "a limit per user needs to know whose request {:?} is",
            row.id
        ))
        .hint("add a column `user` to the trace"));
    }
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
        gpus_per_user: args.gpus_per_user,
        sandboxes_per_user: args.sandboxes_per_user,
    };
    let replay = simulation::replay(&rows, &pool);
    let summary = summarise(&rows, &replay, pool.gpus());
    args.output.print(
        &Report {
            requests: &replay.outcomes,
            summary: &summary,
        },
        || text(&pool.nodes, &summary),
    )
}

fn text(nodes: &[Nodes], summary: &Summary) -> String {
    let row = |label: String, waits: &Waits| {
        let hours = [
            waits.mean,
            waits.median as f64,
            waits.p95 as f64,
            waits.max as f64,
        ]
        .map(|seconds| format!("{:.2} h", seconds / 3600.0));
        [label, waits.requests.to_string()]
            .into_iter()
            .chain(hours)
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
            .wait_by_gpus
            .iter()
            .map(|(gpus, waits)| row(gpus.to_string(), waits)),
    );
    rows.push(row("all".into(), &summary.wait));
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
                "{} (larger than a node or a limit, or of a model that no node has)",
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
        "{title}\n\n{}\n\n{}",
        table(rows),
        table(facts.map(|(label, fact)| vec![label.into(), fact]))
    )
}
