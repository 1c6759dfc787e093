//! The images that glovebox knows by name.

use crate::api::Image;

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
    Stock {
        name: "fedora",
        reference: "quay.io/containerdisks/fedora:latest",
        download: None,
    },
];

/// The recipe with sshd and sudo only, which has neither cloud-init nor a kernel for drivers.
pub const MINI: &str = "mini";
/// Those of `vm-images/` that make a disk.
pub const DISK_RECIPES: [&str; 2] = ["debian", MINI];

/// The recipe that a resolved image names, unless the pool gave that name another source.
pub fn recipe_of(image: &Image) -> Option<&str> {
    image
        .name
        .as_deref()
        .filter(|_| image.url.is_none() && image.reference.is_none())
}

/// The recipe behind a disk that `image build` has printed the path of.
pub fn recipe_that_built(url: &str) -> Option<&str> {
    let (_, dir) = url
        .strip_prefix("file:")?
        .strip_suffix("/disk")?
        .rsplit_once("/images/")?;
    Some(dir.split_once('-')?.0)
}
