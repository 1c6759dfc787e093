use kube::ResourceExt;

use super::cluster::Cluster;
use super::output::{self, Output, header, table};
use super::target::{PlaneIsDown, Target};
use crate::api::{Image, SandboxPool};
use crate::error::{Error, Result};
use crate::host::dirs::Dirs;
use crate::host::terminal::print_line;
use crate::image::{self, RECIPES, Recipe};
use crate::runtime;

/// List and build guest images
#[derive(clap::Subcommand)]
pub enum Command {
    /// List the images that --image knows by name
    List {
        #[command(flatten)]
        output: Output,
    },
    /// Build an image for this machine from Debian's packages, unless it is cached, and print its disk's path
    ///
    /// This needs root or sudo. GLOVEBOX_DEBIAN_MIRROR names a mirror to use.
    Build {
        /// The recipe
        #[arg(value_parser = clap::builder::PossibleValuesParser::new(RECIPES.map(|recipe| recipe.name)))]
        name: String,
    },
}

pub async fn run(command: Command, target: &Target) -> Result<()> {
    let dirs = Dirs::from_env()?;
    match command {
        Command::List { output } => list(&output, target, &dirs).await,
        Command::Build { name } => {
            let recipe =
                Recipe::named(&name).ok_or_else(|| Error::new(format!("there is no recipe {name}")))?;
            print_line(recipe.build(&dirs).await?.disk.to_string_lossy());
            Ok(())
        }
    }
}

async fn list(output: &Output, target: &Target, dirs: &Dirs) -> Result<()> {
    let pools = match Cluster::connect(target).await {
        Ok(cluster) => cluster.pools.into_iter().filter(|pool| pool.serves(&cluster.namespace)).collect(),
        // What a plane would offer is known without one.
        Err(error) if error.find::<PlaneIsDown>().is_some() => vec![crate::local::default_pool(dirs)],
        Err(error) => return Err(error),
    };
    let entries: Vec<_> = pools
        .iter()
        .flat_map(|pool| runtime::catalog(pool).into_iter().map(move |image| (pool, image)))
        .collect();
    let rows = entries.iter().map(|(pool, image)| row(pool, image, dirs));
    let images: Vec<_> = entries.iter().map(|(_, image)| image).collect();
    output.print(&output::list(&images), || {
        table([header(&["NAME", "POOL", "NOTE", "SOURCE"])].into_iter().chain(rows))
    })
}

fn row(pool: &SandboxPool, image: &Image, dirs: &Dirs) -> Vec<String> {
    let recipe = Recipe::of(image);
    let cached = image::cached(dirs, image).is_some();
    let notes = [
        (image.name.as_ref() == Some(&pool.spec.defaults.image), "default"),
        (cached && runtime::boots_from_this_machine(pool.spec.runtime), "cached"),
    ];
    let source = image
        .reference
        .clone()
        .or(image.url.clone())
        .or(recipe.map(|recipe| format!("built here: {}", recipe.summary)));
    let notes = crate::text::listed(notes.iter().filter(|(applies, _)| *applies).map(|(_, note)| note));
    vec![image.to_string(), pool.name_any(), notes, source.unwrap_or_default()]
}
