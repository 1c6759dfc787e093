//! Idle notices, reclaim and automatic extension on a real API server, with guests whose answers are scripted.

use serde_json::json;

use crate::rig::lab::{Lab, lab};
use crate::rig::{eventually, seconds, throughout, until};

const BUSY: &str = r#"{"quiet":0,"signal":"gpu","keep":0}"#;
const IDLE: &str = r#"{"quiet":9999,"signal":"boot","keep":0}"#;

fn answer(lab: &Lab, sandbox: &str, report: &str) {
    lab.script(sandbox, |script| {
        script.report = Some(format!("{report}\n"))
    });
}

fn event_note(lab: &Lab, reason: &str) -> String {
    let path = format!("{}?fieldSelector=reason={reason}", lab.path("events"));
    let event = eventually(&format!("an Event says {reason}"), || {
        lab.api.list(&path).pop()
    });
    event["message"].as_str().unwrap().into()
}

#[test]
fn an_idle_lease_is_reclaimed_only_for_somebody_who_waits_and_not_while_it_is_kept() {
    let rule = json!({"after": "1s", "action": "Reclaim", "grace": "2s"});
    let lab = lab("reclaim", 1, 1, json!({"idle": rule}));
    answer(&lab, "sitting", IDLE);
    let created = lab.alice.run("create sitting");
    assert!(
        created
            .stderr
            .contains("if it is idle for 1s and holds somebody up, it ends 2s after a notice"),
        "{created:?}"
    );
    assert!(event_note(&lab, "SittingIdle").contains("nobody is waiting"));
    assert!(lab.bob.ok("list").contains("idle for"));

    lab.alice.ok("keep --for 1h");
    let waiting = lab.bob.start("create waiting");
    until("it is queued", || lab.get("sandboxes/waiting").is_some());
    throughout(7, "it is left alone", || {
        let status = lab.get("sandboxes/sitting").unwrap()["status"].take();
        status["phase"] == "Running" && status["activity"]["reclaimAt"].is_null()
    });

    lab.alice.ok("keep --for 0s");
    assert!(event_note(&lab, "ReclaimingSoon").contains("waiting (bob@example.com) for 1 x H100"));
    assert!(waiting.finish().ok().starts_with("waiting: ready"));
    let ended = lab
        .alice
        .until_shown("sitting", "since it was idle while others waited");
    assert_eq!(ended["reason"], "Idle");
    lab.alice
        .run("keep sitting --for 1h")
        .fails(1, "reclaimed at");
}

#[test]
fn a_guest_that_answers_garbage_is_unknown_and_holds_its_gpu() {
    let rule = json!({"after": "1s", "action": "Reclaim", "grace": "1s"});
    let lab = lab("garbage", 1, 1, json!({"idle": rule}));
    answer(&lab, "odd", BUSY);
    lab.alice.ok("create odd");
    lab.bob.ok("create waiting --no-wait");
    lab.alice.until_activity("odd", "Busy");
    answer(&lab, "odd", &"\u{1b}[2J".repeat(500));
    lab.alice.until_activity("odd", "Unknown");
    assert!(lab.alice.ok("show odd").contains("the guest does not say"));
    assert_eq!(lab.events("odd"), ["Granted", "Ready"]);
}

#[test]
fn a_busy_lease_extends_itself_and_its_guest_is_told() {
    let lab = lab("auto", 1, 1, json!({}));
    answer(&lab, "job", BUSY);
    lab.alice.ok("create job --for 2h --auto-extend");
    lab.alice.until_activity("job", "Busy");
    let end = lab.move_end("job", 34 * 60);
    let new_end = eventually("it is extended", || {
        Some(seconds(&lab.alice.status("job")["expiresAt"])).filter(|&time| time > end)
    });
    assert_eq!(new_end, end + 3600);
    until("its guest is told", || {
        let told = lab.script("job", |script| script.briefings.last().cloned());
        told.unwrap().contains(&format!(" {new_end} "))
    });
}
