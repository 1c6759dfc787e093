//! Why a request can never run.

use super::Unsupported;
use super::wording::{TimeFormat, describe_gpus, gpu_hours, utc};
use crate::api::{ObjectKey, RuntimeKind, Size, Span, Time};
use crate::error::Error;
use crate::text::{count, listed};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("no pool serves the namespace {namespace}")]
    NoPool {
        namespace: String,
        served: Vec<String>,
    },
    #[error("no pool {pool} serves the namespace {namespace}")]
    NoSuchPool {
        pool: String,
        namespace: String,
        pools: Vec<String>,
    },
    #[error("several pools serve the namespace {namespace}: {}", listed(pools))]
    SeveralPools {
        namespace: String,
        pools: Vec<String>,
    },
    #[error("pool {pool} has no status")]
    PoolHasNoStatus { pool: String },
    #[error("pool {pool} has no nodes")]
    PoolHasNoNodes { pool: String, why: String },
    #[error("pool {pool} has no GPUs")]
    PoolHasNoGpus { pool: String },
    #[error(
        "NetworkPolicies are not enforced on {node}, so nothing would isolate a guest, and pool {pool} starts no new one"
    )]
    OpenNetwork { pool: String, node: String },

    #[error("a lease must last at least a second")]
    EmptyLease,
    #[error("pool {pool} allows leases up to {max}, not {asked}")]
    LeaseTooLong {
        pool: String,
        max: Span,
        asked: Span,
    },
    #[error("pool {pool} takes bookings up to {max} ahead, and that start is further away")]
    TooFarAhead {
        pool: String,
        max: Span,
        bookable_at: Time,
    },
    #[error("there is no time zone {zone:?}")]
    NoSuchTimeZone { zone: String },
    #[error("pool {pool} does not allow {}", count(*asked, "GPU"))]
    GpuCountNotAllowed {
        pool: String,
        asked: u32,
        allowed: Vec<u32>,
    },
    #[error("pool {pool} allows each user {}, not {asked}", count(*limit, "GPU"))]
    OverUserLimit {
        pool: String,
        limit: u32,
        asked: u32,
    },
    #[error("pool {pool} allows the namespace {namespace} {}, not {asked}", count(*limit, "GPU"))]
    OverNamespaceLimit {
        pool: String,
        namespace: String,
        limit: u32,
        asked: u32,
    },
    #[error("pool {pool} allows each user {}, and you have {waiting}", count(*limit, "waiting request"))]
    TooManyQueued {
        pool: String,
        limit: u32,
        waiting: u32,
        next_start: Option<Time>,
    },
    /// `used` and `asked` are in GPU-seconds.
    #[error(
        "pool {pool} allows each user {} in any seven days; you have used or booked {}, and this takes {}",
        count(*limit, "GPU-hour"), gpu_hours(*used), gpu_hours(*asked)
    )]
    OverWeeklyHours {
        pool: String,
        limit: u32,
        used: Span,
        asked: Span,
        fits_from: Option<Time>,
    },
    #[error(
        "pool {pool} allows each user {limit} of workspaces and kept root disks; your others have {used}, and this one would have {asked}"
    )]
    OverStorageLimit {
        pool: String,
        limit: Size,
        used: Size,
        asked: Size,
    },
    #[error("pool {pool} allows no sandboxes")]
    NoSandboxesAllowed { pool: String },
    #[error("the namespace {namespace} would refuse it: {why}")]
    NamespaceForbids { namespace: String, why: String },

    #[error("no GPU here matches the model {wanted:?}")]
    NoSuchModel { wanted: String, known: Vec<String> },
    #[error("the model {wanted:?} could be any of: {}", listed(matching))]
    AmbiguousModel {
        wanted: String,
        matching: Vec<String>,
    },
    #[error("pool {pool} has no node {node}")]
    NoSuchNode {
        pool: String,
        node: String,
        known: Vec<String>,
    },
    #[error("this cannot run on the node {node}")]
    NotOnNode { node: String },
    #[error("pool {pool} leases only whole nodes")]
    OnlyWholeNodes { pool: String, sizes: Vec<u32> },
    #[error("on Kata, {asked} of these GPUs do not start without the NVSwitches of their board")]
    GpusNeedSwitches { asked: u32, working: Vec<u32> },
    #[error("no node of pool {pool} has {asked} GPUs, and a sandbox's are all on one")]
    NoNodeHasTheGpus {
        pool: String,
        asked: u32,
        most: u32,
        model: String,
    },
    #[error("no node of pool {pool} has that many CPUs and that much memory")]
    NoNodeIsLargeEnough {
        pool: String,
        cpus: i64,
        memory: Size,
    },
    #[error("no node that could take this has the kernel {}", kernel.as_deref().unwrap_or("that it needs"))]
    NoNodeHasTheKernel { kernel: Option<String> },

    #[error("pool {pool} has no image called {image}")]
    NoSuchImage {
        pool: String,
        image: String,
        known: Vec<String>,
    },
    #[error("no pool here has a template called {template}")]
    NoSuchTemplate {
        template: String,
        known: Vec<String>,
    },
    #[error("there is no tool called {tool}")]
    NoSuchTool { tool: String, known: Vec<String> },
    #[error("there is no mount called {mount}")]
    NoSuchMount { mount: String, known: Vec<String> },
    #[error("there is no driver {version} for {system}")]
    NoSuchDriver {
        version: String,
        system: &'static str,
        own: u32,
        from: u32,
        usual: &'static str,
    },
    #[error("glovebox installs no driver on {system}")]
    NoDriverAtAll { system: &'static str },
    #[error("a disk of {0} holds no guest")]
    DiskTooSmall(Size),
    #[error("sshKeys[{index}] is not an SSH public key")]
    BadKey { index: usize },
    /// With what its reader found.
    #[error("{cause}")]
    BadUserData { cause: String, fix: Option<String> },
    #[error(transparent)]
    Unsupported(#[from] Unsupported),

    #[error("pool {pool} has no storage class, and so no workspaces")]
    NoWorkspaces { pool: String },
    #[error("the workspace {workspace} belongs to {owner}")]
    WorkspaceOfAnother { workspace: String, owner: String },
    #[error("the workspace {workspace} is being deleted")]
    WorkspaceBeingDeleted { workspace: String },
    #[error("the workspace {workspace} was made for {runtime:?}, which this pool does not run")]
    WorkspaceOfAnotherRuntime {
        workspace: String,
        runtime: RuntimeKind,
    },
    #[error("a workspace of {asked} is too small")]
    WorkspaceTooSmall { asked: Size, least: Size },
    #[error(
        "the workspace {workspace} can be reached only from {}, where this cannot run",
        listed(nodes)
    )]
    WorkspaceOutOfReach {
        workspace: String,
        nodes: Vec<String>,
    },
    #[error("a root disk is kept with a workspace, and this has none")]
    RootNeedsWorkspace,
    #[error(
        "the workspace {workspace} keeps a root disk that was made from {has}, not from {asked}"
    )]
    RootOfAnotherImage {
        workspace: String,
        has: String,
        asked: String,
    },
    #[error("the workspace {workspace} keeps a root disk of {has}, which cannot grow to {asked}")]
    RootTooSmall {
        workspace: String,
        has: Size,
        asked: Size,
    },
    #[error("the workspace {workspace} keeps another root disk already")]
    AnotherRootIsKept { workspace: String },

    #[error("it has started, and only a request that waits can be changed")]
    TooLateToChange { name: String },
    #[error("no node can promise a start on those terms just now")]
    NoPlaceForChange,
    #[error("on those terms it would start later than its owner has agreed to")]
    ChangeStartsLater { start: Time },

    #[error("a guest of {owner} runs under this name, and has no Sandbox just now")]
    NameOfAnothersGuest { owner: String },
    #[error("the guest of this name is a copy of that of {original}")]
    GuestIsACopy { original: ObjectKey },
    #[error("the guest of this name claims GPUs on {node} that other leases hold")]
    GuestDoesNotFit { node: String },
}

