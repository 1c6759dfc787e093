//! Other programs: finding them, running them, and knowing the long-lived ones again.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{IsTerminal, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Poll;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::files::{self, cannot};
use crate::error::{Context, Error, Result};

pub use rustix::process::Signal;

/// Looks on `PATH`, then where Debian keeps the tools that it leaves off a user's.
pub fn find(program: &str) -> Option<PathBuf> {
    let mut path = std::env::var_os("PATH").unwrap_or_default();
    path.push(":/usr/sbin:/sbin");
    let found = which::which_in_global(program, Some(path)).ok()?.next()?;
    std::path::absolute(found).ok()
}

/// As [`find`], naming the Debian package to install if it is missing.
pub fn require(program: &str, package: &str) -> Result<PathBuf> {
    find(program).ok_or_else(|| {
        Error::new(format!("{program} is not installed")).hint(format!(
            "on Debian or Ubuntu, run `sudo apt-get install {package}`"
        ))
    })
}

pub fn this_program() -> Result<PathBuf> {
    let path = std::env::current_exe().context("cannot find the glovebox program")?;
    // Linux says so of a program that an upgrade has replaced while it runs.
    Ok(path
        .to_str()
        .and_then(|text| text.strip_suffix(" (deleted)"))
        .map_or(path.clone(), Into::into))
}

/// Runs a short command and returns what it printed.
pub async fn output(command: &mut tokio::process::Command) -> Result<String> {
    let program = PathBuf::from(command.as_std().get_program());
    let output = command
        .stdin(Stdio::null())
        .kill_on_drop(true)
        .output()
        .await
        .context(cannot("run", &program))?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        return Err(Error::new(format!(
            "{} failed: {}",
            program.display(),
            said.trim()
        )));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// One process, and no other that later gets its id, in this boot of the machine or the next.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Process {
    pub pid: i32,
    boot_id: String,
    start_ticks: u64,
}

/// A program that outlives whoever starts it.
pub struct Daemon {
    command: Command,
}

impl Daemon {
    pub fn new(
        program: &Path,
        args: impl IntoIterator<Item = impl AsRef<OsStr>>,
        dir: &Path,
    ) -> Self {
        // The shell holds the program back until its record is stored, so none ever runs without one.
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", r#"read -r _ && exec "$@" </dev/null"#, "sh"])
            .arg(program)
            .args(args);
        command
            .current_dir(dir)
            .process_group(0)
            .stdin(Stdio::piped());
        Self { command }
    }

    pub fn envs(
        mut self,
        variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> Self {
        self.command.envs(variables);
        self
    }

    /// Starts it, appending its output to `log` and writing to `record` how to know it again.
    pub fn start(mut self, record: &Path, log: &Path) -> Result<Process> {
        let open = || {
            File::options()
                .create(true)
                .append(true)
                .open(log)
                .context(cannot("write", log))
        };
        let mut child = self
            .command
            .stdout(open()?)
            .stderr(open()?)
            .spawn()
            .context("cannot run /bin/sh")?;
        let pid = child.id().cast_signed();
        let gate = child.stdin.take();
        std::thread::spawn(move || child.wait());
        let (Some(process), Some(mut gate)) = (Process::with_id(pid), gate) else {
            return Err(Error::new("cannot read a new process in /proc"));
        };
        files::write_json(record, &process)?;
        gate.write_all(b"\n").context("cannot start a process")?;
        Ok(process)
    }
}

impl Process {
    /// The process of a [`Daemon`]'s record, if it still runs.
    pub fn running(record: &Path) -> Result<Option<Self>> {
        Ok(files::read_json::<Self>(record)?.filter(Self::is_alive))
    }

    pub fn is_alive(&self) -> bool {
        Self::with_id(self.pid).as_ref() == Some(self)
    }

