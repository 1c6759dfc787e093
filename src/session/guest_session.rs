//! Working in a guest: running our scripts there, restarting it, and noticing when it dies.

use std::process::Stdio;
use std::time::Duration;

use futures::TryStreamExt;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::Command;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::builds::Builds;
use super::ssh::{Shell, SshProcess};
use super::symbols::symbolize;
use crate::api::{Span, Time};
use crate::error::{Context, Error, Result};
use crate::guest::console;
use crate::guest::scripts::{REPORT, quote};
use crate::host::progress::{Progress, Reporter};
use crate::model::{Granted, Sandbox};
use crate::runtime::{Access, Reach, Restart, greets_as_ssh};
use crate::text::printable;

/// What `ssh` exits with when it could not do its own part.
pub const SSH_FAULT: u8 = 255;
/// A guest whose console shows a panic has this long to prove that it lives.
pub const PANIC_PATIENCE: Duration = Duration::from_secs(3);

pub struct GuestSession<'a> {
    pub granted: Granted<'a>,
    pub access: Box<dyn Access>,
    pub shell: Shell,
    pub watched: watch::Receiver<Option<Sandbox>>,
    pub sink: Reporter,
    pub builds: Builds,
}

/// What a script printed as lines of "KEY: VALUE".
#[derive(Debug, Default)]
pub struct ScriptOutput(Vec<(String, String)>);

impl ScriptOutput {
    pub fn parse(text: &str) -> Self {
        Self(
            text.lines()
                .filter_map(|line| line.split_once(": "))
                .map(|(key, value)| (key.into(), value.into()))
                .collect(),
        )
    }

    pub fn all<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a str> + Clone {
        self.0
            .iter()
            .filter(move |(found, _)| found == key)
            .map(|(_, value)| value.as_str())
    }

    pub fn get<'a>(&'a self, key: &'a str) -> Option<&'a str> {
        self.all(key).next()
    }
}

/// The console's last bytes at some moment, to tell later what is new.
pub struct ConsoleMark(Vec<u8>);

/// A command line for the guest that runs `script` in sh, whatever the user's own shell is.
pub fn script_line(script: &str, arguments: &[&str]) -> String {
    ["sh", "-c", script, "glovebox"]
        .iter()
        .chain(arguments)
        .map(|word| quote(word))
        .collect::<Vec<_>>()
        .join(" ")
}

/// Whether a guest's SSH server greets in time.
pub async fn answers(access: &dyn Access, granted: &Granted<'_>, patience: Duration) -> bool {
    let greeted = async {
        match access.dial(granted).await {
            Ok(connection) => greets_as_ssh(connection).await,
            Err(_) => false,
        }
    };
    timeout(patience, greeted).await.unwrap_or(false)
}

