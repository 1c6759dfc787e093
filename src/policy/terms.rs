//! Resolving a request against a pool, and refusing one that can never run.

use std::collections::BTreeSet;

use kube::ResourceExt;

use super::gpu_choice::{self, matching, models, wanted_model};
use super::{catalog, kept_root, ledger, network, placement, support, vgpu, workspace};
use crate::api::{
    Booking, Change, Driver, Image, KeptRoot, LeaseRequest, SandboxPool, SandboxSpec, Share, Size,
    Span, Time, UserLimits, Workspace,
};
use crate::model::ssh_key::parse_public_keys;
use crate::model::system::System;
use crate::model::{Refusal, Sandbox, hears_guests, user_data};
use crate::plan::{Request, Want};

/// VFIO zeroes and pins all of a guest's memory before it boots. The pool's start allowance covers this much.
const MEMORY_WITHIN_THE_ALLOWANCE: Size = Size::gibibytes(512);
const MEMORY_PINNED_IN_A_MINUTE: Size = Size::gibibytes(64);

/// A request as a pool understands it. The booking has no place yet.
pub struct Terms<'a> {
    pub pool: &'a SandboxPool,
    pub booking: Booking,
    pub request: Request,
    pub limits: UserLimits,
    /// Whether its workspace has the root disk that it will boot.
    pub boots_kept_root: bool,
    /// Whether its workspace keeps it from some of the pool's nodes.
    pub tied: bool,
}

/// The terms of a new request, or why it can never run.
pub fn resolve<'a>(
    spec: &SandboxSpec,
    namespace: &str,
    pools: &'a [SandboxPool],
    found: Option<&Workspace>,
    now: Time,
) -> Result<Terms<'a>, Refusal> {
    let pool = choose_pool(spec, namespace, pools)?;
    network::check(pool)?;
    let lease = &pool.spec.lease;
    let gpus = spec
        .gpus
        .as_ref()
        .map_or_else(|| placement::usual_gpus(pool), |gpus| gpus.count);
    let root = kept_root::to_boot(spec, found);
    let image = match root {
        Some(root) => root.image.clone(),
        None => catalog::image(spec, pool)?,
    };
    let slice = gpu_choice::slice(spec, pool);
    let booking = Booking {
        pool: pool.name_any(),
        runtime: pool.spec.runtime,
        gpus,
        driver: match slice {
            Some(slice) => Some(vgpu::driver(spec, slice, &image)),
            None => driver(spec, pool, gpus, &image, root),
        },
        slice: slice.cloned(),
        workspace: workspace::resolve(spec, found, pool)?,
        disk: root
            .map(|root| root.size)
            .or(spec.disk)
            .unwrap_or(pool.spec.defaults.disk),
        image,
        persistent_root: pool
            .status
            .as_ref()
            .is_some_and(|status| status.persistent_root),
        own_importer: pool
            .status
            .as_ref()
            .is_some_and(|status| status.own_importer),
        duration: spec.lease.duration.unwrap_or(lease.default.min(lease.max)),
        start_allowance: start_allowance(spec, pool, gpus),
        shutdown_grace: lease.shutdown_grace,
        warn_before: lease.warn_before.clone(),
        idle: hears_guests(pool.spec.runtime, Some(&pool.spec)).then_some(pool.spec.idle),
        keep_record: lease.keep_record,
        not_before: spec.lease.not_before,
        ..Booking::default()
    };
    let limits = pool.spec.limits.of(&spec.owner, namespace);
    check_spec(spec, &booking)?;
    root.map_or(Ok(()), |root| kept_root::check_suits(root, spec))?;
    check_lease(&spec.lease, pool, now)?;
    gpu_choice::check(spec, pool, gpus)?;
    slice.map_or(Ok(()), |slice| vgpu::check(spec, slice, gpus))?;
    check_limits(pool, namespace, &limits, &booking)?;
    let request = request(spec, namespace, &booking, pool, found);
    let (Want::Exactly(memory) | Want::AtMost(memory)) = request.memory;
    support::check(&pool.spec, spec, &booking, Size(memory))?;
    check_driver(spec, pool, &booking.image)?;
    catalog::check_tools(&spec.tools, &pool.spec)?;
    catalog::mounts(spec, &pool.spec)?;
    placement::check(spec, pool, &request, found)?;
    Ok(Terms {
        pool,
        booking,
        request,
        limits,
        boots_kept_root: root.is_some(),
        tied: placement::is_tied(pool, found),
    })
}

/// Those of a waiting request after `change`. It stays in its pool.
pub fn of_change<'a>(
    sandbox: &Sandbox,
    change: &Change,
    pools: &'a [SandboxPool],
    found: Option<&Workspace>,
    now: Time,
) -> Result<Terms<'a>, Refusal> {
    let mut spec = change.applied_to(sandbox.spec.clone());
    if let Some(booking) = sandbox.booking() {
        spec.pool = Some(booking.pool.clone());
        // Not an extension that it has been denied.
        spec.lease.duration = change.duration.or(Some(booking.duration));
    }
    resolve(&spec, &sandbox.key().namespace, pools, found, now)
}

