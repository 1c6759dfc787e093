//! Taking connections, within bounds that `axum::serve` does not set.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tower::ServiceExt;

/// A connection that has become a WebSocket no longer counts.
const MOST_CONNECTIONS: usize = 1000;
/// It also closes a connection that is idle.
const HEADER_PATIENCE: Duration = Duration::from_secs(20);
const LARGEST_HEAD: usize = 128 * 1024;

pub async fn serve(mut listener: TcpListener, routes: Router) {
    let room = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    while let Ok(place) = room.clone().acquire_owned().await {
        let (stream, _) = Listener::accept(&mut listener).await;
        stream.set_nodelay(true).ok();
        let routes = routes.clone();
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_PATIENCE)
            .max_buf_size(LARGEST_HEAD)
            .serve_connection(
                TokioIo::new(stream),
                service_fn(move |request| routes.clone().oneshot(request)),
            )
            .with_upgrades();
        tokio::spawn(async move {
            connection.await.ok();
            drop(place);
        });
    }
}
