//! Telling a disk image from any other file.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::error::{Context, Error, Result};
use crate::host::files::cannot;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Qcow2,
    Raw,
}

impl Format {
    /// `name` is what the user knows the file by.
    pub fn of(path: &Path, name: &str) -> Result<Self> {
        let mut head = Vec::new();
        File::open(path)
            .and_then(|file| file.take(512).read_to_end(&mut head))
            .context(cannot("read", path))?;
        match head.strip_prefix(b"QFI\xfb") {
            // The offset of a backing file's name follows the version.
            Some(header) if header.get(4..12) != Some(&[0; 8]) => {
                Err(Error::new(format!("{name} depends on a backing file"))
                    .hint("flatten it with `qemu-img convert -O qcow2`"))
            }
            Some(_) => Ok(Self::Qcow2),
            None if head.get(510..) == Some(&[0x55, 0xaa]) => Ok(Self::Raw),
            None => Err(
                Error::new(format!("{name} is not a qcow2 or raw disk image")).hint(
                    "give a cloud image that boots with UEFI, unpacked if it came compressed",
                ),
            ),
        }
    }
}
