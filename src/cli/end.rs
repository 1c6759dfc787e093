use kube::ResourceExt;
use serde_json::json;

use super::output::Output;
use super::target::Target;
use super::terminal::note;
use super::{clock, events, orders};
use crate::api::{Span, Time};
use crate::client::Connection;
use crate::client::end::{self, PlannedEnd};
use crate::client::names::sandbox_name;
use crate::error::Result;
use crate::model::Sandbox;
use crate::text::printable;

/// End a lease early, with its usual warnings, and keep its record
///
/// An administrator who ends a colleague's lease must give a reason, which its owner reads.
#[derive(clap::Args)]
pub struct Args {
    /// The sandbox [default: your only one]
    #[arg(value_parser = sandbox_name)]
    name: Option<String>,
    /// How long from now, such as 10m [default: at once, or 10m for a colleague's running lease]
    #[arg(long = "in", value_name = "DURATION")]
    notice: Option<Span>,
    /// Why, for its owner and the audit log
    #[arg(long, value_name = "TEXT", value_parser = orders::reason)]
    reason: Option<String>,
    /// Call off an end that has not come yet
    #[arg(long, conflicts_with_all = ["notice", "reason", "dry_run"])]
    cancel: bool,
    /// List who would start sooner, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args, target: &Target) -> Result<()> {
    let connection = target.connect().await?;
    let sandbox = connection.find_exactly(args.name.as_deref()).await?;
    if args.cancel {
        let kept = end::call_off(&connection, &sandbox).await?;
        if let Some(shortfall) = &kept.status().shortfall {
            note(format!(
                "note: it has not got all of its time back, because {}",
                printable(&shortfall.message)
            ));
        }
        return args.output.print(&kept, || events::line(&kept));
    }
    let planned = end::plan(&connection, &sandbox, args.notice, args.reason.as_deref()).await?;
    if args.dry_run {
        return rehearse(&connection, &sandbox, &planned, &args.output).await;
    }
    let ending = planned.carry_out(&connection).await?;
    args.output.print(&ending, || {
        if ending.is_over() {
            events::line(&ending)
        } else {
            let end = ending
                .expires_at()
                .map_or(planned.at, |expiry| expiry.min(planned.at));
            format!("{}: ends {}", ending.name_any(), when(end))
        }
    })
}

async fn rehearse(
    connection: &Connection,
    sandbox: &Sandbox,
    planned: &PlannedEnd<'_>,
    output: &Output,
) -> Result<()> {
    let shifts = planned.shifts(connection).await?;
    output.print(&json!({"at": planned.at, "shifts": shifts}), || {
        let moves = match &shifts {
            Some(shifts) => orders::shifts(shifts, ["EXPECTED", "THEN EXPECTED"], |start| start.expected),
            None => "Who would start sooner is not known, since you may not list every namespace's sandboxes.".into(),
        };
        format!("{}: would end {}\n\n{moves}", sandbox.name_any(), when(planned.at))
    })
}

fn when(time: Time) -> String {
    if time <= Time::now() {
        "now".into()
    } else {
        format!("at {}", clock::at_and_in(time))
    }
}
