//! Getting images ready on the user's own machine, where there is both a progress bar and sudo.

use std::path::{Path, PathBuf};

use kube::ResourceExt;

use super::{Connection, Event};
use crate::api::{Driver, Image, SandboxPool};
use crate::error::{Error, Result};
use crate::guest::{Software, scripts};
use crate::host::dirs::Dirs;
use crate::host::files;
use crate::host::progress::{Progress, Reporter};
use crate::host::web::Web;
use crate::image::registry::Registry;
use crate::image::{self, Recipe};
use crate::k8s::deadline::with_timeout;
use crate::model::Sandbox;
use crate::model::system::System;
use crate::policy::kernel;
use crate::runtime::qemu::{self, machine, reservation};
use crate::runtime::web::web_of;

/// Builds and pushes images. It needs no cluster.
pub struct ImageBuilder {
    dirs: Dirs,
    /// Whose catalogue holds.
    pool: SandboxPool,
    web: Web,
    sink: Reporter,
}

impl ImageBuilder {
    /// Only on one machine is the pool's proxy used, since a cluster's is for its own network.
    pub async fn new(connection: Option<&Connection>, dirs: Dirs, sink: Reporter) -> Self {
        let pool = connection.and_then(|connection| {
            connection
                .pools
                .iter()
                .find(|pool| pool.serves(&connection.namespace))
        });
        let web = match connection.filter(|connection| connection.endpoint.is_local) {
            Some(connection) => web_of(&connection.endpoint.client, pool)
                .await
                .unwrap_or_default(),
            None => Web::default(),
        };
        Self {
            pool: pool
                .cloned()
                .unwrap_or_else(|| crate::local::default_pool(&dirs)),
            dirs,
            web,
            sink,
        }
    }

    /// Returns the path of its disk.
    pub async fn build(
        &self,
        recipe: &Recipe,
        driver: Option<&Driver>,
        tools: &[String],
    ) -> Result<PathBuf> {
        let version = driver.and_then(|driver| driver.version.as_deref());
        if version.is_some() && recipe.name != "debian" {
            return Err(Error::new(format!(
                "{} has no kernel that a driver can be built for",
                recipe.name
            ))
            .hint("use the recipe debian"));
        }
        let image = Image {
            name: Some(recipe.name.into()),
            ..Image::default()
        };
        if let Some(version) = version
            && let Some(system) = System::of(&image)
            && self.pool.spec.packages.nvidia_repository.is_none()
        {
            system.check(version)?;
        }
        let software = Software::new(driver, tools, &self.pool.spec)?;
        let bake = if software.is_empty() {
            String::new()
        } else {
            scripts::bake(software)?
        };
        recipe.build(&self.dirs, &self.web, &bake, &self.sink).await
    }

    /// `source` may also be the name of a recipe. Returns the reference by digest.
    pub async fn push(
        &self,
        source: PathBuf,
        initrd: Option<&Path>,
        reference: &str,
    ) -> Result<String> {
        let registry = Registry::for_push(&self.web, reference)?;
        let source = match Recipe::named(&source.to_string_lossy()).filter(|_| !source.is_file()) {
            Some(recipe) => self.build(recipe, None, &[]).await?,
            None => source,
        };
        files::private_dir(&self.dirs.cache)?;
        let progress = Progress::new(&self.sink, format!("packing {}", source.display()));
        let layer = image::layer::pack(&source, initrd, &self.dirs.cache)?;
        drop(progress);
        registry.push(layer, &self.sink).await
    }
}

/// Builds or fetches what a guest on this machine boots from, and keeps it for its lease.
pub(super) async fn prepare(
    connection: &Connection,
    sandbox: &mut Sandbox,
    pool: &str,
    image: Option<&Image>,
) -> Result<()> {
    let dirs = &connection.endpoint.dirs;
    let sink = connection.sink();
    let pool = connection
        .pools
        .iter()
        .find(|found| found.name_any() == pool);
    let web = with_timeout(
        "cannot read the pool's proxy settings",
        web_of(&connection.endpoint.client, pool),
    )
    .await?;
    if let Some(recipe) = image.and_then(Recipe::of) {
        recipe.build(dirs, &web, "", &sink).await?;
    }
    let kernel = pool.and_then(|pool| kernel::external(&sandbox.spec, &pool.spec).ok()?);
    let kernel = kernel.as_ref().map(|kernel| kernel.reference.as_str());
    let files = qemu::prefetch(dirs, &web, image, kernel, &sink).await?;
    reservation::make(dirs, sandbox, &files, kernel)?;
    if files.image.is_some_and(|image| image.direct_boot.is_none()) {
        machine::firmware()?;
        if let Some(why) = machine::without_kvm() {
            connection.tell(Event::SlowBoot(why));
        }
    }
    Ok(())
}
