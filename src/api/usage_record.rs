//! Who has had a pool's GPUs.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Span, Time};

/// On a UsageRecord: its day as a number, such as 20270104, which a selector can compare.
pub const DAY_LABEL: &str = "glovebox.dev/day";

/// A pool's ended leases of one UTC day, in numbered parts when they are many.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "glovebox.dev",
    version = "v1alpha1",
    kind = "UsageRecord",
    doc = "A pool's ended leases of one UTC day, in numbered parts when they are many. `glovebox usage` sums them.",
    derive = "PartialEq",
    selectable = ".spec.pool",
    printcolumn = r#"{"name":"Pool","type":"string","jsonPath":".spec.pool"}"#
)]
pub struct UsageRecordSpec {
    /// The pool.
    pub pool: String,
    /// In a day's first part: the pool's GPUs as the day began, and each change after that.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub capacity: Vec<Capacity>,
    /// CSV with no header: a line for each lease, and for each request that gave up waiting. docs/usage.md has the columns.
    #[serde(default)]
    pub rows: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Capacity {
    /// When it was first seen.
    pub from: Time,
    /// The number of GPUs of each model.
    pub gpus: BTreeMap<String, u32>,
    /// For each of those models that is a slice, how many make one card.
    #[serde(
        rename = "perCard",
        default,
        skip_serializing_if = "BTreeMap::is_empty"
    )]
    pub per_card: BTreeMap<String, u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct UsageTerms {
    /// How long the pool's UsageRecords stay after their day.
    pub keep: Span,
}

impl Default for UsageTerms {
    fn default() -> Self {
        Self {
            keep: Span::days(400),
        }
    }
}
