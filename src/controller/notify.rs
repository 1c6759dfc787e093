//! Delivering notices as log lines, metrics, Events and webhook calls. None of it can hold up a lease.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::channel::mpsc::{UnboundedSender, unbounded};
use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::runtime::events::{Event, EventType, Recorder, Reporter};
use kube::{Client, Resource};

use super::metrics::Metrics;
use super::webhook;
use crate::api::{ObjectKey, Sandbox, reason};
use crate::model::notice::Notice;

/// The API server refuses a longer note.
const NOTE_BYTES: usize = 1024;

type Queue = UnboundedSender<(Subject, Notice)>;

/// What a notice is about.
#[derive(Clone)]
pub struct Subject {
    pub reference: ObjectReference,
    pub key: ObjectKey,
    /// Empty for a node.
    pub owner: String,
    /// Whose webhook is called. `None`: that of the namespace's first pool.
    pub pool: Option<String>,
}

impl Subject {
    pub fn new(
        object: &impl Resource<DynamicType = ()>,
        owner: &str,
        pool: Option<String>,
    ) -> Self {
        Self {
            reference: object.object_ref(&()),
            key: ObjectKey::of(object),
            owner: owner.into(),
            pool,
        }
    }
}

pub struct Notifier {
    events: Queue,
    chat: Queue,
    metrics: Arc<Metrics>,
}

impl Notifier {
    /// The future does the delivering, and resolves when the notifier is dropped and its queues are empty.
    pub fn new(client: &Client, metrics: Arc<Metrics>) -> (Self, BoxFuture<'static, ()>) {
        let (events, event_queue) = unbounded();
        let (chat, chat_queue) = unbounded();
        let client = client.clone();
        let deliveries = async move {
            let publish = event_queue.for_each_concurrent(4, |(subject, notice)| {
                publish(client.clone(), subject, notice)
            });
            let post = chat_queue.for_each_concurrent(16, |(subject, notice)| {
                post(client.clone(), subject, notice)
            });
            tokio::join!(publish, post);
        };
        (
            Self {
                events,
                chat,
                metrics,
            },
            Box::pin(deliveries),
        )
    }

    /// For an orphan, which has no object to record an Event on.
    pub fn audit_end(&self, orphan: &Sandbox) {
        log(orphan, &Notice::ended(orphan));
    }

    pub fn send(&self, sandbox: &Arc<Sandbox>, notice: Notice) {
        let booking = sandbox.booking();
        log(sandbox, &notice);
        self.metrics.count(sandbox, &notice);
        let pool = booking
            .map(|booking| booking.pool.clone())
            .or(sandbox.spec.pool.clone());
        self.deliver(Subject::new(&**sandbox, &sandbox.spec.owner, pool), notice);
    }

    /// For a workspace or a node.
    pub fn tell(&self, subject: Subject, notice: Notice) {
        tracing::warn!(event = notice.reason, about = %subject.key, "{}", crate::text::printable(&notice.text()));
        self.deliver(subject, notice);
    }

    fn deliver(&self, subject: Subject, notice: Notice) {
        if notice.is_for_chat() {
            self.chat
                .unbounded_send((subject.clone(), notice.clone()))
                .ok();
        }
        self.events.unbounded_send((subject, notice)).ok();
    }
}

fn log(sandbox: &Sandbox, notice: &Notice) {
    let booking = sandbox.booking();
    tracing::info!(
        audit = notice.is_audited(),
        event = notice.reason,
        sandbox = %sandbox.key(),
        owner = sandbox.spec.owner,
        by = (notice.reason == reason::DELETED).then(|| sandbox.deleted_by().unwrap_or("unknown")),
        node = booking.map(|booking| &booking.node),
        gpus = booking.map(|booking| booking.gpus),
        expires_at = sandbox.expires_at().map(tracing::field::display),
        "{}",
        crate::text::printable(&notice.text())
    );
}

async fn publish(client: Client, subject: Subject, notice: Notice) {
    let mut note = notice.text();
    note.truncate(note.floor_char_boundary(NOTE_BYTES));
    let type_ = if notice.is_warning() {
        EventType::Warning
    } else {
        EventType::Normal
    };
    // The Sandbox goes, so this is how its owner's next command finds out what became of it.
    let secondary = notice.is_by_another.then(|| ObjectReference {
        kind: Some("User".into()),
        name: Some(subject.owner.clone()),
        ..ObjectReference::default()
    });
    let event = Event {
        type_,
        reason: notice.reason,
        note: Some(note),
        action: "Lease".into(),
        secondary,
    };
    // A recorder of its own: a shared one would fold a second warning into the first, and keep the old text.
    let recorder = Recorder::new(client, Reporter::from("glovebox"));
    let published = tokio::time::timeout(
        Duration::from_secs(10),
        recorder.publish(&event, &subject.reference),
    )
    .await;
    if !matches!(published, Ok(Ok(()))) {
        tracing::warn!(about = %subject.key, outcome = ?published, "cannot record an Event");
    }
}

async fn post(client: Client, subject: Subject, notice: Notice) {
    if let Err(error) = webhook::post(&client, &subject, &notice).await {
        tracing::warn!(about = %subject.key, error = error.explain(), "a notice was not delivered");
    }
}
