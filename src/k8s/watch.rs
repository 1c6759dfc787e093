//! Following a kind of object for as long as the program runs.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::StreamExt;
use kube::runtime::watcher;
use kube::{Api, Resource};
use serde::de::DeserializeOwned;

/// Several kinds are listed at once at the start, and their parsed pages set the peak of memory.
const PAGE: u32 = 50;
/// Once the API server is back, nothing is seen for up to this long, or twice that with jitter.
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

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
    let mut events = watcher(api, config.page_size(PAGE)).boxed();
    let fresh = ExponentialBuilder::default()
        .with_min_delay(Duration::from_millis(250))
        .with_max_delay(LONGEST_PAUSE)
        .with_jitter()
        .without_max_times();
    let mut listed = Vec::new();
    let mut pauses = fresh.build();
    while let Some(event) = events.next().await {
        // A list that works says nothing of the watch after it.
        if matches!(
            event,
            Ok(watcher::Event::Apply(_) | watcher::Event::Delete(_))
        ) {
            pauses = fresh.build();
        }
        match event {
            Ok(watcher::Event::Init) => listed.clear(),
            Ok(watcher::Event::InitApply(object)) => listed.push(keep(object)),
            Ok(watcher::Event::InitDone) => report(Update::All(std::mem::take(&mut listed))),
            Ok(watcher::Event::Apply(object)) => report(Update::Put(keep(object))),
            Ok(watcher::Event::Delete(object)) => report(Update::Remove(keep(object))),
            Err(error) => {
                tracing::warn!(watched, %error, "a watch failed; trying again");
                tokio::time::sleep(pauses.next().unwrap_or(LONGEST_PAUSE)).await;
            }
        }
    }
}
