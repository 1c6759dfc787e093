use kube::ResourceExt;

use super::clock;
use super::output::Output;
use super::target::Target;
use super::which::Which;
use crate::api::{Span, Time};
use crate::client::extend::{Extended, More, extend};
use crate::error::{Error, Result};
use crate::model::State;

/// Ask for more time, which is granted as far as it delays nobody
///
/// A partial grant exits 1. The rest stays asked for, behind those who wait; `--by 0s` withdraws it.
#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("end").required(true)))]
pub struct Args {
    #[command(flatten)]
    which: Which,
    /// How much, counted from the end as granted so far
    #[arg(long, group = "end", value_name = "DURATION")]
    by: Option<Span>,
    /// The new end: 18:00, "tomorrow 9am" or RFC 3339, in your time zone
    #[arg(long, group = "end", value_name = "TIME", value_parser = clock::end)]
    until: Option<Time>,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args, target: &Target) -> Result<()> {
    let connection = target.connect().await?;
    let sandbox = connection.find(args.which.name.as_deref()).await?;
    let name = sandbox.name_any();
    let more = args
        .until
        .map_or(More::By(args.by.unwrap_or_default()), More::Until);
    let Extended {
        sandbox,
        asked,
        granted,
    } = extend(&connection, &sandbox, more).await?;
    let state = match sandbox.state() {
        State::Running { grant, .. } => format!("ends at {}", clock::at_and_in(grant.expires_at)),
        state => format!(
            "will run for {}",
            state
                .booking()
                .map(|booking| booking.duration)
                .unwrap_or_default()
        ),
    };
    args.output.print(&sandbox, || format!("{name}: {state}"))?;
    if granted >= asked {
        return Ok(());
    }
    let why = sandbox
        .status()
        .shortfall
        .as_ref()
        .map_or("", |shortfall| &shortfall.message);
    let share = if granted > Span(0) {
        format!("only {granted}")
    } else {
        "none".into()
    };
    Err(Error::new(format!(
        "{name} got {share} of the {asked} asked for and {state}, because {why}"
    ))
    .hint(format!(
        "the rest is granted if room appears; `glovebox extend {name} --by 0s` withdraws it"
    )))
}
