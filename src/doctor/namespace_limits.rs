//! Whether the LimitRanges and ResourceQuotas of the pools' namespaces admit the sandboxes that the pools offer.

use super::snapshot::Snapshot;
use super::{Check, Checked, Problem, fail, warn};
use crate::api::{GpuRequest, PoolNode, SandboxPool, SandboxSpec, Time};
use crate::k8s::namespace_limits::{NamespaceLimits, Objection};
use crate::policy::forecast::Forecast;
use crate::policy::terms;
use crate::runtime;
use crate::text::count;

pub const CHECKS: &[Check] = &[("namespace-limits", namespace_limits)];

fn namespace_limits(snapshot: &Snapshot) -> Checked {
    let mut problems = Vec::new();
    for pool in snapshot.pools()? {
        for namespace in &pool.spec.namespaces {
            problems.extend(judge(
                &pool,
                namespace,
                &snapshot.namespace_limits(namespace)?,
                snapshot.now,
            ));
        }
    }
    Ok(problems)
}

/// To refuse the usual sandbox is a failure. To refuse the largest may be meant.
fn judge(
    pool: &SandboxPool,
    namespace: &str,
    limits: &NamespaceLimits,
    now: Time,
) -> Option<Problem> {
    let refusal = |gpus: Option<u32>| {
        let spec = SandboxSpec {
            gpus: gpus.map(|count| GpuRequest { count, model: None }),
            ..SandboxSpec::default()
        };
        let terms = terms::resolve(&spec, namespace, std::slice::from_ref(pool), None, now).ok()?;
        let booking = Forecast::new(pool, namespace, &[], now)
            .state(&terms)
            .booking()?
            .clone();
        let has_workspaces = pool.status.as_ref().is_some_and(|status| status.workspaces);
        let workspace = has_workspaces.then_some(pool.spec.storage.workspace_size);
        let Objection::Never(why) = runtime::objection(limits, pool, &booking, workspace)? else {
            return None;
        };
        Some(format!(
            "the namespace {namespace} refuses a sandbox with {}: {why}",
            count(booking.gpus, "GPU")
        ))
    };
    let fix = format!(
        "kubectl -n {namespace} edit limitrange,resourcequota  # or lower the pool's defaults"
    );
    let largest = pool
        .nodes()
        .iter()
        .map(PoolNode::total_gpus)
        .max()?
        .min(pool.spec.limits.gpus_per_user);
    match refusal(None) {
        Some(cause) => Some(fail(cause, fix)),
        None => refusal(Some(largest)).map(|cause| warn(cause, fix)),
    }
}
