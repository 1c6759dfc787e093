use std::path::PathBuf;

use kube::ResourceExt;
use kube::api::PostParams;

use super::cluster::{self, Connection};
use super::output::Output;
use super::request::{self, KernelArguments, SandboxFlags};
use super::target::Target;
use super::{clock, delete, status_text};
use crate::api::{
    Booking, GpuRequest, Phase, READY, Sandbox, SandboxPool, SandboxSpec, SandboxStatus, Size,
    Span, Time, Workspace, WorkspaceRequest,
};
use crate::error::{Error, Result};
use crate::host::process;
use crate::host::terminal::note;
use crate::image::Recipe;
use crate::k8s::deadline::with_timeout;
use crate::k8s::namespace_limits::{NamespaceLimits, Objection};
use crate::local::Plane;
use crate::model::{finding, nvlink};
use crate::policy::forecast::Forecast;
use crate::policy::{describe_gpus, terms};
use crate::runtime::qemu::{self, machine, reservation};
use crate::runtime::web::web_of;
use crate::runtime::{self, user_data};
use crate::session::{check, identities};
use crate::text::count;

/// A wait this long may well end when nobody is there to use the lease.
const LONG_WAIT: Span = Span::hours(2);

/// Lease a sandbox, wait until it is set up, and check it
///
/// Exits 1 if that check fails. The sandbox is then still yours, to look into or to delete.
#[derive(clap::Args)]
pub struct Args {
    /// Its name [default: a short form of your user name]
    #[arg(value_parser = cluster::name)]
    name: Option<String>,
    #[command(flatten)]
    flags: SandboxFlags,
    /// Book ahead: 14:00, "tomorrow 9am", "mon 09:00" or RFC 3339, in your time zone
    #[arg(long, value_name = "TIME", value_parser = clock::future)]
    at: Option<Time>,
    /// A kernel from the pool's catalogue, or an OCI image from `glovebox image push` [default: the image's own]
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    kernel: Option<String>,
    #[command(flatten)]
    kernel_arguments: KernelArguments,
    /// The disk at /workspace, with your home on it, which outlives the lease [default: the sandbox's name]
    #[arg(long, value_name = "NAME", value_parser = cluster::name)]
    workspace: Option<String>,
    /// The size to make it, or to grow it to [default: as it is, or the pool's]
    #[arg(long, value_name = "SIZE")]
    workspace_size: Option<Size>,
    /// Keep nothing after the lease
    #[arg(long, conflicts_with_all = ["workspace", "workspace_size"])]
    no_workspace: bool,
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
    if let Some(path) = args
        .kernel
        .as_ref()
        .filter(|text| request::is_kernel_path(text) && text.contains(['/', '.']))
    {
        return Err(
            Error::new("--kernel takes a catalogue name or an OCI image, not a file").hint(
                format!("create the sandbox without it, then run `glovebox kernel boot {path}`"),
            ),
        );
    }
    let mut spec = args.flags.spec()?;
    spec.kernel = request::kernel(args.kernel.as_deref(), args.kernel_arguments.all());
    spec.lease.not_before = args.at;
    let connection = Connection::connect(target).await?;
    spec.owner = connection.user().await?;
    let mut name = args
        .name
        .clone()
        .unwrap_or_else(|| status_text::short_user_name(&spec.owner));
    // To ask when another could start, nobody should have to think of a name for it.
    if args.dry_run
        && args.name.is_none()
        && connection
            .get(&name)
            .await?
            .is_some_and(|taken| !taken.is_over())
    {
        name += "-next";
    }
    let pool = terms::choose_pool(&spec, &connection.namespace, &connection.pools)?;
    spec.workspace = workspace(&args, &name, pool);

    let draft = Draft::new(&connection, &name, spec, &args.flags.ssh_keys).await?;
    advise(&args, &draft, pool);
    if args.dry_run {
        let sandbox = Sandbox {
            status: Some(draft.forecast),
            ..draft.sandbox
        };
        return args.output.print(&sandbox, || {
            dry_run_line(&sandbox, draft.held_up_by.as_deref(), Time::now())
        });
    }
    let sandbox = draft.submit(&connection).await?;
    let start = async {
        if args.no_wait || args.at.is_some() {
            booked(&connection, sandbox)
                .await
                .map(|sandbox| (sandbox, Ok(())))
        } else {
            set_up(&connection, sandbox).await
        }
    };
    let (sandbox, checked) = tokio::select! {
        biased;
        _ = tokio::signal::ctrl_c() => {
            return Err(Error::new(format!("stopped waiting, but {name} goes ahead"))
                .hint(format!("`glovebox show {name}` says how far it is, and `glovebox delete {name}` withdraws it")));
        }
        started = start => started?,
    };
    let kept = sandbox
        .spec
        .workspace
        .as_ref()
        .filter(|_| sandbox.phase() == Some(Phase::Running));
    let kept = kept.map(|_| match pool.spec.storage.keep_workspace {
        Some(time) => format!("; /workspace is kept for {time} after that"),
        None => "; /workspace is kept after that".into(),
    });
    args.output.print(&sandbox, || {
        status_text::line(&sandbox) + &kept.unwrap_or_default()
    })?;
    checked
}

