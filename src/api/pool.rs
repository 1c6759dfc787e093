//! What an administrator offers.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Toleration;
use k8s_openapi::api::networking::v1::NetworkPolicyEgressRule;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Catalog, DNS_LABEL, DNS_NAME, Driver, Enforcement, IdleRule, Limits, NetworkStatus,
    OCI_REFERENCE, PoolStatus, Size, Span, UsageTerms, VgpuTerms,
};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum RuntimeKind {
    #[default]
    KubeVirt,
    Kata,
    Qemu,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Allocation {
    #[default]
    DevicePlugin,
    #[serde(rename = "DRA")]
    Dra,
}

/// A set of nodes, and the terms on which their GPUs are leased. Every field has a default.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "glovebox.dev",
    version = "v1alpha1",
    kind = "SandboxPool",
    doc = "A set of nodes, and the terms on which their GPUs are leased.",
    status = "PoolStatus",
    derive = "PartialEq",
    printcolumn = r#"{"name":"Runtime","type":"string","jsonPath":".spec.runtime"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type=='Ready')].status"}"#,
    printcolumn = r#"{"name":"Message","type":"string","jsonPath":".status.conditions[?(@.type=='Ready')].message"}"#
)]
#[serde(rename_all = "camelCase", default)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.runtime == 'KubeVirt' || self.allocation != 'DRA' && !self.vgpu.enabled",
    "message": "DRA and vGPU take the runtime KubeVirt",
}, {
    "rule": "self.allocation != 'DRA' || !self.vgpu.enabled",
    "message": "slices come from a device plugin, so they need another pool than one with DRA",
}]))]
pub struct PoolSpec {
    /// What runs the guests. `Qemu` is for the one-machine plane.
    pub runtime: RuntimeKind,
    /// The namespaces whose sandboxes it serves.
    #[schemars(length(min = 1, max = 256), inner(length(max = 63), regex(pattern = DNS_LABEL)))]
    pub namespaces: Vec<String>,
    /// Narrows the nodes: those in the GPU Operator's `vm-passthrough` mode, or those that `vgpu` or `allocation` call for.
    pub node_selector: BTreeMap<String, String>,
    /// Taints that guests tolerate, beyond `nvidia.com/gpu`, `not-ready` and `unreachable`.
    #[schemars(length(max = 64))]
    pub tolerations: Vec<Toleration>,
    /// Labels and annotations for each guest's VM and pod, such as a policy or a hook sidecar needs.
    pub guest_metadata: GuestMetadata,
    /// GPUs beyond those that glovebox recognises.
    #[schemars(length(max = 64))]
    pub devices: Vec<Device>,
    /// What hands the GPUs to guests. `DRA` is experimental.
    pub allocation: Allocation,
    /// Slices of GPUs.
    pub vgpu: VgpuTerms,
    /// How long leases last.
    pub lease: LeaseTerms,
    /// How starts are promised.
    pub queue: QueueTerms,
    /// What one user or team may have. Lowering a limit ends no lease, and withdraws no promise.
    pub limits: Limits,
    /// What is done about leases that nobody uses. An edit holds for requests that are made after it.
    pub idle: IdleRule,
    /// The history that `glovebox usage` reads.
    pub usage: UsageTerms,
    /// What a sandbox gets when it does not say.
    pub defaults: Defaults,
    /// Named entries, added to the built-in ones.
    pub catalog: Catalog,
    /// Where guests get NVIDIA's software.
    pub packages: Packages,
    /// For `runtime: Kata`.
    pub kata: KataTerms,
    /// What `glovebox node recycle` runs.
    pub recycle: Recycle,
    /// Where disks are kept.
    pub storage: Storage,
    /// What guests may reach.
    pub network: Network,
    /// The way out of the cluster. Guests, notices and downloads all use it.
    pub proxy: Proxy,
    /// Where notices go.
    pub notifications: Notifications,
}

