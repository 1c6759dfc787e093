//! Many short leases on 64 GPUs, with two controllers and the reaper, while things go wrong.
//!
//! CHAOS_LEASES and CHAOS_SEED set the run, and CHAOS_FAULTS=0 leaves the faults out. The seed fixes the
//! requests and the order of the faults, though not how they interleave with the programs.

mod faults;
mod observer;
mod orders;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::rig::api::GLOVEBOX;
use crate::rig::cluster::Cluster;
use crate::rig::lab::Lab;
use crate::rig::relay::{Dice, Relay};
use crate::rig::supply::Supply;
use crate::rig::{now, until};
use faults::Saboteur;

/// About twice what fits at once, so that there is always a queue.
const OUTSTANDING: usize = 44;
const OWNERS: u64 = 24;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

/// None while the API server is down.
fn sandboxes(lab: &Lab) -> Option<Vec<Value>> {
    serde_json::from_value(
        lab.api
            .request("GET", &lab.path("sandboxes"), Value::Null)
            .ok()?["items"]
            .take(),
    )
    .ok()
}

fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

/// Volumes that every node reaches, bound as soon as they are claimed.
fn provide_storage(lab: &Lab) {
    let class = json!({"metadata": {"name": "any", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}, "provisioner": "kubernetes.io/no-provisioner"});
    lab.api
        .create("/apis/storage.k8s.io/v1/storageclasses", class);
    for number in 0..OWNERS {
        let spec = json!({"capacity": {"storage": "100Gi"}, "accessModes": ["ReadWriteOnce"], "storageClassName": "any", "hostPath": {"path": "/unused"}});
        lab.api.create(
            "/api/v1/persistentvolumes",
            json!({"metadata": {"name": format!("volume-{number}")}, "spec": spec}),
        );
    }
    until("the pool has workspaces", || {
        lab.api
            .get(&format!("{GLOVEBOX}/sandboxpools/chaos"))
            .unwrap()["status"]["workspaces"]
            == true
    });
}

/// Submits, extends and gives back until `leases` have run. Returns whether the queue ever stood still.
fn drive(lab: &Lab, dice: &Dice, leases: u64, faults_done: &AtomicBool) -> bool {
    let mut submitted = 0;
    let mut progress = Instant::now();
    let mut ran = std::collections::BTreeSet::new();
    while progress.elapsed() < Duration::from_secs(100) {
        std::thread::sleep(Duration::from_millis(400));
        let Some(all) = sandboxes(lab) else { continue };
        let (ended, live): (Vec<_>, Vec<_>) = all
            .iter()
            .partition(|sandbox| sandbox["status"]["phase"] == "Ended");
        let before = ran.len();
        ran.extend(
            all.iter()
                .filter(|sandbox| sandbox["status"]["leaseId"].is_string())
                .map(|sandbox| name(sandbox).to_owned()),
        );
        if ran.len() > before {
            progress = Instant::now();
        }
        for record in ended {
            lab.api
                .request(
                    "DELETE",
                    &lab.path(&format!("sandboxes/{}", name(record))),
                    Value::Null,
                )
                .ok();
        }
        let wants_more = ((ran.len()
            + live
                .iter()
                .filter(|sandbox| !ran.contains(name(sandbox)))
                .count()) as u64)
            < leases
            || !faults_done.load(Relaxed);
        if !wants_more && live.is_empty() {
            return false;
        }
        for _ in (live.len()..OUTSTANDING).take(if wants_more { 4 } else { 0 }) {
            let owner = dice.below(OWNERS);
            let gpus = [1, 1, 1, 2, 2, 2, 4, 8][dice.below(8) as usize];
            let workspace = (dice.below(4) == 0).then(|| json!({"name": format!("home-{owner}")}));
            let hours = (dice.below(20) == 0).then(orders::hours_from_the_next_minute);
            let spec = json!({"owner": format!("user-{owner}"), "gpus": {"count": gpus, "model": Supply::of_this_run().model()}, "workspace": workspace, "lease": {"duration": format!("{}s", 2 + dice.below(7)), "startBetween": hours}});
            submitted += 1;
            lab.submit(&format!("lease-{submitted}"), spec).ok();
        }
        if let Some(sandbox) = dice.pick(&live) {
            let path = lab.path(&format!("sandboxes/{}", name(sandbox)));
            match dice.below(8) {
                0 => drop(lab.api.request("DELETE", &path, Value::Null)),
                1 | 2 => drop(lab.api.request(
                    "PATCH",
                    &path,
                    json!({"spec": {"lease": {"duration": "10s"}}}),
                )),
                3 => orders::give_one(lab, dice, &path),
                _ => {}
            }
        }
    }
    true
}

