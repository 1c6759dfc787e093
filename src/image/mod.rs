//! Guest images: the built-in catalogue, and getting one onto this machine.

mod build;
mod fetch;

use std::path::PathBuf;

pub use build::{RECIPES, Recipe};
pub use fetch::file_url;

use crate::api::Image;
use crate::error::{Error, Result};
use crate::host::dirs::Dirs;

/// A distribution's own cloud image.
pub struct Stock {
    pub name: &'static str,
    /// As the KubeVirt project publishes it.
    pub reference: &'static str,
    /// The distribution's download, and the name of the list of checksums beside it.
    pub download: Option<(&'static str, &'static str)>,
}

pub const OFFICIAL_DEBIAN: &str = "debian-13";

pub const STOCK: [Stock; 5] = [
    Stock {
        name: "ubuntu-24.04",
        reference: "quay.io/containerdisks/ubuntu:24.04",
        download: Some((
            "https://cloud-images.ubuntu.com/releases/noble/release/ubuntu-24.04-server-cloudimg-amd64.img",
            "SHA256SUMS",
        )),
    },
    Stock {
        name: "ubuntu-22.04",
        reference: "quay.io/containerdisks/ubuntu:22.04",
        download: Some((
            "https://cloud-images.ubuntu.com/releases/jammy/release/ubuntu-22.04-server-cloudimg-amd64.img",
            "SHA256SUMS",
        )),
    },
    Stock {
        name: OFFICIAL_DEBIAN,
        reference: "quay.io/containerdisks/debian:13",
        download: Some((
            "https://cloud.debian.org/images/cloud/trixie/latest/debian-13-generic-amd64.qcow2",
            "SHA512SUMS",
        )),
    },
    Stock {
        name: "debian-12",
        reference: "quay.io/containerdisks/debian:12",
        download: Some((
            "https://cloud.debian.org/images/cloud/bookworm/latest/debian-12-generic-amd64.qcow2",
            "SHA512SUMS",
        )),
    },
    Stock { name: "fedora", reference: "quay.io/containerdisks/fedora:latest", download: None },
];

/// An image on this machine. Its files never change.
#[derive(Clone, Debug)]
pub struct LocalImage {
    pub disk: PathBuf,
    /// A kernel and an initramfs, for a disk that does not boot by itself.
    pub direct_boot: Option<(PathBuf, PathBuf)>,
}

pub fn cached(dirs: &Dirs, image: &Image) -> Option<LocalImage> {
    match &image.url {
        Some(url) => fetch::cached_as(dirs, url)
            .ok()
            .filter(|disk| disk.exists())
            .map(|disk| LocalImage { disk, direct_boot: None }),
        None => Recipe::of(image)?.built(dirs),
    }
}

/// Finds `image` in the cache, downloading it if need be. Building takes root, so it is left to the user.
pub async fn get(dirs: &Dirs, image: &Image) -> Result<LocalImage> {
    if let Some(url) = &image.url {
        return Ok(LocalImage { disk: fetch::fetch(dirs, url).await?, direct_boot: None });
    }
    cached(dirs, image).ok_or_else(|| {
        Error::new(format!("the image {image} is not built on this machine"))
            .hint(format!("run `glovebox image build {image}`"))
    })
}
