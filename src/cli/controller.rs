use std::net::SocketAddr;
use std::sync::Arc;

use super::cluster;
use super::logging::Logging;
use super::target::Target;
use crate::controller::health;
use crate::controller::metrics::Metrics;
use crate::error::{Error, Result};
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
    /// Run the guests of Qemu pools on this machine, although the API server is not its own plane's
    #[arg(long)]
    qemu: bool,
    #[command(flatten)]
    logging: Logging,
}

pub async fn run(args: Args, target: &Target) -> Result<()> {
    args.logging.start();
    let endpoint = target.connect().await?;
    cluster::pools(&endpoint).await?;
    // On one machine a file lock proves that the last controller has gone, so the next takes its place at once.
    let (identity, _sole) = if endpoint.is_local {
        let sole = Lock::try_take(&endpoint.dirs.plane().join("controller.lock"))?;
        (
            "local".into(),
            Some(sole.ok_or_else(|| {
                Error::new("this machine's controller is already running")
                    .hint("see `glovebox local status`")
            })?),
        )
    } else {
        let host = rustix::system::uname()
            .nodename()
            .to_string_lossy()
            .into_owned();
        (
            format!(
                "{host}_{}_{}",
                std::process::id(),
                jiff::Timestamp::now().as_microsecond()
            ),
            None,
        )
    };
    let metrics = Arc::new(Metrics::default());
    if let Some(address) = args.listen {
        health::serve(address, endpoint.client.clone(), metrics.clone()).await?;
    }
    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        connection = endpoint.description,
        identity,
        "starting"
    );
    crate::controller::run(
        endpoint.client,
        (endpoint.is_local || args.qemu).then_some(endpoint.dirs),
        identity,
        metrics,
        process::termination(),
    )
    .await;
    Ok(())
}
