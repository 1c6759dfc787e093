//! Root disks that outlive their leases, `again`, and set-up that costs no lease time.

use std::fs;

use serde_json::{Value, json};

use crate::rig::api::GLOVEBOX;
use crate::rig::cluster::Cluster;
use crate::rig::local::{Plane, SHARED};
use crate::rig::{cache, eventually, seconds, until};

fn workspace(plane: &Plane, name: &str) -> Value {
    let path = format!("{GLOVEBOX}/namespaces/sandboxes/workspaces/{name}");
    plane.api().get(&path).unwrap()
}

fn expire(plane: &Plane, name: &str) {
    plane.move_end(name, 1);
    plane.user.until_phase(name, "Ended");
}

#[test]
fn a_kept_root_boots_in_the_next_lease_with_its_keys_and_no_second_set_up() {
    let plane = Plane::up();
    let user = &plane.user;
    let slow = json!({"name": "slow", "script": "sleep 8; echo ran >>/set-up"});
    let pool = format!("{GLOVEBOX}/sandboxpools/default");
    plane
        .api()
        .patch(&pool, json!({"spec": {"catalog": {"tools": [slow]}}}));
    let old_key = user.make_key("old", "-t ed25519");
    let new_key = user.make_key("new", "-t ed25519");

    user.ok("create kept --with slow --for 1h --ssh-key old.pub");
    let first = eventually("set-up is given back", || {
        Some(user.status("kept")).filter(|status| status["setUp"]["until"].is_string())
    });
    let lease = seconds(&first["expiresAt"]) - seconds(&first["setUp"]["until"]);
    let set_up = seconds(&first["setUp"]["until"]) - seconds(&first["setUp"]["from"]);
    assert!(lease == 3600 && set_up >= 4, "{first:#}");
    assert!(user.ok("show kept").contains("(given back)"));

    assert!(
        user.ok("keep-root kept")
            .contains("is kept with the workspace kept")
    );
    user.ssh(
        "kept",
        "echo mine | sudo tee /installed; echo work >/workspace/file; sync",
    );
    user.ok("extend kept --by 1h");
    let booked = user.json("again --at 'tomorrow 9am' --cpus 2");
    assert_eq!(booked["metadata"]["name"], "kept-2");
    let spec = &booked["spec"];
    assert_eq!(
        [
            &spec["cpus"],
            &spec["tools"][0],
            &spec["lease"]["duration"],
            &spec["workspace"]["name"]
        ],
        [&json!(2), &json!("slow"), &json!("1h"), &json!("kept")]
    );
    user.ok("delete kept-2");
    expire(&plane, "kept");
    user.ok("delete kept");

    user.run("create kept --image debian")
        .fails(1, "made from mini, not from debian")
        .fails(1, "--fresh-root");
    user.ok("again kept --ssh-key new.pub");
    assert_ne!(user.status("kept")["hostKey"], first["hostKey"]);
    assert_eq!(
        user.ssh("kept", "cat /installed /set-up /workspace/file"),
        "mine\nran\nwork"
    );
    let keys = user.ssh(
        "kept",
        "cat ~/.ssh/authorized_keys /etc/ssh/glovebox-keys/dev",
    );
    assert!(
        keys.contains(&new_key) && !keys.contains(&old_key),
        "{keys}"
    );

    // It no longer boots.
    user.ssh("kept", "sudo rm /etc/boot.sh; sync");
    user.ok("delete kept");
    user.run("again --fresh-root").fails(1, "add --yes");
    user.ok("again --fresh-root --yes");
    assert_eq!(
        user.ssh(
            "kept",
            "cat /installed /set-up /workspace/file 2>/dev/null || true"
        ),
        "ran\nwork"
    );
    let id = user.status("kept")["leaseId"].take();
    until("the workspace has the new root", || {
        workspace(&plane, "kept")["status"]["root"]["id"] == id
    });

    user.ok("workspace delete kept --root --yes");
    assert_eq!(user.ssh("kept", "cat /set-up"), "ran");
    user.ok("delete kept");
    until("the root has gone", || {
        workspace(&plane, "kept")["status"]["root"].is_null()
    });
    assert_eq!(
        fs::read_dir(plane.state().join("workspaces"))
            .unwrap()
            .count(),
        1
    );
}

