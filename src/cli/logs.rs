use futures::TryStreamExt;
use kube::ResourceExt;

use super::cluster::{Connection, Which};
use super::status_text;
use super::target::Target;
use crate::api::{Sandbox, reason};
use crate::error::{Error, Result};
use crate::guest::console;
use crate::host::terminal::{print, print_if_read};
use crate::k8s::deadline::with_timeout;
use crate::model::Lease;
use crate::runtime::{Reach, console_record};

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
    let connection = Connection::connect(target).await?;
    let sandbox = connection.find(args.which.name.as_deref()).await?;
    let name = sandbox.name_any();
    let log = if sandbox.is_over() {
        let none = || {
            Error::new(format!(
                "{}, and none of its console was kept",
                status_text::line(&sandbox)
            ))
        };
        kept(&connection, &sandbox).await?.ok_or_else(none)?
    } else {
        let granted = status_text::enterable(&sandbox)?;
        let access = connection.access(&granted);
        let reach = if args.follow {
            Reach::Follow
        } else {
            Reach::All
        };
        let chunks = with_timeout(
            format!("cannot read the console of {name}"),
            access.logs(&granted, reach),
        )
        .await?;
        if !args.previous {
            return tokio::select! {
                printed = chunks.try_all(|chunk| std::future::ready(print_if_read(chunk))) => printed.map(drop),
                error = connection.until_shut_out(&sandbox, connection.watch(&sandbox)) => Err(error),
            };
        }
        chunks.try_concat().await?
    };
    let none = || {
        Error::new(format!("no earlier boot of {name} is on record"))
            .hint("leave out --previous for the latest")
    };
    match console::boots(&log)[..] {
        _ if !args.previous => print(&log),
        [.., previous, _] => print(previous),
        // What was kept of a guest that is off or over is of this very boot.
        _ if sandbox.is_over() || sandbox.ready_reason() == reason::GUEST_OFF => return Err(none()),
        // Its log went with an earlier pod.
        _ => print(
            console::boots(
                &kept(&connection, &sandbox)
                    .await
                    .ok()
                    .flatten()
                    .ok_or_else(none)?,
            )
            .last()
            .ok_or_else(none)?,
        ),
    }
    Ok(())
}

async fn kept(connection: &Connection, sandbox: &Sandbox) -> Result<Option<Vec<u8>>> {
    let Some(lease) = Lease::of(sandbox) else {
        return Ok(None);
    };
    let attempt = format!("cannot read the console of {}", sandbox.name_any());
    Ok(with_timeout(
        attempt,
        console_record::read(&connection.endpoint.client, &lease),
    )
    .await?
    .map(|(_, log)| log))
}
