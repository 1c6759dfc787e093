//! `glovebox web`, and a visitor that is no browser.

use std::time::Duration;

use futures::StreamExt;
use http::{HeaderMap, HeaderName, Method};
use tokio::net::TcpStream;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{Error, Message};

use super::cli::{Running, User};
use super::{RUNTIME, free_port};

pub fn http_client() -> reqwest::Client {
    let _runtime = RUNTIME.enter();
    let client = reqwest::Client::builder().no_proxy();
    client
        .redirect(reqwest::redirect::Policy::none())
        .build()
        .unwrap()
}

/// One person's own server.
pub struct OwnServer {
    pub link: String,
    pub process: Running,
}

impl OwnServer {
    pub fn start(user: &User, options: &str) -> Self {
        let mut process = user.start(&format!("web --no-browser {options}"));
        process.until_printed("/login?token=");
        Self {
            link: process.stdout().trim().into(),
            process,
        }
    }

    /// What all its addresses begin with.
    pub fn root(&self) -> &str {
        self.link.split_once("/login").unwrap().0
    }

    /// Uses the link up.
    pub fn log_in(&self, namespace: &str) -> Visitor {
        let visitor = Visitor::new(format!("{}/n/{namespace}", self.root()));
        let answer = visitor.get(&self.link);
        let cookie = answer.headers["set-cookie"].to_str().unwrap();
        visitor.with("cookie", cookie.split(';').next().unwrap())
    }
}

/// As the chart runs it. The tests take the place of the login proxy.
pub struct SharedServer {
    origin: String,
    pub process: Running,
}

impl SharedServer {
    pub fn start(host: &User) -> Self {
        let address = format!("127.0.0.1:{}", free_port());
        let origin = format!("http://{address}");
        let mut process = host.start(&format!("web --shared {origin} --listen {address}"));
        process.until_printed("serving");
        Self { origin, process }
    }

    pub fn visitor(&self, namespace: &str, token: &str) -> Visitor {
        Visitor::new(format!("{}/n/{namespace}", self.origin))
            .with("authorization", &format!("Bearer {token}"))
    }
}

#[derive(Clone)]
pub struct Visitor {
    base: String,
    headers: HeaderMap,
    client: reqwest::Client,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

impl Answer {
    #[track_caller]
    pub fn ok(self) -> String {
        self.is(200, "").body
    }

    #[track_caller]
    pub fn is(self, status: u16, saying: &str) -> Self {
        assert!(
            self.status == status && self.body.contains(saying),
            "{self:?}"
        );
        self
    }
}

impl Visitor {
    /// `base` is the address of a namespace.
    pub fn new(base: String) -> Self {
        let origin = reqwest::Url::parse(&base)
            .unwrap()
            .origin()
            .ascii_serialization();
        Self {
            base,
            headers: HeaderMap::new(),
            client: http_client(),
        }
        .with("origin", &origin)
    }

    pub fn with(&self, header: &'static str, value: &str) -> Self {
        let mut visitor = self.clone();
        visitor
            .headers
            .insert(HeaderName::from_static(header), value.parse().unwrap());
        visitor
    }

    pub fn without(&self, header: &str) -> Self {
        let mut visitor = self.clone();
        visitor.headers.remove(header);
        visitor
    }

    /// `path` is within its namespace, or a whole address.
    fn request(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        let address = reqwest::Url::parse(&format!("{}/", self.base))
            .unwrap()
            .join(path);
        self.client
            .request(method, address.unwrap())
            .headers(self.headers.clone())
    }

    pub fn get(&self, path: &str) -> Answer {
        send(self.request(Method::GET, path))
    }

    /// As the page's script sends a form.
    pub fn post(&self, path: &str, fields: &[(&str, &str)]) -> Answer {
        send(
            self.request(Method::POST, path)
                .header("accept", "application/json")
                .form(fields),
        )
    }

    /// The error is the status that it was refused with.
    pub fn socket(&self, path: &str) -> Result<Socket, u16> {
        let mut request = format!("{}/{path}", self.base)
            .replacen("http", "ws", 1)
            .into_client_request()
            .unwrap();
        request.headers_mut().extend(self.headers.clone());
        RUNTIME.block_on(async {
            let stream = TcpStream::connect(request.uri().authority().unwrap().as_str())
                .await
                .unwrap();
            match tokio_tungstenite::client_async(request, stream).await {
                Ok((socket, _)) => Ok(Socket(socket)),
                Err(Error::Http(refusal)) => Err(refusal.status().as_u16()),
                Err(other) => panic!("{other}"),
            }
        })
    }
}

fn send(request: reqwest::RequestBuilder) -> Answer {
    RUNTIME.block_on(async {
        let response = request.send().await.unwrap();
        Answer {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            body: response.text().await.unwrap(),
        }
    })
}

pub struct Socket(WebSocketStream<TcpStream>);

impl Socket {
    /// The next message that is more than a heartbeat.
    pub fn news(&mut self) -> String {
        let next = async {
            loop {
                match self.0.next().await.unwrap().unwrap() {
                    Message::Text(text) if !text.is_empty() => return text.to_string(),
                    _ => {}
                }
            }
        };
        RUNTIME.block_on(async {
            tokio::time::timeout(Duration::from_secs(120), next)
                .await
                .unwrap()
        })
    }
}
