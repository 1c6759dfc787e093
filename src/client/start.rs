//! Waiting for a request that has been sent.

use std::time::Duration;

use kube::ResourceExt;
use tokio::time::timeout;

use super::follow::{self, Watched, unless_it_ends};
use super::{Connection, Event, Failure};
use crate::api::{Span, Time};
use crate::error::{Context, Result};
use crate::model::finding::Finding;
use crate::model::{GuestState, Sandbox};
use crate::policy::{set_up, terms};
use crate::session::check;

const ANSWER_PATIENCE: Duration = Duration::from_secs(5);
/// A shorter one changes no time that is shown.
const NOTICEABLE_SET_UP: Span = Span::minutes(1);
const SETTLING_PATIENCE: Duration = Duration::from_secs(10);

pub struct Started {
    pub sandbox: Sandbox,
    /// Of the check from inside. Empty if the guest could not be entered from here.
    pub findings: Vec<Finding>,
}

/// Waits a little for the controller's first answer, and fails if that ends it.
pub async fn until_answered(connection: &Connection, sandbox: &Sandbox) -> Result<Sandbox> {
    let mut watched = connection.watch(sandbox);
    let answered = watched.wait_for(|latest| {
        latest
            .as_ref()
            .is_none_or(|latest| latest.phase().is_some())
    });
    timeout(ANSWER_PATIENCE, answered).await.map(drop).ok();
    let latest = follow::latest(&mut watched, &sandbox.name_any())?;
    if latest.is_over() {
        Err(Failure::over(&latest).into())
    } else {
        Ok(latest)
    }
}

/// Waits until SSH answers and set-up has ended, and checks the guest.
pub async fn until_set_up(connection: &Connection, sandbox: &Sandbox) -> Result<Started> {
    let had_started = sandbox.is_running();
    let mut sandbox = connection.until_running(sandbox).await?;
    if had_started {
        sandbox = until_back(connection, sandbox).await?;
    }
    if !sandbox.is_ready() {
        return Err(Failure::NeverBooted(sandbox.into()).into());
    }
    let session = connection.enter(&sandbox).await?;
    let pool = terms::pool_of(&sandbox, &connection.pools);
    let findings = match unless_it_ends(&session, async {
        Ok(check::run(&session, pool, true).await)
    })
    .await?
    {
        Ok(findings) => {
            connection.tell(Event::Checked(&findings));
            findings
        }
        Err(error) if session.has_panicked() => return Err(error),
        // The key may be somebody else's, or need a passphrase.
        Err(cause) => {
            connection.tell(Event::SetUpNotFollowed {
                name: session.name(),
                cause: &cause,
            });
            Vec::new()
        }
    };
    let watched = session.watched.clone();
    drop(session);
    let sandbox = with_time_given_back(sandbox, watched).await;
    Ok(Started { sandbox, findings })
}

/// A guest that is silent in the middle of its lease is most likely rebooting.
async fn until_back(connection: &Connection, sandbox: Sandbox) -> Result<Sandbox> {
    let is_on_its_way = |sandbox: &Sandbox| {
        sandbox.is_running()
            && matches!(
                sandbox.state().guest(),
                Some(GuestState::Silent | GuestState::Pending(_))
            )
    };
    let Some(booking) = sandbox.booking().filter(|_| is_on_its_way(&sandbox)) else {
        return Ok(sandbox);
    };
    connection.tell(Event::Changed(&sandbox));
    let allowance = booking.start_allowance;
    let mut watched = connection.watch(&sandbox);
    let arrived = watched.wait_for(|latest| !latest.as_ref().is_some_and(is_on_its_way));
    if timeout(allowance.duration(), arrived)
        .await
        .map(drop)
        .is_err()
    {
        return Err(Failure::BootTimedOut(allowance).into());
    }
    connection
        .until_running(&follow::latest(&mut watched, &sandbox.name_any())?)
        .await
}

/// The controller hears of set-up's end some seconds after we have seen it.
async fn with_time_given_back(sandbox: Sandbox, mut watched: Watched) -> Sandbox {
    let is_owed = |sandbox: &Sandbox| sandbox.state().grant().is_some_and(set_up::is_awaited);
    let took = sandbox.state().started_at().map(|time| Time::now() - time);
    if is_owed(&sandbox) && took >= Some(NOTICEABLE_SET_UP) {
        let settled = watched.wait_for(|latest| !latest.as_ref().is_some_and(is_owed));
        timeout(SETTLING_PATIENCE, settled).await.map(drop).ok();
    }
    let latest = watched.borrow().clone();
    latest.filter(Sandbox::is_ready).unwrap_or(sandbox)
}

/// Checks a sandbox from inside, as it is now.
pub async fn check(connection: &Connection, sandbox: &Sandbox) -> Result<Vec<Finding>> {
    let session = connection.enter(sandbox).await?;
    check::run(&session, terms::pool_of(sandbox, &connection.pools), false)
        .await
        .context("cannot look inside")
}
