//! A sandbox's console output, with its faults marked, and the crashes that are kept under its name.

use futures::TryStreamExt;
use serde_json::json;

use super::reply::Problem;
use super::visit::{Page, Visit};
use super::{clock, sandbox};
use crate::client::{crashes, logs};
use crate::guest::console;
use crate::k8s::failure::status_code;
use crate::model::wording;
use crate::runtime::Reach;

pub async fn page(visit: Visit) -> Page {
    let connection = visit.for_looking();
    let sandbox = visit.sandbox().await?;
    let read = async {
        logs::read(&connection, &sandbox, Reach::Tail)
            .await?
            .try_concat()
            .await
    };
    let (log, history) = tokio::join!(
        read,
        crashes::kept(&connection, &visit.name, &sandbox.spec.owner)
    );
    let (log, trouble) = match log {
        Ok(log) => (log, None),
        Err(error) if matches!(status_code(&error), Some(401 | 403)) => return Err(error.into()),
        Err(error) => (Vec::new(), Some(Problem::from(error))),
    };
    // Runs of plain lines stay together, which keeps the page small.
    let lines = console::readable_lines(&log);
    let parts = lines.chunk_by(|line, next| !console::is_oops(line) && !console::is_oops(next));
    let parts = parts
        .map(|lines| json!({"text": lines.join("\n"), "is_fault": console::is_oops(&lines[0])}));
    let history = history?;
    let kept = history.crashes.iter().rev();
    let values = json!({
        "sandbox": sandbox::summary(&sandbox),
        "parts": Vec::from_iter(parts),
        "trouble": trouble,
        "crash_count": history.count,
        "crashes": Vec::from_iter(kept.map(|crash| json!({"id": crash.id, "summary": wording::crash(crash, clock::at), "oops": crash.oops}))),
    });
    visit.page("log", values)
}
