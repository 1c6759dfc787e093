//! Keeps the plane's programs running, and reaps, so that a lease ends even if the controller hangs.

use std::time::Duration;

use kube::Client;
use tokio::time::{sleep, timeout};

use super::{Part, Plane, PlaneSettings, credentials, is_ready};
use crate::controller::reaper::{DEFAULT_MARGIN, Reaper};
use crate::error::{Error, Result};
use crate::host::files;
use crate::host::process::{self, Daemon};
use crate::k8s::deadline::with_deadlines;
use crate::k8s::migration;
use crate::runtime::qemu::reservation;

const PERIOD: Duration = Duration::from_secs(1);
const SWEEP_EVERY: u64 = 60;

/// etcd has no authentication, and any user of this machine can reach a loopback port, so it listens only on sockets in
/// the plane's private directory. It insists that their names look like `host:port`.
const ETCD_SOCKET: &str = "etcd.sock:0";
const PEER_SOCKET: &str = "peer.sock:0";

pub async fn run(plane: &Plane) -> Result<()> {
    let settings = plane.settings()?.ok_or_else(|| {
        Error::new("there is no plane to supervise").hint("run `glovebox local up`")
    })?;
    let client = with_deadlines(plane.client()?);
    let reaper = Reaper::new(client.clone(), Some(plane.dirs.clone()), DEFAULT_MARGIN);
    let supervise = async {
        loop {
            if let Err(error) = revive(plane, &settings, &client).await {
                tracing::warn!(error = error.explain(), "cannot start a part of the plane");
            }
            sleep(PERIOD).await;
        }
    };
    let reap = async {
        for round in 1_u64.. {
            sleep(PERIOD).await;
            if let Ok(Err(error)) = timeout(
                Duration::from_secs(30),
                reap(plane, &reaper, round % SWEEP_EVERY == 0),
            )
            .await
            {
                tracing::warn!(error = error.explain(), "cannot reap");
            }
        }
    };
    tokio::select! {
        () = process::termination() => {}
        _ = async { tokio::join!(supervise, reap) } => {}
    }
    reaper.shut_down().await;
    Ok(())
}

async fn reap(plane: &Plane, reaper: &Reaper, sweep: bool) -> Result<()> {
    let mut failures = reaper.step().await.failures;
    if sweep {
        failures.extend(reaper.sweep().await.failures);
        reservation::sweep(&plane.dirs, &reaper.sandboxes().await?)?;
    }
    failures.into_iter().next().map_or(Ok(()), Err)
}

async fn revive(plane: &Plane, settings: &PlaneSettings, client: &Client) -> Result<()> {
    if plane.process(Part::Etcd)?.is_none() {
        // An API server that has lost etcd takes a minute to find it again, and seconds to start.
        plane.stop(&[Part::ApiServer]).await?;
        // A killed etcd leaves its sockets behind, and will not start over them.
        for socket in [ETCD_SOCKET, PEER_SOCKET] {
            files::remove(&plane.dir.join(socket))?;
        }
        plane.start(
            Part::Etcd,
            Daemon::new(&settings.etcd, etcd_arguments(), &plane.dir),
        )?;
    }
    if plane.process(Part::ApiServer)?.is_none() {
        plane.start(
            Part::ApiServer,
            Daemon::new(
                &settings.api_server,
                api_server_arguments(settings.port),
                &plane.dir,
            ),
        )?;
    }
    if plane.process(Part::Controller)?.is_none() && is_ready(client).await {
        migration::upgrade(client).await?;
        plane.start(
            Part::Controller,
            Daemon::new(&settings.glovebox, ["controller", "--local"], &plane.dir),
        )?;
    }
    Ok(())
}

fn etcd_arguments() -> Vec<String> {
    vec![
        "--data-dir=etcd".into(),
        format!("--listen-client-urls=unix://{ETCD_SOCKET}"),
        format!("--advertise-client-urls=unix://{ETCD_SOCKET}"),
        format!("--listen-peer-urls=unix://{PEER_SOCKET}"),
        format!("--initial-advertise-peer-urls=unix://{PEER_SOCKET}"),
        format!("--initial-cluster=default=unix://{PEER_SOCKET}"),
        "--enable-grpc-gateway=false".into(),
        "--heartbeat-interval=10".into(),
        "--election-timeout=100".into(),
    ]
}

fn api_server_arguments(port: u16) -> Vec<String> {
    use credentials::{SERVER_CERTIFICATE, SERVER_KEY, SIGNING_KEY, TOKENS, VERIFYING_KEY};
    vec![
        format!("--etcd-servers=unix://{ETCD_SOCKET}"),
        "--bind-address=127.0.0.1".into(),
        "--advertise-address=127.0.0.1".into(),
        format!("--secure-port={port}"),
        "--anonymous-auth=false".into(),
        "--authorization-mode=RBAC".into(),
        format!("--token-auth-file={TOKENS}"),
        format!("--tls-cert-file={SERVER_CERTIFICATE}"),
        format!("--tls-private-key-file={SERVER_KEY}"),
        "--service-account-issuer=https://kubernetes.default.svc".into(),
        format!("--service-account-key-file={VERIFYING_KEY}"),
        format!("--service-account-signing-key-file={SIGNING_KEY}"),
        "--service-cluster-ip-range=10.96.0.0/24".into(),
        "--endpoint-reconciler-type=none".into(),
        // Without this, one open watch makes it take a minute to stop.
        "--shutdown-watch-termination-grace-period=1s".into(),
    ]
}
