//! Real VFIO with no GPU, inside an emulated host that has an IOMMU. No device of this machine is touched.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::rig::api::GLOVEBOX;
use crate::rig::cli::{self, Outcome, User};
use crate::rig::cluster::Cluster;
use crate::rig::guest::{self, Extras, Guest};
use crate::rig::{throughout, until};

/// On the emulated host's loopback, which SSH leads to the API server out here.
const PLANE_PORT: u16 = 6443;
/// An API server would take that host minutes to start, so its plane is only a record that names the port and pid 1.
const RECORD_A_PLANE: &str = r#"
    mkdir -p ~root/.local/state/glovebox/plane; cd ~root/.local/state/glovebox/plane
    printf '{"etcd": "", "apiServer": "", "port": %s, "glovebox": "", "gloveboxModified": 0}' "$port" >settings.json
    printf '{"pid": 1, "bootId": "%s", "startTicks": %s}' "$(cat /proc/sys/kernel/random/boot_id)" \
        "$(cut -d ' ' -f 22 /proc/1/stat)" >kube-apiserver.json"#;

/// A disk with the shipped binary, this machine's QEMU, and in place of `mini` a guest that does DMA.
fn pack_tools(user: &User, kubeconfig: &Path) {
    let mut config: Value = serde_json::from_slice(&fs::read(kubeconfig).unwrap()).unwrap();
    config["clusters"][0]["cluster"]["server"] = json!(format!("https://127.0.0.1:{PLANE_PORT}"));
    config["clusters"][0]["cluster"]["tls-server-name"] = json!("localhost");
    fs::write(user.home.join("kubeconfig"), config.to_string()).unwrap();
    let script = r#"
        image=tools/cache/images/$3
        mkdir -p tools/bin tools/lib tools/share "$image"
        mv kubeconfig tools
        strip -o tools/bin/glovebox "$1"
        for name in qemu-system-x86_64 qemu-img; do
            program=$(command -v $name)
            cp -L "$program" $(ldd "$program" | grep -o '/[^ ]*') tools/lib
            data=; [ $name = qemu-img ] || data='-L /mnt/share'
            printf '#!/bin/sh\nexec /mnt/lib/ld-linux-x86-64.so.2 --library-path /mnt/lib /mnt/lib/%s %s "$@"\n' $name "$data" >tools/bin/$name
            chmod +x tools/bin/$name
        done
        cp -L /usr/share/seabios/bios-256k.bin /usr/share/qemu/kvmvapic.bin /usr/share/qemu/multiboot*.bin tools/share
        cc -m32 -O1 -ffreestanding -fno-pic -fno-stack-protector -nostdlib -static -Wl,-N,-Ttext=0x100000,--build-id=none -o "$image/kernel" "$2"
        echo nothing >"$image/initrd"
        truncate -s 1M "$image/disk" nvme.img
        /sbin/mke2fs -q -t ext4 -d tools tools.img 400M"#;
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/dma.c");
    let image = guest::mini(user);
    let packed = user
        .command("sh")
        .args(["-ec", script, "sh", cli::GLOVEBOX, source])
        .arg(image.file_name().unwrap())
        .output()
        .unwrap();
    assert!(
        packed.status.success(),
        "{}",
        String::from_utf8_lossy(&packed.stderr)
    );
}

