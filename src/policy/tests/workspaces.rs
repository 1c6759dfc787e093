use super::*;
use crate::model::{Sandbox, Volume};
use crate::policy::workspace as rules;

fn with_workspace(name: &str, owner: &str, workspace: &str) -> Sandbox {
    let mut sandbox = ask(name, 4, "2h");
    sandbox.spec.owner = owner.into();
    sandbox.spec.workspace = Some(WorkspaceRequest {
        name: workspace.into(),
        size: None,
        ..WorkspaceRequest::default()
    });
    sandbox
}

fn workspace(nodes: &[&str]) -> Workspace {
    let mut workspace = Workspace::new(
        "home",
        WorkspaceSpec {
            owner: "alice".into(),
            size: Size::gibibytes(200),
            discard_root: None,
        },
    );
    workspace.metadata.namespace = Some("sandboxes".into());
    let nodes = nodes.iter().map(|&node| node.into()).collect();
    Workspace {
        status: Some(WorkspaceStatus {
            nodes,
            ..WorkspaceStatus::default()
        }),
        ..workspace
    }
}

fn two_nodes(reach: &[&str]) -> World {
    World {
        workspaces: vec![workspace(reach)],
        ..World::new([node("n1", H100, 4), node("n2", H100, 4)])
    }
}

#[test]
fn one_sandbox_has_it_at_a_time_until_its_guest_has_gone() {
    let mut world = two_nodes(&[]);
    world.run(with_workspace("first", "alice", "home"));
    world.submit(with_workspace("second", "alice", "home"));
    assert_eq!(
        (
            world.promise("second").unwrap().0,
            &*world.status("second").reason
        ),
        (at("11:01"), "WaitingForWorkspace")
    );
    assert_eq!(
        world
            .get("second")
            .booking()
            .unwrap()
            .workspace
            .as_ref()
            .unwrap()
            .size,
        Some(Size::gibibytes(200))
    );
    world.ask_for("first", "3h");
    assert_eq!(world.shortfall("first").reason, "Workspace");
    world.pass_to(at("11:01:10"));
    assert_eq!(world.status("second").phase, Some(Phase::Queued));
    world.gone("first");
    assert_eq!(world.status("second").phase, Some(Phase::Starting));
}

#[test]
fn a_volume_tied_to_one_node_is_why_its_sandbox_waits() {
    let mut world = two_nodes(&["n1"]);
    world.run(ask("bob", 4, "1h"));
    world.submit(with_workspace("alice", "alice", "home"));
    assert_eq!(world.promise("alice"), Some((at("10:01"), "n1")));
    assert!(
        world
            .status("alice")
            .message
            .ends_with("on n1, since its workspace is tied to that node")
    );
}

#[test]
fn a_promise_moves_with_its_cause_when_the_volume_turns_out_to_be_tied() {
    let mut world = two_nodes(&[]);
    world.run(ask("bob", 4, "1h"));
    world.run(ask("carol", 4, "3h"));
    world.submit(with_workspace("alice", "alice", "home"));
    world.workspaces = vec![workspace(&["n2"])];
    world.settle();
    assert_eq!(world.promise("alice"), Some((at("12:01"), "n2")));
    assert!(world.told("alice PromiseMoved")[0].contains("node n1 no longer suits its workspace"));
}

#[test]
fn anothers_workspace_and_one_out_of_reach_are_refused() {
    let mut world = two_nodes(&["gone"]);
    world.submit(with_workspace("thief", "bob", "home"));
    world.submit(with_workspace("alice", "alice", "home"));
    assert!(
        world
            .status("thief")
            .message
            .starts_with("the workspace home belongs to alice")
    );
    assert!(
        world
            .status("alice")
            .message
            .starts_with("the workspace home can be reached only from gone")
    );
}

#[test]
fn it_stays_unless_a_time_is_chosen_and_loses_its_date_with_that_time_or_its_pool() {
    let monday = at("18:00");
    let mut disk = workspace(&[]);
    let mut step = |pools: &[SandboxPool], days| {
        let status = rules::status(&disk, None, pools.iter(), None, monday + Span::days(days));
        assert_eq!(status.unused_since, Some(monday));
        disk.status = Some(status.clone());
        status.delete_after.map(|date| (date - monday).0 / 86_400)
    };
    assert_eq!(step(&[pool_keeping(None)], 0), None);
    assert_eq!(step(&[pool_keeping(None)], 400), None);
    assert_eq!(step(&[pool_keeping(Some(7))], 401), Some(408));
    assert_eq!(step(&[pool_keeping(Some(30))], 402), Some(432));
    assert_eq!(step(&[], 403), None);
}

fn pool_keeping(days: Option<i64>) -> SandboxPool {
    let mut spec = PoolSpec::default();
    spec.storage.keep_workspace = days.map(Span::days);
    SandboxPool::new("default", spec)
}

#[test]
fn it_goes_at_the_chosen_time_with_a_days_notice_and_never_while_attached() {
    let monday = at("18:00");
    let pools = [pool_keeping(Some(7))];
    let mut disk = workspace(&[]);
    let holder = with_workspace("alice", "alice", "home");
    let mut step = |user: Option<&Sandbox>, hours| {
        let now = monday + Span::hours(hours);
        let status = rules::status(
            &disk,
            user,
            pools.iter(),
            Some(Some(Volume::default())),
            now,
        );
        disk.status = Some(status.clone());
        (
            status.delete_after.map(|date| (date - monday).0 / 3600),
            status.warned_at.is_some(),
            rules::is_due(&status, now),
        )
    };
    assert_eq!(step(None, 0), (Some(168), false, false));
    assert_eq!(step(None, 144), (Some(168), true, false));
    assert_eq!(step(Some(&holder), 150), (None, false, false));
    assert_eq!(step(Some(&holder), 999), (None, false, false));
    assert_eq!(step(None, 1000), (Some(1168), false, false));
    // The controller was down over the whole of the notice.
    assert_eq!(step(None, 2000), (Some(2024), true, false));
    assert_eq!(step(None, 2024), (Some(2024), true, true));
}

#[test]
fn it_stays_blank_only_while_its_guest_is_known_never_to_have_run() {
    let mut world = two_nodes(&[]);
    world.submit(with_workspace("first", "alice", "home"));
    let granted = Blank {
        lease_id: world.status("first").lease_id,
        has_volume: true,
    };
    let judged = |world: &World| rules::still_blank(&granted, world.sandboxes.iter());
    assert_eq!(judged(&world).as_ref(), Some(&granted));

    let mut booted = world.clone();
    booted.see("first", GuestState::Silent);
    let mut unwatched = world.clone();
    unwatched.pass_to(at("15:00"));
    let mut deleted = world.clone();
    deleted.delete("first");
    assert_eq!(
        [&booted, &unwatched, &deleted].map(judged),
        [None, None, None]
    );

    world.see("first", GuestState::Failed("no such image".into()));
    assert_eq!(judged(&world).unwrap().lease_id, None);
}
