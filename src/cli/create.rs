use std::path::{Path, PathBuf};

use kube::ResourceExt;
use kube::api::PostParams;

use super::cluster::{self, Cluster, ask};
use super::output::Output;
use super::target::Target;
use super::{clock, delete, story};
use crate::api::{
    Booking, GpuRequest, Image, LeaseRequest, Phase, READY, Sandbox, SandboxSpec, SandboxStatus, Size, Span,
    Time,
};
use crate::error::{Error, Result};
use crate::host::terminal::note;
use crate::image::{self, Recipe};
use crate::lease::forecast::Forecast;
use crate::lease::{describe_gpus, terms};
use crate::runtime::{self, qemu::machine};
use crate::session::identities;
use crate::text::count;

/// A wait this long may well end when nobody is there to use the lease.
const LONG_WAIT: Span = Span::hours(2);

/// Lease a sandbox, and wait until SSH answers
#[derive(clap::Args)]
pub struct Args {
    /// Its name [default: a short form of your user name]
    #[arg(value_parser = cluster::name)]
    name: Option<String>,
    /// How many GPUs [default: 1, or 0 where the pool has none]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(..=64))]
    gpus: Option<u32>,
    /// The GPU model: words of its name (h100), a PCI id or a resource name [default: any]
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    model: Option<String>,
    /// How long, counted from when SSH first answers, such as 90m, 4h or 2d [default: the pool's]
    #[arg(long = "for", value_name = "DURATION")]
    duration: Option<Span>,
    /// Book ahead: 14:00, "tomorrow 9am", "mon 09:00" or RFC 3339, in your time zone
    #[arg(long, value_name = "TIME", value_parser = clock::future)]
    at: Option<Time>,
    /// Virtual CPUs [default: the pool's, for each GPU]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=4096))]
    cpus: Option<u32>,
    /// Memory, such as 64Gi; G and GB mean Gi [default: the pool's, for each GPU]
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,
    /// The size of the root disk [default: the pool's]
    #[arg(long, value_name = "SIZE")]
    disk: Option<Size>,
    /// A name from `glovebox image list`, an OCI image, or a cloud image's URL or path [default: the pool's]
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    image: Option<String>,
    /// A file of public keys; may be repeated [default: your SSH agent's and those in ~/.ssh]
    #[arg(long = "ssh-key", value_name = "FILE")]
    ssh_keys: Vec<PathBuf>,
    /// The pool, where several could serve
    #[arg(long, value_name = "NAME")]
    pool: Option<String>,
    /// Return without waiting for it to start
    #[arg(long)]
    no_wait: bool,
    /// Say when it would start, and create nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args, target: &Target) -> Result<()> {
    let cluster = Cluster::connect(target).await?;
    let dirs = &cluster.endpoint.dirs;
    let (owner, others) = tokio::try_join!(cluster.user(), cluster.sandboxes())?;
    let name = args.name.clone().unwrap_or_else(|| story::short_user_name(&owner));
    let mut sandbox =
        Sandbox::new(&name, spec(&args, owner, identities::public_keys(dirs, &args.ssh_keys).await?)?);
    sandbox.metadata.namespace = Some(cluster.namespace.clone());
    let ended_record = others
        .iter()
        .find(|other| other.name_any() == name)
        .map(|taken| replaceable(taken, &sandbox))
        .transpose()?;

    let now = Time::now();
    let terms = terms::resolve(&sandbox.spec, &cluster.namespace, &cluster.pools, now)?;
    sandbox.spec.gpus.get_or_insert(GpuRequest { count: terms.booking.gpus, model: None });
    let forecast = Forecast::new(terms.pool, &cluster.namespace, &others, now).status(&terms);
    let booking = forecast.booking.as_ref().unwrap_or(&terms.booking);
    note(format!(
        "{name}: {} on {}, namespace {}",
        summary(booking),
        cluster.endpoint.description,
        cluster.namespace
    ));
    advise(&args, &name, booking, &forecast, now);
    if args.dry_run {
        sandbox.status = Some(forecast);
        return args.output.print(&sandbox, || dry_run_line(&sandbox, now));
    }

    if runtime::boots_from_this_machine(booking.runtime) {
        prepare_image(&cluster, &booking.image).await?;
    }
    if sandbox.spec.ssh_keys.is_empty() {
        sandbox.spec.ssh_keys = identities::generate(dirs).await?;
    }
    identities::remember(dirs, &args.ssh_keys).await?;
    if let Some(record) = ended_record {
        delete::delete(&cluster, record, true).await?;
    }
    let sandbox =
        ask(format!("cannot create {name}"), cluster.api().create(&PostParams::default(), &sandbox)).await?;
    let sandbox = tokio::select! {
        sandbox = wait(&cluster, sandbox, args.no_wait || args.at.is_some()) => sandbox?,
        _ = tokio::signal::ctrl_c() => {
            return Err(Error::new(format!("stopped waiting, but {name} goes ahead"))
                .hint(format!("`glovebox show {name}` says how far it is, and `glovebox delete {name}` withdraws it")));
        }
    };
    args.output.print(&sandbox, || story::line(&sandbox))
}

fn spec(args: &Args, owner: String, ssh_keys: Vec<String>) -> Result<SandboxSpec> {
    if args.gpus == Some(0) && args.model.is_some() {
        return Err(Error::new("--model asks for GPUs, and --gpus 0 for none").hint("leave one of them out"));
    }
    let count = args.gpus.or(args.model.as_ref().map(|_| 1));
    Ok(SandboxSpec {
        owner,
        ssh_keys,
        collaborators: Vec::new(),
        pool: args.pool.clone(),
        gpus: count.map(|count| GpuRequest { count, model: args.model.clone() }),
        cpus: args.cpus,
        memory: args.memory,
        disk: args.disk,
        image: args.image.as_deref().map(image_source).transpose()?,
        lease: LeaseRequest { duration: args.duration, not_before: args.at },
    })
}

