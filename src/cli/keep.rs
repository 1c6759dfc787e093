use kube::ResourceExt;

use super::clock;
use super::output::Output;
use super::target::Target;
use super::terminal::note;
use super::which::Which;
use crate::api::{Span, Time};
use crate::client::keep::keep;
use crate::error::Result;
use crate::policy::activity;

/// Say that you still need a sandbox that looks idle
///
/// For that long it gets no idle notice and is not reclaimed. This does not extend its lease.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    which: Which,
    /// How long from now, such as 2h; 0s withdraws one that was asked for here
    #[arg(long = "for", value_name = "DURATION")]
    duration: Span,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args, target: &Target) -> Result<()> {
    let connection = target.connect().await?;
    let sandbox = connection.find(args.which.name.as_deref()).await?;
    let sandbox = keep(&connection, &sandbox, args.duration).await?;
    let name = sandbox.name_any();
    let until = activity::kept_until(&sandbox).filter(|&until| until > Time::now());
    args.output.print(&sandbox, || match until {
        Some(until) => format!(
            "{name}: not reclaimed as idle before {}",
            clock::at_and_in(until)
        ),
        None => format!("{name}: no longer kept"),
    })?;
    if let Some(end) = sandbox.expires_at().filter(|&end| Some(end) < until) {
        note(format!(
            "note: its lease still ends at {}; `glovebox extend {name} --by 1h` asks for more",
            clock::at(end)
        ));
    }
    Ok(())
}
