use super::cluster;
use super::target::Target;
use crate::error::{Error, Result};
use crate::host::files::Lock;
use crate::host::process;

pub async fn run(target: &Target) -> Result<()> {
    super::start_logging();
    let endpoint = target.connect().await?;
    cluster::pools(&endpoint).await?;
    // On one machine a file lock proves that the last controller has gone, so the next takes its place at once.
    let (identity, _sole) = if endpoint.is_local {
        let sole = Lock::try_take(&endpoint.dirs.plane().join("controller.lock"))?;
        (
            "local".into(),
            Some(sole.ok_or_else(|| {
                Error::new("this machine's controller is already running").hint("see `glovebox local status`")
            })?),
        )
    } else {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        (format!("{host}_{}_{}", std::process::id(), jiff::Timestamp::now().as_microsecond()), None)
    };
    tracing::info!(version = env!("CARGO_PKG_VERSION"), cluster = endpoint.description, identity, "starting");
    crate::controller::run(
        endpoint.client,
        endpoint.is_local.then_some(endpoint.dirs),
        identity,
        process::termination(),
    )
    .await;
    Ok(())
}
