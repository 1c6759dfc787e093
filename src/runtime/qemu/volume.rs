//! A workspace as a sparse file.

use std::fs::File;
use std::path::PathBuf;

use crate::api::{MEBIBYTE, ObjectKey, Size};
use crate::error::{Context, Result};
use crate::host::dirs::Dirs;
use crate::host::files::{self, cannot};

pub fn path(dirs: &Dirs, key: &ObjectKey) -> PathBuf {
    dirs.state
        .join("workspaces")
        .join(format!("{}.{}.img", key.namespace, key.name))
}

/// Makes it or grows it, and never cuts it short.
pub fn ensure(dirs: &Dirs, key: &ObjectKey, size: Size) -> Result<PathBuf> {
    let path = path(dirs, key);
    path.parent().map(files::private_dir).transpose()?;
    let grow = || {
        let file = File::options().create(true).append(true).open(&path)?;
        let wanted = (size.0 * MEBIBYTE).unsigned_abs();
        if file.metadata()?.len() < wanted {
            file.set_len(wanted)
        } else {
            Ok(())
        }
    };
    grow().context(cannot("write", &path)).map(|()| path)
}
