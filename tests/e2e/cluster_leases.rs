//! A lease's life on KubeVirt, against a real API server and scheduler.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::rig::api::GLOVEBOX;
use crate::rig::cluster::{Cluster, annotations_ending_at, install_crd, schemaless_crd};
use crate::rig::kubevirt::{NOT_PERMITTED, Stop};
use crate::rig::lab::{Lab, lab};
use crate::rig::relay::Relay;
use crate::rig::supply::Supply;
use crate::rig::{eventually, seconds, signal, throughout, until};

#[test]
fn a_lease_runs_warns_expires_and_leaves_only_its_record() {
    let lab = lab("life", 1, 8, json!({"lease": {"warnBefore": ["25m"]}}));
    let keys: String = (0..4)
        .map(|_| {
            lab.alice.make_key("rsa", "-t rsa -b 4096")
                + &lab.alice.run_line("rm rsa rsa.pub").ok()
                + "\n"
        })
        .collect();
    std::fs::write(
        lab.alice.home.join("four.pub"),
        format!("\u{feff}{}", keys.replace('\n', "\r\n")),
    )
    .unwrap();
    let supply = Supply::of_this_run();
    let model = supply.model().unwrap_or("h100");
    let created = lab.alice.run(&format!(
        "create --gpus 2 --model {model} --memory 64Gi --for 1h --ssh-key four.pub"
    ));
    assert!(
        created.stderr.contains(&format!(
            "on rig (https://127.0.0.1:{}), namespace life",
            lab.cluster.port
        )),
        "{created:?}"
    );
    assert!(
        created.stderr.contains("no volumes for root disks")
            && created.stdout.starts_with("alice: ready on life-1 until "),
        "{created:?}"
    );

    let status = lab.alice.status("alice");
    assert_eq!(
        seconds(&status["expiresAt"]) - seconds(&status["startedAt"]),
        3600
    );
    let template = lab.get("virtualmachines/alice").unwrap()["spec"]["template"]["spec"].take();
    assert_eq!(
        template["domain"]["resources"]["requests"],
        json!({"cpu": "16", "memory": "64Gi"})
    );
    assert_eq!(
        template["domain"]["devices"]["gpus"][1],
        supply.gpu_in_a_vm("gpu1")
    );
    assert!(
        lab.get("secrets/alice.seed").unwrap()["data"]["userdata"]
            .as_str()
            .unwrap()
            .len()
            > 4 * 700
    );
    let tolerations = lab.api.list(&lab.path("pods"))[0]["spec"]["tolerations"].take();
    assert!(
        !tolerations.to_string().contains("tolerationSeconds"),
        "{tolerations}"
    );
    let shown = lab.alice.ok("show");
    assert!(
        shown.contains("virtctl console alice -n life")
            && shown.contains("virtctl ssh dev@vmi/alice -n life"),
        "{shown}"
    );
    assert!(
        lab.alice
            .ok("logs")
            .starts_with("the console of virt-launcher-alice-")
    );
    for command in ["logs", "console", "restart"] {
        lab.bob
            .run(&format!("{command} alice"))
            .fails(1, "forbidden");
    }

    lab.move_end("alice", 20 * 60);
    until("it is warned", || lab.events("alice").len() == 3);
    let expiry = lab.move_end("alice", 3);
    let ended = lab.alice.until_phase("alice", "Ended");
    assert_eq!(ended["reason"], "Expired");
    assert!(seconds(&ended["endedAt"]) >= expiry);
    until("the Events arrive", || {
        lab.events("alice") == ["Granted", "Ready", "EndingSoon", "Expired"]
    });
    lab.alice.run("ssh").fails(255, "alice: expired at ");
    assert!(lab.alice.ok("logs").starts_with("the console of"));
    lab.bob.run("logs alice").fails(1, "forbidden");
    assert_eq!(
        lab.children(),
        [
            "secrets/alice.console",
            "roles/alice.console",
            "rolebindings/alice.console"
        ]
    );

    lab.bob
        .run("create alice")
        .fails(1, "the name alice is taken by alice@example.com");
    assert!(
        lab.alice.ok("create").contains("until"),
        "with no duration given, the end is printed"
    );
    assert_eq!(lab.alice.status("alice")["booking"]["duration"], "4h");
    lab.alice.ok("delete");
    assert_eq!((lab.children(), lab.get("sandboxes/alice")), (vec![], None));
}

