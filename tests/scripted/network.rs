//! The pool's probe of its network, with the test as the kubelet.

use serde_json::{Value, json};

use super::api_server::Fault;
use super::scene::{Scene, pass};

/// With one lease that was running before there was a probe.
async fn upgraded(prepare: impl FnOnce(&Scene)) -> Scene {
    let mut scene = Scene::with_nodes(1).await;
    scene.have("old", 1, "1h", "Running").await;
    scene.stop().await;
    prepare(&scene);
    scene.controller.probe_image = Some("glovebox".into());
    scene.start();
    scene
}

fn probe_objects(scene: &Scene, plural: &str) -> Vec<String> {
    let objects = scene.list(plural);
    let names = objects
        .iter()
        .filter_map(|object| object["metadata"]["name"].as_str());
    names
        .filter(|name| name.starts_with("network-probe"))
        .map(Into::into)
        .collect()
}

async fn play_pod(scene: &Scene, role: &str, state: Value) {
    let name = || {
        probe_objects(scene, "pods")
            .into_iter()
            .find(|name| name.ends_with(role))
    };
    scene
        .until("the probe has made its pod", || name().is_some())
        .await;
    let container = json!({"name": "probe", "image": "", "imageID": "", "ready": true, "restartCount": 0, "state": state});
    let status = json!({"podIP": "10.0.0.1", "containerStatuses": [container]});
    scene.patch(
        &format!("pods/{}/status", name().unwrap()),
        json!({"status": status}),
    );
}

async fn probe_finds(scene: &Scene, enforcement: &str) {
    play_pod(scene, "listener", json!({"running": {}})).await;
    play_pod(
        scene,
        "dialer",
        json!({"terminated": {"exitCode": 0, "message": json!(enforcement).to_string()}}),
    )
    .await;
    scene
        .until("the pool says so", || {
            finding(scene)["enforcement"] == enforcement
        })
        .await;
    assert!(
        probe_objects(scene, "pods").is_empty()
            && probe_objects(scene, "networkpolicies").is_empty()
    );
}

fn finding(scene: &Scene) -> Value {
    scene.get("sandboxpools/pool")["status"]["network"].take()
}

#[tokio::test(start_paused = true)]
async fn the_first_guest_waits_for_the_probe_and_is_never_made_on_an_open_network() {
    let mut scene = upgraded(|_| ()).await;
    scene.have("early", 1, "1h", "Starting").await;
    pass(10).await;
    assert!(scene.get("virtualmachines/early").is_null());
    probe_finds(&scene, "Unenforced").await;
    scene.until_phase("early", "Ended").await;
    assert!(
        scene.status("early")["message"]
            .to_string()
            .contains("network.unenforced")
    );

    // The finding outlives the leader that made it.
    scene.stop().await;
    scene.start();
    scene.have("refused", 1, "1h", "Ended").await;
    assert_eq!(scene.status("refused")["reason"], "Refused");
    assert_eq!(scene.status("old")["phase"], "Running");
    let notices = scene
        .log()
        .into_iter()
        .filter(|line| line["event"] == "NetworkUnenforced");
    assert_eq!(notices.count(), 1);

    scene.patch(
        "sandboxpools/pool",
        json!({"spec": {"network": {"unenforced": "Allow"}}}),
    );
    pass(2).await;
    scene.have("accepted", 1, "1h", "Running").await;
}

#[tokio::test(start_paused = true)]
async fn the_first_guest_starts_once_the_network_is_seen_to_enforce() {
    let scene = upgraded(|_| ()).await;
    scene.have("early", 1, "1h", "Starting").await;
    probe_finds(&scene, "Enforced").await;
    scene.until_phase("early", "Running").await;
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_cannot_run_holds_nothing_up() {
    let refused = upgraded(|scene| scene.api.fail("POST", "pods", Fault::Refuse(403))).await;
    refused.have("new", 1, "1h", "Running").await;
    assert!(
        finding(&refused)["error"]
            .to_string()
            .contains("its pod was not accepted")
    );

    let unpulled = upgraded(|_| ()).await;
    play_pod(
        &unpulled,
        "listener",
        json!({"waiting": {"reason": "ErrImagePull", "message": "no login"}}),
    )
    .await;
    unpulled.have("new", 1, "1h", "Running").await;
    assert_eq!(
        finding(&unpulled)["error"],
        "its image cannot be pulled: no login"
    );
}
