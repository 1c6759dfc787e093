//! A task for each object, so that one that is slow or broken holds up no other.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::leader::Leader;
use crate::api::ObjectKey;
use crate::error::Result;
use crate::k8s::failure::is_stale;

const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// Bounds the error of a clock that was stepped or suspended.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// It looks after one object, and keeps what it likes between steps.
pub trait Worker: Default + Send + 'static {
    /// As logs call the object.
    const KIND: &str;

    fn step(
        &mut self,
        leader: &Leader,
        key: &ObjectKey,
        trigger: Trigger,
    ) -> impl Future<Output = Result<Next>> + Send;
}

/// Why a step is taken.
#[derive(Clone, Copy, PartialEq)]
pub enum Trigger {
    /// Something may have changed, or the last step failed.
    Change,
    /// Only time has passed.
    Timer,
}

/// When the next step is due, if nothing wakes the worker sooner.
#[derive(Clone, Copy)]
pub enum Next {
    After(Duration),
    /// The worker ends. A later change starts a new one.
    Never,
}

impl Next {
    pub const IDLE: Self = Self::After(LONGEST_SLEEP);
}

pub struct Waker(mpsc::UnboundedSender<ObjectKey>);
pub struct Inbox(mpsc::UnboundedReceiver<ObjectKey>);

pub fn channel() -> (Waker, Inbox) {
    let (sender, receiver) = mpsc::unbounded_channel();
    (Waker(sender), Inbox(receiver))
}

impl Waker {
    pub fn wake(&self, key: ObjectKey) {
        // Nobody listens once the term is over.
        self.0.send(key).ok();
    }
}

pub async fn run<W: Worker>(leader: &Arc<Leader>, Inbox(mut inbox): Inbox) {
    let mut bells = BTreeMap::<ObjectKey, mpsc::Sender<()>>::new();
    let mut tasks = JoinSet::new();
    loop {
        tokio::select! {
            Some(key) = inbox.recv() => match bells.get(&key).filter(|bell| !bell.is_closed()) {
                // If it is full, the worker has been woken already.
                Some(bell) => _ = bell.try_send(()),
                None => {
                    let (bell, rings) = mpsc::channel(1);
                    bells.insert(key.clone(), bell);
                    tasks.spawn(work::<W>(leader.clone(), key, rings));
                }
            },
            Some(finished) = tasks.join_next() => match finished {
                Ok((key, rings)) if rings.is_empty() => _ = bells.remove(&key),
                // It was woken during its last step.
                Ok((key, rings)) => _ = tasks.spawn(work::<W>(leader.clone(), key, rings)),
                Err(error) => tracing::error!(kind = W::KIND, %error, "a worker has crashed"),
            },
            else => return,
        }
    }
}

async fn work<W: Worker>(
    leader: Arc<Leader>,
    key: ObjectKey,
    mut rings: mpsc::Receiver<()>,
) -> (ObjectKey, mpsc::Receiver<()>) {
    let fresh = ExponentialBuilder::default()
        .with_min_delay(Duration::from_millis(250))
        .with_max_delay(LONGEST_PAUSE)
        .without_max_times();
    let mut pauses = fresh.build();
    let mut worker = W::default();
    let mut trigger = Trigger::Change;
    loop {
        rings
            .try_recv()
            .inspect(|()| trigger = Trigger::Change)
            .ok();
        // Boxed, so that a sleeping task stays small.
        let outcome = leader
            .writer
            .while_leading(Box::pin(worker.step(&leader, &key, trigger)))
            .await;
        let wait = match outcome {
            Ok(Next::Never) => return (key, rings),
            Ok(Next::After(wait)) => {
                pauses = fresh.build();
                trigger = Trigger::Timer;
                wait.min(LONGEST_SLEEP)
            }
            Err(error) => {
                if !is_stale(&error) {
                    tracing::warn!(kind = W::KIND, object = %key, error = error.explain(), "will try again");
                }
                trigger = Trigger::Change;
                pauses.next().unwrap_or(LONGEST_PAUSE)
            }
        };
        if timeout(wait, rings.recv()).await.is_ok() {
            trigger = Trigger::Change;
        }
    }
}
