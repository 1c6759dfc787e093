//! Starting only within working hours.

use super::*;

fn office_hours(zone: &str) -> Option<StartHours> {
    Some(StartHours {
        from: "08:00".into(),
        to: "18:00".into(),
        days: Vec::new(),
        time_zone: zone.into(),
    })
}

fn by_day(zone: &str, mut sandbox: Sandbox) -> Sandbox {
    sandbox.spec.lease.start_between = office_hours(zone);
    sandbox
}

fn tomorrow(time: &str) -> Time {
    at(time) + Span::days(1)
}

#[test]
fn gpus_that_come_back_at_night_go_to_another_and_the_morning_is_kept() {
    let mut world = World::new([node("n1", H100, 8)]).with_slack();
    world.run(ask("holder", 8, "2d"));
    world.submit(by_day("Europe/Berlin", ask("office", 8, "4h")));
    world.pass_to(at("23:00"));
    world.delete("holder");
    let status = world.status("office");
    assert_eq!(
        (&*status.reason, status.expected_start),
        ("OutsideHours", Some(tomorrow("07:00")))
    );
    world.run(ask("night", 8, "2h"));
    world.delete("night");
    let mut wake_at = None;
    world.decide(|situation| {
        wake_at = schedule(situation).wake_at;
        Vec::new()
    });
    assert_eq!(wake_at, Some(tomorrow("07:00")));
    world.pass_to(tomorrow("07:00"));
    assert_eq!(world.status("office").phase, Some(Phase::Starting));
}

#[test]
fn neither_the_night_nor_slack_puts_a_promise_off_further_than_it_must() {
    let mut world = World::new([node("n1", H100, 8), node("n2", H100, 8)]).with_slack();
    world.submit(by_day("America/Los_Angeles", ask("early", 8, "4h")));
    assert_eq!(world.promise("early").unwrap().0, at("16:00"));
    world.delete("early");
    world.run(ask("a", 8, "8h"));
    world.run(ask("b", 8, "8h"));
    world.submit(by_day("UTC", ask("late", 8, "4h")));
    assert_eq!(world.promise("late").unwrap().0, at("17:01"));
}

#[test]
fn hours_can_be_given_to_a_request_that_waits_and_an_unknown_zone_is_refused() {
    let mut world = World::new([node("n1", H100, 8)]);
    world.run(ask("holder", 8, "12h"));
    world.submit(ask("next", 8, "1h"));
    world.edit_lease("next", |lease| lease.start_between = office_hours("UTC"));
    world.settle();
    assert_eq!(world.promise("next").unwrap().0, tomorrow("08:00"));
    world.submit(by_day("Europe/Berlim", ask("typo", 1, "1h")));
    assert_eq!(
        world.status("typo").message,
        "there is no time zone \"Europe/Berlim\"; give a name such as Europe/Berlin or UTC"
    );
}
