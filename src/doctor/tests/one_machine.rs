use super::*;
use crate::api::{GpuNodeStatus, Size};
use crate::doctor::machine::Machine;

#[test]
fn every_check_of_one_machine_passes_and_trips() {
    let report: GpuNodeStatus = serde_json::from_value(report()).unwrap();
    let healthy = Machine {
        has_iommu: true,
        report,
        memory: Size::gibibytes(64),
        ..Machine::default()
    };
    assert!(
        healthy
            .examine()
            .iter()
            .all(|finding| finding.outcome == Outcome::Pass)
    );
    let breakages: [fn(&mut Machine); 9] = [
        |machine| {
            machine
                .missing
                .push(("no QEMU".into(), "install it".into()))
        },
        |machine| machine.without_kvm = Some("no KVM"),
        |machine| machine.has_iommu = false,
        |machine| machine.report.devices[0].driver = "nvidia".into(),
        |machine| machine.report.devices[0].group_members[1].driver = "snd_hda_intel".into(),
        |machine| machine.report.devices[0].responds = false,
        |machine| machine.closed_groups.push("/dev/vfio/1".into()),
        |machine| machine.memlock = Some(Size(8)),
        |machine| machine.qemu_version = "7.2.0".into(),
    ];
    for (index, passed) in healthy.examine().iter().enumerate() {
        let mut machine = healthy.clone();
        breakages[index](&mut machine);
        let tripped: Vec<_> = machine
            .examine()
            .into_iter()
            .filter(|finding| finding.outcome != Outcome::Pass)
            .map(|finding| finding.check)
            .collect();
        assert_eq!(tripped, [passed.check]);
    }
}