#[test]
fn the_next_vm_is_made_only_after_the_last_pod_has_gone() {
    let lab = lab("linger", 1, 1, json!({"queue": {"slackPercent": 0}}));
    lab.script("a", |script| script.lingers = true);
    lab.alice.ok("create a");
    lab.alice.ok("end a --in 3s");
    lab.bob.ok("create b --no-wait");
    lab.alice.until_phase("a", "Ending");
    throughout(40, "b has no VM", || lab.get("virtualmachines/b").is_none());
    until("b is told why", || {
        lab.bob
            .ok("show b")
            .contains("an earlier guest is slow to leave node linger-1")
    });
    lab.script("a", |script| script.lingers = false);
    lab.bob.until_shown("b", "ready on");
}

#[test]
fn a_guest_that_is_silent_off_or_crashed_keeps_its_gpu_until_its_owner_restarts_it() {
    let lab = lab("keeps", 1, 1, json!({}));
    let first = lab.alice.json("create a");
    lab.bob.ok("create b --no-wait");
    let instance = || lab.get("virtualmachineinstances/a").unwrap();
    let mac = || instance()["spec"]["domain"]["devices"]["interfaces"][0]["macAddress"].take();
    let first_uid = instance()["metadata"]["uid"].take();
    let first_mac = mac();
    assert!(first_mac.is_string());

    lab.script("a", |script| script.ssh_silent = true);
    lab.alice.until_shown("a", "SSH does not answer");
    lab.alice.ok("restart a --no-wait");
    lab.alice.ok("restart a --hard --no-wait");
    lab.script("a", |script| {
        (script.ssh_silent, script.stop) = (false, Some(Stop::OutOfMemory))
    });
    lab.alice.until_shown("a", "killed for lack of memory");
    throughout(3, "it stays off, and b waits", || {
        instance()["metadata"]["uid"] == first_uid && lab.get("virtualmachines/b").is_none()
    });
    lab.alice
        .run("ssh a -- true")
        .fails(255, "`glovebox restart a` starts it");
    assert!(lab.alice.ok("logs a").starts_with("the console of"));

    assert!(
        lab.alice
            .run("restart a --no-wait")
            .stderr
            .contains("starts from a fresh one")
    );
    let again = lab.alice.until_shown("a", "ready on");
    assert_eq!(
        (mac(), &again["hostKey"], &again["expiresAt"]),
        (
            first_mac,
            &first["status"]["hostKey"],
            &first["status"]["expiresAt"]
        )
    );
    lab.script("a", |script| script.stop = Some(Stop::PowerOff));
    lab.alice.until_shown("a", "the guest has powered off");
    let owners =
        ["softreboot", "reset", "start"].map(|action| format!("alice@example.com {action}"));
    let calls = lab.script("a", |script| script.calls[1..].to_vec());
    assert_eq!(
        calls
            .into_iter()
            .filter(|call| !call.contains("portforward"))
            .collect::<Vec<_>>(),
        owners
    );

    lab.api.delete(&lab.path("virtualmachines/a"));
    lab.alice.until_shown("a", "the VM is stopped");
    assert_eq!(
        (
            lab.bob.status("b")["phase"].take(),
            lab.get("virtualmachines/b")
        ),
        (json!("Queued"), None)
    );
}

#[test]
fn a_gpu_that_kubevirt_does_not_permit_fails_with_the_entry_to_add() {
    let lab = lab("permit", 0, 0, json!({}));
    lab.add_node(1, json!({NOT_PERMITTED: "1"}));
    lab.until_pool_says("1/1");
    lab.alice.run("create").fails(1, "add {pciVendorSelector: \"10DE:27B8\", resourceName: nvidia.com/AD104GL_L4, externalResourceProvider: true}");
    assert_eq!(
        lab.alice.until_phase("alice", "Ended")["reason"],
        "StartFailed"
    );
    assert!(lab.alice.ok("gpus").contains("1/1") && lab.children().is_empty());
}

#[test]
fn somebody_elses_vm_of_the_same_name_is_left_alone() {
    let lab = lab("clash", 1, 1, json!({}));
    let spec = json!({"runStrategy": "Halted", "template": {"spec": {"domain": {"devices": {}}}}});
    lab.api.create(&lab.path("virtualmachines"), json!({"apiVersion": "kubevirt.io/v1", "kind": "VirtualMachine", "metadata": {"name": "db"}, "spec": spec}));
    lab.alice.run("create db").fails(
        1,
        "the VirtualMachine db is in the way, and is not glovebox's",
    );
    lab.alice.ok("delete db");
    assert!(
        lab.get("virtualmachines/db").unwrap()["metadata"]["deletionTimestamp"].is_null()
            && lab.children().is_empty()
    );
}

