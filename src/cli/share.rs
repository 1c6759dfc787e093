use std::path::PathBuf;

use kube::ResourceExt;

use super::advice;
use super::target::Target;
use super::terminal::{note, print_line};
use super::which::In;
use crate::client::share::{Sharing, share};
use crate::error::{Error, Result};
use crate::session::identities;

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
    /// A file of their public keys; may be repeated. Without one they have the console, but not SSH
    #[arg(long = "ssh-key", value_name = "FILE")]
    ssh_keys: Vec<PathBuf>,
    /// Take their access and their keys away, and end their sessions
    #[arg(long, conflicts_with = "ssh_keys")]
    remove: bool,
}

pub async fn run(args: Args, target: &Target) -> Result<()> {
    let connection = target.connect().await?;
    let keys = identities::read_key_files(&args.ssh_keys)?;
    let sandbox = connection.find(args.sandbox.name.as_deref()).await?;
    let change = if args.remove {
        Sharing::Remove
    } else {
        Sharing::Add(&keys)
    };
    let shared = share(&connection, &sandbox, &args.user, change).await?;

    let how = if args.remove {
        "no longer shared"
    } else {
        "shared"
    };
    let done = format!("{} is {how} with {}", sandbox.name_any(), args.user);
    if let Some(error) = shared.guest_failure {
        let problem = format!(
            "{done}, but the keys in its guest are as they were: {}",
            advice::explain(&error).cause
        );
        return Err(Error::new(problem).hint(match change {
            Sharing::Remove => "they cannot connect to use them; `glovebox restart` ends a session that they have open through virtctl",
            Sharing::Add(_) => "run this again when `glovebox ssh` works",
        }));
    }
    if matches!(change, Sharing::Add([])) {
        note("note: no key was given; `--ssh-key FILE` lets them use SSH as well as the console");
    }
    print_line(done);
    Ok(())
}
