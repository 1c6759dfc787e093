//! Other terms for a request that waits.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{GpuRequest, SandboxSpec, Size, Span, Time};

/// What it leaves out stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    /// Tells it from an earlier change that asked for the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub id: Option<String>,
    /// In place of `spec.gpus`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpus: Option<GpuRequest>,
    /// In place of `spec.cpus`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 4096))]
    pub cpus: Option<u32>,
    /// In place of `spec.memory`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Size>,
    /// In place of `spec.lease.duration`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration: Option<Span>,
    /// In place of `spec.lease.notBefore`. A time that has passed means as soon as possible.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_before: Option<Time>,
    /// The latest promise to take. Absent: the present one, or `notBefore` if that is later.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_by: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ChangeAnswer {
    /// The `spec.change` that was judged.
    pub asked: Change,
    /// Why the request keeps its old terms and its old promise. Absent: it has the new ones.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
}

impl Change {
    pub fn applied_to(&self, mut spec: SandboxSpec) -> SandboxSpec {
        spec.gpus = self.gpus.clone().or(spec.gpus);
        spec.cpus = self.cpus.or(spec.cpus);
        spec.memory = self.memory.or(spec.memory);
        spec.lease.duration = self.duration.or(spec.lease.duration);
        spec.lease.not_before = self.not_before.or(spec.lease.not_before);
        spec
    }

    /// The latest start that its owner has agreed to, given the one that they were `promised`.
    pub fn latest_start(&self, promised: Option<Time>) -> Option<Time> {
        self.start_by
            .or(promised
                .map(|promised| self.not_before.map_or(promised, |time| time.max(promised))))
    }
}
