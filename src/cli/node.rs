use super::clock::{self, at_and_in};
use super::output::{self, Output};
use super::target::Target;
use super::{maintain, node_report};
use crate::api::{Drain, GpuNode, NodeMode};
use crate::client::nodes::{self, LocalWorkspaces, NodeClient, NodePlan, NodeWork};
use crate::error::{Error, Result};
use crate::model::wording;
use crate::text::{count, printable};

/// Look after the pool's nodes
#[derive(clap::Subcommand)]
pub enum Command {
    /// List the nodes, with what their agents report
    #[command(visible_alias = "ls")]
    List {
        #[command(flatten)]
        output: Output,
    },
    /// Show what a node's agent reports of each GPU: its driver, NUMA node, PCIe link and errors
    Show {
        /// The node
        name: String,
        #[command(flatten)]
        output: Output,
    },
    /// Move a container GPU node into the pool, evicting the pods that hold its GPUs
    Add(Work),
    /// Give a node back to containers, once its leases have ended
    Remove(Removal),
    /// Reserve a whole node for maintenance
    ///
    /// Leases that end before it still start there. It ends no running lease, and without --force it delays nobody.
    Maintain(maintain::Args),
    /// Stop new sandboxes on a node. Its running leases go on, and waiting ones are rebooked
    Quarantine {
        /// The node
        name: String,
        /// In a pool with DRA: only the card at this PCI address
        #[arg(long, value_name = "ADDRESS")]
        card: Option<String>,
        /// Why, for whoever comes to look
        #[arg(long, default_value = "by an administrator")]
        reason: String,
        #[command(flatten)]
        output: Output,
    },
    /// End the quarantine of a node and its cards, or call a recycling off, taking the node's GPUs as they now are for normal
    Restore {
        /// The node
        name: String,
        #[command(flatten)]
        output: Output,
    },
    /// Wait for a node's leases, run the pool's reboot or reprovision Job, and take it back when it is healthy
    Recycle(Removal),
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
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
pub struct Removal {
    #[command(flatten)]
    work: Work,
    /// Go ahead although workspaces live on this node, and may be lost
    #[arg(long)]
    abandon_workspaces: bool,
}

impl Removal {
    fn workspaces(&self) -> LocalWorkspaces {
        if self.abandon_workspaces {
            LocalWorkspaces::Abandon
        } else {
            LocalWorkspaces::Refuse
        }
    }
}

pub async fn run(command: Command, target: &Target) -> Result<()> {
    let connection = &target.connect().await?;
    let node = |name| NodeClient { connection, name };
    match &command {
        Command::List { output } => {
            let nodes = nodes::list(connection).await?;
            output.print(&output::list(&nodes), || {
                node_report::nodes(connection, &nodes)
            })
        }
        Command::Show { name, output } => {
            let found = node(name).get().await?;
            output.print(&found, || node_report::devices(connection, &found))
        }
        Command::Add(work) => {
            let node = node(&work.name);
            carry_out(
                node,
                work,
                node.plan_conversion(NodeMode::Passthrough, LocalWorkspaces::Refuse)
                    .await?,
            )
            .await
        }
        Command::Remove(removal) => {
            let node = node(&removal.work.name);
            carry_out(
                node,
                &removal.work,
                node.plan_conversion(NodeMode::Container, removal.workspaces())
                    .await?,
            )
            .await
        }
        Command::Recycle(removal) => {
            let node = node(&removal.work.name);
            carry_out(
                node,
                &removal.work,
                node.plan_recycling(removal.workspaces()).await?,
            )
            .await
        }
        Command::Quarantine {
            name,
            card: Some(card),
            reason,
            output,
        } => {
            let changed = node(name).quarantine_card(card, reason).await?;
            output.print(&changed, || {
                format!("{name}: no new sandbox gets the card {card}")
            })
        }
        Command::Quarantine {
            name,
            card: None,
            reason,
            output,
        } => {
            node(name).quarantine(reason).await?;
            let running = node(name)
                .leases()
                .map(|leases| format!("; it keeps {}", describe(leases)));
            output.print(&node(name).get().await?, || {
                format!("{name}: quarantined{}", running.unwrap_or_default())
            })
        }
        Command::Maintain(args) => maintain::run(args, connection).await,
        Command::Restore { name, output } => {
            follow(node(name), &node(name).restore().await?, output).await
        }
    }
}

/// "2 leases, until 18:00 (in 4h)".
fn describe(drain: Drain) -> String {
    format!(
        "{}, until {}",
        count(drain.leases, "lease"),
        at_and_in(drain.until)
    )
}

fn steps(plan: NodePlan) -> Vec<String> {
    let leases = plan.drain.map(describe);
    match plan.work {
        NodeWork::Convert { steps, .. } => {
            let wait = leases.map(|leases| format!("stop new bookings, and wait for {leases}"));
            wait.into_iter().chain(steps).collect()
        }
        NodeWork::Recycle(job) => {
            let mut steps = vec!["stop new bookings".to_owned()];
            steps.extend(leases.map(|leases| format!("wait for {leases}")));
            steps.push(format!("run the Job of {}/{}", job.namespace, job.cron_job));
            steps.push("wait for a new boot and a healthy report".into());
            steps
        }
    }
}

fn describe_plan(name: &str, steps: &[String]) -> String {
    let steps: Vec<_> = (1..)
        .zip(steps)
        .map(|(number, step)| format!("{number}. {}", printable(step)))
        .collect();
    if steps.is_empty() {
        format!("{name}: there is nothing to do")
    } else {
        format!("{name}: the plan is to\n{}", steps.join("\n"))
    }
}

async fn carry_out(node: NodeClient<'_>, work: &Work, plan: NodePlan) -> Result<()> {
    if work.dry_run {
        let steps = steps(plan);
        return work.output.print(&serde_json::json!({"steps": steps}), || {
            describe_plan(node.name, &steps)
        });
    }
    let asked = node.begin(&plan).await?;
    let goes_on = format!(
        "{}: the controller carries on; `glovebox node list` says how far it is",
        node.name
    );
    if work.no_wait {
        return work.output.print(&asked, || goes_on);
    }
    tokio::select! {
        done = follow(node, &asked, &work.output) => done,
        _ = tokio::signal::ctrl_c() => Err(Error::new("stopped waiting").hint(goes_on)),
    }
}

async fn follow(node: NodeClient<'_>, asked: &GpuNode, output: &Output) -> Result<()> {
    let state = node.until_at_rest(asked).await?;
    let message = printable(&wording::node(&state, clock::at));
    let separator = if message.is_empty() { "" } else { "; " };
    let latest = node.get().await.unwrap_or_else(|_| asked.clone());
    output.print(&latest, || {
        format!(
            "{}: {}{separator}{message}",
            node.name,
            node_report::phase(&state)
        )
    })
}
