//! Guests as QEMU processes on this machine. Each has a directory, and outlives the controller.

mod access;
mod command;
mod console_log;
mod control;
mod fetches;
pub mod firewall;
mod guest;
mod kept_root;
pub mod machine;
mod monitor;
mod qemu_img;
mod qmp;
pub mod reservation;
mod seed;
mod volume;

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use async_trait::async_trait;
use kube::Client;
use tokio::sync::mpsc::UnboundedSender;

use super::web::web_of;
use super::{Change, GuestStream, Runtime};
use crate::api::{
    KeptRoot, NodeGpus, ObjectKey, Overhead, PoolNode, SandboxPool, Size, Switches, Workspace,
};
use crate::error::{Context, Error, Result};
use crate::gpu::sysfs::{self, Group, PCI_DEVICES};
use crate::guest::{NFS_PORT, endpoint};
use crate::host::dirs::Dirs;
use crate::host::files;
use crate::host::process::Signal;
use crate::image::LocalImage;
use crate::model::{
    Granted, GuestState, Inventory, Lease, Observation, Refusal, Sandbox, Teardown, Volume,
};
use crate::policy::catalog;
use crate::policy::kernel::command_line;
use crate::runtime::Reach;
use crate::sync::lock;
use fetches::Fetches;
use kept_root::RootDir;
use monitor::Monitor;
use reservation::BootFiles;

pub use access::QemuAccess;
pub use fetches::prefetch;
pub use guest::Guest;

/// Fixed, since a host name can change under a lease.
pub const NODE: &str = "localhost";
/// What QEMU's user network calls the host's loopback.
pub const HOST_LOOPBACK: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 2);

pub struct Qemu {
    client: Client,
    dirs: Dirs,
    changes: Option<UnboundedSender<Change>>,
    /// By lease id.
    monitors: Mutex<BTreeMap<String, Monitor>>,
    fetches: Fetches,
    /// Held from choosing IOMMU groups until the choice is on disk.
    choosing: tokio::sync::Mutex<()>,
}

impl Qemu {
    pub fn new(client: Client, dirs: Dirs, changes: Option<UnboundedSender<Change>>) -> Self {
        Self {
            fetches: Fetches::new(client.clone(), dirs.clone(), changes.clone()),
            client,
            dirs,
            changes,
            monitors: Mutex::default(),
            choosing: Default::default(),
        }
    }

    async fn create(
        &self,
        guest: &Guest,
        granted: &Granted<'_>,
        pool: Option<&SandboxPool>,
        image: LocalImage,
        kept: Option<&RootDir>,
    ) -> Result<()> {
        let booking = granted.booking;
        let mut web = web_of(&self.client, pool).await?;
        if let Some(proxy) = web
            .proxy
            .as_mut()
            .filter(|url| is_this_machine(url.host_str()))
        {
            proxy
                .set_host(Some(&HOST_LOOPBACK.to_string()))
                .context("cannot use the pool's proxy")?;
        }
        let mut profile = granted.profile(&self.client, pool, &web).await?;
        if image.direct_boot.is_some() {
            profile.kernel_arguments.clear();
        }
        let workspace = booking.workspace.as_ref().map(|workspace| {
            let key = ObjectKey {
                name: workspace.name.clone(),
                ..granted.lease.key.clone()
            };
            volume::ensure(&self.dirs, &key, workspace.size.unwrap_or_default())
        });

        let _choosing = self.choosing.lock().await;
        let taken: Vec<_> = Guest::all(&self.dirs)
            .iter()
            .flat_map(Guest::pci_functions)
            .collect();
        let survey = sysfs::survey(
            Path::new(PCI_DEVICES),
            pool.map_or(&[], |pool| &pool.spec.devices),
        );
        let groups = choose(
            survey.groups,
            &taken,
            &booking.resource,
            booking.gpus as usize,
        )?;
        let switches = survey
            .switches
            .into_iter()
            .filter(|_| booking.switches.is_some());
        let functions: BTreeSet<_> = groups
            .into_iter()
            .flat_map(|group| group.functions)
            .chain(switches)
            .collect();
        guest
            .create(
                granted,
                image,
                kept,
                functions.into_iter().collect(),
                workspace.transpose()?,
                &profile,
            )
            .await
    }

