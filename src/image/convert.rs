//! Writing a disk image out as a raw file, which is all that KubeVirt takes from a volume.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use imago::qcow2::Qcow2;
use imago::raw::Raw;
use imago::{DenyImplicitOpenGate, FormatAccess, FormatDriverBuilder};

use super::format::Format;
use crate::api::{MEBIBYTE, Size};
use crate::error::{Context, Error, Result};
use crate::host::files::cannot;

type Disk = FormatAccess<imago::file::File>;

const CHUNK: usize = 64 * 1024;
/// Pages that are not yet on the volume count against the importer's memory.
const SYNC_EVERY: u64 = 64 << 20;

/// `target` becomes a sparse file of `size`.
pub fn to_raw(source: &Path, target: &Path, size: Size) -> Result<()> {
    let format = Format::of(source, &source.to_string_lossy())?;
    let disk = open(source, format).context(cannot("read", source))?;
    let needed = Size(disk.size().div_ceil(MEBIBYTE.unsigned_abs()).cast_signed());
    if needed > size {
        return Err(Error::new(format!(
            "the image needs a disk of {needed}, and this one has {size}"
        ))
        .hint("ask for a larger disk"));
    }
    copy(&disk, target, (size.0 * MEBIBYTE).unsigned_abs()).context(cannot("write", target))
}

fn open(source: &Path, format: Format) -> io::Result<Disk> {
    let file = imago::file::File::try_from(File::open(source)?)?;
    // An image may name other files, and gets none of them.
    let gate = DenyImplicitOpenGate::default();
    Ok(match format {
        Format::Qcow2 => FormatAccess::new(Qcow2::<imago::file::File>::builder(file).open(gate)?),
        Format::Raw => FormatAccess::new(Raw::builder(file).open(gate)?),
    })
}

fn copy(disk: &Disk, target: &Path, length: u64) -> io::Result<()> {
    let file = File::create(target)?;
    file.set_len(length)?;
    let mut chunk = vec![0; CHUNK];
    for offset in (0..disk.size()).step_by(CHUNK) {
        disk.read(&mut chunk, offset)?;
        if chunk != [0; CHUNK] {
            file.write_all_at(&chunk, offset)?;
        }
        if offset % SYNC_EVERY == 0 {
            file.sync_data()?;
        }
    }
    file.sync_all()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn a_compressed_or_a_raw_image_becomes_the_same_sparse_disk_unless_that_is_too_small() {
        let dir = tempfile::tempdir().unwrap();
        let [raw, qcow2, target] = ["raw", "qcow2", "target"].map(|name| dir.path().join(name));
        let mut content = vec![0; (3 << 20) + 512];
        content[510..512].copy_from_slice(&[0x55, 0xaa]);
        content[3 << 20..].fill(7);
        std::fs::write(&raw, &content).unwrap();
        let mut compress = std::process::Command::new("qemu-img");
        assert!(
            compress
                .args(["convert", "-c", "-O", "qcow2"])
                .args([&raw, &qcow2])
                .status()
                .unwrap()
                .success()
        );
        content.resize(8 << 20, 0);
        for source in [raw, qcow2] {
            to_raw(&source, &target, Size(8)).unwrap();
            assert!(
                std::fs::read(&target).unwrap() == content
                    && target.metadata().unwrap().blocks() < 1024
            );
            assert!(
                to_raw(&source, &target, Size(3))
                    .unwrap_err()
                    .explain()
                    .contains("needs a disk of 4Mi")
            );
        }
    }
}
