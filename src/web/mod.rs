//! The pool in a browser. Pages are rendered here, and `assets/app.js` fetches one again whenever it is told of a change.

mod booking;
mod clock;
mod console;
mod guard;
mod listener;
mod live;
mod log;
mod login;
mod nodes;
mod pool;
mod reply;
mod sandbox;
mod screen;
mod timeline;
mod usage;
mod views;
mod visit;
mod workspaces;

use std::path::PathBuf;
use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::middleware::from_fn_with_state;
use axum::routing::{get, post};
use http::header::CONTENT_TYPE;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::client::Endpoint;
use crate::client::request::Request;
use crate::error::Result;
pub use login::{Login, OneTimeLink};

/// A form with 32 of the longest keys fits.
const LARGEST_BODY: usize = 256 * 1024;
/// Of open pages and consoles.
const MOST_STREAMS: usize = 2000;

pub struct Settings {
    /// As browsers reach it, such as `https://glovebox.example.com`.
    pub origin: String,
    pub login: Login,
    pub endpoint: Endpoint,
    /// If one was named, for the commands that pages show.
    pub kubeconfig: Option<PathBuf>,
    pub namespace: Option<String>,
    /// Those of the one person whose server this is.
    pub defaults: Request,
    pub key_files: Vec<PathBuf>,
}

impl Settings {
    /// Behind a proxy, each visitor brings a token.
    fn endpoint_for(&self, token: Option<&str>) -> crate::error::Result<Endpoint> {
        match token {
            Some(token) => self.endpoint.with_token(token),
            None => Ok(self.endpoint.clone()),
        }
    }
}

struct Server {
    settings: Settings,
    templates: reply::Templates,
    views: views::Views,
    streams: Arc<Semaphore>,
}

type Shared = axum::extract::State<Arc<Server>>;

pub async fn serve(listener: TcpListener, settings: Settings) -> Result<()> {
    let server = Arc::new(Server {
        settings,
        templates: reply::Templates::load()?,
        views: views::Views::default(),
        streams: Semaphore::new(MOST_STREAMS).into(),
    });
    tokio::join!(
        listener::serve(listener, routes(server.clone())),
        server.views.keep_tidy()
    );
    Ok(())
}

fn routes(server: Arc<Server>) -> Router {
    let in_a_namespace = Router::new()
        .route("/pool", get(pool::page))
        .route("/live", get(live::socket))
        .route("/new", get(booking::page).post(booking::book))
        .route("/again", post(booking::again))
        .route("/sandboxes", get(sandbox::list))
        .route("/sandboxes/{name}", get(sandbox::page))
        .route("/sandboxes/{name}/extend", post(sandbox::extend))
        .route("/sandboxes/{name}/share", post(sandbox::share))
        .route("/sandboxes/{name}/restart", post(sandbox::restart))
        .route("/sandboxes/{name}/end", post(sandbox::end))
        .route("/sandboxes/{name}/log", get(log::page))
        .route("/sandboxes/{name}/console", get(console::socket))
        .route("/workspaces", get(workspaces::page))
        .route("/workspaces/{name}/delete", post(workspaces::delete))
        .route("/usage", get(usage::page))
        .route("/usage.csv", get(usage::spreadsheet))
        .route("/nodes", get(nodes::page))
        .route("/nodes/{name}/quarantine", post(nodes::quarantine))
        .route("/nodes/{name}/restore", post(nodes::restore))
        .route("/nodes/{name}/maintain", post(nodes::maintain))
        .route("/nodes/{name}/cancel", post(nodes::cancel_maintenance));
    let asset =
        |kind: &'static str, text: &'static str| get(async move || ([(CONTENT_TYPE, kind)], text));
    let root = server.settings.login.root();
    Router::new()
        .route(&format!("{root}/"), get(visit::home))
        .route(&format!("{root}/login"), get(login::redeem))
        .route(
            &format!("{root}/assets/app.js"),
            asset("text/javascript", include_str!("assets/app.js")),
        )
        .route(
            &format!("{root}/assets/terminal.js"),
            asset("text/javascript", include_str!("assets/terminal.js")),
        )
        .route(
            &format!("{root}/assets/app.css"),
            asset("text/css", include_str!("assets/app.css")),
        )
        .route(
            &format!("{root}/assets/icon.svg"),
            asset("image/svg+xml", include_str!("assets/icon.svg")),
        )
        .nest(&format!("{root}/n/{{namespace}}"), in_a_namespace)
        .fallback(async || reply::Problem::not_found("there is no such page"))
        .layer(DefaultBodyLimit::max(LARGEST_BODY))
        .layer(from_fn_with_state(server.clone(), guard::guard))
        // For the kubelet, which knows neither the host's name nor a login.
        .route("/healthz", get(async || "ok\n"))
        .with_state(server)
}
