//! From KubeVirt's objects to a plain account of a guest. Several dead ends read as `Starting` there.

use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use kube::api::DynamicObject;
use serde_json::Value;

use super::launcher_log;
use crate::api::Booking;
use crate::gpu::model::{Resource, classify};
use crate::k8s::pod_state::{self, is_turned_away};
use crate::model::GuestState::{self, Failed, NodeFault, Off, Pending};

pub const STARTING: &str = "KubeVirt is starting the VM";
/// Reasons of a DataVolume's conditions that are false with nothing wrong.
const ORDINARY_IMPORT_STAGES: [&str; 3] = ["NotFound", "Pending", "Completed"];

pub struct Objects {
    pub vm: DynamicObject,
    pub vmi: Option<DynamicObject>,
    pub pod: Option<Pod>,
    pub data_volume: Option<DynamicObject>,
    /// The pod's latest warning Event: the only trace of a volume that will not mount.
    pub pod_warning: Option<String>,
    /// What holds up its root disk or its workspace.
    pub volume_trouble: Option<String>,
}

fn status<'a>(object: Option<&'a DynamicObject>, field: &str) -> &'a Value {
    object.map_or(&Value::Null, |object| &object.data["status"][field])
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The reason and message of a condition that has the given status.
fn condition<'a>(
    object: Option<&'a DynamicObject>,
    kind: &str,
    is: &str,
) -> Option<(&'a str, &'a str)> {
    let found = items(status(object, "conditions"))
        .find(|found| found["type"] == kind && found["status"] == is)?;
    Some((text(&found["reason"]), text(&found["message"])))
}

impl Objects {
    fn phase(&self) -> &str {
        text(status(self.vmi.as_ref(), "phase"))
    }

    fn vm_status(&self, field: &str) -> &Value {
        status(Some(&self.vm), field)
    }

    fn has_pending_request(&self) -> bool {
        items(self.vm_status("stateChangeRequests"))
            .next()
            .is_some()
    }

    pub fn hypervisor_ran(&self) -> bool {
        matches!(self.phase(), "Running" | "Succeeded")
            || items(status(self.vmi.as_ref(), "phaseTransitionTimestamps"))
                .any(|step| step["phase"] == "Running")
    }

    pub fn was_never_asked_to_start(&self) -> bool {
        self.vmi.is_none()
            && self.vm.metadata.deletion_timestamp.is_none()
            && !self.has_pending_request()
            && self.dead_end(&Booking::default()).is_none()
    }

    pub fn state(&self, booking: &Booking) -> GuestState {
        let vmi = self.vmi.as_ref();
        let stopping = vmi.is_some_and(|vmi| vmi.metadata.deletion_timestamp.is_some());
        match self.phase() {
            _ if self.vm.metadata.deletion_timestamp.is_some() => {
                Pending("somebody deleted the VM".into())
            }
            _ if stopping && self.has_pending_request() => Pending("the VM is restarting".into()),
            "Running" => match condition(vmi, "Ready", "False") {
                Some(("PodTerminating", _)) => Off(self
                    .pod_failure()
                    .unwrap_or("the VM's pod was evicted or deleted".into())),
                _ if condition(vmi, "Paused", "True").is_some() => {
                    Pending("the VM is paused".into())
                }
                _ if condition(vmi, "Ready", "True").is_some() || self.passes_its_probe() => {
                    GuestState::Ready
                }
                _ => GuestState::Silent,
            },
            "Succeeded" => Off("the guest has powered off".into()),
            "Failed" if self.hypervisor_ran() => {
                Off(self.pod_failure().unwrap_or("the VM has crashed".into()))
            }
            _ if self.pod.as_ref().is_some_and(is_turned_away) => {
                NodeFault(self.pod_failure().unwrap_or_default())
            }
            _ if let Some((_, message)) = condition(vmi, "Synchronized", "False")
                .filter(|(_, message)| message.contains("vfio 0000:")) =>
            {
                NodeFault(format!("the node cannot pass the GPU through: {message}"))
            }
            _ => self
                .dead_end(booking)
                .map(Failed)
                .or_else(|| self.delay().map(Pending))
                .unwrap_or_else(|| {
                    if vmi.is_none() && !self.has_pending_request() {
                        Off("the VM is stopped".into())
                    } else {
                        Pending(STARTING.into())
                    }
                }),
        }
    }

