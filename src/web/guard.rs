//! What every request passes, and what every answer carries.

use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http::header::{self, HeaderMap};
use http::{HeaderValue, Method, StatusCode};
use tokio::time::timeout;

use super::reply::{self, Problem};
use super::{LARGEST_BODY, Server, Shared, clock};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
const BODY_PATIENCE: Duration = Duration::from_secs(20);

pub async fn guard(State(server): Shared, request: Request, next: Next) -> Response {
    let mut response =
        match check_whence(&server.settings.origin, request.method(), request.headers()) {
            Ok(()) => answer(&server, request, next).await,
            Err(why) => (StatusCode::FORBIDDEN, why).into_response(),
        };
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        // With `no-referrer`, a form would send `Origin: null`.
        (header::REFERRER_POLICY, "same-origin"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// A page whose name was rebound to us has a matching Origin, so Host is held against a fixed name first.
fn check_whence(origin: &str, method: &Method, headers: &HeaderMap) -> Result<(), &'static str> {
    let value = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let only_reads =
        [Method::GET, Method::HEAD].contains(method) && !headers.contains_key(header::UPGRADE);
    if value(header::HOST) != origin.split_once("://").map(|(_, host)| host) {
        Err("This is not the address that glovebox serves. A proxy must pass the Host header on.\n")
    } else if !only_reads && value(header::ORIGIN) != Some(origin) {
        Err("This request did not come from one of glovebox's own pages.\n")
    } else {
        Ok(())
    }
}

async fn answer(server: &Server, request: Request, next: Next) -> Response {
    let wants_json = reply::wants_json(request.headers());
    let root = server.settings.login.root();
    // On the loopback the root is a secret, which an error page's links would give away.
    let is_inside = request.uri().path().starts_with(&format!("{root}/"));
    let zone = clock::zone_in(request.headers());
    let changes_something = request.method() == Method::POST;
    let (head, body) = request.into_parts();
    let response = match timeout(BODY_PATIENCE, axum::body::to_bytes(body, LARGEST_BODY)).await {
        _ if !is_inside => {
            return (
                StatusCode::NOT_FOUND,
                "Open the link that `glovebox web` has printed.\n",
            )
                .into_response();
        }
        Ok(Ok(body)) => {
            let work = clock::within(zone, next.run(Request::from_parts(head, Body::from(body))));
            match changes_something {
                // It is carried through even if its tab is closed meanwhile.
                true => tokio::spawn(work)
                    .await
                    .unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response()),
                false => work.await,
            }
        }
        _ => Problem::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            "that form is too large, or did not arrive whole",
        )
        .into_response(),
    };
    reply::finish(server, response, wants_json)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_pages_at_our_own_name_change_anything_or_open_a_socket() {
        let passes = |method: Method, lines: &[(&'static str, &'static str)]| {
            let headers = lines
                .iter()
                .map(|(name, value)| (name.parse().unwrap(), HeaderValue::from_static(value)));
            check_whence("http://127.0.0.1:80", &method, &headers.collect()).is_ok()
        };
        let host = ("host", "127.0.0.1:80");
        let socket = ("upgrade", "websocket");
        let ours = ("origin", "http://127.0.0.1:80");
        assert!(
            passes(Method::GET, &[host])
                && passes(Method::POST, &[host, ours])
                && passes(Method::GET, &[host, ours, socket])
        );
        assert!(
            !passes(Method::GET, &[("host", "rebound.example:80")]) && !passes(Method::GET, &[])
        );
        for other in [
            &[host][..],
            &[host, ("origin", "http://127.0.0.1:8888")],
            &[host, ("origin", "null")],
        ] {
            assert!(
                !passes(Method::POST, other) && !passes(Method::GET, &[other, &[socket]].concat())
            );
        }
    }
}
