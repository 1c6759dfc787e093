//! Objects that come from a later version, a backup or a copy.

use serde_json::json;

use super::api_server::Fault;
use super::scene::{Scene, pass};

#[tokio::test(start_paused = true)]
async fn a_lease_with_a_later_versions_value_keeps_its_gpus_and_ends_on_time() {
    let mut scene = Scene::with_nodes(1).await;
    scene.have("a", 8, "1h", "Running").await;
    scene.stop().await;
    scene.patch(
        "sandboxes/a/status",
        json!({"status": {"booking": {"driver": {"flavor": "Nova"}}}}),
    );
    scene.start();
    scene.have("b", 8, "1h", "Queued").await;
    scene.expire("a");
    scene.until_phase("b", "Running").await;
    assert_eq!(scene.status("a")["reason"], "Expired");
    assert_eq!(scene.status("a")["booking"]["driver"]["flavor"], "Nova");
}

#[tokio::test(start_paused = true)]
async fn an_ended_sandbox_that_is_restored_without_its_status_stays_ended() {
    let scene = Scene::with_nodes(1).await;
    scene.have("a", 8, "1h", "Running").await;
    scene.expire("a");
    scene.until_phase("a", "Ended").await;
    pass(1).await;
    let mut backup = scene.lose("a");
    scene.create("sandboxes", backup.clone());
    scene.until_phase("a", "Ended").await;
    assert_eq!(scene.status("a")["reason"], "AlreadyEnded");

    backup["metadata"]["name"] = json!("again");
    scene.create("sandboxes", backup);
    scene.until_phase("again", "Running").await;
}

#[tokio::test(start_paused = true)]
async fn a_running_sandbox_that_is_restored_gets_its_guest_back() {
    let scene = Scene::with_nodes(1).await;
    scene.have("a", 8, "1h", "Running").await;
    let before = scene.status("a");
    let backup = scene.lose("a");
    pass(1).await;
    scene.have("b", 8, "1h", "Queued").await;
    scene.create("sandboxes", backup);
    scene.until_phase("a", "Running").await;
    assert!(
        ["leaseId", "expiresAt"]
            .iter()
            .all(|field| scene.status("a")[field] == before[field])
    );
}

#[tokio::test(start_paused = true)]
async fn a_copy_of_a_running_vm_is_not_adopted() {
    let scene = Scene::with_nodes(1).await;
    scene.have("a", 8, "1h", "Running").await;
    pass(1).await;
    let original = scene.get("virtualmachines/a").to_string();
    let renamed = original.replace(r#""name":"a""#, r#""name":"copy""#);
    // Even with every mention of its name and its lease changed, its GPUs are taken.
    let forged = original
        .replace(r#""a""#, r#""forged""#)
        .replace(r#"\"a\""#, r#"\"forged\""#)
        .replace(
            scene.status("a")["leaseId"].as_str().unwrap(),
            "0123456789abcdef",
        );
    for (name, vm, owner, saying) in [
        ("copy", renamed, "a", "is a copy of that of lab/a"),
        ("forged", forged, "forged", "claims GPUs on n1"),
    ] {
        scene.create("virtualmachines", serde_json::from_str(&vm).unwrap());
        scene.ask_for(name, json!({"owner": owner}));
        scene.until_phase(name, "Ended").await;
        assert!(
            scene.status(name)["message"]
                .as_str()
                .unwrap()
                .contains(saying),
            "{}",
            scene.status(name)
        );
    }
    assert_eq!(scene.status("a")["phase"], "Running");
}

#[tokio::test(start_paused = true)]
async fn a_workspace_on_a_zones_disk_is_used_on_the_nodes_that_replace_its_own() {
    let scene = Scene::with_nodes(1).await;
    scene.create("storageclasses", json!({"metadata": {"name": "zonal", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}}));
    scene.add_node("old", json!({"zone": "east"}));
    pass(15).await;
    scene.ask_for(
        "first",
        json!({"owner": "alice", "node": "old", "workspace": {"name": "home", "size": "1Gi"}}),
    );
    scene.until_phase("first", "Running").await;
    let in_the_zone =
        json!({"matchExpressions": [{"key": "zone", "operator": "In", "values": ["east"]}]});
    scene.create("persistentvolumes", json!({"metadata": {"name": "disk"}, "spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [in_the_zone]}}}}));
    scene.patch(
        "persistentvolumeclaims/home.workspace",
        json!({"spec": {"volumeName": "disk"}}),
    );
    scene.patch(
        "persistentvolumeclaims/home.workspace/status",
        json!({"status": {"phase": "Bound", "capacity": {"storage": "1Gi"}}}),
    );
    scene
        .until("it is tied to its node", || {
            scene.get("workspaces/home")["status"]["node"] == "old"
        })
        .await;
    scene.delete("sandboxes/first");
    pass(5).await;

    scene.delete("nodes/old");
    scene.add_node("new", json!({"zone": "east"}));
    pass(1).await;
    scene.ask_for(
        "second",
        json!({"owner": "alice", "workspace": {"name": "home"}}),
    );
    scene.until_phase("second", "Running").await;
    assert_eq!(scene.status("second")["booking"]["node"], "new");
}

#[tokio::test(start_paused = true)]
async fn a_guest_keeps_its_gpus_from_the_queue_while_its_sandbox_is_away_or_not_yet_taken_in() {
    let mut scene = Scene::with_nodes(1).await;
    scene.have("a", 8, "1h", "Running").await;
    scene.have("b", 8, "1h", "Queued").await;
    let backup = scene.lose("a");
    pass(5).await;
    assert_eq!(scene.status("b")["phase"], "Queued");

    scene.stop().await;
    scene.create("sandboxes", backup);
    scene.api.fail("PATCH", "sandboxes/a", Fault::Hang);
    scene.patch("sandboxes/a", json!({"metadata": {"finalizers": null}}));
    scene.start();
    pass(20).await;
    assert_eq!(scene.status("b")["phase"], "Queued");
    scene.api.mend();
    scene.until_phase("a", "Running").await;
}
