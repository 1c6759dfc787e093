//! Looking up the names in nodes and requests, so that the search deals only in numbers.

use super::{
    Demand, Entry, GpuGroup, GroupId, Hours, Id, Limit, Node, Plan, PlannedNode, Quota, Request,
    Timeline, Whose, WorkspaceState,
};
use crate::api::Share;

impl Plan {
    /// Makes a request known, with no place yet.
    pub fn add(&mut self, request: &Request) -> Id {
        let demand = Demand {
            uncounted_gpus: 0,
            choice: self.choice(request),
            user: request
                .user
                .as_ref()
                .map(|user| self.limit(Whose::User, &request.pool, user)),
            team: request
                .team
                .as_ref()
                .map(|team| self.limit(Whose::Team, &request.pool, team)),
            workspace: request.workspace.as_ref().map(|name| self.workspace(name)),
            gpus: request.gpus,
            share: request.share,
            cpus: request.cpus,
            memory: request.memory,
            not_before: request.not_before,
            hours: request.hours.as_ref().map(|hours| self.hours(hours)),
            length: request.length.max(1),
        };
        self.entries.push(Entry {
            demand,
            slot: None,
            holds: false,
            is_fixed: false,
            is_urgent: false,
        });
        Id(self.entries.len() - 1)
    }

    /// The GPU group that a stored booking names. One that has gone is made anew, empty and closed.
    pub fn group(&mut self, node: &str, resource: &str) -> GroupId {
        let node = match self.node_names.get(node) {
            Some(&known) => known,
            None => self.add_node(Node {
                name: node.into(),
                ..Node::default()
            }),
        };
        let known = self.nodes[node]
            .groups
            .iter()
            .find(|group| self.groups[group.0].resource == resource);
        known
            .copied()
            .unwrap_or_else(|| self.add_group(node, resource, 0))
    }

    /// A GPU group's node and resource name.
    pub fn names(&self, group: GroupId) -> (&str, &str) {
        let group = &self.groups[group.0];
        (&self.nodes[group.node].node.name, &group.resource)
    }

    pub(super) fn add_node(&mut self, node: Node) -> usize {
        let index = self.nodes.len();
        let ours = node.allocatable.minus(node.foreign);
        let gpus = node.gpus.clone();
        self.node_names.insert(node.name.clone(), index);
        self.nodes.push(PlannedNode {
            node,
            groups: Vec::new(),
            gpus: gpus.iter().map(|(_, count)| count).sum(),
            free: Timeline::new(ours.amounts()),
            unheld: ours,
            entries: Vec::new(),
        });
        self.add_group(index, "", 0);
        for (resource, count) in gpus {
            self.add_group(index, &resource, count);
        }
        index
    }

    fn add_group(&mut self, node: usize, resource: &str, capacity: i64) -> GroupId {
        let id = GroupId(self.groups.len());
        let free = Timeline::new([capacity]);
        self.groups.push(GpuGroup {
            node,
            resource: resource.into(),
            capacity,
            free,
            unheld: capacity,
        });
        self.nodes[node].groups.push(id);
        id
    }

    fn choice(&mut self, request: &Request) -> usize {
        let resources = if request.gpus == 0 {
            vec![String::new()]
        } else {
            request.resources.clone()
        };
        *self
            .choice_names
            .entry((request.pool.clone(), resources, request.nodes.clone()))
            .or_insert_with_key(|(pool, resources, nodes)| {
                let suits = |group: &GpuGroup| {
                    let node = &self.nodes[group.node].node;
                    node.open
                        && node.pool == *pool
                        && resources.contains(&group.resource)
                        && nodes
                            .as_ref()
                            .is_none_or(|nodes| nodes.contains(&node.name))
                };
                let groups = self
                    .groups
                    .iter()
                    .enumerate()
                    .filter(|(_, group)| suits(group));
                self.choices
                    .push(groups.map(|(index, _)| GroupId(index)).collect());
                self.choices.len() - 1
            })
    }

    fn workspace(&mut self, name: &str) -> usize {
        *self.workspace_names.entry(name.into()).or_insert_with(|| {
            self.workspaces.push(WorkspaceState {
                free: Timeline::new([1]),
                holders: 0,
            });
            self.workspaces.len() - 1
        })
    }

    fn limit(&mut self, whose: Whose, pool: &str, quota: &Quota) -> Limit {
        let account = *self
            .account_names
            .entry((whose, pool.into(), quota.name.clone()))
            .or_insert_with(|| {
                self.accounts.push(Timeline::new([0, 0]));
                self.accounts.len() - 1
            });
        Limit {
            account,
            share: Share::whole(quota.gpus),
            sandboxes: quota.sandboxes,
        }
    }

    fn hours(&mut self, hours: &Hours) -> usize {
        let known = self.hours.iter().position(|known| known == hours);
        known.unwrap_or_else(|| {
            self.hours.push(hours.clone());
            self.hours.len() - 1
        })
    }
}
