//! Looking after the Secrets that hold user data: filling them, opening them to their owners and removing them.

use std::collections::BTreeSet;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use kube::api::{ListParams, ObjectMeta, PostParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;

use super::leader::Leader;
use crate::api::{Span, Time};
use crate::error::{Context, Error, Result};
use crate::host::download::fingerprint;
use crate::k8s::children::{self, Child};
use crate::k8s::failure::is_definite;
use crate::k8s::listing;
use crate::model::Sandbox;
use crate::runtime::user_data::{self, Missing, SECRET_TYPE};

/// `kubectl apply` copies the whole manifest here.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// A Secret is made before its Sandbox, and a restore may bring it back long before.
const UNNAMED_FOR: Span = Span::hours(1);

/// Moves `spec.userData` out of everybody's sight, and lets the owner read the Secret.
pub async fn keep_private(leader: &Leader, sandbox: &Arc<Sandbox>) -> Result<Arc<Sandbox>> {
    let mut sandbox = sandbox.clone();
    if !sandbox.spec.user_data.is_empty() {
        let id = fingerprint(sandbox.uid().unwrap_or_default() + &sandbox.spec.user_data);
        let secret = user_data::store(leader.client(), &sandbox, &id).await?;
        let moved = json!({
            "metadata": {"annotations": {LAST_APPLIED: null}},
            "spec": {"userData": null, "userDataSecret": secret},
        });
        sandbox = leader.sandboxes.patch(&sandbox, moved).await?;
    }
    if let Some(secret) = user_data::secret_of(leader.client(), &sandbox).await? {
        allow_owner(leader.client(), &secret, &sandbox.spec.owner).await?;
    }
    Ok(sandbox)
}

/// Why a new sandbox's user data can never be used. A Secret that is missing may yet come.
pub async fn objection(client: &Client, sandbox: &Sandbox) -> Result<Option<Error>> {
    match user_data::read(client, sandbox).await {
        Ok(text) if text.is_empty() => Ok(None),
        Ok(text) => Ok(crate::model::user_data::check(&text).err()),
        Err(error) if error.find::<Missing>().is_some() => Ok(None),
        Err(error) if error.find::<kube::Error>().is_some() && !is_definite(&error) => Err(error),
        Err(error) => Ok(Some(error)),
    }
}

async fn allow_owner(client: &Client, secret: &Secret, owner: &str) -> Result<()> {
    let name = secret.name_any();
    let metadata = ObjectMeta {
        name: Some(name.clone()),
        namespace: secret.namespace(),
        owner_references: secret.owner_ref(&()).map(|secret| vec![secret]),
        ..ObjectMeta::default()
    };
    let rules = Some(vec![children::rule("", &["secrets"], &name, "get")]);
    create_unless_there(
        client,
        Role {
            metadata: metadata.clone(),
            rules,
        },
    )
    .await?;
    create_unless_there(client, children::role_binding(metadata, [owner])).await
}

async fn create_unless_there<K>(client: &Client, object: K) -> Result<()>
where
    K: Child<Scope = kube::core::NamespaceResourceScope, DynamicType = ()>,
{
    let api = Api::<K>::namespaced(client.clone(), &object.namespace().unwrap_or_default());
    if children::get(&api, &object.name_any()).await?.is_none() {
        api.create(&PostParams::default(), &object)
            .await
            .context("cannot let the owner read the user data")?;
    }
    Ok(())
}

/// For a sandbox that is about to go. Another of its owner's may name the same Secret.
pub async fn release(client: &Client, sandbox: &Sandbox) -> Result<()> {
    let Ok(Some(secret)) = user_data::secret_of(client, sandbox).await else {
        return Ok(());
    };
    remove_unless_named(client, &sandbox.key().namespace, &[secret]).await
}

/// Removes the Secrets that were made for a Sandbox that never came, or that names another by now.
pub async fn sweep(client: &Client, namespace: &str) -> Result<()> {
    let of_user_data = ListParams::default().fields(&format!("type={SECRET_TYPE}"));
    let mut secrets = match Api::<Secret>::namespaced(client.clone(), namespace)
        .list(&of_user_data)
        .await
    {
        // A pool can name a namespace that we have no rights in.
        Err(kube::Error::Api(status)) if status.code == 403 => return Ok(()),
        listed => {
            listed
                .context("cannot list the Secrets with user data")?
                .items
        }
    };
    secrets.retain(|secret| {
        secret
            .creation_timestamp()
            .is_some_and(|made| Time::from(made.0) + UNNAMED_FOR < Time::now())
    });
    if secrets.is_empty() {
        return Ok(());
    }
    remove_unless_named(client, namespace, &secrets).await
}

async fn remove_unless_named(client: &Client, namespace: &str, secrets: &[Secret]) -> Result<()> {
    let listed = listing::list::<Sandbox>(&Api::namespaced(client.clone(), namespace)).await;
    let sandboxes = listed.context("cannot list the sandboxes")?;
    // One that cannot be read might name any of them.
    if !sandboxes.unreadable.is_empty() {
        return Ok(());
    }
    let staying = sandboxes
        .readable
        .iter()
        .filter(|sandbox| !sandbox.is_deleted());
    let named: BTreeSet<_> = staying
        .filter_map(|sandbox| sandbox.spec.user_data_secret.clone())
        .collect();
    for secret in secrets
        .iter()
        .filter(|secret| !named.contains(&secret.name_any()))
    {
        remove_dependent(
            &Api::<RoleBinding>::namespaced(client.clone(), namespace),
            secret,
        )
        .await?;
        remove_dependent(&Api::<Role>::namespaced(client.clone(), namespace), secret).await?;
        children::delete(&Api::namespaced(client.clone(), namespace), secret).await?;
    }
    Ok(())
}

/// One machine has no garbage collector.
async fn remove_dependent<K: Child>(api: &Api<K>, secret: &Secret) -> Result<()> {
    let is_its = |object: &K| {
        object
            .owner_references()
            .iter()
            .any(|owner| Some(&owner.uid) == secret.uid().as_ref())
    };
    match children::get(api, &secret.name_any()).await?.filter(is_its) {
        Some(object) => children::delete(api, &object).await,
        None => Ok(()),
    }
}
