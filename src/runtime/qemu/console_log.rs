//! Keeping a guest's console log within bounds, while QEMU goes on appending to it.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::guest::console;

const LARGEST: u64 = 4 << 20;
const KEPT_OF_A_BOOT: usize = 256 << 10;
const KEPT_OF_AN_OOPS: usize = 128 << 10;
const KEPT_OF_THE_END: usize = 1 << 20;
/// A log can be far longer if no controller has looked at it. Only this much of its start is searched then.
const SEARCHED: u64 = 64 << 20;
const GAP: &[u8] =
    b"\r\nglovebox: the guest printed too much to keep, and some is left out here\r\n";

pub fn is_too_long(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.len() > LARGEST)
}

/// In place, since QEMU has it open. A byte that QEMU adds between the last read and the cut is lost.
pub fn shorten(path: &Path) -> io::Result<()> {
    let mut file = File::options().read(true).write(true).open(path)?;
    let mut log = Vec::new();
    (&file).take(SEARCHED).read_to_end(&mut log)?;
    let last_part = file
        .metadata()?
        .len()
        .saturating_sub(KEPT_OF_THE_END as u64);
    if last_part > SEARCHED {
        file.seek(SeekFrom::Start(last_part))?;
        file.read_to_end(&mut log)?;
    }
    let mut pending = worth_keeping(&log);
    let mut length = 0;
    while !pending.is_empty() {
        file.write_all_at(&pending, length)?;
        length += pending.len() as u64;
        pending.clear();
        file.read_to_end(&mut pending)?;
    }
    file.set_len(length)
}

/// The start and the first oops of the whole log and of its latest boot, and its end.
fn worth_keeping(log: &[u8]) -> Vec<u8> {
    let latest_boot = log.len() - console::boots(log).last().map_or(0, |boot| boot.len());
    let mut parts: Vec<Range<usize>> = Vec::new();
    for start in [0, latest_boot] {
        parts.push(start..start + KEPT_OF_A_BOOT);
        parts.extend(
            console::first_oops(&log[start..]).map(|at| start + at..start + at + KEPT_OF_AN_OOPS),
        );
    }
    parts.push(log.len().saturating_sub(KEPT_OF_THE_END)..log.len());
    parts.sort_by_key(|part| part.start);

    let mut kept = Vec::new();
    let mut reached = 0;
    for part in parts {
        if part.start > reached {
            kept.extend(GAP);
        }
        let start = part.start.max(reached);
        reached = part.end.clamp(start, log.len());
        kept.extend(&log[start..reached]);
    }
    kept
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_flood_leaves_the_boots_the_first_oops_and_the_end_however_often_it_is_cut() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut qemu = File::options().append(true).open(&file).unwrap();
        let flood = format!("{}\n", "x".repeat(9999)).repeat(500);
        writeln!(qemu, "[ 0.0] Linux version first").unwrap();
        let events = [
            "[ 1.0] BUG: kernel NULL pointer dereference, address: 0\n",
            "[ 2.0] BUG: a later one\n",
            "glovebox: power on\n",
        ];
        for event in events {
            write!(qemu, "{flood}{event}{flood}").unwrap();
            assert!(is_too_long(file.path()));
            shorten(file.path()).unwrap();
        }
        write!(qemu, "the end").unwrap();
        let log = std::fs::read_to_string(&file).unwrap();
        assert_eq!(events.map(|event| log.contains(event)), [true, false, true]);
        assert!(
            !is_too_long(file.path()) && log.starts_with("[ 0.0]") && log.ends_with("x\nthe end")
        );
    }
}
