use std::time::Duration;

use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::clock::{at_and_in, localize};
use super::cluster::Connection;
use super::output::{self, Output, header, table};
use super::target::Target;
use crate::api::{GpuNode, GpuNodeSpec, NodeMode, NodePhase, SandboxPool, Time, Workspace};
use crate::error::{Error, Result};
use crate::gpu::{conversion, node_view};
use crate::host::terminal::{Progress, note, print_line};
use crate::k8s::deadline::with_timeout;
use crate::k8s::listing::list_readable;
use crate::text::{count, listed, printable};

/// Look after the pool's nodes
#[derive(clap::Subcommand)]
pub enum Command {
    /// List the nodes, with what their agents report
    List {
        #[command(flatten)]
        output: Output,
    },
    /// Move a container GPU node into the pool, evicting the pods that hold its GPUs
    Add(Work),
    /// Give a node back to containers, once its leases have ended
    Remove(Departure),
    /// Stop new sandboxes on a node. Its running leases go on, and waiting ones are rebooked
    Quarantine {
        /// The node
        name: String,
        /// Why, for whoever comes to look
        #[arg(long, default_value = "by an administrator")]
        reason: String,
    },
    /// End a quarantine or call a recycling off, taking the node's GPUs as they now are for normal
    Restore {
        /// The node
        name: String,
    },
    /// Wait for a node's leases, run the pool's reboot or reprovision Job, and take it back when it is healthy
    Recycle(Departure),
}

#[derive(clap::Args)]
pub struct Work {
    /// The node
    name: String,
    /// Show the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Return at once; the controller does the work either way
    #[arg(long)]
    no_wait: bool,
}

#[derive(clap::Args)]
pub struct Departure {
    #[command(flatten)]
    work: Work,
    /// Go ahead although workspaces live on this node, and may be lost
    #[arg(long)]
    abandon_workspaces: bool,
}

pub async fn run(command: Command, target: &Target) -> Result<()> {
    let connection = Connection::connect(target).await?;
    match command {
        Command::List { output } => list(&connection, &output).await,
        Command::Add(work) => change_mode(&connection, &work, NodeMode::Passthrough, true).await,
        Command::Remove(Departure {
            work,
            abandon_workspaces,
        }) => change_mode(&connection, &work, NodeMode::Container, abandon_workspaces).await,
        Command::Recycle(departure) => recycle(&connection, &departure).await,
        Command::Quarantine { name, reason } => {
            check_known(&connection, &name).await?;
            set(
                &connection,
                &name,
                json!({"quarantine": {"reason": reason}}),
            )
            .await?;
            let running = leases(&connection, &name)
                .map(|leases| format!("; it keeps {leases}"))
                .unwrap_or_default();
            print_line(format!("{name}: quarantined{running}"));
            Ok(())
        }
        Command::Restore { name } => {
            check_known(&connection, &name).await?;
            follow(
                &connection,
                set(
                    &connection,
                    &name,
                    json!({"quarantine": null, "recycleRequestedAt": null}),
                )
                .await?,
            )
            .await
        }
    }
}

fn api(connection: &Connection) -> Api<GpuNode> {
    Api::all(connection.endpoint.client.clone())
}

fn pool_of<'a>(connection: &'a Connection, name: &str) -> Option<&'a SandboxPool> {
    connection
        .pools
        .iter()
        .find(|pool| pool.nodes().iter().any(|node| node.name == name))
}

async fn check_known(connection: &Connection, name: &str) -> Result<()> {
    if pool_of(connection, name).is_some()
        || with_timeout(
            format!("cannot read the node {name}"),
            api(connection).get_opt(name),
        )
        .await?
        .is_some()
    {
        return Ok(());
    }
    Err(Error::new(format!("no pool has a node {name}"))
        .hint("`glovebox node list` shows those that there are"))
}

/// "2 leases, until 18:00", if it has any.
fn leases(connection: &Connection, name: &str) -> Option<String> {
    let entries = connection
        .pools
        .iter()
        .flat_map(|pool| &pool.status)
        .flat_map(|status| &status.timeline);
    let ends: Vec<_> = entries
        .filter(|entry| entry.holds && entry.node == name)
        .map(|entry| entry.until)
        .collect();
    Some(format!(
        "{}, until {}",
        count(ends.len() as u64, "lease"),
        at_and_in(*ends.iter().max()?)
    ))
}

