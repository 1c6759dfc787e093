//! The crashes of one owner's sandboxes of one name. Their Secret belongs to no lease, and goes by its date.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use kube::api::{ListParams, ObjectMeta, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use crate::api::{OWNER_ANNOTATION, ObjectKey, Time};
use crate::error::{Context, Result};
use crate::host::download::fingerprint;
use crate::k8s::children::{self, Child, NameTaken};
use crate::model::{Crash, CrashHistory};

const LABEL: &str = "glovebox.dev/crashes-of";
const DATE_ANNOTATION: &str = "glovebox.dev/delete-after";
/// Each oops has a key of its own, where it takes no more room than its bytes.
const INDEX: &str = "crashes.json";
const FAILED: &str = "cannot keep the crash";

pub struct CrashRecord<'a> {
    pub client: &'a Client,
    pub sandbox: &'a ObjectKey,
    pub owner: &'a str,
}

impl CrashRecord<'_> {
    fn name(&self) -> String {
        children::name(
            self.sandbox,
            &format!("crashes-{}", fingerprint(self.owner)),
        )
    }

    fn secrets(&self) -> Api<Secret> {
        Api::namespaced(self.client.clone(), &self.sandbox.namespace)
    }

    pub async fn read(&self) -> Result<CrashHistory> {
        history_in(children::get(&self.secrets(), &self.name()).await?.as_ref())
    }

    /// Returns whether there was any news in them.
    pub async fn add(&self, crashes: Vec<Crash>) -> Result<bool> {
        let name = self.name();
        let namespace = &self.sandbox.namespace;
        let found = children::get(&self.secrets(), &name).await?;
        if found.as_ref().is_some_and(|found| !is_ours(found)) {
            return Err(NameTaken(format!("secrets/{name}"))).context(FAILED);
        }
        let mut history = history_in(found.as_ref())?;
        let has_news = history.add(crashes);
        let metadata = ObjectMeta {
            name: Some(name.clone()),
            labels: Some([(LABEL.into(), self.sandbox.name.clone())].into()),
            ..ObjectMeta::default()
        };
        if has_news {
            let mut secret = self.secret(history, metadata.clone());
            secret.metadata.resource_version = found.as_ref().and_then(Secret::resource_version);
            let params = PostParams::default();
            let stored = match found {
                Some(_) => self.secrets().replace(&name, &params, &secret).await,
                None => self.secrets().create(&params, &secret).await,
            };
            stored.context(FAILED)?;
        }
        let role = Role {
            metadata: metadata.clone(),
            rules: Some(vec![children::rule("", &["secrets"], &name, "get")]),
        };
        let binding = children::role_binding(metadata, [self.owner]);
        make_once(Api::namespaced(self.client.clone(), namespace), role).await?;
        make_once(Api::namespaced(self.client.clone(), namespace), binding).await?;
        Ok(has_news)
    }

    fn secret(&self, mut history: CrashHistory, metadata: ObjectMeta) -> Secret {
        let date = history.last().map_or_else(Time::now, |last| last.at) + CrashHistory::KEPT_FOR;
        let mut data = BTreeMap::new();
        for crash in &mut history.crashes {
            let oops = std::mem::take(&mut crash.oops);
            data.insert(crash.id.clone(), ByteString(oops.into()));
        }
        data.insert(INDEX.into(), ByteString(json!(history).to_string().into()));
        let annotations = [
            (OWNER_ANNOTATION.into(), self.owner.into()),
            (DATE_ANNOTATION.into(), date.to_string()),
        ];
        Secret {
            metadata: ObjectMeta {
                annotations: Some(annotations.into()),
                ..metadata
            },
            data: Some(data),
            ..Secret::default()
        }
    }
}

fn is_ours(object: &impl ResourceExt) -> bool {
    object.labels().contains_key(LABEL)
}

fn history_in(secret: Option<&Secret>) -> Result<CrashHistory> {
    let value = |key: &str| Some(&secret?.data.as_ref()?.get(key)?.0);
    let Some(index) = value(INDEX) else {
        return Ok(CrashHistory::default());
    };
    let mut history: CrashHistory =
        serde_json::from_slice(index).context("cannot read the record of its crashes")?;
    for crash in &mut history.crashes {
        crash.oops = String::from_utf8_lossy(value(&crash.id).map_or(&[], Vec::as_slice)).into();
    }
    Ok(history)
}

async fn make_once<K: Child>(api: Api<K>, object: K) -> Result<()> {
    match children::get(&api, &object.name_any()).await? {
        Some(found) if is_ours(&found) => Ok(()),
        Some(found) => Err(NameTaken(found.name_any())).context(FAILED),
        None => api
            .create(&PostParams::default(), &object)
            .await
            .map(drop)
            .context(FAILED),
    }
}

async fn remove<K: Child>(api: Api<K>, name: &str) -> Result<()> {
    match children::get(&api, name).await?.filter(is_ours) {
        Some(found) => children::delete(&api, &found).await,
        None => Ok(()),
    }
}

/// Removes the records whose date has passed.
pub async fn sweep(client: &Client, namespace: &str, now: Time) -> Result<()> {
    let secrets = Api::<Secret>::namespaced(client.clone(), namespace);
    let records = match secrets
        .list_metadata(&ListParams::default().labels(LABEL))
        .await
    {
        // A pool can name a namespace that we have no rights in, and so have made nothing in.
        Err(kube::Error::Api(status)) if status.code == 403 => return Ok(()),
        listed => listed.context("cannot list the records of crashes")?,
    };
    for record in records {
        let date = record.annotations().get(DATE_ANNOTATION);
        if date
            .and_then(|date| date.parse::<Time>().ok())
            .is_some_and(|date| date <= now)
        {
            let name = record.name_any();
            remove::<RoleBinding>(Api::namespaced(client.clone(), namespace), &name).await?;
            remove::<Role>(Api::namespaced(client.clone(), namespace), &name).await?;
            remove(secrets.clone(), &name).await?;
        }
    }
    Ok(())
}
