use serde_json::json;

use super::output::{Output, table};
use super::terminal::{note, print_line, reporter};
use crate::api::SandboxPool;
use crate::error::{Error, Result};
use crate::host::dirs::Dirs;
use crate::local::{Part, Plane, supervisor};
use crate::model::wording::describe_gpus;
use crate::runtime::qemu::{Guest, firewall, machine};
use crate::text::{count, listed};

/// Run glovebox on this machine, with QEMU and no cluster
#[derive(clap::Subcommand)]
pub enum Command {
    /// Start a private etcd, kube-apiserver and controller, or whichever of them is not running
    Up {
        /// Cut guests off from every network, and from the ports that --host-port opens. It holds until --online
        #[arg(long)]
        offline: bool,
        /// Undo an earlier --offline
        #[arg(long, conflicts_with = "offline")]
        online: bool,
        #[command(flatten)]
        output: Output,
    },
    /// Say what is running; exit 1 unless all of it is
    Status {
        #[command(flatten)]
        output: Output,
    },
    /// Stop the plane and power its guests off. Leases and disks are kept, and the leases' time runs on
    Down {
        #[command(flatten)]
        output: Output,
    },
    /// Print the path of the plane's kubeconfig, for `export KUBECONFIG=$(glovebox local kubeconfig)`
    Kubeconfig,
    /// Move a device's whole IOMMU group to vfio-pci, unless it is in use or drives a screen. This takes root
    Bind(super::bind::Args),
    /// Give a device's whole IOMMU group back to its usual drivers, unless it is in use. This takes root
    Unbind(super::bind::Args),
    #[command(hide = true)]
    Supervise,
    #[command(hide = true)]
    Firewall { guest: std::path::PathBuf },
}

pub async fn run(command: Command) -> Result<()> {
    let dirs = Dirs::from_env()?;
    let plane = Plane::new(&dirs);
    match command {
        Command::Up {
            offline,
            online,
            output,
        } => {
            up(
                &plane,
                &dirs,
                (offline || online).then_some(offline),
                &output,
            )
            .await
        }
        Command::Status { output } => status(&plane, &dirs, &output),
        Command::Down { output } => {
            let guests = plane.down(&reporter()).await?;
            if guests > 0 {
                note(format!(
                    "powered off {}; after `glovebox local up`, `glovebox restart --local NAME` starts one again",
                    count(guests as u64, "guest")
                ));
            }
            output.print(&json!({"guestsPoweredOff": guests}), || {
                "the plane is down".into()
            })
        }
        Command::Kubeconfig if plane.kubeconfig().exists() => {
            print_line(plane.kubeconfig().to_string_lossy());
            Ok(())
        }
        Command::Kubeconfig => {
            Err(Error::new("this machine has no plane yet").hint("run `glovebox local up`"))
        }
        Command::Bind(args) => super::bind::run(args, &dirs, true).await,
        Command::Unbind(args) => super::bind::run(args, &dirs, false).await,
        Command::Firewall { guest } => firewall::run(&Guest::at(&dirs, guest)).await,
        Command::Supervise => {
            super::logging::Logging::default().start();
            supervisor::run(&plane).await
        }
    }
}

fn running_guests(dirs: &Dirs) -> usize {
    Guest::all(dirs)
        .iter()
        .filter(|guest| matches!(guest.process(), Ok(Some(_))))
        .count()
}

async fn up(plane: &Plane, dirs: &Dirs, offline: Option<bool>, output: &Output) -> Result<()> {
    if let Some(offline) = offline.filter(|&offline| offline != plane.is_offline()) {
        plane.set_offline(offline)?;
        if running_guests(dirs) > 0 {
            note(
                "note: a guest that is running keeps the network that it has until `glovebox restart --local NAME`",
            );
        }
    }
    let pool = plane.up(&reporter()).await?;
    if let Some(why) = machine::without_kvm() {
        note(format!(
            "note: {why}, so guests are emulated and slow; `--image mini` boots in seconds"
        ));
    }
    if plane.is_offline() {
        note("note: guests are offline; `glovebox local up --online` undoes that");
    }
    for fault in pool.status.iter().flat_map(|status| &status.notes) {
        note(format!("warning: {fault}"));
    }
    output.print(&pool, || format!("the plane is up, with {}", gpus(&pool)))?;
    note("hint: `glovebox create --local` leases a sandbox");
    Ok(())
}

fn gpus(pool: &SandboxPool) -> String {
    let models = pool.status.iter().flat_map(|status| &status.models);
    let found = listed(models.map(|model| describe_gpus(model.total, &model.model)));
    if found.is_empty() {
        "no GPUs: none is bound to vfio-pci, so sandboxes come without".into()
    } else {
        found
    }
}

fn status(plane: &Plane, dirs: &Dirs, output: &Output) -> Result<()> {
    let parts: Vec<_> = Part::ALL
        .iter()
        .map(|&part| Ok((part, plane.process(part)?.map(|process| process.pid))))
        .collect::<Result<_>>()?;
    let guests = running_guests(dirs);
    let kvm = machine::without_kvm().is_none();
    let processes: Vec<_> = parts
        .iter()
        .map(
            |&(part, pid)| json!({"name": part.name(), "pid": pid, "log": plane.log(part).to_string_lossy()}),
        )
        .collect();
    let report = json!({"processes": processes, "guests": guests, "kvm": kvm, "offline": plane.is_offline()});
    output.print(&report, || {
        let state =
            |pid: Option<i32>| pid.map_or("stopped".into(), |pid| format!("running, pid {pid}"));
        let how = format!(
            "{}, {}",
            if kvm { "with KVM" } else { "emulated" },
            if plane.is_offline() {
                "offline"
            } else {
                "online"
            }
        );
        let rest = [
            vec!["guests".into(), format!("{guests} running; {how}")],
            vec!["logs".into(), dirs.plane().display().to_string()],
        ];
        table(
            parts
                .iter()
                .map(|&(part, pid)| vec![part.name().into(), state(pid)])
                .chain(rest),
        )
    })?;
    match parts.iter().filter(|(_, pid)| pid.is_none()).count() {
        0 => Ok(()),
        stopped if stopped == parts.len() => {
            Err(Error::new("the plane is not running").hint("run `glovebox local up`"))
        }
        _ => Err(Error::new("part of the plane is not running").hint("run `glovebox local up`")),
    }
}