#[test]
#[ignore = "takes minutes: `make chaos`"]
fn the_promises_hold_through_faults() {
    let leases = setting("CHAOS_LEASES", 1000);
    let seed = setting("CHAOS_SEED", 1);
    let with_faults = setting("CHAOS_FAULTS", 1) > 0;
    let cluster = Cluster::start_with("--etcd-compaction-interval 0");
    let mut saboteur = Saboteur::new(&cluster, seed);
    let lab = cluster.lab(
        "chaos",
        8,
        8,
        json!({"lease": {"startAllowance": "2m", "shutdownGrace": "2s", "warnBefore": []}, "limits": {"queuedPerUser": orders::QUEUED_PER_USER}}),
    );
    provide_storage(&lab);
    let windows = orders::book_maintenance(&lab);
    let origin = lab.api.get("/api/v1/namespaces").unwrap()["metadata"]["resourceVersion"].take();

    let (reaper_relay, reaper) = Relay::start(&cluster, "reaper", seed);
    reaper_relay.is_faulty.store(with_faults, Relaxed);
    let over = AtomicBool::new(false);
    let faults_done = AtomicBool::new(!with_faults);
    let reaping = std::sync::Mutex::new(());
    let started = now();
    let mut tally = BTreeMap::new();
    let mut stood_still = false;
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !over.load(Relaxed) {
                drop(reaping.lock().map(|_turn| reaper.run("reap")));
                std::thread::sleep(Duration::from_secs(8));
            }
        });
        if with_faults {
            scope.spawn(|| tally = saboteur.run(&lab, &reaping, &faults_done, &over));
        }
        stood_still = drive(&lab, &Dice::new(seed), leases, &faults_done);
        over.store(true, Relaxed);
    });
    // The controllers get one sweep's time to clear up after the last.
    let deadline = Instant::now() + Duration::from_secs(75);
    while Instant::now() < deadline
        && !stood_still
        && !(lab.children().is_empty() && sandboxes(&lab).is_some_and(|left| left.is_empty()))
    {
        for left in sandboxes(&lab).unwrap_or_default() {
            lab.api
                .request(
                    "DELETE",
                    &lab.path(&format!("sandboxes/{}", name(&left))),
                    Value::Null,
                )
                .ok();
        }
        std::thread::sleep(Duration::from_secs(1));
    }

    let injected = saboteur.injected() + reaper_relay.injected.load(Relaxed);
    let by_hand = saboteur.stop();
    // Without its cache, it replays every change from etcd.
    cluster.restart_api_server("--watch-cache=false");
    let history = observer::history(&lab, origin.as_str().unwrap());
    let mut verdict = observer::judge(&history, &by_hand, now());
    let records = lab.api.list(&format!("{GLOVEBOX}/usagerecords"));
    verdict
        .violations
        .extend(observer::check_usage(&history, &records));
    verdict.violations.extend(orders::check(&history, &windows));
    println!("seed {seed}, {} s: {}", now() - started, verdict.summary);
    println!(
        "faults: {tally:?}, and {injected} conflicts, 429s, lost replies and dropped or delayed watches"
    );
    assert!(
        verdict.violations.is_empty(),
        "{}\n{}",
        verdict
            .violations
            .iter()
            .take(30)
            .cloned()
            .collect::<Vec<_>>()
            .join("\n"),
        observer::stories(&history, &verdict.violations)
    );
    assert!(
        !stood_still,
        "the queue stood still: {:#}",
        json!(sandboxes(&lab))
    );
}
