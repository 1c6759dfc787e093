use kube::ResourceExt;

use super::attach::{Parting, attach};
use super::cluster::{Connection, Which};
use super::status_text;
use super::target::Target;
use crate::error::{Error, Result};
use crate::host::terminal::{interject, note};
use crate::k8s::deadline::with_timeout;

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
    let connection = Connection::connect(target).await?;
    let sandbox = connection.find(args.which.name.as_deref()).await?;
    let name = sandbox.name_any();
    let granted = status_text::enterable(&sandbox)?;
    let stream = with_timeout(
        format!("cannot open the console of {name}"),
        connection.access(&granted).console(&granted),
    )
    .await?;
    note(format!(
        "{name}: on the console; Enter gives a prompt, and Ctrl-] leaves"
    ));
    let watched = connection.watch(&sandbox);
    let parting = tokio::select! {
        parting = attach(stream, args.raw && !std::io::IsTerminal::is_terminal(&std::io::stdin())) => parting?,
        error = connection.until_shut_out(&sandbox, watched.clone()) => return Err(error),
        never = status_text::keep_warning(watched.clone(), interject) => never,
    };
    note("");
    match (parting, &*watched.borrow()) {
        (Parting::Left, _) => Ok(()),
        (Parting::Closed, None) => Err(status_text::deleted(&name)),
        (Parting::Closed, Some(latest)) if latest.is_over() => Err(status_text::over(latest)),
        (Parting::Closed, Some(_)) => Err(Error::new(
            "the console closed: the guest has stopped, or somebody else has opened it",
        )
        .hint(format!("`glovebox show {name}` says which"))),
    }
}
