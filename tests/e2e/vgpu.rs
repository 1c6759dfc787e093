//! A pool of slices, on a real scheduler.

use base64::prelude::*;
use serde_json::json;

use crate::rig::cluster::H100;
use crate::rig::lab::lab_with;
use crate::rig::supply::{SLICE, Supply};
use crate::rig::until;
use crate::rig::web::OwnServer;

#[test]
fn a_slice_comes_only_by_name_with_its_hosts_driver_and_counts_as_its_share() {
    let profiles = json!([{"resource": SLICE, "perCard": 2}]);
    let vgpu = json!({"profiles": profiles, "licenseSecretRef": {"name": "licence"}, "driverUrl": "http://files.test/grid.run?a=1&b=2"});
    let lab = lab_with(
        Supply::Vgpu,
        "sliced",
        4,
        json!({"vgpu": vgpu, "limits": {"gpusPerUser": 1}}),
    );
    lab.api.create(
        &lab.path("secrets"),
        json!({"metadata": {"name": "licence"}, "stringData": {"token": "the.licence.token\n"}}),
    );
    let alice = &lab.alice;
    lab.until_pool_says("A10-12Q 12GB slice");
    for (options, saying) in [
        ("", "only by name; give one of these as the model: A10-12Q"),
        ("--model a10", "A10-12Q 12GB slice"),
        ("--model 12q --gpus 2", "only one slice"),
        (
            "--model 12q --driver 580",
            "vGPU driver that suits its host",
        ),
    ] {
        alice.run(&format!("create no {options}")).fails(1, saying);
    }

    let server = OwnServer::start(alice, "");
    let visitor = server.log_in("sliced");
    for page in ["pool", "new"] {
        visitor.get(page).is(200, "A10-12Q 12GB slice");
    }

    let created = alice.run("create one --model a10-12q");
    assert!(
        created
            .stderr
            .contains("GPU profilers, debuggers and unified memory are off"),
        "{created:?}"
    );
    created.ok();
    let vm = lab.get("virtualmachines/one").unwrap();
    let gpu = json!({"name": "gpu0", "deviceName": SLICE, "virtualGPUOptions": {"display": {"enabled": false}}});
    assert_eq!(
        vm["spec"]["template"]["spec"]["domain"]["devices"]["gpus"],
        json!([gpu])
    );
    let seed = BASE64_STANDARD.decode(
        lab.get("secrets/one.seed").unwrap()["data"]["userdata"]
            .as_str()
            .unwrap(),
    );
    let seed = String::from_utf8(seed.unwrap()).unwrap();
    assert!(seed.contains("token=the.licence.token ") && seed.contains("grid.run?a=1&b=2"));
    assert!(!alice.ok("show one -o json").contains("licence.token"));

    // Two make the one card that she may have.
    alice.ok("create two --model 12q");
    let third = alice.json("create three --model 12q --no-wait");
    assert_eq!(third["status"]["reason"], "UserLimit");
    alice.ok("delete three");
    alice.ok("delete two");

    lab.add_node(2, json!({H100: "1", "nvidia.com/L40S-24Q": "2"}));
    lab.until_pool_says("2 of 2 node");
    assert_eq!(
        lab.bob.json("create whole")["status"]["booking"]["resource"],
        H100
    );
    assert_eq!(
        lab.admin.json("create next --no-wait")["status"]["phase"],
        "Queued"
    );

    let held_for = jiff::Timestamp::from_second(crate::rig::now() - 7200).unwrap();
    lab.api.patch(
        &lab.path("sandboxes/one/status"),
        json!({"status": {"booking": {"from": held_for}}}),
    );
    until("two hours of half a card are one GPU-hour", || {
        let usage = alice.json("usage --by pool,model");
        let mut items = usage["items"].as_array().unwrap().iter();
        let slices =
            items.find(|item| item["pool"] == "sliced" && item["model"] == "A10-12Q 12GB slice");
        (1.0..1.1).contains(&slices.unwrap()["gpuHours"].as_f64().unwrap())
    });
}
