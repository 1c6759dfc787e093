use kube::ResourceExt;
use tokio::sync::watch;
use tokio::time::sleep;

use super::cluster::{Cluster, Which};
use super::story;
use super::target::Target;
use crate::api::{READY, Sandbox, reason};
use crate::error::{Error, Result};
use crate::host::terminal::{Progress, note, print_line};
use crate::runtime::{self, Experiment, Restart};
use crate::session::kernel;
use crate::session::visit::Visit;
use crate::text::printable;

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
    let name = sandbox.name_any();
    let visit = cluster.visit(&sandbox).await?;
    let mut progress = Progress::new(format!("{name}: restarting"));
    // A kernel that has panicked hears no request.
    let hard = args.hard || visit.has_panicked();
    if !hard && sandbox.is(READY) {
        pass_on_kernel_arguments(&visit).await;
    }
    let (mark, restart) = if args.no_wait {
        (None, visit.access.restart(&visit.granted, hard).await?)
    } else {
        (Some(visit.mark().await), visit.restart(hard).await?)
    };
    if matches!(restart, Restart::Started | Restart::Replaced)
        && !visit.granted.booking.persistent_root
    {
        note("note: its root disk is not persistent, so it starts from a fresh one");
    }
    let Some(mark) = mark else { return Ok(()) };

    let mut watched = visit.watched.clone();
    let allowance = visit.boot_allowance();
    tokio::select! {
        () = visit.until_ssh(true) => {}
        words = visit.until_panic_since(&mark) => return Err(visit.panicked(&words).await),
        failure = tell_of_delays(&mut watched, &mut progress) => return Err(failure),
        () = sleep(allowance.duration()) => {
            return Err(Error::new(format!("SSH has not answered in the {allowance} since {name} was restarted"))
                .hint(format!("`glovebox show {name}` and `glovebox logs {name}` say why")));
        }
    }
    visit.until_ready().await;
    drop(progress);
    story::enterable(
        watched
            .borrow()
            .as_ref()
            .ok_or_else(|| story::deleted(&name))?,
    )?;
    print_line(format!("{name}: restarted, and SSH answers"));
    Ok(())
}

/// Those of the image's own kernel are in its boot loader, and the controller never logs in to change them.
async fn pass_on_kernel_arguments(visit: &Visit<'_>) {
    let has_a_boot_loader =
        runtime::allows(visit.granted.booking.runtime, Experiment::KernelBoot).is_ok();
    if let Some(own) = visit
        .granted
        .sandbox
        .spec
        .kernel
        .as_ref()
        .filter(|kernel| has_a_boot_loader && !kernel.is_external())
        && let Err(error) = kernel::set_arguments(visit, &own.args).await
    {
        note(format!(
            "warning: its kernel arguments stay as they were: {}",
            error.explain()
        ));
    }
}

/// Returns when the guest will not come up.
async fn tell_of_delays(
    watched: &mut watch::Receiver<Option<Sandbox>>,
    progress: &mut Progress,
) -> Error {
    let name = watched
        .borrow()
        .as_ref()
        .map(Sandbox::name_any)
        .unwrap_or_default();
    let before = watched
        .borrow()
        .as_ref()
        .and_then(|sandbox| sandbox.condition(READY).cloned());
    while watched.changed().await.is_ok() {
        let Some(latest) = watched.borrow_and_update().clone() else {
            break;
        };
        match latest
            .condition(READY)
            .filter(|&ready| Some(ready) != before.as_ref())
        {
            _ if latest.is_over() => return story::over(&latest),
            Some(ready) if ready.reason == reason::CANNOT_START => {
                return Error::new(story::line(&latest));
            }
            Some(ready) if ready.reason == reason::PENDING => {
                progress.step(format!("{name}: {}", printable(&ready.message)))
            }
            _ => {}
        }
    }
    story::deleted(&name)
}
