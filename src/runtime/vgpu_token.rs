//! The token with which a guest's vGPU driver asks for its licence.

use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};

use crate::api::SandboxPool;
use crate::error::Result;
use crate::k8s::children;

/// A guest starts without one too, and `check` and `doctor` then say so.
pub async fn read(client: &Client, pool: &SandboxPool) -> Result<Option<String>> {
    let name = &pool.spec.vgpu.license_secret_ref.name;
    if name.is_empty() {
        return Ok(None);
    }
    let secrets = Api::<Secret>::namespaced(client.clone(), pool.home_namespace());
    let token = children::get(&secrets, name)
        .await?
        .and_then(|secret| secret.data?.remove("token"));
    let token = token.map(|token| String::from_utf8_lossy(&token.0).trim().to_owned());
    Ok(token.filter(|token| !token.is_empty()))
}
