//! Maintenance, promotions and early ends.

use std::sync::Arc;

use super::*;
use crate::policy::rehearsal::Rehearsal;

fn maintenance(from: &str, until: &str, force: bool) -> Maintenance {
    Maintenance {
        from: at(from),
        until: at(until),
        reason: "firmware".into(),
        force,
        by: None,
    }
}

fn promote(world: &mut World, name: &str) {
    let promotion = Promotion {
        reason: "outage".into(),
        by: Some("dana".into()),
    };
    world.edit(name, |spec| spec.promoted = Some(promotion));
    world.settle();
}

fn end(world: &mut World, name: &str, time: &str) {
    let request = EndRequest {
        at: at(time),
        reason: "outage".into(),
        by: Some("dana".into()),
    };
    world.edit(name, |spec| spec.end_request = Some(request));
    world.settle();
}

#[test]
fn what_ends_before_maintenance_starts_and_the_rest_comes_after_it() {
    let mut world = World::new([node("n1", H100, 8)]);
    world.node(0).maintenance = vec![maintenance("12:00", "14:00", false)];
    world.run(ask("short", 4, "1h"));
    world.submit(ask("long", 0, "4h"));
    assert_eq!(
        (
            world.promise("long").unwrap().0,
            &*world.status("long").reason
        ),
        (at("14:00"), "Maintenance")
    );
    world.ask_for("short", "6h");
    assert_eq!(
        (
            world.status("short").expires_at,
            &*world.shortfall("short").reason
        ),
        (Some(at("11:59")), "Maintenance")
    );
    world.node(0).maintenance.clear();
    world.settle();
    assert_eq!(
        (world.status("long").phase, world.status("short").expires_at),
        (Some(Phase::Starting), Some(at("15:00")))
    );
}

#[test]
fn only_forced_maintenance_delays_a_promise_and_none_ends_a_lease() {
    let mut world = World::new([node("n1", H100, 8)]);
    world.run(ask("runs", 8, "3h"));
    world.submit(ask("waits", 8, "4h"));
    world.node(0).maintenance = vec![maintenance("11:00", "14:00", false)];
    world.settle();
    assert_eq!(world.promise("waits").unwrap().0, at("12:01"));
    assert_eq!(world.told("runs MaintenanceAhead").len(), 1);
    world.node(0).maintenance[0].force = true;
    world.settle();
    assert_eq!(
        world.told("waits PromiseMoved"),
        [
            "rescheduled: the start moved from 2027-01-04T12:01:00Z to 2027-01-04T14:00:00Z, because an administrator has booked node n1 for maintenance (firmware)"
        ]
    );
    world.pass_to(at("11:30"));
    assert_eq!(
        (world.status("runs").phase, world.status("runs").expires_at),
        (Some(Phase::Running), Some(at("12:00")))
    );
}

#[test]
fn the_first_free_time_is_after_what_cannot_go_elsewhere() {
    let mut world = World::new([node("n1", H100, 8), node("n2", H100, 8)]);
    world.run(ask("runs", 8, "1h30s"));
    world.submit(booked_for(at("11:00"), ask("movable", 8, "1h")));
    let mut tied = booked_for(at("13:00"), ask("tied", 8, "1h"));
    tied.spec.node = Some("n1".into());
    world.submit(tied);
    assert_eq!(world.promise("movable"), Some((at("11:00"), "n1")));
    let rehearsal = Rehearsal::new(
        vec![world.pools[0].0.clone()],
        Vec::new(),
        world.sandboxes.clone(),
        world.now,
    );
    let first_free = |until| rehearsal.first_free("n1", &[], &maintenance("09:00", until, false));
    assert_eq!(
        [first_free("11:00").from, first_free("13:00").from],
        [at("10:02"), at("14:16")]
    );

    world.node(0).maintenance = vec![first_free("11:00")];
    world.settle();
    assert_eq!(world.promise("movable"), Some((at("11:00"), "n2")));
}

