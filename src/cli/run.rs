use std::path::PathBuf;
use std::process::{ExitCode, Stdio};

use kube::ResourceExt;

use super::cluster::{self, Cluster};
use super::create::{self, Draft, NeverBooted};
use super::request::{self, KernelArguments, Shape};
use super::target::Target;
use super::{delete, report, story};
use crate::api::{Phase, READY, Sandbox, Span};
use crate::error::{Context, Error, Result};
use crate::guest::scripts::quote;
use crate::host::download::fingerprint;
use crate::host::process;
use crate::host::terminal::note;
use crate::session::kernel::{self, Outcome};
use crate::session::transfer::{self, Parcel, Place};
use crate::session::visit::{SSH_FAULT, Visit, script_line};

const PANICKED: u8 = 1;
/// `git bisect run` skips the commit.
const NEVER_BOOTED: u8 = 125;
const INTERRUPTED: u8 = 130;

/// Run one command in a new sandbox, and destroy it
///
/// Exits with the command's status; 1 if the guest panics under it; 125 if the kernel never boots; 130 if
/// interrupted; and 255 for a fault of glovebox's or the end of the lease. That suits `git bisect run`.
#[derive(clap::Args)]
pub struct Args {
    /// Use this sandbox of yours instead, and leave it running
    #[arg(long = "in", value_name = "NAME", value_parser = cluster::sandbox_name, conflicts_with = "Shape")]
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
    shape: Shape,
    /// The command and its arguments. A single word is read by the guest's shell
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

fn output_path(text: &str) -> Result<PathBuf, String> {
    let path = transfer::inside(text.as_ref()).filter(|path| path.file_name().is_some());
    path.ok_or("give a relative path, without `..`".into())
}

pub async fn run(args: Args, target: &Target) -> Result<ExitCode> {
    let (files, sources): (Vec<_>, Vec<_>) =
        args.kernels.iter().partition(|text| request::is_kernel_path(text));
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
        let name = transfer::inside(path).or_else(|| Some(path.canonicalize().ok()?.file_name()?.into()));
        parcel.add(path, &name.unwrap_or_default())?;
    }
    let at_creation = request::kernel(
        sources.first().map(|text| text.as_str()),
        if places.is_empty() { arguments.clone() } else { Vec::new() },
    );
    let boot = (!places.is_empty()).then_some(kernel::Request {
        places,
        arguments,
        deadline: args.boot_timeout,
        fall_back: args.name.is_some(),
        keep: false,
    });

    let (cluster, id) = (
        Cluster::connect(target).await?,
        fingerprint(format!("{} {}", jiff::Timestamp::now(), std::process::id())),
    );
    let own_name = format!("run-{id:.8}");
    let work = async {
        let sandbox = match &args.name {
            Some(name) => reuse(&cluster, name).await?,
            None => match lease(&cluster, &own_name, &args.shape, at_creation.clone()).await {
                Err(error) if at_creation.is_some() && error.find::<NeverBooted>().is_some() => {
                    return Ok(failed(NEVER_BOOTED, &Error::new(error.explain())));
                }
                leased => leased?,
            },
        };
        let visit = cluster.visit(&sandbox)?;
        story::unless_it_ends(
            &visit,
            execute(&visit, &args, boot.as_ref(), parcel, &format!("/var/tmp/glovebox-run-{id:.8}")),
        )
        .await
    };
    let outcome = tokio::select! {
        biased;
        () = process::termination() => Ok(INTERRUPTED),
        outcome = work => outcome,
    };
    if args.name.is_none() {
        let destroy = async {
            let Some(sandbox) = cluster.get(&own_name).await? else { return Ok(()) };
            delete::delete(&cluster, &sandbox, false).await
        };
        if let Err(error) = destroy.await {
            report(&error.hint(format!("run `glovebox delete {own_name}`, or its lease runs to its end")));
        }
    }
    outcome.map(ExitCode::from)
}

