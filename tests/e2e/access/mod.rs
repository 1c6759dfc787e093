//! Who may do what, under the chart's own roles and policies and with real tokens.

mod act;
mod supplies;
mod table;
mod web;

use std::sync::LazyLock;

use base64::prelude::*;
use serde_json::{Value, json};

use crate::rig::api::{Api, GLOVEBOX, KUBEVIRT, Refusal};
use crate::rig::cli::GLOVEBOX as PROGRAM;
use crate::rig::cluster::{Cluster, H100, allow};
use crate::rig::lab::Lab;
use crate::rig::{Janitor, eventually, free_port, until};

const USER_DATA: &str = "#!/bin/sh\nlog-in hunter2\n";

/// alice owns `box` and shares it with carol. All engineers may do anything in the namespace `team`.
static INSTALLED: LazyLock<(Cluster, Janitor)> = LazyLock::new(|| {
    let cluster = Cluster::bare(
        ([127, 0, 0, 1], free_port()).into(),
        "--endpoint-reconciler-type none",
    );
    let values = "image.repository=unused,controller.replicas=0,reaper.schedule=@yearly,engineersGroup=engineers,administratorsGroup=gpu-admins";
    cluster.helm(&format!("install glovebox CHART --create-namespace --no-hooks --set {values},policy.exemptNamespaces={{exempt}}")).ok();
    cluster.service_account("glovebox-controller", Value::Null);
    let controller = Janitor::running(
        &cluster.dir,
        PROGRAM.as_ref(),
        "controller --kubeconfig glovebox-controller",
    );
    for namespace in ["team", "exempt"] {
        cluster.admin.create(
            "/api/v1/namespaces",
            json!({"metadata": {"name": namespace}}),
        );
        allow(
            &cluster.admin,
            "engineers",
            Some(namespace),
            json!({"apiGroups": ["", "kubevirt.io"], "resources": ["*"], "verbs": ["*"]}),
        );
        allow(
            &cluster.admin,
            "gpu-admins",
            Some(namespace),
            json!({"apiGroups": ["", "kubevirt.io"], "resources": ["*"], "verbs": ["*"]}),
        );
        until("it can have pods", || {
            cluster
                .admin
                .get(&format!(
                    "/api/v1/namespaces/{namespace}/serviceaccounts/default"
                ))
                .is_some()
        });
    }
    let lab = cluster.enter("sandboxes");
    lab.add_node(1, json!({H100: "8"}));
    lab.until_pool_says("8/8");
    std::fs::write(lab.alice.home.join("own.sh"), USER_DATA).unwrap();
    lab.alice.ok("create box --user-data own.sh");
    let workspace = json!({"apiVersion": "glovebox.dev/v1alpha1", "kind": "Workspace", "metadata": {"name": "home"}, "spec": {"owner": "alice@example.com", "size": "1Gi"}});
    cluster.admin.create(&lab.path("workspaces"), workspace);
    until("the controller has taken it up", || {
        lab.get("workspaces/home").unwrap()["status"].is_object()
    });
    lab.alice.ok("share carol@example.com");
    until("carol is let in", || {
        lab.get("rolebindings/box.access")
            .unwrap()
            .to_string()
            .contains("carol")
    });
    let bob = Api::new(&cluster.dir.join("bob"));
    let policies_apply = || {
        [act::delete, act::start_a_gpu_pod, act::start_a_gpu_vm]
            .iter()
            .all(|action| action(&bob).is_err())
            && act::put_first(&Api::new(&cluster.dir.join("alice"))).is_err()
    };
    until("the policies apply", policies_apply);
    (cluster, controller)
});

static LAB: LazyLock<Lab> = LazyLock::new(|| INSTALLED.0.enter("sandboxes"));

fn api_of(user: &str) -> Api {
    Api::new(&INSTALLED.0.dir.join(user))
}

#[track_caller]
fn expect(allowed: bool, answer: Result<Value, Refusal>) {
    assert!(
        if allowed {
            answer.is_ok()
        } else {
            matches!(answer, Err((403, _)))
        },
        "{answer:?}"
    );
}

#[test]
fn an_administrator_may_read_all_that_doctor_looks_at() {
    let said = INSTALLED.0.user("dana", "doctor").run("doctor").stdout;
    assert!(
        said.contains("admission-policies") && !said.contains("you may not"),
        "{said}"
    );
}

