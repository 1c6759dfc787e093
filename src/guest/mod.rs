//! What a guest is told at boot: its user, its keys and its console.

pub mod keys;

use serde_json::json;

use crate::api::Sandbox;
use crate::error::{Context, Result};
use keys::KeyPair;

/// One name and uid for every owner: theirs may be no Unix name, or clash with a group of the image.
pub const USER: &str = "dev";
const UID: u32 = 2000;
pub const SSH_PORT: u16 = 22;

/// cloud-init's user data. It is JSON under the header, so no value can turn into structure.
pub fn cloud_config(sandbox: &Sandbox, host_key: &KeyPair) -> Result<String> {
    let mut user = json!({
        "name": USER,
        "uid": UID,
        "shell": "/bin/bash",
        "lock_passwd": true,
        "sudo": "ALL=(ALL) NOPASSWD:ALL",
    });
    // cloud-init's schema refuses an empty list.
    if !sandbox.spec.ssh_keys.is_empty() {
        user["ssh_authorized_keys"] = json!(sandbox.spec.ssh_keys);
    }
    let config = json!({
        "hostname": sandbox.key().name,
        "manage_etc_hosts": "localhost",
        "users": [user],
        "bootcmd": [["sh", "-c", render(include_str!("boot.sh.tera"))?]],
        "ssh_pwauth": false,
        "ssh_deletekeys": true,
        "ssh_keys": {"ed25519_private": host_key.private, "ed25519_public": host_key.public},
    });
    Ok(format!("#cloud-config\n{}\n", yaml_safe(&format!("{config:#}"))))
}

/// Escapes what JSON allows in a string but YAML 1.1 reads as a line break or refuses.
fn yaml_safe(json: &str) -> String {
    let escape = |c| match c {
        '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
            format!("\\u{:04x}", u32::from(c))
        }
        _ => c.to_string(),
    };
    json.chars().map(escape).collect()
}

fn render(template: &str) -> Result<String> {
    let mut context = tera::Context::new();
    context.insert("user", USER);
    tera::Tera::one_off(template, &context, false).context("cannot render a guest script")
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::api::SandboxSpec;

    fn config_for(name: &str, ssh_keys: Vec<String>) -> Value {
        let sandbox = Sandbox::new(name, SandboxSpec { ssh_keys, ..SandboxSpec::default() });
        let text = cloud_config(&sandbox, &KeyPair::generate().unwrap()).unwrap();
        assert!(text.starts_with("#cloud-config\n") && !text.contains('\u{2028}'));
        serde_saphyr::from_str(&text).unwrap()
    }

    #[test]
    fn a_users_text_stays_text() {
        let key = "ssh-ed25519 AAAA \"x\": {{ y }} $(reboot) #\u{2028}runcmd: [z] ключ 🔑";
        let config = config_for("no", vec![key.into()]);
        assert_eq!(config["users"][0]["ssh_authorized_keys"], json!([key]));
        assert_eq!((&config["hostname"], &config["runcmd"]), (&json!("no"), &Value::Null));
    }

    #[test]
    fn it_passes_cloud_inits_schema() {
        let schema = concat!(env!("CARGO_MANIFEST_DIR"), "/../shared/cloud-init/schema-cloud-config-v1.json");
        let Ok(schema) = std::fs::read(schema) else {
            return crate::host::terminal::note(
                "not checked: cloud-init's schema, for want of ../shared/cloud-init",
            );
        };
        let validator = jsonschema::draft4::new(&serde_json::from_slice(&schema).unwrap()).unwrap();
        assert!(!validator.is_valid(&json!({"no_such_key": 1})));
        for keys in [vec![], vec![KeyPair::generate().unwrap().public]] {
            validator.validate(&config_for("dev", keys)).unwrap();
        }
    }

    #[test]
    fn the_boot_script_passes_shellcheck() {
        let script = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&script, config_for("dev", vec![])["bootcmd"][0][2].as_str().unwrap()).unwrap();
        let check =
            std::process::Command::new("shellcheck").args(["-s", "sh"]).arg(script.path()).output().unwrap();
        assert!(check.status.success(), "{}", String::from_utf8_lossy(&check.stdout));
    }
}
