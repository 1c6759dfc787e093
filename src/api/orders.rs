//! What is asked of the queue out of turn. Each has a reason for those whom it affects, and a name for the audit log.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Span, Time, USER_NAME};

/// In characters. It is quoted in statuses and Events, which must have room for the rest.
pub const LONGEST_REASON: usize = 256;
/// The most entries of one node's `maintenance`.
pub const MOST_MAINTENANCES: usize = 32;

/// A node is looked at afresh this long before its maintenance ends, so that nothing starts on one that is not back.
const LAST_OF_MAINTENANCE: Span = Span(30);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Promotion {
    /// Why, for those who are moved.
    #[serde(default)]
    #[schemars(length(max = LONGEST_REASON))]
    pub reason: String,
    /// Who has asked for it. It can name only whoever writes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 320), regex(pattern = USER_NAME))]
    pub by: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct EndRequest {
    /// When it ends at the latest.
    pub at: Time,
    /// Why, for its owner.
    #[serde(default)]
    #[schemars(length(max = LONGEST_REASON))]
    pub reason: String,
    /// Who has asked for it. It can name only whoever writes it. An owner can change a request only if it names them.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 320), regex(pattern = USER_NAME))]
    pub by: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Maintenance {
    /// When it begins.
    pub from: Time,
    /// When it ends.
    pub until: Time,
    /// Why, for everybody to read.
    #[serde(default)]
    #[schemars(length(max = LONGEST_REASON))]
    pub reason: String,
    /// Whether a start that was promised before may be put off for it. Otherwise that promise stands.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub force: bool,
    /// Who has booked it. It can name only whoever writes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 320), regex(pattern = USER_NAME))]
    pub by: Option<String>,
}

impl Maintenance {
    pub fn overlaps(&self, from: Time, until: Time) -> bool {
        self.from < until && from < self.until
    }

    pub fn includes(&self, time: Time) -> bool {
        (self.from..self.until).contains(&time)
    }
}

/// Until when a node with this maintenance may be off, or without its GPUs, and yet be counted on for afterwards.
pub fn excused_until(all: &[Maintenance], now: Time) -> Option<Time> {
    let end_of_that_at = |time: Time| {
        all.iter()
            .filter(|entry| entry.includes(time))
            .map(|entry| entry.until)
            .max()
    };
    let end = std::iter::successors(end_of_that_at(now), |&end| end_of_that_at(end)).last()?;
    Some(end - LAST_OF_MAINTENANCE).filter(|&until| now < until)
}
