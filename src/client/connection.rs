//! One user's view of a cluster: the pools, one namespace's objects, and who they are.

use std::fmt::Debug;
use std::sync::Arc;

use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::api::PostParams;
use kube::core::DeserializeGuard;
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;

use super::recent::RecentReads;
use super::view::Objects;
use super::{Destination, Endpoint, Event, Failure, Observer};
use crate::api::{SandboxPool, Workspace};
use crate::error::{Error, Result};
use crate::host::progress::Reporter;
use crate::k8s::deadline::with_timeout;
use crate::k8s::failure::{status_code, unless_404};
use crate::k8s::listing::{self, Listing};
use crate::model::{Refusal, Sandbox};
use crate::policy::terms;

pub struct Connection {
    pub endpoint: Endpoint,
    pub namespace: String,
    /// Oldest first.
    pub pools: Vec<SandboxPool>,
    pub observer: Arc<dyn Observer>,
    /// Who the user is, where that has been asked already.
    pub(super) known_user: Option<String>,
    /// What watches have shown, which is then read in place of the API server.
    pub(super) watched: Option<Arc<Objects>>,
    /// Comes with `watched`.
    pub(super) recent: Option<Arc<RecentReads>>,
}

impl Connection {
    /// Being the first request, listing the pools also says when glovebox is not installed.
    pub async fn open(destination: &Destination, observer: Arc<dyn Observer>) -> Result<Self> {
        Self::through(
            destination.connect().await?,
            destination.namespace.as_deref(),
            observer,
        )
        .await
    }

    pub async fn through(
        endpoint: Endpoint,
        namespace: Option<&str>,
        observer: Arc<dyn Observer>,
    ) -> Result<Self> {
        let api = Api::all(endpoint.client.clone());
        let listing = async { unless_404(listing::list::<SandboxPool>(&api).await) };
        let listing = with_timeout(
            format!("cannot list the pools on {}", endpoint.description),
            listing,
        )
        .await?;
        let listing = listing.ok_or_else(|| Failure::NotInstalled {
            server: endpoint.description.clone(),
        })?;
        let mut pools = sort_out(listing, &*observer);
        pools.sort_by_key(ResourceExt::creation_timestamp);

        let asked = namespace.unwrap_or(endpoint.client.default_namespace());
        let stays = namespace.is_some() || pools.iter().any(|pool| pool.serves(asked));
        let pools_own = pools
            .iter()
            .flat_map(|pool| &pool.spec.namespaces)
            .next()
            .filter(|_| !stays);
        Ok(Self {
            namespace: pools_own.map_or(asked, String::as_str).into(),
            endpoint,
            pools,
            observer,
            known_user: None,
            watched: None,
            recent: None,
        })
    }

    pub(super) fn tell(&self, event: Event) {
        self.observer.event(event);
    }

    pub(super) fn sink(&self) -> Reporter {
        self.observer.clone()
    }

    pub(super) fn api(&self) -> Api<Sandbox> {
        Api::namespaced(self.endpoint.client.clone(), &self.namespace)
    }

    pub async fn user(&self) -> Result<String> {
        if let Some(user) = &self.known_user {
            return Ok(user.clone());
        }
        let reviews = Api::all(self.endpoint.client.clone());
        let params = PostParams::default();
        let question = SelfSubjectReview::default();
        let review =
            with_timeout("cannot ask who you are", reviews.create(&params, &question)).await?;
        let user = review.status.and_then(|status| status.user_info?.username);
        user.ok_or_else(|| Error::new("the API server does not say who you are"))
    }

    pub async fn get(&self, name: &str) -> Result<Option<Sandbox>> {
        if let Some(watched) = &self.watched {
            return Ok(watched.sandboxes.get(name).cloned());
        }
        with_timeout(
            format!("cannot read the sandbox {name}"),
            self.api().get_opt(name),
        )
        .await
        .map_err(|error| self.unless_mistyped(error))
    }

    /// What is left in a namespace that no pool serves any more can still be used, so this explains only an absence.
    pub fn check_served(&self) -> Result<(), Refusal> {
        // With no pool at all, no other namespace would have been right.
        if self.pools.is_empty() {
            return Ok(());
        }
        terms::pools_serving(&self.namespace, &self.pools).map(drop)
    }

    /// The API server forbids a namespace that does not exist.
    fn unless_mistyped(&self, error: Error) -> Error {
        match self.check_served() {
            Err(refusal) if status_code(&error) == Some(403) => refusal.into(),
            _ => error,
        }
    }

    pub async fn sandboxes(&self) -> Result<Vec<Sandbox>> {
        if let Some(watched) = &self.watched {
            return Ok(watched.sandboxes.values().cloned().collect());
        }
        let api = Api::namespaced(self.endpoint.client.clone(), &self.namespace);
        let sandboxes: Vec<Sandbox> = self
            .list(
                format!("cannot list the sandboxes in {}", self.namespace),
                api,
            )
            .await
            .map_err(|error| self.unless_mistyped(error))?;
        for sandbox in sandboxes
            .iter()
            .filter(|sandbox| !sandbox.unread_fields().is_empty())
        {
            self.tell(Event::PartlyRead(sandbox));
        }
        Ok(sandboxes)
    }

    pub async fn workspaces(&self) -> Result<Vec<Workspace>> {
        if let Some(watched) = &self.watched {
            return Ok(watched.workspaces.values().cloned().collect());
        }
        let api = Api::namespaced(self.endpoint.client.clone(), &self.namespace);
        self.list(
            format!("cannot list the workspaces in {}", self.namespace),
            api,
        )
        .await
        .map_err(|error| self.unless_mistyped(error))
    }

    pub(super) async fn list<K>(
        &self,
        attempt: impl Into<String>,
        api: Api<DeserializeGuard<K>>,
    ) -> Result<Vec<K>>
    where
        K: Resource + Clone + Debug + DeserializeOwned,
    {
        let listing = with_timeout(attempt, listing::list(&api)).await?;
        Ok(sort_out(listing, &*self.observer))
    }
}

fn sort_out<K>(listing: Listing<K>, observer: &dyn Observer) -> Vec<K> {
    for unreadable in &listing.unreadable {
        observer.event(Event::Unreadable(unreadable));
    }
    listing.readable
}
