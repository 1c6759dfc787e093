//! Judging an agent's report.

use crate::api::{Allocation, Baseline, GpuNodeStatus, HandOver, ReportedDevice, Span, Time};
use crate::model::{GuestState, is_vfio};
use crate::text::{count, listed};

/// One failure may be chance.
pub const FAILED_STARTS: usize = 3;
/// How long freed GPUs wait for a good report before their node is quarantined.
const HAND_OVER_PATIENCE: Span = Span::minutes(5);

#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub address: String,
    /// With the address.
    pub words: String,
}

pub fn describe(faults: &[Fault]) -> String {
    Vec::from_iter(faults.iter().map(|fault| &*fault.words)).join("; ")
}

/// DRA gives a card back to NVIDIA's driver between leases.
fn is_for_guests(device: &ReportedDevice, allocation: Allocation) -> bool {
    allocation == Allocation::Dra || is_vfio(&device.driver)
}

/// What is wrong. A device in use is not judged, since its guest may be resetting it.
pub fn faults(report: &GpuNodeStatus, allocation: Allocation) -> Vec<Fault> {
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
        Some(Fault {
            address: device.address.clone(),
            words: format!("{} ({}) {fault}", device.address, device.name),
        })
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
        .filter(|device| is_for_guests(device, allocation) && !device.in_use);
    gone.map(|base| Fault {
        address: base.address.clone(),
        words: format!("{} has gone from the PCI bus", base.address),
    })
    .chain(idle.filter_map(judge))
    .collect()
}

