//! Files that are never seen half written, and locks between processes.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Context, Error, Result};

/// "cannot VERB PATH".
pub fn cannot(verb: &str, path: &Path) -> String {
    format!("cannot {verb} {}", path.display())
}

/// Makes a directory, and any above it, that only this user can enter.
pub fn private_dir(path: &Path) -> Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .context(cannot("create", path))
}

/// Replaces a file in one step. A new one is private; an old one keeps its mode.
pub fn replace(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    let write = || -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
        file.write_all(content.as_ref())?;
        if let Ok(old) = fs::metadata(path) {
            file.as_file().set_permissions(old.permissions())?;
        }
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(())
    };
    write().context(cannot("write", path))
}

/// `None` if the file does not exist.
pub fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    unless_absent(fs::read(path)).context(cannot("read", path))
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    read(path)?
        .map(|bytes| serde_json::from_slice(&bytes).context(cannot("read", path)))
        .transpose()
}

pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    replace(
        path,
        serde_json::to_vec_pretty(value).context(cannot("write", path))?,
    )
}

/// Removes a file or a whole directory, if it exists.
pub fn remove(path: &Path) -> Result<()> {
    let removed = if path.is_dir() {
        fs::remove_dir_all(path)
    } else {
        fs::remove_file(path)
    };
    unless_absent(removed)
        .map(drop)
        .context(cannot("remove", path))
}

pub fn unless_absent<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// The last `limit` bytes of a file.
pub fn tail(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(
        file.metadata()?.len().saturating_sub(limit),
    ))?;
    let mut bytes = Vec::new();
    file.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The end of a log, to quote in an error.
pub fn last_lines(path: &Path, count: usize) -> String {
    let bytes = tail(path, 4096).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<_> = text
        .lines()
        .filter(|line| !line.trim().is_empty())
        .collect();
    lines[lines.len().saturating_sub(count)..].join("\n")
}

/// A text file, read with [`decode`].
pub fn read_text(path: &Path) -> Result<String> {
    read_text_up_to(path, 256 << 20)
}

/// As [`read_text`], giving up on a file or a pipe of more than `limit` bytes.
pub fn read_text_up_to(path: &Path, limit: u64) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit + 1).read_to_end(&mut bytes))
        .context(cannot("read", path))?;
    if bytes.len() as u64 > limit {
        return Err(Error::new(format!(
            "{} is too large, at over {} KiB",
            path.display(),
            limit / 1024
        ))
        .hint("check that it is the file you mean"));
    }
    decode(&bytes).context(cannot("read", path))
}

/// As its byte-order mark says, and else as UTF-8.
pub fn decode(bytes: &[u8]) -> Result<String> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text.into_owned()),
        (_, encoding, true) => Err(Error::new(format!("it is not {} text", encoding.name())).hint(
            "save it as UTF-8; if it is compressed, or holds binary data, unpack that or encode it as base64",
        )),
    }
}

/// Gives `to` the content of a file that never changes. On one file system that takes no room.
pub fn link_or_copy(from: &Path, to: &Path) -> Result<()> {
    if to.exists() {
        return Ok(());
    }
    let dir = to.parent().unwrap_or(Path::new("."));
    private_dir(dir)?;
    let keep = || {
        if fs::hard_link(from.canonicalize()?, to).is_err() {
            let copy = tempfile::NamedTempFile::new_in(dir)?;
            fs::copy(from, &copy)?;
            copy.as_file().sync_all()?;
            copy.persist(to)?;
        }
        Ok::<_, io::Error>(())
    };
    keep().context(cannot("copy", from))
}

/// Held until it is dropped, or its process dies.
#[derive(Debug)]
pub struct Lock(#[expect(dead_code, reason = "closing it unlocks")] File);

impl Lock {
    /// `None` if somebody else holds it.
    pub fn try_take(path: &Path) -> Result<Option<Self>> {
        let file = File::options()
            .create(true)
            .append(true)
            .open(path)
            .context(cannot("open", path))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).context(cannot("lock", path)),
        }
    }

    pub async fn take(path: &Path) -> Result<Self> {
        loop {
            if let Some(lock) = Self::try_take(path)? {
                return Ok(lock);
            }
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
    }
}
