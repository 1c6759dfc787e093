use super::config::Config;
use super::create::{self, Options};
use super::target::Target;
use crate::client::again::{Overrides, Repetition, repeat};
use crate::client::names;
use crate::error::Result;

/// Ask for the same sandbox as last time, on the same workspace
///
/// It works after `delete` too, for as long as the workspace lasts. Any flag wins over what the last one had. While
/// that still runs, the new one gets a name such as NAME-2, and starts after it.
#[derive(clap::Args)]
pub struct Args {
    /// The sandbox or its workspace [default: the one that you asked for last]
    #[arg(value_parser = names::sandbox_name)]
    name: Option<String>,
    #[command(flatten)]
    options: Options,
}

pub async fn run(args: Args, target: &Target) -> Result<()> {
    let options = &args.options;
    let key_files = Config::read()?.key_files(&options.flags.ssh_keys);
    let connection = target.connect().await?;
    let overrides = Overrides {
        user_data: options.flags.user_data.is_some(),
        root: options.no_keep_root || options.fresh_root,
    };
    let Repetition { name, request } = repeat(&connection, args.name.as_deref(), overrides).await?;
    create::lease(
        &connection,
        &name,
        &options.over(request)?,
        &key_files,
        options,
    )
    .await
}
