//! Reading a serial console's log: where each boot begins, and whether the last one has panicked.

use crate::api::Time;
use crate::host::download::fingerprint;
use crate::model::{Crash, Granted};
use crate::text::printable;

/// What a runtime writes to the log when it starts a hypervisor.
pub const POWER_ON: &str = "glovebox: power on";
/// What the boot script writes to it, once the guest has its network.
pub const SSHD_STARTS: &str = "glovebox: starting sshd";
const FIRMWARE: &str = "BdsDxe: loading ";
const BANNER: &str = "] Linux version ";
const PANIC: &str = "Kernel panic - not syncing";
/// Before the kernel can panic properly, these are its last words.
const EARLY_DEATHS: [&str; 2] = ["PANIC: early exception", " -- System halted"];
/// How the kernel's reports of a fault begin.
const OOPSES: [&str; 10] = [
    "BUG: ",
    "Oops: ",
    "------------[ cut here ]",
    "general protection fault",
    "invalid opcode: ",
    "divide error: ",
    "double fault: ",
    "sysrq: Trigger a crash",
    PANIC,
    EARLY_DEATHS[0],
];
/// What leads to a panic is at most this many lines above it, and its trace at most this many below.
const LINES_OF_A_CRASH: usize = 400;
/// The lines before a fault often name its cause.
const LINES_OF_CONTEXT: usize = 10;
/// How much of the end of an earlier tail is looked for in a later one.
const RECOGNISED_BY: usize = 4096;

/// The log, cut where each boot begins.
pub fn boots(log: &[u8]) -> Vec<&[u8]> {
    let mut starts = vec![0];
    let mut offset = 0;
    let mut reached = 0;
    for line in log.split_inclusive(|&byte| byte == b'\n') {
        let text = String::from_utf8_lossy(line);
        // A boot passes through these in order, and may leave any out.
        if let Some(stage) = [POWER_ON, FIRMWARE, BANNER]
            .iter()
            .position(|mark| text.contains(mark))
            .map(|index| index + 1)
        {
            // An early console and the real one both print the banner.
            let is_repeat = stage == 3 && reached == 3;
            if !log[..offset].trim_ascii().is_empty()
                && (reached == 0 || stage < reached || stage == reached && stage != 2 && !is_repeat)
            {
                starts.push(offset);
            }
            reached = stage;
        } else if reached > 0 && has_left_early_boot(&text) {
            reached = 4;
        }
        offset += line.len();
    }
    starts
        .iter()
        .zip(starts[1..].iter().chain([&log.len()]))
        .map(|(&start, &end)| &log[start..end])
        .collect()
}

/// A `quiet` kernel prints neither its banner nor the first of these.
fn has_left_early_boot(line: &str) -> bool {
    ["Calibrating delay", PANIC, SSHD_STARTS]
        .iter()
        .any(|later| line.contains(later))
}

/// The kernel's words, if it has panicked in this part of a log.
pub fn panic_in(log: &[u8]) -> Option<String> {
    String::from_utf8_lossy(log).lines().find_map(|line| {
        let start = line
            .find(PANIC)
            .or(EARLY_DEATHS.iter().find_map(|death| line.find(death)))?;
        Some(
            printable(&format!("{:.200}", line[start..].trim_end_matches(" ]---")))
                .trim()
                .into(),
        )
    })
}

/// The kernel's words, if the boot that the log ends in has panicked.
pub fn last_panic(log: &[u8]) -> Option<String> {
    panic_in(boots(log).last()?)
}

/// What the tail `now` has beyond the earlier tail `before`, whose start it may have lost.
pub fn since<'a>(before: &[u8], now: &'a [u8]) -> &'a [u8] {
    let end = &before[before.len().saturating_sub(RECOGNISED_BY)..];
    let whole = now
        .windows(end.len().max(1))
        .rposition(|window| window == end)
        .map(|start| start + end.len());
    let in_part = || {
        (0..end.len())
            .map(|lost| &end[lost..])
            .find(|rest| now.starts_with(rest))
            .map(<[u8]>::len)
    };
    &now[whole.or_else(in_part).unwrap_or(0)..]
}

