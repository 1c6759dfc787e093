//! The pools' nodes. Everybody sees what the pools say of them, and administrators look after them.

use axum::extract::Form;
use kube::ResourceExt;
use serde::Deserialize;
use serde_json::{Value, json};

use super::clock;
use super::reply::Outcome;
use super::visit::{Page, Visit};
use crate::api::{GpuNode, PoolNode, Span, Time};
use crate::client::maintenance::Wanted;
use crate::client::nodes::NodeClient;
use crate::error::{Context, Error};
use crate::model::NodeState;
use crate::model::wording::{self, describe_gpus};
use crate::text::{count, listed};

pub async fn page(visit: Visit) -> Page {
    let objects = visit.view.objects();
    let connection = visit.for_looking();
    let in_pools = || connection.pools.iter().flat_map(|pool| pool.nodes());
    let mut names = Vec::from_iter(
        in_pools()
            .map(|node| node.name.clone())
            .chain(objects.nodes.values().map(ResourceExt::name_any)),
    );
    names.sort_by_key(|name| (name.len(), name.clone()));
    names.dedup();
    let rows = names.iter().map(|name| {
        let mut row = describe(
            in_pools().find(|node| node.name == *name),
            objects.nodes.get(name),
        );
        let leases = NodeClient {
            connection: &connection,
            name,
        }
        .leases();
        row["leases"] = json!(leases.map(|drain| format!(
            "{}, until {}",
            count(drain.leases, "lease"),
            clock::at(drain.until)
        )));
        row["name"] = json!(name);
        row
    });
    visit.page("nodes", json!({"nodes": Vec::from_iter(rows)}))
}

fn describe(listed_as: Option<&PoolNode>, record: Option<&GpuNode>) -> Value {
    let state = record
        .and_then(|record| record.status.as_ref())
        .map(NodeState::read);
    let unavailable = listed_as.and_then(|node| node.unavailable.clone());
    let quarantine = listed_as.and_then(|node| node.quarantine_reason.clone());
    let is_in_maintenance =
        listed_as.is_some_and(|node| node.maintenance_at(Time::now()).is_some());
    let told = state
        .as_ref()
        .map(|state| wording::node(state, clock::at))
        .unwrap_or_default();
    let (word, tone, reason) = match (
        state.as_ref().and_then(NodeState::phase),
        quarantine,
        unavailable,
    ) {
        (_, Some(reason), _) => ("Quarantined".into(), "bad", reason),
        (Some(phase), ..) if !matches!(state, Some(NodeState::Ready { .. })) => {
            (format!("{phase:?}"), "waiting", told)
        }
        (.., Some(why)) => ("Unavailable".into(), "bad", why),
        _ if is_in_maintenance => ("Maintenance".into(), "waiting", told),
        _ => ("Ready".into(), "good", told),
    };
    let maintenance = listed_as.into_iter().flat_map(|node| &node.maintenance);
    json!({
        "badge": {"word": word, "tone": tone},
        "reason": reason,
        "cards": record.map(wording::quarantined_cards),
        "gpus": listed(listed_as.into_iter().flat_map(|node| &node.gpus).map(|gpus| describe_gpus(gpus.total, &gpus.model))),
        "maintenance": Vec::from_iter(maintenance.map(|entry| json!({"words": wording::maintenance(entry, clock::at), "from": entry.from}))),
        "may_restore": record.is_some_and(|record| record.spec.quarantine.is_some() || !record.spec.quarantined_cards.is_empty() || record.spec.recycle_requested_at.is_some()),
    })
}

#[derive(Deserialize)]
pub struct Order {
    #[serde(default)]
    reason: String,
    #[serde(default)]
    at: String,
    #[serde(default)]
    length: String,
}

pub async fn quarantine(visit: Visit, Form(order): Form<Order>) -> Outcome {
    let node = NodeClient {
        connection: &visit.for_changing(),
        name: &visit.name,
    };
    node.quarantine(order.reason.trim()).await?;
    Ok(visit.done(
        "/nodes",
        format!("{} is quarantined. Its running leases go on.", node.name),
    ))
}

pub async fn restore(visit: Visit) -> Outcome {
    let node = NodeClient {
        connection: &visit.for_changing(),
        name: &visit.name,
    };
    node.restore().await?;
    Ok(visit.done("/nodes", format!("{} is being restored.", node.name)))
}

pub async fn maintain(visit: Visit, Form(order): Form<Order>) -> Outcome {
    let node = NodeClient {
        connection: &visit.for_changing(),
        name: &visit.name,
    };
    let length: Span = order.length.parse().context("the length cannot be read")?;
    if !(Span(1)..=Span::days(366)).contains(&length) {
        return Err(Error::new(format!("maintenance cannot last {length}"))
            .hint("give a length from 1s to 366d")
            .into());
    }
    let wanted = Wanted {
        from: clock::start_from_a_field(&order.at)?,
        length,
        reason: order.reason.trim(),
        force: false,
    };
    let planned = node.plan_maintenance(wanted).await?;
    node.book_maintenance(&planned.maintenance).await?;
    Ok(visit.done(
        "/nodes",
        format!(
            "{} is booked {}.",
            node.name,
            wording::maintenance(&planned.maintenance, clock::at)
        ),
    ))
}

#[derive(Deserialize)]
pub struct Cancellation {
    from: Time,
}

pub async fn cancel_maintenance(
    visit: Visit,
    Form(Cancellation { from }): Form<Cancellation>,
) -> Outcome {
    let node = NodeClient {
        connection: &visit.for_changing(),
        name: &visit.name,
    };
    let mut chosen = node.maintenance_to_cancel(Some(from)).await?;
    chosen.retain(|maintenance| maintenance.from == from);
    node.cancel_maintenance(&chosen).await?;
    Ok(visit.done(
        "/nodes",
        format!("That maintenance of {} is called off.", node.name),
    ))
}
