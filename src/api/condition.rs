//! Standard Kubernetes conditions.

use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
pub use meta::Condition;

use super::Time;

/// What a condition says, apart from when it came to say it.
#[derive(Clone, Debug, PartialEq)]
pub struct ConditionValue {
    pub holds: bool,
    pub reason: String,
    pub message: String,
}

impl ConditionValue {
    pub fn yes(reason: &str, message: impl Into<String>) -> Self {
        Self {
            holds: true,
            reason: reason.into(),
            message: message.into(),
        }
    }

    pub fn no(reason: &str, message: impl Into<String>) -> Self {
        Self {
            holds: false,
            reason: reason.into(),
            message: message.into(),
        }
    }
}

/// Sets a condition, keeping its transition time unless its truth changes.
pub fn set_condition(
    conditions: &mut Vec<Condition>,
    kind: &str,
    value: ConditionValue,
    observed_generation: Option<i64>,
    now: Time,
) {
    let mut condition = Condition {
        type_: kind.into(),
        status: if value.holds { "True" } else { "False" }.into(),
        reason: value.reason,
        message: value.message,
        observed_generation,
        last_transition_time: meta::Time(now.timestamp()),
    };
    match conditions.iter_mut().find(|old| old.type_ == kind) {
        Some(old) => {
            if old.status == condition.status {
                condition.last_transition_time = old.last_transition_time.clone();
            }
            *old = condition;
        }
        None => conditions.push(condition),
    }
}
