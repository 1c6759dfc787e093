//! Reading a serial console's log: where each boot begins, and whether the last one has panicked.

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

fn is_oops(line: &str) -> bool {
    OOPSES.iter().any(|mark| line.contains(mark))
}

/// For showing to a person: the latest panic with the whole of the oops that led to it, or else the last lines.
pub fn last_crash(log: &[u8]) -> String {
    let boot = boots(log)
        .into_iter()
        .rfind(|boot| panic_in(boot).is_some());
    let lines = readable_lines(boot.unwrap_or(log));
    let Some(panic) = lines
        .iter()
        .position(|line| panic_in(line.as_bytes()).is_some())
    else {
        return last_lines(log, 2 * LINES_OF_CONTEXT);
    };
    let oops =
        (panic.saturating_sub(LINES_OF_A_CRASH)..panic).find(|&index| is_oops(&lines[index]));
    let start = oops.unwrap_or(panic).saturating_sub(LINES_OF_CONTEXT);
    quoted(&lines[start..lines.len().min(panic + LINES_OF_A_CRASH)])
}

/// For showing to a person.
pub fn last_lines(log: &[u8], count: usize) -> String {
    let lines = readable_lines(log);
    quoted(&lines[lines.len().saturating_sub(count)..])
}

fn readable_lines(log: &[u8]) -> Vec<String> {
    let text = anstream::adapter::strip_str(&String::from_utf8_lossy(log)).to_string();
    text.lines()
        .map(printable)
        .filter(|line| !line.trim().is_empty())
        .collect()
}

fn quoted(lines: &[String]) -> String {
    lines
        .iter()
        .map(|line| format!("  | {}", line.trim_end()))
        .collect::<Vec<_>>()
        .join("\n")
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
        let crash = last_crash(log.as_bytes());
        assert!(
            crash.contains("BUG: in the culprit") && !crash.contains("Linux version"),
            "{crash}"
        );
        assert_eq!(crash.lines().count(), LINES_OF_CONTEXT + 182);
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
