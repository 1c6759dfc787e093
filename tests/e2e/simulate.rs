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

/// Checks every promise and every node, and returns the summary.
fn audit(trace: &Path) -> Value {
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
        waits.push((start - submit) as f64);
    }
    changes.values().fold(0, |held, change| {
        Some(held + change)
            .filter(|&held| held <= 8)
            .expect("a node was overbooked")
    });
    let mean = waits.iter().sum::<f64>() / waits.len() as f64;
    assert!((report["summary"]["wait"]["mean"].as_f64().unwrap() - mean).abs() < 1.0);
    report["summary"].clone()
}

/// In hours: the mean of all requests, the mean of those for 8 GPUs, and the worst.
fn figures(waits: &Value) -> [f64; 3] {
    ["/wait/mean", "/waitByGpus/8/mean", "/wait/max"]
        .map(|figure| waits.pointer(figure).unwrap().as_f64().unwrap() / 3600.0)
}

#[test]
fn the_public_traces_wait_no_longer_than_asked_and_the_baselines_are_the_published_ones() {
    struct Goal {
        trace: &'static str,
        most: [f64; 3],
        pending_pods: f64,
        strict_order: f64,
    }
    let goals = [
        Goal {
            trace: "itp-02",
            most: [4.6, 9.2, 126.0],
            pending_pods: 6.58,
            strict_order: 13.15,
        },
        Goal {
            trace: "itp-06",
            most: [28.0, 53.0, 404.0],
            pending_pods: 87.03,
            strict_order: 140.45,
        },
    ];
    for goal in goals {
        let Some(trace) = shared(
            &format!("traces/{}.csv", goal.trace),
            "waits on a public trace",
        ) else {
            continue;
        };
        let summary = audit(&trace);
        let waits = figures(&summary);
        assert!(
            waits
                .iter()
                .zip(goal.most)
                .all(|(&wait, most)| wait <= most),
            "{}: {waits:?}",
            goal.trace
        );
        for (baseline, published) in [
            ("pendingPods", goal.pending_pods),
            ("strictOrder", goal.strict_order),
        ] {
            let [mean, ..] = figures(&summary["baselines"][baseline]);
            assert!(
                (mean - published).abs() < 0.01,
                "{} {baseline}: {mean}",
                goal.trace
            );
        }
    }
}

#[test]
fn the_sample_waits_less_with_another_node() {
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/week.csv");
    let [with_eight, ..] = figures(&audit(&sample));
    let [with_nine, ..] = figures(&simulate(&sample, "--nodes 9")["summary"]);
    assert!(with_nine < with_eight);
}

#[test]
fn each_limit_refuses_or_delays_what_it_would_in_a_pool() {
    let home = tempfile::tempdir().unwrap();
    let trace = home.path().join("trace.csv");
    let rows = "id,submit,gpus,lease,user,namespace,not_before\na,0,8,3600,ann,ml,\nb,1,8,3600,ann,ml,9000\nc,2,8,3600,ann,ml,90000\nd,3,8,3600,bo,ml,\n";
    fs::write(&trace, rows).unwrap();
    for (options, expected) in [
        ("", json!([0, 9000, 90_000, 3])),
        ("--queued-per-user 1", json!([0, 9000, null, 3])),
        ("--gpu-hours-per-week 8", json!([0, null, null, 3])),
        ("--max-ahead 1d", json!([0, 9000, null, 3])),
        ("--gpus-per-namespace 8", json!([0, 9000, 90_000, 3600])),
    ] {
        let report = simulate(&trace, options);
        let starts = report["requests"]
            .as_array()
            .unwrap()
            .iter()
            .map(|request| request["start"].clone());
        assert_eq!(starts.collect::<Value>(), expected, "{options}");
    }
}

#[test]
fn allowances_limits_and_refusals_apply() {
    let home = tempfile::tempdir().unwrap();
    let trace = home.path().join("trace.csv");
    fs::write(&trace, "\u{feff}id,submit,gpus,lease,used,user\r\nb,10,1,100,,ann\r\na,0,1,100,50,ann\r\nbig,0,9,100,1,bo\r\n").unwrap();
    let report = simulate(
        &trace,
        "--slack-percent 0 --sandboxes-per-user 1 --start-allowance 5s --shutdown-grace 2s",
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