fn failed(status: u8, error: &Error) -> u8 {
    report(error);
    status
}

async fn lease(
    cluster: &Cluster,
    name: &str,
    shape: &Shape,
    kernel: Option<crate::api::Kernel>,
) -> Result<Sandbox> {
    let spec = crate::api::SandboxSpec { owner: cluster.user().await?, kernel, ..shape.spec()? };
    let sandbox = Draft::new(cluster, name, spec, shape).await?.submit(cluster, shape).await?;
    let (sandbox, checked) = create::set_up(cluster, sandbox).await?;
    checked.map(|()| sandbox)
}

/// An earlier step may have left it crashed.
async fn reuse(cluster: &Cluster, name: &str) -> Result<Sandbox> {
    let mut sandbox = cluster.find(Some(name)).await?;
    if sandbox.phase() < Some(Phase::Running) {
        sandbox = story::wait_until_running(cluster.watch(&sandbox), name).await?;
    }
    let visit = cluster.visit(&sandbox)?;
    if !sandbox.is(READY) && visit.has_panicked() {
        note(format!("{}: has crashed; resetting it", sandbox.name_any()));
        visit.revive().await?;
    }
    drop(visit);
    Ok(sandbox)
}

async fn execute(
    visit: &Visit<'_>,
    args: &Args,
    boot: Option<&kernel::Request>,
    parcel: Parcel,
    dir: &str,
) -> Result<u8> {
    if let Some(request) = boot {
        match kernel::boot(visit, request).await? {
            Outcome::Booted { release, driver } => {
                note(format!("{}: runs {release}, {driver}", visit.name()))
            }
            // Its hint is about a guest that is about to go.
            Outcome::NeverCameUp(error) if args.name.is_none() => {
                return Ok(failed(NEVER_BOOTED, &Error::new(error.explain())));
            }
            Outcome::NeverCameUp(error) => return Ok(failed(NEVER_BOOTED, &error)),
        }
    }
    if !parcel.is_empty() {
        transfer::send(visit, parcel, dir, false).await?;
    }
    let command = match &args.command[..] {
        [line] => line.clone(),
        words => words.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" "),
    };
    // A login shell, for the PATH that tools have set up.
    let script = r#"mkdir -p "$1" && cd "$1" || exit 255; shell=sh; ! command -v bash >/dev/null || shell=bash; "$shell" -lc "$2""#;
    let (mark, mut ssh) = (visit.mark().await, visit.shell.scripted(&[]));
    let status = tokio::select! {
        status = ssh.arg(script_line(script, &[dir, &command])).status() => Some(status.context("cannot run ssh")?),
        _ = visit.until_panic() => None,
    };
    let status = status.and_then(|status| u8::try_from(status.code()?).ok()).unwrap_or(SSH_FAULT);
    if status == SSH_FAULT
        && let Some(words) = visit.panic_since(&mark).await
    {
        report(&Error::new(visit.panicked(&words).await.explain()));
        if args.name.is_some() {
            note(format!("{}: resetting it", visit.name()));
            visit.revive().await?;
            collect(visit, args, dir).await?;
        }
        return Ok(PANICKED);
    }
    collect(visit, args, dir).await.map(|()| status)
}

/// Fetches the outputs, and leaves nothing in a sandbox that stays.
async fn collect(visit: &Visit<'_>, args: &Args, dir: &str) -> Result<()> {
    if !args.outputs.is_empty() {
        for missing in transfer::fetch(visit, dir, &args.outputs).await? {
            note(format!("warning: the command left no {}", missing.display()));
        }
    }
    if args.name.is_some() {
        let remove = script_line(r#"rm -rf "$1" || sudo -n rm -rf "$1""#, &[dir]);
        visit.run(visit.shell.scripted(&[]).arg(remove).stdin(Stdio::null()), |_, _| {}).await.ok();
    }
    Ok(())
}