/// A part of a request that advice names. A manifest and the command line each spell it their own way.
#[derive(Clone, Copy)]
pub enum Setting {
    Pool,
    Image,
    NoGpus,
    Workspace,
    NoWorkspace,
    WorkspaceSize,
    Start,
    FreshRoot,
    NoKeptRoot,
}

impl Setting {
    pub fn as_field(self) -> &'static str {
        match self {
            Self::Pool => "spec.pool",
            Self::Image => "spec.image.reference",
            Self::NoGpus => "`spec.gpus.count: 0`",
            Self::Workspace => "spec.workspace",
            Self::NoWorkspace => "no spec.workspace",
            Self::WorkspaceSize => "spec.workspace.size",
            Self::Start => "spec.lease.notBefore",
            Self::FreshRoot => "its id in spec.workspace.replaceRoot",
            Self::NoKeptRoot => "no spec.workspace.keepRoot",
        }
    }
}

impl Refusal {
    pub fn bad_user_data(error: Error) -> Self {
        Self::BadUserData {
            cause: error.explain(),
            fix: error.next_step().map(Into::into),
        }
    }

    /// The cause and the next step, as a Sandbox's status has them.
    pub fn for_status(&self) -> String {
        match self.advice(Setting::as_field, utc) {
            Some(advice) => format!("{self}; {advice}"),
            None => self.to_string(),
        }
    }

