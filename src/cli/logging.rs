//! Logs, for the commands that run as services.

use std::io::{IsTerminal, stderr};

use tracing_subscriber::EnvFilter;

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Default, clap::Args)]
pub struct Logging {
    /// How to write the log, on stderr; RUST_LOG sets its level
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
}

impl Logging {
    pub fn start(&self) {
        let filter = EnvFilter::try_from_default_env()
            .unwrap_or_else(|_| "warn,glovebox=info,kube_client=off".into());
        let logs = tracing_subscriber::fmt()
            .with_env_filter(filter)
            .with_writer(stderr)
            .with_target(false);
        // It would report a failed write on the same stream, and panic.
        let logs = logs.log_internal_errors(false);
        match self.log_format {
            LogFormat::Text => logs.with_ansi(stderr().is_terminal()).init(),
            LogFormat::Json => logs.json().flatten_event(true).init(),
        }
    }
}
