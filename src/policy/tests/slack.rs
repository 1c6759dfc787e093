//! Slack, backfill and expected starts.

use super::*;
use crate::model::wording::{headline, utc};

#[test]
fn a_wait_gets_half_again_but_at_most_the_leases_length_and_a_chosen_time_gets_nothing() {
    let promised = |sandbox| {
        let mut world = World::new([node("n1", H100, 8)]).with_slack();
        world.run(ask("holder", 8, "3h59m"));
        world.submit(sandbox);
        assert_eq!(world.status("next").expected_start, Some(at("13:00")));
        world.promise("next").unwrap().0
    };
    assert_eq!(promised(ask("next", 8, "8h")), at("15:00"));
    assert_eq!(promised(ask("next", 8, "44m")), at("14:00"));
    assert_eq!(
        promised(booked_for(at("10:00"), ask("next", 8, "8h"))),
        at("13:00")
    );
}

#[test]
fn a_request_starts_when_there_is_room_and_short_work_passes_in_its_slack() {
    let mut world = World::new([node("n1", H100, 8)]).with_slack();
    world.run(ask("holder", 8, "3h59m"));
    world.submit(ask("long", 8, "8h"));
    assert_eq!(
        headline(world.get("long"), utc),
        "waiting for 8 x H100 SXM5 80GB; starts about 2027-01-04T13:00:00Z, by 2027-01-04T15:00:00Z at the latest"
    );
    world.submit(ask("short", 8, "30m"));
    world.pass_to(at("12:59"));
    world.gone("holder");
    assert_eq!(world.status("short").phase, Some(Phase::Starting));
    assert_eq!(world.status("long").expected_start, Some(at("13:46")));
    world.pass_to(at("13:10"));
    world.delete("short");
    assert_eq!(world.promise("long"), Some((at("13:10"), "n1")));
    assert!(world.told("long PromiseMoved").is_empty());
}

#[test]
fn an_extension_does_not_take_the_slack_of_somebody_who_waits() {
    let mut world = World::new([node("n1", H100, 8)]).with_slack();
    world.run(ask("holder", 4, "1h"));
    world.run(ask("other", 4, "3h59m"));
    world.submit(ask("long", 8, "8h"));
    world.ask_for("holder", "2h");
    assert_eq!(world.promise("long"), Some((at("15:00"), "n1")));
    world.ask_for("holder", "5h");
    assert_eq!(world.status("holder").expires_at, Some(at("12:59")));
    assert_eq!(world.promise("long"), Some((at("13:00"), "n1")));
    assert_eq!(world.shortfall("holder").reason, "Promised");
}

#[test]
fn a_node_that_is_given_back_goes_to_who_can_start_and_not_to_who_is_held_by_a_limit() {
    let mut world = World::new([node("n1", H100, 8), node("n2", H100, 8)]).with_slack();
    world.run(ask("a", 8, "6h"));
    world.run(ask("b", 8, "2d"));
    world.submit(ask("c", 8, "12h"));
    world.submit(owned_by("a", ask("a-again", 8, "6h")));
    world.delete("b");
    assert_eq!(world.promise("c"), Some((at("09:00"), "n2")));
}

#[test]
fn a_booking_goes_to_another_node_so_that_idle_gpus_are_used() {
    let mut world = World::new([node("n1", H100, 8), node("n2", H100, 8)]);
    world.run(ask("b", 8, "1h"));
    world.run(ask("a", 8, "6h"));
    world.delete("b");
    world.submit(owned_by("a", ask("a-again", 8, "6h")));
    assert_eq!(world.promise("a-again"), Some((at("15:01"), "n1")));
    world.submit(ask("c", 8, "12h"));
    assert_eq!(world.promise("c"), Some((at("09:00"), "n1")));
    assert_eq!(world.promise("a-again"), Some((at("15:01"), "n2")));
}

