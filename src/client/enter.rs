//! The ways into a guest: SSH, its port and its console.

use std::ffi::OsString;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use kube::ResourceExt;

use super::follow::Watched;
use super::{Connection, Endpoint, Failure};
use crate::api::Phase;
use crate::error::{Error, Result};
use crate::host::process;
use crate::k8s::deadline::with_timeout;
use crate::k8s::failure::status_code;
use crate::model::{Granted, Sandbox, State};
use crate::runtime::{self, Access, GuestStream};
use crate::session::guest_session::GuestSession;
use crate::session::identities;
use crate::session::ssh::{self, Route, Shell};

const REDIALS: usize = 16;

/// The grant of a sandbox that can be entered, or why it cannot.
pub fn enterable(sandbox: &Sandbox) -> Result<Granted<'_>> {
    match sandbox.state() {
        State::Starting { .. } | State::Running { .. } => Granted::of(sandbox),
        State::New | State::Queued { .. } => {
            Err(Failure::NotStarted(sandbox.clone().into()).into())
        }
        State::Ending { .. } | State::Ended { .. } => Err(Failure::over(sandbox).into()),
    }
}

/// Why a console has closed from the other end.
pub fn console_closed(watched: &Watched, name: &str) -> Failure {
    match &*watched.borrow() {
        None => Failure::deleted(name),
        Some(latest) if latest.is_over() => Failure::over(latest),
        Some(_) => Failure::ConsoleClosed { name: name.into() },
    }
}

impl Connection {
    pub fn access(&self, granted: &Granted) -> Box<dyn Access> {
        runtime::access(
            granted.booking.runtime,
            &self.endpoint.client,
            &self.endpoint.dirs,
        )
    }

    pub async fn enter<'a>(&self, sandbox: &'a Sandbox) -> Result<GuestSession<'a>> {
        self.enter_through(sandbox, self.shell(sandbox).await?)
    }

    pub(super) fn enter_through<'a>(
        &self,
        sandbox: &'a Sandbox,
        shell: Shell,
    ) -> Result<GuestSession<'a>> {
        let granted = enterable(sandbox)?;
        Ok(GuestSession {
            access: self.access(&granted),
            shell,
            watched: self.watch(sandbox),
            sink: self.sink(),
            builds: self.builds(&sandbox.name_any()),
            granted,
        })
    }

    pub(super) fn check_has_ssh_keys(&self) -> Result<()> {
        match self.endpoint.is_shared() {
            true => Err(Error::new("this server has none of your SSH keys")),
            false => Ok(()),
        }
    }

    pub(super) async fn shell(&self, sandbox: &Sandbox) -> Result<Shell> {
        self.check_has_ssh_keys()?;
        process::require("ssh", "openssh-client")?;
        let name = sandbox.name_any();
        let authorized = crate::guest::authorized_keys(&sandbox.spec);
        let offer = identities::offer(&self.endpoint.dirs, &name, &authorized).await?;
        Shell::new(&self.route(false)?, &offer, &name)
    }

    /// How to run `ssh` for somebody's own use. It waits for a sandbox that is starting.
    pub async fn shell_when_started(&self, mut sandbox: Sandbox) -> Result<Shell> {
        if sandbox.phase() == Some(Phase::Starting) {
            sandbox = self.until_running(&sandbox).await?;
        }
        enterable(&sandbox)?;
        // If the proxy were the one to find it off or forbidden, ssh would add a puzzling complaint of its own.
        if sandbox.is_off() || sandbox.has_panicked() || sandbox.spec.owner != self.user().await? {
            self.dial(&sandbox).await?;
        }
        self.shell(&sandbox).await
    }

    /// Fails only if the lease is known to be over.
    pub async fn check_not_over(&self, sandbox: &Sandbox) -> Result<(), Failure> {
        let name = sandbox.name_any();
        let Ok(latest) = self.get(&name).await else {
            return Ok(());
        };
        match latest.filter(|latest| latest.uid() == sandbox.uid()) {
            Some(latest) if latest.is_over() => Err(Failure::over(&latest)),
            Some(_) => Ok(()),
            None => Err(Failure::deleted(&name)),
        }
    }

    pub async fn console(&self, sandbox: &Sandbox) -> Result<GuestStream> {
        let granted = enterable(sandbox)?;
        with_timeout(
            format!("cannot open the console of {}", sandbox.name_any()),
            self.access(&granted).console(&granted),
        )
        .await
    }

    /// Tells `ssh` the host key to expect.
    pub async fn pin_host_key(&self, sandbox: &Sandbox) -> Result<()> {
        let host_key = enterable(sandbox)?.grant.host_key.as_ref();
        let host_key = host_key.ok_or_else(|| Failure::HostKeyUnknown(sandbox.clone().into()))?;
        ssh::pin(
            &self.endpoint.dirs,
            &self.route(false)?.known_hosts,
            &sandbox.name_any(),
            host_key,
        )
        .await
    }

    /// Connects to its SSH port. Short of a panic, what the status says may be out of date, and is no reason not to try.
    pub async fn dial(&self, sandbox: &Sandbox) -> Result<GuestStream> {
        let granted = enterable(sandbox)?;
        if sandbox.has_panicked() {
            return Err(Failure::Unwell(sandbox.clone().into()).into());
        }
        let access = self.access(&granted);
        // cloud-init and package upgrades restart sshd, which for a moment refuses although the sandbox is Ready.
        let is_passing = |error: &Error| sandbox.is_ready() && status_code(error) == Some(500);
        let pauses = ConstantBuilder::default()
            .with_delay(Duration::from_millis(500))
            .with_max_times(REDIALS);
        let dial = (|| access.dial(&granted)).retry(pauses).when(is_passing);
        with_timeout(format!("cannot reach {}", sandbox.name_any()), dial).await
    }

    /// With `for_editors`, it also works where PATH is bare and a login plugin would not be found.
    pub fn route(&self, for_editors: bool) -> Result<Route> {
        let Endpoint {
            dirs,
            variables,
            flags,
            identity,
            is_local,
            ..
        } = &self.endpoint;
        let assignment = |(name, value): (&str, &std::ffi::OsStr)| {
            [name.as_ref(), "=".as_ref(), value]
                .into_iter()
                .collect::<OsString>()
        };
        let path = std::env::var_os("PATH").filter(|_| for_editors && !is_local);
        let mut proxy = vec![OsString::from("/usr/bin/env")];
        proxy.extend(
            dirs.env()
                .map(|(name, dir)| (name, dir.as_os_str()))
                .into_iter()
                .chain(path.as_deref().map(|path| ("PATH", path)))
                .map(assignment),
        );
        proxy.extend(
            variables
                .iter()
                .cloned()
                .chain([process::this_program()?.into()])
                .chain(flags.iter().cloned()),
        );
        proxy.extend([
            format!("--namespace={}", self.namespace).into(),
            "proxy".into(),
        ]);
        Ok(Route {
            proxy,
            known_hosts: ssh::known_hosts(dirs, identity, &self.namespace),
        })
    }
}
