use std::io::IsTerminal;

use kube::ResourceExt;

use super::attach::{Parting, attach};
use super::events;
use super::target::Target;
use super::terminal::{interject, note};
use super::which::Which;
use crate::client::enter::console_closed;
use crate::client::follow::keep_warning;
use crate::error::Result;

/// Open a sandbox's serial console, which logs in by itself and works when SSH does not
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    which: Which,
    /// Pass Ctrl-] on too, as in gdb's `target remote | glovebox console --raw`; not for a terminal
    #[arg(long)]
    raw: bool,
}

pub async fn run(args: Args, target: &Target) -> Result<()> {
    let connection = target.connect().await?;
    let sandbox = connection.find(args.which.name.as_deref()).await?;
    let name = sandbox.name_any();
    let stream = connection.console(&sandbox).await?;
    note(format!(
        "{name}: on the console; Enter gives a prompt, and Ctrl-] leaves"
    ));
    let watched = connection.watch(&sandbox);
    let raw = args.raw && !std::io::stdin().is_terminal();
    let parting = tokio::select! {
        parting = attach(stream, raw) => parting?,
        error = connection.until_shut_out(&sandbox, watched.clone()) => return Err(error),
        never = keep_warning(watched.clone(), |alarm| interject(&events::alarm(alarm))) => never,
    };
    note("");
    match parting {
        Parting::Left => Ok(()),
        Parting::Closed => Err(console_closed(&watched, &name).into()),
    }
}
