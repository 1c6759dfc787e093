//! Writing objects of our own kinds. Every write carries the version that it was decided on.
//!
//! Notices follow from writes. A write whose answer is lost may have been stored all the same, so it stays in
//! doubt until a later version of its object is seen, and its notices go out then.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::kinds::OwnKind;
use super::notify::Notifier;
use crate::api::{FINALIZER, ObjectKey, Time};
use crate::error::{Context, Error, Result};
use crate::k8s::cache::{Cache, version};
use crate::k8s::failure::{has_not_landed, is_definite, is_stale};
use crate::model::{Notice, Sandbox, Status};
use crate::sync::lock;

/// A status counts as refused once this many writes of it have failed in a row.
const FAILURES_TO_REPORT: u32 = 3;
/// With no new failure for this long, nobody is trying to write it any more.
const FAILURE_MEMORY: Duration = Duration::from_secs(60);
/// How long the end of a term waits for writes that it has cut short to show.
const LANDING_PATIENCE: Duration = Duration::from_secs(1);

pub struct Store<K> {
    client: Client,
    notifier: Notifier,
    cache: Cache<K>,
    attempts: Mutex<Vec<Attempt<K>>>,
    refusals: Mutex<BTreeMap<ObjectKey, Failures<K>>>,
}

/// A write that is not known to have failed, and that has not been announced.
struct Attempt<K> {
    old: Arc<K>,
    /// Its writer holds the other end while it waits for the answer.
    writer: std::sync::Weak<()>,
}

struct Failures<K> {
    /// Its status shows whether a write that seemed to fail has been stored after all.
    old: Arc<K>,
    in_a_row: u32,
    last: Instant,
}

impl<K> Deref for Store<K> {
    type Target = Cache<K>;

    fn deref(&self) -> &Cache<K> {
        &self.cache
    }
}

impl<K: OwnKind> Store<K> {
    pub fn new(client: &Client, notifier: &Notifier, cache: Cache<K>) -> Self {
        Self {
            client: client.clone(),
            notifier: notifier.clone(),
            cache,
            attempts: Mutex::default(),
            refusals: Mutex::default(),
        }
    }

    fn api(&self, key: &ObjectKey) -> Api<K> {
        K::api(self.client.clone(), &key.namespace)
    }

    /// `None` condemns a guest, so it takes a 404 that names the object, and not one from a proxy or about the kind.
    pub async fn read(&self, key: &ObjectKey) -> Result<Option<Arc<K>>> {
        let found = match self.api(key).get(&key.name).await {
            Err(kube::Error::Api(status))
                if status.code == 404
                    && status
                        .details
                        .as_ref()
                        .is_some_and(|details| details.name == key.name) =>
            {
                None
            }
            read => Some(self.cache.learn(read.context(cannot::<K>("read", key))?)),
        };
        self.catch_up(key, found.as_deref());
        Ok(found)
    }

    pub async fn create(&self, object: &K) -> Result<Arc<K>> {
        let key = ObjectKey::of(object);
        let created = self.api(&key).create(&PostParams::default(), object).await;
        Ok(self
            .cache
            .learn(created.context(cannot::<K>("make", &key))?))
    }

    /// Stores the status of `new`, unless it is that of `old`.
    pub async fn update_status(&self, old: &Arc<K>, new: K) -> Result<Arc<K>> {
        if old.has_status_of(&new) {
            return Ok(old.clone());
        }
        let key = ObjectKey::of(&new);
        let outcome = self
            .attempt(old, K::store_status(self.api(&key), old, new))
            .await;
        self.count_refusal(old, outcome.as_ref().err().filter(|error| !is_stale(error)));
        outcome
    }

    /// Stores the spec of `new`.
    pub async fn replace(&self, old: &Arc<K>, new: K) -> Result<Arc<K>> {
        let key = ObjectKey::of(&new);
        self.attempt(
            old,
            self.api(&key)
                .replace(&key.name, &PostParams::default(), &new),
        )
        .await
    }

    pub async fn patch(&self, old: &Arc<K>, mut patch: Value) -> Result<Arc<K>> {
        let key = ObjectKey::of(&**old);
        patch["metadata"]["resourceVersion"] = json!(old.resource_version());
        self.attempt(
            old,
            self.api(&key)
                .patch(&key.name, &PatchParams::default(), &Patch::Merge(patch)),
        )
        .await
    }

    /// None can be added to an object that is being deleted.
    pub async fn add_finalizer(&self, object: &Arc<K>) -> Result<Arc<K>> {
        let mut finalizers = object.finalizers().to_vec();
        if finalizers.iter().any(|name| name == FINALIZER)
            || object.meta().deletion_timestamp.is_some()
        {
            return Ok(object.clone());
        }
        finalizers.push(FINALIZER.into());
        self.patch(object, json!({"metadata": {"finalizers": finalizers}}))
            .await
    }

    pub async fn remove_finalizer(&self, object: &Arc<K>) -> Result<Arc<K>> {
        let others: Vec<_> = object
            .finalizers()
            .iter()
            .filter(|name| *name != FINALIZER)
            .collect();
        if others.len() == object.finalizers().len() {
            return Ok(object.clone());
        }
        self.patch(object, json!({"metadata": {"finalizers": others}}))
            .await
    }

    /// Deletes this very version.
    pub async fn delete(&self, object: &K) -> Result<()> {
        let key = ObjectKey::of(object);
        let this_one = Preconditions {
            uid: object.uid(),
            resource_version: object.resource_version(),
        };
        let deleted = self
            .api(&key)
            .delete(&key.name, &DeleteParams::default().preconditions(this_one))
            .await;
        deleted.map(drop).context(cannot::<K>("delete", &key))
    }

