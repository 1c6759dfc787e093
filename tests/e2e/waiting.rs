//! Taking up a wait, changing a request, and seeing what it waits for.

use serde_json::json;

use crate::rig::lab::lab;
use crate::rig::{now, seconds, until};

#[test]
fn a_request_is_changed_and_waited_for_and_never_loses_its_place_unasked() {
    let lab = lab("changing", 1, 8, json!({"queue": {"slackPercent": 0}}));
    let (alice, bob) = (&lab.alice, &lab.bob);
    bob.ok("create first --gpus 6 --for 2h");
    alice
        .run("create --gpus 8 --until 'tomorrow 23:00'")
        .fails(1, "--until could mean a shorter lease or a later end");
    alice.ok("create --gpus 8 --for 1h --no-wait");
    bob.ok("create third --gpus 8 --for 1h --no-wait");
    let promise = || alice.status("alice")["promisedStart"].take();
    let first_promise = promise();
    assert!(
        alice
            .ok("status")
            .contains("first (bob@example.com), which has 6 GPUs on changing-1")
    );
    alice.run("create").fails(1, "`glovebox wait alice`");
    alice
        .run("ssh")
        .fails(255, "starts by")
        .fails(255, "ssh --wait alice");

    alice
        .run("change --for 3h")
        .fails(1, "instead of by")
        .fails(1, "add --yes");
    alice
        .run("change --gpus 9")
        .fails(1, "no node of pool changing has 9 GPUs");
    assert!(
        alice
            .ok("change --gpus 2 --dry-run")
            .contains("it would start now")
    );
    lab.api.patch(
        &lab.path("sandboxes/alice"),
        json!({"spec": {"change": {"duration": "3h"}}}),
    );
    until("the controller has answered", || {
        lab.get("sandboxes/alice").unwrap()["spec"]["change"].is_null()
    });
    assert!(
        alice.status("alice")["change"]["refusal"]
            .as_str()
            .unwrap()
            .contains("later")
    );
    assert_eq!(promise(), first_promise);
    alice.ok("change --for 3h --yes");
    assert!(seconds(&promise()) > seconds(&bob.status("third")["promisedStart"]));
    alice.ok("change --at 'tomorrow 23:00'");

    let mut waiting = alice.start("wait");
    waiting.until_printed("booked ahead");
    let changed = alice.json("change --gpus 2 --for 30m --at now");
    assert_eq!(
        [
            &changed["spec"]["gpus"]["count"],
            &changed["spec"]["lease"]["duration"]
        ],
        [&json!(2), &json!("30m")]
    );
    assert!(changed["metadata"]["managedFields"].is_null() && changed["spec"]["change"].is_null());
    assert!(waiting.finish().ok().contains("alice: ready on changing-1"));
    alice.run("change --gpus 1").fails(1, "it has started");

    let mut waiting = bob.start("wait");
    waiting.until_printed("third: waiting");
    bob.ok("end third");
    waiting.finish().fails(1, "ended by bob@example.com");
}

#[test]
fn list_filters_and_gpus_looks_ahead_with_the_callers_limits() {
    let limits = json!({"overrides": [{"users": ["alice@example.com"], "gpusPerUser": 4, "gpuHoursPerWeek": 99}]});
    let lab = lab("looking", 2, 8, json!({"limits": limits}));
    let alice = &lab.alice;
    lab.admin
        .ok("node quarantine looking-2 --reason 'a fan rattles'");
    lab.until_pool_says("Quarantine: looking-2 (a fan rattles).");
    lab.bob.ok("create --gpus 8 --for 2h");
    alice.ok("create --gpus 0 --at 'tomorrow 23:00' --for 10m");
    let names = |filter: &str| {
        let listed = alice.json(&format!("ls {filter}"));
        assert!(!listed.to_string().contains("managedFields"));
        Vec::from_iter(
            listed["items"]
                .as_array()
                .unwrap()
                .iter()
                .map(|item| item["metadata"]["name"].clone()),
        )
    };
    assert_eq!(names("--mine"), ["alice"]);
    assert_eq!(names("--state running,ending"), ["bob"]);
    assert_eq!(names("--node looking-1").len(), 2);
    assert!(names("--node looking-2").is_empty());

    assert!(
        alice
            .ok("gpus")
            .contains("Your limits: 4 GPUs and 4 sandboxes at once")
    );
    let later = jiff::Timestamp::from_second(now() + 5 * 3600).unwrap();
    let starts = alice.json(&format!("gpus --from {later} --for 90m"))["nextStarts"].take();
    assert_eq!(
        [&starts[2]["gpus"], &starts[2]["start"], &starts[3]["start"]],
        [&json!(4), &json!(later), &json!(null)]
    );
    assert!(seconds(&alice.json("gpus")["nextStarts"][0]["start"]) > now() + 3600);
    alice
        .run("gpus --for 9d")
        .fails(1, "allows leases up to 2d");
}
