use futures::TryStreamExt;
use kube::ResourceExt;

use super::clock;
use super::output::Output;
use super::target::Target;
use super::terminal::{note, print, print_if_read};
use super::which::Which;
use crate::client::{Connection, Failure, crashes, logs, names};
use crate::error::Result;
use crate::model::{Crash, CrashHistory, wording};
use crate::runtime::Reach;
use crate::session::transfer::Location;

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
    /// Begin with the last N lines
    #[arg(long, value_name = "N")]
    tail: Option<usize>,
    /// Print only the oops of the last kernel panic, also of an earlier sandbox of this name
    #[arg(long, conflicts_with_all = ["follow", "previous", "tail"])]
    crash: bool,
    /// Print every crash that is kept, oldest first
    #[arg(long, requires = "crash")]
    all: bool,
    /// A build tree, vmlinux or module for the trace's files and lines [default: what `kernel boot` and `driver load` were given]
    #[arg(long, value_name = "PATH", requires = "crash")]
    symbols: Vec<Location>,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args, target: &Target) -> Result<()> {
    if !args.crash && !args.output.is_for_people() {
        super::refuse("--output goes with --crash, since a console's output is plain text");
    }
    let connection = target.connect().await?;
    if args.crash {
        return print_crashes(&args, &connection).await;
    }
    let sandbox = connection.find(args.which.name.as_deref()).await?;
    let wanted = |log: &[u8]| print(args.tail.map_or(log, |lines| last_lines(log, lines)));
    if args.previous {
        return logs::previous_boot(&connection, &sandbox)
            .await
            .map(|log| wanted(&log));
    }
    let mut printed = 0;
    if args.tail.is_some() {
        let log = logs::read(&connection, &sandbox, Reach::All)
            .await?
            .try_concat()
            .await?;
        wanted(&log);
        printed = log.len();
        if !args.follow {
            return Ok(());
        }
    }
    let reach = if args.follow {
        Reach::Follow
    } else {
        Reach::All
    };
    let chunks = logs::read(&connection, &sandbox, reach).await?;
    let print_news = |chunk: Vec<u8>| {
        let old = printed.min(chunk.len());
        printed -= old;
        std::future::ready(print_if_read(&chunk[old..]))
    };
    tokio::select! {
        printed = chunks.try_all(print_news) => printed.map(drop),
        error = connection.until_shut_out(&sandbox, connection.watch(&sandbox)) => Err(error),
    }
}

fn last_lines(log: &[u8], count: usize) -> &[u8] {
    let lines = log.split_inclusive(|&byte| byte == b'\n').rev().take(count);
    &log[log.len() - lines.map(<[u8]>::len).sum::<usize>()..]
}

async fn print_crashes(args: &Args, connection: &Connection) -> Result<()> {
    for location in &args.symbols {
        location.check_exists()?;
    }
    let (name, history) = match connection.find(args.which.name.as_deref()).await {
        Ok(sandbox) => (
            sandbox.name_any(),
            crashes::all(connection, &sandbox).await?,
        ),
        Err(error)
            if matches!(
                error.find(),
                Some(Failure::NoSuchSandbox { .. } | Failure::NoSandbox { .. })
            ) =>
        {
            let user = connection.user().await?;
            let named = args.which.name.clone().filter(|name| name != names::ME);
            let name = named.unwrap_or_else(|| names::short_user_name(&user));
            let history = crashes::kept(connection, &name, &user).await?;
            if history.count == 0 {
                return Err(error);
            }
            (name, history)
        }
        Err(error) => return Err(error),
    };
    let CrashHistory {
        count, mut crashes, ..
    } = history;
    if crashes.is_empty() {
        return Err(Failure::NoCrash { name }.into());
    } else if !args.all {
        crashes.drain(..crashes.len() - 1);
    }
    let first_number = count as usize + 1 - crashes.len();
    for (number, crash) in (first_number..).zip(&mut crashes) {
        crash.oops = crashes::with_lines(connection, &name, crash, &args.symbols).await;
        if args.output.is_for_people() {
            announce(&name, crash, number, count);
            print(&crash.oops);
        }
    }
    args.output.print(
        &serde_json::json!({"count": count, "crashes": crashes}),
        String::new,
    )
}

fn announce(name: &str, crash: &Crash, number: usize, count: u32) {
    note(format!(
        "{name}: crash {number} of {count}, {}",
        wording::crash(crash, clock::at_and_in)
    ));
}
