use kube::ResourceExt;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use serde_json::json;

use super::cluster::{Cluster, sandbox_name};
use super::confirm::confirm;
use super::story;
use super::target::Target;
use crate::api::patience::ask;
use crate::api::{DELETED_BY_ANNOTATION, Phase, READY, Sandbox, Span, reason};
use crate::error::{Error, Result};
use crate::host::terminal::{Progress, print_line};
use crate::runtime::children::unless_404;
use crate::text::printable;

/// How long past the shutdown grace to wait before saying that something is wrong.
const PATIENCE: Span = Span(45);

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
}

pub async fn run(args: Args, target: &Target) -> Result<()> {
    let cluster = Cluster::connect(target).await?;
    let sandbox = cluster.find_exactly(args.name.as_deref()).await?;
    if !sandbox.is_over() && !sandbox.is_deleted() {
        let user = cluster.user().await?;
        if user != sandbox.spec.owner && !args.yes {
            ask_first(&cluster, &sandbox).await?;
        }
    }
    delete(&cluster, &sandbox, !args.no_wait).await?;
    print_line(format!(
        "{}: {}",
        sandbox.name_any(),
        if args.no_wait {
            "being deleted"
        } else {
            "deleted"
        }
    ));
    Ok(())
}

async fn ask_first(cluster: &Cluster, sandbox: &Sandbox) -> Result<()> {
    let name = sandbox.name_any();
    // Somebody who may not do it is told that, and is not asked.
    let trial = DeleteParams::default().dry_run();
    ask(
        format!("cannot delete {name}"),
        cluster.api().delete(&name, &trial),
    )
    .await?;
    let stake = format!(
        "{name} belongs to {}, and is {}",
        printable(&sandbox.spec.owner),
        story::headline(sandbox)
    );
    if confirm(&stake, "Delete it, and its root disk?")? {
        Ok(())
    } else {
        Err(Error::new(format!("{name} is kept")))
    }
}

/// Kubernetes does not tell the controller who deleted an object.
async fn sign(cluster: &Cluster, sandbox: &Sandbox) -> Result<()> {
    let name = sandbox.name_any();
    let annotations = json!({DELETED_BY_ANNOTATION: cluster.user().await?});
    let patch =
        Patch::Merge(json!({"metadata": {"uid": sandbox.uid(), "annotations": annotations}}));
    let signing = async {
        unless_404(
            cluster
                .api()
                .patch(&name, &PatchParams::default(), &patch)
                .await,
        )
    };
    ask(format!("cannot delete {name}"), signing)
        .await
        .map(drop)
}

pub async fn delete(cluster: &Cluster, sandbox: &Sandbox, wait: bool) -> Result<()> {
    let name = sandbox.name_any();
    if !sandbox.is_over() && !sandbox.is_deleted() {
        sign(cluster, sandbox).await?;
    }
    let this_one = DeleteParams::default().preconditions(Preconditions {
        uid: sandbox.uid(),
        resource_version: None,
    });
    ask(format!("cannot delete {name}"), async {
        unless_404(cluster.api().delete(&name, &this_one).await)
    })
    .await?;
    if !wait {
        return Ok(());
    }
    let grace = sandbox
        .booking()
        .filter(|_| sandbox.phase().is_some_and(Phase::holds))
        .map(|booking| booking.shutdown_grace);
    let _progress = grace
        .map(|grace| Progress::new(format!("{name}: shutting down; this takes up to {grace}")));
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
    let why = ending.map_or("the controller has not removed it".into(), |ending| {
        ending.message
    });
    Err(
        Error::new(format!("{name} has not gone yet: {why}")).hint(format!(
            "the deletion stands; `glovebox show {name}` says how far it is"
        )),
    )
}
