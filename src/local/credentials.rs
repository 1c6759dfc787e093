//! The plane's certificates, and its one user's token.

use std::path::Path;

use base64::prelude::*;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair,
};
use ring::rand::{SystemRandom, generate};
use serde_json::json;

use super::NAMESPACE;
use crate::error::{Context, Error, Result};
use crate::host::files;

const AUTHORITY: &str = "ca.crt";
pub const SERVER_CERTIFICATE: &str = "server.crt";
pub const SERVER_KEY: &str = "server.key";
pub const SIGNING_KEY: &str = "service-accounts.key";
pub const VERIFYING_KEY: &str = "service-accounts.pub";
/// Written last, so its presence says that the rest are there.
pub const TOKENS: &str = "tokens.csv";

pub fn ensure(dir: &Path, kubeconfig: &Path, port: u16) -> Result<()> {
    if !dir.join(TOKENS).exists() {
        for (file, pem) in certificates().context("cannot make the plane's certificates")? {
            files::replace(&dir.join(file), pem)?;
        }
        let token: [u8; 32] = generate(&SystemRandom::new())
            .map_err(|_| Error::new("cannot make a token"))?
            .expose();
        files::replace(
            &dir.join(TOKENS),
            format!("{},{},1,system:masters\n", hex::encode(token), user_name()),
        )?;
    }
    let tokens = files::read_text(&dir.join(TOKENS))?;
    let authority = BASE64_STANDARD.encode(files::read_text(&dir.join(AUTHORITY))?);
    let name = "glovebox-local";
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": NAMESPACE}}],
        "clusters": [{"name": name, "cluster": {"server": format!("https://127.0.0.1:{port}"), "certificate-authority-data": authority}}],
        "users": [{"name": name, "user": {"token": tokens.split(',').next()}}],
    });
    files::replace(kubeconfig, format!("{config:#}\n"))
}

/// The authority's key is not kept: it signs this one certificate.
fn certificates() -> Result<[(&'static str, String); 5], rcgen::Error> {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority
        .distinguished_name
        .push(DnType::CommonName, "glovebox local authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
    let mut server = CertificateParams::new(["127.0.0.1".into(), "localhost".into()])?;
    server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    let key = KeyPair::generate()?;
    let signing = KeyPair::generate()?;
    Ok([
        (AUTHORITY, authority.pem()),
        (
            SERVER_CERTIFICATE,
            server.signed_by(&key, &authority)?.pem(),
        ),
        (SERVER_KEY, key.serialize_pem()),
        (SIGNING_KEY, signing.serialize_pem()),
        (VERIFYING_KEY, signing.public_key_pem()),
    ])
}

fn user_name() -> String {
    let is_plain = |name: &String| {
        !name.is_empty()
            && name
                .chars()
                .all(|c| c.is_alphanumeric() || "-_.@".contains(c))
    };
    ["USER", "LOGNAME"]
        .into_iter()
        .filter_map(|variable| std::env::var(variable).ok())
        .find(is_plain)
        .unwrap_or("me".into())
}
