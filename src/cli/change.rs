use clap::builder::NonEmptyStringValueParser;
use kube::ResourceExt;

use super::confirm::confirm;
use super::output::Output;
use super::target::Target;
use super::terminal::note;
use super::{clock, events};
use crate::api::{Change, GpuRequest, Size, Span, Time};
use crate::client::change::{Proposal, propose};
use crate::client::names::sandbox_name;
use crate::error::{Error, Result};
use crate::model::Sandbox;

/// Give a request that waits another size, time or length
///
/// It shows the new promise first. If that is later than the old one, it asks before giving the old one up.
#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("terms").required(true).multiple(true)))]
pub struct Args {
    /// The sandbox [default: your only one that waits]
    #[arg(value_parser = sandbox_name)]
    name: Option<String>,
    /// How many GPUs
    #[arg(long, group = "terms", value_name = "N", value_parser = clap::value_parser!(u32).range(..=64))]
    gpus: Option<u32>,
    /// The GPU model: words of its name (h100), a PCI id or a resource name
    #[arg(long, group = "terms", value_parser = NonEmptyStringValueParser::new())]
    model: Option<String>,
    /// Virtual CPUs
    #[arg(long, group = "terms", value_name = "N", value_parser = clap::value_parser!(u32).range(1..=4096))]
    cpus: Option<u32>,
    /// Memory, such as 64Gi
    #[arg(long, group = "terms", value_name = "SIZE")]
    memory: Option<Size>,
    /// How long, such as 90m, 4h or 2d
    #[arg(long = "for", group = "terms", value_name = "DURATION")]
    duration: Option<Span>,
    /// The earliest start: now, 14:00, "tomorrow 9am" or RFC 3339, in your time zone
    #[arg(long, group = "terms", value_name = "TIME", value_parser = clock::now_or_future)]
    at: Option<Time>,
    /// Show the new promise, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Take a later promise without being asked
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    output: Output,
}

impl Args {
    fn change_of(&self, sandbox: &Sandbox) -> Change {
        let asked = sandbox.spec.gpus.as_ref();
        let present = sandbox
            .booking()
            .map(|booking| booking.gpus)
            .or(asked.map(|gpus| gpus.count));
        let gpus = (self.gpus.is_some() || self.model.is_some()).then(|| GpuRequest {
            count: self.gpus.unwrap_or(present.unwrap_or(1).max(1)),
            model: self.model.clone().or_else(|| asked?.model.clone()),
        });
        Change {
            gpus,
            cpus: self.cpus,
            memory: self.memory,
            duration: self.duration,
            not_before: self.at,
            ..Change::default()
        }
    }
}

pub async fn run(args: Args, target: &Target) -> Result<()> {
    let connection = target.connect().await?;
    let sandbox = connection.find_waiting(args.name.as_deref()).await?;
    let name = sandbox.name_any();
    let proposal = propose(&connection, &sandbox, args.change_of(&sandbox)).await?;
    let offer = describe(&proposal);
    if args.dry_run {
        return args.output.print(&proposal.preview, || offer);
    } else if !proposal.is_worse || args.yes {
        note(offer);
    } else if !confirm(&offer, "Give up the earlier start?")? {
        return Err(Error::new(format!("{name} stays as it was")));
    }
    let changed = proposal.carry_out(&connection).await?;
    args.output.print(&changed, || events::line(&changed))
}

fn describe(proposal: &Proposal) -> String {
    let terms = proposal
        .preview
        .booking()
        .map(events::summary)
        .unwrap_or_default();
    let start = match proposal.new_start {
        start if start <= Time::now() => "now".into(),
        start => format!("by {}", clock::at_and_in(start)),
    };
    let before = match proposal.old_start {
        Some(old) if old == proposal.new_start => ", as before".into(),
        Some(old) => format!(", instead of by {}", clock::at(old)),
        None => String::new(),
    };
    format!(
        "{}: with {terms}, it would start {start}{before}",
        proposal.preview.name_any()
    )
}
