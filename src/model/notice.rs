//! What an owner is told. Each notice follows from a change of status, so it is given once, by the writer.

use crate::api::{PROMISE_KEPT, Phase, READY, Sandbox, Time, reason};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NoticeKind {
    Granted,
    Ready,
    /// The clock started without SSH.
    NotReady,
    Extended,
    PromiseMoved,
    EndingSoon,
    Ended,
    Panicked,
    WorkspaceExpiring,
    NodeQuarantined,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    pub kind: NoticeKind,
    /// The Event's reason.
    pub reason: String,
    /// Our own words, with nothing of a user's in them.
    pub headline: String,
    /// May quote users, guests and other controllers.
    pub detail: String,
    /// Whether somebody other than its owner has deleted the sandbox.
    pub is_by_another: bool,
}

impl Notice {
    pub fn new(kind: NoticeKind, headline: String, detail: &str) -> Self {
        Self {
            kind,
            reason: format!("{kind:?}"),
            headline,
            detail: detail.into(),
            is_by_another: false,
        }
    }

    /// Of a sandbox whose status says why.
    pub fn ended(sandbox: &Sandbox) -> Self {
        let status = sandbox.status.clone().unwrap_or_default();
        Self {
            is_by_another: status.reason == reason::DELETED
                && sandbox
                    .deleted_by()
                    .is_some_and(|user| user != sandbox.spec.owner),
            reason: status.reason,
            ..Self::new(NoticeKind::Ended, "ended".into(), &status.message)
        }
    }

    pub fn is_warning(&self) -> bool {
        matches!(
            self.kind,
            NoticeKind::NotReady
                | NoticeKind::PromiseMoved
                | NoticeKind::EndingSoon
                | NoticeKind::Panicked
                | NoticeKind::WorkspaceExpiring
                | NoticeKind::NodeQuarantined
        ) || [reason::START_FAILED, reason::REFUSED].contains(&&*self.reason)
    }

    /// Whether it changes who holds what, or until when.
    pub fn is_audited(&self) -> bool {
        matches!(
            self.kind,
            NoticeKind::Granted | NoticeKind::Extended | NoticeKind::Ended
        )
    }

    /// Whether it is worth a message in a chat, beyond an Event.
    pub fn is_for_chat(&self) -> bool {
        !matches!(
            self.kind,
            NoticeKind::Granted | NoticeKind::Extended | NoticeKind::Panicked
        ) && (self.reason != reason::DELETED || self.is_by_another)
    }

    pub fn text(&self) -> String {
        if self.detail.is_empty() {
            self.headline.clone()
        } else {
            format!("{}: {}", self.headline, self.detail)
        }
    }
}

pub fn between(old: &Sandbox, new: &Sandbox, now: Time) -> Vec<Notice> {
    let (before, Some(after)) = (old.status.clone().unwrap_or_default(), &new.status) else {
        return Vec::new();
    };
    let mut notices = Vec::new();
    let mut tell = |kind, headline: String, detail: &str| {
        notices.push(if kind == NoticeKind::Ended {
            Notice::ended(new)
        } else {
            Notice::new(kind, headline, detail)
        });
    };
    let expiry = after.expires_at.unwrap_or_default();
    match (before.phase, after.phase, &after.booking) {
        (None | Some(Phase::Queued), Some(Phase::Starting), Some(booking)) => {
            let gpus = crate::policy::describe_gpus(booking.gpus, &booking.model);
            tell(
                NoticeKind::Granted,
                format!("granted for {}", booking.duration),
                &format!("{gpus} on {}", booking.node),
            );
        }
        (Some(Phase::Starting), Some(Phase::Running), _) if new.is(READY) => {
            tell(NoticeKind::Ready, format!("ready until {expiry}"), "")
        }
        (Some(Phase::Starting), Some(Phase::Running), _) => {
            tell(
                NoticeKind::NotReady,
                format!("not ready, but its lease runs until {expiry}"),
                &after.message,
            );
        }
        _ if new.is_over() && !old.is_over() => {
            tell(NoticeKind::Ended, "ended".into(), &after.message)
        }
        (Some(_), ..) if before.expires_at.is_some_and(|old| old < expiry) => {
            tell(NoticeKind::Extended, format!("extended until {expiry}"), "")
        }
        _ => {}
    }
    let delay = |sandbox: &Sandbox| {
        sandbox
            .condition(PROMISE_KEPT)
            .map(|condition| condition.message.clone())
    };
    if let Some(why) =
        delay(new).filter(|why| before.phase.is_some() && delay(old).as_ref() != Some(why))
    {
        tell(NoticeKind::PromiseMoved, "rescheduled".into(), &why);
    }
    if new.ready_reason() == reason::PANICKED && old.ready_reason() != reason::PANICKED {
        tell(NoticeKind::Panicked, "crashed".into(), &after.message);
    }
    if after.warned_at > before.warned_at {
        let advice = format!("`glovebox extend {} --by 1h` asks for more", new.key().name);
        tell(
            NoticeKind::EndingSoon,
            format!(
                "ends in {}, at {expiry}; {advice}",
                (expiry - now).rounded()
            ),
            "",
        );
    }
    notices
}
