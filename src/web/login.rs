//! Who a request is from: the one person who started this server, or the bearer of a token from a login proxy.

use std::sync::Mutex;

use axum::extract::{Query, State};
use axum::response::{IntoResponse, Redirect, Response};
use cookie::{Cookie, SameSite};
use http::StatusCode;
use http::header::{self, HeaderMap};
use serde::Deserialize;
use subtle::ConstantTimeEq;

use super::Shared;
use super::reply::Problem;
use crate::error::{Error, Result};
use crate::sync::lock;

const COOKIE: &str = "glovebox-session";

pub enum Login {
    Own(OneTimeLink),
    Proxy,
}

pub struct OneTimeLink {
    /// Cookies ignore ports. Under a path that nobody can guess, ours does not go to a port forwarded from a guest.
    root: String,
    token: Mutex<Option<String>>,
    session: String,
}

fn secret() -> Result<String> {
    let bytes = ring::rand::generate::<[u8; 16]>(&ring::rand::SystemRandom::new());
    Ok(hex::encode(
        bytes
            .map_err(|_| Error::new("this machine gives no random numbers"))?
            .expose(),
    ))
}

fn is_same(secret: &str, given: &str) -> bool {
    secret.as_bytes().ct_eq(given.as_bytes()).into()
}

pub fn cookies<'a>(headers: &'a HeaderMap, name: &'a str) -> impl Iterator<Item = String> {
    let lines = headers
        .get_all(header::COOKIE)
        .iter()
        .filter_map(|line| line.to_str().ok());
    let named = lines
        .flat_map(Cookie::split_parse)
        .flatten()
        .filter(move |cookie| cookie.name() == name);
    named.map(|cookie| cookie.value().into())
}

impl OneTimeLink {
    pub fn new() -> Result<Self> {
        Ok(Self {
            root: format!("/{:.16}", secret()?),
            token: Some(secret()?).into(),
            session: secret()?,
        })
    }

    pub fn address(&self, origin: &str) -> String {
        format!(
            "{origin}{}/login?token={}",
            self.root,
            lock(&self.token).as_deref().unwrap_or_default()
        )
    }

    fn knows(&self, headers: &HeaderMap) -> bool {
        cookies(headers, COOKIE).any(|given| is_same(&self.session, &given))
    }
}

impl Login {
    /// What every address begins with.
    pub fn root(&self) -> &str {
        match self {
            Self::Own(link) => &link.root,
            Self::Proxy => "",
        }
    }

    /// The token to act with. `None`: the server's own login, which is its visitor's.
    pub(super) fn token<'a>(&self, headers: &'a HeaderMap) -> Result<Option<&'a str>, Problem> {
        let value = |name: &str| headers.get(name)?.to_str().ok();
        let bearer = value("authorization").and_then(|value| value.strip_prefix("Bearer "));
        match (
            self,
            bearer
                .or(value("x-forwarded-access-token"))
                .filter(|token| !token.is_empty()),
        ) {
            (Self::Own(link), _) if link.knows(headers) => Ok(None),
            (Self::Own(_), _) => Err(used_up()),
            (Self::Proxy, Some(token)) => Ok(Some(token)),
            (Self::Proxy, None) => Err(Problem::new(
                StatusCode::UNAUTHORIZED,
                "the login proxy has passed no token on",
            )
            .next_step(
                "an administrator must have it send the Authorization header, as docs/web.md shows",
            )),
        }
    }
}

fn used_up() -> Problem {
    Problem::new(
        StatusCode::UNAUTHORIZED,
        "this browser is not logged in, and a link works only once",
    )
    .next_step("run `glovebox web` again for a new one")
}

#[derive(Deserialize)]
pub struct Link {
    #[serde(default)]
    token: String,
}

pub(super) async fn redeem(
    State(server): Shared,
    Query(Link { token }): Query<Link>,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let login = &server.settings.login;
    let home = Redirect::to(&format!("{}/", login.root()));
    match login {
        Login::Own(link)
            if lock(&link.token)
                .take_if(|own| is_same(own, &token))
                .is_some() =>
        {
            // A strict one would be withheld from a redirect that began at a file.
            let cookie = Cookie::build((COOKIE, &link.session))
                .path(&link.root)
                .http_only(true)
                .same_site(SameSite::Lax);
            Ok(([(header::SET_COOKIE, cookie.to_string())], home).into_response())
        }
        Login::Own(link) if !link.knows(&headers) => Err(used_up()),
        _ => Ok(home.into_response()),
    }
}
