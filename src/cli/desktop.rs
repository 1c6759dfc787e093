//! Notifications on the user's desktop, for when nobody sees our stderr.

use std::process::Stdio;

use crate::host::process;

/// Does nothing where there is no desktop.
pub fn notify(text: &str) {
    // As an argument, so that the text is never read as a script.
    let mac = [
        "-e",
        "on run argv",
        "-e",
        "display notification (item 1 of argv) with title \"glovebox\"",
        "-e",
        "end run",
    ];
    let ways: [(&str, &[&str]); 2] = [
        ("notify-send", &["--urgency=critical", "--", "glovebox"]),
        ("osascript", &mac),
    ];
    if let Some((program, arguments)) = ways
        .iter()
        .find_map(|(name, arguments)| Some((process::find(name)?, *arguments)))
    {
        let mut command = tokio::process::Command::new(program);
        command
            .args(arguments)
            .arg(text)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .ok();
    }
}
