//! The reaper and the sweep go on past one failure.

use serde_json::json;

use super::api_server::Fault;
use super::scene::{Scene, pass};
use crate::api::{Span, Time};
use crate::controller::reaper::{DEFAULT_MARGIN, ReapReport, Reaper};

const NAMES: [&str; 3] = ["a", "b", "c"];

/// With the controller down.
async fn three_leases() -> Scene {
    let mut scene = Scene::with_nodes(1).await;
    for name in NAMES {
        scene.have(name, 2, "1h", "Running").await;
    }
    scene.stop().await;
    scene
}

async fn three_leftovers() -> Scene {
    let scene = three_leases().await;
    for name in NAMES {
        let ended =
            json!({"phase": "Ended", "reason": "Expired", "endedAt": Time::now() - Span(5)});
        scene.patch(
            &format!("sandboxes/{name}/status"),
            json!({"status": ended}),
        );
    }
    scene
        .api
        .fail("DELETE", "virtualmachines/a", Fault::Refuse(403));
    scene
}

async fn reap(scene: &Scene) -> ReapReport {
    let reaper = Reaper::new(scene.api.client(), None, DEFAULT_MARGIN);
    let report = reaper.run().await;
    reaper.shut_down().await;
    report
}

fn vms_left(scene: &Scene) -> [bool; 3] {
    NAMES.map(|name| scene.get(&format!("virtualmachines/{name}")).is_object())
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_never_answered_keeps_no_other_lease_from_ending() {
    let scene = three_leases().await;
    NAMES.iter().for_each(|name| scene.expire(name));
    scene.api.fail("GET", "virtualmachines/a", Fault::Hang);
    let report = reap(&scene).await;
    assert_eq!(
        NAMES.map(|name| scene.status(name)["phase"].take()),
        ["Ending", "Ended", "Ended"]
    );
    let [failure] = &report.failures[..] else {
        panic!("{:?}", report.failures)
    };
    assert!(
        failure.explain().starts_with("cannot end lab/a")
            && failure.explain().contains("no answer in 10s"),
        "{}",
        failure.explain()
    );
}

#[tokio::test(start_paused = true)]
async fn the_reaper_removes_the_leftovers_that_it_may_and_reports_the_other() {
    let scene = three_leftovers().await;
    let report = reap(&scene).await;
    assert_eq!(vms_left(&scene), [true, false, false]);
    let [failure] = &report.failures[..] else {
        panic!("{:?}", report.failures)
    };
    assert!(
        failure
            .explain()
            .starts_with("cannot remove what is left of lab/a")
    );
}

#[tokio::test(start_paused = true)]
async fn so_does_the_controllers_sweep() {
    let mut scene = three_leftovers().await;
    scene.start();
    pass(5).await;
    assert_eq!(vms_left(&scene), [true, false, false]);
    assert!(
        scene
            .log()
            .iter()
            .any(|line| line["message"] == "cannot sweep up")
    );
}

#[tokio::test(start_paused = true)]
async fn one_lost_reply_does_not_leave_a_lease_to_the_next_run() {
    let scene = three_leases().await;
    scene.expire("a");
    scene.api.fail_once("PATCH", "a/status", Fault::LoseReply);
    assert!(reap(&scene).await.failures.is_empty());
    assert_eq!(vms_left(&scene), [false, true, true]);
    assert_eq!(scene.audit("a", "Expired").len(), 1);
}
