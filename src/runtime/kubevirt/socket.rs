//! KubeVirt's WebSocket subresources as byte streams. kube's own `connect` speaks only the pod protocols.

use std::time::Duration;

use futures::{SinkExt, StreamExt};
use hyper_util::rt::TokioIo;
use kube::Client;
use kube::core::Status;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Message, handshake};

use crate::error::{Context, Error, Result};
use crate::runtime::{Duplex, GuestStream};

/// Proxies in front of API servers close silent connections, some after as little as 20 s.
const PING_PERIOD: Duration = Duration::from_secs(8);
const BUFFER: usize = 256 * 1024;
/// Far more than KubeVirt copies at a time. What a guest sends must not be able to fill the controller's memory.
const LONGEST_MESSAGE: usize = 1 << 20;

pub async fn connect(client: &Client, path: &str) -> Result<GuestStream> {
    let failed = "cannot connect through KubeVirt";
    let key = handshake::client::generate_key();
    let request = http::Request::get(path)
        .header("Connection", "Upgrade")
        .header("Upgrade", "websocket")
        .header("Sec-WebSocket-Version", "13")
        .header("Sec-WebSocket-Key", &key)
        .header("Sec-WebSocket-Protocol", "plain.kubevirt.io")
        .body(kube::client::Body::empty())
        .context(failed)?;
    let response = client.send(request).await.context(failed)?;
    let code = response.status();
    if code != http::StatusCode::SWITCHING_PROTOCOLS {
        let body = response
            .into_body()
            .collect_bytes()
            .await
            .unwrap_or_default();
        let status = serde_json::from_slice(&body)
            .unwrap_or_else(|_| Status::failure(&code.to_string(), ""));
        return Err(kube::Error::Api(status.with_code(code.as_u16()).boxed())).context(failed);
    }
    let accept = handshake::derive_accept_key(key.as_bytes());
    if response
        .headers()
        .get("Sec-WebSocket-Accept")
        .is_none_or(|given| *given != *accept)
    {
        return Err(
            Error::new(failed).hint("something between you and the API server mangles WebSockets")
        );
    }
    let upgraded = TokioIo::new(hyper::upgrade::on(response).await.context(failed)?);
    let (ours, theirs) = tokio::io::duplex(BUFFER);
    let config = WebSocketConfig::default()
        .max_message_size(Some(LONGEST_MESSAGE))
        .max_frame_size(Some(LONGEST_MESSAGE));
    tokio::spawn(relay(
        WebSocketStream::from_raw_socket(upgraded, Role::Client, Some(config)).await,
        ours,
    ));
    Ok(Box::new(theirs))
}

/// Ends with either direction. KubeVirt closes with no close frame, so an error is an ordinary end too.
async fn relay(socket: WebSocketStream<impl Duplex>, local: DuplexStream) {
    let (mut sink, mut stream) = socket.split();
    let (mut reader, mut writer) = tokio::io::split(local);
    // Reading also answers the server's pings, without which it hangs up after a minute.
    let down = async {
        while let Some(Ok(message)) = stream.next().await {
            if let Message::Binary(bytes) = message
                && writer.write_all(&bytes).await.is_err()
            {
                break;
            }
        }
    };
    let up = async {
        let mut buffer = vec![0; BUFFER];
        loop {
            let message = match tokio::time::timeout(PING_PERIOD, reader.read(&mut buffer)).await {
                Ok(Ok(0) | Err(_)) => break,
                Ok(Ok(length)) => Message::binary(buffer[..length].to_vec()),
                Err(_silent) => Message::Ping(Vec::new().into()),
            };
            if sink.send(message).await.is_err() {
                break;
            }
        }
        sink.close().await.ok();
    };
    tokio::select! {
        () = down => {}
        () = up => {}
    }
}
