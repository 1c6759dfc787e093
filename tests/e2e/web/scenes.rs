//! A pool with made-up people in it, to look at and to measure.

use jiff::{Timestamp, ToSpan};
use serde_json::{Value, json};

use crate::rig::api::GLOVEBOX;
use crate::rig::lab::Lab;
use crate::rig::relay::Dice;
use crate::rig::{now, until};

const WORK: [&str; 8] = [
    "profile", "bisect", "driver", "nccl", "ebpf", "uvm", "trace", "module",
];
const PEOPLE: u64 = 12;

pub fn generous_terms() -> Value {
    json!({"limits": {"gpusPerUser": 64, "sandboxesPerUser": 200, "queuedPerUser": 200}})
}

fn person(dice: &Dice) -> String {
    format!("engineer-{}@example.com", 1 + dice.below(PEOPLE))
}

/// Alice has the second and the twenty-second.
pub fn request(lab: &Lab, dice: &Dice, number: usize, length: &str) {
    let owner = if [1, 21].contains(&number) {
        "alice@example.com".into()
    } else {
        person(dice)
    };
    let gpus = dice.pick(&[1, 1, 2, 2, 4, 4, 8]);
    let spec = json!({"owner": owner, "gpus": {"count": gpus}, "lease": {"duration": length}});
    lab.submit(&format!("{}-{number}", WORK[number % WORK.len()]), spec)
        .unwrap();
}

pub fn book(lab: &Lab, numbers: std::ops::Range<usize>) {
    let dice = Dice::new(numbers.end as u64);
    for number in numbers {
        request(
            lab,
            &dice,
            number,
            dice.pick(&["2h", "3h", "4h", "4h", "6h", "8h", "12h"])
                .unwrap(),
        );
    }
    until("each runs or has its promise", || {
        let sandboxes = lab.api.list(&lab.path("sandboxes"));
        sandboxes.iter().all(|sandbox| {
            sandbox["status"]["booking"].is_object() || sandbox["status"]["phase"] == "Ended"
        })
    });
}

/// A month of usage.
pub fn add_history(lab: &Lab) {
    let dice = Dice::new(1);
    let pool = &lab.name;
    for days_ago in 1..=30 {
        let midnight = Timestamp::from_second((now() / 86_400 - days_ago) * 86_400).unwrap();
        let row = |number: u64| {
            let start = midnight + (6 + dice.below(12) as i64).hours();
            let asked = start - (dice.below(50) as i64).minutes();
            let end = start + 6.hours();
            let idle = dice.below(150);
            format!(
                "{days_ago:08x}{number:08x},{pool},{pool},box-{number},{},{pool}-1,H100 SXM5 80GB,false,{},6h,\
                 {asked},,{start},{start},{start},{end},Expired,{}m,{idle}m,10m\n",
                person(&dice),
                1 << dice.below(4),
                350 - idle,
            )
        };
        let leases = if days_ago % 7 < 2 { 8 } else { 30 } + dice.below(12);
        let metadata = json!({
            "name": format!("{pool}.{}.0", midnight.strftime("%F")),
            "labels": {"glovebox.dev/day": midnight.strftime("%Y%m%d").to_string()},
        });
        let capacity = json!([{"from": midnight, "gpus": {"H100 SXM5 80GB": 64}}]);
        let spec = json!({"pool": pool, "capacity": capacity, "rows": (0..leases).map(row).collect::<String>()});
        lab.api.create(
            &format!("{GLOVEBOX}/usagerecords"),
            json!({"apiVersion": "glovebox.dev/v1alpha1", "kind": "UsageRecord", "metadata": metadata, "spec": spec}),
        );
    }
}

/// Of a lab with eight nodes: leases, a queue, maintenance, a quarantine, a workspace and a history.
pub fn usual_day(lab: &Lab) {
    let name = &lab.name;
    lab.admin.ok(&format!(
        "node quarantine {name}-8 --reason 'a GPU fell off the bus'"
    ));
    let in_ten_hours = Timestamp::from_second((now() / 3600 + 10) * 3600).unwrap();
    lab.admin.ok(&format!(
        "node maintain {name}-3 --at {in_ten_hours} --for 4h --reason firmware"
    ));
    book(lab, 0..24);
    let spec = json!({"owner": "alice@example.com", "size": "100Gi"});
    lab.api.create(
        &lab.path("workspaces"),
        json!({"apiVersion": "glovebox.dev/v1alpha1", "kind": "Workspace", "metadata": {"name": "kernel"}, "spec": spec}),
    );
    add_history(lab);
}
