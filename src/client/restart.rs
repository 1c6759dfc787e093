//! Rebooting a guest, or starting one that is off.

use kube::ResourceExt;
use tokio::time::sleep;

use super::enter::enterable;
use super::follow::{self, Watched};
use super::{Connection, Event, Failure};
use crate::api::Booking;
use crate::error::Result;
use crate::model::{Experiment, GuestState, Sandbox};
use crate::runtime::Restart;
use crate::session::guest_session::GuestSession;
use crate::session::kernel;

#[derive(Clone, Copy)]
pub struct RestartRequest {
    /// Resets it without asking.
    pub hard: bool,
    /// Returns only when SSH answers again.
    pub wait: bool,
}

pub async fn restart(
    connection: &Connection,
    sandbox: &Sandbox,
    request: RestartRequest,
) -> Result<()> {
    let name = &sandbox.name_any();
    if connection.endpoint.is_shared() {
        // Nothing here can log in, to pass kernel arguments on or to follow the boot.
        let granted = enterable(sandbox)?;
        let hard = request.hard || sandbox.has_panicked();
        let restart = connection.access(&granted).restart(&granted, hard).await?;
        tell_of_a_fresh_root(connection, restart, granted.booking);
        return Ok(());
    }
    let session = connection.enter(sandbox).await?;
    connection.tell(Event::Restarting { name });
    let _meter = connection.observer.meter();
    // A kernel that has panicked hears no request, and its console tells of that before its status does.
    let hard = request.hard || session.has_panicked() || session.present_panic().await.is_some();
    if !hard
        && sandbox.is_ready()
        && let Err(error) = pass_on_kernel_arguments(&session).await
    {
        connection.tell(Event::KernelArgumentsKept(&error));
    }
    let mark = if request.wait {
        Some(session.mark().await)
    } else {
        None
    };
    let restart = if request.wait {
        session.restart(hard).await?
    } else {
        session.access.restart(&session.granted, hard).await?
    };
    tell_of_a_fresh_root(connection, restart, session.granted.booking);
    let Some(mark) = mark else { return Ok(()) };

    let mut watched = session.watched.clone();
    let allowance = session.boot_allowance();
    tokio::select! {
        () = session.until_ssh(true) => {}
        words = session.until_panic_since(&mark) => return Err(session.panicked(&words).await),
        failure = tell_of_delays(connection, &mut watched, name) => return Err(failure.into()),
        () = sleep(allowance.duration()) => return Err(Failure::RestartTimedOut { name: name.clone(), allowance }.into()),
    }
    session.until_ready().await;
    enterable(&follow::latest(&mut watched, name)?).map(drop)
}

fn tell_of_a_fresh_root(connection: &Connection, restart: Restart, booking: &Booking) {
    if matches!(restart, Restart::Started | Restart::Replaced) && !booking.persistent_root {
        connection.tell(Event::FreshRootDisk);
    }
}

/// Those of the image's own kernel are in its boot loader, and the controller never logs in to change them.
async fn pass_on_kernel_arguments(session: &GuestSession<'_>) -> Result<()> {
    let has_a_boot_loader = session
        .granted
        .booking
        .runtime
        .allows(Experiment::KernelBoot)
        .is_ok();
    match &session.granted.sandbox.spec.kernel {
        Some(own) if has_a_boot_loader && !own.is_external() => {
            kernel::set_arguments(session, &own.args).await
        }
        _ => Ok(()),
    }
}

/// Returns when the guest will not come up.
async fn tell_of_delays(connection: &Connection, watched: &mut Watched, name: &str) -> Failure {
    let mut last = watched
        .borrow()
        .as_ref()
        .and_then(|sandbox| sandbox.state().guest().cloned());
    while watched.changed().await.is_ok()
        && let Ok(latest) = follow::latest(watched, name)
    {
        let guest = latest.state().guest().cloned();
        match &guest {
            None => return Failure::over(&latest),
            Some(_) if guest == last => {}
            Some(GuestState::Failed(_) | GuestState::NodeFault(_)) => {
                return Failure::Unwell(latest.into());
            }
            Some(GuestState::Pending(why)) => connection.tell(Event::Pending { name, why }),
            Some(_) => {}
        }
        last = guest;
    }
    Failure::deleted(name)
}
