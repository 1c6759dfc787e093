//! What an administrator asks of a node. Each request is a change of its GPUNode, which the controller carries out.

use std::time::Duration;

use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{Connection, Event, Failure};
use crate::api::{Drain, GpuNode, NodeMode, Recycle, SandboxPool, Time, Workspace};
use crate::error::{Error, Result};
use crate::gpu::operator::WORKLOAD_LABEL;
use crate::gpu::{conversion, node_view};
use crate::k8s::deadline::with_timeout;
use crate::k8s::failure::unless_404;
use crate::model::NodeState;
use crate::text::listed;

const ANSWER_PATIENCE: Duration = Duration::from_secs(20);

/// What becomes of the workspaces on a node that is to leave or be wiped.
#[derive(Clone, Copy, PartialEq)]
pub enum LocalWorkspaces {
    Refuse,
    Abandon,
}

/// Work on a node that has been checked, and not yet asked for.
pub struct NodePlan {
    /// The leases that it would first wait for.
    pub drain: Option<Drain>,
    pub work: NodeWork,
}

pub enum NodeWork {
    Convert { to: NodeMode, steps: Vec<String> },
    Recycle(Recycle),
}

/// One node, by its name.
#[derive(Clone, Copy)]
pub struct NodeClient<'a> {
    pub connection: &'a Connection,
    pub name: &'a str,
}

pub async fn list(connection: &Connection) -> Result<Vec<GpuNode>> {
    connection
        .list(
            "cannot list the nodes",
            Api::all(connection.endpoint.client.clone()),
        )
        .await
}

impl<'a> NodeClient<'a> {
    pub(super) fn api(self) -> Api<GpuNode> {
        Api::all(self.connection.endpoint.client.clone())
    }

