//! Keeping each pool's history. A row is written once its GPUs are free, so that no failure here holds any.

mod log;
mod week;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use jiff::civil::Date;
use kube::{Api, ResourceExt};

use super::ending::Ender;
use super::leader::Leader;
use super::workers::{Next, Trigger, Worker};
use crate::api::{Capacity, ObjectKey, Span, Time};
use crate::error::{Context, Result};
use crate::k8s::failure::{is_definite, status_code};
use crate::k8s::listing::list_readable;
use crate::model::{Sandbox, State, Status};
use crate::policy::usage::{self, day_of};

pub use log::UsageLog;
pub use week::{History, LastWeek};

/// How long a deleted sandbox keeps its name while the API server refuses its row outright.
const REFUSAL_PATIENCE: Span = Span::minutes(1);
/// The same while it fails in a way that may pass, as when a webhook is down.
const FAILURE_PATIENCE: Span = Span::minutes(15);

async fn append(ender: Ender<'_>, sandbox: &Sandbox) -> Result<()> {
    if sandbox.status().is_usage_recorded {
        return Ok(());
    }
    // Only a request that has lost its place does not say which pool it waits in.
    let pools = match sandbox.state() {
        State::Queued { .. } if sandbox.booking().is_none() => {
            let listed = list_readable(&Api::all(ender.client.clone())).await;
            listed.context("cannot list the pools")?
        }
        _ => Vec::new(),
    };
    match usage::row(sandbox, &pools, Time::now()) {
        Some(row) => ender.usage.append(&row).await,
        None => Ok(()),
    }
}

/// For an Ended sandbox whose record stays.
pub async fn record(ender: Ender<'_>, sandbox: &Arc<Sandbox>) -> Result<()> {
    if sandbox.state().grant().is_some() {
        append(ender, sandbox).await?;
        let status = Status {
            is_usage_recorded: true,
            ..sandbox.status().clone()
        };
        ender.sandboxes.set_status(sandbox, status).await?;
    }
    Ok(())
}

/// For a deleted sandbox, which must stay until this succeeds.
pub async fn record_before_it_goes(ender: Ender<'_>, sandbox: &Sandbox) -> Result<()> {
    let Err(error) = append(ender, sandbox).await else {
        return Ok(());
    };
    let patience = if is_definite(&error) && status_code(&error) != Some(409) {
        REFUSAL_PATIENCE
    } else {
        FAILURE_PATIENCE
    };
    let deleted_at = sandbox.metadata.deletion_timestamp.as_ref();
    if deleted_at.is_none_or(|time| Time::now() < Time::from(time.0) + patience) {
        return Err(error);
    }
    record_or_log(ender, sandbox).await;
    Ok(())
}

/// For a lease that has no Sandbox to keep its row until a later try.
pub async fn record_or_log(ender: Ender<'_>, sandbox: &Sandbox) {
    let briefly = ConstantBuilder::default().with_delay(Duration::from_millis(200));
    let appended = (|| append(ender, sandbox))
        .retry(briefly)
        .when(|error| status_code(error).is_some())
        .await;
    if let Err(error) = appended {
        log_as_lost(sandbox, &error.explain());
    }
}

fn log_as_lost(sandbox: &Sandbox, error: &str) {
    let row = usage::row(sandbox, &[], Time::now()).and_then(|row| row.line().ok());
    tracing::error!(audit = true, event = "UsageNotRecorded", sandbox = %sandbox.key(), row, error, "its usage row is only in this line");
}

/// A pool's third worker, which reads its last week, notes its capacity and removes its old records.
#[derive(Default)]
pub struct HistoryWorker {
    noted: Option<(Date, [BTreeMap<String, u32>; 2])>,
    forgot_on: Option<(Date, Span)>,
}

impl Worker for HistoryWorker {
    const KIND: &str = "pool's history";

    async fn step(&mut self, leader: &Leader, key: &ObjectKey, _trigger: Trigger) -> Result<Next> {
        let Some(pool) = leader.pools.get(key) else {
            leader.last_week.forget(&key.name);
            return Ok(Next::Never);
        };
        if leader.last_week.follow(&pool, &leader.usage).await? {
            leader.replan();
        }
        let Some(status) = &pool.status else {
            return Ok(Next::IDLE);
        };
        let now = Time::now();
        let today = day_of(now);
        let mut gpus = BTreeMap::new();
        for count in &status.models {
            *gpus.entry(count.model.clone()).or_default() += count.total;
        }
        let models = status.nodes.iter().flat_map(|node| &node.gpus);
        let slices =
            models.filter_map(|gpus| Some((gpus.model.clone(), gpus.slice.as_ref()?.per_card)));
        let per_card = BTreeMap::from_iter(slices);
        let seen = Some((today, [gpus.clone(), per_card.clone()]));
        if self.noted != seen {
            let capacity = Capacity {
                from: now,
                gpus,
                per_card,
            };
            leader
                .usage
                .note_capacity(&pool.name_any(), &capacity)
                .await?;
            self.noted = seen;
        }
        let keep = pool.spec.usage.keep;
        if self.forgot_on != Some((today, keep)) {
            leader.usage.forget(&pool.name_any(), now - keep).await?;
            self.forgot_on = Some((today, keep));
        }
        Ok(Next::IDLE)
    }
}
