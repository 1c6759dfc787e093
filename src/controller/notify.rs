//! Delivering notices as log lines, metrics, Events and webhook calls. None of it can hold up a lease.

use std::sync::Arc;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use futures::StreamExt;
use futures::channel::mpsc::{UnboundedSender, unbounded};
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client, Resource};
use tokio::task::JoinHandle;

use super::kinds::OwnKind;
use super::metrics::Metrics;
use super::{audit, webhook};
use crate::api::ObjectKey;
use crate::error::Context;
use crate::host::process::unique_id;
use crate::k8s::failure::{is_definite, status_code};
use crate::model::{EndReason, Notice, Sandbox};
use crate::text::printable;

/// The API server refuses a longer note.
const NOTE_BYTES: usize = 1024;
/// Each mostly waits, and those that hang must leave room for the rest.
const DELIVERIES_AT_ONCE: usize = 64;
const REPORTER: &str = "glovebox";

/// What a notice is about.
#[derive(Clone)]
pub struct Subject {
    pub reference: ObjectReference,
    pub key: ObjectKey,
    /// Empty for a node or a pool.
    pub owner: String,
    /// Whose webhook is called. `None`: that of the first pool that has the node or serves the namespace.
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

#[derive(Clone)]
struct Letter {
    subject: Subject,
    notice: Notice,
    at: jiff::Timestamp,
}

#[derive(Clone)]
pub struct Notifier {
    events: UnboundedSender<Letter>,
    chat: UnboundedSender<Letter>,
    metrics: Arc<Metrics>,
}

impl Notifier {
    /// The task does the delivering, and ends once the notifier is closed and its queues are empty.
    pub fn start(client: &Client, metrics: Arc<Metrics>) -> (Self, JoinHandle<()>) {
        let (events, event_queue) = unbounded();
        let (chat, chat_queue) = unbounded();
        let client = client.clone();
        let deliveries = tokio::spawn(async move {
            tokio::join!(
                event_queue.for_each_concurrent(DELIVERIES_AT_ONCE, |letter| record_event(
                    client.clone(),
                    letter
                )),
                chat_queue
                    .for_each_concurrent(DELIVERIES_AT_ONCE, |letter| post(client.clone(), letter)),
            );
        });
        (
            Self {
                events,
                chat,
                metrics,
            },
            deliveries,
        )
    }

    pub fn close(&self) {
        self.events.close_channel();
        self.chat.close_channel();
    }

    pub fn send_about_lease(&self, sandbox: &Sandbox, notice: Notice) {
        audit::log(sandbox, &notice);
        self.metrics.count(sandbox, &notice);
        self.deliver(sandbox.subject(), notice);
    }

    pub fn send(&self, subject: Subject, notice: Notice) {
        let text = printable(&notice.text());
        if notice.is_audited() {
            tracing::info!(audit = true, event = notice.reason(), node = %subject.key, by = notice.by(), "{text}");
        } else {
            tracing::warn!(event = notice.reason(), about = %subject.key, "{text}");
        }
        self.deliver(subject, notice);
    }

    fn deliver(&self, subject: Subject, notice: Notice) {
        let letter = Letter {
            subject,
            notice,
            at: jiff::Timestamp::now(),
        };
        if letter.notice.is_for_chat() {
            self.chat.unbounded_send(letter.clone()).ok();
        }
        self.events.unbounded_send(letter).ok();
    }
}

fn event(
    Letter {
        subject,
        notice,
        at,
    }: &Letter,
) -> Event {
    let mut note = notice.text();
    note.truncate(note.floor_char_boundary(NOTE_BYTES));
    // The Sandbox goes, so this is how its owner's next command finds out what became of it.
    let is_by_another = matches!(
        notice.end_reason(),
        Some(EndReason::Deleted { by: Some(_) })
    );
    let owner = ObjectReference {
        kind: Some("User".into()),
        name: Some(subject.owner.clone()),
        ..ObjectReference::default()
    };
    Event {
        metadata: ObjectMeta {
            name: Some(format!("{:.200}.{}", subject.key.name, unique_id())),
            ..ObjectMeta::default()
        },
        event_time: Some(MicroTime(*at)),
        type_: Some(
            if notice.is_warning() {
                "Warning"
            } else {
                "Normal"
            }
            .into(),
        ),
        reason: Some(notice.reason().into()),
        action: Some("Lease".into()),
        note: Some(note),
        regarding: Some(subject.reference.clone()),
        related: is_by_another.then_some(owner),
        reporting_controller: Some(REPORTER.into()),
        reporting_instance: Some(REPORTER.into()),
        ..Event::default()
    }
}

/// Each try has the same name, so a lost answer makes no second Event.
async fn record_event(client: Client, letter: Letter) {
    let event = event(&letter);
    let namespace = letter
        .subject
        .reference
        .namespace
        .as_deref()
        .unwrap_or("default");
    let api = Api::<Event>::namespaced(client, namespace);
    let create = || async {
        api.create(&PostParams::default(), &event)
            .await
            .context("cannot record an Event")
    };
    let pauses = ExponentialBuilder::default()
        .with_min_delay(Duration::from_millis(250))
        .with_max_times(8);
    match create.retry(pauses).when(|error| !is_definite(error)).await {
        Err(error) if status_code(&error) != Some(409) => {
            tracing::warn!(about = %letter.subject.key, error = error.explain(), "a notice was not delivered")
        }
        _ => {}
    }
}

async fn post(
    client: Client,
    Letter {
        subject, notice, ..
    }: Letter,
) {
    if let Err(error) = webhook::post(&client, &subject, &notice).await {
        tracing::warn!(about = %subject.key, error = error.explain(), "a notice was not delivered");
    }
}
