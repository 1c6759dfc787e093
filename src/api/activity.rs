//! Whether a guest is in use, and what a pool does about one that is not.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Span, Time};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.after.matches('[1-9]') && self.grace.matches('[1-9]')",
    "message": "after and grace must be more than zero",
}]))]
pub struct IdleRule {
    /// How long a guest must show no activity to count as idle.
    pub after: Span,
    /// Notify tells its owner once. Reclaim also ends the lease, if that lets a waiting request start sooner.
    pub action: IdleAction,
    /// From the notice that a lease will be reclaimed until it is.
    pub grace: Span,
}

impl Default for IdleRule {
    fn default() -> Self {
        Self {
            after: Span::hours(1),
            action: IdleAction::Notify,
            grace: Span::minutes(15),
        }
    }
}

/// In order of severity.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum IdleAction {
    None,
    Notify,
    Reclaim,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum ActivityState {
    Busy,
    Idle,
    #[default]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(transform = super::without_defaults)]
pub struct ActivityStatus {
    /// Busy: it has been active within the idle rule's `after`. Unknown: the guest does not say.
    pub state: ActivityState,
    /// Since when time is counted towards that state.
    pub since: Time,
    /// The time that it had been busy before `since`.
    pub busy: Span,
    /// The time that it had been idle before `since`.
    pub idle: Span,
    /// When an idle guest was last active.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_since: Option<Time>,
    /// When its owner was last told that it is idle.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notified_at: Option<Time>,
    /// Who was waiting then, in words.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub waiting: String,
    /// When the lease ends as Idle, unless the guest is used or kept before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reclaim_at: Option<Time>,
    /// What `glovebox keep` in the guest has asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kept_until: Option<Time>,
}
