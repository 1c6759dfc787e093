//! A pool on a network that enforces no NetworkPolicy.

use super::*;
use crate::policy::network::{NextProbe, after_probe, hold_back, next_probe};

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
        let NextProbe { node, at } =
            next_probe(&world.pools[0].0, Some(&found(enforcement, node))).unwrap();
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
fn a_guest_waits_two_minutes_at_most_for_the_first_probe() {
    let mut world = World::new([node("n1", H100, 8)]);
    world.submit(ask("box", 1, "1h"));
    let grant = world.get("box").state().grant().unwrap();
    let waits = |time| hold_back(&world.pools[0].0, grant, at(time)).is_some();
    assert_eq!([waits("09:01:59"), waits("09:02")], [true, false]);
}
