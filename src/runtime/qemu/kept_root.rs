//! A root disk that stays with a workspace. It is a directory of hard links to the files of the guest that made it, so
//! that keeping one copies nothing and can be done while that guest runs.

use std::fs;
use std::path::{Path, PathBuf};

use super::{command, volume};
use crate::api::{KeptRoot, ObjectKey};
use crate::error::{Context, Error, Result};
use crate::host::dirs::Dirs;
use crate::host::files::{self, cannot};
use crate::image::LocalImage;

/// Written last and removed first, so its presence says that the rest is whole.
const RECORD: &str = "root.json";

pub struct RootDir(PathBuf);

impl RootDir {
    pub fn of(dirs: &Dirs, workspace: &ObjectKey) -> Self {
        Self(volume::path(dirs, workspace).with_extension("root"))
    }

    pub fn record(&self) -> Result<Option<KeptRoot>> {
        files::read_json(&self.0.join(RECORD))
    }

    /// What its disk is an overlay on.
    pub fn image(&self) -> Result<LocalImage> {
        image_in(&self.0)
    }

    pub fn keep(&self, guest_dir: &Path, record: &KeptRoot) -> Result<()> {
        files::remove(&self.0)?;
        image_in(guest_dir)?.linked_into(&self.0.join(command::IMAGE))?;
        link_disk(guest_dir, &self.0)?;
        files::write_json(&self.0.join(RECORD), record)
    }

    pub fn lend_to(&self, guest_dir: &Path) -> Result<()> {
        link_disk(&self.0, guest_dir)
    }

    pub fn remove(&self) -> Result<()> {
        files::remove(&self.0.join(RECORD))?;
        files::remove(&self.0)
    }
}

fn image_in(dir: &Path) -> Result<LocalImage> {
    let dir = dir.join(command::IMAGE);
    LocalImage::in_dir(&dir).ok_or_else(|| Error::new(format!("{} has no disk", dir.display())))
}

/// Never a copy, which would miss what the guest writes.
fn link_disk(from: &Path, to: &Path) -> Result<()> {
    let link = to.join(command::ROOT_DISK);
    fs::hard_link(from.join(command::ROOT_DISK), &link).context(cannot("write", &link))
}
