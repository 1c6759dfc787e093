//! Reads the watch streams of a whole run, in etcd's one order, and looks for broken promises. It has none
//! of the product's code or types.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::{AsyncBufReadExt, StreamExt};
use serde_json::Value;

use crate::rig::cluster::H100;
use crate::rig::lab::Lab;
use crate::rig::supply::SLICE;
use crate::rig::{RUNTIME, seconds};

const GPUS_PER_NODE: u64 = 8;
/// The reaper's period, with an API server's restart on top.
pub const LATEST_END: i64 = 60;
/// What a start may be late by before that is a moved promise.
const START_SLACK: i64 = 32;
const KINDS: [&str; 10] = [
    "sandboxes",
    "virtualmachines",
    "pods",
    "workspaces",
    "persistentvolumeclaims",
    "secrets",
    "roles",
    "rolebindings",
    "networkpolicies",
    "poddisruptionbudgets",
];

pub struct Change {
    pub kind: &'static str,
    pub is_removal: bool,
    pub object: Value,
}

pub fn history(lab: &Lab, origin: &str) -> Vec<Change> {
    let replay = async |kind: &'static str| {
        let request = http::Request::get(format!(
            "{}?watch=true&resourceVersion={origin}",
            lab.path(kind)
        ))
        .body(Vec::new())
        .unwrap();
        let mut lines = Box::pin(
            lab.api
                .client()
                .request_stream(request)
                .await
                .unwrap()
                .lines(),
        );
        let mut changes = Vec::new();
        let mut silences = 0;
        loop {
            // etcd can be silent for long in the middle of a large history.
            let Ok(line) = tokio::time::timeout(Duration::from_secs(8), lines.next()).await else {
                let present = lab
                    .api
                    .send("GET", &lab.path(kind), &Value::Null)
                    .await
                    .unwrap();
                if leads_to(&changes, &present, origin) {
                    break;
                }
                silences += 1;
                assert!(
                    silences < 40,
                    "the history of {kind} stops after {} changes",
                    changes.len()
                );
                continue;
            };
            let mut event: Value =
                serde_json::from_str(&line.expect("the replay was cut off").unwrap()).unwrap();
            assert_ne!(event["type"], "ERROR", "{event}");
            for unused in ["managedFields", "annotations"] {
                event["object"]["metadata"][unused].take();
            }
            event["object"]["data"].take();
            changes.push(Change {
                kind,
                is_removal: event["type"] == "DELETED",
                object: event["object"].take(),
            });
        }
        changes
    };
    let mut all: Vec<_> = RUNTIME
        .block_on(futures::future::join_all(KINDS.map(replay)))
        .into_iter()
        .flatten()
        .collect();
    all.sort_by_key(|change| version(&change.object));
    all
}

fn version(object: &Value) -> u64 {
    text(object, "/metadata/resourceVersion").parse().unwrap()
}

/// Whether `changes` of one kind end in the objects of the list `present`.
fn leads_to(changes: &[Change], present: &Value, origin: &str) -> bool {
    let last: BTreeMap<_, _> = changes
        .iter()
        .map(|change| (text(&change.object, "/metadata/name"), change))
        .collect();
    let replayed: BTreeSet<_> = last
        .values()
        .filter(|change| !change.is_removal)
        .map(|change| version(&change.object))
        .collect();
    let listed = present["items"].as_array().unwrap().iter().map(version);
    !changes.is_empty()
        && replayed
            == listed
                .filter(|&version| version > origin.parse().unwrap())
                .collect()
}

pub fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object
        .pointer(pointer)
        .and_then(Value::as_str)
        .unwrap_or_default()
}

pub fn time(object: &Value, pointer: &str) -> Option<i64> {
    object.pointer(pointer).map(seconds)
}

fn lease_of(child: &Value) -> &str {
    text(child, "/metadata/labels/glovebox.dev~1lease")
}

/// The name of the Sandbox that `object` is, or belongs to.
fn sandbox_of(object: &Value) -> &str {
    object["metadata"]["labels"]["glovebox.dev/sandbox"]
        .as_str()
        .unwrap_or(text(object, "/metadata/name"))
}

