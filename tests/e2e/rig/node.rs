//! A real kubelet and containerd, for running the chart's own pods. Only inside `confine.sh`.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use serde_json::{Value, json};

use super::cli::User;
use super::cluster::Cluster;
use super::{Janitor, cache, program, until};

pub const NAME: &str = "real";
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
const RUNC_AS_KATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/rig/runc-as-kata.sh");
const PAUSE: &str = "localhost/pause:1";

pub const KATA_HANDLER: &str = "kata-qemu-nvidia-gpu";

pub struct Node {
    kubelet: Option<Janitor>,
    _containerd: Janitor,
}

impl Node {
    fn start_kubelet(&mut self, cluster: &Cluster, boot_id: &str) {
        let arguments = format!(
            "--config kubelet.json --kubeconfig admin --hostname-override {NAME} --node-ip 10.97.0.1"
        );
        self.kubelet = Some(Janitor::running(
            &cluster.dir,
            &program("kubelet"),
            &arguments,
        ));
        let is_ready = |node: Value| {
            node["spec"]["taints"].is_null()
                && node["status"]["conditions"]
                    .to_string()
                    .contains("KubeletReady")
                && node["status"]["nodeInfo"]["bootID"] == boot_id
        };
        until("the node is Ready", || {
            cluster
                .admin
                .get(&format!("/api/v1/nodes/{NAME}"))
                .is_some_and(is_ready)
        });
    }

    /// The kubelet then reports another boot id than its containers see, as it would under Kata.
    pub fn pretend_another_boot(&mut self, cluster: &Cluster) {
        let other = "00000000-0000-4000-8000-000000000001";
        let file = cluster.dir.join("boot-id");
        self.kubelet = None;
        fs::write(&file, other).unwrap();
        cluster
            .user("admin", "tools")
            .run_line(&format!("mount --bind {} {BOOT_ID}", file.display()))
            .ok();
        self.start_kubelet(cluster, other);
    }
}

pub fn busybox() -> std::path::PathBuf {
    let places = ["bin/busybox", "usr/bin/busybox"]
        .map(|path| cache().join("test-programs/debian").join(path));
    places.into_iter().find(|path| path.exists()).unwrap()
}

/// A cluster at the address where pods look for it, and a node that has loaded the image in `archive`.
pub fn start(archive: &Path) -> (Cluster, Node) {
    assert!(
        std::env::var_os("CONFINED").is_some(),
        "a kubelet must not run unconfined; use `make test-all`"
    );
    let cluster = Cluster::bare(([10, 96, 0, 1], 443).into(), "");
    let dir = &cluster.dir;
    let debian = cache().join("test-programs/debian");
    let path = format!(
        "PATH={0}/usr/bin:{0}/usr/sbin:/usr/sbin:/usr/bin:/sbin:/bin",
        debian.display()
    );
    write_configuration(dir, &debian);
    let containerd = Janitor::running(
        dir,
        "env".as_ref(),
        &format!("{path} containerd --config containerd.toml"),
    );
    let tools = User::new(&dir.join("tools"));
    let ctr =
        |arguments: &str| tools.run_line(&format!("env {path} ctr --namespace k8s.io {arguments}"));
    until("containerd answers", || ctr("version").code == Some(0));
    for image in [&pause_image(&tools), archive] {
        ctr(&format!("images import '{}'", image.display())).ok();
    }
    let mut node = Node {
        kubelet: None,
        _containerd: containerd,
    };
    node.start_kubelet(&cluster, fs::read_to_string(BOOT_ID).unwrap().trim());
    (cluster, node)
}

fn write_configuration(dir: &Path, debian: &Path) {
    let plugins = debian.join("usr/lib/cni");
    let networks = dir.join("cni");
    let containerd = format!(
        r#"version = 2
        disabled_plugins = ["io.containerd.internal.v1.opt"]
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{PAUSE}"
        restrict_oom_score_adj = true
        disable_apparmor = true
        cni = {{ bin_dir = {plugins:?}, conf_dir = {networks:?} }}
        containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
        containerd.runtimes.{KATA_HANDLER}.runtime_type = "io.containerd.runc.v2"
        containerd.runtimes.{KATA_HANDLER}.options.BinaryName = {RUNC_AS_KATA:?}"#
    );
    let addresses =
        json!({"type": "host-local", "subnet": "10.98.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]});
    let network = json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp", "ipMasq": false, "ipam": addresses}]});
    let never = [
        "memory.available",
        "nodefs.available",
        "nodefs.inodesFree",
        "imagefs.available",
    ]
    .map(|signal| (signal.to_owned(), json!("0%")));
    let kubelet = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "cgroupDriver": "cgroupfs",
        "failSwapOn": false,
        "makeIPTablesUtilChains": false,
        "resolvConf": "",
        "imageGCHighThresholdPercent": 100,
        "evictionHard": serde_json::Map::from_iter(never),
        "oomScoreAdj": fs::read_to_string("/proc/self/oom_score_adj").unwrap().trim().parse::<i32>().unwrap(),
        "maxOpenFiles": rustix::process::getrlimit(rustix::process::Resource::Nofile).current,
        // Nothing but this test is in its network namespace.
        "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
        "authorization": {"mode": "AlwaysAllow"},
    });
    fs::create_dir(&networks).unwrap();
    for (file, text) in [
        ("containerd.toml", containerd),
        ("cni/pods.conflist", network.to_string()),
        ("kubelet.json", kubelet.to_string()),
    ] {
        fs::write(dir.join(file), text).unwrap();
    }
}

fn pause_image(tools: &User) -> std::path::PathBuf {
    fs::copy(busybox(), tools.home.join("busybox")).unwrap();
    symlink("busybox", tools.home.join("sleep")).unwrap();
    tools.run_line("tar -cf layer.tar busybox sleep").ok();
    let layer = format!("sha256:{:.64}", tools.run_line("sha256sum layer.tar").ok());
    let config = json!({"architecture": "amd64", "os": "linux", "config": {"Entrypoint": ["/sleep", "2147483647"]}, "rootfs": {"type": "layers", "diff_ids": [layer]}});
    fs::write(tools.home.join("config.json"), config.to_string()).unwrap();
    fs::write(
        tools.home.join("manifest.json"),
        json!([{"Config": "config.json", "RepoTags": [PAUSE], "Layers": ["layer.tar"]}])
            .to_string(),
    )
    .unwrap();
    tools
        .run_line("tar -cf pause.tar manifest.json config.json layer.tar")
        .ok();
    tools.home.join("pause.tar")
}