    /// The next step, where the cause does not include it.
    pub fn advice(&self, spell: fn(Setting) -> &'static str, time: TimeFormat) -> Option<String> {
        let another_workspace = format!(
            "name another with {}, or do without: {}",
            spell(Setting::Workspace),
            spell(Setting::NoWorkspace)
        );
        Some(match self {
            Self::NoPool { served, .. } if served.is_empty() => {
                "an administrator must create a SandboxPool; `spec: {}` is a working one".into()
            }
            Self::NoPool { served, .. } => {
                format!("use one of these namespaces: {}", listed(served))
            }
            Self::NoSuchPool { pools, .. } => format!("its pools are: {}", listed(pools)),
            Self::SeveralPools { .. } => format!("choose one with {}", spell(Setting::Pool)),
            Self::PoolHasNoStatus { .. } => "ask an administrator whether the controller runs; on one machine, `glovebox local status` says".into(),
            Self::PoolHasNoNodes { why, .. } => why.clone(),
            Self::PoolHasNoGpus { .. } => format!(
                "{} gives a sandbox without; `glovebox gpus` says more",
                spell(Setting::NoGpus)
            ),
            Self::OpenNetwork { .. } => "an administrator must run a network plugin that enforces them, or set the pool's network.unenforced to Allow".into(),
            Self::EmptyLease => "ask for a length such as 4h".into(),
            Self::LeaseTooLong { max, .. } => format!("ask for {max} or less"),
            Self::TooFarAhead { bookable_at, .. } => format!("check the date, or book it from {} on", time(*bookable_at)),
            Self::NoSuchTimeZone { .. } => "give a name such as Europe/Berlin or UTC".into(),
            Self::OverNamespaceLimit { .. } => {
                "ask for fewer, or ask an administrator to raise limits.gpusPerNamespace".into()
            }
            Self::TooManyQueued { next_start: Some(start), .. } => {
                format!("delete one, or wait for the next to start, which it does by {}", time(*start))
            }
            Self::TooManyQueued { .. } => "delete one, or wait for one to start".into(),
            Self::OverWeeklyHours { fits_from: Some(start), .. } => {
                format!("it fits from {}, which {} books; or ask for less", time(*start), spell(Setting::Start))
            }
            Self::OverWeeklyHours { .. } => {
                "ask for less, or ask an administrator to raise limits.gpuHoursPerWeek".into()
            }
            Self::OverStorageLimit { .. } => format!(
                "`glovebox workspace delete NAME` frees room at once; or ask for less with {}",
                spell(Setting::WorkspaceSize)
            ),
            Self::GpuCountNotAllowed { allowed, .. } => {
                format!("the sizes it allows are: {}", listed(allowed))
            }
            Self::OverUserLimit { .. } => {
                "ask for fewer, or ask an administrator to raise limits.gpusPerUser".into()
            }
            Self::NoSandboxesAllowed { .. } => {
                "ask an administrator to raise limits.sandboxesPerUser".into()
            }
            Self::NamespaceForbids { .. } => {
                "ask for less, or ask an administrator to change that object".into()
            }
            Self::NoSuchModel { known, .. } => format!("the models are: {}", listed(known)),
            Self::AmbiguousModel { .. } => "add a word that tells them apart".into(),
            Self::NoSuchNode { known, .. } => format!("its nodes are: {}", listed(known)),
            Self::NotOnNode { .. } => {
                "`glovebox gpus` shows what it has; or leave the node open".into()
            }
            Self::OnlyWholeNodes { sizes, .. } => {
                format!("their numbers of GPUs are: {}", listed(sizes))
            }
            Self::GpusNeedSwitches { working, .. } => format!(
                "the numbers of GPUs that work are: {}; a KubeVirt pool gives any number",
                listed(working)
            ),
            Self::NoNodeHasTheGpus { most, model, .. } => {
                format!("the most is {}", describe_gpus(*most, model))
            }
            Self::NoNodeIsLargeEnough { cpus, memory, .. } => format!(
                "the most is {cpus} CPUs and {memory}, less a little for the hypervisor; or leave both to the defaults"
            ),
            Self::NoNodeHasTheKernel { .. } => "`glovebox doctor` checks its RuntimeClass".into(),
            Self::NoSuchImage { known, .. } if known.is_empty() => format!(
                "give an OCI image with {}; an administrator can add names to catalog.images",
                spell(Setting::Image)
            ),
            Self::NoSuchImage { known, .. } => format!("it has: {}", listed(known)),
            Self::NoSuchMount { known, .. } if known.is_empty() => {
                "the pool has none; an administrator adds them to catalog.mounts".into()
            }
            Self::NoSuchTemplate { known, .. } if known.is_empty() => {
                "there are none; an administrator adds them to catalog.templates".into()
            }
            Self::NoSuchTemplate { known, .. } | Self::NoSuchTool { known, .. } | Self::NoSuchMount { known, .. } => {
                format!("there are: {}", listed(known))
            }
            Self::NoSuchDriver {
                own, from, usual, ..
            } => format!(
                "it has {own} and the branches from {from} on, such as {usual}; the Ubuntu images have others"
            ),
            Self::NoDriverAtAll { .. } => {
                "use a Debian or Ubuntu image, or ask for the driver none and install your own"
                    .into()
            }
            Self::DiskTooSmall(_) => "ask for at least 1Gi".into(),
            Self::BadKey { .. } => "give the line of a .pub file".into(),
            Self::BadUserData { fix, .. } => return fix.clone(),
            Self::Unsupported(_) => return None,
            Self::NoWorkspaces { .. } => format!(
                "use {}; an administrator can set a default storage class, or the pool's storage.className",
                spell(Setting::NoWorkspace)
            ),
            Self::WorkspaceOfAnother { .. } | Self::WorkspaceOfAnotherRuntime { .. } => {
                another_workspace
            }
            Self::WorkspaceBeingDeleted { .. } => {
                format!("wait until it has gone, or {another_workspace}")
            }
            Self::WorkspaceTooSmall { least, .. } => format!("ask for at least {least}"),
            Self::WorkspaceOutOfReach { .. } => format!(
                "ask for what fits there, or name another with {}",
                spell(Setting::Workspace)
            ),
            Self::RootNeedsWorkspace => format!("name one with {}", spell(Setting::Workspace)),
            Self::RootOfAnotherImage { .. } | Self::RootTooSmall { .. } => format!(
                "leave that out to boot the kept one; {} deletes it and keeps a new one, and {} leaves it alone for this lease",
                spell(Setting::FreshRoot),
                spell(Setting::NoKeptRoot)
            ),
            Self::AnotherRootIsKept { .. } => {
                format!("{} deletes that one and keeps this", spell(Setting::FreshRoot))
            }
            Self::TooLateToChange { name } => format!("`glovebox extend {name} 1h` asks for more time, and `glovebox again {name}` for another sandbox after this"),
            Self::NoPlaceForChange => "`glovebox gpus` shows which nodes are unavailable".into(),
            Self::ChangeStartsLater { start } => format!("that would be by {}; run `glovebox change` again, or set spec.change.startBy to that", time(*start)),
            Self::NameOfAnothersGuest { .. } => "choose another name".into(),
            Self::GuestIsACopy { .. } | Self::GuestDoesNotFit { .. } => {
                "have an administrator delete that guest, or choose another name".into()
            }
        })
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal.advice(Setting::as_field, utc) {
            Some(advice) => Self::of(refusal).hint(advice),
            None => Self::of(refusal),
        }
    }
}
