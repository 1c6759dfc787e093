//! Running one command in a sandbox, which may be made for it and boot a kernel first.

use std::path::PathBuf;

use tokio::time::sleep;

use super::create::Draft;
use super::follow::unless_it_ends;
use super::request::Request;
use super::{Connection, Event, Failure, delete, evidence, start};
use crate::api::{Kernel, Phase, Span};
use crate::error::{Error, Result};
use crate::host::process;
use crate::k8s::deadline::with_timeout;
use crate::model::{Sandbox, finding};
use crate::runtime::Restart;
use crate::session::guest_session::GuestSession;
use crate::session::job::{Job, JobEnd};
use crate::session::kernel::{self, BootOutcome, BootRequest};
use crate::session::transfer::Parcel;

pub struct Run {
    pub venue: Venue,
    pub boot: Option<BootRequest>,
    pub command: Vec<String>,
    /// To copy back from the command's directory.
    pub outputs: Vec<PathBuf>,
}

pub enum Venue {
    /// One of the user's, by its name. It is left running.
    Existing(String),
    /// It is destroyed afterwards.
    New(Box<NewSandbox>),
}

pub struct NewSandbox {
    pub request: Request,
    pub key_files: Vec<PathBuf>,
    /// How long a kernel that the spec names has until SSH must answer.
    pub boot_timeout: Span,
}

pub enum RunEnd {
    Exited(u8),
    Panicked,
    NeverBooted,
    Interrupted,
}

impl Run {
    /// `parcel` is copied into the command's directory. It tidies up also when `interruption` resolves.
    pub async fn run(
        &self,
        connection: &Connection,
        parcel: Parcel,
        interruption: impl Future<Output = ()>,
    ) -> Result<RunEnd> {
        let job = Job::new(&format!("run-{:.8}", process::unique_id()));
        let outcome = tokio::select! {
            biased;
            () = interruption => Ok(RunEnd::Interrupted),
            outcome = self.work(connection, parcel, &job) => outcome,
        };
        match (&self.venue, &outcome) {
            (Venue::New(_), Err(error))
                if matches!(error.find(), Some(Failure::OutputNotFetched { .. })) => {}
            (Venue::New(_), _) => {
                destroy(
                    connection,
                    &job.name,
                    matches!(outcome, Err(_) | Ok(RunEnd::NeverBooted)),
                )
                .await
            }
            (Venue::Existing(name), Ok(RunEnd::Interrupted)) => {
                interrupt(connection, name, &job).await
            }
            (Venue::Existing(_), _) => {}
        }
        outcome
    }

    fn keeps_the_guest(&self) -> bool {
        matches!(self.venue, Venue::Existing(_))
    }

    async fn work(&self, connection: &Connection, parcel: Parcel, job: &Job) -> Result<RunEnd> {
        let sandbox = match &self.venue {
            Venue::Existing(name) => reuse(connection, name).await?,
            Venue::New(new) => match lease(connection, &job.name, new).await {
                Err(error)
                    if new.request.asked.kernel.is_some()
                        && matches!(
                            error.find(),
                            Some(Failure::NeverBooted(_) | Failure::BootTimedOut(_))
                        ) =>
                {
                    connection.tell(Event::FailedForGood(&error));
                    return Ok(RunEnd::NeverBooted);
                }
                leased => leased?,
            },
        };
        let session = connection.enter(&sandbox).await?;
        unless_it_ends(&session, self.execute(connection, &session, parcel, job)).await
    }

