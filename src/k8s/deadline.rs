//! How long a person at a terminal waits for the API server.

use std::time::Duration;

use crate::error::{Context, Error, Result};

pub const PATIENCE: Duration = Duration::from_secs(12);

/// Fails a request that a server accepts and never answers.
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
