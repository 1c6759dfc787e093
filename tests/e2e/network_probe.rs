//! The pool's probe of its network, in real pods. The node's network plugin enforces nothing, and routing rules
//! stand in for one that does.

use std::path::PathBuf;

use serde_json::json;

use crate::rig::api::GLOVEBOX;
use crate::rig::node::{self, NAME};
use crate::rig::until;

#[test]
#[ignore = "needs root and a kubelet: `make test-confined`"]
fn a_pool_closes_on_an_open_network_and_opens_once_packets_are_dropped() {
    let (cluster, _node) = node::start(&PathBuf::from(std::env::var_os("TEST_IMAGE").unwrap()));
    let lab = cluster.enter("sandboxes");
    let labels = json!({"nvidia.com/gpu.workload.config": "vm-passthrough", "kubevirt.io/schedulable": "true"});
    lab.api.patch(
        &format!("/api/v1/nodes/{NAME}"),
        json!({"metadata": {"labels": labels}}),
    );
    let values =
        "image.repository=localhost/glovebox,engineersGroup=engineers,controller.replicas=1";
    cluster
        .helm(&format!(
            "install glovebox CHART --create-namespace --wait --set {values}"
        ))
        .ok();
    let pool = format!("{GLOVEBOX}/sandboxpools/default");
    let until_found = |enforcement: &str| {
        until(
            &format!("the probe finds the network {enforcement}"),
            || lab.api.get(&pool).unwrap()["status"]["network"]["enforcement"] == enforcement,
        )
    };
    let create = "create --gpus 0 --cpus 1 --memory 1Gi --no-workspace --dry-run";

    until_found("Unenforced");
    lab.alice
        .run(create)
        .fails(1, "NetworkPolicies are not enforced on real");
    lab.until_pool_says("network.unenforced");
    let doctor = lab.admin.run("doctor").stdout;
    assert!(
        doctor
            .lines()
            .any(|line| line.starts_with("FAIL") && line.contains("network-policy")),
        "{doctor}"
    );

    lab.admin
        .run_line("ip rule add ipproto tcp dport 7401-7402 blackhole")
        .ok();
    lab.api
        .patch(&pool, json!({"spec": {"lease": {"max": "3d"}}}));
    until_found("Enforced");
    lab.alice.ok(create);
    until("the probe has left nothing", || {
        ["pods", "networkpolicies"]
            .iter()
            .all(|plural| lab.api.list(&lab.path(plural)).is_empty())
    });
}
