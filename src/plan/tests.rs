//! The planner against brute force. Its promises to users are tested on API objects, in `lease`.

use proptest::prelude::*;

use super::*;

const HORIZON: Seconds = 400;

fn plan(nodes: usize) -> Plan {
    let node = |number| Node {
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
        ..Node::default()
    };
    Plan::new(0, (0..nodes).map(node))
}

fn request() -> impl Strategy<Value = Request> {
    (0..=4_i64, 1..=12_i64, 1..20_i64, 0..10_i64, 0..3).prop_map(
        |(gpus, memory, length, not_before, user)| Request {
            pool: String::new(),
            user: Some(User {
                name: format!("u{user}"),
                gpus: 5,
                sandboxes: 3,
            }),
            gpus,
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
    let fits = |node, second| {
        let others = plan
            .entries
            .iter()
            .enumerate()
            .filter(|(index, _)| *index != id.0);
        let others = others.filter_map(|(_, entry)| Some((entry.demand, entry.slot?)));
        let mut on_node = [wanted.gpus, memory];
        let mut of_user = [wanted.gpus, 1];
        for (demand, slot) in others.filter(|(_, slot)| (slot.from..slot.until).contains(&second)) {
            if plan.groups[slot.group.0].node == node {
                on_node = [on_node[0] + demand.gpus, on_node[1] + slot.guest.memory];
            }
            if demand.user == wanted.user {
                of_user = [of_user[0] + demand.gpus, of_user[1] + 1];
            }
        }
        covers([4, 16], on_node) && covers([5, 3], of_user)
    };
    (wanted.not_before..HORIZON).find(|&start| {
        (0..plan.nodes.len())
            .any(|node| (start..start + wanted.length).all(|second| fits(node, second)))
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), cases: 100, ..ProptestConfig::default() })]

    #[test]
    fn booking_and_rebooking_find_the_earliest_place(
        requests in prop::collection::vec(request(), 1..18),
        released in prop::collection::vec(any::<prop::sample::Index>(), 0..6),
    ) {
        let mut plan = plan(2);
        let mut ids = Vec::new();
        for request in &requests {
            let id = plan.add(request);
            let expected = earliest_by_trial(&plan, id);
            prop_assert_eq!(plan.book(id).map(|slot| slot.from), expected);
            ids.push(id);
        }
        for index in released {
            plan.release(*index.get(&ids));
            plan.rebook();
            for (id, slot) in plan.waiting() {
                prop_assert_eq!(Some(slot.from), earliest_by_trial(&plan, id));
            }
        }
    }
}
