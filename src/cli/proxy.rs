use tokio::io::{AsyncWriteExt, BufReader};

use super::cluster::{self, Cluster, ask};
use super::story;
use super::target::Target;
use crate::api::READY;
use crate::api::reason::PANICKED;
use crate::error::{Error, Result};
use crate::host::desktop;
use crate::host::terminal::interject;
use crate::session::ssh;

const BUFFER: usize = 256 * 1024;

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
    let cluster = Cluster::connect(target).await?;
    let sandbox = cluster.find(Some(&name)).await?;
    let granted = story::enterable(&sandbox)?;
    let host_key = granted
        .status
        .host_key
        .as_ref()
        .ok_or_else(|| Error::new(story::line(&sandbox)).hint("try again in a moment"))?;
    ssh::pin(&cluster.endpoint.dirs, &cluster.route(false)?.known_hosts, &name, host_key).await?;
    if sandbox.condition(READY).is_some_and(|ready| ready.reason == PANICKED) {
        return Err(Error::new(story::line(&sandbox)));
    }
    // Otherwise what the status says may be out of date, so it is no reason not to try.
    if !sandbox.is(READY) {
        interject(&story::line(&sandbox));
    }
    let connection = ask(format!("cannot reach {name}"), cluster.access(&granted).dial(&granted)).await?;

    let (from_guest, mut to_guest) = tokio::io::split(connection);
    let up = async {
        tokio::io::copy_buf(&mut BufReader::with_capacity(BUFFER, tokio::io::stdin()), &mut to_guest)
            .await
            .ok();
        to_guest.shutdown().await.ok();
        // What the guest has already sent may still be on its way.
        tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    };
    let (mut from_guest, mut stdout) = (BufReader::with_capacity(BUFFER, from_guest), tokio::io::stdout());
    tokio::select! {
        () = up => Ok(()),
        _ = tokio::io::copy_buf(&mut from_guest, &mut stdout) => Ok(()),
        never = story::keep_warning(cluster.watch(&sandbox), warn) => never,
    }
}

fn warn(text: &str) {
    interject(text);
    if !std::io::IsTerminal::is_terminal(&std::io::stderr()) {
        desktop::notify(text);
    }
}
