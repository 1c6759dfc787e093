//! Whole boards, and what is particular to Kata.

use super::*;
use crate::model::{ANY_MODEL, Inventory, Observation};

fn kata(nodes: impl IntoIterator<Item = PoolNode>) -> World {
    let mut world = World::new(nodes);
    world.pool().runtime = RuntimeKind::Kata;
    let image = CatalogImage {
        name: "ubuntu-24.04".into(),
        reference: Some("example/sshd".into()),
        url: None,
    };
    world.pool().catalog.images.push(image);
    world
}

#[test]
fn only_a_lease_of_all_a_nodes_gpus_gets_its_switches() {
    let switches = Some(Switches {
        resource: "nvidia.com/GH100_H100_NVSWITCH".into(),
        count: 4,
    });
    let mut world = World::new(["n1", "n2"].map(|name| PoolNode {
        switches: switches.clone(),
        ..node(name, H100, 8)
    }));
    world.run(ask("whole", 8, "1h"));
    world.run(ask("part", 4, "1h"));
    assert_eq!(
        ["whole", "part"].map(|name| world.get(name).booking().unwrap().switches.clone()),
        [switches, None]
    );
}

#[test]
fn nvlink_is_off_only_where_it_needs_switches_that_the_guest_lacks() {
    let switches = Some(Switches {
        resource: "nvidia.com/GH100_H100_NVSWITCH".into(),
        count: 4,
    });
    let with_switches = PoolNode {
        switches,
        ..node("n1", H100, 8)
    };
    for (node, gpus, is_off) in [
        (with_switches.clone(), 8, false),
        (with_switches, 4, true),
        (node("unbound-switches", H100, 8), 8, true),
        (node("board-of-four", H100, 4), 4, false),
        (node("board-of-four", H100, 4), 2, false),
        (
            node("cube-mesh", "nvidia.com/GV100GL_TESLA_V100_SXM2_32GB", 8),
            8,
            false,
        ),
        (node("cards", L4, 8), 8, false),
    ] {
        let mut world = World::new([node.clone()]);
        world.run(ask("box", gpus, "1h"));
        let booking = world.get("box").booking().unwrap();
        assert_eq!(
            crate::model::nvlink::is_off(booking),
            is_off,
            "{gpus} on {}",
            node.name
        );
    }
}

#[test]
fn the_start_allowance_grows_with_memory_that_must_be_pinned() {
    let allowance = |gpus, gibibytes| {
        let mut world = World::new([PoolNode {
            memory: Size::gibibytes(2048),
            ..node("n1", H100, 8)
        }]);
        let mut request = ask("box", gpus, "1h");
        request.spec.memory = Some(Size::gibibytes(gibibytes));
        world.submit(request);
        world.get("box").booking().unwrap().start_allowance
    };
    assert_eq!(
        [allowance(8, 512), allowance(8, 1024), allowance(0, 1024)],
        [15, 23, 15].map(Span::minutes)
    );
}

#[test]
fn a_pool_of_whole_nodes_gives_one_by_default_and_refuses_a_part() {
    let mut world = kata([board("n1", Some(4)), node("n2", H100, 4)]);
    world.pool().kata.whole_nodes = true;
    world.submit(ask("part", 2, "1h"));
    assert!(
        world
            .status("part")
            .message
            .ends_with("leases only whole nodes; their numbers of GPUs are: 4, 8")
    );
    let mut unsized_request = ask("usual", 0, "1h");
    unsized_request.spec.gpus = None;
    world.run(unsized_request);
    world.submit(ask("four", 4, "1h"));
    assert_eq!(
        [world.promise("usual"), world.promise("four")],
        [Some((at("09:00"), "n2")), Some((at("10:01"), "n2"))]
    );
}

#[test]
fn no_extension_passes_the_ceiling_that_was_fixed_at_the_grant() {
    let mut world = kata([node("n1", H100, 8)]);
    world.pool().lease.max = Span::hours(2);
    world.run(ask("box", 1, "1h"));
    assert_eq!(
        world.get("box").booking().unwrap().ceiling,
        Some(at("11:16"))
    );
    world.pool().lease.max = Span::hours(9);
    world.ask_for("box", "5h");
    assert_eq!(world.status("box").expires_at, Some(at("11:15")));
    assert_eq!(world.shortfall("box").reason, "Ceiling");
}