/// Where the first line that reports a fault begins.
pub fn first_oops(log: &[u8]) -> Option<usize> {
    let before = log
        .split_inclusive(|&byte| byte == b'\n')
        .take_while(|line| !is_oops(&String::from_utf8_lossy(line)));
    Some(before.map(<[u8]>::len).sum()).filter(|&offset| offset < log.len())
}

pub fn is_oops(line: &str) -> bool {
    OOPSES.iter().any(|mark| line.contains(mark))
}

/// As [`crashes`], in the log of the hypervisor that `granted` has now.
pub fn crashes_of(granted: &Granted, log: &[u8], now: Time) -> Vec<Crash> {
    let mut crashes = crashes(log, &granted.hypervisor(), now);
    for crash in &mut crashes {
        crash.lease_id.clone_from(&granted.lease.id);
    }
    crashes
}

/// The panic of each boot that has had one, with the whole of the oops that led to it. `hypervisor` names what has
/// written the log, and `now` stands for the times, which a log does not have.
fn crashes(log: &[u8], hypervisor: &str, now: Time) -> Vec<Crash> {
    let mut crashes: Vec<Crash> = Vec::new();
    for mut crash in boots(log)
        .into_iter()
        .filter_map(|boot| crash_of(boot, hypervisor, now))
    {
        // Without times in the log, two can read alike.
        while crashes.iter().any(|earlier| earlier.id == crash.id) {
            crash.id = fingerprint(&crash.id);
        }
        crashes.push(crash);
    }
    crashes
}

fn crash_of(boot: &[u8], hypervisor: &str, at: Time) -> Option<Crash> {
    let headline = panic_in(boot)?;
    let lines = readable_lines(boot);
    let panic = lines
        .iter()
        .position(|line| panic_in(line.as_bytes()).is_some())?;
    let first_fault =
        (panic.saturating_sub(LINES_OF_A_CRASH)..panic).find(|&index| is_oops(&lines[index]));
    let start = first_fault
        .unwrap_or(panic)
        .saturating_sub(LINES_OF_CONTEXT);
    let oops = &lines[start..lines.len().min(panic + LINES_OF_A_CRASH)];
    let last_words = lines[panic.saturating_sub(2)..=panic].concat();
    Some(Crash {
        id: fingerprint(format!("{hypervisor} {last_words}")),
        lease_id: String::new(),
        at,
        kernel: oops.iter().chain(&lines).find_map(|line| release_in(line)),
        headline,
        oops: oops
            .iter()
            .map(|line| format!("{}\n", line.trim_end()))
            .collect(),
    })
}

/// Of the banner, or of a line such as "CPU: 0 PID: 1 Comm: sh Tainted: G  O  6.12.3-amd64 #1".
fn release_in(line: &str) -> Option<String> {
    let release = match line.split_once(BANNER) {
        Some((_, rest)) => rest.split(' ').next(),
        None => {
            let (before_build, _) = line.split_once(" Comm: ")?.1.split_once(" #")?;
            before_build.rsplit(' ').next()
        }
    };
    release.map(|release| format!("{release:.64}"))
}

/// For showing to a person.
pub fn quoted<T: AsRef<str>>(lines: impl IntoIterator<Item = T>) -> String {
    let lines = lines
        .into_iter()
        .map(|line| format!("  | {}", line.as_ref().trim_end()));
    lines.collect::<Vec<_>>().join("\n")
}

/// For showing to a person.
pub fn last_lines(log: &[u8], count: usize) -> String {
    let lines = readable_lines(log);
    quoted(&lines[lines.len().saturating_sub(count)..])
}

