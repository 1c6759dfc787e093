//! What runs a guest. [`Runtime`] acts with the controller's rights and [`Access`] with the user's.
//! Only this file matches on the kind of runtime.

pub mod cluster;
pub mod console_record;
pub mod kata;
pub mod kubevirt;
pub mod qemu;
pub mod user_data;
pub mod web;

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;
use kube::Client;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::sync::mpsc::UnboundedSender;

use crate::api::{
    Booking, CatalogKernel, Image, Kernel, MEBIBYTE, ObjectKey, PoolSpec, RuntimeKind, SandboxPool,
    SandboxSpec, SandboxStatus, Size, Workspace,
};
use crate::error::{Context, Error, Result};
use crate::guest::{Profile, kernel_command_line};
use crate::host::dirs::Dirs;
use crate::host::web::Web;
use crate::k8s::namespace_limits::{NamespaceLimits, Objection};
use crate::model::{
    Experiment, Granted, Inventory, Lease, Mirror, Observation, Teardown, Unsupported, Volume,
};
use crate::text::listed;

/// How much of the console outlives a lease.
pub const CONSOLE_TAIL_BYTES: usize = 64 * 1024;

/// Something that a runtime saw change.
#[derive(Debug)]
pub enum Change {
    Guest(ObjectKey),
    Capacity,
}

#[async_trait]
pub trait Runtime: Send + Sync {
    /// The pool's nodes. What belongs to none of the `held` lease ids counts as foreign.
    async fn inventory(&self, pool: &SandboxPool, held: &BTreeSet<String>) -> Result<Inventory>;

    /// Makes whatever is missing of a guest, and says how it is. The pool may have been deleted.
    async fn ensure(
        &self,
        granted: &Granted<'_>,
        pool: Option<&SandboxPool>,
    ) -> Result<Observation>;

    /// Takes one step towards a guest being gone from `node`. With `kill`, its time to shut down is up.
    async fn destroy(&self, lease: &Lease, node: Option<&str>, kill: bool) -> Result<Teardown>;

    async fn console_tail(&self, granted: &Granted<'_>) -> Result<Vec<u8>>;

    /// The grant kept with the guest of this name, if there is one.
    async fn mirror(&self, key: &ObjectKey) -> Result<Option<Mirror>>;

    /// Every lease that has something left, looking at least in `namespaces`.
    async fn leases(&self, namespaces: &BTreeSet<String>) -> Result<BTreeSet<Lease>>;

    /// Brings a workspace's volume up to its size, and says how it is. `None` until a guest has needed it.
    async fn grow_volume(&self, workspace: &Workspace) -> Result<Option<Volume>>;

    /// Returns whether it has gone.
    async fn remove_volume(&self, workspace: &Workspace) -> Result<bool>;
}

pub trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Duplex for T {}
pub type GuestStream = Box<dyn Duplex>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Restart {
    /// The guest has been asked to reboot, and may still be up.
    Asked,
    /// It is booting, on the disk that it had.
    Reset,
    /// It is booting in a new hypervisor, on a new root disk unless that is persistent.
    Started,
    /// As `Started`, once the old hypervisor, which may still be up, has gone.
    Replaced,
}

/// How much of a console's log to read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach {
    /// About the last [`CONSOLE_TAIL_BYTES`].
    Tail,
    All,
    /// All, and what comes until the hypervisor stops.
    Follow,
}

