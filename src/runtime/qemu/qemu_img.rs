//! Reading and making disks with qemu-img.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use tokio::process::Command;

use super::{command, machine};
use crate::error::{Context, Result};
use crate::host::process;

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct DiskInfo {
    pub format: String,
    virtual_size: i64,
    pub full_backing_filename: Option<PathBuf>,
    pub backing_filename_format: Option<String>,
}

/// Also of a disk that a guest has open.
pub async fn info(disk: &Path) -> Result<DiskInfo> {
    let mut info = Command::new(machine::qemu_img()?);
    let said = process::output(
        info.args(["info", "--force-share", "--output=json"])
            .arg(disk),
    )
    .await?;
    serde_json::from_str(&said).context("cannot read what qemu-img says")
}

/// Makes the root disk of the guest in `dir`, on that guest's `image` and never smaller than it.
pub async fn create_overlay(dir: &Path, image: &DiskInfo, bytes: i64) -> Result<()> {
    let mut create = Command::new(machine::qemu_img()?);
    create
        .args(["create", "-f", "qcow2", "-F", &image.format, "-b"])
        .arg(format!("{}/disk", command::IMAGE))
        .arg(dir.join(command::ROOT_DISK))
        .arg(bytes.max(image.virtual_size).to_string());
    process::output(&mut create).await.map(drop)
}
