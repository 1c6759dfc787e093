//! The one-machine plane: where its programs come from, what it exposes, and what it survives.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::rig::api::Api;
use crate::rig::cli::User;
use crate::rig::local::{GRACE, Plane, SHARED, is_running, listeners};
use crate::rig::server::{respond, serve_http};
use crate::rig::{now, program, signal, until};

#[test]
fn leases_survive_the_controller_and_the_machine_and_still_end_on_time() {
    let plane = Plane::up();
    let user = &plane.user;
    let lease = user.json("create kept")["status"].take();
    let boot = user.ssh(
        "kept",
        "echo saved >note; sync; cat /proc/sys/kernel/random/boot_id",
    );

    let first = plane.pid("controller").unwrap();
    signal(first, Signal::KILL);
    until("the controller is back", || {
        plane.pid("controller").is_some_and(|pid| pid != first)
    });
    assert_eq!(
        user.ssh("kept", "cat /proc/sys/kernel/random/boot_id"),
        boot
    );

    // A frozen controller is not replaced, so this end is the reaper's work.
    user.ok("create brief");
    let brief = plane.qemu_pid("brief");
    signal(plane.pid("controller").unwrap(), Signal::STOP);
    let expiry = plane.move_end("brief", 2);
    until("its QEMU is gone", || !is_running(brief));
    let reapers_margin_and_period = 3;
    assert!(
        (expiry..=expiry + reapers_margin_and_period + GRACE + 30).contains(&now()),
        "gone {} s after the end",
        now() - expiry
    );
    assert_eq!(user.until_phase("brief", "Ended")["reason"], "Expired");

    // As after a power cut, with the guest's process id now a stranger's.
    let record = plane.guest_dir("kept").join("qemu.json");
    let qemu = plane.qemu_pid("kept");
    for pid in ["supervisor", "controller", "kube-apiserver", "etcd"]
        .map(|part| plane.pid(part).unwrap())
        .into_iter()
        .chain([qemu])
    {
        signal(pid, Signal::KILL);
        until("it is dead", || !is_running(pid));
    }
    let stranger = user.start_line("sleep 600");
    let mut saved: Value = serde_json::from_slice(&fs::read(&record).unwrap()).unwrap();
    saved["pid"] = json!(stranger.pid());
    fs::write(&record, saved.to_string()).unwrap();
    user.run("list").fails(1, "run `glovebox local up`");
    user.ok("local up");
    assert_eq!(
        user.until_shown("kept", "the guest is off")["expiresAt"],
        lease["expiresAt"]
    );
    user.ok("restart kept --hard");
    assert_eq!(user.ssh("kept", "cat note"), "saved");
    assert!(is_running(stranger.pid()) && user.json("local status")["offline"] == true);

    let qemu = plane.qemu_pid("kept");
    user.ok("local down");
    assert!(!is_running(qemu));
    user.run("local status")
        .fails(1, "the plane is not running");
    assert!(user.run("doctor").stdout.contains("glovebox local up"));
}

#[test]
fn nothing_listens_without_authentication() {
    let running = || {
        ["supervisor", "controller", "etcd", "kube-apiserver"].map(|part| SHARED.pid(part).unwrap())
    };
    let [supervisor, controller, etcd, api_server] = running().map(listeners);
    assert_eq!([supervisor, controller, etcd].concat(), [] as [&str; 0]);
    assert!(
        matches!(&api_server[..], [only] if only.starts_with("0100007F:")),
        "{api_server:?}"
    );
    assert_eq!(
        SHARED
            .state()
            .join("plane")
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o700
    );

    let mut anonymous: Value =
        serde_json::from_slice(&fs::read(SHARED.user.ok("local kubeconfig").trim()).unwrap())
            .unwrap();
    anonymous["users"][0]["user"] = json!({});
    let file = SHARED.user.home.join("anonymous");
    fs::write(&file, anonymous.to_string()).unwrap();
    assert_eq!(
        Api::new(&file)
            .request("GET", "/version", Value::Null)
            .unwrap_err()
            .0,
        401
    );

    let before = running();
    let again = SHARED.user.run("local up");
    assert!(
        again.stderr.contains("guests are offline") && again.ok().starts_with("the plane is up")
    );
    assert_eq!(running(), before, "a second `up` disturbs nothing");
}

