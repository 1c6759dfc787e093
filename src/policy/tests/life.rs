use super::*;

fn one_gpu() -> World {
    World::new([node("n1", H100, 1)])
}

#[test]
fn the_clock_starts_when_ssh_first_answers() {
    let mut world = one_gpu();
    world.run(ask("first", 1, "1h"));
    world.submit(ask("a", 1, "2h"));
    world.pass_to(at("10:00"));
    world.gone("first");
    assert_eq!(
        world.status("a").expires_at,
        Some(at("12:15")),
        "a grant is bounded before anything is made"
    );

    world.pass_to(at("10:10"));
    world.see("a", GuestState::Ready);
    assert_eq!(
        (world.status("a").started_at, world.status("a").expires_at),
        (Some(at("10:10")), Some(at("12:10")))
    );
    world.pass_to(at("12:09:59"));
    assert_eq!(world.status("a").phase, Some(Phase::Running));
    world.pass_to(at("12:10"));
    assert_eq!(
        (world.status("a").phase, &*world.status("a").reason),
        (Some(Phase::Ending), "Expired")
    );
}

#[test]
fn a_second_grant_to_one_sandbox_is_another_lease() {
    let mut world = one_gpu();
    world.run(ask("a", 1, "1h"));
    let first = world.status("a").lease_id;
    world.sandboxes[0] = ask("a", 1, "1h");
    world.sandboxes[0].metadata.resource_version = Some("2".into());
    world.settle();
    assert_eq!(world.status("a").phase, Some(Phase::Starting));
    assert_ne!(world.status("a").lease_id, first);
}

#[test]
fn a_guest_that_never_answers_still_gets_its_time() {
    let mut world = one_gpu();
    world.submit(ask("a", 1, "2h"));
    world.see("a", GuestState::Silent);
    world.pass_to(at("09:15"));
    world.see("a", GuestState::Pending("the VM is restarting".into()));
    assert_eq!(
        (world.status("a").phase, world.status("a").expires_at),
        (Some(Phase::Running), Some(at("11:15")))
    );
    assert!(!world.get("a").is_ready());
}

#[test]
fn a_vm_that_never_ran_fails_with_its_cause() {
    let mut world = one_gpu();
    world.submit(ask("a", 1, "2h"));
    world.pass_to(at("09:15"));
    world.see("a", GuestState::Unknown);
    assert_eq!(
        world.status("a").phase,
        Some(Phase::Starting),
        "missing data is no reason"
    );
    world.see("a", GuestState::Pending("no such image".into()));
    assert_eq!(
        world.told("a StartFailed"),
        ["ended: the VM did not run within 15m: no such image"]
    );
}

#[test]
fn nothing_that_happens_to_a_guest_or_its_pool_ends_its_lease() {
    let mut world = one_gpu();
    world.run(ask("a", 1, "2h"));
    world.submit(ask("b", 1, "1h"));
    let states = [
        GuestState::Silent,
        GuestState::Panicked(String::new()),
        GuestState::Off("off".into()),
        GuestState::Failed("gone".into()),
        GuestState::Unknown,
    ];
    for state in states {
        world.pass_to(world.now + Span::minutes(10));
        world.see("a", state);
        assert_eq!(
            (world.status("a").phase, world.status("b").phase),
            (Some(Phase::Running), Some(Phase::Queued))
        );
    }
    world.pools.clear();
    world.settle();
    assert_eq!(
        (world.status("a").phase, world.status("a").expires_at),
        (Some(Phase::Running), Some(at("11:00")))
    );
    assert_eq!(
        (world.status("b").phase, world.promise("b")),
        (Some(Phase::Queued), None)
    );
    assert!(world.told("b PromiseMoved")[0].ends_with("because pool default was deleted"));
}

#[test]
fn gpus_are_held_until_the_guest_is_gone() {
    let mut world = one_gpu();
    world.run(ask("a", 1, "1h"));
    world.submit(ask("b", 1, "1h"));
    for time in ["10:00", "10:01", "10:01:30"] {
        world.pass_to(at(time));
        assert_eq!(world.promise("b"), Some((at("10:01"), "n1")));
    }
    assert_eq!(world.status("b").reason, "HandOver");

    for minute in 2..60 {
        world.pass_to(at(&format!("10:{minute:02}")));
        assert_eq!(world.status("b").phase, Some(Phase::Queued));
    }
    let delays = world.told("b PromiseMoved");
    assert!(
        delays.len() <= 4 && delays[0].ends_with("an earlier guest is slow to leave node n1"),
        "{delays:?}"
    );
    world.gone("a");
    assert_eq!(world.status("b").phase, Some(Phase::Starting));
}

