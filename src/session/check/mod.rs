//! Judging a guest from what its report script printed.

mod fixes;
#[cfg(test)]
mod tests;

use std::process::Stdio;

use serde_json::Value;

use super::guest_session::{GuestSession, ScriptOutput, script_line};
use crate::api::{Booking, Driver, SandboxPool, SandboxSpec};
use crate::error::{Error, Result};
use crate::guest::scripts::REPORT;
use crate::model::finding::Finding;
use crate::model::nvlink;
use crate::policy::catalog;
use crate::policy::kernel::command_line;
use crate::text::{count, listed};
use fixes::Fault;

/// What the driver logs, the check that it belongs to, and what is wrong.
const KNOWN_FAILURES: [(&str, &str, Fault); 6] = [
    (
        "PCI I/O region assigned to your NVIDIA device is invalid",
        "bars",
        Fault::SmallMmioWindow,
    ),
    ("fallen off the bus", "gpus", Fault::WedgedGpu),
    ("WPR2 already up", "gpus", Fault::WedgedGpu),
    (
        "is not supported by open",
        "driver",
        Fault::NeedsProprietaryDriver,
    ),
    (
        "requires use of the NVIDIA open kernel modules",
        "driver",
        Fault::NeedsOpenDriver,
    ),
    ("API mismatch", "driver", Fault::VersionMismatch),
];

/// With `follow_setup`, it first shows set-up's steps until they end, and never asks for a passphrase.
pub async fn run(
    session: &GuestSession<'_>,
    pool: Option<&SandboxPool>,
    follow_setup: bool,
) -> Result<Vec<Finding>> {
    let (options, arguments): (&[_], &[_]) = if follow_setup {
        (&["BatchMode yes"], &["wait"])
    } else {
        (&[], &[])
    };
    let tell = session.narrator();
    let said = session
        .run(
            session
                .shell
                .scripted(options)
                .arg(script_line(REPORT, arguments))
                .stdin(Stdio::null()),
            tell,
        )
        .await?;
    said.get("end")
        .ok_or_else(|| Error::new("the guest's report is cut short"))?;
    let granted = &session.granted;
    let mut findings = judge(&said, &granted.sandbox.spec, granted.booking, pool);
    let restart = format!("glovebox restart {}", session.name());
    for finding in &mut findings {
        finding.fix = finding.fix.replace("glovebox restart NAME", &restart);
    }
    Ok(findings)
}

fn judge(
    said: &ScriptOutput,
    spec: &SandboxSpec,
    booking: &Booking,
    pool: Option<&SandboxPool>,
) -> Vec<Finding> {
    let mut findings = set_up(said);
    let arguments = spec.kernel.as_ref().map_or(&[][..], |kernel| &kernel.args);
    findings.push(kernel(said, arguments, booking));
    findings.extend(disks(said, spec, booking, pool));
    if booking.gpus > 0 {
        findings.extend(gpus(said, booking, pool));
    }
    findings.extend(
        booking
            .driver
            .iter()
            .flat_map(|asked| driver(said, asked, booking)),
    );
    for (words, check, fault) in KNOWN_FAILURES {
        if let Some(line) = said.all("log").find(|line| line.contains(words)) {
            findings.retain(|finding| finding.check != check);
            findings.push(Finding::fail(
                check,
                format!(
                    "the driver says: {}",
                    line.split_once("] ").map_or(line, |(_, rest)| rest)
                ),
                fault.fix(booking),
            ));
        }
    }
    findings
}

fn set_up(said: &ScriptOutput) -> Vec<Finding> {
    let again = "/var/log/glovebox-setup.log in the guest has the details, and `sudo glovebox-setup` tries again";
    let mut findings: Vec<_> = said
        .all("failure")
        .map(|cause| Finding::fail("set-up", cause, again))
        .collect();
    findings.extend(said.get("setup").map(|state| match state {
        "running" => Finding::warn(
            "set-up",
            "it is still running",
            "check again in a few minutes",
        ),
        _ => Finding::fail("set-up", "a restart cut it short", again),
    }));
    let warnings = said
        .all("warning")
        .map(|line| line.trim_start_matches("glovebox: "));
    findings.extend(
        warnings.map(|cause| {
            Finding::fail("boot", cause, "mend that, then run `glovebox restart NAME`")
        }),
    );
    if let Ok(result) = serde_json::from_str::<Value>(&said.all("cloud-init").collect::<String>()) {
        let errors = listed(
            result["v1"]["errors"]
                .as_array()
                .into_iter()
                .flatten()
                .map(|error| error.as_str().unwrap_or_default()),
        );
        match errors.is_empty() {
            true => findings.push(Finding::pass("cloud-init", "finished")),
            // Our own set-up is one of its commands, and has been reported.
            false if said.get("failure").is_some() => {}
            false => findings.push(Finding::fail(
                "cloud-init",
                errors,
                "/var/log/cloud-init-output.log in the guest says more",
            )),
        }
    }
    findings
}

