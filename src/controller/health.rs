//! The controller's HTTP endpoints. A standby is as healthy and as ready as the leader.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use http::StatusCode;
use kube::Client;

use super::metrics::Metrics;
use crate::error::{Context, Result};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Serves in the background, once the address is bound.
pub async fn serve(address: SocketAddr, client: Client, metrics: Arc<Metrics>) -> Result<()> {
    // `[::]` means every address, also on a machine with IPv6 turned off.
    let fallback = (address.ip() == Ipv6Addr::UNSPECIFIED)
        .then(|| (Ipv4Addr::UNSPECIFIED, address.port()).into());
    let addresses: Vec<_> = [address].into_iter().chain(fallback).collect();
    let listener = tokio::net::TcpListener::bind(&addresses[..])
        .await
        .context(format!("cannot listen on {address}"));
    let listener = listener.map_err(|error| error.hint("give --listen another address"))?;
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
        .route("/healthz", get(async || "ok\n"))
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
