//! What an engineer's commands ask of the API server: pools, one namespace's Sandboxes, and who they are.

use std::ffi::OsString;

use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::api::core::v1::Event;
use kube::api::{ListParams, PostParams};
use kube::runtime::watcher::Config;
use kube::{Api, ResourceExt};
use tokio::sync::watch;

use super::target::{Endpoint, Target};
use crate::api::{Phase, Sandbox, SandboxPool, Workspace, reason};
use crate::error::{Error, Result};
use crate::host::process;
use crate::k8s::deadline::with_timeout;
use crate::k8s::failure::unless_404;
use crate::k8s::listing::list_readable;
use crate::k8s::login::LOG_IN_AGAIN;
use crate::k8s::watch::{Update, follow};
use crate::model::Granted;
use crate::runtime::{self, Access};
use crate::session::guest_session::GuestSession;
use crate::session::identities;
use crate::session::ssh::{self, HOST_SUFFIX, Route, Shell};
use crate::text::listed;

#[derive(clap::Args)]
pub struct Which {
    /// The sandbox [default: your only one, or the only one that has started]
    #[arg(value_parser = sandbox_name)]
    pub name: Option<String>,
}

#[derive(clap::Args)]
pub struct In {
    /// The sandbox [default: your only one, or the only one that has started]
    #[arg(long = "in", value_name = "NAME", value_parser = sandbox_name)]
    pub name: Option<String>,
}

pub fn name(text: &str) -> Result<String, String> {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    if (1..=63).contains(&text.len())
        && text.chars().all(plain)
        && !text.starts_with('-')
        && !text.ends_with('-')
    {
        return Ok(text.into());
    }
    Err("use up to 63 lower-case letters, digits and hyphens, with no hyphen at either end".into())
}

/// Also takes the host name that `ssh` knows a sandbox by.
pub fn sandbox_name(text: &str) -> Result<String, String> {
    name(text.strip_suffix(HOST_SUFFIX).unwrap_or(text))
}

/// The next step after an error from the API server that has none of its own.
pub fn advice(error: &Error) -> Option<&'static str> {
    if error.find::<kube::client::AuthError>().is_some() {
        return Some(LOG_IN_AGAIN);
    }
    match error.find::<kube::Error>()? {
        kube::Error::Api(status) => match status.code {
            401 => Some("your login has expired or is not accepted; log in to the cluster again"),
            403 => Some(
                "a sandbox's owner can let you in with `glovebox share`; for anything else, ask an administrator",
            ),
            422 => {
                Some("change what sets that field; docs/api.md has each field's form and limits")
            }
            429 | 500.. => Some("try again in a moment"),
            _ => None,
        },

        kube::Error::Service(_) | kube::Error::HyperError(_) => Some(
            "check your network and VPN, and that this is the cluster you mean; --local picks this machine",
        ),
        _ => None,
    }
}

/// All pools, oldest first. Being the first request, it also says when glovebox is not installed.
pub async fn pools(endpoint: &Endpoint) -> Result<Vec<SandboxPool>> {
    let api = Api::all(endpoint.client.clone());
    let listing = async { unless_404(list_readable(&api).await) };
    let mut pools: Vec<SandboxPool> = with_timeout(
        format!("cannot list the pools on {}", endpoint.description),
        listing,
    )
    .await?
    .ok_or_else(|| {
        Error::new(format!(
            "glovebox is not installed on {}",
            endpoint.description
        ))
        .hint("an administrator must install its Helm chart; --local picks this machine")
    })?;
    pools.sort_by_key(ResourceExt::creation_timestamp);
    Ok(pools)
}

pub struct Connection {
    pub endpoint: Endpoint,
    pub namespace: String,
    pub pools: Vec<SandboxPool>,
}

