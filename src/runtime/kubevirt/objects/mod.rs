//! KubeVirt's and CDI's objects, with only the fields that we use.
//!
//! What we create (`new_vm`, `domain`, `new_data_volume`) cannot be read, and what we read cannot be written
//! back, so an update never drops a field that is missing here. Reading never fails.

pub mod data_volume;
pub mod domain;
pub mod installation;
pub mod instance;
pub mod kernel_boot;
pub mod new_data_volume;
pub mod new_vm;
pub mod vm;

use kube::api::{DynamicObject, ObjectMeta};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

/// An object as it was read.
pub struct Object<Spec, Status> {
    pub metadata: ObjectMeta,
    pub spec: Spec,
    pub status: Status,
}

impl<Spec, Status> From<DynamicObject> for Object<Spec, Status>
where
    Spec: DeserializeOwned + Default,
    Status: DeserializeOwned + Default,
{
    fn from(object: DynamicObject) -> Self {
        Self {
            metadata: object.metadata,
            spec: Spec::deserialize(&object.data["spec"]).unwrap_or_default(),
            status: Status::deserialize(&object.data["status"]).unwrap_or_default(),
        }
    }
}

/// A field that is null or of another shape reads as a missing one, and spoils none beside it.
fn or_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: DeserializeOwned + Default,
{
    Ok(T::deserialize(Value::deserialize(deserializer)?).unwrap_or_default())
}

/// `{}`, which selects an option with its defaults.
#[derive(Serialize)]
pub struct Empty {}

#[derive(Default, Deserialize)]
pub struct Conditions(pub Vec<Condition>);

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Condition {
    #[serde(rename = "type", deserialize_with = "or_default")]
    pub kind: String,
    #[serde(deserialize_with = "or_default")]
    pub status: String,
    #[serde(deserialize_with = "or_default")]
    pub reason: String,
    #[serde(deserialize_with = "or_default")]
    pub message: String,
}

impl Conditions {
    pub fn find(&self, kind: &str, status: &str) -> Option<&Condition> {
        self.0
            .iter()
            .find(|condition| condition.kind == kind && condition.status == status)
    }

    /// Whatever its status.
    pub fn has(&self, kind: &str) -> bool {
        self.0.iter().any(|condition| condition.kind == kind)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::installation::Installation;
    use super::instance::{Instance, Phase};
    use super::*;

    fn read<T: From<DynamicObject>>(object: Value) -> T {
        from_value::<DynamicObject>(object).unwrap().into()
    }

    #[test]
    fn an_odd_field_spoils_none_beside_it() {
        let instance: Instance = read(json!({"metadata": {}, "status": {
            "phase": "Hibernating",
            "later": {"field": 1},
            "interfaces": "none",
            "phaseTransitionTimestamps": [{"phase": null}, {"phase": "Running"}],
            "conditions": [{"type": "Ready", "status": "True", "reason": null, "message": 7}],
        }}));
        let status = instance.status;
        assert_eq!(status.phase, Phase::Other);
        assert!(status.interfaces.is_empty());
        assert_eq!(status.phase_transition_timestamps[1].phase, Phase::Running);
        assert!(status.conditions.find("Ready", "True").is_some());
    }

    #[test]
    fn an_empty_list_of_permitted_devices_is_not_a_missing_one() {
        let permitted = |configuration| {
            read::<Installation>(json!({"metadata": {}, "spec": {"configuration": configuration}}))
                .spec
                .configuration
                .permitted_resources()
        };
        let devices = json!({"pciHostDevices": [{"resourceName": "nvidia.com/H100"}, {}]});
        assert_eq!(permitted(json!({})), None);
        assert_eq!(
            permitted(json!({"permittedHostDevices": {}})),
            Some(Vec::new())
        );
        assert_eq!(
            permitted(json!({"permittedHostDevices": devices})),
            Some(vec!["nvidia.com/H100".into()])
        );
    }
}
