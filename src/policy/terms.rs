//! Resolving a request against a pool, and refusing one that can never run.

use kube::ResourceExt;

use super::gpu_choice::matching;
use super::wording::describe_gpus;
use super::{ledger, workspace};
use crate::api::{
    Booking, Driver, Image, NodeGpus, READY, Sandbox, SandboxPool, SandboxSpec, Size, Span, Time,
    Workspace,
};
use crate::error::{Error, Result};
use crate::guest::{Profile, Software};
use crate::model::ssh_key::parse_public_keys;
use crate::model::system::System;
use crate::model::user_data;
use crate::plan::{Node, Plan, Request, Resources, Want};
use crate::runtime;
use crate::text::{count, listed};

const FURTHEST_BOOKING: Span = Span::days(366);
/// VFIO zeroes and pins all of a guest's memory before it boots. The pool's start allowance covers this much.
const MEMORY_WITHIN_THE_ALLOWANCE: Size = Size::gibibytes(512);
const MEMORY_PINNED_IN_A_MINUTE: Size = Size::gibibytes(64);

/// A request as a pool understands it. The booking has no place yet.
pub struct Terms<'a> {
    pub pool: &'a SandboxPool,
    pub booking: Booking,
    pub request: Request,
    /// Whether its workspace keeps it from some of the pool's nodes.
    pub tied: bool,
}

/// The terms of a new request, or why it can never run.
pub fn resolve<'a>(
    spec: &SandboxSpec,
    namespace: &str,
    pools: &'a [SandboxPool],
    workspaces: &[Workspace],
    now: Time,
) -> Result<Terms<'a>> {
    let pool = choose_pool(spec, namespace, pools)?;
    let lease = &pool.spec.lease;
    let gpus = spec
        .gpus
        .as_ref()
        .map_or(usual_gpus(pool), |gpus| gpus.count);
    let found = workspace::find(spec, namespace, workspaces);
    let image = image(spec, pool)?;
    let booking = Booking {
        pool: pool.name_any(),
        runtime: pool.spec.runtime,
        gpus,
        driver: driver(spec, pool, gpus, &image),
        workspace: workspace::resolve(spec, found, pool)?,
        disk: spec.disk.unwrap_or(pool.spec.defaults.disk),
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
        keep_record: lease.keep_record,
        ..Booking::default()
    };
    check_spec(spec, &booking, now)?;
    check_model(spec, pool, booking.gpus)?;
    check_limits(pool, &booking)?;
    let request = request(spec, namespace, &booking, pool, found);
    let (Want::Exactly(memory) | Want::AtMost(memory)) = request.memory;
    runtime::validate(pool, spec, &booking, Size(memory))
        .map_err(|refusal| Error::new(refusal.to_string()))?;
    check_driver(spec, pool, &booking.image)?;
    check_node(spec, pool)?;
    Software::new(None, &spec.tools, &pool.spec)?;
    Profile::mounts(spec, &pool.spec)?;
    check_fits_a_node(
        pool,
        &Request {
            nodes: None,
            ..request.clone()
        },
    )?;
    if check_fits_a_node(pool, &request).is_err() {
        return Err(no_node_suits(spec, pool, gpus, found));
    }
    Ok(Terms {
        pool,
        booking,
        request,
        tied: is_tied(pool, found),
    })
}

pub fn is_tied(pool: &SandboxPool, workspace: Option<&Workspace>) -> bool {
    let reach = workspace.map_or(&[][..], Workspace::nodes);
    !reach.is_empty() && pool.nodes().iter().any(|node| !reach.contains(&node.name))
}

