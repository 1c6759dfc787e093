//! The one loop that keeps the reasons and expected starts of those who wait up to date. Nothing rests on them, so
//! it writes a few at a time, and a release that changes them for a thousand requests causes no burst.

use std::collections::VecDeque;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, sleep};

use super::leader::Leader;
use super::review::{Decision, decide};
use crate::api::Phase;
use crate::error::Result;
use crate::k8s::cache::version;
use crate::policy::schedule::outlook;

const PERIOD: Duration = Duration::from_secs(5);
const WRITES_IN_A_PERIOD: usize = 8;
/// The next look is at least this many times as long after as the last took, which bounds its share of a core.
const REST: u32 = 200;

pub async fn keep_current(leader: &Leader) {
    let mut unwritten = VecDeque::new();
    let mut next_look = Instant::now();
    loop {
        sleep(PERIOD).await;
        let began = Instant::now();
        if began >= next_look {
            unwritten = look(leader).await.unwrap_or_else(|error| {
                tracing::warn!(
                    error = error.explain(),
                    "cannot work out the expected starts"
                );
                VecDeque::new()
            });
            next_look = began + began.elapsed() * REST;
        }
        unwritten.retain(|news| {
            let latest = leader.sandboxes.get(&news.sandbox.key());
            latest.is_some_and(|latest| version(&*latest) == version(&*news.sandbox))
        });
        let batch = unwritten.drain(..unwritten.len().min(WRITES_IN_A_PERIOD));
        // The store reports one that is refused again and again.
        let store = async |news: Decision| {
            leader
                .sandboxes
                .set_status(&news.sandbox, news.status)
                .await
                .ok()
        };
        join_all(batch.map(store)).await;
    }
}

async fn look(leader: &Leader) -> Result<VecDeque<Decision>> {
    let sandboxes = leader.sandboxes.all();
    if sandboxes
        .iter()
        .all(|sandbox| sandbox.phase() != Some(Phase::Queued))
    {
        return Ok(VecDeque::new());
    }
    decide(leader, outlook).await.map(Into::into)
}
