//! Root disks that stay with a workspace, and templates.

use serde_json::{Value, from_value, json};

use super::*;
use crate::model::Refusal;
use crate::policy::{kept_root, storage, template, terms};

fn world() -> World {
    let root = json!({
        "id": "r1", "image": {"name": "retired", "reference": "example/retired"}, "size": "50Gi",
        "driver": {"version": "570"}, "since": "2027-01-03T09:00:00Z",
    });
    let workspace = json!({
        "metadata": {"name": "home", "namespace": "sandboxes"},
        "spec": {"owner": "ann", "size": "100Gi"},
        "status": {"grantedSize": "100Gi", "root": root, "rootSize": "50Gi"},
    });
    let mut world = World::new([node("n1", H100, 8)]);
    world.workspaces = vec![from_value(workspace).unwrap()];
    world.has_root_volumes = true;
    world.settle();
    world
}

fn spec(mut fields: Value) -> SandboxSpec {
    fields["owner"] = json!("ann");
    from_value(fields).unwrap()
}

fn book(world: &World, fields: Value) -> Result<Booking, Refusal> {
    let pools = [world.pools[0].0.clone()];
    let terms = terms::resolve(
        &spec(fields),
        "sandboxes",
        &pools,
        world.workspaces.first(),
        world.now,
    );
    terms.map(|terms| terms.booking)
}

#[test]
fn a_kept_root_decides_the_image_the_size_and_the_driver_whatever_the_pool_has_now() {
    let world = world();
    let keep = json!({"name": "home", "keepRoot": true});
    for fields in [
        json!({"workspace": keep}),
        json!({"workspace": keep, "image": {"name": "retired"}, "disk": "20Gi"}),
    ] {
        let booking = book(&world, fields).unwrap();
        assert_eq!(
            (booking.image.to_string(), booking.disk),
            ("retired".into(), Size::gibibytes(50))
        );
        assert_eq!(booking.driver.unwrap().version.unwrap(), "570");
    }
    let unkept = book(&world, json!({"workspace": {"name": "home"}})).unwrap();
    assert_eq!(unkept.image.to_string(), "ubuntu-24.04");
}

#[test]
fn another_image_or_a_larger_disk_is_refused_unless_that_very_root_is_given_up() {
    let world = world();
    let with = |field: &str, value: Value, replace: &str| {
        book(
            &world,
            json!({"workspace": {"name": "home", "keepRoot": true, "replaceRoot": replace}, field: value}),
        )
    };
    let debian = json!({"name": "debian-13"});
    assert!(matches!(
        with("image", debian.clone(), "r0"),
        Err(Refusal::RootOfAnotherImage { .. })
    ));
    assert!(matches!(
        with("disk", json!("60Gi"), "r0"),
        Err(Refusal::RootTooSmall { .. })
    ));
    assert_eq!(
        with("image", debian, "r1").unwrap().image.to_string(),
        "debian-13"
    );
}

#[test]
fn kept_roots_count_against_the_storage_limit_also_when_switched_on() {
    let mut world = world();
    world.pool().limits.storage_per_user = "200Gi".parse().unwrap();
    let pool = &world.pools[0].0;
    let key = ObjectKey {
        namespace: "sandboxes".into(),
        name: "other".into(),
    };
    let fits = |size, root| {
        let need = storage::Need {
            size: Size::gibibytes(size),
            root: Size::gibibytes(root),
        };
        storage::check(pool, "ann", &key, need, world.workspaces.iter()).is_ok()
    };
    assert_eq!(
        [fits(50, 0), fits(51, 0), fits(25, 26)],
        [true, false, false]
    );

    let switch_on = |replace: &str, disk: &str| {
        let booking = book(&world, json!({"workspace": {"name": "home"}, "disk": disk})).unwrap();
        let spec =
            spec(json!({"workspace": {"name": "home", "keepRoot": true, "replaceRoot": replace}}));
        kept_root::check_switching_on(
            &spec,
            &booking,
            Some(pool),
            world.workspaces.first(),
            world.workspaces.iter(),
        )
    };
    assert!(matches!(
        switch_on("r0", "10Gi"),
        Err(Refusal::AnotherRootIsKept { .. })
    ));
    assert!(matches!(
        switch_on("r1", "101Gi"),
        Err(Refusal::OverStorageLimit { .. })
    ));
    assert_eq!(switch_on("r1", "100Gi"), Ok(()));
}

#[test]
fn a_root_that_is_no_volume_cannot_be_kept() {
    let mut world = world();
    world.has_root_volumes = false;
    world.settle();
    let refusal = book(
        &world,
        json!({"workspace": {"name": "home", "keepRoot": true}}),
    )
    .unwrap_err();
    assert!(refusal.to_string().contains("image save"));
}

#[test]
fn what_a_sandbox_says_wins_over_its_template_part_by_part() {
    let entry: Preset = from_value(json!({
        "gpus": {"count": 4, "model": "h100"}, "tools": ["cuda", "nsight"], "memory": "128Gi",
        "driver": {"version": "570", "profiling": false}, "kernel": {"name": "debug", "args": ["nokaslr"]},
        "workspace": {"keepRoot": true}, "lease": {"duration": "8h"},
    }))
    .unwrap();
    let own = spec(
        json!({"template": "t", "gpus": {"count": 2}, "tools": ["docker"], "driver": {"version": "580"}, "kernel": {"args": ["quiet"]}}),
    );
    assert_eq!(
        template::applied(own, "box", entry.clone()),
        spec(json!({
            "template": "t", "templateApplied": true, "gpus": {"count": 2, "model": "h100"}, "tools": ["docker"], "memory": "128Gi",
            "driver": {"version": "580", "profiling": false}, "kernel": {"name": "debug", "args": ["quiet"]},
            "workspace": {"name": "box", "keepRoot": true}, "lease": {"duration": "8h"},
        }))
    );
    let without_gpus = template::applied(spec(json!({"gpus": {"count": 0}})), "box", entry);
    assert_eq!(without_gpus.gpus.unwrap().model, None);
}
