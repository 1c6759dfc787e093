//! What a maintainer needs to know of a trial. It holds no spec of a sandbox, no console and no Secret.

use serde_json::{Value, json};

use super::diagnosis;
use super::trial::Trial;
use crate::api::{SandboxPool, Time};
use crate::client::Connection;
use crate::client::examine::examine;

const LEFT_OUT: &str = "(left out)";
/// Keys, and fields in which an administrator may have written anything.
const PRIVATE_FIELDS: [&str; 4] = ["hostKey", "script", "annotations", "options"];

pub async fn gather(connection: &Connection, pool: &SandboxPool, trial: &Trial<'_>) -> Value {
    let mut examined = examine(&connection.endpoint).await.unwrap_or_default();
    examined
        .versions
        .insert("glovebox", env!("CARGO_PKG_VERSION").into());
    // A fix repeats the settings that it would keep, such as the variables of the driver's pod.
    let findings = examined.findings.iter().map(
        |finding| json!({"check": finding.check, "outcome": finding.outcome, "message": finding.message}),
    );
    let steps = trial.step_log.steps().iter().map(|step| {
        let finding = &step.finding;
        json!({"check": finding.check, "outcome": finding.outcome, "message": finding.message, "seconds": step.seconds})
    });
    let events = diagnosis::events(connection, &trial.name).await;
    let events = events.iter().map(|event| {
        let time = event.last_timestamp.as_ref().or(event.metadata.creation_timestamp.as_ref());
        json!({"time": time, "type": event.type_, "reason": event.reason, "text": diagnosis::describe(event)})
    });
    let mut status = pool.status.clone().unwrap_or_default();
    // It names other people.
    status.timeline.clear();
    let mut report = json!({
        "time": Time::now(),
        "client": format!("{} {}", std::env::consts::OS, std::env::consts::ARCH),
        "versions": examined.versions,
        "steps": steps.collect::<Value>(),
        "doctor": findings.collect::<Value>(),
        "pool": {"spec": pool.spec, "status": status},
        "sandboxes": trial.sandboxes.iter().map(|sandbox| json!(sandbox.stored_status())).collect::<Value>(),
        "events": events.collect::<Value>(),
    });
    redact(&mut report);
    report
}

fn redact(value: &mut Value) {
    match value {
        Value::String(text) => {
            *text = text
                .split_inclusive(char::is_whitespace)
                .map(without_credentials)
                .collect()
        }
        Value::Array(items) => items.iter_mut().for_each(redact),
        Value::Object(fields) => {
            for (name, field) in fields {
                if PRIVATE_FIELDS.contains(&name.as_str()) {
                    *field = LEFT_OUT.into()
                } else {
                    redact(field)
                }
            }
        }
        _ => {}
    }
}

/// A word that holds a URL loses its user, its password and its query, which signs a download.
fn without_credentials(word: &str) -> String {
    let Some((scheme, rest)) = word.split_once("://") else {
        return word.into();
    };
    let blank = &word[word.trim_end().len()..];
    let rest = rest.trim_end().split('?').next().unwrap_or_default();
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let host = authority.rsplit('@').next().unwrap_or_default();
    format!("{scheme}://{host}{path}{blank}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_lose_their_credentials_wherever_they_are() {
        let mut report = json!({
            "events": ["cannot get \"https://me:p@ss@host/a.img?sig=1\": 403", "docker://host/a@sha256:1"],
            "tools": [{"name": "own", "script": "export TOKEN=1"}],
        });
        redact(&mut report);
        assert_eq!(
            report["events"],
            json!([
                "cannot get \"https://host/a.img 403",
                "docker://host/a@sha256:1"
            ])
        );
        assert_eq!(
            report["tools"],
            json!([{"name": "own", "script": LEFT_OUT}])
        );
    }
}
