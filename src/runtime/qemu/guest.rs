//! One guest's directory, and the QEMU process that runs in it.

use std::fs;
use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::process::Command;

use super::command::{self, Boot, Conditions, Hardware};
use super::kept_root::RootDir;
use super::{firewall, machine, qmp, seed};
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

const QMP_PATIENCE: Duration = Duration::from_secs(5);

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
        let base = disk_info(&image.disk).await?;
        match kept {
            Some(kept) => kept.lend_to(&self.dir)?,
            None => {
                self.create_root_disk(&base, booking.disk.0 * MEBIBYTE)
                    .await?
            }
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
        let root = disk_info(&self.dir.join(command::ROOT_DISK)).await?;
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

    /// An overlay on `image`, and never smaller than it.
    async fn create_root_disk(&self, image: &DiskInfo, bytes: i64) -> Result<()> {
        let mut create = Command::new(machine::qemu_img()?);
        create.args([
            "create",
            "-f",
            "qcow2",
            "-F",
            &image.format,
            "-b",
            &format!("{}/disk", command::IMAGE),
        ]);
        create
            .arg(self.dir.join(command::ROOT_DISK))
            .arg(bytes.max(image.virtual_size).to_string());
        process::output(&mut create).await.map(drop)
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

    pub(super) async fn execute(&self, command: &str) -> io::Result<Value> {
        self.execute_with(command, json!({})).await
    }

    pub(super) async fn execute_with(&self, command: &str, arguments: Value) -> io::Result<Value> {
        qmp::execute(&self.dir, command, arguments, QMP_PATIENCE).await
    }

    /// QEMU's word for it, such as `running` or `guest-panicked`.
    pub(super) async fn run_state(&self) -> io::Result<String> {
        let status = self.execute("query-status").await?;
        if !self.has_booted() {
            fs::write(self.dir.join(BOOTED), "")?;
        }
        Ok(status["status"].as_str().unwrap_or_default().into())
    }

    /// Asks the guest to shut down. Returns false if it has panicked, and so never will.
    pub(super) async fn press_power_button(&self) -> bool {
        let press = async {
            let panicked = self.run_state().await? == "guest-panicked";
            self.execute("system_powerdown").await.map(|_| panicked)
        };
        // A QEMU that does not answer must not hold up the kill that is coming.
        !matches!(
            tokio::time::timeout(Duration::from_secs(1), press).await,
            Ok(Ok(true))
        )
    }

    /// Shuts it down, by force once its grace is up, and keeps its disks. Returns whether it was running.
    pub async fn power_off(&self) -> Result<bool> {
        let Some(process) = self.process()? else {
            return Ok(false);
        };
        let grace = self
            .sandbox()
            .and_then(|sandbox| Some(sandbox.booking()?.shutdown_grace));
        if !self
            .shuts_down_within(&process, grace.unwrap_or_default().duration())
            .await
        {
            process.stop(QMP_PATIENCE).await;
        }
        Ok(true)
    }

    /// Keeps pressing, since a guest that is still booting does not notice.
    pub(super) async fn shuts_down_within(&self, process: &Process, grace: Duration) -> bool {
        let press = async {
            while self.press_power_button().await
                && !process.exits_within(Duration::from_secs(2)).await
            {}
            process.stop(QMP_PATIENCE).await;
        };
        tokio::time::timeout(grace, press).await.is_ok()
    }

    pub(super) async fn connect(&self, guest_port: u16) -> io::Result<TcpStream> {
        let ask = json!({"command-line": "info usernet"});
        let table = self.execute_with("human-monitor-command", ask).await?;
        let mut forwards = table
            .as_str()
            .unwrap_or_default()
            .lines()
            .filter(|row| row.contains("HOST_FORWARD"));
        let port = forwards.find_map(|row| match row.split_whitespace().collect::<Vec<_>>()[..] {
            [_protocol, _descriptor, _, host, _, guest, ..] if guest.parse() == Ok(guest_port) => {
                host.parse::<u16>().ok()
            }
            _ => None,
        });
        let stream = TcpStream::connect((
            Ipv4Addr::LOCALHOST,
            port.ok_or(io::Error::other("QEMU forwards no port"))?,
        ))
        .await?;
        stream.set_nodelay(true)?;
        Ok(stream)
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

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct DiskInfo {
    format: String,
    virtual_size: i64,
    full_backing_filename: Option<PathBuf>,
    backing_filename_format: Option<String>,
}

/// Also of a disk that a guest has open.
async fn disk_info(disk: &Path) -> Result<DiskInfo> {
    let mut info = Command::new(machine::qemu_img()?);
    let said = process::output(
        info.args(["info", "--force-share", "--output=json"])
            .arg(disk),
    )
    .await?;
    serde_json::from_str(&said).context("cannot read what qemu-img says")
}

/// Between two file systems an image is copied, which takes seconds.
async fn off_the_runtime<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .context("cannot copy the image")?
}
