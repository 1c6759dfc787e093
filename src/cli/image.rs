use std::path::PathBuf;

use kube::ResourceExt;
use serde_json::json;

use super::confirm::confirm;
use super::output::{self, Output, header, table};
use super::request;
use super::target::Target;
use super::terminal::{note, reporter};
use super::which::In;
use crate::api::{Driver, Flavor, Image, SandboxPool};
use crate::client::PlaneIsDown;
use crate::client::images::ImageBuilder;
use crate::client::names;
use crate::client::save::{self, Destination};
use crate::error::{Error, Result};
use crate::host::dirs::Dirs;
use crate::host::process;
use crate::image::{self, RECIPES, Recipe, saved};
use crate::policy::catalog;

/// List, build, save and push guest images
#[derive(clap::Subcommand)]
pub enum Command {
    /// List the images that --image knows by name
    #[command(visible_alias = "ls")]
    List {
        #[command(flatten)]
        output: Output,
    },
    /// Build an image from Debian's packages, unless it is cached, and print its path
    ///
    /// `create --image` and `image push` take that path. This needs root or sudo.
    /// GLOVEBOX_DEBIAN_MIRROR names a mirror to use.
    Build(Build),
    /// Make an image of a running sandbox's root disk, and print what --image takes to boot it
    ///
    /// The guest goes on running, though its writes to the root disk wait until that is copied. The image has nothing of
    /// the workspace, and no keys, machine id, user data, proxy or logs. It has every other file of the root disk.
    Save(Save),
    /// Delete an image that was saved on this machine; sandboxes that were made from it go on working
    #[command(visible_alias = "rm")]
    Delete {
        /// The image
        #[arg(value_parser = names::name)]
        name: String,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
        #[command(flatten)]
        output: Output,
    },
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
        #[command(flatten)]
        output: Output,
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
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
pub struct Save {
    /// A reference such as registry.example.com/team/name:tag or, on one machine, also a plain name
    #[arg(id = "image", value_name = "NAME")]
    image: String,
    #[command(flatten)]
    sandbox: In,
    /// Do not ask before replacing an image that was saved on this machine
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    output: Output,
}

async fn save(args: Save, target: &Target, dirs: &Dirs) -> Result<()> {
    let connection = target.connect().await?;
    let sandbox = connection.find(args.sandbox.name.as_deref()).await?;
    let destination = Destination::check(&connection, &args.image).await?;
    if let Destination::Cache(name) = &destination
        && saved::find(dirs, name).is_some()
        && !args.yes
    {
        confirm_loss(name, "Replace it?")?;
    }
    let image = tokio::select! {
        saved = save::save(&connection, &sandbox, destination) => saved?,
        () = process::termination() => {
            return Err(Error::new(format!("interrupted, so nothing is saved; {} goes on", sandbox.name_any())));
        }
    };
    // On a cluster, a root disk that is smaller than the image fails only once GPUs are held for it.
    let disk = sandbox
        .booking()
        .filter(|booking| booking.persistent_root && !connection.endpoint.is_local);
    let disk = disk.map_or(String::new(), |booking| format!(" --disk {}", booking.disk));
    note(format!(
        "saved; `glovebox create NAME --image {image}{disk}` boots it"
    ));
    args.output
        .print(&json!({"image": image}), || image.clone())
}

fn delete(name: &str, yes: bool, dirs: &Dirs) -> Result<()> {
    if saved::find(dirs, name).is_none() {
        return Err(
            Error::new(format!("no image {name} was saved on this machine"))
                .hint("`glovebox image list` marks those that were"),
        );
    }
    if !yes {
        confirm_loss(name, "Delete it?")?;
    }
    saved::remove(dirs, name)
}

fn confirm_loss(name: &str, question: &str) -> Result<()> {
    if confirm(
        &format!("the image {name} was saved on this machine"),
        question,
    )? {
        Ok(())
    } else {
        Err(Error::new(format!("the image {name} stays as it is")))
    }
}

pub async fn run(command: Command, target: &Target) -> Result<()> {
    let dirs = Dirs::from_env()?;
    match command {
        Command::List { output } => list(&output, target, &dirs).await,
        Command::Save(args) => save(args, target, &dirs).await,
        Command::Delete { name, yes, output } => {
            delete(&name, yes, &dirs)?;
            output.print(&json!({"image": name}), || {
                format!("the image {name} is deleted")
            })
        }
        Command::Build(args) => {
            let path = build(&args, target, dirs)
                .await?
                .to_string_lossy()
                .into_owned();
            args.output.print(&json!({"image": path}), || path.clone())
        }
        Command::Push {
            source,
            reference,
            initrd,
            output,
        } => {
            let builder = builder(target, dirs).await;
            let pushed = builder.push(source, initrd.as_deref(), &reference).await?;
            output.print(&json!({"image": pushed}), || pushed.clone())
        }
    }
}

async fn builder(target: &Target, dirs: Dirs) -> ImageBuilder {
    ImageBuilder::new(target.connect().await.ok().as_ref(), dirs, reporter()).await
}

async fn build(args: &Build, target: &Target, dirs: Dirs) -> Result<PathBuf> {
    let recipe = Recipe::named(&args.name)
        .ok_or_else(|| Error::new(format!("there is no recipe {}", args.name)))?;
    let driver = args.driver.clone().map(|version| Driver {
        version: Some(version),
        flavor: args.driver_flavor,
        ..Driver::default()
    });
    match recipe.built(&dirs, "") {
        Some(built) if args.tools.is_empty() && driver.is_none() => Ok(built),
        _ => {
            builder(target, dirs)
                .await
                .build(recipe, driver.as_ref(), &args.tools)
                .await
        }
    }
}

async fn list(output: &Output, target: &Target, dirs: &Dirs) -> Result<()> {
    let pools = match target.connect().await {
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
    let saved_here = |pool: &SandboxPool| {
        let is_here = pool.spec.runtime.capabilities().is_on_this_machine;
        let names = saved::names(dirs).into_iter().filter(move |_| is_here);
        names.filter_map(|name| {
            let image = saved::find(dirs, &name)?;
            Some(Image {
                name: Some(name),
                ..image
            })
        })
    };
    let entries: Vec<_> = pools
        .iter()
        .flat_map(|pool| {
            catalog::images(pool)
                .into_iter()
                .chain(saved_here(pool))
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
    let is_saved = image
        .url
        .as_ref()
        .is_some_and(|url| saved::at(dirs, url).is_some());
    let notes = [
        (
            image.name.as_ref() == Some(&pool.spec.defaults.image),
            "default",
        ),
        (
            cached && pool.spec.runtime.capabilities().is_on_this_machine,
            if is_saved { "saved" } else { "cached" },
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
