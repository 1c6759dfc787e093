use kube::ResourceExt;

use super::clock::{at_and_in, localize};
use super::cluster::{Connection, Which};
use super::output::{Output, table};
use super::status_text;
use super::target::Target;
use crate::api::{LEASE_GRANTED, PROMISE_KEPT, Phase, READY, Sandbox, reason};
use crate::error::Result;
use crate::policy::describe_gpus;
use crate::text::count;

/// Show a sandbox's state, its terms and the ways in
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    which: Which,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args, target: &Target) -> Result<()> {
    let connection = Connection::connect(target).await?;
    let sandbox = connection.find(args.which.name.as_deref()).await?;
    args.output.print(&sandbox, || {
        let rows = facts(&sandbox)
            .into_iter()
            .chain(ways_in(&connection, &sandbox));
        format!(
            "{}\n\n{}",
            status_text::line(&sandbox),
            table(rows.map(|(label, fact)| vec![label.into(), fact]))
        )
    })
}

fn facts(sandbox: &Sandbox) -> Vec<(&'static str, String)> {
    let status = sandbox.status.clone().unwrap_or_default();
    let mut facts = vec![("Owner", sandbox.spec.owner.clone())];
    let others = crate::text::listed(
        sandbox
            .spec
            .collaborators
            .iter()
            .map(|collaborator| &collaborator.name),
    );
    facts.extend((!others.is_empty()).then_some(("Shared with", others)));
    facts.extend(status.phase.map(|phase| ("Phase", format!("{phase:?}"))));
    if let Some(booking) = &status.booking {
        let disk = crate::runtime::root_disk_caveat(booking).map_or(
            format!("{}, kept until the lease ends", booking.disk),
            Into::into,
        );
        facts.extend([
            (
                "Place",
                format!(
                    "node {}, pool {} ({:?})",
                    booking.node, booking.pool, booking.runtime
                ),
            ),
            (
                "Size",
                format!(
                    "{}, {}, {}",
                    describe_gpus(booking.gpus, &booking.model),
                    count(booking.cpus, "CPU"),
                    booking.memory
                ),
            ),
            ("Image", booking.image.to_string()),
            ("Root disk", disk),
            ("Lease", booking.duration.to_string()),
        ]);
    }
    let spec = &sandbox.spec;
    let kernel = spec.kernel.iter().flat_map(|kernel| {
        kernel
            .name
            .iter()
            .chain(&kernel.reference)
            .chain(&kernel.args)
    });
    let extras = [
        (
            "Workspace",
            spec.workspace
                .as_ref()
                .map(|workspace| workspace.name.clone())
                .unwrap_or_default(),
        ),
        ("Kernel", kernel.cloned().collect::<Vec<_>>().join(" ")),
        (
            "Driver",
            sandbox
                .booking()
                .and_then(|booking| booking.driver.clone()?.version)
                .unwrap_or_default(),
        ),
        ("Tools", spec.tools.join(", ")),
        ("Mounts", spec.mounts.join(", ")),
    ];
    facts.extend(extras.into_iter().filter(|(_, fact)| !fact.is_empty()));
    facts.extend(status.started_at.map(|time| ("Started", at_and_in(time))));
    match status.phase {
        Some(Phase::Starting) => {
            facts.extend(status.expires_at.map(|time| ("Ends by", at_and_in(time))))
        }
        Some(Phase::Running) => {
            facts.extend(status.expires_at.map(|time| ("Ends", at_and_in(time))))
        }
        _ => facts.extend(status.ended_at.map(|time| ("Ended", at_and_in(time)))),
    }
    let trouble = |condition| {
        sandbox
            .condition(condition)
            .filter(|found| found.status == "False" && !found.message.is_empty())
    };
    if let (Some(asked), Some(short), false) = (
        sandbox.spec.lease.duration,
        trouble(LEASE_GRANTED),
        sandbox.is_over(),
    ) {
        facts.push((
            "Asked for",
            format!("{asked}, but {}", localize(&short.message)),
        ));
    }
    facts.extend(trouble(PROMISE_KEPT).map(|moved| ("Moved", localize(&moved.message))));
    facts.extend(
        trouble(READY)
            .filter(|ready| ready.reason == reason::ENDING)
            .map(|ending| ("Ending", ending.message.clone())),
    );
    facts.extend(status.host_key.map(|key| ("Host key", key)));
    facts
}

fn ways_in(connection: &Connection, sandbox: &Sandbox) -> Vec<(&'static str, String)> {
    let Ok(granted) = status_text::enterable(sandbox) else {
        return Vec::new();
    };
    let has_console =
        crate::runtime::allows(granted.booking.runtime, crate::model::Experiment::Console).is_ok();
    let ours = ["ssh"]
        .into_iter()
        .chain(has_console.then_some("console"))
        .map(|command| format!("glovebox {command} {}", sandbox.name_any()));
    let all = ours.chain(connection.access(&granted).other_ways_in(&sandbox.key()));
    ["Get in"]
        .into_iter()
        .chain(std::iter::repeat(""))
        .zip(all)
        .collect()
}
