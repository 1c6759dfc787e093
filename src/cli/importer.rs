//! What the two containers of the importer's pod run.

use std::path::PathBuf;

use crate::api::Size;
use crate::error::{Context, Error, Result};
use crate::host::files::cannot;
use crate::host::process;
use crate::image;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Copy this program
    Install { to: PathBuf },
    /// Write out the one disk that a directory holds
    Fill {
        directory: PathBuf,
        target: PathBuf,
        size: Size,
    },
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Install { to } => std::fs::copy(process::this_program()?, &to)
            .map(drop)
            .context(cannot("write", &to)),
        Command::Fill {
            directory,
            target,
            size,
        } => {
            let files: Vec<_> = directory
                .read_dir()
                .into_iter()
                .flatten()
                .flatten()
                .collect();
            let [disk] = &files[..] else {
                return Err(Error::new(format!(
                    "it must have exactly one file in {}",
                    directory.display()
                ))
                .hint("`glovebox image push` makes such an image of a disk"));
            };
            image::convert::to_raw(&disk.path(), &target, size)
        }
    }
}
