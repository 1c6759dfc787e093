use kube::ResourceExt;

use super::clock;
use super::confirm::confirm;
use super::output::Output;
use super::target::Target;
use crate::client::delete;
use crate::client::names::sandbox_name;
use crate::error::{Error, Result};
use crate::model::wording::headline;
use crate::text::printable;

/// Give a sandbox back, destroying its guest and its root disk but not its workspace; or withdraw a request; or remove a record
///
/// An administrator who names a colleague's lease is asked first.
#[derive(clap::Args)]
pub struct Args {
    /// The sandbox [default: your only one]
    #[arg(value_parser = sandbox_name)]
    name: Option<String>,
    /// Return without waiting for the guest to go
    #[arg(long)]
    no_wait: bool,
    /// Do not ask, although it is a colleague's
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args, target: &Target) -> Result<()> {
    let connection = target.connect().await?;
    let sandbox = connection.find_exactly(args.name.as_deref()).await?;
    let name = sandbox.name_any();
    if !args.yes && delete::would_end_anothers_lease(&connection, &sandbox).await? {
        let stake = format!(
            "{name} belongs to {}, and is {}",
            printable(&sandbox.spec.owner),
            headline(&sandbox, clock::at)
        );
        if !confirm(&stake, "Delete it, and its root disk?")? {
            return Err(Error::new(format!("{name} is kept")));
        }
    }
    if args.no_wait {
        delete::delete(&connection, &sandbox).await?;
        args.output
            .print(&sandbox, || format!("{name}: being deleted"))
    } else {
        delete::delete_and_wait(&connection, &sandbox).await?;
        args.output.print(&sandbox, || format!("{name}: deleted"))
    }
}
