//! The owner's own cloud-init data. They are root, so this guards against accidents only.

use serde_json::Value;

use crate::error::{Error, Result};

pub const MOST_BYTES: usize = 64 * 1024;
/// Ours are put before these, which works only on a list.
const JOINED: [&str; 4] = ["users", "bootcmd", "write_files", "runcmd"];
/// These could turn off what makes our user, or how the parts are joined.
const RESERVED: [&str; 5] =
    ["cloud_init_modules", "cloud_config_modules", "cloud_final_modules", "merge_how", "merge_type"];

/// As it would be had a Windows editor not saved it.
pub fn tidy(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n").trim_start().into()
}

fn allow(key: &str) -> Result<()> {
    if RESERVED.contains(&key) {
        return Err(
            Error::new(format!("the user data sets {key}, which could lock you out")).hint("remove that key")
        );
    }
    Ok(())
}

/// cloud-init would skip a broken part with only a warning, or let it undo ours.
pub fn check(text: &str) -> Result<()> {
    let text = tidy(text);
    if text.len() > MOST_BYTES {
        return Err(Error::new("the user data is over 64 KiB").hint("have it fetch the large parts instead"));
    } else if text.starts_with("#!") {
        return Ok(());
    } else if text.starts_with("## template: jinja") {
        // It need not be YAML until the guest has filled it in.
        return text.lines().filter_map(|line| line.split_once(':')).try_for_each(|(key, _)| allow(key));
    } else if text.lines().next().map(str::trim_end) != Some("#cloud-config") {
        return Err(Error::new("cloud-init would ignore this user data")
            .hint("start it with the line `#cloud-config`, or with `#!/bin/sh` for a script"));
    }
    // cloud-init takes a gzipped file as `!!binary`.
    let options = serde_saphyr::options! { ignore_binary_tag_for_string: true };
    let fields = match serde_saphyr::from_str_with_options(&text, options) {
        Ok(Value::Object(fields)) => fields,
        Ok(Value::Null) => return Ok(()),
        Ok(_) => {
            return Err(
                Error::new("the user data is not a YAML mapping").hint("write it as `key: value` lines")
            );
        }
        Err(error) => {
            let cause = error.to_string();
            let cause = cause.lines().next().unwrap_or_default().trim_start_matches("error: ");
            // What follows is advice to a programmer.
            let cause = cause.split(", set DuplicateKeyPolicy").next().unwrap_or(cause);
            return Err(Error::new(format!("the user data is not YAML: {cause}"))
                .hint("`cloud-init schema -c FILE` checks it"));
        }
    };
    for (key, value) in &fields {
        allow(key)?;
        if JOINED.contains(&key.as_str()) && !value.is_array() {
            return Err(Error::new(format!(
                "{key} in the user data is not a list, and would replace glovebox's own"
            ))
            .hint("make it a list, or remove it"));
        }
    }
    Ok(())
}
