//! Getting into a guest on this machine, which its directory's permissions allow to one user.

use std::time::Duration;

use async_trait::async_trait;
use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::io::{AsyncReadExt, AsyncSeekExt};

use super::{Guest, command, qmp, volume};
use crate::api::ObjectKey;
use crate::error::{Context, Error, Result};
use crate::guest::SSH_PORT;
use crate::host::dirs::Dirs;
use crate::host::files::{Lock, cannot};
use crate::image::LocalKernel;
use crate::model::{Granted, Lease};
use crate::runtime::{Access, GuestStream, Reach, Restart, guest_is_off};

pub struct QemuAccess {
    dirs: Dirs,
}

impl QemuAccess {
    pub fn new(dirs: Dirs) -> Self {
        Self { dirs }
    }

    fn running(&self, granted: &Granted) -> Result<Guest> {
        let guest = Guest::of(&self.dirs, &granted.lease);
        guest
            .process()?
            .map(|_| guest)
            .ok_or_else(|| guest_is_off(&granted.lease.key))
    }
}

/// A log that has been shortened ends before the place where we were.
async fn skip_past_a_cut(log: &mut tokio::fs::File) -> std::io::Result<()> {
    if log.metadata().await?.len() < log.stream_position().await? {
        log.seek(std::io::SeekFrom::End(0)).await?;
    }
    Ok(())
}

#[async_trait]
impl Access for QemuAccess {
    async fn dial(&self, granted: &Granted<'_>) -> Result<GuestStream> {
        Ok(Box::new(
            self.running(granted)?
                .connect(SSH_PORT)
                .await
                .context("cannot connect through QEMU")?,
        ))
    }

    async fn console(&self, granted: &Granted<'_>) -> Result<GuestStream> {
        let guest = self.running(granted)?;
        // QEMU would leave a second client waiting, with no word why.
        let seat = Lock::try_take(&guest.dir.join("console.lock"))?.ok_or_else(|| {
            let name = &granted.lease.key.name;
            Error::new(format!("the console of {name} is open elsewhere")).hint(format!(
                "leave it there with Ctrl-], or watch with `glovebox logs {name} -f`"
            ))
        })?;
        let mut socket = qmp::connect(&guest.dir, command::CONSOLE_SOCKET)
            .await
            .context("cannot open the console")?;
        let (mut ours, theirs) = tokio::io::duplex(16 * 1024);
        tokio::spawn(async move {
            tokio::io::copy_bidirectional(&mut socket, &mut ours)
                .await
                .ok();
            drop(seat);
        });
        Ok(Box::new(theirs))
    }

    async fn logs(
        &self,
        granted: &Granted<'_>,
        reach: Reach,
    ) -> Result<BoxStream<'static, Result<Vec<u8>>>> {
        let guest = Guest::of(&self.dirs, &granted.lease);
        if reach.bytes().is_some() && !reach.follows() {
            return Ok(futures::stream::iter([guest.console_tail(reach)]).boxed());
        }
        let path = guest.console_log();
        let name = &granted.lease.key.name;
        if matches!(path.try_exists(), Ok(false)) {
            return Err(Error::new("its guest has not been started yet")
                .hint(format!("`glovebox show {name}` says how far it is")));
        }
        let open = async {
            let mut log = tokio::fs::File::open(&path).await?;
            let length = log.metadata().await?.len();
            let start = reach
                .bytes()
                .map_or(0, |bytes| length.saturating_sub(bytes as u64));
            log.seek(std::io::SeekFrom::Start(start)).await.map(|_| log)
        };
        let log = open.await.context(cannot("read", &path))?;
        let chunks =
            futures::stream::try_unfold((log, guest), move |(mut log, guest)| async move {
                loop {
                    let more_may_come = reach.follows() && guest.process()?.is_some();
                    let mut chunk = Vec::with_capacity(64 * 1024);
                    if log
                        .read_buf(&mut chunk)
                        .await
                        .context("cannot read the console log")?
                        > 0
                    {
                        return Ok(Some((chunk, (log, guest))));
                    }
                    skip_past_a_cut(&mut log)
                        .await
                        .context("cannot read the console log")?;
                    if !more_may_come {
                        return Ok(None);
                    }
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            });
        Ok(chunks.boxed())
    }

    async fn restart(&self, granted: &Granted<'_>, hard: bool) -> Result<Restart> {
        let guest = Guest::of(&self.dirs, &granted.lease);
        let name = &granted.lease.key.name;
        if let Some(process) = guest.process()? {
            // A new QEMU on the same disks and devices is as good as a reset, and also cures a stuck QEMU.
            let grace = granted
                .booking
                .shutdown_grace
                .duration()
                .max(Duration::from_secs(30));
            if hard {
                process.stop(Duration::from_secs(5)).await;
            } else if !guest.shuts_down_within(&process, grace).await {
                return Err(
                    Error::new(format!("{name} was asked to shut down, and has not"))
                        .hint(format!("`glovebox restart {name} --hard` does not ask")),
                );
            }
        }
        let process = {
            let _lock = guest.lock().await?;
            guest.process()?.map_or_else(|| guest.launch(), Ok)?
        };
        while guest.run_state().await.is_err() {
            if process.exits_within(Duration::from_millis(100)).await {
                return Err(Error::new(
                    guest
                        .launch_failure()
                        .unwrap_or("QEMU exited at once".into()),
                ));
            }
        }
        Ok(Restart::Started)
    }

    async fn leftovers(
        &self,
        leases: &[Lease],
        workspace: &ObjectKey,
    ) -> Result<Option<Vec<String>>> {
        let guests = leases.iter().map(|lease| Guest::of(&self.dirs, lease).dir);
        let paths = guests.chain([volume::path(&self.dirs, workspace)]);
        Ok(Some(
            paths
                .filter(|path| path.exists())
                .map(|path| path.display().to_string())
                .collect(),
        ))
    }

    fn direct_boot(&self, granted: &Granted<'_>) -> Option<LocalKernel> {
        Guest::of(&self.dirs, &granted.lease).direct_boot()
    }

    fn other_ways_in(&self, _key: &ObjectKey) -> Vec<String> {
        Vec::new()
    }
}
