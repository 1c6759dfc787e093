//! The Job that reboots or reprovisions a node, and when the node may come back.

use k8s_openapi::api::batch::v1::{CronJob, Job};
use k8s_openapi::api::core::v1::{EnvVar, Toleration};
use kube::{Resource, ResourceExt};

use crate::api::{Allocation, GpuNode, Recycle};
use crate::gpu::node_view::NodeView;
use crate::host::download::fingerprint;
use crate::k8s::node_state::{boot_id, is_ready};
use crate::model::NodeState;
use crate::policy::node_health;

/// The same for one request, so that a controller that starts again finds it and runs no second.
pub fn job_name(node: &GpuNode) -> String {
    let request = format!("{} {:?}", node.name_any(), node.spec.recycle_requested_at);
    format!(
        "recycle-{:.40}-{:.8}",
        node.name_any().replace('.', "-"),
        fingerprint(request)
    )
}

pub fn job(node: &GpuNode, settings: &Recycle, template: CronJob) -> Job {
    let template = template.spec.unwrap_or_default().job_template;
    let mut metadata = template.metadata.unwrap_or_default();
    let mut spec = template.spec.unwrap_or_default();
    metadata.name = Some(job_name(node));
    metadata.owner_references = node.owner_ref(&()).map(|owner| vec![owner]);
    // It would be run again if it were cleared away before the node is back.
    spec.ttl_seconds_after_finished = None;
    let pod = spec.template.spec.get_or_insert_default();
    for container in pod
        .containers
        .iter_mut()
        .chain(pod.init_containers.iter_mut().flatten())
    {
        let variable = EnvVar {
            name: "NODE_NAME".into(),
            value: Some(node.name_any()),
            value_from: None,
        };
        container.env.get_or_insert_default().insert(0, variable);
    }
    if settings.on_node {
        pod.node_name = Some(node.name_any());
        pod.tolerations = Some(vec![Toleration {
            operator: Some("Exists".into()),
            ..Toleration::default()
        }]);
        // The reboot kills its pod, and a second try would reboot the node again.
        pod.restart_policy = Some("Never".into());
        spec.backoff_limit = Some(0);
    }
    Job {
        metadata,
        spec: Some(spec),
        status: None,
    }
}

/// While the node is still in its old boot.
pub fn progress(node: &GpuNode, job: &Job, settings: &Recycle) -> NodeState {
    let name = format!("{}/{}", settings.namespace, job.name_any());
    let mut conditions = job
        .status
        .iter()
        .flat_map(|status| status.conditions.iter().flatten());
    match conditions.find(|condition| {
        condition.status == "True" && ["Failed", "Complete"].contains(&&*condition.type_)
    }) {
        Some(end) if end.type_ == "Failed" && !settings.on_node => NodeState::blocked(format!(
            "the Job {name} has failed; `glovebox node recycle {}` tries again",
            node.name_any()
        )),
        Some(_) => NodeState::recycling(format!(
            "the Job {name} has ended; waiting for the node to boot anew"
        )),
        None => NodeState::recycling(format!("running the Job {name}")),
    }
}

/// What keeps a node that has booted anew from coming back.
pub fn obstacle(node: &GpuNode, view: &NodeView) -> Option<NodeState> {
    let wait = |what: &str| {
        Some(NodeState::recycling(format!(
            "it has booted anew; waiting for {what}"
        )))
    };
    let pool = view.pools.iter().find(|pool| {
        pool.nodes()
            .iter()
            .any(|listed| listed.name == node.name_any())
    });
    let allocation = pool.map(|pool| pool.spec.allocation).unwrap_or_default();
    let listed = pool
        .into_iter()
        .flat_map(|pool| pool.nodes())
        .filter(|listed| listed.name == node.name_any());
    let offers_slices_or_cards =
        listed
            .flat_map(|listed| &listed.gpus)
            .any(|gpus| match allocation {
                Allocation::Dra => gpus.offered > 0 || !node.spec.quarantined_cards.is_empty(),
                Allocation::DevicePlugin => gpus.offered > 0 && gpus.slice.is_some(),
            });
    let faults = node
        .report()
        .map(|report| node_health::faults(report, allocation))
        .unwrap_or_default();
    match node.report() {
        _ if !is_ready(&view.node) => wait("it to be Ready"),
        Some(report) if report.boot_id != boot_id(&view.node) => wait("its agent's report"),
        _ if !faults.is_empty() => Some(NodeState::blocked(format!(
            "after the new boot, {}",
            node_health::describe(&faults)
        ))),
        _ if !view.offers_passthrough() && !offers_slices_or_cards => {
            wait("its GPUs to be offered")
        }
        _ => None,
    }
}
