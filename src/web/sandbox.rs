//! A sandbox's page, the list of them, and what is done to one.

use axum::extract::Form;
use kube::ResourceExt;
use serde::Deserialize;
use serde_json::{Value, json};

use super::reply::Outcome;
use super::visit::{Page, Visit};
use super::{clock, screen};
use crate::api::{Booking, Phase, Span, Time};
use crate::client::extend::More;
use crate::client::restart::RestartRequest;
use crate::client::share::Sharing;
use crate::client::{self, Failure, cause_of};
use crate::error::{Context, Error};
use crate::model::ssh_key::parse_public_keys;
use crate::model::wording::{self, describe_gpus};
use crate::model::{EndReason, Experiment, GuestState, Sandbox, State, Use};
use crate::policy::forecast::Forecast;
use crate::policy::{set_up, terms};
use crate::session::ssh::HOST_SUFFIX;
use crate::text::count;

/// One word for how it is, and the class that colours it.
fn badge(sandbox: &Sandbox) -> Value {
    let (word, tone) = match sandbox.state() {
        State::New | State::Queued { .. } => ("Queued", "waiting"),
        _ if sandbox.has_panicked() => ("Panicked", "bad"),
        State::Starting { .. } => ("Starting", "waiting"),
        State::Running {
            guest: GuestState::Ready,
            ..
        } => ("Ready", "good"),
        State::Running {
            guest: GuestState::Off(_),
            ..
        } => ("Off", "bad"),
        State::Running { .. } => ("Not answering", "bad"),
        State::Ending { .. } => ("Ending", "quiet"),
        State::Ended { end, .. } => match end.reason {
            EndReason::Refused(_) => ("Refused", "bad"),
            EndReason::StartFailed(_) => ("Failed", "bad"),
            _ => ("Ended", "quiet"),
        },
    };
    json!({"word": word, "tone": tone})
}

pub fn summary(sandbox: &Sandbox) -> Value {
    json!({
        "name": sandbox.name_any(),
        "owner": sandbox.spec.owner,
        "badge": badge(sandbox),
        "headline": wording::headline(sandbox, clock::at),
        "gpus": sandbox.booking().map(|booking| describe_gpus(booking.gpus, &booking.model)),
    })
}

pub fn what_is_kept(booking: &Booking) -> String {
    match &booking.workspace {
        Some(workspace) if booking.keeps_root() => format!(
            "/workspace, the home and the root disk, on the workspace {}",
            workspace.name
        ),
        Some(workspace) => format!(
            "/workspace and the home, on the workspace {}; the root disk is not",
            workspace.name
        ),
        None => "nothing, since it has no workspace".into(),
    }
}

pub async fn list(visit: Visit) -> Page {
    let objects = visit.view.objects();
    let mut sandboxes = Vec::from_iter(objects.sandboxes.values());
    sandboxes.sort_by_key(|sandbox| {
        (
            sandbox.is_over(),
            !sandbox.admits(&visit.view.user),
            !sandbox.holds(),
        )
    });
    visit.page(
        "sandboxes",
        json!({"sandboxes": Vec::from_iter(sandboxes.into_iter().map(summary))}),
    )
}

/// The steps of its start, and how many of them it has behind it.
fn steps(sandbox: &Sandbox) -> Value {
    let reached = match sandbox.state() {
        State::New | State::Queued { .. } => 0,
        State::Starting { .. } if !sandbox.has_booted() => 1,
        State::Starting { .. } => 2,
        State::Running { grant, .. } if set_up::is_awaited(grant) => 3,
        State::Running { .. } => 4,
        State::Ending { .. } | State::Ended { .. } => return Value::Null,
    };
    json!({"names": ["Queue", "Disk", "Boot", "Set-up", "Running"], "reached": reached})
}

