use super::*;
use crate::api::{Kernel, RuntimeKind, Slice};
use crate::model::finding::{failures, render};

const HEALTHY: &str = "release: 6.12\ncmdline: ro \"dyndbg=file a +p\"\nparanoid: -1\ndriver: 580.65.06\n\
        parameter: RmProfilingAdminOnly: 0\ndevice: 0000:01:00.0 10de:2331 0x030200 nvidia 0\ncloud-init: {\"v1\": {\"errors\": []}}\n";

fn judged(report: &str) -> Vec<Finding> {
    let booking = Booking {
        gpus: 1,
        driver: Some(Driver {
            version: Some("580".into()),
            ..Driver::default()
        }),
        ..Booking::default()
    };
    let kernel = Some(Kernel {
        args: vec!["dyndbg=file a +p".into()],
        ..Kernel::default()
    });
    judge(
        &ScriptOutput::parse(report),
        &SandboxSpec {
            kernel,
            ..SandboxSpec::default()
        },
        &booking,
        None,
    )
}

#[test]
fn a_healthy_guest_passes_every_check() {
    let checks: Vec<_> = judged(HEALTHY)
        .iter()
        .map(|finding| finding.check)
        .collect();
    assert_eq!(
        (checks.join(" "), failures(&judged(HEALTHY))),
        ("cloud-init kernel gpus bars driver profiling".into(), 0)
    );
}

#[test]
fn a_slice_is_asked_for_its_licence() {
    let slice = Slice {
        type_name: "A10-12Q".into(),
        per_card: 2,
        several: false,
        profiling: false,
    };
    let booking = Booking {
        gpus: 1,
        slice: Some(slice),
        driver: Some(Driver::default()),
        ..Booking::default()
    };
    let told = |report: &str| {
        render(&judge(
            &ScriptOutput::parse(report),
            &SandboxSpec::default(),
            &booking,
            None,
        ))
    };
    assert!(
        !told(&format!("{HEALTHY}licence: Licensed (Expiry: 2027-1-4)")).contains("slows down")
    );
    assert!(
        told(&format!("{HEALTHY}licence: Unlicensed (Restricted)"))
            .contains("Unlicensed (Restricted), and slows down")
    );
    assert!(
        told(&HEALTHY.replace("driver: ", "other: ")).contains("the vGPU driver is not loaded")
    );
}

#[test]
fn each_known_failure_has_its_cause_and_its_fix() {
    let invalid =
        "\nlog: [ 5.1] NVRM: This PCI I/O region assigned to your NVIDIA device is invalid:\n";
    for (from, to, expected) in [
        ("\n", invalid, "64-bit MMIO window is too small"),
        ("nvidia 0", "- 1", "X-PciMmio64Mb"),
        ("nvidia 0", "nouveau 0", "modprobe -r nouveau"),
        ("0x030200", "0x040300", "0 of 1 GPU on the bus"),
        (
            "580.65.06",
            "5801.1",
            "5801.1 is loaded, and 580 was asked for",
        ),
        ("driver: ", "other: ", "580 is not loaded"),
        ("Only: 0", "Only: 1", "only root may read"),
        ("a +p", "b +p", "it was not given: \"dyndbg=file a +p\""),
        ("[]", "[\"runcmd failed\"]", "runcmd failed"),
        (
            "\n",
            "\nsmi: State : In Progress\n",
            "NVreg_NvLinkDisable=1",
        ),
        (
            "\n",
            "\nlog: NVRM: Xid 79, GPU has fallen off the bus\n",
            "recycle the node",
        ),
        (
            "\n",
            "\nfailure: no open driver 999 is on offer\n",
            "no open driver 999",
        ),
    ] {
        let findings = judged(&HEALTHY.replacen(from, to, 1));
        assert!(
            failures(&findings) == 1 && render(&findings).contains(expected),
            "{}",
            render(&findings)
        );
    }
}

#[test]
fn several_gpus_without_nvlink_are_warned_of() {
    let driver = Some(Driver::default());
    let booking = Booking {
        gpus: 8,
        model: "H100 SXM5".into(),
        driver,
        ..Booking::default()
    };
    let told = |booking| {
        render(&judge(
            &ScriptOutput::parse(HEALTHY),
            &SandboxSpec::default(),
            &booking,
            None,
        ))
    };
    assert!(told(booking.clone()).contains("WARN  nvlink"));
    assert!(
        !told(Booking {
            direct_nvlink: true,
            ..booking
        })
        .contains("nvlink")
    );
}

proptest::proptest! {
    #![proptest_config(crate::parser_tests::seeded())]

    #[test]
    fn whatever_a_guest_reports_is_judged_in_text_that_a_terminal_can_take(report in crate::parser_tests::text_with(&[
        "\ndevice: ", "\ndriver: ", "\ncmdline: ", "\nparanoid: ", "\nparameter: ", "\ncloud-init: ", "10de:2331 ", "0x030200 ", " ", "\"", "\x1b",
    ])) {
        let rendered = render(&judged(&report));
        assert!(rendered.contains("gpus") && !rendered.contains('\x1b'), "{rendered:?}");
    }
}

fn judged_on_kata(report: &str, arguments: &[&str]) -> Vec<Finding> {
    let booking = Booking {
        runtime: RuntimeKind::Kata,
        gpus: 1,
        driver: Some(Driver::default()),
        ..Booking::default()
    };
    let kernel = Kernel {
        args: arguments.iter().map(|&argument| argument.into()).collect(),
        ..Kernel::default()
    };
    let spec = SandboxSpec {
        kernel: Some(kernel),
        ..SandboxSpec::default()
    };
    let pool = SandboxPool::new("kata", Default::default());
    judge(&ScriptOutput::parse(report), &spec, &booking, Some(&pool))
}

#[test]
fn where_kata_drops_arguments_only_the_owners_own_fail_the_check() {
    let report = HEALTHY.replace("Only: 0", "Only: 1");
    let unasked = judged_on_kata(&report, &[]);
    let told = render(&unasked);
    assert_eq!(failures(&unasked), 0, "{told}");
    assert!(
        told.contains("WARN  profiling") && told.contains("allowedHypervisorAnnotations"),
        "{told}"
    );
    assert_eq!(failures(&judged_on_kata(&report, &["nokaslr"])), 1);
}

#[test]
fn no_fix_on_kata_names_what_kata_lacks() {
    let logged = KNOWN_FAILURES.map(|(words, ..)| format!("{HEALTHY}log: {words}\n"));
    let reported = [
        HEALTHY.replace("nvidia 0", "nouveau 1"),
        HEALTHY.replace("driver: ", "other: "),
        format!("{HEALTHY}smi: State : In Progress\n"),
    ];
    for report in logged.iter().chain(&reported) {
        let findings = judged_on_kata(report, &[]);
        let told = render(&findings);
        assert!(failures(&findings) > 0, "{told}");
        for lacking in [
            "systemctl",
            "modprobe",
            "--driver",
            "--module-option",
            "--kernel-arg",
            "KubeVirt as",
            "glovebox-setup",
        ] {
            assert!(!told.contains(lacking), "{told}");
        }
    }
}
