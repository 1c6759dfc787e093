//! Asking for a sandbox. A request that can never run is refused here, before anything is fetched or sent.

use std::path::PathBuf;

use kube::ResourceExt;
use kube::api::PostParams;

use super::{Connection, Event, Failure, delete, images, usage};
use crate::api::{
    Booking, Driver, GpuRequest, IdleAction, SandboxPool, SandboxSpec, THROWAWAY_ANNOTATION, Time,
    Workspace,
};
use crate::error::{Error, Result};
use crate::host::process;
use crate::k8s::deadline::with_timeout;
use crate::k8s::namespace_limits::{NamespaceLimits, Objection};
use crate::local::Plane;
use crate::model::{Refusal, Sandbox, State, Status, nvlink};
use crate::policy::forecast::Forecast;
use crate::policy::standing::Standing;
use crate::policy::terms::{self, Terms};
use crate::policy::weekly::WEEK;
use crate::policy::{storage, workspace};
use crate::runtime::{self, user_data};
use crate::session::identities;

/// A request that can run, and has not been sent.
pub struct Draft {
    sandbox: Sandbox,
    /// With the place that it would get, if it would get one.
    pub booking: Booking,
    pub boots_kept_root: bool,
    /// Its owner's, the last used first, if it would get a new one.
    pub other_workspaces: Vec<String>,
    /// The state that it would first be in.
    forecast: State,
    /// A quota that others have used up, where its turn is now.
    pub held_up_by: Option<String>,
    ended_record: Option<Sandbox>,
    key_files: Vec<PathBuf>,
}

impl Draft {
    /// A `spec` without keys gets those in `key_files`, or else the user's usual ones.
    pub async fn new(
        connection: &Connection,
        name: &str,
        spec: SandboxSpec,
        key_files: &[PathBuf],
    ) -> Result<Self> {
        let namespace = &connection.namespace;
        let keys = async {
            if spec.ssh_keys.is_empty() && !connection.endpoint.is_shared() {
                identities::public_keys(&connection.endpoint.dirs, name, key_files).await
            } else {
                Ok(spec.ssh_keys.clone())
            }
        };
        let (ssh_keys, others, workspaces) =
            tokio::try_join!(keys, connection.sandboxes(), connection.workspaces())?;
        let mut sandbox = Sandbox::new(name, SandboxSpec { ssh_keys, ..spec });
        sandbox.metadata.namespace = Some(namespace.clone());
        let taken = others.iter().find(|other| other.name_any() == name);
        if let Some(taken) = taken {
            check_replaceable(taken, &sandbox)?;
        }

        let now = Time::now();
        let workspace = workspace::find(&sandbox.spec, namespace, &workspaces);
        let terms = terms::resolve(&sandbox.spec, namespace, &connection.pools, workspace, now)?;
        sandbox.spec.gpus.get_or_insert(GpuRequest {
            count: terms.booking.gpus,
            model: None,
        });
        if connection.watched.is_none() {
            check_schema(connection, &sandbox).await?;
        }
        let forecast = Forecast::new(terms.pool, namespace, &others, now).state(&terms);
        check_storage(&sandbox, &terms, &workspaces)?;
        check_standing(connection, &sandbox, &terms, &others, &forecast).await?;
        let objection = match forecast.booking() {
            Some(booking) => objection(connection, terms.pool, booking, workspace).await?,
            // A request that no node can take just now has no size yet.
            None => None,
        };
        let booking = forecast.booking().cloned().unwrap_or(terms.booking);
        let held_up_by = match objection {
            Some(Objection::Never(why)) => {
                return Err(Refusal::NamespaceForbids {
                    namespace: namespace.clone(),
                    why,
                }
                .into());
            }
            Some(Objection::NotNow(why)) if booking.from <= now => Some(why),
            _ => None,
        };
        let is_new = booking.workspace.is_some() && workspace.is_none();
        let draft = Self {
            other_workspaces: workspace::names_of(
                &sandbox.spec.owner,
                workspaces.iter().filter(|_| is_new),
            ),
            sandbox,
            booking,
            boots_kept_root: terms.boots_kept_root,
            forecast,
            held_up_by,
            ended_record: taken.cloned(),
            key_files: key_files.to_vec(),
        };
        draft.announce(connection);
        Ok(draft)
    }

    fn announce(&self, connection: &Connection) {
        let booking = &self.booking;
        connection.tell(Event::Drafted {
            name: &self.sandbox.name_any(),
            booking,
            connection,
        });
        if let Some(rule) = booking
            .idle
            .filter(|rule| rule.action == IdleAction::Reclaim)
        {
            connection.tell(Event::IdleRule(rule));
        }
        if let Some(slice) = &booking.slice {
            connection.tell(Event::OnlyASlice(slice));
        }
        if nvlink::is_off(booking) {
            connection.tell(Event::NvlinkOff);
        }
        let installs = !self.sandbox.spec.tools.is_empty()
            || booking
                .driver
                .as_ref()
                .and_then(Driver::to_install)
                .is_some();
        if installs
            && !self.boots_kept_root
            && connection.endpoint.is_local
            && Plane::new(&connection.endpoint.dirs).is_offline()
        {
            connection.tell(Event::GuestsOffline);
        }
    }

    /// For a sandbox whose name is never used again.
    pub fn throwaway(self) -> Self {
        self.annotated(THROWAWAY_ANNOTATION, "true")
    }

    pub fn annotated(mut self, key: &str, value: &str) -> Self {
        self.sandbox
            .annotations_mut()
            .insert(key.into(), value.into());
        self
    }

