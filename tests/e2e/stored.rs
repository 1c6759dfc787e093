//! What the first release stored must open whole in every later one. Never edit `tests/fixtures/stored`;
//! add a folder beside it when a format changes.

use std::fs;
use std::path::Path;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::rig::api::GLOVEBOX;
use crate::rig::local::Plane;
use crate::rig::{guest, signal, until};

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/stored/0.1.0");

/// Whether every field of `stored` is in `found`, which may have gained defaults since.
fn has_all(found: &Value, stored: &Value) -> bool {
    match stored {
        Value::Object(fields) => fields
            .iter()
            .all(|(name, field)| has_all(&found[name], field)),
        Value::Array(items) => found.as_array().is_some_and(|all| {
            all.len() == items.len()
                && all
                    .iter()
                    .zip(items)
                    .all(|(found, item)| has_all(found, item))
        }),
        other => found == other,
    }
}

/// The paths of the machine that they were made on are stored as @IMAGE@ and @STATE@.
fn lay_out(from: &Path, to: &Path, image: &Path, state: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        if entry.path().is_dir() {
            lay_out(&entry.path(), &to.join(entry.file_name()), image, state);
        } else {
            let text = fs::read_to_string(entry.path()).unwrap();
            fs::write(
                to.join(entry.file_name()),
                text.replace("@IMAGE@", &image.to_string_lossy())
                    .replace("@STATE@", &state.to_string_lossy()),
            )
            .unwrap();
        }
    }
}

#[test]
fn objects_and_one_machine_state_of_the_first_release_open_whole() {
    let plane = Plane::new();
    let user = &plane.user;
    let state = plane.state();
    let image = guest::mini(&plane.user);
    lay_out(
        &Path::new(STORED).join("plane"),
        &state.join("plane"),
        &image,
        &state,
    );
    user.ok("local up --offline");
    // Stopped, so that what is read back is what was stored.
    let stopped = ["supervisor", "controller"].map(|part| plane.pid(part).unwrap());
    stopped.iter().for_each(|&pid| signal(pid, Signal::STOP));
    lay_out(&Path::new(STORED).join("state"), &state, &image, &state);

    let api = plane.api();
    let read = |file| {
        serde_json::from_slice::<Vec<Value>>(&fs::read(format!("{STORED}/{file}")).unwrap())
            .unwrap()
    };
    let with_gpus = read("objects-with-gpus.json");
    for object in read("objects.json").iter().chain(&with_gpus) {
        let (plural, command) = match object["kind"].as_str().unwrap() {
            "Sandbox" => ("namespaces/sandboxes/sandboxes", "list"),
            "Workspace" => ("namespaces/sandboxes/workspaces", "workspace list"),
            "SandboxPool" => ("sandboxpools", "gpus -n elsewhere"),
            _ => ("gpunodes", "node list"),
        };
        api.create(&format!("{GLOVEBOX}/{plural}"), object.clone());
        let path = format!(
            "{GLOVEBOX}/{plural}/{}",
            object["metadata"]["name"].as_str().unwrap()
        );
        api.patch(
            &format!("{path}/status"),
            json!({"status": object["status"]}),
        );
        let listed = user.json(command)["items"].take();
        assert!(
            listed
                .as_array()
                .unwrap()
                .iter()
                .any(|found| has_all(found, object)),
            "{object:#} is not whole in {listed:#}"
        );
        // They are a cluster's, and nothing for this machine's controller to act on.
        if with_gpus.contains(object) {
            api.delete(&path);
        }
    }

    let lease = user.status("kept");
    let dir = plane.guest_dir("kept");
    // Its root disk was an overlay on the cache's image.
    let cached = user.home.join("cached");
    fs::copy(image.join("disk"), &cached).unwrap();
    let qemu_img = |arguments: &str| {
        assert!(
            user.command("qemu-img")
                .current_dir(&dir)
                .args(arguments.split(' '))
                .status()
                .unwrap()
                .success()
        );
    };
    qemu_img(&format!(
        "create -q -f qcow2 -F qcow2 -b {} root.qcow2",
        cached.display()
    ));
    qemu_img("create -q -f raw seed.img 1M");
    user.ok("crds --apply");
    let pool = api.get(&format!("{GLOVEBOX}/sandboxpools/other")).unwrap();
    assert!(
        pool["spec"]["storage"]["keepWorkspace"].is_null(),
        "nobody chose its seven days"
    );
    stopped.iter().for_each(|&pid| signal(pid, Signal::CONT));
    let status = user.until_shown("kept", "the guest is off");
    assert!(
        ["hostKey", "expiresAt", "booking"]
            .iter()
            .all(|&field| status[field] == lease[field])
            && user.ok("logs kept").contains("the last boot")
    );
    until("it needs the cache no more", || {
        fs::read_to_string(dir.join("hardware.json"))
            .unwrap()
            .contains("qcow2")
    });
    fs::remove_file(cached).unwrap();
    user.ok("restart kept --no-wait");
    let line = fs::read_to_string(format!("/proc/{}/cmdline", plane.qemu_pid("kept"))).unwrap();
    assert!(
        line.contains("sandboxes.kept.img") && line.contains("nokaslr"),
        "{line}"
    );
    assert!(
        fs::read(state.join("workspaces/sandboxes.kept.img"))
            .unwrap()
            .starts_with(b"the user's files")
    );
}
