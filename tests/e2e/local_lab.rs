//! Workspaces, one-shot runs and images, with real guests on the one-machine plane.

use std::fs;
use std::os::unix::fs::{FileExt, PermissionsExt};

use rustix::process::Signal;

use crate::rig::cli::{GLOVEBOX, User};
use crate::rig::local::{Plane, SHARED};
use crate::rig::registry::Registry;
use crate::rig::{eventually, free_port, guest, signal, until};

/// With a home of their own, since these tests leave files in it.
fn user(name: &str) -> User {
    let home = SHARED.user.home.join(name);
    fs::create_dir_all(&home).unwrap();
    User {
        home: home.clone(),
        ..SHARED.user.clone()
    }
    .with("HOME", home)
}

fn write_script(user: &User, path: &str, script: &str) {
    let path = user.home.join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, format!("#!/bin/sh\n{script}\n")).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

#[test]
fn a_workspace_outlives_a_hard_kill_grows_and_is_never_formatted_twice() {
    let user = user("work");
    user.ok("create work");
    user.ok("ssh-config");
    // rsync and a forwarded port, as an editor would use them.
    fs::write(user.home.join("data"), "from here").unwrap();
    user.run_line("rsync -e 'ssh -F .ssh/config' data work.glovebox:/workspace/")
        .ok();
    let port = free_port();
    let _forward = user.start_line(&format!(
        "ssh -F .ssh/config -N -L {port}:localhost:22 work.glovebox"
    ));
    let mut greeting = [0; 4];
    let mut stream = eventually("the port opens", || {
        std::net::TcpStream::connect(("127.0.0.1", port)).ok()
    });
    std::io::Read::read_exact(&mut stream, &mut greeting).unwrap();
    assert_eq!(&greeting, b"SSH-");
    user.ssh("work", "echo in the home >note; echo 'ssh-ed25519 AAAA shared-by-glovebox' >>.ssh/authorized_keys; chmod 777 .; sync");
    signal(SHARED.qemu_pid("work"), Signal::KILL);
    user.ok("delete work");
    until("it is unused", || {
        user.ok("workspace list").contains("unused for")
    });

    // An editor shows no stderr, so the warning goes to the desktop.
    write_script(&user, "bin/notify-send", "echo \"$@\" >>\"$HOME/desktop\"");
    user.ok("create again --workspace work --workspace-size 2Gi --for 1h");
    let editor = user
        .clone()
        .with("PATH", format!("{}/bin:/usr/bin", user.home.display()));
    let mut session = editor.start("ssh again -- 'cat /workspace/data note; grep -c shared-by .ssh/authorized_keys; echo last words >last; df -BG --output=size .; sleep 999'");
    session.until_printed("2G");
    SHARED.move_end("again", 20 * 60);
    until("the desktop is warned", || {
        user.home.join("desktop").exists()
    });
    SHARED.move_end("again", 0);
    assert_eq!(
        session
            .finish_by_itself()
            .fails(255, "expired")
            .stdout
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" "),
        "from herein the home 0 1G-blocks 2G"
    );
    assert!(
        fs::read_to_string(user.home.join("desktop"))
            .unwrap()
            .contains("again ends at")
    );
    user.until_phase("again", "Ended");

    let disk = SHARED.state().join("workspaces/sandboxes.work.img");
    fs::File::options()
        .write(true)
        .open(&disk)
        .unwrap()
        .write_all_at(&[0; 4096], 0)
        .unwrap();
    user.run("create damaged --workspace work")
        .fails(1, "the workspace is NOT mounted");
    let refused = user
        .run("ssh damaged -- sudo touch /workspace/lost")
        .fails(1, "Read-only file system");
    assert!(
        refused.stderr.contains("try sudo e2fsck -b 32768 /dev/vdc"),
        "{refused:?}"
    );
    let mend = "sudo e2fsck -y -b 32768 /dev/vdc >/dev/null 2>&1; sudo mount /dev/vdc /mnt && cat /mnt/home/last";
    assert_eq!(user.ssh("damaged", mend), "last words");
    user.ok("delete damaged");

    user.run("workspace delete work").fails(1, "add --yes");
    let mut terminal = user.start_line(&format!(
        "script -qec '{GLOVEBOX} workspace delete work' /dev/null"
    ));
    terminal.until_printed("[y/N]");
    terminal.type_in("y\n");
    assert!(terminal.finish_by_itself().ok().contains("is deleted") && !disk.exists());
}

