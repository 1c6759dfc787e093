//! Booting the user's own kernel once, and falling back if it does not come up.

use std::path::{Path, PathBuf};

use super::guest_session::GuestSession;
use super::transfer::{self, Location, Parcel};
use crate::api::Span;
use crate::error::{Context, Error, Result};
use crate::guest::scripts::{KERNEL, UPLOADS};
use crate::host::progress::Progress;
use crate::host::{files, process};
use crate::image::layer::is_kernel;
use crate::model::Experiment;
use crate::text::printable;

pub const IMAGE_IN_TREE: &str = "arch/x86/boot/bzImage";
/// What building a module against a tree takes.
const HEADERS: [&str; 9] = [
    "Makefile",
    "Module.symvers",
    "include",
    "scripts",
    "arch/x86/include",
    "arch/x86/Makefile",
    "arch/x86/Makefile_32.cpu",
    "arch/x86/tools",
    "tools/objtool/objtool",
];

pub struct BootRequest {
    pub locations: Vec<Location>,
    pub arguments: Vec<String>,
    pub deadline: Span,
    pub fall_back: bool,
    pub keep: bool,
}

pub enum BootOutcome {
    Booted {
        release: String,
        /// What became of the GPU driver, in words.
        driver: String,
    },
    /// With the console's last lines, and what the guest runs now.
    NeverCameUp(Error),
}

/// What is booted of `given`. A `vmlinux` stands for its tree, or beside another kernel is there only for its symbols.
fn bootable(given: &[Location]) -> Vec<Location> {
    let is_vmlinux = |path: &Path| {
        path.is_file()
            && !is_kernel(path)
            && path
                .file_name()
                .is_some_and(|name| name.to_string_lossy().starts_with("vmlinux"))
    };
    let stand_in = |location: &Location| match location {
        Location::Here(path) if is_vmlinux(path) => {
            let tree = path.with_file_name(".");
            let is_in_a_tree = tree.join(IMAGE_IN_TREE).exists();
            (given.len() == 1)
                .then(|| Location::Here(if is_in_a_tree { tree } else { path.clone() }))
        }
        other => Some(other.clone()),
    };
    given.iter().filter_map(stand_in).collect()
}

/// The guest script's word for what `given` is. It needs no guest, so a mistake is found before any is leased.
pub fn kind_of(given: &[Location]) -> Result<&'static str> {
    let locations = &bootable(given)[..];
    locations.iter().try_for_each(Location::check_exists)?;
    if let Some(kind) = ["deb", "rpm"].into_iter().find(|kind| {
        !locations.is_empty()
            && locations
                .iter()
                .all(|location| location.has_extension(kind))
    }) {
        return Ok(kind);
    }
    match locations {
        [Location::Guest(_)] => Ok("image"),
        [Location::Here(tree)] if tree.join(IMAGE_IN_TREE).exists() => Ok("tree"),
        [Location::Here(tree)] if tree.is_dir() => Err(Error::new(format!(
            "{} has no {IMAGE_IN_TREE}",
            tree.display()
        ))
        .hint("run make there first; with O=, give the build directory")),
        [Location::Here(image)] if is_kernel(image) => Ok("image"),
        [Location::Here(other)] => {
            Err(
                Error::new(format!("{} is not an x86 kernel image", other.display())).hint(
                    format!("give the whole tree, or its {IMAGE_IN_TREE} with or without vmlinux"),
                ),
            )
        }
        _ => Err(Error::new("these are not one kernel")
            .hint("give one tree, one image, or only .deb or only .rpm files")),
    }
}

/// Only what booting takes of a tree, which may be tens of gigabytes.
fn pack_tree(parcel: &mut Parcel, tree: &Path, name: &Path, with_headers: bool) -> Result<()> {
    let order = tree.join("modules.order");
    let order = if order.exists() {
        files::read_text(&order)?
    } else {
        String::new()
    };
    for module in order
        .lines()
        .filter_map(|line| transfer::inside(Path::new(line)))
        .map(|path| path.with_extension("ko"))
    {
        parcel
            .add(&tree.join(&module), &name.join(&module))
            .map_err(|error| error.hint("run `make modules` there first"))?;
    }
    let own = [
        IMAGE_IN_TREE,
        ".config",
        "modules.order",
        "modules.builtin",
        "modules.builtin.modinfo",
    ];
    let mut parts: Vec<_> = own.iter().map(|part| (tree.to_owned(), *part)).collect();
    if with_headers {
        // A build with O= has the rest under `source`, whose Makefile is the real one.
        parts.extend(
            [tree.to_owned(), tree.join("source")]
                .into_iter()
                .flat_map(|root| HEADERS.map(|part| (root.clone(), part))),
        );
    }
    parts
        .iter()
        .filter(|(root, part)| root.join(part).exists())
        .try_for_each(|(root, part)| parcel.add(&root.join(part), &name.join(part)))
}