#[test]
fn an_owner_can_neither_promote_a_new_request_nor_undo_an_administrators_end() {
    let alice = api_of("alice");
    let spec = json!({"owner": "alice@example.com", "promoted": {}});
    let promoted = json!({"apiVersion": "glovebox.dev/v1alpha1", "kind": "Sandbox", "metadata": {"name": "pushy"}, "spec": spec});
    expect(
        false,
        alice.request("POST", &(LAB.path("sandboxes") + "?dryRun=All"), promoted),
    );
    expect(
        false,
        act::maintenance_by(&api_of("dana"), json!("erin@example.com")),
    );

    LAB.alice.ok("create ordered --gpus 0 --at 'tomorrow 9am'");
    LAB.alice.ok("change ordered --for 1h --cpus 1");
    LAB.alice.ok("end ordered --in 3d");
    LAB.alice.ok("end ordered --cancel");
    LAB.alice
        .run("promote ordered --reason me")
        .fails(1, "only an administrator may put a request first");
    let dana = INSTALLED.0.user("dana", "orders");
    dana.ok("promote ordered --reason outage");
    dana.ok("end ordered --in 3d --reason outage");
    for undo in ["end ordered --cancel", "end ordered --in 4d"] {
        LAB.alice
            .run(undo)
            .fails(1, "only an administrator may change an end");
    }
    LAB.alice.ok("extend ordered --by 1m");
    LAB.alice.ok("delete ordered");
}

#[test]
fn an_administrator_can_take_each_step_of_their_pages_and_an_upgrade_keeps_their_settings() {
    let dana = INSTALLED.0.user("dana", "week");
    for step in [
        "gpus",
        "usage",
        "node list",
        "node maintain sandboxes-1 --at '2098-01-04 09:00' --for 2h",
        "node maintain sandboxes-1 --cancel",
        "end box --in 10m --reason x --dry-run",
    ] {
        dana.ok(step);
    }
    let api = api_of("dana");
    expect(
        true,
        api.request(
            "GET",
            "/api/v1/events?fieldSelector=reason=StatusNotStored",
            Value::Null,
        ),
    );
    let no_such_pod = api.request(
        "GET",
        "/api/v1/namespaces/glovebox/pods/none/log",
        Value::Null,
    );
    assert!(matches!(no_such_pod, Err((404, _))), "{no_such_pod:?}");

    let pool = format!("{GLOVEBOX}/sandboxpools/default");
    api.patch(&pool, json!({"spec": {"limits": {"queuedPerUser": 99}}}));
    INSTALLED
        .0
        .helm("upgrade glovebox CHART --reuse-values --no-hooks")
        .ok();
    assert_eq!(
        api.get(&pool).unwrap()["spec"]["limits"]["queuedPerUser"],
        99
    );
}

#[test]
fn only_passthrough_gpus_are_guarded_and_kubevirt_is_no_way_around() {
    let bob = api_of("bob");
    let kubevirt = api_of("kubevirt");
    for (resource, allowed) in [
        ("nvidia.com/gpu", true),
        ("nvidia.com/mig-1g.10gb", true),
        ("nvidia.com/NVIDIA_A10_12Q", true),
        ("nvidia.com/L40S-24Q", true),
        ("nvidia.com/3182", false),
        ("nvidia.com/pgpu", false),
    ] {
        expect(allowed, act::pod(&bob, "team", resource));
    }
    expect(true, act::pod(&bob, "exempt", H100));
    expect(false, act::pod(&bob, "sandboxes", "cpu"));
    expect(true, act::vm(&bob, "team", "VirtualMachine", json!({})));
    expect(
        false,
        act::vm(
            &bob,
            "team",
            "VirtualMachineInstance",
            json!({"hostDevices": [{"name": "g", "deviceName": H100}]}),
        ),
    );
    // What KubeVirt would make for a VM that got its GPUs from an instance type or a replica set.
    expect(false, act::pod(&kubevirt, "team", H100));
}

