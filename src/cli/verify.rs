use std::path::PathBuf;
use std::process::ExitCode;

use clap::builder::NonEmptyStringValueParser;
use serde_json::json;

use super::output::Output;
use super::request;
use super::run::INTERRUPTED;
use super::target::Target;
use super::terminal::{note, print_line};
use crate::api::{GpuRequest, SandboxSpec, Span};
use crate::client::verify::{Step, StepLog, Trial, report};
use crate::error::{Context, Error, Result};
use crate::host::files::{self, cannot};
use crate::host::process;
use crate::policy::terms;

/// Prove that sandboxes work here, by leasing one and trying everything on it
///
/// It runs as you, and waits its turn like anyone. A step that fails has its cause and a fix, and makes the exit
/// status 1; a step that cannot be tried here is skipped. It removes what it made, also after Ctrl-C.
#[derive(clap::Args)]
pub struct Args {
    /// The node to try [default: wherever it starts soonest]
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    node: Option<String>,
    /// How many GPUs [default: 1, or 0 where the pool has none]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(..=64))]
    gpus: Option<u32>,
    /// Their model, which a slice takes
    #[arg(long)]
    model: Option<String>,
    /// The image, as for `create` [default: the pool's]
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    image: Option<String>,
    /// The pool, where several could serve
    #[arg(long, value_name = "NAME")]
    pool: Option<String>,
    /// How long one step may take, apart from waiting its turn [default: the pool's start allowance, and a minute]
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Span>,
    /// Write what a bug report needs to this file, as JSON, with no key, token or password
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args, target: &Target) -> Result<ExitCode> {
    let connection = target.connect().await?;
    let spec = SandboxSpec {
        owner: connection.user().await?,
        pool: args.pool,
        node: args.node,
        gpus: args
            .gpus
            .or(args.model.as_ref().map(|_| 1))
            .map(|count| GpuRequest {
                count,
                model: args.model.clone(),
            }),
        image: args
            .image
            .as_deref()
            .map(request::image_source)
            .transpose()?,
        ..SandboxSpec::default()
    };
    let pool = terms::choose_pool(&spec, &connection.namespace, &connection.pools)?;
    // Found out now, and not after a quarter of an hour.
    if let Some(file) = &args.report {
        std::fs::File::options()
            .create(true)
            .append(true)
            .open(file)
            .context(cannot("write", file))?;
    }

    let step_log = StepLog::new(if args.output.is_for_people() {
        |step| print_line(render(step))
    } else {
        |step| note(render(step))
    });
    let mut trial = Trial::new(&connection, pool, spec, args.timeout, step_log)?;
    let was_interrupted = tokio::select! {
        biased;
        () = process::termination() => true,
        () = trial.run() => false,
    };
    if was_interrupted {
        note("interrupted; removing what was made");
    }
    trial.clean_up(was_interrupted).await;

    let steps = trial.step_log.steps();
    args.output
        .print(&json!({"findings": steps}), || trial.step_log.summary())?;
    if let Some(file) = &args.report {
        let report = report::gather(&connection, pool, &trial).await;
        files::write_json(
            &std::path::absolute(file).context(cannot("write", file))?,
            &report,
        )?;
        note(format!("the report is in {}", file.display()));
    }
    match trial.step_log.first_failure() {
        Some(step) => Err(Error::new(format!(
            "{} fails at the step {step}",
            connection.endpoint.description
        ))),
        None if was_interrupted => Ok(INTERRUPTED.into()),
        None => Ok(ExitCode::SUCCESS),
    }
}

fn render(step: &Step) -> String {
    let time = step
        .seconds
        .map(|seconds| format!("{seconds:.1}s"))
        .unwrap_or_default();
    step.finding
        .render_as(&format!("{:12} {time:>7}", step.finding.check))
}
