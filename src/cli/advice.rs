//! Errors as the command line words them: times in the user's zone, and a command or a flag as the next step.

use kube::ResourceExt;

use super::clock;
use super::terminal::note;
use crate::client::{Denial, Explanation, Failure, cause_of};
use crate::error::Error;
use crate::k8s::login::LOG_IN_AGAIN;
use crate::model::{Refusal, Setting, State};
use crate::text::{listed, printable};

pub fn explain(error: &Error) -> Explanation {
    let cause = cause_of(error, clock::at);
    let own = error
        .find()
        .and_then(after_failure)
        .or_else(|| error.find::<Refusal>()?.advice(as_flag, clock::at));
    Explanation {
        cause,
        next_step: own.or_else(|| {
            error
                .next_step()
                .or_else(|| after_api_error(error))
                .map(Into::into)
        }),
    }
}

pub fn report(error: &Error) {
    let explanation = explain(error);
    print_tidily("error", &explanation.cause);
    if let Some(hint) = &explanation.next_step {
        print_tidily("hint", hint);
    }
}

pub fn report_without_advice(error: &Error) {
    print_tidily("error", &explain(error).cause);
}

fn print_tidily(label: &str, text: &str) {
    let lines: Vec<_> = text.lines().map(printable).collect();
    note(format!("{label}: {}", lines.join("\n")));
}

fn as_flag(setting: Setting) -> &'static str {
    match setting {
        Setting::Pool => "--pool",
        Setting::Image => "--image",
        Setting::NoGpus => "`--gpus 0`",
        Setting::Workspace => "--workspace",
        Setting::NoWorkspace => "--no-workspace",
        Setting::WorkspaceSize => "--workspace-size",
        Setting::Start => "--at",
        Setting::FreshRoot => "--fresh-root",
        Setting::NoKeptRoot => "--no-keep-root",
    }
}

