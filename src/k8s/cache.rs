//! The objects of one kind, as a watch and our own writes have shown them. It never goes back in time.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::sync::{Arc, Mutex};

use kube::core::DeserializeGuard;
use kube::runtime::watcher::Config;
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::SetOnce;

use super::listing::readable;
use super::watch::{Update, follow};
use crate::api::ObjectKey;
use crate::sync::lock;

pub struct Cache<K> {
    contents: Mutex<Contents<K>>,
    keeps_last_readable: bool,
    loaded: SetOnce<()>,
}

struct Contents<K> {
    objects: BTreeMap<ObjectKey, Cached<K>>,
    /// Such as those that a later version has stored.
    unreadable: BTreeSet<ObjectKey>,
}

struct Cached<K> {
    object: Arc<K>,
    /// Creation times are in whole seconds, and within one this gives the order.
    first_version: u128,
}

/// An object that may have changed.
pub struct Touched<K> {
    pub key: ObjectKey,
    /// As it last was, if it has gone.
    pub removed: Option<Arc<K>>,
}

/// An object as the watch has shown it. `None` if it does not parse.
struct Seen<K> {
    key: ObjectKey,
    object: Option<K>,
}

impl<K> Default for Cache<K> {
    fn default() -> Self {
        let contents = Contents {
            objects: BTreeMap::new(),
            unreadable: BTreeSet::new(),
        };
        Self {
            contents: Mutex::new(contents),
            keeps_last_readable: false,
            loaded: SetOnce::new(),
        }
    }
}

impl<K: Resource + Clone + Debug + DeserializeOwned + Send + 'static> Cache<K> {
    /// Where an object that becomes unreadable stays as it last was, and does not drop out.
    pub fn keeping_last_readable() -> Self {
        Self {
            keeps_last_readable: true,
            ..Self::default()
        }
    }

    pub fn unreadable(&self) -> BTreeSet<ObjectKey> {
        lock(&self.contents).unreadable.clone()
    }

    pub async fn loaded(&self) {
        self.loaded.wait().await;
    }

    pub fn get(&self, key: &ObjectKey) -> Option<Arc<K>> {
        lock(&self.contents)
            .objects
            .get(key)
            .map(|entry| entry.object.clone())
    }

    /// For a kind that has no namespace.
    pub fn named(&self, name: &str) -> Option<Arc<K>> {
        self.get(&ObjectKey::cluster_wide(name))
    }

    /// Oldest first.
    pub fn all(&self) -> Vec<Arc<K>> {
        let contents = lock(&self.contents);
        let mut all: Vec<_> = contents.objects.values().collect();
        all.sort_by_cached_key(|entry| (entry.object.creation_timestamp(), entry.first_version));
        all.into_iter().map(|entry| entry.object.clone()).collect()
    }

    /// Takes in the server's answer to a write or a read, ahead of the watch.
    pub fn learn(&self, mut object: K) -> Arc<K> {
        object.meta_mut().managed_fields = None;
        let object = Arc::new(object);
        // Only over an older self: the watch may already have reported it deleted.
        if let Some(known) = lock(&self.contents)
            .objects
            .get_mut(&ObjectKey::of(&*object))
        {
            known.advance_to(object.clone());
        }
        object
    }

    /// Keeps it up to date for ever, telling `changed` of each object that may have changed.
    pub async fn follow(&self, api: Api<DeserializeGuard<K>>, mut changed: impl FnMut(Touched<K>)) {
        let keep = |mut guard: DeserializeGuard<K>| {
            guard.meta_mut().managed_fields = None;
            Seen {
                key: ObjectKey::of(&guard),
                object: readable(guard),
            }
        };
        let report = |update| {
            let touched = self.apply(update);
            self.loaded.set(()).ok();
            touched.into_iter().for_each(&mut changed);
        };
        follow(api, Config::default(), keep, report).await;
    }

    fn apply(&self, update: Update<Seen<K>>) -> Vec<Touched<K>> {
        let mut contents = lock(&self.contents);
        let (gone, present) = match update {
            Update::All(all) => {
                let listed: BTreeSet<_> = all.iter().map(|seen| &seen.key).collect();
                let known = contents.objects.keys().chain(&contents.unreadable);
                (
                    known.filter(|key| !listed.contains(key)).cloned().collect(),
                    all,
                )
            }
            Update::Put(seen) => (Vec::new(), vec![seen]),
            Update::Remove(seen) => (vec![seen.key], Vec::new()),
        };
        let mut touched = Vec::new();
        for key in gone {
            contents.unreadable.remove(&key);
            let removed = contents.objects.remove(&key).map(|cached| cached.object);
            touched.push(Touched { key, removed });
        }
        for Seen { key, object } in present {
            touched.push(Touched {
                key: key.clone(),
                removed: None,
            });
            match object.map(Arc::new) {
                Some(object) => {
                    contents.unreadable.remove(&key);
                    let first = Cached {
                        first_version: version(&*object),
                        object: object.clone(),
                    };
                    contents
                        .objects
                        .entry(key)
                        .or_insert(first)
                        .advance_to(object);
                }
                None => {
                    if !self.keeps_last_readable {
                        contents.objects.remove(&key);
                    }
                    contents.unreadable.insert(key);
                }
            }
        }
        touched
    }
}

impl<K: Resource> Cached<K> {
    fn advance_to(&mut self, object: Arc<K>) {
        if version(&*object) > version(&*self.object) {
            if object.meta().uid != self.object.meta().uid {
                self.first_version = version(&*object);
            }
            self.object = object;
        }
    }
}

/// Versions of one kind are etcd's revisions, which only grow.
pub fn version(object: &impl Resource) -> u128 {
    object
        .meta()
        .resource_version
        .as_deref()
        .and_then(|version| version.parse().ok())
        .unwrap_or(0)
}
