//! A request with any part left open, as a template, a person's defaults and a remembered request all are.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::sandbox::exactly_one;
use super::{
    DNS_LABEL, DNS_NAME, Driver, GpuRequest, Image, Kernel, SandboxSpec, Size, Span, StartHours,
};

/// Each field means what it does in a Sandbox's spec.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Preset {
    /// The pool.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = DNS_NAME))]
    pub pool: Option<String>,
    /// The one node that it may run on.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = DNS_NAME))]
    pub node: Option<String>,
    /// The GPUs.
    #[serde(default, skip_serializing_if = "is_open")]
    pub gpus: PresetGpus,
    /// Virtual CPUs.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 4096))]
    pub cpus: Option<u32>,
    /// The guest's memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Size>,
    /// The size of the root disk.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk: Option<Size>,
    /// What to boot.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = exactly_one(&["name", "reference", "url"])))]
    pub image: Option<Image>,
    /// The kernel and its arguments.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernel: Option<Kernel>,
    /// The NVIDIA driver.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub driver: Option<Driver>,
    /// Tools to install.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), inner(length(max = 63), regex(pattern = DNS_LABEL)))]
    pub tools: Vec<String>,
    /// NFS exports from the pool's catalogue.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), inner(length(max = 63), regex(pattern = DNS_LABEL)))]
    pub mounts: Vec<String>,
    /// On one machine: the ports of its loopback that the guest may reach.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(range(min = 1, max = 65535)))]
    pub host_ports: Vec<u16>,
    /// For a sandbox that has a workspace.
    #[serde(default, skip_serializing_if = "is_open")]
    pub workspace: PresetWorkspace,
    /// When, and for how long.
    #[serde(default, skip_serializing_if = "is_open")]
    pub lease: PresetLease,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PresetGpus {
    /// How many.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 64))]
    pub count: Option<u32>,
    /// Words of the model's name, a PCI id or a resource name.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 128))]
    pub model: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PresetWorkspace {
    /// The size to make it, or to grow it to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<Size>,
    /// Whether the root disk stays with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keep_root: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PresetLease {
    /// How long.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration: Option<Span>,
    /// The hours in which it may start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_between: Option<StartHours>,
    /// Whether it extends itself while it is busy and nobody waits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auto_extend: Option<bool>,
}

fn is_open<T: Default + PartialEq>(part: &T) -> bool {
    *part == T::default()
}

/// A list is taken whole, so that one can be made shorter.
fn list_or<T>(own: Vec<T>, other: Vec<T>) -> Vec<T> {
    if own.is_empty() { other } else { own }
}

impl Preset {
    /// What `spec` itself says.
    pub fn of(spec: &SandboxSpec) -> Self {
        let spec = spec.clone();
        let workspace = spec.workspace.unwrap_or_default();
        Self {
            pool: spec.pool,
            node: spec.node,
            gpus: PresetGpus {
                count: spec.gpus.as_ref().map(|gpus| gpus.count),
                model: spec.gpus.and_then(|gpus| gpus.model),
            },
            cpus: spec.cpus,
            memory: spec.memory,
            disk: spec.disk,
            image: spec.image,
            kernel: spec.kernel,
            driver: spec.driver,
            tools: spec.tools,
            mounts: spec.mounts,
            host_ports: spec.host_ports,
            workspace: PresetWorkspace {
                size: workspace.size,
                keep_root: workspace.keep_root,
            },
            lease: PresetLease {
                duration: spec.lease.duration,
                start_between: spec.lease.start_between,
                auto_extend: spec.lease.auto_extend.then_some(true),
            },
        }
    }

    /// With what it leaves open taken from `other`.
    pub fn or(self, other: Self) -> Self {
        // Whoever names a model wants a GPU, and whoever wants none has no use for a model.
        let names_a_model = self.gpus.model.is_some();
        let other_count = other
            .gpus
            .count
            .filter(|&count| count > 0 || !names_a_model);
        let other_model = other.gpus.model.filter(|_| self.gpus.count != Some(0));
        Self {
            pool: self.pool.or(other.pool),
            node: self.node.or(other.node),
            gpus: PresetGpus {
                count: self.gpus.count.or(other_count),
                model: self.gpus.model.or(other_model),
            },
            cpus: self.cpus.or(other.cpus),
            memory: self.memory.or(other.memory),
            disk: self.disk.or(other.disk),
            image: self.image.or(other.image),
            kernel: match (self.kernel, other.kernel) {
                (Some(own), Some(other)) => Some(kernel_or(own, other)),
                (own, other) => own.or(other),
            },
            driver: match (self.driver, other.driver) {
                (Some(own), Some(other)) => Some(driver_or(own, other)),
                (own, other) => own.or(other),
            },
            tools: list_or(self.tools, other.tools),
            mounts: list_or(self.mounts, other.mounts),
            host_ports: list_or(self.host_ports, other.host_ports),
            workspace: PresetWorkspace {
                size: self.workspace.size.or(other.workspace.size),
                keep_root: self.workspace.keep_root.or(other.workspace.keep_root),
            },
            lease: PresetLease {
                duration: self.lease.duration.or(other.lease.duration),
                start_between: self.lease.start_between.or(other.lease.start_between),
                auto_extend: self.lease.auto_extend.or(other.lease.auto_extend),
            },
        }
    }

    /// `spec` with these values in place of its own.
    pub fn applied_to(self, mut spec: SandboxSpec) -> SandboxSpec {
        if let Some(workspace) = &mut spec.workspace {
            workspace.size = self.workspace.size;
            workspace.keep_root = self.workspace.keep_root;
        }
        spec.lease.duration = self.lease.duration;
        spec.lease.start_between = self.lease.start_between;
        spec.lease.auto_extend = self.lease.auto_extend == Some(true);
        SandboxSpec {
            pool: self.pool,
            node: self.node,
            gpus: (!is_open(&self.gpus)).then(|| GpuRequest {
                count: self.gpus.count.unwrap_or(1),
                model: self.gpus.model,
            }),
            cpus: self.cpus,
            memory: self.memory,
            disk: self.disk,
            image: self.image,
            kernel: self.kernel,
            driver: self.driver,
            tools: self.tools,
            mounts: self.mounts,
            host_ports: self.host_ports,
            ..spec
        }
    }
}

fn kernel_or(own: Kernel, other: Kernel) -> Kernel {
    let args = list_or(own.args.clone(), other.args.clone());
    let source = if own.is_external() { own } else { other };
    Kernel { args, ..source }
}

fn driver_or(own: Driver, other: Driver) -> Driver {
    Driver {
        module_options: list_or(own.module_options.clone(), other.module_options.clone()),
        ..own.or(&other)
    }
}