fn facts(sandbox: &Sandbox) -> Vec<Value> {
    let booking = sandbox.booking();
    let status = sandbox.status();
    let is_live = !sandbox.is_over();
    let activity = match sandbox.state().activity() {
        Use::Unknown => "unknown; the guest does not say".into(),
        Use::Busy => "busy".into(),
        Use::Idle {
            last_active,
            reclaim_at: None,
        } => format!("idle since {}", clock::at_and_in(last_active)),
        Use::Idle {
            last_active,
            reclaim_at: Some(time),
        } => {
            format!(
                "idle since {}, and reclaimed at {} unless it is used",
                clock::at(last_active),
                clock::at_and_in(time)
            )
        }
    };
    let size = |booking: &Booking| {
        format!(
            "{}, {}, {}",
            describe_gpus(booking.gpus, &booking.model),
            count(booking.cpus, "CPU"),
            booking.memory
        )
    };
    let facts = [
        ("Owner", Some(sandbox.spec.owner.clone())),
        ("Size", booking.map(size)),
        ("Node", booking.map(|booking| booking.node.clone())),
        ("Cards", booking.map(|booking| booking.cards.join(", "))),
        ("Image", booking.map(|booking| booking.image.to_string())),
        ("Tools", Some(sandbox.spec.tools.join(", "))),
        ("Lease", booking.map(|booking| booking.duration.to_string())),
        (
            "More time",
            status
                .shortfall
                .as_ref()
                .filter(|_| is_live)
                .map(|shortfall| format!("asked for, but {}", shortfall.message)),
        ),
        (
            "Ends early",
            status
                .end_request
                .as_ref()
                .filter(|_| is_live)
                .map(|request| wording::end_request(request, clock::at)),
        ),
        ("Activity", sandbox.is_running().then_some(activity)),
        ("Kept afterwards", booking.map(what_is_kept)),
        ("Start took", wording::start_times(sandbox, Time::now())),
        (
            "Moved",
            status
                .delay
                .as_ref()
                .map(|delay| wording::delay(delay, clock::at)),
        ),
    ];
    let told = facts
        .into_iter()
        .filter_map(|(label, fact)| Some((label, fact.filter(|fact| !fact.is_empty())?)));
    told.map(|(label, fact)| json!({"label": label, "text": fact}))
        .collect()
}

pub async fn page(visit: Visit) -> Page {
    let sandbox = &visit.sandbox().await?;
    let connection = visit.for_looking();
    let now = Time::now();
    let mut ahead = Vec::new();
    if let Some(pool) = terms::pool_of(sandbox, &connection.pools)
        .filter(|_| sandbox.phase() == Some(Phase::Queued))
    {
        let forecast = Forecast::new(
            pool,
            &connection.namespace,
            &connection.sandboxes().await?,
            now,
        );
        ahead.extend(
            forecast
                .ahead_of(sandbox)
                .into_iter()
                .rev()
                .take(8)
                .rev()
                .map(|entry| wording::occupant(entry, clock::at)),
        );
    }
    let time_left = match sandbox.state() {
        State::Running {
            grant, started_at, ..
        } => json!({
            "words": (grant.expires_at - now).max(Span(0)).rounded(),
            "until": clock::at(grant.expires_at),
            "seconds": (grant.expires_at - now).0.max(0),
            "of": (grant.expires_at - *started_at).0.max(1),
        }),
        _ => Value::Null,
    };
    let is_live = !sandbox.is_over();
    let has_guest = is_live && sandbox.holds();
    let may_enter = visit.may_enter(sandbox);
    let has_console = sandbox
        .booking()
        .is_some_and(|booking| booking.runtime.allows(Experiment::Console).is_ok());
    let values = json!({
        "sandbox": summary(sandbox),
        "uid": sandbox.uid(),
        "steps": steps(sandbox),
        "facts": facts(sandbox),
        "ahead": ahead,
        "time_left": time_left,
        "length": sandbox.booking().map(|booking| booking.duration),
        "kept": sandbox.booking().map(what_is_kept),
        "root_caveat": sandbox.booking().and_then(wording::root_disk_caveat),
        "collaborators": Vec::from_iter(sandbox.spec.collaborators.iter().map(|colleague| &colleague.name)),
        "is_own": sandbox.spec.owner == visit.view.user,
        "has_guest": has_guest,
        "has_panicked": sandbox.has_panicked(),
        "has_keys": !sandbox.spec.ssh_keys.is_empty(),
        "may_change": is_live && visit.may_change_what_is_of(&sandbox.spec.owner),
        "may_enter": has_guest && may_enter,
        "may_read_log": sandbox.has_booted() && may_enter,
        "may_repeat": !is_live && !sandbox.was_refused() && sandbox.spec.owner == visit.view.user && visit.view.rights.leases,
        "form": crate::host::process::unique_id(),
        "console": has_console.then(|| format!("stty rows {} cols {}", screen::ROWS, screen::COLUMNS)),
        "ssh": visit.command(vec!["glovebox".into(), "ssh".into(), visit.name.clone()]),
        "ssh_config": visit.command(vec!["glovebox".into(), "ssh-config".into()]),
        "editor": format!("vscode://vscode-remote/ssh-remote+{}{HOST_SUFFIX}/home/{}", visit.name, crate::guest::USER),
    });
    visit.page("sandbox", values)
}

impl Visit {
    /// As it is now, if it is still the one that the page has shown.
    async fn sandbox_to_change(&self, uid: &str) -> crate::error::Result<Sandbox> {
        let found = self.for_changing().get(&self.name).await?;
        Ok(found
            .filter(|sandbox| sandbox.uid().as_deref() == Some(uid))
            .ok_or_else(|| Failure::deleted(&self.name))?)
    }

