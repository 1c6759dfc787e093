//! Reading the pools' history.

use std::collections::BTreeSet;

use kube::Api;
use kube::api::ListParams;

use super::{Connection, Event};
use crate::api::{DAY_LABEL, Span, Time, UsageRecord};
use crate::error::{Error, Result};
use crate::k8s::deadline::with_timeout;
use crate::k8s::failure::{status_code, unless_404};
use crate::model::{Sandbox, UsageRow};
use crate::policy::usage::{self, CapacityHistory, History, day_number, day_of};

/// A part can have 256 KiB.
const PAGE: u32 = 100;

/// All that has ended from `since` on, and all that runs.
pub async fn history(connection: &Connection, since: Time) -> Result<History> {
    // These first: one that ends in between is then in both lists, and never in neither.
    let unrecorded = unrecorded(connection).await?;
    let Recorded {
        mut rows,
        capacities,
    } = recorded(connection, since).await?;
    rows.extend(unrecorded);
    Ok(History::new(rows, capacities))
}

pub(super) struct Recorded {
    pub rows: Vec<UsageRow>,
    pub capacities: CapacityHistory,
}

/// What the UsageRecords have, from the day of `since` on.
pub(super) async fn recorded(connection: &Connection, since: Time) -> Result<Recorded> {
    let mut rows = Vec::new();
    let mut capacities = CapacityHistory::default();
    let mut unreadable = 0;
    let api = Api::<UsageRecord>::all(connection.endpoint.client.clone());
    let day_before = day_number(day_of((since - Span::days(1)).max(Time(0))));
    let mut params = ListParams::default()
        .labels(&format!("{DAY_LABEL}>{day_before}"))
        .limit(PAGE);
    loop {
        let page = async { unless_404(api.list(&params).await) };
        let page = with_timeout("cannot list the UsageRecords", page).await?;
        let page = page.ok_or_else(|| {
            Error::new(format!(
                "{} keeps no usage history",
                connection.endpoint.description
            ))
            .hint("an administrator must upgrade glovebox there")
        })?;
        for UsageRecord { spec, .. } in page.items {
            for row in UsageRow::parse_all(&spec.rows) {
                match row {
                    Ok(row) => rows.push(row),
                    Err(_) => unreadable += 1,
                }
            }
            for capacity in spec.capacity {
                capacities.add(&spec.pool, capacity);
            }
        }
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            break;
        }
    }
    if unreadable > 0 {
        connection.tell(Event::UsageRowsUnreadable(unreadable));
    }
    Ok(Recorded { rows, capacities })
}

/// Of every namespace that a pool serves, as far as the user may look.
async fn unrecorded(connection: &Connection) -> Result<Vec<UsageRow>> {
    let pools = &connection.pools;
    let namespaces: BTreeSet<_> = pools
        .iter()
        .flat_map(|pool| &pool.spec.namespaces)
        .collect();
    let mut rows = Vec::new();
    let mut closed = Vec::new();
    for namespace in namespaces {
        let api = Api::namespaced(connection.endpoint.client.clone(), namespace);
        match connection
            .list(format!("cannot list the sandboxes in {namespace}"), api)
            .await
        {
            Ok(sandboxes) => rows.extend(
                sandboxes
                    .iter()
                    .filter(|sandbox: &&Sandbox| !sandbox.status().is_usage_recorded)
                    .filter_map(|sandbox| usage::row(sandbox, pools, Time::now())),
            ),
            Err(error) if status_code(&error) == Some(403) => closed.push(namespace.as_str()),
            Err(error) => return Err(error),
        }
    }
    if !closed.is_empty() {
        connection.tell(Event::RunningLeasesUnseen(&closed));
    }
    Ok(rows)
}
