//! The steps in their order, and those among them that are about the lease.
//!
//! A lease cannot be shortened, and nobody knows beforehand how long a driver takes to install. So the first
//! sandbox is given back when its steps are done, and it is a second, brief one that is left to expire.

mod clean_up;

use std::time::Instant;

use kube::ResourceExt;
use tempfile::TempDir;
use tokio::time::timeout;

use super::diagnosis;
use super::inside::Inside;
use super::step_log::StepLog;
use crate::api::{
    Driver, GpuRequest, Phase, SandboxPool, SandboxSpec, Size, Span, WorkspaceRequest,
};
use crate::client::create::Draft;
use crate::client::follow::latest;
use crate::client::{Connection, Event, Explanation, Failure, delete, extend};
use crate::error::{Context, Error, Result};
use crate::guest::keys::KeyPair;
use crate::host::{files, process};
use crate::model::finding::{Finding, Outcome};
use crate::model::wording::{describe_gpus, headline, utc};
use crate::model::{End, EndReason, Grant, Lease, Sandbox, State};
use crate::session::ssh::{Offer, Shell};

const LEASE: Span = Span::hours(1);
const BRIEF_LEASE: Span = Span(5);
const EXTENSION: Span = Span::minutes(1);
/// A lease that ends later than this was not ended by a controller that is well.
const PUNCTUAL: Span = Span(5);
/// For the steps that involve no boot and no download.
const QUICK_STEP: Span = Span::minutes(2);
const KEY_FILE: &str = "key";

pub struct Trial<'a> {
    connection: &'a Connection,
    pool: &'a SandboxPool,
    pub name: String,
    spec: SandboxSpec,
    /// Holds a key of the trial's own, which asks for no passphrase and no touch.
    key_dir: TempDir,
    patience: Span,
    pub step_log: StepLog,
    /// Each sandbox that was made, as it was last seen.
    pub sandboxes: Vec<Sandbox>,
}

impl<'a> Trial<'a> {
    pub fn new(
        connection: &'a Connection,
        pool: &'a SandboxPool,
        mut spec: SandboxSpec,
        patience: Option<Span>,
        step_log: StepLog,
    ) -> Result<Self> {
        process::require("ssh", "openssh-client")?;
        let name = format!("verify-{:.8}", process::unique_id());
        let key_dir = tempfile::tempdir().context("cannot make a temporary directory")?;
        let key = KeyPair::generate()?;
        files::replace(&key_dir.path().join(KEY_FILE), key.private)?;
        spec.ssh_keys = vec![key.public];
        let longest = pool.spec.lease.max;
        spec.lease.duration = Some(if longest > EXTENSION {
            LEASE.min(longest - EXTENSION)
        } else {
            longest
        });
        if pool.status.as_ref().is_some_and(|status| status.workspaces) {
            spec.workspace = Some(WorkspaceRequest {
                name: name.clone(),
                size: Some(Size::gibibytes(1)),
                ..WorkspaceRequest::default()
            });
        }
        // With the minute, the controller has given its own verdict first.
        let patience = patience.unwrap_or(pool.spec.lease.start_allowance + Span::minutes(1));
        Ok(Self {
            connection,
            pool,
            name,
            spec,
            key_dir,
            patience,
            step_log,
            sandboxes: Vec::new(),
        })
    }

    /// Every step but the last. It stops at a failure that leaves nothing to try.
    pub async fn run(&mut self) {
        let Some(sandbox) = self.start().await else {
            return;
        };
        if self.try_inside(&sandbox).await.is_none() {
            return;
        }
        let connection = self.connection;
        self.note_status().await;
        let released = async {
            delete::delete_and_wait(connection, &sandbox).await?;
            Ok(Finding::pass("released", "given back early, and gone"))
        };
        if self
            .step("released", self.patience, released)
            .await
            .is_some()
        {
            let began = Instant::now();
            let expired = self.let_expire().await;
            self.conclude("expired", began, expired).await;
        }
    }

