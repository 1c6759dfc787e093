use kube::ResourceExt;

use super::output::Output;
use super::target::Target;
use super::{clock, refuse};
use crate::api::{Span, Time};
use crate::client::extend::{Extended, More, extend};
use crate::client::names::sandbox_name;
use crate::error::{Error, Result};
use crate::model::State;

/// Ask for more time, which is granted as far as it delays nobody
///
/// A partial grant exits 1. The rest stays asked for, behind those who wait; `--by 0s` withdraws it.
#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("end")))]
pub struct Args {
    /// The sandbox [default: your only one, or the only one that has started]
    name: Option<String>,
    /// A length such as 2h, which stands for --by, or a time such as 18:00, which stands for --until
    #[arg(group = "end", value_parser = more)]
    more: Option<More>,
    /// How much, counted from the end as granted so far
    #[arg(long, group = "end", value_name = "DURATION")]
    by: Option<Span>,
    /// The new end: 18:00, "tomorrow 9am" or RFC 3339, in your time zone
    #[arg(long, group = "end", value_name = "TIME", value_parser = clock::end)]
    until: Option<Time>,
    #[command(flatten)]
    output: Output,
}

fn more(text: &str) -> Result<More, String> {
    match (text.parse(), clock::end(text)) {
        (Ok(length), _) => Ok(More::By(length)),
        (_, Ok(time)) => Ok(More::Until(time)),
        (_, Err(why)) if text.contains(':') => Err(why),
        _ => Err("say how much more, as in 2h or 30m, or until when, as in 18:00".into()),
    }
}

pub async fn run(args: Args, target: &Target) -> Result<()> {
    let mut name = args.name;
    let asked = args
        .more
        .or(args.by.map(More::By))
        .or(args.until.map(More::Until));
    let more = asked.unwrap_or_else(|| {
        more(&name.take().unwrap_or_default()).unwrap_or_else(|why| refuse(why))
    });
    let name = name.map(|name| {
        sandbox_name(&name)
            .unwrap_or_else(|why| refuse(format!("{name:?} is no sandbox's name: {why}")))
    });
    let connection = target.connect().await?;
    let sandbox = connection.find(name.as_deref()).await?;
    let name = sandbox.name_any();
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
