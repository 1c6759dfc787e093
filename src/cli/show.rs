use kube::ResourceExt;

use super::clock::{self, at_and_in};
use super::events;
use super::output::{Output, table};
use super::target::Target;
use super::which::Which;
use crate::api::{Promotion, Time};
use crate::client::enter::enterable;
use crate::client::{Connection, crashes};
use crate::error::Result;
use crate::model::wording::{self, describe_gpus};
use crate::model::{Experiment, Sandbox, State, Use};
use crate::policy::forecast::Forecast;
use crate::policy::{activity, terms};
use crate::text::count;

/// Show a sandbox's state, its terms, what it waits for, its last crash and the ways in
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    which: Which,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args, target: &Target) -> Result<()> {
    let connection = target.connect().await?;
    let sandbox = connection.find(args.which.name.as_deref()).await?;
    if !args.output.is_for_people() {
        return args.output.print(&sandbox, String::new);
    }
    let (ahead, crashes) =
        tokio::try_join!(ahead(&connection, &sandbox), crashes(&connection, &sandbox))?;
    args.output.print(&sandbox, || {
        let rows = facts(&sandbox)
            .into_iter()
            .chain(labelled("Waits for", ahead))
            .chain(labelled("Last crash", crashes))
            .chain(ways_in(&connection, &sandbox));
        format!(
            "{}\n\n{}",
            events::line(&sandbox),
            table(rows.map(|(label, fact)| vec![label.into(), fact]))
        )
    })
}

