//! Logging in with a kubeconfig, as kubectl does. kube's own loader differs over proxies, OIDC and names that
//! are not ASCII.

mod oidc;
mod proxy;
pub mod tls;

use std::path::PathBuf;

use http::{HeaderName, HeaderValue};
use kube::config::{AuthInfo, ExecAuthCluster, Kubeconfig};
use kube::{Client, Config};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::error::{Context, Error, Result};
use crate::host::dirs::Dirs;

pub const LOG_IN_AGAIN: &str =
    "log in to the cluster again; `kubectl auth whoami` shows whether that worked";

/// A server, and a way to prove who we are to it.
pub struct Login {
    pub config: Config,
    oidc: Option<oidc::Provider>,
}

impl From<Config> for Login {
    fn from(config: Config) -> Self {
        Self { config, oidc: None }
    }
}

impl Login {
    /// `files` are those that `kubeconfig` was merged from.
    pub fn new(
        kubeconfig: &Kubeconfig,
        context: &str,
        files: &[PathBuf],
        dirs: &Dirs,
    ) -> Result<Self> {
        let named = kubeconfig
            .contexts
            .iter()
            .find(|named| named.name == context);
        let context = named
            .and_then(|named| named.context.clone())
            .unwrap_or_default();
        let named = kubeconfig
            .clusters
            .iter()
            .find(|named| named.name == context.cluster);
        let cluster = named
            .and_then(|named| named.cluster.as_ref())
            .ok_or_else(|| Error::new(format!("it has no cluster {:?}", context.cluster)))?;
        let cluster =
            ExecAuthCluster::try_from(cluster).context("cannot read its certificate authority")?;
        let user_name = context.user.unwrap_or_default();
        let named = kubeconfig
            .auth_infos
            .iter()
            .find(|named| named.name == user_name);
        let mut user = named
            .and_then(|named| named.auth_info.clone())
            .unwrap_or_default();

        let mut config = server_config(&cluster)?;
        if let Some(namespace) = context.namespace.filter(|namespace| !namespace.is_empty()) {
            config.default_namespace = namespace;
        }
        if let Some(plugin) = user
            .exec
            .as_mut()
            .filter(|plugin| plugin.provide_cluster_info)
        {
            plugin.cluster = Some(cluster);
        }
        let oidc = user
            .auth_provider
            .take_if(|provider| provider.name == "oidc");
        let oidc =
            oidc.map(|provider| oidc::Provider::new(provider.config, user_name, files, dirs));
        config.headers = take_impersonation(&mut user)?;
        config.auth_info = user;
        Ok(Self { config, oidc })
    }

    pub fn without_credentials(mut self) -> Self {
        self.config.auth_info = AuthInfo::default();
        self.config.headers.clear();
        self.config.into()
    }

    pub fn client(self) -> kube::Result<Client> {
        let client = Client::try_from(self.config)?;
        Ok(match self.oidc {
            Some(provider) => provider.authorize(client),
            None => client,
        })
    }
}

fn server_config(cluster: &ExecAuthCluster) -> Result<Config> {
    let server = cluster.server.as_deref().unwrap_or_default();
    let mut config = Config::new(
        server
            .parse()
            .context(format!("its server {server:?} is no URL"))?,
    );
    if let Some(bundle) = &cluster.certificate_authority_data {
        let authorities =
            CertificateDer::pem_slice_iter(bundle).map(|found| found.map(|der| der.to_vec()));
        let authorities = authorities.collect::<Result<_, _>>();
        config.root_cert = Some(authorities.context("its certificate authority is not in PEM")?);
    }
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify == Some(true);
    config.tls_server_name = cluster.tls_server_name.clone();
    let own_proxy = cluster.proxy_url.clone().filter(|url| !url.is_empty());
    let proxy = own_proxy
        .or_else(|| proxy::for_server(&config.cluster_url, |name| std::env::var(name).ok()));
    // Its text is left out of the error, since it may hold a password.
    config.proxy_url = proxy
        .map(|url| url.parse())
        .transpose()
        .context("the proxy's address is no URL")?;
    Ok(config)
}

/// The headers for `as` and `as-groups`, in UTF-8.
fn take_impersonation(user: &mut AuthInfo) -> Result<Vec<(HeaderName, HeaderValue)>> {
    let name = user
        .impersonate
        .take()
        .map(|name| ("impersonate-user", name));
    let groups = user.impersonate_groups.take().into_iter().flatten();
    let headers = name
        .into_iter()
        .chain(groups.map(|group| ("impersonate-group", group)));
    headers
        .filter(|(_, name)| !name.is_empty())
        .map(|(header, name)| {
            let value = HeaderValue::from_bytes(name.as_bytes())
                .context(format!("cannot act as {name:?}"))?;
            Ok((HeaderName::from_static(header), value))
        })
        .collect()
}
