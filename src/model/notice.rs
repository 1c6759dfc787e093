//! What people are told. Each notice follows from a change of a stored object, so it is given once.

use super::wording::{self, because, describe_gpus, utc};
use super::{Delay, End, EndReason, GuestState, Sandbox, State, Status};
use crate::api::{EndRequest, Maintenance, Promotion, Span, Time};

#[derive(Clone, Debug, PartialEq)]
pub enum Notice {
    Granted {
        duration: Span,
        gpus: u32,
        model: String,
        node: String,
    },
    Ready {
        until: Time,
    },
    /// The clock started without SSH.
    NotReady {
        until: Time,
        why: String,
    },
    Extended {
        until: Time,
    },
    PromiseMoved(Delay),
    Promoted(Promotion),
    EndScheduled(EndRequest),
    EndCalledOff,
    /// Its node is booked for maintenance during its lease.
    MaintenanceAhead(Maintenance),
    MaintenanceBooked(Maintenance),
    MaintenanceCancelled(Maintenance),
    EndingSoon {
        sandbox: String,
        at: Time,
        left: Span,
        can_be_extended: bool,
    },
    Idle {
        sandbox: String,
        since: Time,
        reclaim_at: Option<Time>,
        /// Empty: nobody.
        waiting: String,
    },
    Ended {
        end: End,
        expires_at: Option<Time>,
    },
    Panicked {
        message: String,
    },
    WorkspaceExpiring {
        workspace: String,
        at: Time,
    },
    NodeQuarantined {
        reason: String,
    },
    CardQuarantined {
        card: String,
        reason: String,
    },
    /// A pool has stopped starting guests.
    NetworkUnenforced {
        node: String,
    },
    /// The API server keeps refusing an object's status.
    StatusNotStored {
        why: String,
    },
}

impl Notice {
    /// Of a sandbox that is over.
    pub fn ended(sandbox: &Sandbox) -> Option<Self> {
        Some(Self::Ended {
            end: sandbox.state().end()?.clone(),
            expires_at: sandbox.expires_at(),
        })
    }

    /// What follows from one status of a sandbox giving way to another.
    pub fn between(old: &Sandbox, new: &Sandbox, now: Time) -> Vec<Self> {
        let name = new.key().name;
        let message = || wording::message(new.state(), &name, utc);
        let mut notices = Vec::new();
        match (old.state(), new.state()) {
            (State::New | State::Queued { .. }, State::Starting { grant, .. }) => {
                let booking = grant.booking.clone();
                notices.push(Self::Granted {
                    duration: booking.duration,
                    gpus: booking.gpus,
                    model: booking.model,
                    node: booking.node,
                });
            }
            (State::Starting { .. }, State::Running { grant, guest, .. }) => {
                let until = grant.expires_at;
                notices.push(match guest {
                    GuestState::Ready => Self::Ready { until },
                    _ => Self::NotReady {
                        until,
                        why: message(),
                    },
                });
            }
            _ if new.is_over() && !old.is_over() => notices.extend(Self::ended(new)),
            _ => {
                if let (Some(before), Some(until)) = (old.expires_at(), new.expires_at())
                    && before < until
                {
                    notices.push(Self::Extended { until });
                }
            }
        }
        if let Some(delay) = &new.status().delay
            && old.phase().is_some()
            && old.status().delay.as_ref() != Some(delay)
        {
            notices.push(Self::PromiseMoved(delay.clone()));
        }
        if new.has_panicked() && !old.has_panicked() {
            notices.push(Self::Panicked { message: message() });
        }
        if let Some(at) = new.expires_at()
            && warned_at(new) > warned_at(old)
        {
            notices.push(Self::EndingSoon {
                sandbox: name.clone(),
                at,
                left: (at - now).rounded(),
                can_be_extended: new
                    .status()
                    .end_request
                    .as_ref()
                    .is_none_or(|request| request.at > at),
            });
        }
        if !new.is_over() {
            notices.extend(Self::orders(old.status(), new.status()));
        }
        notices.extend(Self::idle(old, new));
        notices
    }

    fn orders(old: &Status, new: &Status) -> impl Iterator<Item = Self> {
        fn changed<T: Clone + PartialEq>(old: &Option<T>, new: &Option<T>) -> Option<T> {
            new.clone().filter(|_| new != old)
        }
        let is_called_off = old.end_request.is_some() && new.end_request.is_none();
        let notices = [
            changed(&old.promotion, &new.promotion).map(Self::Promoted),
            changed(&old.end_request, &new.end_request).map(Self::EndScheduled),
            is_called_off.then_some(Self::EndCalledOff),
            changed(&old.maintenance, &new.maintenance).map(Self::MaintenanceAhead),
        ];
        notices.into_iter().flatten()
    }

