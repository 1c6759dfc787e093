//! The Helm chart: its values, its alerts, and its pods on a real kubelet.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::rig::api::GLOVEBOX;
use crate::rig::cli::{Outcome, User};
use crate::rig::cluster::H100;
use crate::rig::server::Certificates;
use crate::rig::web::Visitor;
use crate::rig::{cache, node, seconds, until};

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");

fn run(line: &str) -> Outcome {
    User::new(tempfile::tempdir().unwrap().path()).run_line(line)
}

fn render(values: &str) -> Outcome {
    run(&format!(
        "helm template glovebox '{CHECKOUT}/chart' --namespace glovebox --set image.repository=example {values}"
    ))
}

#[test]
fn wrong_values_are_refused_by_name() {
    for (values, saying) in [
        ("--set engineerGroup=typo", "engineerGroup"),
        ("--set image.repository=", "set image.repository"),
        ("--set proxy.url=proxy:3128", "url"),
        (
            "--set web.enabled=true,web.issuer=https://login.test",
            "set web.url",
        ),
        (
            "--set sandboxNamespaces.names={glovebox}",
            "a namespace of its own",
        ),
        (
            "--set pool.spec.namespaces={other}",
            "add it to sandboxNamespaces.names",
        ),
    ] {
        render(values).fails(1, saying);
    }
}

#[test]
fn the_dashboard_and_the_alerts_are_shipped() {
    let objects: Vec<Value> =
        serde_saphyr::from_multiple(&render("--set monitoring.prometheusOperator=true").ok())
            .unwrap();
    let find = |kind: &str| {
        objects
            .iter()
            .find(|object| object["kind"] == kind)
            .unwrap()
    };
    assert_eq!(
        find("PrometheusRule")["spec"]["groups"][0]["rules"][0]["alert"],
        "GloveboxHasNoLeader"
    );
    assert_eq!(
        find("PodMonitor")["spec"]["selector"],
        find("Deployment")["spec"]["selector"]
    );
    let dashboard: Value =
        serde_json::from_str(find("ConfigMap")["data"]["glovebox.json"].as_str().unwrap()).unwrap();
    assert_eq!(dashboard["panels"][0]["title"], "GPUs by state");
}

#[test]
#[ignore = "needs promtool: `make test-lab`"]
fn the_alerts_and_the_dashboards_queries_pass_promtool() {
    let promtool = |arguments: &str| {
        run(&format!(
            "'{}' {arguments}",
            cache()
                .join("test-programs/debian/usr/bin/promtool")
                .display()
        ))
        .ok()
    };
    promtool(&format!("check rules '{CHECKOUT}/chart/files/alerts.yaml'"));
    promtool(&format!(
        "test rules '{CHECKOUT}/tests/fixtures/alerts-test.yaml'"
    ));

    let dashboard: Value =
        serde_json::from_str(include_str!("../../chart/files/dashboard.json")).unwrap();
    let targets = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap());
    let rule = |(index, target): (usize, &Value)| json!({"record": format!("q{index}"), "expr": target["expr"].as_str().unwrap().replace("$__range", "1d")});
    let rules = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&rules, json!({"groups": [{"name": "dashboard", "rules": targets.enumerate().map(rule).collect::<Vec<_>>()}]}).to_string()).unwrap();
    promtool(&format!("check rules '{}'", rules.path().display()));
}

