//! Making SSH keys.

use ssh_key::getrandom::SysRng;
use ssh_key::rand_core::UnwrapErr;
use ssh_key::{Algorithm, LineEnding, PrivateKey};

use crate::error::{Context, Result};

/// Both halves in OpenSSH's format.
pub struct KeyPair {
    pub private: String,
    pub public: String,
}

impl KeyPair {
    pub fn generate() -> Result<Self> {
        let generate = || -> ssh_key::Result<Self> {
            let key = PrivateKey::random(&mut UnwrapErr(SysRng), Algorithm::Ed25519)?;
            Ok(Self {
                private: key.to_openssh(LineEnding::LF)?.to_string(),
                public: key.public_key().to_openssh()?,
            })
        };
        generate().context("cannot make an SSH key")
    }
}