#[test]
fn a_node_that_is_off_for_its_maintenance_keeps_the_promises_for_afterwards() {
    let mut world = World::new([node("n1", H100, 8)]);
    world.submit(booked_for(at("15:00"), ask("afterwards", 8, "1h")));
    let spec = GpuNodeSpec {
        maintenance: vec![
            maintenance("09:00", "12:00", false),
            maintenance("12:00", "14:00", true),
        ],
        ..GpuNodeSpec::default()
    };
    let record = Arc::new(GpuNode::new("n1", spec));
    for (time, is_kept) in [("11:59:45", true), ("13:59:45", false)] {
        let off = PoolNode {
            unavailable: Some("not Ready".into()),
            ..node("n1", H100, 0)
        };
        let mut inventory = Inventory {
            nodes: vec![off],
            ..Inventory::default()
        };
        pool::heed_gpu_nodes(
            &mut inventory,
            |_| Some(record.clone()),
            &[].into(),
            at(time),
        );
        world.pools[0].1 = inventory.nodes;
        world.pass_to(at(time));
        assert_eq!(world.promise("afterwards").is_some(), is_kept, "at {time}");
    }
}

#[test]
fn a_promoted_request_goes_first_ends_nobody_and_those_behind_are_told_why() {
    let mut world = World::new([node("n1", H100, 8)]);
    world.run(ask("runs", 8, "1h"));
    for name in ["a", "b", "urgent"] {
        world.submit(ask(name, 8, "44m"));
    }
    promote(&mut world, "urgent");
    let promises = |world: &World| ["urgent", "a", "b"].map(|name| world.promise(name).unwrap().0);
    assert_eq!(promises(&world), [at("10:01"), at("11:01"), at("12:01")]);
    assert_eq!(world.status("runs").expires_at, Some(at("10:00")));
    assert_eq!(
        world.told("urgent Promoted"),
        ["put first in the queue: asked for by dana (outage)"]
    );
    assert!(
        world.told("b PromiseMoved")[0]
            .ends_with("because an administrator has put urgent first (outage)")
    );

    promote(&mut world, "b");
    assert_eq!(
        promises(&world),
        [at("10:01"), at("12:01"), at("11:01")],
        "the earlier promotion stays first"
    );
}

#[test]
fn a_promotion_takes_the_node_where_it_moves_fewest_and_any_that_comes_back_early() {
    let mut world = World::new([node("n1", H100, 8), node("n2", H100, 8)]);
    world.run(ask("on-1", 8, "1h"));
    world.run(ask("on-2", 8, "1h"));
    world.submit(ask("large", 8, "4h"));
    world.submit(ask("small", 1, "4h"));
    world.submit(ask("urgent", 8, "4h"));
    promote(&mut world, "urgent");
    assert_eq!(
        (world.promise("urgent"), world.promise("large")),
        (Some((at("10:01"), "n2")), Some((at("10:01"), "n1")))
    );
    world.delete("on-1");
    assert_eq!(
        (world.promise("urgent"), world.promise("large")),
        (Some((at("09:00"), "n1")), Some((at("10:01"), "n2")))
    );
}

#[test]
fn a_promotion_is_finished_with_its_reason_when_each_round_stores_only_one_write() {
    let mut world = World::new([node("n1", H100, 8)]);
    world.run(ask("runs", 8, "1h"));
    for (name, duration) in [("a", "44m"), ("b", "44m"), ("urgent", "1h44m")] {
        world.submit(ask(name, 8, duration));
    }
    world.edit("urgent", |spec| spec.promoted = Some(Promotion::default()));
    for _round in 0..3 {
        let first = world.plan().remove(0);
        world.store(first.sandbox, first.status);
    }
    assert_eq!(world.plan(), []);
    assert_eq!(
        ["urgent", "a", "b"].map(|name| world.promise(name).unwrap().0),
        [at("10:01"), at("12:01"), at("13:01")]
    );
    assert!(world.told("b PromiseMoved")[0].ends_with("has put urgent first"));
}

