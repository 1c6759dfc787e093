//! Files to and from a guest, as tar over SSH.

use std::io::{self, Seek};
use std::path::{Component, Path, PathBuf};
use std::process::Stdio;

use super::guest_session::{GuestSession, script_line};
use super::ssh::SshProcess;
use crate::error::{Context, Error, Result};
use crate::host::files::cannot;
use crate::host::progress::Progress;

/// A file or directory on the user's machine, or with `guest:` before it in the sandbox.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Location {
    Here(PathBuf),
    Guest(String),
}

impl std::str::FromStr for Location {
    type Err = std::convert::Infallible;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // Our scripts start in the user's home.
        let in_guest = |path: &str| {
            Self::Guest(if path.starts_with('/') {
                path.into()
            } else {
                format!("./{}", path.trim_start_matches("~/"))
            })
        };
        Ok(text
            .strip_prefix("guest:")
            .map_or_else(|| Self::Here(text.into()), in_guest))
    }
}

impl Location {
    /// One in the guest is taken on trust.
    pub fn check_exists(&self) -> Result<()> {
        let Self::Here(path) = self else {
            return Ok(());
        };
        let found = path.metadata().map(drop).context(cannot("read", path));
        found.map_err(|error| error.hint("write guest:PATH for a path in the sandbox"))
    }

    pub fn has_extension(&self, wanted: &str) -> bool {
        let path = match self {
            Self::Here(path) => path,
            Self::Guest(path) => Path::new(path),
        };
        path.extension().is_some_and(|found| found == wanted)
    }
}

/// What to send: each file or link here, and its path there.
#[derive(Default)]
pub struct Parcel {
    members: Vec<(PathBuf, PathBuf)>,
    bytes: u64,
}

impl Parcel {
    pub fn add(&mut self, source: &Path, name: &Path) -> Result<()> {
        self.add_if(source, name, &|_| true)
    }

    /// A directory goes with the files under it that are `wanted`. Only a link that is named is followed.
    pub fn add_if(
        &mut self,
        source: &Path,
        name: &Path,
        wanted: &dyn Fn(&Path) -> bool,
    ) -> Result<()> {
        let mut pending = vec![(
            source.canonicalize().context(cannot("read", source))?,
            name.to_owned(),
        )];
        while let Some((source, name)) = pending.pop() {
            let file = source.symlink_metadata().context(cannot("read", &source))?;
            if file.is_dir() {
                for entry in source.read_dir().context(cannot("read", &source))? {
                    let entry = entry.context(cannot("read", &source))?;
                    pending.push((entry.path(), name.join(entry.file_name())));
                }
            }
            if (file.is_dir() || file.is_file() || file.is_symlink()) && wanted(&source) {
                self.bytes += file.len();
                self.members.push((source, name));
            }
        }
        Ok(())
    }

