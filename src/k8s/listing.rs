//! Listing our own kinds, where one object that does not parse must not hide the rest.

use std::collections::BTreeSet;

use kube::api::ListParams;
use kube::core::DeserializeGuard;
use kube::core::error_boundary::InvalidObject;

use crate::api::ObjectKey;
use crate::host::terminal::note;
use crate::text::printable;

/// The objects that parse. One that does not is reported, and never hides the rest.
pub async fn list_readable<K>(api: &kube::Api<DeserializeGuard<K>>) -> kube::Result<Vec<K>>
where
    K: kube::Resource + Clone + std::fmt::Debug + serde::de::DeserializeOwned,
{
    Ok(list_sorting_out(api).await?.0)
}

/// As [`list_readable`], with the keys of the others.
pub async fn list_sorting_out<K>(
    api: &kube::Api<DeserializeGuard<K>>,
) -> kube::Result<(Vec<K>, BTreeSet<ObjectKey>)>
where
    K: kube::Resource + Clone + std::fmt::Debug + serde::de::DeserializeOwned,
{
    let all = api.list(&ListParams::default()).await?.items;
    let unreadable = all
        .iter()
        .filter(|object| object.0.is_err())
        .map(ObjectKey::of)
        .collect();
    Ok((all.into_iter().filter_map(readable).collect(), unreadable))
}

pub fn readable<K>(object: DeserializeGuard<K>) -> Option<K> {
    let skip = |InvalidObject { metadata, error }| {
        let name = metadata.name.unwrap_or_default();
        if tracing::dispatcher::has_been_set() {
            tracing::warn!(name, error, "skipping an unreadable object");
        } else {
            note(printable(&format!(
                "warning: leaving out {name}, which may need a newer glovebox: {error}"
            )));
        }
    };
    object.0.map_err(skip).ok()
}
