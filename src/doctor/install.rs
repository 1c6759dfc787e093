//! glovebox's own install, and its storage.

use kube::ResourceExt;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::snapshot::{Snapshot, text};
use super::{Check, Checked, fail, warn};
use crate::api::{GpuNode, Phase, READY, SandboxPool, SandboxResource, Span, Time, Workspace};
use crate::model::{Sandbox, wording};
use crate::text::{listed, printable};

pub const CHECKS: &[Check] = &[
    ("pools", pools),
    ("objects", objects),
    ("controller", controller),
    ("reaper", reaper),
    ("admission-policies", policies),
    ("agents", agents),
    ("quarantine", quarantine),
    ("storage-class", storage),
];
const INSTALL: &str =
    "helm upgrade --install glovebox CHART -n glovebox --create-namespace --reuse-values";

fn age(snapshot: &Snapshot, object: &Value, pointer: &str) -> Option<Span> {
    Some(snapshot.now - text(object, pointer).parse::<Time>().ok()?)
}

fn pools(snapshot: &Snapshot) -> Checked {
    let missing = listed(
        ["sandboxpools", "sandboxes", "gpunodes"]
            .into_iter()
            .filter(|plural| !snapshot.serves(plural)),
    );
    if !missing.is_empty() {
        return Ok(vec![fail(
            format!("the CRDs of {missing} are not installed"),
            INSTALL,
        )]);
    }
    let pools = snapshot.pools()?;
    let trouble = |pool: &SandboxPool| {
        // An open network has a check of its own.
        let ready = pool
            .condition(READY)
            .filter(|ready| ready.status != "True" && pool.open_network().is_none())?;
        Some(fail(
            format!(
                "pool {} can take no sandbox: {}",
                pool.name_any(),
                ready.message
            ),
            "see the findings below, or run `glovebox node add NODE`",
        ))
    };
    Ok(if pools.is_empty() {
        vec![fail(
            "there is no SandboxPool",
            format!("{INSTALL} --set pool.create=true"),
        )]
    } else {
        pools.iter().filter_map(trouble).collect()
    })
}

fn objects(snapshot: &Snapshot) -> Checked {
    fn unreadable<K: DeserializeOwned>(snapshot: &Snapshot, plural: &str) -> Checked {
        let judge = |object: &Value| {
            let name = text(object, "/metadata/name");
            let error = K::deserialize(object).err()?;
            let scope = match text(object, "/metadata/namespace") {
                "" => String::new(),
                namespace => format!(" -n {namespace}"),
            };
            Some(fail(
                printable(&format!(
                    "{plural}/{name} cannot be read in full, so this version starts nothing for it: {error}"
                )),
                format!(
                    "kubectl edit {plural}.glovebox.dev {name}{scope}  # or go back to the version that stored it"
                ),
            ))
        };
        Ok(snapshot.all(plural)?.iter().filter_map(judge).collect())
    }
    let mut problems = unreadable::<SandboxPool>(snapshot, "sandboxpools")?;
    problems.extend(unreadable::<SandboxResource>(snapshot, "sandboxes")?);
    problems.extend(unreadable::<Workspace>(snapshot, "workspaces")?);
    problems.extend(unreadable::<GpuNode>(snapshot, "gpunodes")?);
    Ok(problems)
}

fn controller(snapshot: &Snapshot) -> Checked {
    let is_held = |lock: &&Value| {
        age(snapshot, lock, "/spec/renewTime").is_some_and(|age| age < Span(60))
            && !text(lock, "/spec/holderIdentity").is_empty()
    };
    let held: Vec<_> = snapshot
        .all("leases")?
        .iter()
        .filter(is_held)
        .map(|lock| text(lock, "/metadata/namespace"))
        .collect();
    Ok(match held[..] {
        [] => vec![fail(
            "no controller holds the leader lock",
            "kubectl -n glovebox logs deployment/glovebox-controller",
        )],
        [_] => Vec::new(),
        _ => vec![fail(
            format!(
                "controllers lead in each of {}, and book the same GPUs",
                listed(held)
            ),
            "stop all but those of one namespace",
        )],
    })
}

fn reaper(snapshot: &Snapshot) -> Checked {
    let Some(job) = snapshot.all("cronjobs")?.first() else {
        return Ok(vec![fail(
            "there is no reaper, so leases end only while the controller runs",
            INSTALL,
        )]);
    };
    let kubectl = format!("kubectl -n {}", text(job, "/metadata/namespace"));
    let logs = format!("{kubectl} logs -l app.kubernetes.io/component=reaper");
    let mut problems = Vec::new();
    if job["spec"]["suspend"] == true {
        problems.push(fail(
            "the reaper is suspended",
            format!(
                r#"{kubectl} patch cronjob glovebox-reaper -p '{{"spec": {{"suspend": false}}}}'"#
            ),
        ));
    } else if let Some(idle) = age(snapshot, job, "/status/lastSuccessfulTime")
        .or(age(snapshot, job, "/metadata/creationTimestamp"))
        .filter(|&idle| idle > Span::minutes(15))
    {
        problems.push(fail(
            format!("the reaper has not succeeded for {}", idle.rounded()),
            &logs,
        ));
    }
    let sandboxes: Vec<Sandbox> = snapshot.typed("sandboxes")?;
    let is_overdue = |sandbox: &&Sandbox| {
        sandbox.phase() < Some(Phase::Ending)
            && sandbox
                .expires_at()
                .is_some_and(|end| snapshot.now - end > Span::minutes(5))
    };
    problems.extend(sandboxes.iter().filter(is_overdue).map(|sandbox| {
        fail(
            format!(
                "{} is past its end, and nothing has ended it",
                sandbox.key()
            ),
            &logs,
        )
    }));
    Ok(problems)
}

