//! What NVIDIA's GPU Operator does with a node.

use std::collections::BTreeMap;

use kube::ResourceExt;
use kube::api::DynamicObject;
use serde::Deserialize;
use serde_json::{Value, json};

pub const WORKLOAD_LABEL: &str = "nvidia.com/gpu.workload.config";
/// The start of the labels by which the operator places its operands.
pub const DEPLOY_LABEL: &str = "nvidia.com/gpu.deploy.";
pub const PASSTHROUGH: &str = "vm-passthrough";
pub const CONTAINER: &str = "container";
pub const VGPU: &str = "vm-vgpu";
pub const WORKLOADS: [&str; 3] = [CONTAINER, PASSTHROUGH, VGPU];

/// The active ClusterPolicy, which is the oldest.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub name: String,
    /// The operator's own.
    pub namespace: String,
    pub state: String,
    pub workloads: SandboxWorkloads,
    pub spec: Value,
}

impl Policy {
    pub fn of(object: DynamicObject) -> Self {
        let status = |field: &str| {
            object.data["status"][field]
                .as_str()
                .unwrap_or_default()
                .into()
        };
        let spec = object.data["spec"].clone();
        let workloads =
            serde_json::from_value(spec["sandboxWorkloads"].clone()).unwrap_or_default();
        Self {
            name: object.name_any(),
            namespace: status("namespace"),
            state: status("state"),
            workloads,
            spec,
        }
    }

    /// Whether a part that is on by default, such as `driver`, is on.
    pub fn has(&self, part: &str) -> bool {
        self.spec[part]["enabled"] != false
    }

    /// The parts that containers need and that are off, and how to turn them on.
    pub fn lacks_for_containers(&self) -> Option<(String, String)> {
        let off: Vec<_> = ["driver", "devicePlugin"]
            .into_iter()
            .filter(|part| !self.has(part))
            .collect();
        let fix =
            self.fix(&json!({"driver": {"enabled": true}, "devicePlugin": {"enabled": true}}));
        (!off.is_empty()).then(|| (off.join(" and "), fix))
    }

    /// Why no node at all can serve `mode`, and how to mend that.
    pub fn lacks_for_mode(&self, mode: &str) -> Option<(String, String)> {
        Some((
            self.workloads.fault(mode)?,
            self.fix(&json!({"sandboxWorkloads": {"enabled": true, "mode": mode}})),
        ))
    }

    pub fn finds_host_driver(
        &self,
        labels: &BTreeMap<String, String>,
        serves_containers: bool,
    ) -> bool {
        labels
            .get(&format!("{DEPLOY_LABEL}driver"))
            .is_some_and(|driver| driver == "pre-installed")
            || !self.has("driver") && serves_containers
    }

    /// For a patch, which replaces the whole list, so what is there already goes in it too.
    pub fn with_variables(&self, part: &str, wanted: &[(&str, &str)]) -> Value {
        let old = self.spec[part]["env"].as_array().into_iter().flatten();
        let kept = old
            .filter(|variable| wanted.iter().all(|(name, _)| variable["name"] != *name))
            .cloned();
        let new = wanted
            .iter()
            .map(|(name, value)| json!({"name": name, "value": value}));
        json!({"env": kept.chain(new).collect::<Value>()})
    }

    pub fn is_cozystacks(&self) -> bool {
        self.namespace == "cozy-gpu-operator"
    }

    /// How to change these fields of its spec, in the place that owns them.
    pub fn fix(&self, fields: &Value) -> String {
        if self.is_cozystacks() {
            return format!(
                "no stock variant of Cozystack does that: make your own Package cozystack.gpu-operator, with {} under spec.components.gpu-operator.values",
                json!({"gpu-operator": fields})
            );
        }
        format!(
            "kubectl patch clusterpolicy {} --type merge -p '{}'  # and in the operator's Helm values, or an upgrade undoes it",
            self.name,
            json!({"spec": fields})
        )
    }
}

/// `spec.sandboxWorkloads` of the active ClusterPolicy.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SandboxWorkloads {
    pub enabled: bool,
    pub default_workload: Option<String>,
    pub mode: Option<String>,
}

impl SandboxWorkloads {
    /// Why no node at all can serve `wanted`, which is `kubevirt` or `kata`, if that is so.
    pub fn fault(&self, wanted: &str) -> Option<String> {
        let mode = self.mode.as_deref().unwrap_or("kubevirt");
        if self.enabled {
            (mode != wanted).then(|| {
                format!("the GPU Operator's sandboxWorkloads.mode is {mode}, not {wanted}")
            })
        } else {
            Some("the GPU Operator's sandboxWorkloads.enabled is not true".into())
        }
    }
}

/// Whom a node's GPUs serve. With no operator, the label alone decides.
pub fn workload<'a>(
    operator: Option<&'a SandboxWorkloads>,
    labels: &'a BTreeMap<String, String>,
) -> &'a str {
    // The operator treats a misspelt label as none.
    let label = labels
        .get(WORKLOAD_LABEL)
        .filter(|mode| WORKLOADS.contains(&mode.as_str()));
    let mode = match operator {
        Some(operator) if !operator.enabled => None,
        Some(operator) => label.or(operator.default_workload.as_ref()),
        None => label,
    };
    mode.map_or(CONTAINER, String::as_str)
}

pub fn is_passthrough(
    operator: Option<&SandboxWorkloads>,
    labels: &BTreeMap<String, String>,
) -> bool {
    workload(operator, labels) == PASSTHROUGH
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_effective_mode_follows_the_operator() {
        let operator = |enabled, default: &str, mode: &str| {
            Some(SandboxWorkloads {
                enabled,
                default_workload: Some(default.into()),
                mode: Some(mode.into()),
            })
        };
        let cozystack = operator(true, PASSTHROUGH, "kubevirt");
        for (operator, label, expected) in [
            (cozystack.clone(), None, true),
            (cozystack.clone(), Some("vm-pasthrough"), true),
            (cozystack, Some("container"), false),
            (operator(true, "container", "kubevirt"), None, false),
            (
                operator(true, "container", "kubevirt"),
                Some(PASSTHROUGH),
                true,
            ),
            (
                operator(false, PASSTHROUGH, "kubevirt"),
                Some(PASSTHROUGH),
                false,
            ),
            (None, Some(PASSTHROUGH), true),
            (None, None, false),
        ] {
            let labels = label
                .map(|label| (WORKLOAD_LABEL.into(), label.into()))
                .into_iter()
                .collect();
            assert_eq!(
                is_passthrough(operator.as_ref(), &labels),
                expected,
                "{operator:?} {label:?}"
            );
        }
    }
}