    pub fn append(&mut self, other: Self) {
        self.members.extend(other.members);
        self.bytes += other.bytes;
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// `free` is the guest's room in KiB, as its script printed it. Installing takes a second copy.
    pub fn check_fits(&self, free: Option<&str>) -> Result<()> {
        let needed = self.bytes * 2;
        let free = free
            .and_then(|free| free.parse::<u64>().ok())
            .map_or(u64::MAX, |free| free * 1024);
        if needed <= free {
            return Ok(());
        }
        let [needed, free] = [needed, free].map(indicatif::HumanBytes);
        Err(Error::new(format!(
            "this takes {needed} of the guest's root disk, which has {free} free"
        ))
        .hint("strip the modules' debug information, or create a sandbox with a larger --disk"))
    }

    fn write(self, to: impl io::Write, mut progress: Progress) -> io::Result<()> {
        let mut archive = tar::Builder::new(io::BufWriter::with_capacity(256 * 1024, to));
        let mut done = 0;
        archive.follow_symlinks(false);
        // BusyBox's tar cannot read sparse members.
        archive.sparse(false);
        for (source, name) in self
            .members
            .iter()
            .filter(|(_, name)| name.file_name().is_some())
        {
            archive
                .append_path_with_name(source, name)
                .map_err(|error| {
                    io::Error::new(error.kind(), format!("{}: {error}", source.display()))
                })?;
            done += source.symlink_metadata()?.len();
            if self.bytes > 32 << 20 {
                progress.bytes(done, Some(self.bytes));
            }
        }
        io::Write::flush(&mut archive.into_inner()?)
    }
}

/// Unpacks `parcel` in the guest's directory `into`.
pub async fn send(
    session: &GuestSession<'_>,
    parcel: Parcel,
    into: &str,
    as_root: bool,
) -> Result<()> {
    let failed = format!("cannot copy to {}", session.name());
    let progress = Progress::new(
        &session.sink,
        format!(
            "{}: copying {}",
            session.name(),
            indicatif::HumanBytes(parcel.bytes)
        ),
    );
    let (reader, writer) = io::pipe().context(&failed)?;
    let packing = tokio::task::spawn_blocking(move || parcel.write(writer, progress));
    let unpack = format!(
        "{}{}",
        if as_root { "sudo -n " } else { "" },
        script_line(r#"mkdir -p "$1" && tar -C "$1" -xof -"#, &[into])
    );
    // The command holds the pipe's other end, and must be dropped for the packing to notice a failure.
    let sent = session
        .run(
            session.shell.scripted(&[]).arg(unpack).stdin(reader),
            |_, _| {},
        )
        .await;
    match packing.await.map_err(io::Error::other).flatten() {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error).context(failed),
        _ => sent.map(drop).context(failed),
    }
}

/// A path that stays under the directory that it is joined to, without its `.` parts.
pub fn inside(path: &Path) -> Option<PathBuf> {
    path.components()
        .filter(|part| *part != Component::CurDir)
        .map(|part| matches!(part, Component::Normal(_)).then_some(part))
        .collect()
}

/// Copies `paths`, which are [`inside`] the guest's directory `from`, to the same paths here. Returns those missing.
pub async fn fetch(
    session: &GuestSession<'_>,
    from: &str,
    paths: &[PathBuf],
) -> Result<Vec<PathBuf>> {
    let failed = format!("cannot copy from {}", session.name());
    let names: Vec<_> = paths
        .iter()
        .map(|path| format!("./{}", path.display()))
        .collect();
    // tar's status is 1 if a file changed as it was read.
    let script = r#"cd "$1" && shift || exit; for path; do shift; [ ! -e "$path" ] || set -- "$@" "$path"; done; [ $# = 0 ] || tar -cf - "$@" || [ $? = 1 ]"#;
    let arguments: Vec<_> = [from]
        .into_iter()
        .chain(names.iter().map(String::as_str))
        .collect();
    // As root, since a test that ran under sudo leaves root's files.
    let line = format!(
        "$(sudo -n true 2>/dev/null && echo sudo -n) {}",
        script_line(script, &arguments)
    );
    let mut spool = tempfile::tempfile_in(".").context(&failed)?;
    let mut ssh = session.shell.scripted(&[]);
    ssh.arg(script_line(&line, &[]))
        .stdin(Stdio::null())
        .stdout(spool.try_clone().context(&failed)?);
    if !SshProcess::start(&mut ssh)?.wait().await?.success() {
        return Err(Error::new(failed));
    }
    let mut missing = paths.to_vec();
    let unpack = || -> io::Result<()> {
        spool.rewind()?;
        for entry in tar::Archive::new(spool).entries()? {
            let mut entry = entry?;
            // The guest may send anything, and gets to write only where it was asked to.
            if let Some(path) = inside(&entry.path()?)
                .filter(|path| paths.iter().any(|asked| path.starts_with(asked)))
            {
                entry.unpack_in(".")?;
                missing.retain(|asked| !path.starts_with(asked));
            }
        }
        Ok(())
    };
    unpack().context(failed).map(|()| missing)
}
