//! One guest's directory, and the QEMU process that runs in it.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::command::{self, Boot, Conditions, Hardware};
use super::kept_root::RootDir;
use super::{firewall, machine, qemu_img, seed};
use crate::api::MEBIBYTE;
use crate::error::{Context, Error, Result};
use crate::gpu::sysfs::{self, PCI_DEVICES};
use crate::guest::keys::KeyPair;
use crate::guest::{Profile, console, endpoint};
use crate::host::dirs::Dirs;
use crate::host::files::{self, Lock, cannot};
use crate::host::process::{self, Daemon, Process};
use crate::image::{LocalImage, LocalKernel};
use crate::model::{Granted, Lease, Mirror, Sandbox, Unsupported};
use crate::runtime::Reach;

const MIRROR: &str = "grant.json";
/// Written last, so its presence says that the disks are whole.
const HARDWARE: &str = "hardware.json";
const HOST_KEY: &str = "host-key.pub";
/// A guest that the first release made has none.
const ENDPOINT_TOKEN: &str = "endpoint-token";
const PROCESS: &str = "qemu.json";
const QEMU_LOG: &str = "qemu.log";
const FIREWALL: &str = "firewall.json";
const FIREWALL_LOG: &str = "firewall.log";
/// Exists once the latest QEMU has got as far as running the guest.
const BOOTED: &str = "booted";
/// Held to launch QEMU or to remove the directory.
const LOCK: &str = "lock";

#[derive(Clone, Debug)]
pub struct Guest {
    pub(super) dir: PathBuf,
    offline_marker: PathBuf,
}

impl Guest {
    pub(super) fn of(dirs: &Dirs, lease: &Lease) -> Self {
        Self::at(dirs, dirs.guests().join(&lease.id))
    }

    pub fn at(dirs: &Dirs, dir: PathBuf) -> Self {
        Self {
            dir,
            offline_marker: dirs.offline_marker(),
        }
    }

    pub fn all(dirs: &Dirs) -> Vec<Self> {
        let entries = fs::read_dir(dirs.guests()).into_iter().flatten().flatten();
        entries.map(|entry| Self::at(dirs, entry.path())).collect()
    }

    /// As its grant describes it.
    pub(super) fn sandbox(&self) -> Option<Sandbox> {
        self.mirror()?.sandbox()
    }

    fn mirror(&self) -> Option<Mirror> {
        files::read_json(&self.dir.join(MIRROR)).ok()?
    }

    pub(super) fn store_mirror(&self, mirror: &Mirror) -> Result<()> {
        if self.mirror().as_ref() == Some(mirror) {
            return Ok(());
        }
        files::private_dir(&self.dir)?;
        files::write_json(&self.dir.join(MIRROR), mirror)
    }

    pub(super) fn try_lock(&self) -> Result<Option<Lock>> {
        Lock::try_take(&self.dir.join(LOCK))
    }

    pub(super) async fn lock(&self) -> Result<Lock> {
        Lock::take(&self.dir.join(LOCK)).await
    }

    pub fn process(&self) -> Result<Option<Process>> {
        Process::running(&self.dir.join(PROCESS))
    }

    pub(super) fn is_created(&self) -> bool {
        self.dir.join(HARDWARE).exists()
    }

    pub(super) fn was_launched(&self) -> bool {
        self.dir.join(PROCESS).exists()
    }

    pub(super) fn has_booted(&self) -> bool {
        self.dir.join(BOOTED).exists()
    }

    pub(super) fn mark_booted(&self) -> io::Result<()> {
        fs::write(self.dir.join(BOOTED), "")
    }

    pub(super) fn console_log(&self) -> PathBuf {
        self.dir.join(command::CONSOLE_LOG)
    }

    pub(super) fn host_key(&self) -> Result<Option<String>> {
        Ok(files::read(&self.dir.join(HOST_KEY))?.map(|key| String::from_utf8_lossy(&key).into()))
    }

    pub(super) fn endpoint_token(&self) -> Result<String> {
        files::read_text(&self.dir.join(ENDPOINT_TOKEN))
    }

    pub fn pci_functions(&self) -> Vec<String> {
        self.hardware()
            .map(|hardware| hardware.pci_functions)
            .unwrap_or_default()
    }

    pub(super) fn host_ports(&self) -> Vec<u16> {
        self.hardware()
            .map(|hardware| hardware.host_ports)
            .unwrap_or_default()
    }

    /// The kernel that it has for its next start, unless that is its image's own.
    pub(super) fn kernel_reference(&self) -> Option<String> {
        self.hardware().ok()?.kernel_reference
    }

