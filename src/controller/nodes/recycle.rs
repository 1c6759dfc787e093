//! Carrying out one step of a recycling: drain the node, run the pool's Job once, and wait for a new boot.

use std::sync::Arc;

use k8s_openapi::api::batch::v1::{CronJob, Job};
use kube::api::{DeleteParams, PostParams};
use kube::{Api, ResourceExt};

use super::{draining, look, pool_of, recycle_job, set_spec};
use crate::api::{GpuNode, GpuNodeSpec, GpuNodeStatus, Recycle};
use crate::controller::leader::Leader;
use crate::error::{Context, Result};
use crate::k8s::children;
use crate::k8s::failure::{is_definite, unless_404};
use crate::k8s::node_state::boot_id;
use crate::model::NodeState;

/// `None` once it has gone, or if the Job is that of the present request.
pub async fn stop_earlier_job(
    leader: &Leader,
    node: &GpuNode,
    status: &mut GpuNodeStatus,
) -> Result<Option<NodeState>> {
    let stored = status
        .recycle_job
        .as_deref()
        .and_then(|job| job.split_once('/'));
    let Some((namespace, name)) = stored.filter(|(_, name)| *name != recycle_job::job_name(node))
    else {
        return Ok(None);
    };
    let jobs = Api::<Job>::namespaced(leader.client().clone(), namespace);
    // In the foreground, so that it outlasts its pods.
    let deleted = unless_404(jobs.delete(name, &DeleteParams::foreground()).await);
    if deleted.context("cannot stop the earlier Job")?.is_some() {
        return Ok(Some(NodeState::recycling(format!(
            "stopping the Job {namespace}/{name}"
        ))));
    }
    status.recycle_job = None;
    Ok(None)
}

/// `None` once the node is back, and the request and any quarantine have been withdrawn.
pub async fn step(
    leader: &Leader,
    node: &mut Arc<GpuNode>,
    status: &mut GpuNodeStatus,
) -> Result<Option<NodeState>> {
    if let Some(waiting) = draining(leader, node) {
        return Ok(Some(waiting));
    }
    let Some(view) = look(leader, node).await? else {
        return Ok(Some(NodeState::recycling(
            "waiting for its Node to be registered",
        )));
    };
    let boot = boot_id(&view.node);
    let pool = pool_of(leader, &node.name_any());
    let settings = pool
        .as_ref()
        .map(|pool| &pool.spec.recycle)
        .filter(|settings| !settings.cron_job.is_empty());
    if status
        .recycling_from_boot
        .as_ref()
        .is_some_and(|old| old != boot)
    {
        return match recycle_job::obstacle(node, &view) {
            Some(obstacle) => Ok(Some(obstacle)),
            None => take_back(leader, node, status, settings)
                .await
                .map(|()| None),
        };
    }
    let Some(settings) = settings else {
        return Ok(Some(NodeState::blocked(
            "it is in no pool that has a recycle.cronJob",
        )));
    };
    // Stored before the Job exists, so that no reboot can go unnoticed.
    if status.recycling_from_boot.is_none() || status.recycle_job.is_none() {
        status.recycling_from_boot.get_or_insert(boot.into());
        status.recycle_job = Some(format!(
            "{}/{}",
            settings.namespace,
            recycle_job::job_name(node)
        ));
        return Ok(Some(NodeState::recycling("starting the Job")));
    }
    match ensure_job(leader, node, settings).await {
        Ok(job) => Ok(Some(recycle_job::progress(node, &job, settings))),
        Err(error) if is_definite(&error) => Ok(Some(NodeState::blocked(error.explain()))),
        Err(error) => Err(error),
    }
}

fn jobs(leader: &Leader, settings: &Recycle) -> Api<Job> {
    Api::namespaced(leader.client().clone(), &settings.namespace)
}

async fn ensure_job(leader: &Leader, node: &GpuNode, settings: &Recycle) -> Result<Job> {
    let jobs = jobs(leader, settings);
    if let Some(job) = children::get(&jobs, &recycle_job::job_name(node)).await? {
        return Ok(job);
    }
    let template = Api::<CronJob>::namespaced(leader.client().clone(), &settings.namespace)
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
}

async fn take_back(
    leader: &Leader,
    node: &mut Arc<GpuNode>,
    status: &mut GpuNodeStatus,
    settings: Option<&Recycle>,
) -> Result<()> {
    if let Some(jobs) = settings.map(|settings| jobs(leader, settings))
        && let Some(job) = children::get(&jobs, &recycle_job::job_name(node)).await?
    {
        children::delete(&jobs, &job).await?;
    }
    let spec = GpuNodeSpec {
        recycle_requested_at: None,
        quarantine: None,
        quarantined_cards: Default::default(),
        ..node.spec.clone()
    };
    *node = set_spec(leader, node, spec).await?;
    status.failed_starts.clear();
    status.failed_starts_by_card.clear();
    status.recycling_from_boot = None;
    status.recycle_job = None;
    Ok(())
}