#[test]
fn rights_to_an_old_sandbox_never_open_a_new_one_of_the_same_name() {
    let lab = &*LAB;
    lab.create_and_before_its_clock("reused", "--for 3s", "share carol@example.com --in reused");
    lab.alice.until_phase("reused", "Ended");
    let carol = INSTALLED.0.user("carol", "reuse");
    carol.ok("logs reused");
    lab.alice.ok("share carol@example.com --in reused --remove");
    until("carol loses the record too", || {
        carol.run("logs reused").code == Some(1)
    });
    lab.bob.run("delete reused").fails(
        1,
        "this sandbox belongs to alice@example.com, and you are bob@example.com",
    );

    // Even when the old one goes without its finalizer, and leaves its Role behind.
    lab.alice.ok("create reused");
    for child in [
        "roles/reused.access",
        "rolebindings/reused.access",
        "secrets/reused.seed",
        "virtualmachines/reused",
    ] {
        lab.api.patch(
            &lab.path(child),
            json!({"metadata": {"ownerReferences": null}}),
        );
    }
    let old_key = lab.alice.status("reused")["hostKey"].take();
    lab.script("reused", |script| script.lingers = true);
    lab.alice.ok("delete reused --no-wait");
    lab.alice.until_phase("reused", "Ending");
    lab.api.patch(
        &lab.path("sandboxes/reused"),
        json!({"metadata": {"finalizers": null}}),
    );
    lab.bob.ok("create reused --no-wait");
    lab.script("reused", |script| script.lingers = false);
    assert_ne!(lab.bob.until_phase("reused", "Running")["hostKey"], old_key);
    for command in ["console", "logs", "restart"] {
        lab.alice
            .run(&format!("{command} reused"))
            .fails(1, "forbidden");
    }
    lab.bob.ok("logs reused");

    // Garbage collection gets past the policy too.
    api_of("bob")
        .request(
            "DELETE",
            &lab.path("sandboxes/reused"),
            json!({"propagationPolicy": "Foreground"}),
        )
        .unwrap();
    until("it goes", || lab.get("sandboxes/reused").is_none());
}

#[test]
fn a_crash_is_kept_for_its_owner_alone_until_its_date() {
    let lab = &*LAB;
    lab.bob.ok("create fragile --gpus 0");
    lab.script("fragile", |script| {
        script.console =
            "[ 1.0] BUG: <b>\n[ 1.1] Kernel panic - not syncing: Fatal exception\n".into();
        script.ssh_silent = true;
    });
    until("it is on record", || {
        lab.bob.ok("show fragile").contains("1 in all")
    });
    assert!(!lab.alice.ok("show fragile").contains("in all"));
    lab.alice.run("logs fragile --crash").fails(1, "forbidden");
    lab.bob.ok("delete fragile");
    assert!(lab.bob.ok("logs fragile --crash").contains("BUG: <b>"));
    lab.alice
        .run("logs fragile --crash")
        .fails(1, "there is no sandbox fragile");

    let kept = |plural: &str| {
        lab.api.list(&format!(
            "{}?labelSelector=glovebox.dev/crashes-of",
            lab.path(plural)
        ))
    };
    let name = kept("secrets")[0]["metadata"]["name"].take();
    let secret = lab.path(&format!("secrets/{}", name.as_str().unwrap()));
    expect(false, api_of("alice").request("GET", &secret, Value::Null));
    lab.api.patch(
        &secret,
        json!({"metadata": {"annotations": {"glovebox.dev/delete-after": "2020-01-01T00:00:00Z"}}}),
    );
    until("it is swept up", || {
        ["secrets", "roles", "rolebindings"]
            .iter()
            .all(|plural| kept(plural).is_empty())
    });
}

#[test]
fn the_controller_has_no_secrets_or_roles_outside_the_pools_namespace() {
    let controller = api_of("glovebox-controller");
    for path in [
        "/api/v1/secrets",
        "/api/v1/namespaces/glovebox/secrets",
        "/apis/rbac.authorization.k8s.io/v1/namespaces/team/roles/engineers",
    ] {
        expect(false, controller.request("GET", path, Value::Null));
    }
}

#[test]
fn the_controller_evicts_no_pod_and_changes_no_node_unless_conversion_was_asked_for() {
    let controller = api_of("glovebox-controller");
    let eviction =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "dns"}});
    expect(
        false,
        controller.request(
            "POST",
            "/api/v1/namespaces/kube-system/pods/dns/eviction",
            eviction,
        ),
    );
    expect(
        false,
        controller.request("PATCH", &LAB.node_path(1), json!({})),
    );
}

