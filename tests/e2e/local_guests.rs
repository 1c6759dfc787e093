//! Real guests on the one-machine plane.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use crate::rig::api::GLOVEBOX;
use crate::rig::cli;
use crate::rig::local::{GRACE, SHARED, is_running};
use crate::rig::{now, signal, until};

const BOOT_ID: &str = "cat /proc/sys/kernel/random/boot_id";

#[test]
fn a_debian_guest_takes_its_user_and_keys_from_cloud_init_and_boots_a_kernel_once() {
    let user = &SHARED.user;
    // As Notepad saves it, and with settings that would lock its owner out if they won.
    let own = "#cloud-config\r\nusers: [{name: colleague}]\r\nssh_keys: {}\r\nruncmd: ['id colleague >/own # {{ $(it) }}']\r\n";
    let archive = format!(
        "\u{feff}Content-Type: multipart/mixed; boundary=b\r\nMIME-Version: 1.0\r\n\r\n\
         --b\r\nContent-Type: text/cloud-config\r\n\r\n{own}\r\n\
         --b\r\nContent-Type: text/x-shellscript\r\n\r\n#!/bin/sh\r\necho 'it\rran' >/script\r\n--b--\r\n"
    );
    fs::write(user.home.join("own.yaml"), archive).unwrap();
    let created =
        user.run("create debian --image debian --memory 1Gi --disk 6Gi --user-data own.yaml");
    assert!(
        created.stderr.contains("ok    cloud-init") && created.stderr.contains("ok    workspace"),
        "{created:?}"
    );
    created.ok();
    let seen = user.ssh(
        "debian",
        "cat /script /own /proc/sys/kernel/perf_event_paranoid; stat -c %d . /workspace | uniq | wc -l",
    );
    assert!(
        seen.starts_with("it\rran") && seen.contains("(colleague)") && seen.ends_with("\n-1\n1"),
        "{seen}"
    );
    let report = user.ssh("debian", "cloud-init status --wait --long; sudo id -u; df --output=size -BG /; ls /sys/firmware/efi/runtime /boot/grub/grub.cfg");
    for expected in [
        "extended_status: done",
        "DataSourceNoCloud",
        "errors: []",
        "\n0\n",
        " 6G",
    ] {
        assert!(report.contains(expected), "no {expected:?} in {report}");
    }
    assert_eq!(
        user.ssh(
            "debian",
            "grep -c -E '^CONFIG_(DRM|I2C)=' /boot/config-$(uname -r)"
        ),
        "2"
    );
    let sshd = user.ssh("debian", "sudo sshd -G; sudo journalctl -u ssh");
    assert!(
        sshd.contains("passwordauthentication no") && !sshd.contains("Stopping"),
        "{sshd}"
    );
    let mut console = user.start("console debian");
    until("the console has a prompt", || {
        console.type_in("echo $((6 * 7))-$USER\n");
        std::thread::sleep(std::time::Duration::from_secs(1));
        console.stdout().contains("42-dev")
    });
    drop(console);

    let release = user.ssh("debian", "uname -r");
    let booted = user.ok(&format!("kernel boot guest:/boot/vmlinuz-{release} --in debian --kernel-arg tried=once --boot-timeout 30m"));
    assert!(
        booted.starts_with(&format!("debian: runs {release} until its next boot")),
        "{booted}"
    );
    assert!(
        user.ssh("debian", "cat /proc/cmdline")
            .contains(" tried=once")
    );
    user.ok("delete debian");
}