pub fn readable_lines(log: &[u8]) -> Vec<String> {
    let text = anstream::adapter::strip_str(&String::from_utf8_lossy(log)).to_string();
    text.lines()
        .map(printable)
        .filter(|line| !line.trim().is_empty())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const KERNEL: &str =
        "[    0.000000] Linux version 6.12\r\n[    0.1] Calibrating delay loop\r\n";
    const CRASH: &str = "[    9.1] Kernel panic - not syncing: VFS: Unable to mount root fs\r\n";

    #[test]
    fn a_boot_begins_at_the_first_of_its_marks() {
        let firmware = "\x1b[2JBdsDxe: loading Boot0001\r\n";
        let runs = [
            "the end of a boot whose start is cut off\n".to_owned(),
            format!("{POWER_ON}\n{firmware}{firmware}[ 0.0] Linux version 6.12\n{KERNEL}"),
            format!("{firmware}{KERNEL}{CRASH}"),
            format!("{KERNEL}login:\n"),
            format!("{firmware}{SSHD_STARTS}\n"),
            format!("{firmware}{CRASH}"),
            format!("{POWER_ON}\n"),
            format!("{POWER_ON}\n"),
        ];
        assert_eq!(
            boots(runs.concat().as_bytes()),
            runs.iter().map(String::as_bytes).collect::<Vec<_>>()
        );
    }

    #[test]
    fn an_old_panic_is_not_new_while_it_scrolls_out_of_the_tail() {
        let before = format!("{}{CRASH}", "[ 1.0] earlier\n".repeat(500));
        let whole = format!("{before}{KERNEL}");
        for lost in [0, 4000, before.len() - CRASH.len(), before.len()] {
            assert_eq!(
                since(before.as_bytes(), &whole.as_bytes()[lost..]),
                KERNEL.as_bytes(),
                "{lost}"
            );
        }
    }

    #[test]
    fn a_crash_is_quoted_from_its_oops_even_after_a_reboot() {
        let noise = "[ 1.0] noise\n".repeat(50);
        let trace = "[ 9.0]  frame+0x1/0x2\n".repeat(90);
        let log =
            format!("{KERNEL}{noise}[ 9.0] BUG: in the culprit\n{trace}{CRASH}{trace}{KERNEL}");
        let crash = crashes(log.as_bytes(), "", Time(0)).remove(0).oops;
        assert!(
            crash.contains("BUG: in the culprit") && !crash.contains("Linux version"),
            "{crash}"
        );
        assert_eq!(crash.lines().count(), LINES_OF_CONTEXT + 182);
    }

    #[test]
    fn each_crash_keeps_its_id_as_the_log_grows_and_loses_its_start() {
        let tainted =
            "[ 9.2] CPU: 0 UID: 0 PID: 7 Comm: my job Tainted: G   O   6.13.0-rc1+ #4\r\n";
        let noise = "[ 1.0] noise\n".repeat(20);
        let one = format!("{KERNEL}{noise}{CRASH}");
        let all = format!("{one}{one}{tainted}{KERNEL}");
        let found = |log: &str, hypervisor| crashes(log.as_bytes(), hypervisor, Time(0));
        let [first, second] = &found(&all[KERNEL.len()..], "a")[..] else {
            panic!()
        };
        assert_eq!(first.id, found(&one, "a")[0].id);
        assert_ne!(first.id, second.id);
        assert_ne!(first.id, found(&one, "b")[0].id);
        assert_eq!(found(&one, "a")[0].kernel.as_deref(), Some("6.12"));
        assert_eq!(second.kernel.as_deref(), Some("6.13.0-rc1+"));
    }

    #[test]
    fn quoted_lines_lose_their_colours() {
        assert_eq!(
            last_lines(b"[\x1b[0;32m  OK  \x1b[0m] Finished\r\n", 1),
            "  | [  OK  ] Finished"
        );
    }

    #[test]
    fn only_the_last_boots_panic_counts() {
        let said = "Kernel panic - not syncing: VFS: Unable to mount root fs";
        assert_eq!(
            last_panic(format!("{KERNEL}{CRASH}").as_bytes()).unwrap(),
            said
        );
        assert_eq!(
            last_panic(format!("{KERNEL}{CRASH}{KERNEL}").as_bytes()),
            None
        );
        assert!(last_panic(b"PANIC: early exception 0x0e IP 10:ffff\n").is_some());
        assert_eq!(last_panic(b""), None);
    }
}
