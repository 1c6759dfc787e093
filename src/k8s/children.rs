//! Kubernetes objects made for a lease. Nothing without our labels is ever changed or deleted.

use std::collections::BTreeSet;
use std::fmt::Debug;

use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::api::rbac::v1::{PolicyRule, Role, RoleBinding, RoleRef, Subject};
use kube::api::{DeleteParams, ListParams, ObjectMeta, PostParams, Preconditions};
use kube::{Api, Client, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::failure::unless_404;
use crate::api::{LEASE_LABEL, ObjectKey, SANDBOX_LABEL, SandboxPool};
use crate::error::{Context, Error, Result};
use crate::model::{Granted, Lease};

const RBAC: &str = "rbac.authorization.k8s.io";

pub trait Child: Resource + Clone + Debug + Serialize + DeserializeOwned {}
impl<K: Resource + Clone + Debug + Serialize + DeserializeOwned> Child for K {}

#[derive(Debug, thiserror::Error)]
#[error("{0} is in the way, and is not glovebox's; choose another name")]
pub struct NameTaken(pub String);

/// A sandbox's name has no dot, so no two sandboxes' children can share a name.
pub fn name(key: &ObjectKey, purpose: &str) -> String {
    format!("{}.{purpose}", key.name)
}

pub fn metadata(granted: &Granted, name: String) -> ObjectMeta {
    let Lease { key, id } = &granted.lease;
    ObjectMeta {
        name: Some(name),
        namespace: Some(key.namespace.clone()),
        labels: Some(
            [
                (SANDBOX_LABEL.into(), key.name.clone()),
                (LEASE_LABEL.into(), id.clone()),
            ]
            .into(),
        ),
        owner_references: granted
            .sandbox
            .controller_owner_ref(&())
            .map(|owner| vec![owner]),
        ..ObjectMeta::default()
    }
}

/// As [`metadata`], with what the pool adds for a guest's VM or pod.
pub fn guest_metadata(granted: &Granted, pool: Option<&SandboxPool>, name: String) -> ObjectMeta {
    let added = pool
        .map(|pool| pool.spec.guest_metadata.clone())
        .unwrap_or_default();
    let own = metadata(granted, name);
    let labels = added
        .labels
        .into_iter()
        .chain(own.labels.clone().into_iter().flatten())
        .collect();
    ObjectMeta {
        labels: Some(labels),
        annotations: Some(added.annotations),
        ..own
    }
}

pub fn lease_of(object: &impl Resource) -> Option<Lease> {
    lease_in(object.meta())
}

fn lease_in(
    ObjectMeta {
        namespace, labels, ..
    }: &ObjectMeta,
) -> Option<Lease> {
    let label = |name| labels.as_ref()?.get(name).cloned();
    Some(Lease {
        key: ObjectKey {
            namespace: namespace.clone()?,
            name: label(SANDBOX_LABEL)?,
        },
        id: label(LEASE_LABEL)?,
    })
}

pub fn belongs(object: &impl ResourceExt, lease: &Lease) -> bool {
    object.labels().get(LEASE_LABEL) == Some(&lease.id)
}

pub fn selecting(lease: &Lease) -> ListParams {
    ListParams::default().labels(&format!("{LEASE_LABEL}={}", lease.id))
}

/// Also `None` where the kind itself is not installed.
pub async fn get<K: Child>(api: &Api<K>, name: &str) -> Result<Option<K>> {
    unless_404(api.get(name).await).context(format!("cannot read {}", describe(api, name)))
}

/// The object that has its sandbox's name, if it is this lease's.
pub async fn get_if_owned<K: Child>(api: &Api<K>, lease: &Lease) -> Result<Option<K>> {
    Ok(get(api, &lease.key.name)
        .await?
        .filter(|object| belongs(object, lease)))
}

/// Empty where we may not look.
pub async fn list_if_allowed<K: Child>(api: &Api<K>) -> Result<Vec<K>> {
    match api.list(&ListParams::default()).await {
        Err(kube::Error::Api(status)) if status.code == 403 => Ok(Vec::new()),
        list => Ok(list
            .context(format!("cannot list {}", api.resource_url()))?
            .items),
    }
}

/// Kubernetes empties a namespace that is being deleted, and our rights there are among the first things to go.
/// A removal that is forbidden for that reason is as good as done, and gives `None`.
pub async fn unless_namespace_goes<T>(
    client: &Client,
    namespace: &str,
    removal: impl Future<Output = Result<T>>,
) -> Result<Option<T>> {
    let error = match removal.await {
        Ok(done) => return Ok(Some(done)),
        Err(error) => error,
    };
    let is_forbidden = matches!(error.find(), Some(kube::Error::Api(status)) if status.code == 403);
    if is_forbidden
        && let Ok(found) = get(&Api::<Namespace>::all(client.clone()), namespace).await
        && found.is_none_or(|found| found.metadata.deletion_timestamp.is_some())
    {
        return Ok(None);
    }
    Err(error)
}

/// The leases that have an object here with the label `selector`.
pub async fn leases_in<K: Child>(api: &Api<K>, selector: &str) -> Result<BTreeSet<Lease>> {
    let list = match unless_404(
        api.list_metadata(&ListParams::default().labels(selector))
            .await,
    ) {
        // A pool can name a namespace that we have no rights in, and so have made nothing in.
        Err(kube::Error::Api(status)) if status.code == 403 => {
            tracing::warn!(error = status.message, "cannot look for leftovers");
            None
        }
        list => list.context(format!("cannot list {}", api.resource_url()))?,
    };
    Ok(list
        .into_iter()
        .flatten()
        .filter_map(|object| lease_in(&object.metadata))
        .collect())
}

/// Creates `wanted`, unless this lease's own is there and `good`. An earlier lease's is replaced.
pub async fn ensure<K: Child>(api: &Api<K>, wanted: K, good: impl Fn(&K, &K) -> bool) -> Result<K> {
    reconcile(api, get(api, &wanted.name_any()).await?, wanted, good).await
}

/// As [`ensure`], where the object of that name has just been read.
pub async fn reconcile<K: Child>(
    api: &Api<K>,
    found: Option<K>,
    mut wanted: K,
    good: impl Fn(&K, &K) -> bool,
) -> Result<K> {
    let name = wanted.name_any();
    let failed = format!("cannot write {}", describe(api, &name));
    let Some(mut found) = found else {
        return api
            .create(&PostParams::default(), &wanted)
            .await
            .context(failed);
    };
    match lease_of(&found) {
        None => return Err(NameTaken(describe(api, &name))).context(failed),
        lease if lease != lease_of(&wanted) || !good(&found, &wanted) => {
            wanted.meta_mut().resource_version = found.resource_version();
            found = wanted;
        }
        // A restored Sandbox has a new uid, and garbage collection must learn of it.
        _ if found.owner_references() != wanted.owner_references() => {
            found.meta_mut().owner_references = wanted.meta_mut().owner_references.take();
        }
        _ => return Ok(found),
    }
    api.replace(&name, &PostParams::default(), &found)
        .await
        .context(failed)
}

/// Deletes the object of this name if it is the lease's.
pub async fn remove<K: Child>(api: &Api<K>, name: &str, lease: &Lease) -> Result<()> {
    match get(api, name).await? {
        Some(object) if belongs(&object, lease) => delete(api, &object).await,
        _ => Ok(()),
    }
}

/// Deletes this very object, unless that is under way.
pub async fn delete<K: Child>(api: &Api<K>, object: &K) -> Result<()> {
    if object.meta().deletion_timestamp.is_some() {
        return Ok(());
    }
    let name = object.name_any();
    let this_one = DeleteParams::background().preconditions(Preconditions {
        uid: object.uid(),
        resource_version: None,
    });
    unless_404(api.delete(&name, &this_one).await)
        .map(drop)
        .context(format!("cannot delete {}", describe(api, &name)))
}

pub fn rule(group: &str, resources: &[&str], name: &str, verb: &str) -> PolicyRule {
    PolicyRule {
        api_groups: Some(vec![group.into()]),
        resources: Some(resources.iter().map(|&resource| resource.into()).collect()),
        resource_names: Some(vec![name.into()]),
        verbs: vec![verb.into()],
        non_resource_urls: None,
    }
}

/// Binds the Role of the same name to `users`.
pub fn role_binding<'a>(
    metadata: ObjectMeta,
    users: impl IntoIterator<Item = &'a str>,
) -> RoleBinding {
    let subject = |name: &str| Subject {
        api_group: Some(RBAC.into()),
        kind: "User".into(),
        name: name.into(),
        namespace: None,
    };
    let name = metadata.name.clone().unwrap_or_default();
    RoleBinding {
        metadata,
        role_ref: RoleRef {
            api_group: RBAC.into(),
            kind: "Role".into(),
            name,
        },
        subjects: Some(users.into_iter().map(subject).collect()),
    }
}

