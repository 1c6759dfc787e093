//! The process's TLS provider.
//!
//! rustls parses a client certificate only to compare its public key with the private one, and its parser
//! refuses X.509 version 1, which API servers take. A key that names no public half skips that comparison.

use std::sync::Arc;

use rustls::crypto::{CryptoProvider, KeyProvider};
use rustls::pki_types::PrivateKeyDer;
use rustls::sign::{Signer, SigningKey};
use rustls::{SignatureAlgorithm, SignatureScheme};

pub fn install() {
    CryptoProvider {
        key_provider: &UncomparedKeys,
        ..ring()
    }
    .install_default()
    .ok();
}

#[expect(
    deprecated,
    reason = "the alternative, aws-lc, needs a C toolchain and a second provider beside kube's"
)]
fn ring() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

#[derive(Debug)]
struct UncomparedKeys;

impl KeyProvider for UncomparedKeys {
    fn load_private_key(
        &self,
        key: PrivateKeyDer<'static>,
    ) -> Result<Arc<dyn SigningKey>, rustls::Error> {
        Ok(Arc::new(UncomparedKey(
            ring().key_provider.load_private_key(key)?,
        )))
    }
}

#[derive(Debug)]
struct UncomparedKey(Arc<dyn SigningKey>);

impl SigningKey for UncomparedKey {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        self.0.choose_scheme(offered)
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        self.0.algorithm()
    }
}
