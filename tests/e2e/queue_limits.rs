//! Limits and working hours on a real API server, through `create` and as `kubectl` would send them.

use serde_json::{Value, json};

use crate::rig::api::GLOVEBOX;
use crate::rig::lab::{Lab, lab};
use crate::rig::{now, seconds, until};

const ALICE: &str = "alice@example.com";

/// The message with which the controller refuses what `create` has not looked at.
fn refusal(lab: &Lab, name: &str, mut spec: Value) -> String {
    spec["owner"] = json!(ALICE);
    lab.submit(name, spec).unwrap();
    let status = lab.alice.until_phase(name, "Ended");
    assert_eq!(status["reason"], "Refused");
    status["message"].as_str().unwrap().into()
}

#[test]
fn the_queue_and_the_calendar_have_limits_which_an_override_lifts() {
    let overrides = json!([{"users": ["bob@example.com"], "queuedPerUser": 0}]);
    let limits = json!({"queuedPerUser": 1, "storagePerUser": "", "overrides": overrides});
    let lab = lab(
        "calendar",
        1,
        8,
        json!({"limits": limits, "lease": {"maxAhead": "3d"}}),
    );
    for user in [&lab.alice, &lab.bob] {
        user.ok("create --at 'tomorrow 9am'");
    }
    let full = "allows each user 1 waiting request, and you have 1";
    lab.alice
        .run("create second --at 'tomorrow 11am'")
        .fails(1, full);
    assert!(lab.get("sandboxes/second").is_none());
    let in_a_day = jiff::Timestamp::from_second(now() + 86_400).unwrap();
    assert!(refusal(&lab, "by-hand", json!({"lease": {"notBefore": in_a_day}})).contains(full));
    lab.bob.ok("create more --at 'tomorrow 11am'");
    lab.bob
        .run("create far --at '2999-01-04 09:00'")
        .fails(1, "takes bookings up to 3d ahead");

    let for_nobody = json!({"spec": {"limits": {"overrides": [{"gpusPerUser": 16}]}}});
    let refused = lab.api.request(
        "PATCH",
        &format!("{GLOVEBOX}/sandboxpools/calendar"),
        for_nobody,
    );
    assert!(
        refused
            .unwrap_err()
            .1
            .contains("name the users or the namespaces")
    );
}

#[test]
fn hours_of_the_week_are_counted_from_the_history_and_from_leases_that_have_just_gone() {
    let lab = lab("weekly", 1, 8, json!({}));
    let [started, ended] =
        [58, 48].map(|hours| jiff::Timestamp::from_second(now() - hours * 3600).unwrap());
    let day = ended.strftime("%Y-%m-%d").to_string();
    let row = format!(
        "a,weekly,weekly,old,{ALICE},n1,H100,true,8,10h,{started},,,{started},{started},{ended},Expired,10h,0s,0s\n"
    );
    let metadata = json!({"name": format!("weekly.{day}.0"), "labels": {"glovebox.dev/day": day.replace('-', "")}});
    lab.api.create(
        &format!("{GLOVEBOX}/usagerecords"),
        json!({"apiVersion": "glovebox.dev/v1alpha1", "kind": "UsageRecord", "metadata": metadata, "spec": {"pool": "weekly", "rows": row}}),
    );
    lab.edit_pool(json!({"limits": {"gpuHoursPerWeek": 100}}));
    let over = lab
        .alice
        .run("create --gpus 8 --for 3h")
        .fails(1, "you have used or booked 80, and this takes 24");
    assert!(over.stderr.contains("which --at books"), "{over:?}");

    lab.alice.ok("create fits --gpus 4 --for 4h");
    lab.alice
        .run("extend fits --by 2h")
        .fails(1, "would then pass the pool's 100 GPU-hours");
    let an_hour_ago = jiff::Timestamp::from_second(now() - 3600 - 60).unwrap();
    lab.api.patch(
        &lab.path("sandboxes/fits/status"),
        json!({"status": {"startedAt": an_hour_ago}}),
    );
    lab.alice.ok("delete fits");
    let message = refusal(
        &lab,
        "by-hand",
        json!({"gpus": {"count": 8}, "lease": {"duration": "2h"}}),
    );
    assert!(message.contains("you have used or booked 84."), "{message}");
}

#[test]
fn no_workspace_is_made_or_grown_past_the_limit_and_its_owner_keeps_their_files() {
    let class =
        json!({"metadata": {"name": "limited"}, "provisioner": "kubernetes.io/no-provisioner"});
    let storage = json!({"className": "limited", "persistentRoot": false});
    let lab = lab(
        "stored",
        1,
        8,
        json!({"storage": storage, "limits": {"storagePerUser": "15Gi"}}),
    );
    lab.api
        .create("/apis/storage.k8s.io/v1/storageclasses", class);
    until("the pool has workspaces", || {
        lab.api
            .get(&format!("{GLOVEBOX}/sandboxpools/stored"))
            .unwrap()["status"]["workspaces"]
            == true
    });
    lab.alice
        .ok("create home --workspace-size 10Gi --at 'tomorrow 9am'");
    let over = "allows each user 15Gi of workspaces and kept root disks; your others have 10Gi, and this one would have 6Gi";
    lab.alice
        .run("create data --workspace-size 6Gi")
        .fails(1, over);
    assert!(
        refusal(
            &lab,
            "by-hand",
            json!({"workspace": {"name": "data", "size": "6Gi"}})
        )
        .contains(over)
    );
    assert!(lab.get("workspaces/data").is_none());

    lab.api.patch(
        &lab.path("workspaces/home"),
        json!({"spec": {"size": "1Ti"}}),
    );
    until("its owner can read why it does not grow", || {
        lab.alice
            .ok("workspace list")
            .contains("allows each user 15Gi")
    });
    let again = lab
        .alice
        .json("create again --workspace home --at 'tomorrow 5pm'");
    assert_eq!(again["status"]["booking"]["workspace"]["size"], "10Gi");
    lab.edit_pool(json!({"limits": {"storagePerUser": "2Ti"}}));
    until("it may grow", || {
        lab.get("workspaces/home").unwrap()["status"]["grantedSize"] == "1024Gi"
    });
}

#[test]
fn a_request_waits_for_its_hours_and_one_that_may_start_at_night_is_told_of_them() {
    let lab = lab("hours", 1, 8, json!({}));
    let in_tokyo = lab.alice.clone().with("TZ", "Asia/Tokyo");
    let opens = (now() / 3600 + 3) * 3600;
    let hour = (opens / 3600 + 9) % 24;
    let status = in_tokyo.json(&format!(
        "create --between {hour}:00-{}:30 --no-wait",
        (hour + 1) % 24
    ))["status"]
        .take();
    assert_eq!(
        (seconds(&status["promisedStart"]), &status["reason"]),
        (opens, &json!("OutsideHours"))
    );
    assert!(in_tokyo.ok("show").contains(":30 Asia/Tokyo"));

    in_tokyo.ok("delete");
    lab.bob.ok("create --gpus 8 --for 1d");
    let dry = in_tokyo.run("create --dry-run");
    assert!(dry.stderr.contains("--between 08:00-18:00"), "{dry:?}");
}