/// Gives `rules` to those who may enter the sandbox, through a Role and a RoleBinding called `name`.
pub async fn allow(
    client: &Client,
    granted: &Granted<'_>,
    name: &str,
    rules: Vec<PolicyRule>,
) -> Result<()> {
    let namespace = &granted.lease.key.namespace;
    let spec = &granted.sandbox.spec;
    let users = [&spec.owner].into_iter().chain(
        spec.collaborators
            .iter()
            .map(|collaborator| &collaborator.name),
    );
    let role = Role {
        metadata: metadata(granted, name.into()),
        rules: Some(rules),
    };
    let binding = role_binding(metadata(granted, name.into()), users.map(String::as_str));
    let bindings = Api::<RoleBinding>::namespaced(client.clone(), namespace);
    // An earlier holder of the name must be out before the Role opens anything new.
    match get(&bindings, name).await? {
        Some(found) if lease_of(&found).is_none() => {
            return Err(NameTaken(describe(&bindings, name))).context("cannot let the owner in");
        }
        Some(found) if !belongs(&found, &granted.lease) => delete(&bindings, &found).await?,
        _ => {}
    }
    ensure(
        &Api::namespaced(client.clone(), namespace),
        role,
        |found, wanted| found.rules == wanted.rules,
    )
    .await?;
    ensure(&bindings, binding, |found, wanted| {
        found.subjects == wanted.subjects
    })
    .await
    .map(drop)
}

/// Undoes [`allow`].
pub async fn revoke(client: &Client, lease: &Lease, name: &str) -> Result<(), Error> {
    remove(
        &Api::<RoleBinding>::namespaced(client.clone(), &lease.key.namespace),
        name,
        lease,
    )
    .await?;
    remove(
        &Api::<Role>::namespaced(client.clone(), &lease.key.namespace),
        name,
        lease,
    )
    .await
}

/// "secrets/NAME".
fn describe<K: Resource>(api: &Api<K>, name: &str) -> String {
    format!(
        "{}/{name}",
        api.resource_url().rsplit('/').next().unwrap_or_default()
    )
}
