//! One test's part of a cluster: a namespace, a pool and nodes of its own.

use serde_json::{Value, json};

use super::api::{Api, GLOVEBOX, KUBEVIRT, RBAC};
use super::cli::User;
use super::cluster::{Cluster, SHARED};
use super::kubevirt::Script;
use super::supply::{DRA, Supply};
use super::until;

pub fn lab(name: &str, nodes: usize, gpus: u32, pool: Value) -> Lab<'static> {
    let lab = SHARED.0.lab(name, nodes, gpus, pool);
    Lab {
        _lodger: Some(Lodger(name.into())),
        ..lab
    }
}

pub fn lab_with(supply: Supply, name: &str, gpus: u32, pool: Value) -> Lab<'static> {
    Lab {
        _lodger: Some(Lodger(name.into())),
        ..SHARED.0.lab_with(supply, name, 1, gpus, pool)
    }
}

/// Clears a lab out of the shared cluster, where the stand-in would list its VMs at every later test's cost.
pub(super) struct Lodger(String);

impl Drop for Lodger {
    fn drop(&mut self) {
        let cluster = &SHARED.0;
        let name = &self.0;
        cluster.kubevirt.forget_scripts(name);
        let all = |plural| format!("namespaces/{name}/{plural}");
        for path in [
            all("sandboxes"),
            all("workspaces"),
            format!("sandboxpools/{name}"),
        ] {
            cluster
                .admin
                .request("DELETE", &format!("{GLOVEBOX}/{path}"), Value::Null)
                .ok();
        }
    }
}

pub struct Lab<'a> {
    pub cluster: &'a Cluster,
    pub api: &'a Api,
    pub name: String,
    pub alice: User,
    pub bob: User,
    pub admin: User,
    pub(super) _lodger: Option<Lodger>,
}

impl Lab<'_> {
    /// The API path of "PLURAL" or "PLURAL/NAME" in its namespace.
    pub fn path(&self, resource: &str) -> String {
        let base = match resource.split('/').next().unwrap() {
            "sandboxes" | "workspaces" => GLOVEBOX,
            "virtualmachines" | "virtualmachineinstances" => KUBEVIRT,
            "roles" | "rolebindings" => RBAC,
            "resourceclaims" | "resourceclaimtemplates" => DRA,
            "datavolumes" => "/apis/cdi.kubevirt.io/v1beta1",
            "networkpolicies" => "/apis/networking.k8s.io/v1",
            "poddisruptionbudgets" => "/apis/policy/v1",
            _ => "/api/v1",
        };
        format!("{base}/namespaces/{}/{resource}", self.name)
    }

    pub fn get(&self, resource: &str) -> Option<Value> {
        self.api.get(&self.path(resource))
    }

    pub fn data_volume_of(&self, sandbox: &str) -> Value {
        let path = format!(
            "{}?labelSelector=glovebox.dev/sandbox={sandbox}",
            self.path("datavolumes")
        );
        self.api.list(&path).remove(0)
    }

    pub fn node_path(&self, number: usize) -> String {
        format!("/api/v1/nodes/{}-{number}", self.name)
    }

    pub fn add_node(&self, number: usize, mut resources: Value) {
        let name = format!("{}-{number}", self.name);
        for (resource, amount) in [("cpu", "128"), ("memory", "1Ti"), ("pods", "110")] {
            resources[resource] = json!(amount);
        }
        let labels = json!({
            "lab": self.name,
            "kubernetes.io/hostname": format!("host-of-{name}"),
            "nvidia.com/gpu.workload.config": "vm-passthrough",
            "kubevirt.io/schedulable": "true",
        });
        let status = json!({
            "capacity": resources,
            "conditions": [{"type": "Ready", "status": "True"}],
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self.cluster.kubelet_port}},
        });
        self.api.create(
            "/api/v1/nodes",
            json!({"metadata": {"name": name, "labels": labels}, "status": status}),
        );
    }

    pub fn set_node_ready(&self, number: usize, ready: &str) {
        self.api.patch(
            &(self.node_path(number) + "/status"),
            json!({"status": {"conditions": [{"type": "Ready", "status": ready}]}}),
        );
    }

    /// Has Alice create a sandbox, and run `meanwhile` before its clock starts, however short its lease.
    pub fn create_and_before_its_clock(&self, name: &str, options: &str, meanwhile: &str) {
        self.script(name, |script| script.ssh_silent = true);
        self.alice.ok(&format!("create {name} {options} --no-wait"));
        self.alice.until_shown(name, "SSH does not answer yet");
        self.alice.ok(meanwhile);
        self.script(name, |script| script.ssh_silent = false);
    }

    pub fn move_end(&self, name: &str, seconds: i64) -> i64 {
        self.api.move_end(&self.name, name, seconds)
    }

    pub fn edit_pool(&self, spec: Value) {
        self.api.patch(
            &format!("{GLOVEBOX}/sandboxpools/{}", self.name),
            json!({"spec": spec}),
        );
    }

    #[track_caller]
    pub fn until_pool_says(&self, words: &str) {
        until(&format!("the pool says {words:?}"), || {
            self.alice.ok("gpus").contains(words)
        });
    }

    pub fn script<T>(&self, vm: &str, edit: impl FnOnce(&mut Script) -> T) -> T {
        self.cluster.kubevirt.script(&self.name, vm, edit)
    }

    /// As `kubectl create` would, as an administrator.
    pub fn submit(&self, name: &str, spec: Value) -> Result<Value, super::api::Refusal> {
        let sandbox = json!({"apiVersion": "glovebox.dev/v1alpha1", "kind": "Sandbox", "metadata": {"name": name}, "spec": spec});
        self.api.request("POST", &self.path("sandboxes"), sandbox)
    }

    /// All that was made for sandboxes here, as "PLURAL/NAME".
    pub fn children(&self) -> Vec<String> {
        let of_kind = |plural| {
            let objects = self.api.list(&format!(
                "{}?labelSelector=glovebox.dev/sandbox",
                self.path(plural)
            ));
            objects.into_iter().map(move |object| {
                format!("{plural}/{}", object["metadata"]["name"].as_str().unwrap())
            })
        };
        [
            "virtualmachines",
            "virtualmachineinstances",
            "pods",
            "secrets",
            "roles",
            "rolebindings",
            "networkpolicies",
            "poddisruptionbudgets",
            "resourceclaims",
        ]
        .into_iter()
        .flat_map(of_kind)
        .collect()
    }

    /// The reasons of a sandbox's Events, in order.
    pub fn events(&self, sandbox: &str) -> Vec<String> {
        let mut events = self.api.list(&format!(
            "{}?fieldSelector=involvedObject.kind=Sandbox,involvedObject.name={sandbox}",
            self.path("events")
        ));
        events.sort_by_key(|event| event["eventTime"].to_string());
        events
            .iter()
            .map(|event| event["reason"].as_str().unwrap().into())
            .collect()
    }
}
