//! `local bind` and `local unbind`.

use std::path::Path;

use super::output::Output;
use super::terminal::note;
use crate::error::{Error, Result};
use crate::gpu::bind::{group, objection, rebind};
use crate::gpu::sysfs::PCI_DEVICES;
use crate::host::dirs::Dirs;
use crate::host::process;
use crate::runtime::qemu::Guest;

#[derive(clap::Args)]
pub struct Args {
    /// The PCI address of any device of the group, such as 0000:01:00.0
    address: String,
    #[command(flatten)]
    output: Output,
}

pub async fn run(Args { address, output }: Args, dirs: &Dirs, to_vfio: bool) -> Result<()> {
    let members = group(Path::new(PCI_DEVICES), &address)?;
    let moving: Vec<_> = members
        .iter()
        .filter(|function| function.on_vfio() != to_vfio)
        .collect();
    // A guest that is off has let go of its devices, and still holds them.
    let guests = dirs
        .of_sudos_caller()
        .await
        .iter()
        .chain([dirs])
        .flat_map(Guest::all)
        .collect::<Vec<_>>();
    let leased: Vec<_> = guests.iter().flat_map(Guest::pci_functions).collect();
    let held = moving
        .iter()
        .find(|function| !to_vfio && leased.contains(&function.address));
    if let Some(why) = moving
        .iter()
        .find_map(|function| objection(function))
        .or(held.map(|function| format!("{} is held by a lease", function.address)))
    {
        return Err(Error::new(format!("{why}, so nothing was changed"))
            .hint("end that use, or choose another device"));
    } else if !moving.is_empty() && !rustix::process::geteuid().is_root() {
        let verb = if to_vfio { "bind" } else { "unbind" };
        return Err(
            Error::new("changing a device's driver takes root").hint(format!(
                "sudo {} local {verb} {address}",
                process::this_program()?.display()
            )),
        );
    }
    if to_vfio && !Path::new("/sys/bus/pci/drivers/vfio-pci").exists() {
        process::output(
            tokio::process::Command::new(process::require("modprobe", "kmod")?).arg("vfio-pci"),
        )
        .await?;
    }
    moving
        .iter()
        .try_for_each(|function| rebind(function, to_vfio))?;

    let after = group(Path::new(PCI_DEVICES), &address)?;
    let devices: Vec<_> = after
        .iter()
        .map(|function| serde_json::json!({"address": function.address, "driver": function.driver}))
        .collect();
    output.print(&serde_json::json!({"devices": devices}), || {
        let lines = after.iter().map(|function| {
            let driver = if function.driver.is_empty() {
                "no driver"
            } else {
                &function.driver
            };
            format!(
                "{} ({}) is on {driver}",
                function.address,
                function.id.model_name()
            )
        });
        lines.collect::<Vec<_>>().join("\n")
    })?;
    if let Some(stuck) = after.iter().find(|function| function.on_vfio() != to_vfio) {
        return Err(Error::new(format!("{} did not move", stuck.address))
            .hint("`sudo dmesg` says why; a vfio-pci.ids option claims a device back"));
    } else if let Some(first) = after.first().filter(|_| to_vfio) {
        note(format!(
            "note: this lasts until the next boot; `glovebox doctor` checks that you may use /dev/vfio/{}",
            first.group
        ));
    }
    Ok(())
}
