//! One command of the user's, in a directory of its own in the guest.

use std::path::PathBuf;

use super::guest_session::{GuestSession, SSH_FAULT, script_line};
use super::ssh::SshProcess;
use super::transfer::{self, Parcel};
use crate::error::Result;
use crate::guest::scripts::quote;

/// A login shell, for the PATH that tools have set up. With no terminal, nothing ends it when `ssh` goes,
/// so it leaves its process group where [`CLEAR_AWAY`] finds it.
const RUN: &str = r#"mkdir -p "$1" && cd "$1" || exit 255
read -r boot </proc/sys/kernel/random/boot_id; read -r _ _ _ _ group _ </proc/$$/stat; echo "$group" >"$1.$boot"
shell=sh; ! command -v bash >/dev/null || shell=bash
"$shell" -lc "$2"; status=$?
rm -f "$1.$boot"; exit $status"#;
const CLEAR_AWAY: &str = r#"read -r boot </proc/sys/kernel/random/boot_id
[ ! -s "$1.$boot" ] || { read -r group <"$1.$boot"; kill -TERM "-$group"; }
rm -rf "$1" "$1".*"#;

pub struct Job {
    pub name: String,
    pub dir: String,
}

pub enum JobEnd {
    Status(u8),
    /// With the kernel's words.
    Panic(String),
}

impl Job {
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            dir: format!("/var/tmp/glovebox-{name}"),
        }
    }

    /// A single word is read by the guest's shell.
    pub async fn run(
        &self,
        session: &GuestSession<'_>,
        parcel: Parcel,
        command: &[String],
    ) -> Result<JobEnd> {
        if !parcel.is_empty() {
            transfer::send(session, parcel, &self.dir, false).await?;
        }
        let command = match command {
            [line] => line.clone(),
            words => words
                .iter()
                .map(|word| quote(word))
                .collect::<Vec<_>>()
                .join(" "),
        };
        let mark = session.mark().await;
        let mut ssh = SshProcess::start(
            session
                .shell
                .scripted(&[])
                .arg(script_line(RUN, &[&self.dir, &command])),
        )?;
        let status = tokio::select! {
            status = ssh.wait() => Some(status?),
            _ = session.until_panic() => None,
        };
        Ok(
            match status
                .and_then(|status| u8::try_from(status.code()?).ok())
                .unwrap_or(SSH_FAULT)
            {
                SSH_FAULT => session
                    .panic_since(&mark)
                    .await
                    .map_or(JobEnd::Status(SSH_FAULT), JobEnd::Panic),
                status => JobEnd::Status(status),
            },
        )
    }

    pub async fn fetch(&self, session: &GuestSession<'_>, outputs: &[PathBuf]) -> Result<()> {
        if !outputs.is_empty() {
            for missing in transfer::fetch(session, &self.dir, outputs).await? {
                session
                    .sink
                    .warning(&format!("the command left no {}", missing.display()));
            }
        }
        Ok(())
    }

    /// Ends it if it still runs, and removes its directory.
    pub async fn clear_away(&self, session: &GuestSession<'_>) -> Result<()> {
        session
            .as_root(CLEAR_AWAY, &[&self.dir], |_, _| {})
            .await
            .map(drop)
    }
}