async fn set(connection: &Connection, name: &str, spec: Value) -> Result<GpuNode> {
    let api = api(connection);
    let patch = Patch::Merge(json!({"spec": spec}));
    let write = async {
        match api.patch(name, &PatchParams::default(), &patch).await {
            Err(kube::Error::Api(status)) if status.code == 404 => {
                let spec: GpuNodeSpec =
                    serde_json::from_value(spec.clone()).map_err(kube::Error::SerdeError)?;
                api.create(&PostParams::default(), &GpuNode::new(name, spec))
                    .await
            }
            patched => patched,
        }
    };
    with_timeout(format!("cannot change the node {name}"), write).await
}

async fn list(connection: &Connection, output: &Output) -> Result<()> {
    let nodes: Vec<GpuNode> = with_timeout(
        "cannot list the nodes",
        list_readable(&Api::all(connection.endpoint.client.clone())),
    )
    .await?;
    let row = |node: &GpuNode| {
        let name = node.name_any();
        let status = node.status.clone().unwrap_or_default();
        let pool = pool_of(connection, &node.name_any());
        let listed_as =
            pool.and_then(|pool| pool.nodes().iter().find(|listed| listed.name == name));
        let gpus = listed(
            listed_as
                .iter()
                .flat_map(|node| &node.gpus)
                .map(|gpus| crate::policy::describe_gpus(gpus.total, &gpus.model)),
        );
        let trouble = listed_as
            .and_then(|node| node.unavailable.clone())
            .filter(|_| status.phase == Some(NodePhase::Ready));
        vec![
            name,
            pool.map_or("-".into(), ResourceExt::name_any),
            if trouble.is_some() {
                "Unavailable".into()
            } else {
                status
                    .phase
                    .map_or("New".into(), |phase| format!("{phase:?}"))
            },
            gpus,
            status.reported_at.map_or("never".into(), |time| {
                format!("{} ago", (Time::now() - time).rounded())
            }),
            trouble.unwrap_or(localize(&status.message)),
        ]
    };
    output.print(&output::list(&nodes), || {
        table(
            [header(&[
                "NAME", "POOL", "PHASE", "GPUS", "REPORTED", "NOTE",
            ])]
            .into_iter()
            .chain(nodes.iter().map(row)),
        )
    })
}

async fn check_workspaces(connection: &Connection, name: &str, abandon: bool) -> Result<()> {
    let all: Vec<Workspace> = with_timeout(
        "cannot list the workspaces",
        list_readable(&Api::all(connection.endpoint.client.clone())),
    )
    .await?;
    let here = all.iter().filter(|workspace| workspace.nodes() == [name]);
    let here = listed(here.map(|workspace| {
        format!(
            "{} of {}",
            crate::api::ObjectKey::of(workspace),
            workspace.spec.owner
        )
    }));
    if !here.is_empty() && !abandon {
        return Err(
            Error::new(format!("these workspaces live on {name}: {here}"))
                .hint("have their owners copy and delete them, or add --abandon-workspaces"),
        );
    } else if !here.is_empty() {
        note(format!(
            "warning: abandoning the workspaces {}",
            printable(&here)
        ));
    }
    Ok(())
}

fn print_plan(name: &str, steps: impl IntoIterator<Item = String>) {
    let steps: Vec<_> = (1..)
        .zip(steps)
        .map(|(number, step)| format!("{number}. {}", printable(&step)))
        .collect();
    print_line(if steps.is_empty() {
        format!("{name}: there is nothing to do")
    } else {
        format!("{name}: the plan is to\n{}", steps.join("\n"))
    });
}

