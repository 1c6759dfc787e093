//! Telling an open page that it is out of date. This is a WebSocket, since a browser opens only six other streams to a host.

use std::time::Duration;

use axum::extract::Query;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::response::Response;
use futures::StreamExt;
use futures::stream::BoxStream;
use kube::ResourceExt;
use serde::Deserialize;
use tokio::time::{interval, sleep};

use super::reply::Problem;
use super::visit::Visit;
use crate::api::Time;
use crate::client::logs;
use crate::client::view::Objects;
use crate::model::State;
use crate::runtime::Reach;

/// Changes within this time are told of as one.
const PAUSE: Duration = Duration::from_millis(700);
/// Proxies close a socket that is silent, and a page that hears nothing knows that it is cut off.
const HEARTBEAT: Duration = Duration::from_secs(15);

/// A page that takes the API server to draw is told of less than every change.
#[derive(Deserialize)]
pub struct Interest {
    /// Only of this sandbox, and its console's output.
    log: Option<String>,
    /// Only of leases that begin and end.
    #[serde(default)]
    usage: bool,
}

/// What such a page shows.
#[derive(PartialEq)]
struct Subject {
    state: Option<State>,
    leases: Vec<Option<String>>,
    controller_silent_since: Option<Time>,
}

impl Interest {
    fn subject(&self, objects: &Objects) -> Subject {
        let logged = self
            .log
            .as_ref()
            .and_then(|name| objects.sandboxes.get(name));
        let leases = objects
            .sandboxes
            .values()
            .filter(|sandbox| self.usage && sandbox.holds());
        Subject {
            state: logged.map(|sandbox| sandbox.state().clone()),
            leases: leases.map(ResourceExt::uid).collect(),
            controller_silent_since: objects.controller_silent_since,
        }
    }
}

pub async fn socket(
    visit: Visit,
    Query(interest): Query<Interest>,
    socket: WebSocketUpgrade,
) -> Result<Response, Problem> {
    let (socket, permit) = visit.bounded(socket)?;
    Ok(socket.on_upgrade(async move |socket| {
        keep_telling(socket, &visit, &interest).await;
        drop(permit);
    }))
}

async fn keep_telling(mut socket: WebSocket, visit: &Visit, interest: &Interest) -> Option<()> {
    let log = interest.log.as_deref();
    let mut changes = visit.view.changes();
    let subject = || interest.subject(&visit.view.objects());
    let mut last_seen = subject();
    let mut output = console_output(visit, log).await;
    let mut heartbeat = interval(HEARTBEAT);
    while !changes.borrow().has_lapsed {
        let mut has_news = tokio::select! {
            _ = changes.changed() => log.is_none() && !interest.usage,
            Some(()) = output.next() => true,
            _ = heartbeat.tick() => false,
            heard = socket.recv() => heard?.ok().map(|_| false)?,
        };
        if subject() != last_seen {
            has_news = true;
            last_seen = subject();
            output = console_output(visit, log).await;
        }
        socket
            .send(Message::text(if has_news { "changed" } else { "" }))
            .await
            .ok()?;
        sleep(PAUSE).await;
    }
    None
}

async fn console_output(visit: &Visit, name: Option<&str>) -> BoxStream<'static, ()> {
    let sandbox = name.and_then(|name| visit.view.objects().sandboxes.get(name).cloned());
    match sandbox {
        Some(sandbox)
            if let Ok(chunks) =
                logs::read(&visit.for_looking(), &sandbox, Reach::FollowTail).await =>
        {
            chunks.ready_chunks(1000).map(drop).fuse().boxed()
        }
        _ => futures::stream::pending().boxed(),
    }
}
