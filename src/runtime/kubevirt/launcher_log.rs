//! Why a launcher died. The kubelet keeps the end of its log as the container's last words, and nothing else has it.

use serde::Deserialize;

#[derive(Deserialize)]
struct Line {
    component: String,
    level: String,
    msg: String,
    reason: Option<String>,
}

/// Its panic, or else its last error. What its monitor logs afterwards is only about the clearing up.
pub fn last_error(log: &str) -> Option<String> {
    if let Some(panic) = log.lines().find_map(|line| line.strip_prefix("panic: ")) {
        return Some(panic.into());
    }
    let mut lines = log
        .lines()
        .rev()
        .filter_map(|line| serde_json::from_str::<Line>(line).ok());
    let error = lines.find(|line| line.component == "virt-launcher" && line.level == "error")?;
    Some(match error.reason {
        Some(reason) => format!("{}: {reason}", error.msg),
        None => error.msg,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cause_is_found_among_what_follows_it() {
        let error = r#"{"component":"virt-launcher","level":"error","msg":"Failed to sync vmi","reason":"no firmware"}"#;
        let monitor = r#"{"component":"virt-launcher-monitor","level":"error","msg":"dirty virt-launcher shutdown"}"#;
        assert_eq!(
            last_error(&format!("cut\"}}\n{error}\n{monitor}")).unwrap(),
            "Failed to sync vmi: no firmware"
        );
        assert_eq!(
            last_error(&format!("{error}\npanic: no libvirt\n{monitor}")).unwrap(),
            "no libvirt"
        );
        assert_eq!(last_error(monitor), None);
    }
}
