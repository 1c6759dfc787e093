//! Posting a notice to a pool's chat webhook. Its URL and the proxy's are secrets, and reach no log.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use serde_json::{Value, json};

use crate::api::{Proxy, Sandbox, SandboxPool, list_readable};
use crate::error::{Context, Error, Result};
use crate::host::download::is_transient;
use crate::lease::notice::Notice;
use crate::runtime::children;
use crate::runtime::secret::secret_url;
use crate::text::printable;

pub async fn post(client: &Client, sandbox: &Sandbox, notice: &Notice) -> Result<()> {
    let pools: Vec<SandboxPool> =
        list_readable(&Api::all(client.clone())).await.context("cannot list the pools")?;
    let Some(pool) = crate::lease::terms::pool_of(sandbox, &pools)
        .filter(|pool| !pool.spec.notifications.secret_ref.name.is_empty())
    else {
        return Ok(());
    };
    let namespace = pool.home_namespace();
    let url = secret_url(client, namespace, &pool.spec.notifications.secret_ref.name).await?;
    let http = http_client(client, namespace, &pool.spec.proxy).await?;
    let body = payload(sandbox, notice).to_string();
    let send = || async {
        http.post(url.clone())
            .header("Content-Type", "application/json")
            .body(body.clone())
            .send()
            .await?
            .error_for_status()
    };
    // About two minutes in all, after which a notice is stale news.
    let sent =
        send.retry(ExponentialBuilder::default().with_max_times(7).with_jitter()).when(is_transient).await;
    sent.map(drop).map_err(reqwest::Error::without_url).context("cannot call the webhook")
}

async fn http_client(client: &Client, namespace: &str, proxy: &Proxy) -> Result<reqwest::Client> {
    let mut builder = reqwest::Client::builder().timeout(Duration::from_secs(10));
    if !proxy.secret_ref.name.is_empty() {
        let through = reqwest::Proxy::all(secret_url(client, namespace, &proxy.secret_ref.name).await?);
        let through = through.map_err(reqwest::Error::without_url).context("cannot use the pool's proxy")?;
        builder = builder.proxy(through.no_proxy(reqwest::NoProxy::from_string(&proxy.no_proxy.join(","))));
    }
    let (name, key) = (&proxy.ca_bundle.config_map, &proxy.ca_bundle.key);
    if !name.is_empty() {
        let map = children::get(&Api::<ConfigMap>::namespaced(client.clone(), namespace), name).await?;
        let pem = map.and_then(|map| map.data?.remove(key)).unwrap_or_default();
        let authorities =
            reqwest::Certificate::from_pem_bundle(pem.trim_start_matches('\u{feff}').as_bytes())
                .unwrap_or_default();
        if authorities.is_empty() {
            return Err(Error::new(format!(
                "the ConfigMap {namespace}/{name} has no PEM certificate under the key {key}"
            )));
        }
        builder = builder.tls_certs_merge(authorities);
    }
    builder.build().context("cannot set up HTTPS")
}

fn payload(sandbox: &Sandbox, notice: &Notice) -> Value {
    let (key, owner) = (sandbox.key(), &sandbox.spec.owner);
    let mut text = format!("Sandbox {} of {}: {}", literal(&key.name), literal(owner), notice.headline);
    if !notice.detail.is_empty() {
        text += &format!(": {}", literal(&notice.detail));
    }
    json!({"text": text, "event": notice.reason, "namespace": key.namespace, "name": key.name, "owner": owner})
}

/// In a code span, neither Slack nor Mattermost reads links, mentions or emphasis. Slack reads `<…>` anywhere.
fn literal(text: &str) -> String {
    format!(
        "`{}`",
        printable(text).replace('`', "'").replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::SandboxSpec;
    use crate::lease::notice::Kind;

    #[test]
    fn a_users_text_stays_text() {
        let sandbox =
            Sandbox::new("dev", SandboxSpec { owner: "<!channel>` @all".into(), ..SandboxSpec::default() });
        let notice = Notice {
            kind: Kind::Ended,
            reason: "Refused".into(),
            headline: "ended".into(),
            detail: "\"a\"\n[b](c)".into(),
        };
        assert_eq!(
            payload(&sandbox, &notice)["text"],
            "Sandbox `dev` of `&lt;!channel&gt;' @all`: ended: `\"a\" [b](c)`"
        );
    }
}