#[test]
fn a_run_copies_streams_fetches_and_leaves_nothing_even_when_interrupted() {
    let user = user("once");
    write_script(
        &user,
        "test/run.sh",
        "mkdir out; echo \"$1\" | sudo tee out/result; exit 3",
    );
    let ran = user.run("run --copy ./test --output out --output absent --kernel-arg lab.mark=1 -- ./test/run.sh '$(a b)'").fails(3, "left no absent");
    assert!(
        ran.stdout == "$(a b)\n" && ran.stderr.contains("lab.mark=1"),
        "{ran:?}"
    );
    assert_eq!(
        fs::read_to_string(user.home.join("out/result")).unwrap(),
        "$(a b)\n"
    );

    write_script(
        &user,
        "crash.sh",
        "mkdir partial; echo so far >partial/result; sync\nsudo sh -c 'echo the culprit >/dev/kmsg; echo c >/proc/sysrq-trigger'",
    );
    let crashed = user.run("run --copy crash.sh --output partial -- ./crash.sh");
    let crashed = crashed
        .fails(1, "the culprit")
        .fails(1, "Call Trace:")
        .fails(1, "</TASK>");
    assert_eq!(
        fs::read_to_string(user.home.join("partial/result")).unwrap(),
        "so far\n"
    );
    let saved = crashed
        .stderr
        .lines()
        .find_map(|line| line.split_once("console is saved in "))
        .unwrap()
        .1;
    let console = String::from_utf8_lossy(&fs::read(saved).unwrap()).into_owned();
    assert!(console.contains("Linux version") && console.contains("</TASK>"));

    let mut waiting = user.start("run -- sleep 600");
    waiting.until_printed("booting");
    signal(waiting.pid(), Signal::INT);
    assert_eq!(waiting.finish().code, Some(130));
    // Under `nohup`, a shell in between would keep the hang-up to itself.
    let mut terminal = user.start_line(&format!(
        "script -qec 'exec {GLOVEBOX} run -- sleep 600' /dev/null"
    ));
    terminal.until_printed("booting");
    drop(terminal);
    until("nothing is left", || {
        !user.ok("list").contains("run-") && !user.ok("workspace list").contains("run-")
    });
    for (arguments, saying) in [
        ("--copy absent", "cannot read absent"),
        ("--kernel ./test", "run make there first"),
        ("--driver 580", "cannot take a GPU driver"),
        ("--in ghost", "no sandbox ghost"),
    ] {
        user.run(&format!("run {arguments} -- true"))
            .fails(255, saying);
    }
}

