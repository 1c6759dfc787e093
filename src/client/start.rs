//! Waiting for a request that has been sent.

use std::time::Duration;

use kube::ResourceExt;
use tokio::time::timeout;

use super::follow::{self, unless_it_ends};
use super::{Connection, Event, Failure};
use crate::error::{Context, Result};
use crate::model::Sandbox;
use crate::model::finding::Finding;
use crate::policy::terms;
use crate::session::check;

const ANSWER_PATIENCE: Duration = Duration::from_secs(5);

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
    let sandbox = connection.until_running(sandbox).await?;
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
    drop(session);
    Ok(Started { sandbox, findings })
}

/// Checks a sandbox from inside, as it is now.
pub async fn check(connection: &Connection, sandbox: &Sandbox) -> Result<Vec<Finding>> {
    let session = connection.enter(sandbox).await?;
    check::run(&session, terms::pool_of(sandbox, &connection.pools), false)
        .await
        .context("cannot look inside")
}
