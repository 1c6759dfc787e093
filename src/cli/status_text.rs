//! How a sandbox is doing, in the words that several commands share.

use kube::ResourceExt;
use tokio::sync::watch;

use super::clock::{at, at_and_in, localize};
use crate::api::{PROMISE_KEPT, Phase, READY, Sandbox, Time, reason};
use crate::error::{Error, Result};
use crate::host::download::fingerprint;
use crate::host::terminal::Progress;
use crate::model::Granted;
use crate::policy::life;
use crate::session::guest_session::GuestSession;
use crate::text::printable;

/// "alice" from "alice@example.com" or "oidc:Alice".
pub fn short_user_name(user: &str) -> String {
    let local_part = user
        .rsplit([':', '#', '/', '\\'])
        .next()
        .and_then(|name| name.split('@').next())
        .unwrap_or(user);
    let words: Vec<_> = local_part
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();
    let short = format!("{:.24}", words.join("-").to_lowercase());
    crate::cli::cluster::name(short.trim_end_matches('-'))
        .unwrap_or_else(|_| format!("box-{:.6}", fingerprint(user)))
}

/// One line. It names no span of time, so it changes only when the sandbox does.
pub fn headline(sandbox: &Sandbox) -> String {
    let status = sandbox.status.clone().unwrap_or_default();
    let message = localize(&printable(&status.message));
    let node = status
        .booking
        .map(|booking| booking.node)
        .unwrap_or_default();
    let until = status.expires_at.map(at).unwrap_or_default();
    match status.phase {
        None => "waiting for the controller".into(),
        Some(Phase::Queued) => match status.promised_start {
            Some(start) if status.reason == reason::NOT_BEFORE => {
                format!("{message}; starts at {}", at(start))
            }
            Some(start) if status.reason != reason::HAND_OVER => {
                format!("{message}; starts by {}", at(start))
            }
            _ => message,
        },
        Some(Phase::Starting) if message.is_empty() => format!("starting on {node}"),
        Some(Phase::Starting) => format!("starting on {node}: {message}"),
        Some(Phase::Running) if sandbox.is(READY) => format!("ready on {node} until {until}"),
        Some(Phase::Running) => format!("held on {node} until {until}, but not ready: {message}"),
        Some(Phase::Ending | Phase::Ended) => match &*status.reason {
            reason::REFUSED => format!("refused: {message}"),
            reason::START_FAILED => format!("failed to start: {message}"),
            _ => message,
        },
    }
}

/// "NAME: HEADLINE", with how far off a promised start is.
pub fn line(sandbox: &Sandbox) -> String {
    let name = sandbox.name_any();
    let headline = headline(sandbox);
    match sandbox
        .status
        .as_ref()
        .and_then(|status| status.promised_start)
    {
        Some(start) if headline.ends_with(&format!("starts by {}", at(start))) => {
            format!(
                "{name}: {headline} (in {}), perhaps sooner",
                (start - Time::now()).rounded()
            )
        }
        _ => format!("{name}: {headline}"),
    }
}

/// The grant of a sandbox that can be entered, or why it cannot.
pub fn enterable(sandbox: &Sandbox) -> Result<Granted<'_>> {
    match sandbox.phase() {
        Some(Phase::Starting | Phase::Running) => Granted::of(sandbox),
        None | Some(Phase::Queued) => {
            Err(Error::new(line(sandbox)).hint("it has no guest until it starts"))
        }
        Some(Phase::Ending | Phase::Ended) => Err(over(sandbox)),
    }
}

pub fn over(sandbox: &Sandbox) -> Error {
    let name = sandbox.name_any();
    let has_console = sandbox
        .status
        .as_ref()
        .is_some_and(|status| status.booted_at.is_some())
        && !sandbox.is_deleted();
    let console = if has_console {
        format!("`glovebox logs {name}` has the last of its console; ")
    } else {
        String::new()
    };
    Error::new(line(sandbox)).hint(format!("{console}`glovebox create {name}` makes a new one"))
}

pub fn deleted(name: &str) -> Error {
    Error::new(format!("{name} was deleted"))
}