#[test]
fn only_its_owner_gets_in_and_it_gets_nowhere() {
    let user = &SHARED.user;
    user.make_key("dev-key", "-t ecdsa");
    user.ok("create dev --no-workspace --ssh-key dev-key.pub");
    let first_boot = user.ssh("dev", BOOT_ID);
    assert_ne!(
        first_boot,
        fs::read_to_string("/proc/sys/kernel/random/boot_id")
            .unwrap()
            .trim()
    );
    assert_eq!(
        user.run("ssh dev -- 'sudo sh -c \"exit 42\"'").code,
        Some(42)
    );

    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    user.ssh(
        "dev",
        &format!(
            "! nc -w 2 10.0.2.2 {} </dev/null",
            listener.local_addr().unwrap().port()
        ),
    );
    assert!(
        listener.accept().is_err(),
        "an offline guest reached the host"
    );
    let booked =
        user.run("create tooled --with kernel-dev --at 'tomorrow 9am' --no-wait --no-workspace");
    assert!(
        booked.stderr.contains("warning: guests are offline"),
        "{booked:?}"
    );
    user.ok("delete tooled");

    // Plain ssh and a wrong key, under a config that would lead elsewhere.
    let config = user.home.join(".ssh/config");
    fs::write(&config, "Host *\n  User bob\n  Port 2222\n").unwrap();
    user.ok("ssh-config");
    let settings = user.run_line("ssh -F .ssh/config -G dev.glovebox").ok();
    assert!(
        settings.contains("\nuser dev\n") && settings.contains("\nproxycommand /usr/bin/env "),
        "{settings}"
    );
    fs::rename(user.home.join("dev-key"), user.home.join("hidden")).unwrap();
    user.make_key("wrong", "-t ed25519");
    user.run_line("ssh -F .ssh/config -i wrong dev.glovebox true")
        .fails(255, "Permission denied (publickey");
    fs::rename(user.home.join("hidden"), user.home.join("dev-key")).unwrap();

    // The terminal is as it was after a signal, on the console and at a prompt for a passphrase.
    user.run_line("ssh-keygen -q -p -N secret -f dev-key").ok();
    for (command, prompt) in [
        ("console dev", "on the console"),
        ("run --in dev -- true", "passphrase"),
    ] {
        let start = format!(
            "sh -c \"echo \\$\\$ >pid; exec {} {command}\"",
            cli::GLOVEBOX
        );
        let script = format!("stty -g >before; {start}; sleep 2; stty -g >after");
        let mut terminal = user.start_line(&format!("script -qec '{script}' /dev/null"));
        terminal.until_printed(prompt);
        std::thread::sleep(std::time::Duration::from_secs(1));
        signal(
            fs::read_to_string(user.home.join("pid"))
                .unwrap()
                .trim()
                .parse()
                .unwrap(),
            Signal::TERM,
        );
        terminal.finish_by_itself().ok();
        assert_eq!(
            fs::read(user.home.join("before")).unwrap(),
            fs::read(user.home.join("after")).unwrap()
        );
    }
    user.run_line("ssh-keygen -q -p -P secret -N '' -f dev-key")
        .ok();

    // The console serves with sshd dead, takes one client, and gives the terminal back.
    user.ssh("dev", "sudo kill $(cat /run/sshd.pid)");
    let script = format!(
        "stty -g >before; {} console dev; stty -g >after",
        cli::GLOVEBOX
    );
    let mut terminal = user.start_line(&format!("script -qec '{script}' /dev/null"));
    terminal.until_printed("on the console");
    user.run("console dev").fails(1, "is open elsewhere");
    terminal.type_in("echo $((6 * 7))-$USER\r");
    terminal.until_printed("42-dev");
    terminal.type_in("\x1d");
    terminal.finish_by_itself().ok();
    assert_eq!(
        fs::read(user.home.join("before")).unwrap(),
        fs::read(user.home.join("after")).unwrap()
    );
    user.until_shown("dev", "SSH does not answer");

    // The same name again has another host key, which is pinned afresh; any other is refused.
    let old_key = user.status("dev")["hostKey"].take();
    let old_dir = SHARED.guest_dir("dev");
    user.ok("delete dev");
    assert!(!old_dir.exists());
    assert_ne!(
        user.json("create dev --no-workspace --ssh-key dev-key.pub")["status"]["hostKey"],
        old_key
    );
    user.run_line("scp -F .ssh/config dev-key.pub dev.glovebox:copied")
        .ok();
    assert!(user.ssh("dev", "cat copied").starts_with("ecdsa-"));
    SHARED.api().patch(
        &format!("{GLOVEBOX}/namespaces/sandboxes/sandboxes/dev/status"),
        json!({"status": {"hostKey": old_key}}),
    );
    user.run("ssh dev -- true")
        .fails(255, "Host key verification failed");
    user.ok("delete dev");
}

#[test]
fn a_guest_that_panics_or_powers_off_keeps_its_lease_disk_and_identity() {
    let user = &SHARED.user;
    let lease = user.json("create lab")["status"].take();
    let identity = "cat note /sys/class/net/eth0/address";
    let before = user.ssh("lab", &format!("echo kept >note; sync; {identity}"));

    user.ssh(
        "lab",
        "sudo sh -c '(sleep 1; echo c >/proc/sysrq-trigger) >/dev/null 2>&1 &'",
    );
    user.until_shown("lab", "panicked");
    assert!(
        user.ok("logs lab").contains("Kernel panic")
            && user.ok("list").contains("Running (Panicked)")
    );
    user.ok("restart lab --hard");
    let second_boot = user.ssh("lab", BOOT_ID);
    user.ok("restart lab");
    assert_ne!(user.ssh("lab", BOOT_ID), second_boot);

    let follower = user.start("logs lab --follow");
    user.run("ssh lab -- sudo poweroff");
    assert!(follower.finish().ok().contains("Power down"));
    user.until_shown("lab", "the guest is off");
    let refused = user
        .run("ssh lab -- true")
        .fails(255, "`glovebox restart lab` starts it");
    assert_eq!(refused.stderr.lines().count(), 2, "{refused:?}");
    user.ok("restart lab");
    assert_eq!(user.ssh("lab", identity), before);
    assert_eq!(
        (
            user.status("lab")["hostKey"].take(),
            user.status("lab")["expiresAt"].take()
        ),
        (lease["hostKey"].clone(), lease["expiresAt"].clone())
    );
    user.ok("delete lab");
}

