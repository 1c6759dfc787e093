//! The owner's own cloud-init data. They are root, so this guards against accidents only.

use serde_json::Value;

use crate::error::{Context, Error, Result};

pub const MOST_BYTES: usize = 64 * 1024;
/// Ours are put before these, which works only on a list.
const JOINED: [&str; 4] = ["users", "bootcmd", "write_files", "runcmd"];
/// These could turn off what makes our user, or how the parts are joined.
const RESERVED: [&str; 5] = [
    "cloud_init_modules",
    "cloud_config_modules",
    "cloud_final_modules",
    "merge_how",
    "merge_type",
];
/// How the formats start that hold no cloud-config for us to look at.
const OPAQUE: [&str; 6] = [
    "#!",
    "#include",
    "#cloud-boothook",
    "#part-handler",
    "#cloud-config-jsonp",
    "#cloud-config-archive",
];
const JINJA: &str = "## template: jinja";

/// A manifest can bring a file's byte-order mark along, which is no part of its text.
pub fn without_mark(text: &str) -> &str {
    text.trim_start_matches('\u{feff}')
}

/// Whether it is a MIME message, as `cloud-init devel make-mime` and Terraform write one.
pub fn is_mime(text: &str) -> bool {
    let mut headers = text.lines().take_while(|line| !line.is_empty());
    !text.starts_with('#') && headers.any(|line| line.to_lowercase().starts_with("mime-version:"))
}

/// cloud-init would skip a broken part with only a warning, or let it undo ours.
pub fn check(text: &str) -> Result<()> {
    let text = without_mark(text);
    if text.len() > MOST_BYTES {
        Err(Error::new("the user data is over 64 KiB")
            .hint("have it fetch the large parts instead"))
    } else if is_mime(text) {
        check_archive(text)
    } else {
        check_document(text, &RESERVED)
    }
}

fn check_archive(text: &str) -> Result<()> {
    let failed = "cannot read the user data as a MIME archive";
    let archive = mailparse::parse_mail(text.as_bytes()).context(failed)?;
    // The parts of an archive may say how they join each other, since ours come after them all.
    let reserved: Vec<_> = RESERVED
        .into_iter()
        .filter(|key| !key.starts_with("merge_"))
        .collect();
    for part in archive.parts() {
        let body = || part.get_body().context(failed);
        match part.ctype.mimetype.as_str() {
            "text/cloud-config" => check_cloud_config(&body()?, &reserved)?,
            "text/plain" | "text/x-not-multipart" | "text/jinja2" => {
                check_document(&body()?, &reserved)?
            }
            kind if kind.starts_with("multipart/") && part.subparts.is_empty() => {
                return Err(Error::new("the user data is a MIME archive with no parts")
                    .hint("check that its boundary is the one that its Content-Type names"));
            }
            _ => {}
        }
    }
    Ok(())
}

/// cloud-init goes by the first line.
fn check_document(text: &str, reserved: &[&str]) -> Result<()> {
    // It skips blanks to find that line, but the kernel that runs a script does not.
    if text.trim_start().starts_with("#!") && !text.starts_with("#!") {
        return Err(
            Error::new("the script in the user data has blanks before its `#!`")
                .hint("remove them"),
        );
    }
    let text = text.trim_start();
    if OPAQUE.iter().any(|start| text.starts_with(start)) {
        Ok(())
    } else if text.starts_with(JINJA) {
        // It need not be YAML until the guest has filled it in.
        text.lines()
            .filter_map(|line| line.split_once(':'))
            .try_for_each(|(key, _)| allow(key, reserved))
    } else if text.lines().next().map(str::trim_end) == Some("#cloud-config") {
        check_cloud_config(text, reserved)
    } else {
        Err(Error::new("cloud-init would ignore this user data").hint(
            "start it with the line `#cloud-config`, with `#!/bin/sh` for a script, or with a MIME-Version header for an archive",
        ))
    }
}

fn check_cloud_config(text: &str, reserved: &[&str]) -> Result<()> {
    // cloud-init takes a gzipped file as `!!binary`.
    let options = serde_saphyr::options! { ignore_binary_tag_for_string: true };
    let fields = match serde_saphyr::from_str_with_options(text, options) {
        Ok(Value::Object(fields)) => fields,
        Ok(Value::Null) => return Ok(()),
        Ok(_) => {
            return Err(Error::new("the user data is not a YAML mapping")
                .hint("write it as `key: value` lines"));
        }
        Err(error) => {
            let cause = error.to_string();
            let cause = cause
                .lines()
                .next()
                .unwrap_or_default()
                .trim_start_matches("error: ");
            // What follows is advice to a programmer.
            let cause = cause
                .split(", set DuplicateKeyPolicy")
                .next()
                .unwrap_or(cause);
            return Err(Error::new(format!("the user data is not YAML: {cause}"))
                .hint("`cloud-init schema -c FILE` checks it"));
        }
    };
    for (key, value) in &fields {
        allow(key, reserved)?;
        if JOINED.contains(&key.as_str()) && !value.is_array() {
            return Err(Error::new(format!(
                "{key} in the user data is not a list, and would replace glovebox's own"
            ))
            .hint("make it a list, or remove it"));
        }
    }
    Ok(())
}

fn allow(key: &str, reserved: &[&str]) -> Result<()> {
    if reserved.contains(&key) {
        return Err(Error::new(format!(
            "the user data sets {key}, which could lock you out"
        ))
        .hint("remove that key"));
    }
    Ok(())
}
