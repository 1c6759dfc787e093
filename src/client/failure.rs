//! The ways in which a call can fail for what it finds, as against what the API server or a guest has answered.

use std::fmt;

use kube::ResourceExt;

use super::Denial;
use super::maintenance::Occupant;
use crate::api::{EndRequest, ObjectKey, Span, Time, Workspace};
use crate::error::Error;
use crate::model::Sandbox;
use crate::model::wording::{self, TimeFormat, utc};
use crate::text::listed;

#[derive(Debug)]
pub enum Failure {
    NotInstalled {
        server: String,
    },
    NoSuchSandbox {
        name: String,
        namespace: String,
        fate: Option<Fate>,
    },
    NoSandbox {
        namespace: String,
        fate: Option<Fate>,
    },
    SeveralSandboxes(Vec<String>),

    NameOfAnother {
        name: String,
        owner: String,
    },
    /// Its record belongs to a tool that keeps applying it.
    NameOfATool {
        name: String,
    },
    NameInUse(Box<Sandbox>),

    NothingToRepeat {
        name: Option<String>,
        namespace: String,
    },

    NotStarted(Box<Sandbox>),
    NotRunning(Box<Sandbox>),
    HostKeyUnknown(Box<Sandbox>),
    /// Its guest cannot be used, for the reason that its status gives.
    Unwell(Box<Sandbox>),
    /// Its clock has started, or its kernel has panicked, without SSH having answered.
    NeverBooted(Box<Sandbox>),
    BootTimedOut(Span),
    RestartTimedOut {
        name: String,
        allowance: Span,
    },
    NotDoneInTime {
        patience: Span,
        sandbox: Box<Sandbox>,
    },
    Over(Box<Sandbox>),
    Deleted {
        name: String,
    },
    /// `waiting_for` is what the controller last said of it.
    NotGone {
        name: String,
        waiting_for: Option<String>,
    },
    ShutOut {
        name: String,
    },
    ConsoleClosed {
        name: String,
    },
    NoConsoleKept(Box<Sandbox>),
    NoEarlierBoot {
        name: String,
    },
    /// With the kernel's words.
    Crashed {
        name: String,
        words: String,
    },
    NoCrash {
        name: String,
    },
    /// With the controller's words.
    NotChanged {
        sandbox: Box<Sandbox>,
        why: String,
    },
    /// The sandbox has the only copy of a command's output, in `dir`.
    OutputNotFetched {
        name: String,
        dir: String,
        cause: String,
    },

    NoPromise(Box<Sandbox>),
    ClockNotStarted {
        name: String,
    },
    EndsLaterAlready {
        name: String,
        expiry: Time,
        until: Time,
    },
    PastMaximum {
        name: String,
        pool: String,
        max: Span,
        granted: Span,
        wanted: Span,
    },
    /// The controller has not acted on a change of its spec.
    Unanswered(Box<Sandbox>),
    NotWaiting(Box<Sandbox>),
    AskedToEnd {
        name: String,
        request: EndRequest,
    },
    EndNeedsAReason {
        name: String,
        owner: String,
    },
    EndsSoonerAlready {
        name: String,
        expiry: Time,
    },

    SharedWithOwner {
        name: String,
        user: String,
    },
    /// The pool has not seen `user`, and has seen these `lookalikes`.
    UnknownUser {
        user: String,
        lookalikes: Vec<String>,
    },
    NotSharedWith {
        name: String,
        user: String,
        others: Vec<String>,
    },

    NoSuchWorkspace {
        name: String,
        namespace: String,
    },
    WorkspaceInUse {
        name: String,
        sandbox: String,
    },

    NoWorkspaceForRoot {
        name: String,
    },
    NoKeptRoot {
        workspace: String,
    },
    ImageNeedsARegistry {
        name: String,
    },
    ImageNameTaken {
        name: String,
    },

