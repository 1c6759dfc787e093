//! Summing a history.

use jiff::tz::{Offset, TimeZone};

use super::*;
use crate::model::{GAVE_UP, UsageRow};
use crate::policy::usage::{Figures, Grouping, History, Question, row, summarise};

fn day(number: i64, time: &str) -> Time {
    at(time) + Span::days(number)
}

/// Ten GPUs of each of two models. Ann has four from Monday 20:00 for twelve hours, a quarter of them idle, after
/// a wait of two hours. Bob has booked two for Tuesday noon, and gives up on a second request.
fn history() -> History {
    let mut history = History::default();
    for number in 0..2 {
        let gpus = [("H100".into(), 10), ("L4".into(), 10)].into();
        history.capacity.add(
            "default",
            Capacity {
                from: day(number, "00:00"),
                gpus,
                per_card: Default::default(),
            },
        );
    }
    let of = |owner: &str, model: &str, gpus| UsageRow {
        owner: owner.into(),
        model: model.into(),
        gpus,
        asked_at: day(0, "18:00"),
        ..UsageRow::default()
    };
    history.rows = vec![
        UsageRow {
            granted_at: Some(day(0, "20:00")),
            ended_at: day(1, "08:00"),
            busy: Span::hours(6),
            idle: Span::hours(3),
            ..of("ann", "H100", 4)
        },
        UsageRow {
            not_before: Some(day(1, "12:00")),
            granted_at: Some(day(1, "12:00")),
            ended_at: day(1, "18:00"),
            ..of("bob", "L4", 2)
        },
        UsageRow {
            ended_at: day(1, "09:00"),
            reason: GAVE_UP.into(),
            ..of("bob", "H100", 8)
        },
    ];
    history
}

fn question(by: Grouping, since: Time) -> Question {
    Question {
        period: since..day(2, "00:00"),
        by: vec![by],
        zone: TimeZone::UTC,
    }
}

fn hours_and_shares(question: &Question) -> Vec<String> {
    let groups = summarise(&history(), question).groups;
    let lines = groups.iter().map(|group| {
        format!(
            "{} {} {}",
            group.key[0],
            group.figures.gpu_hours,
            group.figures.pool_share.unwrap()
        )
    });
    lines.collect()
}

#[test]
fn a_booking_has_not_waited_and_a_request_that_gave_up_has_held_nothing() {
    let summary = summarise(&history(), &question(Grouping::User, day(0, "00:00")));
    let expected = Figures {
        leases: 2,
        gpu_hours: 60.0,
        busy_gpu_hours: 24.0,
        idle_gpu_hours: 12.0,
        unknown_gpu_hours: 24.0,
        pool_share: Some(0.0625),
        idle_share: Some(0.2),
        mean_wait_seconds: Some(3600),
        longest_wait_seconds: Some(7200),
        gave_up: 1,
    };
    assert_eq!(summary.total, expected);
}

#[test]
fn a_lease_is_split_at_the_periods_edge_and_at_the_readers_midnight() {
    let tuesday = question(Grouping::User, day(1, "00:00"));
    assert_eq!(
        hours_and_shares(&tuesday),
        ["ann 32 0.0667", "bob 12 0.025"]
    );
    assert_eq!(
        summarise(&history(), &tuesday).groups[0]
            .figures
            .mean_wait_seconds,
        None
    );

    let mut daily = question(Grouping::Day, day(0, "00:00"));
    assert_eq!(
        hours_and_shares(&daily),
        ["2027-01-04 16 0.0333", "2027-01-05 44 0.0917"]
    );
    assert_eq!(summarise(&history(), &daily).total.leases, 2);
    daily.zone = TimeZone::fixed(Offset::constant(-8));
    assert_eq!(
        hours_and_shares(&daily),
        ["2027-01-04 48 0.1", "2027-01-05 12 0.0375"]
    );
}

#[test]
fn a_models_share_is_of_that_model() {
    let by_model = question(Grouping::Model, day(0, "00:00"));
    assert_eq!(hours_and_shares(&by_model), ["H100 48 0.1", "L4 12 0.025"]);
}

#[test]
fn a_lease_from_before_any_capacity_was_noted_has_no_more_than_the_whole_pool() {
    let History { capacity, .. } = history();
    let old = UsageRow {
        pool: "default".into(),
        gpus: 20,
        granted_at: Some(day(-3, "00:00")),
        ended_at: day(2, "00:00"),
        ..UsageRow::default()
    };
    let history = History::new(vec![old.clone(), old], capacity);
    let summary = summarise(&history, &question(Grouping::User, day(-30, "00:00")));
    assert_eq!(summary.total.pool_share, Some(1.0));
}

#[test]
fn a_lease_whose_expiry_is_noticed_days_later_has_ended_when_it_expired() {
    let mut world = World::new([node("n1", H100, 8)]);
    world.run(ask("box", 8, "4h"));
    let monday = day(3, "09:00");
    let ending = crate::policy::life::end_if_due(world.get("box"), monday, Span(0)).unwrap();
    let ended = world.get("box").with_status(ending, monday);
    assert_eq!(row(&ended, &[], monday).unwrap().ended_at, at("13:00"));
}

#[test]
fn a_row_has_the_first_promise_and_counts_a_running_lease_so_far() {
    let mut world = World::new([node("n1", H100, 8)]);
    world.run(ask("holder", 8, "4h"));
    world.submit(ask("next", 2, "4h"));
    assert_eq!(row(world.get("next"), &[], world.now), None);
    world.pass_to(at("10:00"));
    world.delete("holder");
    let running = row(world.get("next"), &[], at("10:30")).unwrap();
    assert_eq!(running.promised_start, Some(at("13:01")));
    assert_eq!(
        (running.granted_at, running.unknown),
        (Some(at("10:00")), Span::minutes(30))
    );
}
