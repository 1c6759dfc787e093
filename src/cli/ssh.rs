use std::process::ExitCode;

use super::target::Target;
use super::which::Which;
use crate::error::Result;
use crate::host::process;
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
    let connection = target.connect().await?;
    let sandbox = connection.find(args.which.name.as_deref()).await?;
    let shell = connection.shell_when_started(sandbox.clone()).await?;
    let mut ssh = SshProcess::start(shell.command(&[]).args(args.command))?;
    let status = tokio::select! {
        status = ssh.wait() => status?,
        () = process::termination() => {
            ssh.ask_to_end();
            ssh.wait().await?
        }
    };
    // A command that the shutdown cut short has not failed of itself, and must not look as if it had.
    if !status.success() {
        connection.check_not_over(&sandbox).await?;
    }
    Ok(status
        .code()
        .and_then(|code| u8::try_from(code).ok())
        .unwrap_or(SSH_FAULT)
        .into())
}
