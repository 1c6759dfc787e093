//! A proxy in front of the API server that counts requests and, when asked, mistreats its client.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::StreamExt;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, BodyStream, Full, StreamBody};
use hyper::body::Bytes;
use hyper_util::rt::TokioIo;
use serde_json::json;

use super::api::Api;
use super::cli::User;
use super::cluster::Cluster;
use super::server::{Request, listen};

type Response = http::Response<UnsyncBoxBody<Bytes, kube::Error>>;

/// Xorshift, so that a seed means the same on every machine.
pub struct Dice(Mutex<u64>);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(Mutex::new(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1))
    }

    pub fn below(&self, bound: u64) -> u64 {
        let mut state = self.0.lock().unwrap();
        *state ^= *state << 13;
        *state ^= *state >> 7;
        *state ^= *state << 17;
        (*state >> 16) % bound
    }

    pub fn pick<'a, T>(&self, items: &'a [T]) -> Option<&'a T> {
        (!items.is_empty()).then(|| &items[self.below(items.len() as u64) as usize])
    }
}

pub struct Relay {
    pub is_faulty: AtomicBool,
    pub injected: AtomicU32,
    pub reads: AtomicU32,
    /// "METHOD PATH" of each write, in order.
    pub writes: Mutex<Vec<String>>,
    /// Called once, when a grant has been stored and before its writer hears of that.
    pub after_grant: Mutex<Option<Box<dyn FnOnce() + Send>>>,
    /// New VMs wait on their way to the server while this is locked.
    pub vm_gate: tokio::sync::Mutex<()>,
    dice: Dice,
    api: Api,
}

impl Relay {
    /// Also returns an administrator whose requests go through it.
    pub fn start(cluster: &Cluster, name: &str, seed: u64) -> (Arc<Self>, User) {
        let relay = Arc::new(Self {
            is_faulty: false.into(),
            injected: 0.into(),
            reads: 0.into(),
            writes: Mutex::default(),
            after_grant: Mutex::default(),
            vm_gate: tokio::sync::Mutex::default(),
            dice: Dice::new(seed),
            api: cluster.admin.clone(),
        });
        let serving = relay.clone();
        let port = listen(move |stream| {
            let relay = serving.clone();
            let service = hyper::service::service_fn(move |request| relay.clone().pass_on(request));
            async move {
                drop(
                    hyper::server::conn::http1::Builder::new()
                        .serve_connection(TokioIo::new(stream), service)
                        .await,
                )
            }
        });
        let user = cluster.user("admin", name);
        let kubeconfig = user.home.join("kubeconfig");
        std::fs::write(&kubeconfig, super::plain_kubeconfig(port)).unwrap();
        (relay, user.with("KUBECONFIG", kubeconfig))
    }

    fn strikes(&self, one_in: u64) -> bool {
        let strikes = self.is_faulty.load(Relaxed) && self.dice.below(one_in) == 0;
        self.injected.fetch_add(strikes.into(), Relaxed);
        strikes
    }

    /// An error closes the connection with no answer.
    async fn pass_on(self: Arc<Self>, request: Request) -> Result<Response, &'static str> {
        let (mut head, body) = request.into_parts();
        let body = body.collect().await.map_err(|_| "cut short")?.to_bytes();
        let is_write = head.method != "GET";
        let is_watch = head
            .uri
            .query()
            .is_some_and(|query| query.contains("watch=true"));
        self.reads.fetch_add((!is_write).into(), Relaxed);
        if self.strikes(100) {
            return Ok(refusal(429, "TooManyRequests"));
        } else if ["PUT", "PATCH"].contains(&head.method.as_str()) && self.strikes(50) {
            return Ok(refusal(409, "Conflict"));
        } else if is_write {
            self.writes
                .lock()
                .unwrap()
                .push(format!("{} {}", head.method, head.uri.path()));
        }
        if is_write && head.uri.path().ends_with("/virtualmachines") {
            drop(self.vm_gate.lock().await);
        }
        let text = String::from_utf8_lossy(&body);
        let is_grant = head.uri.path().contains("/sandboxes/")
            && text.contains(r#""phase":"Starting""#)
            && !text.contains(r#""type":"Ready""#);
        head.headers.remove("host");
        let response = self
            .api
            .client()
            .send(http::Request::from_parts(head, body.into()))
            .await
            .map_err(|_| "the server is down")?;
        if is_grant && response.status().is_success() {
            self.after_grant
                .lock()
                .unwrap()
                .take()
                .into_iter()
                .for_each(|strike| strike());
        }
        if is_write && self.strikes(100) {
            return Err("the reply is lost");
        }
        let relay = self.clone();
        let frames = |body| {
            let delay = move |frame| {
                let pause = Duration::from_millis(if is_watch && relay.strikes(200) {
                    relay.dice.below(2000)
                } else {
                    0
                });
                async move {
                    if !pause.is_zero() {
                        tokio::time::sleep(pause).await;
                    }
                    frame
                }
            };
            BodyStream::new(body)
                .then(delay)
                .take_while(move |_| std::future::ready(!(is_watch && self.strikes(300))))
        };
        Ok(response.map(|body| StreamBody::new(frames(body)).boxed_unsync()))
    }
}

fn refusal(code: u16, reason: &str) -> Response {
    let status = json!({"kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": "injected"});
    http::Response::builder()
        .status(code)
        .body(
            Full::from(status.to_string())
                .map_err(|never| match never {})
                .boxed_unsync(),
        )
        .unwrap()
}
