//! The Kata runtime on a real kubelet, installed by the chart. The handler is really runc.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::rig::api::GLOVEBOX;
use crate::rig::node::{self, NAME};
use crate::rig::registry::Registry;
use crate::rig::{seconds, throughout, until};

#[test]
#[ignore = "needs root and a kubelet: `make test-confined`"]
fn the_gate_refuses_runc_and_with_another_node_boot_id_a_lease_has_its_whole_life() {
    let (cluster, mut node) = node::start(&PathBuf::from(std::env::var_os("TEST_IMAGE").unwrap()));
    let lab = cluster.enter("sandboxes");
    let api = &cluster.admin;
    let registry = Registry::start(&cluster.dir, false);
    let tools = cluster.user("admin", "images");
    let image = format!("{}/kata:1", registry.address);
    tools.ok(&format!("image push kata {image}"));
    let pack = "mkdir -p shell/bin; cp $0 shell/bin/sh; ln -s sh shell/bin/tee; tar -C shell -cf shell.tar .";
    tools
        .run_line(&format!("sh -c '{pack}' {}", node::busybox().display()))
        .ok();
    tools.ok(&format!(
        "image push shell.tar {}/shell:1",
        registry.address
    ));

    let class = json!({"metadata": {"name": "kata-qemu-nvidia-gpu"}, "handler": node::KATA_HANDLER, "overhead": {"podFixed": {"cpu": "100m", "memory": "100Mi"}}});
    api.create("/apis/node.k8s.io/v1/runtimeclasses", class);
    let offer = || {
        api.patch(
            &format!("/api/v1/nodes/{NAME}/status"),
            json!({"status": {"capacity": {"nvidia.com/pgpu": "1"}}}),
        )
    };
    api.patch(&format!("/api/v1/nodes/{NAME}"), json!({"metadata": {"labels": {"nvidia.com/gpu.workload.config": "vm-passthrough", "nvidia.com/gpu.present": "true"}}}));
    offer();
    let pool = json!({
        "runtime": "Kata",
        "kata": {"activity": true},
        "network": {"unenforced": "Allow"},
        "catalog": {"images": [{"name": "debian", "reference": image}]},
        "defaults": {"image": "debian", "cpusPerGPU": 1, "memoryPerGPU": "512Mi"},
        "lease": {"shutdownGrace": "5s", "max": "1h"},
    });
    let values = cluster.dir.join("values.json");
    std::fs::write(&values, json!({"image": {"repository": "localhost/glovebox"}, "engineersGroup": "engineers", "pool": {"spec": pool}}).to_string()).unwrap();
    cluster
        .helm(&format!(
            "install glovebox CHART --create-namespace --wait --timeout 3m --values {}",
            values.display()
        ))
        .ok();
    lab.until_pool_says("1/1");
    let report = || {
        api.get(&format!("{GLOVEBOX}/gpunodes/{NAME}"))
            .unwrap_or_default()["status"]
            .take()
    };
    until("the chart's agent reports", || {
        report()["reportedAt"].is_string()
    });

    let refused = lab.alice.run("create runc").fails(
        1,
        "this pod shares the node's kernel, so nothing was started in it",
    );
    assert!(
        lab.alice.until_phase("runc", "Ended")["bootedAt"].is_null(),
        "{refused:?}"
    );
    assert_eq!(report()["failedStarts"].as_array().unwrap().len(), 1);

    node.pretend_another_boot(&cluster);
    offer();
    lab.until_pool_says("1/1");
    lab.alice
        .run(&format!("create bare --image {}/shell:1", registry.address))
        .fails(1, "the image has no /usr/sbin/sshd");
    // Under runc there is neither a GPU nor a command line of our making, and the check sees both.
    let created = lab
        .alice
        .run("create dev --for 10m --kernel-arg nokaslr")
        .fails(1, "Kata has dropped them");
    assert!(
        created.stdout.starts_with("dev: ready")
            && created.stderr.contains("0 of 1 GPU on the bus"),
        "{created:?}"
    );
    // This kubelet warns of that for every pod, and starts it all the same.
    assert!(!created.stderr.contains("ClusterDNS"), "{created:?}");
    assert_eq!(
        lab.alice
            .ssh("dev", "whoami; sudo whoami; hostname; touch /tmp/mark"),
        "dev\nroot\ndev"
    );
    assert_eq!(
        lab.alice.ssh("dev", "df -m --output=size /dev/shm | tail -n 1 | tr -d ' '; findmnt -no OPTIONS /proc/sys | cut -d, -f1"),
        "256\nrw"
    );
    lab.alice.until_activity("dev", "Busy");
    assert_eq!(
        lab.alice.ssh("dev", "cat /run/glovebox/ends-at"),
        seconds(&lab.alice.status("dev")["expiresAt"]).to_string()
    );
    let deadline = || {
        lab.get("pods/dev").unwrap()["spec"]["activeDeadlineSeconds"]
            .as_i64()
            .unwrap()
    };
    let first_deadline = deadline();
    assert!((4490..=4505).contains(&first_deadline), "{first_deadline}");

    lab.alice.ok("ssh-config");
    std::fs::write(lab.alice.home.join("data"), vec![b'x'; 3_000_000]).unwrap();
    lab.alice
        .run_line("scp -F .ssh/config data dev.glovebox:")
        .ok();
    lab.alice
        .run_line("rsync -e 'ssh -F .ssh/config' dev.glovebox:data back")
        .ok();
    assert_eq!(
        std::fs::read(lab.alice.home.join("back")).unwrap().len(),
        3_000_000
    );
    lab.alice.ssh(
        "dev",
        "sudo /usr/sbin/sshd -f /etc/ssh/glovebox.conf -p 2222",
    );
    assert!(
        lab.alice
            .run_line("ssh -F .ssh/config -W localhost:2222 dev.glovebox")
            .stdout
            .starts_with("SSH-")
    );
    assert!(
        lab.alice
            .ok("logs dev")
            .contains("glovebox: ready on the kernel")
    );
    assert_eq!(
        lab.alice
            .run("run --in dev --copy data -- 'wc -c data; exit 7'")
            .code,
        Some(7)
    );
    lab.alice
        .run("console dev")
        .fails(1, "Kata has no serial console");
    lab.alice
        .run("kernel boot guest:linux --in dev")
        .fails(1, "use a KubeVirt pool");
    lab.alice
        .run("driver load guest:a.ko --in dev")
        .fails(1, "loads no modules");
    for (command, code) in [
        ("ssh dev -- true", 255),
        ("logs dev", 1),
        ("restart dev", 1),
    ] {
        lab.bob.run(command).fails(code, "forbidden");
    }
    lab.bob.make_key(".ssh/id_ed25519", "-t ed25519");
    lab.alice.ok(&format!(
        "share bob@example.com --in dev --ssh-key {}/.ssh/id_ed25519.pub",
        lab.bob.home.display()
    ));
    until("bob is let in", || {
        lab.bob.run("ssh dev -- true").code == Some(0)
    });

    lab.bob.ok("create next --for 8s --no-wait");
    lab.alice.run("ssh dev -- sudo kill 1");
    lab.alice.until_shown("dev", "counts as a crash");
    throughout(3, "its GPU stays held", || lab.get("pods/next").is_none());
    lab.alice.ok("restart dev");
    assert_eq!(
        lab.bob.ssh("dev", "ls /tmp | grep -v ^sshauth || true"),
        "",
        "a new container, with the same host key and the shared key"
    );
    assert!(
        deadline() < first_deadline
            && lab
                .alice
                .ok("logs dev --previous")
                .contains("glovebox: ready")
    );

    lab.alice.ok("delete dev");
    let ended: Value = lab.bob.until_phase("next", "Ended");
    assert!(
        ended["reason"] == "Expired" && seconds(&ended["endedAt"]) >= seconds(&ended["expiresAt"]),
        "{ended}"
    );
    assert!(lab.get("pods/next").is_none() && lab.get("secrets/next.seed").is_none());
}
