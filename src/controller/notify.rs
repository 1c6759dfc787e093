//! Delivering notices as log lines, metrics, Events and webhook calls. None of it can hold up a lease.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::channel::mpsc::{UnboundedSender, unbounded};
use futures::future::BoxFuture;
use kube::runtime::events::{Event, EventType, Recorder, Reporter};
use kube::{Client, Resource};

use super::metrics::Metrics;
use super::webhook;
use crate::api::Sandbox;
use crate::lease::notice::Notice;

/// The API server refuses a longer note.
const NOTE_BYTES: usize = 1024;

type Queue = UnboundedSender<(Arc<Sandbox>, Notice)>;

pub struct Notifier {
    events: Queue,
    chat: Queue,
    metrics: Arc<Metrics>,
}

impl Notifier {
    /// The future does the delivering, and resolves when the notifier is dropped and its queues are empty.
    pub fn new(client: &Client, metrics: Arc<Metrics>) -> (Self, BoxFuture<'static, ()>) {
        let ((events, event_queue), (chat, chat_queue)) = (unbounded(), unbounded());
        let client = client.clone();
        let deliveries = async move {
            let publish = event_queue
                .for_each_concurrent(4, |(sandbox, notice)| publish(client.clone(), sandbox, notice));
            let post =
                chat_queue.for_each_concurrent(16, |(sandbox, notice)| post(client.clone(), sandbox, notice));
            tokio::join!(publish, post);
        };
        (Self { events, chat, metrics }, Box::pin(deliveries))
    }

    pub fn send(&self, sandbox: &Arc<Sandbox>, notice: Notice) {
        let booking = sandbox.booking();
        tracing::info!(
            audit = notice.is_audited(),
            event = notice.reason,
            sandbox = %sandbox.key(),
            owner = sandbox.spec.owner,
            node = booking.map(|booking| &booking.node),
            gpus = booking.map(|booking| booking.gpus),
            expires_at = sandbox.expires_at().map(tracing::field::display),
            "{}",
            crate::text::printable(&notice.text())
        );
        self.metrics.count(sandbox, &notice);
        if notice.is_for_chat() {
            self.chat.unbounded_send((sandbox.clone(), notice.clone())).ok();
        }
        self.events.unbounded_send((sandbox.clone(), notice)).ok();
    }
}

async fn publish(client: Client, sandbox: Arc<Sandbox>, notice: Notice) {
    let mut note = notice.text();
    note.truncate(note.floor_char_boundary(NOTE_BYTES));
    let type_ = if notice.is_warning() { EventType::Warning } else { EventType::Normal };
    let event =
        Event { type_, reason: notice.reason, note: Some(note), action: "Lease".into(), secondary: None };
    // A recorder of its own: a shared one would fold a second warning into the first, and keep the old text.
    let recorder = Recorder::new(client, Reporter::from("glovebox"));
    let published =
        tokio::time::timeout(Duration::from_secs(10), recorder.publish(&event, &sandbox.object_ref(&())))
            .await;
    if !matches!(published, Ok(Ok(()))) {
        tracing::warn!(sandbox = %sandbox.key(), outcome = ?published, "cannot record an Event");
    }
}

async fn post(client: Client, sandbox: Arc<Sandbox>, notice: Notice) {
    if let Err(error) = webhook::post(&client, &sandbox, &notice).await {
        tracing::warn!(sandbox = %sandbox.key(), error = error.explain(), "a notice was not delivered");
    }
}