    fn hardware(&self) -> Result<Hardware> {
        files::read_json(&self.dir.join(HARDWARE))?.ok_or_else(|| {
            Error::new("the guest's disks are not made yet").hint("`glovebox show NAME` says why")
        })
    }

    pub(super) async fn create(
        &self,
        granted: &Granted<'_>,
        image: LocalImage,
        kept: Option<&RootDir>,
        pci_functions: Vec<String>,
        workspace: Option<PathBuf>,
        profile: &Profile,
    ) -> Result<()> {
        let booking = granted.booking;
        // An attempt that was cut short may have had another version of the image.
        let own = self.dir.join(command::IMAGE);
        files::remove(&own)?;
        let image = off_the_runtime(move || image.linked_into(&own)).await?;
        // It may be a link to a kept one, which must never be written over.
        files::remove(&self.dir.join(command::ROOT_DISK))?;
        let base = qemu_img::info(&image.disk).await?;
        match kept {
            Some(kept) => kept.lend_to(&self.dir)?,
            None => qemu_img::create_overlay(&self.dir, &base, booking.disk.0 * MEBIBYTE).await?,
        }
        let host_key = KeyPair::generate()?;
        let seed = seed::disk(
            &granted.lease,
            &crate::guest::cloud_config(profile, &host_key)?,
        );
        files::replace(
            &self.dir.join(command::SEED_DISK),
            seed.context("cannot make the seed disk")?,
        )?;
        files::replace(
            &self.dir.join(ENDPOINT_TOKEN),
            endpoint::token(&host_key.private),
        )?;
        files::replace(&self.dir.join(HOST_KEY), host_key.public)?;
        let boot = match image.direct_boot {
            Some(kernel) => Boot::Direct(kernel),
            None => {
                let (firmware, variables) = machine::firmware()?;
                let variables = fs::read(variables).context(cannot("read", variables))?;
                files::replace(&self.dir.join(command::UEFI_VARIABLES), variables)?;
                Boot::Uefi {
                    firmware: firmware.into(),
                }
            }
        };

        files::write_json(
            &self.dir.join(HARDWARE),
            &Hardware {
                cpus: booking.cpus,
                memory: booking.memory,
                boot,
                image_format: Some(base.format),
                seed_serial: Some(granted.lease.serial()),
                kernel_reference: None,
                host_ports: Vec::new(),
                pci_functions,
                workspace,
                external_kernel: None,
                kernel_arguments: String::new(),
            },
        )
    }

    /// Does nothing where a root disk is kept already.
    pub(super) fn keep_root(&self, granted: &Granted, kept: &RootDir) -> Result<()> {
        if self.hardware()?.seed_serial.is_none() {
            return Err(Error::of(Unsupported::KeepOldRoot));
        }
        match kept.record()? {
            Some(_) => Ok(()),
            None => kept.keep(&self.dir, &granted.as_kept_root(granted.lease.id.clone())),
        }
    }

    pub(super) fn direct_boot(&self) -> Option<LocalKernel> {
        match self.hardware().ok()?.boot {
            Boot::Direct(kernel) => Some(kernel),
            Boot::Uefi { .. } => None,
        }
    }

    fn change_hardware(&self, change: impl FnOnce(&mut Hardware) -> Result<()>) -> Result<()> {
        let old = self.hardware()?;
        let mut new = old.clone();
        change(&mut new)?;
        if new == old {
            Ok(())
        } else {
            files::write_json(&self.dir.join(HARDWARE), &new)
        }
    }

    pub(super) fn set_host_ports(&self, ports: Vec<u16>) -> Result<()> {
        self.change_hardware(|hardware| {
            hardware.host_ports = ports;
            Ok(())
        })
    }

    /// For its next start. `fetched` is needed only for another `reference` than it has.
    pub(super) fn set_kernel(
        &self,
        reference: Option<&str>,
        fetched: Option<LocalKernel>,
        arguments: String,
    ) -> Result<()> {
        self.change_hardware(|hardware| {
            if hardware.kernel_reference.as_deref() != reference || reference.is_none() {
                hardware.external_kernel = fetched
                    .map(|kernel| self.keep_kernel(&kernel))
                    .transpose()?;
                hardware.kernel_reference = reference.map(Into::into);
            }
            hardware.kernel_arguments = arguments;
            Ok(())
        })
    }

    fn keep_kernel(&self, kernel: &LocalKernel) -> Result<LocalKernel> {
        kernel.linked_into(&self.dir.join(format!("kernel-{}", process::unique_id())))
    }

