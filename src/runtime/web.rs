//! A pool's proxy and authorities. URLs in Secrets may hold passwords, so no error quotes one.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, Client};

use crate::api::SandboxPool;
use crate::error::{Context, Error, Result};
use crate::host::files;
use crate::host::web::{Web, certificates};
use crate::k8s::children;

pub async fn web_of(client: &Client, pool: Option<&SandboxPool>) -> Result<Web> {
    let Some(pool) = pool else {
        return Ok(Web::default());
    };
    let namespace = pool.home_namespace();
    let settings = &pool.spec.proxy;
    let mut web = Web::default();
    if !settings.secret_ref.name.is_empty() {
        web.proxy = Some(secret_url(client, namespace, &settings.secret_ref.name).await?);
        web.no_proxy = settings.no_proxy.clone();
    }
    let name = &settings.ca_bundle.config_map;
    let key = &settings.ca_bundle.key;
    if !name.is_empty() {
        let map = children::get(
            &Api::<ConfigMap>::namespaced(client.clone(), namespace),
            name,
        )
        .await?;
        let (text, binary) = map
            .map(|map| (map.data, map.binary_data))
            .unwrap_or_default();
        // kubectl stores a file that is not UTF-8 as binary.
        let binary = binary.and_then(|all| Some(files::decode(&all.get(key)?.0)));
        let binary = binary.transpose().context(format!(
            "cannot read {key} in the ConfigMap {namespace}/{name}"
        ))?;
        web.authorities = certificates(
            &text
                .and_then(|mut all| all.remove(key))
                .or(binary)
                .unwrap_or_default(),
        );
        if web.authorities.is_empty() {
            return Err(Error::new(format!(
                "the ConfigMap {namespace}/{name} has no PEM certificate under the key {key}"
            )));
        }
    }
    Ok(web)
}

pub async fn secret_url(client: &Client, namespace: &str, name: &str) -> Result<reqwest::Url> {
    let secret = children::get(&Api::<Secret>::namespaced(client.clone(), namespace), name).await?;
    let url = secret.and_then(|secret| String::from_utf8(secret.data?.remove("url")?.0).ok());
    let url = url
        .and_then(|url| reqwest::Url::parse(url.trim()).ok())
        .filter(|url| ["http", "https"].contains(&url.scheme()));
    url.ok_or_else(|| {
        Error::new(format!(
            "the Secret {namespace}/{name} is missing, or its key `url` is no http or https URL"
        ))
    })
}
