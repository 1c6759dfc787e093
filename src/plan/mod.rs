//! Who holds what, when. No client and no clock: time is an argument.
//!
//! Every lease has a known end, so the future is known. A [`Plan`] keeps a timeline of what is free for
//! each node's GPUs, each node's CPUs and memory, and each user's limits. What must stay true:
//!
//! - No booking is placed where it does not fit beside all the others.
//! - A booking moves later only in [`Plan::repair`], when it no longer fits where it was promised.
//! - Every prefix of the [`Move`]s of a rebooking or an extension leaves a plan that fits.

mod extend;
mod rebook;
mod repair;
mod search;
mod size;
#[cfg(test)]
mod tests;
mod timeline;

use std::collections::BTreeMap;

pub use extend::Obstacle;
pub use repair::Promise;
pub use size::{GuestSize, Resources, RuntimeCost, Want};
use timeline::{Timeline, covers};

pub type Seconds = i64;

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub name: String,
    pub pool: String,
    /// Whether it takes new bookings.
    pub open: bool,
    pub allocatable: Resources,
    /// What is taken by others, with no known end.
    pub foreign: Resources,
    /// By resource name: the GPUs that glovebox may hand out.
    pub gpus: Vec<(String, i64)>,
    pub overhead: RuntimeCost,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub pool: String,
    pub user: Option<User>,
    pub gpus: i64,
    /// The resource names that would do.
    pub resources: Vec<String>,
    /// The nodes that would do. `None`: any.
    pub nodes: Option<Vec<String>>,
    /// Something that one booking at a time can have.
    pub workspace: Option<String>,
    pub cpus: Want,
    pub memory: Want,
    pub not_before: Seconds,
    pub length: Seconds,
}

/// Someone with limits in a pool.
#[derive(Clone, Debug)]
pub struct User {
    pub name: String,
    pub gpus: i64,
    pub sandboxes: i64,
}

/// A request that has been added to a plan. Earlier ones win ties.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id(usize);

/// One node's GPUs of one model. Each node also has a GPU group of none, for requests without GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupId(usize);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Slot {
    pub group: GroupId,
    pub guest: GuestSize,
    pub from: Seconds,
    pub until: Seconds,
}

/// A booking's new place; `None` when it has lost its place and fits nowhere.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Move {
    pub id: Id,
    pub to: Option<Slot>,
}

#[derive(Clone, Debug)]
pub struct Plan {
    now: Seconds,
    nodes: Vec<PlannedNode>,
    node_names: BTreeMap<String, usize>,
    groups: Vec<GpuGroup>,
    users: Vec<UserState>,
    user_names: BTreeMap<(String, String), usize>,
    /// The open GPU groups that suit a pool and a set of resource names, shared between requests.
    choices: Vec<Vec<GroupId>>,
    choice_names: BTreeMap<Choice, usize>,
    workspaces: Vec<WorkspaceState>,
    workspace_names: BTreeMap<String, usize>,
    entries: Vec<Entry>,
    /// Counts each time that capacity comes back, so that rebooking looks only where something changed.
    epoch: u64,
}

#[derive(Clone, Debug)]
struct PlannedNode {
    node: Node,
    groups: Vec<GroupId>,
    gpus: i64,
    free: Timeline<2>,
    /// What no holder has, whenever they were due to leave.
    unheld: Resources,
}

#[derive(Clone, Debug)]
struct GpuGroup {
    node: usize,
    resource: String,
    capacity: i64,
    free: Timeline<1>,
    unheld: i64,
    freed_at: u64,
}

#[derive(Clone, Debug)]
struct UserState {
    /// GPUs and sandboxes.
    free: Timeline<2>,
    freed_at: u64,
}

/// A pool, resource names and nodes.
type Choice = (String, Vec<String>, Option<Vec<String>>);

