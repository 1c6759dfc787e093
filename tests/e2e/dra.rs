//! A pool with DRA, whose claims the real scheduler allocates and the real controller manager takes back.

use serde_json::{Value, json};

use crate::rig::api::GLOVEBOX;
use crate::rig::kubevirt::Stop;
use crate::rig::lab::{Lab, lab_with};
use crate::rig::supply::{DEVICE_CLASS, DRA, Supply, address};
use crate::rig::{eventually, now, until};

/// The devices that Kubernetes has given the claim with this label.
fn allocated(lab: &Lab, label: &str) -> Vec<String> {
    let claims = lab.api.list(&format!(
        "{}?labelSelector={label}",
        lab.path("resourceclaims")
    ));
    let results = claims
        .iter()
        .filter_map(|claim| claim["status"]["allocation"]["devices"]["results"].as_array());
    results
        .flatten()
        .map(|result| result["device"].as_str().unwrap().into())
        .collect()
}

fn devices_of(lab: &Lab, sandbox: &str) -> Vec<String> {
    allocated(lab, &format!("glovebox.dev/sandbox={sandbox}"))
}

fn cards(numbers: &[u32]) -> Value {
    numbers.iter().map(|&card| address(card)).collect()
}

#[test]
fn a_restarted_guest_has_the_same_cards_and_anothers_claim_is_foreign() {
    let lab = lab_with(Supply::Dra, "pinned", 8, json!({}));
    let (alice, bob) = (&lab.alice, &lab.bob);
    lab.until_pool_says("8/8");
    let cards_of = |created: Value| created["status"]["booking"]["cards"].clone();
    assert_eq!(cards_of(bob.json("create first")), cards(&[0]));
    assert_eq!(cards_of(alice.json("create pair --gpus 2")), cards(&[2, 3]));
    assert_eq!(devices_of(&lab, "pair"), ["gpu-vfio-2", "gpu-vfio-3"]);
    assert!(alice.ok("show pair").contains("0000:03:00.0, 0000:04:00.0"));
    bob.ok("delete first");

    // With its pod gone, the scheduler would give it the first two that are free, and give its own to anybody.
    lab.script("pair", |script| script.stop = Some(Stop::PowerOff));
    until("Kubernetes has taken its cards back", || {
        devices_of(&lab, "pair").is_empty()
    });
    assert_eq!(
        cards_of(bob.json("create rival --gpus 6")),
        cards(&[0, 1, 4, 5, 6, 7])
    );
    assert_eq!(
        alice.json("create late --no-wait")["status"]["phase"],
        "Queued"
    );
    alice.ok("delete late");
    bob.ok("delete rival");
    alice.ok("restart pair --no-wait");
    until("it has cards again", || {
        !devices_of(&lab, "pair").is_empty()
    });
    assert_eq!(devices_of(&lab, "pair"), ["gpu-vfio-2", "gpu-vfio-3"]);

    let request = json!({"name": "gpu", "exactly": {"deviceClassName": DEVICE_CLASS}});
    let metadata = json!({"name": "outsider", "labels": {"whose": "outsider"}});
    lab.api.create(
        &lab.path("resourceclaims"),
        json!({"metadata": metadata, "spec": {"devices": {"requests": [request]}}}),
    );
    let spec = json!({
        "nodeSelector": {"lab": "pinned"},
        "resourceClaims": [{"name": "gpu", "resourceClaimName": "outsider"}],
        "containers": [{"name": "c", "image": "c"}],
    });
    lab.api.create(
        &lab.path("pods"),
        json!({"metadata": metadata, "spec": spec}),
    );
    lab.until_pool_says("5/8");
    assert_eq!(allocated(&lab, "whose=outsider"), ["gpu-vfio-0"]);
    assert_eq!(
        cards_of(bob.json("create rest --gpus 5")),
        cards(&[1, 4, 5, 6, 7])
    );

    bob.ok("delete rest");
    alice.ok("delete pair");
    until("nothing is left of them", || lab.children().is_empty());
    let records = lab.api.list(&format!(
        "{GLOVEBOX}/usagerecords?fieldSelector=spec.pool=pinned"
    ));
    assert!(
        json!(records)
            .to_string()
            .contains(",0000:03:00.0 0000:04:00.0")
    );
    lab.api.delete(&format!("{DRA}/resourceslices/pinned-1"));
    lab.until_pool_says("0/8");
}

