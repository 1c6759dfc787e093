//! cloud-init's user data. Ours is JSON under the header, so no value can turn into structure.

use base64::prelude::*;
use serde_json::{Value, json};

use super::keys::KeyPair;
use super::{Profile, UID, USER, scripts};
use crate::error::Result;
use crate::host::download::fingerprint;
use crate::model::user_data;

pub fn cloud_config(profile: &Profile, host_key: &KeyPair) -> Result<String> {
    let mut lists = lists(profile, host_key)?;
    let settings = json!({
        "hostname": profile.hostname,
        "manage_etc_hosts": "localhost",
        "ssh_deletekeys": true,
        "ssh_keys": {"ed25519_private": host_key.private, "ed25519_public": host_key.public},
    });
    if profile.user_data.is_empty() {
        lists
            .as_object_mut()
            .zip(settings.as_object())
            .into_iter()
            .for_each(|(all, more)| all.extend(more.clone()));
        return Ok(document(&lists));
    }
    // No one rule of merging both joins the lists and lets our settings win, so they are two parts.
    lists["merge_how"] = json!("dict(no_replace,recurse_list)+list(prepend)+str()");
    let own = user_data::without_mark(&profile.user_data);
    // No line of base64 starts with a hyphen, and no archive holds its own fingerprint.
    let boundary = format!("glovebox-part-{}", fingerprint(own));
    // An archive is a part as it stands, headers and all.
    let own = if user_data::is_mime(own) {
        own.into()
    } else {
        plain_part(own)
    };
    let mut message =
        format!("Content-Type: multipart/mixed; boundary=\"{boundary}\"\nMIME-Version: 1.0\n\n");
    for part in [
        own,
        plain_part(&document(&lists)),
        plain_part(&document(&settings)),
    ] {
        message += &format!("--{boundary}\n{part}\n");
    }
    Ok(message + &format!("--{boundary}--\n"))
}

/// As plain text, cloud-init goes by the part's first line.
fn plain_part(text: &str) -> String {
    let lines: String = text
        .as_bytes()
        .chunks(57)
        .map(|line| BASE64_STANDARD.encode(line) + "\n")
        .collect();
    format!(
        "Content-Type: text/plain; charset=\"utf-8\"\nContent-Transfer-Encoding: base64\n\n{lines}"
    )
}

fn lists(profile: &Profile, host_key: &KeyPair) -> Result<Value> {
    let mut user = json!({
        "name": USER,
        "uid": UID,
        "shell": "/bin/bash",
        "lock_passwd": true,
        "sudo": "ALL=(ALL) NOPASSWD:ALL",
    });
    // cloud-init's schema refuses an empty list.
    if !profile.authorized_keys.is_empty() {
        user["ssh_authorized_keys"] = json!(profile.authorized_keys);
    }
    // As a string it is run from a file. An argument could not hold a large bundle of authorities.
    Ok(json!({"users": [user], "bootcmd": [format!("(\n{})", scripts::boot(profile, host_key)?)]}))
}

/// Escapes what JSON allows in a string but YAML 1.1 reads as a line break or refuses.
fn document(config: &Value) -> String {
    let escape = |c| match c {
        '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
            format!("\\u{:04x}", u32::from(c))
        }
        _ => c.to_string(),
    };
    format!(
        "#cloud-config\n{}\n",
        format!("{config:#}")
            .chars()
            .map(escape)
            .collect::<String>()
    )
}
