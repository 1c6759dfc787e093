//! Guest images: the built-in catalogue, and getting one onto this machine.

mod build;
pub mod convert;
pub mod disk_map;
mod fetch;
mod format;
pub mod layer;
pub mod registry;
pub mod saved;

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::api::Image;
use crate::error::{Error, Result};
use crate::host::dirs::Dirs;
use crate::host::files;
use crate::host::progress::Reporter;
use crate::host::web::Web;

pub use build::{RECIPES, Recipe};
pub use fetch::file_url;

/// An image on this machine. Its files never change.
#[derive(Clone, Debug)]
pub struct LocalImage {
    pub disk: PathBuf,
    /// For a disk that does not boot by itself.
    pub direct_boot: Option<LocalKernel>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LocalKernel {
    pub kernel: PathBuf,
    pub initrd: PathBuf,
}

impl LocalImage {
    pub fn in_dir(dir: &Path) -> Option<Self> {
        Some(Self {
            disk: dir.join("disk"),
            direct_boot: LocalKernel::in_dir(dir),
        })
        .filter(|image| image.disk.exists())
    }

    /// The same image in `dir`, where it stays whatever becomes of this one.
    pub fn linked_into(&self, dir: &Path) -> Result<Self> {
        let direct_boot = self
            .direct_boot
            .as_ref()
            .map(|kernel| kernel.linked_into(dir))
            .transpose()?;
        // Last, since it is the disk that says that an image is there.
        let disk = dir.join("disk");
        files::link_or_copy(&self.disk, &disk).map(|()| Self { disk, direct_boot })
    }
}

impl LocalKernel {
    pub fn in_dir(dir: &Path) -> Option<Self> {
        Some(Self {
            kernel: dir.join("kernel"),
            initrd: dir.join("initrd"),
        })
        .filter(|found| found.kernel.exists() && found.initrd.exists())
    }

    pub fn linked_into(&self, dir: &Path) -> Result<Self> {
        let linked = Self {
            kernel: dir.join("kernel"),
            initrd: dir.join("initrd"),
        };
        files::link_or_copy(&self.kernel, &linked.kernel)?;
        files::link_or_copy(&self.initrd, &linked.initrd).map(|()| linked)
    }
}

pub fn cached(dirs: &Dirs, image: &Image) -> Option<LocalImage> {
    match (&image.url, &image.reference) {
        (Some(url), _) if let Some(saved) = saved::at(dirs, url) => Some(saved),
        (Some(url), _) => Some(LocalImage {
            disk: fetch::cached(dirs, url)?,
            direct_boot: None,
        }),
        (_, Some(reference)) => pulled_disk(&registry::pulled(dirs, reference)?, reference).ok(),
        _ => LocalImage::in_dir(&Recipe::of(image)?.dir(dirs, "")),
    }
}

/// Downloads `image` if need be, having asked its server or registry what it is now. Building takes root, so it
/// is left to the user.
pub async fn get(dirs: &Dirs, web: &Web, image: &Image, sink: &Reporter) -> Result<LocalImage> {
    match (&image.url, &image.reference) {
        (Some(url), _) if let Some(saved) = saved::at(dirs, url) => Ok(saved),
        (Some(url), _) => Ok(LocalImage {
            disk: fetch::fetch(dirs, web, url, sink).await?,
            direct_boot: None,
        }),
        (_, Some(reference)) => pulled_disk(
            &registry::pull(dirs, web, reference, sink).await?,
            reference,
        ),
        _ => cached(dirs, image).ok_or_else(|| {
            Error::new(format!("the image {image} is not built on this machine"))
                .hint(format!("run `glovebox image build {image}`"))
        }),
    }
}

pub async fn get_kernel(
    dirs: &Dirs,
    web: &Web,
    reference: &str,
    sink: &Reporter,
) -> Result<LocalKernel> {
    LocalKernel::in_dir(&registry::pull(dirs, web, reference, sink).await?).ok_or_else(|| {
        Error::new(format!(
            "{reference} lacks /{} or /{}",
            layer::KERNEL,
            layer::INITRD
        ))
        .hint("`glovebox image push` makes such an image of a kernel")
    })
}

fn pulled_disk(dir: &Path, reference: &str) -> Result<LocalImage> {
    let image = LocalImage::in_dir(dir).ok_or_else(|| {
        Error::new(format!("{reference} has no disk in /disk/"))
            .hint("`glovebox image push` makes such an image of a disk")
    })?;
    format::Format::of(&image.disk, reference).map(|_| image)
}

fn warn_of_old_copy(sink: &Reporter, cause: &Error) {
    sink.warning(&format!(
        "{}; using the copy in the cache, which may be out of date",
        cause.explain()
    ));
}
