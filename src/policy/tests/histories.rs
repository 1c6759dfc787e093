//! Random histories, with the controller stopping after any number of its writes.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::*;
use crate::model::Sandbox;

#[derive(Clone, Debug)]
enum Event {
    Arrive {
        gpus: u32,
        minutes: i64,
        owner: u8,
        ahead: Option<i64>,
        memory: Option<i64>,
        only_l4: bool,
        /// The hour at which its four hours begin.
        hours: Option<u8>,
    },
    Release(Index),
    Extend(Index, i64),
    Answer(Index),
    Pass(i64),
    ToggleNode(Index),
    Promote(Index),
    End(Index, i64),
    Maintain {
        node: Index,
        ahead: i64,
        minutes: i64,
        force: bool,
    },
    /// Halves the limits, or puts them back.
    ToggleLimits,
}

fn event() -> impl Strategy<Value = Event> {
    let arrival = (
        0..=8_u32,
        10..600_i64,
        0..4_u8,
        prop::option::weighted(0.2, 0..600_i64),
        prop::option::weighted(0.3, 1..900_i64),
        prop::bool::weighted(0.2),
        prop::option::weighted(0.2, 0..24_u8),
    );
    prop_oneof![
        9 => arrival.prop_map(|(gpus, minutes, owner, ahead, memory, only_l4, hours)| Event::Arrive { gpus, minutes, owner, ahead, memory, only_l4, hours }),
        2 => any::<Index>().prop_map(Event::Release),
        3 => (any::<Index>(), -60..300_i64).prop_map(|(index, minutes)| Event::Extend(index, minutes)),
        2 => any::<Index>().prop_map(Event::Answer),
        2 => (1..200_i64).prop_map(Event::Pass),
        1 => any::<Index>().prop_map(Event::ToggleNode),
        1 => any::<Index>().prop_map(Event::Promote),
        1 => (any::<Index>(), 1..90_i64).prop_map(|(index, minutes)| Event::End(index, minutes)),
        1 => (any::<Index>(), 0..600_i64, 1..300_i64, any::<bool>()).prop_map(|(node, ahead, minutes, force)| Event::Maintain { node, ahead, minutes, force }),
        1 => Just(Event::ToggleLimits),
    ]
}

const GPUS_PER_USER: u32 = 12;
const GPUS_PER_NAMESPACE: u32 = 20;
const QUEUED_PER_USER: u32 = 6;

fn limits_with(divisor: u32) -> Limits {
    Limits {
        gpus_per_user: GPUS_PER_USER / divisor,
        gpus_per_namespace: GPUS_PER_NAMESPACE / divisor,
        queued_per_user: QUEUED_PER_USER / divisor,
        ..Limits::default()
    }
}

struct History {
    world: World,
    /// From the loss of a node, or an administrator's order, until its repairs are all stored.
    repairing: bool,
    /// Whether the controller has stopped in the middle of repairs. What it had stored then stands, even beyond a limit.
    was_interrupted: bool,
    /// Whether it has stopped just after a grant, which may have been the first half of a swap.
    is_half_swapped: bool,
    arrivals: usize,
}