/// Tells of each step until the clock has started or the kernel has panicked, and fails if the sandbox ends first.
pub async fn wait_until_running(
    mut watched: watch::Receiver<Option<Sandbox>>,
    name: &str,
) -> Result<Sandbox> {
    let mut progress = Progress::default();
    let mut told = String::new();
    let mut told_of_delay = None;
    loop {
        let sandbox = watched
            .borrow_and_update()
            .clone()
            .ok_or_else(|| deleted(name))?;
        match sandbox.phase() {
            Some(Phase::Running) => return Ok(sandbox),
            Some(Phase::Starting) if sandbox.ready_reason() == reason::PANICKED => {
                return Ok(sandbox);
            }
            Some(Phase::Ending | Phase::Ended) => return Err(over(&sandbox)),
            None | Some(Phase::Queued | Phase::Starting) => {}
        }
        let delay = sandbox
            .condition(PROMISE_KEPT)
            .map(|condition| condition.message.clone());
        if let Some(why) =
            delay.filter(|why| told_of_delay.replace(why.clone()).as_ref() != Some(why))
        {
            progress.step(format!("{name}: {}", localize(&printable(&why))));
        }
        if sandbox.phase().is_some() && std::mem::replace(&mut told, headline(&sandbox)) != told {
            progress.step(line(&sandbox));
        }
        if tokio::time::timeout(std::time::Duration::from_secs(10), watched.changed())
            .await
            .is_err()
            && sandbox.phase().is_none()
        {
            progress.step(format!(
                "{name}: the controller has not answered; is `glovebox controller` running?"
            ));
        }
    }
}

/// Warns as the end nears, by our own clock, so that it needs no controller. Never returns.
pub async fn keep_warning(mut watched: watch::Receiver<Option<Sandbox>>, warn: fn(&str)) -> ! {
    let mut warned_of = None;
    let mut said_over = false;
    loop {
        let now = Time::now();
        let sandbox = watched.borrow_and_update().clone();
        if let Some((sandbox, Some(status))) =
            sandbox.as_ref().map(|sandbox| (sandbox, &sandbox.status))
        {
            let name = sandbox.name_any();
            let expiry = status.expires_at.unwrap_or_default();
            let due = life::due_warning(status, now)
                .filter(|_| status.phase == Some(Phase::Running))
                .map(|time| (expiry, time));
            if sandbox.is_over() && !std::mem::replace(&mut said_over, true) {
                warn(&format!("{}; shutting down", line(sandbox)));
            } else if due.is_some() && due != warned_of && now < expiry {
                warn(&format!(
                    "{name} ends at {}; `glovebox extend {name} --by 1h` asks for more",
                    at_and_in(expiry)
                ));
                warned_of = due;
            }
        }
        tokio::time::sleep(std::time::Duration::from_millis(250)).await;
    }
}

/// What the end of a lease cuts short has not failed of itself, and must not look as if it had.
pub async fn unless_it_ends<T>(
    session: &GuestSession<'_>,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let mut watched = session.watched.clone();
    let ends = async {
        let latest = watched
            .wait_for(|latest| latest.as_ref().is_none_or(Sandbox::is_over))
            .await;
        latest
            .ok()
            .and_then(|latest| latest.as_ref().map(over))
            .unwrap_or_else(|| deleted(session.name()))
    };
    tokio::select! {
        biased;
        error = ends => Err(error),
        outcome = work => outcome,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_user_name_gives_a_sandbox_name() {
        let users = [
            "Alice.Ng@Example.com",
            "oidc:bob",
            "https://login.example.com#carol",
            "CORP\\Dan",
        ];
        assert_eq!(
            users.map(short_user_name),
            ["alice-ng", "bob", "carol", "dan"]
        );
        let [one, other] = ["山田", "Ольга"].map(short_user_name);
        assert!(one != other && super::super::cluster::name(&one).is_ok());
    }

    proptest::proptest! {
        #![proptest_config(crate::parser_tests::seeded())]

        #[test]
        fn a_short_name_is_always_one_that_can_be_created(user in crate::parser_tests::text_with(&["@", ":", "#", "-", "A", "山"])) {
            assert!(super::super::cluster::name(&short_user_name(&user)).is_ok());
        }
    }
}
