//! What ordinary clusters have and a bare one lacks: quotas, CDI, tools that keep applying, namespaces that are
//! deleted. The controller has the chart's rights and no more.

use std::sync::LazyLock;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::rig::api::{GLOVEBOX, KUBEVIRT};
use crate::rig::cli::GLOVEBOX as PROGRAM;
use crate::rig::cluster::{Cluster, install_crd, schemaless_crd};
use crate::rig::guest::FORWARDED;
use crate::rig::lab::Lab;
use crate::rig::supply::Supply;
use crate::rig::{Janitor, free_port, signal, throughout, until};

const NAMESPACES: &str = "doomed,neighbours,ranged,rationed,imports,tracked,leaky,busy";

/// It has CDI's kinds and a KubeVirt that may emulate. It says that it is where guests have their one way out.
static INSTALLED: LazyLock<(Cluster, Janitor)> = LazyLock::new(|| {
    let options = format!("--endpoint-reconciler-type none --external-hostname {FORWARDED}");
    let cluster = Cluster::bare(([127, 0, 0, 1], free_port()).into(), &options);
    let admin = &cluster.admin;
    for (group, version, plural, kind) in [
        ("cdi.kubevirt.io", "v1beta1", "datavolumes", "DataVolume"),
        ("kubevirt.io", "v1", "kubevirts", "KubeVirt"),
    ] {
        install_crd(
            admin,
            schemaless_crd(group, version, plural, kind, "Namespaced", json!({})),
        );
    }
    let spec = json!({"configuration": {"developerConfiguration": {"useEmulation": true}}});
    admin.create(
        &format!("{KUBEVIRT}/namespaces/default/kubevirts"),
        json!({"apiVersion": "kubevirt.io/v1", "kind": "KubeVirt", "metadata": {"name": "kubevirt"}, "spec": spec}),
    );
    let class =
        json!({"metadata": {"name": "fast"}, "provisioner": "kubernetes.io/no-provisioner"});
    admin.create("/apis/storage.k8s.io/v1/storageclasses", class);
    let values = "image.repository=unused,controller.replicas=0,reaper.schedule=@yearly,engineersGroup=engineers,pool.create=false";
    cluster.helm(&format!("install glovebox CHART --create-namespace --no-hooks --set {values},sandboxNamespaces.names={{{NAMESPACES}}}")).ok();
    cluster.service_account("glovebox-controller", Value::Null);
    let controller = Janitor::running(
        &cluster.dir,
        PROGRAM.as_ref(),
        "controller --kubeconfig glovebox-controller",
    );
    (cluster, controller)
});

fn lab(name: &str, gpus: u32, pool: Value) -> Lab<'static> {
    INSTALLED
        .0
        .furnish(Supply::DevicePlugin, name, 1, gpus, pool)
}

#[test]
fn a_namespace_that_is_deleted_under_a_lease_goes_and_its_gpus_come_back() {
    let lab = lab(
        "doomed",
        8,
        json!({"namespaces": ["doomed", "neighbours"], "storage": {"className": "fast"}}),
    );
    until("it has disks", || {
        lab.alice.json("create --dry-run")["status"]["booking"]["persistentRoot"] == true
    });
    lab.alice.ok("create running --gpus 8 --no-workspace");
    lab.alice.ok("create stuck --gpus 0 --no-wait");
    until("there is a claim", || {
        lab.get("persistentvolumeclaims/stuck.workspace").is_some()
    });
    let neighbour = lab.cluster.enter("neighbours").bob;
    neighbour.ok("create next --gpus 8 --no-workspace --no-wait");

    // Kubernetes removes the controller's rights and the sandboxes in no fixed order. This is the worse one.
    lab.script("running", |script| script.lingers = true);
    lab.api.delete("/api/v1/namespaces/doomed");
    lab.api
        .delete(&lab.path("rolebindings/glovebox-controller"));
    throughout(2, "the GPUs stay held", || {
        neighbour.status("next")["phase"] == "Queued"
    });
    lab.script("running", |script| script.lingers = false);
    neighbour.until_shown("next", "ready on");
    until("the namespace goes", || {
        lab.api.get("/api/v1/namespaces/doomed").is_none()
    });
}

