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
    objects: Mutex<BTreeMap<ObjectKey, Arc<K>>>,
    /// Such as those that a later version has stored.
    unreadable: Mutex<BTreeSet<ObjectKey>>,
    keeps_last_readable: bool,
    loaded: SetOnce<()>,
}

impl<K> Default for Cache<K> {
    fn default() -> Self {
        Self {
            objects: Mutex::default(),
            unreadable: Mutex::default(),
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
        lock(&self.unreadable).clone()
    }

    pub async fn loaded(&self) {
        self.loaded.wait().await;
    }

    pub fn get(&self, key: &ObjectKey) -> Option<Arc<K>> {
        lock(&self.objects).get(key).cloned()
    }

    /// For a kind that has no namespace.
    pub fn named(&self, name: &str) -> Option<Arc<K>> {
        self.get(&ObjectKey {
            namespace: String::new(),
            name: name.into(),
        })
    }

    /// Oldest first.
    pub fn all(&self) -> Vec<Arc<K>> {
        let mut all: Vec<_> = lock(&self.objects).values().cloned().collect();
        all.sort_by_key(|object| object.creation_timestamp());
        all
    }

    /// Takes in the server's answer to a write or a read, ahead of the watch.
    pub fn learn(&self, object: K) -> Arc<K> {
        let object = Arc::new(object);
        // Only over an older self: the watch may already have reported it deleted.
        if let Some(known) = lock(&self.objects).get_mut(&ObjectKey::of(&*object))
            && version(&*object) > version(&**known)
        {
            *known = object.clone();
        }
        object
    }

    /// Keeps it up to date for ever, telling `changed` of each object that may have changed.
    pub async fn follow(&self, api: Api<DeserializeGuard<K>>, mut changed: impl FnMut(ObjectKey)) {
        let keep = |mut guard: DeserializeGuard<K>| {
            guard.meta_mut().managed_fields = None;
            (ObjectKey::of(&guard), readable(guard))
        };
        let report = |update| {
            let keys = self.apply(update);
            self.loaded.set(()).ok();
            keys.into_iter().for_each(&mut changed);
        };
        follow(api, Config::default(), keep, report).await;
    }

    fn apply(&self, update: Update<(ObjectKey, Option<K>)>) -> BTreeSet<ObjectKey> {
        let mut objects = lock(&self.objects);
        let mut unreadable = lock(&self.unreadable);
        let (mut keys, puts) = match update {
            Update::All(all) => (objects.keys().chain(&*unreadable).cloned().collect(), all),
            Update::Put(one) => (BTreeSet::new(), vec![one]),
            Update::Remove((key, _)) => ([key].into(), Vec::new()),
        };
        let present: BTreeSet<_> = puts.iter().map(|(key, _)| key).collect();
        for gone in keys.iter().filter(|key| !present.contains(key)) {
            objects.remove(gone);
            unreadable.remove(gone);
        }
        for (key, object) in puts {
            match object {
                Some(new) => {
                    unreadable.remove(&key);
                    if objects
                        .get(&key)
                        .is_none_or(|known| version(&new) >= version(&**known))
                    {
                        objects.insert(key.clone(), Arc::new(new));
                    }
                }
                None => {
                    unreadable.insert(key.clone());
                    if !self.keeps_last_readable {
                        objects.remove(&key);
                    }
                }
            }
            keys.insert(key);
        }
        keys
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
