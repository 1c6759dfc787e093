//! Writing Sandboxes. Every write carries the version that it was decided on.

use std::sync::Arc;
use std::time::Duration;

use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::core::NamespaceResourceScope;
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::notify::Notifier;
use crate::api::{FINALIZER, ObjectKey, Sandbox, SandboxStatus, Time};
use crate::error::{Context, Error, Result};
use crate::k8s::cache::Cache;
use crate::k8s::children::Child;
use crate::k8s::leader_lock::Fence;
use crate::model::notice;

const PATIENCE: Duration = Duration::from_secs(10);

pub struct Store {
    pub client: Client,
    pub notifier: Notifier,
    /// The reaper has none: it needs no lock, since it only ends what is overdue.
    leader: Option<(Fence, Arc<Cache<Sandbox>>)>,
}

impl Store {
    pub fn for_leader(
        client: Client,
        notifier: Notifier,
        fence: Fence,
        cache: Arc<Cache<Sandbox>>,
    ) -> Self {
        Self {
            client,
            notifier,
            leader: Some((fence, cache)),
        }
    }

    pub fn for_reaper(client: Client, notifier: Notifier) -> Self {
        Self {
            client,
            notifier,
            leader: None,
        }
    }

    fn api(&self, key: &ObjectKey) -> Api<Sandbox> {
        Api::namespaced(self.client.clone(), &key.namespace)
    }

    pub fn check_leading(&self) -> Result<()> {
        match &self.leader {
            Some((fence, _)) if !fence.holds() => {
                Err(Error::new("the leader lock may have lapsed"))
            }
            _ => Ok(()),
        }
    }

    /// Abandons `work` at whichever await it has reached when the lock may have lapsed, as after a freeze.
    pub async fn while_leading<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut work = std::pin::pin!(work);
        std::future::poll_fn(|context| {
            self.check_leading()?;
            work.as_mut().poll(context)
        })
        .await
    }

    async fn send(
        &self,
        key: &ObjectKey,
        write: impl Future<Output = kube::Result<Sandbox>>,
    ) -> Result<Arc<Sandbox>> {
        self.check_leading()?;
        let failed = format!("cannot update the sandbox {key}");
        Ok(self.learn(
            tokio::time::timeout(PATIENCE, write)
                .await
                .context(&failed)?
                .context(failed)?,
        ))
    }

    fn learn(&self, mut sandbox: Sandbox) -> Arc<Sandbox> {
        sandbox.metadata.managed_fields = None;
        match &self.leader {
            Some((_, cache)) => cache.learn(sandbox),
            None => Arc::new(sandbox),
        }
    }

    /// `None` condemns a guest, so it takes a 404 that names the sandbox, and not one from a proxy or about the kind.
    pub async fn read(&self, key: &ObjectKey) -> Result<Option<Arc<Sandbox>>> {
        match self.api(key).get(&key.name).await {
            Err(kube::Error::Api(status))
                if status.code == 404
                    && status
                        .details
                        .as_ref()
                        .is_some_and(|details| details.name == key.name) =>
            {
                Ok(None)
            }
            read => Ok(Some(
                self.learn(read.context(format!("cannot read the sandbox {key}"))?),
            )),
        }
    }

    /// Stores `status` unless it is unchanged, and tells the owner what follows from it.
    pub async fn set_status(
        &self,
        old: &Arc<Sandbox>,
        status: SandboxStatus,
    ) -> Result<Arc<Sandbox>> {
        if old.status.as_ref() == Some(&status) {
            return Ok(old.clone());
        }
        let key = old.key();
        let wanted = Sandbox {
            status: Some(status),
            ..Sandbox::clone(old)
        };
        let new = self
            .send(
                &key,
                self.api(&key)
                    .replace_status(&key.name, &PostParams::default(), &wanted),
            )
            .await?;
        for notice in notice::between(old, &new, Time::now()) {
            self.notifier.send(&new, notice);
        }
        Ok(new)
    }

    pub async fn patch(&self, sandbox: &Sandbox, patch: Value) -> Result<Arc<Sandbox>> {
        let key = sandbox.key();
        self.send(
            &key,
            self.api(&key)
                .patch(&key.name, &PatchParams::default(), &Patch::Merge(patch)),
        )
        .await
    }

    pub async fn add_finalizer(&self, sandbox: &Arc<Sandbox>) -> Result<Arc<Sandbox>> {
        Ok(self
            .set_finalizer(sandbox, true)
            .await?
            .map_or(sandbox.clone(), |new| self.learn(new)))
    }

    pub async fn remove_finalizer(&self, sandbox: &Arc<Sandbox>) -> Result<Arc<Sandbox>> {
        Ok(self
            .set_finalizer(sandbox, false)
            .await?
            .map_or(sandbox.clone(), |new| self.learn(new)))
    }

    /// `None` if it was so already.
    pub async fn set_finalizer<K>(&self, object: &Arc<K>, present: bool) -> Result<Option<K>>
    where
        K: Child<Scope = NamespaceResourceScope, DynamicType = ()>,
    {
        let (ours, mut finalizers): (Vec<_>, Vec<_>) = object
            .finalizers()
            .iter()
            .map(String::as_str)
            .partition(|&name| name == FINALIZER);
        // None can be added to an object that is being deleted.
        if ours.is_empty() != present || present && object.meta().deletion_timestamp.is_some() {
            return Ok(None);
        }
        self.check_leading()?;
        finalizers.extend(present.then_some(FINALIZER));
        let patch = Patch::Merge(
            json!({"metadata": {"resourceVersion": object.resource_version(), "finalizers": finalizers}}),
        );
        let key = ObjectKey::of(&**object);
        let params = PatchParams::default();
        let api = Api::namespaced(self.client.clone(), &key.namespace);
        let failed = format!("cannot update {key}");
        tokio::time::timeout(PATIENCE, api.patch(&key.name, &params, &patch))
            .await
            .context(&failed)?
            .context(failed)
            .map(Some)
    }

    pub async fn delete(&self, sandbox: &Sandbox) -> Result<()> {
        let key = sandbox.key();
        let this_one = Preconditions {
            uid: sandbox.uid(),
            resource_version: sandbox.resource_version(),
        };
        let deleted = self
            .api(&key)
            .delete(&key.name, &DeleteParams::default().preconditions(this_one))
            .await;
        deleted
            .map(drop)
            .context(format!("cannot delete the record of {key}"))
    }
}
