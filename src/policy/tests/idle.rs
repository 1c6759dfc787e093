//! Activity, idle notices, reclaiming and extending by itself.

use std::collections::BTreeSet;

use super::*;
use crate::model::{Report, Signal};
use crate::policy::{activity, idle, usage};

fn reclaiming(nodes: impl IntoIterator<Item = PoolNode>) -> World {
    let mut world = World::new(nodes);
    world.pool().idle.action = IdleAction::Reclaim;
    world
}

impl World {
    /// At `now`, the guest says that it was last active at `then`.
    fn hear(&mut self, name: &str, now: &str, then: &str) {
        self.hear_with(name, now, then, |_| ());
    }

    fn hear_with(&mut self, name: &str, now: &str, then: &str, edit: fn(&mut Report)) {
        self.pass_to(at(now));
        let mut report = Report {
            quiet: (at(now) - at(then)).0.try_into().unwrap(),
            signal: Signal::Cpu,
            keep: 0,
            set_up: None,
        };
        edit(&mut report);
        self.store(
            self.index(name),
            activity::heard(self.get(name), report, self.now),
        );
        self.review(&[]);
    }

    fn hear_nothing(&mut self, name: &str, since: &str) {
        self.store(
            self.index(name),
            activity::unheard(self.get(name), at(since)),
        );
        self.review(&[]);
    }

    /// The guests of the `confirmed` have just been asked.
    fn review(&mut self, confirmed: &[&str]) {
        let ids = confirmed
            .iter()
            .filter_map(|name| self.status(name).lease_id);
        let ids: BTreeSet<_> = ids.collect();
        for write in self.decide(|situation| idle::review(situation, &ids)) {
            self.store(write.sandbox, write.status);
        }
        self.settle();
    }

    fn activity(&self, name: &str) -> ActivityStatus {
        self.status(name).activity.unwrap_or_default()
    }

    /// With the holder of its one node idle since 09:00, and due to be reclaimed at 10:15.
    fn about_to_reclaim() -> Self {
        let mut world = reclaiming([node("n1", H100, 8)]);
        world.run(ask("idle", 8, "8h"));
        world.submit(ask("next", 2, "1h"));
        world.hear("idle", "10:00", "09:00");
        assert_eq!(world.activity("idle").reclaim_at, Some(at("10:15")));
        world
    }
}

#[test]
fn by_default_an_idle_lease_gets_one_notice_that_says_who_waits_and_is_never_ended() {
    let mut world = World::new([node("n1", H100, 8)]);
    world.run(ask("idle", 8, "8h"));
    world.submit(ask("next", 2, "1h"));
    world.hear("idle", "09:59", "09:00");
    assert_eq!(world.activity("idle").state, ActivityState::Busy);
    world.hear("idle", "10:00", "09:00");
    let settled = world.status("idle");
    world.hear("idle", "10:05", "09:00:02");
    assert_eq!(world.status("idle"), settled);
    world.hear_nothing("idle", "10:05");
    world.hear("idle", "14:00", "09:00");
    world.review(&["idle"]);
    assert_eq!(
        world.told("idle SittingIdle"),
        [
            "idle since 2027-01-04T09:00:00Z; `glovebox delete idle` gives it back: waiting are next (next) for 2 x H100 SXM5 80GB"
        ]
    );
    assert_eq!(world.status("idle").phase, Some(Phase::Running));

    world.hear("idle", "14:05", "14:04");
    world.hear("idle", "15:04", "14:04");
    assert_eq!(world.told("idle SittingIdle").len(), 2);
}

#[test]
fn a_lease_is_reclaimed_after_its_grace_and_only_on_a_fresh_answer() {
    let mut world = World::about_to_reclaim();
    assert_eq!(world.told("idle ReclaimingSoon").len(), 1);
    assert_eq!(world.told("idle SittingIdle").len(), 0);
    world.pass_to(at("10:14:59"));
    world.review(&["idle"]);
    world.pass_to(at("10:15"));
    world.review(&[]);
    assert_eq!(world.status("idle").phase, Some(Phase::Running));

    world.review(&["idle"]);
    assert_eq!(world.status("idle").reason, "Idle");
    world.gone("idle");
    assert_eq!(world.status("next").phase, Some(Phase::Starting));
}

