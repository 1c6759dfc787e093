use kube::ResourceExt;
use tokio::sync::watch;
use tokio::time::sleep;

use super::cluster::{Connection, Which};
use super::status_text;
use super::target::Target;
use crate::api::{READY, Sandbox, reason};
use crate::error::{Error, Result};
use crate::host::terminal::{Progress, note, print_line};
use crate::model::Experiment;
use crate::runtime::{self, Restart};
use crate::session::guest_session::GuestSession;
use crate::session::kernel;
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
    let connection = Connection::connect(target).await?;
    let sandbox = connection.find(args.which.name.as_deref()).await?;
    let name = sandbox.name_any();
    let session = connection.enter(&sandbox).await?;
    let mut progress = Progress::new(format!("{name}: restarting"));
    // A kernel that has panicked hears no request.
    let hard = args.hard || session.has_panicked();
    if !hard && sandbox.is(READY) {
        pass_on_kernel_arguments(&session).await;
    }
    let (mark, restart) = if args.no_wait {
        (None, session.access.restart(&session.granted, hard).await?)
    } else {
        (Some(session.mark().await), session.restart(hard).await?)
    };
    if matches!(restart, Restart::Started | Restart::Replaced)
        && !session.granted.booking.persistent_root
    {
        note("note: its root disk is not persistent, so it starts from a fresh one");
    }
    let Some(mark) = mark else { return Ok(()) };

    let mut watched = session.watched.clone();
    let allowance = session.boot_allowance();
    tokio::select! {
        () = session.until_ssh(true) => {}
        words = session.until_panic_since(&mark) => return Err(session.panicked(&words).await),
        failure = tell_of_delays(&mut watched, &mut progress) => return Err(failure),
        () = sleep(allowance.duration()) => {
            return Err(Error::new(format!("SSH has not answered in the {allowance} since {name} was restarted"))
                .hint(format!("`glovebox show {name}` and `glovebox logs {name}` say why")));
        }
    }
    session.until_ready().await;
    drop(progress);
    status_text::enterable(
        watched
            .borrow()
            .as_ref()
            .ok_or_else(|| status_text::deleted(&name))?,
    )?;
    print_line(format!("{name}: restarted, and SSH answers"));
    Ok(())
}

/// Those of the image's own kernel are in its boot loader, and the controller never logs in to change them.
async fn pass_on_kernel_arguments(session: &GuestSession<'_>) {
    let has_a_boot_loader =
        runtime::allows(session.granted.booking.runtime, Experiment::KernelBoot).is_ok();
    if let Some(own) = session
        .granted
        .sandbox
        .spec
        .kernel
        .as_ref()
        .filter(|kernel| has_a_boot_loader && !kernel.is_external())
        && let Err(error) = kernel::set_arguments(session, &own.args).await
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
            _ if latest.is_over() => return status_text::over(&latest),
            Some(ready) if ready.reason == reason::CANNOT_START => {
                return Error::new(status_text::line(&latest));
            }
            Some(ready) if ready.reason == reason::PENDING => {
                progress.step(format!("{name}: {}", printable(&ready.message)))
            }
            _ => {}
        }
    }
    status_text::deleted(&name)
}