#[test]
fn a_card_that_is_dead_after_a_lease_is_quarantined_alone() {
    let lab = lab_with(Supply::Dra, "one-bad", 8, json!({}));
    let record = format!("{GLOVEBOX}/gpunodes/one-bad-1");
    let report = |dead: Option<u32>| {
        let old = eventually("it has a GPUNode", || lab.api.get(&record));
        // The last is open all along, which is no concern of a lease that never had it.
        let device = |card| json!({"address": address(card), "name": "H100", "driver": "nvidia", "responds": Some(card) != dead, "inUse": card == 7});
        let status = json!({
            "devices": Vec::from_iter((0..8).map(device)),
            "reportedAt": jiff::Timestamp::from_second(now()).unwrap(),
            "checksDone": old["status"]["checksRequested"].as_u64().unwrap_or(0),
        });
        lab.api
            .patch(&format!("{record}/status"), json!({"status": status}));
    };
    report(None);
    lab.alice.ok("create wedges --gpus 2");
    lab.alice.ok("delete wedges --no-wait");
    until("a check is asked for", || {
        lab.alice.status("wedges")["handOver"].is_object()
    });
    assert_eq!(
        lab.bob.json("create meanwhile")["status"]["booking"]["cards"],
        cards(&[2])
    );

    report(Some(0));
    let rest = lab.alice.json("create rest --gpus 6 --no-wait");
    assert_ne!(rest["status"]["phase"], "Ended");
    assert_eq!(
        lab.alice.until_phase("rest", "Running")["booking"]["cards"],
        cards(&[1, 3, 4, 5, 6, 7])
    );
    let shown = lab.admin.ok("node show one-bad-1");
    assert!(
        shown.contains("Ready") && shown.contains("the card 0000:01:00.0 is quarantined"),
        "{shown}"
    );

    lab.alice.ok("create waits --no-wait");
    report(None);
    lab.admin.ok("node restore one-bad-1");
    assert_eq!(
        lab.alice.until_phase("waits", "Running")["booking"]["cards"],
        cards(&[0])
    );
    lab.admin
        .run("node quarantine one-bad-1 --card 1")
        .fails(1, "give one of 0000:01:00.0");
    lab.admin
        .ok("node quarantine one-bad-1 --card 0000:02:00.0");
    assert_eq!(lab.alice.status("rest")["phase"], "Running");
    // That card is missing from the pool already, and its lease costs no second one.
    lab.bob.ok("delete meanwhile --no-wait");
    until("a check is asked for", || {
        lab.bob.status("meanwhile")["handOver"].is_object()
    });
    report(None);
    lab.until_pool_says("1/8");
    assert_eq!(
        lab.bob.json("create last")["status"]["booking"]["cards"],
        cards(&[2])
    );
    lab.admin
        .run("node add one-bad-1")
        .fails(1, "gives a pool cards by DRA");
}

#[test]
fn three_failed_starts_quarantine_their_card_and_not_its_node() {
    let lab = lab_with(Supply::Dra, "unlucky", 2, json!({}));
    let record = format!("{GLOVEBOX}/gpunodes/unlucky-1");
    eventually("it has a GPUNode", || lab.api.get(&record));
    for attempt in 0..3 {
        let name = format!("box-{attempt}");
        lab.script(&name, |script| {
            script.pod_fails = Some("UnexpectedAdmissionError")
        });
        lab.alice
            .run(&format!("create {name}"))
            .fails(1, "failed to start");
        lab.alice.ok(&format!("delete {name}"));
    }
    lab.until_pool_says("1/2");
    assert!(lab.api.get(&record).unwrap()["spec"]["quarantine"].is_null());
    assert_eq!(
        lab.alice.json("create lucky")["status"]["booking"]["cards"],
        cards(&[1])
    );
}