fn image_source(text: &str) -> Result<Image> {
    let path = Path::new(text);
    let looks_like_a_file = text.starts_with(['/', '.', '~'])
        || path
            .extension()
            .is_some_and(|ending| ["qcow2", "img", "raw"].iter().any(|known| ending == *known))
        || text.contains('/') && path.is_file();
    let mut image = Image::default();
    match text.split_once("://") {
        Some(("docker" | "oci", reference)) => image.reference = Some(reference.into()),
        Some(("http" | "https" | "file", _)) => image.url = Some(text.into()),
        Some((scheme, _)) => {
            return Err(
                Error::new(format!("cannot fetch an image over {scheme}")).hint("give an http or https URL")
            );
        }
        None if looks_like_a_file => image.url = Some(image::file_url(path)?),
        None if text.contains(['/', ':']) => image.reference = Some(text.into()),
        None => image.name = Some(text.into()),
    }
    Ok(image)
}

/// A name can be used again once the caller's own lease of it has ended.
fn replaceable<'a>(taken: &'a Sandbox, new: &Sandbox) -> Result<&'a Sandbox> {
    let name = taken.name_any();
    if taken.spec.owner != new.spec.owner {
        Err(Error::new(format!("the name {name} is taken by {}", taken.spec.owner))
            .hint("give another: `glovebox create NAME`"))
    } else if taken.is_over() || taken.is_deleted() {
        Ok(taken)
    } else {
        Err(Error::new(format!("you already have {name}, which is {}", story::headline(taken))).hint(
            format!("enter it with `glovebox ssh {name}`, or give another name: `glovebox create NAME`"),
        ))
    }
}

fn summary(booking: &Booking) -> String {
    let mut parts = vec![describe_gpus(booking.gpus, &booking.model)];
    if booking.cpus > 0 {
        parts.extend([count(booking.cpus, "CPU"), booking.memory.to_string()]);
    }
    format!("{}, {}, for {}", parts.join(", "), booking.image, booking.duration)
}

fn advise(args: &Args, name: &str, booking: &Booking, forecast: &SandboxStatus, now: Time) {
    match args.at {
        Some(start) => note(format!("{name}: to start no sooner than {}", clock::with_zone(start))),
        None if forecast.promised_start.is_some_and(|start| start - now >= LONG_WAIT) => {
            note(
                "hint: it starts as soon as it can, day or night, and its time runs from then; --at books a time that suits you",
            );
        }
        None => {}
    }
    if !booking.persistent_root {
        note(
            "note: this pool has no CDI volumes, so the root disk has the image's size, and a poweroff or crash loses its files; a reboot keeps them",
        );
    }
}

fn dry_run_line(sandbox: &Sandbox, now: Time) -> String {
    match sandbox.booking() {
        Some(booking) if booking.from <= now => {
            format!("{}: would start now, on {}", sandbox.name_any(), booking.node)
        }
        Some(booking) => format!(
            "{}: would start by {}, on {}",
            sandbox.name_any(),
            clock::at_and_in(booking.from),
            booking.node
        ),
        None => story::line(sandbox),
    }
}

/// Here rather than in the controller, where there is neither a progress bar nor sudo.
async fn prepare_image(cluster: &Cluster, wanted: &Image) -> Result<()> {
    let dirs = &cluster.endpoint.dirs;
    if let Some(recipe) = Recipe::of(wanted) {
        recipe.build(dirs).await?;
    }
    if image::get(dirs, wanted).await?.direct_boot.is_none() {
        machine::firmware()?;
        if let Some(why) = machine::without_kvm() {
            note(format!("note: {why}, so this image takes minutes to boot; `--image mini` takes seconds"));
        }
    }
    Ok(())
}

async fn wait(cluster: &Cluster, sandbox: Sandbox, only_for_booking: bool) -> Result<Sandbox> {
    let (name, mut watched) = (sandbox.name_any(), cluster.watch(&sandbox));
    if only_for_booking {
        let answered =
            watched.wait_for(|sandbox| sandbox.as_ref().is_none_or(|sandbox| sandbox.phase().is_some()));
        tokio::time::timeout(std::time::Duration::from_secs(5), answered).await.map(drop).ok();
        let latest = watched.borrow().clone().ok_or_else(|| story::deleted(&name))?;
        return if latest.phase() >= Some(Phase::Ending) { Err(story::over(&latest)) } else { Ok(latest) };
    }
    let running = story::wait_until_running(watched, &name).await?;
    if !running.is(READY) {
        return Err(Error::new(story::line(&running))
            .hint(format!("`glovebox logs {name}` shows its boot; `glovebox delete {name}` gives it back")));
    }
    Ok(running)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_user_gets_a_usable_name() {
        for (user, name) in [
            ("alice@example.com", "alice"),
            ("oidc:Bob.Smith@example.com", "bob-smith"),
            ("https://issuer.example#carol", "carol"),
            ("system:serviceaccount:ci:runner", "runner"),
        ] {
            assert_eq!(story::short_user_name(user), name);
        }
        assert!(story::short_user_name("用户@example.com").starts_with("box-"));
    }

    #[test]
    fn an_images_kind_is_told_from_its_form() {
        assert!(image_source("ubuntu-24.04").unwrap().name.is_some());
        assert!(image_source("registry.example/guests/ubuntu:24.04").unwrap().reference.is_some());
        assert!(image_source("https://example.com/noble.img").unwrap().url.is_some());
        assert!(image_source("absent.qcow2").unwrap_err().explain().starts_with("cannot open absent.qcow2"));
    }
}
