//! The Secret that a guest starts from, with its private host key.

use std::collections::BTreeSet;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client, ResourceExt};

use crate::api::{ObjectKey, RuntimeKind, SandboxPool};
use crate::error::{Error, Result};
use crate::guest::keys::KeyPair;
use crate::guest::{Profile, endpoint};
use crate::k8s::children;
use crate::model::{Granted, Lease};
use crate::runtime::web::web_of;

/// KubeVirt's name for it.
pub const DATA_KEY: &str = "userdata";
const HOST_KEY: &str = "host-key";
const HOST_KEY_ANNOTATION: &str = "glovebox.dev/host-key";
/// Its value is the runtime, which alone knows when the guest has gone.
const LABEL: &str = "glovebox.dev/seed";

pub fn name(key: &ObjectKey) -> String {
    children::name(key, "seed")
}

fn secrets(client: &Client, namespace: &str) -> Api<Secret> {
    Api::namespaced(client.clone(), namespace)
}

/// Returns the public host key, which never changes. The rest follows the spec and the pool, for a guest
/// that starts again on a fresh disk; where those can no longer be read, it stays as it is.
pub async fn ensure(
    client: &Client,
    granted: &Granted<'_>,
    pool: Option<&SandboxPool>,
    render: fn(&Profile, &KeyPair) -> Result<String>,
) -> Result<String> {
    let api = secrets(client, &granted.lease.key.namespace);
    let name = name(&granted.lease.key);
    let (found, web) = tokio::join!(children::get(&api, &name), web_of(client, pool));
    let found = found?;
    let kept = found
        .as_ref()
        .filter(|found| children::belongs(*found, &granted.lease))
        .and_then(|stored| {
            let private = String::from_utf8(stored.data.as_ref()?.get(HOST_KEY)?.0.clone()).ok()?;
            Some(KeyPair {
                private,
                public: stored.annotations().get(HOST_KEY_ANNOTATION)?.clone(),
            })
        });
    let profile = async { granted.profile(client, pool, &web?).await }.await;
    let stays = kept.is_some() && (profile.is_err() || pool.is_none());
    let host_key = kept.map_or_else(KeyPair::generate, Ok)?;
    let data = if stays {
        found.as_ref().and_then(|stored| stored.data.clone())
    } else {
        let texts = [
            (DATA_KEY, render(&profile?, &host_key)?),
            (HOST_KEY, host_key.private),
        ];
        Some(
            texts
                .map(|(key, text)| (key.into(), ByteString(text.into())))
                .into(),
        )
    };
    let mut metadata = children::metadata(granted, name);
    metadata
        .labels
        .get_or_insert_default()
        .insert(LABEL.into(), format!("{:?}", granted.booking.runtime));
    metadata.annotations = Some([(HOST_KEY_ANNOTATION.into(), host_key.public.clone())].into());
    let wanted = Secret {
        metadata,
        data,
        ..Secret::default()
    };
    children::reconcile(&api, found, wanted, |found, wanted| {
        found.data == wanted.data
    })
    .await?;
    Ok(host_key.public)
}

pub async fn endpoint_token(client: &Client, lease: &Lease) -> Result<String> {
    let found = children::get(&secrets(client, &lease.key.namespace), &name(&lease.key)).await?;
    let private = found
        .filter(|found| children::belongs(found, lease))
        .and_then(|seed| seed.data?.remove(HOST_KEY))
        .ok_or_else(|| Error::new("its seed has gone"))?;
    Ok(endpoint::token(&String::from_utf8_lossy(&private.0)))
}

pub async fn remove(client: &Client, lease: &Lease) -> Result<()> {
    children::remove(
        &secrets(client, &lease.key.namespace),
        &name(&lease.key),
        lease,
    )
    .await
}

pub async fn leases(
    client: &Client,
    runtime: RuntimeKind,
    namespaces: &BTreeSet<String>,
) -> Result<BTreeSet<Lease>> {
    let mut leases = BTreeSet::new();
    for namespace in namespaces {
        leases.extend(
            children::leases_in(&secrets(client, namespace), &format!("{LABEL}={runtime:?}"))
                .await?,
        );
    }
    Ok(leases)
}
