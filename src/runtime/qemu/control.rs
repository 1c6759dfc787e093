//! What is asked of a running QEMU: its state, its power button and its forwarded ports.

use std::io;
use std::net::Ipv4Addr;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::net::TcpStream;

use super::guest::Guest;
use super::qmp;
use crate::error::Result;
use crate::host::process::Process;

const QMP_PATIENCE: Duration = Duration::from_secs(5);

impl Guest {
    pub(super) async fn execute(&self, command: &str) -> io::Result<Value> {
        self.execute_with(command, json!({})).await
    }

    pub(super) async fn execute_with(&self, command: &str, arguments: Value) -> io::Result<Value> {
        qmp::execute(&self.dir, command, arguments, QMP_PATIENCE).await
    }

    /// QEMU's word for it, such as `running` or `guest-panicked`.
    pub(super) async fn run_state(&self) -> io::Result<String> {
        let status = self.execute("query-status").await?;
        if !self.has_booted() {
            self.mark_booted()?;
        }
        Ok(status["status"].as_str().unwrap_or_default().into())
    }

    /// Asks the guest to shut down. Returns false if it has panicked, and so never will.
    pub(super) async fn press_power_button(&self) -> bool {
        let press = async {
            let panicked = self.run_state().await? == "guest-panicked";
            self.execute("system_powerdown").await.map(|_| panicked)
        };
        // A QEMU that does not answer must not hold up the kill that is coming.
        !matches!(
            tokio::time::timeout(Duration::from_secs(1), press).await,
            Ok(Ok(true))
        )
    }

    /// Shuts it down, by force once its grace is up, and keeps its disks. Returns whether it was running.
    pub async fn power_off(&self) -> Result<bool> {
        let Some(process) = self.process()? else {
            return Ok(false);
        };
        let grace = self
            .sandbox()
            .and_then(|sandbox| Some(sandbox.booking()?.shutdown_grace));
        if !self
            .shuts_down_within(&process, grace.unwrap_or_default().duration())
            .await
        {
            process.stop(QMP_PATIENCE).await;
        }
        Ok(true)
    }

    /// Keeps pressing, since a guest that is still booting does not notice.
    pub(super) async fn shuts_down_within(&self, process: &Process, grace: Duration) -> bool {
        let press = async {
            while self.press_power_button().await
                && !process.exits_within(Duration::from_secs(2)).await
            {}
            process.stop(QMP_PATIENCE).await;
        };
        tokio::time::timeout(grace, press).await.is_ok()
    }

    pub(super) async fn connect(&self, guest_port: u16) -> io::Result<TcpStream> {
        let ask = json!({"command-line": "info usernet"});
        let table = self.execute_with("human-monitor-command", ask).await?;
        let mut forwards = table
            .as_str()
            .unwrap_or_default()
            .lines()
            .filter(|row| row.contains("HOST_FORWARD"));
        let port = forwards.find_map(|row| match row.split_whitespace().collect::<Vec<_>>()[..] {
            [_protocol, _descriptor, _, host, _, guest, ..] if guest.parse() == Ok(guest_port) => {
                host.parse::<u16>().ok()
            }
            _ => None,
        });
        let stream = TcpStream::connect((
            Ipv4Addr::LOCALHOST,
            port.ok_or(io::Error::other("QEMU forwards no port"))?,
        ))
        .await?;
        stream.set_nodelay(true)?;
        Ok(stream)
    }
}
