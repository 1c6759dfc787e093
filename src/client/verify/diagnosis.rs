//! What to do about a step that failed, from what lies beneath it. The sandbox is about to go, so all that is
//! worth reading of it is quoted here.

use futures::TryStreamExt;
use k8s_openapi::api::core::v1::Event;
use kube::Api;
use kube::api::ListParams;

use crate::client::Connection;
use crate::client::examine::examine;
use crate::guest::console;
use crate::k8s::deadline::with_timeout;
use crate::model::finding::Outcome;
use crate::model::{Granted, Sandbox};
use crate::runtime::Reach;

const QUOTED_EVENTS: usize = 3;
/// Our own probe fails until the guest has booted, and CDI warns of these at every import.
const HARMLESS_WARNINGS: [&str; 3] = ["Unhealthy", "Completed", "ImportTargetInUse"];
const QUOTED_CONSOLE_LINES: usize = 10;

/// Oldest first: those of the sandboxes whose names start with `name`, and of all that was made for them.
pub async fn events(connection: &Connection, name: &str) -> Vec<Event> {
    let api = Api::<Event>::namespaced(connection.endpoint.client.clone(), &connection.namespace);
    let all = with_timeout("cannot list the events", api.list(&ListParams::default())).await;
    let mut events = all.map(|all| all.items).unwrap_or_default();
    events.retain(|event| {
        event
            .involved_object
            .name
            .as_ref()
            .is_some_and(|object| object.contains(name))
    });
    events.sort_by_key(|event| {
        event
            .last_timestamp
            .clone()
            .or(event.metadata.creation_timestamp.clone())
    });
    events
}

/// "Pod/NAME: MESSAGE".
pub fn describe(event: &Event) -> String {
    let object = &event.involved_object;
    let [kind, name, message] = [&object.kind, &object.name, &event.message]
        .map(|text| text.as_deref().unwrap_or_default());
    format!("{kind}/{name}: {message}")
}

pub async fn fix(
    connection: &Connection,
    step: &str,
    next_step: Option<&str>,
    name: &str,
    sandbox: Option<&Sandbox>,
) -> String {
    // A request that was never stored has its whole cause in the refusal.
    let Some(sandbox) = sandbox else {
        return next_step.unwrap_or(usual_fix(step)).into();
    };
    let mut lines = vec![usual_fix(step).to_owned()];

    let findings = examine(&connection.endpoint)
        .await
        .map(|examined| examined.findings)
        .unwrap_or_default();
    for finding in findings
        .iter()
        .filter(|finding| finding.outcome == Outcome::Fail)
    {
        lines.push(format!("doctor finds that {}:", finding.message));
        lines.extend(finding.fix.lines().map(|line| format!("  {line}")));
    }

    let events = events(connection, name).await;
    // The sandbox's own events repeat its status.
    let is_news = |event: &&Event| {
        event.type_.as_deref() == Some("Warning")
            && !HARMLESS_WARNINGS.contains(&event.reason.as_deref().unwrap_or_default())
            && event.involved_object.kind.as_deref() != Some("Sandbox")
    };
    lines.extend(
        events
            .iter()
            .filter(is_news)
            .rev()
            .take(QUOTED_EVENTS)
            .map(|event| format!("event of {}", describe(event))),
    );

    if ["boot", "restarted"].contains(&step) {
        lines.extend(
            console_tail(connection, sandbox)
                .await
                .lines()
                .map(|line| format!("console | {line}")),
        );
    }
    lines.join("\n")
}

async fn console_tail(connection: &Connection, sandbox: &Sandbox) -> String {
    let read = async {
        let latest = connection.get(&sandbox.key().name).await?;
        let granted = Granted::of(latest.as_ref().unwrap_or(sandbox))?;
        connection
            .access(&granted)
            .logs(&granted, Reach::Tail)
            .await?
            .try_concat()
            .await
    };
    console::last_lines(
        &with_timeout("cannot read the console", read)
            .await
            .unwrap_or_default(),
        QUOTED_CONSOLE_LINES,
    )
}

fn usual_fix(step: &str) -> &'static str {
    match step {
        "granted" | "extended" | "expired" => {
            "read the controller's log, and run `glovebox doctor` as an administrator"
        }
        "disk" => {
            "mend what the cause names; docs/troubleshooting.md has the usual ones under \"It does not start\""
        }
        "boot" | "restarted" => {
            "use an image that boots by UEFI, heeds its power button, and has cloud-init and sshd; without KVM, raise \
             the pool's lease.startAllowance"
        }
        "ssh" => {
            "see that virt-api may reach port 22 of guests' pods, and that nothing before the API server blocks WebSockets"
        }
        "console" => {
            "see that nothing before the API server blocks WebSockets, and that the image has a serial console"
        }
        "logs" => {
            "see that the API server can reach the node's kubelet, as `kubectl logs` needs too"
        }
        "workspace" => {
            "see that the storage class's volumes can be written, and that the image has mkfs.ext4"
        }
        "check" => {
            "see that guests reach their package sources, through the pool's proxy if need be"
        }
        "released" | "nothing-left" => {
            "docs/troubleshooting.md has the usual causes under \"It does not go\""
        }
        _ => "run `glovebox doctor` as an administrator",
    }
}
