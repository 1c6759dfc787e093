use std::os::fd::AsFd;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;

use super::cluster::{self, Connection};
use super::status_text;
use super::target::Target;
use crate::api::READY;
use crate::api::reason::PANICKED;
use crate::error::{Error, Result};
use crate::host::desktop;
use crate::host::terminal::interject;
use crate::k8s::deadline::with_timeout;
use crate::runtime::GuestStream;
use crate::session::ssh;

const BUFFER: usize = 256 * 1024;
const REDIALS: usize = 16;

/// Join stdin and stdout to a sandbox's SSH port, as ssh's ProxyCommand
///
/// It also pins the sandbox's host key, and warns on stderr as the lease's end nears. Where that is no
/// terminal, as under an editor, it warns on the desktop too.
#[derive(clap::Args)]
pub struct Args {
    /// The sandbox, with or without `.glovebox`
    #[arg(value_parser = cluster::sandbox_name)]
    name: String,
}

pub async fn run(Args { name }: Args, target: &Target) -> Result<()> {
    let connection = Connection::connect(target).await?;
    let sandbox = connection.find(Some(&name)).await?;
    let granted = status_text::enterable(&sandbox)?;
    let host_key = granted
        .status
        .host_key
        .as_ref()
        .ok_or_else(|| Error::new(status_text::line(&sandbox)).hint("try again in a moment"))?;
    ssh::pin(
        &connection.endpoint.dirs,
        &connection.route(false)?.known_hosts,
        &name,
        host_key,
    )
    .await?;
    if sandbox
        .condition(READY)
        .is_some_and(|ready| ready.reason == PANICKED)
    {
        return Err(Error::new(status_text::line(&sandbox)));
    }
    // Otherwise what the status says may be out of date, so it is no reason not to try.
    if !sandbox.is(READY) {
        interject(&status_text::line(&sandbox));
    }
    // cloud-init and package upgrades restart sshd, which for a moment refuses although the sandbox is Ready.
    let access = connection.access(&granted);
    let is_passing = |error: &Error| {
        sandbox.is(READY)
            && matches!(error.find(), Some(kube::Error::Api(status)) if status.code == 500)
    };
    let pauses = ConstantBuilder::default()
        .with_delay(Duration::from_millis(500))
        .with_max_times(REDIALS);
    let dial = (|| access.dial(&granted)).retry(pauses).when(is_passing);
    let stream = with_timeout(format!("cannot reach {name}"), dial).await?;

    let watched = connection.watch(&sandbox);
    tokio::select! {
        // On a worker, which also polls for I/O, so that no chunk has to wake another thread.
        _ = tokio::spawn(relay(stream)) => Ok(()),
        error = connection.until_shut_out(&sandbox, watched.clone()) => Err(error),
        never = status_text::keep_warning(watched, warn) => never,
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

fn warn(text: &str) {
    interject(text);
    if !std::io::IsTerminal::is_terminal(&std::io::stderr()) {
        desktop::notify(text);
    }
}
