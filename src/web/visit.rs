//! One request of one person's, in one namespace.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::ws::WebSocketUpgrade;
use axum::extract::{FromRequestParts, Path, State};
use axum::response::{Html, Redirect};
use http::request::Parts;
use http::{HeaderMap, StatusCode};
use serde_json::{Value, json};
use tokio::sync::OwnedSemaphorePermit;

use super::reply::{Done, Notes, Problem};
use super::{Server, Shared, clock};
use crate::client::view::{View, home_namespace};
use crate::client::{Connection, Failure, names};
use crate::model::Sandbox;

/// Of what a browser sends on a socket, such as a paste.
const LARGEST_MESSAGE: usize = 64 * 1024;

pub struct Visit {
    pub view: Arc<View>,
    /// That of the object in its address.
    pub name: String,
    pub notes: Arc<Notes>,
    pub(super) server: Arc<Server>,
}

pub type Page = Result<Html<String>, Problem>;

impl FromRequestParts<Arc<Server>> for Visit {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, server: &Arc<Server>) -> Result<Self, Problem> {
        let path = Path::<HashMap<String, String>>::from_request_parts(parts, server).await;
        let Path(mut path) = path.map_err(|_| Problem::not_found("there is no such page"))?;
        let token = server.settings.login.token(&parts.headers)?;
        let namespace = path.remove("namespace").unwrap_or_default();
        let name = path.remove("name");
        // They become parts of the API server's addresses.
        let labels = name
            .iter()
            .flat_map(|name| name.split('.'))
            .chain([&*namespace]);
        if labels.into_iter().any(|label| names::name(label).is_err()) {
            return Err(Problem::not_found("nothing has such a name"));
        }
        Ok(Self {
            view: server
                .views
                .get(&server.settings, token, &namespace)
                .await?,
            name: name.unwrap_or_default(),
            notes: Notes::new(),
            server: server.clone(),
        })
    }
}

pub(super) async fn home(State(server): Shared, headers: HeaderMap) -> Result<Redirect, Problem> {
    let settings = &server.settings;
    let token = settings.login.token(&headers)?;
    let namespace = match &settings.namespace {
        Some(named) => named.clone(),
        None => home_namespace(settings.endpoint_for(token)?, Notes::new())
            .await
            .map_err(Problem::of_opening)?,
    };
    let root = settings.login.root();
    Ok(Redirect::to(&format!("{root}/n/{namespace}/pool")))
}

impl Visit {
    pub fn for_looking(&self) -> Connection {
        self.view.for_looking(self.notes.clone())
    }

    pub fn for_changing(&self) -> Connection {
        self.view.for_changing(self.notes.clone())
    }

    fn base(&self) -> String {
        format!(
            "{}/n/{}",
            self.server.settings.login.root(),
            self.view.namespace
        )
    }

    /// The one in its address, as last seen or, if it has only just been made, as it is.
    pub async fn sandbox(&self) -> crate::error::Result<Sandbox> {
        let found = match self.view.objects().sandboxes.get(&self.name) {
            Some(seen) => Some(seen.clone()),
            None => self.for_changing().get(&self.name).await?,
        };
        Ok(found.ok_or_else(|| Failure::NoSuchSandbox {
            name: self.name.clone(),
            namespace: self.view.namespace.clone(),
            fate: None,
        })?)
    }

    pub fn may_change_what_is_of(&self, owner: &str) -> bool {
        owner == self.view.user && self.view.rights.leases || self.view.rights.manages_sandboxes
    }

    pub fn may_enter(&self, sandbox: &Sandbox) -> bool {
        sandbox.admits(&self.view.user) || self.view.rights.manages_sandboxes
    }

    pub fn page(&self, template: &str, mut values: Value) -> Page {
        let view = &self.view;
        values["site"] = json!({
            "root": self.server.settings.login.root(),
            "base": self.base(),
            "page": template,
            "user": view.user,
            "namespace": view.namespace,
            "namespaces": view.namespaces,
            "may_lease": view.rights.leases,
            "manages_nodes": view.rights.manages_nodes,
            "zone": clock::zone().iana_name().unwrap_or("UTC"),
            "controller_silent_since": view.objects().controller_silent_since.map(clock::at),
        });
        Ok(self.server.templates.render(template, &values)?)
    }

    /// A command line that acts where this page does.
    pub fn command(&self, mut words: Vec<String>) -> String {
        let settings = &self.server.settings;
        let endpoint = &settings.endpoint;
        if let Some(file) = settings
            .kubeconfig
            .as_ref()
            .filter(|_| !endpoint.is_shared())
        {
            words.extend(["--kubeconfig".into(), file.to_string_lossy().into()]);
        }
        let flags = endpoint.flags.iter().filter(|_| !endpoint.is_shared());
        for flag in flags {
            // As two words, since a shell's quoting of `=` is hard to read.
            words.extend(flag.to_string_lossy().splitn(2, '=').map(String::from));
        }
        let objects = self.view.objects();
        let mut served = objects
            .pools
            .values()
            .flat_map(|pool| &pool.spec.namespaces);
        if served.any(|namespace| *namespace != self.view.namespace) {
            words.extend(["-n".into(), self.view.namespace.clone()]);
        }
        shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
    }

    /// `path` is within its namespace.
    pub fn done(&self, path: &str, message: impl Into<String>) -> Done {
        Done {
            location: format!("{}{path}", self.base()),
            message: message.into(),
        }
    }

    /// The socket counts until its permit is dropped.
    pub fn bounded(
        &self,
        socket: WebSocketUpgrade,
    ) -> Result<(WebSocketUpgrade, OwnedSemaphorePermit), Problem> {
        let permit = self.server.streams.clone().try_acquire_owned();
        let permit = permit.map_err(|_| {
            Problem::new(StatusCode::SERVICE_UNAVAILABLE, "too many pages are open")
        })?;
        let socket = socket
            .read_buffer_size(4096)
            .max_message_size(LARGEST_MESSAGE)
            .max_frame_size(LARGEST_MESSAGE);
        Ok((socket, permit))
    }
}
