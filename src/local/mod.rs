//! The one-machine plane: a private etcd and kube-apiserver, and the controller, under a supervisor.

mod credentials;
mod install;
mod programs;
pub mod supervisor;

use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use kube::config::Kubeconfig;
use kube::{Client, Config};
use serde::{Deserialize, Serialize};

use crate::api::SandboxPool;
use crate::error::{Context, Error, Result};
use crate::host::dirs::Dirs;
use crate::host::files::{self, Lock, cannot};
use crate::host::process::{self, Daemon, Process};
use crate::host::progress::{Progress, Reporter};
use crate::k8s::login::Login;
use crate::runtime::qemu::{Guest, machine};
use programs::Programs;

pub use install::default_pool;

const NAMESPACE: &str = "sandboxes";
const START_PATIENCE: Duration = Duration::from_secs(120);
const STOP_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    Supervisor,
    Controller,
    ApiServer,
    Etcd,
}

impl Part {
    /// In the order in which they stop.
    pub const ALL: [Self; 4] = [
        Self::Supervisor,
        Self::Controller,
        Self::ApiServer,
        Self::Etcd,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Supervisor => "supervisor",
            Self::Controller => "controller",
            Self::ApiServer => "kube-apiserver",
            Self::Etcd => "etcd",
        }
    }
}

/// What `up` decided, for the supervisor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PlaneSettings {
    etcd: PathBuf,
    api_server: PathBuf,
    port: u16,
    glovebox: PathBuf,
    /// Tells an upgrade, after which the supervisor and the controller must restart.
    glovebox_modified: i64,
}

#[derive(Clone)]
pub struct Plane {
    dirs: Dirs,
    dir: PathBuf,
}

impl Plane {
    pub fn new(dirs: &Dirs) -> Self {
        Self {
            dirs: dirs.clone(),
            dir: dirs.plane(),
        }
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.dir.join("kubeconfig")
    }

    pub fn process(&self, part: Part) -> Result<Option<Process>> {
        Process::running(&self.record(part))
    }

    pub fn log(&self, part: Part) -> PathBuf {
        self.dir.join(format!("{}.log", part.name()))
    }

    /// Whether `config` leads here, by whatever kubeconfig.
    pub fn is_at(&self, config: &Config) -> bool {
        let port = self.settings().ok().flatten().map(|settings| settings.port);
        port.is_some()
            && config.cluster_url.host() == Some("127.0.0.1")
            && config.cluster_url.port_u16() == port
    }

    pub fn is_offline(&self) -> bool {
        self.dirs.offline_marker().exists()
    }

    pub fn set_offline(&self, offline: bool) -> Result<()> {
        files::private_dir(&self.dirs.state)?;
        if offline {
            files::replace(&self.dirs.offline_marker(), "")
        } else {
            files::remove(&self.dirs.offline_marker())
        }
    }

    /// Starts whatever is not running, and returns the pool once the controller has taken it up.
    pub async fn up(&self, sink: &Reporter) -> Result<SandboxPool> {
        if !cfg!(all(target_os = "linux", target_arch = "x86_64")) {
            return Err(Error::new("the one-machine plane needs Linux on x86-64")
                .hint("from here, use a cluster through its kubeconfig"));
        }
        machine::qemu()?;
        machine::qemu_img()?;
        files::private_dir(&self.dir)?;
        let _lock = Lock::take(&self.dir.join("lock")).await?;
        let old = self.settings()?;
        let settings = self.decide_settings(sink).await?;
        let _progress = Progress::new(
            sink,
            "starting etcd, kube-apiserver and the controller; this takes 5 to 30 seconds",
        );
        credentials::ensure(&self.dir, &self.kubeconfig(), settings.port)?;
        if old.as_ref() != Some(&settings) {
            self.stop(&[Part::Supervisor, Part::Controller]).await?;
            files::write_json(&self.dir.join("settings.json"), &settings)?;
        }
        if self.process(Part::Supervisor)?.is_none() {
            self.start(
                Part::Supervisor,
                Daemon::new(&settings.glovebox, ["local", "supervise"], &self.dir),
            )?;
        }
        let client = self.client()?;
        self.wait_for(
            &[Part::Supervisor, Part::Etcd, Part::ApiServer],
            async || is_ready(&client).await.then_some(()),
        )
        .await?;
        install::install(&client, &self.dirs).await?;
        let taken_up = async || {
            install::pool_with_status(&client)
                .await
                .filter(|_| matches!(self.process(Part::Controller), Ok(Some(_))))
        };
        self.wait_for(&[Part::Controller], taken_up).await
    }

    /// Stops the plane and powers its guests off, since nothing would end their leases. All is kept.
    pub async fn down(&self, sink: &Reporter) -> Result<usize> {
        if !self.dir.exists() {
            return Ok(0);
        }
        let _lock = Lock::take(&self.dir.join("lock")).await?;
        let _progress = Progress::new(sink, "stopping the plane and its guests");
        self.stop(&Part::ALL).await?;
        let stopped =
            futures::future::try_join_all(Guest::all(&self.dirs).iter().map(Guest::power_off))
                .await?;
        Ok(stopped
            .into_iter()
            .filter(|&was_running| was_running)
            .count())
    }

