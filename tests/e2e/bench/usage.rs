//! What a long history and many guests' reports cost.

use std::time::Duration;

use jiff::{Timestamp, ToSpan};
use serde_json::json;

use super::{cpu_time, median, peak_memory, timed};
use crate::rig::api::GLOVEBOX;
use crate::rig::cluster::Cluster;
use crate::rig::{now, until};

#[test]
#[ignore = "a benchmark: `make bench`"]
fn summing_a_year() {
    let cluster = Cluster::start();
    let controller = cluster.controller();
    let lab = cluster.lab("year", 8, 8, json!({}));
    let memory_before = peak_memory(&controller);
    for days_ago in 1..=365 {
        let midnight = Timestamp::from_second((now() / 86_400 - days_ago) * 86_400).unwrap();
        let row = |number: i64| {
            let start = midnight + (number * 5).minutes();
            let end = start + 4.hours();
            let user = number % 50;
            format!(
                "{days_ago:08x}{number:08x},year,sandboxes,box-{number},engineer-{user}@example.com,gpu-{},H100 SXM5 80GB,false,1,4h,\
                 {start},,{start},{start},{start},{end},Expired,2h50m,1h8m,2m\n",
                number % 8
            )
        };
        let metadata = json!({
            "name": format!("year.{}.0", midnight.strftime("%F")),
            "labels": {"glovebox.dev/day": midnight.strftime("%Y%m%d").to_string()},
        });
        let capacity = json!([{"from": midnight, "gpus": {"H100 SXM5 80GB": 64}}]);
        let spec = json!({"pool": "year", "capacity": capacity, "rows": (0..200).map(row).collect::<String>()});
        lab.api.create(
            &format!("{GLOVEBOX}/usagerecords"),
            json!({"apiVersion": "glovebox.dev/v1alpha1", "kind": "UsageRecord", "metadata": metadata, "spec": spec}),
        );
    }
    for by in ["user", "day"] {
        let sum = || {
            let usage = lab.alice.json(&format!("usage --since 367d --by {by}"));
            assert_eq!(usage["total"]["leases"], 73_000);
        };
        let seconds = median((0..5).map(|_| timed(sum)).collect());
        println!("\n== a year of 200 leases a day, by {by}: {seconds:.2} s (median of 5)");
    }
    drop(controller);
    let controller = cluster.controller();
    lab.edit_pool(json!({"usage": {"keep": "364d"}}));
    until("a new controller has looked through them", || {
        let oldest = Timestamp::now() - (365 * 24).hours();
        let path = format!("{GLOVEBOX}/usagerecords/year.{}.0", oldest.strftime("%F"));
        lab.api.get(&path).is_none()
    });
    println!(
        "== the controller's peak: {memory_before:.1} MiB with no history, {:.1} MiB with that year",
        peak_memory(&controller)
    );
}

#[test]
#[ignore = "a benchmark: `make bench`"]
fn polling_guests() {
    // The stand-in takes too long to start 1,000. These are asked four times as often as by default, to the same total.
    const GUESTS: usize = 250;
    const WATCHED: Duration = Duration::from_secs(150);
    let cluster = Cluster::start();
    let controller = cluster.controller();
    let lab = cluster.lab(
        "polled",
        GUESTS.div_ceil(8),
        8,
        json!({"idle": {"after": "5m"}}),
    );
    cluster.kubevirt.script_all_in("polled", |script| {
        script.report = Some("{\"quiet\":0,\"signal\":\"gpu\",\"keep\":0}\n".into())
    });
    let names: Vec<_> = (0..GUESTS).map(|number| format!("box-{number}")).collect();
    let questions = |name: &String| lab.script(name, |script| script.briefings.len());
    for batch in names.chunks(50) {
        for name in batch {
            lab.submit(name, json!({"owner": name})).unwrap();
        }
        until("they have been asked", || {
            batch.iter().all(|name| questions(name) > 0)
        });
    }
    let all_questions = || names.iter().map(questions).sum::<usize>();
    cluster.kubevirt.pause(true);
    // The first sweep after a guest has started looks at it once more.
    std::thread::sleep(Duration::from_secs(90));

    let versions = || {
        let sandboxes = lab.api.list(&lab.path("sandboxes"));
        let version = |sandbox: &serde_json::Value| sandbox["metadata"]["resourceVersion"].clone();
        sandboxes.iter().map(version).collect::<Vec<_>>()
    };
    let settled = versions();
    let cpu_before = cpu_time(&controller);
    let asked_before = all_questions();
    std::thread::sleep(WATCHED);
    println!(
        "\n== {GUESTS} running guests, for {WATCHED:?}: {} questions, {:.2}% of a core",
        all_questions() - asked_before,
        (cpu_time(&controller) - cpu_before) / WATCHED.as_secs_f64() * 100.0
    );
    assert!(versions() == settled, "a Sandbox was written");
}
