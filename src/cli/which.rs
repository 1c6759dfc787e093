//! How a command names its sandbox.

use crate::client::names::sandbox_name;

#[derive(clap::Args)]
pub struct Which {
    /// The sandbox [default: your only one, or the only one that has started]
    #[arg(value_parser = sandbox_name)]
    pub name: Option<String>,
}

#[derive(clap::Args)]
pub struct In {
    /// The sandbox [default: your only one, or the only one that has started]
    #[arg(long = "in", value_name = "NAME", value_parser = sandbox_name)]
    pub name: Option<String>,
}