#[test]
fn a_lease_starts_and_ends_when_the_cli_is_killed_right_after_it_submits() {
    let lab = lab(
        "killed",
        1,
        1,
        json!({"lease": {"startAllowance": "16s", "keepRecord": "12s"}}),
    );
    lab.script("a", |script| script.ssh_silent = true);
    let create = lab.alice.start("create a --for 3s");
    until("it is submitted", || lab.get("sandboxes/a").is_some());
    drop(create);
    let ended = lab.alice.until_phase("a", "Ended");
    assert_eq!(
        (
            &ended["reason"],
            seconds(&ended["startedAt"]) - seconds(&ended["booking"]["from"])
        ),
        (&json!("Expired"), 16)
    );
    until("the record goes", || lab.get("sandboxes/a").is_none());
    assert!(lab.children().is_empty());
}

#[test]
fn gpus_on_a_dead_node_stay_held_and_say_why() {
    let lab = lab("dead", 1, 1, json!({}));
    lab.alice.ok("create a");
    lab.set_node_ready(1, "Unknown");
    lab.until_pool_says("not Ready");
    assert_eq!(lab.alice.status("a")["phase"], "Running");
    lab.alice.ok("delete a --no-wait");
    until("it says why", || {
        lab.alice.ok("show a").contains("node dead-1 is not Ready")
    });
    throughout(2, "it is held", || {
        lab.alice.status("a")["phase"] == "Ending"
    });
    lab.set_node_ready(1, "True");
    until("it goes", || lab.get("sandboxes/a").is_none());
}

#[test]
fn a_vm_that_is_stored_after_the_reaper_ended_its_lease_is_never_started() {
    let cluster = Cluster::start();
    let (relay, user) = Relay::start(&cluster, "slow", 0);
    let closed = relay.vm_gate.blocking_lock();
    let _controller = user.start("controller");
    let lab = cluster.lab("lab", 1, 1, json!({}));
    let writes_from_the_vm_on = || -> Vec<String> {
        let writes = relay.writes.lock().unwrap();
        writes
            .iter()
            .skip_while(|write| !write.ends_with("/virtualmachines"))
            .cloned()
            .collect()
    };
    lab.alice.ok("create late --no-wait");
    until("its VM is on its way", || {
        !writes_from_the_vm_on().is_empty()
    });

    // Somebody's finalizer keeps the record, or the garbage collector might get to the VM first.
    let path = lab.path("sandboxes/late");
    let ours = lab.api.get(&path).unwrap()["metadata"]["finalizers"][0].take();
    lab.api.patch(
        &path,
        json!({"metadata": {"finalizers": [ours, "example.com/keep"]}}),
    );
    lab.api.delete(&path);
    lab.admin.ok("reap");
    assert_eq!(lab.api.get(&path).unwrap()["status"]["phase"], "Ended");

    relay
        .writes
        .lock()
        .unwrap()
        .retain(|write| write.ends_with("/virtualmachines"));
    drop(closed);
    until("the controller has finished that step", || {
        writes_from_the_vm_on()
            .iter()
            .any(|write| write.ends_with("/sandboxes/late/status"))
    });
    let writes = writes_from_the_vm_on();
    assert!(
        !writes
            .iter()
            .any(|write| write.ends_with("/start") || write.contains("/roles")),
        "{writes:?}"
    );
    lab.admin.ok("reap");
    assert_eq!(lab.children(), [] as [&str; 0]);
}

