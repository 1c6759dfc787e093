use std::time::Duration;

use kube::ResourceExt;
use tokio::time::{sleep, timeout};

use super::cluster::{Cluster, Which};
use super::story;
use super::target::Target;
use crate::api::{READY, Sandbox, Span, reason};
use crate::error::{Error, Result};
use crate::host::terminal::{Progress, note, print_line};
use crate::runtime::{Restart, greets_as_ssh};
use crate::text::printable;
use tokio::sync::watch;

/// Reboot a sandbox's guest, or start it if it is off. It keeps its GPUs and its lease
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    which: Which,
    /// Reset it without asking, as a hung guest needs; what it has not written to disk is lost
    #[arg(long)]
    hard: bool,
    /// Return without waiting for SSH to answer
    #[arg(long)]
    no_wait: bool,
}

pub async fn run(args: Args, target: &Target) -> Result<()> {
    let cluster = Cluster::connect(target).await?;
    let sandbox = cluster.find(args.which.name.as_deref()).await?;
    let (name, granted) = (sandbox.name_any(), story::enterable(&sandbox)?);
    let access = cluster.access(&granted);
    let mut progress = Progress::new(format!("{name}: restarting"));
    let restart = access.restart(&granted, args.hard).await?;
    if restart == Restart::Started && !granted.booking.persistent_root {
        note("note: this pool has no CDI volumes, so it starts from a fresh root disk");
    }
    if args.no_wait {
        return Ok(());
    }

    let answers = async |patience| {
        let greeted = async { greets_as_ssh(access.dial(&granted).await.ok()?).await.then_some(()) };
        timeout(Duration::from_secs(patience), greeted).await.is_ok_and(|greeted| greeted.is_some())
    };
    let comes_to = async |wanted: bool| {
        for attempt in 0.. {
            if answers((2 + attempt / 10).min(10)).await == wanted {
                break;
            }
            sleep(Duration::from_millis(500)).await;
        }
    };
    let grace = granted.booking.shutdown_grace.max(Span(30));
    if restart == Restart::Asked && timeout(grace.duration(), comes_to(false)).await.is_err() {
        return Err(Error::new(format!("{name} was asked to reboot, and has not"))
            .hint(format!("`glovebox restart {name} --hard` does not ask")));
    }
    let (mut watched, allowance) =
        (cluster.watch(&sandbox), granted.booking.start_allowance.max(Span::minutes(2)));
    tokio::select! {
        () = comes_to(true) => {}
        failure = tell_of_delays(&mut watched, &mut progress) => return Err(failure),
        () = sleep(allowance.duration()) => {
            return Err(Error::new(format!("SSH has not answered in the {allowance} since {name} was restarted"))
                .hint(format!("`glovebox show {name}` and `glovebox logs {name}` say why")));
        }
    }
    // So that the next command finds a status that agrees.
    let agrees =
        |latest: &Option<Sandbox>| latest.as_ref().is_none_or(|latest| latest.is(READY) || latest.is_over());
    timeout(Duration::from_secs(10), watched.wait_for(agrees)).await.map(drop).ok();
    drop(progress);
    story::enterable(watched.borrow().as_ref().ok_or_else(|| story::deleted(&name))?)?;
    print_line(format!("{name}: restarted, and SSH answers"));
    Ok(())
}

/// Returns when the guest will not come up.
async fn tell_of_delays(watched: &mut watch::Receiver<Option<Sandbox>>, progress: &mut Progress) -> Error {
    let name = watched.borrow().as_ref().map(Sandbox::name_any).unwrap_or_default();
    let before = watched.borrow().as_ref().and_then(|sandbox| sandbox.condition(READY).cloned());
    while watched.changed().await.is_ok() {
        let Some(latest) = watched.borrow_and_update().clone() else { break };
        match latest.condition(READY).filter(|&ready| Some(ready) != before.as_ref()) {
            _ if latest.is_over() => return story::over(&latest),
            Some(ready) if ready.reason == reason::CANNOT_START => return Error::new(story::line(&latest)),
            Some(ready) if ready.reason == reason::PENDING => {
                progress.step(format!("{name}: {}", printable(&ready.message)))
            }
            _ => {}
        }
    }
    story::deleted(&name)
}
