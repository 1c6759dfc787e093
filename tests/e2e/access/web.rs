//! The rows of the table that the web page has a button for, through that page.

use serde_json::json;

use super::{INSTALLED, LAB};
use crate::rig::api::GLOVEBOX;
use crate::rig::cluster::H100;
use crate::rig::until;
use crate::rig::web::{SharedServer, Visitor};

/// The owner, a collaborator, another engineer and an administrator.
const PEOPLE: [&str; 4] = ["alice", "carol", "bob", "dana"];

/// Has each of them try, and holds the outcome against that row of `docs/security.md`.
#[track_caller]
fn check_row(server: &SharedServer, row: &str, succeeds: impl Fn(&Visitor) -> bool) {
    let cells = PEOPLE.map(|person| {
        match succeeds(&server.visitor("sandboxes", &INSTALLED.0.token(person))) {
            true => "yes",
            false => "no",
        }
    });
    let row = format!("| {row} | {} |", cells.join(" | "));
    assert!(
        include_str!("../../../docs/security.md").contains(&row),
        "{row}"
    );
}

fn uid_of(resource: &str) -> String {
    LAB.get(resource).unwrap()["metadata"]["uid"]
        .as_str()
        .unwrap()
        .into()
}

#[test]
fn the_table_holds_through_the_page() {
    // With every right in its kubeconfig, of which it must use none.
    let server = SharedServer::start(&LAB.admin);
    LAB.alice.ok("create paged --for 1h --no-workspace");
    LAB.alice.ok("share carol@example.com --in paged");
    until("carol is let in", || {
        LAB.get("rolebindings/paged.access")
            .unwrap()
            .to_string()
            .contains("carol")
    });
    let uid = uid_of("sandboxes/paged");
    let shows = |path: &'static str, words: &'static str| {
        move |visitor: &Visitor| {
            let page = visitor.get(path);
            page.status == 200 && page.body.contains(words)
        }
    };
    let sends = |visitor: &Visitor, path: &str, fields: &[(&str, &str)]| {
        let answer = visitor.post(path, fields);
        assert!([200, 403].contains(&answer.status), "{answer:?}");
        answer.status == 200
    };

    check_row(
        &server,
        "List sandboxes",
        shows("sandboxes", "sandbox-paged"),
    );
    check_row(&server, "See the pool", shows("pool", "H100"));
    check_row(
        &server,
        "Read the usage history",
        shows("usage.csv?by=user", "alice"),
    );
    check_row(
        &server,
        "Read the log",
        shows("sandboxes/paged/log", "the console of"),
    );
    // The buttons, and then what they send.
    check_row(&server, "Extend", shows("sandboxes/paged", "id=\"extend\""));
    check_row(&server, "Share", shows("sandboxes/paged", "id=\"share\""));
    check_row(&server, "End early", shows("sandboxes/paged", "id=\"end\""));
    check_row(
        &server,
        "Restart",
        shows("sandboxes/paged", "id=\"restart\""),
    );
    check_row(
        &server,
        "Open the console",
        shows("sandboxes/paged", "id=\"open-console\""),
    );
    check_row(&server, "Quarantine a node", shows("nodes", "/quarantine"));
    check_row(&server, "Book maintenance", shows("nodes", "/maintain"));

    // The stand-in has no guest here, and says so only to those whom the API server lets through.
    check_row(&server, "Open the console", |visitor| {
        visitor
            .socket("sandboxes/paged/console")
            .unwrap()
            .news()
            .contains("not running")
    });
    check_row(&server, "Extend", |visitor| {
        let spec = LAB.get("sandboxes/paged").unwrap()["spec"].take();
        let length = spec["lease"]["duration"].as_str().unwrap();
        sends(
            visitor,
            "sandboxes/paged/extend",
            &[("uid", &uid), ("length", length), ("by", "1m")],
        )
    });
    check_row(&server, "Share", |visitor| {
        let is_shared = sends(
            visitor,
            "sandboxes/paged/share",
            &[("uid", &uid), ("user", "erin@example.com")],
        );
        LAB.api.patch(
            &LAB.path("sandboxes/paged"),
            json!({"spec": {"collaborators": [{"name": "carol@example.com"}]}}),
        );
        is_shared
    });
    check_row(&server, "Restart", |visitor| {
        sends(
            visitor,
            "sandboxes/paged/restart",
            &[("uid", &uid), ("hard", "yes")],
        )
    });
    LAB.alice.ok("delete paged");
    check_row(&server, "End early", |visitor| {
        LAB.alice.ok("create doomed --no-workspace");
        LAB.alice.ok("share carol@example.com --in doomed");
        until("the page has this one", || {
            visitor.get("sandboxes/doomed").body.contains("time-left")
        });
        let is_ended = sends(
            visitor,
            "sandboxes/doomed/end",
            &[("uid", &uid_of("sandboxes/doomed")), ("reason", "x")],
        );
        LAB.alice.ok("delete doomed");
        is_ended
    });
    check_row(&server, "Delete the workspace", |visitor| {
        let spec = json!({"owner": "alice@example.com", "size": "1Gi"});
        let workspace = json!({"apiVersion": "glovebox.dev/v1alpha1", "kind": "Workspace", "metadata": {"name": "paged"}, "spec": spec});
        if LAB.get("workspaces/paged").is_none() {
            LAB.api.create(&LAB.path("workspaces"), workspace);
        }
        sends(
            visitor,
            "workspaces/paged/delete",
            &[("uid", &uid_of("workspaces/paged"))],
        )
    });

    // A node of its own, so that no other test is held up.
    LAB.add_node(9, json!({H100: "1"}));
    until("it is known", || {
        LAB.api
            .get(&format!("{GLOVEBOX}/gpunodes/sandboxes-9"))
            .is_some()
    });
    check_row(&server, "Book maintenance", |visitor| {
        sends(
            visitor,
            "nodes/sandboxes-9/maintain",
            &[("at", "2097-01-04T09:00"), ("length", "1h")],
        )
    });
    check_row(&server, "Quarantine a node", |visitor| {
        sends(visitor, "nodes/sandboxes-9/quarantine", &[("reason", "x")])
    });
    LAB.api.delete(&LAB.node_path(9));
}
