//! What the server answers, without a browser.

use serde_json::json;

use crate::rig::lab::lab;
use crate::rig::web::{OwnServer, SharedServer};
use crate::rig::{local, seconds, until};

#[test]
fn only_the_browser_that_opened_the_link_gets_in_and_only_from_our_pages() {
    let lab = lab("guarded", 1, 2, json!({}));
    let server = OwnServer::start(&lab.alice, "");
    let alice = server.log_in("guarded");
    let policy =
        &alice.get("pool").is(200, "2</strong> of 2 free").headers["content-security-policy"];
    assert!(policy.to_str().unwrap().starts_with("default-src 'none'"));

    let stranger = alice.without("cookie");
    stranger.get(&server.link).is(401, "works only once");
    stranger.get("pool").is(401, "not logged in");
    assert_eq!(stranger.socket("live").err(), Some(401));
    let secret_root = server.root().rsplit('/').next().unwrap();
    assert!(
        !stranger
            .get("/")
            .is(404, "Open the link")
            .body
            .contains(secret_root)
    );

    let form = [("name", "forged")];
    alice
        .with("host", "rebound.example")
        .get("pool")
        .is(403, "not the address");
    for elsewhere in [
        alice.without("origin"),
        alice.with("origin", "http://127.0.0.1:1"),
    ] {
        elsewhere.post("new", &form).is(403, "did not come from");
        assert_eq!(elsewhere.socket("live").err(), Some(403));
    }
    alice
        .post("new", &[("keys", &"x".repeat(270_000))])
        .is(413, "too large");
    assert!(lab.get("sandboxes/forged").is_none());
    for path in [
        "sandboxes/none",
        "sandboxes/..%2Fsecrets",
        "../elsewhere/pool",
        "nothing",
    ] {
        alice.get(path).is(404, "Not here");
    }
}

#[test]
fn a_form_that_is_sent_twice_counts_once_and_bad_input_says_what_to_do() {
    let lab = lab("twice", 1, 4, json!({}));
    let server = OwnServer::start(&lab.alice, "");
    let alice = server.log_in("twice");
    let mut live = alice.socket("live").unwrap();
    let twice = |path: &str, fields: &[(&str, &str)]| {
        std::thread::scope(|threads| {
            let clicks = [(); 2].map(|()| threads.spawn(|| alice.post(path, fields).ok()));
            clicks.map(|click| click.join().unwrap())
        })
    };
    let [first, second] = twice("new", &[("name", "box"), ("length", "1h"), ("form", "a")]);
    assert_eq!(first, second);
    assert_eq!(live.news(), "changed");
    let end = seconds(&lab.alice.until_phase("box", "Running")["expiresAt"]);
    let uid = lab.get("sandboxes/box").unwrap()["metadata"]["uid"].take();
    until("the page has it running", || {
        alice.get("sandboxes/box").ok().contains("time-left")
    });
    twice(
        "sandboxes/box/extend",
        &[
            ("uid", uid.as_str().unwrap()),
            ("length", "1h"),
            ("by", "1h"),
        ],
    );
    assert_eq!(seconds(&lab.alice.status("box")["expiresAt"]), end + 3600);
    twice("again", &[("name", "box"), ("form", "b")]);
    assert_eq!(lab.api.list(&lab.path("sandboxes")).len(), 2);

    for (field, value, saying) in [
        ("name", "box", "choose another name"),
        ("name", "No Good", "cannot be a sandbox's name"),
        ("length", "soon", "the length cannot be read"),
        ("gpus", "-1", "number of GPUs"),
        ("gpus", "64", "has 64 GPUs"),
        ("at", "2001-01-01T00:00", "has passed"),
        ("keys", "-----BEGIN OPENSSH PRIVATE KEY-----", "private"),
    ] {
        alice
            .post("new", &[("name", "other"), ("form", "c"), (field, value)])
            .is(422, saying);
    }
    alice
        .post("sandboxes/box/end", &[("uid", "of-an-earlier-one")])
        .is(422, "deleted");
    let overseer = OwnServer::start(&lab.admin, "");
    let past = [
        ("at", "2001-01-01T00:00"),
        ("length", "1h"),
        ("reason", "fans"),
    ];
    overseer
        .log_in("twice")
        .post("nodes/twice-1/maintain", &past)
        .is(422, "has passed");
    for odd in [
        "pool?hours=0&later=99999999999",
        "pool?hours=x",
        "usage?days=-1",
        "new?at=%00&gpus=999",
    ] {
        assert!(alice.get(odd).status < 500, "{odd}");
    }
    assert!(
        alice
            .get("usage.csv?by=user")
            .ok()
            .contains("alice@example.com")
    );
}

#[test]
fn a_shared_server_never_uses_its_own_login_and_logs_no_token() {
    let lab = lab("hosted", 1, 2, json!({}));
    let server = SharedServer::start(&lab.admin);
    let token = lab.cluster.token("alice");
    let alice = server.visitor("hosted", &token);
    alice
        .without("authorization")
        .get("pool")
        .is(401, "passed no token");
    server
        .visitor("hosted", "expired")
        .get("pool")
        .is(401, "your login has expired");
    let pretender = alice
        .with("x-forwarded-user", "admin")
        .with("impersonate-user", "admin");
    pretender.post("new", &[("name", "box")]).ok();
    let spec = lab.get("sandboxes/box").unwrap()["spec"].take();
    assert_eq!(spec["owner"], "alice@example.com");
    assert!(
        spec["sshKeys"].as_array().is_none_or(Vec::is_empty),
        "{spec}"
    );
    assert!(!server.process.stderr().contains(&token));
}

#[test]
fn it_serves_one_machine_too() {
    let server = OwnServer::start(&local::SHARED.user, "--local");
    let visitor = server.log_in("sandboxes");
    for page in ["pool", "sandboxes", "workspaces", "usage", "nodes"] {
        visitor.get(page).is(200, "</main>");
    }
    visitor
        .get("new?name=offered")
        .is(200, "glovebox create offered --local");
    local::SHARED.user.ok("create browsed --no-workspace");
    let mut console = visitor.socket("sandboxes/browsed/console").unwrap();
    local::SHARED
        .user
        .ssh("browsed", "echo seen-on-the-page | sudo tee /dev/ttyS0");
    until("the page has it", || {
        console.news().contains("seen-on-the-page")
    });
    local::SHARED.user.ok("delete browsed");
    let sharing = "web --local --shared http://127.0.0.1 --listen 127.0.0.1:0";
    local::SHARED.user.run(sharing).fails(1, "cannot be shared");
}
