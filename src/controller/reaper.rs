//! Ending overdue leases without the controller. It trusts `status.expiresAt` and nothing else, and needs no lock.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use kube::{Api, Client};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use super::ending::Ender;
use super::notify::Notifier;
use super::store::Store;
use super::sweep::{self, Swept};
use super::usage::UsageLog;
use crate::api::{Phase, SandboxPool, Span, Time};
use crate::error::{Context, Error, Result};
use crate::host::dirs::Dirs;
use crate::k8s::cache::Cache;
use crate::k8s::deadline::with_deadlines;
use crate::k8s::failure::{is_definite, is_stale};
use crate::k8s::listing::list_readable;
use crate::model::{Sandbox, State};
use crate::policy::life;
use crate::runtime::Runtimes;

/// Covers the skew between its clock and the controller's.
pub const DEFAULT_MARGIN: Span = Span(2);
/// How long past its shutdown grace one run waits for a guest, before leaving it to the next.
const PATIENCE: Span = Span(10);
const STEP_PERIOD: Duration = Duration::from_millis(500);
const FLUSH_PATIENCE: Duration = Duration::from_secs(10);
/// For one sandbox in one run, where a call fails in a way that may pass.
const RETRIES: u32 = 2;

#[derive(Default)]
pub struct ReapReport {
    /// The sandboxes that it ended or found ending, as it last saw them.
    pub sandboxes: Vec<Arc<Sandbox>>,
    pub failures: Vec<Error>,
}

pub struct Reaper {
    client: Client,
    sandboxes: Store<Sandbox>,
    runtimes: Runtimes,
    usage: UsageLog,
    margin: Span,
    notifier: Notifier,
    deliveries: JoinHandle<()>,
}

impl Reaper {
    pub fn new(client: Client, local: Option<Dirs>, margin: Span) -> Self {
        let client = with_deadlines(client);
        let (notifier, deliveries) = Notifier::start(&client, Arc::default());
        Self {
            sandboxes: Store::new(&client, &notifier, Cache::default()),
            runtimes: Runtimes::new(&client, local, None),
            usage: UsageLog::new(&client),
            client,
            margin,
            notifier,
            deliveries,
        }
    }

    /// Waits for its last notices to go out.
    pub async fn shut_down(self) {
        timeout(FLUSH_PATIENCE, self.sandboxes.resolve_doubts())
            .await
            .ok();
        self.notifier.close();
        timeout(FLUSH_PATIENCE, self.deliveries).await.ok();
    }

    /// One whole run: it ends what is due, and sweeps up.
    pub async fn run(&self) -> ReapReport {
        let mut report = self.each_due(|sandbox| self.finish(sandbox)).await;
        // A VM must go before its Secret and Role, so this waits a little for that.
        let deadline = Instant::now() + PATIENCE.duration();
        let mut swept = self.sweep().await;
        while swept.is_unfinished && Instant::now() < deadline {
            sleep(Duration::from_secs(1)).await;
            swept = self.sweep().await;
        }
        report.failures.extend(swept.failures);
        report
    }

    /// Takes everything that is overdue, deleted or Ending one step on.
    pub async fn step(&self) -> ReapReport {
        self.each_due(|sandbox| self.advance(sandbox)).await
    }

    pub async fn sandboxes(&self) -> Result<Vec<Arc<Sandbox>>> {
        let all = list_readable::<Sandbox>(&Api::all(self.client.clone()))
            .await
            .context("cannot list the sandboxes")?;
        all.iter()
            .for_each(|sandbox| self.sandboxes.catch_up(&sandbox.key(), Some(sandbox)));
        Ok(all.into_iter().map(Arc::new).collect())
    }

    pub async fn sweep(&self) -> Swept {
        let sweep = async {
            let pools = list_readable::<SandboxPool>(&Api::all(self.client.clone()))
                .await
                .context("cannot list the pools")?;
            let pools: Vec<_> = pools.into_iter().map(Arc::new).collect();
            let sandboxes = self.sandboxes().await?;
            Ok(sweep::sweep(
                self.ender(),
                &sweep::namespaces(&sandboxes, &pools),
                &sandboxes,
            )
            .await)
        };
        sweep.await.unwrap_or_else(|error| Swept {
            failures: vec![error],
            ..Swept::default()
        })
    }

    fn ender(&self) -> Ender<'_> {
        Ender {
            client: &self.client,
            sandboxes: &self.sandboxes,
            runtimes: &self.runtimes,
            usage: &self.usage,
            leader: None,
            margin: self.margin,
        }
    }

    fn is_due(&self, sandbox: &Sandbox) -> bool {
        sandbox.is_deleted() && sandbox.has_our_finalizer()
            || sandbox.phase() == Some(Phase::Ending)
            || life::end_if_due(sandbox, Time::now(), self.margin).is_some()
    }

    /// Side by side, so that one that hangs delays no other.
    async fn each_due<F: Future<Output = Result<Arc<Sandbox>>>>(
        &self,
        work: impl Fn(Arc<Sandbox>) -> F,
    ) -> ReapReport {
        let mut report = ReapReport::default();
        let all = self.sandboxes().await.unwrap_or_else(|error| {
            report.failures.push(error);
            Vec::new()
        });
        for outcome in join_all(
            all.into_iter()
                .filter(|sandbox| self.is_due(sandbox))
                .map(work),
        )
        .await
        {
            match outcome {
                Ok(sandbox) => report.sandboxes.push(sandbox),
                Err(error) => report.failures.push(error),
            }
        }
        report
    }

    async fn advance(&self, sandbox: Arc<Sandbox>) -> Result<Arc<Sandbox>> {
        match self.ender().advance(sandbox.clone()).await {
            // Somebody extended it or is ending it too. The next step sees which.
            Err(error) if is_stale(&error) => Ok(sandbox),
            outcome => outcome.context(format!("cannot end {}", sandbox.key())),
        }
    }

    /// Steps until its guest has gone or has had its time.
    async fn finish(&self, mut sandbox: Arc<Sandbox>) -> Result<Arc<Sandbox>> {
        let mut retries = 0..RETRIES;
        loop {
            match self.advance(sandbox.clone()).await {
                Ok(advanced) => sandbox = advanced,
                Err(error) if is_definite(&error) || retries.next().is_none() => return Err(error),
                Err(_) => {
                    sandbox = self
                        .sandboxes
                        .read(&sandbox.key())
                        .await?
                        .unwrap_or(sandbox);
                    continue;
                }
            }
            let has_had_its_time = match sandbox.state() {
                State::Ending { grant, end, .. } => {
                    Time::now() >= life::kill_time(grant, end) + PATIENCE
                }
                _ => false,
            };
            if has_had_its_time || !self.is_due(&sandbox) {
                return Ok(sandbox);
            }
            sleep(STEP_PERIOD).await;
            match self.sandboxes.read(&sandbox.key()).await? {
                Some(latest) => sandbox = latest,
                None => return Ok(sandbox),
            }
        }
    }
}
