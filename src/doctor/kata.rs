//! Kata's RuntimeClasses, and the nodes that must run them.

use jiff::SignedDuration;
use kube::ResourceExt;
use serde_json::Value;

use super::pod_security::namespaces_above;
use super::snapshot::{KUBELETS, Snapshot, Unseen, items, minor, text};
use super::{Check, Checked, fail, warn};
use crate::api::SandboxPool;
use crate::text::listed;

pub const CHECKS: &[Check] = &[
    ("runtime-class", runtime_classes),
    ("kata-version", version),
    ("kata-arguments", kernel_arguments),
    ("kata-gate", gate),
    ("kata-kubelet", kubelet),
    ("kata-timeout", request_timeout),
    // The capabilities that profiling takes are beyond `baseline`.
    ("kata-pod-security", |snapshot| {
        namespaces_above(snapshot, "kata", &["baseline", "restricted"], "privileged")
    }),
];

/// Earlier ones drop NVSwitches, which they take for bridges.
const LEAST_VERSION: [u32; 2] = [4, 1];
const INSTALL: &str = "install Kata 4.1.0 or later with the kata-deploy chart";
const VERSION_ANNOTATION: &str = "/metadata/annotations/katacontainers.io~1kata-version";
/// A VM with GPUs pins all its memory before it boots, which the kubelet's own two minutes do not cover.
const LEAST_TIMEOUT: SignedDuration = SignedDuration::from_mins(20);

/// The RuntimeClass of each Kata pool's sandboxes that name no kernel.
fn usual_classes(snapshot: &Snapshot) -> Result<Vec<(SandboxPool, &Value)>, Unseen> {
    let classes = snapshot.all("runtimeclasses")?;
    let with_class = |pool: SandboxPool| {
        let class = classes
            .iter()
            .find(|class| text(class, "/metadata/name") == pool.spec.kata.runtime_class)?;
        Some((pool, class))
    };
    Ok(snapshot
        .pools_in("kata")?
        .into_iter()
        .filter_map(with_class)
        .collect())
}

fn version(snapshot: &Snapshot) -> Checked {
    let judge = |(pool, class): (SandboxPool, &Value)| {
        let name = pool.spec.kata.runtime_class;
        let version = text(class, VERSION_ANNOTATION);
        let numbers: Vec<u32> = version
            .split('.')
            .map_while(|part| part.parse().ok())
            .collect();
        if numbers.is_empty() {
            Some(warn(
                format!(
                    "the RuntimeClass {name} does not say which version of Kata it runs, and glovebox needs 4.1.0 or later"
                ),
                INSTALL,
            ))
        } else {
            (numbers[..] < LEAST_VERSION[..]).then(|| fail(format!("the RuntimeClass {name} runs Kata {version}, which does not pass NVSwitches through"), INSTALL))
        }
    };
    Ok(usual_classes(snapshot)?
        .into_iter()
        .filter_map(judge)
        .collect())
}

/// Of the stock classes for GPUs, that of runtime-rs enables no annotation.
fn kernel_arguments(snapshot: &Snapshot) -> Checked {
    let enables_them = |variable: &Value| {
        text(variable, "/name").starts_with("ALLOWED_HYPERVISOR_ANNOTATIONS")
            && text(variable, "/value").contains("kernel_params")
    };
    let is_enabled = snapshot
        .all("daemonsets")?
        .iter()
        .flat_map(|set| items(set, "/spec/template/spec/containers/0/env"))
        .any(enables_them);
    let judge = |(pool, class): (SandboxPool, &Value)| {
        let handler = text(class, "/handler");
        let shim = handler.strip_prefix("kata-").unwrap_or(handler);
        let drops_them = shim.contains("nvidia-gpu") && shim.contains("runtime-rs") && !is_enabled;
        (drops_them && !pool.spec.kata.allowed_kernel_args.is_empty()).then(|| {
            warn(
                format!(
                    "as it comes, the RuntimeClass {} drops kernel arguments, so --kernel-arg does nothing and profiling takes sudo",
                    pool.spec.kata.runtime_class
                ),
                format!("set shims.{shim}.allowedHypervisorAnnotations to [kernel_params] in the kata-deploy chart, unless you have"),
            )
        })
    };
    Ok(usual_classes(snapshot)?
        .into_iter()
        .filter_map(judge)
        .collect())
}

fn request_timeout(snapshot: &Snapshot) -> Checked {
    let fix = "set runtimeRequestTimeout: 20m in the kubelet's configuration";
    let kubelets = snapshot
        .all(KUBELETS)
        .map_err(|Unseen(why)| Unseen(format!("{why}; {fix}")))?;
    let is_short = |kubelet: &&Value| {
        let timeout = text(kubelet, "/kubeletconfig/runtimeRequestTimeout");
        timeout
            .parse()
            .is_ok_and(|timeout: SignedDuration| timeout < LEAST_TIMEOUT)
    };
    let nodes = listed(
        kubelets
            .iter()
            .filter(is_short)
            .map(|kubelet| text(kubelet, "/node")),
    );
    let cause =
        format!("the kubelet of {nodes} gives up on a pod sooner than a VM with much memory boots");
    Ok((!nodes.is_empty())
        .then(|| warn(cause, fix))
        .into_iter()
        .collect())
}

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
                    INSTALL,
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
                    "kubectl get pods -A --field-selector spec.nodeName={at} | grep kata-deploy\n\
                     # In its job mode, kata-deploy reaches a new node only at its next `helm upgrade`."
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
    let old = listed(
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