    fn back(&self, message: impl Into<String>) -> Outcome {
        Ok(self.done(&format!("/sandboxes/{}", self.name), message))
    }
}

#[derive(Deserialize)]
pub struct Extension {
    uid: String,
    /// As the page has shown it, so that a second click asks for no more than the first.
    length: Span,
    by: String,
}

pub async fn extend(visit: Visit, Form(asked): Form<Extension>) -> Outcome {
    let by: Span = asked.by.parse().context("the length cannot be read")?;
    let sandbox = visit.sandbox_to_change(&asked.uid).await?;
    let granted = sandbox
        .booking()
        .map_or(asked.length, |booking| booking.duration);
    let more = More::By((asked.length + by - granted).max(Span(0)));
    let extended = client::extend::extend(&visit.for_changing(), &sandbox, more).await?;
    match &extended.sandbox.status().shortfall {
        Some(shortfall) if extended.granted < extended.asked => {
            let share = if extended.granted > Span(0) {
                format!("only {}", extended.granted)
            } else {
                "none".into()
            };
            let problem = format!("it got {share} of the {by}, because {}", shortfall.message);
            Err(Error::new(problem)
                .hint("the rest is granted if room appears")
                .into())
        }
        _ => visit.back(format!("Extended by {by}.")),
    }
}

#[derive(Deserialize)]
pub struct Share {
    uid: String,
    user: String,
    #[serde(default)]
    keys: String,
    /// A field called `remove` would hide that method of its form from the script.
    stop: Option<String>,
}

pub async fn share(visit: Visit, Form(asked): Form<Share>) -> Outcome {
    let connection = visit.for_changing();
    let sandbox = visit.sandbox_to_change(&asked.uid).await?;
    let user = asked.user.trim();
    let colleague = client::share::look_up(&connection, user).await?;
    if asked.stop.is_none() && !colleague.lookalikes.is_empty() {
        return Err(Error::from(Failure::UnknownUser {
            user: user.into(),
            lookalikes: colleague.lookalikes,
        })
        .into());
    }
    let keys = match asked.keys.trim() {
        "" => colleague.keys,
        text => parse_public_keys(text).context("their SSH keys cannot be used")?,
    };
    let change = if asked.stop.is_some() {
        Sharing::Remove
    } else {
        Sharing::Add(&keys)
    };
    let shared = client::share::share(&connection, &sandbox, user, change).await?;
    let command = visit.command(
        ["glovebox", "share", user, "--in", &visit.name]
            .map(Into::into)
            .into(),
    );
    let has_console = sandbox
        .booking()
        .is_none_or(|booking| booking.runtime.capabilities().has_console);
    let without_ssh = match has_console {
        true => format!("{user} has the console, but not SSH"),
        false => format!("{user} cannot get in yet"),
    };
    visit.back(match (change, shared.guest_failure.map(|error| cause_of(&error, clock::at))) {
        (Sharing::Remove, None) => format!("It is no longer shared with {user}."),
        (Sharing::Remove, Some(why)) => format!("It is no longer shared with {user}, who cannot connect again. A session that they opened through virtctl lasts until a restart, since {why}."),
        (Sharing::Add([]) | Sharing::ConsoleOnly, _) => format!("{without_ssh}. For SSH, share it again with their key."),
        (Sharing::Add(_), None) => format!("It is shared with {user}."),
        (Sharing::Add(_), Some(why)) => format!("{without_ssh}, since {why}. To add their keys, run: {command}"),
    })
}

#[derive(Deserialize)]
pub struct Restart {
    uid: String,
    hard: Option<String>,
}

pub async fn restart(visit: Visit, Form(asked): Form<Restart>) -> Outcome {
    let request = RestartRequest {
        hard: asked.hard.is_some(),
        wait: false,
    };
    client::restart::restart(
        &visit.for_changing(),
        &visit.sandbox_to_change(&asked.uid).await?,
        request,
    )
    .await?;
    visit.back(
        ["It is restarting".to_owned()]
            .into_iter()
            .chain(visit.notes.take())
            .collect::<Vec<_>>()
            .join("; ")
            + ".",
    )
}

#[derive(Deserialize)]
pub struct End {
    uid: String,
    reason: Option<String>,
}

pub async fn end(visit: Visit, Form(asked): Form<End>) -> Outcome {
    let connection = visit.for_changing();
    let sandbox = visit.sandbox_to_change(&asked.uid).await?;
    if !sandbox.is_over() {
        let reason = asked
            .reason
            .as_deref()
            .map(str::trim)
            .filter(|reason| !reason.is_empty());
        client::end::plan(&connection, &sandbox, None, reason)
            .await?
            .carry_out(&connection)
            .await?;
    }
    visit.back("")
}