impl GuestSession<'_> {
    pub fn name(&self) -> &str {
        &self.granted.lease.key.name
    }

    /// Shows a script's steps, notes and quotations, until it is dropped.
    pub fn narrator(&self) -> impl FnMut(&str, &str) {
        let mut progress = Progress::silent(&self.sink);
        move |key, text| match key {
            "step" => progress.step(format!("{}: {}", self.name(), printable(text))),
            "note" => progress.step(format!("note: {}", printable(text))),
            "quote" => progress.step(format!("  | {}", printable(text))),
            _ => {}
        }
    }

    pub async fn as_root(
        &self,
        script: &str,
        arguments: &[&str],
        each_line: impl FnMut(&str, &str),
    ) -> Result<ScriptOutput> {
        self.run(
            self.shell
                .scripted(&[])
                .arg(format!("sudo -n {}", script_line(script, arguments)))
                .stdin(Stdio::null()),
            each_line,
        )
        .await
    }

    /// SSH answers long before a driver or tools are installed.
    pub async fn until_set_up(&self) -> Result<()> {
        let mut ssh = self.shell.scripted(&[]);
        let settled = self.run(
            ssh.arg(script_line(REPORT, &["settle"]))
                .stdin(Stdio::null()),
            self.narrator(),
        );
        settled
            .await
            .map(drop)
            .context(format!("cannot enter {}", self.name()))
    }

    /// Runs `ssh` to its end, or until the guest panics.
    pub async fn run(
        &self,
        ssh: &mut Command,
        mut each_line: impl FnMut(&str, &str),
    ) -> Result<ScriptOutput> {
        let mut ssh_process = SshProcess::start(ssh.stdout(Stdio::piped()).stderr(Stdio::piped()))?;
        let child = &mut ssh_process.0;
        let (stdout, mut stderr) = child
            .stdout
            .take()
            .zip(child.stderr.take())
            .ok_or_else(|| Error::new("cannot run ssh"))?;
        let mut said = ScriptOutput::default();
        let mut complaints = Vec::new();
        let read = async {
            let mut lines = BufReader::new(stdout).split(b'\n');
            while let Some(line) = lines.next_segment().await? {
                let line = ScriptOutput::parse(&String::from_utf8_lossy(&line));
                line.0.iter().for_each(|(key, value)| each_line(key, value));
                said.0.extend(line.0);
            }
            Ok(())
        };
        let status = tokio::select! {
            ends = async { tokio::try_join!(read, stderr.read_to_end(&mut complaints), child.wait()) } => ends.context("cannot run ssh")?.2,
            words = self.until_panic() => return Err(self.panicked(&words).await),
        };
        if status.success() {
            return Ok(said);
        }
        if status.code() == Some(SSH_FAULT.into())
            && let Some(words) = self.present_panic().await
        {
            return Err(self.panicked(&words).await);
        }
        // The proxy's own lines have these marks.
        let complaints = String::from_utf8_lossy(&complaints);
        let ours = complaints
            .lines()
            .find_map(|line| line.strip_prefix("error: "))
            .filter(|_| status.code() == Some(SSH_FAULT.into()));
        let lines: Vec<_> = complaints
            .lines()
            .filter(|line| !line.trim().is_empty() && !line.starts_with("glovebox: "))
            .collect();
        Err(Error::new(ours.map_or(
            lines[lines.len().saturating_sub(8)..].join("\n"),
            Into::into,
        )))
    }

    pub async fn panicked(&self, words: &str) -> Error {
        Error::new(format!(
            "{} has crashed: {words}\n{}",
            self.name(),
            self.last_crash().await
        ))
        .hint(format!(
            "`glovebox logs {0} --crash` prints it again, and `glovebox restart {0}` boots it again",
            self.name()
        ))
    }

    pub async fn last_lines(&self) -> String {
        console::last_lines(&self.mark().await.0, 20)
    }

    /// The whole oops of a guest that has panicked.
    pub async fn last_crash(&self) -> String {
        // A slow console is still printing the trace when the panic's first line is seen.
        let mut log = self.console(Reach::All).await;
        for _ in 0..10 {
            sleep(Duration::from_millis(300)).await;
            let later = self.console(Reach::All).await;
            if later.len() <= log.len() {
                break;
            }
            log = later;
        }
        let Some(crash) = console::crashes_of(&self.granted, &log, Time::now()).pop() else {
            return console::last_lines(&log, 20);
        };
        let symbolized = symbolize(&crash, &self.builds.before(crash.at), None).await;
        console::quoted(symbolized.oops.lines())
    }

    pub async fn mark(&self) -> ConsoleMark {
        ConsoleMark(self.console(Reach::Tail).await)
    }

    /// Empty if it cannot be read.
    pub async fn console(&self, reach: Reach) -> Vec<u8> {
        let read = async {
            self.access
                .logs(&self.granted, reach)
                .await?
                .try_concat()
                .await
        };
        timeout(Duration::from_secs(10), read)
            .await
            .ok()
            .and_then(Result::ok)
            .unwrap_or_default()
    }

    /// Also one that the guest has rebooted from.
    pub async fn panic_since(&self, ConsoleMark(before): &ConsoleMark) -> Option<String> {
        let ConsoleMark(now) = self.mark().await;
        if before.is_empty() {
            // The log could not be read then, and the panics of earlier boots may be old.
            return console::last_panic(&now);
        }
        console::panic_in(console::since(before, &now))
    }

    pub async fn until_panic_since(&self, mark: &ConsoleMark) -> String {
        loop {
            match self.panic_since(mark).await {
                Some(words) => return words,
                None => sleep(Duration::from_secs(1)).await,
            }
        }
    }

    /// Resolves with the kernel's words if the boot that is running panics.
    pub async fn until_panic(&self) -> String {
        loop {
            sleep(Duration::from_secs(2)).await;
            if let Some(words) = self.present_panic().await {
                return words;
            }
        }
    }

    pub async fn present_panic(&self) -> Option<String> {
        let words = console::last_panic(&self.mark().await.0)?;
        // Somebody may merely have printed an old log on the console.
        (!self.answers(PANIC_PATIENCE).await).then_some(words)
    }

    async fn answers(&self, patience: Duration) -> bool {
        answers(&*self.access, &self.granted, patience).await
    }

    /// Until SSH answers, or with `false` until it does not.
    pub async fn until_ssh(&self, wanted: bool) {
        for attempt in 0.. {
            if self
                .answers(Duration::from_secs((2 + attempt / 10).min(10)))
                .await
                == wanted
            {
                break;
            }
            sleep(Duration::from_millis(500)).await;
        }
    }

    /// So that the next command finds a status that agrees that SSH answers.
    pub async fn until_ready(&self) {
        let agrees = |latest: &Option<Sandbox>| {
            latest
                .as_ref()
                .is_none_or(|latest| latest.is_ready() || latest.is_over())
        };
        timeout(
            Duration::from_secs(30),
            self.watched.clone().wait_for(agrees),
        )
        .await
        .map(drop)
        .ok();
    }

    pub fn has_panicked(&self) -> bool {
        self.watched
            .borrow()
            .as_ref()
            .is_some_and(|latest| latest.has_panicked())
    }

    /// Returns once the old boot is over.
    pub async fn restart(&self, hard: bool) -> Result<Restart> {
        let restart = self.access.restart(&self.granted, hard).await?;
        let grace = self.granted.booking.shutdown_grace.max(Span(30)) + Span(10);
        if matches!(restart, Restart::Asked | Restart::Replaced)
            && timeout(grace.duration(), self.until_ssh(false))
                .await
                .is_err()
        {
            return Err(
                Error::new(format!("{} was asked to reboot, and has not", self.name())).hint(
                    format!("`glovebox restart {} --hard` does not ask", self.name()),
                ),
            );
        }
        Ok(restart)
    }

    /// How long a boot that is known to work may take.
    pub fn boot_allowance(&self) -> Span {
        self.granted.booking.start_allowance.max(Span::minutes(2))
    }

    /// Resets it, and waits until it can be used.
    pub async fn revive(&self) -> Result<Restart> {
        let restart = self.restart(true).await?;
        let silent = format!(
            "SSH has not answered in the {} since {} was reset",
            self.boot_allowance(),
            self.name()
        );
        timeout(self.boot_allowance().duration(), self.until_ssh(true))
            .await
            .map_err(|_| {
                Error::new(silent).hint(format!("`glovebox logs {}` shows its boot", self.name()))
            })?;
        self.until_ready().await;
        Ok(restart)
    }
}