    /// What follows from a node's maintenance going from `old` to `new`.
    pub fn of_maintenance(old: &[Maintenance], new: &[Maintenance], now: Time) -> Vec<Self> {
        let only_in = |these: &[Maintenance], others: &[Maintenance]| -> Vec<_> {
            let is_news = |entry: &&Maintenance| entry.until > now && !others.contains(entry);
            these.iter().filter(is_news).cloned().collect()
        };
        let cancelled = only_in(old, new)
            .into_iter()
            .map(Self::MaintenanceCancelled);
        cancelled
            .chain(only_in(new, old).into_iter().map(Self::MaintenanceBooked))
            .collect()
    }

    /// Who has asked for it, of one that somebody has.
    pub fn by(&self) -> Option<&str> {
        let by = match self {
            Self::Promoted(Promotion { by, .. })
            | Self::MaintenanceBooked(Maintenance { by, .. })
            | Self::EndScheduled(EndRequest { by, .. })
            | Self::Ended {
                end:
                    End {
                        reason: EndReason::Requested(EndRequest { by, .. }),
                        ..
                    },
                ..
            } => by,
            _ => return None,
        };
        Some(by.as_deref().unwrap_or("unknown"))
    }

    fn idle(old: &Sandbox, new: &Sandbox) -> Option<Self> {
        let activity = &new.state().grant()?.activity;
        let before = &old.state().grant()?.activity;
        let reclaim_at = activity.state.reclaim_at();
        let is_news = activity.notice != before.notice || reclaim_at > before.state.reclaim_at();
        Some(Self::Idle {
            sandbox: new.key().name,
            since: activity.state.idle_since()?,
            reclaim_at,
            waiting: activity.notice.clone().filter(|_| is_news)?.waiting,
        })
    }

    /// The Event's reason.
    pub fn reason(&self) -> &str {
        match self {
            Self::Granted { .. } => "Granted",
            Self::Ready { .. } => "Ready",
            Self::NotReady { .. } => "NotReady",
            Self::Extended { .. } => "Extended",
            Self::PromiseMoved(_) => "PromiseMoved",
            Self::Promoted(_) => "Promoted",
            Self::EndScheduled(_) => "EndScheduled",
            Self::EndCalledOff => "EndCalledOff",
            Self::MaintenanceAhead(_) => "MaintenanceAhead",
            Self::MaintenanceBooked(_) => "MaintenanceBooked",
            Self::MaintenanceCancelled(_) => "MaintenanceCancelled",
            Self::EndingSoon { .. } => "EndingSoon",
            Self::Idle {
                reclaim_at: None, ..
            } => "SittingIdle",
            Self::Idle { .. } => "ReclaimingSoon",
            Self::Ended { end, .. } => end.reason.name(),
            Self::Panicked { .. } => "Panicked",
            Self::WorkspaceExpiring { .. } => "WorkspaceExpiring",
            Self::NodeQuarantined { .. } => "NodeQuarantined",
            Self::CardQuarantined { .. } => "CardQuarantined",
            Self::NetworkUnenforced { .. } => "NetworkUnenforced",
            Self::StatusNotStored { .. } => "StatusNotStored",
        }
    }

    pub fn end_reason(&self) -> Option<&EndReason> {
        match self {
            Self::Ended { end, .. } => Some(&end.reason),
            _ => None,
        }
    }

    pub fn is_warning(&self) -> bool {
        match self {
            Self::Granted { .. }
            | Self::Ready { .. }
            | Self::Extended { .. }
            | Self::Promoted(_)
            | Self::EndCalledOff
            | Self::MaintenanceBooked(_)
            | Self::MaintenanceCancelled(_) => false,
            Self::Ended { end, .. } => matches!(
                end.reason,
                EndReason::StartFailed(_) | EndReason::Refused(_) | EndReason::Idle
            ),
            _ => true,
        }
    }

    /// Whether it changes who holds what, or from when until when.
    pub fn is_audited(&self) -> bool {
        matches!(
            self,
            Self::Granted { .. }
                | Self::Ready { .. }
                | Self::NotReady { .. }
                | Self::Extended { .. }
                | Self::Ended { .. }
                | Self::Promoted(_)
                | Self::EndScheduled(_)
                | Self::EndCalledOff
                | Self::MaintenanceBooked(_)
                | Self::MaintenanceCancelled(_)
        )
    }

    /// Whether it is worth a message in a chat, beyond an Event.
    pub fn is_for_chat(&self) -> bool {
        !matches!(
            self,
            Self::Granted { .. }
                | Self::Extended { .. }
                | Self::Panicked { .. }
                | Self::StatusNotStored { .. }
        ) && self.end_reason() != Some(&EndReason::Deleted { by: None })
    }

