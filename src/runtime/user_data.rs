//! An owner's cloud-init data often holds a token. Every engineer reads every Sandbox, so it is kept in a Secret.

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client, ResourceExt};

use crate::api::{OWNER_ANNOTATION, SANDBOX_LABEL};
use crate::error::{Context, Error, Result};
use crate::host::files;
use crate::k8s::children;
use crate::model::Sandbox;

/// The chart's admission policy knows this too. Engineers may create no other Secret.
pub const SECRET_TYPE: &str = "glovebox.dev/user-data";
const KEY: &str = "userdata";

#[derive(Debug, thiserror::Error)]
#[error("the Secret {0} does not exist")]
pub struct Missing(String);

fn secrets(client: &Client, sandbox: &Sandbox) -> Api<Secret> {
    Api::namespaced(client.clone(), &sandbox.key().namespace)
}

/// Puts the sandbox's `spec.userData` in a Secret, and returns its name. `id` tells it from earlier ones.
pub async fn store(client: &Client, sandbox: &Sandbox, id: &str) -> Result<String> {
    let name = format!("{}.user-data-{id}", sandbox.name_any());
    let secret = Secret {
        metadata: ObjectMeta {
            name: Some(name.clone()),
            labels: Some([(SANDBOX_LABEL.into(), sandbox.name_any())].into()),
            annotations: Some([(OWNER_ANNOTATION.into(), sandbox.spec.owner.clone())].into()),
            ..ObjectMeta::default()
        },
        type_: Some(SECRET_TYPE.into()),
        data: Some(
            [(
                KEY.into(),
                ByteString(sandbox.spec.user_data.clone().into()),
            )]
            .into(),
        ),
        immutable: Some(true),
        ..Secret::default()
    };
    match secrets(client, sandbox)
        .create(&PostParams::default(), &secret)
        .await
    {
        Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(name),
        created => created.map(|_| name).context("cannot store the user data"),
    }
}

/// The Secret that a sandbox names. It cannot name its way to anybody else's, or to one of another type.
pub async fn secret_of(client: &Client, sandbox: &Sandbox) -> Result<Option<Secret>> {
    let Some(name) = &sandbox.spec.user_data_secret else {
        return Ok(None);
    };
    let found = children::get(&secrets(client, sandbox), name).await?;
    let secret = found
        .ok_or_else(|| Missing(name.clone()))
        .context("cannot read the user data")?;
    let owner = &sandbox.spec.owner;
    if secret.type_.as_deref() != Some(SECRET_TYPE)
        || secret.annotations().get(OWNER_ANNOTATION) != Some(owner)
    {
        return Err(Error::new(format!("the Secret {name} is not user data of {owner}")).hint(format!(
            "give it the type {SECRET_TYPE}, and the annotation {OWNER_ANNOTATION} with your user name"
        )));
    }
    Ok(Some(secret))
}

/// Empty if it has none.
pub async fn read(client: &Client, sandbox: &Sandbox) -> Result<String> {
    if !sandbox.spec.user_data.is_empty() {
        return Ok(sandbox.spec.user_data.clone());
    }
    let Some(secret) = secret_of(client, sandbox).await? else {
        return Ok(String::new());
    };
    let name = secret.name_any();
    let bytes = secret.data.and_then(|mut data| data.remove(KEY));
    let bytes = bytes.ok_or_else(|| Error::new(format!("the Secret {name} has no key {KEY}")))?;
    files::decode(&bytes.0).context(format!("cannot read the user data in the Secret {name}"))
}
