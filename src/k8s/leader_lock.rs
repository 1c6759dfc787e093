//! The leader lock: a Kubernetes Lease, which its holder stops acting on well before it can lapse.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::writer::Fence;

pub const NAME: &str = "glovebox-controller";
/// How long others wait on a lock that is not renewed.
const LAPSES_AFTER: Duration = Duration::from_secs(15);
/// How long its holder acts on one renewal. The difference lets writes in flight land first.
const TRUSTED_FOR: Duration = Duration::from_secs(10);
const RETRY_PERIOD: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct LeaderLock {
    api: Api<Lease>,
    identity: String,
    /// Another's hold and when we first saw it. Timed by our own clock, so that skew does not matter.
    seen: Option<(LeaseSpec, Instant)>,
    /// As we last stored it, which spares a read before each renewal.
    held: Option<Lease>,
}

impl LeaderLock {
    pub fn new(client: &Client, identity: String) -> Self {
        Self {
            api: Api::default_namespaced(client.clone()),
            identity,
            seen: None,
            held: None,
        }
    }

    pub async fn acquire(&mut self) -> Fence {
        loop {
            let deadline = Instant::now() + TRUSTED_FOR;
            if self.claim(deadline).await {
                return Fence::until(deadline);
            }
            sleep(RETRY_PERIOD).await;
        }
    }

    /// Renews the lock, and returns when the last renewal can no longer be trusted.
    pub async fn keep(mut self, fence: Fence) {
        while timeout_at(fence.deadline(), sleep(RETRY_PERIOD))
            .await
            .is_ok()
            && fence.holds()
        {
            let asked = Instant::now();
            if self.claim(fence.deadline()).await && fence.holds() {
                fence.move_to(asked + TRUSTED_FOR);
            }
        }
    }

    /// Lets a standby take over at once. Failing that, the lock lapses.
    pub async fn release(&self) {
        let release = async {
            let mut lease = self.api.get(NAME).await.ok()?;
            lease
                .spec
                .as_mut()?
                .holder_identity
                .take_if(|holder| *holder == self.identity)?;
            self.api
                .replace(NAME, &PostParams::default(), &lease)
                .await
                .ok()
        };
        timeout(RETRY_PERIOD, release).await.ok();
    }

    async fn claim(&mut self, deadline: Instant) -> bool {
        match timeout_at(deadline, self.try_claim()).await {
            Ok(Ok(claimed)) => return claimed,
            Ok(Err(kube::Error::Api(status))) if matches!(status.code, 404 | 409) => {}
            Ok(Err(error)) => tracing::warn!(%error, "cannot write the leader lock"),
            Err(_) => tracing::warn!("the API server is slow to write the leader lock"),
        }
        false
    }

    async fn try_claim(&mut self) -> kube::Result<bool> {
        let ours = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(LAPSES_AFTER.as_secs() as i32),
            renew_time: Some(MicroTime(jiff::Timestamp::now())),
            ..LeaseSpec::default()
        });
        let found = match self.held.take() {
            Some(held) => Some(held),
            None => self.api.get_opt(NAME).await?,
        };
        // A lock that was deleted under its holder is waited out like one that is no longer renewed.
        let theirs = match &found {
            Some(lease) => lease.spec.clone().filter(|spec| {
                spec.holder_identity
                    .as_ref()
                    .is_some_and(|holder| *holder != self.identity)
            }),
            None => self.seen.as_ref().map(|(spec, _)| spec.clone()),
        };
        if let Some(theirs) = theirs {
            self.seen.take_if(|(seen, _)| *seen != theirs);
            if self
                .seen
                .get_or_insert((theirs, Instant::now()))
                .1
                .elapsed()
                < LAPSES_AFTER
            {
                return Ok(false);
            }
        }
        let stored = match found {
            Some(lease) => {
                self.api
                    .replace(
                        NAME,
                        &PostParams::default(),
                        &Lease {
                            spec: ours,
                            ..lease
                        },
                    )
                    .await?
            }
            None => {
                let metadata = ObjectMeta {
                    name: Some(NAME.into()),
                    ..ObjectMeta::default()
                };
                self.api
                    .create(
                        &PostParams::default(),
                        &Lease {
                            metadata,
                            spec: ours,
                        },
                    )
                    .await?
            }
        };
        self.held = Some(stored);
        self.seen = None;
        Ok(true)
    }
}