/// One, or none where the pool has none, or the smallest node where it gives only whole ones.
fn usual_gpus(pool: &SandboxPool) -> u32 {
    let smallest = pool
        .nodes()
        .iter()
        .map(|node| node.total_gpus())
        .filter(|&gpus| gpus > 0)
        .min()
        .unwrap_or(0);
    if runtime::takes_whole_nodes(&pool.spec) {
        smallest
    } else {
        smallest.min(1)
    }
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

fn driver(spec: &SandboxSpec, pool: &SandboxPool, gpus: u32, image: &Image) -> Option<Driver> {
    let mut defaults = pool.spec.defaults.driver.clone();
    if let Some(system) = System::of(image) {
        defaults.version = defaults
            .version
            .map(|version| system.nearest(&version).into());
    }
    let driver = spec
        .driver
        .clone()
        .or((gpus > 0).then(Driver::default))?
        .or(&defaults);
    Some(if runtime::installs_drivers(pool.spec.runtime) {
        driver
    } else {
        Driver {
            profiling: driver.profiling,
            ..Driver::default()
        }
    })
}

/// What a mirror holds is for its administrator to know.
fn check_driver(spec: &SandboxSpec, pool: &SandboxPool, image: &Image) -> Result<()> {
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

fn check_node(spec: &SandboxSpec, pool: &SandboxPool) -> Result<()> {
    let names = || pool.nodes().iter().map(|node| &node.name);
    match spec
        .node
        .as_ref()
        .filter(|wanted| names().all(|name| name != *wanted))
    {
        Some(wanted) => Err(
            Error::new(format!("pool {} has no node {wanted}", pool.name_any()))
                .hint(format!("its nodes are: {}", listed(names()))),
        ),
        None => Ok(()),
    }
}

/// The nodes that its own choice, its workspace, its kernel and a rule of whole nodes leave it, unless that is all.
fn suitable_nodes(
    spec: &SandboxSpec,
    pool: &SandboxPool,
    gpus: u32,
    workspace: Option<&Workspace>,
) -> Option<Vec<String>> {
    let reach = workspace.map_or(&[][..], Workspace::nodes);
    let kernel = spec.kernel.as_ref().and_then(|kernel| kernel.name.as_ref());
    let suitable = pool.nodes().iter().filter(|node| {
        spec.node.as_ref().is_none_or(|wanted| *wanted == node.name)
            && (reach.is_empty() || reach.contains(&node.name))
            && kernel.is_none_or(|kernel| !node.missing_kernels.contains(kernel))
            && (gpus == 0 || gpus == node.total_gpus() || !runtime::takes_whole_nodes(&pool.spec))
    });
    (suitable.clone().count() < pool.nodes().len())
        .then(|| suitable.map(|node| node.name.clone()).collect())
}

fn no_node_suits(
    spec: &SandboxSpec,
    pool: &SandboxPool,
    gpus: u32,
    workspace: Option<&Workspace>,
) -> Error {
    let sizes: std::collections::BTreeSet<_> =
        pool.nodes().iter().map(|node| node.total_gpus()).collect();
    match workspace.filter(|_| is_tied(pool, workspace)) {
        _ if runtime::takes_whole_nodes(&pool.spec) && gpus > 0 && !sizes.contains(&gpus) => {
            Error::new(format!("pool {} leases only whole nodes", pool.name_any()))
                .hint(format!("their numbers of GPUs are: {}", listed(sizes)))
        }
        _ if let Some(node) = &spec.node => {
            Error::new(format!("this cannot run on the node {node}"))
                .hint("`glovebox gpus` shows what it has; or leave the node open")
        }
        Some(workspace) => Error::new(format!(
            "the workspace {} can be reached only from {}, where this cannot run",
            workspace.name_any(),
            listed(workspace.nodes())
        ))
        .hint("ask for what fits there, or name another with --workspace"),
        None => {
            let kernel = spec
                .kernel
                .as_ref()
                .and_then(|kernel| kernel.name.as_deref())
                .unwrap_or("that it needs");
            Error::new(format!(
                "no node that could take this has the kernel {kernel}"
            ))
            .hint("`glovebox doctor` checks its RuntimeClass")
        }
    }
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
            .map(|gpus| gpus.resource.clone())
            .collect(),
    };
    let defaults = &pool.spec.defaults;
    let shares = i64::from(booking.gpus.max(1));
    Request {
        pool: booking.pool.clone(),
        user: Some(ledger::user(pool, &spec.owner)),
        gpus: booking.gpus.into(),
        resources,
        nodes: suitable_nodes(spec, pool, booking.gpus, workspace),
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
        not_before: spec.lease.not_before.map_or(0, |time| time.0),
        length: booking.length().0,
    }
}

/// The pool's models, from its status: one entry for each, with no counts.
pub fn models(pool: &SandboxPool) -> Vec<&NodeGpus> {
    let counts = pool.status.iter().flat_map(|status| &status.models);
    let all = || pool.nodes().iter().flat_map(|node| &node.gpus);
    counts
        .filter_map(|count| all().find(|gpus| gpus.resource == count.resource))
        .collect()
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

fn wanted_model(spec: &SandboxSpec) -> Option<&str> {
    spec.gpus
        .as_ref()
        .filter(|gpus| gpus.count > 0)?
        .model
        .as_deref()
}

pub fn choose_pool<'a>(
    spec: &SandboxSpec,
    namespace: &str,
    pools: &'a [SandboxPool],
) -> Result<&'a SandboxPool> {
    let serving: Vec<_> = pools.iter().filter(|pool| pool.serves(namespace)).collect();
    let names = listed(serving.iter().map(|pool| pool.name_any()));
    if serving.is_empty() {
        return Err(no_pool_serves(namespace, pools));
    }
    if let Some(name) = &spec.pool {
        return serving
            .into_iter()
            .find(|pool| pool.name_any() == *name)
            .ok_or_else(|| {
                Error::new(format!("no pool {name} serves the namespace {namespace}"))
                    .hint(format!("its pools are: {names}"))
            });
    }
    let could_serve = |pool: &&&SandboxPool| match wanted_model(spec) {
        Some(wanted) => !matching(wanted, &models(pool)).is_empty(),
        None => pool
            .nodes()
            .iter()
            .any(|node| spec.node.as_ref().is_none_or(|wanted| *wanted == node.name)),
    };
    match (
        &serving[..],
        &serving.iter().filter(could_serve).collect::<Vec<_>>()[..],
    ) {
        ([only], _) | (_, &[only]) => Ok(only),
        (_, []) if wanted_model(spec).is_some() => Err(no_such_model(spec, &serving)),
        _ => Err(Error::new(format!(
            "several pools serve the namespace {namespace}: {names}"
        ))
        .hint("choose one with --pool, or spec.pool")),
    }
}

