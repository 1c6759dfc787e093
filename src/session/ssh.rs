//! The options that take OpenSSH to a sandbox, and the host keys that it checks.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};

use crate::error::{Context, Error, Result};
use crate::guest::USER;
use crate::host::dirs::Dirs;
use crate::host::download::fingerprint;
use crate::host::files::{self, Lock};
use crate::model::ssh_key::{identity, parse_public_keys};

pub const HOST_SUFFIX: &str = ".glovebox";

/// The way to one namespace of one cluster.
pub struct Route {
    /// The command that relays a connection, less the host's name.
    pub proxy: Vec<OsString>,
    pub known_hosts: PathBuf,
}

/// Each namespace of each cluster has a file of its own, since a name means something else in another.
pub fn known_hosts(dirs: &Dirs, cluster: &str, namespace: &str) -> PathBuf {
    dirs.ssh().join(format!(
        "known-hosts-{}",
        fingerprint(format!("{cluster} {namespace}"))
    ))
}

/// Held to change anything in our SSH directory, or the user's config.
pub(super) async fn lock(dirs: &Dirs) -> Result<Lock> {
    files::private_dir(&dirs.ssh())?;
    Lock::take(&dirs.ssh().join("lock")).await
}

/// Makes `host_key` the only key that `ssh` accepts for this name. `ssh` reads the file only after the
/// server's greeting, so its ProxyCommand can still do this.
pub async fn pin(dirs: &Dirs, known_hosts: &Path, name: &str, host_key: &str) -> Result<()> {
    let keys =
        parse_public_keys(host_key).context(format!("cannot read the host key of {name}"))?;
    let host = format!("{name}{HOST_SUFFIX} ");
    let _lock = lock(dirs).await?;
    let old = String::from_utf8_lossy(&files::read(known_hosts)?.unwrap_or_default()).into_owned();
    let others = old
        .lines()
        .filter(|line| !line.starts_with(&host))
        .map(|line| format!("{line}\n"));
    let new: String = others
        .chain(keys.iter().map(|key| format!("{host}{}\n", identity(key))))
        .collect();
    if new == old {
        Ok(())
    } else {
        files::replace(known_hosts, new)
    }
}

impl Route {
    /// Lines of `ssh_config`. They override whatever of the user's `Host *` would lead elsewhere.
    pub fn options(&self) -> Result<Vec<String>> {
        let words: Vec<_> = self
            .proxy
            .iter()
            .map(|word| plain_text(word.as_ref()))
            .collect::<Result<_>>()?;
        let proxy = shlex::try_join(words)
            .context("cannot quote the proxy command")?
            .replace('%', "%%");
        Ok(vec![
            format!("User {USER}"),
            "HostName %h".into(),
            "Port 22".into(),
            format!("ProxyCommand {proxy} '%h'"),
            format!(
                "UserKnownHostsFile {}",
                quoted(&self.known_hosts)?.replace('%', "%%")
            ),
            "GlobalKnownHostsFile /dev/null".into(),
            "StrictHostKeyChecking yes".into(),
            "HostKeyAlgorithms ssh-ed25519".into(),
            "UpdateHostKeys no".into(),
            "CheckHostIP no".into(),
            "CanonicalizeHostname no".into(),
            // A shared connection would outlive its sandbox, and carry our warnings to another terminal.
            "ControlPath none".into(),
            "ConnectTimeout 60".into(),
            // Keeps an idle session alive through proxies, without giving up on a guest stopped in a debugger.
            "ServerAliveInterval 15".into(),
            "ServerAliveCountMax 100000".into(),
        ])
    }
}

/// The keys that `ssh` is to try first, since a server hangs up after a few wrong ones.
pub struct Offer {
    /// Private keys, and public ones that stand for a key in the agent.
    pub files: Vec<PathBuf>,
    /// Whether to leave the agent's other keys out. `ssh` tries those before any key that is only in a file.
    pub exclusive: bool,
}

/// `ssh` to one sandbox.
pub struct Shell {
    options: Vec<String>,
    host: String,
}

impl Shell {
    pub fn new(route: &Route, offer: &Offer, name: &str) -> Result<Self> {
        let mut options = route.options()?;
        for key in &offer.files {
            options.push(identity_option(key)?);
        }
        if offer.exclusive {
            options.push("IdentitiesOnly yes".into());
        }
        Ok(Self {
            options,
            host: format!("{name}{HOST_SUFFIX}"),
        })
    }

    /// Ready for a remote command to be added. `first` are options that override the rest.
    pub fn command(&self, first: &[&str]) -> Command {
        let flags = first.iter().flat_map(|option| ["-o", option]);
        self.with_flags(flags)
    }

    /// As [`Self::command`], with flags of `ssh`'s own.
    pub fn with_flags<'a>(&self, flags: impl IntoIterator<Item = &'a str>) -> Command {
        let mut ssh = self.program("ssh", flags);
        ssh.arg(&self.host);
        ssh
    }

    /// `scp`, ready for its paths.
    pub fn copy<'a>(&self, flags: impl IntoIterator<Item = &'a str>) -> Command {
        self.program("scp", flags)
    }

    /// A path in the sandbox, as `scp` takes it.
    pub fn remote(&self, path: &str) -> String {
        format!("{}:{path}", self.host)
    }

    fn program<'a>(&self, name: &str, flags: impl IntoIterator<Item = &'a str>) -> Command {
        let mut program = Command::new(name);
        let options = self.options.iter().flat_map(|option| ["-o", option]);
        program.args(flags).args(options).arg("--");
        program
    }

    /// As [`Self::command`], without what the user's configuration adds to their own sessions.
    pub fn scripted(&self, first: &[&str]) -> Command {
        self.command(
            &[
                first,
                &[
                    "RequestTTY no",
                    "RemoteCommand none",
                    "ClearAllForwardings yes",
                ],
            ]
            .concat(),
        )
    }
}

/// A running `ssh`, which ends when this is dropped.
pub struct SshProcess(pub Child);

impl SshProcess {
    pub fn start(ssh: &mut Command) -> Result<Self> {
        ssh.spawn().map(Self).context("cannot run ssh")
    }

    pub async fn wait(&mut self) -> Result<ExitStatus> {
        self.0.wait().await.context("cannot run ssh")
    }

    /// Not a kill, so that it restores the terminal, as after asking for a passphrase.
    pub fn ask_to_end(&self) {
        let pid = self.0.id().and_then(|pid| Pid::from_raw(pid.cast_signed()));
        pid.map(|pid| kill_process(pid, Signal::TERM));
    }
}

impl Drop for SshProcess {
    fn drop(&mut self) {
        self.ask_to_end();
    }
}

pub fn identity_option(private_key: &Path) -> Result<String> {
    Ok(format!(
        "IdentityFile {}",
        quoted(private_key)?.replace('%', "%%")
    ))
}

/// A path as one word of `ssh_config`.
pub(super) fn quoted(path: &Path) -> Result<String> {
    let text = plain_text(path)?;
    if text.contains("${") {
        return Err(unusable(path));
    }
    Ok(format!(
        "\"{}\"",
        text.replace('\\', "\\\\").replace('"', "\\\"")
    ))
}

fn plain_text(word: &Path) -> Result<&str> {
    word.to_str()
        .filter(|text| !text.contains(char::is_control))
        .ok_or_else(|| unusable(word))
}

fn unusable(word: &Path) -> Error {
    Error::new(format!("SSH's configuration cannot hold {word:?}"))
        .hint("rename it to plain text, with no line break or `${`")
}
