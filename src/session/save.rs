//! Copying a running guest's root disk over SSH. The guest's side is `guest/scripts/save.sh`.

use std::io::{self, BufRead, BufReader, PipeReader, PipeWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use tokio::io::AsyncReadExt;

use super::guest_session::{GuestSession, script_line};
use super::ssh::SshProcess;
use crate::error::{Context, Error, Result};
use crate::guest::scripts::{RENEW, SAVE};
use crate::host::files::cannot;
use crate::host::progress::Progress;
use crate::image::disk_map::{DiskMap, Survey};
use crate::image::saved;

/// Several times what the largest and most fragmented disk needs.
const LONGEST_SURVEY: u64 = 1 << 30;

/// Writes it to `target` as qcow2. The guest thaws its root when this ends, however that is.
pub async fn copy_root(session: &GuestSession<'_>, target: &Path) -> Result<()> {
    let failed = format!("cannot save {}", session.name());
    let (from_guest, guests_output) = io::pipe().context(&failed)?;
    let (guests_input, to_guest) = io::pipe().context(&failed)?;
    // The command holds the pipes' other ends, and must be dropped for either side to notice the other's end.
    let mut ssh = SshProcess::start(
        session
            .shell
            .scripted(&["Compression no"])
            .arg(format!("sudo -n {}", script_line(SAVE, &[RENEW])))
            .stdin(guests_input)
            .stdout(guests_output)
            .stderr(Stdio::piped()),
    )?;
    let mut stderr = ssh.0.stderr.take().ok_or_else(|| Error::new(&failed))?;
    let step = format!(
        "{}: copying its root disk, on which writes wait meanwhile",
        session.name()
    );
    let progress = Progress::new(&session.sink, step);
    let target = target.to_owned();
    let receiving =
        tokio::task::spawn_blocking(move || receive(from_guest, to_guest, target, progress));

    let mut complaints = Vec::new();
    let ends = async { tokio::join!(receiving, stderr.read_to_end(&mut complaints), ssh.wait()) };
    let (received, _, status) = tokio::select! {
        ends = ends => ends,
        words = session.until_panic() => return Err(session.panicked(&words).await),
    };
    let complaints = String::from_utf8_lossy(&complaints);
    let last_words = complaints
        .lines()
        .rfind(|line| !line.trim().is_empty() && !line.starts_with("glovebox: "));
    match (received.context(&failed)?, status?.success()) {
        (Ok(Received::Whole), true) => Ok(()),
        (Ok(_), _) => Err(Error::caused(
            failed,
            last_words.unwrap_or("the copy stalled for a minute, or was cut off"),
        )),
        (Err(error), _) => Err(error).context(failed),
    }
}

enum Received {
    Whole,
    /// The guest knows why.
    CutShort,
}

fn receive(
    from_guest: PipeReader,
    mut to_guest: PipeWriter,
    target: PathBuf,
    progress: Progress,
) -> Result<Received> {
    let mut from_guest = BufReader::new(from_guest);
    let Some(map) = read_map(&mut from_guest)? else {
        return Ok(Received::CutShort);
    };
    let requests: String = map
        .pieces()
        .iter()
        .map(|piece| format!("{} {}\n", piece.start, piece.end - piece.start))
        .collect();
    // Aside, since the guest answers the first long before it reads the last.
    std::thread::spawn(move || to_guest.write_all(requests.as_bytes()));
    let written = zstd::Decoder::with_buffer(from_guest)
        .and_then(|pieces| saved::write(&map, pieces, &target, progress));
    match written {
        Ok(()) => Ok(Received::Whole),
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(Received::CutShort),
        Err(error) => Err(error).context(cannot("write", &target)),
    }
}

fn read_map(from_guest: &mut impl BufRead) -> Result<Option<DiskMap>> {
    let mut survey = Survey::default();
    for line in from_guest.take(LONGEST_SURVEY).split(b'\n') {
        match &*String::from_utf8_lossy(&line.context("cannot read from ssh")?) {
            "end: yes" => return survey.map().map(Some),
            line => survey.read(line)?,
        }
    }
    Ok(None)
}
