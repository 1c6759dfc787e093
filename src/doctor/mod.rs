//! Checks over a snapshot of a cluster or of this machine. None of them changes anything.

mod cdi;
mod devices;
mod dra;
mod install;
mod kata;
mod kubevirt;
mod large_guests;
pub mod machine;
mod namespace_limits;
mod network;
mod operator;
mod pod_security;
pub mod snapshot;
mod taints;
#[cfg(test)]
mod tests;
mod vgpu;
mod web;

use crate::api::{Allocation, SandboxPool};
use crate::model::finding::Finding;
use snapshot::{Snapshot, Unseen};

/// Something wrong, before it is given its check's name.
struct Problem(Finding);

fn fail(cause: impl Into<String>, fix: impl Into<String>) -> Problem {
    Problem(Finding::fail("", cause, fix))
}

fn warn(cause: impl Into<String>, fix: impl Into<String>) -> Problem {
    Problem(Finding::warn("", cause, fix))
}

type Checked = Result<Vec<Problem>, Unseen>;
type Check = (&'static str, fn(&Snapshot) -> Checked);

pub fn examine(snapshot: &Snapshot) -> Vec<Finding> {
    let pools = snapshot.pools().unwrap_or_default();
    let has_dra = |pool: &SandboxPool| pool.spec.allocation == Allocation::Dra;
    let only_if = |applies: bool, checks: &'static [Check]| if applies { checks } else { &[] };
    let mut checks = [
        install::CHECKS,
        web::CHECKS,
        namespace_limits::CHECKS,
        network::CHECKS,
        only_if(
            pools.is_empty() || !pools.iter().all(has_dra),
            operator::CHECKS,
        ),
        devices::CHECKS,
        only_if(pools.iter().any(has_dra), dra::CHECKS),
        only_if(
            pools.iter().any(|pool| pool.spec.vgpu.enabled),
            vgpu::CHECKS,
        ),
    ]
    .concat();
    for (mode, more) in [
        ("kubevirt", kubevirt::CHECKS),
        ("kubevirt", cdi::CHECKS),
        ("kubevirt", large_guests::CHECKS),
        ("kata", kata::CHECKS),
    ] {
        checks.extend(more.iter().filter(|_| snapshot.modes().contains(&mode)));
    }
    checks
        .into_iter()
        .flat_map(|(name, check)| findings(name, check(snapshot)))
        .collect()
}

fn findings(check: &'static str, checked: Checked) -> Vec<Finding> {
    match checked {
        Ok(problems) if problems.is_empty() => vec![Finding::pass(check, "")],
        Ok(problems) => problems
            .into_iter()
            .map(|Problem(finding)| Finding { check, ..finding })
            .collect(),
        Err(Unseen(why)) => vec![Finding::skip(check, why)],
    }
}