fn kernel(said: &ScriptOutput, arguments: &[String], booking: &Booking) -> Finding {
    let line = format!(
        " {} ",
        said.get("cmdline").unwrap_or_default().replace('"', "")
    );
    let missing: Vec<_> = arguments
        .iter()
        .filter(|argument| !line.contains(&format!(" {argument} ")))
        .cloned()
        .collect();
    if missing.is_empty() {
        return Finding::pass(
            "kernel",
            format!(
                "{} {}",
                said.get("release").unwrap_or_default(),
                command_line(arguments)
            ),
        );
    }
    Finding::fail(
        "kernel",
        format!("it was not given: {}", command_line(&missing)),
        Fault::DroppedArguments.fix(booking),
    )
}

fn disks(
    said: &ScriptOutput,
    spec: &SandboxSpec,
    booking: &Booking,
    pool: Option<&SandboxPool>,
) -> Vec<Finding> {
    let is_mounted = |path: &str, kind: &str| {
        said.all("mount").any(|line| matches!(line.split(' ').collect::<Vec<_>>()[..], [_, at, found, ..] if at == path && found.starts_with(kind)))
    };
    let mut findings = Vec::new();
    match &booking.workspace {
        Some(workspace) if is_mounted("/workspace", "ext4") => findings.push(Finding::pass(
            "workspace",
            format!("{} is at /workspace", workspace.name),
        )),
        Some(_) if said.all("warning").all(|line| !line.contains("workspace")) => {
            findings.push(Finding::fail(
                "workspace",
                "it is not mounted",
                "`glovebox restart NAME` mounts it, if the kernel has ext4 and can read the seed disk",
            ));
        }
        _ => {}
    }
    for mount in pool
        .and_then(|pool| catalog::mounts(spec, &pool.spec).ok())
        .unwrap_or_default()
    {
        if is_mounted(&mount.mount_point(), "nfs") {
            findings.push(Finding::pass(
                "mount",
                format!("{} is at {}", mount.name, mount.mount_point()),
            ));
        } else if said.get("failure").or(said.get("setup")).is_none() {
            findings.push(Finding::fail(
                "mount",
                format!("{} is not mounted", mount.name),
                "`sudo glovebox-setup` tries again",
            ));
        }
    }
    findings
}

fn gpus(said: &ScriptOutput, booking: &Booking, pool: Option<&SandboxPool>) -> Vec<Finding> {
    let models = pool
        .into_iter()
        .flat_map(SandboxPool::nodes)
        .flat_map(|node| &node.gpus);
    let ids: Vec<_> = models
        .filter(|model| model.resource == booking.resource)
        .flat_map(|model| &model.pci_ids)
        .map(String::as_str)
        .collect();
    // Address, id, class, driver, and regions with no address.
    let devices = said
        .all("device")
        .filter_map(|line| <[&str; 5]>::try_from(line.split(' ').collect::<Vec<_>>()).ok());
    let found: Vec<_> = devices
        .filter(|[_, id, class, ..]| class.starts_with("0x03") || ids.contains(id))
        .collect();
    let those = |test: &dyn Fn(&[&str; 5]) -> bool| {
        listed(
            found
                .iter()
                .filter(|device| test(device))
                .map(|device| device[0]),
        )
    };
    let unassigned = those(&|device| device[4] != "0");
    let on_nouveau = those(&|device| device[3] == "nouveau");
    let mut findings = vec![match found.len() >= booking.gpus as usize {
        true => Finding::pass("gpus", format!("{} on the bus", found.len())),
        false => Finding::fail(
            "gpus",
            format!(
                "{} of {} on the bus",
                found.len(),
                count(booking.gpus, "GPU")
            ),
            "ask an administrator to run `glovebox doctor`",
        ),
    }];
    if !unassigned.is_empty() {
        findings.push(Finding::fail(
            "bars",
            format!("{unassigned} has a region with no address"),
            Fault::SmallMmioWindow.fix(booking),
        ));
    } else if !found.is_empty() {
        findings.push(Finding::pass("bars", "assigned"));
    }
    if !on_nouveau.is_empty() {
        findings.push(Finding::fail(
            "nouveau",
            format!("it has taken {on_nouveau}"),
            Fault::Nouveau.fix(booking),
        ));
    }
    findings
}

