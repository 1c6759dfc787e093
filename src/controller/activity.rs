//! A running sandbox's second worker, which tells its guest of the lease and asks whether it is in use.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::leader::Leader;
use super::workers::{Next, Trigger, Worker};
use crate::api::{ObjectKey, Span, Time};
use crate::error::{Context, Result};
use crate::guest::endpoint;
use crate::model::{Briefing, Granted, Lease, Report, Sandbox, State, hears_guests};
use crate::policy::activity;

const PATIENCE: Duration = Duration::from_secs(20);
/// One answer can be lost on the way.
const FAILURES_UNTIL_UNKNOWN: u32 = 2;
/// A new leader spreads its first questions over this long.
const SPREAD: Span = Span::minutes(1);

#[derive(Default)]
pub struct ActivityWorker(Option<Conversation>);

/// With one guest, since it was last seen to become ready.
struct Conversation {
    lease: Lease,
    token: Option<String>,
    /// What was last sent, whether or not it arrived.
    told: Briefing,
    due: Instant,
    heard_at: Time,
    failures: u32,
}

impl Conversation {
    fn begin(granted: &Granted, delay: Duration) -> Self {
        Self {
            lease: granted.lease.clone(),
            token: None,
            told: activity::briefing(granted.grant),
            due: Instant::now() + delay,
            heard_at: Time::now(),
            failures: 0,
        }
    }

    async fn poll(&mut self, leader: &Leader, granted: &Granted<'_>) -> Result<()> {
        self.told = activity::briefing(granted.grant);
        match ask(leader, granted, &mut self.token).await {
            Ok(report) => {
                self.failures = 0;
                self.heard_at = Time::now();
                let stored = store_report(leader, &self.lease, report).await?;
                let grant = stored.as_ref().and_then(|stored| stored.state().grant());
                let pause = activity::pause_after(grant.unwrap_or(granted.grant), report);
                self.due = Instant::now() + pause.duration();
            }
            Err(error) => {
                tracing::debug!(sandbox = %self.lease.key, error = error.explain(), "its guest gives no report");
                self.failures += 1;
                let pause = activity::pause_after_failures(granted.grant, self.failures);
                self.due = Instant::now() + pause.duration();
            }
        }
        Ok(())
    }
}

impl Worker for ActivityWorker {
    const KIND: &str = "guest's activity";

    async fn step(&mut self, leader: &Leader, key: &ObjectKey, _trigger: Trigger) -> Result<Next> {
        let found = leader
            .sandboxes
            .get(key)
            .filter(|found| found.unread_fields().is_empty());
        let Some(sandbox) = found.filter(|found| matches!(found.state(), State::Running { .. }))
        else {
            return Ok(Next::Never);
        };
        let granted = Granted::of(&sandbox)?;
        if !may_be_asked(leader, &granted) {
            self.0 = None;
            store_silence(leader, &granted.lease, Time::now()).await?;
            return Ok(Next::IDLE);
        }
        self.0.take_if(|earlier| earlier.lease != granted.lease);
        let conversation = self
            .0
            .get_or_insert_with(|| Conversation::begin(&granted, first_delay(&granted)));
        let has_news = conversation.told != activity::briefing(granted.grant);
        if has_news || Instant::now() >= conversation.due {
            conversation.poll(leader, &granted).await?;
        }
        if conversation.failures >= FAILURES_UNTIL_UNKNOWN {
            store_silence(leader, &granted.lease, conversation.heard_at).await?;
        }
        Ok(Next::After(conversation.due - Instant::now()))
    }
}

/// Only a guest whose SSH answers is asked. Any other is booting, hung or stopped in a debugger.
fn may_be_asked(leader: &Leader, granted: &Granted) -> bool {
    let pool = leader.pools.named(&granted.booking.pool);
    let terms = pool.as_ref().map(|pool| &pool.spec);
    granted.sandbox.is_ready() && hears_guests(granted.booking.runtime, terms)
}

/// A guest that has just become ready does not know its end yet. One that is known to answer has heard from an earlier leader.
fn first_delay(granted: &Granted) -> Duration {
    if granted.grant.activity.state.is_unknown() {
        return Duration::ZERO;
    }
    let mut hasher = DefaultHasher::new();
    granted.lease.id.hash(&mut hasher);
    let spread = SPREAD.min(activity::period(granted.grant));
    Duration::from_secs(hasher.finish() % spread.duration().as_secs())
}

/// `token` is filled in at the first question, and spares the later ones a read.
async fn ask(leader: &Leader, granted: &Granted<'_>, token: &mut Option<String>) -> Result<Report> {
    let runtime = leader.runtimes.get(granted.booking.runtime)?;
    let exchange = async {
        let token = match token {
            Some(token) => token,
            None => token.insert(runtime.endpoint_token(granted).await?),
        };
        let guest = runtime.dial_endpoint(granted).await?;
        endpoint::ask(guest, token, &activity::briefing(granted.grant)).await
    };
    timeout(PATIENCE, exchange)
        .await
        .context("the guest does not answer")?
}

/// Asks a guest out of turn. Returns whether it has answered, and that answer is stored.
pub async fn ask_now(leader: &Leader, sandbox: &Sandbox) -> Result<bool> {
    let granted = Granted::of(sandbox)?;
    if may_be_asked(leader, &granted)
        && let Ok(report) = ask(leader, &granted, &mut None).await
    {
        return Ok(store_report(leader, &granted.lease, report)
            .await?
            .is_some());
    }
    store_silence(leader, &granted.lease, Time::now())
        .await
        .map(|()| false)
}

/// The sandbox may well have changed while its guest was being asked.
fn latest(leader: &Leader, lease: &Lease) -> Option<Arc<Sandbox>> {
    leader
        .sandboxes
        .get(&lease.key)
        .filter(|sandbox| lease.is_of(sandbox))
}

async fn store_report(
    leader: &Leader,
    lease: &Lease,
    report: Report,
) -> Result<Option<Arc<Sandbox>>> {
    let Some(sandbox) = latest(leader, lease) else {
        return Ok(None);
    };
    tracing::debug!(sandbox = %lease.key, ?report, "its guest has answered");
    let status = activity::heard(&sandbox, report, Time::now());
    leader
        .sandboxes
        .set_status(&sandbox, status)
        .await
        .map(Some)
}

async fn store_silence(leader: &Leader, lease: &Lease, since: Time) -> Result<()> {
    if let Some(sandbox) = latest(leader, lease) {
        let status = activity::unheard(&sandbox, since);
        leader.sandboxes.set_status(&sandbox, status).await?;
    }
    Ok(())
}