fn facts(sandbox: &Sandbox) -> Vec<(&'static str, String)> {
    let mut facts = vec![("Owner", sandbox.spec.owner.clone())];
    let others = crate::text::listed(
        sandbox
            .spec
            .collaborators
            .iter()
            .map(|collaborator| &collaborator.name),
    );
    facts.extend((!others.is_empty()).then_some(("Shared with", others)));
    facts.extend(sandbox.phase().map(|phase| ("Phase", format!("{phase:?}"))));
    if let Some(booking) = sandbox.booking() {
        let size = booking.disk;
        let disk = match (
            wording::root_disk_caveat(booking),
            &sandbox.status().root_not_kept,
        ) {
            (Some(caveat), _) => caveat.into(),
            _ if booking.keeps_root() => format!("{size}, kept with the workspace"),
            (None, Some(why)) => format!("{size}, NOT kept after the lease: {why}"),
            (None, None) => format!("{size}, kept until the lease ends"),
        };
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
        (
            "Cards",
            sandbox
                .booking()
                .map(|booking| booking.cards.join(", "))
                .unwrap_or_default(),
        ),
        ("Template", spec.template.clone().unwrap_or_default()),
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
    facts.extend(progress(sandbox));
    facts.extend(orders(sandbox));
    facts.extend(idleness(sandbox));
    facts
}

fn progress(sandbox: &Sandbox) -> Vec<(&'static str, String)> {
    let state = sandbox.state();
    let status = sandbox.status();
    let mut facts = Vec::new();
    facts.extend(wording::start_times(sandbox, Time::now()).map(|times| ("Start took", times)));
    facts.extend(state.started_at().map(|time| ("Started", at_and_in(time))));
    facts.extend(match state {
        State::Starting { grant, .. } => Some(("Ends by", at_and_in(grant.expires_at))),
        State::Running { grant, .. } => Some(("Ends", at_and_in(grant.expires_at))),
        _ => state.end().map(|end| ("Ended", at_and_in(end.at))),
    });
    if let Some(asked) = sandbox.spec.lease.duration
        && let Some(shortfall) = &status.shortfall
        && status.end_request.is_none()
        && !sandbox.is_over()
    {
        facts.push(("Asked for", format!("{asked}, but {}", shortfall.message)));
    }
    facts.extend(
        status
            .delay
            .as_ref()
            .map(|delay| ("Moved", wording::delay(delay, clock::at))),
    );
    facts.extend(
        state
            .departure()
            .and_then(|departure| Some(("Ending", departure.waiting_for.clone()?))),
    );
    facts.extend(
        state
            .grant()
            .and_then(|grant| Some(("Host key", grant.host_key.clone()?))),
    );
    facts
}

fn orders(sandbox: &Sandbox) -> Vec<(&'static str, String)> {
    if sandbox.is_over() {
        return Vec::new();
    }
    let status = sandbox.status();
    let hours = sandbox
        .spec
        .lease
        .start_between
        .as_ref()
        .filter(|_| !sandbox.holds());
    let promotion = |promotion: &Promotion| {
        let by = promotion.by.as_deref().unwrap_or("an administrator");
        format!("by {by}{}", wording::because(&promotion.reason))
    };
    let maintenance = |maintenance| {
        format!(
            "its node is booked {}",
            wording::maintenance(maintenance, clock::at)
        )
    };
    let facts = [
        ("Starts within", hours.map(ToString::to_string)),
        ("Put first", status.promotion.as_ref().map(promotion)),
        (
            "Ends early",
            status
                .end_request
                .as_ref()
                .map(|request| wording::end_request(request, clock::at)),
        ),
        ("Maintenance", status.maintenance.as_ref().map(maintenance)),
    ];
    facts
        .into_iter()
        .filter_map(|(label, fact)| Some((label, fact?)))
        .collect()
}

fn idleness(sandbox: &Sandbox) -> Vec<(&'static str, String)> {
    let State::Running { grant, .. } = sandbox.state() else {
        return Vec::new();
    };
    let state = grant.activity.state;
    let activity = match state {
        Use::Unknown => "unknown: the guest does not say".into(),
        Use::Busy => "busy".into(),
        Use::Idle { last_active, .. } => format!("idle since {}", at_and_in(last_active)),
    };
    let reclaim = |time| {
        let name = sandbox.name_any();
        format!(
            "{}, unless you use it or run `glovebox keep {name} --for 2h`",
            at_and_in(time)
        )
    };
    let kept_until = activity::kept_until(sandbox).filter(|&time| time > Time::now());
    let waiting = activity::current_notice(grant)
        .filter(|notice| !notice.waiting.is_empty())
        .map(|notice| format!("at {}: {}", clock::at(notice.at), notice.waiting));
    let facts = [
        ("Activity", Some(activity)),
        ("Waiting", waiting),
        (
            "Reclaimed",
            state
                .reclaim_at()
                .filter(|_| kept_until.is_none())
                .map(reclaim),
        ),
        ("Kept until", kept_until.map(at_and_in)),
        ("Idle rule", grant.booking.idle.map(wording::idle_rule)),
        (
            "Extends",
            sandbox
                .spec
                .lease
                .auto_extend
                .then(|| "by itself, while it is busy and nobody waits".into()),
        ),
    ];
    facts
        .into_iter()
        .filter_map(|(label, fact)| Some((label, fact?)))
        .collect()
}

fn ways_in(connection: &Connection, sandbox: &Sandbox) -> Vec<(&'static str, String)> {
    let Ok(granted) = enterable(sandbox) else {
        return Vec::new();
    };
    let has_console = granted.booking.runtime.allows(Experiment::Console).is_ok();
    let ours = ["ssh"]
        .into_iter()
        .chain(has_console.then_some("console"))
        .map(|command| {
            format!(
                "{}{command} {}",
                super::target::program(),
                sandbox.name_any()
            )
        });
    let all = ours.chain(connection.access(&granted).other_ways_in(&sandbox.key()));
    labelled("Get in", all).collect()
}

fn labelled(
    label: &'static str,
    lines: impl IntoIterator<Item = String>,
) -> impl Iterator<Item = (&'static str, String)> {
    [label].into_iter().chain(std::iter::repeat("")).zip(lines)
}

async fn ahead(connection: &Connection, sandbox: &Sandbox) -> Result<Vec<String>> {
    const NAMED: usize = 8;
    let is_waiting = matches!(sandbox.state(), State::Queued { .. });
    let Some(pool) = terms::pool_of(sandbox, &connection.pools).filter(|_| is_waiting) else {
        return Ok(Vec::new());
    };
    let forecast = Forecast::new(
        pool,
        &connection.namespace,
        &connection.sandboxes().await?,
        Time::now(),
    );
    let ahead = forecast.ahead_of(sandbox);
    let (earlier, last) = ahead.split_at(ahead.len().saturating_sub(NAMED));
    let unnamed = (!earlier.is_empty())
        .then(|| format!("{}, and then", count(earlier.len() as u64, "other lease")));
    Ok(unnamed
        .into_iter()
        .chain(last.iter().map(|entry| wording::occupant(entry, clock::at)))
        .collect())
}

async fn crashes(connection: &Connection, sandbox: &Sandbox) -> Result<Vec<String>> {
    let name = sandbox.name_any();
    let history = crashes::kept(connection, &name, &sandbox.spec.owner).await?;
    Ok(history.last().map_or(Vec::new(), |last| {
        vec![
            wording::crash(last, at_and_in),
            format!(
                "{} in all under this name; `glovebox logs {name} --crash` prints the oops",
                history.count
            ),
        ]
    }))
}
