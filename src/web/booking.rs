//! Asking for a sandbox: the form, what it would get, and booking it.

use std::collections::BTreeSet;

use axum::extract::{Form, Query};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::clock;
use super::reply::{Outcome, Problem};
use super::visit::{Page, Visit};
use crate::api::{Image, Preset, PresetGpus, PresetLease, PresetWorkspace, SandboxPool, Time};
use crate::client::Connection;
use crate::client::again::{self, Overrides, free_name};
use crate::client::create::Draft;
use crate::client::names::{self, short_user_name};
use crate::client::request::{Request, WorkspaceChoice};
use crate::error::{Context, Error, Result};
use crate::host::process::unique_id;
use crate::model::State;
use crate::model::ssh_key::parse_public_keys;
use crate::model::wording::{self, describe_gpus};
use crate::policy::forecast::{Forecast, USUAL_SIZES};
use crate::policy::{catalog, terms};
use crate::session::identities;
use crate::text::{count, listed};

/// On a Sandbox: the form that it came of, so that sending that twice books once.
const FORM_ANNOTATION: &str = "glovebox.dev/form";
/// No workspace can have this name.
const NO_WORKSPACE: &str = "-";

/// The form's fields as typed. One that is empty is left to the template or the pool.
#[derive(Default, serde::Serialize)]
pub struct Choice {
    pub name: String,
    pub template: String,
    pub pool: String,
    pub model: String,
    pub gpus: String,
    pub length: String,
    pub at: String,
    pub image: String,
    pub tools: Vec<String>,
    pub workspace: String,
    pub keep_root: String,
    pub keys: String,
    pub form: String,
}

/// Pairs, since a checkbox's name repeats.
type Fields = Vec<(String, String)>;

fn given(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.into())
}

impl Choice {
    fn read(fields: &Fields) -> Self {
        let all = |name: &str| {
            Vec::from_iter(
                fields
                    .iter()
                    .filter(|(key, _)| key == name)
                    .map(|(_, value)| value.trim().to_owned()),
            )
        };
        let one = |name| all(name).pop().unwrap_or_default();
        Self {
            name: one("name"),
            template: one("template"),
            pool: one("pool"),
            model: one("model"),
            gpus: one("gpus"),
            length: one("length"),
            at: one("at"),
            image: one("image"),
            tools: all("tools"),
            workspace: one("workspace"),
            keep_root: one("keep_root"),
            keys: one("keys"),
            form: one("form"),
        }
    }

    /// Of the form with the GPUs and the time filled in, relative to another page.
    pub fn address(&self) -> String {
        let fields = [
            ("pool", &self.pool),
            ("model", &self.model),
            ("gpus", &self.gpus),
            ("length", &self.length),
            ("at", &self.at),
        ];
        let filled = Vec::from_iter(fields.into_iter().filter(|(_, value)| !value.is_empty()));
        format!(
            "new?{}",
            serde_urlencoded::to_string(filled).unwrap_or_default()
        )
    }

    /// `None` is as soon as possible.
    fn start(&self) -> Result<Option<Time>> {
        Ok(clock::start_from_a_field(&self.at)?.filter(|&time| time > Time::now()))
    }

    fn request(&self, mut request: Request) -> Result<Request> {
        let count = given(&self.gpus)
            .map(|count| count.parse::<u8>())
            .transpose();
        let count = count
            .context("the number of GPUs cannot be read")?
            .map(u32::from);
        let duration = given(&self.length).map(|length| length.parse()).transpose();
        request.template = given(&self.template).or(request.template);
        request.asked = Preset {
            pool: given(&self.pool),
            gpus: PresetGpus {
                count,
                model: given(&self.model).filter(|_| count != Some(0)),
            },
            image: given(&self.image).map(|name| Image {
                name: Some(name),
                ..Image::default()
            }),
            tools: self.tools.clone(),
            workspace: PresetWorkspace {
                keep_root: (!self.keep_root.is_empty() && self.workspace != NO_WORKSPACE)
                    .then_some(true),
                size: None,
            },
            lease: PresetLease {
                duration: duration.context("the length cannot be read")?,
                ..PresetLease::default()
            },
            ..Preset::default()
        };
        request.rest.lease.not_before = self.start()?;
        request.workspace = match self.workspace.as_str() {
            "" => WorkspaceChoice::Usual,
            NO_WORKSPACE => WorkspaceChoice::None,
            name => WorkspaceChoice::Named(name.into()),
        };
        if !self.keys.is_empty() {
            let keys = parse_public_keys(&self.keys).context("the SSH keys cannot be used");
            request.rest.ssh_keys = keys.map_err(|error| {
                error.hint("paste the lines of files such as ~/.ssh/id_ed25519.pub")
            })?;
        }
        Ok(request)
    }

