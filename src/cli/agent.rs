use super::logging::Logging;
use super::target::Target;
use crate::error::Result;
use crate::host::process;

/// Report this node's GPUs in its GPUNode, as the chart's DaemonSet does
#[derive(clap::Args)]
pub struct Args {
    /// This node's name
    #[arg(long, value_name = "NAME", env = "NODE_NAME")]
    node: String,
    #[command(flatten)]
    logging: Logging,
}

pub async fn run(args: Args, target: &Target) -> Result<()> {
    args.logging.start();
    let endpoint = target.connect().await?.endpoint;
    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        node = args.node,
        "starting"
    );
    tokio::select! {
        () = crate::agent::run(endpoint.client, &args.node) => {}
        () = process::termination() => {}
    }
    Ok(())
}