    async fn start(&mut self) -> Option<Sandbox> {
        let began = Instant::now();
        let granted = self.lease(self.name.clone(), self.spec.clone()).await;
        let granted = granted.map(|sandbox| {
            let booking = sandbox.booking().cloned().unwrap_or_default();
            Finding::pass(
                "granted",
                format!(
                    "{} on {}",
                    describe_gpus(booking.gpus, &booking.model),
                    booking.node
                ),
            )
        });
        self.conclude("granted", began, granted).await?;

        let connection = self.connection;
        let sandbox = self.sandboxes.last()?.clone();
        let booking = sandbox.booking()?;
        let disk = async {
            follow(connection, &sandbox, Sandbox::has_booted).await?;
            let size = if booking.persistent_root {
                format!(", on a disk of {}", booking.disk)
            } else {
                String::new()
            };
            Ok(Finding::pass("disk", format!("{}{size}", booking.image)))
        };
        self.step("disk", self.patience, disk).await?;

        let mut booted = None;
        let boot = async {
            let has_news =
                |latest: &Sandbox| latest.is_ready() || latest.has_panicked() || latest.is_off();
            let latest = follow(connection, &sandbox, has_news).await?;
            if !latest.is_ready() {
                return Err(Failure::Unwell(latest.into()).into());
            }
            booted = Some(latest);
            Ok(Finding::pass("boot", "its SSH port answers"))
        };
        self.step("boot", self.patience, boot).await?;
        booted
    }

    async fn try_inside(&mut self, sandbox: &Sandbox) -> Option<()> {
        let connection = self.connection;
        let quick = QUICK_STEP.min(self.patience);
        let offer = Offer {
            files: vec![self.key_dir.path().join(KEY_FILE)],
            exclusive: true,
        };
        let shell = connection
            .route(false)
            .and_then(|route| Shell::new(&route, &offer, &self.name));
        let inside = match shell.and_then(|shell| connection.enter_through(sandbox, shell)) {
            Ok(session) => Inside::new(session),
            Err(error) => return self.conclude("ssh", Instant::now(), Err(error)).await,
        };
        self.step("ssh", quick, inside.ssh()).await?;
        let typed = self.step("console", quick, inside.console()).await;
        self.step("logs", quick, inside.logs(typed.is_some())).await;
        self.step("workspace", quick, inside.workspace()).await;

        let mut checks = Vec::new();
        self.step("check", self.patience, inside.check(self.pool, &mut checks))
            .await;
        self.step("gpus", quick, async { Ok(inside.gpus(&checks)) })
            .await;
        self.step("api-server", quick, inside.api_server(&connection.endpoint))
            .await;
        self.step("extended", quick, extend(connection, sandbox))
            .await;
        self.step("restarted", self.patience, inside.restart())
            .await;
        Some(())
    }

    /// Submits a request, and waits for its turn however long that takes.
    async fn lease(&mut self, name: String, spec: SandboxSpec) -> Result<Sandbox> {
        let connection = self.connection;
        let sandbox = Draft::new(connection, &name, spec, &[])
            .await?
            .throwaway()
            .submit(connection)
            .await?;
        self.sandboxes.push(sandbox.clone());
        let seen = timeout(
            self.patience.min(Span(30)).duration(),
            follow(connection, &sandbox, |latest| latest.phase().is_some()),
        );
        let seen = seen.await.map_err(|_| {
            Error::new("the controller has not answered")
                .hint("check that its pods run, or run `glovebox local up`")
        })??;
        if seen.phase() == Some(Phase::Queued) {
            connection.tell(Event::WaitingItsTurn { name: &name });
        }
        let granted = follow(connection, &sandbox, |latest| Lease::of(latest).is_some()).await?;
        self.sandboxes.pop();
        self.sandboxes.push(granted.clone());
        Ok(granted)
    }