#[test]
fn use_silence_keeping_or_an_empty_queue_calls_it_off() {
    let ways: [fn(&mut World); 6] = [
        |world| world.hear("idle", "10:10", "10:09"),
        |world| world.hear_nothing("idle", "10:00"),
        |world| {
            world.hear_with("idle", "10:10", "10:10", |report| {
                report.signal = Signal::Unknown
            })
        },
        |world| world.hear_with("idle", "10:10", "09:00", |report| report.keep = 3600),
        |world| world.edit_lease("idle", |lease| lease.keep_until = Some(at("11:00"))),
        |world| world.delete("next"),
    ];
    for (number, call_off) in ways.into_iter().enumerate() {
        let mut world = World::about_to_reclaim();
        call_off(&mut world);
        world.pass_to(at("10:15"));
        world.review(&["idle"]);
        let outcome = (
            world.status("idle").phase,
            world.activity("idle").reclaim_at,
        );
        assert_eq!(outcome, (Some(Phase::Running), None), "way {number}");
    }
}

#[test]
fn the_whole_grace_follows_a_keep_or_a_request_that_comes_late() {
    let mut world = World::about_to_reclaim();
    world.edit_lease("idle", |lease| lease.keep_until = Some(at("11:00")));
    world.review(&[]);
    world.hear("idle", "11:00", "09:00");
    assert_eq!(world.activity("idle").reclaim_at, Some(at("11:15")));

    world.delete("next");
    world.hear("idle", "13:00", "09:00");
    world.submit(ask("late", 1, "1h"));
    world.review(&["idle"]);
    assert_eq!(world.activity("idle").reclaim_at, Some(at("13:15")));
    assert_eq!(world.told("idle ReclaimingSoon").len(), 3);
}

#[test]
fn as_few_leases_are_reclaimed_as_give_the_queue_all_that_it_can_gain() {
    let reclaimed_for = |gpus| {
        let mut world = reclaiming([node("n1", H100, 8), node("n2", L4, 4)]);
        let of = |model: &str, mut sandbox: Sandbox| {
            sandbox.spec.gpus.as_mut().unwrap().model = Some(model.into());
            sandbox
        };
        world.run(of("l4", ask("other", 4, "8h")));
        world.run(of("h100", ask("longest", 4, "8h")));
        world.run(of("h100", ask("recent", 4, "8h")));
        for (name, then) in [
            ("other", "09:00"),
            ("longest", "09:10"),
            ("recent", "09:20"),
        ] {
            world.hear(name, "11:00", then);
        }
        world.submit(of("h100", ask("next", gpus, "1h")));
        world.review(&[]);
        world.pass_to(at("11:15"));
        for _ in 0..2 {
            world.review(&["other", "longest", "recent"]);
        }
        let ended = world.sandboxes.iter().filter(|sandbox| sandbox.is_over());
        ended.map(ResourceExt::name_any).collect::<Vec<_>>()
    };
    assert_eq!(reclaimed_for(2), ["longest"]);
    assert_eq!(reclaimed_for(8), ["longest", "recent"]);
}

#[test]
fn nothing_is_reclaimed_for_a_request_that_would_start_no_sooner() {
    let mut world = reclaiming([node("n1", H100, 8)]);
    world.run(ask("idle", 4, "3h"));
    world.run(ask("busy", 4, "8h"));
    world.submit(ask("whole", 8, "1h"));
    world.hear("idle", "10:00", "09:00");
    assert_eq!(world.activity("idle").reclaim_at, None);
    assert_eq!(world.told("idle SittingIdle").len(), 1);
}

#[test]
fn a_lease_is_left_until_the_request_that_gains_can_start() {
    let mut world = reclaiming([node("n1", H100, 8)]);
    world.run(ask("idle", 4, "8h"));
    world.run(ask("busy", 4, "4h"));
    world.submit(ask("whole", 8, "1h"));
    world.hear("idle", "12:44", "09:00");
    assert_eq!(world.activity("idle").reclaim_at, None);
    world.hear("idle", "12:45", "09:00");
    assert_eq!(world.activity("idle").reclaim_at, Some(at("13:00")));
}

#[test]
fn a_lease_that_is_not_enough_by_itself_waits_for_the_grace_of_the_other() {
    let mut world = reclaiming([node("n1", H100, 6)]);
    for name in ["first", "back", "late"] {
        world.run(ask(name, 2, "8h"));
    }
    world.submit(ask("next", 4, "1h"));
    world.hear("first", "10:00", "09:00");
    world.hear("back", "10:00", "09:00");
    world.hear("late", "10:10", "09:10");
    world.hear("back", "10:10", "10:10");
    let phases = |world: &World| ["first", "late"].map(|name| world.status(name).phase.unwrap());
    world.pass_to(at("10:15"));
    world.review(&["first"]);
    assert_eq!(phases(&world), [Phase::Running; 2]);
    world.pass_to(at("10:25"));
    world.review(&["first", "late"]);
    assert_eq!(phases(&world), [Phase::Ending; 2]);
}

