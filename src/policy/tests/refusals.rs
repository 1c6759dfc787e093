use super::*;

type Edit = fn(&mut SandboxSpec);

fn model(spec: &mut SandboxSpec, model: &str) {
    spec.gpus.as_mut().unwrap().model = Some(model.into());
}

#[test]
fn a_request_that_can_never_run_is_refused_with_the_next_step() {
    let cases: [(Edit, &str); 12] = [
        (
            |spec| model(spec, "b200"),
            "no GPU here matches the model \"b200\"; the models are: H100 PCIe, H100 SXM5 80GB",
        ),
        (
            |spec| model(spec, "h100"),
            "the model \"h100\" could be any of: H100 PCIe, H100 SXM5 80GB; add a word",
        ),
        (
            |spec| spec.gpus.as_mut().unwrap().count = 9,
            "no node of pool default has 9 GPUs, and a sandbox's are all on one; the most is 8 x H100",
        ),
        (
            |spec| spec.gpus.as_mut().unwrap().count = 8,
            "pool default allows each user 4 GPUs, not 8",
        ),
        (
            |spec| spec.lease.duration = Some(Span::days(3)),
            "pool default allows leases up to 2d, not 3d",
        ),
        (
            |spec| spec.lease.duration = Some(Span(0)),
            "a lease must last",
        ),
        (
            |spec| spec.memory = Some(Size::gibibytes(1024)),
            "no node of pool default has that many CPUs and that much memory",
        ),
        (
            |spec| spec.memory = Some(Size(512)),
            "a guest needs at least 1Gi",
        ),
        (
            |spec| spec.pool = Some("other".into()),
            "no pool other serves the namespace sandboxes; its pools are: default",
        ),
        (
            |spec| {
                spec.image = Some(Image {
                    name: Some("arch".into()),
                    ..Image::default()
                })
            },
            "pool default has no image called arch; it has: ubuntu-24.04",
        ),
        (
            |spec| {
                spec.image = Some(Image {
                    url: Some("https://example.com/a.img".into()),
                    ..Image::default()
                })
            },
            "an image from a URL needs CDI",
        ),
        (
            |spec| spec.ssh_keys = vec!["ssh-ed25519 AAAA".into()],
            "sshKeys[0] is not an SSH public key",
        ),
    ];
    for (edit, expected) in cases {
        let mut world = World::new([
            node("n1", H100, 8),
            node("n2", "nvidia.com/GH100_H100_PCIE", 2),
        ]);
        world.pool().limits.gpus_per_user = 4;
        let mut sandbox = ask("a", 1, "1h");
        edit(&mut sandbox.spec);
        world.submit(sandbox);
        let status = world.status("a");
        assert_eq!(
            (status.phase, &*status.reason),
            (Some(Phase::Ended), "Refused"),
            "{expected}"
        );
        assert!(status.message.starts_with(expected), "{}", status.message);
    }
}

#[test]
fn a_size_that_the_pool_does_not_allow_is_refused_with_those_that_it_does() {
    let mut world = World::new([node("n1", H100, 8)]);
    world.pool().limits.gpu_counts = vec![1, 8];
    world.submit(ask("a", 2, "1h"));
    assert_eq!(
        world.status("a").message,
        "pool default does not allow 2 GPUs; the sizes it allows are: 1, 8"
    );
}

#[test]
fn a_request_that_only_a_cordoned_node_could_take_waits() {
    let mut world = World::new([node("n1", H100, 8)]);
    world.node(0).unavailable = Some("cordoned".into());
    world.submit(ask("a", 8, "1h"));
    assert_eq!(
        (world.status("a").phase, &*world.status("a").reason),
        (Some(Phase::Queued), "NoCapacity")
    );
    world.node(0).unavailable = None;
    world.settle();
    assert_eq!(world.status("a").phase, Some(Phase::Starting));
}

#[test]
fn a_node_that_two_pools_select_goes_to_the_older_and_the_model_picks_the_pool() {
    let mut world = World::new([node("n1", H100, 8)]);
    world.pools.push((
        SandboxPool::new("small", PoolSpec::default()),
        vec![node("n1", H100, 8), node("n2", L4, 2)],
    ));
    let mut wants_l4 = ask("a", 1, "1h");
    model(&mut wants_l4.spec, "l4");
    world.submit(wants_l4);
    world.submit(ask("b", 1, "1h"));

    assert_eq!(world.get("a").booking().unwrap().pool, "small");
    assert!(
        world
            .status("b")
            .message
            .starts_with("several pools serve the namespace sandboxes: default, small")
    );
    let small = world.pools[1].0.status.as_ref().unwrap();
    assert_eq!(small.nodes.len(), 1);
    assert_eq!(
        small.conditions[1].message,
        "an older pool serves 1 node that this one selects: n1 (pool default)"
    );
}

fn with_driver(image: &str, version: Option<&str>) -> SandboxStatus {
    let mut world = World::new([node("n1", H100, 8)]);
    let mut request = ask("box", 1, "1h");
    request.spec.image = Some(match image.contains('/') {
        true => Image {
            reference: Some(image.into()),
            ..Image::default()
        },
        false => Image {
            name: Some(image.into()),
            ..Image::default()
        },
    });
    request.spec.driver = version.map(|version| Driver {
        version: Some(version.into()),
        ..Driver::default()
    });
    world.submit(request);
    world.status("box")
}

#[test]
fn the_default_driver_follows_the_image_and_one_that_it_lacks_is_refused() {
    for (image, asked, installed) in [
        ("ubuntu-24.04", None, "580"),
        ("debian-12", None, "580"),
        ("debian-13", None, "595"),
        ("quay.io/containerdisks/debian:13", None, "595"),
        ("fedora", None, "none"),
        ("example.com/own", None, "580"),
        ("debian-13", Some("550"), "550"),
        ("debian-13", Some("610.43.02"), "610.43.02"),
    ] {
        let driver = with_driver(image, asked).booking.unwrap().driver.unwrap();
        assert_eq!(driver.version.unwrap(), installed, "{image}");
    }
    let refusal = with_driver("debian-13", Some("580.65.06")).message;
    assert!(
        refusal.starts_with("there is no driver 580.65.06 for Debian 13; it has 550 and"),
        "{refusal}"
    );
    assert!(
        with_driver("fedora", Some("580"))
            .message
            .starts_with("glovebox installs no driver on Fedora")
    );
}

#[test]
fn a_request_for_one_node_waits_for_it_and_is_refused_if_it_can_never_run_there() {
    let mut world = World::new([node("big", H100, 8), node("small", H100, 2)]);
    for (name, node, gpus) in [
        ("a", "small", 2),
        ("b", "small", 1),
        ("c", "small", 4),
        ("d", "typo", 1),
    ] {
        let mut request = ask(name, gpus, "1h");
        request.spec.node = Some(node.into());
        world.submit(request);
    }
    assert_eq!(world.promise("b"), Some((at("10:16"), "small")));
    assert!(
        world
            .status("c")
            .message
            .starts_with("this cannot run on the node small")
    );
    assert_eq!(
        world.status("d").message,
        "pool default has no node typo; its nodes are: big, small"
    );
}
