//! A pool's second worker, which probes whether the cluster enforces NetworkPolicies.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::time::Duration;

use kube::ResourceExt;

use super::leader::Leader;
use super::workers::{Next, Trigger, Worker};
use crate::api::{NetworkStatus, ObjectKey, SandboxPool, Time};
use crate::error::Result;
use crate::policy::network::{self, NextProbe};
use crate::runtime::cluster::network_probe::Probe;
use crate::sync::lock;

/// What this leader's probes have found, by the pool's uid. Each round puts it in the pool's status.
#[derive(Default)]
pub struct Findings(Mutex<BTreeMap<String, NetworkStatus>>);

impl Findings {
    pub fn of(&self, pool: &SandboxPool) -> Option<NetworkStatus> {
        let own = lock(&self.0).get(&pool.uid()?).cloned();
        own.or_else(|| pool.network().cloned())
    }
}

#[derive(Default)]
pub struct NetworkWorker {
    /// That of the pool at the last step. An edit is how an administrator asks for a probe now.
    generation: Option<i64>,
    /// The nodes that were available at the last step.
    known: Option<BTreeSet<String>>,
    /// Those that have not been probed since they became available.
    newcomers: BTreeSet<String>,
}

impl NetworkWorker {
    /// A new leader takes the nodes of a pool that has been probed for known, and lets them have their turns.
    fn note_newcomers(&mut self, pool: &SandboxPool) {
        let available = network::nodes_to_probe(pool);
        let known = match self.known.replace(available.clone()) {
            Some(known) => known,
            None if pool.network().is_some() => return,
            None => BTreeSet::new(),
        };
        self.newcomers.extend(available.difference(&known).cloned());
    }
}

impl Worker for NetworkWorker {
    const KIND: &str = "pool's network";

    async fn step(&mut self, leader: &Leader, key: &ObjectKey, _trigger: Trigger) -> Result<Next> {
        let (Some(pool), Some(image)) = (leader.pools.get(key), &leader.probe_image) else {
            return Ok(Next::Never);
        };
        let last = leader.network.of(&pool);
        let before = std::mem::replace(&mut self.generation, pool.metadata.generation);
        let is_edited = before.is_some() && before != self.generation;
        self.note_newcomers(&pool);
        let next = network::next_probe(&pool, last.as_ref(), &self.newcomers);
        let Some(NextProbe { node, at }) = next else {
            return Ok(Next::IDLE);
        };
        if Time::now() < at && !is_edited {
            return Ok(Next::After(at.remaining()));
        }
        let probe = Probe {
            client: leader.client(),
            pool: &pool,
            node: &node,
            image,
        };
        let outcome = probe.run().await.map_err(|error| error.explain());
        if let Err(error) = &outcome {
            tracing::warn!(pool = key.name, node, error, "cannot probe the network");
        }
        self.newcomers.remove(&node);
        let found = network::after_probe(last.as_ref(), node, outcome, Time::now());
        lock(&leader.network.0).insert(pool.uid().unwrap_or_default(), found);
        leader.replan();
        Ok(Next::After(Duration::ZERO))
    }
}