#[test]
fn each_warning_is_given_once_and_afresh_after_an_extension() {
    let mut world = one_gpu();
    world.run(ask("a", 1, "1h"));
    let warnings_by = |world: &mut World, times: &[&str]| {
        for time in times {
            world.pass_to(at(time));
            world.see("a", GuestState::Ready);
        }
        world
            .told("a EndingSoon")
            .iter()
            .map(|text| text.split(',').next().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        warnings_by(&mut world, &["09:29", "09:30", "09:40", "09:55", "09:56"]),
        ["ends in 30m", "ends in 5m"]
    );
    world.ask_for("a", "2h");
    assert_eq!(
        warnings_by(&mut world, &["10:00", "10:30"])[2..],
        ["ends in 30m"]
    );
}

#[test]
fn a_short_lease_is_warned_halfway() {
    let mut world = one_gpu();
    world.run(ask("a", 1, "2m"));
    assert_eq!(
        rules::next_deadline(world.get("a"), world.now),
        Some(at("09:01"))
    );
}

#[test]
fn an_extension_stops_at_the_pools_maximum_and_a_lease_is_never_shortened() {
    let mut world = one_gpu();
    world.run(ask("a", 1, "1h"));
    world.ask_for("a", "3d");
    assert_eq!(
        world.status("a").expires_at,
        Some(at("09:00") + Span::days(2))
    );
    assert_eq!(
        world.shortfall("a").message,
        "the pool allows leases up to 2d"
    );
    world.ask_for("a", "1m");
    assert_eq!(
        world.status("a").expires_at,
        Some(at("09:00") + Span::days(2))
    );
    assert!(world.get("a").status().shortfall.is_none());
}

#[test]
fn the_reaper_leaves_a_margin() {
    let mut world = one_gpu();
    world.run(ask("a", 1, "1h"));
    assert!(rules::end_if_due(world.get("a"), at("10:00:01"), Span(2)).is_none());
    assert!(rules::end_if_due(world.get("a"), at("10:00:02"), Span(2)).is_some());
}

#[test]
fn a_request_does_not_wait_for_a_check_that_never_comes_while_another_node_is_free() {
    let mut world = World::new([node("dead", H100, 8), node("live", H100, 8)]);
    world.run(ask("a", 4, "1h"));
    let unchecked = world.promise("a").unwrap().1.to_owned();
    world.pass_to(at("10:00"));
    let check = HandOver {
        check: 1,
        requested_at: world.now,
    };
    let waiting = Teardown::Waiting("the node's agent has not checked the GPUs".into());
    world.store(0, rules::torn_down(world.get("a"), waiting, Some(check)));
    world.submit(ask("b", 4, "1h"));
    world.pass_to(at("10:00:05"));
    assert_eq!(world.status("b").phase, Some(Phase::Starting));
    assert_ne!(world.promise("b").unwrap().1, unchecked);
}

#[test]
fn a_request_whose_early_grant_could_not_be_stored_keeps_its_promise() {
    let mut world = one_gpu();
    world.run(ask("holder", 1, "1h"));
    world.submit(ask("next", 1, "1h"));
    world.submit(ask("long", 1, "2d"));
    let promised = world.status("next").promised_start;
    world.sandboxes.remove(0);
    let grant = world
        .plan()
        .into_iter()
        .rfind(|write| write.sandbox == 0)
        .unwrap()
        .status;
    let instead = |now| rules::instead_of_a_missed_start(world.get("next"), &grant, at(now));
    assert_eq!(instead("09:00:30"), None);
    let status = instead("09:00:31").unwrap();

    world.store(0, status);
    assert_eq!(world.status("next").promised_start, promised);
    world.pass_to(at("09:01"));
    assert_eq!(
        [world.status("next").phase, world.status("long").phase],
        [Some(Phase::Starting), Some(Phase::Queued)]
    );
}
