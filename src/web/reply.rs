//! Pages, and the outcome of a change, as a browser or our script wants them.

use std::sync::{Arc, Mutex};

use axum::Json;
use axum::response::{Html, IntoResponse, Redirect, Response};
use http::{HeaderMap, StatusCode, header};
use serde::Serialize;
use serde_json::{Value, json};
use tera::Tera;

use super::{Server, clock};
use crate::client::{Denial, Event, Explanation, Failure, Observer, cause_of};
use crate::error::{Context, Error, Result};
use crate::host::progress::{self, Meter, Sink};
use crate::k8s::failure::status_code;
use crate::model::{Refusal, Setting, wording};
use crate::sync::lock;

pub struct Templates(Tera);

/// Tera escapes only in names that end in `.html`.
macro_rules! templates {
    ($($name:literal),*) => { [$((concat!($name, ".html"), include_str!(concat!("templates/", $name, ".html")))),*] };
}

impl Templates {
    pub fn load() -> Result<Self> {
        let mut tera = Tera::default();
        let all = templates!(
            "parts",
            "shell",
            "layout",
            "error",
            "pool",
            "new",
            "sandboxes",
            "sandbox",
            "log",
            "workspaces",
            "usage",
            "nodes"
        );
        tera.add_raw_templates(all)
            .context("cannot read the pages' templates")?;
        Ok(Self(tera))
    }

    pub fn render(&self, name: &str, values: &Value) -> Result<Html<String>> {
        let failed = format!("cannot draw the page {name}");
        let context = tera::Context::from_serialize(values).context(&failed)?;
        self.0
            .render(&format!("{name}.html"), &context)
            .map(Html)
            .context(failed)
    }
}

/// A change that has been made.
#[derive(Clone, Serialize)]
pub struct Done {
    pub location: String,
    pub message: String,
}

pub type Outcome = Result<Done, Problem>;

#[derive(Clone, Serialize)]
pub struct Problem {
    #[serde(skip)]
    status: StatusCode,
    cause: String,
    next_step: Option<String>,
}

impl Problem {
    pub fn new(status: StatusCode, cause: &str) -> Self {
        Self {
            status,
            cause: cause.into(),
            next_step: None,
        }
    }

    pub fn not_found(cause: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, cause)
    }

    pub fn next_step(mut self, next_step: &str) -> Self {
        self.next_step = Some(next_step.into());
        self
    }

    /// What keeps a view from opening is no fault in a form.
    pub fn of_opening(error: Error) -> Self {
        let is_no_such_namespace = error.find::<Refusal>().is_some();
        let mut problem = Self::from(error);
        if is_no_such_namespace {
            problem.status = StatusCode::NOT_FOUND;
        } else if problem.status == StatusCode::UNPROCESSABLE_ENTITY {
            problem.status = StatusCode::BAD_GATEWAY;
        }
        problem
    }

    pub fn sentence(&self) -> String {
        [&self.cause]
            .into_iter()
            .chain(&self.next_step)
            .cloned()
            .collect::<Vec<_>>()
            .join("; ")
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let Explanation { cause, next_step } = explain(&error);
        let status = match (status_code(&error), error.find()) {
            (Some(401), _) => StatusCode::UNAUTHORIZED,
            (Some(403), _) => StatusCode::FORBIDDEN,
            (Some(500..), _) => StatusCode::BAD_GATEWAY,
            (_, Some(Failure::NoSuchSandbox { .. } | Failure::NoSuchWorkspace { .. })) => {
                StatusCode::NOT_FOUND
            }
            _ => StatusCode::UNPROCESSABLE_ENTITY,
        };
        Self {
            status,
            cause,
            next_step,
        }
    }
}