#[derive(Clone, Debug)]
struct WorkspaceState {
    free: Timeline<1>,
    /// Counted whenever they were due to leave: two guests on one disk would corrupt it.
    holders: i64,
    freed_at: u64,
}

#[derive(Clone, Debug)]
struct Entry {
    demand: Demand,
    slot: Option<Slot>,
    holds: bool,
    /// It keeps its place without holding anything yet, and no move may be asked of it.
    is_fixed: bool,
    /// The epoch at which it could start no earlier.
    settled_at: u64,
}

/// A request with its names looked up.
#[derive(Clone, Copy, Debug)]
struct Demand {
    choice: usize,
    user: Option<usize>,
    workspace: Option<usize>,
    gpus: i64,
    cpus: Want,
    memory: Want,
    not_before: Seconds,
    length: Seconds,
}

impl Plan {
    pub fn new(now: Seconds, nodes: impl IntoIterator<Item = Node>) -> Self {
        let mut plan = Self {
            now,
            nodes: Vec::new(),
            node_names: BTreeMap::new(),
            groups: Vec::new(),
            users: Vec::new(),
            user_names: BTreeMap::new(),
            choices: Vec::new(),
            choice_names: BTreeMap::new(),
            workspaces: Vec::new(),
            workspace_names: BTreeMap::new(),
            entries: Vec::new(),
            epoch: 1,
        };
        for node in nodes {
            plan.add_node(node);
        }
        plan
    }

    pub fn advance(&mut self, now: Seconds) {
        self.now = now;
    }

