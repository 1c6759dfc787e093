//! kubectl's `oidc` auth provider. Many issuers take each refresh token once, so the next one goes back into
//! the kubeconfig, where kubectl and our other processes find it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::*;
use http::HeaderValue;
use kube::Client;
use kube::client::Body;
use kube::config::Kubeconfig;
use serde::Deserialize;
use tokio::sync::Mutex;

use super::LOG_IN_AGAIN;
use crate::api::{Span, Time};
use crate::error::{Context, Error, Result};
use crate::host::dirs::Dirs;
use crate::host::files::{self, Lock, cannot};
use crate::host::web::Web;

const ID_TOKEN: &str = "id-token";
const REFRESH_TOKEN: &str = "refresh-token";
/// A token with less than this left might expire on its way.
const MARGIN: Span = Span(10);
const ISSUER_PATIENCE: Duration = Duration::from_secs(10);

type ProviderConfig = HashMap<String, String>;

pub struct Provider {
    settings: ProviderConfig,
    /// The name of its entry among the kubeconfig's users.
    user: String,
    files: Vec<PathBuf>,
    state_dir: PathBuf,
}

#[derive(Deserialize)]
struct Discovery {
    token_endpoint: String,
}

#[derive(Deserialize)]
struct Tokens {
    id_token: String,
    refresh_token: Option<String>,
}

impl Provider {
    pub fn new(settings: ProviderConfig, user: String, files: &[PathBuf], dirs: &Dirs) -> Self {
        Self {
            settings,
            user,
            files: files.to_vec(),
            state_dir: dirs.state.clone(),
        }
    }

    /// `client`, with a fresh ID token on each request.
    pub fn authorize(self, client: Client) -> Client {
        let namespace = client.default_namespace().to_owned();
        let provider = Arc::new(Mutex::new(self));
        let send = move |mut request: http::Request<Body>| {
            let provider = provider.clone();
            let client = client.clone();
            async move {
                // In a task, so that a request that is given up cannot lose a token between issuer and file.
                let header =
                    tokio::spawn(async move { provider.lock().await.header().await }).await??;
                request
                    .headers_mut()
                    .insert(http::header::AUTHORIZATION, header);
                Ok::<_, tower::BoxError>(client.send(request).await?)
            }
        };
        Client::new(tower::service_fn(send), namespace)
    }

    async fn header(&mut self) -> Result<HeaderValue> {
        if !is_fresh(&self.settings) {
            self.renew()
                .await
                .context("your login has expired")
                .map_err(|error| error.hint(LOG_IN_AGAIN))?;
        }
        let token = setting(&self.settings, ID_TOKEN)?;
        let mut header =
            HeaderValue::try_from(format!("Bearer {token}")).context("cannot send the ID token")?;
        header.set_sensitive(true);
        Ok(header)
    }

    async fn renew(&mut self) -> Result<()> {
        files::private_dir(&self.state_dir)?;
        let _lock = Lock::take(&self.state_dir.join("oidc.lock")).await?;
        // Another process may have renewed it since we read the file.
        let file = self.reload()?;
        if is_fresh(&self.settings) {
            return Ok(());
        }
        // Written once before the refresh token is spent, to learn that the next one can be kept.
        files::replace(&file, files::read(&file)?.unwrap_or_default())?;
        let tokens = refresh(&self.settings).await?;
        self.settings.insert(ID_TOKEN.into(), tokens.id_token);
        if let Some(next) = tokens.refresh_token.filter(|token| !token.is_empty()) {
            self.settings.insert(REFRESH_TOKEN.into(), next);
        }
        self.save(&file)
    }

    /// Returns the file that has our user, which as in kubectl is the first of several.
    fn reload(&mut self) -> Result<PathBuf> {
        for file in self
            .files
            .iter()
            .filter_map(|file| file.canonicalize().ok())
        {
            if let Some(stored) = settings_in(&mut read(&file)?, &self.user) {
                self.settings = stored.clone();
                return Ok(file);
            }
        }
        Err(Error::new(format!(
            "the kubeconfig no longer has the user {}",
            self.user
        )))
    }