    /// The pod as a whole is never Ready once a containerDisk's helper has exited. KubeVirt 1.9.0 makes it
    /// exit when a guest's memory takes over 20 seconds to pin, though the guest then boots.
    fn passes_its_probe(&self) -> bool {
        self.containers()
            .any(|container| container.name == "compute" && container.ready)
    }

    /// What no amount of waiting will mend.
    fn dead_end(&self, booking: &Booking) -> Option<String> {
        // KubeVirt also reports here what it will try again, such as a webhook that timed out.
        if let Some((_, message)) = condition(Some(&self.vm), "Failure", "True")
            && is_refusal(message)
        {
            return Some(format!("KubeVirt refused the VM: {message}"));
        }
        if self.phase() == "Failed"
            || !self.vm_status("startFailure").is_null() && self.vmi.is_none()
        {
            let cause = self
                .launcher_error()
                .unwrap_or("the node's virt-handler log says why".into());
            return Some(
                self.pod_failure()
                    .unwrap_or(format!("the VM's pod failed before the guest ran: {cause}")),
            );
        }
        match condition(Some(&self.vm), "Synchronized", "False") {
            Some((_, message)) if message.contains("permittedHostDevices") => {
                return Some(not_permitted(booking));
            }
            Some((_, message)) if message.contains("violates PodSecurity") => {
                return Some(format!(
                    "Pod Security refuses the VM's pod; an administrator must set the namespace to baseline, or give KubeVirt a seccomp profile: {message}"
                ));
            }
            Some(("FailedCreate", message)) if is_refusal(message) => {
                return Some(format!("the VM's pod was refused: {message}"));
            }
            _ => {}
        }
        let waiting = |container: &ContainerStatus| container.state.clone()?.waiting?.reason;
        if self
            .containers()
            .filter_map(waiting)
            .any(|reason| reason == "InvalidImageName")
        {
            return Some(format!("{} is not a valid image reference", booking.image));
        }
        self.lost_its_image_volume().then(|| {
            "the cluster dropped the VM's root disk, since KubeVirt uses image volumes and Kubernetes has them off; \
             an administrator must add ImageVolume to developerConfiguration.disabledFeatureGates in the KubeVirt resource"
                .into()
        })
    }

    /// What holds it up, and may pass.
    fn delay(&self) -> Option<String> {
        let vm = Some(&self.vm);
        let synchronized = condition(vm, "Synchronized", "False")
            .or(condition(vm, "Failure", "True"))
            .map(|(reason, message)| match reason {
                "ErrImagePull" | "ImagePullBackOff" => {
                    format!("the image cannot be pulled: {message}")
                }
                "FailedPvcNotFound" => format!("a volume is missing: {message}"),
                _ if message.contains("exceeded quota") => {
                    format!("the namespace's quota is used up: {message}")
                }
                _ => format!("KubeVirt cannot start the VM: {message}"),
            });
        let unscheduled = self.pod.as_ref().and_then(pod_state::why_unscheduled);
        let unscheduled =
            unscheduled.map(|verdict| format!("the VM's pod cannot be scheduled: {verdict}"));
        let warning = self
            .pod_warning
            .as_ref()
            .map(|warning| format!("the VM's pod cannot start: {warning}"));
        self.volume_trouble
            .clone()
            .or(synchronized)
            .or(unscheduled)
            .or_else(|| self.import())
            .or(warning)
    }

    fn import(&self) -> Option<String> {
        let volume = self.data_volume.as_ref();
        let unmet = |kind| condition(volume, kind, "False").or(condition(volume, kind, "Unknown"));
        let trouble = ["Running", "Bound"].into_iter().filter_map(unmet);
        let trouble = trouble.filter(|(reason, _)| !ORDINARY_IMPORT_STAGES.contains(reason));
        let mut details = trouble
            .map(|(_, message)| message)
            .chain([text(status(volume, "progress"))]);
        let detail = details.find(|detail| !["", "N/A"].contains(detail));
        let doing = match text(self.vm_status("printableStatus")) {
            "DataVolumeError" => "the image cannot be imported into the root disk",
            "Provisioning" => "importing the image into the root disk",
            "WaitingForVolumeBinding" => "waiting for the root disk's volume",
            _ => return None,
        };
        Some(detail.map_or(doing.into(), |detail| format!("{doing}: {detail}")))
    }

    fn containers(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.pod.iter().flat_map(pod_state::containers)
    }

