use super::output::Output;
use super::request::KernelArguments;
use super::target::Target;
use super::which::In;
use crate::api::Span;
use crate::client::follow::unless_it_ends;
use crate::error::Result;
use crate::session::kernel::{self, BootOutcome, BootRequest};
use crate::session::transfer::Location;

pub const DEFAULT_DEADLINE: &str = "5m";

/// Boot your own kernel in a sandbox
#[derive(clap::Subcommand)]
pub enum Command {
    /// Boot a kernel once, and fall back to the previous one if it does not come up
    ///
    /// Exits 1 if it panics or stays silent, after showing the console's last lines.
    Boot(Args),
}

#[derive(clap::Args)]
pub struct Args {
    /// A built source tree or its vmlinux, a bzImage, or .deb or .rpm files; write guest:PATH for one in the sandbox
    #[arg(required = true, value_name = "PATH")]
    locations: Vec<Location>,
    #[command(flatten)]
    sandbox: In,
    #[command(flatten)]
    arguments: KernelArguments,
    /// How long it has until SSH must answer
    #[arg(long, value_name = "DURATION", default_value = DEFAULT_DEADLINE)]
    boot_timeout: Span,
    /// Leave a kernel that does not come up as it is, for debugging
    #[arg(long)]
    no_fallback: bool,
    /// Make it the default, once it has come up
    #[arg(long)]
    keep: bool,
    #[command(flatten)]
    output: Output,
}

pub async fn run(Command::Boot(args): Command, target: &Target) -> Result<()> {
    kernel::kind_of(&args.locations)?;
    let connection = target.connect().await?;
    let sandbox = connection.find(args.sandbox.name.as_deref()).await?;
    let session = connection.enter(&sandbox).await?;
    let request = BootRequest {
        locations: args.locations,
        arguments: args.arguments.all(),
        deadline: args.boot_timeout,
        fall_back: !args.no_fallback,
        keep: args.keep,
    };
    match unless_it_ends(&session, kernel::boot(&session, &request)).await? {
        BootOutcome::Booted { release, driver } => {
            let how_long = if args.keep {
                "from now on"
            } else {
                "until its next boot"
            };
            let name = session.name();
            let result =
                serde_json::json!({"sandbox": name, "release": release, "default": args.keep});
            args.output.print(&result, || {
                format!("{name}: runs {release} {how_long}, {driver}")
            })
        }
        BootOutcome::NeverCameUp(error) => Err(error),
    }
}
