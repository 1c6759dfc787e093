//! A sandbox's panics: those that are kept, and one that happens while somebody is inside.

use std::time::Duration;

use futures::TryStreamExt;
use kube::ResourceExt;
use tokio::time::sleep;

use super::enter::enterable;
use super::follow::Watched;
use super::{Connection, Event, Failure, logs};
use crate::api::{ObjectKey, Time};
use crate::error::Result;
use crate::guest::console;
use crate::k8s::deadline::with_timeout;
use crate::k8s::failure::status_code;
use crate::model::{Crash, CrashHistory, Granted, GuestState, Sandbox};
use crate::runtime::Reach;
use crate::runtime::crash_record::CrashRecord;
use crate::session::builds::{Build, Builds};
use crate::session::guest_session::{PANIC_PATIENCE, answers};
use crate::session::symbols;
use crate::session::transfer::Location;

/// A session that is shorter than this opens no log.
const FOLLOWING_DELAY: Duration = Duration::from_secs(2);

/// What is kept under a name, whose sandbox may have gone.
pub async fn kept(connection: &Connection, name: &str, owner: &str) -> Result<CrashHistory> {
    let record = CrashRecord {
        client: &connection.endpoint.client,
        sandbox: &connection.key(name),
        owner,
    };
    match with_timeout(format!("cannot read the crashes of {name}"), record.read()).await {
        // Its owner gets the right with the first crash, and a colleague never.
        Err(error) if status_code(&error) == Some(403) => Ok(CrashHistory::default()),
        read => read,
    }
}

/// With those on its console that are not kept yet, or not for this user.
pub async fn all(connection: &Connection, sandbox: &Sandbox) -> Result<CrashHistory> {
    let mut history = kept(connection, &sandbox.name_any(), &sandbox.spec.owner).await?;
    // What is kept of an ended lease's console has been looked through.
    let is_complete = sandbox.is_over() && history.count > 0;
    let Some(granted) = Granted::of(sandbox).ok().filter(|_| !is_complete) else {
        return Ok(history);
    };
    let read = async {
        logs::read(connection, sandbox, Reach::LongTail)
            .await?
            .try_concat()
            .await
    };
    match read.await {
        Ok(log) => _ = history.add(console::crashes_of(&granted, &log, Time::now())),
        Err(error) if history.count == 0 && status_code(&error) == Some(403) => return Err(error),
        Err(_) => {}
    }
    Ok(history)
}

/// Its oops with files and lines, from `vouched` or else from what was given to the sandbox before.
pub async fn with_lines(
    connection: &Connection,
    name: &str,
    crash: &Crash,
    vouched: &[Location],
) -> String {
    let vouched = vouched.iter().map(|location| Build {
        location: location.clone(),
        given_at: None,
        lease_id: None,
    });
    let builds: Vec<_> = vouched
        .chain(connection.builds(name).before(crash.at))
        .collect();
    let mut shell = None;
    if builds
        .iter()
        .any(|build| matches!(build.location, Location::Guest(_)))
    {
        match connection
            .get(name)
            .await
            .ok()
            .flatten()
            .filter(Sandbox::is_ready)
        {
            Some(sandbox) => shell = connection.shell(&sandbox).await.ok(),
            None => connection.tell(Event::BuildOutOfReach { name }),
        }
    }
    let symbolized = symbols::symbolize(crash, &builds, shell.as_ref()).await;
    for failure in &symbolized.failures {
        connection.tell(Event::NoLines(failure));
    }
    symbolized.oops
}

impl Connection {
    fn key(&self, name: &str) -> ObjectKey {
        ObjectKey {
            namespace: self.namespace.clone(),
            name: name.into(),
        }
    }

    pub(super) fn builds(&self, name: &str) -> Builds {
        Builds::of(
            &self.endpoint.dirs,
            &self.endpoint.identity,
            &self.key(name),
        )
    }

    /// Resolves when the boot that is running panics. A guest that is only silent, as in a debugger, has not.
    pub async fn until_panic(&self, sandbox: &Sandbox, mut watched: Watched) -> Failure {
        let words_of = |latest: &Option<Sandbox>| match latest.as_ref()?.state().guest()? {
            GuestState::Panicked(words) => Some(words.clone()),
            _ => None,
        };
        let by_the_controller = async {
            let latest = watched.wait_for(|latest| words_of(latest).is_some()).await;
            words_of(&*latest.ok()?)
        };
        let by_the_console = async {
            loop {
                sleep(FOLLOWING_DELAY).await;
                match self.follow_to_a_panic(sandbox).await {
                    Ok(Some(words)) => return words,
                    _ => sleep(15 * FOLLOWING_DELAY).await,
                }
            }
        };
        let words = tokio::select! {
            Some(words) = by_the_controller => words,
            words = by_the_console => words,
        };
        Failure::Crashed {
            name: sandbox.name_any(),
            words,
        }
    }

    /// `None` when the log ends.
    async fn follow_to_a_panic(&self, sandbox: &Sandbox) -> Result<Option<String>> {
        let granted = enterable(sandbox)?;
        let access = self.access(&granted);
        let mut chunks = access.logs(&granted, Reach::FollowTail).await?;
        let mut unread = Vec::new();
        while let Some(chunk) = chunks.try_next().await? {
            unread.extend(chunk);
            let whole_lines = unread
                .iter()
                .rposition(|&byte| byte == b'\n')
                .map_or(0, |end| end + 1);
            let lines: Vec<_> = unread
                .drain(..whole_lines.max(unread.len().saturating_sub(Reach::TAIL_BYTES)))
                .collect();
            // It may be an earlier boot's, or only printed there.
            if console::last_panic(&lines).is_some() {
                let tail = access
                    .logs(&granted, Reach::Tail)
                    .await?
                    .try_concat()
                    .await?;
                if let Some(words) = console::last_panic(&tail)
                    && !answers(&*access, &granted, PANIC_PATIENCE).await
                {
                    return Ok(Some(words));
                }
            }
        }
        Ok(None)
    }
}
