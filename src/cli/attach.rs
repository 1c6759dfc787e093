//! Joining this terminal to a guest's serial console.

use std::io::{IsTerminal, Read};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;

use crate::error::{Context, Result};
use crate::runtime::GuestStream;

/// Ctrl-], as in telnet and virtctl.
const ESCAPE: u8 = 0x1d;
/// After the end of piped input, the console stays open until it has been quiet for this long.
const LINGER: Duration = Duration::from_secs(3);

#[derive(Debug, PartialEq)]
pub enum Parting {
    Left,
    Closed,
}

struct RawMode;

impl Drop for RawMode {
    fn drop(&mut self) {
        crossterm::terminal::disable_raw_mode().ok();
    }
}

/// With `raw`, every byte goes to the guest, as a debugger needs.
pub async fn attach(connection: GuestStream, raw: bool) -> Result<Parting> {
    let take_over = || {
        crossterm::terminal::enable_raw_mode()
            .map(|()| RawMode)
            .context("cannot take over the terminal")
    };
    let _raw_mode = std::io::stdin().is_terminal().then(take_over).transpose()?;
    let (mut from_guest, mut to_guest) = tokio::io::split(connection);
    let mut keys = keystrokes();
    let input_ended = tokio::sync::SetOnce::new();
    let up = async {
        while let Some(typed) = keys.recv().await {
            let escape = typed.iter().position(|&key| key == ESCAPE && !raw);
            if to_guest
                .write_all(&typed[..escape.unwrap_or(typed.len())])
                .await
                .is_err()
            {
                return Parting::Closed;
            } else if escape.is_some() {
                return Parting::Left;
            }
        }
        input_ended.set(()).ok();
        std::future::pending().await
    };
    let down = async {
        let mut buffer = vec![0; 16 * 1024];
        let mut stdout = tokio::io::stdout();
        loop {
            let quiet = async {
                input_ended.wait().await;
                tokio::time::sleep(LINGER).await;
            };
            let length = tokio::select! {
                read = from_guest.read(&mut buffer) => read.unwrap_or(0),
                () = quiet => return Parting::Left,
            };
            if length == 0 {
                return Parting::Closed;
            } else if stdout.write_all(&buffer[..length]).await.is_err()
                || stdout.flush().await.is_err()
            {
                return Parting::Left;
            }
        }
    };
    Ok(tokio::select! {
        parting = up => parting,
        parting = down => parting,
        () = crate::host::process::termination() => Parting::Left,
    })
}

/// On a thread of its own, since a read of the terminal cannot be cancelled.
fn keystrokes() -> mpsc::Receiver<Vec<u8>> {
    let (sender, receiver) = mpsc::channel(16);
    std::thread::spawn(move || {
        let mut buffer = [0; 1024];
        while let Ok(length @ 1..) = std::io::stdin().read(&mut buffer) {
            if sender.blocking_send(buffer[..length].to_vec()).is_err() {
                break;
            }
        }
    });
    receiver
}