pub fn choose_pool<'a>(
    spec: &SandboxSpec,
    namespace: &str,
    pools: &'a [SandboxPool],
) -> Result<&'a SandboxPool, Refusal> {
    let serving = pools_serving(namespace, pools)?;
    let names = || serving.iter().map(|pool| pool.name_any()).collect();
    if let Some(name) = &spec.pool {
        let named = serving.iter().find(|pool| pool.name_any() == *name);
        return named.copied().ok_or_else(|| Refusal::NoSuchPool {
            pool: name.clone(),
            namespace: namespace.into(),
            pools: names(),
        });
    }
    if let [only] = serving[..] {
        return Ok(only);
    }
    let could_serve = |pool: &&SandboxPool| match wanted_model(spec) {
        Some(wanted) => !matching(wanted, &models(pool)).is_empty(),
        None => pool.nodes().iter().any(|node| {
            let has_only_slices = node.gpus.iter().any(|gpus| gpus.slice.is_some());
            spec.node
                .as_ref()
                .map_or(!has_only_slices, |wanted| *wanted == node.name)
        }),
    };
    let able: Vec<_> = serving.iter().copied().filter(could_serve).collect();
    match (&able[..], wanted_model(spec)) {
        (&[only], _) => Ok(only),
        ([], Some(wanted)) => Err(gpu_choice::no_such_model(wanted, &serving)),
        _ => Err(Refusal::SeveralPools {
            namespace: namespace.into(),
            pools: names(),
        }),
    }
}

/// At least one.
pub fn pools_serving<'a>(
    namespace: &str,
    pools: &'a [SandboxPool],
) -> Result<Vec<&'a SandboxPool>, Refusal> {
    let serving: Vec<_> = pools.iter().filter(|pool| pool.serves(namespace)).collect();
    if serving.is_empty() {
        let served: BTreeSet<_> = pools
            .iter()
            .flat_map(|pool| pool.spec.namespaces.clone())
            .collect();
        return Err(Refusal::NoPool {
            namespace: namespace.into(),
            served: served.into_iter().collect(),
        });
    }
    Ok(serving)
}

fn start_allowance(spec: &SandboxSpec, pool: &SandboxPool, gpus: u32) -> Span {
    let memory = spec.memory.map_or(
        pool.spec.defaults.memory_per_gpu.0 * i64::from(gpus),
        |memory| memory.0,
    );
    let pinned = if gpus > 0 { memory } else { 0 };
    let minutes = (pinned - MEMORY_WITHIN_THE_ALLOWANCE.0).max(0) / MEMORY_PINNED_IN_A_MINUTE.0;
    pool.spec.lease.start_allowance + Span::minutes(minutes)
}

fn driver(
    spec: &SandboxSpec,
    pool: &SandboxPool,
    gpus: u32,
    image: &Image,
    root: Option<&KeptRoot>,
) -> Option<Driver> {
    let mut defaults = pool.spec.defaults.driver.clone();
    if let Some(system) = System::of(image) {
        defaults.version = defaults
            .version
            .map(|version| system.nearest(&version).into());
    }
    if let Some(installed) = root.and_then(|root| root.driver.clone()) {
        defaults = installed.or(&defaults);
    }
    let driver = spec
        .driver
        .clone()
        .or((gpus > 0).then(Driver::default))?
        .or(&defaults);
    Some(if pool.spec.runtime.capabilities().installs_drivers {
        driver
    } else {
        Driver {
            profiling: driver.profiling,
            ..Driver::default()
        }
    })
}

