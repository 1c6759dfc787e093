//! Listing our own kinds, where one object that does not parse must not hide the rest.

use std::fmt::Debug;

use kube::api::ListParams;
use kube::core::DeserializeGuard;
use kube::{Api, Resource};
use serde::de::DeserializeOwned;

use crate::api::ObjectKey;

pub struct Listing<K> {
    pub readable: Vec<K>,
    pub unreadable: Vec<Unreadable>,
}

/// An object that a later version may have stored.
#[derive(Clone, Debug)]
pub struct Unreadable {
    pub key: ObjectKey,
    pub error: String,
}

pub async fn list<K>(api: &Api<DeserializeGuard<K>>) -> kube::Result<Listing<K>>
where
    K: Resource + Clone + Debug + DeserializeOwned,
{
    let mut listing = Listing {
        readable: Vec::new(),
        unreadable: Vec::new(),
    };
    for object in api.list(&ListParams::default()).await? {
        let key = ObjectKey::of(&object);
        match object.0 {
            Ok(object) => listing.readable.push(object),
            Err(invalid) => listing.unreadable.push(Unreadable {
                key,
                error: invalid.error,
            }),
        }
    }
    Ok(listing)
}

/// For a service, which logs the others.
pub async fn list_readable<K>(api: &Api<DeserializeGuard<K>>) -> kube::Result<Vec<K>>
where
    K: Resource + Clone + Debug + DeserializeOwned,
{
    let all = api.list(&ListParams::default()).await?;
    Ok(all.into_iter().filter_map(readable).collect())
}

pub fn readable<K>(object: DeserializeGuard<K>) -> Option<K> {
    let log = |invalid: &kube::core::error_boundary::InvalidObject| {
        tracing::warn!(
            name = invalid.metadata.name,
            error = invalid.error,
            "skipping an unreadable object"
        )
    };
    object.0.inspect_err(log).ok()
}
