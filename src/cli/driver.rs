use std::path::{Path, PathBuf};

use super::cluster::{Cluster, In};
use super::story;
use super::target::Target;
use crate::error::{Context, Error, Result};
use crate::guest::scripts::{MODULES, UPLOADS};
use crate::host::terminal::print_line;
use crate::runtime::{self, Experiment};
use crate::session::transfer::{self, Parcel, Place};
use crate::session::visit::Visit;
use crate::text::printable;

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
    places: Vec<Place>,
    #[command(flatten)]
    sandbox: In,
}

pub async fn run(Command::Load(args): Command, target: &Target) -> Result<()> {
    let (parcel, paths) = pack(&args.places)?;
    let cluster = Cluster::connect(target).await?;
    let sandbox = cluster.find(args.sandbox.name.as_deref()).await?;
    let visit = cluster.visit(&sandbox)?;
    runtime::allows(visit.granted.booking.runtime, Experiment::DriverLoad).context("cannot load modules")?;
    story::unless_it_ends(&visit, load(&visit, parcel, &paths)).await
}

/// What to send, and where all of it is in the guest then.
fn pack(places: &[Place]) -> Result<(Parcel, Vec<String>)> {
    if places.len() > 1 && places.iter().any(|place| place.has_extension("run")) {
        return Err(Error::new("an installer goes alone").hint("give one .run file, or only modules"));
    }
    let is_wanted = |path: &Path| {
        path.is_file()
            && [".ko", ".ko.xz", ".ko.zst", ".ko.gz"]
                .iter()
                .any(|ending| path.to_string_lossy().ends_with(ending))
    };
    let (mut parcel, mut paths) = (Parcel::default(), Vec::new());
    for (index, place) in places.iter().enumerate() {
        match place {
            Place::Guest(path) => paths.push(path.clone()),
            Place::Here(path) => {
                let name =
                    PathBuf::from(index.to_string()).join(path.file_name().unwrap_or("modules".as_ref()));
                let mut own = Parcel::default();
                own.add_if(path, &name, &|file| is_wanted(file) || place.has_extension("run"))?;
                if own.is_empty() {
                    return Err(Error::new(format!("{} holds no built module", path.display()))
                        .hint("give .ko files or a .run installer; run make first"));
                }
                parcel.append(own);
                paths.push(format!("{UPLOADS}/{}", name.display()));
            }
        }
    }
    Ok((parcel, paths))
}

async fn load(visit: &Visit<'_>, parcel: Parcel, paths: &[String]) -> Result<()> {
    let (name, failed) = (visit.name(), format!("cannot load that in {}", visit.name()));
    if !parcel.is_empty() {
        parcel.check_fits(
            visit.as_root(MODULES, &["prepare"], |_, _| {}).await.context(&failed)?.get("free"),
        )?;
        transfer::send(visit, parcel, UPLOADS, true).await?;
    }
    let tell = visit.narrator();
    let arguments: Vec<_> = ["load"].into_iter().chain(paths.iter().map(String::as_str)).collect();
    let said = visit.as_root(MODULES, &arguments, tell).await.context(failed)?;
    said.all("loaded").for_each(|module| print_line(format!("{name}: loaded {}", printable(module.trim()))));
    Ok(())
}