#[test]
fn what_kata_cannot_do_is_refused_up_front_with_the_alternative() {
    let kernel = |name: Option<&str>, reference: Option<&str>, args: &[&str]| {
        let kernel = Kernel {
            name: name.map(Into::into),
            reference: reference.map(Into::into),
            args: args.iter().map(|&arg| arg.into()).collect(),
        };
        SandboxSpec {
            kernel: Some(kernel),
            ..SandboxSpec::default()
        }
    };
    for (spec, saying) in [
        (
            kernel(None, Some("example/kernel"), &[]),
            "use a KubeVirt pool for your own",
        ),
        (kernel(Some("rt"), None, &[]), "no kernel called rt"),
        (
            kernel(None, None, &["nokaslr", "init=/bin/sh"]),
            "does not allow the kernel argument init",
        ),
        (
            kernel(None, None, &["nvrc.log=x agent.debug_console"]),
            "does not allow the kernel argument agent.debug_console",
        ),
        (
            SandboxSpec {
                driver: Some(Driver {
                    version: Some("580".into()),
                    ..Driver::default()
                }),
                ..SandboxSpec::default()
            },
            "loads no modules",
        ),
        (
            SandboxSpec {
                tools: vec!["cuda".into()],
                ..SandboxSpec::default()
            },
            "put what you need in the image",
        ),
    ] {
        let mut world = kata([node("n1", H100, 8)]);
        let mut sandbox = ask("box", 1, "1h");
        sandbox.spec = spec;
        world.submit(sandbox);
        assert!(
            world.status("box").reason == "Refused" && world.status("box").message.contains(saying),
            "{:?}",
            world.status("box")
        );
    }
}

#[test]
fn a_pod_has_its_gpus_open_before_its_container_runs() {
    let has_opened = |mut world: World, pod: Option<&str>| {
        world.submit(ask("box", 1, "1h"));
        let seen = Observation {
            pod: pod.map(Into::into),
            ..GuestState::Pending("pulling".into()).into()
        };
        world.store(0, rules::observed(world.get("box"), seen, world.now));
        rules::may_have_gpus_open(world.get("box"))
    };
    let nodes = || [node("n1", H100, 8)];
    assert!(has_opened(kata(nodes()), Some("box")));
    assert!(!has_opened(kata(nodes()), None));
    assert!(!has_opened(World::new(nodes()), Some("launcher")));
}

fn board(name: &str, switches: Option<u32>) -> PoolNode {
    let switches = switches.map(|count| Switches {
        resource: "nvidia.com/nvswitch".into(),
        count,
    });
    PoolNode {
        switches,
        ..node(name, H100, 8)
    }
}

#[test]
fn kata_grants_only_the_numbers_of_gpus_that_work_and_names_them() {
    for (node, gpus, refusal) in [
        (board("n1", Some(4)), 1, None),
        (board("n1", Some(4)), 8, None),
        (
            board("n1", Some(4)),
            2,
            Some("the numbers of GPUs that work are: 1, 8;"),
        ),
        (
            board("n1", None),
            8,
            Some("the numbers of GPUs that work are: 1;"),
        ),
        (node("board-of-four", H100, 4), 2, None),
        (node("cards", L4, 8), 2, None),
    ] {
        let mut world = kata([node]);
        world.submit(ask("box", gpus, "1h"));
        let status = world.status("box");
        assert_eq!(world.get("box").holds(), refusal.is_none(), "{status:?}");
        assert!(
            status.message.contains(refusal.unwrap_or_default()),
            "{status:?}"
        );
    }
    let mut world = kata([board("n1", None), board("n2", Some(4))]);
    world.submit(ask("box", 8, "1h"));
    assert_eq!(world.get("box").booking().unwrap().node, "n2");
}

#[test]
fn gpus_that_share_a_resource_name_go_by_their_agents_word() {
    let unnamed = |name: &str| {
        let mut node = node(name, ANY_MODEL, 8);
        node.gpus[0].pci_ids.clear();
        node
    };
    let mut inventory = Inventory {
        nodes: vec![unnamed("n1"), unnamed("n2")],
        ..Inventory::default()
    };
    let record = |name: &str| {
        let (id, model) = if name == "n1" {
            ("10de:2330", "H100 SXM5 80GB")
        } else {
            ("10de:27b8", "L4")
        };
        let devices = serde_json::json!([
            {"pciId": id, "name": model, "driver": "vfio-pci"},
            {"pciId": "10de:1fb1", "name": "T600", "driver": "nouveau"},
        ]);
        let node = serde_json::json!({"metadata": {"name": name}, "spec": {}, "status": {"reportedAt": at("09:00"), "devices": devices}});
        Some(std::sync::Arc::new(serde_json::from_value(node).unwrap()))
    };
    crate::policy::pool::heed_gpu_nodes(&mut inventory, record, &[].into(), at("09:00"));
    let mut world = kata(inventory.nodes);
    for (name, model, gpus) in [
        ("small", "l4", 2),
        ("large", "h100", 1),
        ("half", "h100", 4),
    ] {
        let mut request = ask(name, gpus, "1h");
        request.spec.gpus.as_mut().unwrap().model = Some(model.into());
        world.submit(request);
    }
    let placed = |name| {
        let booking = world.get(name).booking().unwrap();
        format!("{} on {}", booking.model, booking.node)
    };
    assert_eq!(
        [placed("small"), placed("large")],
        ["L4 on n2", "H100 SXM5 80GB on n1"]
    );
    assert!(
        world.status("half").message.contains("NVSwitches"),
        "{:?}",
        world.status("half")
    );
}