pub async fn boot(session: &GuestSession<'_>, request: &BootRequest) -> Result<BootOutcome> {
    let name = session.name();
    let kind = kind_of(&request.locations)?;
    session
        .granted
        .booking
        .runtime
        .allows(Experiment::KernelBoot)
        .context("cannot boot another kernel")?;
    if session
        .granted
        .sandbox
        .spec
        .kernel
        .as_ref()
        .is_some_and(|kernel| kernel.is_external())
    {
        return Err(Error::new(format!(
            "{name} was created with --kernel, so its boot loader is not used"
        ))
        .hint(format!(
            "create one without, or change spec.kernel and run `glovebox restart {name}`"
        )));
    }
    session.until_set_up().await?;
    session
        .builds
        .remember(&session.granted.lease, &request.locations)?;
    let id = process::unique_id();
    install(session, request, kind, &id)
        .await
        .context(format!("cannot install the kernel in {name}"))?;

    let mut progress = Progress::new(&session.sink, format!("{name}: rebooting into it"));
    let mark = session.mark().await;
    if session.restart(false).await.is_err() {
        session.restart(true).await?;
    }
    let failure = tokio::select! {
        () = session.until_ssh(true) => None,
        words = session.until_panic_since(&mark) => Some(format!("the kernel has panicked ({words})")),
        () = tokio::time::sleep(request.deadline.duration()) => Some(format!("SSH has not answered in {}", request.deadline)),
    };
    let has_panicked = failure.is_some() && session.panic_since(&mark).await.is_some();
    let console = if has_panicked {
        session.last_crash().await
    } else {
        session.last_lines().await
    };
    if let Some(failure) = &failure {
        if !request.fall_back {
            let ways = format!(
                "it is left as it is: see `glovebox console {name}`; `glovebox restart {name} --hard` boots the previous kernel"
            );
            return Ok(BootOutcome::NeverCameUp(
                Error::new(format!("{failure}\n{console}")).hint(ways),
            ));
        }
        progress.step(format!(
            "{name}: {failure}; resetting into the previous kernel"
        ));
        session
            .revive()
            .await
            .context(format!("{failure}\n{console}\nand falling back has failed"))?;
    }
    session.until_ready().await;

    let report = session
        .as_root(KERNEL, &["report"], |_, _| {})
        .await
        .context("cannot ask what it runs now")?;
    let release = printable(report.get("release").unwrap_or_default());
    if report.get("id") != Some(&id) {
        let failure = failure.unwrap_or(
            "the guest has restarted by itself, or its boot loader could not load the kernel"
                .into(),
        );
        let whole = format!(
            "{name} is back on {release}; `glovebox logs {name} --previous` has the whole of the failed boot"
        );
        return Ok(BootOutcome::NeverCameUp(
            Error::new(format!("{failure}\n{console}")).hint(whole),
        ));
    } else if request.keep {
        session
            .as_root(KERNEL, &["keep"], |_, _| {})
            .await
            .context("cannot make it the default")?;
    }
    let driver = match (report.get("driver"), report.get("gpus")) {
        (Some(version), _) => format!("with the NVIDIA driver {}", printable(version)),
        (None, Some(_)) => {
            format!(
                "without the NVIDIA driver; `glovebox driver load PATH --in {name}` takes one that is built for it"
            )
        }
        (None, None) => "and has no NVIDIA GPU to drive".into(),
    };
    Ok(BootOutcome::Booted { release, driver })
}

async fn install(
    session: &GuestSession<'_>,
    request: &BootRequest,
    kind: &str,
    id: &str,
) -> Result<()> {
    let mut tell = session.narrator();
    let locations = bootable(&request.locations);
    let in_guest = locations.iter().filter_map(|location| match location {
        Location::Guest(path) => Some(path.as_str()),
        Location::Here(_) => None,
    });
    let prepare: Vec<_> = ["prepare"].into_iter().chain(in_guest).collect();
    let guest = session.as_root(KERNEL, &prepare, &mut tell).await?;
    let mut parcel = Parcel::default();
    let mut paths = Vec::new();
    for (index, location) in locations.iter().enumerate() {
        let name = PathBuf::from(format!("{index}.{kind}"));
        match location {
            Location::Guest(path) => paths.push(path.clone()),
            Location::Here(path) => {
                if kind == "tree" {
                    pack_tree(&mut parcel, path, &name, guest.get("dkms").is_some())?
                } else {
                    parcel.add(path, &name)?
                }
                paths.push(format!("{UPLOADS}/{}", name.display()));
            }
        }
    }
    if !parcel.is_empty() {
        parcel.check_fits(guest.get("free"))?;
        transfer::send(session, parcel, UPLOADS, true).await?;
    }
    let count = request.arguments.len().to_string();
    let arguments = ["install", id, kind, &count]
        .into_iter()
        .chain(request.arguments.iter().chain(&paths).map(String::as_str));
    session
        .as_root(KERNEL, &arguments.collect::<Vec<_>>(), tell)
        .await
        .map(drop)
}

/// Has the guest's boot loader pass these from its next boot on.
pub async fn set_arguments(session: &GuestSession<'_>, arguments: &[String]) -> Result<()> {
    let arguments: Vec<_> = ["arguments"]
        .into_iter()
        .chain(arguments.iter().map(String::as_str))
        .collect();
    session
        .as_root(KERNEL, &arguments, |_, _| {})
        .await
        .map(drop)
}