/// What the planner may do for a sandbox with these terms.
pub fn request(
    spec: &SandboxSpec,
    namespace: &str,
    booking: &Booking,
    pool: &SandboxPool,
    workspace: Option<&Workspace>,
) -> Request {
    let resources = match wanted_model(spec) {
        // Once a name has been taken to mean one model, a model added later does not blur it.
        Some(_) if !booking.resource.is_empty() => vec![booking.resource.clone()],
        Some(wanted) => matching(wanted, &models(pool))
            .iter()
            .map(|gpus| gpus.resource.clone())
            .collect(),
        None => models(pool)
            .iter()
            .filter(|gpus| gpus.slice.is_none())
            .map(|gpus| gpus.resource.clone())
            .collect(),
    };
    let defaults = &pool.spec.defaults;
    let limits = pool.spec.limits.of(&spec.owner, namespace);
    let shares = i64::from(booking.gpus.max(1));
    Request {
        pool: booking.pool.clone(),
        user: Some(ledger::user(&spec.owner, &limits)),
        team: ledger::team(namespace, &limits),
        gpus: booking.gpus.into(),
        share: booking.share(),
        resources,
        nodes: placement::suitable_nodes(spec, pool, booking.gpus, workspace),
        workspace: booking
            .workspace
            .as_ref()
            .map(|workspace| ledger::workspace_id(namespace, &workspace.name)),
        cpus: spec.cpus.map_or(
            Want::AtMost(i64::from(defaults.cpus_per_gpu) * shares),
            |cpus| Want::Exactly(cpus.into()),
        ),
        memory: spec
            .memory
            .map_or(Want::AtMost(defaults.memory_per_gpu.0 * shares), |memory| {
                Want::Exactly(memory.0)
            }),
        not_before: spec
            .lease
            .not_before
            .max(booking.not_before)
            .map_or(0, |time| time.0),
        hours: spec
            .lease
            .start_between
            .as_ref()
            .and_then(|asked| ledger::hours(asked).ok()),
        length: booking.length().0,
    }
}

/// A sandbox with no booking belongs to the pool that it names, or else to its namespace's first.
pub fn pool_of<'a>(sandbox: &Sandbox, pools: &'a [SandboxPool]) -> Option<&'a SandboxPool> {
    match sandbox
        .booking()
        .map(|booking| &booking.pool)
        .or(sandbox.spec.pool.as_ref())
    {
        Some(name) => pools
            .iter()
            .find(|pool| pool.metadata.name.as_ref() == Some(name)),
        None => pools
            .iter()
            .find(|pool| pool.serves(&sandbox.key().namespace)),
    }
}

fn check_spec(spec: &SandboxSpec, booking: &Booking) -> Result<(), Refusal> {
    if booking.disk < Size::gibibytes(1) {
        return Err(Refusal::DiskTooSmall(booking.disk));
    }
    if !spec.user_data.is_empty() {
        user_data::check(&spec.user_data).map_err(Refusal::bad_user_data)?;
    }
    match spec
        .ssh_keys
        .iter()
        .position(|key| parse_public_keys(key).is_err())
    {
        Some(index) => Err(Refusal::BadKey { index }),
        None => Ok(()),
    }
}

pub fn check_lease(lease: &LeaseRequest, pool: &SandboxPool, now: Time) -> Result<(), Refusal> {
    let longest = pool.spec.lease.max;
    match lease
        .duration
        .unwrap_or(pool.spec.lease.default.min(longest))
    {
        Span(..=0) => return Err(Refusal::EmptyLease),
        asked if asked > longest => {
            return Err(Refusal::LeaseTooLong {
                pool: pool.name_any(),
                max: longest,
                asked,
            });
        }
        _ => {}
    }
    lease
        .start_between
        .as_ref()
        .map(ledger::hours)
        .transpose()?;
    let max = pool.spec.lease.max_ahead;
    match lease.not_before {
        Some(start) if start > now + max => Err(Refusal::TooFarAhead {
            pool: pool.name_any(),
            max,
            bookable_at: start - max,
        }),
        _ => Ok(()),
    }
}

fn check_limits(
    pool: &SandboxPool,
    namespace: &str,
    limits: &UserLimits,
    booking: &Booking,
) -> Result<(), Refusal> {
    let counts = &pool.spec.limits.gpu_counts;
    let asked = booking.gpus;
    // A request that no node could take is better told that.
    let fits_a_node = pool
        .nodes()
        .iter()
        .flat_map(|node| &node.gpus)
        .any(|gpus| gpus.total >= asked);
    let pool = pool.name_any();
    if !counts.is_empty() && !counts.contains(&asked) {
        Err(Refusal::GpuCountNotAllowed {
            pool,
            asked,
            allowed: counts.clone(),
        })
    } else if booking.share() > Share::whole(limits.gpus) && fits_a_node {
        Err(Refusal::OverUserLimit {
            pool,
            limit: limits.gpus,
            asked,
        })
    } else if let Some(limit) = limits
        .namespace_gpus
        .filter(|&limit| booking.share() > Share::whole(limit) && fits_a_node)
    {
        Err(Refusal::OverNamespaceLimit {
            pool,
            namespace: namespace.into(),
            limit,
            asked,
        })
    } else if limits.sandboxes == 0 {
        Err(Refusal::NoSandboxesAllowed { pool })
    } else {
        Ok(())
    }
}

/// What a mirror holds is for its administrator to know.
fn check_driver(spec: &SandboxSpec, pool: &SandboxPool, image: &Image) -> Result<(), Refusal> {
    match (
        spec.driver.as_ref().and_then(Driver::to_install),
        System::of(image),
    ) {
        (Some(version), Some(system)) if pool.spec.packages.nvidia_repository.is_none() => {
            system.check(version)
        }
        _ => Ok(()),
    }
}
