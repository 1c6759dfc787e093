//! `glovebox simulate`, checked from its output alone.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::rig::cli::User;
use crate::rig::shared;

fn simulate(trace: &Path, options: &str) -> Value {
    let home = tempfile::tempdir().unwrap();
    User::new(home.path()).json(&format!("simulate '{}' {options}", trace.display()))
}

/// Checks every promise and every node, and returns the mean wait in hours of all and of 8-GPU requests.
fn audit(trace: &Path) -> (f64, f64) {
    let report = simulate(trace, "--nodes 8 --gpus-per-node 8");
    let mut changes = BTreeMap::<_, i64>::new();
    let mut waits = Vec::new();
    let text = fs::read_to_string(trace).unwrap();
    assert_eq!(
        report["requests"].as_array().unwrap().len(),
        text.lines().count() - 1
    );
    for (line, outcome) in text
        .lines()
        .skip(1)
        .zip(report["requests"].as_array().unwrap())
    {
        let cells: Vec<_> = line.split(',').collect();
        let [submit, gpus, _, used] =
            [1, 2, 3, 4].map(|column| cells[column].parse::<i64>().unwrap());
        let [promised, start, end] =
            ["promised", "start", "end"].map(|field| outcome[field].as_i64().unwrap());
        assert!(
            outcome["id"] == cells[0]
                && (submit..=promised).contains(&start)
                && end == start + used,
            "{line}: {outcome}"
        );
        for (time, change) in [(start, gpus), (end, -gpus)] {
            *changes
                .entry((outcome["node"].to_string(), time))
                .or_default() += change;
        }
        waits.push((gpus, (start - submit) as f64 / 3600.0));
    }
    changes.values().fold(0, |held, change| {
        Some(held + change)
            .filter(|&held| held <= 8)
            .expect("a node was overbooked")
    });
    let mean = |waits: Vec<f64>| waits.iter().sum::<f64>() / waits.len() as f64;
    (
        mean(waits.iter().map(|wait| wait.1).collect()),
        mean(
            waits
                .iter()
                .filter(|wait| wait.0 == 8)
                .map(|wait| wait.1)
                .collect(),
        ),
    )
}

#[test]
fn the_public_traces_wait_no_longer_than_their_baselines() {
    for (name, all, whole_nodes) in [("itp-02", 5.5, 10.6), ("itp-06", 45.5, 74.5)] {
        let Some(trace) = shared(&format!("traces/{name}.csv"), "waits on a public trace") else {
            continue;
        };
        let waits = audit(&trace);
        assert!(
            waits.0 <= all && waits.1 <= whole_nodes,
            "{name}: {waits:?}"
        );
    }
}

#[test]
fn the_sample_waits_less_with_another_node() {
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/week.csv");
    let (with_eight, _) = audit(&sample);
    assert!(
        simulate(&sample, "--nodes 9")["summary"]["wait"]["mean"]
            .as_f64()
            .unwrap()
            / 3600.0
            < with_eight
    );
}

#[test]
fn allowances_limits_and_refusals_apply() {
    let home = tempfile::tempdir().unwrap();
    let trace = home.path().join("trace.csv");
    fs::write(&trace, "\u{feff}id,submit,gpus,lease,used,user\r\nb,10,1,100,,ann\r\na,0,1,100,50,ann\r\nbig,0,9,100,1,bo\r\n").unwrap();
    let report = simulate(
        &trace,
        "--sandboxes-per-user 1 --start-allowance 5s --shutdown-grace 2s",
    );
    let expected = json!([
        {"id": "b", "node": "node-1", "promised": 107, "start": 57, "end": 164},
        {"id": "a", "node": "node-1", "promised": 0, "start": 0, "end": 57},
        {"id": "big", "node": null, "promised": null, "start": null, "end": null},
    ]);
    assert_eq!(
        (&report["requests"], &report["summary"]["refused"]),
        (&expected, &json!(1))
    );
    fs::write(&trace, "id,submit,gpus,lease\na,0,1,1h\n").unwrap();
    User::new(home.path())
        .run("simulate trace.csv")
        .fails(1, "line 2: lease is \"1h\"");
}
