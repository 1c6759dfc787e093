//! Whether the pools' namespaces admit guests' pods.

use super::snapshot::{Snapshot, text};
use super::{Checked, fail};

/// The namespaces of the pools of `mode` whose Pod Security level is one of `too_strict`.
pub fn namespaces_above(
    snapshot: &Snapshot,
    mode: &str,
    too_strict: &[&str],
    wanted: &str,
) -> Checked {
    let served: Vec<_> = snapshot
        .pools_in(mode)?
        .into_iter()
        .flat_map(|pool| pool.spec.namespaces)
        .collect();
    let judge = |namespace| {
        let name = text(namespace, "/metadata/name");
        let level = text(
            namespace,
            "/metadata/labels/pod-security.kubernetes.io~1enforce",
        );
        let fix = format!(
            "kubectl label namespace {name} --overwrite pod-security.kubernetes.io/enforce={wanted}"
        );
        (served.iter().any(|served| served == name) && too_strict.contains(&level)).then(|| {
            fail(
                format!("the namespace {name} is {level}, which refuses guests' pods"),
                fix,
            )
        })
    };
    Ok(snapshot
        .all("namespaces")?
        .iter()
        .filter_map(judge)
        .collect())
}
