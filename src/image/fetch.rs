//! Cloud images from a URL or a file.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::format::Format;
use crate::error::{Context, Error, Result};
use crate::host::dirs::Dirs;
use crate::host::download::{Version, download_if_changed, fingerprint};
use crate::host::files::{self, Lock, cannot};
use crate::host::process::unique_id;
use crate::host::progress::{Progress, Reporter};
use crate::host::web::Web;
use crate::model::images::STOCK;

/// What a URL last led to. A newer version gets another file, so that no file of the cache ever changes.
#[derive(Serialize, Deserialize)]
struct Download {
    file: String,
    version: Version,
}

/// The `file://` URL of a disk image, checked to be one.
pub fn file_url(path: &Path) -> Result<String> {
    let path = path.canonicalize().context(cannot("open", path))?;
    Format::of(&path, &path.to_string_lossy())?;
    reqwest::Url::from_file_path(&path)
        .map(String::from)
        .map_err(|()| Error::new(cannot("use", &path)))
}

/// The copy that the cache has, which may be out of date.
pub fn cached(dirs: &Dirs, url: &str) -> Option<PathBuf> {
    let entry = entry(dirs, url).ok()?;
    let file = last_download(&entry).map_or(entry.clone(), |download| {
        entry.with_file_name(download.file)
    });
    file.exists().then_some(file)
}

/// A copy of what `url` has now.
pub async fn fetch(dirs: &Dirs, web: &Web, url: &str, sink: &Reporter) -> Result<PathBuf> {
    let entry = entry(dirs, url)?;
    files::private_dir(&dirs.cache.join("images"))?;
    let _lock = Lock::take(&entry.with_extension("lock")).await?;
    match (source_file(url), cached(dirs, url)) {
        (Some(_), Some(copy)) => Ok(copy),
        // A running guest's disk would be corrupted if the user's own file changed under it.
        (Some(source), None) => {
            let _progress = Progress::new(sink, format!("copying {}", source.display()));
            let unchecked = entry.with_extension("unchecked");
            tokio::fs::copy(&source, &unchecked)
                .await
                .context(cannot("copy", &source))?;
            keep_if_a_disk(&unchecked, &entry, url).map(|()| entry)
        }
        (None, copy) => refresh(web, url, &entry, copy, sink).await,
    }
}

async fn refresh(
    web: &Web,
    url: &str,
    entry: &Path,
    copy: Option<PathBuf>,
    sink: &Reporter,
) -> Result<PathBuf> {
    let last = last_download(entry).filter(|_| copy.is_some());
    let known = last
        .as_ref()
        .map(|last| last.version.clone())
        .unwrap_or_default();
    let unchecked = entry.with_extension("unchecked");
    let answer =
        download_if_changed(web, url, sums_url(url).as_deref(), &unchecked, &known, sink).await;
    let version = match (answer, copy) {
        (Ok(Some(version)), _) => version,
        (Ok(None), Some(copy)) => return Ok(copy),
        (Ok(None), None) => return Err(Error::new(format!("the server sent nothing for {url}"))),
        (Err(error), Some(copy)) => {
            super::warn_of_old_copy(sink, &error);
            return Ok(copy);
        }
        (Err(error), None) => return Err(error),
    };
    let name = format!("{}.img", unique_id());
    let file = entry.with_file_name(&name);
    keep_if_a_disk(&unchecked, &file, url)?;
    files::write_json(
        &entry.with_extension("download"),
        &Download {
            file: name,
            version,
        },
    )?;
    if let Some(outdated) = last {
        files::remove(&entry.with_file_name(outdated.file))?;
    }
    Ok(file)
}

fn keep_if_a_disk(unchecked: &Path, file: &Path, url: &str) -> Result<()> {
    let kept = Format::of(unchecked, url)
        .and_then(|_| fs::rename(unchecked, file).context(cannot("write", file)));
    files::remove(unchecked).and(kept)
}

fn last_download(entry: &Path) -> Option<Download> {
    files::read_json(&entry.with_extension("download")).ok()?
}

/// The path that all of the cache's files about `url` are named after.
fn entry(dirs: &Dirs, url: &str) -> Result<PathBuf> {
    let mut identity = url.to_owned();
    if let Some(source) = source_file(url) {
        let file = source.metadata().context(cannot("open", &source))?;
        identity += &format!(" {} {}.{}", file.len(), file.mtime(), file.mtime_nsec());
    }
    Ok(dirs
        .cache
        .join("images")
        .join(format!("{}.img", fingerprint(identity))))
}

fn source_file(url: &str) -> Option<PathBuf> {
    reqwest::Url::parse(url)
        .ok()
        .filter(|url| url.scheme() == "file")?
        .to_file_path()
        .ok()
}

fn sums_url(url: &str) -> Option<String> {
    let (_, sums) = STOCK
        .iter()
        .filter_map(|stock| stock.download)
        .find(|(known, _)| *known == url)?;
    Some(format!("{}/{sums}", url.rsplit_once('/')?.0))
}
