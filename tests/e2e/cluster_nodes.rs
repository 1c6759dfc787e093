//! Hand-over, quarantine, recycling, conversion and doctor, on fake nodes.

use serde_json::{Value, json};

use crate::rig::api::GLOVEBOX;
use crate::rig::cluster::{Cluster, annotations_ending_at};
use crate::rig::lab::{Lab, lab};
use crate::rig::operator::{self, NAMESPACE, Operator, PLUGIN, VALIDATOR};
use crate::rig::{eventually, now, seconds, throughout, until};

fn record(lab: &Lab, number: usize) -> String {
    format!("{GLOVEBOX}/gpunodes/{}-{number}", lab.name)
}

/// What the agent of a node with two GPUs would write, having seen every request so far.
fn report(lab: &Lab, number: usize, first_gpu: Value, boot: &str) {
    let old = eventually("it has a GPUNode", || lab.api.get(&record(lab, number)));
    let gpu = |address| json!({"address": address, "name": "H100", "driver": "vfio-pci", "responds": true, "inUse": false});
    let mut devices = [gpu("0000:01:00.0"), gpu("0000:02:00.0")];
    devices[0]
        .as_object_mut()
        .unwrap()
        .extend(first_gpu.as_object().unwrap().clone());
    let status = json!({"devices": devices, "bootId": boot, "reportedAt": jiff::Timestamp::from_second(now()).unwrap(), "checksDone": old["status"]["checksRequested"].as_u64().unwrap_or(0)});
    lab.api.patch(
        &(record(lab, number) + "/status"),
        json!({"status": status}),
    );
}

fn until_checked(lab: &Lab, sandbox: &str) {
    until("a check is asked for", || {
        lab.alice.status(sandbox)["handOver"].is_object()
    });
}

#[test]
fn a_launcher_that_was_deleted_by_force_is_no_clean_hand_over() {
    let lab = lab("forced", 1, 2, json!({}));
    report(&lab, 1, json!({"inUse": true}), "one");
    lab.script("a", |script| script.lingers = true);
    lab.alice.ok("create a --for 2s --no-wait");
    let pod = lab.alice.until_phase("a", "Ending")["pod"].take();
    lab.api
        .request(
            "DELETE",
            &lab.path(&format!("pods/{}", pod.as_str().unwrap())),
            json!({"gracePeriodSeconds": 0}),
        )
        .unwrap();
    until_checked(&lab, "a");
    report(&lab, 1, json!({"inUse": true}), "one");
    until("it says why", || {
        lab.alice.ok("show a").contains("still has 1 GPU open")
    });
    // One GPU is free by count, but the kubelet might pick the other.
    lab.bob.ok("create b --no-wait");
    throughout(3, "b has no VM", || lab.get("virtualmachines/b").is_none());
    report(&lab, 1, json!({}), "one");
    lab.bob.until_phase("b", "Running");
}

#[test]
fn a_guest_that_is_restored_before_its_sandbox_runs_out_its_time_and_its_gpus_are_checked() {
    let lab = lab("restored", 1, 2, json!({}));
    lab.alice.ok("create early --gpus 2");
    let vm = || lab.get("virtualmachines/early");
    let mut backup = eventually("its VM knows the end", || {
        vm().filter(|vm| {
            vm["metadata"]["annotations"]
                .to_string()
                .contains("startedAt")
        })
    });
    lab.alice.ok("delete early");
    report(&lab, 1, json!({}), "one");
    let expiry = now() + 40;
    let annotations = annotations_ending_at(&backup, expiry);
    let saved = backup["metadata"].take();
    backup["metadata"] =
        json!({"name": "early", "labels": saved["labels"], "annotations": annotations});
    lab.api.create(&lab.path("virtualmachines"), backup);
    lab.api.patch(
        &lab.path("virtualmachines/early/status"),
        json!({"status": {"stateChangeRequests": [{"action": "Start"}]}}),
    );

    lab.until_pool_says("0/2");
    lab.bob
        .run("create early")
        .fails(1, "a guest of alice@example.com runs under this name");
    assert!(seconds(&lab.bob.json("create next --no-wait")["status"]["promisedStart"]) >= expiry);
    lab.admin.ok("reap");
    until("it is ended", || {
        vm().is_none_or(|vm| vm["metadata"]["deletionTimestamp"].is_string())
    });
    assert!(now() >= expiry);
    until("a check is asked for", || {
        lab.api.get(&record(&lab, 1)).unwrap()["status"]["checksRequested"] == 1
    });
    assert_eq!(lab.bob.status("next")["phase"], "Queued");
    report(&lab, 1, json!({}), "one");
    lab.bob.until_phase("next", "Running");
}

