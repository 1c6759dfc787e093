//! A stand-in for virt-controller, virt-handler and the kubelet, after `tests/fixtures/kubevirt`.
//! The real scheduler places its pods.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use base64::prelude::*;
use serde_json::{Value, json};

use super::api::{Api, KUBEVIRT, Refusal};
use super::guest::{Extras, Guest};

const FINALIZER: &str = "kubevirt.io/virtualMachineControllerFinalize";
/// The one model that is missing from `permittedHostDevices`.
pub const NOT_PERMITTED: &str = "nvidia.com/AD104GL_L4";

/// What a test makes one VM do.
#[derive(Default)]
pub struct Script {
    /// Boots a real guest, where otherwise there are only objects.
    pub real: bool,
    pub extras: Extras,
    pub ssh_silent: bool,
    /// How many connections its sshd refuses first, as while cloud-init restarts it.
    pub refusals: u32,
    /// Its pod fails before the guest runs, for this reason.
    pub pod_fails: Option<&'static str>,
    /// It has no pod yet, as while CDI fills its root disk.
    pub importing: bool,
    /// Its pod stays Terminating.
    pub lingers: bool,
    /// Stops the guest, once.
    pub stop: Option<Stop>,
    pub guest: Option<Arc<Guest>>,
    /// What its console has printed, where there is no real guest.
    pub console: String,
    /// What its endpoint says to any question, where there is no real guest. Absent: nothing listens.
    pub report: Option<String>,
    /// The lines that such an endpoint was sent.
    pub briefings: Vec<String>,
    /// The subresources that were called, as "USER ACTION".
    pub calls: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stop {
    PowerOff,
    OutOfMemory,
}

type Preset = fn(&mut Script);

#[derive(Clone)]
pub struct KubeVirt {
    pub api: Api,
    dir: PathBuf,
    paused: Arc<AtomicBool>,
    scripts: Arc<Mutex<BTreeMap<(String, String), Script>>>,
    /// By namespace: what every new script there starts from.
    presets: Arc<Mutex<BTreeMap<String, Preset>>>,
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn is_deleted(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

fn path(plural: &str, object: &Value) -> String {
    let base = if plural == "pods" {
        "/api/v1"
    } else {
        KUBEVIRT
    };
    format!(
        "{base}/namespaces/{}/{plural}/{}",
        text(&object["metadata"]["namespace"]),
        text(&object["metadata"]["name"])
    )
}

fn child_of(owner: &Value, kind: &str, name: &str, labels: &Value) -> Value {
    let metadata = &owner["metadata"];
    let api_version = "kubevirt.io/v1";
    let owner = json!({"apiVersion": api_version, "kind": kind, "name": metadata["name"], "uid": metadata["uid"], "controller": true});
    json!({"name": name, "namespace": metadata["namespace"], "labels": labels, "ownerReferences": [owner]})
}

fn condition(kind: &str, holds: bool, reason: &str, message: &str) -> Value {
    json!({"type": kind, "status": if holds { "True" } else { "False" }, "reason": reason, "message": message})
}

impl KubeVirt {
    pub fn start(api: Api, dir: PathBuf) -> Self {
        let this = Self {
            api,
            dir,
            paused: Arc::default(),
            scripts: Arc::default(),
            presets: Arc::default(),
        };
        let looping = this.clone();
        std::thread::spawn(move || {
            while looping.dir.exists() {
                // A conflict, or an API server that is restarting, is tried again.
                if !looping.paused.load(Ordering::Relaxed)
                    && let Err(refusal @ (400 | 422, _)) = looping.reconcile()
                {
                    panic!("the KubeVirt stand-in was refused: {refusal:?}");
                }
                std::thread::sleep(Duration::from_millis(150));
            }
        });
        this
    }

    pub fn pause(&self, paused: bool) {
        self.paused.store(paused, Ordering::Relaxed);
    }

    pub fn script<T>(&self, namespace: &str, name: &str, edit: impl FnOnce(&mut Script) -> T) -> T {
        let fresh = || {
            let mut script = Script::default();
            self.presets
                .lock()
                .unwrap()
                .get(namespace)
                .inspect(|preset| preset(&mut script));
            script
        };
        edit(
            self.scripts
                .lock()
                .unwrap()
                .entry((namespace.into(), name.into()))
                .or_insert_with(fresh),
        )
    }

    /// For VMs whose names a test does not choose.
    pub fn script_all_in(&self, namespace: &str, preset: Preset) {
        self.presets
            .lock()
            .unwrap()
            .insert(namespace.into(), preset);
    }

    pub fn forget_scripts(&self, namespace: &str) {
        self.scripts
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .retain(|key, _| key.0 != namespace);
    }

    fn script_of<T>(&self, object: &Value, edit: impl FnOnce(&mut Script) -> T) -> T {
        self.script(
            text(&object["metadata"]["namespace"]),
            text(&object["metadata"]["name"]),
            edit,
        )
    }

    fn send(&self, method: &str, path: &str, body: Value) -> Result<(), Refusal> {
        self.api.request(method, path, body).map(drop)
    }

    fn create(&self, plural: &str, object: Value) -> Result<(), Refusal> {
        let own_path = path(plural, &object);
        self.send("POST", own_path.rsplit_once('/').unwrap().0, object)
    }

    /// Sets the given fields of the status, unless it has them.
    fn set_status(&self, path: &str, object: &Value, status: Value) -> Result<(), Refusal> {
        let has = |(field, value): (&String, &Value)| object["status"][field] == *value;
        if status.as_object().unwrap().iter().all(has) {
            return Ok(());
        }
        self.send(
            "PATCH",
            path,
            json!({"metadata": {"resourceVersion": object["metadata"]["resourceVersion"]}, "status": status}),
        )
    }

    fn reconcile(&self) -> Result<(), Refusal> {
        let list = |path: &str| {
            Ok::<Vec<Value>, Refusal>(
                serde_json::from_value(self.api.request("GET", path, Value::Null)?["items"].take())
                    .unwrap(),
            )
        };
        let vms = list(&format!("{KUBEVIRT}/virtualmachines"))?;
        let vmis = list(&format!("{KUBEVIRT}/virtualmachineinstances"))?;
        let pods = list("/api/v1/pods?labelSelector=kubevirt.io=virt-launcher")?;
        let mut outcomes = Vec::new();
        for vm in &vms {
            let vmi = vmis.iter().find(|vmi| path("", vmi) == path("", vm));
            outcomes.push(self.reconcile_vm(vm, vmi));
        }
        for vmi in &vmis {
            let pod = pods.iter().find(|pod| {
                pod["metadata"]["labels"]["kubevirt.io/created-by"] == vmi["metadata"]["uid"]
            });
            outcomes.push(self.reconcile_vmi(vmi, pod));
        }
        outcomes.into_iter().collect()
    }

    fn reconcile_vm(&self, vm: &Value, vmi: Option<&Value>) -> Result<(), Refusal> {
        let own_path = path("virtualmachines", vm);
        let status_path = path("virtualmachines", vm) + "/status";
        let asked_to_start = vm["status"]["stateChangeRequests"].is_array();
        match vmi {
            None if is_deleted(vm) => {
                return self.send(
                    "PATCH",
                    &own_path,
                    json!({"metadata": {"finalizers": null}}),
                );
            }
            _ if vm["metadata"]["finalizers"].is_null() => {
                return self.send(
                    "PATCH",
                    &own_path,
                    json!({"metadata": {"finalizers": [FINALIZER]}}),
                );
            }
            Some(vmi)
                if !is_deleted(vmi) && (is_deleted(vm) || asked_to_start && is_finished(vmi)) =>
            {
                return self.send("DELETE", &path("virtualmachineinstances", vmi), Value::Null);
            }
            Some(vmi) if asked_to_start && !is_deleted(vmi) => {
                return self.set_status(&status_path, vm, json!({"stateChangeRequests": null}));
            }
            None if asked_to_start => {
                let template = &vm["spec"]["template"];
                let mut metadata = child_of(
                    vm,
                    "VirtualMachine",
                    text(&vm["metadata"]["name"]),
                    &template["metadata"]["labels"],
                );
                metadata["finalizers"] = json!([FINALIZER]);
                metadata["annotations"] = template["metadata"]["annotations"].clone();
                let vmi = json!({"apiVersion": "kubevirt.io/v1", "kind": "VirtualMachineInstance", "metadata": metadata, "spec": template["spec"]});
                return self.create("virtualmachineinstances", vmi);
            }
            _ => {}
        }
        let printable = match vmi {
            _ if is_deleted(vm) => "Terminating",
            Some(vmi) if vmi["status"]["phase"] == "Running" => "Running",
            Some(_) if self.script_of(vm, |script| script.importing) => "Provisioning",
            Some(vmi) if !is_finished(vmi) => "Starting",
            _ => "Stopped",
        };
        let none = json!([condition(
            "Ready",
            false,
            "VMINotExists",
            "VMI does not exist"
        )]);
        let conditions = vmi.map_or(&none, |vmi| &vmi["status"]["conditions"]);
        self.set_status(
            &status_path,
            vm,
            json!({"printableStatus": printable, "conditions": conditions}),
        )
    }

    fn reconcile_vmi(&self, vmi: &Value, pod: Option<&Value>) -> Result<(), Refusal> {
        let own_path = path("virtualmachineinstances", vmi);
        let set = |phase: &str, conditions: Value| {
            self.set_status(
                &own_path,
                vmi,
                json!({"phase": phase, "conditions": conditions}),
            )
        };
        let terminating = json!([condition(
            "Ready",
            false,
            "PodTerminating",
            "virt-launcher pod is terminating"
        )]);
        let not_running = condition(
            "Ready",
            false,
            "GuestNotRunning",
            "Guest VM is not reported as running",
        );
        let Some(pod) = pod else {
            return if is_deleted(vmi) {
                self.send(
                    "PATCH",
                    &own_path,
                    json!({"metadata": {"finalizers": null}}),
                )
            } else if vmi["spec"]["domain"]["devices"]["gpus"][0]["deviceName"] == NOT_PERMITTED {
                let why = format!(
                    "failed to render launch manifest: GPU {NOT_PERMITTED} is not permitted in permittedHostDevices configuration"
                );
                set(
                    "Pending",
                    json!([
                        not_running,
                        condition("Synchronized", false, "FailedCreate", &why)
                    ]),
                )
            } else if self.script_of(vmi, |script| script.importing) {
                set("Pending", json!([not_running]))
            } else if matches!(text(&vmi["status"]["phase"]), "" | "Pending") {
                match self.create("pods", launcher(vmi)) {
                    // KubeVirt passes on the refusal, and tries again for ever.
                    Err((403 | 422, why)) => {
                        let why = format!("failed to create virtual machine pod: {why}");
                        set(
                            "Pending",
                            json!([
                                not_running,
                                condition("Synchronized", false, "FailedCreate", &why)
                            ]),
                        )
                    }
                    created => created.and_then(|()| set("Scheduling", json!([not_running]))),
                }
            } else {
                set("Failed", terminating)
            };
        };
        let pod_path = path("pods", pod);
        if is_deleted(vmi) || is_deleted(pod) {
            let grace = if is_deleted(pod) && !self.script_of(vmi, |script| script.lingers) {
                0
            } else {
                60
            };
            if grace == 0 {
                self.script_of(vmi, |script| script.guest = None);
            }
            return self.send("DELETE", &pod_path, json!({"gracePeriodSeconds": grace}));
        }
        if is_finished(vmi) || pod["spec"]["nodeName"].is_null() {
            return Ok(());
        }
        if let Some(reason) = self.script_of(vmi, |script| script.pod_fails) {
            self.send(
                "PATCH",
                &(pod_path + "/status"),
                json!({"status": {"phase": "Failed", "reason": reason, "message": "it failed"}}),
            )?;
            return set("Failed", terminating);
        }
        if vmi["status"]["phase"] != "Running" {
            return self.run(vmi, pod);
        }
        let has_powered_off = self.script_of(vmi, |script| {
            script.guest.as_ref().is_some_and(|guest| guest.is_off())
        });
        if let Some(stop) = self
            .script_of(vmi, |script| script.stop)
            .or(has_powered_off.then_some(Stop::PowerOff))
        {
            let (phase, reason) = if stop == Stop::PowerOff {
                ("Succeeded", "Completed")
            } else {
                ("Failed", "OOMKilled")
            };
            let state = json!({"terminated": {"reason": reason, "exitCode": 137}});
            let container = json!({"name": "compute", "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": state});
            self.send(
                "PATCH",
                &(pod_path + "/status"),
                json!({"status": {"phase": phase, "containerStatuses": [container]}}),
            )?;
            set(phase, terminating)?;
            self.script_of(vmi, |script| (script.stop, script.guest) = (None, None));
            return Ok(());
        }
        // Without a readiness probe, KubeVirt calls a VM Ready whether or not it has booted.
        let answers = self.script_of(vmi, |script| {
            !script.ssh_silent && script.guest.as_ref().is_none_or(|guest| guest.is_up())
        });
        set(
            "Running",
            json!([condition(
                "Ready",
                answers || vmi["spec"]["readinessProbe"].is_null(),
                "",
                ""
            )]),
        )
    }

    fn run(&self, vmi: &Value, pod: &Value) -> Result<(), Refusal> {
        let secret = text(&vmi["spec"]["volumes"][1]["cloudInitNoCloud"]["secretRef"]["name"]);
        let secret = self.api.request(
            "GET",
            &format!(
                "/api/v1/namespaces/{}/secrets/{secret}",
                text(&vmi["metadata"]["namespace"])
            ),
            Value::Null,
        )?;
        if self.script_of(vmi, |script| script.real && script.guest.is_none()) {
            let user_data = BASE64_STANDARD
                .decode(text(&secret["data"]["userdata"]))
                .unwrap();
            let mac = text(&vmi["spec"]["domain"]["devices"]["interfaces"][0]["macAddress"]);
            let guest = Guest::boot(
                &self.dir.join(&text(&vmi["metadata"]["uid"])[..8]),
                &user_data,
                mac,
                &self.script_of(vmi, |script| script.extras.clone()),
            );
            self.script_of(vmi, |script| script.guest = Some(guest.into()));
        }
        self.send(
            "PATCH",
            &(path("pods", pod) + "/status"),
            json!({"status": {"phase": "Running"}}),
        )?;
        let status = json!({
            "phase": "Running",
            "nodeName": pod["spec"]["nodeName"],
            "interfaces": [{"name": "default", "ipAddress": "127.0.0.1"}],
            "phaseTransitionTimestamps": [{"phase": "Running"}],
        });
        self.set_status(&path("virtualmachineinstances", vmi), vmi, status)
    }
}

pub fn is_finished(vmi: &Value) -> bool {
    matches!(text(&vmi["status"]["phase"]), "Succeeded" | "Failed")
}

/// With the requests and selectors that KubeVirt gives it, so that the scheduler checks our arithmetic.
fn launcher(vmi: &Value) -> Value {
    let uid = text(&vmi["metadata"]["uid"]);
    let domain = &vmi["spec"]["domain"];
    let spec = &vmi["spec"];
    let in_mebibytes = |memory: &Value| {
        let memory = text(memory);
        memory[..memory.len() - 2].parse::<i64>().unwrap()
            * if memory.ends_with("Gi") { 1024 } else { 1 }
    };
    let mebibytes = in_mebibytes(&domain["resources"]["requests"]["memory"]);
    let gpus = domain["devices"]["gpus"]
        .as_array()
        .cloned()
        .unwrap_or_default();
    let overhead = 228
        + 8 * domain["cpu"]["cores"].as_i64().unwrap()
        + mebibytes / 512
        + if gpus.is_empty() { 0 } else { 1024 };
    let mut resources = json!({"requests": {"cpu": domain["resources"]["requests"]["cpu"], "memory": format!("{}Mi", mebibytes + overhead)}});
    resources["limits"] = domain["resources"]["limits"].clone();
    if let Some(limit) = resources["limits"].get_mut("memory") {
        *limit = json!(format!("{}Mi", in_mebibytes(limit) + overhead));
    }
    if spec["resourceClaims"].is_array() {
        resources["claims"] = gpus
            .iter()
            .map(|gpu| json!({"name": gpu["claimName"], "request": gpu["requestName"]}))
            .collect();
    } else if let Some(gpu) = gpus.first() {
        resources["limits"][text(&gpu["deviceName"])] = json!(gpus.len().to_string());
    }
    let mut labels = vmi["metadata"]["labels"].clone();
    let mut selector = spec["nodeSelector"].clone();
    labels["kubevirt.io"] = json!("virt-launcher");
    labels["kubevirt.io/created-by"] = json!(uid);
    selector["kubevirt.io/schedulable"] = json!("true");
    let sidecar = json!({"name": "guest-console-log", "image": "launcher", "restartPolicy": "Always", "resources": {"requests": {"cpu": "5m", "memory": "35M"}, "limits": {"cpu": "15m", "memory": "60M"}}});
    let name = format!("virt-launcher-{}-{uid:.5}", text(&vmi["metadata"]["name"]));
    let mut metadata = child_of(vmi, "VirtualMachineInstance", &name, &labels);
    metadata["annotations"] = vmi["metadata"]["annotations"].clone();
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": {
            "nodeSelector": selector,
            "resourceClaims": spec["resourceClaims"],
            "tolerations": spec["tolerations"],
            "restartPolicy": "Never",
            "automountServiceAccountToken": false,
            "initContainers": [sidecar],
            "volumes": spec["volumes"].as_array().unwrap().iter().filter(|volume| volume["persistentVolumeClaim"].is_object()).collect::<Vec<_>>(),
            "containers": [{"name": "compute", "image": "launcher", "resources": resources}],
        },
    })
}