    #[cfg(target_os = "linux")]
    fn with_id(pid: i32) -> Option<Self> {
        let stat = procfs::process::Process::new(pid).ok()?.stat().ok()?;
        // A zombie's other threads may still be letting go of its devices.
        if matches!(stat.state, 'Z' | 'X') && stat.num_threads <= 1 {
            return None;
        }
        Some(Self {
            pid,
            boot_id: procfs::sys::kernel::random::boot_id().ok()?,
            start_ticks: stat.starttime,
        })
    }

    #[cfg(not(target_os = "linux"))]
    fn with_id(_pid: i32) -> Option<Self> {
        None
    }

    /// Does nothing if it has gone.
    pub fn signal(&self, signal: Signal) {
        let Some(pid) = rustix::process::Pid::from_raw(self.pid) else {
            return;
        };
        // Opened before the check, so that the id cannot change hands between check and signal.
        #[cfg(target_os = "linux")]
        if let Ok(handle) = rustix::process::pidfd_open(pid, rustix::process::PidfdFlags::empty()) {
            if self.is_alive() {
                rustix::process::pidfd_send_signal(handle, signal).ok();
            }
            return;
        }
        if self.is_alive() {
            rustix::process::kill_process(pid, signal).ok();
        }
    }

    /// Whether it has gone by the end of `patience`.
    pub async fn exits_within(&self, patience: Duration) -> bool {
        let gone = async {
            while self.is_alive() {
                tokio::time::sleep(Duration::from_millis(25)).await;
            }
        };
        tokio::time::timeout(patience, gone).await.is_ok()
    }

    /// Asks it to end, and kills it if it has not after `patience`.
    pub async fn stop(&self, patience: Duration) {
        self.signal(Signal::TERM);
        if !self.exits_within(patience).await {
            self.signal(Signal::KILL);
            self.exits_within(patience).await;
        }
    }
}

/// Another at each call, in this process or any other.
pub fn unique_id() -> String {
    static CALLS: AtomicU64 = AtomicU64::new(0);
    let call = CALLS.fetch_add(1, Ordering::Relaxed);
    super::download::fingerprint(format!(
        "{} {} {call}",
        jiff::Timestamp::now(),
        std::process::id()
    ))
}

/// Resolves on SIGTERM or SIGINT, or when the terminal closes.
pub async fn termination() {
    use tokio::signal::unix::{SignalKind, signal};
    // `nohup` takes the terminal away, and a handler would undo the rest of what it does.
    let has_terminal = std::io::stdout().is_terminal() || std::io::stderr().is_terminal();
    let kinds = [SignalKind::terminate(), SignalKind::interrupt()]
        .into_iter()
        .chain(has_terminal.then(SignalKind::hangup));
    let mut signals: Vec<_> = kinds.flat_map(signal).collect();
    let mut has_come = |context: &mut std::task::Context| {
        signals
            .iter_mut()
            .any(|signal| signal.poll_recv(context).is_ready())
    };
    std::future::poll_fn(|context| {
        if has_come(context) {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    })
    .await
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_saved_id_never_names_a_stranger() {
        let dir = tempfile::tempdir().unwrap();
        let record = dir.path().join("record");
        let log = dir.path().join("log");
        let sleeper = Daemon::new(Path::new("sleep"), ["60"], dir.path())
            .start(&record, &log)
            .unwrap();
        assert_eq!(Process::running(&record).unwrap(), Some(sleeper.clone()));

        let before_a_reboot = Process {
            boot_id: "another".into(),
            ..sleeper.clone()
        };
        let earlier_holder_of_the_id = Process {
            start_ticks: sleeper.start_ticks - 1,
            ..sleeper.clone()
        };
        for saved in [before_a_reboot, earlier_holder_of_the_id] {
            assert!(!saved.is_alive());
            saved.signal(Signal::KILL);
        }
        assert!(!sleeper.exits_within(Duration::from_millis(100)).await);

        sleeper.stop(Duration::from_secs(10)).await;
        assert_eq!(Process::running(&record).unwrap(), None);
    }
}
