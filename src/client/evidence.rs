//! The consoles of runs that failed, whose sandboxes and logs go with them.

use std::path::PathBuf;

use futures::TryStreamExt;
use kube::ResourceExt;

use super::{Connection, Event};
use crate::error::Result;
use crate::host::dirs::Dirs;
use crate::host::files;
use crate::k8s::deadline::with_timeout;
use crate::model::{Granted, Sandbox};
use crate::runtime::{Reach, console_record};

const KEPT: usize = 100;

/// Saves what a guest has printed so far, and says where. A guest that has printed nothing leaves no file.
pub async fn save_console(connection: &Connection, sandbox: &Sandbox, run: &str) {
    let Ok(granted) = Granted::of(sandbox) else {
        return;
    };
    let read = async {
        if sandbox.is_over() {
            let kept = console_record::read(&connection.endpoint.client, &granted.lease).await?;
            return Ok(kept.map(|(_, log)| log).unwrap_or_default());
        }
        connection
            .access(&granted)
            .logs(&granted, Reach::All)
            .await?
            .try_concat()
            .await
    };
    let name = sandbox.name_any();
    let saved = match with_timeout(format!("cannot read the console of {name}"), read).await {
        Ok(log) if log.is_empty() => return,
        Err(_) if granted.grant.booted_at.is_none() => return,
        log => log.and_then(|log| write(&connection.endpoint.dirs, run, &log)),
    };
    match saved {
        Ok(file) => connection.tell(Event::ConsoleSaved {
            name: &name,
            file: &file,
        }),
        Err(error) => connection.tell(Event::ConsoleNotSaved(&error)),
    }
}

fn write(dirs: &Dirs, run: &str, log: &[u8]) -> Result<PathBuf> {
    let dir = dirs.state.join("consoles");
    files::private_dir(&dir)?;
    // Named so that the oldest come first.
    let file = dir.join(format!(
        "{}-{run}.log",
        jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ")
    ));
    files::replace(&file, log)?;
    let mut all: Vec<_> = dir
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .collect();
    all.sort();
    all[..all.len().saturating_sub(KEPT)]
        .iter()
        .try_for_each(|old| files::remove(old))
        .map(|()| file)
}