    /// Gives a guest that the first release made its own links to all that it has from the cache.
    pub(super) async fn leave_the_cache(&self) -> Result<()> {
        let mut hardware = self.hardware()?;
        if hardware.image_format.is_some() {
            return Ok(());
        }
        let root = qemu_img::info(&self.dir.join(command::ROOT_DISK)).await?;
        let Some(disk) = root.full_backing_filename else {
            return Ok(());
        };
        let direct_boot = self.direct_boot();
        let own = self.dir.join(command::IMAGE);
        let image =
            off_the_runtime(move || LocalImage { disk, direct_boot }.linked_into(&own)).await?;
        hardware.boot = image.direct_boot.map_or(hardware.boot, Boot::Direct);
        hardware.image_format = root.backing_filename_format;
        hardware.external_kernel = hardware
            .external_kernel
            .map(|kernel| self.keep_kernel(&kernel))
            .transpose()?;
        files::write_json(&self.dir.join(HARDWARE), &hardware)
    }

    pub(super) fn console_tail(&self, reach: Reach) -> Result<Vec<u8>> {
        let bytes = reach.bytes().unwrap_or(usize::MAX) as u64;
        let tail = files::unless_absent(files::tail(&self.console_log(), bytes));
        Ok(tail
            .context(cannot("read", &self.console_log()))?
            .unwrap_or_default())
    }

    /// Starts QEMU. The caller holds the lock, and knows that none runs.
    pub(super) fn launch(&self) -> Result<Process> {
        let hardware = self.hardware()?;
        let regions = hardware
            .pci_functions
            .iter()
            .map(|address| sysfs::region_bytes(Path::new(PCI_DEVICES), address));
        let conditions = Conditions {
            kvm: machine::without_kvm().is_none(),
            offline: self.offline_marker.exists(),
            region_bytes: regions.sum(),
        };
        for stale in [BOOTED, QEMU_LOG, command::FROM_GUEST_SOCKET] {
            files::remove(&self.dir.join(stale))?;
        }
        let log = fs::File::options()
            .create(true)
            .append(true)
            .open(self.console_log());
        log.and_then(|mut log| write!(log, "\r\n{}\r\n", console::POWER_ON))
            .context(cannot("write", &self.console_log()))?;
        let qemu = Daemon::new(
            &machine::qemu()?,
            command::arguments(&hardware, conditions),
            &self.dir,
        )
        .start(&self.dir.join(PROCESS), &self.dir.join(QEMU_LOG))?;
        if !conditions.offline {
            self.start_firewall()?;
        }
        Ok(qemu)
    }

    fn start_firewall(&self) -> Result<()> {
        let arguments = ["local".as_ref(), "firewall".as_ref(), self.dir.as_os_str()];
        let firewall = Daemon::new(&process::this_program()?, arguments, &self.dir);
        firewall
            .start(&self.dir.join(FIREWALL), &self.dir.join(FIREWALL_LOG))
            .map(drop)
    }

    /// For a guest that runs. Until its firewall is back, it has no network.
    pub(super) fn revive_firewall(&self) -> Result<()> {
        let has_died = || Ok::<_, Error>(Process::running(&self.dir.join(FIREWALL))?.is_none());
        if firewall::is_expected_in(&self.dir)
            && has_died()?
            && let Some(_lock) = self.try_lock()?
            && has_died()?
        {
            self.start_firewall()?;
        }
        Ok(())
    }

    /// Why the latest QEMU exited without running the guest, if it did. Ask only when none runs.
    pub(super) fn launch_failure(&self) -> Option<String> {
        let said = files::last_lines(&self.dir.join(QEMU_LOG), 3).replace('\n', " ");
        let advice = if said.contains("/dev/vfio") && said.contains("Permission denied") {
            "; give your user read and write access to that file"
        } else if said.contains("vfio") && said.contains("Cannot allocate memory") {
            "; raise your locked-memory limit (`ulimit -l`) above the guest's memory, then run `glovebox local down` and `up`"
        } else {
            ""
        };
        (!said.is_empty() && !self.has_booted())
            .then(|| format!("QEMU did not start: {said}{advice}"))
    }

    /// Returns whether it is gone.
    pub(super) fn remove_unless_busy(&self) -> Result<bool> {
        if !self.dir.exists() {
            return Ok(true);
        }
        let Some(_lock) = self.try_lock()? else {
            return Ok(false);
        };
        if self.process()?.is_some() {
            return Ok(false);
        }
        // First, so that nothing can launch what is left if this is interrupted.
        files::remove(&self.dir.join(HARDWARE))?;
        files::remove(&self.dir).map(|()| true)
    }
}

/// Between two file systems an image is copied, which takes seconds.
async fn off_the_runtime<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .context("cannot copy the image")?
}
