//! One command at a time over QEMU's machine protocol. QEMU serves one client, so none stays connected.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

/// Connects to a socket in `dir`, however long that path is: a socket's own ends at 107 bytes.
pub async fn connect(dir: &Path, socket: &str) -> io::Result<UnixStream> {
    let dir = File::open(dir)?;
    loop {
        match UnixStream::connect(format!("/proc/self/fd/{}/{socket}", dir.as_raw_fd())).await {
            // Its queue of waiting clients is full.
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                tokio::time::sleep(Duration::from_millis(10)).await
            }
            result => return result,
        }
    }
}

pub async fn execute(
    dir: &Path,
    command: &str,
    arguments: Value,
    patience: Duration,
) -> io::Result<Value> {
    let exchange = async {
        let mut stream = BufReader::new(connect(dir, super::command::QMP_SOCKET).await?);
        call(&mut stream, json!({"execute": "qmp_capabilities"})).await?;
        call(
            &mut stream,
            json!({"execute": command, "arguments": arguments}),
        )
        .await
    };
    tokio::time::timeout(patience, exchange).await?
}

async fn call(stream: &mut BufReader<UnixStream>, request: Value) -> io::Result<Value> {
    stream.write_all(format!("{request}\n").as_bytes()).await?;
    let mut lines = stream.lines();
    // The greeting and events come between replies.
    while let Some(line) = lines.next_line().await? {
        let mut message: Value = serde_json::from_str(&line)?;
        if let Some(result) = message.get_mut("return") {
            return Ok(result.take());
        }
        if let Some(error) = message["error"]["desc"].as_str() {
            return Err(io::Error::other(error));
        }
    }
    Err(io::ErrorKind::UnexpectedEof.into())
}
