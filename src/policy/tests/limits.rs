//! What one person or team may have.

use super::*;
use crate::model::Refusal;
use crate::policy::storage;

fn anns(name: &str, gpus: u32, duration: &str) -> Sandbox {
    owned_by("ann", ask(name, gpus, duration))
}

fn two_nodes() -> World {
    World::new([node("n1", H100, 8), node("n2", H100, 8)])
}

#[test]
fn lowering_a_limit_leaves_every_promise_and_an_extension_hears_the_true_reason() {
    let mut world = two_nodes();
    world.run(anns("runs", 8, "1h"));
    for name in ["a", "b", "c"] {
        world.submit(anns(name, 8, "1h"));
    }
    let promises = |world: &World| ["a", "b", "c"].map(|name| world.status(name).promised_start);
    let before = promises(&world);
    world.pool().limits = Limits {
        gpus_per_user: 4,
        gpus_per_namespace: 4,
        queued_per_user: 1,
        gpu_hours_per_week: 1,
        ..Limits::default()
    };
    world.settle();
    assert_eq!(promises(&world), before);
    world.pool().limits.gpu_hours_per_week = 0;
    world.ask_for("runs", "2h");
    assert_eq!(
        world.shortfall("runs").message,
        "its owner would then hold more than the 4 GPUs and 4 sandboxes that the pool allows"
    );
    world.delete("runs");
    assert_eq!(world.status("a").phase, Some(Phase::Starting));
    assert!(
        world
            .notices
            .iter()
            .all(|notice| !notice.contains("PromiseMoved"))
    );
}

#[test]
fn a_burst_is_refused_past_the_queue_limit_but_what_can_start_now_is_not() {
    let mut world = two_nodes();
    world.pool().limits.queued_per_user = 2;
    world
        .sandboxes
        .extend(["a", "b", "c"].map(|name| booked_for(at("20:00"), anns(name, 1, "1h"))));
    world.run(anns("now", 1, "1h"));
    assert_eq!(world.status("b").phase, Some(Phase::Queued));
    assert_eq!(
        world.status("c").message,
        "pool default allows each user 2 waiting requests, and you have 2; delete one, or wait for the next to start, which it does by 2027-01-04T20:00:00Z"
    );
    world.submit(booked_for(at("20:00"), ask("bob", 1, "1h")));
    assert_eq!(world.status("bob").phase, Some(Phase::Queued));
}

#[test]
fn a_start_too_far_ahead_is_told_when_it_can_be_booked() {
    let mut world = two_nodes();
    world.pool().lease.max_ahead = Span::hours(2);
    world.submit(booked_for(at("12:00"), ask("a", 1, "1h")));
    assert_eq!(
        world.status("a").message,
        "pool default takes bookings up to 2h ahead, and that start is further away; check the date, or book it from 2027-01-04T10:00:00Z on"
    );
}

#[test]
fn a_team_waits_for_its_own_leases_and_an_override_is_for_those_it_names() {
    let mut world = two_nodes();
    world.pool().namespaces.push("research".into());
    world.pool().limits.gpus_per_namespace = 6;
    world.pool().limits.overrides = vec![
        LimitOverride {
            users: vec!["ann".into()],
            gpus_per_user: Some(2),
            ..LimitOverride::default()
        },
        LimitOverride {
            namespaces: vec!["research".into()],
            gpus_per_user: Some(16),
            gpus_per_namespace: Some(0),
            ..LimitOverride::default()
        },
    ];
    world.run(ask("bob", 4, "1h"));
    world.submit(ask("carol", 4, "1h"));
    assert_eq!(
        (
            world.promise("carol").unwrap().0,
            &*world.status("carol").reason
        ),
        (at("10:01"), "NamespaceLimit")
    );
    world.submit(ask("dan", 8, "1h"));
    assert!(
        world
            .status("dan")
            .message
            .starts_with("pool default allows the namespace sandboxes 6 GPUs, not 8;")
    );

    let in_research = |mut sandbox: Sandbox| {
        sandbox.metadata.namespace = Some("research".into());
        sandbox
    };
    world.run(in_research(ask("erin", 8, "30m")));
    world.submit(in_research(anns("anns", 4, "1h")));
    assert!(
        world
            .status("anns")
            .message
            .starts_with("pool default allows each user 2 GPUs, not 4;")
    );
}

/// Ann may have 100 GPU-hours, and had 80 that ended two days ago.
fn most_of_a_week_used() -> World {
    let mut world = two_nodes();
    world.pool().limits.gpu_hours_per_week = 100;
    let ended_at = world.now - Span::days(2);
    let row = UsageRow {
        id: "earlier".into(),
        pool: "default".into(),
        owner: "ann".into(),
        gpus: 8,
        started_at: Some(ended_at - Span::hours(10)),
        ended_at,
        ..UsageRow::default()
    };
    world.history.insert("default".into(), vec![row]);
    world
}

