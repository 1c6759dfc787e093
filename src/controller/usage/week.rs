//! The last week of each pool that limits GPU-hours, which the planner needs at hand. It is read once, and then kept up
//! from the sandboxes that end.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use kube::ResourceExt;

use super::UsageLog;
use crate::api::{SandboxPool, Time};
use crate::error::Result;
use crate::model::{Sandbox, UsageRow};
use crate::policy::usage;
use crate::policy::weekly::WEEK;
use crate::sync::lock;

pub type History = BTreeMap<String, Vec<UsageRow>>;

#[derive(Default)]
pub struct LastWeek(Mutex<Weeks>);

#[derive(Default)]
struct Weeks {
    /// By pool, from just before its records are read, so that a lease that ends meanwhile is not missed.
    pools: BTreeMap<String, Week>,
    /// What the planner was last given, until there is news.
    history: Option<Arc<History>>,
}

#[derive(Default)]
struct Week {
    is_read: bool,
    /// By lease id.
    rows: BTreeMap<String, UsageRow>,
}

impl LastWeek {
    /// Reads a pool's week, or lets it go, as its limits require. Returns whether it has just been read.
    pub async fn follow(&self, pool: &SandboxPool, log: &UsageLog) -> Result<bool> {
        let name = pool.name_any();
        let since = Time::now() - WEEK;
        if !pool.spec.limits.counts_hours() {
            self.forget(&name);
            return Ok(false);
        }
        if lock(&self.0).pools.entry(name.clone()).or_default().is_read {
            return Ok(false);
        }
        let rows = log.read(&name, since).await?;
        let mut weeks = lock(&self.0);
        weeks.history = None;
        let week = weeks.pools.entry(name).or_default();
        week.rows
            .extend(rows.into_iter().map(|row| (row.id.clone(), row)));
        week.is_read = true;
        Ok(true)
    }

    pub fn forget(&self, pool: &str) {
        let mut weeks = lock(&self.0);
        if weeks.pools.remove(pool).is_some() {
            weeks.history = None;
        }
    }

    /// For a sandbox that has ended or gone, whose row may not be stored yet.
    pub fn note(&self, sandbox: &Sandbox) {
        let now = Time::now();
        let mut weeks = lock(&self.0);
        let is_old = sandbox
            .state()
            .end()
            .is_some_and(|end| end.at <= now - WEEK);
        if let Some(grant) = sandbox.state().grant().filter(|_| !is_old)
            && let Some(week) = weeks.pools.get_mut(&grant.booking.pool)
            && !week.rows.contains_key(&grant.id)
            && let Some(row) = usage::row(sandbox, &[], now)
        {
            week.rows.retain(|_, row| row.ended_at > now - WEEK);
            week.rows.insert(row.id.clone(), row);
            weeks.history = None;
        }
    }

    pub fn history(&self) -> Arc<History> {
        let Weeks { pools, history } = &mut *lock(&self.0);
        let collect = || {
            let read = pools.iter().filter(|(_, week)| week.is_read);
            Arc::new(
                read.map(|(pool, week)| (pool.clone(), week.rows.values().cloned().collect()))
                    .collect(),
            )
        };
        history.get_or_insert_with(collect).clone()
    }
}
