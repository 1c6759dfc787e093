//! What real guests report of their use, and what they are told of their leases.

use serde_json::json;

use crate::rig::api::GLOVEBOX;
use crate::rig::cli::{self, User};
use crate::rig::local::Plane;
use crate::rig::{seconds, until};

fn plane_with_a_quick_idle_rule() -> Plane {
    let plane = Plane::up();
    let spec = json!({"idle": {"after": "20s"}, "lease": {"shutdownGrace": "60s"}});
    plane.api().patch(
        &format!("{GLOVEBOX}/sandboxpools/default"),
        json!({"spec": spec}),
    );
    plane
}

fn install(user: &User, sandbox: &str, path: &str, script: &str) {
    let text = shlex::try_quote(script).unwrap();
    user.ssh(
        sandbox,
        &format!(
            "sudo mkdir -p $(dirname {path}) && printf '#!/bin/sh\\n%s\\n' {text} | sudo tee {path} && sudo chmod +x {path}"
        ),
    );
}

fn knows_its_lease_and_ends_in_order(options: &str) {
    let plane = plane_with_a_quick_idle_rule();
    let user = &plane.user;
    user.ok(&format!("create job --for 2h {options}"));
    user.ok("extend job --by 1h");
    let end = seconds(&user.status("job")["expiresAt"]);
    until("it knows its end", || {
        user.ssh("job", "cat /run/glovebox/ends-at; true") == end.to_string()
    });
    user.ssh("job", "sudo chmod a+w /dev/kmsg");
    install(
        user,
        "job",
        "$HOME/.config/glovebox/before-end.d/save",
        "echo \"hook ran as $(id -un)\"",
    );
    install(
        user,
        "job",
        "/usr/local/bin/train",
        "trap 'sleep 3; echo \"<2>$1 checkpoint saved\" >/dev/kmsg; exit' TERM; while :; do sleep 1000 & wait; done",
    );

    install(user, "job", "/usr/local/bin/wrapper", "train wrapped; exit");
    let log_in = || {
        user.start_line(&format!(
            "script -qec '{} ssh job' /dev/null",
            cli::GLOVEBOX
        ))
    };
    let mut wrapped = log_in();
    wrapped.until_printed("dev@job");
    wrapped.type_in("exec wrapper\r");

    let mut terminal = log_in();
    terminal.until_printed("job ends in ");
    terminal.until_printed("/workspace and your home are kept");
    terminal.type_in("train plain\r");
    user.until_activity("job", "Idle");
    terminal.until_printed("glovebox: job is idle.");
    until("typing is use", || {
        terminal.type_in("\x1afg\r");
        std::thread::sleep(std::time::Duration::from_secs(2));
        user.status("job")["activity"]["state"] == "Busy"
    });

    user.run("ssh job -- glovebox keep --for soon")
        .fails(2, "is not a length of time");
    user.ssh("job", "glovebox keep --for 1h30m");
    until("the controller hears of that", || {
        user.ok("show job").contains("Kept until")
    });

    plane.move_end("job", 4 * 60);
    terminal.until_printed("asks for more.");
    let mut console = user.start("logs job --follow");
    console.until_printed("hook ran as dev");
    plane.move_end("job", 0);
    user.until_phase("job", "Ended");
    let console = console.finish().stdout;
    for job in ["plain", "wrapped"] {
        assert!(
            console.contains(&format!("{job} checkpoint saved")),
            "{console}"
        );
    }
    let usage = user.json("usage --by lease")["items"].take();
    assert_eq!(usage.as_array().unwrap().len(), 1, "{usage}");
}

#[test]
fn mini_knows_its_lease_and_ends_in_order() {
    knows_its_lease_and_ends_in_order("");
}

#[test]
#[ignore = "boots guests for minutes: `make test-guests`"]
fn debian_knows_its_lease_and_ends_in_order() {
    knows_its_lease_and_ends_in_order("--image debian --memory 1Gi --disk 6Gi");
}

#[test]
#[ignore = "boots guests for minutes: `make test-guests`"]
fn a_gpu_is_read_only_while_a_program_holds_it_and_no_profiler_runs() {
    let plane = plane_with_a_quick_idle_rule();
    let user = &plane.user;
    user.ok("create gpu --no-workspace");
    let in_guest = |script: &str| user.ssh("gpu", script);
    in_guest("touch -d tomorrow from-an-archive");
    install(
        user,
        "gpu",
        "/usr/bin/nvidia-smi",
        "id -u >>/run/calls; cat /run/reading",
    );
    install(user, "gpu", "/usr/bin/ncu", "sleep 1000; exit");
    in_guest(
        "sudo sh -c 'mount -t tmpfs none /sys/module && mkdir /sys/module/nvidia && echo live >/sys/module/nvidia/initstate \
         && touch /dev/nvidia0 /run/calls /run/reading && chmod a+rw /run/calls /run/reading'",
    );
    user.until_activity("gpu", "Idle");
    assert_eq!(in_guest("cat /run/calls"), "");

    in_guest("printf '0\\n97\\n' >/run/reading; sleep 1000 </dev/nvidia0 >/dev/null 2>&1 &");
    until("it has been read twice", || {
        std::thread::sleep(std::time::Duration::from_secs(10));
        in_guest("cat /run/calls").starts_with("65534\n65534")
    });
    user.until_activity("gpu", "Busy");
    in_guest("printf '0\\n[N/A]\\n' >/run/reading");
    user.until_activity("gpu", "Unknown");
    in_guest("printf '0\\n0\\n' >/run/reading");
    user.until_activity("gpu", "Idle");

    in_guest("echo going | sudo tee /sys/module/nvidia/initstate");
    user.until_activity("gpu", "Unknown");
    in_guest("echo live | sudo tee /sys/module/nvidia/initstate; ncu >/dev/null 2>&1 &");
    user.until_activity("gpu", "Busy");
    let calls = in_guest("sleep 5; cat /run/calls");
    assert_eq!(in_guest("sleep 30; cat /run/calls"), calls);
    assert_eq!(user.status("gpu")["activity"]["state"], "Busy");
}
