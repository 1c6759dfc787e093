//! Judging an agent's report.

use crate::api::{Baseline, GpuNodeStatus, HandOver, ReportedDevice, Span, Time};
use crate::gpu::sysfs::is_vfio;
use crate::text::count;

/// One failure may be chance.
pub const FAILED_STARTS: usize = 3;
/// How long freed GPUs wait for a good report before their node is quarantined.
const HAND_OVER_PATIENCE: Span = Span::minutes(5);

/// What is wrong. A device in use is not judged, since its guest may be resetting it.
pub fn faults(report: &GpuNodeStatus) -> Vec<String> {
    let known = |address: &str| report.baseline.iter().find(|base| base.address == address);
    let judge = |device: &ReportedDevice| {
        let fault = match known(&device.address) {
            _ if !device.responds => {
                "does not answer: its configuration space reads all ones".into()
            }
            Some(base) if (1..base.link_width).contains(&device.link_width) => {
                format!(
                    "has a link of {} lanes, down from {}",
                    device.link_width, base.link_width
                )
            }
            Some(base) if device.uncorrectable_errors > base.uncorrectable_errors => {
                format!(
                    "has had {}",
                    count(
                        device.uncorrectable_errors - base.uncorrectable_errors,
                        "uncorrectable PCIe error"
                    )
                )
            }
            _ => return None,
        };
        Some(format!("{} ({}) {fault}", device.address, device.name))
    };
    let gone = report.baseline.iter().filter(|base| {
        report
            .devices
            .iter()
            .all(|device| device.address != base.address)
    });
    let idle = report
        .devices
        .iter()
        .filter(|device| is_vfio(&device.driver) && !device.in_use);
    gone.map(|base| format!("{} has gone from the PCI bus", base.address))
        .chain(idle.filter_map(judge))
        .collect()
}

/// Takes in new passthrough devices, and lets go of those given to another driver. It never learns a fault.
pub fn baseline(report: &GpuNodeStatus) -> Vec<Baseline> {
    let mut baseline = report.baseline.clone();
    for device in &report.devices {
        match baseline
            .iter_mut()
            .find(|base| base.address == device.address)
        {
            Some(_) if !is_vfio(&device.driver) => {
                baseline.retain(|base| base.address != device.address)
            }
            // The counters start again at each boot.
            Some(base) => {
                base.uncorrectable_errors =
                    base.uncorrectable_errors.min(device.uncorrectable_errors)
            }
            None if is_vfio(&device.driver) && device.responds => baseline.push(Baseline {
                address: device.address.clone(),
                link_width: device.link_width,
                uncorrectable_errors: device.uncorrectable_errors,
            }),
            None => {}
        }
    }
    baseline
}

#[derive(Debug, PartialEq)]
pub enum GpuCheck {
    Clean,
    Wait(String),
    Quarantine(String),
}

/// Whether GPUs whose guest has gone may be granted again. Others may rightly have `explained` open.
pub fn hand_over(report: &GpuNodeStatus, asked: HandOver, explained: u32, now: Time) -> GpuCheck {
    let open = report.devices.iter().filter(|device| device.in_use).count() as u32;
    let faults = faults(report);
    let is_late = now >= asked.requested_at + HAND_OVER_PATIENCE;
    let why = if report.checks_done < asked.check {
        "the node's agent has not checked the GPUs".into()
    } else if !faults.is_empty() {
        return GpuCheck::Quarantine(faults.join("; "));
    } else if open > explained {
        format!(
            "something on the node still has {} open",
            count(open - explained, "GPU")
        )
    } else {
        return GpuCheck::Clean;
    };
    if is_late {
        GpuCheck::Quarantine(format!("{HAND_OVER_PATIENCE} after a lease, {why}"))
    } else {
        GpuCheck::Wait(why)
    }
}
