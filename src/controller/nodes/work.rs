//! Carrying out one step of a conversion or a recycling. The deciding is in `node`.

use std::sync::Arc;

use k8s_openapi::api::batch::v1::{CronJob, Job};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{DeleteParams, EvictParams, Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::recycle_job;
use crate::api::{
    GpuNode, GpuNodeSpec, GpuNodeStatus, NodeMode, NodePhase, ObjectKey, Phase, SandboxPool,
};
use crate::controller::Leader;
use crate::controller::nodes::{self};
use crate::error::{Context, Result};
use crate::gpu::conversion::{self, ConversionStep};
use crate::gpu::node_view::{self, NodeView};
use crate::k8s::children;
use crate::k8s::failure::{is_definite, unless_404};
use crate::k8s::node_state::boot_id;
use crate::text::count;

type Standing = (NodePhase, String);

async fn look(leader: &Leader, node: &GpuNode) -> Result<Option<NodeView>> {
    let pools = leader
        .pools
        .all()
        .iter()
        .map(|pool| SandboxPool::clone(pool))
        .collect();
    node_view::read(&leader.store.client, &node.name_any(), pools).await
}

/// `None` once no lease is left, and none can start.
fn draining(leader: &Leader, node: &GpuNode) -> Option<Standing> {
    // The pool's status is written after a round's grants, so once it says closed, they are all in the cache.
    let pool = nodes::pool_of(leader, node);
    let is_open = pool
        .iter()
        .flat_map(|pool| pool.nodes())
        .any(|listed| listed.name == node.name_any() && listed.unavailable.is_none());
    let sandboxes = leader.sandboxes_and_orphans();
    let holders = sandboxes
        .iter()
        .filter(|sandbox| sandbox.phase().is_some_and(Phase::holds))
        .filter_map(|sandbox| sandbox.booking());
    let ends: Vec<_> = holders
        .filter(|booking| booking.node == node.name_any())
        .map(|booking| booking.until)
        .collect();
    let message = match ends.iter().max() {
        Some(last) => format!(
            "waiting for {} to end, by {last}",
            count(ends.len() as u64, "lease")
        ),
        None if is_open => "closing it to new bookings".into(),
        None => return None,
    };
    Some((NodePhase::Draining, message))
}

/// `None` once the node is in that mode.
pub async fn convert(leader: &Leader, node: &GpuNode, to: NodeMode) -> Result<Option<Standing>> {
    let Some(snapshot) = look(leader, node).await? else {
        return Ok(Some((
            NodePhase::Blocked,
            "there is no Node of this name".into(),
        )));
    };
    if let Some(refusal) = conversion::refusal(&snapshot, to) {
        return Ok(Some((NodePhase::Blocked, refusal.explain_with_hint())));
    } else if let Some(waiting) = draining(leader, node).filter(|_| to == NodeMode::Container) {
        return Ok(Some(waiting));
    }
    leader.store.check_leading()?;
    let done = match conversion::next(&snapshot, to) {
        ConversionStep::Done => return Ok(None),
        ConversionStep::Wait(what) => Ok(what),
        ConversionStep::Edit(what, edited) => {
            edit(leader, &snapshot.node, &edited).await.map(|()| what)
        }
        ConversionStep::Evict(what, pods) => evict(leader, &snapshot, &pods)
            .await
            .map(|held_up| what + &held_up),
    };
    match done {
        Err(error) if matches!(error.find(), Some(kube::Error::Api(status)) if status.code == 403) => {
            Ok(Some((
                NodePhase::Blocked,
                format!(
                    "{}; the chart's nodes.conversion gives the controller that right",
                    error.explain()
                ),
            )))
        }
        done => Ok(Some((NodePhase::Converting, done?))),
    }
}

/// Undoes what a conversion to passthrough had done, if its `mode` was removed before the label was changed.
pub async fn call_off(leader: &Leader, node: &GpuNode) -> Result<()> {
    let Some(snapshot) = look(leader, node)
        .await?
        .filter(|snapshot| !snapshot.is_passthrough())
    else {
        return Ok(());
    };
    let mut restored = snapshot.node.clone();
    if conversion::undo(&mut restored) {
        edit(leader, &snapshot.node, &restored).await
    } else {
        Ok(())
    }
}

/// A patch, since writing the whole Node would drop fields that are newer than our types.
async fn edit(leader: &Leader, old: &Node, new: &Node) -> Result<()> {
    let changes = |old: &std::collections::BTreeMap<String, String>,
                   new: &std::collections::BTreeMap<String, String>| {
        old.keys()
            .chain(new.keys())
            .filter(|key| old.get(*key) != new.get(*key))
            .map(|key| (key.clone(), json!(new.get(key))))
            .collect::<Value>()
    };
    let metadata = json!({
        "resourceVersion": old.resource_version(),
        "labels": changes(old.labels(), new.labels()),
        "annotations": changes(old.annotations(), new.annotations()),
    });
    let patch = Patch::Merge(
        json!({"metadata": metadata, "spec": {"taints": new.spec.as_ref().map(|spec| &spec.taints)}}),
    );
    let patched = Api::<Node>::all(leader.store.client.clone())
        .patch(&old.name_any(), &PatchParams::default(), &patch)
        .await;
    patched.map(drop).context("cannot change the Node")
}

/// Returns what holds any of them up.
async fn evict(leader: &Leader, snapshot: &NodeView, keys: &[ObjectKey]) -> Result<String> {
    let mut held_up = String::new();
    for pod in snapshot.pods.iter().filter(|pod| {
        keys.contains(&ObjectKey::of(*pod)) && pod.metadata.deletion_timestamp.is_none()
    }) {
        let key = ObjectKey::of(pod);
        match Api::<Pod>::namespaced(leader.store.client.clone(), &key.namespace)
            .evict(&key.name, &EvictParams::default())
            .await
        {
            Err(kube::Error::Api(status)) if status.code == 404 => {}
            Err(kube::Error::Api(status)) if status.code == 429 => {
                held_up += &format!("; a PodDisruptionBudget holds {key}")
            }
            other => drop(other.context(format!("cannot evict {key}"))?),
        }
    }
    Ok(held_up)
}

/// The Job of a request that was withdrawn or made anew could still reboot the node. `None` once it has gone.
pub async fn stop_earlier_job(
    leader: &Leader,
    node: &GpuNode,
    status: &mut GpuNodeStatus,
) -> Result<Option<Standing>> {
    let stored = status
        .recycle_job
        .as_deref()
        .and_then(|job| job.split_once('/'));
    let Some((namespace, name)) = stored.filter(|(_, name)| *name != recycle_job::job_name(node))
    else {
        return Ok(None);
    };
    let jobs = Api::<Job>::namespaced(leader.store.client.clone(), namespace);
    // In the foreground, so that it outlasts its pods.
    let deleted = unless_404(jobs.delete(name, &DeleteParams::foreground()).await);
    if deleted.context("cannot stop the earlier Job")?.is_some() {
        return Ok(Some((
            NodePhase::Recycling,
            format!("stopping the Job {namespace}/{name}"),
        )));
    }
    status.recycle_job = None;
    Ok(None)
}

/// When the node is back, this withdraws the request and any quarantine.
pub async fn recycle(
    leader: &Leader,
    node: &mut Arc<GpuNode>,
    status: &mut GpuNodeStatus,
) -> Result<Standing> {
    if let Some(waiting) = draining(leader, node) {
        return Ok(waiting);
    }
    let Some(snapshot) = look(leader, node).await? else {
        return Ok((
            NodePhase::Recycling,
            "waiting for its Node to be registered".into(),
        ));
    };
    let boot = boot_id(&snapshot.node);
    let is_new_boot = status
        .recycling_from_boot
        .as_ref()
        .is_some_and(|old| old != boot);
    let pool = nodes::pool_of(leader, node);
    let settings = pool
        .as_ref()
        .map(|pool| &pool.spec.recycle)
        .filter(|settings| !settings.cron_job.is_empty());
    let jobs = settings
        .map(|settings| Api::<Job>::namespaced(leader.store.client.clone(), &settings.namespace));
    let name = recycle_job::job_name(node);
    if is_new_boot {
        if let Some(obstacle) = recycle_job::obstacle(node, &snapshot) {
            return Ok(obstacle);
        }
        if let Some(jobs) = &jobs
            && let Some(job) = children::get(jobs, &name).await?
        {
            children::delete(jobs, &job).await?;
        }
        *node = nodes::set_spec(
            leader,
            node,
            GpuNodeSpec {
                recycle_requested_at: None,
                quarantine: None,
                ..node.spec.clone()
            },
        )
        .await?;
        status.failed_starts.clear();
        (status.recycling_from_boot, status.recycle_job) = (None, None);
        return Ok((NodePhase::Ready, String::new()));
    }
    let Some((settings, jobs)) = settings.zip(jobs) else {
        return Ok((
            NodePhase::Blocked,
            "it is in no pool that has a recycle.cronJob".into(),
        ));
    };
    // Stored before the Job exists, so that no reboot can go unnoticed.
    if status.recycling_from_boot.is_none() || status.recycle_job.is_none() {
        status.recycling_from_boot.get_or_insert(boot.into());
        status.recycle_job = Some(format!("{}/{name}", settings.namespace));
        return Ok((NodePhase::Recycling, "starting the Job".into()));
    }
    let start = async {
        if let Some(job) = children::get(&jobs, &name).await? {
            return Ok(job);
        }
        let template = Api::<CronJob>::namespaced(leader.store.client.clone(), &settings.namespace)
            .get(&settings.cron_job)
            .await;
        let job = recycle_job::job(
            node,
            settings,
            template.context("cannot read the pool's recycle.cronJob")?,
        );
        jobs.create(&PostParams::default(), &job)
            .await
            .context("cannot start the Job")
    };
    match start.await {
        Ok(job) => Ok(recycle_job::progress(&job, settings)),
        Err(error) if is_definite(&error) => Ok((NodePhase::Blocked, error.explain())),
        Err(error) => Err(error),
    }
}
