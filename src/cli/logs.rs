use futures::TryStreamExt;
use kube::ResourceExt;

use super::cluster::{Cluster, Which, ask};
use super::story;
use super::target::Target;
use crate::controller::record;
use crate::error::{Error, Result};
use crate::host::terminal::print;
use crate::runtime::Lease;

/// Print a sandbox's console output or, after the lease, the last of it
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    which: Which,
    /// Keep printing until the guest stops
    #[arg(long, short)]
    follow: bool,
}

pub async fn run(args: Args, target: &Target) -> Result<()> {
    let cluster = Cluster::connect(target).await?;
    let sandbox = cluster.find(args.which.name.as_deref()).await?;
    let attempt = format!("cannot read the console of {}", sandbox.name_any());
    if let Some(lease) = Lease::of(&sandbox).filter(|_| sandbox.is_over()) {
        let kept = ask(attempt, record::read(&cluster.endpoint.client, &lease)).await?;
        return kept.map(print).ok_or_else(|| {
            Error::new(format!("{}, and none of its console was kept", story::line(&sandbox)))
        });
    }
    let granted = story::enterable(&sandbox)?;
    let mut chunks = ask(attempt, cluster.access(&granted).logs(&granted, args.follow)).await?;
    while let Some(chunk) = chunks.try_next().await? {
        print(chunk);
    }
    Ok(())
}