pub fn no_pool_serves(namespace: &str, pools: &[SandboxPool]) -> Error {
    let served = listed(
        pools
            .iter()
            .flat_map(|pool| &pool.spec.namespaces)
            .collect::<std::collections::BTreeSet<_>>(),
    );
    Error::new(format!("no pool serves the namespace {namespace}")).hint(if pools.is_empty() {
        "an administrator must create a SandboxPool; `spec: {}` is a working one".into()
    } else {
        format!("use one of these namespaces: {served}")
    })
}

fn image(spec: &SandboxSpec, pool: &SandboxPool) -> Result<Image> {
    let name = match &spec.image {
        Some(image @ Image { name: None, .. }) => return Ok(image.clone()),
        Some(Image {
            name: Some(name), ..
        }) => name,
        None => &pool.spec.defaults.image,
    };
    let catalog = runtime::catalog(pool);
    catalog.iter().find(|image| image.name.as_ref() == Some(name)).cloned().ok_or_else(|| {
        Error::new(format!("pool {} has no image called {name}", pool.name_any())).hint(
            match catalog.is_empty() {
                true => {
                    "give an OCI image with --image; an administrator can add names to catalog.images".into()
                }
                false => format!("it has: {}", listed(&catalog)),
            },
        )
    })
}

fn check_spec(spec: &SandboxSpec, booking: &Booking, now: Time) -> Result<()> {
    if booking.duration <= Span(0) {
        return Err(
            Error::new("a lease must last at least a second").hint("ask for a length such as 4h")
        );
    }
    if booking.disk < Size::gibibytes(1) {
        return Err(
            Error::new(format!("a disk of {} holds no guest", booking.disk))
                .hint("ask for at least 1Gi"),
        );
    }
    if spec
        .lease
        .not_before
        .is_some_and(|start| start > now + FURTHEST_BOOKING)
    {
        return Err(Error::new("that start is more than a year away")
            .hint("check the year, or book nearer the time"));
    }
    if !spec.user_data.is_empty() {
        user_data::check(&spec.user_data)?;
    }
    match spec
        .ssh_keys
        .iter()
        .position(|key| parse_public_keys(key).is_err())
    {
        Some(index) => Err(
            Error::new(format!("sshKeys[{index}] is not an SSH public key"))
                .hint("give the line of a .pub file"),
        ),
        None => Ok(()),
    }
}