/// Takes in new passthrough devices, and lets go of those given to another driver. It never learns a fault.
pub fn baseline(report: &GpuNodeStatus, allocation: Allocation) -> Vec<Baseline> {
    let mut baseline = report.baseline.clone();
    for device in &report.devices {
        match baseline
            .iter_mut()
            .find(|base| base.address == device.address)
        {
            Some(_) if !is_for_guests(device, allocation) => {
                baseline.retain(|base| base.address != device.address)
            }
            // The counters start again at each boot.
            Some(base) => {
                base.uncorrectable_errors =
                    base.uncorrectable_errors.min(device.uncorrectable_errors)
            }
            None if is_for_guests(device, allocation) && device.responds => {
                baseline.push(Baseline {
                    address: device.address.clone(),
                    link_width: device.link_width,
                    uncorrectable_errors: device.uncorrectable_errors,
                    quarantined: false,
                })
            }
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
    QuarantineCards(Vec<Fault>),
}

/// Whether GPUs whose guest has gone may be granted again. Others may rightly have `explained` open.
pub fn hand_over(report: &GpuNodeStatus, asked: HandOver, explained: u32, now: Time) -> GpuCheck {
    let open = report.devices.iter().filter(|device| device.in_use).count() as u32;
    let faults = faults(report, Allocation::DevicePlugin);
    let is_late = now >= asked.requested_at + HAND_OVER_PATIENCE;
    let why = if report.checks_done < asked.check {
        "the node's agent has not checked the GPUs".into()
    } else if !faults.is_empty() {
        return GpuCheck::Quarantine(describe(&faults));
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

/// Counts a first start against each of its `cards`, since nothing says which is at fault, and returns those that have failed too often.
pub fn count_start_of_cards(
    report: &mut GpuNodeStatus,
    lease_id: &str,
    cards: &[String],
    state: &GuestState,
) -> Vec<Fault> {
    let mut faults = Vec::new();
    for card in cards {
        match state {
            GuestState::NodeFault(why) => {
                let leases = report
                    .failed_starts_by_card
                    .entry(card.clone())
                    .or_default();
                if !leases.iter().any(|id| id == lease_id) {
                    leases.push(lease_id.into());
                }
                if leases.len() >= FAILED_STARTS {
                    report.failed_starts_by_card.remove(card);
                    faults.push(Fault {
                        address: card.clone(),
                        words: format!("{FAILED_STARTS} starts in a row with {card} have failed, the last because {why:.512}"),
                    });
                }
            }
            GuestState::Silent | GuestState::Ready => {
                report.failed_starts_by_card.remove(card);
                // Those of leases without GPUs.
                report.failed_starts.clear();
            }
            _ => {}
        }
    }
    faults
}

/// As [`hand_over`], for a lease whose `cards` are known. No other card of the node holds it up, or is blamed.
pub fn hand_over_cards(
    report: &GpuNodeStatus,
    asked: HandOver,
    cards: &[String],
    now: Time,
) -> GpuCheck {
    let mut faults = faults(report, Allocation::Dra);
    faults.retain(|fault| cards.contains(&fault.address));
    let is_open = |card: &&String| {
        report
            .devices
            .iter()
            .any(|device| device.address == **card && device.in_use)
    };
    let (doubtful, why) = match report.checks_done < asked.check {
        true => (Vec::from_iter(cards), "the node's agent has not checked"),
        false => (
            Vec::from_iter(cards.iter().filter(is_open)),
            "something on the node still holds",
        ),
    };
    if !doubtful.is_empty() && now < asked.requested_at + HAND_OVER_PATIENCE {
        return GpuCheck::Wait(format!("{why} {}", listed(doubtful)));
    }
    faults.extend(doubtful.into_iter().map(|card| Fault {
        address: card.clone(),
        words: format!("{HAND_OVER_PATIENCE} after a lease, {why} {card}"),
    }));
    match faults.is_empty() {
        true => GpuCheck::Clean,
        false => GpuCheck::QuarantineCards(faults),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLUGIN: Allocation = Allocation::DevicePlugin;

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
        report.baseline = baseline(&report, PLUGIN);
        change(&mut report.devices);
        GpuNodeStatus {
            baseline: baseline(&report, PLUGIN),
            ..report
        }
    }

    #[test]
    fn a_gpu_is_judged_against_what_it_was() {
        let told =
            |change: fn(&mut Vec<ReportedDevice>)| describe(&faults(&report(change), PLUGIN));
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
    fn a_lease_whose_cards_are_known_answers_for_those_alone() {
        let asked = HandOver {
            check: 1,
            requested_at: Time(0),
        };
        let verdict = |report: &GpuNodeStatus, card: &str, now| match hand_over_cards(
            report,
            asked,
            &[card.into()],
            Time(now),
        ) {
            GpuCheck::QuarantineCards(faults) => GpuCheck::Quarantine(describe(&faults)),
            other => other,
        };
        let open = report(|gpus| gpus[0].in_use = true);
        let dead = report(|gpus| (gpus[0].driver, gpus[0].responds) = ("nvidia".into(), false));
        assert_eq!(
            [verdict(&open, "b", 0), verdict(&dead, "b", 0)],
            [GpuCheck::Clean, GpuCheck::Clean]
        );
        assert!(matches!(verdict(&open, "a", 299), GpuCheck::Wait(_)));
        assert_eq!(
            verdict(&open, "a", 300),
            GpuCheck::Quarantine("5m after a lease, something on the node still holds a".into())
        );
        assert!(
            matches!(verdict(&dead, "a", 0), GpuCheck::Quarantine(why) if why.contains("does not answer"))
        );
    }

    #[test]
    fn a_card_is_blamed_for_three_failed_starts_in_a_row_of_its_own() {
        let mut report = GpuNodeStatus::default();
        let mut blamed = |lease: &str, cards: &str, state: &GuestState| {
            let cards = Vec::from_iter(cards.chars().map(String::from));
            let faults = count_start_of_cards(&mut report, lease, &cards, state);
            String::from_iter(faults.into_iter().map(|fault| fault.address))
        };
        let failed = &GuestState::NodeFault("no".into());
        assert_eq!(blamed("1", "ab", failed), "");
        assert_eq!(blamed("1", "ab", failed), "");
        assert_eq!(blamed("2", "ab", failed), "");
        assert_eq!(blamed("3", "b", &GuestState::Ready), "");
        assert_eq!(blamed("4", "abc", failed), "a");
        assert_eq!(blamed("5", "a", failed), "");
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
