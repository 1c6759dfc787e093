use kube::ResourceExt;

use super::clock::{self, at_and_in};
use super::output::{self, Output, header, table};
use super::target::Target;
use super::terminal::note;
use crate::api::{Phase, Time};
use crate::error::Result;
use crate::model::wording::describe_gpus;
use crate::model::{GuestState, Place, Sandbox, State, Use};

/// List the namespace's sandboxes, with the records of those that have ended
#[derive(clap::Args)]
pub struct Args {
    /// Only those that you own or that are shared with you
    #[arg(long)]
    mine: bool,
    /// Only those in these states
    #[arg(
        long = "state",
        value_name = "STATES",
        value_delimiter = ',',
        ignore_case = true
    )]
    states: Vec<Phase>,
    /// Only those that run, ran or are booked on this node
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args, target: &Target) -> Result<()> {
    let connection = target.connect().await?;
    let mut sandboxes = connection.sandboxes().await?;
    let is_empty = sandboxes.is_empty();
    if is_empty {
        connection.check_served()?;
    }
    let user = if args.mine {
        Some(connection.user().await?)
    } else {
        None
    };
    sandboxes.retain(|sandbox| {
        let node = sandbox.booking().map(|booking| &booking.node);
        user.as_ref().is_none_or(|user| sandbox.admits(user))
            && (args.states.is_empty()
                || args
                    .states
                    .contains(&sandbox.phase().unwrap_or(Phase::Queued)))
            && (args.node.is_none() || args.node.as_ref() == node)
    });
    sandboxes.sort_by_key(|sandbox| sandbox.phase() == Some(Phase::Ended));
    args.output.print(&output::list(&sandboxes), || {
        if sandboxes.is_empty() && !is_empty {
            note("no sandbox is like that; `glovebox list` shows them all");
            return String::new();
        } else if is_empty {
            note(format!(
                "no sandboxes in the namespace {}; `glovebox create` makes one",
                connection.namespace
            ));
            return String::new();
        }
        table(
            [header(&[
                "NAME", "OWNER", "STATE", "GPUS", "NODE", "WHEN", "ACTIVITY",
            ])]
            .into_iter()
            .chain(sandboxes.iter().map(row)),
        )
    })
}

fn row(sandbox: &Sandbox) -> Vec<String> {
    let asked = sandbox.spec.gpus.as_ref().map_or(0, |gpus| gpus.count);
    let gpus = match sandbox.booking() {
        Some(booking) if booking.gpus > 0 => describe_gpus(booking.gpus, &booking.model),
        None if asked > 0 => asked.to_string(),
        _ => "-".into(),
    };
    let node = sandbox.booking().map_or("-", |booking| &booking.node);
    vec![
        sandbox.name_any(),
        sandbox.spec.owner.clone(),
        phase(sandbox.state()),
        gpus,
        node.into(),
        when(sandbox.state()),
        activity(sandbox.state()),
    ]
}

/// With a reason, where the phase alone would mislead.
fn phase(state: &State) -> String {
    let reason = match state {
        State::Queued {
            place: Place::Unplaced { .. },
            wait,
        } => Some(wait.reason.name()),
        State::Running { guest, .. } if *guest != GuestState::Ready => state.ready_reason(),
        _ => state.end().map(|end| end.reason.name()),
    };
    let phase = state
        .phase()
        .map_or("New".into(), |phase| format!("{phase:?}"));
    match reason {
        Some(reason) => format!("{phase} ({reason})"),
        None => phase,
    }
}

fn when(state: &State) -> String {
    match state {
        State::New
        | State::Queued {
            place: Place::Unplaced { .. },
            ..
        } => "-".into(),
        State::Queued {
            place: Place::Promised(booking),
            wait,
        } => match wait.guess_before(booking.from) {
            Some(expected) => format!(
                "starts about {}, by {}",
                clock::at(expected),
                clock::at(booking.from)
            ),
            None => format!("starts by {}", at_and_in(booking.from)),
        },
        State::Starting { grant, .. } => format!("ends by {}", at_and_in(grant.expires_at)),
        State::Running { grant, .. } => format!("ends {}", at_and_in(grant.expires_at)),
        State::Ending { end, .. } | State::Ended { end, .. } => {
            format!("ended {}", at_and_in(end.at))
        }
    }
}

fn activity(state: &State) -> String {
    match state.activity() {
        _ if state.phase() != Some(Phase::Running) => "-".into(),
        Use::Unknown => "unknown".into(),
        Use::Busy => "busy".into(),
        Use::Idle {
            last_active,
            reclaim_at,
        } => {
            let idle = format!("idle for {}", (Time::now() - last_active).rounded());
            match reclaim_at {
                Some(time) => format!("{idle}, reclaimed at {}", clock::at(time)),
                None => idle,
            }
        }
    }
}
