//! The HTTP face of the store, and the faults that a test puts in its way.

use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard};

use futures::StreamExt;
use futures::stream::BoxStream;
use http_body_util::StreamBody;
use hyper::body::{Bytes, Frame};
use kube::client::Body;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::kubevirt;
use super::store::{Address, Answer, Store};

type Response = http::Response<StreamBody<BoxStream<'static, Result<Frame<Bytes>, Infallible>>>>;

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    /// With this HTTP status.
    Refuse(u16),
    /// It is neither carried out nor answered, until [`ApiServer::land_held_requests`].
    Hang,
    /// It is carried out, and never answered.
    LoseReply,
}

struct Rule {
    method: &'static str,
    path: String,
    fault: Fault,
    times: usize,
}

#[derive(Clone)]
pub struct Request {
    pub method: String,
    /// What follows the API version.
    pub path: String,
    pub at: Instant,
    query: String,
    body: Value,
}

#[derive(Default)]
pub struct State {
    pub store: Store,
    /// Without their bodies.
    pub requests: Vec<Request>,
    rules: Vec<Rule>,
    held: Vec<Request>,
}

#[derive(Clone, Default)]
pub struct ApiServer(Arc<Mutex<State>>);

impl ApiServer {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    pub fn client(&self) -> kube::Client {
        let server = self.clone();
        kube::Client::new(
            tower::service_fn(move |request| server.clone().serve(request)),
            "glovebox",
        )
    }

    /// For every request whose path ends so.
    pub fn fail(&self, method: &'static str, path: &str, fault: Fault) {
        self.state().rules.push(Rule {
            method,
            path: path.into(),
            fault,
            times: usize::MAX,
        });
    }

    pub fn fail_once(&self, method: &'static str, path: &str, fault: Fault) {
        self.state().rules.push(Rule {
            method,
            path: path.into(),
            fault,
            times: 1,
        });
    }

    pub fn mend(&self) {
        self.state().rules.clear();
    }

    /// Carries out what has hung, long after its sender has given up.
    pub fn land_held_requests(&self) {
        let mut state = self.state();
        for request in std::mem::take(&mut state.held) {
            carry_out(&mut state.store, request).ok();
        }
    }

    async fn serve(self, request: http::Request<Body>) -> Result<Response, Infallible> {
        let (head, body) = request.into_parts();
        let path = head.uri.path();
        let prefix = if path.starts_with("/api/") { 3 } else { 4 };
        let request = Request {
            method: head.method.to_string(),
            path: path
                .splitn(prefix + 1, '/')
                .nth(prefix)
                .unwrap_or_default()
                .into(),
            at: Instant::now(),
            query: head.uri.query().unwrap_or_default().into(),
            body: serde_json::from_slice(&body.collect_bytes().await.unwrap()).unwrap_or_default(),
        };
        let response = self.state().answer(request);
        match response {
            Some(response) => Ok(response),
            None => std::future::pending().await,
        }
    }
}

impl State {
    fn answer(&mut self, request: Request) -> Option<Response> {
        self.requests.push(Request {
            body: Value::Null,
            ..request.clone()
        });
        let address = Address::parse(&request.path);
        let applies = |rule: &&mut Rule| {
            rule.times > 0 && rule.method == request.method && request.path.ends_with(&rule.path)
        };
        let fault = self.rules.iter_mut().find(applies).map(|rule| {
            rule.times -= 1;
            rule.fault
        });
        let answer = match fault {
            Some(Fault::Refuse(code)) => Err(code),
            Some(Fault::Hang) => {
                self.held.push(request);
                return None;
            }
            Some(Fault::LoseReply) => {
                carry_out(&mut self.store, request).ok();
                return None;
            }
            None if request.option("watch").is_some() => {
                let version = request.option("resourceVersion").unwrap().parse().unwrap();
                return Some(respond(
                    200,
                    self.store.watch(&address.plural, version).boxed(),
                ));
            }
            None => carry_out(&mut self.store, request),
        };
        let code = answer.as_ref().err().copied().unwrap_or(200);
        let refusal = json!({"kind": "Status", "status": "Failure", "code": code, "message": format!("scripted {code}"), "details": {"name": address.name}});
        Some(respond(
            code,
            futures::stream::iter([answer.unwrap_or(refusal).to_string()]).boxed(),
        ))
    }
}

impl Request {
    fn option(&self, name: &str) -> Option<String> {
        let url = reqwest::Url::parse(&format!("http://localhost/?{}", self.query)).unwrap();
        url.query_pairs()
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.into())
    }

    /// Only `KEY` and `KEY=VALUE` are understood.
    fn selector(&self) -> impl Fn(&&Value) -> bool {
        let labels = self.option("labelSelector").unwrap_or_default();
        let fields = self.option("fieldSelector").unwrap_or_default();
        move |object| {
            let has_label = |term: &str| match term.split_once('=') {
                Some((key, value)) => object["metadata"]["labels"][key] == value,
                None => object["metadata"]["labels"].get(term).is_some(),
            };
            let has_field = |term: &str| match term.split_once('=') {
                Some((path, value)) if !path.ends_with('!') => {
                    path.split('.')
                        .fold(*object, |object, field| &object[field])
                        == value
                }
                _ => true,
            };
            labels.split_terminator(',').all(has_label)
                && fields.split_terminator(',').all(has_field)
        }
    }
}

fn carry_out(store: &mut Store, request: Request) -> Answer {
    let address = Address::parse(&request.path);
    match request.method.as_str() {
        "GET" if address.plural.is_empty() => {
            let vms = json!({"name": "virtualmachines", "singularName": "", "kind": "VirtualMachine", "namespaced": true, "verbs": []});
            Ok(json!({"groupVersion": "kubevirt.io/v1", "resources": [vms]}))
        }
        "GET" if address.name.is_empty() => {
            let items: Vec<_> = store.list(&address).filter(request.selector()).collect();
            Ok(
                json!({"metadata": {"resourceVersion": store.version().to_string()}, "items": items}),
            )
        }
        "GET" => store.get(&address),
        "POST" => store.create(&address, request.body),
        "PUT" if address.subresource == "start" => kubevirt::start(store, &address),
        "PUT" => store.replace(&address, request.body),
        "PATCH" => store.patch(&address, &request.body),
        "DELETE" if address.plural == "virtualmachines" => kubevirt::delete(store, &address),
        "DELETE" => store.delete(&address),
        other => panic!("{other} is not scripted"),
    }
}

fn respond(code: u16, chunks: BoxStream<'static, String>) -> Response {
    let frames = chunks.map(|chunk| Ok(Frame::data(chunk.into())));
    http::Response::builder()
        .status(code)
        .body(StreamBody::new(frames.boxed()))
        .unwrap()
}
