//! What the two pods of a pool's network probe run.

use std::net::IpAddr;
use std::path::PathBuf;

use crate::error::Result;
use crate::runtime::cluster::network_probe::program;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Answer on the probe's ports
    Listen { address: IpAddr },
    /// Try the listener's ports, and write down whether policies are enforced
    Dial { address: IpAddr, report: PathBuf },
}

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::Listen { address } => program::listen(address).await,
        Command::Dial { address, report } => program::dial(address, &report).await,
    }
}
