//! What an administrator relies on: the guest's fence, drains, logins, metrics and the audit log.

use std::io::{Read, Write};
use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::rig::cli::GLOVEBOX;
use crate::rig::cluster::Cluster;
use crate::rig::lab::lab;
use crate::rig::{eventually, free_port, throughout, until};

#[test]
fn a_guest_is_fenced_in_and_a_drain_waits_for_its_lease() {
    let added = json!({"to": [{"ipBlock": {"cidr": "10.9.0.0/16"}}], "ports": [{"port": 443}]});
    let lab = lab(
        "fence",
        1,
        1,
        json!({"network": {"egress": [added]}, "proxy": {"secretRef": {"name": "proxy"}}}),
    );
    lab.api.create(
        &lab.path("secrets"),
        json!({"metadata": {"name": "proxy"}, "stringData": {"url": "http://u:p@127.0.0.2:3128"}}),
    );
    lab.alice.ok("create a");
    let pod = lab.api.list(&lab.path("pods")).remove(0);
    let policy = || lab.get("networkpolicies/a.fence").unwrap();
    let spec = policy()["spec"].take();
    assert!(
        spec["podSelector"]["matchLabels"]
            .as_object()
            .unwrap()
            .iter()
            .all(|(label, value)| pod["metadata"]["labels"][label] == *value)
    );
    assert_eq!(
        (&spec["policyTypes"], &spec["ingress"][0]["ports"]),
        (
            &json!(["Ingress", "Egress"]),
            &json!([{"protocol": "TCP", "port": 22}, {"protocol": "TCP", "port": 7117}])
        )
    );
    assert_eq!(
        spec["ingress"][0]["from"][0]["podSelector"]["matchLabels"],
        json!({"kubevirt.io": "virt-api"})
    );
    let blocks: Vec<_> = spec["egress"]
        .as_array()
        .unwrap()
        .iter()
        .map(|rule| &rule["to"][0]["ipBlock"])
        .filter(|block| !block.is_null())
        .collect();
    assert_eq!(
        blocks
            .iter()
            .map(|block| &block["cidr"])
            .collect::<Vec<_>>(),
        ["0.0.0.0/0", "127.0.0.2/32", "10.9.0.0/16"]
    );
    assert!(
        [
            "10.0.0.0/8",
            "172.16.0.0/12",
            "192.168.0.0/16",
            "169.254.0.0/16"
        ]
        .iter()
        .all(|range| blocks[0]["except"].to_string().contains(range))
    );
    assert!(
        !lab.get("virtualmachines/a").unwrap()["spec"]
            .to_string()
            .contains("serviceAccount")
    );

    // Also while the guest hangs, which is when its owner needs it most.
    let version = policy()["metadata"]["resourceVersion"].take();
    lab.script("a", |script| script.ssh_silent = true);
    lab.alice.until_shown("a", "SSH does not answer");
    let name = pod["metadata"]["name"].as_str().unwrap();
    let eviction =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
    throughout(2, "eviction is refused", || {
        matches!(
            lab.api.request(
                "POST",
                &lab.path(&format!("pods/{name}/eviction")),
                eviction.clone()
            ),
            Err((429, _))
        )
    });
    assert_eq!(policy()["metadata"]["resourceVersion"], version);

    lab.edit_pool(json!({"network": {"egress": []}}));
    until("a running guest gets the pool's new rules", || {
        !policy().to_string().contains("10.9.0.0/16")
    });
}

#[test]
fn it_works_as_a_kubectl_plugin() {
    let lab = lab("plugin", 1, 1, json!({}));
    symlink(GLOVEBOX, lab.alice.home.join("kubectl-glovebox")).unwrap();
    let kubectl = crate::rig::program("kubectl");
    let user = lab.alice.clone().with("PATH", &lab.alice.home);
    assert!(
        user.run_line(&format!("{} glovebox gpus -n plugin", kubectl.display()))
            .ok()
            .contains("1/1")
    );
    assert!(
        user.run_line(&format!("{} glovebox create --help", kubectl.display()))
            .ok()
            .contains("Usage: kubectl glovebox create")
    );
}

