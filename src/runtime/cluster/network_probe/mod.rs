//! Finding out whether a cluster enforces NetworkPolicies, which no object says.
//!
//! A listener and a dialer run on one node, in the pool's first namespace. Their policies let the dialer reach one
//! port, and forbid it two: one on the way out and one on the way in. See [`program`] for what the pods run.

mod manifest;
pub mod program;

use std::time::Duration;

use k8s_openapi::api::core::v1::{ContainerState, Pod};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::api::{DeleteParams, ListParams, PostParams};
use kube::{Api, Client, ResourceExt};
use tokio::time::{sleep, timeout};

use crate::api::{Enforcement, SandboxPool};
use crate::error::{Context, Error, Result};
use crate::k8s::children::{self, Child};
use crate::k8s::failure::{is_definite, unless_404};
use crate::k8s::namespace_limits::NamespaceLimits;
use crate::k8s::pod_state;
use manifest::Role;

/// For both pods to start, and for the dialer's own patience.
const PATIENCE: Duration = Duration::from_secs(240);
const POLL_PERIOD: Duration = Duration::from_secs(1);

pub struct Probe<'a> {
    pub client: &'a Client,
    pub pool: &'a SandboxPool,
    pub node: &'a str,
    /// glovebox's own.
    pub image: &'a str,
}

impl Probe<'_> {
    pub async fn run(&self) -> Result<Enforcement> {
        let outcome = timeout(PATIENCE, self.try_the_ports()).await;
        if let Err(error) = self.delete_objects().await {
            tracing::warn!(
                error = error.explain(),
                "the next probe will remove what is left of this one"
            );
        }
        outcome.unwrap_or_else(|_| {
            Err(Error::new(format!(
                "its pods have not finished within {} minutes; the Events of the namespace {} may say why",
                PATIENCE.as_secs() / 60,
                self.pool.home_namespace()
            )))
        })
    }

    fn pods(&self) -> Api<Pod> {
        Api::namespaced(self.client.clone(), self.pool.home_namespace())
    }

    fn policies(&self) -> Api<NetworkPolicy> {
        Api::namespaced(self.client.clone(), self.pool.home_namespace())
    }

    async fn try_the_ports(&self) -> Result<Enforcement> {
        // An earlier leader may have been stopped in the middle of one.
        while self.delete_objects().await? {
            sleep(POLL_PERIOD).await;
        }
        for role in [Role::Listener, Role::Dialer] {
            let policy = manifest::policy(self, role)?;
            let created = self
                .policies()
                .create(&PostParams::default(), &policy)
                .await;
            created.context("its NetworkPolicy was not accepted")?;
        }
        let limits = NamespaceLimits::read(self.client, self.pool.home_namespace()).await?;
        let listener = manifest::pod(self, Role::Listener, &["listen", "$(POD_IP)"], &limits)?;
        let address = self
            .start_and_await(&listener, address_once_running)
            .await?;
        let dialer = manifest::pod(
            self,
            Role::Dialer,
            &["dial", &address, "/dev/termination-log"],
            &limits,
        )?;
        self.start_and_await(&dialer, finding).await
    }

    async fn start_and_await<T>(&self, wanted: &Pod, read: fn(&Pod) -> Option<T>) -> Result<T> {
        let created = self.pods().create(&PostParams::default(), wanted).await;
        let mut pod = created.context("its pod was not accepted")?;
        loop {
            if let Some(found) = read(&pod) {
                return Ok(found);
            } else if let Some(why) = pod_state::why_not_pulled(&pod) {
                return Err(Error::new(format!("its image cannot be pulled: {why}")));
            } else if let Some(why) = why_ended(&pod) {
                return Err(Error::new(format!("its pod has failed: {why}")));
            }
            sleep(POLL_PERIOD).await;
            match children::get(&self.pods(), &pod.name_any()).await {
                Ok(found) => pod = found.ok_or_else(|| Error::new("its pod was deleted"))?,
                Err(error) if is_definite(&error) => return Err(error),
                // Guests start when a probe fails, so one lost answer must not fail it.
                Err(_) => {}
            }
        }
    }

    /// Returns whether there were any.
    async fn delete_objects(&self) -> Result<bool> {
        let had_pods = self.delete_all(self.pods()).await?;
        let had_policies = self.delete_all(self.policies()).await?;
        Ok(had_pods || had_policies)
    }

    async fn delete_all<K: Child>(&self, api: Api<K>) -> Result<bool> {
        let ours = ListParams::default().labels(&manifest::selector(self));
        let found = api
            .list(&ours)
            .await
            .context("cannot look for its objects")?;
        for object in &found {
            // With no grace, or a pod on a node that has died would keep its name from every later probe.
            let at_once = DeleteParams::background().grace_period(0);
            unless_404(api.delete(&object.name_any(), &at_once).await)
                .context("cannot delete its objects")?;
        }
        Ok(!found.items.is_empty())
    }
}

/// A service mesh may have added containers.
fn own_state(pod: &Pod) -> Option<&ContainerState> {
    pod_state::containers(pod)
        .find(|container| container.name == manifest::CONTAINER)?
        .state
        .as_ref()
}

fn address_once_running(pod: &Pod) -> Option<String> {
    own_state(pod)?.running.as_ref()?;
    pod.status.as_ref()?.pod_ip.clone()
}

fn finding(pod: &Pod) -> Option<Enforcement> {
    let end = own_state(pod)?
        .terminated
        .as_ref()
        .filter(|end| end.exit_code == 0)?;
    serde_json::from_str(end.message.as_deref()?).ok()
}

fn why_ended(pod: &Pod) -> Option<String> {
    let status = pod.status.as_ref()?;
    let said = match own_state(pod).and_then(|state| state.terminated.clone()) {
        Some(end) => end.message.or(end.reason),
        None if status.phase.as_deref() == Some("Failed") => status.message.clone(),
        None => return None,
    };
    Some(
        said.unwrap_or_default()
            .trim()
            .trim_start_matches("error: ")
            .into(),
    )
}