#[test]
#[ignore = "boots guests for minutes: `make test-guests`"]
fn a_flooded_console_stays_small_and_keeps_the_boot_and_the_first_oops() {
    let user = &SHARED.user;
    user.ok("create flood --no-workspace");
    let log = SHARED.guest_dir("flood").join("console.log");
    // An emulated serial port would take a minute over this much, so most of it is added as QEMU adds it.
    let flood = || {
        let mut file = fs::File::options().append(true).open(&log).unwrap();
        std::io::Write::write_all(&mut file, "noise\n".repeat(1_000_000).as_bytes()).unwrap();
        until("it is cut", || log.metadata().unwrap().len() < 4 << 20);
    };
    let print = |line: &str| user.ssh("flood", &format!("echo '{line}' | sudo tee /dev/console"));
    flood();
    print("BUG: the first fault");
    flood();
    print("the last words");
    until("QEMU goes on writing", || {
        user.ok("logs flood").contains("the last words")
    });
    let kept = user.ok("logs flood");
    assert!(
        kept.contains("Linux version")
            && kept.contains("BUG: the first fault")
            && kept.len() < 4 << 20
    );
    user.ok("delete flood");
}

#[test]
fn a_hung_guest_is_warned_and_then_gone_on_time() {
    let user = &SHARED.user;
    user.ok("create hung --no-workspace --for 1h");
    let qemu = SHARED.qemu_pid("hung");
    let dir = SHARED.guest_dir("hung");
    let mut console = user.start("console hung");
    let mut session = user.start("ssh hung -- 'echo in; sleep 600'");
    session.until_printed("in\n");
    console.until_printed("on the console");
    signal(qemu, Signal::STOP);
    SHARED.move_end("hung", 20 * 60);
    session.until_printed("hung ends at");
    console.until_printed("hung ends at");

    let expiry = SHARED.move_end("hung", 2);
    until("QEMU is gone", || !is_running(qemu));
    assert!(
        (expiry + GRACE..=expiry + GRACE + 30).contains(&now()),
        "gone {} s after the end",
        now() - expiry
    );
    for (open, code) in [(session, 255), (console, 1)] {
        open.finish_by_itself()
            .fails(code, "error: hung: expired at");
    }
    user.until_phase("hung", "Ended");
    assert!(!dir.exists() && user.ok("logs hung").contains("dev@hung"));
    user.run("ssh hung -- true").fails(255, "hung: expired at");
}

#[test]
#[ignore = "boots guests for minutes: `make test-guests`"]
fn an_image_can_be_a_file_or_a_url_and_one_that_never_boots_keeps_its_console() {
    let plane = crate::rig::local::Plane::up();
    let user = plane
        .user
        .clone()
        .with("GLOVEBOX_CACHE", plane.user.home.join("cache"));
    user.ok("local down");
    user.ok("local up");
    let pool = format!("{GLOVEBOX}/sandboxpools/default");
    plane.api().patch(
        &pool,
        json!({"spec": {"lease": {"startAllowance": "15s", "shutdownGrace": "1s"}}}),
    );
    user.run_line("qemu-img create -f qcow2 'blank, too.qcow2' 1G")
        .ok();
    let silent = user
        .run("create file --image 'blank, too.qcow2'")
        .fails(1, "but not ready: ");
    assert!(silent.stderr.contains("SSH does not answer"), "{silent:?}");
    until("the firmware speaks", || {
        user.ok("logs file").contains("BdsDxe")
    });
    user.ok("delete file");

    // For kubectl's users it is the controller that downloads.
    let disk = fs::read(user.home.join("blank, too.qcow2")).unwrap();
    let port = crate::rig::server::serve_http(None, move |request| {
        let body = if request.uri() == "/disk" {
            disk.clone()
        } else {
            b"<html>".into()
        };
        std::future::ready(crate::rig::server::respond(200, body))
    });
    let apply = |name: &str, port: u16| {
        let spec =
            json!({"owner": "tester", "image": {"url": format!("http://127.0.0.1:{port}/{name}")}});
        let sandbox = json!({"apiVersion": "glovebox.dev/v1alpha1", "kind": "Sandbox", "metadata": {"name": name}, "spec": spec});
        plane.api().create(
            &format!("{GLOVEBOX}/namespaces/sandboxes/sandboxes"),
            sandbox,
        );
    };
    apply("disk", port);
    apply("page", port);
    user.until_shown("page", "is not a qcow2 or raw disk image");
    user.until_shown("disk", "SSH does not answer");

    plane
        .api()
        .patch(&pool, json!({"spec": {"lease": {"startAllowance": "30m"}}}));
    apply(
        "stalled",
        crate::rig::server::serve_http(None, |_| std::future::pending()),
    );
    user.until_shown("stalled", "fetching the image");
    user.run("logs stalled")
        .fails(1, "has not been started yet");
}

#[test]
fn verify_passes_every_step_that_needs_no_gpu() {
    let plane = crate::rig::local::Plane::up();
    let said = plane.user.ok("verify --local");
    assert!(
        said.contains("skip  gpus")
            && said.ends_with("14 of 15 steps passed, 1 could not be tried\n"),
        "{said}"
    );
    let left = |dir: &str| fs::read_dir(plane.state().join(dir)).unwrap().count();
    assert_eq!([left("guests"), left("workspaces")], [0, 0]);
}
