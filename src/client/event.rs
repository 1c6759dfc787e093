//! What happens while a call is under way.

use std::path::Path;

use super::Connection;
use crate::api::{Booking, IdleRule, LastRequest, Slice, Span, Workspace};
use crate::error::Error;
use crate::host::progress::Sink;
use crate::k8s::listing::Unreadable;
use crate::model::finding::Finding;
use crate::model::{Delay, NodeState, Sandbox};

pub enum Event<'a> {
    /// An object that a later version may have stored is left out of a list.
    Unreadable(&'a Unreadable),
    /// It is listed, without the values that only a later version knows.
    PartlyRead(&'a Sandbox),

    /// What a request would get, before it is sent.
    Drafted {
        name: &'a str,
        booking: &'a Booking,
        connection: &'a Connection,
    },
    /// The sandbox `name` is going to be as that was.
    Repeating {
        name: &'a str,
        last: &'a LastRequest,
    },
    /// That of the sandbox that is repeated.
    UserDataGone {
        name: &'a str,
    },
    /// Before a root disk is saved.
    OtherFilesGoAlong {
        has_workspace: bool,
    },
    NvlinkOff,
    OnlyASlice(&'a Slice),
    /// Its lease can be reclaimed under this rule.
    IdleRule(IdleRule),
    UsageRowsUnreadable(u32),
    /// In these namespaces, whose sandboxes the user may not list.
    RunningLeasesUnseen(&'a [&'a str]),
    /// A driver or tools are asked for, and this machine's guests cannot download them.
    GuestsOffline,
    /// With why there is no KVM.
    SlowBoot(&'a str),

    /// Its headline has changed.
    Changed(&'a Sandbox),
    Delayed {
        name: &'a str,
        delay: &'a Delay,
    },
    /// With what its guest waits for.
    Pending {
        name: &'a str,
        why: &'a str,
    },
    ControllerSilent {
        name: &'a str,
    },
    WaitingItsTurn {
        name: &'a str,
    },
    Checked(&'a [Finding]),
    SetUpNotFollowed {
        name: &'a str,
        cause: &'a Error,
    },
    Deleting {
        name: &'a str,
        grace: Span,
    },

    Restarting {
        name: &'a str,
    },
    /// `has_crashed_before` says that it was found so, and did not crash under this call.
    Resetting {
        name: &'a str,
        has_crashed_before: bool,
    },
    FreshRootDisk,
    KernelArgumentsKept(&'a Error),
    Booted {
        name: &'a str,
        release: &'a str,
        driver: &'a str,
    },
    ConsoleSaved {
        name: &'a str,
        file: &'a Path,
    },
    ConsoleNotSaved(&'a Error),
    /// Why part of a trace stays without files and lines.
    NoLines(&'a Error),
    /// The build that has them is in the guest.
    BuildOutOfReach {
        name: &'a str,
    },
    /// `None`: because the pool's root disks do not survive a crash.
    OutputLost(Option<&'a Error>),

    /// A failure that the call goes on after.
    Failed(&'a Error),
    /// As `Failed`, of a guest that is about to go, and so is past any advice.
    FailedForGood(&'a Error),

    NodeChanged {
        name: &'a str,
        state: &'a NodeState,
    },
    NodeUnanswered {
        name: &'a str,
    },
    NoPoolSelects {
        node: &'a str,
    },
    AbandoningWorkspaces(&'a [Workspace]),
}

/// An error in a face's own words.
pub struct Explanation {
    pub cause: String,
    pub next_step: Option<String>,
}

/// A face of glovebox, as the client sees it.
pub trait Observer: Sink {
    fn event(&self, event: Event);

    /// For a failure that becomes part of a result, as in a step of `verify`.
    fn explain(&self, error: &Error) -> Explanation;
}
