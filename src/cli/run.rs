use std::path::PathBuf;
use std::process::ExitCode;

use super::config::Config;
use super::request::{self, KernelArguments, SandboxFlags};
use super::target::Target;
use crate::api::Span;
use crate::client::names;
use crate::client::request::{Request, WorkspaceChoice};
use crate::client::run::{NewSandbox, Run, RunEnd, Venue};
use crate::error::{Error, Result};
use crate::host::process;
use crate::session::kernel;
use crate::session::transfer::{self, Location, Parcel};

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
    #[arg(long = "in", value_name = "NAME", value_parser = names::sandbox_name, conflicts_with = "SandboxFlags")]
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

fn output_path(text: &str) -> Result<PathBuf, String> {
    let path = transfer::inside(text.as_ref()).filter(|path| path.file_name().is_some());
    path.ok_or("give a relative path, without `..`".into())
}

pub async fn run(args: Args, target: &Target) -> Result<ExitCode> {
    let (files, sources): (Vec<_>, Vec<_>) = args
        .kernels
        .iter()
        .partition(|text| request::is_kernel_path(text));
    let locations: Vec<Location> = files.iter().flat_map(|text| text.parse()).collect();
    let arguments = args.kernel_arguments.all();
    if !locations.is_empty() {
        kernel::kind_of(&locations)?;
    }
    if !sources.is_empty() && (args.kernels.len() > 1 || args.name.is_some()) {
        return Err(Error::new(format!("there is no file {}", sources[0]))
            .hint("a catalogue name or an OCI image goes alone, and only without --in"));
    } else if locations.is_empty() && !arguments.is_empty() && args.name.is_some() {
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
        if locations.is_empty() {
            arguments.clone()
        } else {
            Vec::new()
        },
    );
    let boot = (!locations.is_empty()).then_some(kernel::BootRequest {
        locations,
        arguments,
        deadline: args.boot_timeout,
        fall_back: args.name.is_some(),
        keep: false,
    });

    let venue = match args.name {
        Some(name) => Venue::Existing(name),
        None => {
            let config = Config::read()?;
            let request = Request {
                workspace: WorkspaceChoice::None,
                ..config.request()
            };
            Venue::New(Box::new(NewSandbox {
                request: args.flags.over(request, at_creation)?,
                key_files: config.key_files(&args.flags.ssh_keys),
                boot_timeout: args.boot_timeout,
            }))
        }
    };
    let run = Run {
        venue,
        boot,
        command: args.command,
        outputs: args.outputs,
    };
    let connection = target.connect().await?;
    Ok(ExitCode::from(
        match run.run(&connection, parcel, process::termination()).await? {
            RunEnd::Exited(status) => status,
            RunEnd::Panicked => PANICKED,
            RunEnd::NeverBooted => NEVER_BOOTED,
            RunEnd::Interrupted => INTERRUPTED,
        },
    ))
}
