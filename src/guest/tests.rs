use std::process::Command;

use serde_json::{Value, json};

use super::keys::KeyPair;
use super::*;
use crate::api::*;
use crate::host::web::Web;
use crate::model::{Sandbox, user_data};

const NASTY: &str =
    "it's \"x\": {{ y }} {% z %} $(touch pwned) `touch pwned` #\u{2028}\nruncmd: [z] ключ 🔑";

/// Everything switched on, with `text` in each string that takes any.
fn profile(text: &str, user_data: &str) -> Profile {
    let spec = SandboxSpec {
        ssh_keys: vec![format!("ssh-ed25519 AAAA {text}")],
        kernel: Some(Kernel {
            args: vec!["a=$(touch pwned) {{ b }} `c`;d".into()],
            ..Kernel::default()
        }),
        tools: ["cuda", "nsight", "docker", "kernel-dev", "own"]
            .map(Into::into)
            .into(),
        mounts: vec!["data".into()],
        ..SandboxSpec::default()
    };
    let driver = Driver {
        version: Some("580".into()),
        module_options: vec!["NVreg_A=b=1;c=2".into()],
        ..Driver::default()
    };
    let booking = Booking {
        gpus: 2,
        model: "H100 SXM5".into(),
        driver: Some(driver),
        workspace: Some(WorkspaceRequest::default()),
        ..Booking::default()
    };
    let mut pool = PoolSpec::default();
    pool.catalog.tools.push(CatalogTool {
        name: "own".into(),
        packages: vec!["a".into()],
        script: text.into(),
    });
    pool.catalog.mounts.push(CatalogMount {
        name: "data".into(),
        server: "fd00::1".into(),
        path: "/x".into(),
        ..CatalogMount::default()
    });
    let proxy = Some("http://me:p$(a)'s \"`%25@proxy:3128".parse().unwrap());
    let web = Web {
        proxy,
        no_proxy: vec!["*.corp".into()],
        authorities: vec![text.into()],
    };
    Profile::new(
        &Sandbox::new("no", spec),
        &booking,
        &pool,
        &web,
        user_data.into(),
    )
    .unwrap()
}

fn parse(document: &str) -> Value {
    assert!(document.starts_with("#cloud-config\n") && !document.contains('\u{2028}'));
    serde_saphyr::from_str(document).unwrap()
}

fn parts(profile: &Profile) -> Vec<String> {
    let message = cloud_config(profile, &KeyPair::generate().unwrap()).unwrap();
    if message.starts_with('#') {
        return vec![message];
    }
    let archive = mailparse::parse_mail(message.as_bytes()).unwrap();
    archive
        .parts()
        .filter(|part| part.subparts.is_empty())
        .map(|part| part.get_body().unwrap())
        .collect()
}

fn archive(cloud_config: &str) -> String {
    format!(
        "Content-Type: multipart/mixed; boundary=\"b\"\nMIME-Version: 1.0\n\n\
         --b\nContent-Type: text/cloud-config\n\n{cloud_config}\n\
         --b\nContent-Type: text/x-shellscript\n\n#!/bin/sh\ntrue\n--b--\n"
    )
}

#[test]
fn the_parts_of_a_mime_archive_come_before_ours() {
    let own = archive("merge_how: list(append)+dict(recurse_array)+str()\npackages: [git]");
    user_data::check(&own.replace('\n', "\r\n")).unwrap();
    let [config, script, lists, _settings] = &parts(&profile("", &own))[..] else {
        panic!()
    };
    assert!(config.trim_end().ends_with("packages: [git]") && script.starts_with("#!/bin/sh"));
    assert_eq!(parse(lists)["users"][0]["name"], USER);
}

#[test]
fn a_users_text_stays_text() {
    let config = parse(&parts(&profile(NASTY, ""))[0]);
    assert_eq!(
        config["users"][0]["ssh_authorized_keys"],
        json!([format!("ssh-ed25519 AAAA {NASTY}")])
    );
    assert_eq!(
        (&config["hostname"], &config["runcmd"]),
        (&json!("no"), &Value::Null)
    );
    let echoed = Command::new("sh")
        .arg("-c")
        .arg(format!("printf %s {}", scripts::quote(NASTY)))
        .output()
        .unwrap();
    assert_eq!(echoed.stdout, NASTY.as_bytes());
    assert!(
        config["bootcmd"][0]
            .as_str()
            .unwrap()
            .contains("proxy='http://me:p%24%28a%29%27s%20%22%60%25@proxy:3128'")
    );
}

#[test]
fn own_user_data_comes_first_and_untouched_and_our_settings_last() {
    let own = format!("#!/bin/sh\r\nprintf '1\r2' {NASTY}\r\n\n");
    let [first, lists, settings] = &parts(&profile("", &format!("\u{feff}{own}")))[..] else {
        panic!()
    };
    assert_eq!(*first, own);
    assert!(
        parse(lists)["merge_how"]
            .as_str()
            .unwrap()
            .contains("list(prepend)")
            && parse(settings)["ssh_keys"].is_object()
    );
}

