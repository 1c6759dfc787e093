//! From KubeVirt's objects to a plain account of a guest. Several dead ends read as `Starting` there.

use k8s_openapi::api::core::v1::{ContainerStatus, Event, Pod};

use super::launcher_log;
use super::objects::Condition;
use super::objects::data_volume::DataVolume;
use super::objects::instance::{Instance, Phase};
use super::objects::vm::{PrintableStatus, VirtualMachine};
use crate::api::{Booking, Span, Time};
use crate::gpu::model::{Resource, classify};
use crate::k8s::pod_state::{self, is_turned_away};
use crate::model::GuestState::{self, Failed, NodeFault, Off, Pending};

pub const STARTING: &str = "KubeVirt is starting the VM";
/// Reasons of a DataVolume's conditions that are false with nothing wrong.
const ORDINARY_IMPORT_STAGES: [&str; 3] = ["NotFound", "Pending", "Completed"];
const PREPARATION_PATIENCE: Span = Span::minutes(5);
// From the kubelet's warnings.
const NOT_PREPARED: &str = "prepare dynamic resources";
const NO_DRA_DRIVER: &str = "is not registered";

pub struct Objects {
    pub vm: VirtualMachine,
    pub vmi: Option<Instance>,
    pub pod: Option<Pod>,
    pub data_volume: Option<DataVolume>,
    /// The pod's latest warning Event: the only trace of a volume that will not mount.
    pub pod_warning: Option<Event>,
    /// What holds up its root disk or its workspace.
    pub volume_trouble: Option<String>,
}

impl Objects {
    fn phase(&self) -> Option<Phase> {
        self.vmi.as_ref().map(|vmi| vmi.status.phase)
    }

    fn vm_condition(&self, kind: &str, status: &str) -> Option<&Condition> {
        self.vm.status.conditions.find(kind, status)
    }

    fn vmi_condition(&self, kind: &str, status: &str) -> Option<&Condition> {
        self.vmi.as_ref()?.status.conditions.find(kind, status)
    }

    fn has_pending_request(&self) -> bool {
        !self.vm.status.state_change_requests.is_empty()
    }

