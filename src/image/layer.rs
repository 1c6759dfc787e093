//! The one layer of an image that KubeVirt can boot from, or that Kata can run.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};
use std::path::Path;

use flate2::write::GzEncoder;
use ring::digest::{Context as Hash, SHA256};

use super::LocalImage;
use super::format::Format;
use crate::error::{Context, Error, Result};
use crate::host::files::cannot;

const DISK: &str = "disk/disk.img";
pub const KERNEL: &str = "boot/vmlinuz";
pub const INITRD: &str = "boot/initrd.img";
/// The user that KubeVirt runs QEMU as.
const QEMU_USER: u64 = 107;
/// A cpio archive with nothing in it. KubeVirt must be told whether there is an initramfs, so there always is.
const EMPTY_INITRD: &[u8] = b"070701000000000000000000000000000000000000000100000000000000000000000000000000000000000000000000000B00000000TRAILER!!!\0\0\0\0";

pub struct Layer {
    /// Compressed, and rewound.
    pub file: File,
    pub size: u64,
    pub digest: String,
    /// The digest before compression.
    pub diff_id: String,
}

pub fn digest(bytes: &[u8]) -> String {
    format!(
        "sha256:{}",
        hex::encode(ring::digest::digest(&SHA256, bytes))
    )
}

/// Whether a file starts as an x86 kernel does.
pub fn is_kernel(path: &Path) -> bool {
    let mut head = [0; 518];
    File::open(path)
        .and_then(|mut file| file.read_exact(&mut head))
        .is_ok()
        && head.ends_with(b"HdrS")
}

/// `source` is a disk, a kernel, or the tar archive of a container's files. `scratch` has room for the result.
pub fn pack(source: &Path, initrd: Option<&Path>, scratch: &Path) -> Result<Layer> {
    let mut content = open(source)?;
    if initrd.is_some() && !is_kernel(source) {
        return Err(
            Error::new(format!("{} is not an x86 kernel image", source.display()))
                .hint("--initrd goes with a bzImage or vmlinuz"),
        );
    }
    let layer = if source.extension().is_some_and(|ending| ending == "tar") {
        write(scratch, |out| io::copy(&mut content.1, out).map(drop))
    } else if is_kernel(source) {
        let initrd = initrd.map_or(
            Ok((EMPTY_INITRD.len() as u64, Box::new(EMPTY_INITRD) as _)),
            open,
        )?;
        write(scratch, |out| {
            archive(out, "boot/", vec![(KERNEL, content), (INITRD, initrd)])
        })
    } else {
        Format::of(source, &source.to_string_lossy())?;
        write(scratch, |out| archive(out, "disk/", vec![(DISK, content)]))
    };
    layer.context(cannot("pack", source))
}

/// A disk, with the kernel that boots it if it has none of its own.
pub fn pack_image(image: &LocalImage, scratch: &Path) -> Result<Layer> {
    let mut members = vec![(DISK, open(&image.disk)?)];
    if let Some(boot) = &image.direct_boot {
        members.extend([(KERNEL, open(&boot.kernel)?), (INITRD, open(&boot.initrd)?)]);
    }
    write(scratch, |out| archive(out, "disk/", members)).context(cannot("pack", &image.disk))
}

/// Its length and its bytes.
fn open(path: &Path) -> Result<(u64, Box<dyn Read>)> {
    let file = File::open(path).context(cannot("read", path))?;
    Ok((
        file.metadata().context(cannot("read", path))?.len(),
        Box::new(file),
    ))
}

type ArchiveFile = (&'static str, (u64, Box<dyn Read>));

fn archive(out: &mut dyn Write, directory: &str, members: Vec<ArchiveFile>) -> io::Result<()> {
    let header = |kind, mode, size| {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(size);
        header.set_uid(QEMU_USER);
        header.set_gid(QEMU_USER);
        header.set_mtime(0);
        header
    };
    let mut archive = tar::Builder::new(out);
    archive.append_data(
        &mut header(tar::EntryType::Directory, 0o555, 0),
        directory,
        io::empty(),
    )?;
    for (path, (size, content)) in members {
        archive.append_data(
            &mut header(tar::EntryType::Regular, 0o444, size),
            path,
            content,
        )?;
    }
    archive.finish()
}

fn write(scratch: &Path, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<Layer> {
    let packed = Hashing(
        BufWriter::new(tempfile::tempfile_in(scratch)?),
        Hash::new(&SHA256),
    );
    let mut plain = Hashing(
        GzEncoder::new(packed, flate2::Compression::fast()),
        Hash::new(&SHA256),
    );
    fill(&mut plain)?;
    let Hashing(file, hash) = plain.0.finish()?;
    let mut file = file.into_inner()?;
    let size = file.stream_position()?;
    file.rewind()?;
    let named = |hash: Hash| format!("sha256:{}", hex::encode(hash.finish()));
    Ok(Layer {
        file,
        size,
        digest: named(hash),
        diff_id: named(plain.1),
    })
}

struct Hashing<W>(W, Hash);

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0
            .write(bytes)
            .inspect(|&written| self.1.update(&bytes[..written]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
