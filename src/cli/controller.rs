use std::net::SocketAddr;
use std::sync::Arc;

use super::logging::Logging;
use super::target::Target;
use crate::controller::{Controller, health};
use crate::error::{Error, Result};
use crate::host::dirs::Dirs;
use crate::host::files::Lock;
use crate::host::process;

/// Run the controller, which books, starts and ends sandboxes
///
/// Several can run at once; one leads. They must share a namespace, which holds the leader lock.
#[derive(clap::Args)]
pub struct Args {
    /// Serve /healthz, /readyz and /metrics here, such as 0.0.0.0:8080, with no authentication
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    /// glovebox's own image, for the pods that find out whether NetworkPolicies are enforced; without it, nothing does
    #[arg(long, value_name = "IMAGE")]
    probe_image: Option<String>,
    #[command(flatten)]
    logging: Logging,
}

pub async fn run(args: Args, target: &Target) -> Result<()> {
    args.logging.start();
    let endpoint = target.connect().await?.endpoint;
    // On one machine a file lock proves that the last controller has gone, so the next takes its place at once.
    let sole = endpoint
        .is_local
        .then(|| take_sole_lock(&endpoint.dirs))
        .transpose()?;
    let controller = Controller {
        client: endpoint.client,
        local: endpoint.is_local.then_some(endpoint.dirs),
        identity: if sole.is_some() {
            "local".into()
        } else {
            unique_identity()
        },
        probe_image: args.probe_image,
        metrics: Arc::default(),
        pulse: Arc::default(),
    };
    if let Some(address) = args.listen {
        health::serve(address, controller.clone()).await?;
    }
    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        connection = endpoint.description,
        identity = controller.identity,
        "starting"
    );
    controller.run(process::termination()).await;
    Ok(())
}

fn take_sole_lock(dirs: &Dirs) -> Result<Lock> {
    let lock = Lock::try_take(&dirs.plane().join("controller.lock"))?;
    lock.ok_or_else(|| {
        Error::new("this machine's controller is already running")
            .hint("see `glovebox local status`")
    })
}

fn unique_identity() -> String {
    let system = rustix::system::uname();
    format!(
        "{}_{}_{}",
        system.nodename().to_string_lossy(),
        std::process::id(),
        jiff::Timestamp::now().as_microsecond()
    )
}
