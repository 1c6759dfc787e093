//! The fault run's limits, working hours and administrator, and the observer's checks of them.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::observer::{Change, LATEST_END, is_deleted, text, time};
use crate::rig::api::GLOVEBOX;
use crate::rig::lab::Lab;
use crate::rig::relay::Dice;
use crate::rig::supply::Supply;
use crate::rig::{now, until};

pub const QUEUED_PER_USER: usize = 2;
/// The pool's default.
const GPUS_PER_USER: u64 = 8;
/// Its maintenance is booked before the run, so no lease may ever overlap it.
const PLANNED_NODE: &str = "chaos-7";
/// Its maintenance comes by force, in the middle of the run.
const FORCED_NODE: &str = "chaos-8";
const DAY: i64 = 86_400;

pub struct Window {
    from: i64,
    until: i64,
}

fn timestamp(second: i64) -> jiff::Timestamp {
    jiff::Timestamp::from_second(second).unwrap()
}

fn maintain(lab: &Lab, node: &str, windows: &[Window], force: bool) -> bool {
    let entry = |window: &Window| json!({"from": timestamp(window.from), "until": timestamp(window.until), "force": force});
    let spec = json!({"spec": {"maintenance": windows.iter().map(entry).collect::<Value>()}});
    lab.api
        .request("PATCH", &format!("{GLOVEBOX}/gpunodes/{node}"), spec)
        .is_ok()
}

pub fn book_maintenance(lab: &Lab) -> Vec<Window> {
    let starts = (0..10).map(|number| now() + 150 + number * 300);
    let windows: Vec<_> = starts
        .map(|from| Window {
            from,
            until: from + 20,
        })
        .collect();
    until("the node has its record", || {
        maintain(lab, PLANNED_NODE, &windows, false)
    });
    lab.until_pool_says("Maintenance (M)");
    windows
}

/// For half a day.
pub fn hours_from_the_next_minute() -> Value {
    let [from, to] =
        [60, DAY / 2].map(|ahead| timestamp(now() + ahead).strftime("%H:%M").to_string());
    json!({"from": from, "to": to, "timeZone": "UTC"})
}

/// Perhaps about the sandbox at `path`.
pub fn give_one(lab: &Lab, dice: &Dice, path: &str) {
    let spec = match dice.below(16) {
        0..2 => json!({"promoted": {"reason": "urgent"}}),
        2..8 => json!({"endRequest": {"at": timestamp(now() + 1 + dice.below(3) as i64)}}),
        8 => {
            maintain(
                lab,
                FORCED_NODE,
                &[Window {
                    from: now() + 5,
                    until: now() + 15,
                }],
                true,
            );
            return;
        }
        _ => return,
    };
    lab.api.request("PATCH", path, json!({"spec": spec})).ok();
}

/// Looks at each new place that a sandbox is given, and at each end that was asked for.
pub fn check(history: &[Change], windows: &[Window]) -> Vec<String> {
    let mut sandboxes = BTreeMap::new();
    let mut violations = Vec::new();
    for Change {
        is_removal, object, ..
    } in history.iter().filter(|change| change.kind == "sandboxes")
    {
        let name = text(object, "/metadata/name");
        if *is_removal {
            sandboxes.remove(name);
            continue;
        }
        let old = sandboxes.insert(name, object).unwrap_or(&Value::Null);
        let is_own = |other: &&Value| other["spec"]["owner"] == object["spec"]["owner"];
        let own: Vec<_> = sandboxes.values().copied().filter(is_own).collect();
        let found = match [old, object].map(|sandbox| text(sandbox, "/status/phase")) {
            ["", "Queued"] if had_to_wait(object) => {
                too_many_queued(&own).or(misplaced(object, windows))
            }
            ["Queued", "Starting"] => too_many_gpus(object, &own).or(misplaced(object, windows)),
            [_, "Queued" | "Starting" | "Running"] => misplaced(object, windows),
            ["Starting" | "Running", "Ending"] => ended_late(object),
            _ => None,
        };
        violations.extend(found.map(|finding| format!("{finding}: {name}")));
    }
    violations.dedup();
    violations
}

/// One that could start at once is not held to the limit, though it may be queued until the last guest has left.
fn had_to_wait(sandbox: &Value) -> bool {
    !["HandOver", "StatusNotStored"].contains(&text(sandbox, "/status/reason"))
}

fn too_many_queued(own: &[&Value]) -> Option<&'static str> {
    let waits = |sandbox: &&&Value| {
        text(sandbox, "/status/phase") == "Queued"
            && !is_deleted(sandbox)
            && sandbox["spec"]["endRequest"].is_null()
    };
    (own.iter().filter(waits).count() > QUEUED_PER_USER).then_some("over a limit")
}

/// Promises that were stored halfway through a repair stand, so an owner who has had one moved is not judged.
fn too_many_gpus(granted: &Value, own: &[&Value]) -> Option<&'static str> {
    let start = time(granted, "/status/booking/from");
    let runs_on = |sandbox: &&&Value| {
        ["Starting", "Running"].contains(&text(sandbox, "/status/phase"))
            && time(sandbox, "/status/expiresAt") > start
    };
    let gpus: u64 = own
        .iter()
        .filter(runs_on)
        .filter_map(|sandbox| sandbox["status"]["booking"]["gpus"].as_u64())
        .sum();
    let was_disturbed = own.iter().any(|sandbox| {
        sandbox["status"]["delay"].is_object() || sandbox["spec"]["promoted"].is_object()
    });
    (gpus > GPUS_PER_USER * Supply::of_this_run().per_card() && !was_disturbed)
        .then_some("over a limit")
}

fn misplaced(sandbox: &Value, windows: &[Window]) -> Option<&'static str> {
    let from = time(sandbox, "/status/booking/from")?;
    let until = time(sandbox, "/status/booking/until")?;
    let is_in_a_window = windows
        .iter()
        .any(|window| window.from < until && from < window.until);
    if is_in_a_window && text(sandbox, "/status/booking/node") == PLANNED_NODE {
        return Some("booked during maintenance");
    }
    let (hour, minute) = text(sandbox, "/spec/lease/startBetween/from").split_once(':')?;
    let opens = (hour.parse::<i64>().unwrap() * 60 + minute.parse::<i64>().unwrap()) * 60;
    ((from - opens).rem_euclid(DAY) > DAY / 2).then_some("booked out of hours")
}

fn ended_late(sandbox: &Value) -> Option<&'static str> {
    let lateness = time(sandbox, "/status/endedAt")? - time(sandbox, "/spec/endRequest/at")?;
    (lateness > LATEST_END).then_some("left running")
}
