//! The tables of `node list` and `node show`.

use kube::ResourceExt;

use super::clock;
use super::output::{header, table};
use crate::api::{GpuNode, ReportedDevice, Time};
use crate::client::Connection;
use crate::client::nodes::NodeClient;
use crate::model::NodeState;
use crate::model::wording::{self, describe_gpus};
use crate::text::listed;

pub fn phase(state: &NodeState) -> String {
    state
        .phase()
        .map_or("New".into(), |phase| format!("{phase:?}"))
}

pub fn nodes(connection: &Connection, nodes: &[GpuNode]) -> String {
    let rows = nodes.iter().map(|node| node_row(connection, node));
    table(
        [header(&[
            "NAME", "POOL", "PHASE", "GPUS", "REPORTED", "NOTE",
        ])]
        .into_iter()
        .chain(rows),
    )
}

fn node_row(connection: &Connection, node: &GpuNode) -> Vec<String> {
    let name = node.name_any();
    let state = node.status.as_ref().map_or(NodeState::New, NodeState::read);
    let pool = NodeClient {
        connection,
        name: &name,
    }
    .pool();
    let listed_as = pool.and_then(|pool| pool.nodes().iter().find(|listed| listed.name == name));
    let gpus = listed_as
        .iter()
        .flat_map(|node| &node.gpus)
        .map(|gpus| describe_gpus(gpus.total, &gpus.model));
    let trouble = listed_as
        .and_then(|node| node.unavailable.clone())
        .filter(|_| matches!(state, NodeState::Ready { .. }));
    let maintenance = listed_as.and_then(|node| node.maintenance.first());
    let notes = [
        trouble
            .clone()
            .unwrap_or_else(|| wording::node(&state, clock::at)),
        wording::quarantined_cards(node),
        maintenance.map_or(String::new(), |next| {
            format!("maintenance {}", wording::maintenance(next, clock::at))
        }),
    ];
    let notes: Vec<_> = notes.into_iter().filter(|note| !note.is_empty()).collect();
    let reported_at = node.report().and_then(|report| report.reported_at);
    vec![
        name.clone(),
        pool.map_or("-".into(), ResourceExt::name_any),
        if trouble.is_some() {
            "Unavailable".into()
        } else if matches!(state, NodeState::Ready { .. })
            && maintenance.is_some_and(|next| next.includes(Time::now()))
        {
            "Maintenance".into()
        } else {
            phase(&state)
        },
        listed(gpus),
        reported_at.map_or("never".into(), |time| {
            format!("{} ago", (Time::now() - time).rounded())
        }),
        notes.join("; "),
    ]
}

pub fn devices(connection: &Connection, node: &GpuNode) -> String {
    let summary = nodes(connection, std::slice::from_ref(node));
    let devices = node.report().map_or(&[][..], |report| &report.devices);
    if devices.is_empty() {
        return summary;
    }
    let columns = header(&[
        "ADDRESS", "MODEL", "DRIVER", "GROUP", "NUMA", "LINK", "ERRORS",
    ]);
    format!(
        "{summary}\n\n{}",
        table([columns].into_iter().chain(devices.iter().map(device_row)))
    )
}

fn device_row(device: &ReportedDevice) -> Vec<String> {
    let or_dash = |text: &str| if text.is_empty() { "-" } else { text }.to_owned();
    let link = match device.link_width {
        _ if !device.responds => "no answer".into(),
        0 => "-".into(),
        lanes => format!(
            "x{lanes} of x{}, up to {}",
            device.max_link_width, device.max_link_speed
        ),
    };
    vec![
        device.address.clone(),
        device.name.clone(),
        or_dash(&device.driver),
        or_dash(&device.iommu_group),
        device
            .numa_node
            .map_or("-".into(), |number| number.to_string()),
        link,
        format!(
            "{} corrected, {} not",
            device.correctable_errors, device.uncorrectable_errors
        ),
    ]
}
