use std::io::IsTerminal;
use std::path::PathBuf;

use kube::ResourceExt;

use super::advice;
use super::confirm::confirm;
use super::output::Output;
use super::target::Target;
use super::terminal::note;
use super::which::In;
use crate::client::share::{Colleague, Sharing, look_up, share};
use crate::client::{Connection, Failure};
use crate::error::{Error, Result};
use crate::session::identities;
use crate::text::{count, printable};

/// Let a colleague enter and restart a sandbox, or stop letting them
///
/// They log in as you do, and so have root there. Keys that were added by hand are left alone.
#[derive(clap::Args)]
pub struct Args {
    /// Their Kubernetes user name, as `kubectl auth whoami` prints it for them
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    user: String,
    #[command(flatten)]
    sandbox: In,
    /// A file of their public keys; may be repeated [default: those of their own last sandbox]
    #[arg(long = "ssh-key", value_name = "FILE")]
    ssh_keys: Vec<PathBuf>,
    /// Give them the console, but not SSH
    #[arg(long, conflicts_with_all = ["ssh_keys", "remove"])]
    console_only: bool,
    /// Take the name as it is, although it looks like short for another user's
    #[arg(long)]
    exact: bool,
    /// Take their access and their keys away, and end their sessions
    #[arg(long, conflicts_with = "ssh_keys")]
    remove: bool,
    #[command(flatten)]
    output: Output,
}

/// Their whole name, and what is known of them.
async fn whom(connection: &Connection, args: &Args) -> Result<(String, Colleague)> {
    let colleague = look_up(connection, &args.user).await?;
    let doubt = Failure::UnknownUser {
        user: args.user.clone(),
        lookalikes: colleague.lookalikes.clone(),
    };
    match &colleague.lookalikes[..] {
        [] => Ok((args.user.clone(), colleague)),
        _ if args.exact || args.remove => Ok((args.user.clone(), colleague)),
        [only]
            if std::io::stdin().is_terminal()
                && confirm(&printable(&doubt.to_string()), "Share it with them?")? =>
        {
            Ok((only.clone(), look_up(connection, only).await?))
        }
        _ => Err(doubt.into()),
    }
}

pub async fn run(args: Args, target: &Target) -> Result<()> {
    let connection = target.connect().await?;
    let mut keys = identities::read_key_files(&args.ssh_keys)?;
    let sandbox = connection.find(args.sandbox.name.as_deref()).await?;
    let (user, colleague) = whom(&connection, &args).await?;
    if keys.is_empty() {
        keys = colleague.keys;
    }
    let change = if args.remove {
        Sharing::Remove
    } else if args.console_only {
        Sharing::ConsoleOnly
    } else {
        Sharing::Add(&keys)
    };
    let shared = share(&connection, &sandbox, &user, change).await?;

    let how = if args.remove {
        "no longer shared"
    } else {
        "shared"
    };
    let done = format!("{} is {how} with {}", sandbox.name_any(), printable(&user));
    if let Some(error) = shared.guest_failure {
        let problem = format!(
            "{done}, but the keys in its guest are as they were: {}",
            advice::explain(&error).cause
        );
        return Err(Error::new(problem).hint(match change {
            Sharing::Remove => format!("they cannot connect to use them; `glovebox restart {}` ends a session that they have open through virtctl", sandbox.name_any()),
            _ => format!("run this again when `glovebox ssh {}` works", sandbox.name_any()),
        }));
    }
    if !args.remove && !colleague.is_known {
        note(
            "note: nobody of that name has a sandbox or a workspace here, so check that it is what `kubectl auth whoami` prints for them",
        );
    }
    match change {
        Sharing::Add([]) => note(
            "note: no key of theirs is known; `--ssh-key FILE` lets them use SSH as well as the console",
        ),
        Sharing::Add(keys @ [_, ..]) if args.ssh_keys.is_empty() => note(format!(
            "note: they log in with the {} of their own last sandbox",
            count(keys.len() as u64, "key")
        )),
        _ => {}
    }
    args.output.print(&shared.sandbox, || done)
}
