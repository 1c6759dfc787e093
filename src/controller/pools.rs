//! Publishing a pool's status, as the last round has worked it out.

use std::time::Duration;

use tokio::time::Instant;

use super::leader::Leader;
use super::workers::{Next, Trigger, Worker};
use crate::api::{ObjectKey, SandboxPool};
use crate::error::Result;

/// A status can be large, and every engineer's command reads it.
const WRITE_PERIOD: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct PoolWorker {
    last_try: Option<Instant>,
}

impl Worker for PoolWorker {
    const KIND: &str = "pool";

    async fn step(&mut self, leader: &Leader, key: &ObjectKey, _trigger: Trigger) -> Result<Next> {
        if let Some(last_try) = self.last_try {
            tokio::time::sleep_until(last_try + WRITE_PERIOD).await;
        }
        let Some(stored) = leader.pools.get(key) else {
            return Ok(Next::Never);
        };
        let round = leader.last_round.borrow().clone();
        let wanted = round
            .pools
            .iter()
            .find(|pool| pool.metadata.uid == stored.metadata.uid);
        if let Some(wanted) = wanted.filter(|wanted| wanted.status != stored.status) {
            self.last_try = Some(Instant::now());
            let new = SandboxPool {
                metadata: stored.metadata.clone(),
                ..wanted.clone()
            };
            leader.pools.update_status(&stored, new).await?;
        }
        Ok(Next::IDLE)
    }
}
