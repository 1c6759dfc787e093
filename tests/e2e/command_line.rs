//! Bad input, and the files of the user's that we touch.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::{Value, json};

use crate::rig::api::GLOVEBOX as API;
use crate::rig::cli::{GLOVEBOX, User};
use crate::rig::cluster::Cluster;
use crate::rig::lab::{Lab, lab};
use crate::rig::server::{Request, respond, serve_http};
use crate::rig::until;

#[test]
fn bad_input_names_the_cause_and_the_next_step_and_creates_nothing() {
    let lab = lab("input", 1, 8, json!({"limits": {"gpuCounts": [1, 8]}}));
    lab.alice.make_key("key", "-t ed25519");
    fs::write(
        lab.alice.home.join("shift-jis"),
        b"#!/bin/sh\necho \x93\xfa\x96\x7b\n",
    )
    .unwrap();
    fs::write(
        lab.alice.home.join("windows-1251"),
        b"#cloud-config\n# \xcf\xf0\xe8\xe2\xe5\xf2\n",
    )
    .unwrap();
    lab.alice.run_line("gzip -k shift-jis").ok();
    for (arguments, code, saying) in [
        (
            "create --user-data shift-jis",
            1,
            "it is not UTF-8 text\nhint: save it as UTF-8",
        ),
        ("create --user-data windows-1251", 1, "it is not UTF-8 text"),
        ("create --user-data shift-jis.gz", 1, "if it is compressed"),
        ("create --disk 500Gi", 1, "cannot be given a size"),
        ("create --host-port 80", 1, "only on one machine"),
        ("create Dev", 2, "lower-case letters"),
        ("create --for 4", 2, "write 4h for hours"),
        ("create --memory 64", 2, "write 64Gi"),
        ("create --at 9", 2, "write it like 14:00"),
        ("create --at 2020-01-01T00:00:00Z", 2, "that has passed"),
        (
            "create --for 3d",
            1,
            "allows leases up to 2d, not 3d\nhint: ask for 2d or less",
        ),
        ("create --gpus 2", 1, "the sizes it allows are: 1, 8"),
        ("create --model a100", 1, "the models are: H100 SXM5 80GB"),
        ("create --cpus 500", 1, "the most is 128 CPUs"),
        ("create --image mini", 1, "it has: ubuntu-24.04"),
        ("create --image 'a b/c'", 1, "spec.image.reference"),
        (
            "create --image ./key.pub",
            1,
            "is not a qcow2 or raw disk image",
        ),
        (
            "create --ssh-key key",
            1,
            "it is a private key, which must stay with you\nhint: give its public half, usually key.pub",
        ),
        ("create --ssh-key /dev/zero", 1, "is too large"),
        (
            "create --user-data key.pub",
            1,
            "start it with the line `#cloud-config`",
        ),
        ("create --user-data /dev/zero", 1, "is too large"),
        ("create --driver latest", 2, "a branch such as 580"),
        (
            "create --module-option 'a b' --dry-run",
            1,
            "spec.driver.moduleOptions[0]",
        ),
        (
            "create --for 18446744073709551615s1000000000ns",
            2,
            "is not a length of time",
        ),
        (
            "create --kernel ./linux",
            1,
            "run `glovebox kernel boot ./linux`",
        ),
        (
            "create --kernel-arg \"a='b'\"",
            2,
            "no backslash or single quote",
        ),
        ("kernel boot key.pub", 1, "is not an x86 kernel image"),
        ("driver load .", 1, "holds no built module"),
        ("create --ssh-key absent.pub", 1, "cannot read absent.pub"),
        ("show", 1, "`glovebox create` makes one"),
        ("extend ghost --by 1h", 1, "there is no sandbox ghost"),
        ("extend", 2, "say how much more"),
        ("ssh ghost", 255, "`glovebox list`"),
        (
            "list --context elsewhere",
            1,
            "choose one with --context (rig)",
        ),
        ("list --kubeconfig absent", 1, "cannot read the kubeconfig"),
        ("list -n kube-system", 1, "no pool serves the namespace"),
    ] {
        let outcome = lab.alice.run(arguments).fails(code, saying);
        assert_eq!(outcome.stdout, "");
    }
    assert_eq!(lab.alice.json("list")["items"], json!([]));

    // Where no pool serves the context's namespace, a pool's own is used.
    let in_default = lab
        .admin
        .clone()
        .with("KUBECONFIG", lab.cluster.dir.join("admin"));
    assert!(in_default.ok("gpus").starts_with("Pool "));
    in_default
        .run("gpus -n default")
        .fails(1, "no pool serves the namespace default");
}