    /// The sandbox as it would be once the controller had answered.
    pub fn preview(&self) -> Sandbox {
        self.sandbox.with_status(
            Status {
                state: self.forecast.clone(),
                ..Status::default()
            },
            Time::now(),
        )
    }

    pub async fn submit(mut self, connection: &Connection) -> Result<Sandbox> {
        let dirs = &connection.endpoint.dirs;
        let failed = format!("cannot create {}", self.sandbox.name_any());
        if connection.endpoint.is_local && self.booking.runtime.capabilities().is_on_this_machine {
            let image = Some(&self.booking.image).filter(|_| !self.boots_kept_root);
            images::prepare(connection, &mut self.sandbox, &self.booking.pool, image).await?;
        }
        if !connection.endpoint.is_shared() {
            if self.sandbox.spec.ssh_keys.is_empty() {
                self.sandbox.spec.ssh_keys = identities::generate(dirs, &connection.sink()).await?;
            }
            identities::remember(dirs, &self.key_files).await?;
        }
        if self.sandbox.spec.ssh_keys.is_empty() && !self.booking.runtime.capabilities().has_console
        {
            return Err(Error::new("this pool's sandboxes have no console, so nobody could enter one without an SSH key")
                .hint("give your public key"));
        }
        if let Some(record) = &self.ended_record {
            delete::delete_and_wait(connection, record).await?;
        }
        if !self.sandbox.spec.user_data.is_empty() {
            let id = process::unique_id();
            let stored = user_data::store(&connection.endpoint.client, &self.sandbox, &id);
            self.sandbox.spec.user_data_secret = Some(with_timeout(&failed, stored).await?);
            self.sandbox.spec.user_data.clear();
        }
        with_timeout(
            failed,
            connection
                .api()
                .create(&PostParams::default(), &self.sandbox),
        )
        .await
    }
}

fn check_storage(
    sandbox: &Sandbox,
    terms: &Terms,
    workspaces: &[Workspace],
) -> Result<(), Refusal> {
    match workspace::key_of(sandbox).zip(storage::Need::of(&terms.booking)) {
        Some((key, need)) => storage::check(
            terms.pool,
            &sandbox.spec.owner,
            &key,
            need,
            workspaces.iter(),
        ),
        None => Ok(()),
    }
}

/// By this namespace and the history. The controller also counts what its owner has in other namespaces.
pub(super) async fn standing(
    connection: &Connection,
    owner: &str,
    terms: &Terms<'_>,
    others: &[Sandbox],
) -> Result<Standing> {
    let now = Time::now();
    let read = async { Ok(usage::recorded(connection, now - WEEK).await?.rows) };
    let history = match &connection.recent {
        _ if terms.limits.weekly_hours.is_none() => Vec::new(),
        Some(recent) => recent.last_weeks_usage.or_read(read).await?,
        None => read.await?,
    };
    let own = others.iter().filter(|other| other.spec.owner == owner);
    let states = own.map(|other| (other, other.state()));
    Ok(Standing::new(
        owner,
        terms.pool,
        &connection.pools,
        states,
        &history,
        now,
    ))
}

async fn check_standing(
    connection: &Connection,
    sandbox: &Sandbox,
    terms: &Terms<'_>,
    others: &[Sandbox],
    forecast: &State,
) -> Result<()> {
    let now = Time::now();
    let standing = standing(connection, &sandbox.spec.owner, terms, others).await?;
    standing.check_hours(
        forecast.booking().unwrap_or(&terms.booking),
        &terms.limits,
        now,
    )?;
    if forecast.booking().is_none_or(|booking| booking.from > now) {
        standing.check_queue(&terms.booking.pool, &terms.limits)?;
    }
    Ok(())
}

pub(super) async fn objection(
    connection: &Connection,
    pool: &SandboxPool,
    booking: &Booking,
    workspace: Option<&Workspace>,
) -> Result<Option<Objection>> {
    let reading = NamespaceLimits::read(&connection.endpoint.client, &connection.namespace);
    let read = with_timeout("cannot read the namespace's quotas", reading);
    let limits = match &connection.recent {
        Some(recent) => recent.namespace_limits.or_read(read).await?,
        None => read.await?,
    };
    let new_workspace = booking
        .workspace
        .as_ref()
        .filter(|_| workspace.is_none())
        .and_then(|wanted| wanted.size);
    Ok(runtime::objection(&limits, pool, booking, new_workspace))
}

/// So that a request past a limit is refused before an image is fetched or an ended record deleted.
async fn check_schema(connection: &Connection, sandbox: &Sandbox) -> Result<()> {
    let trial = PostParams {
        dry_run: true,
        ..PostParams::default()
    };
    // The API server's audit log may keep even a trial.
    let mut without_secrets = sandbox.clone();
    without_secrets.spec.user_data.clear();
    let try_it = async {
        match connection.api().create(&trial, &without_secrets).await {
            Err(kube::Error::Api(status)) if status.code != 422 => Ok(()),
            tried => tried.map(drop),
        }
    };
    with_timeout(format!("cannot create {}", sandbox.name_any()), try_it).await
}

/// A name can be used again once the caller's own lease of it has ended.
fn check_replaceable(taken: &Sandbox, new: &Sandbox) -> Result<(), Failure> {
    let name = taken.name_any();
    if taken.spec.owner != new.spec.owner {
        Err(Failure::NameOfAnother {
            name,
            owner: taken.spec.owner.clone(),
        })
    } else if taken.is_deleted() {
        Ok(())
    } else if !taken.is_over() {
        Err(Failure::NameInUse(taken.clone().into()))
    } else if taken.is_tracked() {
        Err(Failure::NameOfATool { name })
    } else {
        Ok(())
    }
}
