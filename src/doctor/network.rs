//! What each pool's own probe has found of the cluster's NetworkPolicies.

use kube::ResourceExt;

use super::snapshot::{Snapshot, Unseen};
use super::{Check, Checked, Problem, fail, warn};
use crate::api::{Enforcement, NetworkStatus, SandboxPool};
use crate::text::listed;

pub const CHECKS: &[Check] = &[("network-policy", enforcement)];

fn enforcement(snapshot: &Snapshot) -> Checked {
    let pools = snapshot.pools()?;
    let problems: Vec<_> = pools
        .iter()
        .flat_map(|pool| pool.network().map(|found| problems(pool, found)))
        .flatten()
        .collect();
    let unprobed = listed(
        pools
            .iter()
            .filter(|pool| pool.network().is_none())
            .map(ResourceExt::name_any),
    );
    if problems.is_empty() && !unprobed.is_empty() {
        return Err(Unseen(format!(
            "pool {unprobed} has not probed its network yet, which takes a node and a controller with --probe-image"
        )));
    }
    Ok(problems)
}

fn problems(pool: &SandboxPool, found: &NetworkStatus) -> Vec<Problem> {
    let name = pool.name_any();
    let namespace = pool.home_namespace();
    let mut problems = Vec::new();
    if found.enforcement == Enforcement::Unenforced {
        let cause = format!("NetworkPolicies are not enforced on {}", found.node);
        let enforce = format!(
            "run a network plugin that enforces them, on the pool's tainted nodes too, and remove any policy that allows everything in {namespace}"
        );
        problems.push(match pool.open_network() {
            Some(_) => fail(
                format!("{cause}, so pool {name} starts no new guest"),
                format!("{enforce}\nor let guests reach all that a pod does: set the chart's pool.spec.network.unenforced to Allow"),
            ),
            None => warn(format!("{cause}, so the guests of pool {name} reach all that a pod does"), enforce),
        });
    }
    problems.extend(found.error.as_ref().map(|error| {
        warn(
            format!("pool {name} cannot probe whether NetworkPolicies are enforced: {error}"),
            format!(
                "let pods of glovebox's image run in {namespace}, within its LimitRanges and quotas; a registry's login goes in the imagePullSecrets of its default ServiceAccount"
            ),
        )
    }));
    problems
}
