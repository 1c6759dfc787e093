//! The controller's HTTP endpoints. A standby is as ready as the leader, and has no loop that could stall.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Mutex;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use http::StatusCode;
use tokio::time::Instant;

use super::Controller;
use crate::error::{Context, Result};
use crate::sync::lock;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A leader finishes a round at least every ten seconds.
const STALLED_AFTER: Duration = Duration::from_secs(60);

/// When the planning loop last finished a round. `None` while another replica leads.
#[derive(Default)]
pub struct Pulse(Mutex<Option<Instant>>);

impl Pulse {
    pub(super) fn beat(&self) {
        *lock(&self.0) = Some(Instant::now());
    }

    pub(super) fn stop(&self) {
        *lock(&self.0) = None;
    }

    pub(super) fn health(&self) -> (StatusCode, &'static str) {
        if lock(&self.0).is_some_and(|last| last.elapsed() > STALLED_AFTER) {
            (
                StatusCode::SERVICE_UNAVAILABLE,
                "the planning loop has stalled\n",
            )
        } else {
            (StatusCode::OK, "ok\n")
        }
    }
}

/// Serves in the background, once the address is bound.
pub async fn serve(address: SocketAddr, controller: Controller) -> Result<()> {
    let Controller {
        client,
        metrics,
        pulse,
        ..
    } = controller;
    // `[::]` means every address, also on a machine with IPv6 turned off.
    let fallback = (address.ip() == Ipv6Addr::UNSPECIFIED)
        .then(|| (Ipv4Addr::UNSPECIFIED, address.port()).into());
    let addresses: Vec<_> = [address].into_iter().chain(fallback).collect();
    let listener = tokio::net::TcpListener::bind(&addresses[..])
        .await
        .context(format!("cannot listen on {address}"));
    let listener = listener.map_err(|error| error.hint("choose another address"))?;
    let ready = async move || match tokio::time::timeout(
        Duration::from_secs(3),
        client.apiserver_version(),
    )
    .await
    {
        Ok(Ok(_)) => (StatusCode::OK, "ok\n"),
        _ => (
            StatusCode::SERVICE_UNAVAILABLE,
            "the API server does not answer\n",
        ),
    };
    let routes = Router::new()
        .route("/healthz", get(async move || pulse.health()))
        .route("/readyz", get(ready))
        .route(
            "/metrics",
            get(async move || {
                (
                    [(http::header::CONTENT_TYPE, OPEN_METRICS)],
                    metrics.encode(),
                )
            }),
        );
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(())
}
