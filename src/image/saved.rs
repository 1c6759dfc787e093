//! Images that were saved from sandboxes: writing one, and the names that they have in this machine's cache.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use imago::qcow2::Qcow2;
use imago::{DenyImplicitOpenGate, FormatAccess, FormatCreateBuilder, FormatDriverBuilder};
use tempfile::TempDir;

use super::LocalImage;
use super::disk_map::{DiskMap, MEBIBYTE};
use crate::api::Image;
use crate::error::{Context, Result};
use crate::host::dirs::Dirs;
use crate::host::files::{self, cannot};
use crate::host::progress::Progress;

const CLUSTER: usize = 64 * 1024;
const PARTIAL: &str = ".partial-";
const LONGEST_SAVE: Duration = Duration::from_secs(24 * 3600);

fn all(dirs: &Dirs) -> PathBuf {
    dirs.cache.join("images/saved")
}

/// `name` is one that a sandbox could have.
pub fn find(dirs: &Dirs, name: &str) -> Option<Image> {
    let image = LocalImage::in_dir(&all(dirs).join(name))?;
    Some(Image {
        url: Some(reqwest::Url::from_file_path(image.disk).ok()?.into()),
        ..Image::default()
    })
}

/// The one that a URL from [`find`] stands for. It needs no copy, since its files never change.
pub fn at(dirs: &Dirs, url: &str) -> Option<LocalImage> {
    let disk = reqwest::Url::parse(url).ok()?.to_file_path().ok()?;
    let dir = disk
        .parent()
        .filter(|dir| dir.parent() == Some(&all(dirs)))?;
    LocalImage::in_dir(dir)
}

pub fn names(dirs: &Dirs) -> Vec<String> {
    let entries = all(dirs).read_dir().into_iter().flatten().flatten();
    let mut names: Vec<_> = entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .filter(|name| !name.starts_with('.') && find(dirs, name).is_some())
        .collect();
    names.sort();
    names
}

/// Guests and kept roots that were made from it have links of their own.
pub fn remove(dirs: &Dirs, name: &str) -> Result<()> {
    files::remove(&all(dirs).join(name))
}

/// Where an image is until it is whole.
pub fn scratch(dirs: &Dirs) -> Result<TempDir> {
    files::private_dir(&all(dirs))?;
    remove_abandoned(&all(dirs));
    TempDir::with_prefix_in(PARTIAL, all(dirs)).context(cannot("write", &all(dirs)))
}

/// A save that was killed leaves gigabytes.
fn remove_abandoned(images: &Path) {
    for entry in fs::read_dir(images).into_iter().flatten().flatten() {
        let changed_at = entry.metadata().and_then(|metadata| metadata.modified());
        let is_old = changed_at.is_ok_and(|time| time + LONGEST_SAVE < SystemTime::now());
        if is_old && entry.file_name().to_string_lossy().starts_with(PARTIAL) {
            files::remove(&entry.path()).ok();
        }
    }
}

pub fn publish(dirs: &Dirs, scratch: TempDir, name: &str) -> Result<()> {
    let dir = all(dirs).join(name);
    files::remove(&dir)?;
    fs::rename(scratch.path(), &dir).context(cannot("write", &dir))
}

/// Writes a sparse qcow2 from `pieces`, which are those of `map`, one after another.
pub fn write(
    map: &DiskMap,
    mut pieces: impl Read,
    target: &Path,
    mut progress: Progress,
) -> io::Result<()> {
    let file = File::options()
        .read(true)
        .write(true)
        .create_new(true)
        .open(target)?;
    let image = Qcow2::<imago::file::File>::create_builder(file.try_into()?)
        .size(map.size)
        .create_open(DenyImplicitOpenGate::default(), |file| {
            Ok(Qcow2::builder(file).backing(None).write(true))
        })?;
    let image = FormatAccess::new(image);
    let mebibytes: Vec<_> = map.pieces().into_iter().flatten().collect();
    let total = mebibytes.len() as u64 * MEBIBYTE;
    let mut buffer = vec![0; MEBIBYTE as usize];
    for (done, offset) in (1..).zip(mebibytes.iter().map(|number| number * MEBIBYTE)) {
        let bytes = &mut buffer[..MEBIBYTE.min(map.size - offset) as usize];
        pieces.read_exact(bytes)?;
        map.scrub(offset, bytes);
        for (place, cluster) in (offset..).step_by(CLUSTER).zip(bytes.chunks(CLUSTER)) {
            if *cluster != [0; CLUSTER][..cluster.len()] {
                image.write(cluster, place)?;
            }
        }
        progress.bytes(done * MEBIBYTE, Some(total));
    }
    // To the end of the frame, which has its checksum.
    io::copy(&mut pieces.take(1), &mut io::sink())?;
    image.flush()?;
    image.sync()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_save_left_long_ago_is_removed() {
        let images = tempfile::tempdir().unwrap();
        let long_ago = SystemTime::now() - 2 * LONGEST_SAVE;
        let made = [
            (".partial-old", long_ago),
            (".partial-new", SystemTime::now()),
            ("whole", long_ago),
        ]
        .map(|(name, time)| {
            let dir = images.path().join(name);
            fs::create_dir(&dir).unwrap();
            File::open(&dir).unwrap().set_modified(time).unwrap();
            dir
        });
        remove_abandoned(images.path());
        assert_eq!(made.map(|dir| dir.exists()), [false, true, true]);
    }
}