pub fn is_deleted(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

fn holds(sandbox: &Value) -> bool {
    ["Starting", "Running", "Ending"].contains(&text(sandbox, "/status/phase"))
}

/// What became of the sandboxes that `violations` name, their VMs and pods, for whoever looks for the cause.
pub fn stories(history: &[Change], violations: &[String]) -> String {
    let named: BTreeSet<_> = violations
        .iter()
        .take(3)
        .flat_map(|said| said.split([' ', ':', ',', '/', '.']))
        .collect();
    let tell = |Change {
                    kind,
                    is_removal,
                    object,
                }: &Change| {
        let fields = [
            "resourceVersion",
            "name",
            "uid",
            "ownerReferences/0/uid",
            "deletionTimestamp",
        ]
        .map(|field| text(object, &format!("/metadata/{field}")));
        let phase = text(object, "/status/phase");
        let gone = if *is_removal { "gone" } else { "" };
        (KINDS[..3].contains(kind) && named.contains(sandbox_of(object)))
            .then(|| format!("{kind} {fields:?} {phase} {gone}\n"))
    };
    history.iter().filter_map(tell).collect()
}

#[derive(Default)]
pub struct Verdict {
    pub violations: Vec<String>,
    pub summary: String,
}

#[derive(Default)]
struct World<'a> {
    /// By kind and name.
    objects: BTreeMap<(&'a str, &'a str), &'a Value>,
    /// By lease id: its end as last promised.
    ends: BTreeMap<&'a str, i64>,
    lateness: Vec<i64>,
    promises_moved: u32,
    violations: Vec<String>,
}

impl<'a> World<'a> {
    fn all(&self, kind: &'a str) -> impl Iterator<Item = &'a Value> {
        self.objects
            .range((kind, "")..)
            .take_while(move |((found, _), _)| *found == kind)
            .map(|(_, object)| *object)
    }

    /// A lease has its GPUs while its record says so, and while its VM or pod exists whatever that says.
    /// But a deleted VM can start no hypervisor, so with no Sandbox to wait for it, only its pod counts.
    fn check_holders(&mut self) {
        let mut held = BTreeMap::new();
        for sandbox in self.all("sandboxes").filter(|sandbox| holds(sandbox)) {
            held.insert(
                (
                    text(sandbox, "/status/booking/node"),
                    text(sandbox, "/status/leaseId"),
                ),
                (
                    sandbox["status"]["booking"]["gpus"].as_u64().unwrap(),
                    "record",
                    sandbox,
                ),
            );
        }
        let node = |spec: &'a Value| {
            text(spec, "/nodeSelector/kubernetes.io~1hostname").trim_start_matches("host-of-")
        };
        let mut claims = BTreeMap::<_, BTreeSet<_>>::new();
        let has_sandbox = |vm: &'a Value| self.objects.contains_key(&("sandboxes", sandbox_of(vm)));
        for vm in self
            .all("virtualmachines")
            .filter(|vm| !is_deleted(vm) || has_sandbox(vm))
        {
            let spec = &vm["spec"]["template"]["spec"];
            let gpus = spec["domain"]["devices"]["gpus"].as_array().unwrap().len() as u64;
            held.insert(
                (node(spec), lease_of(vm)),
                (gpus, if is_deleted(vm) { "deleted VM" } else { "VM" }, vm),
            );
            claims
                .entry(text(spec, "/volumes/2/persistentVolumeClaim/claimName"))
                .or_default()
                .insert(lease_of(vm));
        }
        for pod in self.all("pods") {
            let resources = &pod["spec"]["containers"][0]["resources"];
            let by_plugin = [H100, SLICE]
                .into_iter()
                .find_map(|name| resources["limits"][name].as_str());
            let gpus = by_plugin.map_or_else(
                || resources["claims"].as_array().unwrap().len() as u64,
                |count| count.parse().unwrap(),
            );
            held.insert((node(&pod["spec"]), lease_of(pod)), (gpus, "pod", pod));
            claims
                .entry(text(pod, "/spec/volumes/0/persistentVolumeClaim/claimName"))
                .or_default()
                .insert(lease_of(pod));
        }
        let mut totals = BTreeMap::<_, u64>::new();
        held.iter()
            .for_each(|((node, _), (gpus, ..))| *totals.entry(*node).or_default() += gpus);
        let over = totals
            .iter()
            .filter(|(_, gpus)| **gpus > GPUS_PER_NODE)
            .map(|(node, gpus)| {
                let holders = held.iter().filter(|((on, _), _)| on == node);
                let holders: Vec<_> = holders
                    .map(|(_, (gpus, what, object))| {
                        format!("{gpus} for the {what} of {}", sandbox_of(object))
                    })
                    .collect();
                format!(
                    "over-granted: {gpus} GPUs on {node}: {}",
                    holders.join(", ")
                )
            });
        let shared = claims
            .iter()
            .filter(|(claim, users)| !claim.is_empty() && users.len() > 1)
            .map(|(claim, _)| format!("workspace lost: two guests have {claim}"));
        self.violations.extend(over.chain(shared));
        self.check_cards();
    }

