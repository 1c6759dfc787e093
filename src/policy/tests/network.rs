//! A pool on a network that enforces no NetworkPolicy.

use std::collections::BTreeSet;

use super::*;
use crate::policy::network::{NextProbe, after_probe, hold_back, next_probe, unless_closed};

fn found(enforcement: Enforcement, node: &str) -> NetworkStatus {
    after_probe(None, node.into(), Ok(enforcement), at("09:00"))
}

fn find(world: &mut World, enforcement: Enforcement) {
    world.pools[0].0.status.as_mut().unwrap().network = Some(found(enforcement, "n1"));
    world.settle();
}

#[test]
fn leases_and_promises_go_on_but_nothing_starts_until_an_administrator_accepts_it() {
    let mut world = World::new([node("n1", H100, 8)]);
    world.run(ask("long", 4, "3h"));
    world.run(ask("short", 4, "1h"));
    world.submit(ask("next", 4, "1h"));
    find(&mut world, Enforcement::Unenforced);
    assert_eq!(world.promise("next"), Some((at("10:01"), "n1")));
    assert_eq!(
        world.pools[0].0.condition(READY).unwrap().reason,
        "NetworkPolicyNotEnforced"
    );
    world.ask_for("long", "4h");
    assert_eq!(world.status("long").expires_at, Some(at("13:00")));

    world.pass_to(at("10:00"));
    world.gone("short");
    let waiting = world.status("next");
    assert!(
        waiting.phase == Some(Phase::Queued) && waiting.message.contains("not enforced on n1"),
        "{waiting:?}"
    );

    world.pool().network.unenforced = UnenforcedNetwork::Allow;
    world.settle();
    assert_eq!(world.status("next").phase, Some(Phase::Starting));
}

#[test]
fn the_nodes_take_turns_but_one_that_leaks_is_probed_again() {
    let world = World::new(["n1", "n2", "n3"].map(|name| node(name, H100, 8)));
    let after = |enforcement, node| {
        let NextProbe { node, at } = next_probe(
            &world.pools[0].0,
            Some(&found(enforcement, node)),
            &BTreeSet::new(),
        )
        .unwrap();
        (node, at)
    };
    assert_eq!(
        after(Enforcement::Enforced, "n1"),
        ("n2".into(), at("09:20"))
    );
    assert_eq!(
        after(Enforcement::Enforced, "n3"),
        ("n1".into(), at("09:20"))
    );
    assert_eq!(
        after(Enforcement::Unknown, "n1"),
        ("n2".into(), at("09:02"))
    );
    assert_eq!(
        after(Enforcement::Unenforced, "n2"),
        ("n2".into(), at("09:02"))
    );
    assert_eq!(
        after(Enforcement::Unenforced, "gone"),
        ("n1".into(), at("09:02"))
    );
}

#[test]
fn a_probe_that_cannot_run_neither_closes_a_pool_nor_opens_one() {
    let after = |last| {
        after_probe(
            Some(&found(last, "n1")),
            "n2".into(),
            Err("no".into()),
            at("09:30"),
        )
        .enforcement
    };
    assert_eq!(after(Enforcement::Enforced), Enforcement::Unknown);
    assert_eq!(after(Enforcement::Unenforced), Enforcement::Unenforced);
}

#[test]
fn a_guest_waits_four_minutes_at_most_for_the_first_probe() {
    let mut world = World::new([node("n1", H100, 8)]);
    world.submit(ask("box", 1, "1h"));
    let grant = world.get("box").state().grant().unwrap();
    let waits = |time| hold_back(&world.pools[0].0, grant, at(time)).is_some();
    assert_eq!([waits("09:03:59"), waits("09:04")], [true, false]);
}

#[test]
fn a_closed_pool_keeps_each_promise_until_it_falls_due() {
    let mut world = World::new([node("n1", H100, 8)]);
    world.run(ask("holder", 8, "1h"));
    world.submit(ask("first", 8, "4h"));
    world.submit(ask("second", 8, "4h"));
    let [first, second] = ["first", "second"].map(|name| world.status(name).promised_start);
    find(&mut world, Enforcement::Unenforced);

    world.delete("holder");
    assert_eq!(world.status("first").promised_start, first);
    world.pass_to(first.unwrap());
    assert_eq!(world.status("first").lost_promise, first);
    assert_eq!(world.status("second").promised_start, second);
}

#[test]
fn a_node_that_joins_or_comes_back_is_probed_at_once_but_never_in_place_of_one_that_leaks() {
    let world = World::new(["n1", "n2", "n3"].map(|name| node(name, H100, 8)));
    let after = |enforcement| {
        let last = found(enforcement, "n1");
        let next = next_probe(&world.pools[0].0, Some(&last), &["n3".into()].into()).unwrap();
        (next.node, next.at)
    };
    assert_eq!(after(Enforcement::Enforced), ("n3".into(), at("09:00")));
    assert_eq!(after(Enforcement::Unenforced), ("n1".into(), at("09:02")));
}

#[test]
fn a_guest_whose_disk_is_still_being_filled_when_its_pool_closes_never_starts() {
    let mut world = World::new([node("n1", H100, 8)]);
    world.submit(ask("box", 1, "1h"));
    find(&mut world, Enforcement::Unenforced);
    let grant = world.get("box").state().grant().unwrap();
    let judged = |seen| unless_closed(&world.pools[0].0, grant, seen);
    assert!(matches!(
        judged(GuestState::Pending("importing".into())),
        GuestState::Failed(_)
    ));
    assert_eq!(judged(GuestState::Silent), GuestState::Silent);
}