#[test]
fn a_request_from_before_the_rule_is_exempt_even_if_it_is_booked_anew() {
    let mut world = World::new([node("n1", H100, 8)]);
    world.run(ask("holder", 8, "8h"));
    world.submit(ask("waiting", 8, "8h"));
    world.pool().idle.action = IdleAction::Reclaim;
    for unavailable in [Some("cordoned".into()), None] {
        world.node(0).unavailable = unavailable;
        world.settle();
    }
    world.hear("holder", "10:00", "09:00");
    assert_eq!(world.activity("holder").reclaim_at, None);
    assert_eq!(
        world.get("waiting").booking().unwrap().idle.unwrap().action,
        IdleAction::Notify
    );
}

#[test]
fn a_guest_cannot_have_been_idle_before_its_lease_began() {
    let mut world = reclaiming([node("n1", H100, 8)]);
    world.run(ask("new", 8, "8h"));
    world.hear_with("new", "09:30", "09:00", |report| report.quiet = u32::MAX);
    assert_eq!(world.activity("new").state, ActivityState::Busy);
}

#[test]
fn busy_idle_and_unknown_time_add_up_to_the_time_held() {
    let mut world = World::new([node("n1", H100, 8)]);
    world.run(ask("box", 2, "8h"));
    world.hear("box", "09:01", "09:00");
    world.hear("box", "11:00", "10:00");
    world.hear("box", "12:05", "12:00");
    world.hear_nothing("box", "14:30");
    world.pass_to(at("17:00"));
    let row = usage::row(world.get("box"), &[], at("23:00")).unwrap();
    let times = [row.busy, row.idle, row.unknown].map(|span| span.to_string());
    assert_eq!(times, ["3h30m", "2h", "2h30m"]);
}

#[test]
fn a_guest_is_asked_every_five_minutes_and_just_when_it_could_be_idle() {
    let mut world = World::new([node("n1", H100, 8)]);
    world.run(ask("box", 1, "8h"));
    let grant = world.get("box").state().grant().unwrap();
    let pause = |quiet| {
        activity::pause_after(
            grant,
            Report {
                quiet,
                signal: Signal::Cpu,
                keep: 0,
                set_up: None,
            },
        )
        .0
    };
    assert_eq!([0, 3500, 3599, 3600].map(pause), [300, 100, 10, 300]);
    assert_eq!(
        [1, 2, 99].map(|failures| activity::pause_after_failures(grant, failures).0),
        [10, 20, 300]
    );
}

#[test]
fn a_short_lease_too_extends_itself_before_it_is_warned() {
    let mut world = World::new([node("n1", H100, 8)]);
    let mut request = ask("job", 8, "45m");
    request.spec.lease.auto_extend = true;
    world.run(request);
    world.hear("job", "09:10", "09:10");
    assert_eq!(world.status("job").expires_at, Some(at("10:45")));
}

#[test]
fn a_busy_lease_extends_itself_before_its_warning_while_nobody_waits() {
    let mut world = World::new([node("n1", H100, 8)]);
    world.pool().lease.max = Span::minutes(270);
    let mut request = ask("job", 8, "2h");
    request.spec.lease.auto_extend = true;
    world.run(request);
    let ends = |world: &World| world.status("job").expires_at.unwrap();
    world.pass_to(at("10:25"));
    assert_eq!(ends(&world), at("11:00"), "its activity is unknown");
    world.hear("job", "10:25", "10:25");
    assert_eq!(ends(&world), at("12:00"));

    world.submit(ask("next", 1, "1h"));
    world.hear("job", "11:30", "11:30");
    assert_eq!(ends(&world), at("12:00"), "somebody waits");
    world.delete("next");
    assert_eq!(ends(&world), at("13:00"));

    let mut rested = world.clone();
    rested.store(
        0,
        activity::heard(
            rested.get("job"),
            Report {
                quiet: 3600,
                signal: Signal::Cpu,
                keep: 0,
                set_up: None,
            },
            at("12:30"),
        ),
    );
    rested.pass_to(at("12:40"));
    assert_eq!(ends(&rested), at("13:00"), "it is idle");

    world.hear("job", "12:59", "12:59");
    assert_eq!(ends(&world), at("13:30"), "the pool's longest lease");
    assert_eq!(world.get("job").status().shortfall, None);
}