    fn check_cards(&mut self) {
        let mut holders = BTreeMap::new();
        for sandbox in Vec::from_iter(self.all("sandboxes").filter(|sandbox| holds(sandbox))) {
            let booking = &sandbox["status"]["booking"];
            for card in booking["cards"].as_array().into_iter().flatten() {
                let name = text(sandbox, "/metadata/name");
                let other = holders.insert(format!("{card} of {}", booking["node"]), name);
                self.violations.extend(
                    other.map(|other| format!("over-granted: {name} and {other} both have {card}")),
                );
            }
        }
    }

    fn check_sandbox(&mut self, old: &Value, new: &'a Value) {
        let name = text(new, "/metadata/name");
        let phases = [old, new].map(|sandbox| text(sandbox, "/status/phase"));
        let was_due = time(old, "/status/expiresAt");
        let is_due = time(new, "/status/expiresAt");
        self.ends
            .extend(is_due.map(|end| (text(new, "/status/leaseId"), end)));
        let asked_end = time(new, "/spec/endRequest/at");
        let was_due = was_due.map(|end| end.min(asked_end.unwrap_or(end)));
        let ends_early = match phases {
            ["Running", "Running"] => is_due < was_due,
            ["Starting" | "Running", "Ending" | "Ended"] if !is_deleted(new) => {
                time(new, "/status/endedAt") < was_due && old["status"]["bootedAt"].is_string()
            }
            _ => false,
        };
        if ends_early {
            self.violations
                .push(format!("ended early: {name}: {}", new["status"]));
        }
        let Some(promised) = time(old, "/status/promisedStart").filter(|_| phases[0] == "Queued")
        else {
            return;
        };
        let cause = |sandbox: &Value| {
            sandbox["status"]["conditions"]
                .as_array()?
                .iter()
                .find(|condition| condition["type"] == "PromiseKept")
                .map(|kept| kept["message"].to_string())
        };
        let is_told = cause(new) != cause(old)
            && cause(new).is_some_and(|words| {
                words.contains("because") || words.contains("is now promised")
            });
        let has_moved = match phases[1] {
            "Queued" => time(new, "/status/promisedStart").is_none_or(|start| start > promised),
            // Its two-minute allowance is counted from the grant.
            "Starting" => {
                is_due.unwrap() - 120 - duration(text(new, "/status/booking/duration"))
                    > promised + START_SLACK
            }
            _ => false,
        };
        self.promises_moved += u32::from(has_moved);
        if has_moved && !is_told {
            self.violations.push(format!(
                "promise moved without a cause: {name}: from {promised} to {}",
                new["status"]
            ));
        }
    }

    /// `vm` has just been marked for deletion, by somebody other than the test.
    fn check_end(&mut self, vm: &Value) {
        let name = text(vm, "/metadata/name");
        let deleted_at = time(vm, "/metadata/deletionTimestamp");
        let sandbox = self
            .objects
            .get(&("sandboxes", name))
            .filter(|sandbox| !is_deleted(sandbox));
        let end = self.ends.get(lease_of(vm));
        let lateness = deleted_at
            .zip(end)
            .map(|(deleted, end)| deleted - end)
            .filter(|&late| late >= 0);
        let is_wanted = sandbox
            .is_some_and(|sandbox| !["Ending", "Ended"].contains(&text(sandbox, "/status/phase")));
        // A guest can expire while its restored Sandbox has yet to adopt it, and is then rightly deleted.
        if is_wanted && lateness.is_none() {
            self.violations.push(format!(
                "ended early: the VM of {name} was deleted under its lease, at {deleted_at:?} for an end at {end:?}"
            ));
        }
        self.lateness.extend(lateness);
        if lateness > Some(LATEST_END) {
            self.violations
                .push(format!("left running: {name}, for {} s", lateness.unwrap()));
        }
    }
}

