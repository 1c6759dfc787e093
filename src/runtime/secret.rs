//! URLs that a pool keeps in Secrets. They may hold passwords, so no error quotes one.

use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};

use super::children;
use crate::error::{Error, Result};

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