    NodeInNoPool {
        name: String,
    },
    NoSuchNode {
        name: String,
    },
    NodeBooked {
        node: String,
        occupants: Vec<Occupant>,
        free_from: Time,
    },
    NoMaintenance {
        node: String,
        at: Option<Time>,
    },
    NoNodesToConvert,
    NoRecycleJob {
        node: String,
    },
    WorkspacesOnNode {
        node: String,
        workspaces: Vec<Workspace>,
    },
    NodeBlocked {
        name: String,
        why: String,
    },
}

/// What an Event says of a sandbox that somebody else has deleted.
#[derive(Debug)]
pub struct Fate {
    pub name: String,
    pub note: String,
    pub at: Time,
}

/// "lab/alice of alice@example.com, …".
pub fn describe_workspaces(workspaces: &[Workspace]) -> String {
    listed(
        workspaces
            .iter()
            .map(|workspace| format!("{} of {}", ObjectKey::of(workspace), workspace.spec.owner)),
    )
}

impl Failure {
    pub fn over(sandbox: &Sandbox) -> Self {
        Self::Over(sandbox.clone().into())
    }

    pub fn deleted(name: &str) -> Self {
        Self::Deleted { name: name.into() }
    }

    /// The cause. The next step is each face's own.
    pub fn words(&self, time: TimeFormat) -> String {
        let line = |sandbox| wording::line(sandbox, time, Time::now());
        let headline = |sandbox| wording::headline(sandbox, time);
        let told = |fate: &Option<Fate>| {
            fate.as_ref()
                .map_or(String::new(), |Fate { name, note, at }| {
                    format!("; {name} {note} at {}", time(*at))
                })
        };
        match self {
            Self::NotInstalled { server } => format!("glovebox is not installed on {server}"),
            Self::NoSuchSandbox {
                name,
                namespace,
                fate,
            } => format!(
                "there is no sandbox {name} in the namespace {namespace}{}",
                told(fate)
            ),
            Self::NoSandbox { namespace, fate } => format!(
                "you have no sandbox in the namespace {namespace}{}",
                told(fate)
            ),
            Self::SeveralSandboxes(_) => "you have several sandboxes".into(),
            Self::NameOfAnother { name, owner } => format!("the name {name} is taken by {owner}"),
            Self::NameOfATool { name } => format!(
                "the record of {name} belongs to a tool that keeps applying it, such as Argo CD or Flux"
            ),
            Self::NameInUse(sandbox) => format!(
                "you already have {}, which is {}",
                sandbox.name_any(),
                headline(sandbox)
            ),
            Self::NothingToRepeat {
                name: Some(name),
                namespace,
            } => format!(
                "you have neither a sandbox nor a used workspace called {name} in the namespace {namespace}"
            ),
            Self::NothingToRepeat {
                name: None,
                namespace,
            } => format!(
                "you have had no sandbox in the namespace {namespace} that is still on record"
            ),
            Self::NoWorkspaceForRoot { name } => {
                format!("a root disk is kept with a workspace, and {name} has none")
            }
            Self::NoKeptRoot { workspace } => {
                format!("the workspace {workspace} keeps no root disk")
            }
            Self::ImageNeedsARegistry { name } => {
                format!("a cluster boots images from a registry, and {name:?} names none")
            }
            Self::ImageNameTaken { name } => format!("the pool has an image called {name} already"),
            Self::NotStarted(sandbox)
            | Self::NotRunning(sandbox)
            | Self::HostKeyUnknown(sandbox)
            | Self::Unwell(sandbox)
            | Self::NeverBooted(sandbox)
            | Self::Over(sandbox)
            | Self::NotWaiting(sandbox)
            | Self::NoPromise(sandbox) => line(sandbox),
            Self::BootTimedOut(patience) => format!("SSH has not answered in {patience}"),
            Self::RestartTimedOut { name, allowance } => {
                format!("SSH has not answered in the {allowance} since {name} was restarted")
            }
            Self::NotDoneInTime { patience, sandbox } => format!(
                "not done in {patience}; the sandbox is {}",
                headline(sandbox)
            ),
            Self::Deleted { name } => format!("{name} was deleted"),
            Self::NotGone { name, waiting_for } => format!(
                "{name} has not gone yet: {}",
                waiting_for
                    .as_deref()
                    .unwrap_or("the controller has not removed it")
            ),
            Self::ShutOut { name } => format!("{name} is no longer shared with you"),
            Self::ConsoleClosed { .. } => {
                "the console closed: the guest has stopped, or somebody else has opened it".into()
            }
            Self::NoConsoleKept(sandbox) => {
                format!("{}, and none of its console was kept", line(sandbox))
            }
            Self::NoEarlierBoot { name } => format!("no earlier boot of {name} is on record"),
            Self::Crashed { name, words } if words.is_empty() => format!("{name} has crashed"),
            Self::Crashed { name, words } => format!("{name} has crashed: {words}"),
            Self::NoCrash { name } => format!("no crash of {name} is on record"),
            Self::NotChanged { sandbox, why } => {
                format!("{} stays as it was: {why}", sandbox.name_any())
            }
            Self::UnknownUser { user, lookalikes } => format!(
                "nobody called {user} has used this pool, though {} has",
                lookalikes.join(" or ")
            ),
            Self::OutputNotFetched { cause, .. } => cause.clone(),
            Self::ClockNotStarted { name } => {
                format!("the clock of {name} has not started, so its end is not known")
            }
            Self::EndsLaterAlready {
                name,
                expiry,
                until,
            } => format!(
                "{name} already runs until {}, which is after {}",
                time(*expiry),
                time(*until)
            ),
            Self::PastMaximum {
                pool, max, wanted, ..
            } => format!("pool {pool} allows leases up to {max}, not {wanted}"),
            Self::Unanswered(sandbox) => format!(
                "the controller has not answered, so {} is still {}",
                sandbox.name_any(),
                headline(sandbox)
            ),
            Self::AskedToEnd { name, request } => {
                format!("{name} ends {}", wording::end_request(request, time))
            }
            Self::EndNeedsAReason { name, owner } => {
                format!("{name} belongs to {owner}, who should be told why it ends")
            }
            Self::EndsSoonerAlready { name, expiry } => {
                format!("{name} ends sooner than that already, by {}", time(*expiry))
            }
            Self::NodeBooked {
                node,
                occupants,
                free_from,
            } => {
                let named = occupants
                    .iter()
                    .map(|one| format!("{} of {} until {}", one.key, one.owner, time(one.until)));
                format!(
                    "{node} is held or promised then: {}; it is first free for that long from {}",
                    listed(named),
                    time(*free_from)
                )
            }
            Self::NoMaintenance { node, at: None } => format!("{node} has no maintenance booked"),
            Self::NoMaintenance { node, at: Some(at) } => {
                format!("{node} has no maintenance booked at {}", time(*at))
            }
            Self::SharedWithOwner { name, user } => format!("{user} owns {name}"),
            Self::NotSharedWith { name, user, .. } => format!("{name} is not shared with {user}"),
            Self::NoSuchWorkspace { name, namespace } => {
                format!("there is no workspace {name} in the namespace {namespace}")
            }
            Self::WorkspaceInUse { name, sandbox } => {
                format!("the workspace {name} is in use by {sandbox}")
            }
            Self::NodeInNoPool { name } => format!("no pool has a node {name}"),
            Self::NoSuchNode { name } => format!("there is no Node {name}"),
            Self::NoNodesToConvert => "one machine has no nodes to convert".into(),
            Self::NoRecycleJob { node } => {
                format!("the pool of {node} has no Job to recycle it with")
            }
            Self::WorkspacesOnNode { node, workspaces } => format!(
                "these workspaces live on {node}: {}",
                describe_workspaces(workspaces)
            ),
            Self::NodeBlocked { name, why } => format!("{name} is blocked: {why}"),
        }
    }
}

/// An error's cause, with our own words for failures and denials.
pub fn cause_of(error: &Error, time: TimeFormat) -> String {
    error.explain_with(|cause| match cause.downcast_ref::<Failure>() {
        Some(failure) => Some(failure.words(time)),
        None => Denial::of(cause).map(|denial| denial.to_string()),
    })
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.words(utc))
    }
}

impl std::error::Error for Failure {}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::of(failure)
    }
}
