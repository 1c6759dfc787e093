//! Cloud images from a URL or a file.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::STOCK;
use crate::error::{Context, Error, Result};
use crate::host::dirs::Dirs;
use crate::host::download::{download, fingerprint};
use crate::host::files::{self, Lock, cannot};
use crate::host::terminal::Progress;
use crate::host::web::Web;

/// The `file://` URL of a disk image, checked to be one.
pub fn file_url(path: &Path) -> Result<String> {
    let path = path.canonicalize().context(cannot("open", path))?;
    check_is_a_disk(&path, &path.to_string_lossy())?;
    reqwest::Url::from_file_path(&path).map(String::from).map_err(|()| Error::new(cannot("use", &path)))
}

/// A file is copied too, since a running guest's disk would be corrupted if it changed.
pub async fn fetch(dirs: &Dirs, web: &Web, url: &str) -> Result<PathBuf> {
    let file = cached_as(dirs, url)?;
    if file.exists() {
        return Ok(file);
    }
    files::private_dir(&dirs.cache.join("images"))?;
    let _lock = Lock::take(&file.with_extension("lock")).await?;
    if !file.exists() {
        let unchecked = file.with_extension("unchecked");
        match source_file(url) {
            Some(source) => {
                let _progress = Progress::new(format!("copying {}", source.display()));
                tokio::fs::copy(&source, &unchecked).await.context(cannot("copy", &source))?;
            }
            None => download(web, url, sums_url(url).as_deref(), &unchecked).await?,
        }
        let checked = check_is_a_disk(&unchecked, url)
            .and_then(|()| fs::rename(&unchecked, &file).context(cannot("write", &file)));
        files::remove(&unchecked)?;
        checked?;
    }
    Ok(file)
}

pub fn cached_as(dirs: &Dirs, url: &str) -> Result<PathBuf> {
    let mut identity = url.to_owned();
    if let Some(source) = source_file(url) {
        let file = source.metadata().context(cannot("open", &source))?;
        identity += &format!(" {} {}.{}", file.len(), file.mtime(), file.mtime_nsec());
    }
    Ok(dirs.cache.join("images").join(format!("{}.img", fingerprint(identity))))
}

fn source_file(url: &str) -> Option<PathBuf> {
    reqwest::Url::parse(url).ok().filter(|url| url.scheme() == "file")?.to_file_path().ok()
}

fn sums_url(url: &str) -> Option<String> {
    let (_, sums) = STOCK.iter().filter_map(|stock| stock.download).find(|(known, _)| *known == url)?;
    Some(format!("{}/{sums}", url.rsplit_once('/')?.0))
}

pub fn check_is_a_disk(path: &Path, name: &str) -> Result<()> {
    let mut head = Vec::new();
    File::open(path).and_then(|file| file.take(512).read_to_end(&mut head)).context(cannot("read", path))?;
    match head.strip_prefix(b"QFI\xfb") {
        // The offset of a backing file's name follows the version.
        Some(header) if header.get(4..12) != Some(&[0; 8]) => {
            Err(Error::new(format!("{name} depends on a backing file"))
                .hint("flatten it with `qemu-img convert -O qcow2`"))
        }
        Some(_) => Ok(()),
        None if head.get(510..) == Some(&[0x55, 0xaa]) => Ok(()),
        None => Err(Error::new(format!("{name} is not a qcow2 or raw disk image"))
            .hint("give a cloud image that boots with UEFI, unpacked if it came compressed")),
    }
}