#[test]
fn user_data_is_in_no_sandbox_reaches_its_guest_and_opens_no_other_secret() {
    let lab = &*LAB;
    let apply = |user: &str, name: &str, mut spec: Value| {
        spec["owner"] = json!(format!("{user}@example.com"));
        spec["gpus"] = json!({"count": 0});
        let applied = json!({"kubectl.kubernetes.io/last-applied-configuration": spec.to_string()});
        let metadata = json!({"name": name, "annotations": applied});
        let sandbox = json!({"apiVersion": "glovebox.dev/v1alpha1", "kind": "Sandbox", "metadata": metadata, "spec": spec});
        api_of(user).create(&lab.path("sandboxes"), sandbox);
    };
    apply("carol", "inline", json!({"userData": USER_DATA}));
    lab.bob.until_phase("inline", "Running");
    assert!(!lab.bob.ok("list -o json").contains("hunter2"));
    for sandbox in ["box", "inline"] {
        let seed = lab.get(&format!("secrets/{sandbox}.seed")).unwrap()["data"]["userdata"].take();
        let seed =
            String::from_utf8(BASE64_STANDARD.decode(seed.as_str().unwrap()).unwrap()).unwrap();
        assert!(seed.contains(&BASE64_STANDARD.encode(USER_DATA)), "{seed}");
    }

    let secret = lab.get("sandboxes/inline").unwrap()["spec"]["userDataSecret"].take();
    for (name, secret) in [("thief", &secret), ("seed-thief", &json!("box.seed"))] {
        apply("bob", name, json!({"userDataSecret": secret}));
        lab.bob
            .until_shown(name, "is not user data of bob@example.com");
        let path = lab.path(&format!("secrets/{}", secret.as_str().unwrap()));
        expect(false, api_of("bob").request("GET", &path, Value::Null));
        lab.bob.ok(&format!("delete {name}"));
    }
    expect(
        false,
        act::secret(&api_of("alice"), "next.seed", "glovebox.dev/user-data"),
    );

    let is_kept = || {
        lab.get(&format!("secrets/{}", secret.as_str().unwrap()))
            .is_some()
    };
    assert!(is_kept());
    lab.admin.ok("delete inline --yes");
    assert!(!is_kept());
}

#[test]
fn an_administrator_who_ends_a_colleagues_lease_is_asked_first_and_is_named() {
    let lab = &*LAB;
    let dana = INSTALLED.0.user("dana", "slip");
    lab.bob.ok("create training --gpus 0");
    dana.run("delete training")
        .fails(1, "training belongs to bob@example.com")
        .fails(1, "add --yes");
    let answer = |keys: &str| {
        let mut terminal = dana.start_line(&format!(
            "script -qec '{PROGRAM} delete training' /dev/null"
        ));
        terminal.until_printed("[y/N]");
        terminal.type_in(keys);
        terminal.finish_by_itself()
    };
    assert!(answer("\n").stdout.contains("training is kept"));
    assert_eq!(lab.bob.status("training")["phase"], "Running");

    answer("y\n").ok();
    until("bob reads who it was", || {
        lab.bob
            .run("ssh training")
            .stderr
            .contains("deleted by dana@example.com")
    });
    let log = std::fs::read_to_string(INSTALLED.0.dir.join("glovebox.log")).unwrap();
    let audited = [
        "audit=true",
        "sandboxes/training",
        "by=\"dana@example.com\"",
    ];
    assert!(
        log.lines()
            .any(|line| audited.iter().all(|part| line.contains(part))),
        "{log}"
    );
}

#[test]
fn an_agent_may_write_only_its_own_nodes_report() {
    let cluster = &INSTALLED.0;
    let admin = &INSTALLED.0.admin;
    let as_agent_on = |node: &str| {
        let spec = json!({"nodeName": node, "serviceAccountName": "glovebox-agent", "containers": [{"name": "c", "image": "c"}]});
        let pod = admin.create(
            "/api/v1/namespaces/glovebox/pods",
            json!({"metadata": {"name": format!("agent-{node}")}, "spec": spec}),
        );
        let bound = json!({"apiVersion": "v1", "kind": "Pod", "name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]});
        cluster.service_account("glovebox-agent", bound);
        api_of("glovebox-agent")
    };
    let path = format!("{GLOVEBOX}/gpunodes/sandboxes-1");
    let write = |agent: &Api, part: &str| {
        eventually("the controller leaves the node alone meanwhile", || {
            let answer = agent.request(
                "PUT",
                &format!("{path}{part}?dryRun=All"),
                admin.get(&path).unwrap(),
            );
            Some(answer).filter(|answer| !matches!(answer, Err((409, _))))
        })
    };
    let own = as_agent_on("sandboxes-1");
    expect(true, write(&own, "/status"));
    expect(false, write(&own, ""));
    expect(false, write(&as_agent_on("another"), "/status"));
}
