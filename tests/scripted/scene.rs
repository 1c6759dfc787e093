//! A pool, its nodes and a controller, and the things that a test does to them.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};
use tracing::subscriber::DefaultGuard;

use super::api_server::ApiServer;
use super::store::{Address, merge};
use crate::api::{Span, Time};
use crate::controller::Controller;
use crate::policy::tests::H100;

pub struct Scene {
    pub api: ApiServer,
    pub controller: Controller,
    running: Option<Running>,
    log: tempfile::NamedTempFile,
    _logging: DefaultGuard,
}

struct Running {
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

/// `path` is such as `sandboxes/a`, in the namespace `lab` unless its kind has none.
fn address(path: &str) -> Address {
    let address = Address::parse(path);
    let has_no_namespace = [
        "nodes",
        "sandboxpools",
        "gpunodes",
        "usagerecords",
        "persistentvolumes",
        "storageclasses",
    ]
    .contains(&&*address.plural);
    Address {
        namespace: if has_no_namespace { "" } else { "lab" }.into(),
        ..address
    }
}

pub async fn pass(seconds: u64) {
    sleep(Duration::from_secs(seconds)).await;
}

impl Scene {
    /// With nodes of eight GPUs, called `n1` and so on, and a controller that has seen them.
    pub async fn with_nodes(count: usize) -> Self {
        let api = ApiServer::default();
        let log = tempfile::NamedTempFile::new().unwrap();
        let subscriber = tracing_subscriber::fmt()
            .json()
            .flatten_event(true)
            .with_writer(log.reopen().unwrap());
        let controller = Controller {
            client: api.client(),
            local: None,
            identity: "scripted".into(),
            probe_image: None,
            metrics: Arc::default(),
            pulse: Arc::default(),
        };
        let mut scene = Self {
            api,
            controller,
            running: None,
            log,
            _logging: tracing::subscriber::set_default(subscriber.finish()),
        };
        (1..=count).for_each(|number| scene.add_node(&format!("n{number}"), json!({})));
        scene.create("sandboxpools", json!({"apiVersion": "glovebox.dev/v1alpha1", "kind": "SandboxPool", "metadata": {"name": "pool"}, "spec": {"namespaces": ["lab"]}}));
        scene.start();
        scene
            .until("the pool has its nodes", || {
                scene.get("sandboxpools/pool")["status"]["nodes"][count - 1].is_object()
            })
            .await;
        scene
    }

    pub fn start(&mut self) {
        let (stop, stopped) = oneshot::channel();
        let task = tokio::spawn(
            self.controller
                .clone()
                .run(async { stopped.await.unwrap_or_default() }),
        );
        self.running = Some(Running { stop, task });
    }

    /// As SIGTERM does.
    pub async fn stop(&mut self) {
        let running = self.running.take().unwrap();
        running.stop.send(()).unwrap();
        running.task.await.unwrap();
    }

    pub fn add_node(&self, name: &str, mut labels: Value) {
        merge(
            &mut labels,
            &json!({"nvidia.com/gpu.workload.config": "vm-passthrough", "kubevirt.io/schedulable": "true"}),
        );
        let resources = json!({"cpu": "128", "memory": "1Ti", H100: "8"});
        let status = json!({"capacity": resources, "allocatable": resources, "conditions": [{"type": "Ready", "status": "True"}]});
        self.create(
            "nodes",
            json!({"metadata": {"name": name, "labels": labels}, "status": status}),
        );
    }

    pub fn create(&self, plural: &str, object: Value) {
        self.api
            .state()
            .store
            .create(&address(plural), object)
            .unwrap();
    }

    /// Null if there is none.
    pub fn get(&self, path: &str) -> Value {
        self.api
            .state()
            .store
            .get(&address(path))
            .unwrap_or_default()
    }

    pub fn list(&self, plural: &str) -> Vec<Value> {
        self.api
            .state()
            .store
            .list(&address(plural))
            .cloned()
            .collect()
    }

    pub fn patch(&self, path: &str, patch: Value) {
        self.api
            .state()
            .store
            .patch(&address(path), &patch)
            .unwrap();
    }

    pub fn delete(&self, path: &str) {
        self.api.state().store.delete(&address(path)).unwrap();
    }

    /// Removes a Sandbox behind the controller's back, and returns it as a backup has it: without its status.
    pub fn lose(&self, name: &str) -> Value {
        let path = format!("sandboxes/{name}");
        let mut backup = self.get(&path);
        merge(&mut backup, &json!({"status": null}));
        self.patch(&path, json!({"metadata": {"finalizers": null}}));
        self.delete(&path);
        backup
    }

    /// Its owner has its name.
    pub fn ask(&self, name: &str, gpus: u32, duration: &str) {
        self.ask_for(
            name,
            json!({"owner": name, "gpus": {"count": gpus}, "lease": {"duration": duration}}),
        );
    }

    pub fn ask_for(&self, name: &str, spec: Value) {
        self.create("sandboxes", json!({"apiVersion": "glovebox.dev/v1alpha1", "kind": "Sandbox", "metadata": {"name": name}, "spec": spec}));
    }

    /// Asks, and waits until it is in `phase`.
    pub async fn have(&self, name: &str, gpus: u32, duration: &str, phase: &str) {
        self.ask(name, gpus, duration);
        self.until_phase(name, phase).await;
    }

    pub fn status(&self, name: &str) -> Value {
        self.get(&format!("sandboxes/{name}"))["status"].take()
    }

    pub fn expire(&self, name: &str) {
        self.patch(
            &format!("sandboxes/{name}/status"),
            json!({"status": {"expiresAt": Time::now() - Span(10)}}),
        );
    }

    pub async fn until(&self, what: &str, holds: impl Fn() -> bool) {
        let deadline = Instant::now() + Duration::from_secs(300);
        while !holds() {
            assert!(
                Instant::now() < deadline,
                "never happened: {what}\n{:#?}",
                self.log()
            );
            sleep(Duration::from_millis(100)).await;
        }
    }

    pub async fn until_phase(&self, name: &str, phase: &str) {
        self.until(&format!("{name} is {phase}"), || {
            self.status(name)["phase"] == phase
        })
        .await;
    }

    /// The reasons of an object's Events, oldest first.
    pub fn events(&self, name: &str) -> Vec<String> {
        let mut events = self.list("events");
        events.retain(|event| event["regarding"]["name"] == name);
        events.sort_by_key(|event| event["eventTime"].to_string());
        events
            .iter()
            .map(|event| event["reason"].as_str().unwrap().into())
            .collect()
    }

    pub fn log(&self) -> Vec<Value> {
        let text = std::fs::read_to_string(&self.log).unwrap();
        text.lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    pub fn audit(&self, name: &str, event: &str) -> Vec<Value> {
        let mut lines = self.log();
        lines.retain(|line| {
            line["audit"] == true
                && line["sandbox"] == format!("lab/{name}")
                && line["event"] == event
        });
        lines
    }

    /// `series` is without the prefix `glovebox_`.
    pub fn metric(&self, series: &str) -> f64 {
        let text = self.controller.metrics.encode();
        let value = text
            .lines()
            .find_map(|line| line.strip_prefix(&format!("glovebox_{series} ")));
        value
            .unwrap_or_else(|| panic!("no {series} in {text}"))
            .parse()
            .unwrap()
    }
}
