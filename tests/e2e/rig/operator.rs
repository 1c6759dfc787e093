//! A stand-in for the GPU Operator and the kubelet on one fake node. Like the real ones it evicts nobody,
//! and hangs when the order is wrong.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::{Value, json};

use super::api::{Api, Refusal};
use super::cluster::{H100, install_crd, schemaless_crd};
use super::{shared, until};

pub const NAMESPACE: &str = "gpu-operator";
pub const PLUGIN: &str = "nvidia-dra-driver-kubelet-plugin";
pub const VALIDATOR: &str = "nvidia-dra-validator";

/// Stops when it is dropped.
pub struct Operator(Arc<AtomicBool>);

impl Drop for Operator {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

pub fn install_policy(api: &Api) {
    install_crd(
        api,
        match shared(
            "nvidia/nvidia.com_clusterpolicies.yaml",
            "the ClusterPolicy against NVIDIA's schema",
        ) {
            Some(real) => serde_saphyr::from_str(&std::fs::read_to_string(real).unwrap()).unwrap(),
            None => schemaless_crd(
                "nvidia.com",
                "v1",
                "clusterpolicies",
                "ClusterPolicy",
                "Cluster",
                json!({"status": {}}),
            ),
        },
    );
    let mut spec = json!({"sandboxWorkloads": {"enabled": true}});
    for part in [
        "daemonsets",
        "dcgm",
        "dcgmExporter",
        "devicePlugin",
        "driver",
        "gfd",
        "nodeStatusExporter",
        "operator",
        "toolkit",
    ] {
        spec[part] = json!({});
    }
    let path = "/apis/nvidia.com/v1/clusterpolicies";
    api.create(path, json!({"apiVersion": "nvidia.com/v1", "kind": "ClusterPolicy", "metadata": {"name": "cluster-policy"}, "spec": spec}));
    api.patch(
        &format!("{path}/cluster-policy/status"),
        json!({"status": {"state": "ready", "namespace": NAMESPACE}}),
    );
    api.create(
        "/api/v1/namespaces",
        json!({"metadata": {"name": NAMESPACE}}),
    );
    until("it can have pods", || {
        api.get(&format!(
            "/api/v1/namespaces/{NAMESPACE}/serviceaccounts/default"
        ))
        .is_some()
    });
}

impl Operator {
    pub fn start(api: Api, node: &str) -> Self {
        let stop = Arc::new(AtomicBool::new(false));
        let node = node.to_owned();
        let stopped = stop.clone();
        std::thread::spawn(move || {
            let mut is_wedged = false;
            while !stopped.load(Ordering::Relaxed) {
                reconcile(&api, &node, &mut is_wedged).ok();
                std::thread::sleep(Duration::from_millis(400));
            }
        });
        Self(stop)
    }
}

fn reconcile(api: &Api, name: &str, is_wedged: &mut bool) -> Result<(), Refusal> {
    let node = api.request("GET", &format!("/api/v1/nodes/{name}"), Value::Null)?;
    let pods = api.request(
        "GET",
        &format!("/api/v1/pods?fieldSelector=spec.nodeName={name}"),
        Value::Null,
    )?["items"]
        .take();
    let pods = pods.as_array().unwrap();
    let labels = &node["metadata"]["labels"];
    let is_passthrough = labels["nvidia.com/gpu.workload.config"] == "vm-passthrough";
    let is_terminating = |pod: &Value| pod["metadata"]["deletionTimestamp"].is_string();
    let has_plugin = pods
        .iter()
        .any(|pod| pod["metadata"]["name"] == PLUGIN && !is_terminating(pod));
    for pod in pods
        .iter()
        .filter(|pod| pod["metadata"]["labels"]["kubevirt.io"].is_null())
    {
        let own_name = pod["metadata"]["name"].as_str().unwrap();
        let path = format!(
            "/api/v1/namespaces/{}/pods/{own_name}",
            pod["metadata"]["namespace"].as_str().unwrap()
        );
        let deploy = [(VALIDATOR, "dra-validator"), (PLUGIN, "dra-driver")]
            .iter()
            .find(|(operand, _)| *operand == own_name)
            .map(|(_, label)| *label);
        if is_terminating(pod) {
            // Releasing a claim takes the plugin.
            if pod["spec"]["resourceClaims"].is_null() || has_plugin {
                api.request("DELETE", &path, json!({"gracePeriodSeconds": 0}))?;
            }
        } else if deploy.is_some_and(|label| {
            is_passthrough || labels[format!("nvidia.com/gpu.deploy.{label}")] != "true"
        }) {
            api.request("DELETE", &path, Value::Null)?;
        } else if pod["status"]["phase"] != "Running" {
            api.request(
                "PATCH",
                &format!("{path}/status"),
                json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}),
            )?;
        }
    }
    // Flipped under a holder, the driver cannot be unloaded.
    *is_wedged |= is_passthrough
        && pods
            .iter()
            .any(|pod| pod["metadata"]["labels"]["holder"].is_string());
    let is_kept_off = node["spec"]["taints"]
        .as_array()
        .into_iter()
        .flatten()
        .any(|taint| taint["key"] != "nvidia.com/gpu");
    let is_offered = node["status"]["capacity"][H100] == "8";
    let count = |on: bool| if on { "8" } else { "0" };
    let offers = json!({H100: count(is_passthrough && !*is_wedged && (is_offered || !is_kept_off)), "nvidia.com/gpu": count(!is_passthrough)});
    if offers
        .as_object()
        .unwrap()
        .iter()
        .any(|(resource, count)| node["status"]["capacity"][resource] != *count)
    {
        api.request(
            "PATCH",
            &format!("/api/v1/nodes/{name}/status"),
            json!({"status": {"capacity": offers, "allocatable": offers}}),
        )?;
    }
    Ok(())
}
