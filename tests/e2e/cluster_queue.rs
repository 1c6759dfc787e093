//! The queue and its notices, on a real API server.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpStream;

use crate::rig::api::GLOVEBOX;
use crate::rig::cluster::H100;
use crate::rig::lab::lab;
use crate::rig::server::{Certificates, Request, respond, serve_http};
use crate::rig::{seconds, until};

#[test]
fn a_queue_on_64_gpus_keeps_its_promises() {
    let lab = lab(
        "gpu",
        8,
        8,
        json!({"limits": {"gpusPerUser": 64, "sandboxesPerUser": 16}, "queue": {"slackPercent": 0}, "defaults": {"driver": {"version": "none"}}}),
    );
    let alice = &lab.alice;
    let bob = &lab.bob;
    for hours in 1..=7 {
        alice.ok(&format!(
            "create a{hours} --gpus 8 --for {}h --no-wait",
            hours + 2
        ));
    }
    alice.ok("create half --gpus 4 --for 150m");
    for hours in 1..=7 {
        alice.until_phase(&format!("a{hours}"), "Running");
    }
    let half_ends = seconds(&alice.status("half")["expiresAt"]);

    // A dry run says what the planner then promises, and creates nothing.
    let dry = bob.run("create big --gpus 8 --dry-run -o json");
    assert!(
        dry.stderr.contains("--at books a time") && lab.get("sandboxes/big").is_none(),
        "{dry:?}"
    );
    let mut big = bob.start("create big --gpus 8");
    big.until_printed("big: waiting for 8 x H100 SXM5 80GB; starts by");
    let promise = |name| seconds(&bob.status(name)["promisedStart"]);
    assert_eq!(promise("big"), half_ends + 5);
    assert_eq!(
        seconds(&serde_json::from_str::<Value>(&dry.stdout).unwrap()["status"]["promisedStart"]),
        promise("big")
    );

    // A short request fills the gap before it; a long one may not.
    assert!(
        bob.ok("create short --gpus 2 --for 1h")
            .starts_with("short: ready on gpu-8")
    );
    assert_eq!(
        bob.json("create long --gpus 2 --for 4h --no-wait")["status"]["reason"],
        "WaitingForGPUs"
    );
    assert_eq!(promise("big"), half_ends + 5);
    let drawing = bob.ok("gpus");
    assert!(
        drawing.contains("2/64")
            && drawing.contains("next bob 8")
            && drawing.lines().all(|line| line.len() <= 80),
        "{drawing}"
    );

    // Extensions get what breaks no promise.
    assert!(
        bob.ok("extend short --by 30m")
            .starts_with("short: ends at")
    );
    for _retry in 0..2 {
        bob.run("extend short --by 2h").fails(
            1,
            "because its place is then promised to big (bob@example.com)",
        );
        assert_eq!(seconds(&bob.status("short")["expiresAt"]), half_ends);
    }
    bob.ok("extend short --by 0s");
    bob.run("extend short --by 3d")
        .fails(1, "the most you can add is");
    let ahead = bob
        .clone()
        .with("TZ", "JST-9")
        .run("create ahead --at 'tomorrow 23:30'");
    assert!(
        ahead.stderr.contains(" 23:30 JST")
            && bob.status("ahead")["promisedStart"]
                .as_str()
                .unwrap()
                .ends_with("T14:30:00Z"),
        "{ahead:?}"
    );

    // A settled pool writes nothing.
    let versions = || {
        let mut objects = lab.api.list(&lab.path("sandboxes"));
        objects.extend(lab.api.get(&format!("{GLOVEBOX}/sandboxpools/gpu")));
        objects
            .iter()
            .map(|object| object["metadata"]["resourceVersion"].clone())
            .collect::<Vec<_>>()
    };
    // The last writes may still be on their way, and other tests' nodes and classes show in every pool's status.
    let mut last_seen = versions();
    let mut last_change = Instant::now();
    until("nothing is written for longer than an idle round", || {
        let seen = versions();
        if seen != last_seen {
            last_seen = seen;
            last_change = Instant::now();
        }
        last_change.elapsed() > Duration::from_secs(12)
    });

    // Lost capacity moves a promise and says why; capacity that comes back starts it.
    lab.api
        .patch(&lab.node_path(8), json!({"spec": {"unschedulable": true}}));
    big.until_printed("because node gpu-8 is unavailable (cordoned)");
    until("the owner is told", || {
        lab.events("big") == ["PromiseMoved"]
    });
    bob.ok("delete long");
    alice.ok("delete a7");
    assert!(big.finish().ok().starts_with("big: ready on gpu-7"));
}

#[test]
fn a_booking_hides_no_running_sandbox_but_delete_wants_a_name() {
    let lab = lab("nameless", 1, 8, json!({}));
    lab.alice.ok("create");
    assert!(
        lab.alice
            .ok("create --gpus 8 --dry-run")
            .starts_with("alice-next: would start about")
    );
    lab.alice.ok("create later --at 'tomorrow 9am'");
    assert!(lab.alice.ok("extend --by 1h").starts_with("alice: ends at"));
    lab.alice.run("delete").fails(1, "name one: alice, later");
}

