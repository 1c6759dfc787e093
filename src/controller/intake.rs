//! What is done for a new Sandbox before the planner sees it. Its own worker does this, so the planner never waits
//! for the API server on one sandbox's account.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use kube::api::ListParams;
use kube::{Api, ResourceExt};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

use super::leader::{LastRound, Leader};
use super::{user_data, workspaces};
use crate::api::{ObjectKey, SandboxPool, Time};
use crate::error::{Context, Result};
use crate::k8s::deadline::CALL_DEADLINE;
use crate::k8s::merge_patch;
use crate::model::{Refusal, Sandbox, Status};
use crate::policy::arrival::{self, Arrival};
use crate::policy::{life, template};
use crate::sync::lock;
use serde_json::json;

/// Newcomers are planned in their order of arrival. One that takes longer than this to receive is passed.
const HEAD_START: Duration = Duration::from_secs(1);
/// Of a burst of new sandboxes, the rest wait their turn.
const AT_ONCE: usize = 8;

pub struct Intake {
    newcomers: Mutex<BTreeMap<ObjectKey, Newcomer>>,
    turns: Semaphore,
}

struct Newcomer {
    uid: Option<String>,
    began: Instant,
    /// That of its spec once it was received, which may have changed it.
    generation: Option<i64>,
    /// `None` until it has been received.
    arrival: Option<Arrival>,
}

/// The new sandboxes that a round may plan.
#[derive(Default)]
pub struct Received {
    pub requests: BTreeSet<ObjectKey>,
    pub adoptions: BTreeMap<ObjectKey, Status>,
    /// Whether some were left out because an earlier one is still being received.
    pub are_more_waiting: bool,
}

impl Default for Intake {
    fn default() -> Self {
        Self {
            newcomers: Mutex::default(),
            turns: Semaphore::new(AT_ONCE),
        }
    }
}

impl Intake {
    /// `sandboxes` are in order of arrival.
    pub fn received(&self, sandboxes: &[Arc<Sandbox>]) -> Received {
        let newcomers = lock(&self.newcomers);
        let mut received = Received::default();
        for sandbox in sandboxes.iter().filter(|sandbox| is_expected(sandbox)) {
            let key = sandbox.key();
            let newcomer = newcomers
                .get(&key)
                .filter(|newcomer| newcomer.uid == sandbox.metadata.uid);
            let current =
                newcomer.filter(|newcomer| newcomer.generation <= sandbox.metadata.generation);
            match current.and_then(|newcomer| newcomer.arrival.as_ref()) {
                Some(Arrival::Adoption(status)) => {
                    _ = received.adoptions.insert(key, Status::clone(status))
                }
                Some(Arrival::Request) if !received.are_more_waiting => {
                    _ = received.requests.insert(key)
                }
                Some(Arrival::Request | Arrival::Closed(_)) => {}
                None => {
                    received.are_more_waiting |=
                        newcomer.is_none_or(|newcomer| newcomer.began.elapsed() < HEAD_START)
                }
            }
        }
        received
    }

    pub fn forget(&self, key: &ObjectKey) {
        lock(&self.newcomers).remove(key);
    }

    /// `None` if it has not been begun.
    fn is_finished(&self, sandbox: &Sandbox) -> Option<bool> {
        let newcomers = lock(&self.newcomers);
        let newcomer = newcomers
            .get(&sandbox.key())
            .filter(|newcomer| newcomer.uid == sandbox.metadata.uid)?;
        Some(newcomer.arrival.is_some())
    }

    fn begin(&self, sandbox: &Sandbox) {
        let newcomer = Newcomer {
            uid: sandbox.uid(),
            began: Instant::now(),
            generation: None,
            arrival: None,
        };
        lock(&self.newcomers).insert(sandbox.key(), newcomer);
    }

    fn finish(&self, key: &ObjectKey, generation: Option<i64>, arrival: Arrival) {
        if let Some(newcomer) = lock(&self.newcomers).get_mut(key) {
            newcomer.generation = generation;
            newcomer.arrival = Some(arrival);
        }
    }
}

/// One that only a later version can read in full is left for that version.
fn is_expected(sandbox: &Sandbox) -> bool {
    sandbox.phase().is_none() && !sandbox.is_deleted() && sandbox.unread_fields().is_empty()
}

