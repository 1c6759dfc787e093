//! Bad input, and the files of the user's that we touch.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::json;

use crate::rig::cli::{GLOVEBOX, User};
use crate::rig::cluster::lab;
use crate::rig::server::{respond, serve_http};

#[test]
fn bad_input_names_the_cause_and_the_next_step_and_creates_nothing() {
    let lab = lab("input", 1, 8, json!({"limits": {"gpuCounts": [1, 8]}}));
    lab.alice.make_key("key", "-t ed25519");
    for (arguments, code, saying) in [
        ("create Dev", 2, "lower-case letters"),
        ("create --for 4", 2, "write 4h for hours"),
        ("create --memory 64", 2, "write 64Gi"),
        ("create --at 9", 2, "write it like 14:00"),
        ("create --at 2020-01-01T00:00:00Z", 2, "that has passed"),
        ("create --for 3d", 1, "allows leases up to 2d, not 3d\nhint: ask for 2d or less"),
        ("create --gpus 2", 1, "the sizes it allows are: 1, 8"),
        ("create --model a100", 1, "the models are: H100 SXM5 80GB"),
        ("create --cpus 500", 1, "the most is 128 CPUs"),
        ("create --image mini", 1, "it has: ubuntu-24.04"),
        ("create --image 'a b/c'", 1, "spec.image.reference"),
        ("create --image ./key.pub", 1, "is not a qcow2 or raw disk image"),
        (
            "create --ssh-key key",
            1,
            "it is a private key, which must stay with you\nhint: give its public half, usually key.pub",
        ),
        ("create --ssh-key absent.pub", 1, "cannot read absent.pub"),
        ("show", 1, "`glovebox create` makes one"),
        ("extend ghost --by 1h", 1, "there is no sandbox ghost"),
        ("extend", 2, "--by"),
        ("ssh ghost", 255, "`glovebox list`"),
        ("list --context elsewhere", 1, "choose one with --context (rig)"),
        ("list --kubeconfig absent", 1, "cannot read the kubeconfig"),
        ("list -n kube-system", 1, "ask an administrator"),
    ] {
        let outcome = lab.alice.run(arguments).fails(code, saying);
        assert_eq!(outcome.stdout, "");
    }
    assert_eq!(lab.alice.json("list")["items"], json!([]));

    // Where no pool serves the context's namespace, a pool's own is used.
    let in_default = lab.admin.clone().with("KUBECONFIG", lab.cluster.dir.join("admin"));
    assert!(in_default.ok("gpus").starts_with("Pool "));
    in_default.run("gpus -n default").fails(1, "no pool serves the namespace default");
}

#[test]
fn a_cluster_that_is_absent_down_or_without_glovebox_is_said_to_be() {
    let home = tempfile::tempdir().unwrap();
    let user = User::new(home.path());
    user.run("list").fails(1, "run `glovebox local up`, or point KUBECONFIG at a cluster");
    assert!(user.ok("image list").contains("mini") && user.ok("completions bash").contains("ssh-config"));
    assert_eq!(
        user.run_line(&format!("sh -c '{GLOVEBOX} crds | head -c 4'")).stderr,
        "",
        "a closed pipe ends quietly"
    );

    let answering = |code| {
        serve_http(None, move |_| {
            std::future::ready(respond(code, json!({"kind": "Status", "code": code}).to_string()))
        })
    };
    for (port, saying) in [
        (answering(404), "glovebox is not installed"),
        (answering(401), "log in"),
        (crate::rig::free_port(), "check your network"),
    ] {
        let kubeconfig = json!({
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
            "clusters": [{"name": "c", "cluster": {"server": format!("http://127.0.0.1:{port}")}}],
        });
        fs::write(home.path().join("config"), kubeconfig.to_string()).unwrap();
        user.run("list --kubeconfig config").fails(1, saying);
    }
}

#[test]
fn ssh_config_adds_one_line_and_keeps_the_file_what_it_was() {
    let lab = lab("config", 0, 0, json!({}));
    let (link, file) = (lab.alice.home.join(".ssh/config"), lab.alice.home.join("dotfiles"));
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
    assert_eq!(fs::read(&file).unwrap(), [line.as_bytes(), b"\n", original].concat());
    assert!(link.is_symlink() && file.metadata().unwrap().permissions().mode() & 0o777 == 0o640);
}
