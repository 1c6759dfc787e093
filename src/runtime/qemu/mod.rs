//! Guests as QEMU processes on this machine. Each has a directory, and outlives the controller.

mod access;
mod command;
mod guest;
pub mod machine;
mod monitor;
mod qmp;
mod seed;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::RemoteHandle;
use tokio::sync::mpsc::UnboundedSender;

pub use access::QemuAccess;
pub use guest::Guest;
use monitor::Monitor;

use super::{
    CONSOLE_TAIL_BYTES, Change, Granted, GuestState, Inventory, Lease, Mirror, Observation, Runtime,
    Teardown, Unsupported,
};
use crate::api::{Device, Image, NodeGpus, ObjectKey, Overhead, PoolNode, SandboxPool, Size};
use crate::error::{Context, Error, Result};
use crate::gpu::sysfs::{self, Group, PCI_DEVICES};
use crate::host::dirs::Dirs;
use crate::host::files;
use crate::host::process::Signal;
use crate::image::{self, LocalImage, RECIPES, STOCK};
use crate::sync::lock;

/// Fixed, since a host name can change under a lease.
const NODE: &str = "localhost";

pub fn built_in_images() -> Vec<Image> {
    let image = |name: &str, url: Option<&str>| Image {
        name: Some(name.into()),
        reference: None,
        url: url.map(Into::into),
    };
    let stock = STOCK.iter().filter_map(|stock| Some(image(stock.name, Some(stock.download?.0))));
    RECIPES.iter().map(|recipe| image(recipe.name, None)).chain(stock).collect()
}

pub fn validate(image: &Image, memory: Size) -> Result<(), Unsupported> {
    let least = Size(256);
    if image.reference.is_some() {
        Err(Unsupported::OciImage)
    } else if memory < least {
        Err(Unsupported::TooLittleMemory(least))
    } else {
        Ok(())
    }
}

pub struct Qemu {
    dirs: Dirs,
    changes: Option<UnboundedSender<Change>>,
    /// By lease id.
    monitors: Mutex<BTreeMap<String, Monitor>>,
    /// By lease id: images on their way, which nothing else may wait for. Dropping one stops it.
    fetches: Mutex<BTreeMap<String, RemoteHandle<Result<LocalImage>>>>,
    /// Held from choosing IOMMU groups until the choice is on disk.
    choosing: tokio::sync::Mutex<()>,
}

impl Qemu {
    pub fn new(dirs: Dirs, changes: Option<UnboundedSender<Change>>) -> Self {
        Self {
            dirs,
            changes,
            monitors: Mutex::default(),
            fetches: Mutex::default(),
            choosing: Default::default(),
        }
    }

    /// `None` until it has arrived, which wakes the sandbox.
    fn image(&self, granted: &Granted) -> Option<Result<LocalImage>> {
        if let Some(cached) = image::cached(&self.dirs, &granted.booking.image) {
            lock(&self.fetches).remove(&granted.lease.id);
            return Some(Ok(cached));
        }
        let mut fetches = lock(&self.fetches);
        let fetch = fetches.entry(granted.lease.id.clone()).or_insert_with(|| {
            let (dirs, image) = (self.dirs.clone(), granted.booking.image.clone());
            let (changes, key) = (self.changes.clone(), granted.lease.key.clone());
            let (fetch, result) = async move { image::get(&dirs, &image).await }.remote_handle();
            tokio::spawn(fetch.map(move |()| changes.map(|changes| changes.send(Change::Guest(key)))));
            result
        });
        let fetched = fetch.now_or_never()?;
        fetches.remove(&granted.lease.id);
        Some(fetched)
    }

    async fn create(
        &self,
        guest: &Guest,
        granted: &Granted<'_>,
        image: LocalImage,
        devices: &[Device],
    ) -> Result<()> {
        let _choosing = self.choosing.lock().await;
        let taken: Vec<_> = Guest::all(&self.dirs).iter().flat_map(Guest::pci_functions).collect();
        let groups = sysfs::survey(Path::new(PCI_DEVICES), devices).groups;
        let groups = choose(groups, &taken, &granted.booking.resource, granted.booking.gpus as usize)?;
        guest.create(granted, image, groups).await
    }

    async fn make(
        &self,
        guest: &Guest,
        granted: &Granted<'_>,
        devices: &[Device],
    ) -> Result<Option<GuestState>> {
        if !guest.is_created() {
            let Some(image) = self.image(granted) else {
                return Ok(Some(GuestState::Pending(format!(
                    "fetching the image {}",
                    granted.booking.image
                ))));
            };
            self.create(guest, granted, image?, devices).await?;
        }
        if granted.awaits_first_boot() && !guest.was_launched() {
            guest.launch()?;
        }
        Ok(None)
    }
}