#[test]
#[ignore = "boots guests inside a guest: `make test-vfio`"]
fn a_device_is_bound_driven_by_dma_handed_over_and_missed_when_it_goes() {
    let cluster = Cluster::start();
    let tools = cluster.user("admin", "vfio");
    let api = &cluster.admin;
    pack_tools(&tools, &cluster.dir.join("admin"));
    let key = tools.make_key("key", "-t ed25519");
    let user = json!({"name": "dev", "uid": 2000, "sudo": "ALL=(ALL) NOPASSWD:ALL", "ssh_authorized_keys": [key]});
    let host_key = fs::read_to_string(tools.home.join("key")).unwrap();
    let seed = json!({"hostname": "host", "users": [user], "bootcmd": ["true"], "ssh_keys": {"ed25519_private": host_key}});
    let home = tools.home.display();
    let extras = Extras {
forward: None,
        machine: "-machine kernel-irqchip=split -m 2048 -cpu qemu64,+svm,+npt -device intel-iommu,intremap=on,caching-mode=on,aw-bits=48".into(),
        // One group of two functions, as a GPU and its audio are.
        devices: format!(
            "-drive if=none,id=tools,format=raw,file={home}/tools.img -device virtio-blk-pci,drive=tools
             -device pcie-root-port,id=card,chassis=1 -device edu,bus=card,addr=0.0,multifunction=on
             -drive if=none,id=nvme,format=raw,file={home}/nvme.img -device nvme,drive=nvme,serial=1,bus=card,addr=0.1"
        ),
        argument: "intel_iommu=on".into(),
    };
    let host = Guest::boot(
        &cluster.dir.join("host"),
        format!("#cloud-config\n{seed}").as_bytes(),
        "52:54:00:00:00:01",
        &extras,
    );
    until("the emulated host is up", || host.is_up());
    let start = |script: &str| {
        let script = format!(
            "export PATH=/mnt/bin:$PATH KUBECONFIG=/mnt/kubeconfig GLOVEBOX_CACHE=/mnt/cache; {script}"
        );
        let remote = shlex::try_join(["sudo", "sh", "-ec", &script]).unwrap();
        let options = "-F /dev/null -i key -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=error";
        tools.start_line(&format!(
            "ssh {options} -R {PLANE_PORT}:127.0.0.1:{} -p {} dev@127.0.0.1 {}",
            cluster.port,
            host.ssh_port,
            shlex::try_quote(&remote).unwrap()
        ))
    };
    let inside = |script: &str| -> Outcome { start(script).finish() };
    let edu = "0000:01:00.0";
    let nvme = "0000:01:00.1";
    inside(&format!(
        "mount /dev/vdc /mnt; modprobe -a vfio-pci kvm-amd nvme
         echo vfio-pci >/sys/bus/pci/devices/{edu}/driver_override; echo {edu} >/sys/bus/pci/drivers_probe"
    ))
    .ok();

    let defaults =
        json!({"image": "mini", "cpusPerGPU": 1, "memoryPerGPU": "256Mi", "disk": "1Gi"});
    let spec = json!({"runtime": "Qemu", "namespaces": ["default"], "devices": [{"pciId": "1234:11e8", "model": "edu"}], "defaults": defaults, "lease": {"shutdownGrace": "2s"}});
    api.create(&format!("{GLOVEBOX}/sandboxpools"), json!({"apiVersion": "glovebox.dev/v1alpha1", "kind": "SandboxPool", "metadata": {"name": "default"}, "spec": spec}));
    let _controller = start(&format!(
        "port={PLANE_PORT}; {RECORD_A_PLANE}; glovebox controller"
    ));
    let named = format!("{nvme}, in its IOMMU group");
    until("the group that is not viable is named", || {
        tools.ok("gpus").replace('\n', " ").contains(&named)
    });
    let node = || {
        api.get(&format!("{GLOVEBOX}/gpunodes/localhost"))
            .unwrap_or_default()
    };
    until("the agent reports", || {
        node()["status"]["devices"][0]["address"] == edu
    });
    assert!(
        tools
            .run("doctor")
            .stdout
            .contains(&format!("with {nvme}, which is on nvme"))
    );

    let root_disk = "$(basename $(readlink -f /sys/block/vda/device/..))";
    inside(&format!("glovebox local bind {root_disk}")).fails(1, "/dev/vda, which is in use");
    assert_eq!(
        inside(&format!("glovebox local bind {edu}"))
            .ok()
            .matches("is on vfio-pci")
            .count(),
        2
    );
    until("it is offered", || tools.ok("gpus").contains("1/1"));

    let off = "~dev/.local/state/glovebox/guests/off";
    let state = ".local/state/glovebox/guests";
    // It waits inside, since each login takes seconds of the one emulated CPU that the guest needs.
    let does_dma = |name: &str| {
        let wait = format!("until grep -qs ^done ~root/{state}/*/console.log; do sleep 3; done");
        let logs = inside(&format!(
            "timeout 600 sh -c '{wait}' || glovebox show {name}; glovebox logs {name}"
        ));
        assert!(logs.stdout.contains("there and back by DMA"), "{logs:#?}");
    };
    tools.ok("create first --no-wait --no-workspace");
    does_dma("first");
    until("the agent sees it in use", || {
        node()["status"]["devices"][0]["inUse"] == true
    });
    inside(&format!("glovebox local unbind {edu}")).fails(1, "is in use by a guest");
    tools.ok("create second --no-wait --no-workspace");
    throughout(3, "the second waits", || {
        tools.status("second")["phase"] == "Queued"
    });
    tools.ok("delete first");
    does_dma("second");
    assert_eq!(node()["status"]["checksDone"], 1);
    inside(&format!(
        "mkdir -p {off}; cp ~root/{state}/*/hardware.json {off}"
    ))
    .ok();
    tools.ok("delete second");
    // As if the user who calls sudo had a lease whose guest is off.
    inside(&format!("glovebox local unbind {edu}")).fails(1, "is held by a lease");
    inside(&format!("rm -r {off}")).ok();

    inside(&format!("echo 1 >/sys/bus/pci/devices/{edu}/remove")).ok();
    until("the node is quarantined", || {
        node()["spec"]["quarantine"]["reason"] == format!("{edu} has gone from the PCI bus")
    });
    assert!(
        inside(&format!("glovebox local unbind {nvme}"))
            .ok()
            .contains("is on nvme")
    );
}
