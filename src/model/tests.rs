use serde_json::{Value, from_value, json};

use super::*;
use crate::api::{Phase, Time};

fn running() -> Value {
    let time = |hour: u8| format!("2027-01-04T{hour:02}:00:00Z");
    json!({
        "apiVersion": "glovebox.dev/v1alpha1",
        "kind": "Sandbox",
        "metadata": {"name": "box", "namespace": "lab", "uid": "1"},
        "spec": {"owner": "alice", "driver": {"flavor": "Open"}},
        "status": {
            "phase": "Running", "leaseId": "0123abcd", "startedAt": time(9), "expiresAt": time(13),
            "booking": {"node": "a", "gpus": 8, "from": time(9), "until": time(14)},
        },
    })
}

#[test]
fn a_lease_with_values_of_a_later_version_is_still_a_lease() {
    let mut object = running();
    object["spec"]["driver"]["flavor"] = json!("Nova");
    object["status"]["phase"] = json!("Paused");
    let sandbox: Sandbox = from_value(object).unwrap();
    assert_eq!(
        sandbox.unread_fields(),
        ["spec.driver.flavor", "status.phase"]
    );
    assert_eq!(sandbox.phase(), Some(Phase::Running));
    assert_eq!(sandbox.booking().unwrap().gpus, 8);
}

#[test]
fn a_status_that_makes_no_sense_is_not_read_as_one_that_does() {
    for (parent, field) in [
        ("/status", "expiresAt"),
        ("/status", "leaseId"),
        ("/status/booking", "until"),
    ] {
        let mut object = running();
        object
            .pointer_mut(parent)
            .unwrap()
            .as_object_mut()
            .unwrap()
            .remove(field);
        assert!(from_value::<Sandbox>(object).is_err(), "{field}");
    }
}

#[test]
fn every_state_reads_back_as_it_was_written() {
    let sandbox: Sandbox = from_value(running()).unwrap();
    let grant = sandbox.state().grant().unwrap().clone();
    let now = grant.expires_at;
    let end = End {
        at: now,
        reason: EndReason::StartFailed("no disk".into()),
        started_at: None,
    };
    let departure = Departure {
        waiting_for: Some("the guest is shutting down".into()),
        hand_over: None,
    };
    let running = |guest| State::Running {
        grant: grant.clone(),
        guest,
        started_at: Time(0),
        warned_at: Some(now),
    };
    for state in [
        State::Queued {
            place: Place::Promised(grant.booking.clone()),
            wait: Wait::no_capacity("none"),
        },
        State::Queued {
            place: Place::Unplaced {
                lost_promise: Some(now),
            },
            wait: Wait::status_not_stored(),
        },
        State::Starting {
            grant: grant.clone(),
            guest: GuestState::Silent,
        },
        running(GuestState::Panicked("Attempted to kill init!".into())),
        running(GuestState::Off("the guest is off".into())),
        State::Ending {
            grant: grant.clone(),
            end: end.clone(),
            departure,
        },
        State::Ended { grant: None, end },
    ] {
        let delay = Some(Delay::Moved {
            from: Time(0),
            to: now,
            cause: "a cordon".into(),
        });
        let status = Status {
            state,
            delay,
            ..Status::default()
        };
        let stored = json!(sandbox.with_status(status.clone(), now));
        assert_eq!(*from_value::<Sandbox>(stored).unwrap().status(), status);
    }
}