impl History {
    fn happen(&mut self, event: Event) {
        let world = &mut self.world;
        let live: Vec<_> = world
            .sandboxes
            .iter()
            .filter(|sandbox| !sandbox.is_over())
            .map(Sandbox::name_any)
            .collect();
        match event {
            Event::Arrive {
                gpus,
                minutes,
                owner,
                ahead,
                memory,
                only_l4,
                hours,
            } => {
                self.arrivals += 1;
                let mut sandbox = ask(&format!("s{}", self.arrivals), gpus, &format!("{minutes}m"));
                sandbox.spec.owner = format!("user-{owner}");
                sandbox.spec.memory = memory.map(Size::gibibytes);
                sandbox.spec.lease.not_before =
                    ahead.map(|minutes| world.now + Span::minutes(minutes));
                sandbox.spec.gpus.as_mut().unwrap().model = only_l4.then(|| "l4".into());
                sandbox.spec.lease.start_between = hours.map(|hour| StartHours {
                    from: format!("{hour:02}:00"),
                    to: format!("{:02}:00", (hour + 4) % 24),
                    days: Vec::new(),
                    time_zone: "UTC".into(),
                });
                world.sandboxes.push(sandbox);
            }
            Event::ToggleNode(index) => {
                let node = world.node(index.index(3));
                node.unavailable = node.unavailable.is_none().then(|| "not Ready".into());
                self.repairing |= node.unavailable.is_some();
            }
            Event::Maintain {
                node,
                ahead,
                minutes,
                force,
            } => {
                let from = world.now + Span::minutes(ahead);
                let until = from + Span::minutes(minutes);
                world.node(node.index(3)).maintenance.push(Maintenance {
                    from,
                    until,
                    force,
                    ..Maintenance::default()
                });
                self.repairing |= force;
            }
            Event::ToggleLimits => {
                let limits = &mut world.pool().limits;
                *limits = limits_with(if limits.gpus_per_user == GPUS_PER_USER {
                    2
                } else {
                    1
                });
            }
            Event::Pass(minutes) => self.pass(Span::minutes(minutes)),
            _ if live.is_empty() => {}
            Event::Release(index) => world
                .sandboxes
                .retain(|sandbox| sandbox.name_any() != *index.get(&live)),
            Event::Extend(index, minutes) => world.edit_lease(index.get(&live).as_str(), |lease| {
                lease.duration = lease
                    .duration
                    .map(|duration| (duration + Span::minutes(minutes)).max(Span(60)));
            }),
            Event::Promote(index) => {
                world.edit(index.get(&live).as_str(), |spec| {
                    spec.promoted = Some(Promotion::default())
                });
                self.repairing = true;
            }
            Event::End(index, minutes) => {
                let request = EndRequest {
                    at: world.now + Span::minutes(minutes),
                    ..EndRequest::default()
                };
                world.edit(index.get(&live).as_str(), |spec| {
                    spec.end_request = Some(request)
                });
            }
            Event::Answer(index) => {
                let sandbox = world.get(index.get(&live).as_str());
                if sandbox.phase() == Some(Phase::Starting) {
                    let status = rules::observed(sandbox, GuestState::Ready.into(), world.now);
                    world.store(world.index(index.get(&live).as_str()), status);
                }
            }
        }
    }

    /// With the controller up, and each guest taking all of its time to leave.
    fn pass(&mut self, span: Span) {
        let end = self.world.now + span;
        while self.world.now < end {
            self.store(usize::MAX);
            let now = self.world.now;
            let moments = self
                .entries()
                .into_iter()
                .flat_map(|entry| [entry.from, entry.until]);
            let next = moments.filter(|&moment| moment > now).fold(end, Time::min);
            self.world.now = next;
            self.world
                .sandboxes
                .retain(|sandbox| sandbox.holds() || !sandbox.is_withdrawn(next));
            self.world.sandboxes.retain(|sandbox| {
                !sandbox.phase().is_some_and(Phase::holds)
                    || sandbox.booking().unwrap().until > next
            });
        }
    }

    /// Stores the first `limit` writes of a round, checking the promises after each.
    fn store(&mut self, limit: usize) {
        // A promoted request goes before the others whenever it can start, for as long as it waits.
        let is_promoted = |sandbox: &Sandbox| {
            sandbox.spec.promoted.is_some() && !sandbox.holds() && !sandbox.is_over()
        };
        self.repairing |= self.world.sandboxes.iter().any(is_promoted);
        let writes = self.world.plan();
        let mut has_just_granted = false;
        let whole = writes.len() <= limit;
        for Write { sandbox, status } in writes.into_iter().take(limit) {
            let before = self.world.sandboxes[sandbox]
                .stored_status()
                .cloned()
                .unwrap_or_default();
            let after = self.world.sandboxes[sandbox].with_status(status.clone(), self.world.now);
            let after = after.stored_status().unwrap();
            let told = self.world.notices.len();
            let spec = &self.world.sandboxes[sandbox].spec;
            let asked_end = spec.end_request.as_ref().map(|request| request.at);
            assert!(
                after.expires_at >= before.expires_at || after.expires_at == asked_end,
                "ended early"
            );
            assert!(after.phase >= before.phase && after.expected_start <= after.promised_start);
            if let Some(booking) = &after.booking
                && before.promised_start != after.promised_start
            {
                let hours = spec
                    .lease
                    .start_between
                    .as_ref()
                    .map(|asked| crate::policy::ledger::hours(asked).unwrap());
                assert!(
                    hours.is_none_or(|hours| hours.include(booking.from.0)),
                    "promised out of hours"
                );
                let node = self.world.pools[0]
                    .1
                    .iter()
                    .find(|node| node.name == booking.node)
                    .unwrap();
                let is_down = node
                    .maintenance
                    .iter()
                    .any(|entry| entry.overlaps(booking.from, booking.from + Span(1)));
                assert!(!is_down, "promised during maintenance");
            }
            has_just_granted = after.phase == Some(Phase::Starting) && before.phase < after.phase;
            if has_just_granted {
                assert!(
                    self.repairing
                        || before
                            .promised_start
                            .is_none_or(|promised| self.world.now <= promised),
                    "started late"
                );
                assert!(
                    self.world.sandboxes[sandbox].spec.lease.not_before <= Some(self.world.now),
                    "started early"
                );
            }
            let later = before
                .promised_start
                .is_some_and(|old| after.promised_start.is_none_or(|new| new > old));
            self.world.store(sandbox, status);
            assert!(
                !later || self.repairing,
                "a promise moved later with no loss"
            );
            assert!(
                !later
                    || self.world.notices[told..]
                        .iter()
                        .any(|notice| notice.contains("PromiseMoved")),
                "nobody was told"
            );
            self.check_nothing_is_overbooked(has_just_granted);
        }
        self.was_interrupted |= self.repairing && !whole;
        self.repairing &= !whole;
        self.is_half_swapped = !whole && (self.is_half_swapped || has_just_granted);
        self.check_nothing_is_overbooked(false);
    }

