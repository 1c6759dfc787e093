use std::path::PathBuf;
use std::process::ExitCode;

use kube::ResourceExt;

use super::cluster::{self, Connection};
use super::create::{self, Draft, NeverBooted};
use super::request::{self, KernelArguments, SandboxFlags};
use super::target::Target;
use super::{delete, evidence, report, status_text};
use crate::api::{Kernel, Phase, READY, Sandbox, SandboxSpec, Span};
use crate::error::{Error, Result};
use crate::host::process;
use crate::host::terminal::note;
use crate::k8s::deadline::with_timeout;
use crate::runtime::Restart;
use crate::session::guest_session::GuestSession;
use crate::session::job::{End, Job};
use crate::session::kernel::{self, BootOutcome};
use crate::session::transfer::{self, Parcel, Place};

const PANICKED: u8 = 1;
/// `git bisect run` skips the commit.
const NEVER_BOOTED: u8 = 125;
pub const INTERRUPTED: u8 = 130;

/// Run one command in a new sandbox, and destroy it
///
/// Exits with the command's status; 1 if the guest panics under it; 125 if the kernel never boots; 130 if
/// interrupted; and 255 for a fault of glovebox's or the end of the lease. That suits `git bisect run`.
/// After a panic or a fault it saves the console, and says where.
#[derive(clap::Args)]
pub struct Args {
    /// Use this sandbox of yours instead, and leave it running
    #[arg(long = "in", value_name = "NAME", value_parser = cluster::sandbox_name, conflicts_with = "SandboxFlags")]
    name: Option<String>,
    /// Boot this first: whatever `kernel boot` or `create --kernel` takes; repeat it for several packages
    #[arg(long = "kernel", value_name = "KERNEL", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    kernels: Vec<String>,
    #[command(flatten)]
    kernel_arguments: KernelArguments,
    /// How long that kernel has until SSH must answer
    #[arg(long, value_name = "DURATION", default_value = super::kernel::DEFAULT_DEADLINE)]
    boot_timeout: Span,
    /// Copy this into the command's directory: under the same path, or by its name if it is outside yours
    #[arg(long = "copy", value_name = "PATH")]
    copies: Vec<PathBuf>,
    /// Afterwards, copy this from the command's directory to the same path here; may be repeated
    #[arg(long = "output", value_name = "PATH", value_parser = output_path)]
    outputs: Vec<PathBuf>,
    #[command(flatten)]
    flags: SandboxFlags,
    /// The command and its arguments. A single word is read by the guest's shell
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

enum RunEnd {
    Exited(u8),
    Panicked,
    NeverBooted,
}

fn output_path(text: &str) -> Result<PathBuf, String> {
    let path = transfer::inside(text.as_ref()).filter(|path| path.file_name().is_some());
    path.ok_or("give a relative path, without `..`".into())
}

pub async fn run(args: Args, target: &Target) -> Result<ExitCode> {
    let (files, sources): (Vec<_>, Vec<_>) = args
        .kernels
        .iter()
        .partition(|text| request::is_kernel_path(text));
    let places: Vec<Place> = files.iter().flat_map(|text| text.parse()).collect();
    let arguments = args.kernel_arguments.all();
    if !places.is_empty() {
        kernel::kind_of(&places)?;
    }
    if !sources.is_empty() && (args.kernels.len() > 1 || args.name.is_some()) {
        return Err(Error::new(format!("there is no file {}", sources[0]))
            .hint("a catalogue name or an OCI image goes alone, and only without --in"));
    } else if places.is_empty() && !arguments.is_empty() && args.name.is_some() {
        return Err(Error::new("with --in, --kernel-arg needs a --kernel")
            .hint("guest:/boot/vmlinuz-RELEASE names the guest's own"));
    }
    let mut parcel = Parcel::default();
    for path in &args.copies {
        let name = transfer::inside(path)
            .or(path.file_name().map(Into::into))
            .or_else(|| Some(path.canonicalize().ok()?.file_name()?.into()));
        parcel.add(path, &name.unwrap_or_default())?;
    }
    let at_creation = request::kernel(
        sources.first().map(|text| text.as_str()),
        if places.is_empty() {
            arguments.clone()
        } else {
            Vec::new()
        },
    );
    let boot = (!places.is_empty()).then_some(kernel::BootRequest {
        places,
        arguments,
        deadline: args.boot_timeout,
        fall_back: args.name.is_some(),
        keep: false,
    });

    let connection = Connection::connect(target).await?;
    let own_name = format!("run-{:.8}", process::unique_id());
    let job = Job::new(&own_name);
    let work = async {
        let sandbox = match &args.name {
            Some(name) => reuse(&connection, name).await?,
            None => match lease(&connection, &own_name, &args, at_creation.clone()).await {
                Err(error) if at_creation.is_some() && error.find::<NeverBooted>().is_some() => {
                    return Ok(never_booted(&Error::new(error.explain())));
                }
                leased => leased?,
            },
        };
        let session = connection.enter(&sandbox).await?;
        status_text::unless_it_ends(
            &session,
            execute(&connection, &session, &args, boot.as_ref(), parcel, &job),
        )
        .await
    };
    let outcome = tokio::select! {
        biased;
        () = process::termination() => None,
        outcome = work => Some(outcome),
    };
    match &args.name {
        // It has the only copy of the command's output.
        None if matches!(&outcome, Some(Err(error)) if error.find::<NotFetched>().is_some()) => {}
        None => {
            let has_failed = matches!(outcome, Some(Err(_) | Ok(RunEnd::NeverBooted)));
            destroy(&connection, &own_name, has_failed).await
        }
        Some(name) if outcome.is_none() => interrupt(&connection, name, &job).await,
        Some(_) => {}
    }
    Ok(ExitCode::from(match outcome.transpose()? {
        None => INTERRUPTED,
        Some(RunEnd::Exited(status)) => status,
        Some(RunEnd::Panicked) => PANICKED,
        Some(RunEnd::NeverBooted) => NEVER_BOOTED,
    }))
}

async fn destroy(connection: &Connection, name: &str, has_failed: bool) {
    let destroy = async {
        let Some(sandbox) = connection.get(name).await? else {
            return Ok(());
        };
        if has_failed {
            evidence::save_console(connection, &sandbox, name).await;
        }
        delete::delete(connection, &sandbox, false).await
    };
    if let Err(error) = destroy.await {
        report(&error.hint(format!(
            "run `glovebox delete {name}`, or its lease runs to its end"
        )));
    }
}

async fn interrupt(connection: &Connection, name: &str, job: &Job) {
    let stop = async {
        let sandbox = connection.find(Some(name)).await?;
        job.clear_away(&connection.enter(&sandbox).await?).await
    };
    if let Err(error) = with_timeout(format!("the command may still run in {name}"), stop).await {
        note(format!("warning: {}", error.explain()));
    }
}

fn never_booted(error: &Error) -> RunEnd {
    report(error);
    RunEnd::NeverBooted
}

async fn lease(
    connection: &Connection,
    name: &str,
    args: &Args,
    kernel: Option<Kernel>,
) -> Result<Sandbox> {
    let is_under_test = kernel.as_ref().is_some_and(Kernel::is_external);
    let spec = SandboxSpec {
        owner: connection.user().await?,
        kernel,
        ..args.flags.spec()?
    };
    let sandbox = Draft::new(connection, name, spec, &args.flags.ssh_keys)
        .await?
        .submit(connection)
        .await?;
    let mut watched = connection.watch(&sandbox);
    let stays_silent = async {
        let has_booted = |latest: &Option<Sandbox>| {
            latest
                .iter()
                .flat_map(|latest| &latest.status)
                .any(|status| status.booted_at.is_some())
        };
        watched.wait_for(has_booted).await.map(drop).ok();
        tokio::time::sleep(args.boot_timeout.duration()).await;
        watched
            .borrow()
            .as_ref()
            .is_some_and(|latest| latest.phase() == Some(Phase::Starting))
    };
    let (sandbox, checked) = tokio::select! {
        set_up = create::set_up(connection, sandbox) => set_up?,
        true = stays_silent, if is_under_test => {
            return Err(Error::caused(format!("SSH has not answered in {}", args.boot_timeout), NeverBooted));
        }
    };
    checked.map(|()| sandbox)
}

/// An earlier step may have left it crashed.
async fn reuse(connection: &Connection, name: &str) -> Result<Sandbox> {
    let mut sandbox = connection.find(Some(name)).await?;
    if sandbox.phase() < Some(Phase::Running) {
        sandbox = status_text::wait_until_running(connection.watch(&sandbox), name).await?;
    }
    let session = connection.enter(&sandbox).await?;
    if !sandbox.is(READY) && session.has_panicked() {
        note(format!("{}: has crashed; resetting it", sandbox.name_any()));
        session.revive().await?;
    }
    drop(session);
    Ok(sandbox)
}

async fn execute(
    connection: &Connection,
    session: &GuestSession<'_>,
    args: &Args,
    boot: Option<&kernel::BootRequest>,
    parcel: Parcel,
    job: &Job,
) -> Result<RunEnd> {
    if let Some(request) = boot {
        match kernel::boot(session, request).await? {
            BootOutcome::Booted { release, driver } => {
                note(format!("{}: runs {release}, {driver}", session.name()))
            }
            // Its hint is about a guest that is about to go.
            BootOutcome::NeverCameUp(error) if args.name.is_none() => {
                return Ok(never_booted(&Error::new(error.explain())));
            }
            BootOutcome::NeverCameUp(error) => return Ok(never_booted(&error)),
        }
    } else {
        session.until_set_up().await?;
    }
    let end = match job.run(session, parcel, &args.command).await? {
        End::Status(status) => {
            job.fetch(session, &args.outputs)
                .await
                .map_err(|error| not_fetched(session, job, &error))?;
            RunEnd::Exited(status)
        }
        End::Panic(words) => {
            report(&Error::new(session.panicked(&words).await.explain()));
            let latest = session.watched.borrow().clone();
            evidence::save_console(
                connection,
                latest.as_ref().unwrap_or(session.granted.sandbox),
                &job.name,
            )
            .await;
            if args.name.is_none() && args.outputs.is_empty() {
                return Ok(RunEnd::Panicked);
            }
            match recover(session, args, job).await {
                // The next step of a bisection needs the guest.
                Err(error) if args.name.is_some() => return Err(error),
                Err(error) => note(format!("warning: its output is lost: {}", error.explain())),
                Ok(()) => {}
            }
            RunEnd::Panicked
        }
    };
    if args.name.is_some() {
        job.clear_away(session).await.ok();
    }
    Ok(end)
}

/// Resets a guest that has panicked, and fetches what the command had written to its disk.
async fn recover(session: &GuestSession<'_>, args: &Args, job: &Job) -> Result<()> {
    note(format!("{}: resetting it", session.name()));
    let restart = session.revive().await?;
    if session.granted.booking.persistent_root || restart == Restart::Reset {
        job.fetch(session, &args.outputs).await?;
    } else if !args.outputs.is_empty() {
        note("warning: its output is lost, since this pool's root disks do not survive a crash");
    }
    Ok(())
}

fn not_fetched(session: &GuestSession, job: &Job, cause: &Error) -> Error {
    let name = session.name();
    Error::caused(cause.explain(), NotFetched).hint(format!(
        "{name} stays until its lease ends, with the output in {}; `glovebox delete {name}` gives it back",
        job.dir
    ))
}

#[derive(Debug, thiserror::Error)]
#[error("")]
struct NotFetched;