#[test]
fn gpus_that_are_missing_or_in_other_pods_are_not_booked() {
    let lab = lab("short", 2, 8, json!({}));
    lab.api.patch(
        &(lab.node_path(1) + "/status"),
        json!({"status": {"capacity": {H100: "0"}, "allocatable": {H100: "0"}}}),
    );
    let container = json!({"name": "c", "image": "c", "resources": {"limits": {H100: "3"}}});
    lab.api.create(
        &lab.path("pods"),
        json!({"metadata": {"name": "other"}, "spec": {"nodeName": "short-2", "containers": [container]}}),
    );
    lab.until_pool_says("8 missing, 3 held by other pods");
    assert_eq!(
        lab.alice.json("create --gpus 6 --no-wait")["status"]["reason"],
        "NoCapacity"
    );
    lab.api.patch(
        &lab.path("pods/other/status"),
        json!({"status": {"phase": "Succeeded"}}),
    );
    lab.alice.until_shown("alice", "ready on short-2");
}

#[test]
fn notices_reach_a_webhook_through_the_pools_proxy_and_authority() {
    let posts = Arc::new(Mutex::new(Vec::<Value>::new()));
    let certificates = Certificates::new();
    let received = posts.clone();
    let chat = serve_http(Some(&certificates), move |request: Request| {
        let received = received.clone();
        async move {
            assert_eq!(request.uri(), "/hooks/secret");
            let post: Value =
                serde_json::from_slice(&request.collect().await.unwrap().to_bytes()).unwrap();
            let mut received = received.lock().unwrap();
            let is_retry = received.contains(&post);
            received.push(post);
            respond(if is_retry { 200 } else { 503 }, "")
        }
    });
    // Only the proxy knows where chat.test is.
    let proxy = serve_http(None, move |request: Request| async move {
        assert_eq!(
            (
                request.uri().to_string(),
                &request.headers()["Proxy-Authorization"]
            ),
            ("chat.test:443".into(), &"Basic dTpw".parse().unwrap())
        );
        tokio::spawn(async move {
            let mut client = TokioIo::new(hyper::upgrade::on(request).await.unwrap());
            tokio::io::copy_bidirectional(
                &mut client,
                &mut TcpStream::connect(("127.0.0.1", chat)).await.unwrap(),
            )
            .await
            .ok();
        });
        respond(200, "")
    });
    let proxy_spec = json!({"secretRef": {"name": "proxy"}, "caBundle": {"configMap": "trust"}});
    let lab = lab(
        "chat",
        1,
        1,
        json!({"notifications": {"secretRef": {"name": "hook"}}, "proxy": proxy_spec}),
    );
    for (name, url) in [
        ("hook", "https://chat.test/hooks/secret\n".into()),
        ("proxy", format!("http://u:p@127.0.0.1:{proxy}")),
    ] {
        lab.api.create(
            &lab.path("secrets"),
            json!({"metadata": {"name": name}, "stringData": {"url": url}}),
        );
    }
    // As PowerShell's `>` writes it, and kubectl then stores it.
    let bundle = format!("\u{feff}{}", certificates.authority.replace('\n', "\r\n"));
    let bundle =
        k8s_openapi::ByteString(bundle.encode_utf16().flat_map(u16::to_le_bytes).collect());
    lab.api.create(
        &lab.path("configmaps"),
        json!({"metadata": {"name": "trust"}, "binaryData": {"ca-bundle.crt": bundle}}),
    );

    lab.alice.ok("create a --for 1h");
    lab.bob.ok("create b --no-wait");
    lab.bob.until_phase("b", "Queued");
    lab.api
        .patch(&lab.node_path(1), json!({"spec": {"unschedulable": true}}));
    lab.move_end("a", 20 * 60);
    until("the warning is given", || {
        lab.events("a").contains(&"EndingSoon".into())
    });
    lab.move_end("a", 0);
    until("each notice is refused once and then taken", || {
        posts.lock().unwrap().len() == 8
    });
    let posts = posts.lock().unwrap();
    let text = |event: &str| {
        posts.iter().find(|post| post["event"] == event).unwrap()["text"]
            .as_str()
            .unwrap()
    };
    assert!(text("Ready").starts_with("Sandbox `a` of `alice@example.com`: ready until 20"));
    assert!(
        text("EndingSoon").contains("`glovebox extend a --by 1h`")
            && text("Expired").contains("expired at")
    );
    assert!(text("PromiseMoved").ends_with("because node chat-1 is unavailable (cordoned)`"));
}

#[test]
fn the_largest_sizes_that_can_be_stored_get_an_answer() {
    let lab = lab("largest", 1, 8, json!({}));
    let specs = [
        json!({"disk": "98Ti"}),
        json!({"disk": "99999.5Gi"}),
        json!({"memory": "99.999Ti"}),
        json!({"workspace": {"name": "home", "size": "98Ti"}}),
    ];
    for (number, mut spec) in specs.into_iter().enumerate() {
        spec["owner"] = json!(format!("user-{number}"));
        lab.submit(&format!("box-{number}"), spec).unwrap();
        until("it is promised or refused", || {
            lab.get(&format!("sandboxes/box-{number}")).unwrap()["status"]["phase"].is_string()
        });
    }
}
