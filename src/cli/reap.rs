use std::time::Duration;

use super::cluster;
use super::target::Target;
use crate::api::{READY, Span, reason};
use crate::controller::reaper::{DEFAULT_MARGIN, Reaper};
use crate::error::Result;
use crate::host::terminal::print_line;

/// End overdue leases and remove what is left of ended ones, without the controller
///
/// Run it from a CronJob. It is safe beside a running controller, and never races an extension.
#[derive(clap::Args)]
pub struct Args {
    /// How far past its end a lease must be, to allow for clocks that disagree
    #[arg(long, value_name = "DURATION", default_value_t = DEFAULT_MARGIN)]
    margin: Span,
    #[command(flatten)]
    logging: super::logging::Logging,
}

pub async fn run(args: Args, target: &Target) -> Result<()> {
    args.logging.start();
    let endpoint = target.connect().await?;
    cluster::pools(&endpoint).await?;
    let (reaper, deliveries) = Reaper::new(
        &endpoint.client,
        endpoint.is_local.then_some(endpoint.dirs),
        args.margin,
    );
    let deliveries = tokio::spawn(deliveries);
    let report = reaper.finish().await;
    let swept = reaper.sweep_until_gone().await;
    drop(reaper);
    tokio::time::timeout(Duration::from_secs(15), deliveries)
        .await
        .ok();

    let report = report?;
    for sandbox in &report.sandboxes {
        let waiting = sandbox
            .condition(READY)
            .filter(|ready| ready.reason == reason::ENDING);
        print_line(format!(
            "{}: {}",
            sandbox.key(),
            waiting.map_or("ended", |ready| &ready.message)
        ));
    }
    report.failures.into_iter().next().map_or(swept, Err)
}