/// One story, since it needs a cluster whose controllers it may kill.
#[test]
fn leases_outlive_their_controllers() {
    let cluster = Cluster::start();
    let mut first = cluster.controller();
    first.until_printed("leading");
    let lab = cluster.lab("lab", 1, 2, json!({}));
    let mut second = cluster.controller();
    second.until_printed("starting");
    let kept = lab.alice.json("create kept");
    lab.alice.ok("create orphan");
    let waiting = lab.bob.json("create waiting --gpus 2 --no-wait");
    assert!(!second.stderr().contains("leading"));

    // The standby takes over from a frozen leader, which then stands down.
    signal(first.pid(), Signal::STOP);
    second.until_printed("leading");
    signal(first.pid(), Signal::CONT);
    first.until_printed("lost the leader lock");
    assert_eq!(lab.bob.status("waiting"), waiting["status"]);
    lab.bob.ok("delete waiting");

    // With no controller at all, the reaper ends what is overdue and sweeps up, and touches nothing else.
    lab.alice.ok("delete orphan");
    lab.alice.ok("create orphan --gpus 0");
    lab.alice.ok("create short");
    drop(first);
    signal(second.pid(), Signal::TERM);
    second.finish().ok();
    let orphan_children = |name: &str| {
        for child in lab.children().iter().filter(|child| {
            !child.contains("instances") && !child.starts_with("pods") && child.contains(name)
        }) {
            lab.api.patch(
                &lab.path(child),
                json!({"metadata": {"ownerReferences": null}}),
            );
        }
        lab.api.patch(
            &lab.path(&format!("sandboxes/{name}")),
            json!({"metadata": {"finalizers": null}}),
        );
        lab.api.delete(&lab.path(&format!("sandboxes/{name}")));
    };
    orphan_children("orphan");
    let overdue = lab.move_end("short", -10);
    let annotations = annotations_ending_at(&lab.get("virtualmachines/orphan").unwrap(), overdue);
    lab.api.patch(
        &lab.path("virtualmachines/orphan"),
        json!({"metadata": {"annotations": annotations}}),
    );
    assert_eq!(lab.admin.ok("reap"), "lab/short: ended\n");
    assert_eq!(lab.alice.status("short")["reason"], "Expired");
    let left: Vec<_> = lab
        .children()
        .into_iter()
        .filter(|child| !child.contains("kept") && !child.ends_with("short.console"))
        .collect();
    assert_eq!(left, [] as [&str; 0]);

    // A Sandbox restored without its status adopts its VM, and a new CDI gives new sandboxes a real disk.
    let instance = || lab.get("virtualmachineinstances/kept").unwrap()["metadata"]["uid"].take();
    let before = instance();
    orphan_children("kept");
    let restored = lab.submit("kept", kept["spec"].clone()).unwrap();
    install_crd(
        lab.api,
        schemaless_crd(
            "cdi.kubevirt.io",
            "v1beta1",
            "datavolumes",
            "DataVolume",
            "Namespaced",
            json!({}),
        ),
    );
    let _third = cluster.controller();
    let adopted = eventually("it is adopted", || {
        Some(lab.alice.status("kept")).filter(|status| status["pod"].is_string())
    });
    assert_eq!(
        (&adopted["expiresAt"], &adopted["hostKey"], instance()),
        (
            &kept["status"]["expiresAt"],
            &kept["status"]["hostKey"],
            before
        )
    );
    assert_eq!(
        lab.get("virtualmachines/kept").unwrap()["metadata"]["ownerReferences"][0]["uid"],
        restored["metadata"]["uid"]
    );

    until("CDI is noticed", || {
        lab.api
            .get(&format!("{GLOVEBOX}/sandboxpools/lab"))
            .unwrap()
            .to_string()
            .contains("no default storage class")
    });
    let class =
        json!({"metadata": {"name": "fast"}, "provisioner": "kubernetes.io/no-provisioner"});
    lab.api
        .create("/apis/storage.k8s.io/v1/storageclasses", class);
    lab.edit_pool(json!({"storage": {"className": "fast"}}));
    until("CDI is used", || {
        lab.api
            .get(&format!("{GLOVEBOX}/sandboxpools/lab"))
            .unwrap()["status"]["persistentRoot"]
            == true
    });
    assert!(
        !lab.alice
            .run("create sized --disk 200G --no-workspace")
            .stderr
            .contains("no volumes")
    );
    let volume = lab.data_volume_of("sized")["spec"].take();
    assert_eq!(
        (
            &volume["storage"]["resources"]["requests"]["storage"],
            &volume["storage"]["storageClassName"]
        ),
        (&json!("200Gi"), &json!("fast"))
    );
    assert_eq!(
        volume["source"]["registry"]["url"],
        "docker://quay.io/containerdisks/ubuntu:24.04"
    );

    if Supply::of_this_run() == Supply::DevicePlugin {
        follows_the_operators_default_mode(&lab);
    }
}

/// On Cozystack passthrough is the operator's default, and nodes have no label.
fn follows_the_operators_default_mode(lab: &Lab) {
    lab.api.patch(
        &lab.node_path(1),
        json!({"metadata": {"labels": {"nvidia.com/gpu.workload.config": null}}}),
    );
    lab.until_pool_says("0 of 0 nodes");
    install_crd(
        lab.api,
        schemaless_crd(
            "nvidia.com",
            "v1",
            "clusterpolicies",
            "ClusterPolicy",
            "Cluster",
            json!({}),
        ),
    );
    let spec = json!({"sandboxWorkloads": {"enabled": true, "defaultWorkload": "vm-passthrough"}});
    lab.api.create("/apis/nvidia.com/v1/clusterpolicies", json!({"apiVersion": "nvidia.com/v1", "kind": "ClusterPolicy", "metadata": {"name": "p"}, "spec": spec}));
    lab.until_pool_says("1 of 1 node");
    assert_eq!(lab.alice.status("kept")["phase"], Value::from("Running"));
}
