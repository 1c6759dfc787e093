//! Running a rule over all that is stored, beside the rounds. What it decides must take no capacity.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::leader::Leader;
use crate::api::Time;
use crate::error::{Context, Result};
use crate::model::{Sandbox, Status};
use crate::policy::schedule::{Situation, Write};

/// A new status, with the version of the sandbox that it was decided on.
pub struct Decision {
    pub sandbox: Arc<Sandbox>,
    pub status: Status,
}

/// Off this thread, so that a large pool delays no worker.
pub async fn decide(
    leader: &Leader,
    rule: impl FnOnce(Situation) -> Vec<Write> + Send + 'static,
) -> Result<Vec<Decision>> {
    let sandboxes = leader.sandboxes_and_orphans();
    let workspaces = leader.workspaces.all();
    let round = leader.last_round.borrow().clone();
    let deciding = tokio::task::spawn_blocking(move || {
        let writes = rule(Situation {
            pools: &round.pools,
            workspaces: &workspaces.iter().map(Arc::as_ref).collect::<Vec<_>>(),
            sandboxes: &sandboxes.iter().map(Arc::as_ref).collect::<Vec<_>>(),
            sidelined: &BTreeMap::new(),
            adoptions: &BTreeMap::new(),
            history: &BTreeMap::new(),
            now: Time::now(),
        });
        let decision = |Write { sandbox, status }| Decision {
            sandbox: sandboxes[sandbox].clone(),
            status,
        };
        writes.into_iter().map(decision).collect()
    });
    deciding.await.context("the review has crashed")
}