#[test]
fn a_cluster_that_is_absent_down_or_without_glovebox_is_said_to_be() {
    let home = tempfile::tempdir().unwrap();
    let user = User::new(home.path());
    user.run("list").fails(
        1,
        "run `glovebox local up`, or point KUBECONFIG at a cluster",
    );
    assert!(
        user.ok("image list").contains("mini")
            && user.ok("completions bash").contains("ssh-config")
    );
    assert_eq!(
        user.run_line(&format!("sh -c '{GLOVEBOX} crds | head -c 4'"))
            .stderr,
        "",
        "a closed pipe ends quietly"
    );

    let answering = |code| {
        serve_http(None, move |_| {
            std::future::ready(respond(
                code,
                json!({"kind": "Status", "code": code}).to_string(),
            ))
        })
    };
    let silent = serve_http(None, |_| std::future::pending());
    let commands = [
        "create",
        "list",
        "show",
        "extend --by 1h",
        "delete",
        "gpus",
        "ssh",
        "console",
        "logs",
        "ssh-config",
        "proxy a",
        "share a",
        "restart",
        "check",
        "run -- true",
        "kernel boot guest:a",
        "driver load guest:a",
        "workspace list",
        "workspace delete a",
        "image list",
        "doctor",
        "node list",
        "node add a",
        "node recycle a",
        "node remove a",
        "node quarantine a",
        "node restore a",
        "crds --apply",
        "controller",
        "agent --node a",
        "reap",
    ];
    let servers = [
        (answering(404), "glovebox is not installed"),
        (answering(401), "log in"),
        (answering(403), "ask an administrator"),
        (crate::rig::free_port(), "check your network"),
        (silent, "no answer in 12s"),
    ];
    for (port, saying) in servers {
        fs::write(
            home.path().join("config"),
            crate::rig::plain_kubeconfig(port),
        )
        .unwrap();
        let user = user.clone().with("KUBECONFIG", "config");
        for (command, running) in commands.map(|command| (command, user.start(command))) {
            let outcome = running.finish();
            // These two are for a cluster that lacks glovebox.
            let expects_none = ["doctor", "crds --apply"].contains(&command);
            let is_said =
                outcome.stderr.contains(saying) || expects_none && saying.starts_with("glovebox");
            assert!(
                is_said
                    && outcome.stderr.contains("\nhint: ")
                    && matches!(outcome.code, Some(1 | 255)),
                "{command}: {outcome:?}"
            );
        }
    }
}

#[test]
fn a_way_into_a_guest_that_never_answers_is_given_up() {
    let host_key =
        "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAkJCQkJCQkJCQkJCQkJCQkJCQkJCQkJCQkJCQkJCQkJ";
    let port = serve_http(None, move |request: Request| async move {
        let (resource, name) = request.uri().path().rsplit_once('/').unwrap();
        let time = "2999-01-01T00:00:00Z";
        let booking = json!({"runtime": if name == "pod" { "Kata" } else { "KubeVirt" }, "from": time, "until": time});
        let status = json!({"phase": "Running", "leaseId": "1", "pod": "a", "hostKey": host_key, "startedAt": time, "expiresAt": time, "booking": booking});
        let body = match name {
            "sandboxpools" => json!({"metadata": {}, "items": []}),
            _ if resource.ends_with("/sandboxes") => {
                json!({"metadata": {"name": name, "namespace": "default"}, "spec": {"owner": "a"}, "status": status})
            }
            _ => std::future::pending().await,
        };
        respond(200, body.to_string())
    });
    let home = tempfile::tempdir().unwrap();
    fs::write(
        home.path().join("config"),
        crate::rig::plain_kubeconfig(port),
    )
    .unwrap();
    let user = User::new(home.path()).with("KUBECONFIG", "config");
    let commands = [
        "restart vm",
        "restart pod",
        "console vm",
        "logs vm",
        "proxy vm",
        "proxy pod",
    ];
    for (command, running) in commands.map(|command| (command, user.start(command))) {
        let outcome = running.finish();
        assert!(
            outcome.stderr.contains("no answer in 12s\nhint: "),
            "{command}: {outcome:?}"
        );
    }
}

