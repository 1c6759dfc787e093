//! What a new plane needs before its first sandbox.

use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use k8s_openapi::api::core::v1::Namespace;
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Api, Client};

use super::NAMESPACE;
use crate::api::{Defaults, PoolSpec, RuntimeKind, SandboxPool};
use crate::error::{Context, Result};
use crate::host::dirs::Dirs;
use crate::image::Recipe;
use crate::k8s::migration;
use crate::model::images::OFFICIAL_DEBIAN;

const POOL: &str = "default";

/// Brings what is stored up to date. A pool that exists is the user's, and is not replaced.
pub async fn install(client: &Client, dirs: &Dirs) -> Result<()> {
    let apply = PatchParams::apply("glovebox").force();
    let namespace = Namespace {
        metadata: ObjectMeta {
            name: Some(NAMESPACE.into()),
            ..ObjectMeta::default()
        },
        ..Namespace::default()
    };
    let pool = default_pool(dirs);
    migration::upgrade(client).await?;
    let attempt = || async {
        Api::<Namespace>::all(client.clone())
            .patch(NAMESPACE, &apply, &Patch::Apply(&namespace))
            .await?;
        match Api::all(client.clone())
            .create(&PostParams::default(), &pool)
            .await
        {
            Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
            other => other.map(drop),
        }
    };
    // A new kind is served a moment after its CRD is stored.
    let briefly = ConstantBuilder::default()
        .with_delay(Duration::from_millis(250))
        .with_max_times(40);
    attempt
        .retry(briefly)
        .await
        .context("cannot install glovebox's resources in the plane")
}

pub fn default_pool(dirs: &Dirs) -> SandboxPool {
    let spec = PoolSpec {
        runtime: RuntimeKind::Qemu,
        namespaces: vec![NAMESPACE.into()],
        defaults: Defaults {
            image: default_image(dirs).into(),
            ..Defaults::default()
        },
        ..PoolSpec::default()
    };
    SandboxPool::new(POOL, spec)
}

fn default_image(dirs: &Dirs) -> &'static str {
    let own = Recipe::named("debian")
        .filter(|recipe| recipe.built(dirs, "").is_some() || Recipe::check_buildable().is_ok());
    own.map_or(OFFICIAL_DEBIAN, |recipe| recipe.name)
}

pub async fn pool_with_status(client: &Client) -> Option<SandboxPool> {
    Api::<SandboxPool>::all(client.clone())
        .get(POOL)
        .await
        .ok()
        .filter(|pool| pool.status.is_some())
}