fn after_failure(failure: &Failure) -> Option<String> {
    Some(match failure {
        Failure::NotInstalled { .. } => "an administrator must install its Helm chart; --local picks this machine".into(),
        Failure::NoSuchSandbox { .. } => "`glovebox list` shows those that there are".into(),
        Failure::NoSandbox { .. } => "`glovebox create` makes one".into(),
        Failure::SeveralSandboxes(names) => format!("name one: {}", listed(names)),
        Failure::NameOfAnother { .. } => "give another: `glovebox create NAME`".into(),
        Failure::NameOfATool { .. } => "remove it there, or give another name: `glovebox create NAME`".into(),
        Failure::NameInUse(sandbox) if !sandbox.holds() => format!("`glovebox wait {0}` waits for it, and `glovebox change {0}` gives it other terms; or give another name: `glovebox create NAME`", sandbox.name_any()),
        Failure::NameInUse(sandbox) if sandbox.is_off() || sandbox.has_panicked() => format!("`glovebox restart {}` boots it again; or give another name: `glovebox create NAME`", sandbox.name_any()),
        Failure::NameInUse(sandbox) => format!("enter it with `glovebox ssh {}`, or give another name: `glovebox create NAME`", sandbox.name_any()),
        Failure::NothingToRepeat { .. } => "`glovebox create` makes a first one, and `glovebox workspace list` shows the workspaces".into(),
        Failure::NotRunning(sandbox) if sandbox.is_running() => "try again once it is ready".into(),
        Failure::NotRunning(sandbox) => format!("try again once it is ready, which `glovebox wait {}` waits for", sandbox.name_any()),
        Failure::NoWorkspaceForRoot { name } => format!("`glovebox image save IMAGE --in {name}` keeps what is on its root disk"),
        Failure::NoKeptRoot { .. } => "`glovebox workspace list` shows those that do".into(),
        Failure::ImageNeedsARegistry { .. } => "give a reference that you may push to and the nodes may pull, such as registry.example.com/team/name:tag".into(),
        Failure::ImageNameTaken { .. } => "choose another name".into(),
        Failure::NeverBooted(sandbox) if sandbox.is_off() => format!("`glovebox logs {}` shows its console", sandbox.name_any()),
        Failure::NeverBooted(sandbox) if sandbox.has_panicked() && sandbox.is_running() => format!("`glovebox logs {} --crash` prints the oops", sandbox.name_any()),
        Failure::NeverBooted(sandbox) if sandbox.spec.keeps_root() => format!("`glovebox logs {0}` shows its boot; if its kept root disk is broken, `glovebox delete {0}` and then `glovebox again {0} --fresh-root` start from a new one and leave /workspace alone", sandbox.name_any()),
        Failure::NotStarted(sandbox) => format!("it has no guest until it starts; `glovebox wait {0}` waits for that, and `glovebox ssh --wait {0}` then logs in", sandbox.name_any()),
        Failure::Crashed { name, .. } => format!("`glovebox logs {name} --crash` prints the oops, and `glovebox restart {name}` boots it again"),
        Failure::Unwell(sandbox) if sandbox.has_panicked() => format!("`glovebox logs {} --crash` prints the oops", sandbox.name_any()),
        Failure::NoCrash { name } => format!("only kernel panics count; `glovebox logs {name}` has the rest of its console"),
        Failure::UnknownUser { lookalikes, .. } => format!("run it again with the whole name, {}; --exact takes the name as it is", lookalikes[0]),
        Failure::NotChanged { sandbox, .. } if matches!(sandbox.state(), State::Queued { .. }) => "it keeps its place in the queue".into(),
        Failure::HostKeyUnknown(_) => "try again in a moment".into(),
        Failure::NeverBooted(sandbox) => format!("`glovebox logs {0}` shows its boot; `glovebox delete {0}` gives it back", sandbox.name_any()),
        Failure::RestartTimedOut { name, .. } => format!("`glovebox show {name}` and `glovebox logs {name}` say why"),
        Failure::Over(sandbox) if sandbox.has_booted() && !sandbox.is_deleted() => format!("`glovebox logs {0}` has the last of its console; `glovebox again {0}` asks for the same again", sandbox.name_any()),
        Failure::Over(sandbox) if sandbox.state().grant().is_some() && !sandbox.is_deleted() => format!("`glovebox again {}` asks for the same again, for its owner", sandbox.name_any()),
        Failure::Over(sandbox) => format!("`glovebox create {}` makes a new one", sandbox.name_any()),
        Failure::NotGone { name, .. } => format!("the deletion stands; `glovebox show {name}` says how far it is"),
        Failure::ConsoleClosed { name } => format!("`glovebox show {name}` says which"),
        Failure::NoEarlierBoot { .. } => "leave out --previous for the latest".into(),
        Failure::OutputNotFetched { name, dir, .. } => format!("{name} stays until its lease ends, with the output in {dir}; `glovebox delete {name}` gives it back"),
        Failure::NoPromise(_) => "it can be extended once it has a promised start; `glovebox gpus` shows which nodes are unavailable".into(),
        Failure::ClockNotStarted { name } => format!("give a length, as in `glovebox extend {name} --by 2h`"),
        Failure::EndsLaterAlready { name, .. } => format!("`glovebox end {name} --in DURATION` shortens it"),
        Failure::PastMaximum { name, max, granted, .. } if granted < max => format!("the most you can add is `glovebox extend {name} --by {}`", *max - *granted),
        Failure::PastMaximum { name, .. } => format!("this lease is as long as it can be; `glovebox again {name} --no-wait` books the next on the same workspace"),
        Failure::NotWaiting(_) => "only a request that waits can be put first".into(),
        Failure::AskedToEnd { name, .. } => format!("whoever asked can call that off with `glovebox end {name} --cancel`"),
        Failure::EndNeedsAReason { .. } => "add --reason TEXT".into(),
        Failure::EndsSoonerAlready { name, .. } => format!("give a shorter time; `glovebox extend {name} 1h` asks for more"),
        Failure::NodeBooked { .. } => "leave out --at to take that time; or add --force, with --dry-run to see who would move".into(),
        Failure::NoMaintenance { .. } => "`glovebox gpus` shows what is booked".into(),
        Failure::Unanswered(_) => "the request stands; ask an administrator whether the controller is running".into(),
        Failure::SharedWithOwner { .. } => "name a colleague".into(),
        Failure::NotSharedWith { others, .. } if others.is_empty() => "it is shared with nobody".into(),
        Failure::NotSharedWith { others, .. } => format!("it is shared with {}", listed(others)),
        Failure::NoSuchWorkspace { .. } => "`glovebox workspace list` shows those that there are".into(),
        Failure::WorkspaceInUse { sandbox, .. } => format!("wait until {sandbox} has ended; `glovebox end {sandbox} --reason TEXT` ends it sooner"),
        Failure::NodeInNoPool { .. } => "`glovebox node list` shows those that there are".into(),
        Failure::NoSuchNode { .. } => "`kubectl get nodes` lists them".into(),
        Failure::NoNodesToConvert => "`glovebox local bind` and `local unbind` move its GPUs".into(),
        Failure::NoRecycleJob { .. } => "set its spec.recycle, as docs/nodes.md shows".into(),
        Failure::WorkspacesOnNode { .. } => "have their owners copy and delete them, or add --abandon-workspaces".into(),
        Failure::NodeBlocked { .. } => "the request stands, and goes on once that is mended".into(),
        Failure::Unwell(_) | Failure::NotChanged { .. } | Failure::BootTimedOut(_) | Failure::NotDoneInTime { .. } | Failure::Deleted { .. } | Failure::ShutOut { .. } | Failure::NoConsoleKept(_) => return None,
    })
}

fn after_api_error(error: &Error) -> Option<&'static str> {
    if error.find::<kube::client::AuthError>().is_some() {
        return Some(LOG_IN_AGAIN);
    }
    let answer = error.find::<kube::Error>()?;
    match answer {
        kube::Error::Api(status) => match status.code {
            401 => Some("your login has expired or is not accepted; log in to the cluster again"),
            403 => Some(match Denial::of(answer) {
                Some(Denial::NoWayIn) => {
                    "its owner can let you in with `glovebox share USER --in NAME`"
                }
                Some(Denial::NotAnEngineer) => {
                    "check --context and --namespace; otherwise an administrator must add you to the engineers' group"
                }
                Some(Denial::ByPolicy(_)) => return None,
                Some(Denial::NotAnAdministrator) | None => "ask an administrator",
            }),
            422 => {
                Some("change what sets that field; docs/api.md has each field's form and limits")
            }
            429 | 500.. => Some("try again in a moment"),
            _ => None,
        },

        kube::Error::Service(_) | kube::Error::HyperError(_) => Some(
            "check your network and VPN, and that this is the cluster you mean; --local picks this machine",
        ),
        _ => None,
    }
}
