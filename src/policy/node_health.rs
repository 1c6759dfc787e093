//! Judging an agent's report.

use crate::api::{Baseline, GpuNodeStatus, HandOver, ReportedDevice, Span, Time};
use crate::model::is_vfio;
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

#[cfg(test)]
mod tests {
    use super::*;

    fn report(change: impl FnOnce(&mut Vec<ReportedDevice>)) -> GpuNodeStatus {
        let gpu = |address: &str| ReportedDevice {
            address: address.into(),
            name: "H100".into(),
            driver: "vfio-pci".into(),
            link_width: 16,
            uncorrectable_errors: 2,
            responds: true,
            ..ReportedDevice::default()
        };
        let mut report = GpuNodeStatus {
            devices: vec![gpu("a"), gpu("b")],
            checks_done: 1,
            ..GpuNodeStatus::default()
        };
        report.baseline = baseline(&report);
        change(&mut report.devices);
        GpuNodeStatus {
            baseline: baseline(&report),
            ..report
        }
    }

    #[test]
    fn a_gpu_is_judged_against_what_it_was() {
        let told = |change: fn(&mut Vec<ReportedDevice>)| faults(&report(change)).join("; ");
        assert!(told(|gpus| gpus[0].responds = false).starts_with("a (H100) does not answer"));
        assert_eq!(
            told(|gpus| gpus[0].link_width = 8),
            "a (H100) has a link of 8 lanes, down from 16"
        );
        assert_eq!(
            told(|gpus| gpus[1].uncorrectable_errors = 3),
            "b (H100) has had 1 uncorrectable PCIe error"
        );
        assert_eq!(told(|gpus| gpus.truncate(1)), "b has gone from the PCI bus");
        assert_eq!(
            told(|gpus| (gpus[0].in_use, gpus[0].responds) = (true, false)),
            ""
        );
        assert_eq!(
            told(|gpus| (
                gpus[0].driver,
                gpus[0].link_width,
                gpus[1].uncorrectable_errors
            ) = ("nvidia".into(), 1, 0)),
            ""
        );
    }

    #[test]
    fn a_hand_over_takes_a_fresh_report_in_which_nothing_unexplained_is_open() {
        let verdict = |report: &GpuNodeStatus, check, explained, now| {
            hand_over(
                report,
                HandOver {
                    check,
                    requested_at: Time(0),
                },
                explained,
                Time(now),
            )
        };
        let idle = report(|_| ());
        let open = report(|gpus| gpus[0].in_use = true);
        assert_eq!(
            [verdict(&idle, 1, 0, 0), verdict(&open, 1, 1, 0)],
            [GpuCheck::Clean, GpuCheck::Clean]
        );
        for (report, check) in [(&idle, 2), (&open, 1)] {
            assert!(matches!(
                [
                    verdict(report, check, 0, 299),
                    verdict(report, check, 0, 300)
                ],
                [GpuCheck::Wait(_), GpuCheck::Quarantine(_)]
            ));
        }
    }
}
