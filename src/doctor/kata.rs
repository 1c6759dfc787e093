//! Kata's RuntimeClasses, and the nodes that must run them.

use kube::ResourceExt;

use super::pod_security::namespaces_above;
use super::snapshot::{Snapshot, items, minor, text};
use super::{Check, Checked, fail, warn};

pub const CHECKS: &[Check] = &[
    ("runtime-class", runtime_classes),
    ("kata-gate", gate),
    ("kata-kubelet", kubelet),
    // The capabilities that profiling takes are beyond `baseline`.
    ("kata-pod-security", |snapshot| {
        namespaces_above(snapshot, "kata", &["baseline", "restricted"], "privileged")
    }),
];

fn runtime_classes(snapshot: &Snapshot) -> Checked {
    let nodes = snapshot.passthrough_nodes()?;
    let mut problems = Vec::new();
    for pool in snapshot.pools_in("kata")? {
        let kernels = pool
            .spec
            .catalog
            .kernels
            .iter()
            .filter_map(|kernel| kernel.runtime_class.as_ref());
        for name in [&pool.spec.kata.runtime_class].into_iter().chain(kernels) {
            let Some(class) = snapshot
                .all("runtimeclasses")?
                .iter()
                .find(|class| text(class, "/metadata/name") == name)
            else {
                problems.push(fail(
                    format!(
                        "pool {} needs the RuntimeClass {name}, which does not exist",
                        pool.name_any()
                    ),
                    "install it with the kata-deploy chart, version 4.1.0 or later",
                ));
                continue;
            };
            // Another kernel may well be on only some nodes.
            for node in nodes
                .iter()
                .filter(|_| *name == pool.spec.kata.runtime_class)
            {
                let at = node.name_any();
                let whole = serde_json::json!(node);
                let mut selector = class["scheduling"]["nodeSelector"]
                    .as_object()
                    .into_iter()
                    .flatten();
                let handlers = items(&whole, "/status/runtimeHandlers");
                let deploy = format!(
                    "kubectl get pods -A -l name=kata-deploy --field-selector spec.nodeName={at}"
                );
                if let Some((key, value)) = selector
                    .find(|(key, value)| node.labels().get(*key).is_none_or(|has| **value != **has))
                {
                    let fix = if key.starts_with("nvidia.com/cc.") {
                        format!("kubectl label node {at} --overwrite nvidia.com/cc.mode=off")
                    } else {
                        deploy
                    };
                    problems.push(fail(
                        format!("{name} runs only where {key} is {value}, which it is not on {at}"),
                        fix,
                    ));
                } else if !handlers.is_empty()
                    && handlers
                        .iter()
                        .all(|handler| handler["name"] != class["handler"])
                {
                    problems.push(fail(
                        format!(
                            "containerd on {at} has no handler {}",
                            text(class, "/handler")
                        ),
                        deploy,
                    ));
                }
            }
        }
    }
    Ok(problems)
}

fn gate(snapshot: &Snapshot) -> Checked {
    let lacking = snapshot
        .pools_in("kata")?
        .into_iter()
        .filter(|pool| pool.spec.kata.gate_image.is_none());
    let fix = |name| {
        format!(
            r#"kubectl patch sandboxpool {name} --type merge -p '{{"spec": {{"kata": {{"gateImage": "GLOVEBOX-IMAGE"}}}}}}'"#
        )
    };
    Ok(lacking
        .map(|pool| {
            fail(
                format!("pool {} has no kata.gateImage", pool.name_any()),
                fix(pool.name_any()),
            )
        })
        .collect())
}

fn kubelet(snapshot: &Snapshot) -> Checked {
    let nodes = snapshot.passthrough_nodes()?;
    let old = crate::text::listed(
        nodes
            .iter()
            .filter(|node| {
                minor(text(
                    &serde_json::json!(node),
                    "/status/nodeInfo/kubeletVersion",
                )) < 34
            })
            .map(ResourceExt::name_any),
    );
    let cause = format!(
        "the kubelet of {old} is older than 1.34, where Kata needs a feature gate to find its GPUs"
    );
    Ok((!old.is_empty())
        .then(|| {
            warn(
                cause,
                "set featureGates: {KubeletPodResourcesGet: true} in the kubelet's configuration",
            )
        })
        .into_iter()
        .collect())
}