#[test]
fn a_week_counts_what_has_ended_what_runs_and_what_waits() {
    let mut world = most_of_a_week_used();
    world.run(anns("runs", 2, "5h"));
    world.submit(booked_for(at("20:00"), anns("waits", 2, "5h")));
    assert_eq!(
        world.status("waits").phase,
        Some(Phase::Queued),
        "an exact fit"
    );
    world.submit(anns("more", 8, "1h"));
    assert_eq!(
        world.status("more").message,
        "pool default allows each user 100 GPU-hours in any seven days; you have used or booked 100, and this takes 8; \
         it fits from 2027-01-08T23:00:00Z, which spec.lease.notBefore books; or ask for less"
    );
    world.submit(booked_for(
        "2027-01-08T23:00:00Z".parse().unwrap(),
        anns("then", 8, "1h"),
    ));
    assert_eq!(world.status("then").phase, Some(Phase::Queued));
    world.run(anns("no-gpus", 0, "1h"));
    world.run(ask("bob", 8, "12h"));
}

#[test]
fn neither_an_extension_nor_a_booking_that_is_brought_forward_passes_the_week() {
    let mut world = most_of_a_week_used();
    world.run(anns("runs", 4, "1h"));
    world.ask_for("runs", "8h");
    assert_eq!(
        (
            world.status("runs").expires_at,
            &*world.shortfall("runs").reason
        ),
        (Some(at("14:00")), "WeeklyHours")
    );
    let next_month = world.now + Span::days(30);
    world.submit(booked_for(next_month, anns("later", 4, "8h")));
    world.edit_lease("later", |lease| lease.not_before = None);
    world.settle();
    assert_eq!(world.promise("later").unwrap().0, next_month);
    world.pool().limits.gpu_hours_per_week = 0;
    world.settle();
    assert_eq!(world.status("later").phase, Some(Phase::Starting));
}

#[test]
fn a_request_counts_in_the_week_that_its_wait_takes_it_into() {
    let mut world = two_nodes();
    world.run(ask("bob", 8, "2d"));
    world.run(ask("carol", 8, "2d"));
    world.pool().limits.gpu_hours_per_week = 100;
    world.submit(booked_for(
        world.now + Span::days(8),
        anns("next-week", 8, "12h"),
    ));
    world.submit(anns("waits", 8, "12h"));
    assert!(
        world
            .status("waits")
            .message
            .contains("used or booked 96, and this takes 96")
    );
}

#[test]
fn nobody_with_a_weekly_limit_is_answered_before_their_week_is_read() {
    let mut world = most_of_a_week_used();
    let history = std::mem::take(&mut world.history);
    world.submit(anns("a", 8, "4h"));
    assert_eq!(world.get("a").phase(), None);
    world.history = history;
    world.settle();
    assert_eq!(world.status("a").reason, "Refused");
}

#[test]
fn storage_counts_an_owners_workspaces_and_takes_away_none_that_they_have() {
    let mut world = two_nodes();
    world.pool().limits.storage_per_user = "250Gi".parse().unwrap();
    let workspace = |name, owner: &str, gibibytes| {
        let size = Size::gibibytes(gibibytes);
        let mut workspace = Workspace::new(
            name,
            WorkspaceSpec {
                owner: owner.into(),
                size,
                discard_root: None,
            },
        );
        workspace.metadata.namespace = Some("sandboxes".into());
        workspace.status = Some(WorkspaceStatus {
            granted_size: Some(size),
            ..WorkspaceStatus::default()
        });
        workspace
    };
    let all = [
        workspace("large", "ann", 300),
        workspace("home", "bob", 100),
        workspace("data", "bob", 100),
    ];
    let check = |owner, name: &str, gibibytes| {
        let key = ObjectKey {
            namespace: "sandboxes".into(),
            name: name.into(),
        };
        storage::check(
            &world.pools[0].0,
            owner,
            &key,
            storage::Need {
                size: Size::gibibytes(gibibytes),
                root: Size(0),
            },
            all.iter(),
        )
    };
    assert_eq!(
        [
            check("ann", "large", 300),
            check("bob", "new", 50),
            check("bob", "home", 150)
        ],
        [Ok(()), Ok(()), Ok(())]
    );
    assert!(matches!(
        check("ann", "large", 301),
        Err(Refusal::OverStorageLimit { .. })
    ));
    assert_eq!(
        check("bob", "new", 51).unwrap_err().to_string(),
        "pool default allows each user 250Gi of workspaces and kept root disks; your others have 200Gi, and this one would have 51Gi"
    );
}
