use kube::ResourceExt;

use super::clock::at_and_in;
use super::cluster::Connection;
use super::output::{self, Output, header, table};
use super::target::Target;
use crate::api::{Phase, READY, Sandbox};
use crate::error::Result;
use crate::host::terminal::note;
use crate::policy::describe_gpus;

/// List the namespace's sandboxes, with the records of those that have ended
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args, target: &Target) -> Result<()> {
    let connection = Connection::connect(target).await?;
    let mut sandboxes = connection.sandboxes().await?;
    sandboxes.sort_by_key(|sandbox| sandbox.phase() == Some(Phase::Ended));
    args.output.print(&output::list(&sandboxes), || {
        if sandboxes.is_empty() {
            note(format!(
                "no sandboxes in the namespace {}; `glovebox create` makes one",
                connection.namespace
            ));
            return String::new();
        }
        table(
            [header(&["NAME", "OWNER", "STATE", "GPUS", "NODE", "WHEN"])]
                .into_iter()
                .chain(sandboxes.iter().map(row)),
        )
    })
}

fn row(sandbox: &Sandbox) -> Vec<String> {
    let status = sandbox.status.clone().unwrap_or_default();
    let when = |verb: &str, time: Option<_>| {
        time.map_or("-".into(), |time| format!("{verb} {}", at_and_in(time)))
    };
    let (state, when) = match status.phase {
        None => ("New".into(), "-".into()),
        Some(Phase::Queued) if status.promised_start.is_none() => {
            (format!("Queued ({})", status.reason), "-".into())
        }
        Some(Phase::Queued) => ("Queued".into(), when("starts by", status.promised_start)),
        Some(Phase::Starting) => ("Starting".into(), when("ends by", status.expires_at)),
        Some(Phase::Running) => match sandbox.condition(READY).filter(|_| !sandbox.is(READY)) {
            Some(ready) => (
                format!("Running ({})", ready.reason),
                when("ends", status.expires_at),
            ),
            None => ("Running".into(), when("ends", status.expires_at)),
        },
        Some(phase) => (
            format!("{phase:?} ({})", status.reason),
            when("ended", status.ended_at),
        ),
    };
    let (gpus, node) = match status.booking {
        Some(booking) if booking.gpus == 0 => ("-".into(), booking.node),
        Some(booking) => (describe_gpus(booking.gpus, &booking.model), booking.node),
        None => (
            sandbox
                .spec
                .gpus
                .as_ref()
                .filter(|gpus| gpus.count > 0)
                .map_or("-".into(), |gpus| gpus.count.to_string()),
            "-".into(),
        ),
    };
    vec![
        sandbox.name_any(),
        sandbox.spec.owner.clone(),
        state,
        gpus,
        node,
        when,
    ]
}