fn http_get(port: u16, path: &str) -> Option<String> {
    let mut stream = std::net::TcpStream::connect(("127.0.0.1", port)).ok()?;
    let mut response = String::new();
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n").ok()?;
    stream.read_to_string(&mut response).ok()?;
    response.starts_with("HTTP/1.0 200").then_some(response)
}

#[test]
fn the_leader_reports_metrics_and_an_audit_log_and_a_standby_is_healthy() {
    let cluster = Cluster::start();
    let start = |port| {
        cluster.user("admin", "metrics").start(&format!(
            "controller --log-format json --listen 127.0.0.1:{port}"
        ))
    };
    let leader_port = free_port();
    let standby_port = free_port();
    let mut leader = start(leader_port);
    leader.until_printed("leading");
    let _standby = start(standby_port);
    let lab = cluster.lab("lab", 1, 8, json!({}));
    lab.submit(
        "odd",
        json!({"owner": "carol@example.com", "gpus": {"count": 2}}),
    )
    .unwrap();
    lab.create_and_before_its_clock("brief", "--for 3s", "extend brief --by 1s");
    lab.bob.ok("create big --gpus 8 --no-wait");
    lab.alice.until_phase("brief", "Ended");
    lab.api
        .patch(&lab.node_path(1), json!({"spec": {"unschedulable": true}}));

    let expected = [
        "glovebox_leader 1",
        r#"glovebox_gpus{pool="lab",model="H100 SXM5 80GB",state="leased"} 2"#,
        r#"glovebox_gpus{pool="lab",model="H100 SXM5 80GB",state="unavailable"} 6"#,
        r#"glovebox_sandboxes{pool="lab",phase="Queued"} 1"#,
        r#"glovebox_queued_gpus{pool="lab"} 8"#,
        r#"glovebox_gpu_hours_total{pool="lab"} 0.0"#,
        r#"glovebox_ended_total{reason="Expired"} 1"#,
        "glovebox_wait_seconds_count 2",
        "glovebox_time_to_ready_seconds_count 2",
        "glovebox_expiry_lateness_seconds_count 1",
        "glovebox_promises_moved_total 1",
    ];
    let metrics = eventually("the metrics agree", || {
        http_get(leader_port, "/metrics")
            .filter(|text| expected.iter().all(|line| text.contains(line)))
    });
    assert!(
        !metrics.contains("example.com"),
        "it names a person: {metrics}"
    );
    let shipped = [
        include_str!("../../chart/files/alerts.yaml"),
        include_str!("../../chart/files/dashboard.json"),
    ]
    .concat();
    for name in shipped
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|word| word.starts_with("glovebox_"))
    {
        assert!(
            metrics.contains(&format!("\n{name}")),
            "the chart queries {name}, which does not exist"
        );
    }
    assert!(
        ["/healthz", "/readyz"]
            .iter()
            .all(|path| http_get(standby_port, path).is_some())
    );
    assert!(
        http_get(standby_port, "/metrics").is_some_and(
            |text| text.contains("glovebox_leader 0") && !text.contains("glovebox_gpus{")
        )
    );

    let lines: Vec<Value> = leader
        .stderr()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let audited: Vec<_> = lines
        .iter()
        .filter(|line| line["audit"] == true && line["sandbox"] == "lab/brief")
        .collect();
    assert_eq!(
        audited
            .iter()
            .map(|line| &line["event"])
            .collect::<Vec<_>>(),
        ["Granted", "Extended", "Ready", "Expired"]
    );
    assert!(
        audited
            .iter()
            .all(|line| line["owner"] == "alice@example.com"
                && line["node"] == "lab-1"
                && line["gpus"] == 1)
    );
}
