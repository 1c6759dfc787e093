//! `node maintain`.

use serde_json::json;

use super::output::Output;
use super::{clock, orders};
use crate::api::{Span, Time};
use crate::client::Connection;
use crate::client::maintenance::{PlannedMaintenance, Wanted};
use crate::client::nodes::NodeClient;
use crate::error::Result;
use crate::model::wording;
use crate::text::printable;

const LONGEST: Span = Span::days(366);

#[derive(clap::Args)]
pub struct Args {
    /// The node
    name: String,
    /// When it begins: now, 14:00, "tomorrow 9am" or RFC 3339, in your time zone [default: the first time that is free]
    #[arg(long, value_name = "TIME", value_parser = clock::now_or_future)]
    at: Option<Time>,
    /// How long it takes, such as 2h
    #[arg(long = "for", value_name = "DURATION", value_parser = length, required_unless_present = "cancel")]
    length: Option<Span>,
    /// Why, for everybody to read
    #[arg(long, value_name = "TEXT", value_parser = orders::reason)]
    reason: Option<String>,
    /// Book it although leases run or are promised then. Those promises move later; the running leases go on
    #[arg(long, requires = "at")]
    force: bool,
    /// Call off all of the node's maintenance, or only that which includes --at
    #[arg(long, conflicts_with_all = ["length", "reason", "force"])]
    cancel: bool,
    /// List who would move, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    output: Output,
}

fn length(text: &str) -> Result<Span, String> {
    let length: Span = text.parse().map_err(|error| format!("{error}"))?;
    if (Span(1)..=LONGEST).contains(&length) {
        Ok(length)
    } else {
        Err(format!(
            "give a length from 1s to {LONGEST}; `glovebox node quarantine` has no end"
        ))
    }
}

pub async fn run(args: &Args, connection: &Connection) -> Result<()> {
    let node = NodeClient {
        connection,
        name: &args.name,
    };
    let Some(length) = args.length else {
        return cancel(args, node).await;
    };
    let wanted = Wanted {
        from: args.at,
        length,
        reason: args.reason.as_deref().unwrap_or_default(),
        force: args.force,
    };
    let planned = node.plan_maintenance(wanted).await?;
    if !args.dry_run {
        node.book_maintenance(&planned.maintenance).await?;
    }
    args.output.print(&planned, || describe(args, &planned))
}

fn describe(args: &Args, planned: &PlannedMaintenance) -> String {
    let verb = if args.dry_run {
        "would be booked"
    } else {
        "booked"
    };
    let when = printable(&wording::maintenance(&planned.maintenance, clock::at));
    let mut lines = vec![
        format!("{}: {verb} for maintenance {when}", args.name),
        String::new(),
        orders::promises(&planned.shifts),
    ];
    lines.extend(planned.still_running.iter().map(|lease| {
        format!(
            "{} of {} runs there until {}, unless `glovebox end -n {} {} --reason maintenance` ends it.",
            lease.key,
            printable(&lease.owner),
            clock::at(lease.until),
            lease.key.namespace,
            lease.key.name
        )
    }));
    lines.join("\n")
}

async fn cancel(args: &Args, node: NodeClient<'_>) -> Result<()> {
    let chosen = node.maintenance_to_cancel(args.at).await?;
    if !args.dry_run {
        node.cancel_maintenance(&chosen).await?;
    }
    let verb = if args.dry_run {
        "would no longer be"
    } else {
        "no longer"
    };
    args.output.print(&json!({"cancelled": chosen}), || {
        let lines = chosen.iter().map(|maintenance| {
            let when = printable(&wording::maintenance(maintenance, clock::at));
            format!("{}: {verb} booked for maintenance {when}", args.name)
        });
        lines.collect::<Vec<_>>().join("\n")
    })
}