#[test]
#[ignore = "needs root and a kubelet: `make test-lab`"]
fn the_chart_installs_upgrades_and_uninstalls_under_running_leases() {
    let (cluster, _node) = node::start(&PathBuf::from(std::env::var_os("TEST_IMAGE").unwrap()));
    let lab = cluster.enter("sandboxes");
    let api = &cluster.admin;
    api.create("/api/v1/namespaces", json!({"metadata": {"name": "glovebox", "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}));
    lab.add_node(1, json!({H100: "8"}));
    let values = json!({
        "image": {"repository": "localhost/glovebox"},
        "engineersGroup": "engineers",
        "nodeSelector": {"kubernetes.io/hostname": node::NAME},
        "pool": {"spec": {"lease": {"shutdownGrace": "5s"}, "network": {"unenforced": "Allow"}}},
        "web": {"enabled": true, "url": "http://glovebox.test", "issuer": "https://login.test"},
        "proxy": {"url": "http://user:hunter2@127.0.0.1:3128", "caBundle": Certificates::new().authority},
    });
    let file = cluster.dir.join("values.json");
    std::fs::write(&file, values.to_string()).unwrap();
    let helm = |verb: &str, more: &str| {
        cluster
            .helm(&format!(
                "{verb} glovebox CHART --wait --timeout 3m --values {} {more}",
                file.display()
            ))
            .ok()
    };
    let pods = |component: &str| {
        api.list(&format!(
            "/api/v1/namespaces/glovebox/pods?labelSelector=app.kubernetes.io/component={component}"
        ))
    };
    let logs = |component| {
        let log = |pod: &Value| {
            api.get(&format!(
                "/api/v1/namespaces/glovebox/pods/{}/log",
                pod["metadata"]["name"].as_str().unwrap()
            ))
        };
        pods(component)
            .iter()
            .filter_map(log)
            .map(|log| log.as_str().map_or(log.to_string() + "\n", Into::into))
            .collect::<String>()
    };

    helm("install", "");
    assert_eq!(pods("controller").len(), 2);
    lab.until_pool_says("8/8");
    let kept = lab.alice.json("create kept");
    lab.bob.ok("create brief --for 1h");
    lab.bob.ok("extend brief --by 3s");
    lab.move_end("brief", 1);
    lab.bob.until_phase("brief", "Ended");
    assert!(lab.bob.ok("logs brief").starts_with("the console of"));
    lab.bob.ok("delete brief");
    let address = pods("web")[0]["status"]["podIP"]
        .as_str()
        .unwrap()
        .to_owned();
    let bob = Visitor::new(format!("http://{address}:8080/n/sandboxes"))
        .with("host", "glovebox.test")
        .with("authorization", &format!("Bearer {}", cluster.token("bob")));
    bob.get("sandboxes/kept").is(200, "alice@example.com");
    bob.without("authorization").get("pool").is(401, "no token");
    let log = logs("controller");
    let lines: Vec<Value> = log
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let audited: Vec<_> = lines
        .iter()
        .filter(|line| line["audit"] == true && line["sandbox"] == "sandboxes/brief")
        .map(|line| &line["event"])
        .collect();
    assert_eq!(audited, ["Granted", "Ready", "Extended", "Expired"]);
    assert!(
        !log.contains("forbidden") && !log.contains("hunter2"),
        "{log}"
    );

    // An upgrade replaces both controllers and mends a CRD, and the guest notices nothing.
    let crd = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/sandboxes.glovebox.dev";
    let guest = || {
        lab.api
            .list(&lab.path("pods?labelSelector=glovebox.dev/sandbox"))[0]["metadata"]
            .take()
    };
    let guest_before = guest();
    let old_pods = pods("controller");
    api.patch(
        crd,
        json!({"spec": {"names": {"shortNames": ["outdated"]}}}),
    );
    helm(
        "upgrade",
        "--set controller.resources.requests.cpu=60m --set pool.spec.lease.max=3d",
    );
    assert_eq!(
        api.get(crd).unwrap()["spec"]["names"]["shortNames"],
        json!(["gbx"])
    );
    until("the old controllers have gone", || {
        pods("controller").iter().all(|pod| {
            old_pods
                .iter()
                .all(|old| old["metadata"]["uid"] != pod["metadata"]["uid"])
        })
    });
    assert_eq!(
        (guest(), lab.alice.status("kept")),
        (guest_before, kept["status"].clone())
    );
    lab.alice.ok("extend kept --by 2d");

    // With no controller, the CronJob ends a lease.
    lab.bob.ok("create last");
    api.patch(
        "/apis/apps/v1/namespaces/glovebox/deployments/glovebox-controller/scale",
        json!({"spec": {"replicas": 0}}),
    );
    until("no controller is left", || pods("controller").is_empty());
    let expiry = lab.move_end("last", 1);
    until("the page says so", || {
        bob.get("pool")
            .ok()
            .contains("The controller has not been heard from")
    });
    let ended = lab.bob.until_phase("last", "Ended");
    assert!(
        ended["reason"] == "Expired" && seconds(&ended["endedAt"]) >= expiry,
        "{ended}"
    );
    assert!(lab.bob.ok("logs last").starts_with("the console of"));
    until("the reaper has had its say", || {
        logs("reaper").contains("sandboxes/last: ended")
    });
    assert!(!logs("reaper").contains("forbidden"), "{}", logs("reaper"));

    let claim =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    api.create(
        &lab.path("persistentvolumeclaims"),
        json!({"metadata": {"name": "work"}, "spec": claim}),
    );
    cluster
        .helm("uninstall glovebox --wait")
        .fails(1, "the lease kept of alice@example.com");
    lab.alice.ok("delete kept --no-wait");
    until("the reaper has ended it", || {
        lab.get("sandboxes/kept").is_none()
    });
    cluster.helm("uninstall glovebox --wait").ok();
    for path in [
        crd.into(),
        "/api/v1/namespaces/sandboxes".into(),
        lab.path("persistentvolumeclaims/work"),
    ] {
        assert!(
            api.get(&path)
                .is_some_and(|object| object["metadata"]["deletionTimestamp"].is_null()),
            "{path}"
        );
    }
    assert_eq!(
        api.list(&format!("{GLOVEBOX}/sandboxpools")),
        [] as [Value; 0]
    );
    helm("install", "");
    lab.bob.ok("delete last");
}