fn explain(error: &Error) -> Explanation {
    let denial = error
        .find::<kube::Error>()
        .and_then(|answer| Denial::of(answer));
    let usual = match (status_code(error), denial, error.find()) {
        (Some(401), ..) => Some(
            "your login has expired, so log in again; if that never helps, the cluster does not trust the login's issuer",
        ),
        (_, Some(Denial::NoWayIn), _) => Some("its owner can share it with you"),
        (Some(403), ..) => Some("ask an administrator"),
        (
            ..,
            Some(
                Failure::NameInUse(_) | Failure::NameOfAnother { .. } | Failure::NameOfATool { .. },
            ),
        ) => Some("choose another name"),
        (.., Some(Failure::UnknownUser { .. })) => Some("give the whole name"),
        (.., Some(Failure::NodeBooked { .. })) => Some("leave the start empty to take that time"),
        (.., Some(Failure::Unanswered(_))) => {
            Some("the request stands; ask an administrator whether the controller is running")
        }
        _ => error.next_step(),
    };
    let of_a_refusal = error
        .find::<Refusal>()
        .and_then(|refusal| refusal.advice(as_field, clock::at));
    Explanation {
        cause: cause_of(error, clock::at),
        next_step: of_a_refusal.or(usual.map(Into::into)),
    }
}

fn as_field(setting: Setting) -> &'static str {
    match setting {
        Setting::Pool => "the field Pool",
        Setting::Image => "`glovebox create --image`",
        Setting::NoGpus => "choosing 0 GPUs",
        Setting::Workspace => "the field Workspace",
        Setting::NoWorkspace => "None there",
        Setting::WorkspaceSize => "`glovebox create --workspace-size`",
        Setting::Start => "the field Start",
        Setting::FreshRoot => "`glovebox again --fresh-root`",
        Setting::NoKeptRoot => "`glovebox again --no-keep-root`",
    }
}

/// Both are finished by [`finish`], which knows who asks.
impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.status, axum::Extension(self)).into_response()
    }
}

impl IntoResponse for Done {
    fn into_response(self) -> Response {
        axum::Extension(self).into_response()
    }
}

pub fn wants_json(headers: &HeaderMap) -> bool {
    headers
        .get(header::ACCEPT)
        .is_some_and(|accepted| accepted == "application/json")
}

pub(super) fn finish(server: &Server, mut response: Response, wants_json: bool) -> Response {
    let done = response.extensions_mut().remove::<Done>();
    match (done, response.extensions_mut().remove::<Problem>()) {
        (Some(done), _) if wants_json => Json(done).into_response(),
        (Some(done), _) => Redirect::to(&done.location).into_response(),
        (_, Some(problem)) if wants_json => {
            (problem.status, Json(json!({"message": problem.sentence()}))).into_response()
        }
        (_, Some(problem)) => {
            let values = json!({"site": {"root": server.settings.login.root()}, "problem": problem, "status": problem.status.as_u16()});
            match server.templates.render("error", &values) {
                Ok(page) => (problem.status, page).into_response(),
                Err(_) => (problem.status, problem.sentence()).into_response(),
            }
        }
        (None, None) => response,
    }
}

/// What the client tells of during one request, as far as a page shows it.
pub struct Notes(Mutex<Vec<String>>);

impl Notes {
    pub fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::default()))
    }

    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.0))
    }
}

impl Observer for Notes {
    fn event(&self, event: Event) {
        let note = match event {
            Event::OnlyASlice(slice) => wording::slice_caveat(slice),
            Event::IdleRule(rule) => wording::idle_rule(rule),
            Event::NvlinkOff => {
                "NVLink is off, since these GPUs come without their board's switches".into()
            }
            Event::GuestsOffline => {
                "guests are offline, so only a driver and tools that are baked in will be there"
                    .into()
            }
            Event::UserDataGone { name } => {
                format!("the user data of {name} went with it, so this one has none")
            }
            Event::RunningLeasesUnseen(namespaces) => format!(
                "leases that still run in {} are left out, since you may not list them",
                namespaces.join(", ")
            ),
            Event::UsageRowsUnreadable(_) => {
                "some of the history cannot be read, and is left out".into()
            }
            Event::FreshRootDisk => {
                "its root disk is not persistent, so it starts from a fresh one".into()
            }
            _ => return,
        };
        lock(&self.0).push(note);
    }

    fn explain(&self, error: &Error) -> Explanation {
        explain(error)
    }
}

impl Sink for Notes {
    fn step(&self, text: &str) {
        progress::to_log().step(text);
    }

    fn warning(&self, text: &str) {
        lock(&self.0).push(text.into());
    }

    fn meter(&self) -> Box<dyn Meter> {
        progress::to_log().meter()
    }
}
