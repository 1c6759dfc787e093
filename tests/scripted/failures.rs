//! One call that fails or hangs harms only the object that it is about.

use http::StatusCode;
use serde_json::json;

use super::api_server::Fault;
use super::scene::{Scene, pass};
use crate::controller::health::Pulse;

const SIDELINED: &str = r#"sidelined_objects{kind="Sandbox"}"#;

#[tokio::test(start_paused = true)]
async fn a_status_that_is_refused_sidelines_its_sandbox_alone() {
    let scene = Scene::with_nodes(2).await;
    scene.api.fail("PATCH", "bad/status", Fault::Refuse(500));
    scene.ask("bad", 8, "1h");
    scene.have("good", 8, "1h", "Running").await;
    scene
        .until("it is counted", || scene.metric(SIDELINED) == 1.0)
        .await;
    pass(30).await;
    assert_eq!(scene.events("bad"), ["StatusNotStored"]);
    assert!(scene.log().iter().any(|line| {
        line["error"]
            .as_str()
            .is_some_and(|error| error.contains("lab/bad: scripted 500"))
    }));

    scene.api.mend();
    scene.until_phase("bad", "Running").await;
    scene
        .until("it is counted no more", || scene.metric(SIDELINED) == 0.0)
        .await;
}

#[tokio::test(start_paused = true)]
async fn the_queue_goes_on_while_the_pools_status_hangs() {
    let scene = Scene::with_nodes(1).await;
    scene.api.fail("PUT", "pool/status", Fault::Hang);
    scene.have("a", 4, "1h", "Running").await;
    pass(2).await;
    scene.ask("b", 4, "1h");
    pass(2).await;
    assert_eq!(scene.status("b")["phase"], "Running");

    scene.api.mend();
    let free = || scene.get("sandboxpools/pool")["status"]["models"][0]["free"].take();
    assert_eq!(free(), 8);
    scene
        .until("the call has timed out, and is made again", || free() == 0)
        .await;
}

#[tokio::test(start_paused = true)]
async fn a_request_whose_grant_is_forbidden_keeps_its_turn() {
    let scene = Scene::with_nodes(1).await;
    scene.have("holder", 8, "1h", "Running").await;
    scene.have("next", 8, "1h", "Queued").await;
    scene.have("later", 8, "2d", "Queued").await;
    scene.api.fail("PATCH", "next/status", Fault::Refuse(403));
    scene.delete("sandboxes/holder");
    pass(20).await;
    assert_eq!(scene.status("later")["phase"], "Queued");

    scene.api.mend();
    scene.until_phase("next", "Running").await;
    assert!(!scene.events("next").contains(&"PromiseMoved".into()));
}

