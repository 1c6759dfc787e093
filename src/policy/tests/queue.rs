use super::*;
use crate::model::Sandbox;
use crate::policy::forecast::Forecast;
use crate::policy::terms;

/// At 12:00: two nodes with 4 of 8 GPUs free, which clear at 14:00 and 16:00, and a request for 8.
fn whole_node_waiting() -> World {
    let mut world = World::new([node("n1", H100, 8), node("n2", H100, 8)]);
    for (name, duration) in [("until-14", "5h"), ("filler", "1h"), ("until-16", "7h")] {
        world.run(ask(name, 4, duration));
    }
    world.delete("filler");
    world.pass_to(at("12:00"));
    world.submit(ask("big", 8, "4h"));
    world
}

#[test]
fn a_whole_node_is_promised_when_the_first_clears_and_later_requests_never_move_it() {
    let mut world = whole_node_waiting();
    assert_eq!(world.promise("big"), Some((at("14:01"), "n1")));
    assert_eq!(
        world.status("big").message,
        "waiting for 8 x H100 SXM5 80GB"
    );
    for index in 0..12 {
        world.submit(ask(&format!("small-{index}"), 1, "3h"));
    }
    assert_eq!(world.promise("big"), Some((at("14:01"), "n1")));
}

#[test]
fn only_a_request_that_ends_in_time_may_use_the_promised_node() {
    let mut world = whole_node_waiting();
    world.submit(ask("long", 4, "4h"));
    world.submit(ask("short", 4, "1h"));
    assert_eq!(world.promise("long"), Some((at("12:00"), "n2")));
    assert_eq!(world.promise("short"), Some((at("12:00"), "n1")));
}

#[test]
fn freed_capacity_goes_to_the_smallest_first_and_nobody_moves_later() {
    let mut world = World::new([node("n1", H100, 8)]);
    world.run(ask("holder", 8, "8h"));
    world.submit(ask("large", 8, "4h"));
    world.submit(ask("small", 8, "1h"));
    world.delete("holder");
    assert_eq!(world.status("small").phase, Some(Phase::Starting));
    assert_eq!(world.promise("large"), Some((at("17:01"), "n1")));
    assert_eq!(world.status("large").expected_start, Some(at("10:16")));
    world.see("small", GuestState::Ready);
    world.hear_of_set_up("small", SetUpReport::Ended(0));
    assert_eq!(
        world.status("large").expected_start,
        Some(at("10:01")),
        "the unused allowance is given back"
    );
    world.pass_to(at("10:00"));
    world.gone("small");
    assert_eq!(world.promise("large"), Some((at("10:00"), "n1")));
}

fn booked_ahead(name: &str, time: &str) -> Sandbox {
    booked_for(at(time), ask(name, 8, "1h"))
}

#[test]
fn an_extension_gets_what_breaks_no_promise_and_the_rest_if_room_appears() {
    let mut world = World::new([node("n1", H100, 8)]);
    world.run(ask("a", 8, "9h"));
    world.submit(booked_ahead("b", "19:00"));
    assert_eq!(world.status("b").reason, "NotBefore");
    world.ask_for("a", "11h");
    assert_eq!(
        (world.status("a").expires_at, world.promise("b")),
        (Some(at("18:59")), Some((at("19:00"), "n1")))
    );
    assert_eq!(
        world.shortfall("a").message,
        "its place is then promised to b (b)"
    );
    world.delete("b");
    assert_eq!(world.status("a").expires_at, Some(at("20:00")));
}

#[test]
fn the_rest_of_an_extension_ranks_after_those_who_wait_and_can_be_withdrawn() {
    let mut world = World::new([node("n1", H100, 8)]);
    world.run(ask("a", 8, "1h"));
    world.submit(ask("b", 8, "1h"));
    world.submit(ask("c", 8, "1h"));
    world.ask_for("a", "2h");
    world.delete("b");
    assert_eq!(
        (world.status("a").expires_at, world.promise("c")),
        (Some(at("10:00")), Some((at("10:01"), "n1")))
    );
    world.ask_for("a", "1h");
    world.delete("c");
    assert_eq!(world.status("a").expires_at, Some(at("10:00")));
}

#[test]
fn an_extension_sends_a_booking_to_another_node_if_that_is_no_later() {
    let mut world = World::new([node("n1", H100, 8), node("n2", H100, 8)]);
    world.run(ask("a", 8, "1h"));
    world.submit(booked_ahead("b", "11:00"));
    assert_eq!(world.promise("b"), Some((at("11:00"), "n1")));
    world.ask_for("a", "4h");
    assert_eq!(
        (world.status("a").expires_at, world.promise("b")),
        (Some(at("13:00")), Some((at("11:00"), "n2")))
    );
    assert!(world.told("b PromiseMoved").is_empty());
}

#[test]
fn a_booking_can_be_put_off_and_brought_forward_while_it_waits() {
    let mut world = World::new([node("n1", H100, 8)]);
    world.submit(booked_ahead("a", "11:00"));
    for time in ["15:00", "10:00"] {
        world.edit_lease("a", |lease| lease.not_before = Some(at(time)));
        world.settle();
        assert_eq!(world.promise("a"), Some((at(time), "n1")));
    }
    assert!(world.told("a PromiseMoved").is_empty());
}