#[test]
fn two_bookings_change_places_so_that_idle_gpus_are_used_even_if_the_controller_stops_between() {
    let mut world = World::new([node("n1", H100, 8), node("n2", H100, 8)]);
    world.run(ask("a", 8, "6h"));
    world.run(ask("b", 8, "6h"));
    world.submit(ask("c", 8, "12h"));
    world.submit(owned_by("a", ask("a-again", 8, "6h")));
    assert_eq!(world.promise("a-again"), Some((at("15:01"), "n2")));
    world.sandboxes.retain(|sandbox| sandbox.name_any() != "b");
    let first = world.plan().remove(0);
    world.store(first.sandbox, first.status);
    assert_eq!(world.promise("c"), Some((at("09:00"), "n2")));
    world.settle();
    assert_eq!(world.promise("a-again"), Some((at("15:01"), "n1")));
}

#[test]
fn a_booking_that_makes_way_and_then_starts_in_the_same_round_is_granted_its_last_place() {
    let mut world = World::new([node("a", H100, 4), node("b", H100, 8), node("c", H100, 4)]);
    let on = |node: &str, mut sandbox: Sandbox| {
        sandbox.spec.node = Some(node.into());
        sandbox
    };
    world.run(on("b", ask("fills-b", 8, "59m")));
    world.run(on("c", ask("half-of-c", 2, "59m")));
    world.submit(on("a", booked_for(at("10:00"), ask("ahead", 4, "44m"))));
    world.submit(on("a", ask("long", 2, "8h")));
    world.submit(on("c", ask("wide", 4, "3h")));
    for name in ["ahead", "long", "wide"] {
        world.edit(name, |spec| spec.node = None);
    }
    world.settle();
    assert_eq!(
        ["ahead", "wide", "long"].map(|name| world.promise(name).unwrap()),
        [(at("10:00"), "b"), (at("09:00"), "a"), (at("09:00"), "c")]
    );
    assert_eq!(world.told("long Granted").len(), 1);
}

#[test]
fn one_release_with_a_thousand_waiting_causes_few_writes() {
    let nodes = (1..=8).map(|number| node(&format!("n{number}"), H100, 8));
    let mut world = World::new(nodes).with_slack();
    world.sandboxes.extend((0..1030).map(|number| {
        let duration = ["1h", "2h", "4h", "8h", "12h", "24h", "48h"][number % 7];
        let sandbox = ask(&format!("s{number}"), [8, 1, 1, 2, 4][number % 5], duration);
        owned_by(&format!("user-{}", number % 22), sandbox)
    }));
    world.settle();
    let waiting = |world: &World| {
        world
            .sandboxes
            .iter()
            .filter(|sandbox| sandbox.phase() == Some(Phase::Queued))
            .count()
    };
    assert!(waiting(&world) >= 1000);
    for _release in 0..5 {
        let holder = world.sandboxes.iter().position(Sandbox::holds).unwrap();
        world.sandboxes.remove(holder);
        let writes = world.plan();
        assert!((1..=12).contains(&writes.len()), "{}", writes.len());
        for write in writes {
            world.store(write.sandbox, write.status);
        }
        assert_eq!(world.plan(), []);
    }
}

#[test]
fn an_expected_start_is_written_only_when_it_has_moved_enough_to_matter() {
    let mut world = World::new([node("n1", H100, 8)]).with_slack();
    world.run(ask("holder", 8, "9h59m"));
    world.submit(ask("next", 8, "8h"));
    for (end, expected) in [("18:00", "19:00"), ("14:00", "14:01")] {
        let request = EndRequest {
            at: at(end),
            ..EndRequest::default()
        };
        world.edit("holder", |spec| spec.end_request = Some(request));
        world.settle();
        assert_eq!(world.status("next").expected_start, Some(at(expected)));
    }
}

#[test]
fn a_promise_of_a_pool_without_slack_stays_when_it_gets_some() {
    let mut world = World::new([node("n1", H100, 8)]);
    world.run(ask("holder", 8, "4h"));
    world.submit(ask("next", 8, "8h"));
    assert_eq!(world.with_slack().plan(), []);
}