#[test]
fn any_user_name_works_and_no_unreadable_object_or_unread_output_stops_anything() {
    let cluster = Cluster::start();
    let _controller = cluster.controller();
    let lab = cluster.lab("names", 1, 8, json!({}));
    widen(&lab, "sandboxes", "memory");
    until("it is stored", || {
        lab.submit("unreadable", json!({"owner": "a", "memory": "plenty"}))
            .is_ok()
    });

    for (number, owner) in [
        "oidc:Alice@Example.com",
        "https://login.example.com#bob",
        "DOMAIN\\carol",
        "山田 太郎",
    ]
    .into_iter()
    .enumerate()
    {
        let name = format!("box-{number}");
        lab.submit(&name, json!({"owner": owner})).unwrap();
        until("its owner is let in", || {
            lab.get(&format!("rolebindings/{name}.access"))
                .is_some_and(|binding| binding["subjects"][0]["name"] == owner)
        });
    }
    lab.admin.until_phase("box-3", "Running");
    lab.move_end("box-3", 0);
    assert_eq!(lab.admin.until_phase("box-3", "Ended")["reason"], "Expired");
    assert!(lab.admin.ok("list").contains("山田 太郎") && lab.admin.run("reap").code == Some(0));
    assert!(
        lab.admin.run("list").stderr.contains(
            "warning: only a later version of glovebox can read spec.memory of unreadable"
        )
    );

    // A node that might be quarantined takes nothing new, and the queue of a pool stands still unharmed.
    let node = format!("{API}/gpunodes/names-1");
    let pool = format!("{API}/sandboxpools/names");
    let other = cluster.lab("other", 1, 8, json!({}));
    let store = |path: &str, spec: Value| {
        until("it is stored", || {
            lab.api
                .request("PATCH", path, json!({"spec": spec}))
                .is_ok()
        })
    };
    widen(&lab, "gpunodes", "mode");
    store(&node, json!({"mode": "Later"}));
    lab.until_pool_says("unreadable GPUNode");
    store(&node, json!({"mode": null}));
    let booked =
        lab.alice.json("create booked --at 'tomorrow 9am'")["status"]["promisedStart"].take();
    widen(&lab, "sandboxpools", "runtime");
    store(&pool, json!({"runtime": "Later"}));
    lab.submit("new", json!({"owner": "a"})).unwrap();
    other.alice.ok("create");
    other.until_pool_says("7/8");
    let status = |name: &str| lab.get(&format!("sandboxes/{name}")).unwrap()["status"].take();
    assert!(
        status("new").is_null()
            && status("booked")["promisedStart"] == booked
            && booked.is_string()
    );
    assert!(
        lab.admin
            .run("doctor")
            .stdout
            .contains("sandboxpools/names cannot be read")
    );
    store(&pool, json!({"runtime": "KubeVirt"}));
    lab.admin.until_phase("new", "Running");

    // Output that nobody takes changes no exit status.
    let unread = lab
        .admin
        .run_line(&format!("bash -o pipefail -c '{GLOVEBOX} doctor | true'"));
    assert!(
        unread.code == Some(1) && !unread.stderr.contains("pipe"),
        "{unread:?}"
    );
    lab.admin
        .run_line(&format!("sh -c '{GLOVEBOX} reap 2>/dev/full'"))
        .ok();
}

/// Lets any text into a field of the spec, as a later version with a wider schema might.
fn widen(lab: &Lab, plural: &str, field: &str) {
    let crd =
        format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{plural}.glovebox.dev");
    let mut versions = lab.api.get(&crd).unwrap()["spec"]["versions"].take();
    versions[0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"][field] =
        json!({"type": "string", "maxLength": 16});
    lab.api.patch(&crd, json!({"spec": {"versions": versions}}));
}

#[test]
fn ssh_config_adds_one_line_and_keeps_the_file_what_it_was() {
    let lab = lab("config", 0, 0, json!({}));
    let link = lab.alice.home.join(".ssh/config");
    let file = lab.alice.home.join("dotfiles");
    let original = b"# caf\xe9\r\nHost *\r\n  User bob";
    fs::write(&file, original).unwrap();
    symlink("../dotfiles", &link).unwrap();

    fs::set_permissions(&file, fs::Permissions::from_mode(0o444)).unwrap();
    let refused = lab.alice.run("ssh-config").fails(1, "it is read-only");
    let line = refused.stderr.lines().last().unwrap();
    assert!(line.starts_with("Include \"/") && fs::read(&file).unwrap() == original);

    fs::set_permissions(&file, fs::Permissions::from_mode(0o640)).unwrap();
    for running in [(); 4].map(|()| lab.alice.start("ssh-config")) {
        running.finish().ok();
    }
    assert_eq!(
        fs::read(&file).unwrap(),
        [line.as_bytes(), b"\n", original].concat()
    );
    assert!(link.is_symlink() && file.metadata().unwrap().permissions().mode() & 0o777 == 0o640);
}
