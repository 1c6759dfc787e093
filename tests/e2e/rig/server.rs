//! Small servers on loopback.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper_util::rt::TokioIo;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use super::RUNTIME;

pub type Request = http::Request<Incoming>;
pub type Response = http::Response<Full<Bytes>>;

pub fn respond(code: u16, body: impl Into<Bytes>) -> Response {
    http::Response::builder()
        .status(code)
        .header("Content-Type", "application/json")
        .body(Full::new(body.into()))
        .unwrap()
}

/// A private authority, and a certificate from it for this machine, `chat.test` and the confined API server; in PEM.
pub struct Certificates {
    pub authority: String,
    pub server: String,
    pub key: String,
}

impl Certificates {
    pub fn new() -> Self {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority
            .distinguished_name
            .push(DnType::CommonName, "test authority");
        let authority =
            CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let server = CertificateParams::new(
            ["127.0.0.1", "localhost", "chat.test", "10.96.0.1"].map(String::from),
        )
        .unwrap();
        let key = KeyPair::generate().unwrap();
        Self {
            authority: authority.pem(),
            server: server.signed_by(&key, &authority).unwrap().pem(),
            key: key.serialize_pem(),
        }
    }

    fn acceptor(&self) -> TlsAcceptor {
        use rustls::pki_types::pem::PemObject;
        let chain = vec![PemObject::from_pem_slice(self.server.as_bytes()).unwrap()];
        let key = PemObject::from_pem_slice(self.key.as_bytes()).unwrap();
        Arc::new(
            rustls::ServerConfig::builder_with_provider(
                rustls::crypto::CryptoProvider::get_default()
                    .unwrap()
                    .clone(),
            )
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .unwrap(),
        )
        .into()
    }
}

/// Hands each connection to `serve`, and returns the port.
pub fn listen<F: Future<Output = ()> + Send + 'static>(
    serve: impl Fn(TcpStream) -> F + Send + 'static,
) -> u16 {
    let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let port = listener.local_addr().unwrap().port();
    RUNTIME.spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            stream.set_nodelay(true).ok();
            tokio::spawn(serve(stream));
        }
    });
    port
}

pub fn serve_http<F>(
    tls: Option<&Certificates>,
    answer: impl Fn(Request) -> F + Clone + Send + 'static,
) -> u16
where
    F: Future<Output = Response> + Send + 'static,
{
    std::sync::LazyLock::force(&RUNTIME);
    let tls = tls.map(Certificates::acceptor);
    listen(move |stream| {
        let tls = tls.clone();
        let answer = answer.clone();
        let service = hyper::service::service_fn(move |request| {
            futures::FutureExt::map(answer(request), Ok::<_, Infallible>)
        });
        async move {
            let http = hyper::server::conn::http1::Builder::new();
            match tls {
                None => http
                    .serve_connection(TokioIo::new(stream), service)
                    .with_upgrades()
                    .await
                    .ok(),
                Some(tls) => match tls.accept(stream).await {
                    Ok(stream) => http
                        .serve_connection(TokioIo::new(stream), service)
                        .with_upgrades()
                        .await
                        .ok(),
                    Err(_) => None,
                },
            };
        }
    })
}

/// Relays to `port`, and hangs up on a client that has sent nothing for `patience`.
pub fn impatient_proxy(port: u16, patience: Duration) -> u16 {
    listen(move |client| async move {
        let (mut from_client, mut to_client) = client.into_split();
        let (mut from_server, mut to_server) = TcpStream::connect(("127.0.0.1", port))
            .await
            .unwrap()
            .into_split();
        let up = async {
            let mut buffer = vec![0; 16 * 1024];
            while let Ok(Ok(length @ 1..)) =
                tokio::time::timeout(patience, from_client.read(&mut buffer)).await
            {
                to_server.write_all(&buffer[..length]).await.ok();
            }
        };
        tokio::select! {
            () = up => {}
            _ = tokio::io::copy(&mut from_server, &mut to_client) => {}
        }
    })
}
