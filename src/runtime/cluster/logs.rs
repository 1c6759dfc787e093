//! A guest's console, as the log of a container.

use futures::stream::BoxStream;
use futures::{AsyncReadExt, StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::api::LogParams;
use kube::{Api, Client};

use crate::api::ObjectKey;
use crate::error::{Context, Error, Result};
use crate::model::Granted;
use crate::runtime::Reach;

const FAILED: &str = "cannot read the console log";
/// The kubelet counts a tail in lines.
const BYTES_OF_A_LINE: usize = 80;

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

pub async fn tail(
    client: &Client,
    key: &ObjectKey,
    pod: &str,
    container: &str,
    reach: Reach,
) -> Result<Vec<u8>> {
    let mut log = open(client, key, pod, container, reach)
        .await?
        .try_concat()
        .await?;
    Ok(log.split_off(
        log.len()
            .saturating_sub(reach.bytes().unwrap_or(usize::MAX)),
    ))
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
        follow: reach.follows(),
        tail_lines: reach.bytes().map(|bytes| (bytes / BYTES_OF_A_LINE) as i64),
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
