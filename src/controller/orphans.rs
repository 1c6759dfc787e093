//! Guests that have no Sandbox, as in the middle of a restore. Each runs, and holds its GPUs, until the expiry
//! that is recorded with it, or until its Sandbox comes back and adopts it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::ending::Ender;
use super::leader::Leader;
use super::workers::{Next, Trigger, Worker};
use super::{audit, usage};
use crate::api::{ObjectKey, Span, Time};
use crate::error::Result;
use crate::model::{Granted, Lease, Notice, Sandbox, State, Status};
use crate::policy::{arrival, life, workspace};
use crate::sync::lock;

const RUNNING_PERIOD: Duration = Duration::from_secs(5);
const ENDING_PERIOD: Duration = Duration::from_secs(1);

/// Each as the Sandbox that it would have. None of them is stored.
#[derive(Default)]
pub struct Orphans(Mutex<BTreeMap<ObjectKey, Arc<Sandbox>>>);

impl Orphans {
    /// `sandboxes`, and after them the orphans that none of them has adopted.
    pub fn added_to(&self, mut sandboxes: Vec<Arc<Sandbox>>) -> Vec<Arc<Sandbox>> {
        for orphan in lock(&self.0).values() {
            if Lease::of(orphan)
                .is_some_and(|lease| !sandboxes.iter().any(|sandbox| lease.is_of(sandbox)))
            {
                sandboxes.push(orphan.clone());
            }
        }
        sandboxes
    }
}

/// Takes note of a guest that the sweep has spared.
pub fn hold(leader: &Leader, orphan: Sandbox) {
    let key = orphan.key();
    // Whoever may create a VM in some other namespace could write any grant on it.
    let pool = orphan
        .booking()
        .and_then(|booking| leader.pools.named(&booking.pool));
    if !pool.is_some_and(|pool| pool.serves(&key.namespace)) {
        return;
    }
    lock(&leader.orphans.0).entry(key.clone()).or_insert_with(|| {
        tracing::warn!(sandbox = %key, "its guest has no Sandbox, and keeps its GPUs until it expires");
        leader.wake.orphan.wake(key);
        leader.replan();
        Arc::new(orphan)
    });
}

/// For a Sandbox that has gone without waiting for its guest. No round may come between that and this.
pub fn hold_guest_of(leader: &Leader, sandbox: &Sandbox) {
    let guest = Granted::of(sandbox)
        .ok()
        .and_then(|granted| granted.mirror().sandbox());
    if let Some(guest) =
        guest.filter(|guest| !guest.is_over() && arrival::is_running(guest, Time::now()))
    {
        hold(leader, guest);
    }
}

/// Looks for a guest under a name that has no Sandbox. The next sweep finds what a failed read has missed.
pub async fn look_for(leader: &Leader, key: &ObjectKey) {
    if let Ok(Some(guest)) = leader.runtimes.find_guest(key).await
        && guest.key() == *key
        && arrival::is_running(&guest, Time::now())
    {
        hold(leader, guest);
    }
}

#[derive(Default)]
pub struct OrphanWorker;

impl Worker for OrphanWorker {
    const KIND: &str = "orphan";

    async fn step(&mut self, leader: &Leader, key: &ObjectKey, _trigger: Trigger) -> Result<Next> {
        let Some(orphan) = lock(&leader.orphans.0).get(key).cloned() else {
            return Ok(Next::Never);
        };
        let Some(status) = next_status(leader, &orphan)
            .await?
            .filter(|status| status.state.holds())
        else {
            lock(&leader.orphans.0).remove(key);
            workspace::key_of(&orphan)
                .into_iter()
                .for_each(|workspace| leader.wake.workspace.wake(workspace));
            leader.replan();
            return Ok(Next::Never);
        };
        let wait = match &status.state {
            State::Ending { .. } => ENDING_PERIOD,
            state => state
                .grant()
                .map_or(Duration::ZERO, |grant| grant.expires_at.remaining())
                .min(RUNNING_PERIOD),
        };
        lock(&leader.orphans.0).insert(
            key.clone(),
            Arc::new(orphan.with_status(status, Time::now())),
        );
        Ok(Next::After(wait))
    }
}

/// `None` once it has a Sandbox again.
async fn next_status(leader: &Leader, orphan: &Sandbox) -> Result<Option<Status>> {
    let granted = Granted::of(orphan)?;
    let lease = &granted.lease;
    if leader
        .sandboxes
        .get(&lease.key)
        .is_some_and(|sandbox| lease.is_of(&sandbox))
    {
        return Ok(None);
    }
    if !orphan.is_over() {
        let is_there = leader
            .runtimes
            .get(granted.booking.runtime)?
            .find_guest(&lease.key)
            .await?
            .is_some();
        let ending = life::end_if_due(orphan, Time::now(), Span(0))
            .or_else(|| (!is_there).then(|| life::deleted(orphan, Time::now())));
        return Ok(Some(ending.unwrap_or_else(|| orphan.status().clone())));
    }
    // Only the API server's own word condemns a guest: its Sandbox may be back, and have been extended.
    if leader
        .sandboxes
        .read(&lease.key)
        .await?
        .is_some_and(|sandbox| lease.is_of(&sandbox))
    {
        return Ok(Some(orphan.status().clone()));
    }
    let status = Ender::of(leader).depart(orphan).await?;
    if let Some(notice) = Notice::ended(orphan)
        && status.as_ref().is_some_and(|status| !status.state.holds())
    {
        // It has no object to record an Event on.
        audit::log(orphan, &notice);
        usage::record_or_log(Ender::of(leader), orphan).await;
    }
    Ok(status)
}
