use super::advice;
use super::target::Target;
use super::terminal::print_line;
use crate::api::Span;
use crate::controller::reaper::{DEFAULT_MARGIN, Reaper};
use crate::error::{Error, Result};
use crate::host::process;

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
    let endpoint = target.connect().await?.endpoint;
    let local = endpoint.is_local.then_some(endpoint.dirs);
    let reaper = Reaper::new(endpoint.client, local, args.margin);
    let report = tokio::select! {
        report = reaper.run() => Some(report),
        () = process::termination() => None,
    };
    reaper.shut_down().await;
    let mut report = report.ok_or_else(|| {
        Error::new("stopped before it had finished").hint("the next run goes on from here")
    })?;
    for sandbox in &report.sandboxes {
        let waiting_for = sandbox
            .state()
            .departure()
            .and_then(|departure| departure.waiting_for.as_deref());
        print_line(format!(
            "{}: {}",
            sandbox.key(),
            waiting_for.unwrap_or("ended")
        ));
    }
    let last = report.failures.pop();
    report.failures.iter().for_each(advice::report);
    last.map_or(Ok(()), Err)
}
