//! What runs a guest. [`Runtime`] acts with the controller's rights and [`Access`] with the user's.
//! Only this file picks a back end by its kind. What each one can do is data, in `model::Capabilities`.

pub mod cluster;
pub mod console_record;
pub mod crash_record;
pub mod kata;
pub mod kubevirt;
pub mod qemu;
pub mod user_data;
pub mod vgpu_token;
pub mod web;

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;
use kube::Client;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::sync::mpsc::UnboundedSender;

use crate::api::{
    Booking, KeptRoot, MEBIBYTE, ObjectKey, PoolSpec, RuntimeKind, SandboxPool, Size, Workspace,
};
use crate::error::{Context, Error, Result};
use crate::guest::Profile;
use crate::host::dirs::Dirs;
use crate::host::web::Web;
use crate::image::LocalKernel;
use crate::k8s::namespace_limits::{NamespaceLimits, Objection};
use crate::model::{Granted, Inventory, Lease, Observation, Sandbox, Teardown, Volume};
use crate::policy::kernel::{self, ExternalKernel};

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

    /// As far as [`Reach::LongTail`].
    async fn console_tail(&self, granted: &Granted<'_>) -> Result<Vec<u8>>;

    /// What the guest's [endpoint](crate::guest::endpoint) wants to hear first.
    async fn endpoint_token(&self, granted: &Granted<'_>) -> Result<String>;

    async fn dial_endpoint(&self, granted: &Granted<'_>) -> Result<GuestStream>;

    /// The guest of this name, as the Sandbox that the grant kept with it describes.
    async fn find_guest(&self, key: &ObjectKey) -> Result<Option<Sandbox>>;

    /// Every lease that has something left, looking at least in `namespaces`.
    async fn leases(&self, namespaces: &BTreeSet<String>) -> Result<BTreeSet<Lease>>;

    /// Brings a workspace's volume up to its size, and says how it is. `None` until a guest has needed it.
    async fn grow_volume(&self, workspace: &Workspace) -> Result<Option<Volume>>;

    /// Whether it has one at all, in whatever state.
    async fn has_volume(&self, workspace: &Workspace) -> Result<bool>;

    /// Marks its volume and its root disk, which were `former_owner`'s, as its present owner's.
    async fn transfer_volumes(&self, workspace: &Workspace, former_owner: &str) -> Result<()>;

    /// Returns whether it has gone.
    async fn remove_volume(&self, workspace: &Workspace) -> Result<bool>;

    /// The root disk that stays with a workspace. `ensure` boots it for a booking that keeps its root.
    async fn kept_root(&self, workspace: &Workspace) -> Result<Option<KeptRoot>>;

    /// Lets the root disk of a guest that runs stay with its workspace, which has no other.
    async fn keep_root(&self, granted: &Granted<'_>) -> Result<()>;

    /// Returns whether it has gone.
    async fn remove_root(&self, workspace: &Workspace) -> Result<bool>;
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
    Tail,
    /// Enough to find a crash behind the boots that have followed it.
    LongTail,
    All,
    /// All, and what comes until the hypervisor stops.
    Follow,
    /// As `Follow`, from the tail on.
    FollowTail,
}

impl Reach {
    pub const TAIL_BYTES: usize = 64 * 1024;

    /// About how much of what is there already. `None`: all.
    fn bytes(self) -> Option<usize> {
        match self {
            Self::Tail | Self::FollowTail => Some(Self::TAIL_BYTES),
            Self::LongTail => Some(16 * Self::TAIL_BYTES),
            Self::All | Self::Follow => None,
        }
    }

    fn follows(self) -> bool {
        matches!(self, Self::Follow | Self::FollowTail)
    }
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

    /// The kernel of a guest whose root disk does not boot by itself.
    fn direct_boot(&self, _granted: &Granted<'_>) -> Option<LocalKernel> {
        None
    }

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
    cluster: Arc<cluster::Cluster>,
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
            kata: Arc::new(kata::Kata::new(cluster.clone())),
            cluster,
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

    /// In whichever runtime has one.
    pub async fn find_guest(&self, key: &ObjectKey) -> Result<Option<Sandbox>> {
        let searches: Vec<_> = self.all().map(|runtime| runtime.find_guest(key)).collect();
        Ok(futures::future::try_join_all(searches)
            .await?
            .into_iter()
            .flatten()
            .next())
    }

    /// The leases around whose guests something has been changed or deleted since the last call.
    pub async fn drifted(&self, namespaces: &BTreeSet<String>) -> Vec<Lease> {
        self.cluster.drifted(namespaces).await
    }

    pub fn all(&self) -> impl Iterator<Item = &dyn Runtime> {
        let Self {
            cluster: _,
            kubevirt,
            kata,
            qemu,
        } = self;
        qemu.iter()
            .chain([kubevirt, kata])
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

/// What a namespace's limits have against a guest, and against a new workspace of that size.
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

impl Granted<'_> {
    async fn profile(
        &self,
        client: &Client,
        pool: Option<&SandboxPool>,
        web: &Web,
    ) -> Result<Profile> {
        let user_data = user_data::read(client, self.sandbox).await?;
        let unknown = PoolSpec::default();
        let mut profile = Profile::new(
            self.sandbox,
            self.booking,
            pool.map_or(&unknown, |pool| &pool.spec),
            web,
            user_data,
        )?;
        if let Some(pool) = pool.filter(|_| self.booking.slice.is_some()) {
            profile.vgpu_token = vgpu_token::read(client, pool).await?.unwrap_or_default();
        }
        Ok(profile)
    }

    fn external_kernel(&self, pool: Option<&SandboxPool>) -> Result<Option<ExternalKernel>> {
        kernel::external(
            &self.sandbox.spec,
            pool.map_or(&PoolSpec::default(), |pool| &pool.spec),
        )
        .context("cannot find its kernel")
    }
}
