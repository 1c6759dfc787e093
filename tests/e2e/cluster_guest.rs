//! A real guest, booted from the Secret that the controller rendered, and reached through the API server.

use std::fs;
use std::time::Duration;

use serde_json::json;

use crate::rig::kubevirt::Stop;
use crate::rig::lab::lab;
use crate::rig::server::impatient_proxy;
use crate::rig::until;

#[test]
fn ssh_and_the_console_work_through_kubevirts_subresources() {
    let lab = lab("real", 1, 8, json!({}));
    lab.script("dev", |script| (script.real, script.refusals) = (true, 3));
    lab.alice.make_key(".ssh/work", "-t ed25519");
    let kubeconfig = lab.alice.home.join("kubeconfig");
    let proxy = impatient_proxy(lab.cluster.port, Duration::from_secs(20));
    fs::write(
        &kubeconfig,
        fs::read_to_string(&kubeconfig)
            .unwrap()
            .replace(&format!(":{}", lab.cluster.port), &format!(":{proxy}")),
    )
    .unwrap();
    // The stand-in has no GPU to pass through, and the check notices.
    lab.alice
        .run("create dev --driver none")
        .fails(1, "0 of 1 GPU on the bus");
    let identity = "hostname; cat /sys/class/net/eth0/address";
    let before = lab.alice.ssh("dev", identity);
    assert!(before.starts_with("dev\n02:"), "{before}");
    assert_eq!(
        lab.alice
            .ssh("dev", "head -c 3000000 /dev/zero | tr '\\0' x")
            .len(),
        3_000_000
    );
    lab.bob.run("ssh dev -- true").fails(255, "forbidden");

    // The owner adds a key by hand and then shares: all three work, and only the shared one is taken away.
    let by_hand = lab.alice.make_key("by-hand", "-t ed25519");
    lab.alice
        .ssh("dev", &format!("echo {by_hand} >>.ssh/authorized_keys"));
    lab.bob.make_key(".ssh/id_ed25519", "-t ed25519");
    lab.alice.ok(&format!(
        "share bob@example.com --ssh-key {}/.ssh/id_ed25519.pub",
        lab.bob.home.display()
    ));
    until("bob is let in", || {
        lab.bob.run("ssh dev -- true").code == Some(0)
    });
    // Plain ssh through a port forward of his own, as with virtctl, which nothing of ours can close.
    let guest_port = lab.script("dev", |script| script.guest.as_ref().unwrap().ssh_port);
    let direct = format!(
        "ssh -F /dev/null -o StrictHostKeyChecking=no -o UserKnownHostsFile=hosts -i .ssh/id_ed25519 -p {guest_port} dev@127.0.0.1"
    );
    let stay = "'echo logged in; cat'";
    let mut owners = lab.alice.start(&format!("ssh dev -- {stay}"));
    let mut bobs = [
        lab.bob.start(&format!("ssh dev -- {stay}")),
        lab.bob.start_line(&format!("{direct} {stay}")),
    ];
    bobs.iter_mut()
        .chain([&mut owners])
        .for_each(|session| session.until_printed("logged in"));
    let mut bobs_console = lab.bob.start("console dev");
    bobs_console.until_printed("on the console");
    lab.alice.ok("share bob@example.com --remove");
    bobs_console
        .finish_by_itself()
        .fails(1, "no longer shared with you");
    for session in bobs {
        assert_eq!(session.finish_by_itself().code, Some(255));
    }
    owners.type_in("still here\n");
    assert_eq!(owners.finish().ok(), "logged in\nstill here\n");
    let keys = lab.alice.ssh("dev", "cat .ssh/authorized_keys");
    assert!(
        keys.lines().count() == 2 && keys.ends_with(&by_hand),
        "{keys}"
    );
    lab.bob.run("ssh dev -- true").fails(255, "forbidden");
    lab.alice.ok(&format!(
        "share bob@example.com --ssh-key {}/.ssh/id_ed25519.pub",
        lab.bob.home.display()
    ));
    lab.alice.ok("ssh-config");
    fs::rename(
        lab.alice.home.join(".ssh/work"),
        lab.alice.home.join("hidden"),
    )
    .unwrap();
    lab.alice
        .run_line("ssh -F .ssh/config -i by-hand dev.glovebox true")
        .ok();
    fs::rename(
        lab.alice.home.join("hidden"),
        lab.alice.home.join(".ssh/work"),
    )
    .unwrap();

    // Both stay open while silent for longer than the proxy allows.
    let mut console = lab.alice.start("console dev");
    console.until_printed("on the console");
    assert_eq!(lab.alice.ssh("dev", "sleep 25; echo awake"), "awake");
    console.type_in("echo $((6 * 7))-$USER\n");
    console.until_printed("42-dev");
    console.type_in("\x1d");
    console.finish_by_itself().ok();
    assert!(lab.alice.ok("logs dev").contains("42-dev"));

    lab.script("dev", |script| script.stop = Some(Stop::PowerOff));
    lab.alice.until_shown("dev", "powered off");
    lab.alice.ok("restart dev");
    assert_eq!(
        lab.alice.ssh("dev", identity),
        before,
        "the same address, and a host key that still passes"
    );
    assert_eq!(
        lab.bob.ssh("dev", "whoami"),
        "dev",
        "a fresh root disk has the shared key too"
    );

    // An editor has a bare PATH and no KUBECONFIG, and the current context may be another by then.
    fs::write(
        &kubeconfig,
        fs::read_to_string(&kubeconfig)
            .unwrap()
            .replace(r#""current-context":"rig""#, r#""current-context":"other""#),
    )
    .unwrap();
    assert_eq!(
        lab.alice
            .run_line("env -i /usr/bin/ssh -F .ssh/config dev.glovebox whoami")
            .ok(),
        "dev\n"
    );
    lab.alice
        .run("list")
        .fails(1, "the kubeconfig has no context other");
    lab.alice.ok("delete dev --context rig");
}
