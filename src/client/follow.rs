//! Following one sandbox as it changes.

use std::time::Duration;

use kube::ResourceExt;
use kube::runtime::watcher::Config;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::{Connection, Event, Failure};
use crate::api::{EndRequest, Phase, Time};
use crate::error::{Error, Result};
use crate::k8s::watch::{Update, follow};
use crate::model::wording::{self, utc};
use crate::model::{Sandbox, State};
use crate::policy::life;
use crate::session::guest_session::GuestSession;

/// After this long with no status, somebody should ask whether the controller runs.
const CONTROLLER_PATIENCE: Duration = Duration::from_secs(10);

/// A sandbox as it is now, and `None` once it is gone.
pub type Watched = watch::Receiver<Option<Sandbox>>;

/// What somebody who is working in a sandbox must know.
pub enum Alarm<'a> {
    EndingSoon {
        name: &'a str,
        at: Time,
        request: Option<&'a EndRequest>,
    },
    ShuttingDown(&'a Sandbox),
}

impl Connection {
    /// This very sandbox, and no later one of its name. It rides out a lost connection.
    pub fn watch(&self, sandbox: &Sandbox) -> Watched {
        let (sender, receiver) = watch::channel(Some(sandbox.clone()));
        let uid = sandbox.uid();
        let by_name = Config::default().fields(&format!("metadata.name={}", sandbox.name_any()));
        let listened_to = sender.clone();
        let report = move |update: Update<Sandbox>| {
            let latest = match update {
                Update::All(mut all) => all.pop(),
                Update::Put(sandbox) => Some(sandbox),
                Update::Remove(_) => None,
            };
            sender.send_replace(latest.filter(|latest| latest.uid() == uid));
        };
        let following = follow(self.api(), by_name, std::convert::identity, report);
        tokio::spawn(async move {
            tokio::select! {
                () = following => {}
                () = listened_to.closed() => {}
            }
        });
        receiver
    }

    /// Tells of each step until the clock has started or the kernel has panicked, and fails if the sandbox ends first.
    pub async fn until_running(&self, sandbox: &Sandbox) -> Result<Sandbox> {
        let name = &sandbox.name_any();
        let mut watched = self.watch(sandbox);
        let _meter = self.observer.meter();
        let mut told_headline = String::new();
        let mut told_delay = None;
        let mut told_of_silence = false;
        loop {
            let latest = latest(&mut watched, name)?;
            if latest.is_over() {
                return Err(Failure::over(&latest).into());
            } else if latest.phase() == Some(Phase::Running) || latest.has_panicked() {
                return Ok(latest);
            }
            if let Some(delay) = &latest.status().delay
                && told_delay.as_ref() != Some(delay)
            {
                self.tell(Event::Delayed { name, delay });
                told_delay = Some(delay.clone());
            }
            let headline = wording::headline(&latest, utc);
            if latest.phase().is_some() && headline != told_headline {
                self.tell(Event::Changed(&latest));
                told_headline = headline;
            }
            let is_silent = timeout(CONTROLLER_PATIENCE, watched.changed())
                .await
                .is_err();
            if is_silent && latest.phase().is_none() && !told_of_silence {
                self.tell(Event::ControllerSilent { name });
                told_of_silence = true;
            }
        }
    }

    /// Resolves when the user's access to a sandbox that was shared with them is taken away.
    pub async fn until_shut_out(&self, sandbox: &Sandbox, mut watched: Watched) -> Error {
        let is_shared_with = |sandbox: &Sandbox, user: &str| {
            sandbox
                .spec
                .collaborators
                .iter()
                .any(|collaborator| collaborator.name == user)
        };
        if !sandbox.spec.collaborators.is_empty()
            && let Ok(user) = self.user().await
            && is_shared_with(sandbox, &user)
            && watched
                .wait_for(|latest| {
                    latest
                        .as_ref()
                        .is_some_and(|latest| !is_shared_with(latest, &user))
                })
                .await
                .is_ok()
        {
            return Failure::ShutOut {
                name: sandbox.name_any(),
            }
            .into();
        }
        std::future::pending().await
    }
}

pub(super) fn latest(watched: &mut Watched, name: &str) -> Result<Sandbox, Failure> {
    watched
        .borrow_and_update()
        .clone()
        .ok_or_else(|| Failure::deleted(name))
}

/// Raises each alarm once, by our own clock, so that it needs no controller.
pub async fn keep_warning(watched: Watched, raise: impl Fn(Alarm)) -> ! {
    let mut warned_of = None;
    let mut said_over = false;
    loop {
        let now = Time::now();
        let latest = watched.borrow().clone();
        if let Some(sandbox) = &latest {
            if sandbox.is_over() && !said_over {
                raise(Alarm::ShuttingDown(sandbox));
                said_over = true;
            } else if let State::Running { grant, .. } = sandbox.state()
                && now < grant.expires_at
            {
                let request = sandbox
                    .status()
                    .end_request
                    .as_ref()
                    .filter(|request| request.at == grant.expires_at);
                let warning = life::due_warning(grant, now).or(request.map(|request| request.at));
                let due = warning.map(|warning| grant.expires_at..warning);
                if due.is_some() && due != warned_of {
                    raise(Alarm::EndingSoon {
                        name: &sandbox.name_any(),
                        at: grant.expires_at,
                        request,
                    });
                    warned_of = due;
                }
            }
        }
        sleep(Duration::from_millis(250)).await;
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
        let over = latest
            .ok()
            .and_then(|latest| latest.as_ref().map(Failure::over));
        over.unwrap_or_else(|| Failure::deleted(session.name()))
    };
    tokio::select! {
        biased;
        failure = ends => Err(failure.into()),
        outcome = work => outcome,
    }
}