#[test]
#[ignore = "boots guests for minutes: `make test-guests`"]
fn git_bisect_finds_the_commit_that_panics_with_one_lease() {
    let user = user("bisect");
    user.ok("create bisect --no-workspace");
    let git = |arguments: &str| {
        user.run_line(&format!(
            "git -c user.name=t -c user.email=t@example.com {arguments}"
        ))
        .ok()
    };
    git("init -q");
    for number in 1..=4 {
        let fault = if number >= 3 {
            "echo c | sudo tee /proc/sysrq-trigger"
        } else {
            "true"
        };
        write_script(&user, "test.sh", &format!("# {number}\n{fault}"));
        git("add test.sh");
        git(&format!("commit -qm change-{number}"));
    }
    git("bisect start HEAD HEAD~3");
    let found = git(&format!(
        "bisect run {GLOVEBOX} run --in bisect --copy test.sh -- ./test.sh"
    ));
    assert!(
        found
            .split("is the first bad commit")
            .nth(1)
            .is_some_and(|commit| commit.contains("change-3")),
        "{found}"
    );
    let mut interrupted = user.start("run --in bisect -- 'echo begun; sleep 777'");
    interrupted.until_printed("begun");
    signal(interrupted.pid(), Signal::INT);
    assert_eq!(interrupted.finish().code, Some(130));
    assert_eq!(
        user.ssh(
            "bisect",
            "ls /var/tmp; grep -ls '77[7]' /proc/[0-9]*/cmdline; true"
        ),
        ""
    );

    fs::write(user.home.join("junk.ko"), "junk").unwrap();
    user.run("driver load junk.ko --in bisect")
        .fails(1, "junk.ko is not a kernel module");
    user.run(&format!(
        "kernel boot {} --in bisect",
        guest::mini(&user).join("kernel").display()
    ))
    .fails(1, "does not boot through GRUB");
    user.ok("delete bisect");
}

#[test]
#[ignore = "boots guests for minutes: `make test-guests`"]
fn a_disk_and_a_kernel_go_through_a_real_registry_and_boot() {
    let plane = Plane::up();
    let user = &plane.user;
    let image = guest::mini(&plane.user);
    let registry = Registry::start(&user.home, true);
    let push =
        |source: &str, name: &str| format!("image push {source} {}/{name}", registry.address);
    user.run(&push("mini", "disk:1"))
        .fails(1, "run `docker login 127.0.0.1:");
    registry.log_in(user);
    let disk = user.ok(&push("mini", "disk:1"));
    assert!(
        disk.starts_with(&format!("{}/disk@sha256:", registry.address)),
        "{disk}"
    );
    let kernel = format!("{0}/kernel --initrd {0}/initrd", image.display());
    user.ok(&push(&kernel, "kernel:1"));
    user.ok(&push(&format!("{}/kernel", image.display()), "bare:1"));
    let requests = fs::read_to_string(user.home.join("docker-registry.log")).unwrap();
    assert!(
        requests.contains("PUT /v2/disk/blobs/") && !requests.contains("PATCH"),
        "some refuse chunks"
    );
    let blobs = format!(
        "sh -c 'for blob in $(find {}/registry -name data -size +1M); do tar -tvzf $blob; done'",
        user.home.display()
    );
    let listed = user.run_line(&blobs).ok();
    assert!(
        ["disk/disk.img", "boot/vmlinuz", "boot/initrd.img"]
            .iter()
            .all(|path| listed.contains(path))
            && listed.lines().all(|line| line.contains(" 107/107 ")),
        "{listed}"
    );

    user.run(&format!("create --image {}/kernel:1", registry.address))
        .fails(1, "has no disk in /disk/");
    user.ok(&format!(
        "create --no-workspace --image {} --kernel {}/kernel:1 --kernel-arg mine=1",
        disk.trim(),
        registry.address
    ));
    assert!(user.ssh("tester", "cat /proc/cmdline").contains(" mine=1"));
    // With no initramfs it has no driver for its disk, and panics before any device could tell of that.
    user.run(&format!("run --kernel {}/bare:1 -- true", registry.address))
        .fails(125, "Unable to mount root fs");
    user.run(&format!(
        "run --kernel {}/bare:1 --kernel-arg rootwait --boot-timeout 2s -- true",
        registry.address
    ))
    .fails(125, "SSH has not answered in 2s");
    let hardware = || fs::read_to_string(plane.guest_dir("tester").join("hardware.json")).unwrap();
    let before = hardware();
    let bare = serde_json::json!({"spec": {"kernel": {"reference": format!("{}/bare:1", registry.address)}}});
    plane.api().patch(
        &format!(
            "{}/namespaces/sandboxes/sandboxes/tester",
            crate::rig::api::GLOVEBOX
        ),
        bare,
    );
    until("it has the new kernel", || hardware() != before);
    user.run("restart tester --hard")
        .fails(1, "Unable to mount root fs");
}
