//! The figures of `docs/performance.md`, each beside its baseline. `make bench` runs them one at a time.

mod starts;
mod usage;
mod web;

use std::fs;
use std::io::Read;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::time::{Duration, Instant, SystemTime};

use futures::{AsyncBufReadExt, StreamExt};
use serde_json::{Value, json};

use crate::rig::api::GLOVEBOX;
use crate::rig::cli::{self, Running, User};
use crate::rig::cluster::Cluster;
use crate::rig::lab::Lab;
use crate::rig::local::{Plane, listeners};
use crate::rig::relay::Relay;
use crate::rig::{RUNTIME, eventually, free_port, now, until};

fn timed(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

fn report(what: &str, ours: Vec<f64>, baseline: Vec<f64>, unit: &str) {
    let runs = ours.len();
    let ours = median(ours);
    let baseline = median(baseline);
    println!(
        "\n== {what}: {ours:.3} {unit} against {baseline:.3} {unit}, {:.2} times (medians of {runs})",
        ours / baseline
    );
}

/// Plain `ssh` to a loopback port, with the key that `create` sent.
fn direct_ssh(plane: &Plane, port: &str, command: &str) -> std::process::Command {
    let mut ssh = plane.user.command("ssh");
    let options = "-F /dev/null -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=quiet";
    ssh.args(options.split(' ')).args([
        "-p",
        port,
        "-i",
        ".ssh/id_ed25519",
        "dev@127.0.0.1",
        command,
    ]);
    ssh
}

/// Starts QEMU by hand as the product started `bench`, on a fresh overlay, and returns once SSH works.
fn by_hand(plane: &Plane, arguments: &[String], seed: &[u8], image: &str) -> Running {
    let user = &plane.user;
    let port = free_port().to_string();
    fs::write(user.home.join("seed.img"), seed).unwrap();
    fs::write(user.home.join("console.log"), "").unwrap();
    user.run_line(&format!(
        "qemu-img create -f qcow2 -F qcow2 -b {image} root.qcow2 4G"
    ))
    .ok();
    let line = shlex::try_join(arguments.iter().map(String::as_str))
        .unwrap()
        .replace("127.0.0.1:0-", &format!("127.0.0.1:{port}-"));
    let qemu = user.start_line(&line);
    // The best that anyone could do: no connection is tried until the guest's network is up.
    let deadline = Instant::now() + Duration::from_secs(60);
    while !(fs::read(user.home.join("console.log"))
        .unwrap()
        .utf8_chunks()
        .any(|text| text.valid().contains("glovebox: starting sshd"))
        && direct_ssh(plane, &port, "true").status().unwrap().success())
    {
        assert!(
            Instant::now() < deadline,
            "SSH never answered: {}",
            qemu.stderr()
        );
        std::thread::sleep(Duration::from_millis(20));
    }
    qemu
}

#[test]
#[ignore = "a benchmark: `make bench`"]
fn first_ssh_and_throughput_on_one_machine() {
    let plane = Plane::up();
    let user = &plane.user;
    let mut boots = [vec![], vec![]];
    let mut rates = [vec![], vec![]];
    let image = user.ok("image build mini");
    user.make_key(".ssh/id_ed25519", "-t ed25519");
    for _ in 0..7 {
        boots[0].push(timed(|| {
            user.ok("create bench --no-workspace --no-wait");
            user.ok("ssh bench -- true");
        }));
        let line =
            fs::read_to_string(format!("/proc/{}/cmdline", plane.qemu_pid("bench"))).unwrap();
        let (arguments, seed): (Vec<_>, _) = (
            line.split_terminator('\0').map(Into::into).collect(),
            fs::read(plane.guest_dir("bench").join("seed.img")).unwrap(),
        );
        user.ok("delete bench");
        let mut _qemu = None;
        boots[1].push(timed(|| {
            _qemu = Some(by_hand(&plane, &arguments, &seed, image.trim()))
        }));
    }

    // One guest serves both in turn, since emulated guests differ in speed from boot to boot.
    user.ok("create bench --no-workspace");
    let greets_as_ssh = |port: &u16| {
        let mut connection = std::net::TcpStream::connect(("127.0.0.1", *port)).unwrap();
        connection
            .set_read_timeout(Some(Duration::from_secs(5)))
            .unwrap();
        connection.read_exact(&mut [0; 4]).is_ok()
    };
    let port = listeners(plane.qemu_pid("bench"))
        .iter()
        .map(|address| u16::from_str_radix(address.split_once(':').unwrap().1, 16).unwrap())
        .find(greets_as_ssh)
        .unwrap()
        .to_string();
    let rate = |mut ssh: std::process::Command| {
        100.0 / timed(|| assert_eq!(ssh.output().unwrap().stdout.len(), 100_000_000))
    };
    for _ in 0..5 {
        let mut through = user.command(cli::GLOVEBOX);
        let download = "head -c 100000000 /dev/zero";
        through.args(["ssh", "bench", "--", download]);
        rates[0].push(rate(through));
        rates[1].push(rate(direct_ssh(&plane, &port, download)));
    }
    let [boot, boot_by_hand] = boots;
    let [rate, direct_rate] = rates;
    report("create to first SSH", boot, boot_by_hand, "s");
    report("100 MB through the proxy", rate, direct_rate, "MB/s");
}

/// Each event of the namespace's VirtualMachines, with when it arrived.
fn watch_vms(lab: &Lab) -> mpsc::Receiver<(SystemTime, Value)> {
    let (sender, receiver) = mpsc::channel();
    let client = lab.api.client();
    let path = lab.path("virtualmachines");
    let mut version = String::new();
    RUNTIME.spawn(async move {
        // The server ends a watch that falls behind in a burst.
        loop {
            let request =
                http::Request::get(format!("{path}?watch=true&resourceVersion={version}"));
            let Ok(stream) = client
                .request_stream(request.body(Vec::new()).unwrap())
                .await
            else {
                return;
            };
            let mut lines = Box::pin(stream.lines());
            while let Some(Ok(line)) = lines.next().await {
                let arrived = SystemTime::now();
                let vm = serde_json::from_str::<Value>(&line).unwrap()["object"].take();
                version = vm["metadata"]["resourceVersion"].as_str().unwrap().into();
                sender.send((arrived, vm)).ok();
            }
        }
    });
    receiver
}

/// Seconds from `start` until `count` VMs have been seen to match.
fn until_seen(
    events: &mpsc::Receiver<(SystemTime, Value)>,
    start: SystemTime,
    count: usize,
    matches: impl Fn(&Value) -> bool,
) -> f64 {
    let mut seen = std::collections::BTreeSet::new();
    let last = events.iter().find(|(_, vm)| {
        matches(vm) && seen.insert(vm["metadata"]["name"].to_string()) && seen.len() == count
    });
    last.unwrap().0.duration_since(start).unwrap().as_secs_f64()
}

/// A VM like one of ours, that the controller leaves alone.
fn copy_of(vm: &Value, name: &str) -> Value {
    json!({"apiVersion": vm["apiVersion"], "kind": vm["kind"], "metadata": {"name": name}, "spec": vm["spec"]})
}

fn run_leases(lab: &Lab, names: &[String]) {
    for name in names {
        lab.submit(name, json!({"owner": name})).unwrap();
    }
    until("all run", || {
        lab.api
            .list(&format!(
                "{}?fieldSelector=status.phase=Running",
                lab.path("sandboxes")
            ))
            .len()
            == names.len()
    });
    std::thread::sleep(Duration::from_secs(3));
}

#[test]
#[ignore = "a benchmark: `make bench`"]
fn starting_and_ending_on_a_cluster() {
    let cluster = Cluster::start();
    let _controller = cluster.controller();
    let lab = cluster.lab("bench", 8, 8, json!({}));
    let events = watch_vms(&lab);
    let vms = lab.path("virtualmachines");
    let mut figures = [vec![], vec![]];
    // The stand-in polls, which would load both sides of each comparison.
    cluster.kubevirt.pause(true);
    for number in 0..21 {
        let name = format!("ours-{number}");
        let start = SystemTime::now();
        lab.submit(&name, json!({"owner": name})).unwrap();
        figures[0].push(1e3 * until_seen(&events, start, 1, |vm| vm["metadata"]["name"] == name));
        std::thread::sleep(Duration::from_millis(1200));
        let direct = copy_of(
            &lab.get(&format!("virtualmachines/{name}")).unwrap(),
            "direct",
        );
        figures[1].push(1e3 * timed(|| drop(lab.api.create(&vms, direct))));
        lab.api.delete(&format!("{vms}/direct"));
        lab.api.delete(&lab.path(&format!("sandboxes/{name}")));
        std::thread::sleep(Duration::from_millis(1500));
    }
    let [ours, direct] = figures;
    report(
        "Sandbox applied to VirtualMachine stored",
        ours,
        direct,
        "ms",
    );

    for count in [1, 64] {
        let mut figures = [vec![], vec![]];
        for round in 0..3 {
            cluster.kubevirt.pause(false);
            let names: Vec<_> = (0..count)
                .map(|number| format!("end-{count}-{round}-{number}"))
                .collect();
            run_leases(&lab, &names);
            let model = lab.get(&format!("virtualmachines/{}", names[0])).unwrap();
            names.iter().for_each(|name| {
                drop(
                    lab.api
                        .create(&vms, copy_of(&model, &format!("direct-{name}"))),
                )
            });
            let end = jiff::Timestamp::from_second(now() + 9).unwrap();
            for name in &names {
                lab.api.patch(
                    &lab.path(&format!("sandboxes/{name}/status")),
                    json!({"status": {"expiresAt": end}}),
                );
            }
            std::thread::sleep(Duration::from_secs(2));
            cluster.kubevirt.pause(true);
            figures[1].push(
                1e3 * timed(|| {
                    names
                        .iter()
                        .for_each(|name| lab.api.delete(&format!("{vms}/direct-{name}")))
                }),
            );
            let is_ours = |vm: &Value| {
                names.iter().any(|name| vm["metadata"]["name"] == *name)
                    && vm["metadata"]["deletionTimestamp"].is_string()
            };
            figures[0].push(1e3 * until_seen(&events, end.into(), count, is_ours));
            cluster.kubevirt.pause(false);
            lab.api.delete(&lab.path("sandboxes"));
            until("they have gone", || {
                lab.api.list(&lab.path("sandboxes")).is_empty() && lab.api.list(&vms).is_empty()
            });
        }
        let [ours, direct] = figures;
        report(
            &format!("expiry to delete sent, {count} at once"),
            ours,
            direct,
            "ms",
        );
    }
}

#[test]
#[ignore = "a benchmark: `make bench`"]
fn writes_of_a_settled_pool() {
    let cluster = Cluster::start();
    let (relay, user) = Relay::start(&cluster, "counted", 0);
    let _programs = ["controller", "agent --node settled-1"].map(|program| user.start(program));
    let lab = cluster.lab("settled", 2, 8, json!({}));
    run_leases(
        &lab,
        &(0..16)
            .map(|number| format!("runs-{number}"))
            .collect::<Vec<_>>(),
    );
    (0..8).for_each(|number| {
        drop(
            lab.submit(&format!("waits-{number}"), json!({"owner": "waiter"}))
                .unwrap(),
        )
    });
    // The expected starts follow within a few seconds.
    std::thread::sleep(Duration::from_secs(15));
    let settling = std::mem::take(&mut *relay.writes.lock().unwrap());
    std::thread::sleep(Duration::from_secs(70));
    let (lock, others): (Vec<_>, Vec<_>) = relay
        .writes
        .lock()
        .unwrap()
        .drain(..)
        .partition(|write| write.ends_with("/leases/glovebox-controller"));
    println!(
        "\n== a settled pool, for 70 s: {} renewals of the leader lock and {others:?}, after {} writes to settle",
        lock.len(),
        settling.len()
    );
    assert_eq!(others, [] as [String; 0]);
}

#[test]
#[ignore = "a benchmark: `make bench`"]
fn memory_of_the_controller() {
    let cluster = Cluster::start();
    cluster.kubevirt.pause(true);
    let setting_up = cluster.controller();
    let lab = cluster.lab("large", 128, 8, json!({}));
    let in_parallel = |path: String, objects: Vec<Value>| {
        let create = async |object| {
            lab.api
                .send("POST", &path, &object)
                .await
                .map(drop)
                .unwrap()
        };
        RUNTIME.block_on(futures::stream::iter(objects).for_each_concurrent(8, create));
    };
    let pod = |number: u32| {
        let env: Vec<_> = (0..20)
            .map(|index| json!({"name": format!("SETTING_{index}"), "value": "x".repeat(40)}))
            .collect();
        let container = json!({"name": "c", "image": "c", "env": env, "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}}});
        json!({"metadata": {"name": format!("other-{number}")}, "spec": {"nodeName": format!("large-{}", number % 128 + 1), "containers": [container]}})
    };
    in_parallel(lab.path("pods"), (0..5000).map(pod).collect());
    let key = lab.alice.make_key("key", "-t ed25519");
    let tomorrow = jiff::Timestamp::from_second(now() + 86_400).unwrap();
    let sandbox = |number: u32| {
        let spec = json!({"owner": format!("user-{}", number / 2), "sshKeys": [key], "lease": {"notBefore": tomorrow}});
        json!({"apiVersion": "glovebox.dev/v1alpha1", "kind": "Sandbox", "metadata": {"name": format!("box-{number}")}, "spec": spec})
    };
    let mut controller = setting_up;
    for batch in [0..1000, 1000..10_000] {
        let total = batch.end;
        let booking = timed(|| {
            in_parallel(lab.path("sandboxes"), batch.map(sandbox).collect());
            let unbooked = format!(
                "{}?fieldSelector=status.phase!=Queued&limit=1",
                lab.path("sandboxes")
            );
            while !lab.api.list(&unbooked).is_empty() {
                std::thread::sleep(Duration::from_secs(5));
            }
        });
        let (while_booking, user): (_, &User) = (
            peak_memory(&controller),
            &cluster.user("admin", "controllers"),
        );
        crate::rig::signal(controller.pid(), rustix::process::Signal::TERM);
        controller.finish();
        controller = user.start("controller");
        lab.edit_pool(json!({"lease": {"keepRecord": format!("{total}s")}}));
        eventually("a new controller has planned", || {
            lab.api
                .get(&format!("{GLOVEBOX}/sandboxpools/large"))
                .filter(|pool| {
                    pool["status"]["observedGeneration"] == pool["metadata"]["generation"]
                })
        });
        println!(
            "\n== {total} sandboxes: a peak of {while_booking:.1} MiB while booking them in {booking:.0} s, and of {:.1} MiB after a restart",
            peak_memory(&controller)
        );
    }
}

/// Resident, in MiB.
fn peak_memory(program: &Running) -> f64 {
    let process = procfs::process::Process::new(program.pid().try_into().unwrap()).unwrap();
    process.status().unwrap().vmhwm.unwrap() as f64 / 1024.0
}

/// Seconds, in user and system mode together.
fn cpu_time(program: &Running) -> f64 {
    let stat = procfs::process::Process::new(program.pid().try_into().unwrap())
        .unwrap()
        .stat()
        .unwrap();
    (stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64
}

#[test]
#[ignore = "a benchmark: `make bench`"]
fn cpu_of_the_controller_while_pods_come_and_go_elsewhere() {
    const SECONDS: u32 = 60;
    let cluster = Cluster::start();
    let (relay, user) = Relay::start(&cluster, "counted", 0);
    let controller = user.start("controller");
    let lab = cluster.lab("churn", 128, 8, json!({}));
    for number in 0..128 + 1000 {
        lab.submit(
            &format!("box-{number}"),
            json!({"owner": format!("user-{number}"), "gpus": {"count": 8}}),
        )
        .unwrap();
    }
    let unsettled = format!(
        "{}?fieldSelector=status.phase!=Queued,status.phase!=Running&limit=1",
        lab.path("sandboxes")
    );
    while !lab.api.list(&unsettled).is_empty()
        || !std::mem::take(&mut *relay.writes.lock().unwrap())
            .iter()
            .all(|write| write.contains("/leases/"))
    {
        std::thread::sleep(Duration::from_secs(5));
    }
    cluster.kubevirt.pause(true);
    // The first sweep after a guest has started looks at it once more.
    std::thread::sleep(Duration::from_secs(70));

    let container = json!({"name": "c", "image": "c", "resources": {"requests": {"cpu": "100m"}}});
    let cpu_before = cpu_time(&controller);
    relay.reads.store(0, Relaxed);
    let start = Instant::now();
    for number in 0..SECONDS * 10 {
        let name = format!("other-{number}");
        let spec = json!({"nodeName": "elsewhere", "terminationGracePeriodSeconds": 0, "containers": [container]});
        lab.api.create(
            &lab.path("pods"),
            json!({"metadata": {"name": name}, "spec": spec}),
        );
        lab.api.delete(&lab.path(&format!("pods/{name}")));
        std::thread::sleep((Duration::from_millis(100) * number).saturating_sub(start.elapsed()));
    }
    let seconds = start.elapsed().as_secs_f64();
    println!(
        "\n== 1,024 GPUs, 1,000 waiting, {:.1} pods a second: {:.2}% of a core, {:.2} reads a second",
        f64::from(SECONDS * 10) / seconds,
        (cpu_time(&controller) - cpu_before) / seconds * 100.0,
        f64::from(relay.reads.load(Relaxed)) / seconds
    );
}
