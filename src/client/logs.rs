//! Reading a sandbox's console output, during the lease and after it.

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use kube::ResourceExt;

use super::enter::enterable;
use super::{Connection, Failure};
use crate::error::Result;
use crate::guest::console;
use crate::k8s::deadline::with_timeout;
use crate::model::{Lease, Sandbox};
use crate::runtime::{Reach, console_record};

/// After the lease, this is the last of it.
pub async fn read(
    connection: &Connection,
    sandbox: &Sandbox,
    reach: Reach,
) -> Result<BoxStream<'static, Result<Vec<u8>>>> {
    if sandbox.is_over() {
        let log = kept(connection, sandbox)
            .await?
            .ok_or_else(|| Failure::NoConsoleKept(sandbox.clone().into()))?;
        return Ok(futures::stream::iter([Ok(log)]).boxed());
    }
    let granted = enterable(sandbox)?;
    with_timeout(
        cannot_read(sandbox),
        connection.access(&granted).logs(&granted, reach),
    )
    .await
}

/// The boot before the latest restart.
pub async fn previous_boot(connection: &Connection, sandbox: &Sandbox) -> Result<Vec<u8>> {
    let log = read(connection, sandbox, Reach::All)
        .await?
        .try_concat()
        .await?;
    let previous = match console::boots(&log)[..] {
        [.., previous, _] => Some(previous.to_vec()),
        // What was kept of a guest that is off or over is of this very boot.
        _ if sandbox.is_over() || sandbox.is_off() => None,
        // Its log went with an earlier pod.
        _ => {
            let kept = kept(connection, sandbox).await.ok().flatten();
            kept.and_then(|kept| console::boots(&kept).last().map(|boot| boot.to_vec()))
        }
    };
    Ok(previous.ok_or_else(|| Failure::NoEarlierBoot {
        name: sandbox.name_any(),
    })?)
}

async fn kept(connection: &Connection, sandbox: &Sandbox) -> Result<Option<Vec<u8>>> {
    let Some(lease) = Lease::of(sandbox) else {
        return Ok(None);
    };
    let record = with_timeout(
        cannot_read(sandbox),
        console_record::read(&connection.endpoint.client, &lease),
    )
    .await?;
    Ok(record.map(|(_, log)| log))
}

fn cannot_read(sandbox: &Sandbox) -> String {
    format!("cannot read the console of {}", sandbox.name_any())
}