    /// Our own words, with nothing of a user's in them.
    pub fn headline(&self) -> String {
        match self {
            Self::Granted { duration, .. } => format!("granted for {duration}"),
            Self::Ready { until } => format!("ready until {until}"),
            Self::NotReady { until, .. } => format!("not ready, but its lease runs until {until}"),
            Self::Extended { until } => format!("extended until {until}"),
            Self::PromiseMoved(_) => "rescheduled".into(),
            Self::Promoted(_) => "put first in the queue".into(),
            Self::EndScheduled(request) => format!("is to end at {}", request.at),
            Self::EndCalledOff => "is no longer to end early".into(),
            Self::MaintenanceAhead(Maintenance { from, until, .. }) => {
                format!(
                    "its node is booked for maintenance from {from} until {until}, which does not end this lease"
                )
            }
            Self::MaintenanceBooked(Maintenance { from, until, .. }) => {
                format!("booked for maintenance from {from} until {until}")
            }
            Self::MaintenanceCancelled(Maintenance { from, until, .. }) => {
                format!("no longer booked for maintenance from {from} until {until}")
            }
            Self::EndingSoon {
                at,
                left,
                can_be_extended: false,
                ..
            } => format!("ends in {left}, at {at}"),
            Self::EndingSoon {
                sandbox, at, left, ..
            } => format!(
                "ends in {left}, at {at}; `glovebox extend {sandbox} --by 1h` asks for more"
            ),
            Self::Idle {
                sandbox,
                since,
                reclaim_at: None,
                ..
            } => format!("idle since {since}; `glovebox delete {sandbox}` gives it back"),
            Self::Idle {
                sandbox,
                since,
                reclaim_at: Some(at),
                ..
            } => format!(
                "idle since {since}, and ends at {at} unless you use it or run `glovebox keep {sandbox} --for 2h`"
            ),
            Self::Ended { .. } => "ended".into(),
            Self::Panicked { .. } => "crashed".into(),
            Self::WorkspaceExpiring { workspace, at } => format!(
                "will be deleted at {at}; `glovebox create NAME --workspace {workspace}` keeps it"
            ),
            Self::NodeQuarantined { .. } => {
                "quarantined; `glovebox node restore NODE` lets it take sandboxes again".into()
            }
            Self::CardQuarantined { card, .. } => {
                format!(
                    "its card {card} is quarantined; `glovebox node restore NODE` lets sandboxes have it again"
                )
            }
            Self::NetworkUnenforced { .. } => {
                "starts no new guest; `glovebox doctor` says what to do".into()
            }
            Self::StatusNotStored { .. } => "its status cannot be stored".into(),
        }
    }

    /// May quote users, guests and other controllers.
    pub fn detail(&self) -> Option<String> {
        match self {
            Self::Granted {
                gpus, model, node, ..
            } => Some(format!("{} on {node}", describe_gpus(*gpus, model))),
            Self::NetworkUnenforced { node } => {
                Some(format!("NetworkPolicies are not enforced on {node}"))
            }
            Self::Idle { waiting, .. } if waiting.is_empty() => Some("nobody is waiting".into()),
            Self::Idle { waiting, .. } => Some(format!("waiting are {waiting}")),
            Self::PromiseMoved(delay) => Some(wording::delay(delay, utc)),
            // Its owner's next command quotes this Event, and adds the time in their own zone.
            Self::Ended {
                end:
                    End {
                        reason: EndReason::Deleted { by: Some(user) },
                        ..
                    },
                ..
            } => Some(format!("deleted by {user}")),
            Self::Ended { end, expires_at } => Some(wording::ending(end, *expires_at, utc)),
            Self::Promoted(Promotion { reason, .. })
            | Self::EndScheduled(EndRequest { reason, .. }) => {
                Some(format!("asked for by {}{}", self.by()?, because(reason)))
            }
            Self::MaintenanceAhead(Maintenance { reason: text, .. })
            | Self::MaintenanceBooked(Maintenance { reason: text, .. })
            | Self::MaintenanceCancelled(Maintenance { reason: text, .. })
            | Self::NotReady { why: text, .. }
            | Self::Panicked { message: text }
            | Self::NodeQuarantined { reason: text }
            | Self::CardQuarantined { reason: text, .. }
            | Self::StatusNotStored { why: text } => {
                Some(text.clone()).filter(|text| !text.is_empty())
            }
            Self::Ready { .. }
            | Self::Extended { .. }
            | Self::EndCalledOff
            | Self::EndingSoon { .. }
            | Self::WorkspaceExpiring { .. } => None,
        }
    }

    pub fn text(&self) -> String {
        match self.detail() {
            Some(detail) => format!("{}: {detail}", self.headline()),
            None => self.headline(),
        }
    }
}

fn warned_at(sandbox: &Sandbox) -> Option<Time> {
    match sandbox.state() {
        State::Running { warned_at, .. } => *warned_at,
        _ => None,
    }
}
