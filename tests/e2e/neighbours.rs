//! Installing the chart, and removing it, on a cluster that has other tenants.

use serde_json::{Value, json};

use crate::rig::api::{Api, GLOVEBOX, KUBEVIRT};
use crate::rig::cluster::{Cluster, H100, allow};
use crate::rig::lab::Lab;
use crate::rig::{free_port, until};

const VALUES: &str = "image.repository=unused,controller.replicas=0,reaper.schedule=@yearly,engineersGroup=engineers,pool.spec.nodeSelector.lab=sandboxes";
const L40S: &str = "nvidia.com/AD102GL_L40S";

/// One story, since each cluster has one release.
#[test]
fn the_chart_guards_only_the_pool_and_stays_while_leases_run() {
    let cluster = Cluster::bare(
        ([127, 0, 0, 1], free_port()).into(),
        "--endpoint-reconciler-type none",
    );
    cluster
        .admin
        .create("/api/v1/namespaces", json!({"metadata": {"name": "team"}}));
    let team = cluster.enter("team");
    team.add_node(1, json!({H100: "8", L40S: "2"}));
    cluster
        .helm(&format!(
            "install glovebox CHART --create-namespace --no-hooks --set {VALUES}"
        ))
        .ok();
    let _controller = cluster
        .service_account("glovebox-controller", Value::Null)
        .start("controller");
    let lab = cluster.enter("sandboxes");
    lab.add_node(1, json!({H100: "8"}));
    lab.until_pool_says("8/8");

    only_what_could_take_the_pools_gpus_is_refused(&lab);
    a_privileged_namespace_admits_no_pod_but_ours(&lab);
    nothing_leaves_a_lease_with_no_end(&lab);
}

fn is_admitted(api: &Api, path: &str, object: Value) -> bool {
    match api.request("POST", &format!("{path}?dryRun=All"), object) {
        Ok(_) => true,
        Err((403, why)) if why.contains("ValidatingAdmissionPolicy") => false,
        Err(other) => panic!("{other:?}"),
    }
}

fn pod(mut spec: Value, resource: &str) -> Value {
    spec["containers"] =
        json!([{"name": "c", "image": "c", "resources": {"limits": {resource: "1"}}}]);
    json!({"metadata": {"name": "p"}, "spec": spec})
}

fn only_what_could_take_the_pools_gpus_is_refused(lab: &Lab) {
    // A VM's next start is KubeVirt making an instance, and then a pod.
    let kubevirt = Api::new(&lab.cluster.dir.join("kubevirt"));
    let pods = "/api/v1/namespaces/team/pods";
    let starts = |placement: &Value, resource: &str| {
        let mut spec = placement.clone();
        spec["domain"] = json!({"devices": {"gpus": [{"name": "g", "deviceName": resource}]}});
        let instance = json!({"apiVersion": "kubevirt.io/v1", "kind": "VirtualMachineInstance", "metadata": {"name": "v"}, "spec": spec});
        [
            is_admitted(
                &kubevirt,
                &format!("{KUBEVIRT}/namespaces/team/virtualmachineinstances"),
                instance,
            ),
            is_admitted(&kubevirt, pods, pod(placement.clone(), resource)),
        ]
    };
    let anywhere = json!({});
    until("the policies apply", || {
        starts(&anywhere, H100) == [false; 2]
    });

    let requiring = |term: Value| {
        let required = json!({"nodeSelectorTerms": [term]});
        json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}})
    };
    let host = |operator: &str, node: &str| {
        let rule = json!({"key": "kubernetes.io/hostname", "operator": operator, "values": [format!("host-of-{node}")]});
        requiring(json!({"matchExpressions": [rule]}))
    };
    let named = |node: &str| {
        requiring(
            json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}),
        )
    };
    for (placement, resource, allowed) in [
        (json!({"nodeSelector": {"lab": "team"}}), H100, true),
        (json!({"nodeSelector": {"lab": "sandboxes"}}), H100, false),
        (
            json!({"nodeSelector": {"kubevirt.io/schedulable": "true"}}),
            H100,
            false,
        ),
        (host("In", "team-1"), H100, true),
        (host("In", "sandboxes-1"), H100, false),
        (host("NotIn", "sandboxes-1"), H100, true),
        (host("NotIn", "team-1"), H100, false),
        (named("team-1"), H100, true),
        (named("sandboxes-1"), H100, false),
        (anywhere.clone(), L40S, true),
    ] {
        assert_eq!(
            starts(&placement, resource),
            [allowed; 2],
            "{placement} {resource}"
        );
    }
    for (node, allowed) in [("team-1", true), ("sandboxes-1", false)] {
        let bound = json!({"nodeName": node, "nodeSelector": {"lab": "team"}});
        assert_eq!(is_admitted(&kubevirt, pods, pod(bound, H100)), allowed);
    }

    let taint = json!({"key": "nvidia.com/gpu", "effect": "NoSchedule"});
    lab.api
        .patch(&lab.node_path(1), json!({"spec": {"taints": [taint]}}));
    until("a taint keeps it off the pool", || {
        starts(&anywhere, H100) == [true; 2]
    });
    let tolerant = json!({"tolerations": [{"operator": "Exists"}]});
    assert_eq!(starts(&tolerant, H100), [false; 2]);
    let mut waiting = pod(
        json!({"schedulingGates": [{"name": "example.com/wait"}]}),
        H100,
    );
    waiting = kubevirt.create(pods, waiting);
    let tolerations = waiting["spec"]["tolerations"].as_array_mut().unwrap();
    tolerations.push(json!({"operator": "Exists"}));
    let patch = json!({"spec": {"tolerations": tolerations}});
    assert_eq!(
        kubevirt
            .request("PATCH", &format!("{pods}/p"), patch)
            .unwrap_err()
            .0,
        403
    );
}

