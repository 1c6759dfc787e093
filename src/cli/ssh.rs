use std::process::ExitCode;

use kube::ResourceExt;

use super::cluster::{Cluster, Which};
use super::story;
use super::target::Target;
use crate::api::Phase;
use crate::error::{Context, Result};
use crate::host::process;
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
    story::enterable(&sandbox)?;

    let mut ssh =
        cluster.shell(&sandbox)?.command(&[]).args(args.command).spawn().context("cannot run ssh")?;
    let status = tokio::select! {
        status = ssh.wait() => status.context("cannot run ssh")?,
        () = process::termination() => {
            // Not a kill, so that it restores the terminal.
            let pid = ssh.id().and_then(|pid| rustix::process::Pid::from_raw(pid.cast_signed()));
            pid.map(|pid| rustix::process::kill_process(pid, process::Signal::TERM));
            ssh.wait().await.context("cannot run ssh")?
        }
    };
    // A command that the shutdown cut short has not failed of itself, and must not look as if it had.
    if !status.success() {
        match cluster.get(&name).await.map(|latest| latest.filter(|latest| latest.uid() == sandbox.uid())) {
            Ok(Some(latest)) if latest.is_over() => return Err(story::over(&latest)),
            Ok(None) => return Err(story::deleted(&name)),
            Ok(Some(_)) | Err(_) => {}
        }
    }
    Ok(status.code().and_then(|code| u8::try_from(code).ok()).unwrap_or(SSH_FAULT).into())
}
