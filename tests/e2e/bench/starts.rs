//! What a kept root and a saved image save, and what saving costs.

use std::fs;

use rustix::process::Signal;

use super::{direct_ssh, report, timed};
use crate::rig::cli::Running;
use crate::rig::local::Plane;
use crate::rig::server::{respond, serve_http};
use crate::rig::{cache, free_port, signal, until};

const GUEST: &str = "--memory 2Gi --disk 8Gi";

fn rounds() -> usize {
    std::env::var("BENCH_ROUNDS").map_or(3, |rounds| rounds.parse().unwrap())
}

/// Returns its port.
fn serve_mirror() -> u16 {
    serve_http(None, |request| {
        let name = request.uri().path().rsplit('/').next().unwrap();
        let file = reqwest::Url::from_directory_path(cache().join("test-programs/mirror")).unwrap();
        let file = file
            .join(&format!("./{name}"))
            .unwrap()
            .to_file_path()
            .unwrap();
        std::future::ready(fs::read(file).map_or(respond(404, ""), |bytes| respond(200, bytes)))
    })
}

/// What QEMU needs to boot the present disks of `sandbox` by hand, in the user's home.
struct ByHand(Vec<String>);

impl ByHand {
    /// Ends the sandbox.
    fn take_over(plane: &Plane, sandbox: &str) -> Self {
        let user = &plane.user;
        user.ssh(sandbox, "sync");
        let line =
            fs::read_to_string(format!("/proc/{}/cmdline", plane.qemu_pid(sandbox))).unwrap();
        let dir = shlex::try_quote(plane.guest_dir(sandbox).to_str().unwrap())
            .unwrap()
            .into_owned();
        user.run_line(&format!(
            "cp -r {dir}/image {dir}/root.qcow2 {dir}/seed.img {dir}/uefi-variables.fd ."
        ))
        .ok();
        user.ok(&format!("delete {sandbox}"));
        // Without the firewall, which is a process of ours.
        let words: Vec<_> = line.split_terminator('\0').map(String::from).collect();
        let is_wanted =
            |pair: &&[String]| !pair[1].contains("from-guest") && !pair[1].contains("to-network");
        let options = words[3..].chunks(2).filter(is_wanted).flatten();
        Self(words[..3].iter().chain(options).cloned().collect())
    }

    /// Until cloud-init has finished, as `create` waits for that too.
    fn boot(&self, plane: &Plane) -> Running {
        let port = free_port().to_string();
        fs::write(plane.user.home.join("console.log"), "").unwrap();
        let line = shlex::try_join(self.0.iter().map(String::as_str)).unwrap();
        let qemu = plane
            .user
            .start_line(&line.replace("127.0.0.1:0-:22", &format!("127.0.0.1:{port}-:22")));
        let finished = "until [ -e /run/cloud-init/result.json ]; do sleep 1; done";
        let console = || {
            String::from_utf8_lossy(&fs::read(plane.user.home.join("console.log")).unwrap())
                .into_owned()
        };
        while !console().contains("glovebox: starting sshd")
            || !direct_ssh(plane, &port, finished)
                .status()
                .unwrap()
                .success()
        {
            assert!(qemu.stderr().is_empty(), "{}", qemu.stderr());
            std::thread::sleep(std::time::Duration::from_millis(200));
        }
        qemu
    }
}

#[test]
#[ignore = "a benchmark, whose guests reach a mirror on the loopback: `make bench`"]
fn a_kept_root_and_a_saved_image_against_setting_up_afresh() {
    assert!(
        std::env::var_os("CONFINED").is_some(),
        "its guests are online; use `make bench`"
    );
    let plane = Plane::up();
    let user = &plane.user;
    user.ok("local up --online");
    user.make_key(".ssh/id_ed25519", "-t ed25519");
    let port = serve_mirror();
    let sources = format!(
        "#cloud-config\napt: {{preserve_sources_list: true}}\nwrite_files:\n- {{path: /etc/apt/sources.list, content: 'deb [trusted=yes] http://10.0.2.2:{port} ./'}}\n"
    );
    fs::write(user.home.join("mirror.yaml"), sources).unwrap();
    let create = format!(
        "create bench --image debian {GUEST} --with kernel-dev --keep-root --host-port {port} --user-data mirror.yaml"
    );
    let afresh = timed(|| _ = user.ok(&create));
    println!(
        "\n== setting up afresh: {afresh:.0} s\n{}",
        user.ok("show bench")
    );

    let name = format!("bench-{}", std::process::id());
    // e2image would send the free blocks too, as zeros.
    let used = r#"sudo dumpe2fs /dev/vda1 2>/dev/null | mawk -F": " "/^  Free blocks/ { n = split(\$2, free, \", \"); for (i = 1; i <= n; i++) { m = split(free[i], ends, \"-\"); if (ends[m] - ends[1] > 256) { if (ends[1] > at) print at + 0, ends[1] - at; at = ends[m] + 1 } } }""#;
    let copy = "while read -r at count; do dd if=/dev/vda1 bs=1M iflag=direct,skip_bytes,count_bytes skip=$((at * 4096)) count=$((count * 4096)) status=none; done";
    let plain_copy = format!("{used} | sudo sh -c '{copy}' | zstd -1 -q -c");
    fs::write(user.home.join("copy.sh"), plain_copy).unwrap();
    let plain_copy = format!(
        "sh -c '\"$0\" ssh bench -- sh <copy.sh >copy.zst' {}",
        crate::rig::cli::GLOVEBOX
    );
    let mut saves = [vec![], vec![]];
    for _ in 0..rounds() {
        saves[0].push(timed(|| _ = user.ok(&format!("image save {name} --yes"))));
        saves[1].push(timed(|| _ = user.run_line(&plain_copy).ok()));
    }
    let [ours, plain] = saves;
    assert!(fs::metadata(user.home.join("copy.zst")).unwrap().len() > 100 << 20);
    report(
        "image save against a compressed copy of the used blocks",
        ours,
        plain,
        "s",
    );

    let by_hand = ByHand::take_over(&plane, "bench");
    let mut boots = [vec![], vec![], vec![]];
    for _ in 0..rounds() {
        let mut qemu = None;
        boots[0].push(timed(|| qemu = Some(by_hand.boot(&plane))));
        let mut qemu = qemu.unwrap();
        signal(qemu.pid(), Signal::TERM);
        until("it has gone", || qemu.has_exited());
        boots[1].push(timed(|| _ = user.ok("again bench")));
        user.ok("delete bench");
        let from_the_image =
            format!("create saved --image {name} {GUEST} --with kernel-dev --no-workspace");
        boots[2].push(timed(|| _ = user.ok(&from_the_image)));
        user.ok("delete saved");
    }
    user.ok(&format!("image delete {name} --yes"));
    let [plain, again, saved] = boots;
    report(
        "again on a kept root against a plain boot",
        again.clone(),
        plain.clone(),
        "s",
    );
    report(
        "create from a saved image against a plain boot",
        saved.clone(),
        plain,
        "s",
    );
    report("setting up afresh against again", vec![afresh], again, "s");
    report(
        "setting up afresh against a saved image",
        vec![afresh],
        saved,
        "s",
    );
}