async fn change_mode(
    connection: &Connection,
    work: &Work,
    to: NodeMode,
    abandon_workspaces: bool,
) -> Result<()> {
    let name = &work.name;
    if connection.endpoint.is_local {
        return Err(Error::new("one machine has no nodes to convert")
            .hint("`glovebox local bind` and `local unbind` move its GPUs"));
    }
    let snapshot = with_timeout(
        format!("cannot look at {name}"),
        node_view::read(&connection.endpoint.client, name, connection.pools.clone()),
    )
    .await?;
    let snapshot = snapshot.ok_or_else(|| {
        Error::new(format!("there is no Node {name}")).hint("`kubectl get nodes` lists them")
    })?;
    conversion::refusal(&snapshot, to).map_or(Ok(()), Err)?;
    let mut wait = None;
    if to == NodeMode::Container {
        check_workspaces(connection, name, abandon_workspaces).await?;
        wait = leases(connection, name)
            .map(|leases| format!("stop new bookings, and wait for {leases}"));
    } else if !connection.pools.iter().any(|pool| {
        pool.spec.node_selector.iter().all(|(key, value)| {
            snapshot.node.labels().get(key) == Some(value)
                || key == crate::gpu::operator::WORKLOAD_LABEL
        })
    }) {
        note(format!(
            "warning: no pool's nodeSelector matches {name}, so none will serve it"
        ));
    }
    if work.dry_run {
        print_plan(
            name,
            wait.into_iter().chain(conversion::plan(&snapshot, to)),
        );
        return Ok(());
    }
    start(connection, work, json!({"mode": to})).await
}

async fn recycle(
    connection: &Connection,
    Departure {
        work,
        abandon_workspaces,
    }: &Departure,
) -> Result<()> {
    let name = &work.name;
    check_known(connection, name).await?;
    let Some(job) = pool_of(connection, name)
        .map(|pool| &pool.spec.recycle)
        .filter(|job| !job.cron_job.is_empty())
    else {
        return Err(
            Error::new(format!("the pool of {name} has no Job to recycle it with"))
                .hint("set its spec.recycle, as docs/nodes.md shows"),
        );
    };
    check_workspaces(connection, name, *abandon_workspaces).await?;
    if work.dry_run {
        let wait = leases(connection, name).map(|leases| format!("wait for {leases}"));
        let rest = [
            format!("run the Job of {}/{}", job.namespace, job.cron_job),
            "wait for a new boot and a healthy report".into(),
        ];
        print_plan(
            name,
            ["stop new bookings".into()]
                .into_iter()
                .chain(wait)
                .chain(rest),
        );
        return Ok(());
    }
    start(connection, work, json!({"recycleRequestedAt": Time::now()})).await
}

async fn start(connection: &Connection, work: &Work, spec: Value) -> Result<()> {
    let node = set(connection, &work.name, spec).await?;
    let goes_on = format!(
        "{}: the controller carries on; `glovebox node list` says how far it is",
        work.name
    );
    if work.no_wait {
        print_line(goes_on);
        return Ok(());
    }
    tokio::select! {
        done = follow(connection, node) => done,
        _ = tokio::signal::ctrl_c() => Err(Error::new("stopped waiting").hint(goes_on)),
    }
}

/// Shows the controller's progress until the node is at rest or blocked.
async fn follow(connection: &Connection, asked: GpuNode) -> Result<()> {
    let name = asked.name_any();
    let mut progress = Progress::default();
    let since = std::time::Instant::now();
    loop {
        // A lost connection is ridden out, as the work goes on without us.
        let status = match with_timeout("", api(connection).get_opt(&name)).await {
            Ok(None) => return Err(Error::new(format!("{name} is in no pool"))),
            found => found
                .ok()
                .flatten()
                .and_then(|node| node.status)
                .filter(|status| status.observed_generation >= asked.metadata.generation),
        };
        match status.map(|status| (status.phase, localize(&printable(&status.message)))) {
            Some((Some(NodePhase::Blocked), why)) => {
                return Err(Error::new(format!("{name} is blocked: {why}"))
                    .hint("the request stands, and goes on once that is mended"));
            }
            Some((
                Some(phase @ (NodePhase::Ready | NodePhase::Quarantined | NodePhase::Container)),
                message,
            )) => {
                drop(progress);
                print_line(format!(
                    "{name}: {phase:?}{}{message}",
                    if message.is_empty() { "" } else { "; " }
                ));
                return Ok(());
            }
            Some((_, message)) => progress.step(format!("{name}: {message}")),
            None if since.elapsed() > Duration::from_secs(20) => progress.step(format!(
                "{name}: the controller has not answered; is it running?"
            )),
            None => {}
        }
        tokio::time::sleep(Duration::from_millis(300)).await;
    }
}
