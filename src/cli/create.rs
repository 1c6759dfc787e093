use std::io::IsTerminal;
use std::path::PathBuf;

use jiff::tz::TimeZone;
use kube::ResourceExt;

use super::config::Config;
use super::keep_root::confirm_loss;
use super::manifest::Manifest;
use super::output::Output;
use super::request::{self, KernelArguments, SandboxFlags};
use super::target::Target;
use super::terminal::note;
use super::{between, clock, events, wait};
use crate::api::{Booking, Preset, PresetLease, PresetWorkspace, Size, Span, StartHours, Time};
use crate::client::Connection;
use crate::client::again::usable_keys;
use crate::client::create::Draft;
use crate::client::names::{self, short_user_name};
use crate::client::request::{Request, WorkspaceChoice, kept_root};
use crate::client::start;
use crate::error::{Error, Result};
use crate::model::wording::{self, root_disk_caveat};
use crate::model::{Sandbox, State};
use crate::policy::kept_root::check_suits;
use crate::text::listed;

/// A wait this long may well end when nobody is there to use the lease.
const LONG_WAIT: Span = Span::hours(2);

/// Lease a sandbox, wait until it is set up, and check it
///
/// Exits 1 if that check fails. The sandbox is then still yours, to look into or to delete.
#[derive(clap::Args)]
pub struct Args {
    /// Its name [default: a short form of your user name]
    #[arg(value_parser = names::name)]
    name: Option<String>,
    /// A Sandbox manifest, such as `--dry-run -o yaml` writes; flags win over it, and it is made as yours
    #[arg(long, short, value_name = "FILE")]
    file: Option<PathBuf>,
    #[command(flatten)]
    options: Options,
}

/// What `again` takes too.
#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    pub flags: SandboxFlags,
    /// Book ahead: 14:00, "tomorrow 9am", "mon 09:00" or RFC 3339, in your time zone
    #[arg(long, value_name = "TIME", value_parser = clock::future)]
    at: Option<Time>,
    /// In place of --for: the time to end at, such as 18:00, in your time zone
    #[arg(long, value_name = "TIME", value_parser = clock::end, conflicts_with = "duration")]
    until: Option<Time>,
    /// Start only within these hours, in your time zone: 08:00-18:00, or "mon-fri 08:00-18:00"
    #[arg(long, value_name = "HOURS", value_parser = between::hours)]
    between: Option<StartHours>,
    /// A kernel from the pool's catalogue, or an OCI image from `glovebox image push` [default: the image's own]
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    kernel: Option<String>,
    #[command(flatten)]
    kernel_arguments: KernelArguments,
    /// The disk at /workspace, with your home on it, which outlives the lease [default: the sandbox's name]
    #[arg(long, value_name = "NAME", value_parser = names::name)]
    workspace: Option<String>,
    /// The size to make it, or to grow it to [default: as it is, or the pool's]
    #[arg(long, value_name = "SIZE")]
    workspace_size: Option<Size>,
    /// Keep nothing after the lease
    #[arg(long, conflicts_with_all = ["workspace", "workspace_size", "keep_root", "fresh_root"])]
    no_workspace: bool,
    /// Keep the root disk with the workspace, so that the next lease boots it [default: if the workspace has one]
    #[arg(long)]
    keep_root: bool,
    /// Boot a root disk that ends with the lease, and leave a kept one alone
    #[arg(long, conflicts_with_all = ["keep_root", "fresh_root"])]
    pub no_keep_root: bool,
    /// Delete the kept root disk when this lease starts, and keep a new one; /workspace and your home stay
    #[arg(long)]
    pub fresh_root: bool,
    /// Do not ask before --fresh-root
    #[arg(long, short)]
    yes: bool,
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
    let options = &args.options;
    let config = Config::read()?;
    let manifest = args.file.as_deref().map(Manifest::read).transpose()?;
    // So that a mistake in a flag needs no cluster to be found.
    let mut request = options.over(config.request())?;
    let connection = target.connect().await?;
    let user = connection.user().await?;
    let named = args.name.or_else(|| manifest.as_ref()?.name_for(&user));
    let mut name = named.clone().unwrap_or_else(|| short_user_name(&user));
    // To ask when another could start, nobody should have to think of a name for it.
    if options.dry_run
        && named.is_none()
        && connection
            .get(&name)
            .await?
            .is_some_and(|taken| !taken.is_over())
    {
        name += "-next";
    }
    if let Some(manifest) = manifest {
        request = options.over(manifest.request_for(&user, config.request()))?;
        request.rest.ssh_keys = usable_keys(&connection, &name, &request.rest.ssh_keys).await?;
    }
    request.rest.owner = user;
    let key_files = config.key_files(&options.flags.ssh_keys);
    lease(&connection, &name, &request, &key_files, options).await
}