    pub fn pool(self) -> Option<&'a SandboxPool> {
        self.connection
            .pools
            .iter()
            .find(|pool| pool.nodes().iter().any(|node| node.name == self.name))
    }

    /// `None` if it has no lease.
    pub fn leases(self) -> Option<Drain> {
        let statuses = self.connection.pools.iter().flat_map(|pool| &pool.status);
        let here = statuses
            .flat_map(|status| &status.timeline)
            .filter(|entry| entry.holds && entry.node == self.name);
        let ends: Vec<_> = here.map(|entry| entry.until).collect();
        Some(Drain {
            leases: ends.len() as u32,
            until: *ends.iter().max()?,
        })
    }

    pub async fn get(self) -> Result<GpuNode> {
        let found = with_timeout(
            format!("cannot read the node {}", self.name),
            self.api().get_opt(self.name),
        )
        .await?;
        Ok(found.ok_or_else(|| Failure::NodeInNoPool {
            name: self.name.into(),
        })?)
    }

    async fn check_known(self) -> Result<()> {
        if self.pool().is_some() {
            Ok(())
        } else {
            self.get().await.map(drop)
        }
    }

    pub async fn quarantine(self, reason: &str) -> Result<GpuNode> {
        self.check_known().await?;
        self.change(json!({"quarantine": {"reason": reason}})).await
    }

    pub async fn quarantine_card(self, address: &str, reason: &str) -> Result<GpuNode> {
        let listed_as = self
            .pool()
            .into_iter()
            .flat_map(SandboxPool::nodes)
            .filter(|node| node.name == self.name);
        let cards = listed_as
            .flat_map(|node| &node.gpus)
            .flat_map(|gpus| &gpus.cards);
        let known = Vec::from_iter(cards.map(|card| card.address.as_str()));
        if known.is_empty() {
            let problem = format!(
                "{} has no card that could be left out alone, which takes a pool with DRA",
                self.name
            );
            return Err(Error::new(problem).hint("quarantine the whole node"));
        } else if !known.contains(&address) {
            let problem = format!("{address} is none of the cards that {} serves", self.name);
            return Err(Error::new(problem).hint(format!("give one of {}", listed(known))));
        }
        self.change(json!({"quarantinedCards": {address: reason}}))
            .await
    }

    pub async fn restore(self) -> Result<GpuNode> {
        self.check_known().await?;
        self.change(
            json!({"quarantine": null, "quarantinedCards": null, "recycleRequestedAt": null}),
        )
        .await
    }

    pub async fn plan_conversion(
        self,
        to: NodeMode,
        workspaces: LocalWorkspaces,
    ) -> Result<NodePlan> {
        let Self { connection, name } = self;
        if connection.endpoint.is_local {
            return Err(Failure::NoNodesToConvert.into());
        }
        let view = with_timeout(
            format!("cannot look at {name}"),
            node_view::read(&connection.endpoint.client, name, connection.pools.clone()),
        )
        .await?;
        let view = view.ok_or_else(|| Failure::NoSuchNode { name: name.into() })?;
        conversion::refusal(&view, to).map_or(Ok(()), Err)?;
        let work = NodeWork::Convert {
            to,
            steps: conversion::plan(&view, to),
        };
        if to == NodeMode::Container {
            self.check_workspaces(workspaces).await?;
            return Ok(NodePlan {
                drain: self.leases(),
                work,
            });
        }
        let selects_it = |pool: &SandboxPool| {
            pool.spec.node_selector.iter().all(|(key, value)| {
                view.node.labels().get(key) == Some(value) || key == WORKLOAD_LABEL
            })
        };
        if !connection.pools.iter().any(selects_it) {
            connection.tell(Event::NoPoolSelects { node: name });
        }
        Ok(NodePlan { drain: None, work })
    }

    pub async fn plan_recycling(self, workspaces: LocalWorkspaces) -> Result<NodePlan> {
        self.check_known().await?;
        let job = self
            .pool()
            .map(|pool| &pool.spec.recycle)
            .filter(|job| !job.cron_job.is_empty());
        let job = job.ok_or_else(|| Failure::NoRecycleJob {
            node: self.name.into(),
        })?;
        self.check_workspaces(workspaces).await?;
        Ok(NodePlan {
            drain: self.leases(),
            work: NodeWork::Recycle(job.clone()),
        })
    }

    pub async fn begin(self, plan: &NodePlan) -> Result<GpuNode> {
        match plan.work {
            NodeWork::Convert { to, .. } => self.change(json!({"mode": to})).await,
            NodeWork::Recycle(_) => {
                self.change(json!({"recycleRequestedAt": Time::now()}))
                    .await
            }
        }
    }

    async fn check_workspaces(self, choice: LocalWorkspaces) -> Result<()> {
        let api = Api::all(self.connection.endpoint.client.clone());
        let mut workspaces: Vec<Workspace> = self
            .connection
            .list("cannot list the workspaces", api)
            .await?;
        workspaces.retain(|workspace| workspace.nodes() == [self.name]);
        match choice {
            _ if workspaces.is_empty() => {}
            LocalWorkspaces::Refuse => {
                return Err(Failure::WorkspacesOnNode {
                    node: self.name.into(),
                    workspaces,
                }
                .into());
            }
            LocalWorkspaces::Abandon => self
                .connection
                .tell(Event::AbandoningWorkspaces(&workspaces)),
        }
        Ok(())
    }

    async fn change(self, spec: Value) -> Result<GpuNode> {
        let api = self.api();
        let patch = Patch::Merge(json!({"spec": spec}));
        let write = async {
            if let Some(patched) =
                unless_404(api.patch(self.name, &PatchParams::default(), &patch).await)?
            {
                return Ok(patched);
            }
            let mut spec = spec;
            // In a patch a null removes a field.
            spec.as_object_mut()
                .into_iter()
                .for_each(|fields| fields.retain(|_, value| !value.is_null()));
            let spec = serde_json::from_value(spec).map_err(kube::Error::SerdeError)?;
            api.create(&PostParams::default(), &GpuNode::new(self.name, spec))
                .await
        };
        with_timeout(format!("cannot change the node {}", self.name), write).await
    }

    /// Tells of the controller's progress with `asked`, until the node is at rest or blocked.
    pub async fn until_at_rest(self, asked: &GpuNode) -> Result<NodeState> {
        let Self { connection, name } = self;
        let _meter = connection.observer.meter();
        let mut deadline = Some(Instant::now() + ANSWER_PATIENCE);
        let mut told = NodeState::New;
        loop {
            let status = match self.get().await {
                Ok(node) => node
                    .status
                    .filter(|status| status.observed_generation >= asked.metadata.generation),
                Err(error) if error.find::<Failure>().is_some() => return Err(error),
                // A lost connection is ridden out, as the work goes on without us.
                Err(_) => None,
            };
            match status.as_ref().map(NodeState::read) {
                Some(NodeState::Blocked { why }) => {
                    return Err(Failure::NodeBlocked {
                        name: name.into(),
                        why,
                    }
                    .into());
                }
                Some(state) if state.is_at_rest() => return Ok(state),
                Some(state) if state != told => {
                    connection.tell(Event::NodeChanged {
                        name,
                        state: &state,
                    });
                    told = state;
                }
                None if deadline
                    .take_if(|deadline| Instant::now() > *deadline)
                    .is_some() =>
                {
                    connection.tell(Event::NodeUnanswered { name })
                }
                _ => {}
            }
            sleep(Duration::from_millis(300)).await;
        }
    }
}
