use std::io::IsTerminal;
use std::os::fd::AsFd;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;

use super::target::Target;
use super::terminal::interject;
use super::{advice, desktop, events};
use crate::client::Explanation;
use crate::client::follow::keep_warning;
use crate::client::names;
use crate::error::Result;
use crate::runtime::GuestStream;

const BUFFER: usize = 256 * 1024;

/// Join stdin and stdout to a sandbox's SSH port, as ssh's ProxyCommand
///
/// It also pins the sandbox's host key, and warns on stderr as the lease's end nears. Where that is no
/// terminal, as under an editor, it warns on the desktop too. It ends when the guest's kernel panics.
#[derive(clap::Args)]
pub struct Args {
    /// The sandbox, with or without `.glovebox`
    #[arg(value_parser = names::sandbox_name)]
    name: String,
}

pub async fn run(Args { name }: Args, target: &Target) -> Result<()> {
    let connection = target.connect().await?;
    let sandbox = connection.find(Some(&name)).await?;
    connection.pin_host_key(&sandbox).await?;
    if !sandbox.is_ready() && !sandbox.has_panicked() {
        interject(&events::line(&sandbox));
    }
    let stream = connection.dial(&sandbox).await?;

    let watched = connection.watch(&sandbox);
    tokio::select! {
        // On a worker, which also polls for I/O, so that no chunk has to wake another thread.
        _ = tokio::spawn(relay(stream)) => Ok(()),
        error = connection.until_shut_out(&sandbox, watched.clone()) => Err(error),
        failure = connection.until_panic(&sandbox, watched.clone()) => {
            // `ssh` may have the terminal in raw mode.
            if std::io::stderr().is_terminal() {
                eprint_raw(&advice::explain(&failure.into()));
                return Ok(());
            }
            Err(failure.into())
        }
        never = keep_warning(watched, |alarm| warn(&events::alarm(alarm))) => never,
    }
}

async fn relay(stream: GuestStream) {
    let (from_guest, mut to_guest) = tokio::io::split(stream);
    let up = async {
        tokio::io::copy_buf(
            &mut BufReader::with_capacity(BUFFER, input()),
            &mut to_guest,
        )
        .await
        .ok();
        to_guest.shutdown().await.ok();
        // What the guest has already sent may still be on its way.
        tokio::time::sleep(Duration::from_secs(2)).await;
    };
    let mut from_guest = BufReader::with_capacity(BUFFER, from_guest);
    let mut output = output();
    tokio::select! {
        () = up => {}
        _ = tokio::io::copy_buf(&mut from_guest, &mut output) => {}
    }
}

/// `ssh` gives us pipes. Anything else takes tokio's own streams, which hand each call to another thread.
fn input() -> Box<dyn AsyncRead + Unpin + Send> {
    match std::io::stdin()
        .as_fd()
        .try_clone_to_owned()
        .and_then(pipe::Receiver::from_owned_fd)
    {
        Ok(pipe) => Box::new(pipe),
        Err(_) => Box::new(tokio::io::stdin()),
    }
}

fn output() -> Box<dyn AsyncWrite + Unpin + Send> {
    match std::io::stdout()
        .as_fd()
        .try_clone_to_owned()
        .and_then(pipe::Sender::from_owned_fd)
    {
        Ok(pipe) => Box::new(pipe),
        Err(_) => Box::new(tokio::io::stdout()),
    }
}

fn eprint_raw(Explanation { cause, next_step }: &Explanation) {
    interject(&format!(
        "{cause}\r\nhint: {}",
        next_step.as_deref().unwrap_or_default()
    ));
}

fn warn(text: &str) {
    interject(text);
    if !std::io::stderr().is_terminal() {
        desktop::notify(text);
    }
}
