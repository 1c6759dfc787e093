//! Posting a notice to a pool's chat webhook. Its URL and the proxy's are secrets, and reach no log.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::notify::Subject;
use crate::api::SandboxPool;
use crate::error::{Context, Result};
use crate::host::download::is_transient;
use crate::k8s::failure::is_definite;
use crate::k8s::listing::list_readable;
use crate::model::Notice;
use crate::runtime::web::{secret_url, web_of};
use crate::text::printable;

pub async fn post(client: &Client, subject: &Subject, notice: &Notice) -> Result<()> {
    let list = || async {
        list_readable::<SandboxPool>(&Api::all(client.clone()))
            .await
            .context("cannot list the pools")
    };
    let pools = list
        .retry(ExponentialBuilder::default())
        .when(|error| !is_definite(error))
        .await?;
    let is_its = |pool: &&SandboxPool| match &subject.pool {
        Some(name) => *name == pool.name_any(),
        None if subject.key.namespace.is_empty() => pool
            .nodes()
            .iter()
            .any(|node| node.name == subject.key.name),
        None => pool.serves(&subject.key.namespace),
    };
    let Some(pool) = pools
        .iter()
        .find(is_its)
        .filter(|pool| !pool.spec.notifications.secret_ref.name.is_empty())
    else {
        return Ok(());
    };
    let namespace = pool.home_namespace();
    let url = secret_url(client, namespace, &pool.spec.notifications.secret_ref.name).await?;
    let http = web_of(client, Some(pool))
        .await?
        .client()?
        .timeout(Duration::from_secs(10))
        .build()
        .context("cannot set up HTTPS")?;
    let body = payload(subject, notice).to_string();
    let send = || async {
        http.post(url.clone())
            .header("Content-Type", "application/json")
            .body(body.clone())
            .send()
            .await?
            .error_for_status()
    };
    // About two minutes in all, after which a notice is stale news.
    let sent = send
        .retry(
            ExponentialBuilder::default()
                .with_max_times(7)
                .with_jitter(),
        )
        .when(is_transient)
        .await;
    sent.map(drop)
        .map_err(reqwest::Error::without_url)
        .context("cannot call the webhook")
}

fn payload(subject: &Subject, notice: &Notice) -> Value {
    let Subject {
        reference,
        key,
        owner,
        ..
    } = subject;
    let whose = if owner.is_empty() {
        String::new()
    } else {
        format!(" of {}", literal(owner))
    };
    let mut text = format!(
        "{} {}{whose}: {}",
        reference.kind.as_deref().unwrap_or_default(),
        literal(&key.name),
        notice.headline()
    );
    if let Some(detail) = notice.detail() {
        text += &format!(": {}", literal(&detail));
    }
    json!({"text": text, "event": notice.reason(), "namespace": key.namespace, "name": key.name, "owner": owner})
}

/// In a code span, neither Slack nor Mattermost reads links, mentions or emphasis. Slack reads `<…>` anywhere.
fn literal(text: &str) -> String {
    format!(
        "`{}`",
        printable(text)
            .replace('`', "'")
            .replace('&', "&amp;")
            .replace('<', "&lt;")
            .replace('>', "&gt;")
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::SandboxSpec;
    use crate::model::Sandbox;

    #[test]
    fn a_users_text_stays_text() {
        let sandbox = Sandbox::new(
            "dev",
            SandboxSpec {
                owner: "<!channel>` @all".into(),
                ..SandboxSpec::default()
            },
        );
        let notice = Notice::Panicked {
            message: "\"a\"\n[b](c)".into(),
        };
        assert_eq!(
            payload(&Subject::new(&sandbox, &sandbox.spec.owner, None), &notice)["text"],
            "Sandbox `dev` of `&lt;!channel&gt;' @all`: crashed: `\"a\" [b](c)`"
        );
    }
}