#[tokio::test(start_paused = true)]
async fn a_grant_that_may_yet_land_keeps_its_gpus() {
    let scene = Scene::with_nodes(1).await;
    scene.api.fail("PATCH", "slow/status", Fault::Hang);
    scene.ask("slow", 8, "1h");
    pass(1).await;
    scene.have("other", 8, "1h", "Queued").await;
    pass(40).await;
    assert_eq!(scene.status("other")["phase"], "Queued");

    scene.api.land_held_requests();
    scene.api.mend();
    scene.until_phase("slow", "Running").await;
    assert_eq!(scene.status("other")["phase"], "Queued");
    assert_eq!(scene.audit("slow", "Granted").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_lost_reply_loses_no_notice_and_doubles_none() {
    let scene = Scene::with_nodes(1).await;
    scene.api.fail("PATCH", "a/status", Fault::LoseReply);
    scene.api.fail_once("POST", "events", Fault::LoseReply);
    scene.have("a", 8, "1h", "Running").await;
    pass(30).await;
    scene.expire("a");
    scene.until_phase("a", "Ended").await;
    pass(30).await;
    assert_eq!(scene.events("a"), ["Granted", "Ready", "Expired"]);
    assert_eq!(
        ["Granted", "Ready", "Expired"].map(|event| scene.audit("a", event).len()),
        [1; 3]
    );
}

#[tokio::test(start_paused = true)]
async fn a_controller_that_is_stopped_in_the_middle_of_a_write_still_tells_of_it() {
    let mut scene = Scene::with_nodes(1).await;
    scene.have("a", 8, "1h", "Running").await;
    scene.api.fail("PATCH", "a/status", Fault::LoseReply);
    scene.expire("a");
    scene.until_phase("a", "Ending").await;
    assert_eq!(scene.audit("a", "Expired").len(), 0);
    scene.stop().await;
    assert_eq!(scene.audit("a", "Expired").len(), 1);
    assert_eq!(scene.events("a"), ["Granted", "Ready", "Expired"]);
}

#[tokio::test(start_paused = true)]
async fn a_guest_that_cannot_be_read_delays_no_other_lease() {
    let scene = Scene::with_nodes(1).await;
    scene
        .api
        .fail("GET", "virtualmachineinstances/stuck", Fault::Hang);
    scene.have("stuck", 4, "1h", "Starting").await;
    scene.ask("other", 4, "1h");
    pass(1).await;
    assert_eq!(scene.status("other")["phase"], "Running");
    scene.expire("other");
    pass(3).await;
    assert_eq!(scene.status("other")["phase"], "Ended");
}

#[tokio::test(start_paused = true)]
async fn nothing_is_written_once_the_leader_lock_may_have_lapsed() {
    let scene = Scene::with_nodes(1).await;
    scene
        .api
        .fail("PUT", "leases/glovebox-controller", Fault::Hang);
    pass(11).await;
    scene.ask("a", 8, "1h");
    pass(30).await;
    assert!(
        scene.get("sandboxes/a")["metadata"]["finalizers"].is_null() && scene.status("a").is_null()
    );
    scene.api.mend();
    scene.until_phase("a", "Running").await;
}

#[tokio::test(start_paused = true)]
async fn only_a_leader_whose_planning_has_stalled_is_unhealthy() {
    let scene = Scene::with_nodes(1).await;
    pass(120).await;
    assert_eq!(scene.controller.pulse.health().0, StatusCode::OK);

    let stalled = Pulse::default();
    stalled.beat();
    pass(61).await;
    assert_eq!(stalled.health().0, StatusCode::SERVICE_UNAVAILABLE);
    stalled.stop();
    assert_eq!(stalled.health().0, StatusCode::OK);
}

#[tokio::test(start_paused = true)]
async fn a_settled_pool_costs_few_reads_and_pods_elsewhere_cause_no_round() {
    let scene = Scene::with_nodes(4).await;
    (0..40).for_each(|number| scene.ask(&format!("s{number}"), 1, "4h"));
    scene.until_phase("s39", "Queued").await;
    pass(130).await;
    scene.api.state().requests.clear();
    let rounds = scene.metric("planning_seconds_count");
    let pod = |node| json!({"metadata": {"name": "busy"}, "spec": {"nodeName": node, "containers": [{"name": "c", "resources": {"requests": {"cpu": "1"}}}]}});
    for _ in 0..60 {
        scene.create("pods", pod("elsewhere"));
        pass(1).await;
        scene.delete("pods/busy");
    }
    assert!(
        scene.metric("planning_seconds_count") - rounds <= 6.0,
        "one in ten seconds, as when nothing happens"
    );
    let reads = scene
        .api
        .state()
        .requests
        .iter()
        .filter(|request| request.method == "GET")
        .count();
    assert!(reads < 120, "{reads} in a minute");

    scene.create("pods", pod("n1"));
    pass(2).await;
    assert_eq!(
        scene.get("sandboxpools/pool")["status"]["nodes"][0]["foreignMilliCpus"],
        1000
    );
}

#[tokio::test(start_paused = true)]
async fn the_audit_lines_have_the_real_times() {
    let scene = Scene::with_nodes(1).await;
    scene.have("a", 8, "1h", "Running").await;
    let status = scene.status("a");
    let granted = &scene.audit("a", "Granted")[0];
    let ready = &scene.audit("a", "Ready")[0];
    assert!(
        granted["expires_at"].is_null()
            && granted["expires_by"].as_str() > status["expiresAt"].as_str()
    );
    assert_eq!(
        [&ready["started_at"], &ready["expires_at"]],
        [&status["startedAt"], &status["expiresAt"]]
    );
}

#[tokio::test(start_paused = true)]
async fn a_write_that_was_stored_just_before_an_outage_is_told_of_after_it() {
    let scene = Scene::with_nodes(1).await;
    scene.have("a", 8, "1h", "Running").await;
    scene
        .api
        .fail("PUT", "leases/glovebox-controller", Fault::Hang);
    scene.api.fail("GET", "sandboxes/a", Fault::Refuse(503));
    pass(5).await;
    scene.api.fail_once("PATCH", "a/status", Fault::LoseReply);
    scene.expire("a");
    pass(60).await;
    assert_eq!(scene.audit("a", "Expired").len(), 0);
    scene.api.mend();
    scene.until_phase("a", "Ended").await;
    assert_eq!(scene.audit("a", "Expired").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_grant_whose_answer_is_slow_is_told_of_before_the_end_that_follows() {
    let scene = Scene::with_nodes(1).await;
    scene.api.fail_once("PATCH", "a/status", Fault::LoseReply);
    scene
        .api
        .fail("POST", "virtualmachines", Fault::Refuse(422));
    scene.have("a", 8, "1h", "Ended").await;
    pass(30).await;
    assert_eq!(scene.events("a"), ["Granted", "StartFailed"]);
}

#[tokio::test(start_paused = true)]
async fn a_node_whose_status_is_refused_holds_up_no_start() {
    let scene = Scene::with_nodes(1).await;
    pass(2).await;
    scene.api.fail("PUT", "n1/status", Fault::Refuse(500));
    scene.patch(
        "gpunodes/n1/status",
        json!({"status": {"failedStarts": ["earlier"]}}),
    );
    scene.ask("a", 8, "1h");
    pass(2).await;
    assert_eq!(scene.status("a")["phase"], "Running");
}