#[test]
fn a_limit_range_is_met_where_it_can_be_and_named_where_it_cannot() {
    let lab = lab("ranged", 8, json!({}));
    let range =
        |item: Value| json!({"metadata": {"name": "house-rules"}, "spec": {"limits": [item]}});
    let defaults = json!({"cpu": "500m", "memory": "512Mi"});
    let item = json!({"type": "Container", "default": defaults, "max": {"cpu": "12"}});
    lab.api.create(&lab.path("limitranges"), range(item));
    lab.alice.ok("create fits");
    let limits =
        lab.api.list(&lab.path("pods"))[0]["spec"]["containers"][0]["resources"]["limits"].take();
    assert_eq!(limits["cpu"], "9001m");

    let too_large =
        "the LimitRange house-rules gives a pod at most 12 of cpu, and this needs 16.01";
    lab.alice
        .run("create large --gpus 2 --dry-run")
        .fails(1, too_large);
    lab.submit(
        "large",
        json!({"owner": "alice@example.com", "gpus": {"count": 2}}),
    )
    .unwrap();
    lab.alice.until_shown("large", too_large);

    // What only the API server can judge ends the start at once too.
    let item = json!({"type": "Container", "min": {"cpu": "100m"}});
    lab.api
        .patch(&lab.path("limitranges/house-rules"), range(item));
    until("the range applies", || {
        let pod = json!({"metadata": {"name": "p"}, "spec": {"containers": [{"name": "c", "image": "c", "resources": {"requests": {"cpu": "5m"}}}]}});
        lab.api
            .request("POST", &(lab.path("pods") + "?dryRun=All"), pod)
            .is_err()
    });
    lab.bob
        .run("create")
        .fails(1, "minimum cpu usage per Container is 100m");
}

#[test]
fn a_quota_is_named_before_the_wait_and_during_it() {
    let lab = lab("rationed", 8, json!({}));
    let hard = json!({"requests.cpu": "12", "limits.memory": "1Ti"});
    lab.api.create(
        &lab.path("resourcequotas"),
        json!({"metadata": {"name": "team"}, "spec": {"hard": hard}}),
    );
    lab.alice.run("create --gpus 2").fails(
        1,
        "the ResourceQuota team allows 12 of requests.cpu, and this needs 16.01",
    );
    assert!(
        lab.admin
            .run("doctor")
            .stdout
            .contains("the namespace rationed refuses a sandbox with 8 GPUs")
    );

    lab.alice.ok("create");
    let forecast = lab.bob.ok("create --dry-run");
    assert!(
        forecast
            .contains("but could not start: the ResourceQuota team has 3.995 of requests.cpu left"),
        "{forecast}"
    );
    lab.bob.ok("create --no-wait");
    lab.bob
        .until_shown("bob", "the namespace's quota is used up");
    lab.alice.ok("delete");
    lab.bob.until_shown("bob", "ready on");
}