fn driver(said: &ScriptOutput, asked: &Driver, booking: &Booking) -> Vec<Finding> {
    let has_nvidia = said.all("device").any(|line| line.contains(" 10de:"));
    let is_built_in = !booking.runtime.capabilities().installs_drivers;
    let mut findings = Vec::new();
    match (asked.to_install(), said.get("driver")) {
        (Some(wanted), Some(running))
            if running != wanted && !running.starts_with(&format!("{wanted}.")) =>
        {
            // A driver that its owner has swapped is one of the things that a root disk is kept for.
            let finding = if booking.keeps_root() {
                Finding::warn
            } else {
                Finding::fail
            };
            findings.push(finding(
                "driver",
                format!("{running} is loaded, and {wanted} was asked for"),
                "if you did not load it yourself, `sudo glovebox-setup` loads the installed one",
            ))
        }
        (_, Some(running)) => findings.push(Finding::pass("driver", running)),
        (Some(wanted), None)
            if has_nvidia && said.get("failure").or(said.get("setup")).is_none() =>
        {
            findings.push(Finding::fail(
                "driver",
                format!("{wanted} is not loaded"),
                Fault::DriverNotLoaded.fix(booking),
            ))
        }
        (None, None) if has_nvidia && booking.wants_vgpu_driver() => findings.push(Finding::fail(
            "driver",
            "the vGPU driver is not loaded",
            "`sudo dmesg | grep NVRM` says why; the pool's vgpu.driverUrl must name one that suits its hosts",
        )),
        (None, None) if has_nvidia && is_built_in => findings.push(Finding::fail(
            "driver",
            "none is loaded",
            Fault::DriverNotLoaded.fix(booking),
        )),
        (None, None) => findings.push(Finding::pass("driver", "none is loaded")),
        (Some(_), None) => {}
    }
    findings.extend(
        said.get("smi")
            .map(|line| match line.contains("In Progress") {
                true if booking.switches.is_some() => Finding::fail(
                    "cuda",
                    "the NVLink fabric is not ready",
                    Fault::FabricNotReady.fix(booking),
                ),
                true => Finding::fail(
                    "cuda",
                    "the GPU waits for NVSwitches that it does not have",
                    Fault::WaitsForSwitches.fix(booking),
                ),
                false => Finding::fail(
                    "cuda",
                    format!("nvidia-smi says: {line}"),
                    "`sudo dmesg | grep NVRM` says more",
                ),
            }),
    );
    if nvlink::is_off(booking) && booking.gpus > 1 {
        findings.push(Finding::warn(
            "nvlink",
            "it is off, since these GPUs came without their board's switches; they talk over PCIe",
            "lease all the GPUs of a node; if these are all, `glovebox doctor` tells an administrator what is missing",
        ));
    } else if nvlink::is_off(booking) {
        findings.push(Finding::pass("nvlink", "off, which one GPU does not miss"));
    }
    if booking.slice.is_some() && said.get("driver").is_some() {
        findings.push(licence(said));
    }
    if asked.profiles() {
        findings.extend(profiling(said, booking));
    }
    findings
}

/// Only a warning, since a driver that has just been loaded may not have asked yet.
fn licence(said: &ScriptOutput) -> Finding {
    match said.get("licence") {
        Some(status) if status.starts_with("Licensed") => Finding::pass("licence", status),
        status => Finding::warn(
            "licence",
            format!(
                "the driver says {}, and slows down without one",
                status.unwrap_or("nothing of it")
            ),
            "check again in a minute; `journalctl -u nvidia-gridd` says why, and `glovebox doctor` checks the pool's token",
        ),
    }
}

fn profiling(said: &ScriptOutput, booking: &Booking) -> Option<Finding> {
    let is_for_root_only = said
        .all("parameter")
        .find_map(|line| line.strip_prefix("RmProfilingAdminOnly: "));
    let closed_perf_level = said
        .get("paranoid")
        .and_then(|level| level.parse::<i32>().ok())
        .filter(|&level| level > 1);
    // Where the option is only a wish that we pass on, its owner has done nothing wrong, and has sudo.
    let finding = if booking.runtime.capabilities().installs_drivers {
        Finding::fail
    } else {
        Finding::warn
    };
    match (is_for_root_only, closed_perf_level) {
        (Some("1"), _) => Some(finding(
            "profiling",
            "only root may read the GPU's counters",
            Fault::CountersForRootOnly.fix(booking),
        )),
        (_, Some(level)) => Some(Finding::warn(
            "profiling",
            format!("perf_event_paranoid is {level}"),
            "run perf with sudo",
        )),
        (Some(_), None) => Some(Finding::pass(
            "profiling",
            "GPU counters and perf are open to you",
        )),
        (None, None) => None,
    }
}
