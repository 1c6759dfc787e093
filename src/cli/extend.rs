use std::time::Duration;

use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::cluster::{Connection, Which};
use super::output::Output;
use super::target::Target;
use super::{clock, status_text};
use crate::api::{Booking, LEASE_GRANTED, Phase, Sandbox, Span, Time};
use crate::error::{Error, Result};
use crate::k8s::deadline::with_timeout;
use crate::policy::terms;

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
    let connection = Connection::connect(target).await?;
    let sandbox = connection.find(args.which.name.as_deref()).await?;
    let name = sandbox.name_any();
    let granted = booking(&sandbox)?.duration;
    let wanted = granted
        + args
            .by
            .map_or_else(|| span_until(&sandbox, args.until.unwrap_or_default()), Ok)?;
    check_maximum(&connection, &sandbox, granted, wanted)?;

    let decided = ask_for(&connection, &sandbox, wanted).await?;
    let got = booking(&decided)?.duration;
    let state = match decided
        .expires_at()
        .filter(|_| decided.phase() == Some(Phase::Running))
    {
        Some(expiry) => format!("ends at {}", clock::at_and_in(expiry)),
        None => format!("will run for {got}"),
    };
    args.output.print(&decided, || format!("{name}: {state}"))?;
    if got >= wanted {
        return Ok(());
    }
    let why = decided
        .condition(LEASE_GRANTED)
        .map(|condition| &*condition.message)
        .unwrap_or_default();
    let share = if got > granted {
        format!("only {}", got - granted)
    } else {
        "none".into()
    };
    Err(Error::new(format!(
        "{name} got {share} of the {} asked for and {state}, because {why}",
        wanted - granted
    ))
    .hint(format!(
        "the rest is granted if room appears; `glovebox extend {name} --by 0s` withdraws it"
    )))
}

/// Asks for a lease of `wanted` in all, and returns the sandbox once the controller has decided.
pub async fn ask_for(connection: &Connection, sandbox: &Sandbox, wanted: Span) -> Result<Sandbox> {
    let name = sandbox.name_any();
    let patch = Patch::Merge(
        json!({"metadata": {"uid": sandbox.uid()}, "spec": {"lease": {"duration": wanted}}}),
    );
    let asked = with_timeout(
        format!("cannot extend {name}"),
        connection
            .api()
            .patch(&name, &PatchParams::default(), &patch),
    )
    .await?;
    let is_decided = |latest: &Option<Sandbox>| {
        latest.as_ref().is_none_or(|latest| {
            latest.is_over()
                || latest
                    .status
                    .as_ref()
                    .is_some_and(|status| status.observed_generation >= asked.metadata.generation)
        })
    };
    let mut watched = connection.watch(&asked);
    let Ok(Ok(decided)) =
        tokio::time::timeout(Duration::from_secs(12), watched.wait_for(is_decided)).await
    else {
        return Err(Error::new(format!(
            "the controller has not answered, so {name} is still {}",
            status_text::headline(sandbox)
        ))
        .hint("the request stands; ask an administrator whether the controller is running"));
    };
    decided.clone().ok_or_else(|| status_text::deleted(&name))
}

fn booking(sandbox: &Sandbox) -> Result<&Booking> {
    match sandbox.booking() {
        _ if sandbox.is_over() => Err(status_text::over(sandbox)),
        Some(booking) => Ok(booking),
        None => Err(Error::new(status_text::line(sandbox))
            .hint("it can be extended once it has a promised start")),
    }
}

fn span_until(sandbox: &Sandbox, until: Time) -> Result<Span> {
    let name = sandbox.name_any();
    match sandbox
        .expires_at()
        .filter(|_| sandbox.phase() == Some(Phase::Running))
    {
        Some(expiry) if until >= expiry => Ok(until - expiry),
        Some(expiry) => Err(Error::new(format!(
            "{name} already runs until {expiry}, which is after {until}"
        ))
        .hint(format!(
            "a lease is never shortened; `glovebox delete {name}` gives it back"
        ))),
        None => Err(Error::new(format!(
            "the clock of {name} has not started, so its end is not known"
        ))
        .hint("use --by")),
    }
}

fn check_maximum(
    connection: &Connection,
    sandbox: &Sandbox,
    granted: Span,
    wanted: Span,
) -> Result<()> {
    let Some(pool) = terms::pool_of(sandbox, &connection.pools)
        .filter(|pool| wanted > pool.spec.lease.max.max(granted))
    else {
        return Ok(());
    };
    let max = pool.spec.lease.max;
    Err(Error::new(format!("pool {} allows leases up to {max}, not {wanted}", pool.name_any())).hint(
        if granted < max {
            format!("the most you can add is `glovebox extend {} --by {}`", sandbox.name_any(), max - granted)
        } else {
            "this lease is as long as it can be; save your work, and book another with `glovebox create --at`"
                .into()
        },
    ))
}
