//! A pool's history, on a real API server.

use serde_json::{Value, json};

use crate::rig::api::GLOVEBOX;
use crate::rig::lab::{Lab, lab};
use crate::rig::until;

fn records(lab: &Lab) -> Vec<Value> {
    lab.api.list(&format!(
        "{GLOVEBOX}/usagerecords?fieldSelector=spec.pool={}",
        lab.name
    ))
}

/// The name and the reason in each stored row, sorted.
fn stored_endings(lab: &Lab) -> Vec<String> {
    let mut endings = Vec::new();
    for record in records(lab) {
        for row in record["spec"]["rows"].as_str().unwrap().lines() {
            let columns: Vec<_> = row.split(',').collect();
            endings.push(format!("{} {}", columns[3], columns[16]));
        }
    }
    endings.sort();
    endings
}

fn store_day(lab: &Lab, day: &str, rows: &str) {
    let metadata = json!({"name": format!("{}.{day}.0", lab.name), "labels": {"glovebox.dev/day": day.replace('-', "")}});
    let capacity = json!([{"from": format!("{day}T00:00:00Z"), "gpus": {"H100": 8}}]);
    let spec = json!({"pool": lab.name, "capacity": capacity, "rows": rows});
    lab.api.create(
        &format!("{GLOVEBOX}/usagerecords"),
        json!({"apiVersion": "glovebox.dev/v1alpha1", "kind": "UsageRecord", "metadata": metadata, "spec": spec}),
    );
}

#[test]
fn each_lease_leaves_one_row_and_is_counted_while_it_runs() {
    let lab = lab("history", 1, 2, json!({}));
    lab.alice.ok("create expires");
    lab.alice.ok("create deleted");
    lab.bob.ok("create impatient --no-wait");
    lab.bob.ok("delete impatient");
    lab.alice.ok("delete deleted");
    lab.move_end("expires", 1);
    lab.alice.until_phase("expires", "Ended");
    lab.alice.ok("delete expires");
    lab.bob.ok("create running --gpus 2");
    assert_eq!(
        stored_endings(&lab),
        ["deleted Deleted", "expires Expired", "impatient GaveUp"]
    );

    let usage = lab.bob.json("usage --by pool,user");
    let of = |user: &str| {
        let mut items = usage["items"].as_array().unwrap().iter();
        let item = items.find(|item| item["pool"] == "history" && item["user"] == user);
        ["leases", "gaveUp"].map(|figure| item.unwrap()[figure].clone())
    };
    assert_eq!(of("alice@example.com"), [2, 0]);
    assert_eq!(of("bob@example.com"), [1, 1]);
    let noted = records(&lab);
    let capacity = noted[0]["spec"]["capacity"].as_array().unwrap();
    assert_eq!(
        capacity.last().unwrap()["gpus"],
        json!({"H100 SXM5 80GB": 2})
    );
}

#[test]
fn a_past_day_is_summed_replayed_and_at_last_forgotten() {
    let lab = lab("past", 1, 8, json!({"usage": {"keep": "9999d"}}));
    until("the controller has seen the pool's terms", || {
        !records(&lab).is_empty()
    });
    store_day(
        &lab,
        "2020-03-02",
        "a,past,past,night,=1+1,n1,H100,true,4,12h,2020-03-01T18:00:00Z,,,2020-03-01T18:00:00Z,,2020-03-02T06:00:00Z,Expired,6h,6h,0s\n\
         b,past,past,all,bob,n1,H100,false,8,4h,2020-03-02T05:00:00Z,,,2020-03-02T06:00:00Z,,2020-03-02T09:00:00Z,Deleted,3h,0s,0s\n\
         edited by hand\n",
    );
    let day = "--since 2020-03-02 --until 2020-03-02";
    let sheet = lab.alice.run(&format!("usage {day} -o csv"));
    assert!(sheet.stderr.contains("1 line of the UsageRecords cannot"));
    let period = "2020-03-02T00:00:00Z,2020-03-03T00:00:00Z";
    assert_eq!(
        sheet.ok().lines().skip(1).collect::<Vec<_>>(),
        [
            format!("'=1+1,{period},1,24,12,12,0,0.125,0.5,,,0"),
            format!("bob,{period},1,24,24,0,0,0.125,0,3600,3600,0"),
        ]
    );
    let table = lab.alice.ok(&format!("usage {day}"));
    assert!(
        table.contains("██████░░░░░░") && table.contains("48.0"),
        "{table}"
    );

    let trace = lab
        .alice
        .ok("usage --since 2020-03 --until 2020-03 --trace");
    let start_of_the_second = |nodes: &str| {
        let mut simulation = lab.alice.start(&format!("simulate - {nodes} -o json"));
        simulation.type_in(&trace);
        let report: Value = serde_json::from_str(&simulation.finish().ok()).unwrap();
        let requests = &report["requests"];
        requests[1]["start"].as_i64().unwrap() - requests[0]["start"].as_i64().unwrap()
    };
    assert_eq!(start_of_the_second("--model h100=1x8"), 12 * 3600);
    assert_eq!(start_of_the_second("--model h100=2x8"), 11 * 3600);

    lab.edit_pool(json!({"usage": {"keep": "400d"}}));
    until("only today's is left", || {
        let is_old = |record: &Value| record["metadata"]["name"] == "past.2020-03-02.0";
        let left = records(&lab);
        !left.is_empty() && !left.iter().any(is_old)
    });
}
