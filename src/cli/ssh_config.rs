use serde_json::json;

use super::output::Output;
use super::target::Target;
use super::terminal::note;
use crate::error::Result;
use crate::host::dirs::dot_ssh;
use crate::session::ssh_config;

/// Make `ssh NAME.glovebox`, scp, rsync and editors work
///
/// Adds one Include line to ~/.ssh/config. The entry stays with today's cluster and namespace,
/// whatever kubectl's context becomes; run this again to point it elsewhere.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args, target: &Target) -> Result<()> {
    let connection = target.connect().await?;
    let config = dot_ssh()?.join("config");
    if ssh_config::install(&connection.endpoint.dirs, &connection.route(true)?, &config).await? {
        note(format!("added an Include line to {}", config.display()));
    }
    let namespace = &connection.namespace;
    let cluster = &connection.endpoint.description;
    let result =
        json!({"config": config.to_string_lossy(), "namespace": namespace, "cluster": cluster});
    args.output.print(&result, || {
        format!("`ssh NAME.glovebox` reaches the namespace {namespace} on {cluster}")
    })
}
