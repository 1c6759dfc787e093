//! The first release hands a live plane over to this version.

use serde_json::json;

use crate::rig::api::GLOVEBOX;
use crate::rig::local::Plane;
use crate::rig::{program, seconds, until};

#[test]
#[ignore = "needs a build of the first release: `make test-upgrade`"]
fn a_plane_of_the_first_release_is_taken_over_with_its_guest_queue_and_workspace() {
    let plane = Plane::new();
    let user = &plane.user;
    let released = program("glovebox-0.1.0");
    let old = |arguments: &str| {
        user.run_line(&format!("'{}' {arguments}", released.display()))
            .ok()
    };
    old("local up --offline");
    let api = plane.api();
    let defaults =
        json!({"image": "mini", "cpusPerGPU": 1, "memoryPerGPU": "512Mi", "disk": "4Gi"});
    let spec = json!({"defaults": defaults, "storage": {"workspaceSize": "1Gi"}, "lease": {"shutdownGrace": "5s"}});
    api.patch(
        &format!("{GLOVEBOX}/sandboxpools/default"),
        json!({"spec": spec}),
    );
    old("create running --workspace home --for 2h");
    let boot = old(
        "ssh running -- 'echo work >/workspace/file; sync; cat /proc/sys/kernel/random/boot_id'",
    );
    old("create waiting --workspace home --for 1h --no-wait");
    let stored = |name: &str| {
        api.get(&format!("{GLOVEBOX}/namespaces/sandboxes/sandboxes/{name}"))
            .unwrap()["status"]
            .take()
    };
    until("the second is queued", || {
        stored("waiting")["phase"] == "Queued"
    });
    let running = stored("running");
    let waiting = stored("waiting");
    let old_controller = plane.pid("controller");

    user.ok("local up");
    assert_ne!(plane.pid("controller"), old_controller);
    // Only a controller that has taken both in can answer this.
    user.run("extend running --by 1h")
        .fails(1, "its workspace is then promised to another");
    user.ok("extend running --by 0s");
    for field in ["phase", "leaseId", "hostKey", "startedAt", "booking"] {
        assert_eq!(stored("running")[field], running[field], "{field}");
    }
    assert_eq!(stored("running")["expiresAt"], running["expiresAt"]);
    assert!(seconds(&stored("waiting")["promisedStart"]) <= seconds(&waiting["promisedStart"]));
    assert_eq!(
        user.ssh("running", "cat /proc/sys/kernel/random/boot_id"),
        boot.trim()
    );

    user.ok("restart running");
    assert!(user.ok("show running").contains("the guest does not say"));
    user.ok("delete running");
    user.until_shown("waiting", "ready on");
    user.until_activity("waiting", "Busy");
    assert_eq!(user.json("usage")["total"]["leases"], 2);
    assert_eq!(user.ssh("waiting", "cat /workspace/file"), "work");
}
