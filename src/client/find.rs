//! Which sandbox a user means.

use k8s_openapi::api::core::v1::Event;
use kube::api::ListParams;
use kube::{Api, ResourceExt};

use super::names::ME;
use super::{Connection, Failure, Fate};
use crate::error::{Error, Result};
use crate::k8s::deadline::with_timeout;
use crate::model::{EndReason, Sandbox};

impl Connection {
    /// As [`Self::find_exactly`], but a booking does not hide the one sandbox that has started.
    pub async fn find(&self, name: Option<&str>) -> Result<Sandbox> {
        self.find_preferring(name, Sandbox::holds).await
    }

    /// The sandbox of this name; else the user's only live one; else the last of theirs that ended.
    pub async fn find_exactly(&self, name: Option<&str>) -> Result<Sandbox> {
        self.find_preferring(name, |_| true).await
    }

    /// As [`Self::find_exactly`], but one that runs does not hide the one that does not yet.
    pub async fn find_waiting(&self, name: Option<&str>) -> Result<Sandbox> {
        self.find_preferring(name, |sandbox| !sandbox.is_running())
            .await
    }

    async fn find_preferring(
        &self,
        name: Option<&str>,
        is_preferred: fn(&Sandbox) -> bool,
    ) -> Result<Sandbox> {
        let Some(name) = name else {
            return self.find_own(is_preferred).await;
        };
        match self.get(name).await? {
            Some(sandbox) if name == ME => self.unless_own_is_meant(sandbox, is_preferred).await,
            Some(sandbox) => Ok(sandbox),
            None if let Err(refusal) = self.check_served() => Err(refusal.into()),
            None if name == ME => self.find_own(is_preferred).await,
            None => Err(Failure::NoSuchSandbox {
                name: name.into(),
                namespace: self.namespace.clone(),
                fate: self.fate(Some(name)).await,
            }
            .into()),
        }
    }

    /// `named` is called "me".
    async fn unless_own_is_meant(
        &self,
        named: Sandbox,
        is_preferred: fn(&Sandbox) -> bool,
    ) -> Result<Sandbox> {
        if named.admits(&self.user().await?) {
            return Ok(named);
        }
        match self.find_own(is_preferred).await {
            Ok(own) if !own.is_over() => Err(Error::new(format!(
                "{ME} could mean your own sandbox, or the one of that name that {} has",
                named.spec.owner
            ))
            .hint(format!(
                "yours is {}; kubectl can act on theirs",
                own.name_any()
            ))),
            _ => Ok(named),
        }
    }

    async fn find_own(&self, is_preferred: fn(&Sandbox) -> bool) -> Result<Sandbox> {
        let (user, all) = tokio::try_join!(self.user(), self.sandboxes())?;
        let own = all.into_iter().filter(|sandbox| sandbox.spec.owner == user);
        let (ended, mut live): (Vec<_>, Vec<_>) = own.partition(Sandbox::is_over);
        if live.iter().filter(|sandbox| is_preferred(sandbox)).count() == 1 {
            live.retain(is_preferred);
        } else if live.len() > 1 {
            return Err(
                Failure::SeveralSandboxes(live.iter().map(Sandbox::name_any).collect()).into(),
            );
        }
        let last_ended = || {
            ended
                .into_iter()
                .max_by_key(|sandbox| sandbox.state().end().map(|end| end.at))
        };
        match live.pop().or_else(last_ended) {
            Some(sandbox) => Ok(sandbox),
            None if let Err(refusal) = self.check_served() => Err(refusal.into()),
            None => Err(Failure::NoSandbox {
                namespace: self.namespace.clone(),
                fate: self.fate(None).await,
            }
            .into()),
        }
    }

    /// Of the last of the user's sandboxes that somebody else has deleted, for as long as its Event lasts.
    async fn fate(&self, name: Option<&str>) -> Option<Fate> {
        let api = Api::<Event>::namespaced(self.endpoint.client.clone(), &self.namespace);
        let deletions = ListParams::default().fields(&format!("reason={}", EndReason::DELETED));
        let (user, events) =
            tokio::try_join!(self.user(), with_timeout("", api.list(&deletions))).ok()?;
        let is_of_interest = |event: &Event| {
            event
                .related
                .as_ref()
                .is_some_and(|owner| owner.name.as_ref() == Some(&user))
                && name.is_none_or(|name| event.involved_object.name.as_deref() == Some(name))
        };
        let latest = events
            .into_iter()
            .filter(is_of_interest)
            .max_by_key(ResourceExt::creation_timestamp)?;
        Some(Fate {
            name: latest.involved_object.name?,
            note: latest.message?,
            at: latest.event_time?.0.into(),
        })
    }
}