#[test]
#[ignore = "it boots Debian four times: `make test-kernel`"]
fn debian_keeps_a_package_and_a_kernel_and_runs_user_data_once() {
    let user = &SHARED.user;
    let lab = cache().join("test-programs/lab");
    let release = fs::read_to_string(lab.join("release")).unwrap();
    let own =
        "#cloud-config\nbootcmd: ['echo boot >>/boots']\nruncmd: ['echo once >>/first-boots']\n";
    fs::write(user.home.join("once.yaml"), own).unwrap();
    user.ok("create day --image debian --memory 1Gi --disk 6Gi --keep-root --user-data once.yaml");
    user.ok(&format!(
        "kernel boot {}/kernel.deb --in day --keep --boot-timeout 30m",
        lab.display()
    ));
    let machine_id = user.ssh("day", "cat /etc/machine-id");
    expire(&SHARED, "day");

    user.ok("again day");
    let seen = user.ssh("day", "uname -r; dpkg-query -Wf '${Status}\\n' linux-image-$(uname -r); cat /boots /first-boots /etc/machine-id");
    assert_eq!(
        seen,
        format!("{release}install ok installed\nboot\nboot\nboot\nonce\n{machine_id}")
    );
    user.ok("delete day");
}

#[test]
fn on_kubevirt_a_kept_root_is_a_data_volume_that_nothing_owns() {
    let cluster = Cluster::start();
    cluster.install_cdi();
    let _controller = cluster.controller();
    let lab = cluster.lab("lab", 1, 8, json!({"limits": {"storagePerUser": "250Gi"}}));
    let alice = &lab.alice;
    until("root disks are volumes", || {
        alice.run("create --dry-run --keep-root").code == Some(0)
    });
    let disks = || lab.api.list(&lab.path("datavolumes"));
    let start = |command: &str, name: &str| {
        alice.ok(&format!("{command} --no-wait"));
        alice.until_phase(name, "Running");
        lab.get(&format!("virtualmachines/{name}")).unwrap()["spec"]["template"]["spec"].take()
    };

    start("create brief --no-workspace", "brief");
    alice.run("keep-root brief").fails(1, "image save");
    alice.ok("delete brief");
    assert!(disks().is_empty());

    let first = start("create box", "box");
    assert!(disks()[0]["metadata"]["ownerReferences"].is_array());
    alice.ok("keep-root box");
    let off = json!({"spec": {"workspace": {"keepRoot": false}}});
    let refused = lab
        .api
        .request("PATCH", &lab.path("sandboxes/box"), off)
        .unwrap_err();
    assert!(refused.1.contains("can only be switched on"), "{refused:?}");
    alice.ok("delete box");
    let kept = disks().remove(0)["metadata"].take();
    assert!(kept["ownerReferences"].is_null() && kept["deletionTimestamp"].is_null());
    until("its root is listed", || {
        alice.ok("workspace list").contains("ubuntu-24.04, 100Gi")
    });
    alice
        .run("create more --workspace-size 60Gi")
        .fails(1, "your others have 200Gi");

    // As CDI would have made it.
    let claim =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "100Gi"}}});
    let claim = json!({"metadata": {"name": kept["name"]}, "spec": claim});
    lab.api.create(&lab.path("persistentvolumeclaims"), claim);
    let second = start("again", "box");
    assert_eq!(
        second["volumes"][0]["persistentVolumeClaim"]["claimName"],
        kept["name"]
    );
    for identity in ["/domain/firmware/uuid", "/domain/devices/disks/1/serial"] {
        assert_ne!(
            first.pointer(identity).unwrap(),
            second.pointer(identity).unwrap()
        );
    }
    alice.ok("delete box");
    start("again --no-keep-root --with docker", "box");
    alice.ok("delete box");
    assert_eq!(
        alice.json("again --no-keep-root --dry-run")["spec"]["tools"],
        json!(["docker"])
    );
    let next = alice.json("again --dry-run")["spec"].take();
    assert!(
        next["workspace"]["keepRoot"] == true && next["tools"].is_null(),
        "{next}"
    );
    start("again --fresh-root --yes", "box");
    let [fresh] = &disks()[..] else { panic!() };
    assert_ne!(fresh["metadata"]["name"], kept["name"]);
    alice.ok("delete box");
    assert_eq!(disks().len(), 1);
    alice.ok("workspace delete box --yes");
    assert!(disks().is_empty());

    lab.edit_pool(json!({"storage": {"prefetch": "Catalog"}}));
    let pod = eventually("the node is made to pull", || {
        lab.api.list(&lab.path("pods")).pop()
    });
    let container = &pod["spec"]["containers"][0];
    assert_eq!(
        [&pod["spec"]["nodeName"], &container["image"]],
        ["lab-1", "quay.io/containerdisks/ubuntu:24.04"]
    );
    let pulled = json!({"name": "pull", "image": container["image"], "imageID": "sha256:1", "ready": false, "restartCount": 0});
    let path = lab.path(&format!(
        "pods/{}",
        pod["metadata"]["name"].as_str().unwrap()
    ));
    lab.api.patch(
        &format!("{path}/status"),
        json!({"status": {"containerStatuses": [pulled]}}),
    );
    until("its pod is removed", || lab.api.get(&path).is_none());
}
