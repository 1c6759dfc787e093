//! The chart with slices and with DRA. It has a cluster of its own, since its pool changes what everybody may do.

use serde_json::{Value, json};

use super::{act, expect};
use crate::rig::api::{Api, GLOVEBOX};
use crate::rig::cluster::{Cluster, allow};
use crate::rig::supply::{DEVICE_CLASS, DRA, SLICE, Supply};
use crate::rig::{free_port, until};

#[test]
fn slices_and_claims_are_guarded_only_while_a_pool_asks_for_them() {
    let cluster = Cluster::bare(
        ([127, 0, 0, 1], free_port()).into(),
        "--endpoint-reconciler-type none",
    );
    let values = "image.repository=unused,controller.replicas=0,reaper.schedule=@yearly,engineersGroup=engineers";
    cluster
        .helm(&format!(
            "install glovebox CHART --create-namespace --no-hooks --set {values}"
        ))
        .ok();
    let _controller = cluster
        .service_account("glovebox-controller", Value::Null)
        .start("controller");
    cluster
        .admin
        .create("/api/v1/namespaces", json!({"metadata": {"name": "team"}}));
    let anything =
        json!({"apiGroups": ["", "resource.k8s.io"], "resources": ["*"], "verbs": ["*"]});
    allow(&cluster.admin, "engineers", Some("team"), anything);
    let lab = cluster.enter("sandboxes");
    Supply::Vgpu.add_node(&lab, 1, 2);
    Supply::Dra.add_node(&lab, 2, 2);
    let edit_pool = |spec: Value| {
        lab.api.patch(
            &format!("{GLOVEBOX}/sandboxpools/default"),
            json!({"spec": spec}),
        )
    };
    let bob = Api::new(&cluster.dir.join("bob"));
    let claims = |class: &str| {
        let exactly = json!({"devices": {"requests": [{"name": "a", "exactly": {"deviceClassName": class}}]}});
        let or_else = json!({"devices": {"requests": [{"name": "a", "firstAvailable": [{"name": "b", "deviceClassName": class}]}]}});
        [
            ("resourceclaims", exactly),
            ("resourceclaimtemplates", json!({"spec": or_else})),
        ]
        .map(|(plural, spec)| {
            let path = format!("{DRA}/namespaces/team/{plural}?dryRun=All");
            let answer = bob.request(
                "POST",
                &path,
                json!({"metadata": {"name": "a"}, "spec": spec}),
            );
            answer.map(drop).map_err(|(code, _)| code)
        })
    };
    let is_refused = |resource| matches!(act::pod(&bob, "team", resource), Err((403, why)) if why.contains("glovebox create"));

    edit_pool(
        json!({"vgpu": {"enabled": true, "profiles": [{"resource": "example.com/half", "perCard": 2}]}}),
    );
    lab.until_pool_says("2/2");
    until("slices are guarded", || {
        [SLICE, "nvidia.com/L40S-24Q", "example.com/half"]
            .into_iter()
            .all(is_refused)
    });
    assert_eq!(claims(DEVICE_CLASS), [Ok(()), Ok(())]);
    lab.alice.ok("create slice --model 12q");
    lab.alice.ok("delete slice");

    edit_pool(json!({"vgpu": {"enabled": false}, "allocation": "DRA"}));
    until("claims are guarded", || {
        claims(DEVICE_CLASS) == [Err(403), Err(403)]
    });
    assert_eq!(claims("gpu.nvidia.com"), [Ok(()), Ok(())]);
    expect(true, act::pod(&bob, "team", SLICE));
    lab.until_pool_says("H100");
    lab.alice.ok("create cards --gpus 2");
    lab.alice.ok("delete cards");
    until("nothing is left", || lab.children().is_empty());
}