impl Connection {
    pub async fn connect(target: &Target) -> Result<Self> {
        let endpoint = target.connect().await?;
        let pools = pools(&endpoint).await?;
        let asked = endpoint.client.default_namespace();
        let stays = target.namespace.is_some() || pools.iter().any(|pool| pool.serves(asked));
        let pools_own = pools
            .iter()
            .flat_map(|pool| &pool.spec.namespaces)
            .next()
            .filter(|_| !stays);
        Ok(Self {
            namespace: pools_own.map_or(asked, String::as_str).into(),
            endpoint,
            pools,
        })
    }

    pub fn api(&self) -> Api<Sandbox> {
        Api::namespaced(self.endpoint.client.clone(), &self.namespace)
    }

    pub async fn user(&self) -> Result<String> {
        let reviews = Api::all(self.endpoint.client.clone());
        let params = PostParams::default();
        let question = SelfSubjectReview::default();
        let review =
            with_timeout("cannot ask who you are", reviews.create(&params, &question)).await?;
        review
            .status
            .and_then(|status| status.user_info?.username)
            .ok_or_else(|| Error::new("the API server does not say who you are"))
    }

    pub async fn sandboxes(&self) -> Result<Vec<Sandbox>> {
        let api = Api::namespaced(self.endpoint.client.clone(), &self.namespace);
        with_timeout(
            format!("cannot list the sandboxes in {}", self.namespace),
            list_readable(&api),
        )
        .await
    }

    pub async fn workspaces(&self) -> Result<Vec<Workspace>> {
        let api = Api::namespaced(self.endpoint.client.clone(), &self.namespace);
        with_timeout(
            format!("cannot list the workspaces in {}", self.namespace),
            list_readable(&api),
        )
        .await
    }

    pub async fn shell(&self, sandbox: &Sandbox) -> Result<Shell> {
        process::require("ssh", "openssh-client")?;
        let name = sandbox.name_any();
        let authorized = crate::guest::authorized_keys(&sandbox.spec);
        let offer = identities::offer(&self.endpoint.dirs, &name, &authorized).await?;
        Shell::new(&self.route(false)?, &offer, &name)
    }