impl Options {
    /// `request`, with what these say in place of what it does.
    pub fn over(&self, request: Request) -> Result<Request> {
        let is_a_file = |text: &&String| request::is_kernel_path(text) && text.contains(['/', '.']);
        if let Some(path) = self.kernel.as_ref().filter(is_a_file) {
            return Err(
                Error::new("--kernel takes a catalogue name or an OCI image, not a file").hint(
                    format!(
                        "create the sandbox without it, then run `glovebox kernel boot {path}`"
                    ),
                ),
            );
        }
        let kernel = request::kernel(self.kernel.as_deref(), self.kernel_arguments.all());
        let mut request = self.flags.over(request, kernel)?;
        let keep_root = match (self.keep_root || self.fresh_root, self.no_keep_root) {
            (false, false) => None,
            (keep, _) => Some(keep),
        };
        let asked = Preset {
            workspace: PresetWorkspace {
                size: self.workspace_size,
                keep_root,
            },
            lease: PresetLease {
                start_between: self.between.clone(),
                ..PresetLease::default()
            },
            ..Preset::default()
        };
        let wants_a_workspace = self.workspace_size.is_some() || keep_root == Some(true);
        request.asked = asked.or(request.asked);
        request.rest.lease.not_before = self.at.or(request.rest.lease.not_before);
        if let Some(end) = self.until {
            let start = request.rest.lease.not_before.unwrap_or_else(Time::now);
            if end <= start {
                return Err(Error::new(format!(
                    "it would end at {}, before it starts at {}",
                    clock::at(end),
                    clock::at(start)
                ))
                .hint("give --until its day too, as in \"tomorrow 18:00\""));
            }
            // In whole minutes, since the length is shown and repeated.
            request.asked.lease.duration = Some(Span::minutes(((end - start).0 + 59) / 60));
        }
        request.workspace = match (&self.workspace, request.workspace) {
            (Some(name), _) => WorkspaceChoice::Named(name.clone()),
            _ if self.no_workspace => WorkspaceChoice::None,
            (None, WorkspaceChoice::None) if wants_a_workspace => WorkspaceChoice::Usual,
            (None, earlier) => earlier,
        };
        Ok(request)
    }
}

/// Where its kept root disk is not to be booted, its owner is asked whether that may go.
async fn draft(
    connection: &Connection,
    name: &str,
    request: &Request,
    key_files: &[PathBuf],
    options: &Options,
) -> Result<Draft> {
    let workspaces = connection.workspaces().await?;
    let mut spec = request.spec(connection, name, &workspaces)?;
    if let Some(root) = kept_root(&spec, &workspaces).filter(|_| spec.keeps_root()) {
        let misfit = check_suits(root, &spec).err();
        let may_ask = std::io::stdin().is_terminal() && !options.yes && !options.dry_run;
        if options.fresh_root || misfit.is_some() && may_ask {
            let workspace = spec.workspace.get_or_insert_default();
            if let Some(misfit) = misfit.filter(|_| !options.fresh_root) {
                note(misfit.to_string());
            }
            if !options.yes && !options.dry_run {
                confirm_loss(
                    &workspace.name,
                    root,
                    "Delete it when this lease starts, and keep a new one?",
                )?;
            }
            workspace.replace_root = Some(root.id.clone());
            // Fresh is not another system.
            spec.image.get_or_insert_with(|| root.image.as_asked_for());
            spec.disk.get_or_insert(root.size);
        }
    }
    Draft::new(connection, name, spec, key_files).await
}

/// `request.rest.owner` must be set.
pub async fn lease(
    connection: &Connection,
    name: &str,
    request: &Request,
    key_files: &[PathBuf],
    args: &Options,
) -> Result<()> {
    let draft = draft(connection, name, request, key_files, args).await?;
    let pool = connection
        .pools
        .iter()
        .find(|pool| pool.name_any() == draft.booking.pool);
    let keep = pool.and_then(|pool| pool.spec.storage.keep_workspace);
    let preview = draft.preview();
    args.until
        .map(|end| check_starts_on_time(&preview, end))
        .transpose()?;
    advise_on_time(&preview);
    advise_on_files(request, name, &draft, keep);
    if args.dry_run {
        return args.output.print(&preview, || {
            dry_run_line(&preview, draft.held_up_by.as_deref())
        });
    }
    let sandbox = draft.submit(connection).await?;
    if args.no_wait || sandbox.spec.lease.not_before.is_some() {
        let answer = start::until_answered(connection, &sandbox);
        let sandbox = wait::unless_interrupted(name, answer).await?;
        return wait::print(connection, &sandbox, &args.output);
    }
    wait::until_set_up(connection, &sandbox, &args.output).await
}

