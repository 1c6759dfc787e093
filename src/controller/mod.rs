//! The loops that observe, decide and apply. The deciding itself is in `policy`.
//!
//! One scheduler makes every booking larger or later. Each sandbox, node, workspace and pool has a worker of its
//! own for all the rest, so that no object ever waits behind the planner or behind another.

mod activity;
mod audit;
mod blank_workspaces;
mod crashes;
mod ending;
mod hand_over;
pub mod health;
mod idle;
mod intake;
mod kept_roots;
mod kinds;
mod leader;
mod lifecycle;
pub mod metrics;
mod network;
mod nodes;
mod notify;
mod orphans;
mod outlook;
mod pools;
mod prefetch;
pub mod reaper;
mod review;
mod scheduler;
mod sidelines;
mod store;
mod sweep;
#[cfg(test)]
#[path = "../../tests/scripted/mod.rs"]
mod tests;
mod usage;
mod user_data;
mod webhook;
mod workers;
mod workspaces;

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use tokio::time::{Instant, timeout};

use crate::host::dirs::Dirs;
use crate::k8s::deadline::with_deadlines;
use crate::k8s::leader_lock::LeaderLock;
use crate::k8s::writer::Fence;
use health::Pulse;
use leader::Leader;
use metrics::Metrics;
use notify::Notifier;

/// How long a controller that is stopping waits for its last notices to go out.
const FLUSH_PATIENCE: Duration = Duration::from_secs(5);
/// How long one that has lost the API server waits for it, to learn what became of its last writes.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub struct Controller {
    /// The leader lock is in its namespace.
    pub client: Client,
    /// Given only on the one-machine plane.
    pub local: Option<Dirs>,
    /// Its name in the leader lock.
    pub identity: String,
    /// glovebox's own image. Without it, no pool probes its network.
    pub probe_image: Option<String>,
    pub metrics: Arc<Metrics>,
    pub pulse: Arc<Pulse>,
}

impl Controller {
    /// Leads whenever it can get the lock, until `stop` resolves.
    pub async fn run(mut self, stop: impl Future<Output = ()>) {
        self.client = with_deadlines(self.client);
        let (notifier, deliveries) = Notifier::start(&self.client, self.metrics.clone());
        let idle_lock = LeaderLock::new(&self.client, self.identity.clone());
        let mut stop = std::pin::pin!(stop);
        loop {
            let mut lock = idle_lock.clone();
            let fence = tokio::select! {
                () = &mut stop => break,
                fence = lock.acquire() => fence,
            };
            if self
                .serve_a_term(lock, fence, &notifier, &mut stop)
                .await
                .is_break()
            {
                break;
            }
        }
        idle_lock.release().await;
        notifier.close();
        timeout(FLUSH_PATIENCE, deliveries).await.ok();
    }

    /// Breaks if it was `stop` that ended the term.
    async fn serve_a_term(
        &self,
        lock: LeaderLock,
        fence: Fence,
        notifier: &Notifier,
        mut stop: impl Future<Output = ()> + Unpin,
    ) -> ControlFlow<()> {
        tracing::info!("leading");
        self.metrics.set_leading(true);
        self.pulse.beat();
        // A task of its own, so that nothing that the term does can delay a renewal.
        let mut renewal = tokio::spawn(lock.keep(fence.clone()));
        let (leader, inboxes) = Leader::new(self, fence.clone(), notifier);
        let flow = tokio::select! {
            () = &mut stop => ControlFlow::Break(()),
            _ = &mut renewal => {
                tracing::warn!("lost the leader lock");
                ControlFlow::Continue(())
            }
            () = leader::lead(&leader, inboxes) => ControlFlow::Continue(()),
        };
        renewal.abort();
        fence.move_to(Instant::now());
        self.pulse.stop();
        self.metrics.set_leading(false);
        if flow.is_continue() {
            tokio::select! {
                _ = timeout(OUTAGE_PATIENCE, leader.announce_what_has_landed()) => return flow,
                () = stop => {}
            }
        }
        timeout(FLUSH_PATIENCE, leader.announce_what_has_landed())
            .await
            .ok();
        ControlFlow::Break(())
    }
}