    fn client(&self) -> Result<Client> {
        let failed = cannot("read", &self.kubeconfig());
        let kubeconfig = Kubeconfig::read_from(self.kubeconfig()).context(&failed)?;
        let context = kubeconfig.current_context.as_deref().unwrap_or_default();
        let mut login =
            Login::new(&kubeconfig, context, &[self.kubeconfig()], &self.dirs).context(&failed)?;
        login.config.default_retry = false;
        login.client().context(failed)
    }

    fn settings(&self) -> Result<Option<PlaneSettings>> {
        files::read_json(&self.dir.join("settings.json"))
    }

    async fn decide_settings(&self, sink: &Reporter) -> Result<PlaneSettings> {
        let old = self.settings()?;
        // Programs once chosen are kept: an older etcd may not open what a newer one wrote.
        let Programs { etcd, api_server } = match old
            .clone()
            .filter(|old| old.etcd.exists() && old.api_server.exists())
        {
            Some(old) => Programs {
                etcd: old.etcd,
                api_server: old.api_server,
            },
            None => programs::find(&self.dirs, sink).await?,
        };
        let etcd = self.out_of_the_cache(etcd, Part::Etcd)?;
        let api_server = self.out_of_the_cache(api_server, Part::ApiServer)?;
        let free = |port| {
            TcpListener::bind((Ipv4Addr::LOCALHOST, port)).and_then(|socket| socket.local_addr())
        };
        let port = match old {
            Some(old) if self.process(Part::ApiServer)?.is_some() || free(old.port).is_ok() => {
                old.port
            }
            _ => free(0)
                .context("cannot find a free port on the loopback address")?
                .port(),
        };
        let glovebox = process::this_program()?;
        let glovebox_modified = glovebox
            .metadata()
            .context(cannot("read", &glovebox))?
            .mtime();
        Ok(PlaneSettings {
            etcd,
            api_server,
            port,
            glovebox,
            glovebox_modified,
        })
    }

    /// Leases depend on the plane's programs, so it has its own link to one that we have fetched.
    fn out_of_the_cache(&self, program: PathBuf, part: Part) -> Result<PathBuf> {
        if !program.starts_with(programs::dir(&self.dirs)) {
            return Ok(program);
        }
        let own = self.dir.join("programs").join(part.name());
        files::link_or_copy(&program, &own).map(|()| own)
    }

    fn record(&self, part: Part) -> PathBuf {
        self.dir.join(format!("{}.json", part.name()))
    }

    fn start(&self, part: Part, daemon: Daemon) -> Result<()> {
        // One earlier log is kept, for the cause of a crash.
        files::unless_absent(std::fs::rename(
            self.log(part),
            self.log(part).with_extension("log.1"),
        ))
        .context(cannot("move", &self.log(part)))?;
        daemon
            .envs(self.dirs.env())
            .start(&self.record(part), &self.log(part))
            .map(drop)
    }

    async fn stop(&self, parts: &[Part]) -> Result<()> {
        for &part in parts {
            if let Some(process) = self.process(part)? {
                process.stop(STOP_PATIENCE).await;
            }
        }
        Ok(())
    }

    /// Gives up early on a part that has died three times, quoting its log.
    async fn wait_for<T>(&self, parts: &[Part], check: impl AsyncFn() -> Option<T>) -> Result<T> {
        let deadline = Instant::now() + START_PATIENCE;
        let mut deaths = Vec::new();
        let culprit = loop {
            if let Some(done) = check().await {
                return Ok(done);
            }
            let mut dead = None;
            for &part in parts {
                if let Some(gone) = files::read_json::<Process>(&self.record(part))?
                    .filter(|process| !process.is_alive())
                {
                    deaths
                        .extend((!deaths.contains(&(part, gone.clone()))).then_some((part, gone)));
                    let hopeless = part == Part::Supervisor
                        || deaths.iter().filter(|(died, _)| *died == part).count() >= 3;
                    dead = dead.or(hopeless.then_some(part));
                }
            }
            if let Some(part) = dead.or(parts.last().copied().filter(|_| Instant::now() > deadline))
            {
                break part;
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        };
        let log = self.log(culprit);
        Err(Error::new(format!(
            "{} did not start:\n{}",
            culprit.name(),
            files::last_lines(&log, 3)
        ))
        .hint(format!(
            "its log is {}; `glovebox local down` stops the rest",
            log.display()
        )))
    }
}

async fn is_ready(client: &Client) -> bool {
    let Ok(request) = http::Request::get("/readyz").body(Vec::new()) else {
        return false;
    };
    matches!(
        tokio::time::timeout(Duration::from_secs(5), client.request_text(request)).await,
        Ok(Ok(_))
    )
}