    fn entries(&self) -> Vec<TimelineEntry> {
        self.world
            .sandboxes
            .iter()
            .filter_map(|sandbox| crate::policy::ledger::occupancy(sandbox, self.world.now))
            .collect()
    }

    /// Holders never overlap. Promises may, but only while repairs or a swap are half stored.
    fn check_nothing_is_overbooked(&self, has_just_granted: bool) {
        let may_overlap = self.repairing || self.is_half_swapped || has_just_granted;
        let entries: Vec<_> = self
            .entries()
            .into_iter()
            .filter(|entry| entry.holds || !may_overlap)
            .collect();
        for entry in &entries {
            let moment = entry.from.max(self.world.now);
            let during = || {
                entries
                    .iter()
                    .filter(|other| (other.from..other.until).contains(&moment))
            };
            let on_node = || during().filter(|other| other.node == entry.node);
            let node = self.world.pools[0]
                .1
                .iter()
                .find(|node| node.name == entry.node)
                .unwrap();
            let has = node
                .gpus
                .iter()
                .find(|gpus| gpus.resource == entry.resource)
                .map_or(0, |gpus| gpus.total);
            assert!(
                on_node()
                    .filter(|other| other.resource == entry.resource)
                    .map(|other| other.gpus)
                    .sum::<u32>()
                    <= has
            );
            assert!(on_node().map(|other| other.memory.0 + 1024).sum::<i64>() <= node.memory.0);
            let owned: Vec<_> = during()
                .filter(|other| other.owner == entry.owner)
                .map(|other| other.gpus)
                .collect();
            let is_within_limits = owned.len() <= 4
                && owned.iter().sum::<u32>() <= GPUS_PER_USER
                && during().map(|other| other.gpus).sum::<u32>() <= GPUS_PER_NAMESPACE;
            assert!(is_within_limits || self.was_interrupted, "over a limit");
            let waiting = entries
                .iter()
                .filter(|other| other.owner == entry.owner && !other.holds);
            // One more may be about to start.
            assert!(
                waiting.count() <= QUEUED_PER_USER as usize + 1,
                "too many wait"
            );
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn promises_hold_through_any_history(events in prop::collection::vec((event(), prop::option::weighted(0.3, 0..4_usize)), 1..50)) {
        let mut mixed = node("n3", H100, 4);
        mixed.gpus.extend(node("", L4, 4).gpus);
        let mut world = World::new([node("n1", H100, 8), node("n2", H100, 8), mixed]).with_slack();
        world.pool().limits = limits_with(1);
        let mut history = History { world, repairing: false, was_interrupted: false, is_half_swapped: false, arrivals: 0 };
        for (event, crash_after) in events {
            history.happen(event);
            history.store(crash_after.unwrap_or(usize::MAX));
        }
        // An extension that moves a booking can free a place that only the next round hands on.
        for _ in 0..3 {
            history.store(usize::MAX);
        }
        prop_assert_eq!(history.world.plan(), vec![], "a settled pool plans no change");
    }
}