#[test]
fn a_gpu_that_is_dead_after_a_lease_quarantines_its_node_and_only_the_waiting_move() {
    let lab = lab("wedged", 2, 2, json!({}));
    report(&lab, 1, json!({}), "one");
    for arguments in ["stays", "breaks --for 10m", "elsewhere --gpus 2 --for 1h"] {
        lab.alice.ok(&format!("create {arguments}"));
    }
    assert_eq!(
        lab.bob.json("create waits --no-wait")["status"]["booking"]["node"],
        "wedged-1"
    );
    lab.alice.ok("delete breaks --no-wait");
    until_checked(&lab, "breaks");
    report(&lab, 1, json!({"responds": false}), "one");
    until("the waiting one is rebooked", || {
        lab.bob.status("waits")["booking"]["node"] == "wedged-2"
    });
    assert!(
        lab.bob
            .ok("show waits")
            .contains("node wedged-1 is unavailable (quarantined)")
            && lab.get("virtualmachines/waits").is_none()
    );
    until("it is listed", || {
        lab.admin
            .ok("node list")
            .contains("0000:01:00.0 (H100) does not answer")
    });
    let shown = lab.admin.ok("node show wedged-1");
    let row = |address: &str| {
        shown
            .lines()
            .find(|line| line.starts_with(address))
            .unwrap()
    };
    assert!(
        row("0000:01:00.0").contains("no answer")
            && row("0000:02:00.0").ends_with("0 corrected, 0 not"),
        "{shown}"
    );
    assert_eq!(lab.alice.status("stays")["phase"], "Running");
    until("the administrator is told", || {
        !lab.api
            .list(
                "/api/v1/events?fieldSelector=reason=NodeQuarantined,involvedObject.name=wedged-1",
            )
            .is_empty()
    });

    assert!(
        lab.admin
            .ok("node restore wedged-1")
            .starts_with("wedged-1: Ready")
    );
    assert_eq!(
        lab.bob.until_phase("waits", "Running")["booking"]["node"],
        "wedged-1"
    );
    assert!(
        lab.admin
            .ok("node quarantine wedged-2 --reason 'fan noise'")
            .contains("1 lease")
    );
    lab.admin
        .run("node quarantine nowhere")
        .fails(1, "no pool has a node nowhere");
    lab.alice
        .run("node quarantine wedged-1")
        .fails(1, "forbidden");
}

#[test]
fn starts_that_the_node_fails_quarantine_it_and_a_users_own_failures_never_do() {
    let lab = lab("starts", 1, 2, json!({}));
    eventually("it has a GPUNode", || lab.api.get(&record(&lab, 1)));
    for (reason, is_the_nodes) in [("Error", false), ("UnexpectedAdmissionError", true)] {
        for attempt in 0..3 {
            assert!(lab.api.get(&record(&lab, 1)).unwrap()["spec"]["quarantine"].is_null());
            let name = format!("box-{is_the_nodes}-{attempt}");
            lab.script(&name, |script| script.pod_fails = Some(reason));
            lab.alice
                .run(&format!("create {name}"))
                .fails(1, "failed to start");
        }
    }
    lab.until_pool_says("quarantined");
    assert!(
        lab.admin
            .ok("node list")
            .contains("3 starts in a row have failed there")
    );
}