/// `--until` has one meaning only if the start is known.
fn check_starts_on_time(preview: &Sandbox, end: Time) -> Result<()> {
    let wanted = preview.spec.lease.not_before.unwrap_or_else(Time::now);
    let promised = preview.booking().map(|booking| booking.from);
    if promised.is_some_and(|start| start <= wanted) {
        note(format!(
            "{}: its time counts from when SSH answers, so it ends a little after {}",
            preview.name_any(),
            clock::at(end)
        ));
        return Ok(());
    }
    let in_place = format!(
        "--for {} takes the whole length whenever it starts",
        (end - wanted).rounded()
    );
    let next_step = match promised.filter(|&start| start < end) {
        Some(start) => {
            format!("add --at {start} for what is left then; or, in place of --until, {in_place}")
        }
        None => format!("in place of --until, {in_place}"),
    };
    let problem = format!(
        "it would have to wait, so --until could mean a shorter lease or a later end; {}",
        dry_run_line(preview, None)
    );
    Err(Error::new(problem).hint(next_step))
}

fn dry_run_line(preview: &Sandbox, held_up_by: Option<&str>) -> String {
    let name = preview.name_any();
    let (Some(Booking { node, from, .. }), State::Queued { wait, .. }) =
        (preview.booking(), preview.state())
    else {
        return events::line(preview);
    };
    match held_up_by {
        Some(why) => format!("{name}: would be granted now, on {node}, but could not start: {why}"),
        None if *from <= Time::now() => format!("{name}: would start now, on {node}"),
        None => format!(
            "{name}: would start {}, on {node}",
            wording::start(*from, wait, clock::at_and_in)
        ),
    }
}

fn advise_on_time(preview: &Sandbox) {
    let lease = &preview.spec.lease;
    let name = preview.name_any();
    if let Some(start) = lease.not_before {
        note(format!(
            "{name}: to start no sooner than {}",
            clock::with_zone(start)
        ));
    }
    if let Some(hours) = &lease.start_between {
        note(format!("{name}: to start only within {hours}"));
    }
    let now = Time::now();
    let is_unbound = lease.not_before.is_none() && lease.start_between.is_none();
    let Some(promised) = preview
        .booking()
        .map(|booking| booking.from)
        .filter(|&from| is_unbound && from > now)
    else {
        return;
    };
    // It starts as soon as there is room, which can be at any time from now on.
    if between::touches_the_night(now, promised, &TimeZone::system()) {
        note(
            "hint: it may start at night, and its time runs from then; --between 08:00-18:00 starts it only within those hours, and --at books a time that suits you",
        );
    } else if promised - now >= LONG_WAIT {
        note(
            "hint: it starts as soon as it can, and its time runs from then; --at books a time that suits you",
        );
    }
}

fn advise_on_files(request: &Request, name: &str, draft: &Draft, keep: Option<Span>) {
    let booking = &draft.booking;
    let kept = match keep {
        Some(time) => format!("for {time} after the lease"),
        None => "until you delete it".into(),
    };
    let rest = if draft.boots_kept_root {
        "it boots the root disk that is kept with that"
    } else if booking.keeps_root() {
        "so is its root disk"
    } else {
        "all else ends with the lease"
    };
    note(match &booking.workspace {
        Some(workspace) => format!(
            "{name}: /workspace and your home are on the workspace {} ({}), which is kept {kept}; {rest}",
            workspace.name,
            workspace.size.unwrap_or_default()
        ),
        None if request.workspace == WorkspaceChoice::None => {
            format!("{name}: it has no workspace, so none of its files outlives the lease")
        }
        None => format!(
            "warning: pool {} has no storage class, and so no workspaces: none of your files outlives the lease",
            booking.pool
        ),
    });
    if let Some(first) = draft.other_workspaces.first() {
        note(format!(
            "note: that workspace is new and empty; your files are on {}, which `--workspace {first}` would use instead, once no other sandbox has it",
            listed(&draft.other_workspaces)
        ));
    }
    if let Some(caveat) = root_disk_caveat(booking) {
        note(format!("note: {caveat}"));
    }
}