fn policies(snapshot: &Snapshot) -> Checked {
    let bindings = snapshot.all("validatingadmissionpolicybindings")?;
    let is_missing = |name: &String| {
        bindings
            .iter()
            .all(|binding| text(binding, "/metadata/name") != name)
    };
    let missing = listed(
        [
            "ownership",
            "orders",
            "maintenance",
            "user-data",
            "gpu-pods",
            "gpu-vms",
            "sandbox-vms",
            "agent",
        ]
        .map(|name| format!("glovebox-{name}"))
        .into_iter()
        .filter(is_missing),
    );
    Ok((!missing.is_empty())
        .then(|| {
            fail(
                format!("{missing} is not in force, so engineers are not kept apart"),
                INSTALL,
            )
        })
        .into_iter()
        .collect())
}

fn agents(snapshot: &Snapshot) -> Checked {
    let (nodes, pools): (Vec<GpuNode>, _) = (snapshot.typed("gpunodes")?, snapshot.pools()?);
    let reported = |name: &String| {
        nodes
            .iter()
            .find(|node| node.name_any() == *name)?
            .report()?
            .reported_at
    };
    let names = || {
        pools
            .iter()
            .flat_map(SandboxPool::nodes)
            .map(|node| &node.name)
    };
    let none = listed(names().filter(|name| reported(name).is_none()));
    let stale = listed(names().filter(|name| {
        reported(name).is_some_and(|time| {
            snapshot.now - time > crate::agent::HEARTBEAT + crate::agent::HEARTBEAT
        })
    }));
    let look = "kubectl -n glovebox get pods -o wide -l app.kubernetes.io/component=agent";
    let none = (!none.is_empty()).then(|| {
        warn(
            format!("no agent reports for {none}, so GPUs there are not checked between leases"),
            format!("{INSTALL} --set agent.enabled=true"),
        )
    });
    Ok(none
        .into_iter()
        .chain((!stale.is_empty()).then(|| {
            fail(
                format!(
                    "the agent has gone silent on {stale}, so the next hand-over there ends in quarantine"
                ),
                look,
            )
        }))
        .collect())
}

fn quarantine(snapshot: &Snapshot) -> Checked {
    let judge = |node: &GpuNode| {
        let name = node.name_any();
        let cause = match &node.spec.quarantine {
            Some(quarantine) => format!(
                "{name} is quarantined, and takes no new sandbox: {}",
                printable(&quarantine.reason)
            ),
            None if node.spec.quarantined_cards.is_empty() => return None,
            None => format!("on {name}, {}", wording::quarantined_cards(node)),
        };
        Some(warn(
            cause,
            format!(
                "glovebox node restore {name}  # once that is mended; or `glovebox node recycle {name}`"
            ),
        ))
    };
    Ok(snapshot
        .typed("gpunodes")?
        .iter()
        .filter_map(judge)
        .collect())
}

fn storage(snapshot: &Snapshot) -> Checked {
    let classes = snapshot.all("storageclasses")?;
    let is_default = |class: &&Value| {
        text(
            class,
            "/metadata/annotations/storageclass.kubernetes.io~1is-default-class",
        ) == "true"
    };
    let judge = |pool: &SandboxPool| {
        let wanted = &pool.spec.storage.class_name;
        let name = pool.name_any();
        let fix = format!("{INSTALL} --set pool.spec.storage.className=CLASS");
        match classes.iter().find(|class| {
            text(class, "/metadata/name") == wanted || wanted.is_empty() && is_default(class)
        }) {
            None if wanted.is_empty() => Some(warn(
                format!("there is no default storage class, so pool {name} has no workspaces"),
                fix,
            )),
            None => Some(fail(
                format!("pool {name} names the storage class {wanted}, which does not exist"),
                fix,
            )),
            Some(class) if text(class, "/volumeBindingMode") != "WaitForFirstConsumer" => {
                Some(warn(
                    format!(
                        "the storage class {} binds at once, which fails guests if its volumes are tied to a node or zone",
                        text(class, "/metadata/name")
                    ),
                    format!(
                        "if they are, make a copy with volumeBindingMode: WaitForFirstConsumer, then\n{fix}"
                    ),
                ))
            }
            Some(_) => None,
        }
    };
    Ok(snapshot.pools()?.iter().filter_map(judge).collect())
}
