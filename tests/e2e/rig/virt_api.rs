//! A stand-in for virt-api and for the kubelet's logs. The real API server authorises each call first.

use std::time::Duration;

use futures::{SinkExt, StreamExt};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpStream, UnixStream};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::Role;
use tokio_tungstenite::tungstenite::{Message, handshake};

use super::api::KUBEVIRT;
use super::guest::ENDPOINT_PORT;
use super::kubevirt::{KubeVirt, Script, is_finished};
use super::server::{Certificates, Request, Response, respond, serve_http};

pub fn serve(kubevirt: KubeVirt) -> u16 {
    serve_http(Some(&Certificates::new()), move |request| {
        answer(kubevirt.clone(), request)
    })
}

fn failure(code: u16, message: &str) -> Response {
    respond(
        code,
        json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "message": message, "code": code})
            .to_string(),
    )
}

async fn answer(kubevirt: KubeVirt, request: Request) -> Response {
    let path = request.uri().path().to_owned();
    match path.split('/').collect::<Vec<_>>()[1..] {
        ["apis", "subresources.kubevirt.io", "v1"] => {
            respond(200, json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": "subresources.kubevirt.io/v1", "resources": []}).to_string())
        }
        ["apis", "subresources.kubevirt.io", "v1", "namespaces", namespace, _, name, ref action @ ..] => {
            subresource(&kubevirt, request, namespace, name, &action.join("/")).await
        }
        ["containerLogs", namespace, pod, "guest-console-log"] => {
            let name = &pod["virt-launcher-".len()..pod.len() - "-12345".len()];
            let log = kubevirt.script(namespace, name, |script| script.guest.as_ref().map(|guest| guest.console_log()));
            let log = log.unwrap_or_else(|| format!("the console of {pod}\n{}", kubevirt.script(namespace, name, |script| script.console.clone())).into());
            let tail = request.uri().query().and_then(|query| query.split('&').find_map(|pair| pair.strip_prefix("tailLines=")));
            let lines: Vec<_> = log.split_inclusive(|&byte| byte == b'\n').collect();
            let first = tail.map_or(0, |count| lines.len().saturating_sub(count.parse().unwrap()));
            respond(200, lines[first..].concat())
        }
        _ => failure(404, "not found"),
    }
}

async fn subresource(
    kubevirt: &KubeVirt,
    request: Request,
    namespace: &str,
    name: &str,
    action: &str,
) -> Response {
    if action == format!("portforward/{ENDPOINT_PORT}/tcp") {
        return endpoint(kubevirt, request, namespace, name).await;
    }
    let call = format!(
        "{} {action}",
        request.headers()["X-Remote-User"].to_str().unwrap()
    );
    kubevirt.script(namespace, name, |script| script.calls.push(call));
    let guest = kubevirt.script(namespace, name, |script| script.guest.clone());
    let object = |plural| format!("{KUBEVIRT}/namespaces/{namespace}/{plural}/{name}");
    let vmi = kubevirt
        .api
        .send("GET", &object("virtualmachineinstances"), &Value::Null)
        .await
        .ok();
    match (action, vmi) {
        ("start", Some(vmi)) if !is_finished(&vmi) => failure(409, "VM is already running"),
        ("start", _) => {
            let start = json!({"status": {"stateChangeRequests": [{"action": "Start"}]}});
            match kubevirt
                .api
                .send("PATCH", &(object("virtualmachines") + "/status"), &start)
                .await
            {
                Ok(_) => respond(202, ""),
                Err((0, message)) => failure(503, &message),
                Err((code, message)) => failure(code, &message),
            }
        }
        (_, None) => failure(
            404,
            &format!("virtualmachineinstance.kubevirt.io \"{name}\" not found"),
        ),
        ("restart", _) => {
            kubevirt
                .api
                .send("DELETE", &object("virtualmachineinstances"), &Value::Null)
                .await
                .unwrap();
            let start = json!({"status": {"stateChangeRequests": [{"action": "Start"}]}});
            kubevirt
                .api
                .send("PATCH", &(object("virtualmachines") + "/status"), &start)
                .await
                .unwrap();
            respond(202, "")
        }
        ("reset" | "softreboot", _) => {
            guest.inspect(|guest| guest.reset());
            respond(200, "")
        }
        ("console", _) => match guest {
            Some(guest) => upgrade(
                request,
                UnixStream::connect(guest.dir.join("console"))
                    .await
                    .unwrap(),
                false,
            ),
            None => failure(400, "VMI is not running"),
        },
        ("portforward/22/tcp", _) => match guest {
            Some(guest) if guest.is_up() && !kubevirt.script(namespace, name, refuses) => upgrade(
                request,
                TcpStream::connect(("127.0.0.1", guest.ssh_port))
                    .await
                    .unwrap(),
                true,
            ),
            // Not as a refused connection, which every `create` would spend seconds trying again.
            None => failure(400, "the stand-in runs no guest for this VM"),
            Some(_) => failure(
                500,
                "Internal error occurred: dialing VM: dial tcp 127.0.0.1:22: connect: connection refused",
            ),
        },
        _ => failure(404, "not found"),
    }
}

async fn endpoint(kubevirt: &KubeVirt, request: Request, namespace: &str, name: &str) -> Response {
    let guest = kubevirt.script(namespace, name, |script| script.guest.clone());
    if let Some(guest) = guest.filter(|guest| guest.is_up())
        && let Ok(stream) = TcpStream::connect(("127.0.0.1", guest.endpoint_port)).await
    {
        return upgrade(request, stream, true);
    }
    let Some(report) = kubevirt.script(namespace, name, |script| script.report.clone()) else {
        return failure(
            500,
            "Internal error occurred: dialing VM: connection refused",
        );
    };
    let (ours, theirs) = tokio::io::duplex(4096);
    let kubevirt = kubevirt.clone();
    let [namespace, name] = [namespace, name].map(String::from);
    tokio::spawn(async move {
        let mut guest = BufReader::new(ours);
        let mut briefing = String::new();
        guest.read_line(&mut briefing).await.ok();
        kubevirt.script(&namespace, &name, |script| script.briefings.push(briefing));
        guest.write_all(report.as_bytes()).await.ok();
    });
    upgrade(request, theirs, true)
}

fn refuses(script: &mut Script) -> bool {
    script
        .refusals
        .checked_sub(1)
        .map(|left| script.refusals = left)
        .is_some()
}

/// Raw bytes in binary frames, and no close frame at the end.
fn upgrade(
    request: Request,
    mut guest: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    pings: bool,
) -> Response {
    assert_eq!(
        request.headers()["Sec-WebSocket-Protocol"],
        "plain.kubevirt.io"
    );
    let accept = handshake::derive_accept_key(request.headers()["Sec-WebSocket-Key"].as_bytes());
    tokio::spawn(async move {
        let upgraded = TokioIo::new(hyper::upgrade::on(request).await.unwrap());
        let mut socket = WebSocketStream::from_raw_socket(upgraded, Role::Server, None).await;
        let mut buffer = vec![0; 64 * 1024];
        let mut second = tokio::time::interval(Duration::from_secs(1));
        loop {
            let open = tokio::select! {
                message = socket.next() => match message {
                    Some(Ok(Message::Binary(bytes))) => guest.write_all(&bytes).await.is_ok(),
                    other => matches!(other, Some(Ok(_))),
                },
                read = guest.read(&mut buffer) => match read {
                    Ok(length @ 1..) => socket.send(Message::binary(buffer[..length].to_vec())).await.is_ok(),
                    _ => false,
                },
                _ = second.tick(), if pings => socket.send(Message::Ping(Vec::new().into())).await.is_ok(),
            };
            if !open {
                return;
            }
        }
    });
    let response = http::Response::builder()
        .status(101)
        .header("Connection", "Upgrade")
        .header("Upgrade", "websocket");
    response
        .header("Sec-WebSocket-Accept", accept)
        .header("Sec-WebSocket-Protocol", "plain.kubevirt.io")
        .body(Default::default())
        .unwrap()
}
