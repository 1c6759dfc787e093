//! Following a kind of object for as long as the program runs.

use futures::StreamExt;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;

/// Several kinds are listed at once at the start, and their parsed pages set the peak of memory.
const PAGE: u32 = 50;

pub enum Update<V> {
    /// All that there is: at the start, and after the watch has lost its place.
    All(Vec<V>),
    Put(V),
    Remove(V),
}

/// Reports each change, reduced by `keep` at once so that a large list is never in memory whole.
pub async fn follow<K, V>(
    api: Api<K>,
    config: watcher::Config,
    keep: impl Fn(K) -> V,
    mut report: impl FnMut(Update<V>),
) where
    K: Resource + Clone + std::fmt::Debug + DeserializeOwned + Send + 'static,
{
    let watched = api.resource_url().to_owned();
    let mut events = watcher(api, config.page_size(PAGE)).default_backoff().boxed();
    let mut listed = Vec::new();
    while let Some(event) = events.next().await {
        match event {
            Ok(watcher::Event::Init) => listed.clear(),
            Ok(watcher::Event::InitApply(object)) => listed.push(keep(object)),
            Ok(watcher::Event::InitDone) => report(Update::All(std::mem::take(&mut listed))),
            Ok(watcher::Event::Apply(object)) => report(Update::Put(keep(object))),
            Ok(watcher::Event::Delete(object)) => report(Update::Remove(keep(object))),
            Err(error) => tracing::warn!(watched, %error, "a watch failed; trying again"),
        }
    }
}
