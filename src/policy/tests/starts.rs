//! What a start costs its lease: set-up that is given back, and images that are pulled ahead.

use super::*;
use crate::model::wording::start_times;
use crate::policy::prefetch;

/// "a" was granted at 09:00, and answers since 09:02. "b" waits for its GPUs.
fn setting_up(duration: &str) -> World {
    let mut world = World::new([node("n1", H100, 8)]);
    world.submit(ask("a", 8, duration));
    world.submit(ask("b", 8, "1h"));
    world.pass_to(at("09:01"));
    world.see("a", GuestState::Silent);
    world.pass_to(at("09:02"));
    world.see("a", GuestState::Ready);
    world
}

impl World {
    fn hear_at(&mut self, now: &str, report: SetUpReport) -> Time {
        self.pass_to(at(now));
        self.hear_of_set_up("a", report);
        self.status("a").expires_at.unwrap()
    }
}

#[test]
fn set_up_is_given_back_and_the_rest_of_the_allowance_goes_to_the_next() {
    let mut world = setting_up("1h");
    assert_eq!(world.status("a").expires_at, Some(at("10:02")));
    assert_eq!(world.promise("b").unwrap().0, at("10:16"));
    assert_eq!(world.hear_at("09:02:30", SetUpReport::Running), at("10:02"));
    assert_eq!(world.hear_at("09:04", SetUpReport::Running), at("10:04"));
    assert_eq!(
        world.hear_at("09:07:10", SetUpReport::Ended(10)),
        at("10:07")
    );
    assert_eq!(world.get("a").booking().unwrap().until, at("10:08"));
    assert_eq!(
        start_times(world.get("a"), world.now).unwrap(),
        "disk 1m, boot 1m, set-up 5m (given back)"
    );
    assert_eq!(world.hear_at("09:09", SetUpReport::Running), at("10:07"));
}

#[test]
fn a_guest_that_sets_up_for_ever_gains_only_the_allowance_and_moves_no_promise() {
    let mut world = setting_up("1h");
    assert_eq!(world.hear_at("09:30", SetUpReport::Running), at("10:15"));
    assert_eq!(world.hear_at("09:40", SetUpReport::Ended(0)), at("10:15"));
    assert_eq!(world.promise("b").unwrap().0, at("10:16"));
    assert!(world.get("b").status().delay.is_none());
    assert!(
        start_times(world.get("a"), world.now)
            .unwrap()
            .ends_with("set-up 38m (13m given back)")
    );
}

#[test]
fn a_lease_that_is_shorter_than_its_set_up_outlives_that() {
    let mut world = setting_up("1m");
    for now in ["09:02:20", "09:02:40", "09:03", "09:03:20"] {
        world.hear_at(now, SetUpReport::Running);
    }
    assert_eq!(
        world.hear_at("09:03:30", SetUpReport::Ended(0)),
        at("09:04:30")
    );
}

#[test]
fn a_guest_that_never_reports_stops_holding_the_allowance() {
    let mut world = setting_up("1h");
    assert_eq!(
        rules::next_deadline(world.get("a"), world.now),
        Some(at("09:16"))
    );
    world.pass_to(at("09:16"));
    world.see("a", GuestState::Ready);
    assert_eq!(world.status("b").expected_start.unwrap(), at("10:03"));
}

#[test]
fn an_end_that_was_asked_for_is_not_put_off_by_set_up() {
    let mut world = setting_up("1h");
    world.edit("a", |spec| {
        spec.end_request = Some(EndRequest {
            at: at("09:30"),
            ..EndRequest::default()
        })
    });
    world.settle();
    assert_eq!(world.hear_at("09:10", SetUpReport::Ended(0)), at("09:30"));
}

#[test]
fn nodes_pull_what_is_about_to_start_first_and_then_the_catalogue() {
    let mut world = World::new([node("n1", H100, 8), node("n2", H100, 8)]);
    world.node(1).unavailable = Some("cordoned".into());
    for (name, start) in [("soon", "09:30"), ("later", "13:00")] {
        let mut sandbox = booked_for(at(start), ask(name, 1, "1h"));
        sandbox.spec.image = Some(Image {
            reference: Some(format!("example/{name}")),
            ..Image::default()
        });
        world.submit(sandbox);
    }
    let mut pulls = |setting| {
        world.pool().storage.prefetch = setting;
        let wanted = prefetch::wanted(&world.pools[0].0, world.sandboxes.iter(), world.now);
        wanted
            .iter()
            .map(|pull| format!("{} {}", pull.node, pull.reference))
            .collect::<Vec<_>>()
    };
    assert_eq!(
        pulls(Prefetch::Catalog),
        ["n1 example/soon", "n1 quay.io/containerdisks/ubuntu:24.04"]
    );
    assert_eq!(pulls(Prefetch::Booked), ["n1 example/soon"]);
    assert!(pulls(Prefetch::None).is_empty());
}
