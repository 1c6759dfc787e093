//! One row for each lease, whatever goes wrong.

use serde_json::json;

use super::api_server::Fault;
use super::scene::{Scene, pass};
use crate::api::{Span, Time};
use crate::controller::reaper::Reaper;
use crate::controller::usage::UsageLog;
use crate::model::UsageRow;
use crate::policy::usage::day_of;

/// Each as "NAME REASON".
fn rows(scene: &Scene) -> Vec<String> {
    let records = scene.list("usagerecords");
    let lines: String = records
        .iter()
        .filter_map(|record| record["spec"]["rows"].as_str())
        .collect();
    let rows = UsageRow::parse_all(&lines).filter_map(Result::ok);
    let mut rows: Vec<_> = rows
        .map(|row| format!("{} {}", row.name, row.reason))
        .collect();
    rows.sort();
    rows
}

/// Every write of a UsageRecord, whichever day it is by then.
fn fail_writes(scene: &Scene, fault: Fault) {
    scene.api.fail("POST", "usagerecords", fault);
    scene.api.fail("PUT", ".0", fault);
}

async fn until_gone(scene: &Scene, name: &str) {
    scene
        .until("it has gone", || scene.status(name).is_null())
        .await;
}

#[tokio::test(start_paused = true)]
async fn a_lease_leaves_one_row_however_it_ends_and_so_does_a_request_that_gives_up() {
    let mut scene = Scene::with_nodes(1).await;
    for name in ["deleted", "expired", "orphan", "reaped"] {
        scene.have(name, 2, "1h", "Running").await;
    }
    scene.have("impatient", 8, "1h", "Queued").await;
    scene.have("refused", 9, "1h", "Ended").await;
    scene.expire("expired");
    scene
        .until("its row is noted", || {
            scene.status("expired")["usageRecorded"] == true
        })
        .await;
    for name in ["impatient", "refused", "deleted", "expired"] {
        scene.delete(&format!("sandboxes/{name}"));
        until_gone(&scene, name).await;
    }
    scene.lose("orphan");
    pass(2).await;
    scene.delete("virtualmachines/orphan");
    scene
        .until("the orphan has its row", || rows(&scene).len() == 4)
        .await;

    scene.stop().await;
    scene.delete("sandboxes/reaped");
    Reaper::new(scene.api.client(), None, Span(0)).run().await;
    until_gone(&scene, "reaped").await;
    scene.start();
    pass(120).await;
    assert_eq!(
        rows(&scene),
        [
            "deleted Deleted",
            "expired Expired",
            "impatient GaveUp",
            "orphan Deleted",
            "reaped Deleted"
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn a_lost_reply_and_a_new_leader_do_not_double_a_row() {
    let mut scene = Scene::with_nodes(1).await;
    scene.have("a", 1, "1h", "Running").await;
    fail_writes(&scene, Fault::LoseReply);
    scene.delete("sandboxes/a");
    scene
        .until("the row is stored", || !rows(&scene).is_empty())
        .await;
    scene.stop().await;
    scene.start();
    until_gone(&scene, "a").await;
    assert_eq!(rows(&scene), ["a Deleted"]);
}

#[tokio::test(start_paused = true)]
async fn a_row_that_cannot_be_written_holds_no_gpu_and_is_written_later() {
    for fault in [Fault::Refuse(500), Fault::Hang] {
        let scene = Scene::with_nodes(1).await;
        scene.have("first", 8, "1h", "Running").await;
        scene.have("second", 8, "1h", "Queued").await;
        fail_writes(&scene, fault);
        scene.delete("sandboxes/first");
        scene.until_phase("second", "Running").await;
        assert_eq!(rows(&scene), [""; 0]);
        scene.api.mend();
        until_gone(&scene, "first").await;
        scene.api.land_held_requests();
        assert_eq!(rows(&scene), ["first Deleted"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_part_is_followed_by_the_next_and_capacity_is_noted_only_as_it_changes() {
    let scene = Scene::with_nodes(1).await;
    scene.have("a", 1, "1h", "Running").await;
    pass(5).await;
    let part = |number| format!("usagerecords/pool.{}.{number}", day_of(Time::now()));
    scene.patch(&part(0), json!({"spec": {"rows": "\n".repeat(256 * 1024)}}));
    scene.delete("sandboxes/a");
    until_gone(&scene, "a").await;
    assert!(
        scene.get(&part(1))["spec"]["rows"]
            .to_string()
            .contains(",lab,a,a,n1,")
    );

    scene.add_node("n2", json!({}));
    pass(600).await;
    let changes = scene.get(&part(0))["spec"]["capacity"].take();
    let gpus = changes
        .as_array()
        .unwrap()
        .iter()
        .map(|change| &change["gpus"]["H100 SXM5 80GB"]);
    assert_eq!(gpus.collect::<Vec<_>>(), [8, 16]);
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_is_restored_and_ends_again_on_a_later_day_keeps_its_first_row() {
    let scene = Scene::with_nodes(1).await;
    let log = UsageLog::new(&scene.api.client());
    let granted_at = Time::now() - Span::days(3);
    for (days, reason) in [(1, "Deleted"), (2, "Expired")] {
        let row = UsageRow {
            id: "1".into(),
            pool: "pool".into(),
            name: "restored".into(),
            granted_at: Some(granted_at),
            ended_at: granted_at + Span::days(days),
            reason: reason.into(),
            ..UsageRow::default()
        };
        log.append(&row).await.unwrap();
    }
    assert_eq!(rows(&scene), ["restored Deleted"]);
}

#[tokio::test(start_paused = true)]
async fn a_row_that_is_never_taken_does_not_keep_a_name_for_ever() {
    let scene = Scene::with_nodes(1).await;
    scene.have("a", 1, "1h", "Running").await;
    fail_writes(&scene, Fault::Refuse(500));
    scene.delete("sandboxes/a");
    pass(30).await;
    assert_eq!(scene.status("a")["phase"], "Ended");
    let long_ago = Time::now() - Span::minutes(16);
    scene.patch(
        "sandboxes/a",
        json!({"metadata": {"deletionTimestamp": long_ago}}),
    );
    until_gone(&scene, "a").await;
}
