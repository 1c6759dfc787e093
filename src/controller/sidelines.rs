//! Storing the planner's decisions, so that one sandbox whose status cannot be stored holds up no other.
//!
//! Such a sandbox is sidelined: a task of its own keeps trying, while the rounds go on and plan around both the
//! place that it has and the one that it may be about to get. Each try carries the same version, so the doubt is
//! over as soon as any later version of the sandbox is seen.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::FutureExt;
use futures::future::RemoteHandle;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep, timeout};

use super::leader::Leader;
use crate::api::{ObjectKey, Time};
use crate::k8s::cache::version;
use crate::k8s::failure::{has_not_landed, is_stale};
use crate::model::{Sandbox, State, Status};
use crate::policy::life;

/// How long a round waits for one write before it goes on without it.
const PATIENCE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// An API server gives up on a request after a minute, so a write that it never answered cannot land later than this.
const LATEST_LANDING: Duration = Duration::from_secs(70);

#[derive(Default)]
pub struct Sidelines(BTreeMap<ObjectKey, Sidelined>);

struct Sidelined {
    version: u128,
    attempted: State,
    /// When `attempted` can no longer land. `None` while it is still being sent.
    safe_from: watch::Receiver<Option<Instant>>,
    /// Dropping it stops the tries.
    _task: RemoteHandle<()>,
}

impl Sidelines {
    /// Returns the sandbox as stored, or `None` if it has been sidelined.
    pub async fn store(
        &mut self,
        leader: &Arc<Leader>,
        old: &Arc<Sandbox>,
        status: Status,
    ) -> Option<Arc<Sandbox>> {
        let (answer, first_answer) = oneshot::channel();
        let (safety, safe_from) = watch::channel(None);
        let attempted = status.state.clone();
        let (task, handle) =
            insist(leader.clone(), old.clone(), status, answer, safety).remote_handle();
        tokio::spawn(task);
        let stored = timeout(PATIENCE, first_answer)
            .await
            .ok()
            .and_then(Result::ok);
        if stored.is_none() {
            self.0.insert(
                old.key(),
                Sidelined {
                    version: version(&**old),
                    attempted,
                    safe_from,
                    _task: handle,
                },
            );
        }
        stored
    }

    /// Those of `sandboxes` that are still sidelined, each with the state that it may yet turn out to have.
    pub fn among(&mut self, sandboxes: &[Arc<Sandbox>]) -> BTreeMap<ObjectKey, Option<State>> {
        self.0.retain(|key, sidelined| {
            let is_unchanged = |sandbox: &Arc<Sandbox>| {
                version(&**sandbox) == sidelined.version && sandbox.key() == *key
            };
            (sidelined.is_being_tried() || sidelined.in_doubt().is_some())
                && sandboxes.iter().any(is_unchanged)
        });
        self.0
            .iter()
            .map(|(key, sidelined)| (key.clone(), sidelined.in_doubt().cloned()))
            .collect()
    }

    /// The nodes on which a grant may yet turn out to have been stored.
    pub fn nodes_in_doubt(&self) -> BTreeSet<String> {
        let grants = self
            .0
            .values()
            .filter_map(Sidelined::in_doubt)
            .filter_map(State::grant);
        grants.map(|grant| grant.booking.node.clone()).collect()
    }
}

impl Sidelined {
    fn is_being_tried(&self) -> bool {
        self.safe_from.has_changed().is_ok()
    }

    fn in_doubt(&self) -> Option<&State> {
        let may_land = self
            .safe_from
            .borrow()
            .is_none_or(|safe_from| Instant::now() < safe_from);
        may_land.then_some(&self.attempted)
    }
}

/// Tries until the status is stored, or the sandbox is known to have changed. `answer` is dropped if the first try fails.
async fn insist(
    leader: Arc<Leader>,
    old: Arc<Sandbox>,
    mut status: Status,
    answer: oneshot::Sender<Arc<Sandbox>>,
    safety: watch::Sender<Option<Instant>>,
) {
    let key = old.key();
    let mut answer = Some(answer);
    let mut safe_from = Instant::now();
    let pauses = ExponentialBuilder::default()
        .with_min_delay(Duration::from_millis(100))
        .with_max_delay(LONGEST_PAUSE)
        .without_max_times();
    for pause in pauses.build() {
        let error = match leader.sandboxes.set_status(&old, status.clone()).await {
            Ok(new) => {
                answer.map(|answer| answer.send(new));
                break;
            }
            Err(error) => error,
        };
        let is_first_try = answer.take().is_some();
        if is_stale(&error) {
            let latest = leader.sandboxes.read(&key).await;
            if latest
                .is_ok_and(|latest| latest.is_none_or(|latest| version(&*latest) != version(&*old)))
            {
                break;
            }
        } else if is_first_try {
            tracing::warn!(sandbox = %key, error = error.explain(), "planning around it until its status is stored");
        }
        if !has_not_landed(&error) {
            safe_from = Instant::now() + LATEST_LANDING;
        }
        sleep(pause).await;
        if let Some(instead) = life::instead_of_a_missed_start(&old, &status, Time::now()) {
            status = instead;
            safety.send_replace(Some(safe_from));
            leader.replan();
        }
    }
    leader.replan();
}