#[test]
fn a_root_disk_is_a_file_system_and_an_importer_that_is_kept_out_says_why() {
    let added = json!({"labels": {"team": "ml", "glovebox.dev/sandbox": "forged"}, "annotations": {"example.com/hook": "[]"}});
    let lab = lab(
        "imports",
        8,
        json!({"storage": {"className": "fast"}, "guestMetadata": added}),
    );
    until("it has disks", || {
        lab.alice.json("create --dry-run")["status"]["booking"]["persistentRoot"] == true
    });
    lab.api.patch(
        &lab.node_path(1),
        json!({"spec": {"taints": [{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]}}),
    );
    lab.script("dev", |script| script.importing = true);
    lab.alice.ok("create dev --no-workspace --no-wait");
    lab.alice.until_shown("dev", "importing the image");
    let vm = |name: &str| lab.get(&format!("virtualmachines/{name}")).unwrap()["spec"].take();
    let volume = lab.data_volume_of("dev");
    assert_eq!(volume["spec"]["storage"]["volumeMode"], "Filesystem");

    // As CDI makes them, with the real scheduler's verdict.
    let name = volume["metadata"]["name"].as_str().unwrap();
    let claim =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    lab.api.create(
        &lab.path("persistentvolumeclaims"),
        json!({"metadata": {"name": name}, "spec": claim}),
    );
    let importer = json!({"nodeSelector": {"lab": "imports"}, "containers": [{"name": "importer", "image": "cdi"}]});
    lab.api.create(
        &lab.path("pods"),
        json!({"metadata": {"name": format!("importer-{name}")}, "spec": importer}),
    );
    lab.alice.until_shown(
        "dev",
        "add the node's taint to spec.workload.tolerations in the CDI resource",
    );

    lab.script("dev", |script| script.importing = false);
    let pod = lab.alice.until_shown("dev", "ready on")["pod"].take();
    let metadata = lab.get(&format!("pods/{}", pod.as_str().unwrap())).unwrap()["metadata"].take();
    assert_eq!(
        [
            &metadata["labels"]["team"],
            &metadata["labels"]["glovebox.dev/sandbox"]
        ],
        ["ml", "dev"]
    );
    assert_eq!(metadata["annotations"]["example.com/hook"], "[]");

    let model = |name| vm(name)["template"]["spec"]["domain"]["cpu"]["model"].take();
    assert_eq!(model("dev"), "host-model", "the node has no KVM");
    let kvm = json!({"devices.kubevirt.io/kvm": "1k"});
    lab.api.patch(
        &(lab.node_path(1) + "/status"),
        json!({"status": {"capacity": kvm, "allocatable": kvm}}),
    );
    lab.edit_pool(json!({"storage": {"volumeMode": "Block"}}));
    lab.alice.ok("create block --no-workspace");
    assert_eq!(
        lab.data_volume_of("block")["spec"]["storage"]["volumeMode"],
        "Block"
    );
    assert_eq!(model("block"), "host-passthrough");
}

#[test]
fn the_record_of_a_sandbox_that_a_tool_keeps_applying_is_left_for_it_to_remove() {
    let lab = lab("tracked", 8, json!({"lease": {"keepRecord": "1s"}}));
    for (name, marks) in [
        (
            "argo",
            json!({"annotations": {"argocd.argoproj.io/tracking-id": "app:glovebox.dev/Sandbox:tracked/argo"}}),
        ),
        (
            "flux",
            json!({"labels": {"kustomize.toolkit.fluxcd.io/name": "sandboxes"}}),
        ),
        ("plain", json!({})),
    ] {
        let spec = json!({"owner": "alice@example.com", "lease": {"duration": "2s"}});
        let mut sandbox = json!({"apiVersion": "glovebox.dev/v1alpha1", "kind": "Sandbox", "metadata": marks, "spec": spec});
        sandbox["metadata"]["name"] = json!(name);
        lab.api.create(&lab.path("sandboxes"), sandbox);
    }
    until("the plain one's record goes", || {
        lab.get("sandboxes/plain").is_none()
    });
    for name in ["argo", "flux"] {
        lab.alice.until_phase(name, "Ended");
    }
    throughout(3, "the others stay", || {
        lab.api.list(&lab.path("sandboxes")).len() == 2
    });
    lab.alice
        .run("create argo")
        .fails(1, "belongs to a tool that keeps applying it");
    lab.alice.ok("delete argo");
}

#[test]
#[ignore = "boots guests for minutes: `make test-guests`"]
fn verify_fails_a_guest_that_reaches_the_api_server_and_counts_no_skip_as_a_pass() {
    let lab = lab("leaky", 1, json!({}));
    lab.cluster.kubevirt.script_all_in("leaky", |script| {
        script.real = true;
        script.extras.forward = Some(INSTALLED.0.port);
    });
    let said = lab
        .alice
        .run("verify --gpus 0")
        .fails(1, "fails at the step api-server")
        .stdout;
    for words in [
        &format!("the guest can connect to it at {FORWARDED}"),
        "fix: use a network plugin that enforces NetworkPolicies",
        "only an administrator may look",
        "11 of 15 steps passed, 1 failed, 3 could not be tried",
    ] {
        assert!(said.contains(words), "no {words:?} in {said}");
    }
    assert_eq!(
        (lab.children(), lab.api.list(&lab.path("sandboxes"))),
        (vec![], vec![])
    );
}

#[test]
fn verify_waits_its_turn_gives_the_cause_of_a_failure_and_always_cleans_up() {
    let lab = lab("busy", 1, json!({"storage": {"className": "fast"}}));
    let made = || {
        [
            lab.api.list(&lab.path("sandboxes")).len(),
            lab.api.list(&lab.path("workspaces")).len(),
        ]
    };
    until("it has workspaces", || {
        lab.api
            .get(&format!("{GLOVEBOX}/sandboxpools/busy"))
            .unwrap()["status"]["workspaces"]
            == true
    });
    lab.admin
        .run("verify --node typo")
        .fails(1, "fails at the step granted");
    lab.admin
        .run("verify --report no/such/place")
        .fails(1, "cannot write no/such/place");

    lab.bob.ok("create --no-workspace");
    let mut waiting = lab.admin.start("verify");
    waiting.until_printed("waiting its turn");
    assert_eq!(made(), [2, 1]);
    signal(waiting.pid(), Signal::INT);
    waiting.finish().fails(130, "interrupted");
    assert_eq!(made(), [1, 0]);

    // No volume is ever made in this storage class.
    lab.bob.ok("delete");
    let failed = lab
        .admin
        .run("verify --timeout 12s -o json")
        .fails(1, "fails at the step disk");
    let steps = serde_json::from_str::<Value>(&failed.stdout).unwrap()["findings"].take();
    assert!(
        steps[1]["message"]
            .as_str()
            .unwrap()
            .contains("the workspace has no volume"),
        "{steps:#}"
    );
    assert!(
        steps[1]["fix"].as_str().unwrap().contains("event of "),
        "{steps:#}"
    );
    assert_eq!(
        [&steps[2]["outcome"], &steps[14]["outcome"]],
        ["skip", "pass"]
    );
    assert_eq!((made(), lab.children()), ([0, 0], vec![]));
}
