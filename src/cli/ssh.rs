use std::process::ExitCode;

use kube::ResourceExt;

use super::cluster::{Connection, Which};
use super::status_text;
use super::target::Target;
use crate::api::{Phase, reason};
use crate::error::Result;
use crate::host::process;
use crate::k8s::deadline::with_timeout;
use crate::session::guest_session::SSH_FAULT;
use crate::session::ssh::SshProcess;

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
    let connection = Connection::connect(target).await?;
    let mut sandbox = connection.find(args.which.name.as_deref()).await?;
    let name = sandbox.name_any();
    if sandbox.phase() == Some(Phase::Starting) {
        sandbox = status_text::wait_until_running(connection.watch(&sandbox), &name).await?;
    }
    let granted = status_text::enterable(&sandbox)?;
    // If the proxy were the one to find it off, ssh would add a puzzling complaint of its own.
    if sandbox.ready_reason() == reason::GUEST_OFF {
        with_timeout(
            format!("cannot reach {name}"),
            connection.access(&granted).dial(&granted),
        )
        .await?;
    }

    let mut ssh = SshProcess::start(
        connection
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
        match connection
            .get(&name)
            .await
            .map(|latest| latest.filter(|latest| latest.uid() == sandbox.uid()))
        {
            Ok(Some(latest)) if latest.is_over() => return Err(status_text::over(&latest)),
            Ok(None) => return Err(status_text::deleted(&name)),
            Ok(Some(_)) | Err(_) => {}
        }
    }
    Ok(status
        .code()
        .and_then(|code| u8::try_from(code).ok())
        .unwrap_or(SSH_FAULT)
        .into())
}