    pub async fn enter<'a>(&self, sandbox: &'a Sandbox) -> Result<GuestSession<'a>> {
        self.enter_through(sandbox, self.shell(sandbox).await?)
    }

    pub fn enter_through<'a>(
        &self,
        sandbox: &'a Sandbox,
        shell: Shell,
    ) -> Result<GuestSession<'a>> {
        let granted = crate::cli::status_text::enterable(sandbox)?;
        Ok(GuestSession {
            access: self.access(&granted),
            shell,
            watched: self.watch(sandbox),
            granted,
        })
    }

    pub async fn get(&self, name: &str) -> Result<Option<Sandbox>> {
        with_timeout(
            format!("cannot read the sandbox {name}"),
            self.api().get_opt(name),
        )
        .await
    }

    /// As [`Self::find_exactly`], but a booking does not hide the one sandbox that has started.
    pub async fn find(&self, name: Option<&str>) -> Result<Sandbox> {
        self.find_preferring(name, |sandbox| sandbox.phase().is_some_and(Phase::holds))
            .await
    }

    /// The sandbox of this name; else the user's only live one; else the last of theirs that ended.
    pub async fn find_exactly(&self, name: Option<&str>) -> Result<Sandbox> {
        self.find_preferring(name, |_| true).await
    }

    async fn find_preferring(
        &self,
        name: Option<&str>,
        preferred: fn(&Sandbox) -> bool,
    ) -> Result<Sandbox> {
        if let Some(name) = name {
            if let Some(sandbox) = self.get(name).await? {
                return Ok(sandbox);
            }
            let missing = format!(
                "there is no sandbox {name} in the namespace {}",
                self.namespace
            );
            return Err(
                Error::new(missing + &self.fate(Some(name)).await.unwrap_or_default())
                    .hint("`glovebox list` shows those that there are"),
            );
        }
        let (user, all) = tokio::try_join!(self.user(), self.sandboxes())?;
        let (ended, mut live): (Vec<_>, Vec<_>) = all
            .into_iter()
            .filter(|sandbox| sandbox.spec.owner == user)
            .partition(Sandbox::is_over);
        if live.iter().filter(|sandbox| preferred(sandbox)).count() == 1 {
            live.retain(preferred);
        } else if live.len() > 1 {
            return Err(Error::new("you have several sandboxes").hint(format!(
                "name one: {}",
                listed(live.iter().map(Sandbox::name_any))
            )));
        }
        let last_ended = || {
            ended
                .into_iter()
                .max_by_key(|sandbox| sandbox.status.as_ref().map(|status| status.ended_at))
        };
        if let Some(sandbox) = live.pop().or_else(last_ended) {
            return Ok(sandbox);
        }
        let none = format!("you have no sandbox in the namespace {}", self.namespace);
        Err(
            Error::new(none + &self.fate(None).await.unwrap_or_default())
                .hint("`glovebox create` makes one"),
        )
    }

    /// "; NAME ended: …" if somebody else has deleted one of the user's sandboxes, for as long as its Event lasts.
    async fn fate(&self, name: Option<&str>) -> Option<String> {
        let api = Api::<Event>::namespaced(self.endpoint.client.clone(), &self.namespace);
        let deletions = ListParams::default().fields(&format!("reason={}", reason::DELETED));
        let (user, events) =
            tokio::try_join!(self.user(), with_timeout("", api.list(&deletions))).ok()?;
        let is_of_interest = |event: &Event| {
            event
                .related
                .as_ref()
                .is_some_and(|owner| owner.name.as_ref() == Some(&user))
                && name.is_none_or(|name| event.involved_object.name.as_deref() == Some(name))
        };
        let latest = events
            .into_iter()
            .filter(is_of_interest)
            .max_by_key(ResourceExt::creation_timestamp)?;
        Some(format!(
            "; {} {}",
            latest.involved_object.name?, latest.message?
        ))
    }

    /// Resolves when the user's access to a sandbox that was shared with them is taken away.
    pub async fn until_shut_out(
        &self,
        sandbox: &Sandbox,
        mut watched: watch::Receiver<Option<Sandbox>>,
    ) -> Error {
        let is_shared_with = |sandbox: &Sandbox, user: &str| {
            sandbox
                .spec
                .collaborators
                .iter()
                .any(|collaborator| collaborator.name == user)
        };
        if !sandbox.spec.collaborators.is_empty()
            && let Ok(user) = self.user().await
            && is_shared_with(sandbox, &user)
            && watched
                .wait_for(|latest| {
                    latest
                        .as_ref()
                        .is_some_and(|latest| !is_shared_with(latest, &user))
                })
                .await
                .is_ok()
        {
            return Error::new(format!(
                "{} is no longer shared with you",
                sandbox.name_any()
            ));
        }
        std::future::pending().await
    }

    /// This very sandbox as it changes, and `None` once it is gone. It rides out a lost connection.
    pub fn watch(&self, sandbox: &Sandbox) -> watch::Receiver<Option<Sandbox>> {
        let (sender, receiver) = watch::channel(Some(sandbox.clone()));
        let api = self.api();
        let uid = sandbox.uid();
        let by_name = Config::default().fields(&format!("metadata.name={}", sandbox.name_any()));
        tokio::spawn(follow(
            api,
            by_name,
            std::convert::identity,
            move |update| {
                let latest = match update {
                    Update::All(mut all) => all.pop(),
                    Update::Put(sandbox) => Some(sandbox),
                    Update::Remove(_) => None,
                };
                sender.send_replace(latest.filter(|latest| latest.uid() == uid));
            },
        ));
        receiver
    }

    pub fn access(&self, granted: &Granted) -> Box<dyn Access> {
        runtime::access(
            granted.booking.runtime,
            &self.endpoint.client,
            &self.endpoint.dirs,
        )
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