impl Default for PoolSpec {
    fn default() -> Self {
        Self {
            runtime: RuntimeKind::default(),
            namespaces: vec!["sandboxes".into()],
            node_selector: BTreeMap::new(),
            tolerations: Vec::new(),
            guest_metadata: GuestMetadata::default(),
            devices: Vec::new(),
            allocation: Allocation::default(),
            vgpu: VgpuTerms::default(),
            lease: LeaseTerms::default(),
            queue: QueueTerms::default(),
            limits: Limits::default(),
            idle: IdleRule::default(),
            usage: UsageTerms::default(),
            defaults: Defaults::default(),
            catalog: Catalog::default(),
            packages: Packages::default(),
            kata: KataTerms::default(),
            recycle: Recycle::default(),
            storage: Storage::default(),
            network: Network::default(),
            proxy: Proxy::default(),
            notifications: Notifications::default(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct GuestMetadata {
    /// For guests that are made from now on. They never replace one of glovebox's own.
    pub labels: BTreeMap<String, String>,
    /// Likewise.
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Device {
    /// Vendor and device, such as `10de:3182`.
    #[schemars(regex(pattern = "^[0-9a-fA-F]{4}:[0-9a-fA-F]{4}$"))]
    pub pci_id: String,
    /// The name that its device plugin advertises. Absent: what NVIDIA's plugin would call it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = "^[-a-z0-9.]+/[-A-Za-z0-9_.]+$"))]
    pub resource: Option<String>,
    /// The name that people know it by. Absent: the PCI database's.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 64), regex(pattern = r"^[^\x00-\x1f\x7f]+$"))]
    pub model: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.default.matches('[1-9]') && self.max.matches('[1-9]') && self.startAllowance.matches('[1-9]')",
    "message": "default, max and startAllowance must be more than zero",
}]))]
pub struct LeaseTerms {
    /// The length of a lease that does not say, or `max` if that is less.
    pub default: Span,
    /// The longest lease, extensions included.
    pub max: Span,
    /// How far ahead a start can be booked.
    pub max_ahead: Span,
    /// How long a sandbox may take to answer SSH before its clock starts anyway. One with GPUs gets a minute
    /// more for each 64Gi of memory above 512Gi.
    pub start_allowance: Span,
    /// How long a guest has to shut down before it is killed.
    pub shutdown_grace: Span,
    /// How long before the end the owner is warned.
    #[schemars(length(max = 8))]
    pub warn_before: Vec<Span>,
    /// How long the record of an ended sandbox stays, unless a tool such as Argo CD or Flux tracks it.
    pub keep_record: Span,
}

impl Default for LeaseTerms {
    fn default() -> Self {
        Self {
            default: Span::hours(4),
            max: Span::days(2),
            max_ahead: Span::days(366),
            start_allowance: Span::minutes(15),
            shutdown_grace: Span(60),
            warn_before: vec![Span::minutes(30), Span::minutes(5)],
            keep_record: Span::days(7),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct QueueTerms {
    /// How much later than it could be a waiting request is promised, as a percentage of its wait and at most its own
    /// length. Short requests pass through the gaps, so the mean wait falls. 0 gives the tightest promise.
    #[schemars(range(max = 1000))]
    pub slack_percent: u32,
}

impl Default for QueueTerms {
    fn default() -> Self {
        Self { slack_percent: 50 }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Defaults {
    /// CPUs for each GPU, and at most a GPU's share of its node. A sandbox without GPUs counts as one.
    #[serde(rename = "cpusPerGPU")]
    #[schemars(range(min = 1, max = 4096))]
    pub cpus_per_gpu: u32,
    /// Memory for each GPU, and at most a GPU's share of its node.
    #[serde(rename = "memoryPerGPU")]
    pub memory_per_gpu: Size,
    /// The size of the root disk.
    pub disk: Size,
    /// An entry of the catalogue.
    #[schemars(length(max = 253), regex(pattern = DNS_NAME))]
    pub image: String,
    /// For sandboxes with GPUs. A built-in image whose system lacks this version gets one that it has.
    pub driver: Driver,
}

impl Default for Defaults {
    fn default() -> Self {
        Self {
            cpus_per_gpu: 8,
            memory_per_gpu: Size::gibibytes(64),
            disk: Size::gibibytes(100),
            image: "ubuntu-24.04".into(),
            driver: Driver {
                version: Some("580".into()),
                ..Driver::default()
            },
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Storage {
    /// Whether KubeVirt's root disks are sized volumes, where there is a storage class. Otherwise a
    /// guest starts sooner, but its disk has the image's size and does not survive a poweroff.
    pub persistent_root: bool,
    /// The storage class of root disks and workspaces. Empty: the cluster's default.
    #[schemars(length(max = 253))]
    pub class_name: String,
    /// The volume mode of the root disks that CDI fills. It can fill a `Block` volume only where the container runtime has
    /// `device_ownership_from_security_context`.
    pub volume_mode: VolumeMode,
    /// The size of a new workspace that does not say.
    pub workspace_size: Size,
    /// How long a workspace stays once no sandbox names it. Absent: until its owner deletes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keep_workspace: Option<Span>,
    /// Which images KubeVirt's nodes pull before any GPU waits for them. `Booked`: those of requests that are about to
    /// start there. `Catalog`: also the default image and all of `catalog.images`. `None`: none.
    pub prefetch: Prefetch,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Prefetch {
    Catalog,
    Booked,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum VolumeMode {
    Filesystem,
    Block,
}

impl Default for Storage {
    fn default() -> Self {
        Self {
            persistent_root: true,
            class_name: String::new(),
            volume_mode: VolumeMode::Filesystem,
            workspace_size: Size::gibibytes(100),
            keep_workspace: None,
            prefetch: Prefetch::Catalog,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Network {
    /// A NetworkPolicy's egress rules, beyond DNS, the pool's proxy and public addresses.
    #[schemars(length(max = 64))]
    pub egress: Vec<NetworkPolicyEgressRule>,
    /// Whether new guests start where the pool's probe has found that NetworkPolicies are not enforced.
    pub unenforced: UnenforcedNetwork,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum UnenforcedNetwork {
    #[default]
    Refuse,
    Allow,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Proxy {
    /// A Secret in the first of `namespaces` whose key `url` is the proxy's URL, with any password.
    pub secret_ref: SecretRef,
    /// Hosts, domains and address ranges that are reached directly.
    #[schemars(
        length(max = 128),
        inner(length(max = 253), regex(pattern = r"^[-A-Za-z0-9_.:/*\[\]]+$"))
    )]
    pub no_proxy: Vec<String>,
    /// Certificate authorities to trust beside the system's.
    pub ca_bundle: CaBundle,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct CaBundle {
    /// A ConfigMap in the first of `namespaces`. Empty: none.
    #[schemars(length(max = 253))]
    pub config_map: String,
    /// Its key that holds PEM certificates.
    #[schemars(length(min = 1, max = 253))]
    pub key: String,
}

impl Default for CaBundle {
    fn default() -> Self {
        Self {
            config_map: String::new(),
            key: "ca-bundle.crt".into(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Notifications {
    /// A Secret in the first of `namespaces` whose key `url` is a Slack or Mattermost webhook.
    pub secret_ref: SecretRef,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SecretRef {
    /// The Secret's name. Empty: none.
    #[schemars(length(max = 253))]
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Packages {
    /// A mirror of NVIDIA's `compute/cuda/repos`, which is then the only source of drivers. Absent: the
    /// distribution's driver if it has the version, and NVIDIA's own repository for the rest.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024), regex(pattern = "^https?://[-A-Za-z0-9._~:/%+]+$"))]
    pub nvidia_repository: Option<String>,
    /// A mirror of NVIDIA's `libnvidia-container` repository, which has the container toolkit. Absent:
    /// `nvidiaRepository` if it has the toolkit, and otherwise NVIDIA's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024), regex(pattern = "^https?://[-A-Za-z0-9._~:/%+]+$"))]
    pub container_toolkit_repository: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct KataTerms {
    /// The RuntimeClass of a sandbox that names no kernel.
    #[schemars(length(max = 253), regex(pattern = DNS_NAME))]
    pub runtime_class: String,
    /// Whether a sandbox with GPUs must take all of a node's, which is all that NVIDIA supports.
    pub whole_nodes: bool,
    /// Whether the controller may run a fixed command as root in each guest, to learn its activity and tell it its end.
    pub activity: bool,
    /// The keys of the kernel arguments that a sandbox may pass.
    #[schemars(
        length(max = 64),
        inner(length(max = 128), regex(pattern = "^[-A-Za-z0-9_.]+$"))
    )]
    pub allowed_kernel_args: Vec<String>,
    /// glovebox's own image, which proves that a pod is not on the node's kernel. The chart sets it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512), regex(pattern = OCI_REFERENCE))]
    pub gate_image: Option<String>,
}

impl Default for KataTerms {
    fn default() -> Self {
        Self {
            runtime_class: "kata-qemu-nvidia-gpu".into(),
            whole_nodes: false,
            activity: false,
            allowed_kernel_args: [
                "nvidia.NVreg_RestrictProfilingToAdminUsers",
                "nvrc.log",
                "nokaslr",
            ]
            .map(Into::into)
            .into(),
            gate_image: None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Recycle {
    /// The namespace of `cronJob`, where the Job runs too.
    #[schemars(length(max = 63))]
    pub namespace: String,
    /// A suspended CronJob whose Job reboots or reprovisions the node in `$NODE_NAME`. Empty: none.
    #[schemars(length(max = 52))]
    pub cron_job: String,
    /// Whether the Job runs on that node itself.
    pub on_node: bool,
}

impl SandboxPool {
    pub fn serves(&self, namespace: &str) -> bool {
        self.spec
            .namespaces
            .iter()
            .any(|served| served == namespace)
    }

    /// Where the Secrets and ConfigMaps that it names are.
    pub fn home_namespace(&self) -> &str {
        self.spec
            .namespaces
            .first()
            .map_or("default", String::as_str)
    }

    pub fn condition(&self, kind: &str) -> Option<&super::Condition> {
        self.status
            .as_ref()?
            .conditions
            .iter()
            .find(|condition| condition.type_ == kind)
    }

    /// What its probe has last found.
    pub fn network(&self) -> Option<&NetworkStatus> {
        self.status.as_ref()?.network.as_ref()
    }

    /// What its probe has found, if that keeps new guests from starting.
    pub fn open_network(&self) -> Option<&NetworkStatus> {
        self.network().filter(|found| {
            found.enforcement == Enforcement::Unenforced
                && self.spec.network.unenforced == UnenforcedNetwork::Refuse
        })
    }

    pub fn nodes(&self) -> &[super::PoolNode] {
        self.status.as_ref().map_or(&[], |status| &status.nodes)
    }
}
