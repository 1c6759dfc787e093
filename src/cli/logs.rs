use futures::TryStreamExt;

use super::target::Target;
use super::terminal::{print, print_if_read};
use super::which::Which;
use crate::client::logs;
use crate::error::Result;
use crate::runtime::Reach;

/// Print a sandbox's console output or, after the lease, the last of it
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    which: Which,
    /// Keep printing until the guest stops
    #[arg(long, short)]
    follow: bool,
    /// Print only the boot before the latest restart
    #[arg(long, short, conflicts_with = "follow")]
    previous: bool,
}

pub async fn run(args: Args, target: &Target) -> Result<()> {
    let connection = target.connect().await?;
    let sandbox = connection.find(args.which.name.as_deref()).await?;
    if args.previous {
        return logs::previous_boot(&connection, &sandbox).await.map(print);
    }
    let reach = if args.follow {
        Reach::Follow
    } else {
        Reach::All
    };
    let chunks = logs::read(&connection, &sandbox, reach).await?;
    tokio::select! {
        printed = chunks.try_all(|chunk| std::future::ready(print_if_read(chunk))) => printed.map(drop),
        error = connection.until_shut_out(&sandbox, connection.watch(&sandbox)) => Err(error),
    }
}