/// With QEMU, and neither Kubernetes nor a conda client, on PATH or in the cache.
fn without_programs(plane: &Plane) -> User {
    let bin = plane.user.home.join("bin");
    fs::create_dir(&bin).unwrap();
    for tool in ["qemu-system-x86_64", "qemu-img"] {
        symlink(
            plane.user.run_line(&format!("which {tool}")).ok().trim(),
            bin.join(tool),
        )
        .unwrap();
    }
    plane
        .user
        .clone()
        .with("PATH", bin)
        .with("GLOVEBOX_CACHE", plane.user.home.join("cache"))
}

/// A small file that runs the real program.
fn launcher(name: &str) -> String {
    format!("#!/bin/sh\nexec '{}' \"$@\"\n", program(name).display())
}

#[test]
fn programs_are_downloaded_and_checked_where_there_is_no_conda() {
    let sum = |bytes: &[u8]| hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes));
    let etcd = launcher("etcd");
    let api_server = launcher("kube-apiserver");
    let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(
        Vec::new(),
        flate2::Compression::fast(),
    ));
    let mut header = tar::Header::new_gnu();
    header.set_size(etcd.len() as u64);
    archive
        .append_data(
            &mut header,
            "etcd-v3.5.21-linux-amd64/etcd",
            etcd.as_bytes(),
        )
        .unwrap();
    let archive = archive.into_inner().unwrap().finish().unwrap();
    let tampered = Arc::new(AtomicBool::new(true));
    let is_tampered = tampered.clone();
    let port = serve_http(None, move |request| {
        std::future::ready(match request.uri().path() {
            "/etcd/v3.5.21/SHA256SUMS" => respond(
                200,
                format!("{}  etcd-v3.5.21-linux-amd64.tar.gz\n", sum(&archive)),
            ),
            "/etcd/v3.5.21/etcd-v3.5.21-linux-amd64.tar.gz" => respond(200, archive.clone()),
            "/k8s/v1.34.3/bin/linux/amd64/kube-apiserver.sha256" => {
                respond(200, sum(api_server.as_bytes()))
            }
            "/k8s/v1.34.3/bin/linux/amd64/kube-apiserver"
                if is_tampered.load(Ordering::Relaxed) =>
            {
                respond(200, "something else")
            }
            "/k8s/v1.34.3/bin/linux/amd64/kube-apiserver" => respond(200, api_server.clone()),
            _ => respond(404, ""),
        })
    });
    let plane = Plane::new();
    let user = without_programs(&plane)
        .with(
            "GLOVEBOX_ETCD_MIRROR",
            format!("http://127.0.0.1:{port}/etcd"),
        )
        .with(
            "GLOVEBOX_KUBERNETES_MIRROR",
            format!("http://127.0.0.1:{port}/k8s/"),
        );
    user.run("local up --offline")
        .fails(1, "kube-apiserver has the checksum");
    assert_eq!(
        fs::read_dir(user.home.join("cache/programs"))
            .unwrap()
            .count(),
        2,
        "only etcd and the lock are kept"
    );

    tampered.store(false, Ordering::Relaxed);
    let up = user.run("local up --offline");
    assert!(
        up.stderr.contains("downloading kube-apiserver\n  100%")
            && !up.stderr.contains("downloading etcd"),
        "{up:?}"
    );
    up.ok();
    let images = user.ok("image list");
    assert!(
        images
            .lines()
            .any(|line| line.starts_with("debian-13 ") && line.matches("default").count() == 2),
        "where none can be built: {images}"
    );
    user.run("image build mini")
        .fails(1, "sudo apt-get install mmdebstrap");
}

#[test]
fn programs_come_from_conda_forge_where_there_is_a_client() {
    let plane = Plane::new();
    let user = without_programs(&plane);
    let client = user.home.join("bin/conda");
    let real = program("etcd").with_file_name("");
    let script = format!(
        r#"echo "$*" >"$HOME/asked"; until [ "$1" = --prefix ]; do shift; done; /bin/mkdir "$2"; /bin/ln -s '{}' "$2/bin""#,
        real.display()
    );
    fs::write(&client, format!("#!/bin/sh\n{script}\n")).unwrap();
    fs::set_permissions(&client, fs::Permissions::from_mode(0o755)).unwrap();
    user.ok("local up --offline");
    let asked = fs::read_to_string(user.home.join("asked")).unwrap();
    assert!(
        asked.contains("--override-channels --channel conda-forge")
            && asked.ends_with(" etcd kubernetes-server=1.34.3\n"),
        "{asked}"
    );
}