pub async fn receive(leader: &Leader, sandbox: &Arc<Sandbox>) -> Result<()> {
    let intake = &leader.intake;
    let turn = match intake.is_finished(sandbox) {
        _ if !is_expected(sandbox) => return Ok(()),
        Some(true) => return Ok(()),
        Some(false) => None,
        None => {
            let turn = intake.turns.acquire().await;
            intake.begin(sandbox);
            Some(turn)
        }
    };
    let mut work = std::pin::pin!(prepare(leader, sandbox));
    let early = timeout(HEAD_START, &mut work).await;
    drop(turn);
    let arrival = match early {
        Ok(arrival) => arrival?,
        Err(_slow) => work.await?,
    };
    let key = sandbox.key();
    let latest = leader.sandboxes.get(&key);
    intake.finish(
        &key,
        latest.and_then(|latest| latest.metadata.generation),
        arrival,
    );
    leader.replan();
    Ok(())
}

/// Adds the finalizer, hides the user data, copies the template, looks for a guest that it may have had before a restore, and makes its
/// workspace. One that is not to be planned at all gets its status here.
async fn prepare(leader: &Leader, sandbox: &Arc<Sandbox>) -> Result<Arrival> {
    let key = sandbox.key();
    let (sandbox, guest, round) = tokio::try_join!(
        leader.sandboxes.add_finalizer(sandbox),
        leader.runtimes.find_guest(&key),
        round_with_latest_pools(leader)
    )?;
    // A failure holds no lease up, and its next step tries again.
    let sandbox = user_data::keep_private(leader, &sandbox)
        .await
        .unwrap_or(sandbox);
    let (sandbox, unknown_template) = match fill_in(leader, &sandbox, &round.pools).await? {
        Ok(filled) => (filled, None),
        Err(refusal) => (sandbox, Some(refusal)),
    };
    let refuse = |refusal| Arrival::Closed(life::refused(&sandbox, &refusal, Time::now()).into());
    let mut arrival = arrival::judge(&sandbox, guest.as_ref(), Time::now());
    if arrival == Arrival::Request
        && let Some(refusal) = unknown_template
    {
        arrival = refuse(refusal);
    }
    if arrival == Arrival::Request
        && let Some(error) = user_data::objection(leader.client(), &sandbox).await?
    {
        arrival = refuse(Refusal::bad_user_data(error));
    }
    if arrival == Arrival::Request
        && let Some(refusal) =
            workspaces::provide_for_request(leader, &sandbox, &round.pools).await?
    {
        arrival = refuse(refusal);
    }
    match &arrival {
        Arrival::Request => {}
        Arrival::Adoption(_) => tracing::info!(sandbox = %key, "it has a guest already"),
        Arrival::Closed(status) => {
            _ = leader
                .sandboxes
                .set_status(&sandbox, Status::clone(status))
                .await?
        }
    }
    Ok(arrival)
}

/// Copies its template into its spec.
async fn fill_in(
    leader: &Leader,
    sandbox: &Arc<Sandbox>,
    pools: &[SandboxPool],
) -> Result<Result<Arc<Sandbox>, Refusal>> {
    let spec = &sandbox.spec;
    let Some(name) = spec.pending_template() else {
        return Ok(Ok(sandbox.clone()));
    };
    let key = sandbox.key();
    let filled = match template::find(name, spec.pool.as_deref(), &key.namespace, pools) {
        Ok(found) => template::applied(spec.clone(), &key.name, found),
        Err(refusal) => return Ok(Err(refusal)),
    };
    let patch = json!({"spec": merge_patch::between(&json!(spec), &json!(filled))});
    leader.sandboxes.patch(sandbox, patch).await.map(Ok)
}

/// A newcomer's pool may have been applied in the same breath, and it must not be refused for want of it.
async fn round_with_latest_pools(leader: &Leader) -> Result<Arc<LastRound>> {
    let listed = Api::<SandboxPool>::all(leader.client().clone())
        .list_metadata(&ListParams::default())
        .await;
    let listed = listed.context("cannot list the pools")?.items;
    let has_them = |round: &Arc<LastRound>| {
        let unreadable = leader.pools.unreadable();
        listed.iter().all(|latest| {
            let is_as_new = |pool: &SandboxPool| {
                pool.metadata.uid == latest.metadata.uid
                    && pool.metadata.generation >= latest.metadata.generation
            };
            round.pools.iter().any(is_as_new) || unreadable.contains(&ObjectKey::of(latest))
        })
    };
    let mut rounds = leader.last_round.subscribe();
    let caught_up = async { rounds.wait_for(has_them).await.map(|round| round.clone()) };
    let failed = "the planner has not seen the pools yet";
    timeout(CALL_DEADLINE, caught_up)
        .await
        .context(failed)?
        .context(failed)
}
