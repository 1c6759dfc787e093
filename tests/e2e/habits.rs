//! What people type without reading the help, and where the hints lead them.

use serde_json::json;

use crate::rig::lab::lab;
use crate::rig::{now, seconds, until};

#[test]
fn short_forms_mean_what_they_say_and_a_refusal_names_a_step_that_helps() {
    let lab = lab("habits", 1, 8, json!({}));
    let (alice, bob) = (&lab.alice, &lab.bob);
    let in_hours = |hours: i64| jiff::Timestamp::from_second(now() + hours * 3600).unwrap();
    let created = alice.json(&format!("create --until {}", in_hours(3)));
    assert_eq!(created["spec"]["lease"]["duration"], "3h");
    assert_eq!(alice.json("extend 2h")["spec"]["lease"]["duration"], "5h");
    let end = in_hours(7);
    assert_eq!(
        seconds(&alice.json(&format!("extend alice {end}"))["status"]["expiresAt"]),
        end.as_second()
    );
    alice.run("extend 2").fails(2, "as in 2h or 30m");
    alice.run("extend").fails(2, "say how much more");
    let key = bob.make_key(".ssh/id_ed25519", "-t ed25519");
    bob.ok("create me --gpus 0 --no-workspace");
    assert!(alice.ok("again me --dry-run").starts_with("alice-2: "));
    alice.run("delete me").fails(1, "yours is alice");
    bob.ok("delete me");
    assert!(alice.ok("status me").starts_with("alice: ready"));
    alice
        .run("ssh uname -r")
        .fails(255, "`glovebox ssh -- uname -r`");
    alice.run("cp a b").fails(1, "`glovebox cp FILE :`");

    for command in ["list", "show x", "ssh", "create", "workspace ls", "gpus"] {
        let refused = alice.run(&format!("{command} -n habbits"));
        assert!(
            refused
                .stderr
                .contains("no pool serves the namespace habbits")
                && !refused.stderr.contains("share"),
            "{refused:?}"
        );
    }
    let refused = alice
        .run("node quarantine habits-1")
        .fails(1, "only an administrator may do this");
    assert!(
        !refused.stderr.contains("share") && !refused.stderr.contains("API group"),
        "{refused:?}"
    );
    let refused = bob.run("ssh alice").fails(
        255,
        "its owner can let you in with `glovebox share USER --in NAME`",
    );
    assert_eq!(refused.stderr.lines().count(), 2, "{refused:?}");

    bob.ok("create --gpus 8 --no-wait");
    alice
        .run("share bob")
        .fails(1, "the whole name, bob@example.com");
    bob.run("share alice@example.com --console-only").ok();
    assert_eq!(
        bob.json("show")["spec"]["collaborators"][0]["sshKeys"],
        json!([])
    );
    alice.ok("create later --gpus 0 --at 'tomorrow 23:00' --no-workspace");
    let shared = alice.json("share bob@example.com --in later");
    assert_eq!(
        shared["spec"]["collaborators"],
        json!([{"name": "bob@example.com", "sshKeys": [key]}])
    );
    assert_eq!(alice.json("rm later")["metadata"]["name"], "later");
}

#[test]
fn a_second_workspace_is_pointed_out_an_unused_one_goes_and_an_administrator_hands_one_over() {
    let cluster = crate::rig::cluster::Cluster::start();
    cluster.install_cdi();
    let _controller = cluster.controller();
    let lab = cluster.lab("lab", 1, 8, json!({}));
    let (alice, bob) = (&lab.alice, &lab.bob);
    until("root disks are volumes", || {
        alice.run("create --dry-run --keep-root").code == Some(0)
    });
    alice.ok("create --gpus 8 --keep-root");

    // A sandbox of that name comes before a later user of its workspace, and a manifest's workspace is its writer's.
    alice.ok("create later --gpus 1 --workspace alice --no-wait");
    assert_eq!(
        alice.json("again alice --dry-run")["spec"]["gpus"]["count"],
        8
    );
    alice.ok("delete later");
    let manifest = alice.ok("create shared --workspace data --dry-run -o yaml");
    std::fs::write(bob.home.join("box.yaml"), manifest).unwrap();
    assert_eq!(
        bob.json("create -f box.yaml --dry-run")["spec"]["workspace"]["name"],
        "bob"
    );

    let second = alice.run("create second --no-wait");
    assert!(
        second
            .stderr
            .contains("new and empty; your files are on alice, which `--workspace alice`"),
        "{second:?}"
    );
    assert!(lab.get("workspaces/second").is_some());
    alice.ok("delete second");
    until("its workspace goes with it", || {
        lab.get("workspaces/second").is_none()
    });

    // A volume that is older than its Workspace is somebody's work.
    let metadata = json!({"name": "restored.workspace", "annotations": {"glovebox.dev/owner": "alice@example.com"}});
    let spec =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "100Gi"}}});
    lab.api.create(
        &lab.path("persistentvolumeclaims"),
        json!({"metadata": metadata, "spec": spec}),
    );
    alice.ok("create restored --no-wait");
    alice.ok("delete restored");
    until("it counts as used", || {
        lab.get("workspaces/restored").unwrap()["status"]["blank"].is_null()
    });

    let give = "workspace give alice --to bob@example.com";
    lab.admin.run(give).fails(1, "in use by alice");
    alice.ok("delete alice");
    until("it is unused", || {
        lab.get("workspaces/alice").unwrap()["status"]["inUseBy"].is_null()
    });
    lab.admin
        .run(give)
        .fails(1, "would get every file")
        .fails(1, "add --yes");
    lab.admin.ok(&format!("{give} --yes"));
    alice
        .run("create")
        .fails(1, "the workspace alice belongs to bob@example.com");
    bob.ok("create --workspace alice --no-keep-root");
    let workspace = lab.get("workspaces/alice").unwrap();
    assert!(workspace["status"]["root"].is_object(), "{workspace}");
    assert_eq!(
        lab.get("persistentvolumeclaims/alice.workspace").unwrap()["metadata"]["annotations"]["glovebox.dev/owner"],
        "bob@example.com"
    );
}
