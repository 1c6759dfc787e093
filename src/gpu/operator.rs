//! What NVIDIA's GPU Operator does with a node.

use std::collections::BTreeMap;

use serde::Deserialize;

pub const WORKLOAD_LABEL: &str = "nvidia.com/gpu.workload.config";
const PASSTHROUGH: &str = "vm-passthrough";

/// `spec.sandboxWorkloads` of the active ClusterPolicy.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SandboxWorkloads {
    pub enabled: bool,
    pub default_workload: Option<String>,
    pub mode: Option<String>,
}

impl SandboxWorkloads {
    /// Why no node at all can serve KubeVirt, if that is so.
    pub fn fault(&self) -> Option<&'static str> {
        if !self.enabled {
            Some("the GPU Operator's sandboxWorkloads.enabled is not true")
        } else if self.mode.as_deref() == Some("kata") {
            Some("the GPU Operator's sandboxWorkloads.mode is kata, not kubevirt")
        } else {
            None
        }
    }
}

/// Whether a node's GPUs go to KubeVirt. With no operator, the label alone decides.
pub fn is_passthrough(operator: Option<&SandboxWorkloads>, labels: &BTreeMap<String, String>) -> bool {
    // The operator treats a misspelt label as none.
    let label = labels
        .get(WORKLOAD_LABEL)
        .filter(|mode| ["container", PASSTHROUGH, "vm-vgpu"].contains(&mode.as_str()));
    let mode = match operator {
        Some(operator) if operator.fault().is_some() => None,
        Some(operator) => label.or(operator.default_workload.as_ref()),
        None => label,
    };
    mode.is_some_and(|mode| mode == PASSTHROUGH)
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
            (operator(true, "container", "kubevirt"), Some(PASSTHROUGH), true),
            (operator(false, PASSTHROUGH, "kubevirt"), Some(PASSTHROUGH), false),
            (operator(true, PASSTHROUGH, "kata"), Some(PASSTHROUGH), false),
            (None, Some(PASSTHROUGH), true),
            (None, None, false),
        ] {
            let labels = label.map(|label| (WORKLOAD_LABEL.into(), label.into())).into_iter().collect();
            assert_eq!(is_passthrough(operator.as_ref(), &labels), expected, "{operator:?} {label:?}");
        }
    }
}