#[test]
fn a_users_limit_holds_over_the_whole_timeline() {
    let mut world = World::new([node("n1", H100, 8), node("n2", H100, 8)]);
    let alices = |sandbox| owned_by("alice", sandbox);
    world.submit(alices(booked_ahead("later", "10:00")));
    world.submit(alices(ask("overlaps", 1, "2h")));
    world.run(alices(ask("fits-before", 1, "30m")));
    assert_eq!(
        (
            world.promise("overlaps").unwrap().0,
            &*world.status("overlaps").reason
        ),
        (at("11:16"), "UserLimit")
    );
    world.ask_for("fits-before", "2h");
    assert_eq!(world.status("fits-before").expires_at, Some(at("09:59")));
}

#[test]
fn memory_is_booked_too_and_a_default_never_strands_a_gpu() {
    let mut world = World::new([PoolNode {
        milli_cpus: 32_000,
        memory: Size::gibibytes(256),
        ..node("n1", H100, 8)
    }]);
    for index in 0..8 {
        world.run(ask(&format!("s{index}"), 1, "1h"));
    }
    let booking = world.get("s7").booking().unwrap();
    assert_eq!((booking.cpus, booking.memory), (4, Size::gibibytes(31)));
    world.delete("s0");
    let mut hungry = ask("hungry", 1, "1h");
    hungry.spec.memory = Some(Size::gibibytes(100));
    world.submit(hungry);
    assert_eq!(
        (
            world.promise("hungry").unwrap().0,
            &*world.status("hungry").reason
        ),
        (at("10:01"), "WaitingForMemory")
    );
}

#[test]
fn lost_capacity_is_repaired_in_promised_order_and_each_owner_is_told() {
    let mut world = World::new([node("n1", H100, 8), node("n2", H100, 8)]);
    world.run(ask("on-1", 8, "1h"));
    world.run(ask("on-2", 8, "2h"));
    world.submit(ask("first", 8, "4h"));
    world.submit(ask("second", 8, "4h"));
    world.node(0).unavailable = Some("cordoned".into());
    world.settle();
    assert_eq!(
        (world.promise("first"), world.promise("second")),
        (Some((at("11:01"), "n2")), Some((at("15:17"), "n2")))
    );
    let expected = "rescheduled: the start moved from 2027-01-04T10:01:00Z to 2027-01-04T11:01:00Z, because node n1 is unavailable (cordoned)";
    assert_eq!(world.told("first PromiseMoved"), [expected]);
    assert_eq!(world.told("second PromiseMoved").len(), 1);
}

#[test]
fn promises_that_no_node_could_keep_come_back_in_their_order() {
    let mut world = World::new([node("n1", H100, 8)]);
    world.run(ask("holder", 8, "1h"));
    world.submit(booked_for(at("12:00"), ask("large", 8, "8h")));
    world.submit(ask("small", 8, "1h"));
    let promises = |world: &World| ["small", "large"].map(|name| world.status(name).promised_start);
    let before = promises(&world);
    assert!(before[0] < before[1]);

    world.node(0).unavailable = Some("not Ready".into());
    world.settle();
    assert_eq!(promises(&world), [None, None]);
    world.node(0).unavailable = None;
    world.settle();
    assert_eq!(promises(&world), before);
    assert!(
        world.told("small PromiseMoved")[1].ends_with("is now promised for 2027-01-04T10:01:00Z")
    );
}

#[test]
fn gpus_of_other_pods_are_taken_with_no_known_end() {
    let mut world = World::new([node("n1", H100, 8)]);
    world.node(0).gpus[0].foreign = 1;
    world.submit(ask("eight", 8, "1h"));
    world.submit(ask("seven", 7, "1h"));
    assert_eq!(
        (world.promise("eight"), world.status("seven").phase),
        (None, Some(Phase::Starting))
    );
}

#[test]
fn a_node_that_comes_back_with_no_gpus_takes_no_booking_and_shows_them_missing() {
    let mut world = World::new([node("n1", H100, 8), node("n2", H100, 8)]);
    *world.node(0) = node("n1", H100, 0);
    world.node(1).gpus.push(node("", L4, 0).gpus.remove(0));
    world.run(ask("a", 8, "1h"));
    world.submit(ask("b", 1, "1h"));
    assert_eq!(world.promise("b"), Some((at("10:01"), "n2")));
    let [model] = &world.pools[0].0.status.as_ref().unwrap().models[..] else {
        panic!("a stale zero was counted")
    };
    assert_eq!(
        (model.total, model.missing, model.leased, model.free),
        (16, 8, 8, 0)
    );
}

#[test]
fn a_forecast_is_what_the_planner_then_promises() {
    let mut world = whole_node_waiting().with_slack();
    world.settle();
    for (index, gpus) in [8, 4, 4, 2, 8].into_iter().enumerate() {
        let sandbox = ask(&format!("s{index}"), gpus, "3h");
        let pools = [world.pools[0].0.clone()];
        let terms = terms::resolve(&sandbox.spec, "sandboxes", &pools, None, world.now).unwrap();
        let own = Forecast::new(&pools[0], "sandboxes", &world.sandboxes, world.now).state(&terms);
        let from_another_namespace =
            Forecast::new(&pools[0], "other", &[], world.now).state(&terms);
        world.submit(sandbox);
        assert_eq!(own.booking(), world.get(&format!("s{index}")).booking());
        assert_eq!(own, from_another_namespace);
    }
}
