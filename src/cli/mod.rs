//! The command line: one file a command. Doc comments here become `--help`.

mod advice;
mod again;
mod agent;
mod attach;
mod between;
mod bind;
mod change;
mod check;
mod clock;
mod completions;
mod config;
mod confirm;
mod console;
mod controller;
mod cp;
mod crds;
mod create;
mod delete;
mod desktop;
mod doctor;
mod driver;
mod end;
mod events;
mod extend;
mod gpus;
mod image;
mod importer;
mod keep;
mod keep_root;
mod kernel;
mod list;
mod local;
mod logging;
mod logs;
mod maintain;
mod manifest;
mod network_probe;
mod node;
mod node_report;
mod orders;
mod output;
mod promote;
mod proxy;
mod reap;
#[cfg(test)]
mod reference;
mod request;
mod restart;
mod run;
mod share;
mod show;
mod simulate;
mod ssh;
mod ssh_config;
mod target;
mod templates;
mod terminal;
mod usage;
mod verify;
mod wait;
mod web;
mod which;
mod workspace;
mod yaml_file;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::error::{Context, Result};
use crate::session::guest_session::SSH_FAULT;
use target::Target;

/// Lease a virtual machine with whole GPUs and its own kernel.
#[derive(Parser)]
#[command(name = "glovebox", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    target: Target,
}

#[derive(Subcommand)]
enum Command {
    Create(Box<create::Args>),
    Again(Box<again::Args>),
    Wait(wait::Args),
    Change(change::Args),
    #[command(visible_alias = "ls")]
    List(list::Args),
    #[command(visible_alias = "status")]
    Show(show::Args),
    Extend(extend::Args),
    Keep(keep::Args),
    KeepRoot(keep_root::Args),
    End(end::Args),
    #[command(visible_alias = "rm")]
    Delete(delete::Args),
    Gpus(gpus::Args),
    Templates(templates::Args),
    Usage(usage::Args),
    Web(web::Args),
    Ssh(ssh::Args),
    Cp(cp::Args),
    Console(console::Args),
    Logs(logs::Args),
    SshConfig(ssh_config::Args),
    Proxy(proxy::Args),
    Share(share::Args),
    Restart(restart::Args),
    #[command(subcommand)]
    Kernel(kernel::Command),
    #[command(subcommand)]
    Driver(driver::Command),
    Check(check::Args),
    Run(Box<run::Args>),
    #[command(subcommand)]
    Workspace(workspace::Command),
    #[command(subcommand)]
    Image(image::Command),
    Doctor(doctor::Args),
    Verify(verify::Args),
    Promote(promote::Args),
    #[command(subcommand)]
    Node(node::Command),
    Simulate(simulate::Args),
    Crds(crds::Args),
    Completions(completions::Args),
    Controller(controller::Args),
    Agent(agent::Args),
    Reap(reap::Args),
    /// The first container of a Kata pod
    #[command(hide = true)]
    Gate {
        node_boot_id: std::path::PathBuf,
    },
    /// The containers of the pod that fills a root disk
    #[command(subcommand, hide = true)]
    Importer(importer::Command),
    /// The pods that find out whether NetworkPolicies are enforced
    #[command(subcommand, hide = true)]
    NetworkProbe(network_probe::Command),
    #[command(subcommand)]
    Local(local::Command),
}

impl Command {
    async fn run(self, target: &Target) -> Result<ExitCode> {
        match self {
            Self::Ssh(args) => return ssh::run(args, target).await,
            Self::Run(args) => return run::run(*args, target).await,
            Self::Verify(args) => return verify::run(args, target).await,
            Self::Kernel(command) => kernel::run(command, target).await,
            Self::Driver(command) => driver::run(command, target).await,
            Self::Check(args) => check::run(args, target).await,
            Self::Workspace(command) => workspace::run(command, target).await,
            Self::Doctor(args) => doctor::run(args, target).await,
            Self::Node(command) => node::run(command, target).await,
            Self::Agent(args) => agent::run(args, target).await,
            Self::Gate { node_boot_id } => crate::runtime::kata::gate::run(&node_boot_id).await,
            Self::Importer(command) => importer::run(command),
            Self::NetworkProbe(command) => network_probe::run(command).await,
            Self::Create(args) => create::run(*args, target).await,
            Self::Again(args) => again::run(*args, target).await,
            Self::Web(args) => web::run(args, target).await,
            Self::Wait(args) => wait::run(args, target).await,
            Self::Change(args) => change::run(args, target).await,
            Self::Cp(args) => cp::run(args, target).await,
            Self::KeepRoot(args) => keep_root::run(args, target).await,
            Self::Templates(args) => templates::run(args, target).await,
            Self::List(args) => list::run(args, target).await,
            Self::Show(args) => show::run(args, target).await,
            Self::Extend(args) => extend::run(args, target).await,
            Self::Keep(args) => keep::run(args, target).await,
            Self::End(args) => end::run(args, target).await,
            Self::Promote(args) => promote::run(args, target).await,
            Self::Usage(args) => usage::run(args, target).await,
            Self::Delete(args) => delete::run(args, target).await,
            Self::Gpus(args) => gpus::run(args, target).await,
            Self::Console(args) => console::run(args, target).await,
            Self::Logs(args) => logs::run(args, target).await,
            Self::SshConfig(args) => ssh_config::run(args, target).await,
            Self::Proxy(args) => proxy::run(args, target).await,
            Self::Share(args) => share::run(args, target).await,
            Self::Restart(args) => restart::run(args, target).await,
            Self::Image(command) => image::run(command, target).await,
            Self::Simulate(args) => simulate::run(args),
            Self::Crds(args) => crds::run(args, target).await,
            Self::Completions(args) => {
                completions::run(args);
                Ok(())
            }
            Self::Controller(args) => controller::run(args, target).await,
            Self::Reap(args) => reap::run(args, target).await,
            Self::Local(command) => local::run(command).await,
        }
        .map(|()| ExitCode::SUCCESS)
    }
}

/// Runs the `glovebox` program with this process's arguments.
pub fn main() -> ExitCode {
    let Cli { command, target } = parse();
    crate::k8s::login::tls::install();
    target.remember_for_hints();
    // These pass on a remote command's status, so our own faults need one that few commands use.
    let failure = if matches!(
        command,
        Command::Ssh(_) | Command::Run(_) | Command::Proxy(_)
    ) {
        SSH_FAULT.into()
    } else {
        ExitCode::FAILURE
    };
    let outcome = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build();
    let outcome = outcome.context("cannot start").and_then(|runtime| {
        let outcome = runtime.block_on(command.run(&target));
        // A pending read of stdin would hold an orderly shutdown for ever.
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|error| {
        advice::report(&error);
        failure
    })
}

/// Exits as for any other mistake on the command line, for one that clap cannot see.
fn refuse(why: impl std::fmt::Display) -> ! {
    clap::Error::raw(clap::error::ErrorKind::ValueValidation, format!("{why}\n")).exit()
}

/// kubectl runs a program called `kubectl-glovebox` as `kubectl glovebox`, and the help should say so.
fn parse() -> Cli {
    let is_plugin = std::env::args_os()
        .next()
        .is_some_and(|program| std::path::Path::new(&program).ends_with("kubectl-glovebox"));
    let command = Cli::command().bin_name(if is_plugin {
        "kubectl glovebox"
    } else {
        "glovebox"
    });
    Cli::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit())
}
