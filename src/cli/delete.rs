use kube::ResourceExt;
use kube::api::{DeleteParams, Preconditions};

use super::cluster::{Cluster, sandbox_name};
use super::target::Target;
use crate::api::patience::ask;
use crate::api::{Phase, READY, Sandbox, Span, reason};
use crate::error::{Error, Result};
use crate::host::terminal::{Progress, print_line};
use crate::runtime::children::unless_404;

/// How long past the shutdown grace to wait before saying that something is wrong.
const PATIENCE: Span = Span(45);

/// Give a sandbox back, destroying its guest and its root disk but not its workspace; or withdraw a request; or remove a record
#[derive(clap::Args)]
pub struct Args {
    /// The sandbox [default: your only one]
    #[arg(value_parser = sandbox_name)]
    name: Option<String>,
    /// Return without waiting for the guest to go
    #[arg(long)]
    no_wait: bool,
}

pub async fn run(args: Args, target: &Target) -> Result<()> {
    let cluster = Cluster::connect(target).await?;
    let sandbox = cluster.find_exactly(args.name.as_deref()).await?;
    delete(&cluster, &sandbox, !args.no_wait).await?;
    print_line(format!("{}: {}", sandbox.name_any(), if args.no_wait { "being deleted" } else { "deleted" }));
    Ok(())
}

pub async fn delete(cluster: &Cluster, sandbox: &Sandbox, wait: bool) -> Result<()> {
    let name = sandbox.name_any();
    let this_one =
        DeleteParams::default().preconditions(Preconditions { uid: sandbox.uid(), resource_version: None });
    ask(format!("cannot delete {name}"), async { unless_404(cluster.api().delete(&name, &this_one).await) })
        .await?;
    if !wait {
        return Ok(());
    }
    let grace = sandbox
        .booking()
        .filter(|_| sandbox.phase().is_some_and(Phase::holds))
        .map(|booking| booking.shutdown_grace);
    let _progress =
        grace.map(|grace| Progress::new(format!("{name}: shutting down; this takes up to {grace}")));
    let mut watched = cluster.watch(sandbox);
    if tokio::time::timeout(
        (grace.unwrap_or_default() + PATIENCE).duration(),
        watched.wait_for(Option::is_none),
    )
    .await
    .is_ok()
    {
        return Ok(());
    }
    let ending = watched
        .borrow()
        .as_ref()
        .and_then(|latest| latest.condition(READY).cloned())
        .filter(|ready| ready.reason == reason::ENDING);
    let why = ending.map_or("the controller has not removed it".into(), |ending| ending.message);
    Err(Error::new(format!("{name} has not gone yet: {why}"))
        .hint(format!("the deletion stands; `glovebox show {name}` says how far it is")))
}