#[test]
fn user_data_that_would_undo_ours_is_refused() {
    for (text, saying) in [
        ("packages: [git]", "would ignore"),
        ("\n#!/bin/sh", "blanks before"),
        (
            "#cloud-config\nruncmd:\n",
            "runcmd in the user data is not a list",
        ),
        (
            "#cloud-config\nusers: {name: me}",
            "users in the user data is not a list",
        ),
        (
            "#cloud-config\ncloud_init_modules: []",
            "could lock you out",
        ),
        (
            "## template: jinja\n#cloud-config\nmerge_how: {{ a }}",
            "could lock you out",
        ),
        ("#cloud-config\na: [", "not YAML"),
        ("#cloud-config\n- a", "not a YAML mapping"),
        (
            &archive("users: me"),
            "users in the user data is not a list",
        ),
        (&archive("cloud_init_modules: []"), "could lock you out"),
        (
            &archive("").replace("--b", "--other"),
            "a MIME archive with no parts",
        ),
    ] {
        assert!(
            user_data::check(text)
                .unwrap_err()
                .to_string()
                .contains(saying),
            "{text}"
        );
    }
    for text in [
        "#!/bin/sh\n:",
        "#cloud-config\n",
        "#include\nhttps://example.com/user-data",
        "\u{feff}#cloud-config\r\nusers: [default]\r\n",
        "## template: jinja\n#cloud-config\n{{ a }}",
    ] {
        user_data::check(text).unwrap();
    }
}

#[test]
fn every_document_passes_cloud_inits_schema() {
    let Some(file) = crate::shared::shared(
        "cloud-init/schema-cloud-config-v1.json",
        "cloud-init's schema",
    ) else {
        return;
    };
    let schema = std::fs::read(file).unwrap();
    let validator = jsonschema::draft4::new(&serde_json::from_slice(&schema).unwrap()).unwrap();
    assert!(!validator.is_valid(&json!({"no_such_key": 1})));
    for profile in [
        Profile::default(),
        profile(NASTY, ""),
        profile(NASTY, "#cloud-config\npackages: [git]"),
    ] {
        parts(&profile)
            .iter()
            .for_each(|part| validator.validate(&parse(part)).unwrap());
    }
}

#[test]
fn part_of_a_board_gets_the_option_that_lets_cuda_start_under_each_of_the_modules_names() {
    let boot = scripts::boot(&profile("", ""), &KeyPair::generate().unwrap()).unwrap();
    assert!(boot.contains("for module in nvidia nvidia-current nvidia-current-open"));
    assert!(
        boot.contains(
            "'NVreg_RestrictProfilingToAdminUsers=0 NVreg_NvLinkDisable=1 NVreg_A=b=1;c=2'"
        )
    );
}

#[test]
fn docker_gets_the_mtu_in_the_keys_that_its_version_knows_and_keeps_its_other_settings() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let after = |help: &str| {
        std::fs::write(&file, r#"{"runtimes": {"nvidia": {}}}"#).unwrap();
        let script = format!(
            "run=/nonexistent baking=\n{}\nhave() {{ :; }}\nput() {{ echo \"$2\"; }}\ndockerd() {{ echo {help}; }}\n\
             set_docker_mtu \"$0\" 1450",
            include_str!("scripts/packages.sh")
        );
        let output = Command::new("sh")
            .args(["-ec", &script])
            .arg(file.path())
            .output()
            .unwrap();
        serde_json::from_slice::<Value>(&output.stdout).unwrap()
    };
    assert_eq!(
        after("--mtu"),
        json!({"mtu": 1450, "runtimes": {"nvidia": {}}})
    );
    assert_eq!(
        after("--default-network-opt")["default-network-opts"]["bridge"]["com.docker.network.driver.mtu"],
        "1450"
    );
}

fn shared_with(keys: &[&str]) -> SandboxSpec {
    let collaborator = Collaborator {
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
    let file = home.path().join(".ssh/authorized_keys");
    let by_hand = "ssh-ed25519 OWNER me\nssh-ed25519 BOB by hand";
    std::fs::create_dir(home.path().join(".ssh")).unwrap();
    std::fs::write(&file, by_hand).unwrap();
    let after = |keys| {
        let script = scripts::share(&shared_with(keys)).unwrap();
        assert!(
            Command::new("sh")
                .args(["-c", &script])
                .env("HOME", home.path())
                .status()
                .unwrap()
                .success()
        );
        std::fs::read_to_string(&file).unwrap()
    };
    let keys = ["ssh-ed25519 BOB '$(false)", "ssh-ed25519 OWNER"];
    assert_eq!(
        after(&keys),
        format!("{by_hand}\nssh-ed25519 BOB shared-by-glovebox\n")
    );
    assert_eq!(after(&[]), format!("{by_hand}\n"));
}

#[test]
fn the_scripts_pass_shellcheck() {
    let mut texts = vec![scripts::share(&shared_with(&["ssh-ed25519 BOB"])).unwrap()];
    for profile in [Profile::default(), profile(NASTY, "")] {
        let host_key = KeyPair::generate().unwrap();
        let container = scripts::container(&profile, &host_key);
        texts.extend(
            [
                scripts::boot(&profile, &host_key),
                scripts::setup(&profile),
                container,
            ]
            .map(Result::unwrap),
        );
    }
    for text in texts {
        let script = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&script, text).unwrap();
        // A script has helpers and variables that some profiles leave unused, and quotes `$` on purpose.
        let check = Command::new("shellcheck")
            .args(["-s", "sh", "-e", "SC2016,SC2034,SC2317,SC2329"])
            .arg(script.path())
            .output()
            .unwrap();
        assert!(
            check.status.success(),
            "{}",
            String::from_utf8_lossy(&check.stdout)
        );
    }
}