    fn launcher_error(&self) -> Option<String> {
        let last_words = |container: &ContainerStatus| container.state.clone()?.terminated?.message;
        let in_the_log = self
            .containers()
            .filter_map(last_words)
            .find_map(|log| launcher_log::last_error(&log));
        condition(self.vmi.as_ref(), "Synchronized", "False")
            .map(|(_, message)| message.into())
            .or(in_the_log)
    }

    fn pod_failure(&self) -> Option<String> {
        let ended = |container: &ContainerStatus| container.state.clone()?.terminated?.reason;
        if self
            .containers()
            .filter_map(ended)
            .any(|reason| reason == "OOMKilled")
        {
            return Some(
                "the VM's pod was killed for lack of memory; an administrator can raise KubeVirt's additionalGuestMemoryOverheadRatio".into(),
            );
        }
        let status = self.pod.as_ref()?.status.as_ref()?;
        Some(format!(
            "the node stopped the VM's pod ({}): {}",
            status.reason.as_ref()?,
            status.message.as_ref()?
        ))
    }

    /// A containerDisk reaches the pod by a shared directory or by an image volume. Here it has neither.
    fn lost_its_image_volume(&self) -> bool {
        let has_container_disk = items(&self.vm.data["spec"]["template"]["spec"]["volumes"])
            .any(|volume| volume.get("containerDisk").is_some());
        let Some(pod) = self.pod.as_ref().and_then(|pod| pod.spec.as_ref()) else {
            return false;
        };
        let mut disk_containers = pod
            .init_containers
            .iter()
            .flatten()
            .filter(|container| container.name == "volumeroot");
        has_container_disk
            && disk_containers.next().is_some()
            && !pod
                .volumes
                .iter()
                .flatten()
                .any(|volume| volume.image.is_some() || volume.name == "container-disks")
    }
}

/// Whether the API server's words are of a rule, a policy or a LimitRange, as against a quota that may clear.
fn is_refusal(message: &str) -> bool {
    let marks = [
        " is invalid: ",
        "denied the request",
        "denied request",
        "usage per ",
        "to request ratio per ",
    ];
    marks.iter().any(|mark| message.contains(mark))
}