    async fn execute(
        &self,
        connection: &Connection,
        session: &GuestSession<'_>,
        parcel: Parcel,
        job: &Job,
    ) -> Result<RunEnd> {
        let name = session.name();
        match &self.boot {
            None => session.until_set_up().await?,
            Some(request) => match kernel::boot(session, request).await? {
                BootOutcome::Booted { release, driver } => connection.tell(Event::Booted {
                    name,
                    release: &release,
                    driver: &driver,
                }),
                BootOutcome::NeverCameUp(error) => {
                    connection.tell(if self.keeps_the_guest() {
                        Event::Failed(&error)
                    } else {
                        Event::FailedForGood(&error)
                    });
                    return Ok(RunEnd::NeverBooted);
                }
            },
        }
        let end = match job.run(session, parcel, &self.command).await? {
            JobEnd::Status(status) => {
                let not_fetched = |error: Error| Failure::OutputNotFetched {
                    name: name.into(),
                    dir: job.dir.clone(),
                    cause: error.explain(),
                };
                job.fetch(session, &self.outputs)
                    .await
                    .map_err(not_fetched)?;
                RunEnd::Exited(status)
            }
            JobEnd::Panic(words) => {
                connection.tell(Event::FailedForGood(&session.panicked(&words).await));
                let latest = session.watched.borrow().clone();
                evidence::save_console(
                    connection,
                    latest.as_ref().unwrap_or(session.granted.sandbox),
                    &job.name,
                )
                .await;
                match self.recover(connection, session, job).await {
                    // The next step of a bisection needs the guest.
                    Err(error) if self.keeps_the_guest() => return Err(error),
                    Err(error) => connection.tell(Event::OutputLost(Some(&error))),
                    Ok(()) => {}
                }
                RunEnd::Panicked
            }
        };
        if self.keeps_the_guest() {
            job.clear_away(session).await.ok();
        }
        Ok(end)
    }

    /// Resets a guest that has panicked, and fetches what the command had written to its disk.
    async fn recover(
        &self,
        connection: &Connection,
        session: &GuestSession<'_>,
        job: &Job,
    ) -> Result<()> {
        if !self.keeps_the_guest() && self.outputs.is_empty() {
            return Ok(());
        }
        connection.tell(Event::Resetting {
            name: session.name(),
            has_crashed_before: false,
        });
        let restart = session.revive().await?;
        if session.granted.booking.persistent_root || restart == Restart::Reset {
            job.fetch(session, &self.outputs).await?;
        } else if !self.outputs.is_empty() {
            connection.tell(Event::OutputLost(None));
        }
        Ok(())
    }
}

async fn lease(connection: &Connection, name: &str, new: &NewSandbox) -> Result<Sandbox> {
    let mut request = new.request.clone();
    request.rest.owner = connection.user().await?;
    let spec = request.spec(connection, name, &[])?;
    let is_under_test = spec.kernel.as_ref().is_some_and(Kernel::is_external);
    let sandbox = Draft::new(connection, name, spec, &new.key_files)
        .await?
        .throwaway()
        .submit(connection)
        .await?;
    let mut watched = connection.watch(&sandbox);
    let stays_silent = async {
        watched
            .wait_for(|latest| latest.as_ref().is_some_and(Sandbox::has_booted))
            .await
            .map(drop)
            .ok();
        sleep(new.boot_timeout.duration()).await;
        watched
            .borrow()
            .as_ref()
            .is_some_and(|latest| latest.phase() == Some(Phase::Starting))
    };
    let started = tokio::select! {
        started = start::until_set_up(connection, &sandbox) => started?,
        true = stays_silent, if is_under_test => return Err(Failure::BootTimedOut(new.boot_timeout).into()),
    };
    finding::verdict(name, &started.findings).map(|()| started.sandbox)
}

/// An earlier step may have left it crashed.
async fn reuse(connection: &Connection, name: &str) -> Result<Sandbox> {
    let mut sandbox = connection.find(Some(name)).await?;
    if sandbox.phase() < Some(Phase::Running) {
        sandbox = connection.until_running(&sandbox).await?;
    }
    let session = connection.enter(&sandbox).await?;
    if !sandbox.is_ready() && session.has_panicked() {
        connection.tell(Event::Resetting {
            name,
            has_crashed_before: true,
        });
        session.revive().await?;
    }
    drop(session);
    Ok(sandbox)
}

async fn destroy(connection: &Connection, name: &str, has_failed: bool) {
    let destroy = async {
        let Some(sandbox) = connection.get(name).await? else {
            return Ok(());
        };
        if has_failed {
            evidence::save_console(connection, &sandbox, name).await;
        }
        delete::delete(connection, &sandbox).await
    };
    if let Err(error) = destroy.await {
        connection.tell(Event::Failed(&error.hint(format!(
            "run `glovebox delete {name}`, or its lease runs to its end"
        ))));
    }
}

async fn interrupt(connection: &Connection, name: &str, job: &Job) {
    let stop = async {
        let sandbox = connection.find(Some(name)).await?;
        job.clear_away(&connection.enter(&sandbox).await?).await
    };
    if let Err(error) = with_timeout(format!("the command may still run in {name}"), stop).await {
        connection.observer.warning(&error.explain());
    }
}
