use std::path::PathBuf;

use kube::ResourceExt;

use super::cluster::Connection;
use super::output::{self, Output, header, table};
use super::request;
use super::target::{PlaneIsDown, Target};
use crate::api::{Driver, Flavor, Image, SandboxPool};
use crate::error::{Error, Result};
use crate::guest::{Software, scripts};
use crate::host::dirs::Dirs;
use crate::host::files;
use crate::host::terminal::{Progress, print_line};
use crate::host::web::Web;
use crate::image::registry::Registry;
use crate::image::{self, RECIPES, Recipe};
use crate::model::system::System;
use crate::runtime;
use crate::runtime::web::web_of;

/// List, build and push guest images
#[derive(clap::Subcommand)]
pub enum Command {
    /// List the images that --image knows by name
    List {
        #[command(flatten)]
        output: Output,
    },
    /// Build an image from Debian's packages, unless it is cached, and print its path
    ///
    /// `create --image` and `image push` take that path. This needs root or sudo.
    /// GLOVEBOX_DEBIAN_MIRROR names a mirror to use.
    Build(Build),
    /// Upload a disk or a kernel to a registry, laid out as KubeVirt wants it, and print its reference by digest
    ///
    /// It needs no Docker engine, and uses the login that `docker login` has stored.
    Push {
        /// A qcow2 or raw disk, a bzImage, a .tar of a container's files, or the name of a recipe
        source: PathBuf,
        /// Such as registry.example.com/team/debian:13
        reference: String,
        /// The initramfs that goes with a kernel
        #[arg(long, value_name = "FILE")]
        initrd: Option<PathBuf>,
    },
}

#[derive(clap::Args)]
pub struct Build {
    /// The recipe
    #[arg(value_parser = clap::builder::PossibleValuesParser::new(RECIPES.map(|recipe| recipe.name)))]
    name: String,
    /// Tools to bake in, as `create --with` names them; a sandbox does not install those again
    #[arg(long = "with", value_name = "TOOLS", value_delimiter = ',', value_parser = request::catalog_name)]
    tools: Vec<String>,
    /// An NVIDIA driver to bake in, as `create --driver` names it
    #[arg(long, value_name = "VERSION", value_parser = request::driver_version)]
    driver: Option<String>,
    /// Which of its kernel modules [default: open]
    #[arg(long, value_name = "FLAVOR", ignore_case = true, requires = "driver")]
    driver_flavor: Option<Flavor>,
}

pub async fn run(command: Command, target: &Target) -> Result<()> {
    let dirs = Dirs::from_env()?;
    match command {
        Command::List { output } => return list(&output, target, &dirs).await,
        Command::Build(args) => print_line(build(args, target, &dirs).await?.to_string_lossy()),
        Command::Push {
            source,
            reference,
            initrd,
        } => {
            let (_, web) = settings(target, &dirs).await;
            let registry = Registry::for_push(&web, &reference)?;
            let source =
                match Recipe::named(&source.to_string_lossy()).filter(|_| !source.is_file()) {
                    Some(recipe) => recipe.build(&dirs, &web, "").await?,
                    None => source,
                };
            files::private_dir(&dirs.cache)?;
            let progress = Progress::new(format!("packing {}", source.display()));
            let layer = image::layer::pack(&source, initrd.as_deref(), &dirs.cache)?;
            drop(progress);
            print_line(registry.push(layer).await?);
        }
    }
    Ok(())
}

async fn build(args: Build, target: &Target, dirs: &Dirs) -> Result<PathBuf> {
    let recipe = Recipe::named(&args.name)
        .ok_or_else(|| Error::new(format!("there is no recipe {}", args.name)))?;
    if let Some(built) = recipe
        .built(dirs, "")
        .filter(|_| args.tools.is_empty() && args.driver.is_none())
    {
        return Ok(built);
    } else if args.driver.is_some() && recipe.name != "debian" {
        return Err(Error::new(format!(
            "{} has no kernel that a driver can be built for",
            recipe.name
        ))
        .hint("use the recipe debian"));
    }
    let (pool, web) = settings(target, dirs).await;
    let system = System::of(&Image {
        name: Some(recipe.name.into()),
        ..Image::default()
    });
    if let (Some(version), Some(system), None) =
        (&args.driver, system, &pool.spec.packages.nvidia_repository)
    {
        system.check(version)?;
    }
    let driver = args.driver.map(|version| Driver {
        version: Some(version),
        flavor: args.driver_flavor,
        ..Driver::default()
    });
    let software = Software::new(driver.as_ref(), &args.tools, &pool.spec)?;
    let bake = if software.is_empty() {
        String::new()
    } else {
        scripts::bake(software)?
    };
    recipe.build(dirs, &web, &bake).await
}

/// The pool whose catalogue holds and, on one machine, its proxy. A cluster's is for its own network, and
/// building needs no cluster at all.
async fn settings(target: &Target, dirs: &Dirs) -> (SandboxPool, Web) {
    let connection = Connection::connect(target).await.ok();
    let pool = connection.as_ref().and_then(|connection| {
        connection
            .pools
            .iter()
            .find(|pool| pool.serves(&connection.namespace))
    });
    let web = match connection
        .as_ref()
        .filter(|connection| connection.endpoint.is_local)
    {
        Some(connection) => web_of(&connection.endpoint.client, pool)
            .await
            .unwrap_or_default(),
        None => Web::default(),
    };
    (
        pool.cloned()
            .unwrap_or_else(|| crate::local::default_pool(dirs)),
        web,
    )
}

async fn list(output: &Output, target: &Target, dirs: &Dirs) -> Result<()> {
    let pools = match Connection::connect(target).await {
        Ok(connection) => connection
            .pools
            .into_iter()
            .filter(|pool| pool.serves(&connection.namespace))
            .collect(),
        // What a plane would offer is known without one.
        Err(error) if error.find::<PlaneIsDown>().is_some() => {
            vec![crate::local::default_pool(dirs)]
        }
        Err(error) => return Err(error),
    };
    let entries: Vec<_> = pools
        .iter()
        .flat_map(|pool| {
            runtime::catalog(pool)
                .into_iter()
                .map(move |image| (pool, image))
        })
        .collect();
    let rows = entries.iter().map(|(pool, image)| row(pool, image, dirs));
    let images: Vec<_> = entries.iter().map(|(_, image)| image).collect();
    output.print(&output::list(&images), || {
        table(
            [header(&["NAME", "POOL", "NOTE", "SOURCE"])]
                .into_iter()
                .chain(rows),
        )
    })
}

fn row(pool: &SandboxPool, image: &Image, dirs: &Dirs) -> Vec<String> {
    let recipe = Recipe::of(image);
    let cached = image::cached(dirs, image).is_some();
    let notes = [
        (
            image.name.as_ref() == Some(&pool.spec.defaults.image),
            "default",
        ),
        (
            cached && runtime::boots_from_this_machine(pool.spec.runtime),
            "cached",
        ),
    ];
    let source = image
        .reference
        .clone()
        .or(image.url.clone())
        .or(recipe.map(|recipe| format!("built here: {}", recipe.summary)));
    let notes = crate::text::listed(
        notes
            .iter()
            .filter(|(applies, _)| *applies)
            .map(|(_, note)| note),
    );
    vec![
        image.to_string(),
        pool.name_any(),
        notes,
        source.unwrap_or_default(),
    ]
}
