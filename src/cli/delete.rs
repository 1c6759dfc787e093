use kube::ResourceExt;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use serde_json::json;

use super::cluster::{Connection, sandbox_name};
use super::confirm::confirm;
use super::status_text;
use super::target::Target;
use crate::api::{DELETED_BY_ANNOTATION, Phase, READY, Sandbox, Span, reason};
use crate::error::{Error, Result};
use crate::host::terminal::{Progress, print_line};
use crate::k8s::deadline::with_timeout;
use crate::k8s::failure::unless_404;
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
    let connection = Connection::connect(target).await?;
    let sandbox = connection.find_exactly(args.name.as_deref()).await?;
    if !sandbox.is_over() && !sandbox.is_deleted() {
        let user = connection.user().await?;
        if user != sandbox.spec.owner && !args.yes {
            ask_first(&connection, &sandbox).await?;
        }
    }
    delete(&connection, &sandbox, !args.no_wait).await?;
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

async fn ask_first(connection: &Connection, sandbox: &Sandbox) -> Result<()> {
    let name = sandbox.name_any();
    // Somebody who may not do it is told that, and is not asked.
    let trial = DeleteParams::default().dry_run();
    with_timeout(
        format!("cannot delete {name}"),
        connection.api().delete(&name, &trial),
    )
    .await?;
    let stake = format!(
        "{name} belongs to {}, and is {}",
        printable(&sandbox.spec.owner),
        status_text::headline(sandbox)
    );
    if confirm(&stake, "Delete it, and its root disk?")? {
        Ok(())
    } else {
        Err(Error::new(format!("{name} is kept")))
    }
}

/// Kubernetes does not tell the controller who deleted an object.
async fn sign(connection: &Connection, sandbox: &Sandbox) -> Result<()> {
    let name = sandbox.name_any();
    let annotations = json!({DELETED_BY_ANNOTATION: connection.user().await?});
    let patch =
        Patch::Merge(json!({"metadata": {"uid": sandbox.uid(), "annotations": annotations}}));
    let signing = async {
        unless_404(
            connection
                .api()
                .patch(&name, &PatchParams::default(), &patch)
                .await,
        )
    };
    with_timeout(format!("cannot delete {name}"), signing)
        .await
        .map(drop)
}

pub async fn delete(connection: &Connection, sandbox: &Sandbox, wait: bool) -> Result<()> {
    let name = sandbox.name_any();
    if !sandbox.is_over() && !sandbox.is_deleted() {
        sign(connection, sandbox).await?;
    }
    let this_one = DeleteParams::default().preconditions(Preconditions {
        uid: sandbox.uid(),
        resource_version: None,
    });
    with_timeout(format!("cannot delete {name}"), async {
        unless_404(connection.api().delete(&name, &this_one).await)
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
    let mut watched = connection.watch(sandbox);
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
