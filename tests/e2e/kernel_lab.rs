//! The kernel and driver lab on a guest with GRUB. Each boot costs a minute or two, so one test has them all.

use std::fs;

use crate::rig::local::Plane;
use crate::rig::{cache, until};

#[test]
#[ignore = "boots Debian nine times: `make test-kernel`"]
fn a_kernel_boots_a_broken_one_falls_back_and_a_crash_keeps_the_files() {
    let plane = Plane::up();
    let lab = cache().join("test-programs/lab");
    let user = &plane.user;
    std::os::unix::fs::symlink(&lab, user.home.join("lab")).unwrap();
    let second = fs::read_to_string(lab.join("release"))
        .unwrap()
        .trim()
        .to_owned();
    user.ok("create --image debian --memory 1Gi --disk 6Gi --kernel-arg 'norandmaps always=$1'");
    let first = user.ssh("tester", "echo kept | sudo tee /note >/dev/null; uname -r");
    assert_ne!(first, second);

    // Without its modules it cannot find its disk.
    let failed = user
        .run("kernel boot lab/tree/arch/x86/boot/bzImage")
        .fails(1, &format!("is back on {first}"));
    assert!(
        failed.stderr.contains("  | [") && failed.stderr.contains("Unable to mount root fs"),
        "{failed:?}"
    );
    assert!(
        user.ok("logs --previous")
            .contains("Unable to mount root fs")
    );
    let events = || {
        plane
            .api()
            .list("/api/v1/namespaces/sandboxes/events?fieldSelector=reason=Panicked")
    };
    assert!(events().len() <= 1);

    let booted =
        user.ok(r#"kernel boot lab/kernel.deb --boot-timeout 15m --kernel-arg 'once="a b"'"#);
    assert!(
        booted.starts_with(&format!("tester: runs {second} until its next boot")),
        "{booted}"
    );
    let seen = user.ssh(
        "tester",
        "uname -r; cat /proc/cmdline; ls /boot/glovebox /var/lib/glovebox",
    );
    assert!(
        seen.starts_with(&second)
            && seen.contains(" always=$1 ")
            && seen.contains(r#" "once=a b" "#)
            && !seen.contains("upload"),
        "{seen}"
    );

    user.ssh(
        "tester",
        "echo options probe answer=42 | sudo tee /etc/modprobe.d/probe.conf",
    );
    assert_eq!(
        user.ok("driver load lab/probe.ko"),
        "tester: loaded probe 1.0\n"
    );
    assert_eq!(
        user.ssh(
            "tester",
            "cat /sys/module/probe/parameters/answer; sudo sed -i s/42/0/ /etc/modprobe.d/probe.conf"
        ),
        "42"
    );
    let refused = user
        .run("driver load lab/probe.ko")
        .fails(1, "probe: the answer is 0");
    assert!(refused.stderr.contains("unloading probe"), "{refused:?}");

    // It booted only once, although it is newer or as new.
    let crash = || {
        user.ssh(
            "tester",
            "sync; sudo sh -c '(sleep 1; echo c >/proc/sysrq-trigger) >/dev/null 2>&1 &'",
        );
        user.until_shown("tester", "sysrq triggered crash");
        assert!(user.ok("list").contains("Running (Panicked)"));
        user.ok("restart --hard");
    };
    user.ssh(
        "tester",
        "sudo sed -i s/=0/=13/ /etc/modprobe.d/probe.conf; sync",
    );
    user.run("driver load lab/probe.ko")
        .fails(1, "probe: unlucky")
        .fails(1, "probe.c:12");
    assert!(user.ok("logs --crash").contains("probe.c:12"));
    user.ok("restart");
    until("the panic has an Event", || !events().is_empty());
    assert_eq!(
        user.ssh("tester", "uname -r; cat /note"),
        format!("{first}\nkept")
    );

    let kept = user.run("kernel boot lab/tree --keep --boot-timeout 15m");
    assert!(
        kept.stderr
            .contains(&format!("removing the earlier upload {second}"))
            && kept.ok().contains("from now on")
    );
    crash();
    assert_eq!(
        user.ssh(
            "tester",
            "uname -r; ls /boot/vmlinuz-*; ls /boot/glovebox | wc -l"
        ),
        format!("{second}\n/boot/vmlinuz-{first}\n1")
    );
    user.ok("check");

    // One step of a bisection.
    let step = format!(
        "run --in tester --kernel guest:/boot/vmlinuz-{first} --boot-timeout 15m -- 'uname -r; exit 3'"
    );
    assert_eq!(
        user.run(&step)
            .fails(3, &format!("runs {first}"))
            .stdout
            .trim(),
        first
    );

    let hurried =
        format!("kernel boot guest:/boot/vmlinuz-{first} --boot-timeout 1s --no-fallback");
    assert!(
        user.run(&hurried)
            .fails(1, "SSH has not answered in 1s")
            .stderr
            .contains("left as it is")
    );
}

#[test]
#[ignore = "builds NVIDIA's modules: `make test-driver`"]
fn a_driver_that_was_baked_in_has_its_options_and_is_not_installed_again() {
    let plane = Plane::up();
    let user = &plane.user;
    let disk = user.ok("image build debian --driver 550 --with kernel-dev");
    let created = user.run(&format!("create --image {} --memory 1Gi --disk 8Gi --driver 550 --with kernel-dev --module-option NVreg_EnableMSI=0", disk.trim()));
    assert!(!created.stderr.contains("installing") && created.ok().contains("ready"));
    let seen = user.ssh("tester", "sudo modprobe -c | grep -E '^(options (nvidia|nouveau)|blacklist nouveau)'; sudo modinfo -F version nvidia-current-open; which perf bpftrace gcc");
    for expected in [
        "options nvidia_current_open NVreg_RestrictProfilingToAdminUsers=0 NVreg_EnableMSI=0",
        "blacklist nouveau",
        "\n550.",
        "/bpftrace",
    ] {
        assert!(seen.contains(expected), "no {expected:?} in {seen}");
    }
}