fn check_model(spec: &SandboxSpec, pool: &SandboxPool, gpus: u32) -> Result<()> {
    let models = models(pool);
    let name = pool.name_any();
    if pool.nodes().is_empty() || gpus > 0 && models.is_empty() {
        return Err(match pool.condition(READY).map(|ready| &ready.message) {
            None => Error::new(format!("pool {name} has no status"))
                .hint("check that `glovebox controller` is running"),
            Some(said) if pool.nodes().is_empty() => {
                Error::new(format!("pool {name} has no nodes")).hint(said)
            }
            Some(_) => Error::new(format!("pool {name} has no GPUs"))
                .hint("`--gpus 0` gives a sandbox without; `glovebox gpus` says more"),
        });
    }
    let Some(wanted) = wanted_model(spec) else {
        return Ok(());
    };
    match &matching(wanted, &models)[..] {
        [] => Err(no_such_model(spec, &[pool])),
        [_] => Ok(()),
        several => Err(Error::new(format!(
            "the model {wanted:?} could be any of: {}",
            listed(several.iter().map(|gpus| &gpus.model))
        ))
        .hint("add a word that tells them apart")),
    }
}

fn no_such_model(spec: &SandboxSpec, pools: &[&SandboxPool]) -> Error {
    let known = listed(
        pools
            .iter()
            .flat_map(|pool| models(pool))
            .map(|gpus| &gpus.model),
    );
    Error::new(format!(
        "no GPU here matches the model {:?}",
        wanted_model(spec).unwrap_or_default()
    ))
    .hint(format!("the models are: {known}"))
}

fn check_limits(pool: &SandboxPool, booking: &Booking) -> Result<()> {
    let limits = &pool.spec.limits;
    let max = pool.spec.lease.max;
    let name = pool.name_any();
    let refusal = if booking.duration > max {
        Error::new(format!(
            "pool {name} allows leases up to {max}, not {}",
            booking.duration
        ))
        .hint(format!("ask for {max} or less"))
    } else if !limits.gpu_counts.is_empty() && !limits.gpu_counts.contains(&booking.gpus) {
        Error::new(format!(
            "pool {name} does not allow {}",
            count(booking.gpus, "GPU")
        ))
        .hint(format!(
            "the sizes it allows are: {}",
            listed(&limits.gpu_counts)
        ))
    } else if booking.gpus > limits.gpus_per_user && booking.gpus <= largest_node(pool) {
        Error::new(format!(
            "pool {name} allows each user {}, not {}",
            count(limits.gpus_per_user, "GPU"),
            booking.gpus
        ))
        .hint("ask for fewer, or ask an administrator to raise limits.gpusPerUser")
    } else if limits.sandboxes_per_user == 0 {
        Error::new(format!("pool {name} allows no sandboxes"))
            .hint("ask an administrator to raise limits.sandboxesPerUser")
    } else {
        return Ok(());
    };
    Err(refusal)
}

fn largest_node(pool: &SandboxPool) -> u32 {
    pool.nodes()
        .iter()
        .flat_map(|node| &node.gpus)
        .map(|gpus| gpus.total)
        .max()
        .unwrap_or(0)
}

/// Against the nodes at their best, since a cordon, a missing GPU or another's pod may all pass.
fn check_fits_a_node(pool: &SandboxPool, request: &Request) -> Result<()> {
    let at_best = ledger::nodes(pool)
        .zip(pool.nodes())
        .map(|(node, listed)| Node {
            open: true,
            foreign: Resources::default(),
            gpus: listed
                .gpus
                .iter()
                .map(|gpus| (gpus.resource.clone(), gpus.total.into()))
                .collect(),
            ..node
        });
    let mut plan = Plan::new(0, at_best);
    let id = plan.add(&Request {
        user: None,
        ..request.clone()
    });
    if plan.earliest(id).is_some() {
        return Ok(());
    }
    let name = pool.name_any();
    let suitable = pool
        .nodes()
        .iter()
        .flat_map(|node| &node.gpus)
        .filter(|gpus| request.resources.contains(&gpus.resource));
    Err(match suitable.max_by_key(|gpus| gpus.total) {
        Some(most) if i64::from(most.total) < request.gpus => Error::new(format!(
            "no node of pool {name} has {} GPUs, and a sandbox's are all on one",
            request.gpus
        ))
        .hint(format!(
            "the most is {}",
            describe_gpus(most.total, &most.model)
        )),
        _ => {
            let cpus = pool
                .nodes()
                .iter()
                .map(|node| node.milli_cpus / 1000)
                .max()
                .unwrap_or(0);
            let memory = pool
                .nodes()
                .iter()
                .map(|node| node.memory)
                .max()
                .unwrap_or_default()
                .rounded_down();
            Error::new(format!("no node of pool {name} has that many CPUs and that much memory"))
                .hint(format!("the most is {cpus} CPUs and {memory}, less a little for the hypervisor; or leave both to the defaults"))
        }
    })
}
