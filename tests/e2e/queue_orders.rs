//! `node maintain`, `promote` and `end`, on a real API server. `access` has who may use them.

use serde_json::json;

use crate::rig::api::GLOVEBOX;
use crate::rig::lab::{Lab, lab};
use crate::rig::{now, seconds, until};

fn until_told(lab: &Lab, sandbox: &str, reason: &str) {
    until(&format!("{sandbox} is told {reason}"), || {
        lab.events(sandbox).iter().any(|told| told == reason)
    });
}

#[test]
fn maintenance_takes_a_free_time_unless_it_is_forced_and_engineers_see_it() {
    let lab = lab("repairs", 1, 8, json!({"queue": {"slackPercent": 0}}));
    lab.alice.ok("create runs --gpus 8 --for 2h");
    lab.bob.ok("create waits --gpus 8 --for 1h --no-wait");
    let promised = seconds(&lab.bob.status("waits")["promisedStart"]);
    until("the node has its record", || {
        lab.api
            .get(&format!("{GLOVEBOX}/gpunodes/repairs-1"))
            .is_some()
    });

    let now_for_4h = "node maintain repairs-1 --at now --for 4h --reason firmware";
    let refused = lab
        .admin
        .run(now_for_4h)
        .fails(1, "it is first free for that long from");
    assert!(
        refused.stderr.contains("repairs/waits of bob@example.com"),
        "{refused:?}"
    );
    let rehearsed = lab.admin.ok(&format!("{now_for_4h} --force --dry-run"));
    assert!(
        rehearsed.contains("repairs/waits")
            && rehearsed.contains("repairs/runs of alice@example.com runs there"),
        "{rehearsed}"
    );
    lab.admin
        .run("node maintain repairs-1 --cancel")
        .fails(1, "has no maintenance booked");

    let free = lab.admin.json("node maintain repairs-1 --for 1h");
    let until_free = seconds(&free["maintenance"]["from"])
        - seconds(&lab.bob.status("waits")["booking"]["until"]);
    assert!(
        (0..60).contains(&until_free) && free["shifts"] == json!([]),
        "{free}"
    );
    lab.until_pool_says("Maintenance (M): repairs-1 from");
    assert_eq!(seconds(&lab.bob.status("waits")["promisedStart"]), promised);
    lab.admin.ok("node maintain repairs-1 --cancel");

    let forced = lab.admin.json(&format!("{now_for_4h} --force"));
    until_told(&lab, "waits", "PromiseMoved");
    assert!(
        lab.bob
            .ok("show waits")
            .contains("booked node repairs-1 for maintenance (firmware)")
    );
    let status = lab.bob.status("waits");
    assert_eq!(status["promisedStart"], forced["maintenance"]["until"]);
    assert_eq!(
        status["promisedStart"],
        forced["shifts"][0]["after"]["promised"]
    );
    until_told(&lab, "runs", "MaintenanceAhead");
    assert_eq!(lab.alice.status("runs")["phase"], "Running");
    until("the node is seen to be down", || {
        lab.admin.ok("node list").contains("Maintenance")
    });
}

#[test]
fn a_promoted_request_gets_the_gpus_of_a_lease_that_is_ended_for_it() {
    let lab = lab("urgent", 1, 8, json!({}));
    lab.alice.ok("create runs --gpus 8 --for 8h");
    lab.alice.ok("create patient --gpus 8 --for 1h --no-wait");
    lab.bob.ok("create outage --gpus 8 --for 4h --no-wait");
    let promise = |name| lab.bob.status(name)["promisedStart"].take();
    let before = promise("outage");

    let rehearsed = lab
        .admin
        .json("promote outage --reason 'customer down' --dry-run");
    assert_eq!(promise("outage"), before);
    lab.admin.ok("promote outage --reason 'customer down'");
    for name in ["outage", "patient"] {
        let mut shifts = rehearsed["shifts"].as_array().unwrap().iter();
        assert_eq!(
            shifts.find(|shift| shift["name"] == name).unwrap()["after"]["promised"],
            promise(name)
        );
    }
    assert!(seconds(&promise("outage")) < seconds(&promise("patient")));
    assert!(
        lab.alice
            .ok("show patient")
            .contains("has put outage first (customer down)")
    );
    lab.admin
        .run("promote runs --reason x")
        .fails(1, "only a request that waits");

    lab.admin.run("end runs").fails(1, "add --reason");
    assert!(
        lab.admin
            .ok("end runs --reason 'customer down' --dry-run")
            .contains("urgent/outage")
    );
    let ending = lab.admin.json("end runs --reason 'customer down'");
    assert!(
        (seconds(&ending["status"]["expiresAt"]) - now() - 600).abs() < 120,
        "{ending}"
    );
    until_told(&lab, "runs", "EndScheduled");
    lab.alice
        .run("extend runs --by 1h")
        .fails(1, "as asked by admin (customer down)");
    lab.admin.ok("end runs --in 1s --reason 'customer down'");
    lab.bob.until_phase("outage", "Running");
    let record = lab.alice.ok("show runs");
    assert!(
        record.starts_with("runs: ended by admin at") && record.contains("(customer down)"),
        "{record}"
    );
}

#[test]
fn an_owner_shortens_their_lease_takes_that_back_and_ends_a_request() {
    let lab = lab("shorter", 1, 8, json!({}));
    let expiry = lab.alice.json("create --gpus 8")["status"]["expiresAt"].take();
    lab.alice
        .run("end --in 1d")
        .fails(1, "ends sooner than that already");
    assert!(lab.alice.ok("end --in 1h").starts_with("alice: ends at"));
    assert_ne!(lab.alice.status("alice")["expiresAt"], expiry);
    assert_eq!(
        lab.alice.json("end --cancel")["status"]["expiresAt"],
        expiry
    );

    lab.bob.ok("create --no-wait");
    assert!(
        lab.bob
            .ok("end")
            .starts_with("bob: ended by bob@example.com")
    );
    assert_eq!(lab.bob.status("bob")["reason"], "EndRequested");
}
