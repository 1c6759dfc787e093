//! Making an image of a running sandbox's root disk.

use super::follow::unless_it_ends;
use super::{Connection, Event, Failure, names};
use crate::error::{Context, Error, Result};
use crate::host::progress::Progress;
use crate::host::web::Web;
use crate::image::registry::Registry;
use crate::image::{LocalImage, layer, saved};
use crate::model::{Experiment, Sandbox};
use crate::policy::catalog;
use crate::session::save::copy_root;

pub enum Destination {
    /// This machine's cache, under that name.
    Cache(String),
    Registry(Box<Registry>),
}

impl Destination {
    /// Fails now for what would fail after the copy.
    pub async fn check(connection: &Connection, text: &str) -> Result<Self> {
        let text = text
            .trim_start_matches("docker://")
            .trim_start_matches("oci://");
        if text.contains('/') {
            let registry = Registry::for_push(&Web::default(), text)?;
            registry.try_out().await?;
            return Ok(Self::Registry(registry.into()));
        }
        if !connection.endpoint.is_local {
            return Err(Failure::ImageNeedsARegistry { name: text.into() }.into());
        }
        let name = names::name(text)
            .map_err(|rule| Error::new(format!("an image cannot be called {text:?}")).hint(rule))?;
        let mut known = connection.pools.iter().flat_map(catalog::images);
        if known.any(|image| image.name.as_ref() == Some(&name)) {
            return Err(Failure::ImageNameTaken { name }.into());
        }
        Ok(Self::Cache(name))
    }
}

/// Returns what `--image` takes to boot it.
pub async fn save(
    connection: &Connection,
    sandbox: &Sandbox,
    destination: Destination,
) -> Result<String> {
    let dirs = &connection.endpoint.dirs;
    let session = connection.enter(sandbox).await?;
    let runtime = session.granted.booking.runtime;
    runtime.allows(Experiment::ImageSave).map_err(Error::of)?;
    connection.tell(Event::OtherFilesGoAlong {
        has_workspace: session.granted.booking.workspace.is_some(),
    });
    let scratch = saved::scratch(dirs)?;
    let disk = scratch.path().join("disk");
    let copy = async {
        session.until_set_up().await?;
        copy_root(&session, &disk).await
    };
    unless_it_ends(&session, copy).await?;
    let kernel = session.access.direct_boot(&session.granted);
    let direct_boot = kernel
        .map(|kernel| kernel.linked_into(scratch.path()))
        .transpose()?;

    match destination {
        Destination::Cache(name) => saved::publish(dirs, scratch, &name).map(|()| name),
        Destination::Registry(registry) => {
            let step = format!(
                "{}: its root is writable again; packing the image",
                session.name()
            );
            let progress = Progress::new(&session.sink, step);
            let room = scratch.path().to_owned();
            let pack = move || layer::pack_image(&LocalImage { disk, direct_boot }, &room);
            let layer = tokio::task::spawn_blocking(pack)
                .await
                .context("cannot pack the image")??;
            drop(progress);
            registry.push(layer, &session.sink).await
        }
    }
}
