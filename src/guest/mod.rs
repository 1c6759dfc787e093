//! What a guest is told at boot: its user, its keys and its console.

pub mod keys;

use serde_json::json;

use crate::api::{Sandbox, SandboxSpec};
use crate::error::{Context, Result};
use keys::KeyPair;

/// One name and uid for every owner: theirs may be no Unix name, or clash with a group of the image.
pub const USER: &str = "dev";
const UID: u32 = 2000;
pub const SSH_PORT: u16 = 22;

/// The comment of each collaborator's key in `authorized_keys`, which tells it from those added by hand.
const SHARED_MARK: &str = "shared-by-glovebox";

/// The owner's keys, then the collaborators'.
pub fn authorized_keys(spec: &SandboxSpec) -> Vec<String> {
    spec.ssh_keys.iter().cloned().chain(shared_keys(spec)).collect()
}

/// Without any that is the owner's too, which cloud-init would otherwise replace with the marked line.
fn shared_keys(spec: &SandboxSpec) -> impl Iterator<Item = String> {
    let keys = spec
        .collaborators
        .iter()
        .flat_map(|collaborator| &collaborator.ssh_keys)
        .map(|key| keys::identity(key));
    keys.filter(|&key| spec.ssh_keys.iter().all(|own| keys::identity(own) != key))
        .map(|key| format!("{key} {SHARED_MARK}"))
}

/// A script for the guest's user that makes the collaborators' keys those of `spec`, and touches no other line.
pub fn share_script(spec: &SandboxSpec) -> Result<String> {
    let mut context = tera::Context::new();
    context.insert("mark", SHARED_MARK);
    let lines: String = shared_keys(spec).map(|key| key + "\n").collect();
    context.insert("quoted_lines", &shlex::try_quote(&lines).context("cannot quote a key")?);
    render(include_str!("share.sh.tera"), context)
}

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
    let authorized = authorized_keys(&sandbox.spec);
    if !authorized.is_empty() {
        user["ssh_authorized_keys"] = json!(authorized);
    }
    let config = json!({
        "hostname": sandbox.key().name,
        "manage_etc_hosts": "localhost",
        "users": [user],
        "bootcmd": [["sh", "-c", render(include_str!("boot.sh.tera"), tera::Context::new())?]],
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

fn render(template: &str, mut context: tera::Context) -> Result<String> {
    context.insert("user", USER);
    tera::Tera::one_off(template, &context, false).context("cannot render a guest script")
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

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

    fn shared_with(keys: &[&str]) -> SandboxSpec {
        let collaborator = crate::api::Collaborator {
            name: "bob".into(),
            ssh_keys: keys.iter().map(|&key| key.into()).collect(),
        };
        SandboxSpec {
            ssh_keys: vec!["ssh-ed25519 OWNER me".into()],
            collaborators: vec![collaborator],
            ..SandboxSpec::default()
        }
    }

    #[test]
    fn sharing_touches_only_its_own_lines() {
        let home = tempfile::tempdir().unwrap();
        let (file, by_hand) =
            (home.path().join(".ssh/authorized_keys"), "ssh-ed25519 OWNER me\nssh-ed25519 BOB by hand");
        std::fs::create_dir(home.path().join(".ssh")).unwrap();
        std::fs::write(&file, by_hand).unwrap();
        let after = |keys| {
            let script = share_script(&shared_with(keys)).unwrap();
            assert!(
                std::process::Command::new("sh")
                    .args(["-c", &script])
                    .env("HOME", home.path())
                    .status()
                    .unwrap()
                    .success()
            );
            std::fs::read_to_string(&file).unwrap()
        };
        let keys = ["ssh-ed25519 BOB '$(false)", "ssh-ed25519 OWNER"];
        assert_eq!(after(&keys), format!("{by_hand}\nssh-ed25519 BOB shared-by-glovebox\n"));
        assert_eq!(after(&[]), format!("{by_hand}\n"));
    }

    #[test]
    fn the_scripts_pass_shellcheck() {
        let boot = config_for("dev", vec![])["bootcmd"][0][2].as_str().unwrap().to_owned();
        for text in [boot, share_script(&shared_with(&["ssh-ed25519 BOB"])).unwrap()] {
            let script = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&script, text).unwrap();
            let check = std::process::Command::new("shellcheck")
                .args(["-s", "sh"])
                .arg(script.path())
                .output()
                .unwrap();
            assert!(check.status.success(), "{}", String::from_utf8_lossy(&check.stdout));
        }
    }
}
