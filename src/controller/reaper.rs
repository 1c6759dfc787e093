//! Ending overdue leases without the controller. It trusts `status.expiresAt` and nothing else.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::BoxFuture;
use kube::{Api, Client};

use super::ending;
use super::notify::Notifier;
use super::store::Store;
use crate::api::{Phase, Sandbox, SandboxPool, Span, Time};
use crate::error::{Context, Error, Result};
use crate::host::dirs::Dirs;
use crate::k8s::failure::is_stale;
use crate::k8s::listing::list_readable;
use crate::model::Lease;
use crate::policy::life;
use crate::runtime::Runtimes;

/// Covers the skew between its clock and the controller's.
pub const DEFAULT_MARGIN: Span = Span(2);
/// How long past its shutdown grace one run waits for a guest, before leaving it to the next.
const PATIENCE: Span = Span(10);

#[derive(Default)]
pub struct ReapReport {
    /// The sandboxes that it ended or found ending, as it last saw them.
    pub sandboxes: Vec<Arc<Sandbox>>,
    pub failures: Vec<Error>,
}

pub struct Reaper {
    store: Store,
    runtimes: Runtimes,
    margin: Span,
}

impl Reaper {
    /// The future delivers its notices, and resolves once the reaper is dropped and they are all out.
    pub fn new(
        client: &Client,
        local: Option<Dirs>,
        margin: Span,
    ) -> (Self, BoxFuture<'static, ()>) {
        let (notifier, deliveries) = Notifier::new(client, Arc::default());
        let reaper = Self {
            store: Store::for_reaper(client.clone(), notifier),
            runtimes: Runtimes::new(client, local, None),
            margin,
        };
        (reaper, deliveries)
    }

    pub async fn sandboxes(&self) -> Result<Vec<Sandbox>> {
        list_readable(&Api::all(self.store.client.clone()))
            .await
            .context("cannot list the sandboxes")
    }

    /// Takes everything that is overdue, deleted or Ending one step on.
    pub async fn step(&self) -> Result<ReapReport> {
        let now = Time::now();
        let is_due = |sandbox: &Sandbox| {
            sandbox.is_deleted()
                || sandbox.phase() == Some(Phase::Ending)
                || life::end_if_due(sandbox, now, self.margin).is_some()
        };
        let due = self
            .sandboxes()
            .await?
            .into_iter()
            .filter(is_due)
            .map(Arc::new);
        let advance = async |sandbox: Arc<Sandbox>| {
            (
                ending::advance(
                    &self.store,
                    &self.runtimes,
                    None,
                    sandbox.clone(),
                    self.margin,
                )
                .await,
                sandbox,
            )
        };
        let mut report = ReapReport::default();
        for (outcome, before) in futures::stream::iter(due)
            .map(advance)
            .buffered(32)
            .collect::<Vec<_>>()
            .await
        {
            match outcome {
                Ok(after) => report.sandboxes.push(after),
                // Somebody extended it or is ending it too. The next step sees which.
                Err(error) if is_stale(&error) => report.sandboxes.push(before),
                Err(error) => report.failures.push(error),
            }
        }
        Ok(report)
    }

    /// Steps until every guest that was due at first has gone or has had its time. On a busy pool, some
    /// later one is always ending.
    pub async fn finish(&self) -> Result<ReapReport> {
        let mut finished = Vec::new();
        let mut due_at_first = None::<Vec<_>>;
        loop {
            let mut report = self.step().await?;
            let due_at_first = due_at_first.get_or_insert_with(|| {
                report
                    .sandboxes
                    .iter()
                    .map(|sandbox| sandbox.key())
                    .collect()
            });
            let worth_waiting_for = |sandbox: &Arc<Sandbox>| match &sandbox.status {
                _ if !due_at_first.contains(&sandbox.key()) => false,
                Some(status) if status.phase == Some(Phase::Ending) => {
                    Time::now() < life::kill_time(status) + PATIENCE
                }
                _ => sandbox.phase().is_some_and(Phase::holds),
            };
            if !report.sandboxes.iter().any(worth_waiting_for) {
                report.sandboxes.extend(finished);
                return Ok(report);
            }
            finished.extend(
                report
                    .sandboxes
                    .into_iter()
                    .filter(|sandbox| sandbox.phase() == Some(Phase::Ended)),
            );
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }

    /// A VM must go before its Secret and Role, so this waits a little for that.
    pub async fn sweep_until_gone(&self) -> Result<()> {
        let deadline = Time::now() + PATIENCE;
        while !self.sweep().await? && Time::now() < deadline {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        Ok(())
    }

    /// Returns whether everything that was left behind has gone.
    pub async fn sweep(&self) -> Result<bool> {
        let pools: Vec<SandboxPool> = list_readable(&Api::all(self.store.client.clone()))
            .await
            .context("cannot list the pools")?;
        let sandboxes = self.sandboxes().await?;
        let is_live = |lease: &Lease| {
            sandboxes
                .iter()
                .any(|sandbox| sandbox.key() == lease.key && ending::claims(sandbox, lease))
        };
        ending::sweep(
            &self.store,
            &self.runtimes,
            &ending::namespaces(sandboxes.iter(), pools.iter()),
            is_live,
            drop,
        )
        .await
    }
}
