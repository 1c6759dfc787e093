//! What the tests run against. Everything listens on loopback only, and ends with the test program;
//! the one exception is a cluster that somebody names for [`site`].

pub mod api;
pub mod browser;
pub mod cli;
pub mod cluster;
pub mod guest;
pub mod kubevirt;
pub mod lab;
pub mod local;
pub mod node;
pub mod operator;
pub mod registry;
pub mod relay;
pub mod server;
#[path = "../../support/shared.rs"]
mod shared;
pub mod site;
pub mod supply;
mod virt_api;
pub mod web;

pub use shared::shared;

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| {
    #[expect(deprecated, reason = "the product's own provider")]
    rustls::crypto::ring::default_provider()
        .install_default()
        .unwrap();
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build()
        .unwrap()
});

/// Shared with the developer's own glovebox, so that images are built once.
pub fn cache() -> PathBuf {
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    let base =
        || variable("XDG_CACHE_HOME").unwrap_or_else(|| variable("HOME").unwrap().join(".cache"));
    variable("GLOVEBOX_CACHE").unwrap_or_else(|| base().join("glovebox"))
}

pub fn program(name: &str) -> PathBuf {
    let program = cache().join("test-programs/bin").join(name);
    assert!(
        program.exists(),
        "{} is missing; `make test` installs it",
        program.display()
    );
    program
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
}

/// For a server on loopback that wants no login.
pub fn plain_kubeconfig(port: u16) -> String {
    let config = serde_json::json!({
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
        "clusters": [{"name": "c", "cluster": {"server": format!("http://127.0.0.1:{port}")}}],
    });
    config.to_string()
}

pub fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

pub fn seconds(time: &serde_json::Value) -> i64 {
    time.as_str()
        .unwrap_or_else(|| panic!("{time} is no time"))
        .parse::<jiff::Timestamp>()
        .unwrap()
        .as_second()
}

/// Waits for a condition, for far longer than it should take.
#[track_caller]
pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    // On a cluster of somebody's own, it may be waiting for an image.
    let deadline = Instant::now() + Duration::from_secs(if site::is_named() { 1200 } else { 120 });
    loop {
        if let Some(done) = check() {
            return done;
        }
        assert!(Instant::now() < deadline, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(200));
    }
}

#[track_caller]
pub fn until(what: &str, mut check: impl FnMut() -> bool) {
    eventually(what, || check().then_some(()));
}

/// For showing that something does not happen.
#[track_caller]
pub fn throughout(seconds: u64, what: &str, mut check: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(seconds);
    while Instant::now() < deadline {
        assert!(check(), "did not hold: {what}");
        std::thread::sleep(Duration::from_millis(250));
    }
}

pub fn signal(pid: i64, signal: rustix::process::Signal) {
    rustix::process::kill_process(
        rustix::process::Pid::from_raw(pid.try_into().unwrap()).unwrap(),
        signal,
    )
    .unwrap();
}

/// A shell that cleans up when this is dropped or the test program ends, however it ends.
pub struct Janitor(Child);

impl Janitor {
    /// `script` blocks in `read` until then.
    pub fn start(shell: &mut Command, script: &str, arguments: &[&std::ffi::OsStr]) -> Self {
        use std::os::unix::process::CommandExt;
        Self(
            shell
                .args(["-c", script, "janitor"])
                .args(arguments)
                .stdin(Stdio::piped())
                .process_group(0)
                .spawn()
                .unwrap(),
        )
    }

    /// Runs a program in `dir` until then, logging to a file there.
    pub fn running(dir: &Path, program: &Path, arguments: &str) -> Self {
        Self::running_words(
            dir,
            program,
            arguments.split_whitespace().map(Into::into).collect(),
        )
    }

    pub fn running_words(dir: &Path, program: &Path, arguments: Vec<String>) -> Self {
        let log =
            std::fs::File::create(dir.join(program.file_name().unwrap()).with_extension("log"))
                .unwrap();
        let arguments: Vec<_> = [program.as_os_str()]
            .into_iter()
            .chain(arguments.iter().map(AsRef::as_ref))
            .collect();
        let mut shell = Command::new("sh");
        shell
            .current_dir(dir)
            .stdout(log.try_clone().unwrap())
            .stderr(log);
        Self::start(
            &mut shell,
            r#""$@" </dev/null & read -r _; kill -9 $!; wait"#,
            &arguments,
        )
    }

    /// Removes `dir` then, once what ran in it has stopped.
    pub fn removing(dir: &Path) -> Self {
        let mut shell = Command::new("sh");
        Self::start(
            shell.stdout(Stdio::null()).stderr(Stdio::null()),
            r#"read -r _; sleep 1; rm -rf "$1""#,
            &[dir.as_ref()],
        )
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        self.0.wait().unwrap();
    }
}