    /// Returns whether all that it boots from is here.
    async fn make(
        &self,
        guest: &Guest,
        granted: &Granted<'_>,
        pool: Option<&SandboxPool>,
    ) -> Result<bool> {
        if guest.is_created() {
            guest.leave_the_cache().await?;
            guest.set_host_ports(self.host_ports(granted, pool).await?)?;
        }
        let external = granted.external_kernel(pool)?;
        let reference = external.as_ref().map(|kernel| kernel.reference.as_str());
        let root_dir = self
            .root_dir(granted)
            .filter(|_| granted.booking.keeps_root());
        let kept = match &root_dir {
            Some(dir) => dir.record()?.map(|_| dir),
            None => None,
        };
        let Some(boot) = self.boot_files(guest, granted, pool, kept, reference)? else {
            return Ok(false);
        };
        if let Some(image) = boot.image.filter(|_| !guest.is_created()) {
            self.create(guest, granted, pool, image, kept).await?;
            guest.set_host_ports(self.host_ports(granted, pool).await?)?;
        }
        if let Some(dir) = &root_dir {
            guest.keep_root(granted, dir)?;
        }
        let own = granted
            .sandbox
            .spec
            .kernel
            .as_ref()
            .map(|kernel| command_line(&kernel.args));
        let arguments = external
            .as_ref()
            .map(|kernel| kernel.arguments.clone())
            .or(own)
            .unwrap_or_default();
        guest.set_kernel(reference, boot.kernel, arguments)?;
        reservation::remove(&self.dirs, granted.sandbox)?;
        if granted.awaits_first_boot() && !guest.was_launched() {
            guest.launch()?;
        }
        Ok(true)
    }

    /// Those that the guest lacks: its kept root's, what `create` has set aside, and else what their servers have now.
    /// `None` while they are on their way.
    fn boot_files(
        &self,
        guest: &Guest,
        granted: &Granted,
        pool: Option<&SandboxPool>,
        kept: Option<&RootDir>,
        kernel: Option<&str>,
    ) -> Result<Option<BootFiles>> {
        let mut here = reservation::find(&self.dirs, granted.sandbox, kernel);
        if let Some(kept) = kept {
            here.image = Some(kept.image()?);
        }
        let lacks_image = here.image.is_none() && !guest.is_created();
        let lacks_kernel = here.kernel.is_none() && guest.kernel_reference().as_deref() != kernel;
        let image = lacks_image.then(|| granted.booking.image.clone());
        let kernel = kernel.filter(|_| lacks_kernel).map(String::from);
        if image.is_none() && kernel.is_none() {
            self.fetches.stop(&granted.lease);
            return Ok(Some(here));
        }
        let fetched = self.fetches.poll(granted, pool, image, kernel)?;
        Ok(fetched.map(|fetched| BootFiles {
            image: here.image.or(fetched.image),
            kernel: here.kernel.or(fetched.kernel),
        }))
    }

    fn root_dir(&self, granted: &Granted) -> Option<RootDir> {
        Some(RootDir::of(&self.dirs, &granted.workspace_key()?))
    }

    /// The owner's, and those of the pool's proxy and of the sandbox's mounts where these are on this machine.
    async fn host_ports(
        &self,
        granted: &Granted<'_>,
        pool: Option<&SandboxPool>,
    ) -> Result<Vec<u16>> {
        let spec = &granted.sandbox.spec;
        let proxy = web_of(&self.client, pool)
            .await?
            .proxy
            .filter(|url| is_this_machine(url.host_str()));
        let mounts = pool
            .and_then(|pool| catalog::mounts(spec, &pool.spec).ok())
            .unwrap_or_default();
        let nfs = mounts
            .iter()
            .any(|mount| is_this_machine(Some(&mount.server)))
            .then_some(NFS_PORT);
        let of_the_pool = proxy
            .and_then(|url| url.port_or_known_default())
            .into_iter()
            .chain(nfs);
        Ok(spec.host_ports.iter().copied().chain(of_the_pool).collect())
    }
}

fn is_this_machine(host: Option<&str>) -> bool {
    host.is_some_and(|host| ["localhost", "127.0.0.1", &HOST_LOOPBACK.to_string()].contains(&host))
}

