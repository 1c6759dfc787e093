use super::output::Output;
use super::target::Target;
use super::which::In;
use crate::client::follow::unless_it_ends;
use crate::error::{Context, Result};
use crate::model::Experiment;
use crate::session::modules;
use crate::session::transfer::Location;

/// Load your own modules or driver in a sandbox
#[derive(clap::Subcommand)]
pub enum Command {
    /// Swap in built modules until the next boot, or run NVIDIA's .run installer
    ///
    /// Modules of the same names are unloaded first, with those that use them. If one does not load, the
    /// kernel's log is shown.
    Load(Args),
}

#[derive(clap::Args)]
pub struct Args {
    /// .ko files, directories that hold some, or one .run file; write guest:PATH for one in the sandbox
    #[arg(required = true, value_name = "PATH")]
    locations: Vec<Location>,
    #[command(flatten)]
    sandbox: In,
    #[command(flatten)]
    output: Output,
}

pub async fn run(Command::Load(args): Command, target: &Target) -> Result<()> {
    let (parcel, paths) = modules::pack(&args.locations)?;
    let connection = target.connect().await?;
    let sandbox = connection.find(args.sandbox.name.as_deref()).await?;
    let session = connection.enter(&sandbox).await?;
    session
        .granted
        .booking
        .runtime
        .allows(Experiment::DriverLoad)
        .context("cannot load modules")?;
    session
        .builds
        .remember(&session.granted.lease, &args.locations)?;
    let loaded = unless_it_ends(&session, modules::load(&session, parcel, &paths)).await?;
    let name = session.name();
    args.output.print(
        &serde_json::json!({"sandbox": name, "loaded": loaded}),
        || {
            let lines = loaded
                .iter()
                .map(|module| format!("{name}: loaded {module}"));
            lines.collect::<Vec<_>>().join("\n")
        },
    )
}
