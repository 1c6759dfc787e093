//! The cause in one of Kata's errors.
//!
//! Its Rust shim hands containerd a whole error chain as one debug string, in which the agent's own error is quoted
//! again. Each comes with a backtrace, so that one line of cause is buried in some four thousand characters.

const CHAIN_OPENS: &str = "Others(\"";
const CHAIN_CLOSES: &str = "\"): unknown";
const BACKTRACE: &str = "Stack backtrace:";
const CAUSES: &str = "Caused by:";
const AGENT_SAYS: &str = "message: \"";

/// Any other error is left as it is.
pub fn cause(error: &str) -> String {
    let Some((_, chain)) = error.split_once(CHAIN_OPENS) else {
        return error.into();
    };
    let chain = [BACKTRACE, CHAIN_CLOSES]
        .iter()
        .fold(chain, |text, end| text.split(end).next().unwrap_or(text));
    let unquoted = chain.replace("\\n", "\n").replace('\\', "");
    let (outermost, causes) = unquoted.split_once(CAUSES).unwrap_or((&unquoted, ""));
    let links: Vec<_> = causes
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && *line != CAUSES)
        .map(link)
        .collect();
    if links.is_empty() {
        outermost.trim().into()
    } else {
        links.join(": ")
    }
}

/// A line of the chain, less its number and the wrapping of the agent's words.
fn link(line: &str) -> &str {
    let unnumbered = match line.split_once(": ") {
        Some((number, rest)) if number.parse::<u8>().is_ok() => rest,
        _ => line,
    };
    unnumbered
        .split_once(AGENT_SAYS)
        .map_or(unnumbered, |(_, said)| said)
}

#[cfg(test)]
mod tests {
    use super::cause;

    /// As Kata 4.1.0 reported them, with fewer frames.
    #[test]
    fn only_the_cause_is_kept() {
        for (error, expected) in [
            (
                r#"Failed to create pod sandbox: rpc error: code = Unknown desc = failed to create containerd task: failed to create shim task: Others("failed to handle message start sandbox in task handler\n\nCaused by:\n    0: start vm\n    1: Failed to open /dev/vhost-net fd index 0, with error No such file or directory (os error 2)\n\nStack backtrace:\n   0: <unknown>\n   1: <unknown>"): unknown"#,
                "start vm: Failed to open /dev/vhost-net fd index 0, with error No such file or directory (os error 2)",
            ),
            (
                r#"failed to create containerd task: failed to create shim task: Others("failed to handle message create container\n\nCaused by:\n    0: agent create container\n    1: rpc status: Status { code: INTERNAL, message: \"Timeout after 3s waiting for uevent ScsiBlockMatcher { scsi_path_suffix: \\\"/0:0:0:0\\\" }\\n\\nStack backtrace:\\n   0: <unknown>\", details: [] }\n\nStack backtrace:\n   0: <unknown>"): unknown"#,
                r#"agent create container: Timeout after 3s waiting for uevent ScsiBlockMatcher { scsi_path_suffix: "/0:0:0:0" }"#,
            ),
            (
                r#"failed to create shim task: Others("failed to handle message start sandbox in task handler\n\nCaused by:\n    0: connect agent server\n    1: err connect\n       \n       Caused by:\n           Connection refused (os error 111)\n       \n       Stack backtrace:\n          0: <unknown>"): unknown"#,
                "connect agent server: err connect: Connection refused (os error 111)",
            ),
        ] {
            assert_eq!(cause(error), expected);
        }
    }

    #[test]
    fn an_error_with_no_chain_loses_nothing() {
        assert_eq!(cause(r#"task: Others("no VM"): unknown"#), "no VM");
        assert_eq!(cause("code = DeadlineExceeded"), "code = DeadlineExceeded");
    }
}
