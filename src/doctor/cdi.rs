//! CDI, whose importer must run wherever a root disk's volume is.

use k8s_openapi::api::core::v1::{Node, Taint, Toleration};
use kube::ResourceExt;
use serde::Deserialize;
use serde_json::{Value, json};

use super::snapshot::{Snapshot, items, text};
use super::taints::kept_off;
use super::{Check, Checked, Problem, fail, warn};
use crate::text::listed;

pub const CHECKS: &[Check] = &[("cdi", cdi)];
const HONOR_GATE: &str = "HonorWaitForFirstConsumer";

fn cdi(snapshot: &Snapshot) -> Checked {
    if !snapshot
        .pools_in("kubevirt")?
        .iter()
        .any(|pool| pool.spec.storage.persistent_root)
    {
        return Ok(Vec::new());
    }
    let Some(cdi) = snapshot.oldest("cdis")? else {
        let pools = snapshot.pools_in("kubevirt")?;
        let has_volumes = pools
            .iter()
            .flat_map(|pool| &pool.status)
            .any(|status| status.persistent_root);
        let lack = warn(
            "there is no CDI and no volume for root disks, so they have only their image's size, and do not survive a poweroff",
            "give the cluster a default storage class, as docs/install.md says",
        );
        return Ok(if has_volumes { Vec::new() } else { vec![lack] });
    };
    let nodes = snapshot.passthrough_nodes()?;
    let undeployed = (text(cdi, "/status/phase") != "Deployed").then(|| {
        fail(
            "CDI is not deployed yet",
            "kubectl get pods -A -l cdi.kubevirt.io",
        )
    });
    let problems = [
        undeployed,
        tolerations(cdi, &nodes),
        node_selector(cdi, &nodes),
        first_consumer(cdi),
    ];
    Ok(problems.into_iter().flatten().collect())
}

/// How to set these fields of its spec, in the place that owns them.
fn fix(cdi: &Value, fields: Value) -> String {
    let patch = json!({"spec": fields});
    match text(cdi, "/metadata/name") {
        "cdi-kubevirt-hyperconverged" => format!(
            "set {patch} through the annotation containerizeddataimporter.kubevirt.io/jsonpatch of the HyperConverged, which undoes direct edits"
        ),
        name => format!("kubectl patch cdi {name} --type merge -p '{patch}'"),
    }
}

fn tolerations(cdi: &Value, nodes: &[Node]) -> Option<Problem> {
    let has =
        Vec::<Toleration>::deserialize(&cdi["spec"]["workload"]["tolerations"]).unwrap_or_default();
    let mend = |tolerations| fix(cdi, json!({"workload": {"tolerations": tolerations}}));
    if let Some(found) = kept_off(nodes, &has) {
        let cause = format!(
            "CDI's importer does not tolerate the taint {} of {}, so no root disk can be filled on a volume there",
            found.taint, found.node
        );
        return Some(fail(cause, mend(found.tolerations)));
    }
    let mut added = Node::default();
    let taint = Taint {
        key: "nvidia.com/gpu".into(),
        effect: "NoSchedule".into(),
        ..Taint::default()
    };
    added.spec.get_or_insert_default().taints = Some(vec![taint]);
    let found = kept_off(&[added], &has)?;
    Some(warn(
        "CDI's importer will be kept off a node once `glovebox node add` has tainted it",
        mend(found.tolerations),
    ))
}

fn node_selector(cdi: &Value, nodes: &[Node]) -> Option<Problem> {
    let selector = cdi["spec"]["workload"]["nodeSelector"].as_object()?;
    let is_selected = |node: &Node| {
        selector
            .iter()
            .all(|(key, value)| node.labels().get(key).is_some_and(|has| value == has))
    };
    let left_out = listed(
        nodes
            .iter()
            .filter(|node| !is_selected(node))
            .map(ResourceExt::name_any),
    );
    (!left_out.is_empty()).then(|| {
        warn(
            format!("CDI's spec.workload.nodeSelector keeps its importer off {left_out}"),
            "if volumes are tied to a node, widen that selector or label those nodes",
        )
    })
}

fn first_consumer(cdi: &Value) -> Option<Problem> {
    let gates = items(cdi, "/spec/config/featureGates");
    (!gates.contains(&json!(HONOR_GATE))).then(|| {
        fail(
            format!("CDI's {HONOR_GATE} gate is off, so a root disk may be made on a node that its guest is not booked on"),
            fix(cdi, json!({"config": {"featureGates": ([gates, &[json!(HONOR_GATE)]].concat())}})),
        )
    })
}