#[async_trait]
pub trait Access: Send + Sync {
    /// Connects to the guest's SSH port.
    async fn dial(&self, granted: &Granted<'_>) -> Result<GuestStream>;

    async fn console(&self, granted: &Granted<'_>) -> Result<GuestStream>;

    async fn logs(
        &self,
        granted: &Granted<'_>,
        reach: Reach,
    ) -> Result<BoxStream<'static, Result<Vec<u8>>>>;

    /// Reboots the guest, or starts it if it is off. With `hard`, the guest is not asked.
    async fn restart(&self, granted: &Granted<'_>, hard: bool) -> Result<Restart>;

    /// What is still there of leases and a workspace that have been deleted. `None` if we may not look.
    async fn leftovers(
        &self,
        leases: &[Lease],
        workspace: &ObjectKey,
    ) -> Result<Option<Vec<String>>>;

    /// Other programs' commands that get in too.
    fn other_ways_in(&self, key: &ObjectKey) -> Vec<String>;
}

/// Whether what is at the other end greets as an SSH server. A forwarded port opens even if nothing does.
pub async fn greets_as_ssh(mut connection: impl AsyncRead + Unpin) -> bool {
    let mut greeting = [0; 4];
    connection.read_exact(&mut greeting).await.is_ok() && greeting == *b"SSH-"
}

fn guest_is_off(key: &ObjectKey) -> Error {
    Error::new(format!("the guest of {} is not running", key.name)).hint(format!(
        "`glovebox logs {0}` shows its console, and `glovebox restart {0}` starts it",
        key.name
    ))
}

/// The runtimes that one controller or reaper can drive.
pub struct Runtimes {
    kubevirt: Arc<dyn Runtime>,
    kata: Arc<dyn Runtime>,
    qemu: Option<Arc<dyn Runtime>>,
}

impl Runtimes {
    /// `local` is given only on the one-machine plane, and `changes` only by a controller.
    pub fn new(
        client: &Client,
        local: Option<Dirs>,
        changes: Option<UnboundedSender<Change>>,
    ) -> Self {
        let cluster = Arc::new(cluster::Cluster::new(client.clone(), changes.clone()));
        Self {
            kubevirt: Arc::new(kubevirt::KubeVirt::new(cluster.clone())),
            kata: Arc::new(kata::Kata::new(cluster)),
            qemu: local.map(|dirs| Arc::new(qemu::Qemu::new(client.clone(), dirs, changes)) as _),
        }
    }

    pub fn get(&self, kind: RuntimeKind) -> Result<&dyn Runtime> {
        match kind {
            RuntimeKind::KubeVirt => Ok(&*self.kubevirt),
            RuntimeKind::Kata => Ok(&*self.kata),
            RuntimeKind::Qemu => self.qemu.as_deref().ok_or_else(|| {
                Error::new("the Qemu runtime works only on the one-machine plane")
                    .hint("use `runtime: KubeVirt`, or `glovebox local up`")
            }),
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &dyn Runtime> {
        self.qemu
            .iter()
            .chain([&self.kubevirt, &self.kata])
            .map(|runtime| &**runtime)
    }
}

pub fn access(kind: RuntimeKind, client: &Client, dirs: &Dirs) -> Box<dyn Access> {
    match kind {
        RuntimeKind::KubeVirt => Box::new(kubevirt::KubeVirtAccess::new(client.clone())),
        RuntimeKind::Kata => Box::new(kata::KataAccess::new(client.clone())),
        RuntimeKind::Qemu => Box::new(qemu::QemuAccess::new(dirs.clone())),
    }
}

/// Whether guests boot from images in this machine's cache.
pub fn boots_from_this_machine(kind: RuntimeKind) -> bool {
    kind == RuntimeKind::Qemu
}

/// The images that a pool knows by name: its own, then the built-in ones that its runtime can boot.
pub fn catalog(pool: &SandboxPool) -> Vec<Image> {
    let own = pool.spec.catalog.images.iter().cloned();
    let mut images: Vec<_> = own
        .map(|entry| Image {
            name: Some(entry.name),
            reference: entry.reference,
            url: entry.url,
        })
        .collect();
    let built_in = match pool.spec.runtime {
        RuntimeKind::KubeVirt => kubevirt::built_in_images(),
        RuntimeKind::Kata => Vec::new(),
        RuntimeKind::Qemu => qemu::built_in_images(),
    };
    for image in built_in {
        if images.iter().all(|own| own.name != image.name) {
            images.push(image);
        }
    }
    images
}

/// Whether the runtime installs drivers, as against having one built in.
pub fn installs_drivers(kind: RuntimeKind) -> bool {
    kind != RuntimeKind::Kata
}

/// Whether something beside the controller ends a guest at a time that is fixed at the grant.
pub fn has_ceiling(kind: RuntimeKind) -> bool {
    kind == RuntimeKind::Kata
}

/// Kata's VM starts with its pod, and so has its GPUs while the image is still being pulled.
pub fn has_opened_gpus(status: &SandboxStatus) -> bool {
    let is_kata = status
        .booking
        .as_ref()
        .is_some_and(|booking| booking.runtime == RuntimeKind::Kata);
    status.booted_at.is_some() || is_kata && status.pod.is_some()
}

pub fn takes_whole_nodes(pool: &PoolSpec) -> bool {
    pool.runtime == RuntimeKind::Kata && pool.kata.whole_nodes
}

/// The GPU Operator's `sandboxWorkloads.mode` for it, where it runs on a cluster.
pub fn operator_mode(kind: RuntimeKind) -> Option<&'static str> {
    match kind {
        RuntimeKind::KubeVirt => Some("kubevirt"),
        RuntimeKind::Kata => Some("kata"),
        RuntimeKind::Qemu => None,
    }
}

/// Those of these pools. With none, the default runtime's.
pub fn operator_modes(pools: &[SandboxPool]) -> BTreeSet<&'static str> {
    let modes: BTreeSet<_> = pools
        .iter()
        .filter_map(|pool| operator_mode(pool.spec.runtime))
        .collect();
    if modes.is_empty() {
        operator_mode(PoolSpec::default().runtime)
            .into_iter()
            .collect()
    } else {
        modes
    }
}

/// What a guest keeps of its root disk, for one that is not sized and persistent.
pub fn root_disk_caveat(booking: &Booking) -> Option<&'static str> {
    (!booking.persistent_root).then_some(match booking.runtime {
        RuntimeKind::Kata => "the container's own files are lost at any restart or crash",
        _ => "this pool has no volumes for root disks, so the root disk has the image's size, and a poweroff or crash loses its files, installed kernels too; a reboot keeps them",
    })
}

pub fn allows(kind: RuntimeKind, experiment: Experiment) -> Result<(), Unsupported> {
    match (kind, experiment) {
        (RuntimeKind::Kata, Experiment::Console) => Err(Unsupported::KataConsole),
        (RuntimeKind::Kata, Experiment::KernelBoot) => Err(Unsupported::KataKernel),
        (RuntimeKind::Kata, Experiment::DriverLoad) => Err(Unsupported::KataDriver),
        _ => Ok(()),
    }
}

/// What the guest's `/proc/cmdline` should have in it.
pub fn kernel_arguments(
    spec: &SandboxSpec,
    booking: &Booking,
    pool: Option<&SandboxPool>,
) -> Vec<String> {
    let asked = || {
        spec.kernel
            .iter()
            .flat_map(|kernel| kernel.args.clone())
            .collect()
    };
    match pool.filter(|_| booking.runtime == RuntimeKind::Kata) {
        Some(pool) => kata::kernel_arguments(&pool.spec, spec, booking).unwrap_or_else(|_| asked()),
        None => asked(),
    }
}

pub fn validate(
    pool: &SandboxPool,
    spec: &SandboxSpec,
    booking: &Booking,
    memory: Size,
) -> Result<(), Unsupported> {
    if spec.disk.is_some() && !booking.persistent_root {
        return Err(Unsupported::DiskSize);
    } else if !spec.host_ports.is_empty() && pool.spec.runtime != RuntimeKind::Qemu {
        return Err(Unsupported::HostPorts);
    }
    match pool.spec.runtime {
        RuntimeKind::Kata => return kata::validate(&pool.spec, spec, booking, memory),
        RuntimeKind::KubeVirt => kubevirt::validate(booking, memory)?,
        RuntimeKind::Qemu => qemu::validate(spec, &booking.image, memory)?,
    }
    external_kernel(spec, &pool.spec).map(drop)
}

/// What a namespace's LimitRanges and ResourceQuotas have against a guest, and a workspace that is yet to be made.
pub fn objection(
    limits: &NamespaceLimits,
    pool: &SandboxPool,
    booking: &Booking,
    new_workspace: Option<Size>,
) -> Option<Objection> {
    let mut demand = match booking.runtime {
        RuntimeKind::KubeVirt => kubevirt::resources::demand(booking, Some(pool), limits),
        RuntimeKind::Kata => kata::demand(booking, Some(pool)),
        RuntimeKind::Qemu => return None,
    };
    demand
        .claims
        .extend(new_workspace.map(|size| size.0 * MEBIBYTE));
    limits.objection(&demand)
}

/// A kernel that a hypervisor boots directly.
pub struct ExternalKernel {
    pub reference: String,
    pub arguments: String,
}

pub fn external_kernel(
    spec: &SandboxSpec,
    pool: &PoolSpec,
) -> Result<Option<ExternalKernel>, Unsupported> {
    let (reference, first, own) = match &spec.kernel {
        Some(Kernel {
            reference: Some(reference),
            args,
            ..
        }) => (reference.as_str(), &[][..], args),
        Some(Kernel {
            name: Some(name),
            args,
            ..
        }) => {
            let (reference, entry) =
                catalog_kernel(pool, name, |entry| entry.reference.as_deref())?;
            (reference, &entry.args[..], args)
        }
        _ => return Ok(None),
    };
    Ok(Some(ExternalKernel {
        reference: reference.into(),
        arguments: kernel_command_line(&[first, own].concat()),
    }))
}

/// The entry of this name, and the field of it that the runtime can use.
fn catalog_kernel<'a>(
    pool: &'a PoolSpec,
    name: &str,
    field: impl Fn(&'a CatalogKernel) -> Option<&'a str>,
) -> Result<(&'a str, &'a CatalogKernel), Unsupported> {
    let usable = || {
        pool.catalog
            .kernels
            .iter()
            .filter_map(|entry| Some((field(entry)?, entry)))
    };
    usable()
        .find(|(_, entry)| entry.name == name)
        .ok_or_else(|| {
            let known = Some(listed(usable().map(|(_, entry)| &entry.name)))
                .filter(|known| !known.is_empty());
            Unsupported::UnknownKernel {
                name: name.into(),
                known: known.unwrap_or("none".into()),
            }
        })
}

impl Granted<'_> {
    async fn profile(
        &self,
        client: &Client,
        pool: Option<&SandboxPool>,
        web: &Web,
    ) -> Result<Profile> {
        let user_data = user_data::read(client, self.sandbox).await?;
        let unknown = PoolSpec::default();
        Profile::new(
            self.sandbox,
            self.booking,
            pool.map_or(&unknown, |pool| &pool.spec),
            web,
            user_data,
        )
    }

    fn external_kernel(&self, pool: Option<&SandboxPool>) -> Result<Option<ExternalKernel>> {
        external_kernel(
            &self.sandbox.spec,
            pool.map_or(&PoolSpec::default(), |pool| &pool.spec),
        )
        .context("cannot find its kernel")
    }
}
