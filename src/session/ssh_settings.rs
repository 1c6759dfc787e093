//! What the user's own SSH configuration says of the keys for a sandbox, as `ssh -G` resolves it.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use tokio::process::Command;

use super::ssh::HOST_SUFFIX;
use crate::host::process;
use crate::model::ssh_key::parse_public_keys;

/// A password manager that is locked may never answer.
const PATIENCE: Duration = Duration::from_secs(5);
const USUAL_AGENT: &str = "SSH_AUTH_SOCK";

/// Lines of "keyword value".
pub struct SshSettings(String);

impl SshSettings {
    /// Empty where `ssh` is missing or its configuration broken, which it says itself when it is used.
    pub async fn for_sandbox(name: &str) -> Self {
        let host = format!("{name}{HOST_SUFFIX}");
        Self(
            output(Command::new("ssh").args(["-G", "-o", "CanonicalizeHostname no", "--", &host]))
                .await,
        )
    }

    pub async fn agent_keys(&self) -> Vec<String> {
        let Some(socket) = self.agent_socket() else {
            return Vec::new();
        };
        let listed = output(Command::new("ssh-add").arg("-L").env(USUAL_AGENT, socket)).await;
        // Line by line, since an agent lists certificates among its keys.
        listed
            .lines()
            .flat_map(|line| parse_public_keys(line).unwrap_or_default())
            .collect()
    }

    /// The `.pub` beside each `IdentityFile`.
    pub fn public_key_files(&self) -> Vec<PathBuf> {
        let private = self
            .values("identityfile")
            .map(in_home)
            .filter(|file| file.is_file());
        private
            .map(|file| file.with_added_extension("pub"))
            .filter(|file| file.is_file())
            .collect()
    }

    fn agent_socket(&self) -> Option<OsString> {
        match self.values("identityagent").next().unwrap_or(USUAL_AGENT) {
            "none" => None,
            USUAL_AGENT => std::env::var_os(USUAL_AGENT),
            other => match other.strip_prefix('$') {
                Some(variable) => std::env::var_os(variable),
                None => Some(in_home(other).into()),
            },
        }
    }

    fn values<'a>(&'a self, keyword: &'a str) -> impl Iterator<Item = &'a str> {
        self.0
            .lines()
            .filter_map(move |line| line.strip_prefix(keyword)?.strip_prefix(' '))
    }
}

fn in_home(path: &str) -> PathBuf {
    match (path.strip_prefix("~/"), etcetera::home_dir()) {
        (Some(rest), Ok(home)) => home.join(rest),
        _ => path.into(),
    }
}

async fn output(command: &mut Command) -> String {
    tokio::time::timeout(PATIENCE, process::output(command))
        .await
        .ok()
        .and_then(Result::ok)
        .unwrap_or_default()
}
