//! Booking a node for maintenance.

use backon::{ConstantBuilder, Retryable};
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::Failure;
use super::nodes::NodeClient;
use super::rehearse::{Shift, promises_moved};
use crate::api::{Maintenance, ObjectKey, Span, Time};
use crate::error::Result;
use crate::k8s::deadline::with_timeout;
use crate::k8s::failure::status_code;

pub struct Wanted<'a> {
    /// `None`: as soon as that disturbs nobody.
    pub from: Option<Time>,
    pub length: Span,
    pub reason: &'a str,
    pub force: bool,
}

/// Maintenance that has been checked against the queue, and not yet booked.
#[derive(serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PlannedMaintenance {
    pub maintenance: Maintenance,
    pub shifts: Vec<Shift>,
    /// The leases that would still run when it begins.
    pub still_running: Vec<Occupant>,
}

#[derive(Debug, serde::Serialize)]
pub struct Occupant {
    #[serde(flatten)]
    pub key: ObjectKey,
    pub owner: String,
    pub until: Time,
}

impl NodeClient<'_> {
    pub async fn plan_maintenance(self, wanted: Wanted<'_>) -> Result<PlannedMaintenance> {
        let Self { connection, name } = self;
        let booked = self.maintenance().await?;
        let before = connection
            .rehearsal(self.pool())
            .await?
            .with_maintenance(name, &booked);
        let from = wanted.from.unwrap_or_else(Time::now);
        let mut maintenance = Maintenance {
            from,
            until: from + wanted.length,
            reason: wanted.reason.into(),
            force: wanted.force,
            by: Some(connection.user().await?),
        };
        if wanted.from.is_none() {
            maintenance = before.first_free(name, &booked, &maintenance);
        }
        let after = before.with_maintenance(name, &[&booked[..], &[maintenance.clone()]].concat());
        let in_the_way = after.in_the_way(name, &maintenance).into_iter();
        let occupants: Vec<_> = in_the_way
            .filter_map(|sandbox| {
                Some(Occupant {
                    key: sandbox.key(),
                    owner: sandbox.spec.owner.clone(),
                    until: sandbox.booking()?.until,
                })
            })
            .collect();
        if !wanted.force && !occupants.is_empty() {
            let free_from = before.first_free(name, &booked, &maintenance).from;
            return Err(Failure::NodeBooked {
                node: name.into(),
                occupants,
                free_from,
            }
            .into());
        }
        Ok(PlannedMaintenance {
            shifts: promises_moved(&before, &after),
            still_running: occupants,
            maintenance,
        })
    }

    pub async fn book_maintenance(self, new: &Maintenance) -> Result<()> {
        self.edit_maintenance(|all| {
            if !all.contains(new) {
                all.push(new.clone());
            }
        })
        .await
    }

    /// All that is under way or to come, or only that which includes `at`.
    pub async fn maintenance_to_cancel(self, at: Option<Time>) -> Result<Vec<Maintenance>> {
        let mut chosen = self.maintenance().await?;
        chosen.retain(|maintenance| at.is_none_or(|at| maintenance.includes(at)));
        if chosen.is_empty() {
            return Err(Failure::NoMaintenance {
                node: self.name.into(),
                at,
            }
            .into());
        }
        Ok(chosen)
    }

    pub async fn cancel_maintenance(self, chosen: &[Maintenance]) -> Result<()> {
        self.edit_maintenance(|all| all.retain(|maintenance| !chosen.contains(maintenance)))
            .await
    }

    async fn maintenance(self) -> Result<Vec<Maintenance>> {
        Ok(to_come(self.get().await?.spec.maintenance))
    }

    /// A list is written whole, so this starts again if somebody else has written first.
    async fn edit_maintenance(self, edit: impl Fn(&mut Vec<Maintenance>)) -> Result<()> {
        let attempt = async || {
            let node = self.get().await?;
            let mut all = to_come(node.spec.maintenance.clone());
            edit(&mut all);
            let patch = Patch::Merge(
                json!({"metadata": {"resourceVersion": node.resource_version()}, "spec": {"maintenance": all}}),
            );
            let failed = format!("cannot change the node {}", self.name);
            with_timeout(
                failed,
                self.api().patch(self.name, &PatchParams::default(), &patch),
            )
            .await
            .map(drop)
        };
        attempt
            .retry(ConstantBuilder::default())
            .when(|error| status_code(error) == Some(409))
            .await
    }
}

fn to_come(mut all: Vec<Maintenance>) -> Vec<Maintenance> {
    all.retain(|maintenance| maintenance.until > Time::now());
    all
}
