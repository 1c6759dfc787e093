//! The one loop that gives idle notices and reclaims leases, so that no two are ever ended for the sake of one place.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, sleep};

use super::activity;
use super::leader::Leader;
use super::review::{Decision, decide};
use crate::api::Time;
use crate::error::Result;
use crate::k8s::failure::is_stale;
use crate::model::{Lease, Sandbox};
use crate::policy::idle;

const PERIOD: Duration = Duration::from_secs(5);
/// The pause is at least this many times as long as the review took, which bounds its share of a core in a large pool.
const REST: u32 = 50;

pub async fn keep_reviewing(leader: &Leader) {
    let mut pause = PERIOD;
    loop {
        sleep(pause).await;
        pause = match review(leader).await {
            Ok(took) => PERIOD.max(took * REST),
            Err(error) => {
                tracing::warn!(error = error.explain(), "cannot review the idle leases");
                PERIOD
            }
        };
    }
}

/// Returns how long the deciding took.
async fn review(leader: &Leader) -> Result<Duration> {
    if !leader
        .sandboxes
        .all()
        .iter()
        .any(|sandbox| idle::is_of_interest(sandbox))
    {
        return Ok(Duration::ZERO);
    }
    let confirmed = ask_those_due(leader).await;
    let began = Instant::now();
    let decisions = decide(leader, move |situation| idle::review(situation, &confirmed)).await?;
    let took = began.elapsed();
    let store = async |Decision { sandbox, status }| {
        if let Err(error) = leader.sandboxes.set_status(&sandbox, status).await
            && !is_stale(&error)
        {
            tracing::warn!(sandbox = %sandbox.key(), error = error.explain(), "will try again");
        }
    };
    join_all(decisions.into_iter().map(store)).await;
    Ok(took)
}

/// Returns the ids of the leases whose guests have answered.
async fn ask_those_due(leader: &Leader) -> BTreeSet<String> {
    let mut due = leader.sandboxes.all();
    due.retain(|sandbox| idle::is_due(sandbox, Time::now()));
    let ask = async |sandbox: &Arc<Sandbox>| {
        let has_answered = activity::ask_now(leader, sandbox).await.unwrap_or(false);
        Lease::of(sandbox)
            .filter(|_| has_answered)
            .map(|lease| lease.id)
    };
    join_all(due.iter().map(ask))
        .await
        .into_iter()
        .flatten()
        .collect()
}