fn choose(
    groups: Vec<Group>,
    taken: &[String],
    resource: &str,
    count: usize,
) -> Result<Vec<Group>> {
    let is_free = |group: &Group| {
        group.gpus.resource == resource
            && !group
                .functions
                .iter()
                .any(|function| taken.contains(function))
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
            let model = gpus
                .entry(group.gpus.resource.clone())
                .or_insert(group.gpus);
            model.total += 1;
            model.offered += 1;
        }
        let node = PoolNode {
            name: NODE.into(),
            milli_cpus: machine::cores() * 1000,
            memory: machine::memory_for_guests()?,
            gpus: gpus.into_values().collect(),
            switches: Some(Switches {
                resource: "nvidia.com/nvswitch".into(),
                count: survey.switches.len() as u32,
            })
            .filter(|all| all.count > 0),
            ..PoolNode::default()
        };
        // A workstation's cores are shared, four virtual CPUs to one. Memory never is: VFIO pins it.
        let overhead = Overhead {
            milli_cpus_per_cpu: 250,
            memory: Size(256),
            memory_per_512_gi: Size(1024),
            ..Overhead::default()
        };
        Ok(Inventory {
            nodes: vec![node],
            overhead,
            persistent_root: true,
            workspaces: true,
            notes: survey.faults,
            ..Inventory::default()
        })
    }

    async fn ensure(
        &self,
        granted: &Granted<'_>,
        pool: Option<&SandboxPool>,
    ) -> Result<Observation> {
        let guest = Guest::of(&self.dirs, &granted.lease);
        guest.store_mirror(&granted.mirror())?;
        // Whoever else holds the lock is restarting or destroying it.
        if let Some(_lock) = guest.try_lock()? {
            match self.make(&guest, granted, pool).await {
                Ok(true) => {}
                // Another kernel for its next start is nothing to the guest that runs.
                Ok(false) if guest.was_launched() => {}
                Err(error) if guest.was_launched() => {
                    tracing::warn!(error = error.explain(), "keeping the kernel that it has")
                }
                Ok(false) => {
                    return Ok(GuestState::Pending(format!(
                        "fetching the image {}",
                        granted.booking.image
                    ))
                    .into());
                }
                Err(error) => return Ok(GuestState::Failed(error.explain_with_hint()).into()),
            }
        }
        let mut monitors = lock(&self.monitors);
        monitors.retain(|_, monitor| monitor.is_active());
        let start = || {
            Monitor::start(
                guest.clone(),
                granted.lease.key.clone(),
                self.changes.clone(),
            )
        };
        let state = monitors
            .entry(granted.lease.id.clone())
            .or_insert_with(start)
            .state();
        Ok(Observation {
            state,
            host_key: guest.host_key()?,
            pod: None,
        })
    }

    async fn destroy(&self, lease: &Lease, _node: Option<&str>, kill: bool) -> Result<Teardown> {
        self.fetches.stop(lease);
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
        Ok(if guest.remove_unless_busy()? {
            Teardown::Gone
        } else {
            waiting
        })
    }

    async fn console_tail(&self, granted: &Granted<'_>) -> Result<Vec<u8>> {
        Guest::of(&self.dirs, &granted.lease).console_tail(Reach::LongTail)
    }

    async fn grow_volume(&self, workspace: &Workspace) -> Result<Option<Volume>> {
        let key = ObjectKey::of(workspace);
        volume::path(&self.dirs, &key)
            .exists()
            .then(|| {
                volume::ensure(&self.dirs, &key, workspace.spec.size).map(|_| Volume::default())
            })
            .transpose()
    }

    async fn has_volume(&self, workspace: &Workspace) -> Result<bool> {
        Ok(volume::path(&self.dirs, &ObjectKey::of(workspace)).exists())
    }

    async fn transfer_volumes(&self, _workspace: &Workspace, _former_owner: &str) -> Result<()> {
        // Its files name no owner.
        Ok(())
    }

    async fn remove_volume(&self, workspace: &Workspace) -> Result<bool> {
        files::remove(&volume::path(&self.dirs, &ObjectKey::of(workspace))).map(|()| true)
    }

    async fn kept_root(&self, workspace: &Workspace) -> Result<Option<KeptRoot>> {
        RootDir::of(&self.dirs, &ObjectKey::of(workspace)).record()
    }

    async fn keep_root(&self, granted: &Granted<'_>) -> Result<()> {
        let dir = self.root_dir(granted).ok_or(Refusal::RootNeedsWorkspace)?;
        Guest::of(&self.dirs, &granted.lease).keep_root(granted, &dir)
    }

    async fn remove_root(&self, workspace: &Workspace) -> Result<bool> {
        RootDir::of(&self.dirs, &ObjectKey::of(workspace))
            .remove()
            .map(|()| true)
    }

    async fn endpoint_token(&self, granted: &Granted<'_>) -> Result<String> {
        Guest::of(&self.dirs, &granted.lease).endpoint_token()
    }

    async fn dial_endpoint(&self, granted: &Granted<'_>) -> Result<GuestStream> {
        let guest = Guest::of(&self.dirs, &granted.lease);
        let stream = guest.connect(endpoint::PORT).await;
        Ok(Box::new(stream.context("cannot connect through QEMU")?))
    }

    async fn find_guest(&self, key: &ObjectKey) -> Result<Option<Sandbox>> {
        Ok(Guest::all(&self.dirs)
            .iter()
            .filter_map(Guest::sandbox)
            .find(|guest| guest.key() == *key))
    }

    async fn leases(&self, _namespaces: &BTreeSet<String>) -> Result<BTreeSet<Lease>> {
        let guests = Guest::all(&self.dirs);
        Ok(guests
            .iter()
            .filter_map(|guest| Lease::of(&guest.sandbox()?))
            .collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_goes_to_one_guest_at_a_time() {
        let group = |bus: u8, resource: &str| Group {
            number: bus.to_string(),
            gpus: NodeGpus {
                resource: resource.into(),
                ..NodeGpus::default()
            },
            functions: vec![format!("0000:0{bus}:00.0"), format!("0000:0{bus}:00.1")],
        };
        let groups = vec![group(1, "a"), group(2, "b"), group(3, "a")];
        let taken = ["0000:01:00.1".to_owned()];
        assert_eq!(
            choose(groups.clone(), &taken, "a", 1).unwrap(),
            [group(3, "a")]
        );
        assert!(
            choose(groups, &taken, "a", 2)
                .unwrap_err()
                .explain()
                .contains("only 1 of the 2")
        );
    }
}