#[test]
fn recycling_waits_for_leases_runs_the_job_once_and_wants_a_new_boot_and_a_good_report() {
    let lab = lab("recycle", 1, 2, json!({}));
    lab.admin
        .run("node recycle recycle-1")
        .fails(1, "has no Job to recycle it with");
    let batch = "/apis/batch/v1/namespaces/recycle";
    let pod =
        json!({"restartPolicy": "Never", "containers": [{"name": "reboot", "image": "reboot"}]});
    lab.api.create(&format!("{batch}/cronjobs"), json!({"metadata": {"name": "reboot"}, "spec": {"schedule": "@yearly", "suspend": true, "jobTemplate": {"spec": {"template": {"spec": pod}}}}}));
    lab.edit_pool(
        json!({"recycle": {"namespace": "recycle", "cronJob": "reboot", "onNode": true}}),
    );
    let boot = |id: &str| {
        lab.api.patch(
            &(lab.node_path(1) + "/status"),
            json!({"status": {"nodeInfo": {"bootID": id}}}),
        )
    };
    boot("one");
    report(&lab, 1, json!({}), "one");
    lab.alice.ok("create a --gpus 0");
    until("the plan has the lease", || {
        lab.admin
            .ok("node recycle recycle-1 --dry-run")
            .contains("2. wait for 1 lease")
    });

    let mut recycling = lab.admin.start("node recycle recycle-1");
    recycling.until_printed("waiting for 1 lease to end, by ");
    assert_eq!(
        lab.bob.json("create b --no-wait")["status"]["reason"],
        "NoCapacity"
    );
    let jobs = || lab.api.list(&format!("{batch}/jobs"));
    assert!(jobs().is_empty());
    lab.alice.ok("delete a");
    recycling.until_printed("running the Job");
    let [job] = &jobs()[..] else { panic!() };
    let pod = &job["spec"]["template"]["spec"];
    assert!(
        pod["nodeName"] == "recycle-1"
            && pod["containers"][0]["env"][0] == json!({"name": "NODE_NAME", "value": "recycle-1"})
    );
    boot("two");
    recycling.until_printed("waiting for its agent's report");
    assert_eq!(lab.bob.status("b")["phase"], "Queued");
    report(&lab, 1, json!({}), "two");
    assert_eq!(recycling.finish().ok(), "recycle-1: Ready\n");
    lab.bob.until_phase("b", "Running");

    // One that is called off must not reboot the node under the next lease.
    lab.bob.ok("delete b --no-wait");
    until_checked(&lab, "b");
    report(&lab, 1, json!({}), "two");
    lab.admin.ok("node recycle recycle-1 --no-wait");
    let is_live = |pod: &Value| pod["metadata"]["deletionTimestamp"].is_null();
    let pod = eventually("a Job has a pod", || {
        lab.api.list(&lab.path("pods")).into_iter().find(is_live)
    });
    let mut restoring = lab.admin.start("node restore recycle-1");
    restoring.until_printed("stopping the Job");
    lab.alice.ok("create c --no-wait");
    throughout(2, "c waits while the Job's pod is there", || {
        lab.alice.status("c")["phase"] == "Queued"
    });
    let pod = lab.path(&format!(
        "pods/{}",
        pod["metadata"]["name"].as_str().unwrap()
    ));
    lab.api
        .request("DELETE", &pod, json!({"gracePeriodSeconds": 0}))
        .unwrap();
    assert!(restoring.finish().ok().starts_with("recycle-1: Ready") && jobs().is_empty());
    lab.alice.until_phase("c", "Running");
}

