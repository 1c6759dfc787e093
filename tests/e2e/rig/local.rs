//! One-machine planes, offline unless a test has a network namespace of its own.

use std::path::PathBuf;
use std::process::Stdio;
use std::sync::LazyLock;

use serde_json::json;

use super::Janitor;
use super::api::{Api, GLOVEBOX};
use super::cli::{self, User};

pub const GRACE: i64 = 5;

/// For tests that leave the plane's own processes alone.
pub static SHARED: LazyLock<Plane> = LazyLock::new(Plane::up);

pub struct Plane {
    pub user: User,
    _janitor: Janitor,
}

impl Plane {
    /// Not started. Its path is longer than a socket's may be, and awkward for a shell, ssh and QEMU.
    pub fn new() -> Self {
        let root = tempfile::Builder::new()
            .prefix("glovebox-test-")
            .tempdir()
            .unwrap()
            .keep();
        let user = User::new(&root.join("home")).with(
            "GLOVEBOX_HOME",
            root.join(format!("it's 100%, {}", "long".repeat(25))),
        );
        let script = r#"read -r _; "$1" local down; rm -rf "$2""#;
        let mut shell = user.command("sh");
        let janitor = Janitor::start(
            shell.stdout(Stdio::null()).stderr(Stdio::null()),
            script,
            &[cli::GLOVEBOX.as_ref(), root.as_ref()],
        );
        Self {
            user,
            _janitor: janitor,
        }
    }

    pub fn up() -> Self {
        let plane = Self::new();
        plane.start();
        plane
    }

    pub fn start(&self) {
        self.user.ok("local up --offline");
        let spec = json!({
            // An emulated Debian on a busy machine has taken twelve minutes to start.
            "lease": {"shutdownGrace": format!("{GRACE}s"), "startAllowance": "30m"},
            "defaults": {"image": "mini", "cpusPerGPU": 1, "memoryPerGPU": "512Mi", "disk": "4Gi"},
            "storage": {"workspaceSize": "1Gi"},
        });
        self.api().patch(
            &format!("{GLOVEBOX}/sandboxpools/default"),
            json!({"spec": spec}),
        );
    }

    pub fn api(&self) -> Api {
        Api::new(self.user.ok("local kubeconfig").trim().as_ref())
    }

    pub fn move_end(&self, name: &str, seconds: i64) -> i64 {
        self.api().move_end("sandboxes", name, seconds)
    }

    pub fn state(&self) -> PathBuf {
        self.user
            .env
            .iter()
            .find(|(name, _)| *name == "GLOVEBOX_HOME")
            .unwrap()
            .1
            .clone()
            .into()
    }

    pub fn pid(&self, part: &str) -> Option<i64> {
        let status: serde_json::Value =
            serde_json::from_str(&self.user.run("local status -o json").stdout).unwrap();
        status["processes"]
            .as_array()
            .unwrap()
            .iter()
            .find(|process| process["name"] == part)
            .unwrap()["pid"]
            .as_i64()
    }

    pub fn guest_dir(&self, sandbox: &str) -> PathBuf {
        self.state()
            .join("guests")
            .join(self.user.status(sandbox)["leaseId"].as_str().unwrap())
    }

    pub fn qemu_pid(&self, sandbox: &str) -> i64 {
        let record = std::fs::read(self.guest_dir(sandbox).join("qemu.json")).unwrap();
        serde_json::from_slice::<serde_json::Value>(&record).unwrap()["pid"]
            .as_i64()
            .unwrap()
    }
}

/// A zombie's sockets stay open until its last thread has gone.
pub fn is_running(pid: i64) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/status"))
        .is_ok_and(|status| !status.contains("State:\tZ") || !status.contains("Threads:\t1\n"))
}

/// The TCP addresses that a process listens on, as /proc prints them.
pub fn listeners(pid: i64) -> Vec<String> {
    let descriptors = std::fs::read_dir(format!("/proc/{pid}/fd"))
        .unwrap()
        .flatten();
    let sockets: Vec<_> = descriptors
        .filter_map(|entry| std::fs::read_link(entry.path()).ok())
        .collect();
    let table = ["tcp", "tcp6"]
        .map(|kind| std::fs::read_to_string(format!("/proc/net/{kind}")).unwrap_or_default())
        .concat();
    let rows = table
        .lines()
        .map(|row| row.split_whitespace().collect::<Vec<_>>());
    rows.filter(|row| row[3] == "0A" && sockets.contains(&format!("socket:[{}]", row[9]).into()))
        .map(|row| row[1].into())
        .collect()
}