fn not_permitted(booking: &Booking) -> String {
    let id = match classify(&booking.resource, &[]) {
        Resource::Gpu(gpus) => gpus.pci_ids.into_iter().next(),
        Resource::Unidentified(id) => Some(id.to_string()),
        Resource::Other => None,
    };
    format!(
        "KubeVirt may not pass this GPU through; an administrator must add \
         {{pciVendorSelector: \"{}\", resourceName: {}, externalResourceProvider: true}} \
         to spec.configuration.permittedHostDevices.pciHostDevices in the KubeVirt resource",
        id.as_deref().unwrap_or("vendor:device").to_uppercase(),
        booking.resource
    )
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    /// What KubeVirt v1.9.0 reported in this situation.
    fn observed(name: &str) -> Objects {
        let path = format!(
            "{}/tests/fixtures/kubevirt/{name}.json",
            env!("CARGO_MANIFEST_DIR")
        );
        let all: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        Objects {
            vm: from_value(all["vm"].clone()).unwrap(),
            vmi: from_value(all["vmi"].clone()).unwrap(),
            pod: from_value(all["pod"].clone()).unwrap(),
            data_volume: None,
            pod_warning: None,
            volume_trouble: None,
        }
    }

    fn told(objects: &Objects) -> String {
        let booking = Booking {
            resource: "nvidia.com/GH100_H100_SXM5_80GB".into(),
            ..Booking::default()
        };
        format!("{:?}", objects.state(&booking))
    }

    fn with_container(name: &str, state: Value) -> Objects {
        let mut objects = observed(name);
        let container = json!({"name": "compute", "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": state});
        objects
            .pod
            .as_mut()
            .unwrap()
            .status
            .as_mut()
            .unwrap()
            .container_statuses = Some(vec![from_value(container).unwrap()]);
        objects
    }

    #[test]
    fn every_observed_state_has_a_plain_cause() {
        for (name, expected) in [
            ("running", "Ready"),
            ("restart-required", "Ready"),
            ("scheduling", "Pending(\"KubeVirt is starting"),
            ("scheduled", "Pending(\"KubeVirt is starting"),
            ("variant-containerdisk", "Pending(\"KubeVirt is starting"),
            ("restarting", "Pending(\"the VM is restarting"),
            ("delete-1-requested", "Pending(\"somebody deleted"),
            ("halted", "Off(\"the VM is stopped"),
            ("manual-guest-succeeded", "Off(\"the guest has powered off"),
            ("manual-guest-failed", "Off(\"the VM has crashed"),
            (
                "unschedulable-no-gpu",
                "Pending(\"the VM's pod cannot be scheduled: 0/2 nodes are available: 1 Insufficient",
            ),
            (
                "restart-lost-gpu",
                "Pending(\"the VM's pod cannot be scheduled",
            ),
            (
                "pvc-unbound",
                "Pending(\"the VM's pod cannot be scheduled: 0/2 nodes are available: pod has unbound",
            ),
            ("pvc-missing", "Pending(\"a volume is missing: PVC lab/nope"),
            (
                "quota-exceeded",
                "Pending(\"the namespace's quota is used up",
            ),
            ("errimagepull", "Pending(\"the image cannot be pulled"),
            ("imagepullbackoff", "Pending(\"the image cannot be pulled"),
            ("datavolume-importing", "Pending(\"importing the image"),
            (
                "datavolume-failed",
                "Pending(\"the image cannot be imported",
            ),
            (
                "gpu-not-permitted",
                "Failed(\"KubeVirt may not pass this GPU through; an administrator must add {pciVendorSelector: \\\"10DE:2330",
            ),
            ("podsecurity-restricted", "Failed(\"Pod Security refuses"),
            (
                "vmi-rejected-no-memory",
                "Failed(\"KubeVirt refused the VM: Failure while starting VMI",
            ),
            (
                "pod-failed-before-running",
                "Failed(\"the VM's pod failed before the guest ran",
            ),
            (
                "variant-containerdisk-imagevolume-gate-on",
                "Failed(\"the cluster dropped the VM's root disk",
            ),
        ] {
            let told = told(&observed(name));
            assert!(told.starts_with(expected), "{name}: {told}");
        }
    }

    #[test]
    fn causes_that_only_the_pod_shows_are_found() {
        let unmounted = Objects {
            pod_warning: Some("secret not found".into()),
            ..observed("secret-missing")
        };
        assert_eq!(
            told(&unmounted),
            "Pending(\"the VM's pod cannot start: secret not found\")"
        );
        let misnamed = with_container(
            "scheduling",
            json!({"waiting": {"reason": "InvalidImageName"}}),
        );
        assert!(told(&misnamed).contains("not a valid image reference"));
        let mut crashed = with_container(
            "scheduling",
            json!({"terminated": {"exitCode": 2, "message": "panic: no libvirt"}}),
        );
        crashed.vmi.as_mut().unwrap().data["status"]["phase"] = json!("Failed");
        assert_eq!(
            told(&crashed),
            "Failed(\"the VM's pod failed before the guest ran: no libvirt\")"
        );
        let starved = with_container(
            "manual-guest-failed",
            json!({"terminated": {"reason": "OOMKilled", "exitCode": 137}}),
        );
        assert!(told(&starved).starts_with("Off(\"the VM's pod was killed for lack of memory"));
    }

    #[test]
    fn a_guest_that_answers_is_ready_though_its_disks_helper_has_exited() {
        let mut objects = with_container("running", json!({"running": {}}));
        let unready = json!([{"type": "Ready", "status": "False", "reason": "ContainersNotReady"}]);
        objects.vmi.as_mut().unwrap().data["status"]["conditions"] = unready;
        assert_eq!(told(&objects), "Silent");
        objects
            .pod
            .as_mut()
            .unwrap()
            .status
            .as_mut()
            .unwrap()
            .container_statuses
            .as_mut()
            .unwrap()[0]
            .ready = true;
        assert_eq!(told(&objects), "Ready");
    }

    #[test]
    fn a_failure_that_kubevirt_will_retry_is_waited_out() {
        let mut objects = observed("vmi-rejected-no-memory");
        objects.vm.data["status"]["conditions"][1]["message"] =
            json!("failed calling webhook: timeout");
        assert_eq!(
            told(&objects),
            "Pending(\"KubeVirt cannot start the VM: failed calling webhook: timeout\")"
        );
    }

    #[test]
    fn only_a_vm_that_nobody_has_started_is_started() {
        assert!(observed("manual-never-started").was_never_asked_to_start());
        for name in [
            "scheduling",
            "manual-guest-failed",
            "pod-failed-before-running",
            "vmi-rejected-no-memory",
        ] {
            assert!(!observed(name).was_never_asked_to_start(), "{name}");
        }
    }
}
