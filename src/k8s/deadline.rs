//! How long we wait for an API server that accepts a request and never answers it.

use std::time::Duration;

use kube::Client;
use kube::client::Body;

use crate::error::{Context, Error, Result};

/// Of each call that the controller, the reaper or an agent makes.
pub const CALL_DEADLINE: Duration = Duration::from_secs(10);
pub const PATIENCE: Duration = Duration::from_secs(12);

/// For a person who is waiting. `attempt` is such as "cannot list the pools".
pub async fn with_timeout<T, E>(
    attempt: impl Into<String>,
    request: impl Future<Output = Result<T, E>>,
) -> Result<T>
where
    E: std::error::Error + Send + Sync + 'static,
{
    match tokio::time::timeout(PATIENCE, request).await {
        Ok(answer) => answer.context(attempt),
        Err(_) => Err(Error::new(format!(
            "{}: no answer in {}s",
            attempt.into(),
            PATIENCE.as_secs()
        ))
        .hint("check your network and VPN, and that the cluster is well")),
    }
}

#[derive(Debug, thiserror::Error)]
#[error("no answer in {}s", CALL_DEADLINE.as_secs())]
struct NoAnswer;

/// The same client, with [`CALL_DEADLINE`] on every call. A watch has that long to begin.
pub fn with_deadlines(client: Client) -> Client {
    let namespace = client.default_namespace().to_owned();
    let service = tower::service_fn(move |request| {
        let call = tokio::time::timeout(CALL_DEADLINE, call(client.clone(), request));
        async move { Ok::<_, tower::BoxError>(call.await.map_err(|_| NoAnswer)??) }
    });
    Client::new(service, namespace)
}

async fn call(client: Client, request: http::Request<Body>) -> kube::Result<http::Response<Body>> {
    let mut options = request.uri().query().unwrap_or_default().split('&');
    let is_watch = options.any(|option| option == "watch=true");
    let response = client.send(request).await?;
    if is_watch {
        return Ok(response);
    }
    let (head, body) = response.into_parts();
    Ok(http::Response::from_parts(
        head,
        body.collect_bytes().await?.into(),
    ))
}