    pub fn hypervisor_ran(&self) -> bool {
        let mut steps = self
            .vmi
            .iter()
            .flat_map(|vmi| &vmi.status.phase_transition_timestamps);
        matches!(self.phase(), Some(Phase::Running | Phase::Succeeded))
            || steps.any(|step| step.phase == Phase::Running)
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
            Some(Phase::Running) => match self.vmi_condition("Ready", "False") {
                Some(Condition { reason, .. }) if reason == "PodTerminating" => Off(self
                    .pod_failure()
                    .unwrap_or("the VM's pod was evicted or deleted".into())),
                _ if self.vmi_condition("Paused", "True").is_some() => {
                    Pending("the VM is paused".into())
                }
                _ if self.vmi_condition("Ready", "True").is_some() || self.passes_its_probe() => {
                    GuestState::Ready
                }
                _ => GuestState::Silent,
            },
            Some(Phase::Succeeded) => Off("the guest has powered off".into()),
            Some(Phase::Failed) if self.hypervisor_ran() => {
                Off(self.pod_failure().unwrap_or("the VM has crashed".into()))
            }
            _ if self.pod.as_ref().is_some_and(is_turned_away) => {
                NodeFault(self.pod_failure().unwrap_or_default())
            }
            _ if let Some(why) = self.unprepared_cards() => NodeFault(why),
            _ if let Some(Condition { message, .. }) =
                self.vmi_condition("Synchronized", "False")
                && message.contains("vfio 0000:") =>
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
        if let Some(Condition { message, .. }) = self.vm_condition("Failure", "True")
            && is_refusal(message)
        {
            return Some(format!("KubeVirt refused the VM: {message}"));
        }
        if self.phase() == Some(Phase::Failed)
            || self.vm.status.start_failure.is_some() && self.vmi.is_none()
        {
            let cause = self
                .launcher_error()
                .unwrap_or("the node's virt-handler log says why".into());
            return Some(
                self.pod_failure()
                    .unwrap_or(format!("the VM's pod failed before the guest ran: {cause}")),
            );
        }
        match self.vm_condition("Synchronized", "False") {
            Some(Condition { message, .. }) if message.contains("permittedHostDevices") => {
                return Some(not_permitted(booking));
            }
            Some(Condition { message, .. }) if message.contains("violates PodSecurity") => {
                return Some(format!(
                    "Pod Security refuses the VM's pod; an administrator must set the namespace to baseline, or give KubeVirt a seccomp profile: {message}"
                ));
            }
            Some(Condition {
                reason, message, ..
            }) if reason == "FailedCreate" && is_refusal(message) => {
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

    /// The kubelet tries for ever to prepare a card that some process of the host holds.
    fn unprepared_cards(&self) -> Option<String> {
        let event = self.pod_warning.as_ref()?;
        let why = event.message.as_ref()?;
        let first = Time::from(event.first_timestamp.as_ref()?.0);
        let last = Time::from(event.last_timestamp.as_ref()?.0);
        let is_stuck = why.contains(NOT_PREPARED)
            && !why.contains(NO_DRA_DRIVER)
            && last - first >= PREPARATION_PATIENCE
            && self.phase() == Some(Phase::Other);
        is_stuck
            .then(|| format!("its cards could not be prepared in {PREPARATION_PATIENCE}: {why}"))
    }

    /// What holds it up, and may pass.
    fn delay(&self) -> Option<String> {
        let synchronized = self
            .vm_condition("Synchronized", "False")
            .or(self.vm_condition("Failure", "True"))
            .map(
                |Condition {
                     reason, message, ..
                 }| match reason.as_str() {
                    "ErrImagePull" | "ImagePullBackOff" => {
                        format!("the image cannot be pulled: {message}")
                    }
                    "FailedPvcNotFound" => format!("a volume is missing: {message}"),
                    _ if message.contains("exceeded quota") => {
                        format!("the namespace's quota is used up: {message}")
                    }
                    _ => format!("KubeVirt cannot start the VM: {message}"),
                },
            );
        let unscheduled = self.pod.as_ref().and_then(pod_state::why_unscheduled);
        let unscheduled =
            unscheduled.map(|verdict| format!("the VM's pod cannot be scheduled: {verdict}"));
        let warning = self
            .pod_warning
            .as_ref()
            .and_then(|event| event.message.as_ref())
            .map(|warning| format!("the VM's pod cannot start: {warning}"));
        self.volume_trouble
            .clone()
            .or(synchronized)
            .or(unscheduled)
            .or_else(|| self.import())
            .or(warning)
    }

    fn import(&self) -> Option<String> {
        let detail = self.data_volume.as_ref().and_then(import_detail);
        let doing = match self.vm.status.printable_status {
            PrintableStatus::DataVolumeError => "the image cannot be imported into the root disk",
            PrintableStatus::Provisioning => "importing the image into the root disk",
            PrintableStatus::WaitingForVolumeBinding => "waiting for a volume to be bound",
            PrintableStatus::Other => return None,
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
        self.vmi_condition("Synchronized", "False")
            .map(|condition| condition.message.clone())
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
        let Some(pod) = self.pod.as_ref().and_then(|pod| pod.spec.as_ref()) else {
            return false;
        };
        let mut disk_containers = pod
            .init_containers
            .iter()
            .flatten()
            .filter(|container| container.name == "volumeroot");
        self.vm.spec.template.spec.has_container_disk()
            && disk_containers.next().is_some()
            && !pod
                .volumes
                .iter()
                .flatten()
                .any(|volume| volume.image.is_some() || volume.name == "container-disks")
    }
}

/// What is wrong with an import, or else how far it is.
fn import_detail(volume: &DataVolume) -> Option<&str> {
    let conditions = &volume.status.conditions;
    let unmet = |kind| {
        conditions
            .find(kind, "False")
            .or(conditions.find(kind, "Unknown"))
    };
    ["Running", "Bound"]
        .into_iter()
        .filter_map(unmet)
        .filter(|condition| !ORDINARY_IMPORT_STAGES.contains(&condition.reason.as_str()))
        .map(|condition| condition.message.as_str())
        .chain([volume.status.progress.as_str()])
        .find(|detail| !["", "N/A"].contains(detail))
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