/// No lease may have two usage rows, and each whose Sandbox went as Ended must have one.
pub fn check_usage(history: &[Change], records: &[Value]) -> Vec<String> {
    let mut rows = BTreeMap::<_, u32>::new();
    for change in history.iter().filter(|change| change.is_removal) {
        let lease = text(&change.object, "/status/leaseId");
        if !lease.is_empty() && text(&change.object, "/status/phase") == "Ended" {
            rows.insert(lease, 0);
        }
    }
    for row in records
        .iter()
        .flat_map(|record| text(record, "/spec/rows").lines())
    {
        *rows.entry(row.split(',').next().unwrap()).or_default() += 1;
    }
    rows.iter()
        .filter(|(_, count)| **count != 1)
        .map(|(lease, count)| format!("miscounted: {count} usage rows for {lease}"))
        .collect()
}

fn duration(text: &str) -> i64 {
    text.strip_suffix('s').unwrap().parse().unwrap()
}

pub fn judge(history: &[Change], deleted_by_hand: &BTreeSet<String>, now: i64) -> Verdict {
    let mut world = World::default();
    let mut written = BTreeSet::new();
    for Change {
        kind,
        is_removal,
        object,
    } in history
    {
        let name = text(object, "/metadata/name");
        let old = if *is_removal {
            world.objects.remove(&(kind, name))
        } else {
            world.objects.insert((kind, name), object)
        };
        let goes = (*is_removal || is_deleted(object)) && !old.is_some_and(is_deleted);
        match *kind {
            "sandboxes" if !is_removal => world.check_sandbox(old.unwrap_or(&Value::Null), object),
            "virtualmachines"
                if goes && !deleted_by_hand.contains(text(object, "/metadata/uid")) =>
            {
                world.check_end(object)
            }
            "pods" if object["status"]["phase"] == "Running" => {
                written.insert(text(
                    object,
                    "/spec/volumes/0/persistentVolumeClaim/claimName",
                ));
            }
            // One that no guest has had goes with its request.
            "workspaces" | "persistentvolumeclaims"
                if goes
                    && (written.contains(name)
                        || written.contains(&*format!("{name}.workspace"))) =>
            {
                world
                    .violations
                    .push(format!("workspace lost: {kind}/{name}"))
            }
            _ => {}
        }
        if KINDS[..3].contains(kind) {
            world.check_holders();
        }
    }
    for (&(kind, name), object) in &world.objects {
        if kind == "virtualmachines"
            && world
                .ends
                .get(lease_of(object))
                .is_some_and(|end| now - end > LATEST_END)
        {
            world.violations.push(format!("left running: {name}"));
        } else if !lease_of(object).is_empty()
            && !world
                .objects
                .contains_key(&("sandboxes", sandbox_of(object)))
        {
            world.violations.push(format!("left behind: {kind}/{name}"));
        }
    }
    world.violations.dedup();
    world.lateness.sort_unstable();
    let late = &world.lateness;
    let workspaces = world.all("workspaces").count();
    let summary = format!(
        "{} leases and {workspaces} workspaces in {} changes; {} promises moved; VMs deleted a median of {} s after expiry and at worst {} s",
        world.ends.len(),
        history.len(),
        world.promises_moved,
        late.get(late.len() / 2).unwrap_or(&0),
        late.last().unwrap_or(&0),
    );
    let saw_both = !world.ends.is_empty() && workspaces > 0;
    assert!(
        saw_both || !world.violations.is_empty(),
        "the observer saw nothing: {summary}"
    );
    Verdict {
        violations: world.violations,
        summary,
    }
}