    /// Makes a request known, with no place yet.
    pub fn add(&mut self, request: &Request) -> Id {
        let demand = Demand {
            choice: self.choice(request),
            user: request
                .user
                .as_ref()
                .map(|user| self.user(&request.pool, user)),
            workspace: request.workspace.as_ref().map(|name| self.workspace(name)),
            gpus: request.gpus,
            cpus: request.cpus,
            memory: request.memory,
            not_before: request.not_before,
            length: request.length.max(1),
        };
        self.entries.push(Entry {
            demand,
            slot: None,
            holds: false,
            is_fixed: false,
            settled_at: 0,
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

    pub fn slot(&self, id: Id) -> Option<Slot> {
        self.entries[id.0].slot
    }

    /// Records that `id` has `slot`, whether or not it fits: a holder is never moved.
    pub fn hold(&mut self, id: Id, slot: Slot) {
        self.place(id, slot);
        self.set_holds(id, true);
    }

    /// Keeps `slot` for `id`, whether or not it fits, and never moves it.
    pub fn reserve(&mut self, id: Id, slot: Slot) {
        self.place(id, slot);
        self.entries[id.0].is_fixed = true;
    }

    /// Keeps `id` in the place that it has, whatever frees up.
    pub fn pin(&mut self, id: Id) {
        self.entries[id.0].is_fixed = true;
    }

    /// Books `id` at the earliest time where it moves nobody, on the tightest node.
    pub fn book(&mut self, id: Id) -> Option<Slot> {
        let slot = self.earliest(id)?;
        self.place(id, slot);
        self.entries[id.0].settled_at = self.epoch;
        Some(slot)
    }

    /// Turns a booking that is due into a holder, unless a holder who has overstayed is in its way.
    pub fn start(&mut self, id: Id) -> bool {
        let Entry {
            demand,
            slot: Some(slot),
            holds: false,
            ..
        } = self.entries[id.0]
        else {
            return false;
        };
        let starts = slot.from <= self.now && self.is_vacant(&demand, &slot);
        if starts {
            self.set_holds(id, true);
        }
        starts
    }

    /// Whether no holder is in the way of `slot` at this moment.
    fn is_vacant(&self, demand: &Demand, slot: &Slot) -> bool {
        self.groups[slot.group.0].unheld >= demand.gpus
            && demand
                .workspace
                .is_none_or(|workspace| self.workspaces[workspace].holders == 0)
            && covers(
                self.node_of(slot.group).unheld.amounts(),
                self.cost(demand, slot).amounts(),
            )
    }

    /// Gives back all that `id` holds or has booked.
    pub fn release(&mut self, id: Id) {
        self.set_holds(id, false);
        if let Some(slot) = self.lift(id) {
            self.note_freed(id, slot);
        }
    }

    fn set_holds(&mut self, id: Id, holds: bool) {
        let Entry {
            demand,
            slot: Some(slot),
            holds: held,
            ..
        } = self.entries[id.0]
        else {
            return;
        };
        let change = i64::from(held) - i64::from(holds);
        let cost = self.cost(&demand, &slot);
        let group = &mut self.groups[slot.group.0];
        group.unheld += change * demand.gpus;
        let node = &mut self.nodes[group.node];
        node.unheld = node.unheld.plus(cost.times(change));
        demand
            .workspace
            .into_iter()
            .for_each(|workspace| self.workspaces[workspace].holders -= change);
        self.entries[id.0].holds = holds;
    }

    fn place(&mut self, id: Id, slot: Slot) {
        self.account(id, slot, -1);
        self.entries[id.0].slot = Some(slot);
    }

    /// Takes a booking off the timelines.
    fn lift(&mut self, id: Id) -> Option<Slot> {
        let slot = self.entries[id.0].slot.take()?;
        self.account(id, slot, 1);
        Some(slot)
    }

    fn account(&mut self, id: Id, slot: Slot, sign: i64) {
        let demand = self.entries[id.0].demand;
        let cost = self.cost(&demand, &slot);
        let group = &mut self.groups[slot.group.0];
        group.free.add(slot.from, slot.until, [sign * demand.gpus]);
        self.nodes[group.node]
            .free
            .add(slot.from, slot.until, cost.times(sign).amounts());
        if let Some(user) = demand.user {
            self.users[user]
                .free
                .add(slot.from, slot.until, [sign * demand.gpus, sign]);
        }
        if let Some(workspace) = demand.workspace {
            self.workspaces[workspace]
                .free
                .add(slot.from, slot.until, [sign]);
        }
    }

    fn note_freed(&mut self, id: Id, slot: Slot) {
        self.epoch += 1;
        // CPUs and memory are shared by all of a node's GPU groups.
        for group in &self.nodes[self.groups[slot.group.0].node].groups {
            self.groups[group.0].freed_at = self.epoch;
        }
        if let Some(user) = self.entries[id.0].demand.user {
            self.users[user].freed_at = self.epoch;
        }
        if let Some(workspace) = self.entries[id.0].demand.workspace {
            self.workspaces[workspace].freed_at = self.epoch;
        }
    }

    fn cost(&self, demand: &Demand, slot: &Slot) -> Resources {
        self.node_of(slot.group)
            .node
            .overhead
            .cost(slot.guest, demand.gpus)
    }

    fn node_of(&self, group: GroupId) -> &PlannedNode {
        &self.nodes[self.groups[group.0].node]
    }

    /// The bookings that have a place and have not started.
    fn waiting(&self) -> impl Iterator<Item = (Id, Slot)> {
        let entries = self
            .entries
            .iter()
            .enumerate()
            .filter(|(_, entry)| !entry.holds && !entry.is_fixed);
        entries.filter_map(|(index, entry)| Some((Id(index), entry.slot?)))
    }

    fn add_node(&mut self, node: Node) -> usize {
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
            freed_at: 1,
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
                freed_at: 1,
            });
            self.workspaces.len() - 1
        })
    }

    fn user(&mut self, pool: &str, user: &User) -> usize {
        *self
            .user_names
            .entry((pool.into(), user.name.clone()))
            .or_insert_with(|| {
                self.users.push(UserState {
                    free: Timeline::new([user.gpus, user.sandboxes]),
                    freed_at: 1,
                });
                self.users.len() - 1
            })
    }
}