fn a_privileged_namespace_admits_no_pod_but_ours(lab: &Lab) {
    let run_pods = json!({"apiGroups": [""], "resources": ["pods", "pods/ephemeralcontainers"], "verbs": ["*"]});
    allow(lab.api, "engineers", Some("sandboxes"), run_pods);
    lab.cluster
        .helm(&format!(
            "upgrade glovebox CHART --no-hooks --set {VALUES},kata.enabled=true"
        ))
        .ok();
    let [bob, controller] =
        ["bob", "glovebox-controller"].map(|user| Api::new(&lab.cluster.dir.join(user)));
    let on_the_node = || pod(json!({"hostPID": true}), "cpu");
    until("the policy applies", || {
        bob.request("POST", &(lab.path("pods") + "?dryRun=All"), on_the_node())
            .is_err_and(|(_, why)| why.contains("only glovebox runs pods here"))
    });
    assert!(!is_admitted(lab.api, &lab.path("pods"), on_the_node()));
    assert!(is_admitted(&controller, &lab.path("pods"), on_the_node()));

    // KubeVirt's guests still start there, and their pods cannot be made to run something else.
    let launcher = lab.alice.json("create kept")["status"]["pod"].take();
    let launcher = lab.path(&format!("pods/{}", launcher.as_str().unwrap()));
    let debugger =
        json!({"spec": {"ephemeralContainers": [{"name": "debugger", "image": "mine"}]}});
    assert_eq!(
        bob.request(
            "PATCH",
            &format!("{launcher}/ephemeralcontainers"),
            debugger
        )
        .unwrap_err()
        .0,
        403
    );
    let mut changed = bob.get(&launcher).unwrap();
    changed["spec"]["containers"][0]["image"] = json!("mine");
    changed["metadata"]["resourceVersion"].take();
    assert_eq!(bob.request("PUT", &launcher, changed).unwrap_err().0, 403);
}

fn nothing_leaves_a_lease_with_no_end(lab: &Lab) {
    let helm = |arguments: &str| lab.cluster.helm(arguments);
    helm(&format!(
        "upgrade glovebox CHART --no-hooks --set {VALUES},sandboxNamespaces.names={{other}}"
    ))
    .fails(
        1,
        "nothing would end the lease kept in the namespace sandboxes",
    );
    let refused = helm("uninstall glovebox")
        .fails(1, "the lease kept of alice@example.com")
        .fails(1, "kubectl delete sandboxes --all -n sandboxes");
    let reaper = || {
        lab.api
            .get("/apis/batch/v1/namespaces/glovebox/cronjobs/glovebox-reaper")
    };
    assert!(reaper().is_some());

    let way_back = refused
        .stderr
        .split('`')
        .find_map(|quoted| quoted.strip_prefix("helm "))
        .unwrap();
    helm(way_back).ok();
    helm(&format!(
        "upgrade glovebox CHART --no-hooks --set {VALUES},kata.enabled=true"
    ))
    .ok();
    lab.admin
        .run_line("kubectl delete sandboxes --all -n sandboxes")
        .ok();
    helm("uninstall glovebox").ok();
    assert!(reaper().is_none() && lab.api.list(&format!("{GLOVEBOX}/sandboxpools")).is_empty());
    assert!(
        !is_admitted(lab.api, &lab.path("pods"), pod(json!({}), "cpu")),
        "it is still privileged"
    );
}
