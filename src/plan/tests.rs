//! The planner against brute force. Its promises to users are tested on API objects, in `policy`.

use proptest::prelude::*;

use super::*;

const HORIZON: Seconds = 800;

fn plan(nodes: usize) -> Plan {
    let node = |number: usize| Node {
        name: format!("n{number}"),
        open: true,
        allocatable: Resources {
            milli_cpus: 16_000,
            memory: 16,
        },
        gpus: vec![("gpu".into(), 4)],
        overhead: RuntimeCost {
            milli_cpus_per_cpu: 1000,
            ..RuntimeCost::default()
        },
        downtimes: vec![Downtime {
            from: 20 + 10 * number as Seconds,
            until: 35,
            is_forced: false,
        }],
        ..Node::default()
    };
    Plan::new(0, (0..nodes).map(node))
}

fn request() -> impl Strategy<Value = Request> {
    (0..=4_i64, 1..=12_i64, 1..20_i64, 0..10_i64, 0..3).prop_map(
        |(gpus, memory, length, not_before, user)| Request {
            pool: String::new(),
            user: Some(Quota {
                name: format!("u{user}"),
                gpus: 5,
                sandboxes: 3,
            }),
            team: Some(Quota {
                name: format!("t{}", user % 2),
                gpus: 6,
                sandboxes: Quota::UNLIMITED,
            }),
            hours: None,
            gpus,
            share: Share::whole(gpus),
            resources: vec!["gpu".into()],
            nodes: None,
            workspace: None,
            cpus: Want::Exactly(1),
            memory: Want::Exactly(memory),
            not_before,
            length,
        },
    )
}

/// The first second at which `id` fits on any node beside all the others, found by trying each.
fn earliest_by_trial(plan: &Plan, id: Id) -> Option<Seconds> {
    let wanted = plan.entries[id.0].demand;
    let Want::Exactly(memory) = wanted.memory else {
        unreachable!()
    };
    let fits = |node: usize, second| {
        let others = plan
            .entries
            .iter()
            .enumerate()
            .filter(|(index, _)| *index != id.0);
        let others = others.filter_map(|(_, entry)| Some((entry.demand, entry.slot?)));
        let mut on_node = [wanted.gpus, memory];
        let mut of_user = [wanted.gpus, 1];
        let mut of_team = wanted.gpus;
        for (demand, slot) in others.filter(|(_, slot)| (slot.from..slot.until).contains(&second)) {
            if plan.groups[slot.group.0].node == node {
                on_node = [on_node[0] + demand.gpus, on_node[1] + slot.guest.memory];
            }
            if demand.team == wanted.team {
                of_team += demand.gpus;
            }
            if demand.user == wanted.user {
                of_user = [of_user[0] + demand.gpus, of_user[1] + 1];
            }
        }
        let is_down = plan.nodes[node]
            .node
            .downtimes
            .iter()
            .any(|downtime| downtime.overlaps(second, second + 1));
        covers([4, 16], on_node) && covers([5, 3], of_user) && of_team <= 6 && !is_down
    };
    (wanted.not_before.max(plan.now)..HORIZON).find(|&start| {
        (0..plan.nodes.len())
            .any(|node| (start..start + wanted.length).all(|second| fits(node, second)))
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), cases: 100, ..ProptestConfig::default() })]

    #[test]
    fn a_promise_is_the_earliest_place_or_with_slack_a_later_one(
        requests in prop::collection::vec(request(), 1..18),
        slack_percent in prop::sample::select(vec![0, 50]),
    ) {
        let mut plan = plan(2);
        for request in &requests {
            let id = plan.add(request);
            let earliest = earliest_by_trial(&plan, id).unwrap();
            let promised = plan.book(id, slack_percent).unwrap().from;
            let has_no_slack = slack_percent == 0 || earliest == 0 || request.not_before > 0;
            let is_right = if has_no_slack { promised == earliest } else { promised >= earliest };
            prop_assert!(is_right, "{promised} for {earliest}");
        }
    }

    #[test]
    fn after_a_backfill_nobody_waits_who_could_start_and_nobody_is_later(
        requests in prop::collection::vec(request(), 1..18),
        steps in prop::collection::vec((any::<prop::sample::Index>(), 0..8_i64), 0..10),
    ) {
        let mut plan = plan(2);
        let ids: Vec<_> = requests.iter().map(|request| plan.add(request)).collect();
        for &id in &ids {
            plan.book(id, 50);
        }
        for (released, pause) in steps {
            plan.advance((plan.now + pause).min(plan.next_opening().unwrap_or(HORIZON)));
            for &id in &ids {
                if id == *released.get(&ids) || plan.slot(id).is_some_and(|slot| slot.until <= plan.now) {
                    plan.release(id);
                }
            }
            let before: BTreeMap<_, _> = plan.waiting().collect();
            for Move { id, to } in plan.backfill(|_| true) {
                prop_assert!([plan.now, before[&id].from].contains(&to.unwrap().from));
            }
            for id in plan.due() {
                prop_assert!(plan.start(id));
            }
            let expected = plan.clone().compressed();
            for (id, slot) in plan.waiting() {
                let earliest = earliest_by_trial(&plan, id).unwrap();
                prop_assert!(plan.now < earliest && earliest <= slot.from && expected[&id] <= slot.from);
            }
        }
    }
}