/// Where the pool can make none, one that was not asked for is left out.
fn workspace(args: &Args, name: &str, pool: &SandboxPool) -> Option<WorkspaceRequest> {
    let is_asked_for = args.workspace.is_some() || args.workspace_size.is_some();
    let by_default =
        !args.no_workspace && pool.status.as_ref().is_some_and(|status| status.workspaces);
    (is_asked_for || by_default).then(|| WorkspaceRequest {
        name: args.workspace.clone().unwrap_or(name.into()),
        size: args.workspace_size,
    })
}

/// A request that can run, and has not been sent.
pub struct Draft {
    sandbox: Sandbox,
    booking: Booking,
    forecast: SandboxStatus,
    ended_record: Option<Sandbox>,
    key_files: Vec<PathBuf>,
    /// A quota that others have used up, where its turn is now.
    held_up_by: Option<String>,
}

impl Draft {
    /// A `spec` without keys gets those in `key_files`, or else the user's usual ones.
    pub async fn new(
        connection: &Connection,
        name: &str,
        spec: SandboxSpec,
        key_files: &[PathBuf],
    ) -> Result<Self> {
        let keys = async {
            match spec.ssh_keys.is_empty() {
                true => identities::public_keys(&connection.endpoint.dirs, name, key_files).await,
                false => Ok(spec.ssh_keys.clone()),
            }
        };
        let (ssh_keys, others, workspaces) =
            tokio::try_join!(keys, connection.sandboxes(), connection.workspaces())?;
        let mut sandbox = Sandbox::new(name, SandboxSpec { ssh_keys, ..spec });
        sandbox.metadata.namespace = Some(connection.namespace.clone());
        let taken = others.iter().find(|other| other.name_any() == name);
        let ended_record = taken
            .map(|taken| replaceable(taken, &sandbox))
            .transpose()?
            .cloned();

        let now = Time::now();
        let terms = terms::resolve(
            &sandbox.spec,
            &connection.namespace,
            &connection.pools,
            &workspaces,
            now,
        )?;
        sandbox.spec.gpus.get_or_insert(GpuRequest {
            count: terms.booking.gpus,
            model: None,
        });
        check_schema(connection, &sandbox).await?;
        let forecast =
            Forecast::new(terms.pool, &connection.namespace, &others, now).status(&terms);
        let booking = forecast.booking.clone().unwrap_or(terms.booking);
        let held_up_by = match objection(connection, terms.pool, &booking, &workspaces).await? {
            Some(Objection::Never(why)) => {
                return Err(Error::new(format!(
                    "the namespace {} would refuse it: {why}",
                    connection.namespace
                ))
                .hint("ask for less, or ask an administrator to change that object"));
            }
            Some(Objection::NotNow(why)) if booking.from <= now => Some(why),
            _ => None,
        };
        note(format!(
            "{name}: {} on {}, namespace {}",
            summary(&booking),
            connection.endpoint.description,
            connection.namespace
        ));
        if nvlink::is_off(&booking) {
            note(
                "note: NVLink is off, since these GPUs come without their board's switches; they talk over PCIe",
            );
        }
        let installs = !sandbox.spec.tools.is_empty()
            || booking
                .driver
                .iter()
                .any(|driver| driver.to_install().is_some());
        if installs
            && connection.endpoint.is_local
            && Plane::new(&connection.endpoint.dirs).is_offline()
        {
            note(
                "warning: guests are offline, so only a driver and tools that are baked in will be there; `glovebox local up --online` undoes that",
            );
        }
        Ok(Self {
            sandbox,
            booking,
            forecast,
            ended_record,
            key_files: key_files.to_vec(),
            held_up_by,
        })
    }