    async fn let_expire(&mut self) -> Result<Finding> {
        let mut spec = SandboxSpec {
            workspace: None,
            ..self.spec.clone()
        };
        spec.lease.duration = Some(BRIEF_LEASE);
        let counts = &self.pool.spec.limits.gpu_counts;
        if counts.is_empty() || counts.contains(&0) {
            spec.gpus = Some(GpuRequest {
                count: 0,
                model: None,
            });
        } else if self.pool.spec.runtime.capabilities().installs_drivers {
            spec.driver = Some(Driver {
                version: Some(Driver::NONE.into()),
                ..Driver::default()
            });
        }
        let sandbox = self.lease(format!("{}-brief", self.name), spec).await?;
        let ends = follow(self.connection, &sandbox, |latest| {
            latest.phase() == Some(Phase::Ended)
        });
        let patience = self.patience + self.patience;
        let ended = timeout(patience.duration(), ends).await;
        let ended = ended.map_err(|_| Error::new(format!("it has not ended in {patience}")))??;

        let State::Ended {
            grant: Some(Grant {
                expires_at: due, ..
            }),
            end:
                End {
                    at: end,
                    reason: EndReason::Expired,
                    ..
                },
        } = *ended.state()
        else {
            return Err(Failure::Unwell(ended.into()).into());
        };
        Ok(if end - due <= PUNCTUAL {
            Finding::pass(
                "expired",
                format!("a second lease, of {BRIEF_LEASE}, ended on time"),
            )
        } else {
            let cause = format!("a second lease, of {BRIEF_LEASE}, ended {} late", end - due);
            Finding::warn(
                "expired",
                cause,
                "read the controller's log; only the reaper ends leases that late",
            )
        })
    }

    /// `None` if it failed or could not be tried.
    async fn step(
        &mut self,
        name: &'static str,
        patience: Span,
        work: impl Future<Output = Result<Finding>>,
    ) -> Option<()> {
        let began = Instant::now();
        let meter = self.connection.observer.meter();
        let outcome = timeout(patience.duration(), work).await;
        drop(meter);
        let outcome = match outcome {
            Ok(outcome) => outcome,
            Err(_) => {
                self.note_status().await;
                Err(match self.sandboxes.last() {
                    Some(sandbox) => Failure::NotDoneInTime {
                        patience,
                        sandbox: sandbox.clone().into(),
                    }
                    .into(),
                    None => Error::new(format!("not done in {patience}")),
                })
            }
        };
        self.conclude(name, began, outcome).await
    }

    async fn conclude(
        &mut self,
        name: &'static str,
        began: Instant,
        outcome: Result<Finding>,
    ) -> Option<()> {
        let took = began.elapsed();
        let finding = match outcome {
            Ok(finding) => finding,
            Err(error) => {
                let Explanation { cause, next_step } = self.connection.observer.explain(&error);
                let fix = diagnosis::fix(
                    self.connection,
                    name,
                    next_step.as_deref(),
                    &self.name,
                    self.sandboxes.last(),
                )
                .await;
                Finding::fail(name, cause, fix)
            }
        };
        let is_done = matches!(finding.outcome, Outcome::Pass | Outcome::Warn);
        self.step_log.record(finding, Some(took));
        is_done.then_some(())
    }

    async fn note_status(&mut self) {
        for sandbox in &mut self.sandboxes {
            if let Ok(Some(latest)) = self.connection.get(&sandbox.name_any()).await {
                *sandbox = latest;
            }
        }
    }
}

/// Tells of each change until `is_there`, and fails if the sandbox ends first for a fault.
async fn follow(
    connection: &Connection,
    sandbox: &Sandbox,
    is_there: impl Fn(&Sandbox) -> bool,
) -> Result<Sandbox> {
    let mut watched = connection.watch(sandbox);
    let mut told = headline(sandbox, utc);
    loop {
        let latest = latest(&mut watched, &sandbox.name_any())?;
        if latest
            .state()
            .end()
            .is_some_and(|end| end.reason != EndReason::Expired)
        {
            return Err(Failure::Unwell(latest.into()).into());
        } else if is_there(&latest) {
            return Ok(latest);
        } else if std::mem::replace(&mut told, headline(&latest, utc)) != told {
            connection.tell(Event::Changed(&latest));
        }
        watched
            .changed()
            .await
            .context("cannot follow the sandbox")?;
    }
}

async fn extend(connection: &Connection, sandbox: &Sandbox) -> Result<Finding> {
    let before = sandbox
        .booking()
        .map(|booking| booking.duration)
        .unwrap_or_default();
    let extended = extend::ask_for(connection, sandbox, before + EXTENSION).await?;
    match &extended.status().shortfall {
        Some(shortfall) => Ok(Finding::skip(
            "extended",
            format!("there is no room, since {}", shortfall.message),
        )),
        None if extended.expires_at() == sandbox.expires_at().map(|end| end + EXTENSION) => {
            Ok(Finding::pass("extended", format!("by {EXTENSION}")))
        }
        None => Err(Error::caused(
            "it was granted, and yet its end has not moved by that",
            Failure::Unwell(extended.into()),
        )),
    }
}
