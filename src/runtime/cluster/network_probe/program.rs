//! What the probe's two pods run.

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep, timeout};

use crate::api::Enforcement;
use crate::error::{Context, Error, Result};
use crate::host::files::cannot;

/// Both policies allow it. Without this, a broken network would pass for one that enforces.
pub const OPEN: u16 = 7400;
/// Only the dialer's policy forbids it.
pub const NO_WAY_OUT: u16 = 7401;
/// Only the listener's policy forbids it.
pub const NO_WAY_IN: u16 = 7402;

/// A proxy in a sidecar takes every connection, so only this shows that the listener was reached.
const GREETING: &[u8; 8] = b"glovebox";
/// Some network plugins start a pod before they have applied its policies.
const PATIENCE: Duration = Duration::from_secs(60);
const DIAL_TIME: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(200);
/// One lost packet is no proof.
const ROUNDS_IN_A_ROW: u32 = 3;

pub async fn listen(address: IpAddr) -> Result<()> {
    let mut servers = Vec::new();
    for port in [NO_WAY_OUT, NO_WAY_IN, OPEN] {
        let listener = TcpListener::bind((address, port))
            .await
            .context(format!("cannot listen on port {port}"))?;
        servers.push(async move {
            while let Ok((mut connection, _)) = listener.accept().await {
                connection.write_all(GREETING).await.ok();
            }
        });
    }
    // If one port fell silent by itself, that would pass for a policy at work.
    futures::future::select_all(servers.into_iter().map(Box::pin)).await;
    Err(Error::new("cannot take connections"))
}

/// Writes what it has found to `report`.
pub async fn dial(address: IpAddr, report: &Path) -> Result<()> {
    let found = judge(async |port| greets(address, port).await).await?;
    std::fs::write(report, serde_json::json!(found).to_string()).context(cannot("write", report))
}

async fn greets(address: IpAddr, port: u16) -> bool {
    let mut heard = [0; GREETING.len()];
    let hear = async {
        TcpStream::connect((address, port))
            .await?
            .read_exact(&mut heard)
            .await
    };
    matches!(timeout(DIAL_TIME, hear).await, Ok(Ok(_))) && heard == *GREETING
}

async fn judge(reaches: impl AsyncFn(u16) -> bool) -> Result<Enforcement> {
    let deadline = Instant::now() + PATIENCE;
    let mut good_rounds = 0;
    loop {
        let (is_up, gets_out, gets_in) =
            tokio::join!(reaches(OPEN), reaches(NO_WAY_OUT), reaches(NO_WAY_IN));
        let leaks = gets_out || gets_in;
        good_rounds = if is_up && !leaks { good_rounds + 1 } else { 0 };
        if good_rounds == ROUNDS_IN_A_ROW {
            return Ok(Enforcement::Enforced);
        } else if Instant::now() >= deadline && leaks {
            return Ok(Enforcement::Unenforced);
        } else if Instant::now() >= deadline && !is_up {
            return Err(Error::new(
                "one pod does not reach the other even where their policies allow it",
            ));
        }
        sleep(PAUSE).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `reaches` is given the port and the seconds since the start.
    async fn on_a_network(reaches: fn(u16, u64) -> bool) -> Option<Enforcement> {
        let start = Instant::now();
        judge(async |port| reaches(port, start.elapsed().as_secs()))
            .await
            .ok()
    }

    #[tokio::test(start_paused = true)]
    async fn a_network_enforces_if_it_comes_to_drop_both_ways_and_nothing_else() {
        use Enforcement::*;
        assert_eq!(on_a_network(|port, _| port == OPEN).await, Some(Enforced));
        assert_eq!(
            on_a_network(|port, time| port == OPEN || time < 50).await,
            Some(Enforced)
        );
        assert_eq!(
            on_a_network(|port, time| port == OPEN && time > 50).await,
            Some(Enforced)
        );
        assert_eq!(on_a_network(|_, _| true).await, Some(Unenforced));
        assert_eq!(
            on_a_network(|port, _| port != NO_WAY_IN).await,
            Some(Unenforced)
        );
        assert_eq!(
            on_a_network(|port, _| port != NO_WAY_OUT).await,
            Some(Unenforced)
        );
        assert_eq!(on_a_network(|_, _| false).await, None);
    }
}
