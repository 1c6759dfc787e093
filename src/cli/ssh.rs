use std::ffi::OsString;
use std::process::ExitCode;

use super::target::Target;
use super::which::Which;
use super::{advice, wait};
use crate::client::{Connection, Failure};
use crate::error::{Error, Result};
use crate::host::process;
use crate::model::Sandbox;
use crate::session::guest_session::SSH_FAULT;
use crate::session::ssh::SshProcess;
use kube::ResourceExt;

/// Open a shell in a sandbox, or run a command there
///
/// Exits with the command's status, or with 255 for a fault of glovebox's, a kernel panic or the end of the lease.
#[derive(clap::Args)]
#[command(override_usage = "glovebox ssh [OPTIONS] [NAME] [--] [COMMAND]...")]
pub struct Args {
    #[command(flatten)]
    which: Which,
    /// The command, which the guest's shell reads as with ssh. Without a name before it, it follows `--`
    #[arg(allow_hyphen_values = true)]
    command: Vec<OsString>,
    #[arg(last = true, hide = true)]
    after_dashes: Vec<OsString>,
    /// Wait for a sandbox that is queued
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    flags: SshFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "As in ssh")]
struct SshFlags {
    /// Give the command a terminal; twice, even if there is none here
    #[arg(short = 't', action = clap::ArgAction::Count)]
    terminal: u8,
    /// Give it none
    #[arg(short = 'T', conflicts_with = "terminal")]
    no_terminal: bool,
    /// Forward a port of this machine into the sandbox, as in 8888:localhost:8888
    #[arg(short = 'L', value_name = "FORWARD")]
    local_forwards: Vec<String>,
    /// Forward a port of the sandbox to this machine
    #[arg(short = 'R', value_name = "FORWARD")]
    remote_forwards: Vec<String>,
    /// Be a SOCKS proxy on this port
    #[arg(short = 'D', value_name = "PORT")]
    dynamic_forwards: Vec<String>,
    /// Only forward, and open no shell
    #[arg(short = 'N')]
    no_shell: bool,
    /// Forward your SSH agent, which anybody with root in the sandbox can then use
    #[arg(short = 'A')]
    agent: bool,
}

/// What follows the name. There clap takes a flag that is joined to its value, as in `-L8888:localhost:8888`, for the command.
#[derive(clap::Parser)]
#[command(no_binary_name = true)]
struct AfterName {
    #[command(flatten)]
    flags: SshFlags,
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl AfterName {
    fn read(words: &[OsString]) -> Self {
        clap::Parser::try_parse_from(words).unwrap_or_else(|_| {
            let words: Vec<_> = words.iter().map(|word| word.to_string_lossy()).collect();
            super::refuse(format!(
                "`{}` has an option that cannot be read there; run `glovebox ssh-config`, and use all of ssh's own options with `ssh NAME.glovebox`",
                words.join(" ")
            ))
        })
    }
}

impl SshFlags {
    fn words(&self) -> Vec<&str> {
        let mut words = vec!["-t"; self.terminal.into()];
        let switches = [
            ("-T", self.no_terminal),
            ("-N", self.no_shell),
            ("-A", self.agent),
        ];
        words.extend(
            switches
                .iter()
                .filter(|(_, is_on)| *is_on)
                .map(|(flag, _)| flag),
        );
        let forwards = [
            ("-L", &self.local_forwards),
            ("-R", &self.remote_forwards),
            ("-D", &self.dynamic_forwards),
        ];
        for (flag, values) in forwards {
            words.extend(values.iter().flat_map(|value| [flag, value]));
        }
        words
    }
}

pub async fn run(args: Args, target: &Target) -> Result<ExitCode> {
    let connection = target.connect().await?;
    let mut sandbox = find(&connection, &args).await?;
    let rest = AfterName::read(&args.command);
    if args.wait {
        sandbox = wait::unless_interrupted(&sandbox.name_any(), connection.until_running(&sandbox))
            .await?;
    }
    let shell = connection.shell_when_started(sandbox.clone()).await?;
    let mut ssh = shell.with_flags([args.flags.words(), rest.flags.words()].concat());
    let mut ssh = SshProcess::start(ssh.args(&rest.command).args(&args.after_dashes))?;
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

/// A first word that names no sandbox may be a slip of the finger, so it is never run.
async fn find(connection: &Connection, args: &Args) -> Result<Sandbox> {
    let error = match connection.find(args.which.name.as_deref()).await {
        Ok(sandbox) => return Ok(sandbox),
        Err(error) => error,
    };
    let Some(Failure::NoSuchSandbox {
        name, fate: None, ..
    }) = error.find().filter(|_| args.after_dashes.is_empty())
    else {
        return Err(error);
    };
    let words = args.command.iter().map(|word| word.to_string_lossy());
    let words: Vec<_> = [name.into()].into_iter().chain(words).collect();
    let command = shlex::try_join(words.iter().map(AsRef::as_ref)).unwrap_or_default();
    let flags: String = args
        .flags
        .words()
        .iter()
        .map(|word| format!("{word} "))
        .collect();
    Err(Error::new(advice::explain(&error).cause)
        .hint(format!("`glovebox list` shows those that there are; if that is a command, write `glovebox ssh {flags}-- {command}`")))
}
