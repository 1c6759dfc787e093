//! What the client tells of, as lines on stderr.

use super::terminal::{Terminal, note};
use super::{advice, clock};
use crate::api::{Booking, Time};
use crate::client::follow::Alarm;
use crate::client::{Event, Explanation, Observer, describe_workspaces};
use crate::error::Error;
use crate::model::wording::{self, describe_gpus};
use crate::model::{Sandbox, finding};
use crate::text::{count, listed, printable};

impl Observer for Terminal {
    fn event(&self, event: Event) {
        note(match event {
            Event::Unreadable(object) => format!("warning: {} is left out, since this version of glovebox cannot read it: {}", object.key, printable(&object.error)),
            Event::Drafted { name, booking, connection } => format!("{name}: {} on {}, namespace {}", summary(booking), connection.endpoint.description, connection.namespace),
            Event::PartlyRead(sandbox) => format!("warning: only a later version of glovebox can read {} of {}", printable(&listed(sandbox.unread_fields())), sandbox.key().name),
            Event::Repeating { name, last } => format!("{name}: as {} was, which you asked for at {}", last.sandbox, clock::at(last.at)),
            Event::UserDataGone { name } => format!("warning: the user data of {name} went with it, so this one has none; a kept root disk still has what it did, and --user-data gives it again"),
            Event::OtherFilesGoAlong { has_workspace } => format!("note: keys, the machine's identity, user data, the proxy and logs are left out{}; every other file on the root disk goes with the image, to whoever can boot it", if has_workspace { ", and so are /workspace and your home" } else { ", but NOT your home, since this sandbox has no workspace" }),
            Event::NvlinkOff => "note: NVLink is off, since these GPUs come without their board's switches; they talk over PCIe".into(),
            Event::OnlyASlice(slice) => format!("note: {}", wording::slice_caveat(slice)),
            Event::IdleRule(rule) => format!("note: {}", wording::idle_rule(rule)),
            Event::UsageRowsUnreadable(rows) => format!("warning: {} of the UsageRecords cannot be read, and so is left out", count(rows, "line")),
            Event::RunningLeasesUnseen(namespaces) => format!("note: leases that still run in {} are left out, since you may not list them", listed(namespaces)),
            Event::GuestsOffline => "warning: guests are offline, so only a driver and tools that are baked in will be there; `glovebox local up --online` undoes that".into(),
            Event::SlowBoot(why) => format!("note: {why}, so this image takes minutes to boot; `--image mini` takes seconds"),
            Event::Changed(sandbox) => line(sandbox),
            Event::Delayed { name, delay } => format!("{name}: {}", printable(&wording::delay(delay, clock::at))),
            Event::Pending { name, why } => format!("{name}: {}", printable(why)),
            Event::ControllerSilent { name } => format!("{name}: the controller has not answered; ask an administrator whether it runs"),
            Event::WaitingItsTurn { name } => format!("{name}: waiting its turn like any other request; Ctrl-C withdraws it"),
            Event::Checked(findings) => finding::render(findings),
            Event::SetUpNotFollowed { name, cause } => format!("warning: set-up could not be followed from here ({}); `glovebox check {name}` says how it went", cause.explain().lines().last().unwrap_or_default()),
            Event::Deleting { name, grace } => format!("{name}: shutting down; this takes up to {grace}"),
            Event::Restarting { name } => format!("{name}: restarting"),
            Event::Resetting { name, has_crashed_before: true } => format!("{name}: has crashed; resetting it"),
            Event::Resetting { name, .. } => format!("{name}: resetting it"),
            Event::FreshRootDisk => "note: its root disk is not persistent, so it starts from a fresh one".into(),
            Event::KernelArgumentsKept(error) => format!("warning: its kernel arguments stay as they were: {}", error.explain()),
            Event::Booted { name, release, driver } => format!("{name}: runs {release}, {driver}"),
            Event::ConsoleSaved { name, file } => format!("{name}: its whole console is saved in {}", file.display()),
            Event::ConsoleNotSaved(error) => format!("warning: its console is not saved: {}", error.explain()),
            Event::NoLines(error) => format!("note: some frames have no file and line: {}", printable(&error.explain_with_hint())),
            Event::BuildOutOfReach { name } => format!("note: files and lines come from a build inside {name}, so they are shown only while that is ready"),
            Event::OutputLost(Some(error)) => format!("warning: its output is lost: {}", error.explain()),
            Event::OutputLost(None) => "warning: its output is lost, since this pool's root disks do not survive a crash".into(),
            Event::Failed(error) => return advice::report(error),
            Event::FailedForGood(error) => return advice::report_without_advice(error),
            Event::NodeChanged { name, state } => format!("{name}: {}", printable(&wording::node(state, clock::at))),
            Event::NodeUnanswered { name } => format!("{name}: the controller has not answered; is it running?"),
            Event::NoPoolSelects { node } => format!("warning: no pool's nodeSelector matches {node}, so none will serve it"),
            Event::AbandoningWorkspaces(workspaces) => format!("warning: abandoning the workspaces {}", printable(&describe_workspaces(workspaces))),
        });
    }

    fn explain(&self, error: &Error) -> Explanation {
        advice::explain(error)
    }
}

/// How a sandbox is doing, after its name.
pub fn line(sandbox: &Sandbox) -> String {
    wording::line(sandbox, clock::at, Time::now())
}

pub fn alarm(alarm: Alarm) -> String {
    match alarm {
        Alarm::EndingSoon {
            name,
            request: Some(request),
            ..
        } => {
            format!(
                "{name} ends {}",
                printable(&wording::end_request(request, clock::at_and_in))
            )
        }
        Alarm::EndingSoon { name, at, .. } => format!(
            "{name} ends at {}; `glovebox extend {name} --by 1h` asks for more",
            clock::at_and_in(at)
        ),
        Alarm::ShuttingDown(sandbox) => format!("{}; shutting down", line(sandbox)),
    }
}

pub fn summary(booking: &Booking) -> String {
    let mut parts = vec![describe_gpus(booking.gpus, &booking.model)];
    if booking.cpus > 0 {
        parts.extend([count(booking.cpus, "CPU"), booking.memory.to_string()]);
    }
    format!(
        "{}, {}, for {}",
        parts.join(", "),
        booking.image,
        booking.duration
    )
}
