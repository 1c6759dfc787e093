use jiff::tz::TimeZone;
use kube::ResourceExt;

use super::output::Output;
use super::request::{self, KernelArguments, SandboxFlags};
use super::target::Target;
use super::terminal::note;
use super::{between, clock, events};
use crate::api::{Booking, Phase, SandboxPool, Size, Span, StartHours, Time, WorkspaceRequest};
use crate::client::create::Draft;
use crate::client::names::{self, short_user_name};
use crate::client::start::{self, Started};
use crate::error::{Error, Result};
use crate::model::wording::{self, root_disk_caveat};
use crate::model::{Sandbox, State, finding};
use crate::policy::terms;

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
    #[command(flatten)]
    flags: SandboxFlags,
    /// Book ahead: 14:00, "tomorrow 9am", "mon 09:00" or RFC 3339, in your time zone
    #[arg(long, value_name = "TIME", value_parser = clock::future)]
    at: Option<Time>,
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
    spec.lease.start_between = args.between.clone();
    let connection = target.connect().await?;
    spec.owner = connection.user().await?;
    let mut name = args
        .name
        .clone()
        .unwrap_or_else(|| short_user_name(&spec.owner));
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
    let preview = draft.preview();
    advise_on_time(&args, &preview);
    advise_on_files(&args, &name, &draft.booking, pool);
    if args.dry_run {
        return args.output.print(&preview, || {
            dry_run_line(&preview, draft.held_up_by.as_deref())
        });
    }
    let sandbox = draft.submit(&connection).await?;
    let start = async {
        if args.no_wait || args.at.is_some() {
            let sandbox = start::until_answered(&connection, &sandbox).await?;
            Ok(Started {
                sandbox,
                findings: Vec::new(),
            })
        } else {
            start::until_set_up(&connection, &sandbox).await
        }
    };
    let Started { sandbox, findings } = tokio::select! {
        biased;
        _ = tokio::signal::ctrl_c() => {
            return Err(Error::new(format!("stopped waiting, but {name} goes ahead"))
                .hint(format!("`glovebox show {name}` says how far it is, and `glovebox delete {name}` withdraws it")));
        }
        started = start => started?,
    };
    let kept = match pool.spec.storage.keep_workspace {
        _ if sandbox.spec.workspace.is_none() || sandbox.phase() != Some(Phase::Running) => {
            String::new()
        }
        Some(time) => format!("; /workspace is kept for {time} after that"),
        None => "; /workspace is kept after that".into(),
    };
    args.output
        .print(&sandbox, || events::line(&sandbox) + &kept)?;
    finding::verdict(&name, &findings)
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

fn advise_on_time(args: &Args, preview: &Sandbox) {
    let name = preview.name_any();
    if let Some(start) = args.at {
        note(format!(
            "{name}: to start no sooner than {}",
            clock::with_zone(start)
        ));
    }
    if let Some(hours) = &args.between {
        note(format!("{name}: to start only within {hours}"));
    }
    let now = Time::now();
    let is_unbound = args.at.is_none() && args.between.is_none();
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

fn advise_on_files(args: &Args, name: &str, booking: &Booking, pool: &SandboxPool) {
    let kept = match pool.spec.storage.keep_workspace {
        Some(time) => format!("for {time} after the lease"),
        None => "until you delete it".into(),
    };
    note(match &booking.workspace {
        Some(workspace) => format!(
            "{name}: /workspace and your home are on the workspace {} ({}), which is kept {kept}; all else ends with the lease",
            workspace.name,
            workspace.size.unwrap_or_default()
        ),
        None if args.no_workspace => {
            format!("{name}: it has no workspace, so none of its files outlives the lease")
        }
        None => format!(
            "warning: pool {} has no storage class, and so no workspaces: none of your files outlives the lease",
            pool.name_any()
        ),
    });
    if let Some(caveat) = root_disk_caveat(booking) {
        note(format!("note: {caveat}"));
    }
}
