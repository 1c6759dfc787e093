//! What a request is made of besides flags: a template, a manifest, and a person's own defaults.

use std::fs;

use serde_json::json;

use crate::rig::lab::{Lab, lab};
use crate::rig::until;

fn lab_with_a_template(name: &str) -> Lab<'static> {
    let spec = json!({"gpus": {"count": 4, "model": "h100"}, "tools": ["nsight"], "lease": {"duration": "8h"}});
    let templates =
        json!([{"name": "profiling", "description": "Nsight on half a node", "spec": spec}]);
    let lab = lab(name, 1, 8, json!({"catalog": {"templates": templates}}));
    until("it is listed", || {
        lab.alice
            .ok("templates")
            .contains("4 x h100, with nsight, for 8h")
    });
    lab
}

#[test]
fn a_template_fills_in_what_a_command_or_a_manifest_leaves_open() {
    let lab = lab_with_a_template("templates");
    let spec = lab
        .alice
        .json("create --template profiling --gpus 2 --no-wait")["spec"]
        .take();
    assert_eq!(
        [&spec["gpus"], &spec["tools"]],
        [&json!({"count": 2, "model": "h100"}), &json!(["nsight"])]
    );
    lab.alice
        .run("create other --template profilng")
        .fails(1, "there are: profiling");

    lab.submit(
        "applied",
        json!({"owner": "bob@example.com", "template": "profiling", "lease": {"duration": "1h"}}),
    )
    .unwrap();
    let booking = lab.bob.until_phase("applied", "Running")["booking"].take();
    assert_eq!(
        [&booking["gpus"], &booking["duration"]],
        [&json!(4), &json!("1h")]
    );
    for change in [
        json!({"cpus": 1}),
        json!({"templateApplied": false}),
        json!({"template": null}),
    ] {
        let refused = lab.api.request(
            "PATCH",
            &lab.path("sandboxes/applied"),
            json!({"spec": change}),
        );
        assert!(refused.unwrap_err().1.contains("cannot change"));
    }
    lab.submit(
        "unknown",
        json!({"owner": "bob@example.com", "template": "none"}),
    )
    .unwrap();
    lab.bob.until_shown(
        "unknown",
        "refused: no pool here has a template called none",
    );
}

#[test]
fn a_manifest_that_one_person_wrote_is_made_as_anothers_own() {
    let lab = lab_with_a_template("manifests");
    let alices_key = lab.alice.make_key(".ssh/id_ed25519", "-t ed25519");
    let bobs_key = lab.bob.make_key(".ssh/id_ed25519", "-t ed25519");
    let written = lab
        .alice
        .ok("create shared --template profiling --memory 32Gi --dry-run -o yaml");
    assert!(written.contains(alices_key.split(' ').nth(1).unwrap()));
    let as_notepad_saves_it = format!("\u{feff}{}", written.replace('\n', "\r\n"));
    fs::write(lab.bob.home.join("box.yaml"), as_notepad_saves_it).unwrap();

    let made = lab.bob.json("create -f box.yaml --gpus 1 --no-wait");
    let spec = &made["spec"];
    assert_eq!(
        json!([
            made["metadata"]["name"],
            spec["owner"],
            spec["sshKeys"],
            spec["memory"],
            spec["gpus"]["count"],
            spec["tools"]
        ]),
        json!(["bob", "bob@example.com", [bobs_key], "32Gi", 1, ["nsight"]])
    );

    let head = "apiVersion: glovebox.dev/v1alpha1\nkind: Sandbox\nmetadata: {name: team}\n";
    let with = |text: &str| {
        fs::write(lab.bob.home.join("box.yaml"), text).unwrap();
        lab.bob.run("create -f box.yaml --dry-run")
    };
    assert!(
        with(&format!("---\n{head}spec: {{template: profiling}}\n"))
            .ok()
            .starts_with("team: would start")
    );
    with(&format!("{head}spec: {{gpus: {{cont: 2}}}}")).fails(1, "does not know: spec.gpus.cont");
    with(&format!("{head}spec: {{memory: lots}}")).fails(1, "spec.memory");
    with(&format!("{head}---\n{head}")).fails(1, "has 2 documents");
    with("kind: Pod").fails(1, "is not a Sandbox");
    with("").fails(1, "is not a Sandbox");
}

#[test]
fn a_persons_defaults_yield_to_a_template_and_to_flags() {
    let lab = lab_with_a_template("defaults");
    let alice = &lab.alice;
    let key = alice.make_key("work", "-t ed25519");
    let config = alice.home.join(".config/glovebox/config.yaml");
    fs::create_dir_all(config.parent().unwrap()).unwrap();
    fs::write(
        &config,
        "sshKeyFiles: [~/work.pub]\nspec:\n  gpus: {count: 2}\n  memory: 16Gi\n",
    )
    .unwrap();
    let asked = |flags: &str| {
        let spec = alice.json(&format!("create --dry-run {flags}"))["spec"].take();
        json!([spec["gpus"]["count"], spec["memory"], spec["sshKeys"]])
    };
    assert_eq!(asked(""), json!([2, "16Gi", [key]]));
    assert_eq!(asked("--template profiling"), json!([4, "16Gi", [key]]));
    assert_eq!(
        asked("--template profiling --gpus 1 --memory 8Gi"),
        json!([1, "8Gi", [key]])
    );
    fs::write(&config, "# nothing yet\n").unwrap();
    assert_eq!(asked("")[0], 1);
    fs::write(&config, "gpus: 2\n").unwrap();
    alice
        .run("create")
        .fails(1, "config.yaml has what glovebox does not know: gpus");
    alice.run("again").fails(1, "config.yaml");
    fs::remove_file(&config).unwrap();
    alice.run("again").fails(1, "you have had no sandbox");
}