#[test]
fn a_promotion_waits_for_a_node_to_come_back_and_leaves_promises_that_a_lowered_limit_would_not_allow()
 {
    let mut world = World::new([node("n1", H100, 8), node("n2", H100, 8)]);
    for name in ["a", "b"] {
        world.submit(booked_for(at("20:00"), ask(name, 8, "1h")));
    }
    world.pool().limits.gpus_per_namespace = 8;
    world.run(ask("runs", 8, "1h"));
    world.submit(ask("patient", 8, "44m"));
    world.submit(ask("urgent", 8, "44m"));
    promote(&mut world, "urgent");
    assert_eq!(
        ["a", "b", "urgent"].map(|name| world.promise(name).unwrap().0),
        [at("20:00"), at("20:00"), at("10:01")]
    );

    let mut world = World::new([node("n1", H100, 8)]);
    world.run(ask("runs", 8, "1h"));
    world.submit(ask("patient", 8, "44m"));
    world.node(0).unavailable = Some("cordoned".into());
    world.submit(ask("urgent", 8, "44m"));
    promote(&mut world, "urgent");
    world.node(0).unavailable = None;
    world.settle();
    assert_eq!(world.promise("urgent").unwrap().0, at("10:01"));
}

#[test]
fn an_end_comes_with_its_warnings_and_leaves_the_reason_in_the_record() {
    let mut world = World::new([node("n1", H100, 8)]);
    world.run(ask("a", 8, "8h"));
    world.submit(ask("next", 8, "1h"));
    world.pass_to(at("10:00"));
    end(&mut world, "a", "10:10");
    assert_eq!(
        world.told("a EndScheduled"),
        ["is to end at 2027-01-04T10:10:00Z: asked for by dana (outage)"]
    );
    world.ask_for("a", "9h");
    assert_eq!(
        (world.status("a").expires_at, &*world.shortfall("a").reason),
        (Some(at("10:10")), "EndRequested")
    );
    world.pass_to(at("10:05"));
    world.see("a", GuestState::Ready);
    assert_eq!(
        world.told("a EndingSoon"),
        ["ends in 5m, at 2027-01-04T10:10:00Z"]
    );
    world.pass_to(at("10:10"));
    world.gone("a");
    let status = world.status("a");
    assert_eq!(
        (&*status.reason, &*status.message),
        (
            "EndRequested",
            "ended by dana at 2027-01-04T10:10:00Z (outage)"
        )
    );
    assert_eq!(world.status("next").phase, Some(Phase::Starting));
}

#[test]
fn an_end_that_is_called_off_gives_the_time_back() {
    let mut world = World::new([node("n1", H100, 8)]);
    world.run(ask("a", 8, "8h"));
    end(&mut world, "a", "09:10");
    world.edit("a", |spec| spec.end_request = None);
    world.settle();
    assert_eq!(
        (
            world.status("a").expires_at,
            world.told("a EndCalledOff").len()
        ),
        (Some(at("17:00")), 1)
    );
}

#[test]
fn an_end_holds_before_the_clock_has_started_and_never_comes_sooner_than_asked() {
    let mut world = World::new([node("n1", H100, 8)]);
    world.submit(ask("boots", 8, "8h"));
    world.submit(ask("waits", 8, "8h"));
    end(&mut world, "boots", "09:30");
    end(&mut world, "waits", "09:20");
    world.see("boots", GuestState::Ready);
    assert_eq!(world.status("boots").expires_at, Some(at("09:30")));
    world.pass_to(at("09:20"));
    assert_eq!(
        (world.status("waits").phase, &*world.status("waits").reason),
        (Some(Phase::Ended), "EndRequested")
    );
    assert_eq!(world.status("boots").phase, Some(Phase::Running));
}