    fn save(&self, file: &Path) -> Result<()> {
        let mut kubeconfig = read(file)?;
        if let Some(stored) = settings_in(&mut kubeconfig, &self.user) {
            stored.clone_from(&self.settings);
        }
        files::replace(
            file,
            serde_saphyr::to_string(&kubeconfig).context(cannot("write", file))?,
        )
    }
}

/// With its relative paths as they are written.
fn read(file: &Path) -> Result<Kubeconfig> {
    Kubeconfig::from_yaml(&files::read_text(file)?).context(cannot("read", file))
}

fn settings_in<'a>(kubeconfig: &'a mut Kubeconfig, user: &str) -> Option<&'a mut ProviderConfig> {
    let named = kubeconfig
        .auth_infos
        .iter_mut()
        .find(|named| named.name == user)?;
    Some(&mut named.auth_info.as_mut()?.auth_provider.as_mut()?.config)
}

fn setting<'a>(settings: &'a ProviderConfig, name: &str) -> Result<&'a str> {
    let value = settings
        .get(name)
        .map(String::as_str)
        .filter(|value| !value.is_empty());
    value.ok_or_else(|| Error::new(format!("the kubeconfig has no {name}")))
}

fn is_fresh(settings: &ProviderConfig) -> bool {
    let expiry = || {
        let claims = settings.get(ID_TOKEN)?.split('.').nth(1)?;
        let claims = BASE64_URL_SAFE_NO_PAD
            .decode(claims.trim_end_matches('='))
            .ok()?;
        serde_json::from_slice::<serde_json::Value>(&claims).ok()?["exp"].as_f64()
    };
    expiry().is_some_and(|expiry| Time(expiry as i64) > Time::now() + MARGIN)
}

async fn refresh(settings: &ProviderConfig) -> Result<Tokens> {
    let refresh_token = setting(settings, REFRESH_TOKEN)?;
    let issuer = setting(settings, "idp-issuer-url")?.trim_end_matches('/');
    let client_id = setting(settings, "client-id")?;
    let client_secret = setting(settings, "client-secret").ok();
    let failed = &format!("{issuer} has not renewed it");
    let web = issuer_client(settings)?;

    let discovery = web
        .get(format!("{issuer}/.well-known/openid-configuration"))
        .send()
        .await;
    let discovery = discovery
        .and_then(reqwest::Response::error_for_status)
        .context(failed)?;
    let endpoint = discovery
        .json::<Discovery>()
        .await
        .context(failed)?
        .token_endpoint;

    // Issuers want the client's name either in a header or in the form, and some refuse both at once.
    let mut form = vec![
        ("grant_type", "refresh_token"),
        ("refresh_token", refresh_token),
    ];
    let in_header = web
        .post(&endpoint)
        .basic_auth(client_id, client_secret)
        .form(&form);
    let mut answer = in_header.send().await.context(failed)?;
    if answer.status().is_client_error() {
        form.push(("client_id", client_id));
        form.extend(client_secret.map(|secret| ("client_secret", secret)));
        answer = web
            .post(&endpoint)
            .form(&form)
            .send()
            .await
            .context(failed)?;
    }
    answer
        .error_for_status()
        .context(failed)?
        .json()
        .await
        .context(failed)
}

fn issuer_client(settings: &ProviderConfig) -> Result<reqwest::Client> {
    let failed = "cannot use the issuer's certificate authority";
    let bundle = if let Ok(encoded) = setting(settings, "idp-certificate-authority-data") {
        BASE64_STANDARD.decode(encoded).context(failed)?
    } else if let Ok(file) = setting(settings, "idp-certificate-authority") {
        std::fs::read(file).context(cannot("read", file.as_ref()))?
    } else {
        Vec::new()
    };
    let authorities = reqwest::Certificate::from_pem_bundle(&bundle).context(failed)?;
    let mut builder = Web::default().client()?.timeout(ISSUER_PATIENCE);
    if !authorities.is_empty() {
        builder = builder.tls_certs_only(authorities);
    }
    builder.build().context(failed)
}