    fn command(&self, visit: &Visit) -> String {
        let mut words = vec!["glovebox".to_owned(), "create".into(), self.name.clone()];
        let start = self.start().ok().flatten().map(|time| {
            clock::zoned(time)
                .strftime("%Y-%m-%dT%H:%M:%S%:z")
                .to_string()
        });
        let has_no_workspace = self.workspace == NO_WORKSPACE;
        let flags = [
            ("--template", given(&self.template)),
            ("--pool", given(&self.pool)),
            ("--gpus", given(&self.gpus)),
            ("--model", given(&self.model).filter(|_| self.gpus != "0")),
            ("--for", given(&self.length)),
            ("--at", start),
            ("--image", given(&self.image)),
            ("--with", given(&self.tools.join(","))),
            (
                "--workspace",
                given(&self.workspace).filter(|_| !has_no_workspace),
            ),
        ];
        words.extend(
            flags
                .into_iter()
                .filter_map(|(flag, value)| Some([flag.into(), value?]))
                .flatten(),
        );
        words.extend(has_no_workspace.then(|| "--no-workspace".into()));
        words.extend(
            (!has_no_workspace && !self.keep_root.is_empty()).then(|| "--keep-root".into()),
        );
        visit.command(words)
    }

    async fn draft(&self, visit: &Visit, connection: &Connection) -> Result<Draft> {
        let name = names::name(&self.name).map_err(|hint| {
            Error::new(format!("{:?} cannot be a sandbox's name", self.name)).hint(hint)
        })?;
        let settings = &visit.server.settings;
        let mut request = self.request(settings.defaults.clone())?;
        request.rest.owner.clone_from(&visit.view.user);
        let spec = request.spec(connection, &name, &connection.workspaces().await?)?;
        Draft::new(connection, &name, spec, &settings.key_files).await
    }
}

/// For the button that repeats it.
pub fn last_request(visit: &Visit) -> Option<Value> {
    let objects = visit.view.objects();
    let user = &visit.view.user;
    let sandboxes = Vec::from_iter(
        objects
            .sandboxes
            .values()
            .filter(|sandbox| sandbox.spec.owner == *user)
            .cloned(),
    );
    let workspaces = Vec::from_iter(
        objects
            .workspaces
            .values()
            .filter(|workspace| workspace.spec.owner == *user)
            .cloned(),
    );
    let last = again::last(user, &sandboxes, &workspaces).filter(|_| visit.view.rights.leases)?;
    let Preset {
        gpus, lease, tools, ..
    } = &last.spec;
    let parts = [describe_gpus(gpus.count.unwrap_or(1), "")]
        .into_iter()
        .chain(lease.duration.map(|length| length.to_string()))
        .chain(tools.clone());
    Some(
        json!({"name": last.sandbox, "summary": listed(parts), "keys": last.ssh_keys, "form": unique_id()}),
    )
}