fn choose(groups: Vec<Group>, taken: &[String], resource: &str, count: usize) -> Result<Vec<Group>> {
    let is_free = |group: &Group| {
        group.gpus.resource == resource && !group.functions.iter().any(|function| taken.contains(function))
    };
    let chosen: Vec<_> = groups.into_iter().filter(is_free).take(count).collect();
    if chosen.len() < count {
        return Err(Error::new(format!(
            "only {} of the {count} GPUs booked are still on vfio-pci and free",
            chosen.len()
        )));
    }
    Ok(chosen)
}

#[async_trait]
impl Runtime for Qemu {
    async fn inventory(&self, pool: &SandboxPool, _held: &BTreeSet<String>) -> Result<Inventory> {
        let survey = sysfs::survey(Path::new(PCI_DEVICES), &pool.spec.devices);
        let mut gpus = BTreeMap::<_, NodeGpus>::new();
        for group in survey.groups {
            let model = gpus.entry(group.gpus.resource.clone()).or_insert(group.gpus);
            model.total += 1;
            model.offered += 1;
        }
        let node = PoolNode {
            name: NODE.into(),
            milli_cpus: machine::cores() * 1000,
            memory: machine::memory_for_guests()?,
            gpus: gpus.into_values().collect(),
            ..PoolNode::default()
        };
        // A workstation's cores are shared, four virtual CPUs to one. Memory never is: VFIO pins it.
        let overhead = Overhead {
            milli_cpus_per_cpu: 250,
            memory: Size(256),
            memory_per_512_gi: Size(1024),
            ..Overhead::default()
        };
        Ok(Inventory { nodes: vec![node], overhead, persistent_root: true, notes: survey.faults })
    }

    async fn ensure(&self, granted: &Granted<'_>, pool: Option<&SandboxPool>) -> Result<Observation> {
        let guest = Guest::of(&self.dirs, &granted.lease);
        guest.store_mirror(&granted.mirror())?;
        // Whoever else holds the lock is restarting or destroying it.
        if let Some(_lock) = guest.try_lock()? {
            match self.make(&guest, granted, pool.map_or(&[], |pool| &pool.spec.devices)).await {
                Ok(None) => {}
                Ok(Some(waiting)) => return Ok(waiting.into()),
                Err(error) => return Ok(GuestState::Failed(error.explain_with_hint()).into()),
            }
        }
        let mut monitors = lock(&self.monitors);
        monitors.retain(|_, monitor| monitor.is_active());
        let start = || Monitor::start(guest.clone(), granted.lease.key.clone(), self.changes.clone());
        let state = monitors.entry(granted.lease.id.clone()).or_insert_with(start).state();
        Ok(Observation { state, host_key: guest.host_key()?, pod: None })
    }

    async fn destroy(&self, lease: &Lease, _node: Option<&str>, kill: bool) -> Result<Teardown> {
        lock(&self.fetches).remove(&lease.id);
        let guest = Guest::of(&self.dirs, lease);
        let waiting = Teardown::Waiting("the guest is shutting down".into());
        if let Some(process) = guest.process()? {
            if kill || !guest.press_power_button().await {
                process.signal(Signal::KILL);
            }
            if !process.exits_within(Duration::from_millis(300)).await {
                return Ok(waiting);
            }
        }
        Ok(if guest.remove_unless_busy()? { Teardown::Gone } else { waiting })
    }

    async fn console_tail(&self, lease: &Lease) -> Result<Vec<u8>> {
        let log = Guest::of(&self.dirs, lease).console_log();
        let tail = files::unless_absent(files::tail(&log, CONSOLE_TAIL_BYTES as u64));
        Ok(tail.context(files::cannot("read", &log))?.unwrap_or_default())
    }

    async fn mirror(&self, key: &ObjectKey) -> Result<Option<Mirror>> {
        Ok(Guest::all(&self.dirs).iter().filter_map(Guest::mirror).find(|mirror| mirror.key == *key))
    }

    async fn leases(&self, _namespaces: &BTreeSet<String>) -> Result<BTreeSet<Lease>> {
        let lease = |mirror: Mirror| Some(Lease { key: mirror.key, id: mirror.status.lease_id? });
        Ok(Guest::all(&self.dirs).iter().filter_map(Guest::mirror).filter_map(lease).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_goes_to_one_guest_at_a_time() {
        let group = |bus: u8, resource: &str| Group {
            number: bus.to_string(),
            gpus: NodeGpus { resource: resource.into(), ..NodeGpus::default() },
            functions: vec![format!("0000:0{bus}:00.0"), format!("0000:0{bus}:00.1")],
        };
        let groups = vec![group(1, "a"), group(2, "b"), group(3, "a")];
        let taken = ["0000:01:00.1".to_owned()];
        assert_eq!(choose(groups.clone(), &taken, "a", 1).unwrap(), [group(3, "a")]);
        assert!(choose(groups, &taken, "a", 2).unwrap_err().explain().contains("only 1 of the 2"));
    }
}