    pub async fn submit(mut self, connection: &Connection) -> Result<Sandbox> {
        let dirs = &connection.endpoint.dirs;
        if connection.endpoint.is_local && runtime::boots_from_this_machine(self.booking.runtime) {
            prepare_images(connection, &mut self.sandbox, &self.booking).await?;
        }
        if self.sandbox.spec.ssh_keys.is_empty() {
            self.sandbox.spec.ssh_keys = identities::generate(dirs).await?;
        }
        identities::remember(dirs, &self.key_files).await?;
        if let Some(record) = &self.ended_record {
            delete::delete(connection, record, true).await?;
        }
        if !self.sandbox.spec.user_data.is_empty() {
            let id = process::unique_id();
            let stored = user_data::store(&connection.endpoint.client, &self.sandbox, &id);
            self.sandbox.spec.user_data_secret = Some(
                with_timeout(format!("cannot create {}", self.sandbox.name_any()), stored).await?,
            );
            self.sandbox.spec.user_data.clear();
        }
        with_timeout(
            format!("cannot create {}", self.sandbox.name_any()),
            connection
                .api()
                .create(&PostParams::default(), &self.sandbox),
        )
        .await
    }
}

async fn objection(
    connection: &Connection,
    pool: &SandboxPool,
    booking: &Booking,
    workspaces: &[Workspace],
) -> Result<Option<Objection>> {
    // A request that no node can take just now has no size yet.
    if booking.node.is_empty() {
        return Ok(None);
    }
    let reading = NamespaceLimits::read(&connection.endpoint.client, &connection.namespace);
    let limits = with_timeout("cannot read the namespace's quotas", reading).await?;
    let is_new = |wanted: &&WorkspaceRequest| {
        workspaces
            .iter()
            .all(|found| found.name_any() != wanted.name)
    };
    let new_workspace = booking
        .workspace
        .as_ref()
        .filter(is_new)
        .and_then(|wanted| wanted.size);
    Ok(runtime::objection(&limits, pool, booking, new_workspace))
}

/// So that a request past a limit is refused before an image is fetched or an ended record deleted.
async fn check_schema(connection: &Connection, sandbox: &Sandbox) -> Result<()> {
    let trial = PostParams {
        dry_run: true,
        ..PostParams::default()
    };
    // The API server's audit log may keep even a trial.
    let mut without_secrets = sandbox.clone();
    without_secrets.spec.user_data.clear();
    let try_it = async {
        match connection.api().create(&trial, &without_secrets).await {
            Err(kube::Error::Api(status)) if status.code != 422 => Ok(()),
            tried => tried.map(drop),
        }
    };
    with_timeout(format!("cannot create {}", sandbox.name_any()), try_it).await
}

/// A name can be used again once the caller's own lease of it has ended.
fn replaceable<'a>(taken: &'a Sandbox, new: &Sandbox) -> Result<&'a Sandbox> {
    let name = taken.name_any();
    if taken.spec.owner != new.spec.owner {
        Err(
            Error::new(format!("the name {name} is taken by {}", taken.spec.owner))
                .hint("give another: `glovebox create NAME`"),
        )
    } else if taken.is_over() && taken.is_tracked() && !taken.is_deleted() {
        Err(Error::new(format!(
            "the record of {name} belongs to a tool that keeps applying it, such as Argo CD or Flux"
        ))
        .hint("remove it there, or give another name: `glovebox create NAME`"))
    } else if taken.is_over() || taken.is_deleted() {
        Ok(taken)
    } else {
        Err(Error::new(format!(
            "you already have {name}, which is {}",
            status_text::headline(taken)
        ))
        .hint(format!(
            "enter it with `glovebox ssh {name}`, or give another name: `glovebox create NAME`"
        )))
    }
}

fn summary(booking: &Booking) -> String {
    let mut parts = vec![describe_gpus(booking.gpus, &booking.model)];
    if booking.cpus > 0 {
        parts.extend([count(booking.cpus, "CPU"), booking.memory.to_string()]);
    }
    format!(
        "{}, {}, for {}",
        parts.join(", "),
        booking.image,
        booking.duration
    )
}

fn dry_run_line(sandbox: &Sandbox, held_up_by: Option<&str>, now: Time) -> String {
    match sandbox.booking() {
        Some(booking) if let Some(why) = held_up_by => {
            format!(
                "{}: would be granted now, on {}, but could not start: {why}",
                sandbox.name_any(),
                booking.node
            )
        }
        Some(booking) if booking.from <= now => {
            format!(
                "{}: would start now, on {}",
                sandbox.name_any(),
                booking.node
            )
        }
        Some(booking) => format!(
            "{}: would start by {}, on {}",
            sandbox.name_any(),
            clock::at_and_in(booking.from),
            booking.node
        ),
        None => status_text::line(sandbox),
    }
}

