use kube::ResourceExt;
use serde_json::json;

use super::output::Output;
use super::target::Target;
use super::{events, orders};
use crate::client::names::sandbox_name;
use crate::client::promote;
use crate::error::Result;

/// Put an urgent request first, as an administrator
///
/// It gets the earliest start that the running leases leave, and ends none of them. Those whose promise moves are told the reason.
#[derive(clap::Args)]
pub struct Args {
    /// The sandbox
    #[arg(value_parser = sandbox_name)]
    name: String,
    /// Why, for those who are moved
    #[arg(long, value_name = "TEXT", value_parser = orders::reason)]
    reason: String,
    /// List who would move, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args, target: &Target) -> Result<()> {
    let connection = target.connect().await?;
    let sandbox = connection.find(Some(&args.name)).await?;
    let planned = promote::plan(&connection, &sandbox, &args.reason).await?;
    let moves = orders::promises(&planned.shifts);
    if args.dry_run {
        let text = || format!("{}: would be put first\n\n{moves}", sandbox.name_any());
        return args.output.print(&json!({"shifts": planned.shifts}), text);
    }
    let promoted = planned.carry_out(&connection).await?;
    args.output.print(&promoted, || {
        format!("{}\n\n{moves}", events::line(&promoted))
    })
}
