//! A guest's serial console, on a WebSocket.

use std::time::Duration;

use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::response::Response;
use futures::{SinkExt, StreamExt};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::clock;
use super::reply::Problem;
use super::screen::Screen;
use super::views::LOGIN_PERIOD;
use super::visit::Visit;
use crate::client::enter::console_closed;
use crate::error::{Error, Result};
use crate::runtime::GuestStream;

const FRAME: Duration = Duration::from_millis(30);
const HEARTBEAT: Duration = Duration::from_secs(15);

pub async fn socket(visit: Visit, socket: WebSocketUpgrade) -> Result<Response, Problem> {
    let (socket, permit) = visit.bounded(socket)?;
    let zone = clock::zone();
    Ok(socket.on_upgrade(move |mut socket| {
        clock::within(zone, async move {
            // A browser shows nothing of a refused upgrade, so a failure is told on the socket.
            if let Err(error) = attach(&visit, &mut socket).await {
                let farewell = json!({"closed": Problem::from(error).sentence()});
                socket.send(Message::text(farewell.to_string())).await.ok();
            }
            socket.close().await.ok();
            drop(permit);
        })
    }))
}

async fn attach(visit: &Visit, socket: &mut WebSocket) -> Result<()> {
    let connection = visit.for_changing();
    let sandbox = visit.sandbox().await?;
    let console = connection.console(&sandbox).await?;
    let watched = connection.watch(&sandbox);
    tokio::select! {
        is_closed_by_the_guest = relay(socket, console) => match is_closed_by_the_guest {
            true => Err(console_closed(&watched, &visit.name).into()),
            false => Ok(()),
        },
        error = connection.until_shut_out(&sandbox, watched.clone()) => Err(error),
        error = until_logged_out(visit) => Err(error),
    }
}

/// A console outlives its token too.
async fn until_logged_out(visit: &Visit) -> Error {
    loop {
        sleep(LOGIN_PERIOD).await;
        if visit.view.is_logged_out(visit.notes.clone()).await {
            return Error::new("the login that opened this console has expired")
                .hint("open it again");
        }
    }
}

/// Returns whether it was the guest's end that closed.
async fn relay(socket: &mut WebSocket, console: GuestStream) -> bool {
    let (mut from_guest, mut to_guest) = tokio::io::split(console);
    let (mut to_browser, mut from_browser) = socket.split();
    let (answers, mut answered) = mpsc::channel::<String>(16);
    // Apart, since a guest that echoes a paste stops reading until that echo has been read.
    let up = async {
        loop {
            let text = tokio::select! {
                Some(answer) = answered.recv() => answer,
                heard = from_browser.next() => match heard {
                    Some(Ok(Message::Text(keys))) => keys.as_str().into(),
                    Some(Ok(_)) => continue,
                    _ => return false,
                },
            };
            if to_guest.write_all(text.as_bytes()).await.is_err() {
                return true;
            }
        }
    };
    let down = async {
        let mut screen = Screen::new();
        let mut buffer = vec![0; 16 * 1024];
        let mut frames = interval(FRAME);
        frames.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut is_stale = true;
        loop {
            tokio::select! {
                read = from_guest.read(&mut buffer) => {
                    let Ok(length @ 1..) = read else { return true };
                    let answer = screen.print(&buffer[..length]);
                    if !answer.is_empty() {
                        answers.try_send(answer).ok();
                    }
                    is_stale = true;
                }
                _ = frames.tick(), if is_stale => {
                    is_stale = false;
                    if to_browser.send(Message::text(json!(screen.update()).to_string())).await.is_err() {
                        return false;
                    }
                }
                () = sleep(HEARTBEAT) => is_stale = true,
            }
        }
    };
    tokio::select! {
        closed = up => closed,
        closed = down => closed,
    }
}
