//! Images and kernels on their way to this machine's cache.

use std::collections::BTreeMap;
use std::sync::Mutex;

use futures::FutureExt;
use futures::future::RemoteHandle;
use kube::Client;
use tokio::sync::mpsc::UnboundedSender;

use super::reservation::BootFiles;
use crate::api::{Image, SandboxPool};
use crate::error::Result;
use crate::host::dirs::Dirs;
use crate::host::progress::{self, Reporter};
use crate::host::web::Web;
use crate::image;
use crate::model::{Granted, Lease};
use crate::runtime::Change;
use crate::runtime::web::web_of;
use crate::sync::lock;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Wanted {
    lease_id: String,
    kernel: Option<String>,
}

/// They run in the background, since nothing else may wait for them.
pub struct Fetches {
    client: Client,
    dirs: Dirs,
    changes: Option<UnboundedSender<Change>>,
    /// Dropping one stops it.
    running: Mutex<BTreeMap<Wanted, RemoteHandle<Result<BootFiles>>>>,
}

impl Fetches {
    pub fn new(client: Client, dirs: Dirs, changes: Option<UnboundedSender<Change>>) -> Self {
        Self {
            client,
            dirs,
            changes,
            running: Mutex::default(),
        }
    }

    /// Starts one if need be, and wakes the sandbox when it is done. `None` until then.
    pub fn poll(
        &self,
        granted: &Granted,
        pool: Option<&SandboxPool>,
        image: Option<Image>,
        kernel: Option<String>,
    ) -> Result<Option<BootFiles>> {
        let mut running = lock(&self.running);
        let wanted = Wanted {
            lease_id: granted.lease.id.clone(),
            kernel: kernel.clone(),
        };
        let fetch = running.entry(wanted.clone()).or_insert_with(|| {
            let client = self.client.clone();
            let dirs = self.dirs.clone();
            let pool = pool.cloned();
            let changes = self.changes.clone();
            let key = granted.lease.key.clone();
            let fetch = async move {
                let web = web_of(&client, pool.as_ref()).await?;
                let sink = progress::to_log();
                prefetch(&dirs, &web, image.as_ref(), kernel.as_deref(), &sink).await
            };
            let (fetch, result) = fetch.remote_handle();
            tokio::spawn(
                fetch.map(move |()| changes.map(|changes| changes.send(Change::Guest(key)))),
            );
            result
        });
        fetch
            .now_or_never()
            .inspect(|_| drop(running.remove(&wanted)))
            .transpose()
    }

    pub fn stop(&self, lease: &Lease) {
        lock(&self.running).retain(|wanted, _| wanted.lease_id != lease.id);
    }
}

/// Brings what a guest boots from into this machine's cache.
pub async fn prefetch(
    dirs: &Dirs,
    web: &Web,
    image: Option<&Image>,
    kernel: Option<&str>,
    sink: &Reporter,
) -> Result<BootFiles> {
    let mut files = BootFiles::default();
    if let Some(image) = image {
        files.image = Some(image::get(dirs, web, image, sink).await?);
    }
    if let Some(reference) = kernel {
        files.kernel = Some(image::get_kernel(dirs, web, reference, sink).await?);
    }
    Ok(files)
}
