//! What needs none of the stand-in's tricks, and so can run against a real cluster too: `make test-cluster`.

use serde_json::{Value, json};

use crate::rig::site::Site;
use crate::rig::{seconds, until};

#[test]
fn verify_passes_and_its_report_has_no_key() {
    let site = Site::new("verify");
    let verified = site
        .user
        .json(&format!("verify {} --report report.json", site.flags));
    for step in verified["findings"].as_array().unwrap() {
        let depends_on_the_cluster =
            ["workspace", "gpus", "extended"].contains(&step["check"].as_str().unwrap());
        assert!(
            step["outcome"] == "pass" || step["outcome"] == "skip" && depends_on_the_cluster,
            "{step}"
        );
        assert!(step["seconds"].is_number(), "{step}");
    }
    let text = std::fs::read_to_string(site.user.home.join("report.json")).unwrap();
    let report: Value = serde_json::from_str(&text).unwrap();
    assert!(
        report["versions"]["kubernetes"].is_string() && report["doctor"][0]["check"] == "pools",
        "{text}"
    );
    assert!(
        text.contains("\"Granted\"") && !text.contains("ssh-ed25519"),
        "{text}"
    );
}

#[test]
#[ignore = "boots guests for minutes: `make test-guests`"]
fn a_guest_comes_back_from_a_panic_and_from_a_poweroff() {
    let site = Site::new("crash");
    let user = &site.user;
    let name = &site.sandbox;
    let created = site.create("--for 1h");

    user.ssh(name, "echo kept >note; sync");
    site.run_soon("echo 0 >/proc/sys/kernel/panic; echo c >/proc/sysrq-trigger");
    user.until_shown(name, "sysrq triggered crash");
    user.ok(&format!("restart {name}"));
    assert_eq!(user.ssh(name, "cat note"), "kept");

    site.run_soon("poweroff");
    user.until_shown(name, "the guest has powered off");
    user.ok(&format!("restart {name}"));
    let survives = if created["status"]["booking"]["persistentRoot"] == true {
        "kept"
    } else {
        ""
    };
    assert_eq!(user.ssh(name, "cat note; true"), survives);
    let status = user.status(name);
    for field in ["hostKey", "expiresAt", "leaseId"] {
        assert_eq!(status[field], created["status"][field]);
    }
}

#[test]
#[ignore = "boots guests for minutes: `make test-guests`"]
fn a_guest_is_seen_idle_and_busy_and_is_unknown_when_it_babbles_or_panics() {
    let site = Site::new("activity");
    let user = &site.user;
    let name = &site.sandbox;
    let created = site.create("--for 1h");
    // The pool may be somebody's own, so only this lease gets a quick rule.
    let rule = json!({"after": "20s", "action": "Notify"});
    site.api.patch(
        &format!("{}/{name}/status", site.sandboxes_path()),
        json!({"status": {"booking": {"idle": rule}}}),
    );
    user.ok(&format!("extend {name} --by 1m"));
    let mut silent = user.start(&format!("ssh {name} -- 'echo in; sleep 3000'"));
    silent.until_printed("in\n");
    user.until_activity(name, "Idle");
    let end = seconds(&created["status"]["expiresAt"]) + 60;
    assert_eq!(user.ssh(name, "cat /run/glovebox/ends-at"), end.to_string());

    site.run_soon("while :; do :; done");
    user.until_activity(name, "Busy");
    let endpoint = "/run/glovebox/answer.sh";
    site.run_soon(&format!(
        "mv {endpoint} /run/; echo cat /dev/urandom >{endpoint}"
    ));
    user.until_activity(name, "Unknown");
    site.run_soon(&format!("mv /run/answer.sh {endpoint}"));
    user.until_activity(name, "Busy");

    site.run_soon("echo 0 >/proc/sys/kernel/panic; echo c >/proc/sysrq-trigger");
    user.until_activity(name, "Unknown");
    assert_eq!(user.status(name)["phase"], "Running");
}

#[test]
fn everything_works_with_plain_kubectl() {
    let site = Site::new("plain");
    let user = &site.user;
    let name = &site.sandbox;
    let submit = |name: &str, spec: Value| {
        let sandbox = json!({"apiVersion": "glovebox.dev/v1alpha1", "kind": "Sandbox", "metadata": {"name": name}, "spec": spec});
        site.api.request("POST", &site.sandboxes_path(), sandbox)
    };
    let owner = "oidc:Ünï#1@example.com";
    for (spec, complaint) in [
        (
            json!({"owner": owner, "lease": {"duration": "2d junk"}}),
            "spec.lease.duration",
        ),
        (json!({"owner": owner, "memory": "64"}), "spec.memory"),
        (
            json!({"owner": owner, "sshKeys": ["ssh-ed25519 AAAA\nssh-ed25519 BBBB"]}),
            "spec.sshKeys[0]",
        ),
        (
            json!({"owner": owner, "image": {"name": "a", "reference": "b"}}),
            "set exactly one of",
        ),
        (
            json!({"owner": owner, "lease": {"notBefore": "9999-12-31T23:59:59Z"}}),
            "spec.lease.notBefore",
        ),
        (json!({}), "spec.owner"),
    ] {
        let (code, message) = submit(name, spec).unwrap_err();
        assert!(code == 422 && message.contains(complaint), "{message}");
    }
    assert!(
        submit("a.b", json!({"owner": owner}))
            .unwrap_err()
            .1
            .contains("the name becomes a host name")
    );
    submit(name, json!({"owner": owner, "gpus": {"count": 64}})).unwrap();
    assert_eq!(user.until_phase(name, "Ended")["reason"], "Refused");
    user.ok(&format!("delete {name}"));

    submit(
        name,
        json!({"owner": owner, "cpus": 1, "lease": {"duration": "10m"}}),
    )
    .unwrap();
    let running = user.until_phase(name, "Running");
    let bindings = format!(
        "/apis/rbac.authorization.k8s.io/v1/namespaces/{}/rolebindings",
        site.namespace
    );
    let binding = || site.api.get(&format!("{bindings}/{name}.access"));
    assert_eq!(binding().unwrap()["subjects"][0]["name"], owner);
    let path = format!("{}/{name}", site.sandboxes_path());
    for edit in [
        json!({"cpus": 4}),
        json!({"cpus": null}),
        json!({"owner": "bob"}),
        json!({"lease": {"notBefore": "2030-01-01T00:00:00Z"}}),
    ] {
        assert_eq!(
            site.api
                .request("PATCH", &path, json!({"spec": edit}))
                .unwrap_err()
                .0,
            422
        );
    }
    site.api
        .patch(&path, json!({"spec": {"lease": {"duration": "11m"}}}));
    until("it is extended", || {
        seconds(&user.status(name)["expiresAt"]) == seconds(&running["startedAt"]) + 660
    });
    site.api
        .request("DELETE", &path, json!({"propagationPolicy": "Orphan"}))
        .unwrap();
    until("it goes", || site.api.get(&path).is_none());
    let vm = format!(
        "/apis/kubevirt.io/v1/namespaces/{}/virtualmachines/{name}",
        site.namespace
    );
    assert_eq!((binding(), site.api.get(&vm)), (None, None));
}
