//! A pool's worker that has its nodes pull images before any GPU waits for them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::leader::Leader;
use super::workers::{Next, Trigger, Worker};
use crate::api::{ObjectKey, Span, Time};
use crate::error::Result;
use crate::policy::prefetch::{self, Pull};
use crate::runtime::kubevirt::prefetch::{Outcome, Puller};

const LOOK_PERIOD: Span = Span(5);
/// A kubelet throws images away when its disk fills.
const REPEAT_AFTER: Span = Span::hours(6);
const RETRY_AFTER: Span = Span::hours(1);
/// So as not to swamp a registry. A node pulls one at a time, since a guest's own pull may queue behind it.
const AT_ONCE: usize = 8;

#[derive(Default)]
pub struct PrefetchWorker {
    /// Until when each need not be tried again.
    done: BTreeMap<Pull, Time>,
    /// `None` until it has looked, since an earlier leader may have started some.
    busy_nodes: Option<BTreeSet<String>>,
    looked_at: Time,
}

impl PrefetchWorker {
    fn finish(&mut self, pull: Pull, failure: Option<String>) {
        let pause = match failure {
            Some(error) => {
                tracing::warn!(
                    node = pull.node,
                    image = pull.reference,
                    error,
                    "cannot pull an image ahead"
                );
                RETRY_AFTER
            }
            None => {
                tracing::info!(
                    node = pull.node,
                    image = pull.reference,
                    "pulled an image ahead"
                );
                REPEAT_AFTER
            }
        };
        self.done.insert(pull, Time::now() + pause);
    }

    /// Returns the nodes that are still pulling.
    async fn collect(&mut self, puller: &Puller<'_>) -> Result<BTreeSet<String>> {
        let mut busy = BTreeSet::new();
        for (pull, outcome) in puller.collect().await? {
            match outcome {
                Outcome::UnderWay => _ = busy.insert(pull.node),
                Outcome::Pulled => self.finish(pull, None),
                Outcome::Failed(why) => self.finish(pull, Some(why)),
            }
        }
        Ok(busy)
    }
}

impl Worker for PrefetchWorker {
    const KIND: &str = "pool's images";

    async fn step(&mut self, leader: &Leader, key: &ObjectKey, _trigger: Trigger) -> Result<Next> {
        // A busy pool's status changes every second.
        tokio::time::sleep((self.looked_at + LOOK_PERIOD).remaining()).await;
        let now = Time::now();
        self.looked_at = now;
        let pool = leader.pools.get(key);
        let Some((pool, puller)) = pool
            .as_deref()
            .and_then(|pool| Some((pool, Puller::new(leader.client(), pool)?)))
        else {
            return Ok(Next::Never);
        };
        let wanted = prefetch::wanted(pool, leader.sandboxes.all().iter().map(Arc::as_ref), now);
        self.done.retain(|_, until| *until > now);
        let must_look = self
            .busy_nodes
            .as_ref()
            .map_or(!wanted.is_empty(), |busy| !busy.is_empty());
        let mut busy = BTreeSet::new();
        if must_look {
            busy = self.collect(&puller).await?;
        }
        for pull in wanted {
            if busy.len() < AT_ONCE && !busy.contains(&pull.node) && !self.done.contains_key(&pull)
            {
                match puller.start(&pull).await {
                    Ok(()) => _ = busy.insert(pull.node),
                    Err(error) => self.finish(pull, Some(error.explain())),
                }
            }
        }
        let next = if busy.is_empty() {
            Next::IDLE
        } else {
            Next::After(LOOK_PERIOD.duration())
        };
        if must_look || !busy.is_empty() {
            self.busy_nodes = Some(busy);
        }
        Ok(next)
    }
}
