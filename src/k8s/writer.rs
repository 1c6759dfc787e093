//! The leader's one way to the API server. Every write of a term passes through here, whoever makes it, and
//! none gets out once the leader lock may have lapsed.

use std::sync::{Arc, Mutex};

use kube::Client;
use kube::client::Body;
use tokio::time::Instant;

use crate::error::{Error, Result};
use crate::sync::lock;

/// The moment until which the leader lock can be trusted.
#[derive(Clone)]
pub struct Fence(Arc<Mutex<Instant>>);

#[derive(Debug, thiserror::Error)]
#[error("the leader lock may have lapsed")]
struct NotLeading;

impl Fence {
    pub fn until(deadline: Instant) -> Self {
        Self(Arc::new(Mutex::new(deadline)))
    }

    pub fn holds(&self) -> bool {
        Instant::now() < self.deadline()
    }

    pub fn deadline(&self) -> Instant {
        *lock(&self.0)
    }

    pub fn move_to(&self, deadline: Instant) {
        *lock(&self.0) = deadline;
    }
}

pub struct Writer {
    client: Client,
    fence: Fence,
}

impl Writer {
    pub fn new(client: Client, fence: Fence) -> Self {
        let namespace = client.default_namespace().to_owned();
        let checked = fence.clone();
        let service = tower::service_fn(move |request: http::Request<Body>| {
            let client = client.clone();
            let fence = checked.clone();
            async move {
                // At the last moment, since a process that was frozen wakes with no idea how late it is.
                if request.method() != http::Method::GET && !fence.holds() {
                    return Err(tower::BoxError::from(NotLeading));
                }
                Ok(client.send(request).await?)
            }
        });
        Self {
            client: Client::new(service, namespace),
            fence,
        }
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Abandons `work` at whichever await it has reached when the lock may have lapsed. This guards what is no
    /// call to the API server, such as starting QEMU.
    pub async fn while_leading<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut work = std::pin::pin!(work);
        std::future::poll_fn(|context| {
            if !self.fence.holds() {
                return std::task::Poll::Ready(Err(Error::of(NotLeading)));
            }
            work.as_mut().poll(context)
        })
        .await
    }
}