fn advise(
    args: &Args,
    Draft {
        sandbox,
        booking,
        forecast,
        ..
    }: &Draft,
    pool: &SandboxPool,
) {
    let name = sandbox.name_any();
    match args.at {
        Some(start) => note(format!(
            "{name}: to start no sooner than {}",
            clock::with_zone(start)
        )),
        None if forecast
            .promised_start
            .is_some_and(|start| start - Time::now() >= LONG_WAIT) =>
        {
            note(
                "hint: it starts as soon as it can, day or night, and its time runs from then; --at books a time that suits you",
            );
        }
        None => {}
    }
    note(match &booking.workspace {
        Some(WorkspaceRequest {
            name: workspace,
            size,
        }) => format!(
            "{name}: /workspace and your home are on the workspace {workspace} ({}), which is kept {}; all else ends with the lease",
            size.unwrap_or_default(),
            pool.spec
                .storage
                .keep_workspace
                .map_or("until you delete it".into(), |time| format!(
                    "for {time} after the lease"
                ))
        ),
        None if args.no_workspace => {
            format!("{name}: it has no workspace, so none of its files outlives the lease")
        }
        None => format!(
            "warning: pool {} has no storage class, and so no workspaces: none of your files outlives the lease",
            pool.name_any()
        ),
    });
    runtime::root_disk_caveat(booking).inspect(|caveat| note(format!("note: {caveat}")));
}

/// Here rather than in the controller, where there is neither a progress bar nor sudo.
async fn prepare_images(
    connection: &Connection,
    sandbox: &mut Sandbox,
    booking: &Booking,
) -> Result<()> {
    let dirs = &connection.endpoint.dirs;
    let pool = connection
        .pools
        .iter()
        .find(|pool| pool.name_any() == booking.pool);
    let web = with_timeout(
        "cannot read the pool's proxy settings",
        web_of(&connection.endpoint.client, pool),
    )
    .await?;
    if let Some(recipe) = Recipe::of(&booking.image) {
        recipe.build(dirs, &web, "").await?;
    }
    let kernel = pool.and_then(|pool| runtime::external_kernel(&sandbox.spec, &pool.spec).ok()?);
    let kernel = kernel.as_ref().map(|kernel| kernel.reference.as_str());
    let files = qemu::prefetch(dirs, &web, Some(&booking.image), kernel).await?;
    reservation::make(dirs, sandbox, &files, kernel)?;
    if files.image.is_some_and(|image| image.direct_boot.is_none()) {
        machine::firmware()?;
        if let Some(why) = machine::without_kvm() {
            note(format!(
                "note: {why}, so this image takes minutes to boot; `--image mini` takes seconds"
            ));
        }
    }
    Ok(())
}

async fn booked(connection: &Connection, sandbox: Sandbox) -> Result<Sandbox> {
    let name = sandbox.name_any();
    let mut watched = connection.watch(&sandbox);
    let answered = watched.wait_for(|sandbox| {
        sandbox
            .as_ref()
            .is_none_or(|sandbox| sandbox.phase().is_some())
    });
    tokio::time::timeout(std::time::Duration::from_secs(5), answered)
        .await
        .map(drop)
        .ok();
    let latest = watched
        .borrow()
        .clone()
        .ok_or_else(|| status_text::deleted(&name))?;
    if latest.phase() >= Some(Phase::Ending) {
        Err(status_text::over(&latest))
    } else {
        Ok(latest)
    }
}

/// Waits until SSH answers and set-up has ended. The inner result is the check's.
pub async fn set_up(connection: &Connection, sandbox: Sandbox) -> Result<(Sandbox, Result<()>)> {
    let name = sandbox.name_any();
    let running = status_text::wait_until_running(connection.watch(&sandbox), &name).await?;
    if !running.is(READY) {
        return Err(
            Error::caused(status_text::line(&running), NeverBooted).hint(format!(
                "`glovebox logs {name}` shows its boot; `glovebox delete {name}` gives it back"
            )),
        );
    }
    let session = connection.enter(&running).await?;
    let checking =
        async { Ok(check::run(&session, terms::pool_of(&running, &connection.pools), true).await) };
    let checked = match status_text::unless_it_ends(&session, checking).await? {
        Ok(findings) => {
            note(finding::render(&findings));
            super::check::verdict(&name, &findings)
        }
        Err(error) if session.has_panicked() => Err(error),
        // The key may be somebody else's, or need a passphrase.
        Err(error) => {
            note(format!(
                "warning: set-up could not be followed from here ({}); `glovebox check {name}` says how it went",
                error.explain().lines().last().unwrap_or_default()
            ));
            Ok(())
        }
    };
    drop(session);
    Ok((running, checked))
}

#[derive(Debug, thiserror::Error)]
#[error("")]
pub struct NeverBooted;
