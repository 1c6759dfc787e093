use std::process::ExitCode;

use kube::ResourceExt;

use super::cluster::{Cluster, Which};
use super::story;
use super::target::Target;
use crate::api::patience::ask;
use crate::api::{Phase, reason};
use crate::error::Result;
use crate::host::process;
use crate::session::ssh::Session;
use crate::session::visit::SSH_FAULT;

/// Open a shell in a sandbox, or run a command there
///
/// Exits with the command's status, or with 255 for a fault of glovebox's or the end of the lease.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    which: Which,
    /// The command, which the guest's shell reads as with ssh
    #[arg(last = true)]
    command: Vec<std::ffi::OsString>,
}

pub async fn run(args: Args, target: &Target) -> Result<ExitCode> {
    let cluster = Cluster::connect(target).await?;
    let mut sandbox = cluster.find(args.which.name.as_deref()).await?;
    let name = sandbox.name_any();
    if sandbox.phase() == Some(Phase::Starting) {
        sandbox = story::wait_until_running(cluster.watch(&sandbox), &name).await?;
    }
    let granted = story::enterable(&sandbox)?;
    // If the proxy were the one to find it off, ssh would add a puzzling complaint of its own.
    if sandbox.ready_reason() == reason::GUEST_OFF {
        ask(
            format!("cannot reach {name}"),
            cluster.access(&granted).dial(&granted),
        )
        .await?;
    }

    let mut ssh = Session::start(
        cluster
            .shell(&sandbox)
            .await?
            .command(&[])
            .args(args.command),
    )?;
    let status = tokio::select! {
        status = ssh.wait() => status?,
        () = process::termination() => {
            ssh.ask_to_end();
            ssh.wait().await?
        }
    };
    // A command that the shutdown cut short has not failed of itself, and must not look as if it had.
    if !status.success() {
        match cluster
            .get(&name)
            .await
            .map(|latest| latest.filter(|latest| latest.uid() == sandbox.uid()))
        {
            Ok(Some(latest)) if latest.is_over() => return Err(story::over(&latest)),
            Ok(None) => return Err(story::deleted(&name)),
            Ok(Some(_)) | Err(_) => {}
        }
    }
    Ok(status
        .code()
        .and_then(|code| u8::try_from(code).ok())
        .unwrap_or(SSH_FAULT)
        .into())
}
