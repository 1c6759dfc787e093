//! A guest's console, as the log of a container.

use futures::stream::BoxStream;
use futures::{AsyncReadExt, StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::api::LogParams;
use kube::{Api, Client};

use crate::api::ObjectKey;
use crate::error::{Context, Error, Result};
use crate::model::Granted;
use crate::runtime::{CONSOLE_TAIL_BYTES, Reach};

const FAILED: &str = "cannot read the console log";

pub async fn of_guest(
    client: &Client,
    granted: &Granted<'_>,
    container: &str,
    reach: Reach,
) -> Result<BoxStream<'static, Result<Vec<u8>>>> {
    let key = &granted.lease.key;
    let pod = granted.grant.pod.as_ref().ok_or_else(|| {
        Error::new(format!("{} has no pod, and so no console log", key.name))
            .hint(format!("`glovebox show {}` says why", key.name))
    })?;
    open(client, key, pod, container, reach).await
}

pub async fn tail(client: &Client, key: &ObjectKey, pod: &str, container: &str) -> Result<Vec<u8>> {
    let mut log = open(client, key, pod, container, Reach::Tail)
        .await?
        .try_concat()
        .await?;
    Ok(log.split_off(log.len().saturating_sub(CONSOLE_TAIL_BYTES)))
}

async fn open(
    client: &Client,
    key: &ObjectKey,
    pod: &str,
    container: &str,
    reach: Reach,
) -> Result<BoxStream<'static, Result<Vec<u8>>>> {
    let params = LogParams {
        container: Some(container.into()),
        follow: reach == Reach::Follow,
        tail_lines: (reach == Reach::Tail).then_some(800),
        ..LogParams::default()
    };
    let log = Api::<Pod>::namespaced(client.clone(), &key.namespace)
        .log_stream(pod, &params)
        .await;
    if matches!(&log, Err(kube::Error::Api(status)) if status.code == 404) {
        return Err(
            Error::new("its pod has gone, and the log with it").hint(format!(
                "`glovebox show {}` says whether another is starting",
                key.name
            )),
        );
    }
    let chunks =
        futures::stream::try_unfold(Box::pin(log.context(FAILED)?), move |mut log| async move {
            let mut chunk = vec![0; 16 * 1024];
            let length = log.read(&mut chunk).await.context(FAILED)?;
            chunk.truncate(length);
            Ok((length > 0).then_some((chunk, log)))
        });
    Ok(chunks.boxed())
}