#[test]
fn a_node_is_converted_in_order_and_back_with_the_controller_killed_at_each_step() {
    let cluster = Cluster::start();
    operator::install_policy(&cluster.admin);
    let mut controller = cluster.controller();
    let lab = cluster.lab("convert", 0, 0, json!({}));
    let api = &cluster.admin;
    lab.add_node(
        1,
        json!({"nvidia.com/gpu": "8", "nvidia.com/mig-1g.10gb": "7"}),
    );
    let set_labels =
        |labels: Value| api.patch(&lab.node_path(1), json!({"metadata": {"labels": labels}}));
    let before = set_labels(json!({
        "nvidia.com/gpu.workload.config": null, "nvidia.com/gpu.present": "true",
        "nvidia.com/gpu.deploy.dra-driver": "true", "nvidia.com/gpu.deploy.dra-validator": "true",
    }));
    let claims = format!("/apis/resource.k8s.io/v1/namespaces/{NAMESPACE}/resourceclaims");
    api.create(&claims, json!({"metadata": {"name": "gpu"}, "spec": {"devices": {"requests": [{"name": "g", "exactly": {"deviceClassName": "gpu.nvidia.com"}}]}}}));
    let result =
        json!({"request": "g", "driver": "gpu.nvidia.com", "pool": "p", "device": "gpu-0"});
    api.patch(
        &format!("{claims}/gpu/status"),
        json!({"status": {"allocation": {"devices": {"results": [result]}}}}),
    );
    let pods = format!("/api/v1/namespaces/{NAMESPACE}/pods");
    for (name, resource, has_claim) in [
        ("plain", "nvidia.com/gpu", false),
        ("sliced", "nvidia.com/mig-1g.10gb", false),
        ("shared", "nvidia.com/gpumem", false),
        ("claimant", "cpu", true),
        (VALIDATOR, "cpu", true),
        (PLUGIN, "cpu", false),
        ("bystander", "cpu", false),
    ] {
        let labels =
            json!({"app": name, "holder": (resource != "cpu" || has_claim).then_some("yes")});
        let labels: Value = labels
            .as_object()
            .unwrap()
            .clone()
            .into_iter()
            .filter(|(_, value)| !value.is_null())
            .collect();
        let container =
            json!({"name": "c", "image": "c", "resources": {"limits": {resource: "1"}}});
        let claims = has_claim.then(|| json!([{"name": "g", "resourceClaimName": "gpu"}]));
        api.create(&pods, json!({"metadata": {"name": name, "labels": labels}, "spec": {"nodeName": "convert-1", "containers": [container], "resourceClaims": claims}}));
    }
    let budgets = format!("/apis/policy/v1/namespaces/{NAMESPACE}/poddisruptionbudgets");
    api.create(&budgets, json!({"metadata": {"name": "keep"}, "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "plain"}}}}));
    let _operator = Operator::start(api.clone(), "convert-1");

    set_labels(json!({"nvidia.com/gpu.deploy.driver": "pre-installed"}));
    lab.admin
        .run("node add convert-1")
        .fails(1, "installed on the host");
    set_labels(json!({"nvidia.com/gpu.deploy.driver": null}));
    let plan = lab.admin.ok("node add convert-1 --dry-run");
    let order = [
        "taint it",
        "claimant (DRA claim)",
        "sliced (MIG)",
        VALIDATOR,
        PLUGIN,
        "label it",
    ]
    .map(|step| plan.find(step).expect(&plan));
    assert!(
        order.is_sorted() && !plan.contains("bystander") && api.get(&record(&lab, 1)).is_none(),
        "{plan}"
    );

    // Each time that the node's record says something new.
    let mut steps = Vec::new();
    let mut kill_until = |phase: &str| {
        eventually(phase, || {
            let status = api.get(&record(&lab, 1))?["status"].take();
            if steps.last() != Some(&status["message"]) {
                steps.push(status["message"].clone());
                crate::rig::signal(controller.pid(), rustix::process::Signal::KILL);
                api.request(
                    "DELETE",
                    "/apis/coordination.k8s.io/v1/namespaces/default/leases/glovebox-controller",
                    Value::Null,
                )
                .ok();
                controller = cluster.controller();
            }
            (status["phase"] == phase || status["message"].as_str()?.contains(phase)).then_some(())
        })
    };
    let adding = lab.admin.start("node add convert-1");
    kill_until("a PodDisruptionBudget holds gpu-operator/plain");
    api.delete(&format!("{budgets}/keep"));
    kill_until("Ready");
    assert!(adding.finish().ok().starts_with("convert-1: Ready"));
    assert_eq!(
        api.list(&pods)
            .iter()
            .map(|pod| &pod["metadata"]["name"])
            .collect::<Vec<_>>(),
        ["bystander"]
    );
    lab.until_pool_says("8/8");
    lab.alice.ok("create last");

    let doctor: Value =
        serde_json::from_str(&lab.admin.run("doctor -o json").fails(1, "checks").stdout).unwrap();
    let outcome = |check: &str| {
        &doctor["findings"]
            .as_array()
            .unwrap()
            .iter()
            .find(|finding| finding["check"] == check)
            .unwrap()["outcome"]
    };
    assert_eq!(
        [
            "operator",
            "controller",
            "vfio-binding",
            "update-strategy",
            "reaper"
        ]
        .map(outcome),
        ["pass", "pass", "pass", "warn", "fail"]
    );
    assert!(lab.alice.ok("doctor").contains("you may not list nodes"));

    let removing = lab.admin.start("node remove convert-1");
    kill_until("waiting for 1 lease to end");
    lab.alice.ok("delete last");
    kill_until("Container");
    removing.finish().ok();
    let after = api.get(&lab.node_path(1)).unwrap();
    assert_eq!(
        (&after["metadata"]["labels"], &after["spec"]["taints"]),
        (&before["metadata"]["labels"], &Value::Null)
    );
    assert!(steps.len() >= 8, "{steps:#?}");
}