pub async fn page(visit: Visit, Query(fields): Query<Fields>) -> Page {
    let connection = visit.for_looking();
    let user = &visit.view.user;
    let pools =
        terms::pools_serving(&connection.namespace, &connection.pools).map_err(Error::from)?;
    let (sandboxes, workspaces) =
        tokio::try_join!(connection.sandboxes(), connection.workspaces())?;
    let mut choice = Choice::read(&fields);
    if !fields.iter().any(|(key, _)| key == "name") {
        choice.name = free_name(&short_user_name(user), user, &sandboxes);
    }
    let last = last_request(&visit);
    let settings = &visit.server.settings;
    choice.form = unique_id();
    choice.keys = match &last {
        _ if !connection.endpoint.is_shared() => {
            identities::public_keys(&connection.endpoint.dirs, "new", &settings.key_files)
                .await
                .unwrap_or_default()
                .join("\n")
        }
        Some(last) => Vec::from_iter(
            last["keys"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(Value::as_str),
        )
        .join("\n"),
        None => String::new(),
    };
    let mut values = offers(&pools, &connection.namespace, &choice);
    match choice.draft(&visit, &connection).await {
        Ok(draft) => values["offer"] = offer(&draft, visit.notes.take()),
        Err(error) => values["refusal"] = json!(Problem::from(error)),
    }
    let own = workspaces
        .iter()
        .filter(|workspace| workspace.spec.owner == *user && !workspace.is_deleted());
    values["workspaces"] = own.map(ResourceExt::name_any).collect();
    values["command"] = json!(choice.command(&visit));
    values["choice"] = json!(choice);
    values["last"] = json!(last);
    values["usual_template"] = json!(settings.defaults.template);
    values["is_shared"] = json!(connection.endpoint.is_shared());
    visit.page("new", values)
}

/// What there is to choose from.
fn offers(pools: &[&SandboxPool], namespace: &str, choice: &Choice) -> Value {
    let mut models = Vec::new();
    let mut sizes = BTreeSet::from_iter(choice.gpus.parse::<u32>().ok());
    for pool in pools {
        let found = Forecast::new(pool, namespace, &[], Time::now()).next_starts(
            pool,
            namespace,
            "",
            &Default::default(),
        );
        models.extend(
            found
                .into_iter()
                .map(|found| json!({"name": found.model.model, "value": found.asked_for_as})),
        );
        let most = pool
            .nodes()
            .iter()
            .flat_map(|node| &node.gpus)
            .map(|gpus| gpus.total)
            .max()
            .unwrap_or(0);
        match &pool.spec.limits.gpu_counts[..] {
            [] => sizes.extend(
                [0].into_iter()
                    .chain(USUAL_SIZES)
                    .filter(|&size| size <= most),
            ),
            allowed => sizes.extend(allowed),
        }
    }
    let each = || pools.iter().map(|pool| &pool.spec);
    let images = pools
        .iter()
        .flat_map(|pool| catalog::images(pool))
        .filter_map(|image| image.name);
    let with_tools = each().filter(|pool| pool.runtime.capabilities().runs_cloud_init);
    json!({
        "offer": null,
        "refusal": null,
        "pools": Vec::from_iter(pools.iter().map(|pool| pool.name_any())),
        "models": models,
        "sizes": Vec::from_iter(sizes.iter().map(u32::to_string)),
        "templates": Vec::from_iter(each().flat_map(|pool| &pool.catalog.templates).map(|entry| json!({"name": entry.name, "description": entry.description}))),
        "images": BTreeSet::from_iter(images),
        "tools": BTreeSet::from_iter(with_tools.flat_map(|pool| catalog::tool_names(&pool.catalog.tools))),
        "longest": each().map(|pool| pool.lease.max).max(),
    })
}

fn offer(draft: &Draft, mut notes: Vec<String>) -> Value {
    let booking = &draft.booking;
    let preview = draft.preview();
    let (start, why) = match (preview.state(), preview.booking()) {
        (_, Some(booking)) if booking.from <= Time::now() => (
            Some("now".into()),
            draft.held_up_by.clone().unwrap_or_default(),
        ),
        (State::Queued { wait, .. }, place) => (
            place.map(|place| wording::start(place.from, wait, clock::at)),
            wait.message.clone(),
        ),
        _ => (None, String::new()),
    };
    if !draft.other_workspaces.is_empty() {
        notes.push(format!(
            "that workspace is new and empty; your files are on {}",
            listed(&draft.other_workspaces)
        ));
    }
    notes.extend(wording::root_disk_caveat(booking).map(Into::into));
    json!({
        "start": start,
        "why": why,
        "size": format!("{}, {}, {}", describe_gpus(booking.gpus, &booking.model), count(booking.cpus, "CPU"), booking.memory),
        "length": booking.duration,
        "image": booking.image.to_string(),
        "kept": super::sandbox::what_is_kept(booking),
        "notes": notes,
    })
}

pub async fn book(visit: Visit, Form(fields): Form<Fields>) -> Outcome {
    let choice = Choice::read(&fields);
    let connection = visit.for_changing();
    let booked = async {
        choice
            .draft(&visit, &connection)
            .await?
            .annotated(FORM_ANNOTATION, &choice.form)
            .submit(&connection)
            .await
    };
    let name = match booked.await {
        Ok(sandbox) => sandbox.name_any(),
        Err(error) => booked_by(&connection, &choice.form)
            .await
            .filter(|name| *name == choice.name)
            .ok_or(error)?,
    };
    Ok(visit.done(&format!("/sandboxes/{name}"), ""))
}

pub async fn again(visit: Visit, Form(fields): Form<Fields>) -> Outcome {
    let Choice { name, form, .. } = Choice::read(&fields);
    let connection = visit.for_changing();
    let booked = async {
        let repetition =
            again::repeat(&connection, given(&name).as_deref(), Overrides::default()).await?;
        // Only now, so that a first click that is not seen here has taken the same name.
        if let Some(name) = booked_by(&connection, &form).await {
            return Ok(name);
        }
        let spec = repetition.request.spec(
            &connection,
            &repetition.name,
            &connection.workspaces().await?,
        )?;
        let draft = Draft::new(
            &connection,
            &repetition.name,
            spec,
            &visit.server.settings.key_files,
        )
        .await?;
        Ok::<_, Error>(
            draft
                .annotated(FORM_ANNOTATION, &form)
                .submit(&connection)
                .await?
                .name_any(),
        )
    };
    let name = match booked.await {
        Ok(name) => name,
        Err(error) => booked_by(&connection, &form).await.ok_or(error)?,
    };
    Ok(visit.done(&format!("/sandboxes/{name}"), visit.notes.take().join("; ")))
}

/// The sandbox that an earlier click on the same form has made.
async fn booked_by(connection: &Connection, form: &str) -> Option<String> {
    let (user, sandboxes) = tokio::try_join!(connection.user(), connection.sandboxes()).ok()?;
    let mut own = sandboxes
        .into_iter()
        .filter(|sandbox| sandbox.spec.owner == user && !sandbox.is_over());
    let found = own.find(|sandbox| {
        !form.is_empty()
            && sandbox
                .annotations()
                .get(FORM_ANNOTATION)
                .is_some_and(|id| id == form)
    });
    found.map(|sandbox| sandbox.name_any())
}
