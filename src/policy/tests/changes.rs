//! Other terms for a request that waits, and what it waits for.

use super::*;
use crate::policy::forecast::Forecast;

/// "a" has 6 of 8 GPUs until 11:01. "b" is promised all 8 then, and "c" after that.
fn busy() -> World {
    let mut world = World::new([node("n1", H100, 8)]);
    world.run(ask("a", 6, "2h"));
    world.submit(ask("b", 8, "1h"));
    world.submit(ask("c", 8, "1h"));
    world
}

impl World {
    /// Returns the refusal.
    fn change(&mut self, name: &str, change: Change) -> Option<String> {
        self.edit(name, |spec| spec.change = Some(change));
        self.settle();
        let refusal = self.get(name).answer_to_change().unwrap().refusal.clone();
        self.edit(name, |spec| spec.change = None);
        self.settle();
        refusal
    }

    fn starts(&self) -> [Time; 2] {
        ["b", "c"].map(|name| self.promise(name).unwrap().0)
    }
}

fn gpus(count: u32) -> Change {
    Change {
        gpus: Some(GpuRequest { count, model: None }),
        ..Change::default()
    }
}

#[test]
fn a_smaller_request_starts_at_once_and_is_repeated_as_it_was_changed() {
    let mut world = busy();
    let shorter = Change {
        duration: Some(Span::minutes(30)),
        ..gpus(2)
    };
    assert_eq!(world.change("b", shorter), None);
    let changed = world.get("b");
    assert!(changed.holds() && changed.status().delay.is_none());
    assert_eq!(changed.spec.gpus.as_ref().unwrap().count, 2);
    assert_eq!(
        (changed.booking().unwrap().gpus, changed.first_duration()),
        (2, Some(Span::minutes(30)))
    );
}

#[test]
fn a_later_start_is_taken_only_as_far_as_its_owner_has_agreed_and_moves_nobody() {
    let mut world = busy();
    assert_eq!(world.starts(), [at("11:01"), at("12:17")]);
    let longer = |start_by| Change {
        duration: Some(Span::hours(3)),
        start_by,
        ..Change::default()
    };
    for start_by in [None, Some(at("13:32"))] {
        assert!(
            world
                .change("b", longer(start_by))
                .unwrap()
                .contains("13:33:00Z")
        );
        assert_eq!(world.starts(), [at("11:01"), at("12:17")]);
        assert_eq!(world.get("b").spec.lease.duration, Some(Span::hours(1)));
    }
    assert_eq!(world.change("b", longer(Some(at("13:33")))), None);
    assert_eq!(world.starts(), [at("13:33"), at("12:17")]);
}

#[test]
fn a_change_keeps_its_promise_against_slack_and_gains_no_place_by_it() {
    let mut world = World::new([node("n1", H100, 8)]).with_slack();
    world.run(ask("a", 8, "2h"));
    world.submit(ask("b", 8, "30m"));
    let promised = world.promise("b").unwrap().0;
    let longer = Change {
        duration: Some(Span::hours(4)),
        ..Change::default()
    };
    assert_eq!(world.change("b", longer), None);
    assert_eq!(world.promise("b").unwrap().0, promised);
}

#[test]
fn limits_hold_and_a_lease_that_has_started_stays_as_it_is() {
    let mut world = busy();
    world.pool().limits.gpu_counts = vec![6, 8];
    assert!(
        world
            .change("b", gpus(2))
            .unwrap()
            .contains("does not allow 2 GPUs")
    );
    world.pool().limits.gpu_hours_per_week = 8;
    let longer = Change {
        duration: Some(Span::hours(2)),
        ..gpus(6)
    };
    assert!(world.change("c", longer).unwrap().contains("8 GPU-hours"));
    assert!(
        world
            .change("a", gpus(8))
            .unwrap()
            .contains("it has started")
    );
    assert_eq!(world.starts(), [at("11:01"), at("12:17")]);
}

#[test]
fn a_request_waits_for_those_before_it_on_its_node() {
    let world = busy();
    let forecast = Forecast::new(&world.pools[0].0, "sandboxes", &world.sandboxes, world.now);
    let ahead = |name| {
        Vec::from_iter(
            forecast
                .ahead_of(world.get(name))
                .iter()
                .map(|entry| entry.name.as_str()),
        )
    };
    assert_eq!(
        [ahead("a"), ahead("b"), ahead("c")],
        [vec![], vec!["a"], vec!["a", "b"]]
    );
}