    async fn attempt(
        &self,
        old: &Arc<K>,
        write: impl Future<Output = kube::Result<K>>,
    ) -> Result<Arc<K>> {
        let key = ObjectKey::of(&**old);
        // Also for a write whose answer is only slow, so that notices come in order and none is passed over.
        if let Some(earlier) = self.take_attempts(|attempt| {
            attempt.is_of(&key) && version(&*attempt.old) < version(&**old)
        }) {
            K::announce(
                &self.notifier,
                &earlier,
                Some(&**old).filter(|old| old.uid() == earlier.uid()),
            );
        }
        let waiting = Arc::new(());
        let writer = Arc::downgrade(&waiting);
        lock(&self.attempts).push(Attempt {
            old: old.clone(),
            writer: writer.clone(),
        });
        match write.await.context(cannot::<K>("update", &key)) {
            Ok(mut new) => {
                // The answer to the removal of the last finalizer is the object as it was before.
                let is_gone =
                    new.meta().deletion_timestamp.is_some() && version(&new) <= version(&**old);
                if is_gone {
                    new.finalizers_mut().clear();
                }
                let new = self.cache.learn(new);
                // Of all the writes from one version, only one can have been stored.
                if self
                    .take_attempts(|attempt| {
                        attempt.is_of(&key) && version(&*attempt.old) == version(&**old)
                    })
                    .is_some()
                {
                    K::announce(&self.notifier, old, Some(&new));
                }
                Ok(new)
            }
            Err(error) => {
                if has_not_landed(&error) {
                    self.take_attempts(|attempt| attempt.writer.ptr_eq(&writer));
                } else {
                    // One doubt stands for all from the same version.
                    self.take_attempts(|attempt| {
                        attempt.is_in_doubt()
                            && attempt.is_of(&key)
                            && version(&*attempt.old) == version(&**old)
                    });
                }
                Err(error)
            }
        }
    }

    /// Removes those that are `wanted`, and returns the object that the first was made from.
    fn take_attempts(&self, wanted: impl Fn(&Attempt<K>) -> bool) -> Option<Arc<K>> {
        let taken: Vec<_> = lock(&self.attempts)
            .extract_if(.., |attempt| wanted(attempt))
            .collect();
        taken.into_iter().next().map(|attempt| attempt.old)
    }

    /// Announces the outcome of a write that was in doubt, now that its object is seen as `latest`.
    pub fn catch_up(&self, key: &ObjectKey, latest: Option<&K>) {
        let is_overtaken = |attempt: &Attempt<K>| {
            attempt.is_of(key)
                && latest.is_none_or(|latest| version(latest) > version(&*attempt.old))
        };
        if !lock(&self.attempts)
            .iter()
            .any(|attempt| attempt.is_in_doubt() && is_overtaken(attempt))
        {
            return;
        }
        if let Some(old) = self.take_attempts(is_overtaken) {
            K::announce(
                &self.notifier,
                &old,
                latest.filter(|latest| latest.uid() == old.uid()),
            );
        }
    }

    /// Asks the API server what became of each write that is still in doubt, for as long as it gives no answer.
    pub async fn resolve_doubts(&self) {
        let deadline = Instant::now() + LANDING_PATIENCE;
        loop {
            let keys: BTreeSet<_> = lock(&self.attempts)
                .iter()
                .map(|attempt| ObjectKey::of(&*attempt.old))
                .collect();
            let reads = futures::future::join_all(keys.iter().map(|key| self.read(key))).await;
            let is_answered = reads
                .iter()
                .all(|read| read.as_ref().err().is_none_or(is_definite));
            if keys.is_empty() || is_answered && Instant::now() >= deadline {
                return;
            }
            sleep(Duration::from_millis(200)).await;
        }
    }

    fn count_refusal(&self, object: &Arc<K>, failure: Option<&Error>) {
        let key = ObjectKey::of(&**object);
        let mut refusals = lock(&self.refusals);
        let earlier = refusals
            .remove(&key)
            .filter(|earlier| earlier.old.has_status_of(object));
        let Some(error) = failure else { return };
        let in_a_row = earlier.map_or(0, |earlier| earlier.in_a_row) + 1;
        refusals.insert(
            key,
            Failures {
                old: object.clone(),
                in_a_row,
                last: Instant::now(),
            },
        );
        if in_a_row == FAILURES_TO_REPORT {
            self.notifier.send(
                object.subject(),
                Notice::StatusNotStored {
                    why: error.explain(),
                },
            );
        }
    }

    /// How many objects have a status that the API server keeps refusing.
    pub fn sidelined(&self) -> usize {
        let mut refusals = lock(&self.refusals);
        refusals.retain(|_, failures| failures.last.elapsed() < FAILURE_MEMORY);
        refusals
            .values()
            .filter(|failures| failures.in_a_row >= FAILURES_TO_REPORT)
            .count()
    }
}

impl Store<Sandbox> {
    pub async fn set_status(&self, old: &Arc<Sandbox>, status: Status) -> Result<Arc<Sandbox>> {
        if *old.status() == status {
            return Ok(old.clone());
        }
        self.update_status(old, old.with_status(status, Time::now()))
            .await
    }
}

impl<K: OwnKind> Attempt<K> {
    fn is_of(&self, key: &ObjectKey) -> bool {
        ObjectKey::of(&*self.old) == *key
    }

    fn is_in_doubt(&self) -> bool {
        self.writer.strong_count() == 0
    }
}

fn cannot<K: OwnKind>(verb: &str, key: &ObjectKey) -> String {
    format!("cannot {verb} the {} {key}", K::NOUN)
}
